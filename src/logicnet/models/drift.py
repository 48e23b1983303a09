"""Features that hold something else at prediction than they did in training."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from logicnet.io.features import feature_column, level_counts
from logicnet.io.table import Table
from logicnet.models.feature_settings import ColumnRecord, NumericFeature
from logicnet.models.features import Features, magnitude

SAMPLED_ROWS = 5_000  # of a file, however long it is
CHANCE = 1e-3  # a change is named only if training rows would show it less often than this
NEARLY_ALL = 0.9
SCALE_FACTOR = 8  # under ten, so that a slip of one decimal place shows
FEWEST_ROWS = 10  # whose median says something


@dataclass(frozen=True)
class ColumnChange:
    """A feature that is now "empty", "unseen" or on another "scale", and a sentence that says so."""

    column: str
    kind: Literal["empty", "unseen", "scale"]
    message: str


class Drift:
    """Collects a file's features chunk by chunk. It passes over a model that has no record of its columns."""

    def __init__(self, features: Features) -> None:
        self._features = features
        self._records = {record.name: record for record in features.columns}
        self._rows = 0
        self._gaps = dict.fromkeys(features.names, 0)
        self._unseen = dict.fromkeys(features.categories, 0)
        self._examples: dict[str, str] = {}
        self._sample = np.empty((0, len(features.numbers)), np.float32)
        self._stride = 1

    def add(self, table: Table, raw: np.ndarray) -> None:
        """Count some rows. `raw` is their `Features.read_raw`."""
        if not self._records:
            return
        numbers = raw[:, : len(self._features.numbers)]
        for number, gaps in zip(self._features.numbers, np.isnan(numbers).sum(0).tolist(), strict=True):
            self._gaps[number.name] += gaps
        self._sample = np.concatenate([self._sample, numbers[-self._rows % self._stride :: self._stride]])
        while len(self._sample) > SAMPLED_ROWS:
            self._sample = self._sample[::2]
            self._stride *= 2
        for name, codes in zip(self._features.categories, raw.T[numbers.shape[1] :], strict=True):
            column = feature_column(table, name)
            self._gaps[name] += int(level_counts(table, column).get("", 0))
            if (codes == 0).any():
                unseen = level_counts(table.take(np.flatnonzero(codes == 0)), column).drop("", errors="ignore")
                self._unseen[name] += int(unseen.sum())
                if len(unseen):
                    self._examples.setdefault(name, unseen.index[0])
        for name in self._features.texts:
            self._gaps[name] += int((table.text(feature_column(table, name)) == "").sum())
        self._rows += len(table)

    def changes(self) -> list[ColumnChange]:
        """What changed, at most once for each feature."""
        found: dict[str, ColumnChange | None] = {}
        for name in filter(self._records.__contains__, self._features.names):
            found[name] = self._emptied(self._records[name]) or self._all_unseen(self._records[name])
        for number, scaled in zip(self._features.numbers, self._sample.T, strict=True):
            if number.name in found and not found[number.name]:
                found[number.name] = _rescaled(number, self._records[number.name], scaled[~np.isnan(scaled)])
        return [change for change in found.values() if change]

    def _emptied(self, record: ColumnRecord) -> ColumnChange | None:
        gaps = self._gaps[record.name]
        if not _is_surge(gaps, self._rows, record.missing):
            return None
        message = (
            f'"{record.name}" is empty in {_share(gaps, self._rows)}, and was in {record.missing:.0%} in training.'
        )
        return ColumnChange(record.name, "empty", message)

    def _all_unseen(self, record: ColumnRecord) -> ColumnChange | None:
        unseen = self._unseen.get(record.name, 0)
        # Where many values were rare in training, as with names, new ones are to be expected.
        if record.unseen > 1 / 3 or not _is_surge(unseen, self._rows - self._gaps[record.name], record.unseen):
            return None
        message = (
            f'"{record.name}" has a value that the model never learned, such as "{self._examples[record.name]:.40}", '
            f"in {_share(unseen, self._rows)}."
        )
        return ColumnChange(record.name, "unseen", message)


def _is_surge(count: int, rows: int, usual: float) -> bool:
    """Whether nearly all rows show what a share of `usual` did in training, and that is no chance."""
    return count > 0 and count >= (NEARLY_ALL if usual < 0.5 else 1) * rows and usual**count < CHANCE


def _share(count: int, rows: int) -> str:
    return "every row" if count == rows else f"{count:,} of {rows:,} rows"


def _rescaled(number: NumericFeature, record: ColumnRecord, scaled: np.ndarray) -> ColumnChange | None:
    """A change of units moves the typical size, or takes nearly every value out of the usual range.

    Later dates are what new data is expected to have, so dates are passed over.
    """
    if record.kind != "number" or record.low is None or record.high is None or not len(scaled):
        return None
    values = scaled.astype(np.float64) * number.scale + number.centre
    values[np.abs(values) < 1e-6 * abs(number.centre)] = 0  # what float32 made of a zero
    span = record.high - record.low
    if not span:
        return None
    # The fewer the rows, the further out they must lie.
    margin = 0.5 * span if len(values) >= FEWEST_ROWS else 3 * span
    outside = ((values < record.low - margin) | (values > record.high + margin)).mean() >= 0.5
    low, high = np.quantile(values, [0.01, 0.99])
    size = magnitude(values)
    resized = False
    if size and record.magnitude and np.count_nonzero(values) >= FEWEST_ROWS:
        # The extremes must move too: the typical size of values around 0 may be small by chance.
        ratios = size / record.magnitude, max(-low, high) / max(-record.low, record.high)
        grown = ratios[0] > SCALE_FACTOR and ratios[1] > 2
        resized = grown or (ratios[0] < 1 / SCALE_FACTOR and ratios[1] < 1 / 4)
    if not (outside or resized):
        return None
    message = (
        f'"{record.name}" seems to be on another scale: it runs from about {_short(low)} to {_short(high)}, and ran '
        f"from {_short(record.low)} to {_short(record.high)} in training."
    )
    return ColumnChange(record.name, "scale", message)


def _short(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.12g}"
