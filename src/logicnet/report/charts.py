"""Line charts as coordinates for the page's SVG. Importing Matplotlib would take longer than the whole report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, isfinite, log10

from logicnet.report.wording import number

WIDTH, HEIGHT = 520, 270
LEFT, RIGHT, TOP, BOTTOM = 62, 502, 12, 226  # of the plot
MOST_POINTS = 600


@dataclass(frozen=True)
class Line:
    """`kept` is the x of the point to mark."""

    name: str
    xs: Sequence[float]
    ys: Sequence[float]
    kept: float | None = None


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
    rug: Sequence[float] = (),
) -> dict | None:
    """What the `chart` macro draws, or None if there is no point to draw.

    `falling_log` makes x logarithmic, from high to low. Otherwise x counts in whole numbers. `rug` marks some x.
    """
    scale: Callable[[float], float] = (lambda x: -log10(x)) if falling_log else float
    curves = [[(scale(x), y) for x, y in zip(line.xs, line.ys, strict=True) if isfinite(y)] for line in lines]
    if not any(curves):
        return None
    xs, ys = zip(*(point for curve in curves for point in curve), strict=True)
    x_ticks, y_ticks = _ticks(min(xs), max(xs), 1), _ticks(0 if shares else min(ys), max(ys), 0)
    across, up = _placing(x_ticks, LEFT, RIGHT), _placing(y_ticks, BOTTOM, TOP)
    drawn = []
    for line, curve in zip(lines, curves, strict=True):
        thinned = [*curve[:: ceil(len(curve) / MOST_POINTS) or 1], *curve[-1:]]
        kept = None if line.kept is None else scale(line.kept)
        nearest = [] if kept is None else sorted(curve, key=lambda point: abs(point[0] - kept))[:1]
        points = " ".join(f"{across(x)},{up(y)}" for x, y in thinned)
        drawn.append({"name": line.name, "points": points, "marks": [(across(x), up(y)) for x, y in nearest]})
    return {
        "title": title,
        "labels": (x_label, y_label),
        "size": (WIDTH, HEIGHT),
        "plot": (LEFT, RIGHT, TOP, BOTTOM),
        "lines": drawn,
        "x_ticks": [(across(x), f"{10**-x:g}" if falling_log else number(x)) for x in x_ticks],
        "y_ticks": [(up(y), f"{100 * y:g}%" if shares else f"{y:g}") for y in y_ticks],
        "rug": sorted({across(scale(x)) for x in rug}),
    }


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    """Two to seven round numbers that take in the range."""
    rough = max((high - low) / 5 or abs(high) / 10 or 1, least_step, abs(high) * 1e-5)
    unit = 10.0 ** floor(log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = floor(low / step)
    return [step * n for n in range(first, max(ceil(high / step), first + 1) + 1)]


def _placing(ticks: list[float], start: int, end: int) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)
