"""Rows that stand in the data more than once. A model that has trained on one copy knows the answer for the other."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from logicnet.io.features import feature_column
from logicnet.io.table import Table

CHANCE = 1e-3  # a row is a copy if a second one like it is less likely than this
FIRST_COLUMNS = 6  # which often tell all the rows apart, so that the others need not be read
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Repeats:
    """The copies among a training table's rows, and in other tables.

    With few columns or few values, different cases have equal rows, and will do so in new data too. Leaving those out
    would bias a score. So a row counts as a copy only if its values, each as common as it is in its column, would
    hardly meet again by chance.

    Args:
        table: The training rows.
        columns: The features.

    Attributes:
        groups: [rows]: a number that a row shares with its copies alone.

    >>> amounts = np.random.default_rng(0).normal(size=(50, 4))
    >>> Repeats(Table(pd.DataFrame(amounts[[0, *range(50)]], columns=list("abcd")), "t"), list("abcd")).count
    1
    """

    def __init__(self, table: Table, columns: Sequence[str]) -> None:
        self._table = table
        self._columns = list(columns)
        self.groups = np.arange(len(table))
        if pd.Index(_row_keys(table, self._columns[:FIRST_COLUMNS])).is_unique:
            return
        codes = pd.factorize(self._keys)[0]
        repeated = np.flatnonzero(np.bincount(codes)[codes] > 1)
        copies = repeated[self._improbable(repeated)]
        _, first, inverse = np.unique(codes[copies], return_index=True, return_inverse=True)
        self.groups[copies] = copies[first][inverse]

    @property
    def count(self) -> int:
        """How many training rows are copies of an earlier one."""
        return int((self.groups != np.arange(len(self.groups))).sum())

    def seen(self, table: Table) -> np.ndarray:
        """[rows]: which rows of another table are copies of a training row."""
        distinct, first = np.unique(self._keys, return_index=True)
        positions = pd.Index(distinct).get_indexer(_row_keys(table, self._columns))
        found = positions >= 0
        found[found] = self._improbable(first[positions[found]])
        return found

    @cached_property
    def _keys(self) -> np.ndarray:
        return _row_keys(self._table, self._columns)

    def _improbable(self, rows: np.ndarray) -> np.ndarray:
        """For some training rows, whether another like each is too unlikely to be chance."""
        if not len(rows):
            return np.zeros(0, bool)
        total = len(self._table)
        row_codes = pd.factorize(self._keys)[0]
        alike = np.bincount(row_codes)[row_codes[rows]]
        distinct_rows = np.unique(row_codes, return_index=True)[1]
        log_chance = np.full(len(rows), np.log(total))
        for name in self._columns:
            column = feature_column(self._table, name)
            codes = pd.factorize(_cell_keys(self._table, column))[0]
            counts = np.bincount(codes)
            shares = counts[codes[rows]] / total
            # A value that only these rows have may be rarer than one in `total`: a long text or a measurement is.
            own = counts[codes[rows]] == alike
            if _is_fine_grained(self._table, column):
                shares[own] *= CHANCE / total
            elif len(self._columns) > 1 and (singles := int((counts == 1).sum())):
                # Good and Turing's estimate, from how many values turn up again in another kind of row.
                again = int((np.bincount(codes[distinct_rows]) == 2).sum())
                shares[own] = np.minimum(shares[own], 2 * (again + 1) / (singles * total))
            log_chance += np.log(shares)
        # A row that fills much of the table is a common case, such as a blank form, and no accident of copying.
        return (log_chance < np.log(CHANCE)) & (alike <= max(0.01 * total, 10))


def _row_keys(table: Table, columns: Sequence[str]) -> np.ndarray:
    keys = np.zeros(len(table), np.uint64)
    for name in columns:
        keys = keys * _MIXER + _cell_keys(table, feature_column(table, name))
    return keys


def _cell_keys(table: Table, column: str) -> np.ndarray:
    """A hash of each cell. Numbers hash by value, so 1 and 1.0 agree between files."""
    values, unreadable = table.parse(column, lenient=True)
    keys = pd.util.hash_array(np.where(np.isnan(values), np.nan, values + 0.0))  # one NaN, and one zero
    if unreadable.any():
        codes, spellings = pd.factorize(table.text(column))
        words = pd.util.hash_array(spellings.str.casefold().to_numpy(object), categorize=False)
        keys[unreadable] = words[codes[unreadable]]
    return keys


def _is_fine_grained(table: Table, column: str) -> bool:
    """Whether its cells are long enough that two cases hardly share one: sentences, or numbers of many digits."""
    some = table.take(np.arange(0, len(table), max(len(table) // 500, 1)))
    text = some.names(column).dropna()
    values, unreadable = some.parse(column, lenient=True)
    length = 20 if unreadable.any() else 9
    return len(text) > 0 and text.str.len().median() >= length and text.nunique() > len(text) / 10
