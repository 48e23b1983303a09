"""Changed answers in words that a report can show: one rule's example, and one row in full. Both are JSON values."""

import math
from collections import defaultdict
from datetime import datetime, time, timedelta
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.methods import METHODS
from logicnet.automl.model import RuleModel
from logicnet.automl.summary.attribution import AnswerChanges
from logicnet.errors import listing
from logicnet.language.ast import Declaration
from logicnet.language.dates import EPOCH
from logicnet.language.lark_utils import in_quotes
from logicnet.language.layout import Layout
from logicnet.models.dataset import Dataset
from logicnet.tensors.plain import UNKNOWN

FEW_OUTPUTS = 16  # a row with no more is explained whole
MOST_CHANGES = 3  # in a rule's example
MOST_READ = 6  # other outputs and givens in it


def rule_example(changes: AnswerChanges, row: int, rule: int) -> dict[str, Any]:
    """What one rule changed in a row of the batch, and the other outputs and givens that it read there."""
    causes = changes.causes_in(row)
    cells = causes[causes[:, 1] == rule, 0].tolist()[:MOST_CHANGES]
    read = _also_read(changes, row, rule, cells)
    return {
        "line": int(changes.batch.lines[row]),
        "changes": [_change(changes, row, cell) for cell in cells],
        "read": dict(list(read.items())[:MOST_READ]),
    }


@torch.no_grad()
def explain(model: RuleModel, examples: Dataset, row: int, most: int | None = None) -> dict[str, Any]:
    """One row, answered with the rows that it is linked to.

    Args:
        model: Answers it.
        examples: Holds it.
        row: Its index.
        most: How many changed outputs to list. A row with few outputs lists them all, changed or not.

    Returns:
        Rules are given by number, and each probability is that of the value in the answer.
    """
    if examples.groups is None:
        together = torch.tensor([row])
    else:
        together = (examples.groups == examples.groups[row]).nonzero()[:, 0]
    changes = AnswerChanges(model, examples.take(together))
    row = int((together < row).sum())
    with changes.batch.located():
        causes = changes.causes_in(row)
    rules_of_cell = defaultdict(list)
    for cell, rule in causes.tolist():
        rules_of_cell[cell].append(rule)

    layout = model.rules.layout
    alone = model.answer(changes.batch, projected=False, parts=["probabilities"])
    taught = model.answer(changes.batch, parts=["probabilities"])
    before = changes.by_row(alone.probabilities, 0)[row].view(-1, layout.width)
    after = changes.by_row(taught.probabilities, 0)[row].view(-1, layout.width)
    cells = list(range(changes.batch.targets.codes[row].numel()))
    if layout.mixed:
        cells = [cell for cell in cells if changes.after[row, cell] != UNKNOWN]
    changed = changes.changed[row].nonzero()[:, 0].tolist()
    listed = cells if len(cells) <= FEW_OUTPUTS else changed[:most]
    outputs = []
    for cell in listed:
        entry = _change(changes, row, cell) | {
            "changed": bool(changes.changed[row, cell]),
            "rules": rules_of_cell[cell],
        }
        if layout.outputs[cell % len(layout.outputs)].kind != "number":
            value = int(changes.after[row, cell])
            entry["p_before"] = _probability(layout, before, cell, value)
            entry["p_after"] = _probability(layout, after, cell, value)
        outputs.append(entry)
    return {
        "line": int(changes.batch.lines[row]),
        "changed": len(changed),
        "outputs": outputs,
        "rules": causes[:, 1].unique().tolist(),
        "broken_before": changes.broken(changes.before)[row].nonzero()[:, 0].tolist(),
        "broken_after": changes.broken(changes.after)[row].nonzero()[:, 0].tolist(),
        "exact": taught.exact,
        "raw": METHODS[model.method].bare is None,
    }


def _probability(layout: Layout, marginals: Tensor, cell: int, value: int) -> float | None:
    """Of a label's or a class's `value`, from one row's `marginals` [positions, width]. None if those were refused."""
    position, index = divmod(cell, len(layout.outputs))
    output = layout.outputs[index]
    if output.kind == "class":
        probability = float(marginals[position, output.column + value])
    elif value:
        probability = float(marginals[position, output.column])
    else:
        probability = 1 - float(marginals[position, output.column])
    return None if math.isnan(probability) else round(probability, 4)


def _cell_name(layout: Layout, cell: int) -> str:
    """An output's name, with the token's position in a sequence."""
    position, output = divmod(cell, len(layout.outputs))
    name = layout.outputs[output].name
    return f"{name}[{position}]" if layout.outputs[output].sequence else name


def _cell_text(layout: Layout, cells: Tensor, cell: int) -> str | None:
    """How a value among one row's `cells` is written, or None if it is unknown."""
    output = layout.outputs[cell % len(layout.outputs)]
    value = float(cells[cell])
    if math.isnan(value):
        return None
    if output.kind == "number":
        return f"{value:.6g}"
    if output.kind == "label":
        return "yes" if value else "no"
    return str(output.values[int(value)])


def _change(changes: AnswerChanges, row: int, cell: int) -> dict[str, Any]:
    layout = changes.model.rules.layout
    change: dict[str, Any] = {"output": _cell_name(layout, cell)}
    position, output = divmod(cell, len(layout.outputs))
    if layout.outputs[output].sequence:
        change["position"] = position
    change["before"] = _cell_text(layout, changes.before[row], cell)
    change["after"] = _cell_text(layout, changes.after[row], cell)
    change["target"] = _cell_text(layout, changes.targets[row], cell)
    return change


def _also_read(changes: AnswerChanges, row: int, rule: int, cells: list[int]) -> dict[str, str | None]:
    """The values beside the first changed cell in the rule's groundings. In a sentence, the tags on each side."""
    layout = changes.model.rules.layout
    answer = changes.after[row]
    count = len(layout.outputs)  # hidden outputs come after these, and have no cell
    position, output = divmod(cells[0], count)
    read: dict[str, str | None] = {}
    for grounding in changes.groundings[rule]:
        if output not in grounding.outputs:
            continue
        for slot in grounding.givens[:MOST_READ]:
            if shown := _given_text(changes, row, slot, position):
                read[shown[0]] = shown[1]
        for other in grounding.outputs:
            if other < count and other not in cells and not layout.outputs[other].sequence:
                read[_cell_name(layout, other)] = _cell_text(layout, answer, other)
        if len(read) >= MOST_READ:
            break
    if layout.outputs[output].sequence:
        for cell in (cells[0] - count, cells[0] + count):
            if cell not in cells and 0 <= cell < len(answer) and answer[cell] != UNKNOWN:
                read[_cell_name(layout, cell)] = _cell_text(layout, answer, cell)
    return read


def _given_text(changes: AnswerChanges, row: int, slot: int, position: int) -> tuple[str, str] | None:
    """The name and the value of the given at `slot` of the layout's givens, as a user would write them.

    A text is no longer at hand, so it is shown by the tests that the rules make of it. None for one with no words.
    """
    layout = changes.model.rules.layout
    declared = [given.name for given in layout.of_kind("given")]
    name = next(name for name in reversed([*declared, *layout.derived]) if layout.first[name] <= slot)
    entry = slot - layout.first[name]
    derived = layout.derived.get(name)
    source = layout.declared[name if derived is None else derived.sources[0]]
    is_test = derived is not None and source.type == "text"
    if derived is not None and derived.function in ("lookup", "fingerprint") and len(derived.sources) > 1:
        return None
    values = changes.given.get(name if is_test else source.name)
    if values is None:
        return None
    shown = layout.givens[layout.first[source.name] + entry]
    values = values[row]
    if source.sequence:
        shown += f"[{position}]"
        values = values[position]
    value = float(values.flatten()[entry])
    if derived is None or not is_test:
        return shown, _value_text(source, value)
    if derived.function == "lookup":
        words = [str(key[0]) for key, number in derived.entries.items() if number == value]
        return shown, listing(words, 3).replace('" and "', '" or "') or "another text"
    if derived.function == "fingerprint":
        return None
    return f"{derived.function}({', '.join([shown, *map(in_quotes, derived.texts)])})", "yes" if value else "no"


def _value_text(given: Declaration, value: float) -> str:
    """An encoded number, date or category."""
    if math.isnan(value):
        return "missing"
    if given.type == "date":
        return str(EPOCH + timedelta(days=math.floor(value)))
    if given.type == "datetime":
        return str(datetime.combine(EPOCH, time()) + timedelta(seconds=math.floor(value)))
    if given.type == "category" and not all(isinstance(each, int) for each in given.values):
        return str(given.values[int(value)])
    return f"{value:.6g}"
