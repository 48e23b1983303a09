"""Where a model is right and wrong on rows that it did not train on, kept with it for its report as JSON values.

People share model folders, so this holds sums over many rows, and no cell. Each row counts by its weight.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from logicnet.automl.decoding import Answers
from logicnet.automl.metrics import Scoring, average_precision
from logicnet.automl.model import RuleModel
from logicnet.automl.row_losses import row_weights
from logicnet.automl.summary.importance import importances
from logicnet.language.layout import Output
from logicnet.models.dataset import Dataset
from logicnet.models.table_network import TableNetwork
from logicnet.models.tags import span_counts, tag_position, tagged_sentences
from logicnet.tensors.layout_index import layout_index_of

MOST_OUTPUTS = 6  # classes, and numbers, that are described
MOST_LINES = 200  # values of a class, or labels: the commonest
MOST_CONFUSED = 12  # values in a confusion matrix; the others are pooled
MOST_MIX_UPS = 5
BINS = 10
FEWEST_IN_BIN = 20
HISTOGRAM_BINS = 24
DIGITS = 5


def with_performance(model: RuleModel) -> RuleModel:
    """A model straight from `fit`, with its held-out rows described in its summary."""
    held = model.held_out
    if held is None:
        return model
    scoring = Scoring.for_fit(model.rules, model.network, held.examples, True, None)
    found = performance(model, held.examples, held.answers, scoring)
    found["importance"] = importances(held.model, held.unseen, model.summary["rows"]["train"])
    if "baseline" not in model.summary:
        found["baseline"] = trivial_scores(scoring, held.examples)
    return replace(model, summary=model.summary | {"performance": found})


def performance(model: RuleModel, examples: Dataset, answers: Answers, scoring: Scoring) -> dict[str, Any]:
    """What the `answers` get right and wrong.

    Returns:
        "tallies" has recall and precision as counts, for the spans, for each class and for the labels together.
        "numbers" has the residuals of each number. "calibration" has bins of probabilities, if there are any.
    """
    layout = model.rules.layout
    cells = _Cells(examples, answers)
    by_kind = {
        kind: [
            position for position, output in enumerate(layout.outputs) if output.kind == kind and cells.has(position)
        ]
        for kind in ("label", "class", "number")
    }
    tallies = []
    for position in by_kind["class"][:MOST_OUTPUTS]:
        output = layout.outputs[position]
        tally = _class_tally(output, [str(value) for value in output.values], *cells.of(position))
        if model.network.scheme and position == tag_position(layout):
            counts = span_counts(*tagged_sentences(layout, examples.targets, answers.assignments), model.network.scheme)
            lines = [_line(kind, *counts[kind]) for kind in sorted(counts, key=lambda kind: -counts[kind][0])]
            tally |= {"kind": "spans", "lines": lines[:MOST_LINES], "values": len(lines)}
        tallies.append(tally)
    if len(by_kind["label"]) == 1:
        output = layout.outputs[by_kind["label"][0]]
        tallies.append(_class_tally(output, _words_of(model, output), *cells.of(by_kind["label"][0])))
    elif by_kind["label"]:
        tallies.append(_label_tally(layout.outputs, by_kind["label"], cells))
    numbers = [
        _residuals(layout.outputs[position], *cells.of(position)) for position in by_kind["number"][:MOST_OUTPUTS]
    ]
    return {
        "weighted": "weight" in examples.inputs,
        "tallies": tallies,
        "numbers": numbers,
        "left_out": sum(len(by_kind[kind][MOST_OUTPUTS:]) for kind in ("class", "number")),
        "positive": _words_of(model, layout.outputs[0])[scoring.positive] if scoring.is_binary else None,
        "calibration": _calibration(model, cells, scoring),
    }


def trivial_scores(scoring: Scoring, examples: Dataset) -> dict[str, float]:
    """The scores of the one answer that suits these rows best: the commonest value of each output, or its mean."""
    targets = examples.targets
    index = layout_index_of(scoring.rules.layout)
    codes = targets.cells()
    shares = index.one_hot(codes).sum(0) / index.spread(codes >= 0).sum(0).clamp(min=1)
    assignment = index.argmax(shares, 0.5)
    if targets.has_numbers:
        assignment = assignment.double().masked_scatter(targets.is_number, targets.numbers.nanmean(0).nan_to_num())
    holds = torch.ones(1, len(scoring.rules.names), dtype=torch.bool)
    scores = scoring.all(Answers(assignment.expand(len(codes), -1), shares.expand(len(codes), -1), holds), examples)
    return {name: score for name, score in scores.items() if name not in ("broken", "soft_broken")}


class _Cells:
    """The targets, the answers and the weights of every row or token. An unknown target weighs 0."""

    def __init__(self, examples: Dataset, answers: Answers) -> None:
        targets = examples.targets
        self.codes = targets.cells()
        self.wanted = (targets.assignment() if targets.has_numbers else self.codes).numpy()
        self.answered = answers.assignments.numpy()
        self.probabilities = answers.probabilities.numpy() if answers.probabilities.numel() else None
        self.weights = (self.codes >= 0).float().numpy()
        if targets.mask() is None:
            self.weights *= row_weights(examples).numpy()[:, None]

    def has(self, position: int) -> bool:
        """Whether an output has any target."""
        return bool(self.weights[:, position].any())

    def of(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One output's known targets, its answers there, and their weights."""
        known = self.weights[:, position] > 0
        return self.wanted[known, position], self.answered[known, position], self.weights[known, position].astype(float)


def _words_of(model: RuleModel, output: Output) -> list[str]:
    if output.kind == "class":
        return [str(value) for value in output.values]
    truths = model.network.features.targets.truths if isinstance(model.network, TableNetwork) else {}
    return list(truths.get(output.name, ("no", "yes")))


def _short(values: Any) -> Any:
    """Numbers, in lists of any depth, to a few digits."""
    if np.ndim(values):
        return [_short(value) for value in values]
    return float(f"{values:.{DIGITS}g}")


def _line(name: str, actual: float, named: float, found: float) -> dict[str, Any]:
    """How many rows have a value, how many were answered with it, and how many both."""
    return {"name": name, "actual": round(actual, 2), "named": round(named, 2), "found": round(found, 2)}


def _class_tally(
    output: Output, names: list[str], wanted: np.ndarray, answered: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    wanted = wanted.astype(int)
    answered = answered.astype(int)
    actual = np.bincount(wanted, weights, len(names))
    named = np.bincount(answered, weights, len(names))
    found = np.bincount(wanted, weights * (wanted == answered), len(names))
    commonest = np.lexsort([-named, -actual])[: np.count_nonzero(actual + named)]

    shown = np.sort(commonest[:MOST_CONFUSED]) if len(names) > MOST_CONFUSED else np.arange(len(names))
    size = len(shown) + (len(commonest) > len(shown))
    places = np.full(len(names), len(shown))
    places[shown] = np.arange(len(shown))
    counts = np.bincount(places[wanted] * size + places[answered], weights, size * size).reshape(size, size)
    mix_ups: Counter[tuple[int, int]] = Counter()
    if size > len(shown):  # then the matrix does not show them all
        wrong = wanted != answered
        for pair, weight in zip(zip(wanted[wrong], answered[wrong], strict=True), weights[wrong], strict=True):
            mix_ups[pair] += weight
    return {
        "kind": "class",
        "output": output.name,
        "unit": "token" if output.sequence else "row",
        "values": len(commonest),
        "lines": [_line(names[at], *map(float, (actual[at], named[at], found[at]))) for at in commonest[:MOST_LINES]],
        "confusion": {"names": [names[at] for at in shown], "counts": counts.round(2).tolist()},
        "mix_ups": [
            [names[true], names[said], _short(count)] for (true, said), count in mix_ups.most_common(MOST_MIX_UPS)
        ],
    }


def _label_tally(outputs: list[Output], positions: list[int], cells: _Cells) -> dict[str, Any]:
    weights = cells.weights[:, positions]
    wanted = cells.wanted[:, positions] == 1
    answered = cells.answered[:, positions] == 1
    actual, named, found = ((flags * weights).sum(0, dtype=float) for flags in (wanted, answered, wanted & answered))
    lines = []
    for at in np.argsort(-actual, kind="stable")[:MOST_LINES]:
        output = outputs[positions[at]]
        line = _line(output.name, *map(float, (actual[at], named[at], found[at])))
        if cells.probabilities is not None and actual[at]:
            known = weights[:, at] > 0
            ranking = average_precision(
                wanted[known, at], cells.probabilities[known, output.column], weights[known, at]
            )
            line["auprc"] = _short(ranking)
        lines.append(line)
    missed = (actual - found).sum()
    false_alarms = (named - found).sum()
    neither = weights.sum(dtype=float) - actual.sum() - false_alarms
    counts = np.array([[neither, false_alarms], [missed, found.sum()]])
    return {
        "kind": "labels",
        "output": None,
        "unit": "row",
        "values": len(positions),
        "lines": lines,
        "confusion": {"names": ["no", "yes"], "counts": counts.round(2).tolist()},
        "mix_ups": [],
    }


def _residuals(output: Output, wanted: np.ndarray, answered: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """A residual is the target less the answer. Each of the "bins" has a mean answer, and three of their quantiles."""
    residuals = wanted - answered

    def quantiles(values: np.ndarray, rows: Any, shares: list[float]) -> np.ndarray:
        order = values[rows].argsort()
        reached = weights[rows][order].cumsum()
        return values[rows][order][reached.searchsorted(np.array(shares) * reached[-1])]

    everywhere = slice(None)
    bins = np.array_split(answered.argsort(kind="stable"), np.clip(len(answered) // FEWEST_IN_BIN, 1, BINS))
    limits = quantiles(residuals, everywhere, [0.01, 0.99])
    counts, edges = np.histogram(
        residuals, HISTOGRAM_BINS, (limits[0], limits[1] + 1e-9 * abs(limits[1])), weights=weights
    )
    squared_error = np.average(residuals**2, weights=weights)
    variance = np.average((wanted - np.average(wanted, weights=weights)) ** 2, weights=weights)
    return {
        "output": output.name,
        "r2": _short(1 - squared_error / variance) if variance else None,
        "rmse": _short(np.sqrt(squared_error)),
        "mae": _short(np.average(np.abs(residuals), weights=weights)),
        "bias": _short(np.average(residuals, weights=weights)),
        "within": _short(quantiles(np.abs(residuals), everywhere, [0.9])[0]),
        "bins": [[float(answered[rows].mean()), *_short(quantiles(residuals, rows, [0.1, 0.5, 0.9]))] for rows in bins],
        "histogram": {"edges": _short(edges), "shares": _short(counts / weights.sum())},
    }


def _calibration(model: RuleModel, cells: _Cells, scoring: Scoring) -> list[dict[str, Any]]:
    """For each tenth of the probabilities: their mean, how often they came true, and how many there were."""
    if cells.probabilities is None:
        return []
    index = layout_index_of(model.rules.layout)
    weights = index.spread(torch.from_numpy(cells.weights)).numpy() * ~index.is_number
    truths = index.one_hot(cells.codes).numpy()
    probabilities = cells.probabilities
    if scoring.is_binary:  # the other value's would only mirror these
        weights = weights[:, -1:]
        truths = cells.codes.numpy() == scoring.positive
        probabilities = probabilities[:, -1:] if scoring.positive else 1 - probabilities[:, -1:]
    counted = (weights > 0) & np.isfinite(probabilities)
    weights = weights[counted]
    probabilities = probabilities[counted]
    tenth = (probabilities * BINS).astype(int).clip(0, BINS - 1)
    sums = np.stack(
        [
            np.bincount(tenth, each, BINS)
            for each in (None, weights, weights * probabilities, weights * truths[counted])
        ],
        1,
    )
    bins: list[np.ndarray] = []
    for each in sums[sums[:, 0] > 0]:  # a thin bin takes in the next, and the last joins the one before
        if bins and bins[-1][0] < FEWEST_IN_BIN:
            bins[-1] += each
        else:
            bins.append(each)
    if len(bins) > 1 and bins[-1][0] < FEWEST_IN_BIN:
        bins[-2:] = [bins[-2] + bins[-1]]
    return [
        {"said": _short(said / weight), "true": _short(true / weight), "count": int(count)}
        for count, weight, said, true in bins
    ]
