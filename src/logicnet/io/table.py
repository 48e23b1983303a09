"""A user's table in memory: cells as they were written, and their meaning as numbers or truths on request."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError, MessagePart, did_you_mean
from logicnet.io.arrow_columns import arrow_cells, holds, normalized, spelled, to_numpy
from logicnet.io.cells import MISSING, PARTS, fold, label_text
from logicnet.io.files import WORKBOOK_FORMATS, file_format
from logicnet.io.numbers import (
    DECIMAL_COMMA,
    DECIMAL_POINT,
    PADDED,
    POINTLESS,
    ParsedNumbers,
    may_have_units,
    number_clues,
    plain_numbers,
    point_clues,
    points_may_group,
    read_numbers,
    unit_conflict,
)
from logicnet.io.target_format import TargetFormat

# What some rows show about how a column is written, such as that its dates start with the day.
FindClues = Callable[["Table", str], set[str]]


@dataclass(frozen=True)
class WholeFile:
    """The file that a table is a chunk of.

    Attributes:
        column: Reads a column through, in chunks.
        commas: The columns that have a comma anywhere. The others need no search for a decimal comma.
        clues: What earlier searches found.
    """

    column: Callable[[str], Iterable["Table"]]
    commas: set[str]
    clues: dict[tuple[str, FindClues], set[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """Rows under named columns.

    Attributes:
        frame: A column for each column of the file. Its index holds each row's line (or row) number.
        source: The file, for messages.
        unit: What the index counts: "line" or "row".
        whole: The file, if this is only a chunk of it.
        missing: The spellings of a gap, in lower case.
        targets: How it spells its targets.
        day_first: For columns of dates, whether 01/02/2024 starts with the day if no other cell shows it.

    >>> table = Table(pd.DataFrame({"Net Price": ["1,5", "n/a"]}), "sales.csv")
    >>> table.numbers(table.need("net_price")).tolist()
    [1.5, nan]
    """

    frame: pd.DataFrame
    source: str
    unit: str = "line"
    whole: WholeFile | None = None
    missing: tuple[str, ...] = MISSING
    targets: TargetFormat = field(default_factory=TargetFormat)
    day_first: dict[str, bool] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        """The headings."""
        return list(self.frame.columns)

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows, by position, which keep their line numbers."""
        return replace(self, frame=self.frame.iloc[rows])

    def whole_columns(self, columns: Iterable[str]) -> "Table":
        """A table that has these columns with every row of the file, also outside this chunk."""
        if self.whole is None:
            return self
        parts = {column: pd.concat(part.frame[column] for part in self.whole.column(column)) for column in columns}
        return replace(self, frame=pd.concat(parts, axis=1), whole=None)

    def where(self, row: int) -> str:
        """The place of a row for a message: "data.csv, line 12"."""
        return f"{self.source}, {self.unit} {self.frame.index[row]}"

    def bad_cell(self, row: int, column: str, reason: MessagePart) -> InputError:
        """The error for one cell; `reason` continues "which ..."."""
        cell = self.frame[column].iloc[row]
        return InputError(f'{self.where(row)}: column "{column}" holds "{cell!s:.80}", which ', reason)

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for column in self.columns:
            groups.setdefault(fold(column), []).append(column)
        return groups

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs from it in case or spacing alone."""
        if name in self.frame.columns:
            return name
        near = self._folded.get(fold(name), [])
        if len(near) > 1:
            raise InputError(f'{self.source}: both "{near[0]}" and "{near[1]}" could be "{name}". Rename one.')
        return near[0] if near else None

    def first(self, names: Iterable[str]) -> str | None:
        """The column of the first of these names that has one."""
        return next(filter(None, map(self.find, names)), None)

    def need(self, name: str, purpose: str = "", hint: MessagePart | None = None) -> str:
        """Like `find`, but a missing column is an error. `purpose` continues the message: ", which ..."."""
        column = self.find(name)
        if column is None:
            nearest = did_you_mean(name, self.columns)
            raise InputError(f'{self.source}: has no column "{name}"{purpose}.{nearest}', hint=hint)
        return column

    def clues(self, column: str, find: FindClues) -> set[str]:
        """What `find` sees anywhere in the file's column, also outside this chunk."""
        if self.whole is None:
            return find(self, column)
        if (column, find) not in self.whole.clues:
            self.whole.clues[column, find] = {clue for part in self.whole.column(column) for clue in find(part, column)}
        return self.whole.clues[column, find]

    def cells(self, column: str) -> pa.Array:
        """Cells as text, just as they were written; null where a typed column has a gap."""
        cells = self.frame[column]
        if cells.dtype == "object":  # each by its own spelling, whatever the others are
            return arrow_cells(cells.astype("string"))
        found = arrow_cells(cells)
        if pa.types.is_timestamp(found.type):
            return pc.replace_substring_regex(spelled(found), " 00:00:00$", "")
        return spelled(found)

    def rows(self, columns: Iterable[str]) -> Iterator[tuple[str, ...]]:
        """`cells` row by row, with "" for a gap."""
        batches = pa.table({name: self.cells(name).fill_null("") for name in columns}).to_batches(10_000)
        return (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))

    def text(self, column: str) -> pd.Series:
        """Cells as trimmed text in one Unicode form; "" where the cell is empty."""
        return pd.Series(normalized(self.cells(column)), self.frame.index, "str")

    def raw_text(self, column: str) -> list[str]:
        """Cells as trimmed text that is otherwise just as it was written, which is what a tokenizer expects."""
        return pc.utf8_trim_whitespace(self.cells(column).fill_null("")).to_pylist()

    def names(self, column: str) -> pd.Series:
        """`text`, with NaN for every spelling of a missing cell."""
        text = self.text(column)
        return text.mask(text.str.lower().isin(self.missing))

    def labels(self, column: str, missing: Collection[str] | None = None) -> tuple[np.ndarray, list[str]]:
        """Each cell's position among the distinct cells, and those as class labels: "" if missing, and 1 for 1.0."""
        if missing is None:
            missing = self.missing
        codes, spellings = pd.factorize(self.text(column))
        return codes, ["" if text.lower() in missing else label_text(text) for text in spellings.tolist()]

    def parts(self, column: str) -> np.ndarray:
        """A column that splits the rows, as "train", "val", "test" or ""."""
        codes, spellings = self.labels(column, (*MISSING, "none"))
        known = {"": ""} | {spelling: part for part, some in PARTS.items() for spelling in some}
        found = np.array([known.get(spelling.lower(), "?") for spelling in spellings], str)[codes]
        if (found == "?").any():
            raise self.bad_cell(int((found == "?").argmax()), column, 'is not "train", "val", "test" or empty.')
        return found

    def parse(self, column: str, *, lenient: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The column as float64 with NaN for missing cells, and a mask of the cells that are not numbers.

        Yes and no read as 1 and 0, money as its amount, and 77% as 0.77. A decimal comma and digit grouping are read
        where the column leaves no doubt; a cell that could be two numbers is an error, or if `lenient`, no number.
        """
        series = self.frame[column]
        if series.dtype.kind in "biuf":
            return series.to_numpy(np.float64, na_value=np.nan), np.zeros(len(self), bool)
        cells = self.cells(column)
        values = plain_numbers(cells)
        if values is not None and not self._has_decimal_comma(column):
            if not (points_may_group(cells) and self._doubts_points(column)):
                return values, np.zeros(len(self), bool)
            pointed = to_numpy(pc.match_substring(cells.fill_null(""), "."))
            reading = ParsedNumbers(values, np.zeros(len(self), bool), pointed)
        else:
            reading = read_numbers(cells, self.missing, self._number_clues(column) if self.whole else None)
        if lenient:
            return np.where(reading.ambiguous, np.nan, reading.values), reading.bad | reading.ambiguous
        if reading.ambiguous.any():
            row = int(reading.ambiguous.argmax())
            mark = "comma" if "," in cells[row].as_py() else "point"
            reason = f"could have a decimal {mark} or a thousands {mark}. Save numbers as 1234.5."
            raise self.bad_cell(row, column, reason)
        return reading.values, reading.bad

    def _doubts_points(self, column: str) -> bool:
        """Whether something speaks against reading the column's 1.250 as it would usually be read, as 1.25."""
        clues = self.clues(column, _find_point_clues)
        if DECIMAL_POINT in clues:
            return False
        # A program that pads decimals with zeros does so in every cell, and a workbook's numbers have no padding.
        if PADDED in clues and (POINTLESS in clues or file_format(self.source) in WORKBOOK_FORMATS):
            return True
        return self._writes_decimal_commas

    @cached_property
    def _writes_decimal_commas(self) -> bool:
        """Whether some column has a decimal comma, and none a decimal point."""
        texts = [column for column in self.columns if self.frame[column].dtype.kind == "O"]
        if not (self.whole.commas if self.whole else any(holds(self.cells(column), ",") for column in texts)):
            return False
        clues = {clue for column in texts for clue in self.clues(column, _find_point_clues)}
        return DECIMAL_COMMA in clues and DECIMAL_POINT not in clues

    def _has_decimal_comma(self, column: str) -> bool:
        """Whether another chunk has one, which makes this chunk's 1.234 over a thousand."""
        if self.whole is None or column not in self.whole.commas:
            return False
        return DECIMAL_COMMA in self.clues(column, _find_number_clues)

    def _number_clues(self, column: str) -> set[str]:
        cells = self.cells(column)
        has_commas = column in self.whole.commas if self.whole else holds(cells, ",")
        # Cells such as "yes" and "n/a" need no clues, and the search reads the whole file's column.
        if has_commas or may_have_units(cells):
            return self.clues(column, _find_number_clues)
        return set()

    def unit_note(self, column: str) -> str:
        """A sentence, with a leading space, on why the column's units keep it from being read; or else empty."""
        conflict = unit_conflict(self._number_clues(column))
        return f" The column mixes {conflict}." if conflict else ""

    def numbers(self, column: str, missing: bool = True) -> np.ndarray:
        """The column as finite float64. Missing cells are NaN, or an error when `missing` is False."""
        values, bad = self.parse(column)
        bad = bad | np.isinf(values)
        if not missing:
            bad |= np.isnan(values)
        if bad.any():
            reason = f"is not a finite number.{self.unit_note(column)}"
            if missing:
                reason += " Correct it, or leave the cell empty."
            raise self.bad_cell(int(bad.argmax()), column, reason)
        return values


def _find_number_clues(table: Table, column: str) -> set[str]:
    return number_clues(table.cells(column))


def _find_point_clues(table: Table, column: str) -> set[str]:
    return point_clues(table.cells(column))
