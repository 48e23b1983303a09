"""A training table's features, and the cells of any table as a network's inputs."""

from collections.abc import Collection

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.errors import InputError, Message, Option
from logicnet.io.features import (
    MOSTLY,
    day_first,
    kind_of,
    level_codes,
    level_counts,
    numbers_or_days,
    recurring_levels,
)
from logicnet.io.table import Table
from logicnet.models.network_settings import FeatureSettings, NumericFeature

MAX_LEVELS = 10_000
LARGEST_NUMBER = 1e150  # past which a square overflows
NO_SCALE = 1e300  # for a column that tells nothing: every value then reads as 0
FEWEST_WORD_COUNTS = 200  # columns, before they are taken for a bag of words
SOFT_LIMIT = 3  # in units of the scale: outliers are drawn in toward it


class Features(FeatureSettings):
    """The columns that a network reads, with the means to read them from any table."""

    @classmethod
    def of(cls, table: Table, columns: list[str], texts: Collection[str], categorical: Collection[str]) -> "Features":
        """Describe some columns of a training table, less the identifiers and the categories that tell nothing.

        Args:
            table: The training rows.
            columns: The candidates.
            texts: Columns that hold text, whatever they look like.
            categorical: Columns that hold categories, whatever they look like.
        """
        features = cls(numbers=[], categories={}, texts=[])
        for column in columns:
            if column in texts:
                kind = "text"
            elif column in categorical:
                kind = "category"
            else:
                kind = kind_of(table, column, Message(", or add ", Option("categorical", column)))
            if kind == "text":
                features.texts.append(column)
            elif kind == "category":
                counts = level_counts(table, column)
                levels = recurring_levels(counts, MAX_LEVELS)
                if len(counts) > 1 and levels:
                    features.categories[column] = levels
            elif kind != "identifier":
                features.numbers.append(_describe(table, column, is_date=kind == "date"))
        return features

    def __str__(self) -> str:
        counts = {"numeric": len(self.numbers), "categorical": len(self.categories), "text": len(self.texts)}
        return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)

    @property
    def names(self) -> list[str]:
        """Every column that is read."""
        return [*(number.name for number in self.numbers), *self.categories, *self.texts]

    @property
    def width(self) -> int:
        """The last axis of `read_numbers`."""
        return len(self.numbers) + sum(number.gaps for number in self.numbers)

    @property
    def counts_words(self) -> bool:
        """Whether the numbers are a bag of words, or like one: hundreds of columns that are mostly one value."""
        return sum(number.sparse for number in self.numbers) > max(FEWEST_WORD_COUNTS, MOSTLY * len(self.numbers))

    def read_numbers(self, table: Table) -> Tensor:
        """[rows, width]: scaled, with outliers drawn in. A gap is the centre, and is flagged if training had many."""
        columns = np.empty((self.width, len(table)), np.float32)
        position = 0
        for number in self.numbers:
            scaled = ((_values(table, number) - number.centre) / number.scale).clip(-1e6, 1e6)
            columns[position] = np.nan_to_num(scaled / np.sqrt(1 + (scaled / SOFT_LIMIT) ** 2))
            position += 1
            if number.gaps:
                columns[position] = np.isnan(scaled)
                position += 1
        numbers = torch.from_numpy(columns.T.copy())
        if self.counts_words:  # a long document should not shout louder than a short one
            return functional.rms_norm(numbers, numbers.shape[1:])
        return numbers

    def read_categories(self, table: Table) -> Tensor:
        """[rows, categorical columns]: rows of one embedding table.

        Each column's stretch of that table starts with a row for rare and unseen values.
        """
        columns = np.empty((len(self.categories), len(table)), np.int64)
        start = 0
        for position, (name, levels) in enumerate(self.categories.items()):
            columns[position] = start + 1 + level_codes(table, name, levels)
            start += 1 + len(levels)
        return torch.from_numpy(columns.T.copy())


def _values(table: Table, number: NumericFeature) -> np.ndarray:
    if number.day_first is msgspec.UNSET:
        return numbers_or_days(table, number.name, False, None)
    return numbers_or_days(table, number.name, True, number.day_first)


def _describe(table: Table, column: str, is_date: bool) -> NumericFeature:
    """Centre and scale come from the middle of the values, so that a few wild ones do not flatten the rest."""
    number = NumericFeature(column, centre=0.0, scale=NO_SCALE, gaps=False, sparse=False)
    if is_date:
        number.day_first = day_first(table, column)
    values = _values(table, number)
    known = values[~np.isnan(values)]
    if not len(known):
        return number
    if np.abs(known).max() > LARGEST_NUMBER:
        raise InputError(
            f'{table.source}: column "{column}" holds a number past 1e150, which is too large to learn from.'
        )
    middle = known.clip(*np.quantile(known, [0.01, 0.99]))
    number.centre = float(middle.mean())
    number.gaps = len(known) < 0.95 * len(values)
    number.sparse = bool(np.ptp(np.quantile(known, [0.25, 0.75])) == 0)
    scale = middle.std()
    if number.sparse:  # scaled by its range, since its deviation would blow its rare values up
        scale = (np.ptp(middle) or np.ptp(known)) / 2
    number.scale = float(scale or NO_SCALE)
    return number
