"""Time as uneven stamps, where a value holds until the next sample.

Stamps are counted in whole ticks, usually nanoseconds, so that 0.1 s + 0.2 s meets a sample at 0.3 s. A trace is a
step function that changes at any tick, not only at samples. The result is that of evaluating the formula on a copy
of the signals with a sample at every tick, at a cost that is linear in the number of samples.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from logicnet.errors import RuleError
from logicnet.stl.ast import Bound, Duration, interval_text
from logicnet.stl.evaluation.arrays import Array, as_numpy, library, padded, reversed_in_time, running_minimum
from logicnet.stl.evaluation.exact import ExactSemantics, unbounded_until
from logicnet.stl.evaluation.sweep import sliding_minimum
from logicnet.stl.evaluation.timelines import SampleGrid, TimeWindow, bounds_in_steps


@dataclass(frozen=True)
class Ticks:
    """The time of each sample, as a whole number of ticks from the first.

    Attributes:
        counts: `[time]`, rising from 0.
        seconds: The length of a tick, or None if that is not known.
        exact: Whether a bound goes to the nearest tick. If not, a tick is one sample of an even signal, and an
            interval selects the samples that lie inside it.
        step: The ticks between any two neighbouring samples, or 0 if they are uneven.
    """

    counts: np.ndarray
    seconds: float | None
    exact: bool = False
    step: int = 0

    @classmethod
    def of_times(cls, times: np.ndarray, unit: float) -> "Ticks":
        """Ticks for stamps that never fall, and that count `unit` seconds each."""
        tick = _tick_length(times, unit)
        elapsed = times.astype(np.float64) - times[0] if times.dtype.kind == "f" else times - times[0]
        counts = np.rint(elapsed * (unit / tick)).astype(np.int64)
        positions = np.arange(len(counts))
        step = int(counts[1]) if len(counts) > 1 else 0
        if not (counts == positions * step).all():
            step = 0
        # Samples that share a stamp follow each other a tick apart, so that none is lost.
        return cls(np.maximum.accumulate(counts - positions) + positions, tick, exact=True, step=step)

    def for_bounds(self, durations: Sequence[Duration]) -> "Ticks":
        """With a tick for each sample, if they are even and each duration is a whole number of their steps."""
        if not self.step or self.seconds is None:
            return self
        if any(_nearest_tick(duration, self.seconds) % self.step for duration in durations):
            return self
        return Ticks(self.counts // self.step, self.step * self.seconds)


def _tick_length(times: np.ndarray, unit: float) -> float:
    """A power of ten of seconds: far below the steps, yet above the rounding error of the stamps."""
    steps = np.diff(times).astype(np.float64)
    shortest = float(steps[steps > 0].min(initial=math.inf)) * unit
    tick = min(1e-9, shortest / 1000)
    if times.dtype.kind == "f":
        rounding = float(np.spacing(np.abs(times[[0, -1]]).max())) * unit
        tick = max(tick, min(2 * rounding, shortest / 20))
    span = float(times[-1] - times[0]) * unit
    return 10.0 ** math.ceil(math.log10(max(tick, span / 2**52)) - 1e-9)


def _nearest_tick(duration: Duration, tick: float) -> int:
    return round(min(duration.seconds / tick, 2.0**60))


@dataclass(frozen=True)
class StepFunction:
    """`values[i]` holds from `ticks[i]` until the next tick. The first tick is 0."""

    ticks: np.ndarray
    values: Array

    def __neg__(self) -> "StepFunction":
        return StepFunction(self.ticks, -self.values)

    def at(self, ticks: np.ndarray) -> Array:
        """Its values at rising ticks."""
        if ticks is self.ticks:
            return self.values
        if 8 * len(self.ticks) < len(ticks):  # the shorter list is the quicker one to look up
            firsts = np.searchsorted(ticks, self.ticks)
            pieces = np.arange(len(firsts)).repeat(np.diff(firsts, append=len(ticks)))
        else:
            pieces = np.searchsorted(self.ticks, ticks, "right") - 1
        return _pick(self.values, pieces)

    def merged(self) -> "StepFunction":
        """The same function with equal neighbours as one piece, where that shortens it much and loses no gradient."""
        if not isinstance(self.values, np.ndarray):
            return self
        changes = self.values[1:] != self.values[:-1]
        if 4 * np.count_nonzero(changes) > len(changes):
            return self
        kept = np.concatenate([[0], np.flatnonzero(changes) + 1])
        return StepFunction(self.ticks[kept], self.values[kept])


def _pick(values: Array, positions: np.ndarray) -> Array:
    return values[library(values).asarray(positions, device=values.device)]


def aligned(traces: Sequence[StepFunction]) -> tuple[np.ndarray, list[Array]]:
    """The ticks at which any of the traces changes, and each one's values there."""
    distinct = list({id(trace.ticks): trace.ticks for trace in traces}.values())
    ticks = distinct[0]
    if len(distinct) > 1:
        # The stable sort merges sorted runs in linear time.
        ticks = np.sort(np.concatenate(distinct), kind="stable")
        ticks = ticks[np.concatenate([[True], ticks[1:] != ticks[:-1]])]
    return ticks, [trace.at(ticks) for trace in traces]


class StampedTimeline:
    """The timeline of one recording with uneven stamps. Its robustness is exact, and always covers all samples."""

    def __init__(self, ticks: Ticks) -> None:
        self.ticks = ticks
        self.last = int(ticks.counts[-1])
        self.samples = SampleGrid(ExactSemantics(), len(ticks.counts), None, None)

    def from_samples(self, values: Array) -> StepFunction:
        return StepFunction(self.ticks.counts, values).merged()

    def to_samples(self, trace: StepFunction) -> Array:
        return trace.at(self.ticks.counts)

    def values_of(self, trace: StepFunction) -> Array:
        return trace.values

    def pointwise(self, function: Callable[[Sequence[Array]], Array], traces: Sequence[StepFunction]) -> StepFunction:
        ticks, values = aligned(traces)
        return StepFunction(ticks, function(values)).merged()

    def bounds(self, start: Bound, end: Bound) -> tuple[float | str, float | str]:
        if isinstance(start, str) or isinstance(end, str):
            raise RuleError(f"With uneven times, {interval_text(start, end)} cannot mix a parameter with a unit.")
        tick = self.ticks.seconds
        if tick is None or not self.ticks.exact:
            return bounds_in_steps(start, end, tick)
        low, high = (_nearest_tick(bound, tick) if isinstance(bound, Duration) else bound for bound in (start, end))
        return low, high

    def always(self, p: StepFunction, window: TimeWindow, steps: int = 0) -> StepFunction:
        start = min(window.start, self.last + 1)
        end = int(min(window.end, self.last + 1))
        if start == 0 and end > self.last:
            if window.past:
                return StepFunction(p.ticks, running_minimum(p.values)).merged()
            return StepFunction(p.ticks, reversed_in_time(running_minimum(reversed_in_time(p.values)))).merged()
        offsets = (-end, -start) if window.past else (start, end)
        ticks, sources = sliding_minimum(p.ticks, as_numpy(p.values), self.last, *offsets)
        return StepFunction(ticks, _pick(padded(p.values, 0, 1, math.inf), sources)).merged()

    def until(self, p: StepFunction, q: StepFunction, window: TimeWindow, steps: int = 0) -> StepFunction:
        """By the same three parts as on a grid."""
        ticks, (p_values, q_values) = aligned([p, q])
        if window.past:
            values = reversed_in_time(unbounded_until(reversed_in_time(p_values), reversed_in_time(q_values)))
        else:
            values = unbounded_until(p_values, q_values)
        unbounded = StepFunction(ticks, values).merged()
        parts = [unbounded]
        if window.start:
            from_the_start = -self.always(-unbounded, replace(window, end=window.start))
            parts = [from_the_start, self.always(p, replace(window, start=0, end=window.start - 1))]
        if window.end < self.last:
            parts.append(-self.always(-q, window))
        return self.pointwise(self.samples.semantics.meet, parts)

    def rise(self, now: StepFunction, before: StepFunction, steps: int = 0) -> StepFunction:
        """An edge lasts one tick. Between changes it is -inf, so that it caps no margin there."""
        samples = StepFunction(self.ticks.counts, self.ticks.counts)
        ticks, (now_values, before_values, _) = aligned([now, before, samples])
        edges = self.samples.semantics.meet([now_values, padded(-before_values[:-1], 1, 0, math.inf)])
        # Each change, and then the tick after it unless another change comes there.
        kept = np.ones((len(ticks), 2), bool)
        kept[:, 1] = np.diff(ticks, append=self.last + 1) > 1
        positions = np.flatnonzero(kept)
        values = _pick(padded(edges[:, None], 0, 1, -math.inf).reshape(-1), positions)
        return StepFunction(ticks[positions // 2] + positions % 2, values).merged()
