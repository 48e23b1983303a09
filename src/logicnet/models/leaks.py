"""Columns that would raise a score without helping on new rows: identifiers, and copies of a target.

A column that merely predicts well must stay. So each test asks for something that no measurement shows by chance.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from logicnet.io.cells import heading_words
from logicnet.io.table import Table
from logicnet.language.layout import Layout, Output
from logicnet.models.declared_columns import find_column
from logicnet.models.tabular import read_target
from logicnet.tensors.plain import UNKNOWN

FEWEST_ROWS = 30  # under which a perfect match may be chance
FEWEST_RARE_ROWS = 10  # the same, for the rows outside a target's commonest value
SCREENED_ROWS = 2_000  # every column is compared with every target on this many; only a match reads them all
MOST_TARGETS = 20  # with more, some feature equals some label innocently, and a copy must also be named like it
MISMATCHES = 0.01  # allowed in a copy, as a share of the rows outside the commonest value
ROWS_PER_IDENTIFIER = 5  # a column named as an id with more rows for each value is a category, such as a shop
_ID_WORDS = frozenset(["id", "uid", "uuid", "guid", "rowid", "pk"])
# These also name amounts, as in "body mass index", so such a column must hardly ever repeat a value.
_SERIAL_WORDS = frozenset(["index", "idx", "key", "no", "nr", "num", "number", "serial", "ref", "row", "unnamed"])
_MEASURE_WORDS = frozenset(
    ["x", "y", "z", "t", "n", "time", "timestamp", "ts", "date", "year", "month", "week", "day", "hour", "minute"]
    + ["second", "step", "cycle", "epoch", "age", "rank", "position", "size", "count", "depth", "distance"]
)


def named_as_id(column: str) -> bool:
    """Whether a heading says that its values name things, as in `customer_id` and `PassengerId`."""
    words = heading_words(column)
    return bool(words) and (words[-1] in _ID_WORDS or words[0] in _ID_WORDS)


def is_numeric_identifier(column: str, values: np.ndarray) -> bool:
    """Whether a column of numbers, with NaN for a gap, numbers the rows.

    >>> is_numeric_identifier("customer", np.arange(500.0)), is_numeric_identifier("year", np.arange(1500.0, 2000))
    (True, False)
    """
    known = values[~np.isnan(values)]
    if len(known) < 2 or (known != np.floor(known)).any():
        return False
    distinct = len(pd.unique(known))
    if named_as_id(column):
        return distinct == len(known) or distinct >= max(len(known) / ROWS_PER_IDENTIFIER, FEWEST_ROWS)
    words = set(heading_words(column))
    if words & _MEASURE_WORDS or len(known) < FEWEST_ROWS:
        return False
    # No distribution over this range repeats values less often than the even one. A counter repeats none.
    span = float(np.ptp(known)) + 1
    by_chance = len(known) + span * np.expm1(-len(known) / span)
    repeats = len(known) - distinct
    if words <= _SERIAL_WORDS or words & {"serial", "ref", "key"} or _is_numbering(column, known):
        return repeats <= 0.02 * len(known)
    return bool(by_chance >= 10 and repeats <= by_chance / 10)


def _is_numbering(column: str, known: np.ndarray) -> bool:
    """As "Customer No" is. A "Reynolds number" is an amount, so that word also needs values of one length."""
    last_word = heading_words(column)[-1]
    if last_word in ("num", "number"):
        return bool(known.min() >= 1000 and len(str(int(known.min()))) == len(str(int(known.max()))))
    return last_word in ("no", "nr")


def is_named_identifier(column: str, counts: pd.Series) -> bool:
    """Whether a column of names, whose filled cells have these `counts`, has one for each row or nearly."""
    rows = int(counts.sum())
    if rows < FEWEST_ROWS:
        return named_as_id(column) and len(counts) == rows > 1
    if named_as_id(column):
        return len(counts) >= max(rows / ROWS_PER_IDENTIFIER, FEWEST_ROWS)
    return len(counts) >= 0.95 * rows


@dataclass(frozen=True)
class Match:
    """A column is a "copy" of a target, in the same or another spelling; or it "settles" it, as a cause might."""

    target: str
    relation: Literal["copy", "settles"]


class TargetMatcher:
    """Compares the columns of a training table with its targets."""

    def __init__(self, table: Table, layout: Layout) -> None:
        self._table = table
        listed = table.targets.listed
        own_column = (output for output in layout.visible.outputs if output.name not in listed)
        self._outputs = [output for output in own_column if find_column(table, output.name)]
        self._words = [set(heading_words(output.name)) for output in self._outputs]
        self._targets: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def match(self, column: str, values: np.ndarray, ordered: bool) -> Match | None:
        """The first target that a column copies, or else the first that it settles.

        Args:
            column: Its heading.
            values: [rows], with NaN for a gap.
            ordered: Whether those are amounts, and not the codes of categories.
        """
        words = set(heading_words(column))
        found = None
        for output, target_words in zip(self._outputs, self._words, strict=True):
            # "price_eur" is named after "price", but "x[3]" is not after "3", nor "x2" after "x".
            namesake = target_words <= words and any(len(word) > 2 and word.isalpha() for word in target_words)
            if len(self._outputs) > MOST_TARGETS and not namesake:
                continue
            rows, target = self._known(output)
            if len(rows) < FEWEST_ROWS:
                continue
            step = len(rows) // SCREENED_ROWS
            if step > 1 and _tells_little(values[rows[::step]], target[::step], output, ordered):
                continue
            if output.kind == "number":
                relation = _to_number(values[rows], target, namesake) if ordered else None
            else:
                relation = _to_class(values[rows], target.astype(np.int64), ordered)
            if relation == "copy":
                return Match(output.name, "copy")
            if relation and not found:
                found = Match(output.name, "settles")
        return found

    def _known(self, output: Output) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have this target, and its value in each."""
        if output.name not in self._targets:
            target = read_target(self._table, find_column(self._table, output.name) or "", output)
            rows = np.flatnonzero(~np.isnan(target) if output.kind == "number" else target != UNKNOWN)
            self._targets[output.name] = rows, target[rows]
        return self._targets[output.name]


def _tells_little(values: np.ndarray, target: np.ndarray, output: Output, ordered: bool) -> bool:
    """Whether a few rows already show that the column is far from settling the target."""
    if output.kind == "number":
        return not ordered or abs(_correlation(_ranks(values), _ranks(target))) < 0.9
    codes = target.astype(np.int64)
    allowed = 0.1 * (len(codes) - np.bincount(codes).max())
    if ordered and _changes(values, codes) <= allowed + len(np.unique(codes)):
        return False
    levels = pd.factorize(values, use_na_sentinel=False)[0]
    if ordered and levels.max() > len(codes) / 2:
        levels = np.isnan(values).astype(np.int64)
    return _misses(levels, codes) > allowed


def _to_class(values: np.ndarray, target: np.ndarray, ordered: bool) -> str | None:
    counts = np.bincount(target)
    rare_rows = len(target) - counts.max()
    if rare_rows < FEWEST_RARE_ROWS:
        return None
    allowed = MISMATCHES * rare_rows
    classes = int((counts > 0).sum())
    gaps = np.isnan(values)
    if classes == 2 and gaps.any() and _misses(gaps.astype(np.int64), target) <= allowed:
        return "copy"  # such as the date of cancelling, which only those who cancelled have
    levels = pd.factorize(values, use_na_sentinel=False)[0]
    if levels.max() < len(target) / ROWS_PER_IDENTIFIER:
        if _misses(levels, target) <= allowed:
            return "copy" if _misses(target, levels) <= allowed else "settles"
        # A copy may have gaps of its own.
        if 0 < gaps.mean() < 0.5 and _to_class(values[~gaps], target[~gaps], ordered) == "copy":
            return "copy"
    if not ordered or gaps.any():
        return None
    if abs(_correlation(values, target)) > 0.999:  # the target with a little noise
        return "copy"
    return "settles" if _changes(values, target) < classes and levels.max() >= FEWEST_ROWS else None


def _to_number(values: np.ndarray, target: np.ndarray, namesake: bool) -> str | None:
    """An exact formula such as y = 3x may be the very thing to learn, so it is a copy only under the target's name."""
    known = ~np.isnan(values)
    values = values[known]
    target = target[known]
    if len(values) < max(FEWEST_ROWS, len(known) / 2) or (target != np.median(target)).sum() < FEWEST_RARE_ROWS:
        return None
    if np.quantile(np.abs(values - target), 1 - MISMATCHES) <= 0.005 * np.abs(target - np.median(target)).mean():
        return "copy"
    if abs(_correlation(_ranks(values), _ranks(target))) < 0.9999:
        return None
    return "copy" if namesake else "settles"


def _misses(levels: np.ndarray, target: np.ndarray) -> int:
    """The rows that are wrong if each level is answered with its commonest target. Both are codes from 0."""
    width = int(target.max()) + 1
    pairs, counts = np.unique(levels * width + target, return_counts=True)
    commonest = np.zeros(int(levels.max()) + 1, np.int64)
    np.maximum.at(commonest, pairs // width, counts)
    return len(target) - int(commonest.sum())


def _changes(values: np.ndarray, target: np.ndarray) -> int:
    """How often the target changes along the sorted values. A tie between two targets counts twice."""
    order = np.argsort(values, kind="stable")
    changed = np.diff(target[order]) != 0
    return int(changed.sum() + (changed & (np.diff(values[order]) == 0)).sum())


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank().to_numpy()


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    known = ~np.isnan(first)
    if known.sum() < 2 or np.ptp(first[known]) == 0 or np.ptp(second[known]) == 0:
        return 0.0
    return float(np.corrcoef(first[known], second[known])[0, 1])
