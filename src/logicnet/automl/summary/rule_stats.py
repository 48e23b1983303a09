"""What `fit` found out about each rule, kept with the model for its report as JSON values.

People share model folders, so this holds counts, rows' places, outputs and what rules read: no feature and no text.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.label_checks import neutral_given
from logicnet.automl.model import RuleModel
from logicnet.automl.saved import rules_digest
from logicnet.automl.summary.attribution import AnswerChanges, acting_rules
from logicnet.automl.summary.diagnostics import cheap_diagnostics
from logicnet.automl.summary.explanations import explain, rule_example
from logicnet.compiler.analysis.redundancy import implied_rules
from logicnet.language.ir import Atom, GivenValue, walk
from logicnet.models.dataset import Dataset
from logicnet.models.targets import Targets
from logicnet.rules import Rules
from logicnet.tensors.plain import UNKNOWN

# Bounds on the work. A cell is one grounding or output of one row.
COUNTED = 50_000  # rows whose labels are counted
COUNTED_CELLS = 20_000_000
ANSWERED = 2_000  # rows that are answered
ANSWERED_CELLS = 3_000_000
TRACED_CELLS = 20_000_000  # checked to find which rules changed the answers
BATCH_CELLS = 1_000_000
FEWEST_ROWS = 100  # that are looked at, whatever they cost

EXAMPLES_EACH = 3
EXAMPLES = 300
EXPLAINED = 20  # outputs of the one row that is explained in full

# For each rule, rows that show it at work: each as its batch and its index there.
Shown = dict[int, list[tuple[AnswerChanges, int]]]


def findings(model: RuleModel, student: RuleModel | None, training: Dataset, valid: Dataset) -> dict[str, Any]:
    """Counts for each rule: in the labels of `training`, and in the answers for `valid`.

    The bare answers of `student` mean something, as those of a `model` trained through the rules do not.
    """
    return about_rules(model) | {"data": in_data(model, training), "answers": in_answers(model, student, valid)}


def about_rules(model: RuleModel) -> dict[str, Any]:
    """What needs no data: the rules that others imply, and those that change no answer."""
    rules = model.rules
    implied = implied_rules(rules.checker.layout, rules.hard, rules.groundings)
    return {
        "digest": rules_digest(rules),  # the folder's rules may be edited later
        "implied": [[rule, reason] for rule, reason in sorted(implied.reasons.items())],
        "tested": implied.tested,
        "idle": (~acting_rules(model)).nonzero()[:, 0].tolist(),
    }


@torch.no_grad()
def in_data(model: RuleModel, examples: Dataset) -> dict[str, Any]:
    """For each rule, the rows where it `fired`, those whose labels `judged` it, and those that have it `broken`.

    `missed` is the share of its firing groundings that the judging rows break. `chance` is how many rows break it
    once the labels are shuffled, for a soft rule that relates two things or more. `tried` rows both fire and judge it.
    """
    random = torch.Generator().manual_seed(0)
    batches = _sample(model.rules, examples, COUNTED, COUNTED_CELLS)
    totals: dict[str, Tensor] = {}
    lines: dict[int, list[int]] = defaultdict(list)
    for batch in batches:
        with batch.located():
            counts = _label_counts(model, batch, random)
        _add(totals, counts)
        broken = counts["broken"]
        for rule in broken.any(0).nonzero()[:EXAMPLES, 0].tolist():
            lines[rule] = sorted(lines[rule] + batch.lines[broken[:, rule]].tolist())[:EXAMPLES_EACH]
    firings = totals.pop("firings").clamp(min=1e-9)
    totals["missed"] = (totals["missed"] / firings).clamp(max=1).round(decimals=3)
    chance = []
    if "chance" in totals:
        by_chance = totals.pop("chance")
        chance = [[rule, int(by_chance[rule])] for rule in _soft_relations(model.rules)]
    return {
        **_scope(examples, batches),
        **{name: values.tolist() for name, values in totals.items()},
        "chance": chance,
        "lines": [[rule, first_lines] for rule, first_lines in list(lines.items())[:EXAMPLES]],
    }


@torch.no_grad()
def in_answers(model: RuleModel, student: RuleModel | None, examples: Dataset, most: int = EXAMPLES) -> dict[str, Any]:
    """For each rule, the rows where it `fired`, and where the `student` and the `teacher` break it.

    Of the first `traced` rows, also those that it `changed`, for `better` or `worse`, with `most` `examples` in
    all. `row` explains one of them in full.
    """
    batches = _sample(model.rules, examples, ANSWERED, ANSWERED_CELLS)
    row_cost = _row_cost(model.rules, examples)
    totals: dict[str, Tensor] = {}
    shown: Shown = defaultdict(list)
    most_telling: list[tuple[float, Dataset, int]] = []  # of each traced batch: a merit, the batch and the row
    traced = 0
    moved = 0
    spent = 0
    for batch in batches:
        changes = AnswerChanges(model, batch)
        with batch.located():
            _add(totals, _answer_counts(changes, student))
            if spent >= TRACED_CELLS:
                continue
            effects = _effects(changes, shown, most)
        _add(totals, effects)
        spent += changes.checks * row_cost
        traced += len(batch)
        moved += int(changes.changed.any(1).sum())
        merit, row = _merits(changes, effects["changed"].sum(1)).max(0)
        most_telling.append((float(merit), batch, int(row)))
    _, best_batch, best_row = max(most_telling, key=lambda candidate: candidate[0])
    return {
        **_scope(examples, batches),
        "traced": traced,
        "moved": moved,
        "student_method": None if student is None else student.method,
        **{name: values.tolist() for name, values in totals.items()},
        "examples": _examples(shown, totals["changed"], most),
        "row": explain(model, best_batch, best_row, EXPLAINED),
        "diagnostics": cheap_diagnostics(student or model, batches[0]),
    }


def _add(totals: dict[str, Tensor], counts: dict[str, Tensor]) -> None:
    """Add a batch's counts [rows, rules] to the totals [rules]."""
    for name, values in counts.items():
        totals[name] = values.sum(0) + totals.get(name, 0)


def _scope(examples: Dataset, batches: list[Dataset]) -> dict[str, Any]:
    """What was looked at. The place is as in "train.csv, line": the file's folders are nobody else's business."""
    return {"place": Path(examples.place).name, "rows": sum(map(len, batches)), "of": len(examples)}


def _row_cost(rules: Rules, examples: Dataset) -> int:
    """About how many truths it takes to check one row."""
    mean_length = len(examples.targets.cells()) / len(examples)
    return round(mean_length * (len(rules.groundings) + len(rules.layout.outputs)))


def _sample(rules: Rules, examples: Dataset, most_rows: int, most_cells: int) -> list[Dataset]:
    """Batches of rows drawn at random, in whole groups: the same ones every time."""
    cost = _row_cost(rules, examples)
    wanted = min(most_rows, max(most_cells // cost, FEWEST_ROWS))
    groups = torch.arange(len(examples))
    if examples.groups is not None:
        _, groups = examples.groups.unique(return_inverse=True)
    random = torch.Generator().manual_seed(0)
    ranks, order = torch.randperm(int(groups.max()) + 1, generator=random)[groups].sort(stable=True)
    last_rank = ranks[:wanted][-1]
    drawn = examples.take(order[ranks <= last_rank])
    size = min(max(BATCH_CELLS // cost, 16), 2048 if drawn.lengths is None else 128)
    # Not sorted by length, since the first batches alone may be traced and should be a fair sample too.
    return [drawn.take(rows) for rows in replace(drawn, lengths=None).batches(size)]


def _label_counts(model: RuleModel, batch: Dataset, random: torch.Generator) -> dict[str, Tensor]:
    """[rows, rules] for each of the counts of `in_data`."""
    rules = model.rules
    targets = batch.targets.assignment()
    given = neutral_given(rules, batch, model.network)
    mask = batch.mask()
    broken = ~rules.check(targets, given, mask, skip_nan=True)
    firings = rules.activations(targets, given, mask)
    at_best = rules.violations(targets, given, mask)
    at_worst = at_best
    if batch.targets.has_gaps().any():
        at_worst = rules.violations(targets, given, mask, worst=True)
    judged = broken | (at_best == at_worst)
    counts = {
        "fired": firings > 0,
        "judged": judged,
        "tried": (judged & (firings > 0)) | broken,
        "broken": broken,
        "firings": firings.where(judged, 0),
        "missed": at_best.where(judged, 0).nan_to_num(),
    }
    if not all(rules.hard) and not batch.targets.has_numbers:
        counts["chance"] = ~rules.check(_shuffled(batch.targets, random).assignment(), given, mask)
    return counts


def _shuffled(targets: Targets, random: torch.Generator) -> Targets:
    """With each output's known targets dealt out afresh, so that no output says anything about another or a given."""
    cells = targets.cells()
    unknown = cells == UNKNOWN
    # Both orders put the known cells first, so known cells are dealt only to known places.
    dealt = (torch.rand(cells.shape, generator=random) + 2 * unknown).argsort(0)
    places = unknown.int().argsort(dim=0, stable=True)
    source = torch.empty_like(dealt).scatter(0, places, dealt)
    return targets.with_cells(cells.gather(0, source))


def _soft_relations(rules: Rules) -> list[int]:
    """The soft rules that relate two things or more. Shuffling tells nothing about the others."""
    hard = rules.hard
    found = set()
    for grounding in rules.groundings:
        if hard[grounding.rule] or grounding.rule in found:
            continue
        if sum(isinstance(node, Atom | GivenValue) for node in walk([grounding.node])) > 1:
            found.add(grounding.rule)
    return sorted(found)


def _answer_counts(changes: AnswerChanges, student: RuleModel | None) -> dict[str, Tensor]:
    """[rows, rules] flags."""
    counts = {"fired": changes.fired(changes.after), "teacher": changes.broken(changes.after)}
    if student is not None:
        own = changes if student is changes.model else AnswerChanges(student, changes.batch)
        counts["fired"] |= own.fired(own.before)
        counts["student"] = own.broken(own.before)
    return counts


def _effects(changes: AnswerChanges, shown: Shown, most: int) -> dict[str, Tensor]:
    """[rows, rules] flags. Adds to `shown` rows for each rule: one that it made better and one worse, if it can."""
    rows, cells, rules = changes.causes.unbind(1)
    shape = len(changes.batch), len(changes.model.rules.hard)
    changed = torch.zeros(shape, dtype=torch.bool)
    changed[rows, rules] = True
    gain = torch.zeros(shape, dtype=torch.float64).index_put((rows, rules), changes.gains[rows, cells], accumulate=True)
    for rule in changed.sum(0).argsort(descending=True, stable=True)[:most].tolist():
        its_rows = changed[:, rule].nonzero()[:, 0]
        if len(its_rows) and len(shown[rule]) < EXAMPLES_EACH:
            ranked = its_rows[gain[its_rows, rule].argsort(descending=True, stable=True)].tolist()
            chosen = dict.fromkeys([ranked[0], ranked[-1], *ranked[:EXAMPLES_EACH]])
            shown[rule] += [(changes, row) for row in chosen]
    return {"changed": changed, "better": gain > 0, "worse": gain < 0}


def _merits(changes: AnswerChanges, rules_involved: Tensor) -> Tensor:
    """[rows]: highest where about three rules took part, and then where the targets tell how it turned out."""
    outcome_unknown = (changes.gains == 0).all(1)
    return (rules_involved > 0) / (1 + (rules_involved - 3).abs() + outcome_unknown / 2)


def _examples(shown: Shown, changed_rows: Tensor, most: int) -> list[dict[str, Any]]:
    """Every rule gets its first example before any gets a second, and the rules that changed most come first."""
    ranked = sorted(shown, key=lambda rule: -int(changed_rows[rule]))
    chosen = []
    for turn in range(EXAMPLES_EACH):
        chosen += [(rule, *shown[rule][turn]) for rule in ranked if turn < len(shown[rule])]
    return [{"rule": rule, **rule_example(changes, row, rule)} for rule, changes, row in chosen[:most]]
