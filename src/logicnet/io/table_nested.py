"""Tables whose cells have types, and may hold lists and objects: JSON, Parquet and DataFrames."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError
from logicnet.io.blocks import BLOCK_CELLS, Block, check_width
from logicnet.io.files import PathLike, open_seekable
from logicnet.io.records import read_records
from logicnet.io.table import Table

MAX_NESTING = 32
_LISTS = (list, tuple, np.ndarray)
_TYPES: dict[type | None, pa.DataType] = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_()}
Place = tuple[int, ...]


class _Spreader:
    """Spreads a column of lists or objects into `name[0]`, `name[1]`, ... or `name.key`. One serves a whole file."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._ranks: dict[tuple[Place, str], int] = {}
        self._places: dict[str, Place] = {}

    def claim(self, name: str, place: Place) -> None:
        if self._places.setdefault(name, place) != place:
            raise InputError(f'{self.source}: has two columns named "{name}".')
        check_width(len(self._places), self.source)

    def keys(self, objects: Sequence[dict], name: str = "", place: Place = ()) -> Iterator[tuple[str, Place, list]]:
        if len(orders := dict.fromkeys(map(tuple, objects))) == 1:  # the usual case, which can be turned at once
            columns = dict(zip(*orders, map(list, zip(*map(dict.values, objects), strict=True)), strict=True))
        else:
            columns = {}
        for key in dict.fromkeys(chain.from_iterable(orders)):
            rank = self._ranks.setdefault((place, key), len(self._ranks))
            inner = f"{name}.{key}" if place else key.strip()
            cells = columns.get(key) or [cell.get(key) for cell in objects]
            yield from self.leaves(cells, inner, (*place, -1, rank)[not place :])

    def leaves(self, cells: list, name: str, place: Place) -> Iterator[tuple[str, Place, list]]:
        """The cells that are neither lists nor objects under `name`, and then each part of those that are."""
        self.claim(name, place)
        nested = {kind for kind in set(map(type, cells)) if issubclass(kind, (dict, *_LISTS))}
        yield name, place, [None if type(cell) in nested else cell for cell in cells] if nested else cells
        if not nested:
            return
        if sum(step < 0 for step in place) >= MAX_NESTING:
            raise InputError(f'{self.source}: "{name[:40]}" nests more than {MAX_NESTING} deep, which is the limit.')
        yield from self.keys([cell if isinstance(cell, dict) else {} for cell in cells], name, place)
        lists = [cell if isinstance(cell, _LISTS) else () for cell in cells]
        check_width(length := max(map(len, lists)), self.source)
        for i in range(length):
            inner = f"{name[:-1]},{i}]" if name.endswith("]") else f"{name}[{i}]"
            yield from self.leaves([cell[i] if i < len(cell) else None for cell in lists], inner, (*place, -2, i))


def _typed(cells: list) -> tuple[pa.Array, pa.DataType]:
    """A column and its type. One of several types is held as text, which keeps each value until the type is known."""
    kinds = set(map(type, cells)) - {type(None)}
    try:
        if len(kinds) < 2:
            column = pa.array(cells, _TYPES.get(next(iter(kinds), None)), from_pandas=True)
            return (column, column.type) if column.null_count < len(column) else (pa.nulls(len(cells)), pa.null())
        parts = [pa.array([cell if type(cell) is kind else None for cell in cells], from_pandas=True) for kind in kinds]
    except OverflowError:  # whole numbers past 64 bits
        return _typed([str(cell) if type(cell) is int else cell for cell in cells])
    types = {part.type for part in parts} - {pa.null()}
    common = types.pop() if len(types) == 1 else pa.float64() if types == {pa.int64(), pa.float64()} else pa.string()
    return pc.coalesce(*(part.cast(pa.string()) for part in parts)), common


def _block(columns: list[tuple[str, Place, Any]], lines: np.ndarray, unit: str) -> Block:
    """Each column is an Arrow array, or a list of Python values."""
    typed = {name: _typed(cells) if isinstance(cells, list) else (cells, cells.type) for name, _, cells in columns}
    cells = pa.table({name: column for name, (column, _) in typed.items()} or {"": pa.nulls(len(lines))})
    places, types = {name: place for name, place, _ in columns}, {name: kind for name, (_, kind) in typed.items()}
    return Block(cells if typed else cells.select([]), lines, unit, places, types)


def _rows_to_hold(rows: int, cells: int, size: int) -> int:
    """How many rows make a block, judging by some that have so many cells and bytes."""
    return max(min(rows * BLOCK_CELLS // max(cells, 1), rows * 40 * BLOCK_CELLS // max(size, 1)), 1)


def json_blocks(path: PathLike) -> Iterator[Block]:
    spreader, size = _Spreader(str(path)), 1
    for flat, records in groupby(read_records(path, _by_arrow), lambda record: isinstance(record[2], pa.Table)):
        for unit, first, cells in records if flat else ():
            columns = [
                (name, place, cells[key]) for key in cells.column_names for name, place, _ in spreader.keys([{key: 0}])
            ]
            yield _block(columns, np.arange(first, first + len(cells)), unit)
        while some := list(islice(records, size)):
            units, lines, objects = zip(*some, strict=True)
            try:
                block = _block(list(spreader.keys(objects)), np.array(lines), units[0])
            except UnicodeEncodeError as error:
                raise InputError(f"{path}: the text {error.object[:60]!a} has half of a surrogate pair.") from None
            held = _rows_to_hold(len(some), len(some) * block.cells.num_columns, block.cells.get_total_buffer_size())
            size = min(held, 8 * size)
            yield block


def _by_arrow(text: str, rows: int) -> pa.Table | None:
    """Flat objects as columns, several times as fast, if Arrow reads them just as `_typed` would."""
    import pyarrow.json

    content = pa.py_buffer(text.encode())
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    try:
        first = json.JSONDecoder().raw_decode(text)[0]
        if not first or not set(map(type, first.values())) <= {*_TYPES, type(None)} or len(first) * rows > len(text):
            return None
        # The first object names the columns. Arrow declines another key, or a value of another type.
        kinds = {key: _TYPES.get(type(value), pa.null()) for key, value in first.items()}
        options = pyarrow.json.ParseOptions(
            pa.schema(kinds), newlines_in_values=True, unexpected_field_behavior="error"
        )
        cells = pyarrow.json.read_json(content, whole, options)
        cells.validate(full=True)
    except (ValueError, RecursionError, pa.ArrowException):
        return None
    for column in cells.columns:
        # Among floats, Arrow would round a long whole number, and it takes spellings of NaN that JSON does not.
        if column.type == pa.float64() and pc.all(pc.less(pc.abs(column), 1e9)).as_py() is False:
            return None
    return cells if len(cells) == rows else None


def parquet_blocks(path: PathLike) -> Iterator[Block]:
    import pyarrow.parquet

    spreader, row, size = _Spreader(str(path)), 1, 1
    with open_seekable(path) as stream:
        try:
            # Without a buffer, Arrow reads each row group whole.
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            check_width(file.metadata.num_columns, str(path))
            if groups := list(map(file.metadata.row_group, range(file.metadata.num_row_groups))):
                group = max(groups, key=lambda group: group.num_rows)
                values = sum(group.column(i).num_values for i in range(group.num_columns))
                size = _rows_to_hold(group.num_rows, values // 4, group.total_byte_size)
            for batch in file.iter_batches(size, use_threads=False):
                batch.validate(full=True)
                yield _block(list(_parquet_columns(batch, spreader)), np.arange(row, row + len(batch)), "row")
                row += len(batch)
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(f"{path}: is not a readable Parquet file ({error}).") from error


def _parquet_columns(batch: pa.RecordBatch, spreader: _Spreader) -> Iterator[tuple[str, Place, Any]]:
    for position, (name, column) in enumerate(zip(map(str.strip, batch.schema.names), batch.columns, strict=True)):
        column = (
            column.storage if isinstance(column, pa.ExtensionArray) and column.type.storage_type.num_fields else column
        )
        if pa.types.is_nested(column.type):
            yield from spreader.leaves(column.to_pylist(), name, (position,))
        elif not name.startswith("__index_level_"):  # pandas' nameless index
            spreader.claim(name, (position,))
            if pa.types.is_dictionary(column.type):
                column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
            yield name, (position,), column


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    """Wrap a DataFrame, with its columns of lists and objects spread."""
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).rename(columns=lambda name: str(name).strip())
    spreader = _Spreader(source)
    for position, name in enumerate(frame.columns):
        spreader.claim(name, (position,))
    for position, name in reversed(
        [(i, name) for i, (name, kind) in enumerate(frame.dtypes.items()) if kind == "object"]
    ):
        if len(parts := {n: cells for n, _, cells in spreader.leaves(frame[name].tolist(), name, (position,))}) > 1:
            spread = pd.DataFrame(parts, index=frame.index).dropna(axis=1, how="all")
            frame = pd.concat([frame.iloc[:, :position], spread, frame.iloc[:, position + 1 :]], axis=1)
    return Table(frame, source, "row")
