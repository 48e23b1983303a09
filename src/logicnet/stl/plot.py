"""A picture of learned formulas: each term's interval and threshold, over the signals that it tells apart."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from logicnet.stl.formula import Arithmetic, Formula
from logicnet.stl.model import Examples, Model

MAX_CLASSES, COLUMNS, MAX_LINES, MAX_POINTS = 16, 4, 40, 2000
OWN, REST, ALLOWED, LIMIT = "#0b61a4", "#9a9a9a", "#f2b134", "#b3261e"


def draw(model: Model, examples: Examples) -> bytes:
    """A PNG with a row for each class (the first 16) and a panel for each term."""
    shown = [(label, formula, list(_terms(formula))) for label, formula in model.formulas.items()][:MAX_CLASSES]
    columns = min(max(2, *(len(terms) for *_, terms in shown)), COLUMNS)
    heights = [-(-len(terms) // columns) for *_, terms in shown]
    axis = "frame of the window" if model.pipeline.features else "sample"
    # Labels are the user's text: a dollar sign must not start mathematics, nor a missing glyph a warning.
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(4 * columns, 2.9 * sum(heights) + 0.4), layout="constrained")
        *rows, foot = figure.subfigures(len(shown) + 1, height_ratios=[*heights, 0.12], squeeze=False).flat
        for row, height, (label, formula, terms) in zip(rows, heights, shown, strict=True):
            row.suptitle(textwrap.fill(f"{label}:  {formula}", 42 * columns), x=0.01, ha="left", weight="bold")
            for index, axes in enumerate(row.subplots(height, columns, squeeze=False).flat):
                if index < len(terms):
                    _panel(axes, terms[index], model, examples, examples.labels == label)
                    axes.set_xlabel(axis)
                else:
                    axes.set_axis_off()
        keys = [Line2D([], [], color=OWN), Line2D([], [], color=REST), Line2D([], [], color=LIMIT)]
        names = ["this class", "other classes", "threshold", "where the comparison holds, within the interval"]
        foot.legend([*keys, Patch(color=ALLOWED, alpha=0.3)], names, loc="center", ncols=4, frameon=False)
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=100)
    return content.getvalue()


def _terms(formula: Formula) -> Iterator[Formula]:
    if formula.op in ("and", "or"):
        for operand in formula.operands:
            yield from _terms(operand)
    else:
        yield formula


def _panel(axes: Any, term: Formula, model: Model, examples: Examples, own: np.ndarray) -> None:
    *operators, comparison = term.walk()
    name, threshold = comparison.operands
    if isinstance(name, Arithmetic):  # (name - threshold) / unit, against 0
        shifted: Any = name.operands[0]
        name, threshold = shifted.operands[0], shifted.operands[1] * (1 if shifted.op == "-" else -1)
    values, time = examples.values[:, model.pipeline.channels.index(name)], examples.values.shape[-1]
    for members, colour in ((~own, REST), (own, OWN)):
        rows = np.flatnonzero(members)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_LINES)).astype(int)]
        lines = [_outline(values[row, : examples.lengths[row]]) for row in rows]
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.7, alpha=0.6))
        if time == 1:
            axes.plot(np.zeros(len(rows)), values[rows, 0], ".", color=colour)
    start, end = term.interval[0], min(sum(operator.interval[1] for operator in operators), time - 1)  # type: ignore[misc]
    half = max(time / 300, 0.1)
    span = [start - half, end + half]  # type: ignore[operator]
    axes.plot(span, [threshold] * 2, color=LIMIT, linewidth=2)
    axes.autoscale_view()
    low, high = axes.get_ylim()
    axes.fill_between(span, threshold, high if comparison.op == ">=" else low, color=ALLOWED, alpha=0.3, zorder=0)
    axes.set(ylim=(low, high), ylabel=name)
    axes.set_title(textwrap.fill(str(term), 52), fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _outline(signal: np.ndarray) -> np.ndarray:
    """Points to draw. A long signal is thinned to each stretch's extremes, which are what formulas read."""
    if len(signal) <= MAX_POINTS:
        return np.stack([np.arange(len(signal)), signal], 1)
    starts = np.linspace(0, len(signal), MAX_POINTS // 4, endpoint=False).astype(int)
    extremes = np.stack([np.minimum.reduceat(signal, starts), np.maximum.reduceat(signal, starts)], 1)
    return np.stack([starts.repeat(2), extremes.ravel()], 1)
