"""What `fit` found out about each rule, kept with the model for its report.

People share model folders, so this holds counts, rows' places, outputs and what rules read: no feature and no text.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from logicnet.automl.model import RuleModel
from logicnet.automl.summary.attribution import AnswerChanges, acting, explain, known_targets
from logicnet.automl.summary.diagnostics import gauges
from logicnet.compiler.analysis.redundancy import implied_rules
from logicnet.language.ir import Atom, GivenValue, walk
from logicnet.models.dataset import AMOUNTS, Dataset
from logicnet.rules import Rules
from logicnet.tensors.plain import UNKNOWN

# The most rows, and the most rows x groundings, that are counted and that are answered.
COUNTED, COUNTED_CELLS = 50_000, 20_000_000
ANSWERED, ANSWERED_CELLS = 2_000, 3_000_000
TRACED_CELLS = 20_000_000  # rows checked x groundings
BATCH_CELLS = 1_000_000
EXAMPLES_EACH, EXAMPLES = 3, 300
EXPLAINED = 20  # outputs of the one row


def findings(
    model: RuleModel, student: RuleModel | None, training: Dataset, sets: dict[str, Dataset]
) -> dict[str, Any]:
    """Counts for each rule as JSON values: in the labels of `training`, and in the answers for the validation rows.

    The bare answers of `student` mean something, as those of a `model` trained through the rules do not.
    """
    return about_rules(model) | {"data": in_data(model, training), "answers": in_answers(model, student, sets["valid"])}


def about_rules(model: RuleModel) -> dict[str, Any]:
    """What needs no data."""
    rules = model.rules
    implied = implied_rules(rules.layout, rules.hard, rules.groundings)
    return {
        "digest": crc32(str(rules).encode()),  # the folder's rules may be edited later
        "implied": sorted([rule, reason] for rule, reason in implied.reasons.items()),
        "tested": implied.tested,
        "idle": (~acting(model)).nonzero()[:, 0].tolist(),
    }


def _cost(rules: Rules, examples: Dataset) -> int:
    """About how many truths it takes to check one row."""
    length = 1 if isinstance(examples.targets, Tensor) else len(examples.cells()) / len(examples)
    return round(length * (len(rules.groundings) + len(rules.layout.outputs)))


def _sample(rules: Rules, examples: Dataset, rows: int, cells: int) -> list[Dataset]:
    """Batches of rows drawn at random, in whole groups: the same ones every time."""
    cost, random = _cost(rules, examples), torch.Generator().manual_seed(0)
    most = min(rows, max(cells // cost, 100))
    groups = torch.arange(len(examples)) if examples.groups is None else examples.groups.unique(return_inverse=True)[1]
    ranks, order = torch.randperm(int(groups.max()) + 1, generator=random)[groups].sort(stable=True)
    some = examples.take(order[ranks <= ranks[:most][-1]])
    size = min(max(BATCH_CELLS // cost, 16), 2048 if some.lengths is None else 128)
    return [some.take(batch) for batch in replace(some, lengths=None).batches(size)]


def _place(examples: Dataset) -> str:
    """The file's name and what it counts, as in "train.csv, line". Its folders are nobody else's business."""
    return Path(examples.place).name


def _shuffled(batch: Dataset, random: torch.Generator) -> Dataset:
    """With each output's known targets dealt out afresh, so that no output says anything about another or a given."""
    cells = batch.cells()
    unknown = cells == UNKNOWN
    order = (torch.rand(cells.shape, generator=random) + 2 * unknown).argsort(0)
    source = torch.empty_like(order).scatter(0, unknown.int().argsort(dim=0, stable=True), order)
    dealt = cells.gather(0, source)
    if not isinstance(batch.targets, Tensor):
        return replace(batch, targets=list(dealt.split([len(targets) for targets in batch.targets])))
    return replace(batch, targets=dealt)


@torch.no_grad()
def in_data(model: RuleModel, examples: Dataset) -> dict[str, Any]:
    """For each rule, the rows where it `fired`, those whose labels `judged` it, and those that have it `broken`.

    `missed` is the share of its firing groundings that the judging rows break. `chance` is how many rows break it
    once the labels are shuffled, for a soft rule that relates two things or more. `tried` rows both fire and judge it.
    """
    rules, random = model.rules, torch.Generator().manual_seed(0)
    totals: dict[str, Any] = defaultdict(int)
    batches, lines = _sample(rules, examples, COUNTED, COUNTED_CELLS), defaultdict[int, list[int]](list)
    for batch in batches:
        mask, targets = batch.mask(), known_targets(rules, batch)
        given = model.network.given(batch, torch.zeros(*([len(batch)] if mask is None else mask.shape), rules.width))
        with batch.located():
            broken = ~rules.check(targets, given, mask, skip_nan=True)
            fires, missed = rules.activations(targets, given, mask), rules.violations(targets, given, mask)
            gaps = batch.count_targets(unknown=True).any()
            judged = broken | (missed == (rules.violations(targets, given, mask, worst=True) if gaps else missed))
            counts = {"fired": fires > 0, "judged": judged, "tried": judged & (fires > 0) | broken, "broken": broken}
            counts |= {"fires": fires.where(judged, 0), "missed": missed.where(judged, 0).nan_to_num()}
            if not all(rules.hard) and AMOUNTS not in batch.inputs:
                counts["chance"] = ~rules.check(known_targets(rules, _shuffled(batch, random)), given, mask)
        for name, values in counts.items():
            totals[name] = totals[name] + values.sum(0)
        for rule in broken.any(0).nonzero()[:EXAMPLES, 0].tolist():
            lines[rule] = sorted(lines[rule] + batch.lines[broken[:, rule]].tolist())[:EXAMPLES_EACH]
    totals["missed"] = (totals["missed"] / totals.pop("fires").clamp(min=1e-9)).clamp(max=1).round(decimals=3)
    chance, soft = (
        totals.pop("chance", None),
        [g for g in rules.groundings if rules.document.rules[g.rule].weight is not None],
    )
    relations = {g.rule for g in soft if sum(isinstance(node, Atom | GivenValue) for node in walk([g.node])) > 1}
    return {
        "place": _place(examples),
        "rows": sum(map(len, batches)),
        "of": len(examples),
        **{name: values.tolist() for name, values in totals.items()},
        "chance": [] if chance is None else [[rule, int(chance[rule])] for rule in sorted(relations)],
        "lines": [[rule, some] for rule, some in list(lines.items())[:EXAMPLES]],
    }


@torch.no_grad()
def in_answers(model: RuleModel, student: RuleModel | None, examples: Dataset, most: int = EXAMPLES) -> dict[str, Any]:
    """For each rule, the rows where it `fired`, and where the `student` and the `teacher` break it.

    Of the first `traced` rows, also those that it `changed`, for `better` or `worse`, with `most` `examples` in
    all. `row` explains one of them in full.
    """
    rules, totals = model.rules, dict[str, Any]()
    batches, cost = _sample(rules, examples, ANSWERED, ANSWERED_CELLS), _cost(rules, examples)
    traced = moved = spent = 0
    shown: dict[int, list[tuple[AnswerChanges, int]]] = defaultdict(list)
    best: tuple[float, Dataset, int] | None = None
    for batch in batches:
        changes = AnswerChanges(model, batch)
        with batch.located():
            counts = {"fired": changes.fired(changes.after), "teacher": changes.broken(changes.after)}
            if student:
                own = changes if student is model else AnswerChanges(student, batch)
                counts |= {"fired": counts["fired"] | own.fired(own.before), "student": own.broken(own.before)}
            if spent < TRACED_CELLS:
                spent += changes.checks * cost
                traced, moved = traced + len(batch), moved + int(changes.changed.any(1).sum())
                counts |= _effects(changes, shown, most)
                merit, row = _most_telling(changes, counts["changed"].sum(1)).max(0)
                best = best if best and best[0] >= merit else (float(merit), batch, int(row))
        for name, values in counts.items():
            totals[name] = totals.get(name, 0) + values.sum(0)
    assert best
    # Every rule gets its first example before any gets a second, and the rules that changed most come first.
    ranked = sorted(shown, key=lambda rule: -int(totals["changed"][rule]))
    chosen = [(rule, *shown[rule][n]) for n in range(EXAMPLES_EACH) for rule in ranked if n < len(shown[rule])]
    return {
        "place": _place(examples),
        "rows": sum(map(len, batches)),
        "of": len(examples),
        "traced": traced,
        "moved": moved,
        "student_method": student and student.method,
        **{name: values.tolist() for name, values in totals.items()},
        "examples": [{"rule": rule, **changes.example(row, rule)} for rule, changes, row in chosen[:most]],
        "row": explain(model, best[1], best[2], EXPLAINED),
        "diagnostics": gauges(student or model, batches[0]),
    }


def _effects(changes: AnswerChanges, shown: dict[int, list[tuple[AnswerChanges, int]]], most: int) -> dict[str, Tensor]:
    """[rows, rules] flags. Adds to `shown` rows for each rule: one that it made better and one worse, if it can."""
    row, cell, rule = changes.causes.unbind(1)
    gain = torch.zeros(len(changes.batch), len(changes.model.rules.hard), dtype=torch.float64)
    changed = gain.bool().index_put((row, rule), torch.tensor(True))
    gain = gain.index_put((row, rule), changes.gains[row, cell], accumulate=True)
    for number in changed.sum(0).argsort(descending=True, stable=True)[:most].tolist():
        if changed[:, number].any() and len(shown[number]) < EXAMPLES_EACH:
            rows = changed[:, number].nonzero()[:, 0]
            ranked = rows[gain[rows, number].argsort(descending=True, stable=True)].tolist()
            shown[number] += [(changes, at) for at in dict.fromkeys([ranked[0], ranked[-1], *ranked[:EXAMPLES_EACH]])]
    return {"changed": changed, "better": gain > 0, "worse": gain < 0}


def _most_telling(changes: AnswerChanges, rules: Tensor) -> Tensor:
    """[rows]: highest where a few `rules` took part, and then where the targets tell how it turned out."""
    return (rules > 0) / (1 + (rules - 3).abs() + (changes.gains == 0).all(1) / 2)
