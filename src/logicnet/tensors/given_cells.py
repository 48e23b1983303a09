"""One given as the caller holds it, read as its distinct cells: texts, values of a category, dates or numbers."""

import calendar
import datetime
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from logicnet._words import normalized
from logicnet.errors import Row, RuleError, did_you_mean, listing
from logicnet.language.ast import Declaration
from logicnet.language.dates import EPOCH

_ISO_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[T ][0-9]{1,2}:[0-9]{2}.*)?")
_MAX_SHOWN = 60  # characters of a cell that a message quotes


class _BadCell(Exception):
    """Its text says what is wrong with one cell."""


class GivenCells:
    """The cells of a given. Each distinct one is read once, however many rows hold it.

    Args:
        declaration: The given's.
        value: A list, nested lists, an array, a Series or a single cell. Lists of unequal length are padded.
        mask: For a sequence, the positions that count.

    Attributes:
        codes: Each cell's position among `distinct`, in the shape of `value`.
        distinct: The distinct cells. The last is None, which stands for every missing or masked one.

    >>> cells = GivenCells(Declaration("given", "size", values=("S", "M"), type="category"), ["M", "S", "M"], None)
    >>> cells.category_codes().tolist()
    [1, 0, 1]
    """

    def __init__(self, declaration: Declaration, value: object, mask: Tensor | None) -> None:
        import pandas as pd  # slow to load, and givens that are plain numbers do without it

        self.declaration = declaration
        cells = _as_array(value, None if mask is None or not declaration.sequence else mask.shape[-1])
        try:
            codes, distinct = pd.factorize(cells.ravel()) if cells.dtype != object else _factorize(cells.ravel())
        except TypeError:
            raise RuleError(f'The given "{declaration.name}" should hold one value in each of its cells.') from None
        self.distinct: list[Any] = [*distinct, None]
        self.codes = np.where(codes < 0, len(distinct), codes).reshape(cells.shape)
        self._counts = counted_cells(declaration, cells.shape, mask)
        self.codes[~self._counts] = len(distinct)

    def texts(self) -> list[str | None]:
        """The distinct cells as text, in the Unicode form that names in rules have."""
        return self._read(_text)

    def category_codes(self) -> np.ndarray:
        """For each cell, its value in a category of whole numbers, and otherwise its position."""
        values = self.declaration.values
        is_numeric = all(isinstance(value, int) for value in values)
        codes = {str(value): value if is_numeric else position for position, value in enumerate(values)}

        def code(cell: Any) -> Any:
            word = _text(cell)
            for spelled in (word, word.strip(), word.strip().removesuffix(".0")):
                if spelled in codes:
                    return codes[spelled]
            if (
                isinstance(cell, bool | np.bool_)
                and (found := codes.get(word.lower(), codes.get(str(int(cell))))) is not None
            ):
                return found
            if not word.strip():
                return None
            hint = did_you_mean(word[:_MAX_SHOWN], codes) or f" Its values are {listing(codes)}."
            raise _BadCell(f"which is not one of its values.{hint}")

        return self._spread(self._read(code))

    def days(self) -> np.ndarray:
        """For each cell, its days since 1970-01-01. A time of day is dropped, in the cell's own time zone."""
        return self._spread(self._read(_days))

    def seconds(self) -> np.ndarray:
        """For each cell, its whole seconds since 1970-01-01. One with a time zone counts in UTC."""
        return self._spread(self._read(_seconds))

    def numbers(self) -> np.ndarray:
        """For each cell, a float."""
        return self._spread(self._read(_number), np.float64)

    def _read(self, read: Callable[[Any], Any]) -> list[Any]:
        """What `read` makes of each distinct cell that counts, and None for the others and those that are missing."""
        used = np.bincount(self.codes[self._counts], minlength=len(self.distinct)).tolist()
        found = []
        for code, cell in enumerate(self.distinct):
            try:
                found.append(read(cell) if used[code] and cell is not None else None)
            except _BadCell as fault:
                raise self._error(code, f'is "{str(cell)[:_MAX_SHOWN]}"', f", {fault}") from None
            if found[-1] is None and used[code] and not self.declaration.optional:
                line = replace(self.declaration, optional=True)
                padding = " Rows of unequal length need a mask." if self.declaration.sequence else ""
                raise self._error(code, "is missing", f'. If it may be, declare it as "{line}".{padding}')
        return found

    def _spread(self, by_distinct: list[Any], dtype: type = np.int64) -> np.ndarray:
        if self.declaration.optional:
            return np.array(by_distinct, np.float64)[self.codes]
        return np.array([value or 0 for value in by_distinct], dtype)[self.codes]

    def _error(self, code: int, what: str, why: str) -> RuleError:
        first = int(np.argmax((self.codes == code) & self._counts))
        own_axes = self.declaration.sequence + len(self.declaration.shape)
        row = first // math.prod(self.codes.shape[max(self.codes.ndim - own_axes, 0) :])
        return RuleError(f'The given "{self.declaration.name}" {what} in ', Row(row), why)


def counted_cells(declaration: Declaration, shape: tuple[int, ...], mask: Tensor | None) -> np.ndarray:
    """Which cells of a given are at a position that counts. Samples add axes that the given or the mask may lack."""
    axes = len(shape) - len(declaration.shape)
    if mask is None or not declaration.sequence or axes < 1:
        return np.ones(shape, bool)
    kept = mask.cpu().numpy().any(tuple(range(mask.ndim - axes)))
    if kept.shape != shape[axes - kept.ndim : axes]:  # which is reported with the batch's shape
        return np.ones(shape, bool)
    return np.broadcast_to(kept.reshape(kept.shape + (1,) * len(declaration.shape)), shape)


def _factorize(cells: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """As `pandas.factorize`, whose table for strings ends each at its first zero byte."""
    import pandas as pd

    positions: dict[Any, int] = {}
    codes = np.full(len(cells), -1)
    present = ~pd.isna(cells)
    codes[present] = [positions.setdefault(cell, len(positions)) for cell in cells[present].tolist()]
    return codes, list(positions)


def _as_array(value: Any, length: int | None) -> np.ndarray:
    """`length` is that of the mask, to which the rows of a sequence are padded."""
    if hasattr(value, "to_pylist"):  # Arrow
        value = value.to_pylist()
    cells = np.array(value, object) if isinstance(value, list | tuple | str) and not _has_rows(value) else value
    if not isinstance(cells, list | tuple):
        cells = np.asarray(cells)
        if cells.dtype.kind in "USTO":
            cells = cells.astype(object, copy=False)
        if cells.ndim != 1 or not _has_rows(cells):
            return cells
    rows = [_as_array(row, None) for row in cells]
    if any(row.ndim != rows[0].ndim or row.shape[1:] != rows[0].shape[1:] or not row.ndim for row in rows):
        raise RuleError("The rows of a given should be lists that differ in nothing but their length.")
    padded = np.full((len(rows), max(length or 0, *map(len, rows)), *rows[0].shape[1:]), None, object)
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = list(row) if row.dtype.kind == "M" else row  # NumPy would turn dates into integers
    return padded


def _has_rows(cells: Sequence[Any] | np.ndarray) -> bool:
    return len(cells) > 0 and isinstance(cells[0], list | tuple | np.ndarray | Tensor)


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    elif isinstance(cell, float | np.floating) and float(cell).is_integer():  # as a column with gaps holds integers
        cell = int(cell)
    elif isinstance(cell, tuple):
        raise _BadCell("which is not a single value.")
    text = str(cell)
    if text.isascii():
        return text
    return normalized("NFC", text.encode(errors="replace").decode())


def _days(cell: Any) -> int | None:
    if isinstance(cell, np.datetime64):
        return int(cell.astype("datetime64[D]").astype(np.int64))
    if isinstance(cell, datetime.date):
        return datetime.date(cell.year, cell.month, cell.day).toordinal() - EPOCH.toordinal()
    if isinstance(cell, str) and not cell.strip():
        return None
    if isinstance(cell, str) and (found := _ISO_DATE.fullmatch(cell.strip())):
        try:
            return (datetime.date(*map(int, found.groups())) - EPOCH).days
        except ValueError:
            raise _BadCell("which is not a day of the calendar.") from None
    raise _BadCell("which is not a date. Pass dates, text such as 2023-06-01, or a tensor of days since 1970-01-01.")


def _seconds(cell: Any) -> int | None:
    if isinstance(cell, np.datetime64):
        return int(cell.astype("datetime64[s]").astype(np.int64))
    if isinstance(cell, str) and cell.strip():
        with suppress(ValueError):
            cell = datetime.datetime.fromisoformat(cell.strip().replace("/", "-"))
    if isinstance(cell, datetime.datetime):
        return calendar.timegm(cell.utctimetuple())
    if isinstance(cell, datetime.date):
        return calendar.timegm(cell.timetuple())
    if isinstance(cell, str) and not cell.strip():
        return None
    raise _BadCell("which is not a time. Pass timestamps, text such as 2023-06-01 09:30, or a tensor of Unix seconds.")


def _number(cell: Any) -> float:
    if not isinstance(cell, Real | Decimal | np.bool_):
        raise _BadCell('which is not a number. A given that holds words is declared with ": text" or with its values.')
    return float(cell)
