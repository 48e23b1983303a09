"""Time as a row of evenly spaced samples, and what every kind of timeline offers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from logicnet.errors import Message, Option, RuleError
from logicnet.stl.ast import Bound, Duration, interval_text
from logicnet.stl.evaluation.arrays import Array, latest, library, reversed_in_time, take, unfolded
from logicnet.stl.evaluation.exact import ExactSemantics

Trace = TypeVar("Trace")  # a value at every time
NEEDS_CLOCK = Message("Give ", Option("period"), " or ", Option("times"), ".")
_ROUNDING = 1e-6  # a bound in seconds this near to a sample, in periods, includes it


@dataclass(frozen=True)
class TimeWindow:
    """From `start` to `end` steps ahead, or back if `past`. `weights` has a number for each step, nearest first."""

    start: int
    end: float
    past: bool = False
    weights: Array = None


class Timeline(Protocol[Trace]):
    """A way to hold traces. Operators that count samples go to `samples`, and the others are its own."""

    @property
    def samples(self) -> "SampleGrid":
        """The samples that exist, side by side."""

    def from_samples(self, values: Array) -> Trace:
        """The trace in which each sample's value holds until the next sample."""

    def to_samples(self, trace: Trace) -> Array:
        """The trace's value at each sample."""

    def values_of(self, trace: Trace) -> Array:
        """Every value that the trace takes."""

    def pointwise(self, function: Callable[[Sequence[Array]], Array], traces: Sequence[Trace]) -> Trace:
        """Combine the values that several traces have at the same time."""

    def bounds(self, start: Bound, end: Bound) -> tuple[float | str, float | str]:
        """An interval in this timeline's steps. The name of a parameter stays as it is."""

    def always(self, p: Trace, window: TimeWindow, steps: int) -> Trace:
        """The conjunction over the window, and +inf where the window is empty."""

    def until(self, p: Trace, q: Trace, window: TimeWindow, steps: int) -> Trace:
        """`p until q`, or `p since q` for a window into the past."""

    def rise(self, now: Trace, before: Trace, steps: int) -> Trace:
        """`now`, and not `before` one step earlier."""


class _Grid:
    """Traces as arrays `[..., time]`, whose steps lie `period` seconds apart.

    `valid` marks the steps from each row's first sample to its last; None stands for all.
    """

    def __init__(self, semantics: ExactSemantics, time: int, valid: Array, period: float | None) -> None:
        self.semantics = semantics
        self.time = time
        self.valid = valid
        self.period = period

    def values_of(self, trace: Array) -> Array:
        return trace

    def pointwise(self, function: Callable[[Sequence[Array]], Array], traces: Sequence[Array]) -> Array:
        return function(traces)

    def bounds(self, start: Bound, end: Bound) -> tuple[float | str, float | str]:
        return bounds_in_steps(start, end, self.period)

    def always(self, p: Array, window: TimeWindow, steps: int) -> Array:
        p = self._oriented(p, window, math.inf)
        start = min(window.start, self.time)
        if window.weights is None:
            result = self.semantics.always(p, start, window.end, steps)
        else:
            result = self._weighted(p, start, window.weights, steps)
        return reversed_in_time(result) if window.past else result

    def until(self, p: Array, q: Array, window: TimeWindow, steps: int) -> Array:
        p = self._oriented(p, window, math.inf)
        q = self._oriented(q, window, -math.inf)
        result = self.semantics.until(p, q, min(window.start, self.time), window.end, steps)
        return reversed_in_time(result) if window.past else result

    def rise(self, now: Array, before: Array, steps: int) -> Array:
        return self.semantics.meet([now, self.always(-before, TimeWindow(1, 1, past=True), steps)])

    def _oriented(self, trace: Array, window: TimeWindow, absent: float) -> Array:
        """With `absent` in the padding, and with time reversed for an operator that looks back."""
        if self.valid is not None:
            trace = library(trace).where(self.valid[..., : trace.shape[-1]], trace, absent)
        return reversed_in_time(trace) if window.past else trace

    def _weighted(self, p: Array, start: int, weights: Array, steps: int) -> Array:
        import torch

        from logicnet.stl.evaluation.smooth import in_chunks

        if library(p) is not torch:
            return self._weighted(torch.tensor(p.copy()), start, torch.tensor(weights), steps).numpy()

        def conjoin(part: Array, steps: int) -> Array:
            return self.semantics.weighted(unfolded(part, start, len(weights), steps, math.inf), weights)

        return in_chunks(conjoin, [p], start + len(weights), steps)


class SampleGrid(_Grid):
    """The timeline on which every step is a sample. A trace may stop short of the signals' end."""

    @property
    def samples(self) -> "SampleGrid":
        return self

    def from_samples(self, values: Array) -> Array:
        return values

    def to_samples(self, trace: Array) -> Array:
        return trace


class MaskedGrid(_Grid):
    """The timeline on which some steps have no sample. They keep their place, so that a second stays a second.

    Args:
        samples: The samples that exist, moved to the front.
        present: `[..., time]`, True at those samples.
        order: `[..., time]`, the step that each place of `samples` came from.
    """

    def __init__(self, samples: SampleGrid, present: Array, order: Array) -> None:
        started = present.cumsum(-1) > 0
        unfinished = reversed_in_time(reversed_in_time(present).cumsum(-1)) > 0
        super().__init__(samples.semantics, samples.time, started & unfinished, samples.period)
        self.samples = samples
        self._order = order
        self._latest = latest(present)

    def from_samples(self, values: Array) -> Array:
        return take(values, self._latest)

    def to_samples(self, trace: Array) -> Array:
        return take(trace, self._order)


def bounds_in_steps(start: Bound, end: Bound, period: float | None) -> tuple[float | str, float | str]:
    """An interval as whole steps of `period` seconds: those that lie inside it. Other bounds stay as they are."""
    if not isinstance(start, Duration) and not isinstance(end, Duration):
        return start, end
    if period is None:
        shown = interval_text(start, end)
        raise RuleError(f"The interval {shown} has a unit, so it needs the sampling period.", hint=NEEDS_CLOCK)
    low = math.ceil(_in_steps(start, period) - _ROUNDING) if isinstance(start, Duration) else start
    high = math.floor(_in_steps(end, period) + _ROUNDING) if isinstance(end, Duration) else end
    if not isinstance(low, str) and not isinstance(high, str) and low > high:
        shown = interval_text(start, end)
        raise RuleError(f"The interval {shown} holds no sample, since they are {period:g} s apart.")
    return low, high


def _in_steps(duration: Duration, period: float) -> float:
    """No signal has more steps than the cap, and an integer can hold it."""
    return min(duration.seconds / period, 2.0**60)
