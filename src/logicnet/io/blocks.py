"""What every table format is read into: blocks of rows as Arrow columns, and the one schema that fits them all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from logicnet.errors import InputError
from logicnet.io.table import Table, Whole

MAX_COLUMNS = 200_000
# Objects that each have keys of their own make a table of rows x rows cells out of a small file.
DENSE_CELLS, SPARSEST = 100_000_000, 1000
BLOCK_CELLS = 100_000  # held as Python objects at a time


@dataclass(frozen=True)
class Block:
    """Some rows of a file. `lines` has the number of each, counted in `unit`s.

    In a nested format, columns vary between blocks. `places` then sorts them: the first number is that of the
    outermost column. `types` names the type of a column that is held as text meanwhile.
    """

    cells: pa.Table
    lines: np.ndarray
    unit: str = "line"
    places: dict[str, tuple[int, ...]] = field(default_factory=dict)
    types: dict[str, pa.DataType] = field(default_factory=dict)


def check_width(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{source}: has more than {MAX_COLUMNS:,} columns, which is the limit.")


def text_cells(names: Sequence[str], rows: Sequence[Sequence[str]]) -> pa.Table:
    """Rows that each have a cell for every name, or more."""
    columns = zip(*rows, strict=False) if rows else [()] * len(names)
    return pa.Table.from_arrays([pa.array(c, pa.string()) for c, _ in zip(columns, names, strict=False)], names)


def _common(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    kinds = {first, second} - {pa.null()}
    if len(kinds) < 2:
        return next(iter(kinds), pa.null())
    return pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.string()


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Left to itself, pandas picks a column's type by its values: whole numbers beside a gap would become floats."""
    usual = pa.types.is_floating(kind) or pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string())
    return None if usual else pd.ArrowDtype(kind)


class FileSchema:
    """The names and types of a file's columns. They are the same wherever the file is cut into blocks."""

    def __init__(self, source: str) -> None:
        self.source, self.unit, self.rows = source, "line", 0
        self._types: dict[str, pa.DataType] = {}
        self._places: dict[str, tuple[int, ...]] = {}
        self._last: pa.Schema | None = None
        self._values = 0

    def add(self, block: Block) -> None:
        self.unit, self.rows = block.unit, self.rows + len(block.lines)
        if block.places or self._last is None or not block.cells.schema.equals(self._last):
            self._last = block.cells.schema
            self._places |= block.places
            for name, kind in zip(self._last.names, self._last.types, strict=True):
                self._types[name] = _common(self._types.get(name, pa.null()), block.types.get(name, kind))
            check_width(len(self._types), self.source)
        if block.places:
            self._values += sum(len(column) - column.null_count for column in block.cells.columns)
            if self.rows * len(self._types) > max(DENSE_CELLS, SPARSEST * self._values):
                raise InputError(
                    f"{self.source}: its keys spread into {len(self._types):,} columns or more, with a value in under "
                    f"one cell of {SPARSEST:,}. Use the same keys in every row."
                )

    def schema(self) -> pa.Schema:
        """Once every block is added. Of a nested column, the parts that hold nothing are left out."""
        if not self.rows or not self._types:
            raise InputError(f"{self.source}: has no rows of data.")
        names = sorted(self._places, key=self._places.__getitem__) or list(self._types)
        empty = {name for name in self._places if self._types[name] == pa.null()}
        filled = {place[0] for name, place in self._places.items() if name not in empty}
        dropped = {name for name in empty if self._places[name][0] in filled or len(self._places[name]) > 1}
        kinds = {name: self._types[name] for name in names if name not in dropped}
        return pa.schema({name: pa.string() if kind == pa.null() else kind for name, kind in kinds.items()})

    def table(self, cells: pa.Table, lines: np.ndarray, whole: Whole | None = None) -> Table:
        frame = cells.to_pandas(types_mapper=_pandas_type, use_threads=False, ignore_metadata=True)
        return Table(frame.set_axis(lines), self.source, self.unit, whole)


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
    columns, kept = FileSchema(source), []
    for block in blocks:
        columns.add(block)
        kept.append(block)
    schema = columns.schema()
    cells = pa.concat_tables(conformed(block.cells, schema) for block in kept)
    return columns.table(cells, np.concatenate([block.lines for block in kept]))
