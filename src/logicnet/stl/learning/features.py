"""Features: the one number by which a term judges a signal, and the scale on which its margins are measured.

A threshold commutes with min and max. So the robustness of each template is `feature - threshold` or the reverse,
where the feature is an extreme of the signal.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from logicnet._numba import kernel
from logicnet.stl.evaluation.exact import ExactSemantics
from logicnet.stl.learning.channels import Channel

CACHE_CELLS = 2**25
RANK_SHARE = 0.2  # of a scale that goes by rank; the rest goes by the gaps between values
UNIT_REACH = 0.15  # a term's unit is the distance that this much of the scale covers around its threshold
LAST = -1  # as a feature's start and end: each signal's own last sample


class Feature(NamedTuple):
    """The least (or greatest) value over `[start, end]` of the greatest (or least) of `inner` + 1 samples in a row."""

    channel: Channel
    least: bool
    inner: int
    start: int
    end: int


@kernel()
def _positions(values: np.ndarray, order: np.ndarray, weights: np.ndarray, rank_share: float) -> np.ndarray:
    rows, count = values.shape
    positions = np.empty((rows, count), np.float32)
    gaps = np.zeros(count)
    for row in range(rows):
        ordered = values[row][order[row]]
        # No gap counts for more than the span of the middle nine tenths, so a glitch cannot squeeze the others.
        span = ordered[count - 1 - count // 20] - ordered[count // 20]
        widest = span if span > 0 else np.inf
        total = 1e-300
        for i in range(1, count):
            gaps[i] = np.sqrt(min(ordered[i] - ordered[i - 1], widest))
            total += gaps[i]
        weight_below = 0.0
        distance = 0.0
        first = 0
        while first < count:
            stop = first
            tied_weight = 0.0
            while stop < count and ordered[stop] == ordered[first]:
                tied_weight += weights[order[row, stop]]
                stop += 1
            distance += gaps[first]
            position = rank_share * (weight_below + tied_weight / 2) + (1 - rank_share) * distance / total
            for i in range(first, stop):
                positions[row, order[row, i]] = position
            weight_below += tied_weight
            first = stop
    return positions


def positions_of(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Where finite `[features, signals]` values lie on their scales, from 0 to 1.

    Neighbouring values lie apart by the square root of their gap, and a little by their weight. A gap between two
    classes is then wide if it is wide beside the gaps within them, however far off a third class lies.
    """
    return _positions(np.ascontiguousarray(values), np.argsort(values, 1), weights, RANK_SHARE)


def made_finite(values: np.ndarray) -> np.ndarray:
    """The features of empty windows, which are infinite, moved to one span beyond the others."""
    finite = np.isfinite(values)
    if finite.all():
        return values
    low = values.min(-1, keepdims=True, where=finite, initial=np.inf)
    high = values.max(-1, keepdims=True, where=finite, initial=-np.inf)
    low, high = np.nan_to_num([low, high], posinf=0.0, neginf=0.0)
    span = np.where(high > low, high - low, 1.0)
    return values.clip(low - span, high + span)


@dataclass(frozen=True)
class Scale:
    """A feature's value on each signal, and its position from 0 to 1."""

    values: np.ndarray
    positions: np.ndarray

    @cached_property
    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        values, firsts = np.unique(made_finite(self.values), return_index=True)
        return values, self.positions[firsts].astype(np.float64)

    def position_of(self, value: float) -> float:
        """Where a threshold lies. One below all values is at 0, and one above them at 1."""
        values, positions = self._knots
        return float(np.interp(value, values, positions, left=0.0, right=1.0))

    def value_at(self, position: float) -> float:
        """The threshold at a position."""
        values, positions = self._knots
        return float(np.interp(position, positions, values))

    def unit_at(self, threshold: float) -> float:
        """A typical distance from a threshold, by which its margins can be compared with those of other features."""
        position = self.position_of(threshold)
        below = threshold - self.value_at(position - UNIT_REACH)
        above = self.value_at(position + UNIT_REACH) - threshold
        if below > 0 and above > 0:
            return float(np.sqrt(below) * np.sqrt(above))
        return max(below, above, 0.0) or 1.0


class TrainingSignals:
    """Signals as `[channels, time, signals]`, so that an extreme over time runs across all signals at once.

    Args:
        values: A shorter signal is padded with anything finite.
        lengths: `[signals]`.
        weights: `[signals]`, which add up to 1.
    """

    def __init__(self, values: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> None:
        self.values = values
        self.lengths = lengths
        self.weights = weights
        self.sources, self.time, self.count = values.shape
        self.usual_length = int(np.median(lengths))
        self.is_ragged = bool(lengths.min() < self.time)
        self.trace = lru_cache(max(CACHE_CELLS // values[0].size, 4))(self._trace)
        self.scale = lru_cache(min(max(CACHE_CELLS // (4 * self.count), 64), 20_000))(self._scale)

    def some(self, rows: np.ndarray, weights: np.ndarray) -> "TrainingSignals":
        """A sample of the signals, with weights of its own."""
        sample = TrainingSignals(np.ascontiguousarray(self.values[..., rows]), self.lengths[rows], weights)
        sample.usual_length = self.usual_length
        sample.is_ragged = self.is_ragged
        return sample

    def last_end(self, inner: int) -> int:
        """Where all signals are equally long, an inner window stays inside them, and so means what it says."""
        return self.time - 1 if self.is_ragged else self.time - 1 - inner

    def _trace(self, channel: Channel, least: bool, inner: int) -> np.ndarray:
        """What a feature's outer operator reads, `[time, signals]`. Past a signal's end it repeats its last value."""
        if inner:
            sign = -1 if least else 1
            windows = ExactSemantics().always(sign * self.trace(channel, True, 0).T, 0, inner, self.time)
            return np.ascontiguousarray(sign * windows.T)
        if not least:
            return self.trace(channel, True, 0)
        trace = np.ascontiguousarray(channel.of(self.values[channel.source].T).T)
        if self.is_ragged:
            trace = np.take_along_axis(trace, np.minimum(np.arange(self.time)[:, None], self.lengths - 1), 0)
        return trace

    def with_empty_windows(self, values: np.ndarray, least: bool, start: int) -> np.ndarray:
        """Features `[..., signals]`, made infinite for the signals that end before `start`."""
        if not self.is_ragged:
            return values
        return np.where(self.lengths > start, values, np.inf if least else -np.inf)

    def _scale(self, feature: Feature) -> Scale:
        trace = self.trace(feature.channel, feature.least, feature.inner)
        if feature.start == LAST:
            values = trace[-1].copy()
        else:
            window = trace[feature.start : feature.end + 1]
            values = window.min(0) if feature.least else window.max(0)
            values = self.with_empty_windows(values, feature.least, feature.start)
        return Scale(values, positions_of(made_finite(values[None]), self.weights)[0])
