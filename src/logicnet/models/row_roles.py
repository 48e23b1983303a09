"""Columns that say how a row counts, and are no features: its weight, its group and its time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from logicnet.errors import InputError
from logicnet.io.arff import ROW_WEIGHT
from logicnet.io.features import days, kind_of
from logicnet.io.table import Table


@dataclass(frozen=True)
class RowRoles:
    """The column for each role, or None.

    >>> table = Table(pd.DataFrame({"shop": ["a", "b", "a"], "day": ["1970-01-03", "1970-01-02", "1970-01-09"]}), "t")
    >>> roles = RowRoles(group="shop", time="day")
    >>> roles.groups(table).tolist(), roles.times(table).tolist(), roles.weights(table)
    ([0, 1, 0], [2.0, 1.0, 8.0], None)
    """

    weight: str | None = None
    group: str | None = None
    time: str | None = None

    def columns(self, table: Table) -> list[str]:
        """The headings of the roles' columns, each of which must be in the table."""
        names = {"weights": self.weight, "groups": self.group, "times": self.time}
        return [table.need(name, f" with the rows' {role}") for role, name in names.items() if name is not None]

    def weights(self, table: Table) -> np.ndarray | None:
        """[rows]: how much each row counts. Without a named column, an ARFF file's own weights, or else None."""
        if self.weight is not None:
            column = table.need(self.weight, " with the rows' weights")
            weights = table.numbers(column, missing=False)
        elif ROW_WEIGHT in table.frame.columns:
            column = ROW_WEIGHT
            weights = np.nan_to_num(table.numbers(column), nan=1.0)
        else:
            return None
        if (weights < 0).any():
            raise table.bad_cell(int((weights < 0).argmax()), column, "is no weight: a weight is 0 or more.")
        if not weights.any():
            raise InputError(f'{table.source}: every weight in column "{column}" is 0.')
        return weights

    def groups(self, table: Table) -> np.ndarray | None:
        """[rows]: a number from 0 that the rows of one group share. A row with an empty cell is a group of its own."""
        if self.group is None:
            return None
        codes, names = table.labels(table.need(self.group, " with the rows' groups"))
        groups = pd.factorize(np.array([name.casefold() for name in names], object))[0][codes]
        alone = np.array([not name for name in names])[codes]
        groups[alone] = len(names) + np.arange(alone.sum())
        return pd.factorize(groups)[0]

    def times(self, table: Table) -> np.ndarray | None:
        """[rows]: numbers as they are, and dates as days since 1970."""
        if self.time is None:
            return None
        column = table.need(self.time, " with the rows' times")
        if kind_of(table, column) in ("number", "identifier"):
            return table.numbers(column, missing=False)
        times = days(table, column, None)
        if np.isnan(times).any():
            raise table.bad_cell(int(np.isnan(times).argmax()), column, "is not a date, and every row needs its time.")
        return times
