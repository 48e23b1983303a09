"""A training table's features, and the cells of any table as a network's inputs."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.errors import InputError
from logicnet.io.features import MOSTLY, day_first, days, feature_column, kind_of, level_codes, level_counts
from logicnet.io.table import Table

__all__ = ["Features", "feature_column"]
MAX_LEVELS = 10_000


@dataclass
class Features:
    """The training table's features, as JSON. A number has its name and `_scaling`, and a date "day_first" too."""

    numbers: list[dict[str, Any]] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, table: Table, columns: list[str], texts: Collection[str], categorical: Collection[str]) -> "Features":
        features = cls()
        for column in columns:
            named = "text" if column in texts else "category" if column in categorical else None
            kind = named or kind_of(table, column, f', or add --categorical "{column}"')
            if kind == "text":
                features.texts.append(column)
            elif kind == "category":
                counts = level_counts(table, column)
                if len(counts) > 1 and (levels := sorted(counts.index[counts > 1][:MAX_LEVELS])):
                    features.categories[column] = levels
            elif kind != "identifier":
                entry = {"name": column} | ({"day_first": day_first(table, column)} if kind == "date" else {})
                features.numbers.append(entry | _scaling(_values(table, entry)))
        return features

    def __str__(self) -> str:
        kinds = {"numeric": self.numbers, "categorical": self.categories, "text": self.texts}
        return ", ".join(f"{len(columns):,} {kind}" for kind, columns in kinds.items() if columns)

    @property
    def width(self) -> int:
        """Of `read_numbers`."""
        return sum(1 + number["gaps"] for number in self.numbers)

    @property
    def counts_words(self) -> bool:
        """Whether the numbers are a bag of words, or like one: hundreds of columns that are mostly one value."""
        return sum(number["sparse"] for number in self.numbers) > max(200, MOSTLY * len(self.numbers))

    @property
    def names(self) -> list[str]:
        return [*(number["name"] for number in self.numbers), *self.categories, *self.texts]

    def read_numbers(self, table: Table) -> Tensor:
        """Scaled, with outliers drawn in smoothly. A gap is the centre, and is flagged where training had many."""
        columns = [np.empty((0, len(table)), np.float32)]
        for number in self.numbers:
            z = ((_values(table, number) - number["centre"]) / number["scale"]).clip(-1e6, 1e6)
            gaps = [np.isnan(z)] if number["gaps"] else []
            columns.append(np.array([np.nan_to_num(z / np.sqrt(1 + (z / 3) ** 2)), *gaps], np.float32))
        numbers = torch.from_numpy(np.concatenate(columns).T.copy())
        # A long document should not shout louder than a short one.
        return torch.nn.functional.rms_norm(numbers, numbers.shape[1:]) if self.counts_words else numbers

    def read_categories(self, table: Table) -> Tensor:
        """Rows of one table of embeddings, in which each column starts with a row for rare and unseen values."""
        columns, start = [np.empty((0, len(table)), np.int64)], 0
        for name, levels in self.categories.items():
            columns.append(start + 1 + level_codes(table, name, levels)[None])
            start += 1 + len(levels)
        return torch.from_numpy(np.concatenate(columns).T.copy())


def _values(table: Table, number: dict[str, Any]) -> np.ndarray:
    column = feature_column(table, number["name"])
    return days(table, column, number["day_first"]) if "day_first" in number else table.numbers(column)


def _scaling(values: np.ndarray) -> dict[str, Any]:
    """Centre and scale, from the middle of the values so that a few wild ones do not flatten the rest."""
    known = values[~np.isnan(values)]
    if not len(known):
        return {"centre": 0.0, "scale": 1e300, "gaps": False, "sparse": False}
    if np.abs(known).max() > 1e150:
        raise InputError("A feature holds a number past 1e150, which is too large to learn from.")
    middle = known.clip(*np.quantile(known, [0.01, 0.99]))
    # A column that is mostly one value is scaled by its range: its deviation would blow its rare values up.
    sparse = np.ptp(np.quantile(known, [0.25, 0.75])) == 0
    scale = (np.ptp(middle) or np.ptp(known)) / 2 if sparse else middle.std()
    gaps = len(known) < 0.95 * len(values)
    return {"centre": float(middle.mean()), "scale": float(scale or 1e300), "gaps": gaps, "sparse": bool(sparse)}
