"""Screening many features at once: each is cut into bins, so that one matrix product tries all its thresholds."""

from functools import cache
from itertools import product

import numpy as np

from logicnet._numba import kernel
from logicnet.stl.learning.channels import Channel, derived_channels
from logicnet.stl.learning.features import LAST, Feature, TrainingSignals, made_finite, positions_of
from logicnet.stl.learning.terms import size_of

MOST_SIGNALS = 1024  # that the grid screens on; the shortlist is then judged on all
DERIVED_CELLS = 2**21  # the grid takes fewer signals, down to a quarter of those, to stay within this many samples
POINTS = 16  # evenly spaced times that an interval may begin and end at, for up to three inputs
INNER_SHARES = (0.0, 0.04, 0.08, 0.16, 0.32)  # inner windows, as shares of the signals' usual length
COARSE = 48  # bins
FINE = 256


@kernel()
def _histograms(codes: np.ndarray, stakes: np.ndarray, bins: int) -> np.ndarray:
    sums = np.zeros((len(codes), bins), np.float32)
    busy = np.flatnonzero(stakes).astype(np.uint32)
    amounts = stakes[busy]
    for row in range(len(codes)):
        own_codes = codes[row]
        own_sums = sums[row]
        for i in range(len(busy)):
            own_sums[own_codes[busy[i]]] += amounts[i]
    return sums


@cache
def _blur(bins: int, blur: float) -> np.ndarray:
    """`[bin, threshold]`: the chance, less a half, that a value in the bin is above the threshold."""
    distances = (np.arange(bins)[:, None] + 0.5 - np.arange(1, bins)) / bins
    return (0.5 * np.tanh(distances / (2 * blur))).astype(np.float32)


def binned(positions: np.ndarray, bins: int) -> np.ndarray:
    """Positions from 0 to 1 as the numbers of their bins."""
    return np.minimum(positions * bins, bins - 1).astype(np.uint8)


def threshold_gains(codes: np.ndarray, stakes: np.ndarray, bins: int, blur: float) -> np.ndarray:
    """`[features, bins - 1]`: what "above" gains at each edge between bins, on a common scale. "Below" loses it."""
    scaled = stakes / (np.abs(stakes).max() or 1.0)
    # Signals with next to nothing at stake are skipped, and once a formula has a few terms those are most.
    scaled = np.where(np.abs(scaled) > 1e-3, scaled, 0).astype(np.float32)
    return _histograms(codes, scaled, bins) @ _blur(bins, max(blur, 0.25 / bins))


def inner_widths(length: int, channel: Channel) -> list[int]:
    """The inner windows that the learners start from; 0 is a plain template. A moving mean is smooth already."""
    shares: tuple[float, ...] = INNER_SHARES
    if channel.width:
        shares = (0.0,)
    elif channel.order:
        shares = (0.0, 0.04, 0.16) if channel.order == 1 else (0.0, 0.04)
    return sorted({int(np.ceil(share * (length - 1))) for share in shares})


class FeatureGrid:
    """Every template on every channel between evenly spaced times, on a sample of the signals. All classes share it.

    Attributes:
        rows: The sample.
        features: What is screened.
        codes: `[features, rows]`, each one's bin.
        sizes: `[features]`, what each counts against a formula.
        step: The samples between neighbouring times.
    """

    def __init__(self, signals: TrainingSignals, labels: np.ndarray, derived: bool, rng: np.random.Generator) -> None:
        room = DERIVED_CELLS // (signals.sources * signals.time) if derived else MOST_SIGNALS
        self.rows = _sample(labels, int(np.clip(room, MOST_SIGNALS // 4, MOST_SIGNALS)), rng)
        sampled = labels[self.rows]
        weights = (np.bincount(labels, signals.weights) / np.bincount(sampled))[sampled]
        self._signals = signals if len(self.rows) == signals.count else signals.some(self.rows, weights)
        points = int(np.clip(round(POINTS * np.sqrt(3 / signals.sources)), 3, POINTS))
        self.step = max(signals.usual_length // points, 1)
        self.features: list[Feature] = []
        self._blocks: list[np.ndarray] = []
        for source in range(signals.sources):
            self._add(Channel(source), points)
            if derived:
                for channel in derived_channels(source, signals.usual_length, signals.time):
                    self._add(channel, max(points * 9 // 16, 2))
        self.codes = np.concatenate(self._blocks)
        self.sizes = np.array([size_of(feature) for feature in self.features])
        del self._signals, self._blocks

    def _add(self, channel: Channel, count: int) -> None:
        signals = self._signals
        blocks = []
        for least, inner in product((True, False), inner_widths(signals.usual_length, channel)):
            trace = signals.trace(channel, least, inner)
            extreme = np.minimum if least else np.maximum
            spaced = np.linspace(0, signals.usual_length - 1 - inner, count * 2 // 3 + 1 if inner else count)
            points = sorted({*spaced.round().astype(int).tolist(), signals.last_end(inner)})
            between = [extreme.reduce(trace[start : end + 1]) for start, end in zip(points, points[1:], strict=False)]
            for index, start in enumerate(points):
                if start >= signals.usual_length:
                    break
                values = extreme.accumulate([trace[start], *between[index:]])
                ends = points[index:]
                if inner:  # over a single time, a nested template would be a plain one
                    values = values[1:]
                    ends = ends[1:]
                blocks.append(signals.with_empty_windows(values, least, start))
                self.features += [Feature(channel, least, inner, start, end) for end in ends]
        if signals.is_ragged:
            blocks.append(signals.trace(channel, True, 0)[-1:])
            self.features.append(Feature(channel, True, 0, LAST, LAST))
        self._blocks.append(binned(positions_of(made_finite(np.concatenate(blocks)), signals.weights), COARSE))


def _sample(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows to screen on, in order: as many of each class as there is room for."""
    sizes = np.bincount(labels)
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    place_in_class = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.sort(order[np.argsort(place_in_class, kind="stable")[: max(count, len(sizes))]])
