"""A user's table in memory: cells as they were written, and their meaning as numbers or truths on request."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError, did_you_mean
from logicnet.io.cells import MISSING, PARTS, TRUTHS, fold, label_text

_GROUPED = r"^[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?$"
_COMMA_GROUPS, _POINT_GROUPS = _GROUPED.format(",", r"\."), _GROUPED.format(r"\.", ",")
_LAKHS = r"^[+-]?[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d*)?$"
_WITH_COMMA = r"^[+-]?[\d.]*,[\d,.]+(?:e[+-]?\d+)?$"
_NUMBER = r"^[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan(?:\(\w*\))?)$"  # what Arrow casts
Signs = Callable[["Table", str], set[str]]


def arrow_cells(cells: pd.Series) -> pa.Array:
    """A column as one Arrow array. Python objects of several types become text."""
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        column = pa.array(
            [
                None if gap else str(cell).encode(errors="replace").decode()
                for cell, gap in zip(cells, cells.isna(), strict=True)
            ]
        )
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def spelled(column: pa.Array) -> pa.Array:
    """Values of any type as text, each without regard to the others. Gaps stay null."""
    kind, text = column.type, pa.large_string()
    if pa.types.is_dictionary(kind):
        return spelled(column.dictionary).take(column.indices)
    if pa.types.is_boolean(kind):
        return pc.if_else(column, "True", "False").cast(text)
    if pa.types.is_floating(kind):
        column = column.cast(pa.float32()) if kind == pa.float16() else column
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 1e16))
        if not whole.true_count:
            return column.cast(text)
        digits = pc.binary_join_element_wise(column.cast(pa.int64(), safe=False).cast(pa.string()), ".0", "")
        return pc.if_else(whole, digits.cast(text), column.cast(text))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring_regex(column.cast(text), r"\.0+($|[Z+-])", r"\1")
    try:
        if not pa.types.is_duration(kind) and not isinstance(kind, pa.BaseExtensionType):
            return column.cast(text)
    except pa.ArrowException:
        pass
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], text)


def holds(column: pa.Array | pa.ChunkedArray, characters: str) -> bool:
    """False if no cell is text with one of these ASCII characters. It looks at the bytes alone, which is quick."""
    if isinstance(column, pa.ChunkedArray):
        return any(holds(chunk, characters) for chunk in column.chunks)
    if isinstance(column, pa.StringArray | pa.LargeStringArray):
        return any(map(bytes(column.buffers()[2] or b"").__contains__, characters.encode()))
    if isinstance(column, pa.DictionaryArray):
        return holds(column.dictionary, characters)
    return not (pa.types.is_primitive(column.type) or pa.types.is_null(column.type))


@dataclass(frozen=True)
class Whole:
    """The file that a table is a chunk of: a way to read a column through, and the columns with a comma in them."""

    column: Callable[[str], Iterable["Table"]]
    commas: set[str]
    signs: dict[tuple[str, Signs], set[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """`frame` has one named column per column of the file, and its index holds each row's line (or row) number."""

    frame: pd.DataFrame
    source: str
    unit: str = "line"
    whole: Whole | None = None

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows, by position, which keep their line numbers."""
        return replace(self, frame=self.frame.iloc[rows])

    def where(self, row: int) -> str:
        """The place of a row for a message: "data.csv, line 12"."""
        return f"{self.source}, {self.unit} {self.frame.index[row]}"

    def bad_cell(self, row: int, column: str, reason: str) -> InputError:
        """The error for one cell; `reason` continues "which ..."."""
        return InputError(
            f'{self.where(row)}: column "{column}" holds "{self.frame[column].iloc[row]!s:.80}", which {reason}'
        )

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

    def need(self, name: str, purpose: str = "") -> str:
        """Like `find`, but a missing column is an error. `purpose` continues the message: ", which ..."."""
        column = self.find(name)
        if column is None:
            raise InputError(f'{self.source}: has no column "{name}"{purpose}.{did_you_mean(name, self.columns)}')
        return column

    def signs(self, column: str, look: Signs, decisive: str = "") -> set[str]:
        """What `look` sees anywhere in the file's column, also outside this chunk. A `decisive` sign ends it."""
        if self.whole is None:
            return look(self, column)
        if (column, look) not in self.whole.signs:
            seen = set[str]()
            for part in self.whole.column(column):
                if decisive in (seen := seen | look(part, column)):
                    break
            self.whole.signs[column, look] = seen
        return self.whole.signs[column, look]

    def cells(self, column: str) -> pa.Array:
        """Cells as text, just as they were written; null where a typed column has a gap."""
        cells = self.frame[column]
        if cells.dtype == "object":  # each by its own spelling, whatever the others are
            return arrow_cells(cells.astype("str"))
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
        return pd.Series(_plain(self.cells(column)), self.frame.index, "str")

    def raw_text(self, column: str) -> list[str]:
        """Cells as trimmed text that is otherwise just as it was written, which is what a tokenizer expects."""
        return pc.utf8_trim_whitespace(self.cells(column).fill_null("")).to_pylist()

    def names(self, column: str) -> pd.Series:
        """`text`, with NaN for every spelling of a missing cell."""
        text = self.text(column)
        return text.mask(text.str.lower().isin(MISSING))

    def labels(self, column: str, missing: Collection[str] = MISSING) -> tuple[np.ndarray, list[str]]:
        """Each cell's position among the distinct cells, and those as class labels: "" if missing, and 1 for 1.0."""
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

    def parse(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The column as float64 with NaN for missing cells, and a mask of the cells that are not numbers.

        Yes/no words read as 1 and 0. A decimal comma and digit grouping are read where the column leaves no doubt.
        """
        if (series := self.frame[column]).dtype.kind in "biuf":
            return series.to_numpy(np.float64, na_value=np.nan), np.zeros(len(self), bool)
        cells = self.cells(column)
        commas = column in self.whole.commas if self.whole else holds(cells, ",")
        signs = self.signs(column, _comma_signs, "decimal") if commas else set()
        if "decimal" not in signs and (values := plain_numbers(cells)) is not None:
            return values, np.zeros(len(self), bool)
        text, codes = _number_spellings(cells)
        if "decimal" in signs:
            grouped = pc.match_substring_regex(text, _POINT_GROUPS)
            text = pc.replace_substring(pc.if_else(grouped, pc.replace_substring(text, ".", ""), text), ",", ".")
        elif (grouped := pc.match_substring_regex(text, _WITH_COMMA)).true_count:
            if "point" not in signs:
                reason = "could have a decimal comma or a thousands comma. Save numbers as 1234.5."
                raise self.bad_cell(int(_array(grouped)[codes].argmax()), column, reason)
            text = pc.if_else(grouped, pc.replace_substring(text, ",", ""), text)
        sound = pc.match_substring_regex(text, _NUMBER)
        values = _array(pc.if_else(sound, text, None).cast(pa.float64()))
        return values[codes], ~_array(pc.or_(sound, pc.is_in(text, pa.array(MISSING))))[codes]

    def numbers(self, column: str, missing: bool = True) -> np.ndarray:
        """The column as finite float64. Missing cells are NaN, or an error when `missing` is False."""
        values, bad = self.parse(column)
        bad = bad | (np.isinf(values) if missing else ~np.isfinite(values))
        if bad.any():
            advice = " Correct it, or leave the cell empty." if missing else ""
            raise self.bad_cell(int(bad.argmax()), column, f"is not a finite number.{advice}")
        return values


def _array(column: pa.Array) -> np.ndarray:
    return column.to_numpy(zero_copy_only=False, writable=True)


def _plain(cells: pa.Array) -> pa.Array:
    cells = cells.fill_null("") if cells.null_count else cells
    if pc.string_is_ascii(cells).false_count:
        distinct = cells.dictionary_encode()
        forms = [unicodedata.normalize("NFKC", cell) for cell in distinct.dictionary.to_pylist()]
        cells = pa.array(forms, cells.type).take(distinct.indices)
    return pc.utf8_trim_whitespace(cells)


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The values of text cells that are all empty or numbers as programs write them; None if some are not."""
    if (empty := pc.equal(pc.binary_length(cells), 0)).true_count:
        cells = pc.if_else(empty, None, cells)
    try:
        cells[:20].cast(pa.float64())  # a cast goes on past a fault, and slowly
        return _array(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _number_spellings(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells in lower case, without grouping spaces, and with yes and no as digits; and each cell's own."""
    distinct = cells.fill_null("").dictionary_encode()
    # Normalising would turn the footnote in 12² into a digit.
    text = pc.replace_substring_regex(distinct.dictionary, r"\p{No}", "^")
    text = pc.replace_substring(pc.utf8_lower(_plain(text)), "\u2212", "-")
    for _ in range(2):
        text = pc.replace_substring_regex(text, "(\\d)[ '\u2019](\\d{3})", r"\1\2")
    digits = pa.array(TRUTHS.values(), text.type).take(pc.index_in(text, pa.array(TRUTHS.keys(), text.type)))
    return pc.coalesce(digits, text), _array(distinct.indices)


def _comma_signs(table: Table, column: str) -> set[str]:
    """ "decimal" if a comma cannot be grouping thousands, and "point" if something shows that commas do."""
    text = _number_spellings(table.cells(column))[0]
    grouping = pc.match_substring_regex(text, f"{_COMMA_GROUPS}|{_LAKHS}")
    found = {
        "decimal": pc.and_not(pc.match_substring_regex(text, _WITH_COMMA), grouping),
        "point": pc.match_substring_regex(text, r"\d\.|\.\d|,\d+,"),
    }
    return {sign for sign, cells in found.items() if cells.true_count}
