"""A picture of learned formulas: each term's interval, threshold and weights, over the signals that it tells apart."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from logicnet.stl.ast import UNBOUNDED, expression_text
from logicnet.stl.formula import Formula
from logicnet.stl.model import FormulaModel
from logicnet.stl.pipeline import SignalExamples
from logicnet.stl.plots.drawing import AMBER, BLUE, GREEN, GREY, RED, as_png, outline, plain_text

MAX_CLASSES = 16
MAX_PANELS = 48  # past this many terms, each class shows one row of them
COLUMNS = 4
MAX_LINES = 40


@dataclass(frozen=True)
class _Panel:
    """A term, and if the network ran, its weight among the terms and the weights of its times."""

    term: Formula
    weight: float | None = None
    time_weights: tuple[float, ...] | None = None


def draw_formulas(model: FormulaModel, examples: SignalExamples) -> bytes:
    """A PNG with a row for each class (the first 16) and a panel for each term."""
    panels = {label: _panels(model, label) for label in list(model.formulas)[:MAX_CLASSES]}
    if sum(map(len, panels.values())) > MAX_PANELS:
        panels = {label: own[:COLUMNS] for label, own in panels.items()}
    columns = min(max(2, *map(len, panels.values())), COLUMNS)
    titles = {label: _title(model, label, len(own), 44 * columns) for label, own in panels.items()}
    row_counts = [math.ceil(len(own) / columns) for own in panels.values()]
    heights = [
        2.7 * rows + 0.17 * (title.count("\n") + 1) for rows, title in zip(row_counts, titles.values(), strict=True)
    ]
    with plain_text():
        figure = Figure(figsize=(4 * columns, sum(heights) + 0.4), layout="constrained")
        *rows, foot = figure.subfigures(len(panels) + 1, height_ratios=[*heights, 0.4], squeeze=False).flat
        for row, count, (label, own) in zip(rows, row_counts, panels.items(), strict=True):
            row.suptitle(titles[label], x=0.01, ha="left", weight="bold")
            grid = row.add_gridspec(count, columns)
            for index, panel in enumerate(own):
                _draw_panel(row.add_subplot(grid[divmod(index, columns)]), panel, model, examples, label)
        keys: dict[str, Artist] = {
            "this class": Line2D([], [], color=BLUE),
            "other classes": Line2D([], [], color=GREY),
            "threshold": Line2D([], [], color=RED),
            "where the comparison holds": Patch(color=AMBER, alpha=0.3),
        }
        if model.weighted:
            keys["weight of each time"] = Patch(color=GREEN, alpha=0.6)
        foot.legend(keys.values(), list(keys), loc="center", ncols=len(keys), frameon=False)
        return as_png(figure)


def _title(model: FormulaModel, label: str, shown: int, width: int) -> str:
    formula = model.formulas[label]
    if shown < formula.size:
        return f"{label}:  the first {shown} of {formula.size} terms"
    return textwrap.fill(f"{label}:  {formula}", width)


def _terms(formula: Formula, weight: float = 1.0) -> Iterator[tuple[Formula, float]]:
    """Each term, with the product of the weights on the way to it."""
    if formula.op not in ("and", "or"):
        yield formula, weight
        return
    for index, operand in enumerate(formula.operands):
        own = formula.weights[index] if isinstance(formula.weights, tuple) else 1.0
        yield from _terms(operand, weight * own)


def _panels(model: FormulaModel, label: str) -> list[_Panel]:
    plain = [term for term, _ in _terms(model.formulas[label])]
    if not model.weighted:
        return [_Panel(term) for term in plain]
    panels = []
    for term, (weighted, weight) in zip(plain, _terms(model.weighted[label]), strict=True):
        panels.append(_Panel(term, weight, weighted.weights if isinstance(weighted.weights, tuple) else None))
    return panels


def _draw_panel(axes: Axes, panel: _Panel, model: FormulaModel, examples: SignalExamples, label: str) -> None:
    *operators, comparison = panel.term.walk()
    subject, threshold = comparison.operands
    names = model.pipeline.channels

    def samples(rows: np.ndarray, most: int) -> list[np.ndarray]:
        """What the term compares, on an even spread of the rows."""
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]
        signals = {name: examples.values[rows, names.index(name)] for name in comparison.signals}
        values = Formula(">", (subject, 0.0)).robustness(signals)
        return [signal[:length] for signal, length in zip(values, examples.lengths[rows], strict=True)]

    if examples.values.shape[-1] == 1:
        classes = list(model.formulas)[:MAX_CLASSES]
        for place, name in enumerate(classes):
            levels = np.concatenate(samples(np.flatnonzero(examples.labels == name), 5 * MAX_LINES))
            spread = np.linspace(-0.3, 0.3, len(levels))
            axes.plot(place + spread, levels, ".", color=BLUE if name == label else GREY, markersize=4)
        axes.set_xticks(range(len(classes)), [textwrap.shorten(name, 14, placeholder="…") for name in classes])
        span = (-0.5, len(classes) - 0.5)
    else:
        others = samples(np.flatnonzero(examples.labels != label), MAX_LINES)
        own = samples(np.flatnonzero(examples.labels == label), MAX_LINES)
        span = _draw_lines(axes, own, others, threshold, operators)
        axes.set_xlabel("sample" if model.pipeline.is_raw else "frame of the window")
    axes.plot(span, [threshold] * 2, color=RED, linewidth=2)
    low, high = axes.get_ylim()
    axes.fill_between(span, threshold, high if comparison.op == ">=" else low, color=AMBER, alpha=0.3, zorder=0)
    axes.set(ylim=(low, high), ylabel=textwrap.fill(expression_text(subject), 30))
    title = str(panel.term) if panel.weight is None else f"weight {panel.weight:.2f}:  {panel.term}"
    axes.set_title(textwrap.fill(title, 50), fontsize=9)
    if panel.time_weights:
        _draw_time_weights(axes, math.ceil(span[0]), panel.time_weights)


def _draw_lines(
    axes: Axes, own: list[np.ndarray], others: list[np.ndarray], threshold: float, operators: list[Formula]
) -> tuple[float, float]:
    """Returns the times that the term reads."""
    for signals, colour in ((others, GREY), (own, BLUE)):
        lines = [outline(np.arange(len(signal)), signal) for signal in signals]
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.7, alpha=0.6))
    last = max(map(len, own + others)) - 1
    half = max(last / 300, 0.1)
    # A few signals far off would leave nothing to see near the threshold.
    low = min(np.quantile([signal.min() for signal in own], 0.1), np.median([s.min() for s in others]), threshold)
    high = max(np.quantile([signal.max() for signal in own], 0.9), np.median([s.max() for s in others]), threshold)
    margin = 0.2 * (high - low) or 1.0
    axes.set(xlim=(-2 * half, last + 2 * half), ylim=(low - margin, high + margin))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(operators) == 2 and operators[1].interval == UNBOUNDED:  # it reads each signal's last sample
        ends = [len(signal) - 1 for signal in own]
        axes.plot(ends, [signal[-1] for signal in own], ".", color=BLUE)
        return min(ends) - half, max(ends) + half
    starts, ends = np.array([operator.interval for operator in operators]).T
    return starts[0] - half, min(sum(ends), last) + half


def _draw_time_weights(axes: Axes, start: int, weights: tuple[float, ...]) -> None:
    """Bars along the foot of the panel, whose full height is a quarter of it."""
    bars = axes.twinx()
    bars.stairs(weights, start - 0.5 + np.arange(len(weights) + 1), fill=True, color=GREEN, alpha=0.6)
    bars.set(ylim=(0, 4), yticks=[0, 1], xlim=axes.get_xlim())
    bars.tick_params(colors=GREEN)
