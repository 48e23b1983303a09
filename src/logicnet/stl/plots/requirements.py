"""A picture of one requirement on one log: its signals and its margin, with the places where it fails."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from logicnet.stl.monitoring.monitor import LogMonitor, Outcome
from logicnet.stl.monitoring.requirements import Requirement
from logicnet.stl.plots.drawing import AMBER, BLUE, GREY, RED, as_png, outline, plain_text

MAX_SIGNALS = 8
MAX_MODES = 12


def draw_requirement(log: LogMonitor, requirement: Requirement, outcome: Outcome) -> bytes:
    """A PNG with a row for each signal, and one for the robustness. `outcome` has to hold its traces."""
    assert outcome.margins is not None
    names = [name for name in requirement.formula.signals if name in log.values][:MAX_SIGNALS]
    times = log.ticks.counts * (log.ticks.seconds or 1.0)
    clock = log.recording.clock
    is_near_zero = clock is not None and clock.unit and 0 <= clock.readings[0] * clock.unit < 1e6
    if clock and clock.unit and is_near_zero:
        times = times + clock.readings[0] * clock.unit
    starts = times[[place.first for place in outcome.places]]
    ends = times[[min(place.last + 1, len(times) - 1) for place in outcome.places]]
    # A single sample of a long log would be too thin to see.
    spans = list(zip(starts, np.maximum(ends - starts, (times[-1] - times[0]) / 400), strict=True))
    verdict = outcome.verdict + (", vacuous" if outcome.vacuous else "")
    title = f"{requirement.name} on {log.recording.name}: {verdict}, robustness {outcome.robustness:.6g}"
    with plain_text():
        figure = Figure(figsize=(10, 1.4 * len(names) + 2.4), layout="constrained")
        formula = textwrap.fill(str(requirement.checked), 120, max_lines=4)
        figure.suptitle(f"{textwrap.fill(title, 120)}\n{formula}", x=0.01, ha="left")
        rows = figure.subplots(len(names) + 1, sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(rows, names, strict=False):
            _draw_signal(axes, times, log, requirement, name)
        _draw_margins(rows[-1], times, outcome.margins)
        for axes in rows:
            colour = RED if outcome.verdict == "violated" else AMBER
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color=colour, alpha=0.25, lw=0)
        unit = "sample" if log.ticks.seconds is None else "seconds"
        origin = "" if is_near_zero or log.recording.times is None else f" from {log.recording.times[0]}"
        shading = {"violated": "; red where it is violated", "inconclusive": "; amber where it is undecided"}
        rows[-1].set_xlabel(unit + origin + shading.get(outcome.verdict, ""))
        return as_png(figure)


def _draw_signal(axes: Axes, times: np.ndarray, log: LogMonitor, requirement: Requirement, name: str) -> None:
    values = log.values[name]
    if name in log.taken:
        values = np.where(log.taken[name].cumsum() > 0, values, np.nan)
    axes.step(*outline(times, values).T, where="post", color=BLUE, linewidth=1)
    axes.set_ylabel(textwrap.fill(name, 16))
    words = log.recording.vocabularies.get(name)
    if words:
        axes.set_yticks(range(min(len(words), MAX_MODES)), words[:MAX_MODES])
        return
    for atom in requirement.formula.atoms:
        limits = [side for side in atom.operands if isinstance(side, float)]
        if name in atom.operands and limits:
            axes.axhline(limits[0], color=RED, linewidth=0.8, linestyle="dashed")


def _draw_margins(axes: Axes, times: np.ndarray, margins: np.ndarray) -> None:
    """An infinite margin, as where a guard is off, is left blank."""
    axes.step(*outline(times, np.where(np.isfinite(margins), margins, np.nan)).T, where="post", color="k", linewidth=1)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set_ylabel("robustness")
