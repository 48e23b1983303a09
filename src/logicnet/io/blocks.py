"""What every table format is read into: blocks of rows as Arrow columns, and the one schema that fits them all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from logicnet.errors import InputError
from logicnet.io.cells import MISSING
from logicnet.io.table import Table, WholeFile

MAX_COLUMNS = 200_000
# Objects that each have keys of their own make a table of rows x rows cells out of a small file. Past `DENSE_CELLS`
# cells, one in `SPARSEST` must have a value.
DENSE_CELLS = 100_000_000
SPARSEST = 1000
BLOCK_CELLS = 100_000  # held as Python objects at a time
# Where a column of a nested format stands: the position of the outermost column, and then of each part within it.
ColumnPlace = tuple[int, ...]


@dataclass(frozen=True)
class Block:
    """Some rows of a file.

    Attributes:
        cells: The rows.
        lines: The number of each row.
        unit: What those numbers count: "line" or "row".
        places: In a nested format columns vary between blocks, and this sorts them.
        types: The type of a column that is held as text meanwhile.
        question_is_value: Whether the format has its own mark for a gap, so that a cell "?" is a value.
    """

    cells: pa.Table
    lines: np.ndarray
    unit: str = "line"
    places: dict[str, ColumnPlace] = field(default_factory=dict)
    types: dict[str, pa.DataType] = field(default_factory=dict)
    question_is_value: bool = False


def check_width(columns: int, source: str) -> None:
    """Refuse more than `MAX_COLUMNS`."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{source}: has more than {MAX_COLUMNS:,} columns, which is the limit.")


def text_cells(names: Sequence[str], rows: Sequence[Sequence[str]]) -> pa.Table:
    """Rows that each have a cell for every name, or more, as columns."""
    columns = list(zip(*rows, strict=False)) or [()] * len(names)
    return pa.Table.from_arrays([pa.array(column, pa.string()) for column in columns[: len(names)]], names)


def common_type(*types: pa.DataType) -> pa.DataType:
    """The type that holds values of all these types: text, if no other does."""
    distinct = set(types) - {pa.null()}
    if len(distinct) < 2:
        return next(iter(distinct), pa.null())
    if distinct == {pa.int64(), pa.float64()}:
        return pa.float64()
    return pa.string()


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Left to itself, pandas picks a column's type by its values: whole numbers beside a gap would become floats."""
    usual = pa.types.is_floating(kind) or pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string())
    return None if usual else pd.ArrowDtype(kind)


class FileSchema:
    """The names and types of a file's columns. They are the same wherever the file is cut into blocks."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.unit = "line"
        self.rows = 0
        self._missing: tuple[str, ...] = MISSING
        self._types: dict[str, pa.DataType] = {}
        self._places: dict[str, ColumnPlace] = {}
        self._last: pa.Schema | None = None
        self._values = 0

    def add(self, block: Block) -> None:
        """Take the next block into account."""
        self.unit = block.unit
        self.rows += len(block.lines)
        if block.question_is_value:
            self._missing = tuple(spelling for spelling in MISSING if spelling != "?")
        if block.places or self._last is None or not block.cells.schema.equals(self._last):
            self._last = block.cells.schema
            self._places |= block.places
            for name, kind in zip(self._last.names, self._last.types, strict=True):
                self._types[name] = common_type(self._types.get(name, pa.null()), block.types.get(name, kind))
            check_width(len(self._types), self.source)
        if block.places:
            self._values += sum(len(column) - column.null_count for column in block.cells.columns)
            if self.rows * len(self._types) > max(DENSE_CELLS, SPARSEST * self._values):
                raise InputError(
                    f"{self.source}: its keys spread into {len(self._types):,} columns or more, with a value in under "
                    f"one cell of {SPARSEST:,}.",
                    hint="Use the same keys in every row.",
                )

    def schema(self) -> pa.Schema:
        """Once every block is added. Of a nested column, the parts that hold nothing are left out."""
        if not self.rows or not self._types:
            raise InputError(f"{self.source}: has no rows of data.")
        filled_columns = {place[0] for name, place in self._places.items() if self._types[name] != pa.null()}
        types = {}
        for name in sorted(self._places, key=self._places.__getitem__) or self._types:
            place = self._places.get(name)
            if self._types[name] != pa.null():
                types[name] = self._types[name]
            elif place is None or (len(place) == 1 and place[0] not in filled_columns):
                types[name] = pa.string()  # a whole column that is empty, such as a target that is not known
        return pa.schema(types)

    def table(self, cells: pa.Table, lines: np.ndarray, whole: WholeFile | None = None) -> Table:
        """Rows that have this schema, as a table."""
        frame = cells.to_pandas(types_mapper=_pandas_type, use_threads=False, ignore_metadata=True)
        return Table(frame.set_axis(lines), self.source, self.unit, whole, self._missing)


def conformed(cells: pa.Table, schema: pa.Schema) -> pa.Table:
    """A block's cells with the columns and the types of the whole file."""
    if cells.schema.equals(schema):
        return cells
    have = dict(zip(cells.column_names, cells.columns, strict=True))
    columns = [
        have[name].cast(kind, safe=False) if name in have else pa.nulls(len(cells), kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def joined(blocks: Iterable[Block], source: str) -> Table:
    """A whole file in memory."""
    columns = FileSchema(source)
    kept = []
    for block in blocks:
        columns.add(block)
        kept.append(block)
    schema = columns.schema()
    cells = pa.concat_tables(conformed(block.cells, schema) for block in kept)
    return columns.table(cells, np.concatenate([block.lines for block in kept]))
