"""Line charts as coordinates for the page's SVG. Importing Matplotlib would take longer than the whole report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, isfinite, log10
from typing import Any, Literal

from logicnet.report.wording import number

WIDTH = 520
HEIGHT = 270
# The edges of the plot, inside the margins that hold the labels.
LEFT = 62
RIGHT = 502
TOP = 12
BOTTOM = 226
MOST_POINTS = 600  # drawn of one line

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    """One curve of a chart. `kept` is the x of the point to mark, and a `dotted` curve has every point marked."""

    name: str
    xs: Sequence[float]
    ys: Sequence[float]
    kept: float | None = None
    dotted: bool = False


def by_epoch(histories: Mapping[str, Mapping], field: str) -> list[Line]:
    """The "losses" or the "scores" of saved training histories."""
    return [
        Line(name, range(1, len(history[field]) + 1), history[field], history["best_epoch"] + 1)
        for name, history in histories.items()
    ]


def line_chart(
    title: str,
    x_label: str,
    y_label: str,
    lines: Sequence[Line],
    *,
    falling_log: bool = False,
    shares: bool = False,
    x_kind: Literal["count", "amount", "share"] = "count",
    rug: Sequence[float] = (),
) -> dict[str, Any] | None:
    """What the `chart` macro draws, or None if there is no point to draw.

    Args:
        title: Above the chart.
        x_label: Under the x axis.
        y_label: Beside the y axis.
        lines: The curves. A point whose y is not finite is left out.
        falling_log: Makes x logarithmic, from high to low.
        shares: Writes y as percentages, from 0.
        x_kind: Otherwise, whether x is in whole numbers, in any numbers, or in percent.
        rug: Values of x to mark on the axis.

    >>> line_chart("Loss", "epoch", "loss", [Line("plain", [1, 2], [1.0, 0.0])])["lines"][0]["points"]
    '62.0,12.0 502.0,226.0'
    """

    def scaled(x: float) -> float:
        return -log10(x) if falling_log else float(x)

    curves = [[(scaled(x), y) for x, y in zip(line.xs, line.ys, strict=True) if isfinite(y)] for line in lines]
    if not any(curves):
        return None
    xs = [x for curve in curves for x, _ in curve]
    ys = [y for curve in curves for _, y in curve]
    x_ticks = _ticks(min(xs), max(xs), least_step=1 if x_kind == "count" else 0)
    y_ticks = _ticks(0 if shares else min(ys), max(ys), least_step=0)
    across = _placing(x_ticks, LEFT, RIGHT)
    up = _placing(y_ticks, BOTTOM, TOP)
    drawn = []
    for line, curve in zip(lines, curves, strict=True):
        marks = [(across(x), up(y)) for x, y in curve if line.dotted]
        if line.kept is not None and curve:
            x, y = _nearest(curve, scaled(line.kept))
            marks.append((across(x), up(y)))
        points = " ".join(f"{across(x)},{up(y)}" for x, y in _thinned(curve))
        drawn.append({"name": line.name, "points": points, "marks": marks})
    return {
        "title": title,
        "labels": (x_label, y_label),
        "size": (WIDTH, HEIGHT),
        "plot": (LEFT, RIGHT, TOP, BOTTOM),
        "lines": drawn,
        "x_ticks": [(across(x), f"{10**-x:g}" if falling_log else _tick(x, x_kind == "share")) for x in x_ticks],
        "y_ticks": [(up(y), _tick(y, shares)) for y in y_ticks],
        "rug": sorted({across(scaled(x)) for x in rug}),
    }


def _tick(value: float, is_share: bool) -> str:
    if is_share:
        return f"{100 * value:g}%"
    return number(value) if 1000 <= abs(value) < 1e7 and value == round(value) else f"{value:g}"


def _nearest(curve: list[Point], x: float) -> Point:
    return min(curve, key=lambda point: abs(point[0] - x))


def _thinned(curve: list[Point]) -> list[Point]:
    """Evenly spaced points, and always the last."""
    if len(curve) < 2:
        return curve + curve  # a line needs two ends to be drawn
    return [*curve[: -1 : ceil(len(curve) / MOST_POINTS)], curve[-1]]


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    """Two to seven round numbers that take in the range."""
    rough_step = (high - low) / 5 or abs(high) / 10 or 1
    rough_step = max(rough_step, least_step, abs(high) * 1e-5)  # or the labels would all read alike
    unit = 10.0 ** floor(log10(rough_step))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough_step)
    first = floor(low / step)
    last = max(ceil(high / step), first + 1)
    return [step * multiple for multiple in range(first, last + 1)]


def _placing(ticks: list[float], start: int, end: int) -> Callable[[float], float]:
    """Maps the range of the ticks to the pixels from `start` to `end`."""
    return lambda value: round(start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)
