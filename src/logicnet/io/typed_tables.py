"""Tables whose cells have types, and may hold lists and objects: JSON, Parquet and DataFrames."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError
from logicnet.io.blocks import BLOCK_CELLS, Block, ColumnPlace, check_width, common_type
from logicnet.io.files import PathLike, open_seekable
from logicnet.io.records import read_records
from logicnet.io.table import Table

MAX_NESTING = 32
EMPTY_LIST = "[]"  # ends the name of a column that tells empty lists from gaps, which spread alike
_LISTS = (list, tuple, np.ndarray)
_TYPES: dict[type | None, pa.DataType] = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_()}
_CELL_BYTES = 40  # rows with larger cells than this make smaller blocks
# The steps of a `ColumnPlace`. Each is followed by the key's rank or the item's index.
_INTO_OBJECT = -1
_INTO_LIST = -2


class _Leaf(NamedTuple):
    """A column whose cells are neither lists nor objects."""

    name: str
    place: ColumnPlace
    cells: list | pa.Array


class _Spreader:
    """Spreads a column of lists or objects into `name[0]`, `name[1]`, ... or `name.key`. One serves a whole file."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._ranks: dict[tuple[ColumnPlace, str], int] = {}  # keys are ordered by their first appearance
        self._places: dict[str, ColumnPlace] = {}

    def claim(self, name: str, place: ColumnPlace) -> None:
        """Refuse a name that a column in another place has."""
        if self._places.setdefault(name, place) != place:
            raise InputError(f'{self.source}: has two columns named "{name}".')
        check_width(len(self._places), self.source)

    def keys(self, objects: Sequence[dict], name: str = "", place: ColumnPlace = ()) -> Iterator[_Leaf]:
        """The leaves under each key of the objects, which are the rows or else the cells of the column `name`."""
        key_orders = list(dict.fromkeys(map(tuple, objects)))
        check_width(max(map(len, key_orders), default=0), self.source)
        columns = {}
        if len(key_orders) == 1:  # the usual case, which can be transposed at once
            values = zip(*map(dict.values, objects), strict=True)
            columns = dict(zip(key_orders[0], map(list, values), strict=True))
        for key in dict.fromkeys(chain.from_iterable(key_orders)):
            rank = self._ranks.setdefault((place, key), len(self._ranks))
            cells = columns.get(key) or [cell.get(key) for cell in objects]
            if place:
                yield from self.leaves(cells, f"{name}.{key}", (*place, _INTO_OBJECT, rank))
            else:
                yield from self.leaves(cells, key.strip(), (rank,))

    def leaves(self, cells: list, name: str, place: ColumnPlace) -> Iterator[_Leaf]:
        """The cells that are neither lists nor objects under `name`, and then each part of those that are."""
        self.claim(name, place)
        nested = {kind for kind in set(map(type, cells)) if issubclass(kind, (dict, *_LISTS))}
        if not nested:
            yield _Leaf(name, place, cells)
            return
        yield _Leaf(name, place, [None if type(cell) in nested else cell for cell in cells])
        if place.count(_INTO_OBJECT) + place.count(_INTO_LIST) >= MAX_NESTING:
            raise InputError(f'{self.source}: "{name[:40]}" nests more than {MAX_NESTING} deep, which is the limit.')
        yield from self.keys([cell if isinstance(cell, dict) else {} for cell in cells], name, place)
        lists = [cell if isinstance(cell, _LISTS) else () for cell in cells]
        empty = [(isinstance(cell, _LISTS) and not len(cell)) or None for cell in cells]
        if len(place) == 1 and any(empty):
            yield _Leaf(name + EMPTY_LIST, (*place, _INTO_LIST, -1), empty)
        length = max(map(len, lists))
        check_width(length, self.source)
        for index in range(length):
            inner = f"{name[:-1]},{index}]" if name.endswith("]") else f"{name}[{index}]"
            items = [cell[index] if index < len(cell) else None for cell in lists]
            yield from self.leaves(items, inner, (*place, _INTO_LIST, index))


def _typed(cells: list | pa.Array) -> tuple[pa.Array, pa.DataType]:
    """A column and its type. One of several types is held as text, which keeps each value until the type is known."""
    if not isinstance(cells, list):
        return cells, cells.type
    kinds = set(map(type, cells)) - {type(None)}
    try:
        if len(kinds) < 2:
            column = pa.array(cells, _TYPES.get(next(iter(kinds), None)), from_pandas=True)
            if column.null_count == len(column):
                column = pa.nulls(len(cells))
            return column, column.type
        parts = [pa.array([cell if type(cell) is kind else None for cell in cells], from_pandas=True) for kind in kinds]
    except OverflowError:  # whole numbers past 64 bits
        return _typed([str(cell) if type(cell) is int else cell for cell in cells])
    text = pc.coalesce(*(part.cast(pa.string()) for part in parts))
    return text, common_type(*(part.type for part in parts))


def _block(leaves: Iterable[_Leaf], lines: np.ndarray, unit: str) -> Block:
    columns = {}
    places = {}
    types = {}
    for leaf in leaves:
        columns[leaf.name], types[leaf.name] = _typed(leaf.cells)
        places[leaf.name] = leaf.place
    if not columns:  # empty objects are rows too, and only a column can give a table its length
        return Block(pa.table({"": pa.nulls(len(lines))}).select([]), lines, unit)
    return Block(pa.table(columns), lines, unit, places, types)


def _rows_to_hold(rows: int, cells: int, size: int) -> int:
    """How many rows make a block, judging by some that have so many cells and bytes."""
    by_cells = rows * BLOCK_CELLS // max(cells, 1)
    by_bytes = rows * BLOCK_CELLS * _CELL_BYTES // max(size, 1)
    return max(min(by_cells, by_bytes), 1)


def json_blocks(path: PathLike) -> Iterator[Block]:
    """The rows of a JSON Lines file or of a JSON array."""
    spreader = _Spreader(str(path))
    size = 1  # it grows as the rows show how large they are
    for by_arrow, records in groupby(read_records(path, _by_arrow), lambda record: isinstance(record[2], pa.Table)):
        if by_arrow:
            for unit, first, cells in records:
                leaves = spreader.keys([dict.fromkeys(cells.column_names)])
                filled = [leaf._replace(cells=column) for leaf, column in zip(leaves, cells.columns, strict=True)]
                yield _block(filled, np.arange(first, first + len(cells)), unit)
            continue
        while taken := list(islice(records, size)):
            units, lines, objects = zip(*taken, strict=True)
            try:
                block = _block(spreader.keys(objects), np.array(lines), units[0])
            except UnicodeEncodeError as error:
                raise InputError(f"{path}: the text {error.object[:60]!a} has half of a surrogate pair.") from None
            cell_count = len(taken) * block.cells.num_columns
            size = min(_rows_to_hold(len(taken), cell_count, block.cells.get_total_buffer_size()), 8 * size)
            yield block


def _by_arrow(text: str, rows: int) -> pa.Table | None:
    """Flat objects as columns, several times as fast, if Arrow reads them just as `_typed` would."""
    import pyarrow.json

    content = pa.py_buffer(text.encode())
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    try:
        first = json.JSONDecoder().raw_decode(text)[0]
        is_flat = set(map(type, first.values())) <= {*_TYPES, type(None)}
        is_sparse = len(first) * rows > len(text)
        if not first or not is_flat or is_sparse:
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
    """The rows of a Parquet file."""
    import pyarrow.parquet

    size = 1
    with open_seekable(path) as stream:
        try:
            # Without a buffer, Arrow reads each row group whole.
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            check_width(file.metadata.num_columns, str(path))
            if groups := list(map(file.metadata.row_group, range(file.metadata.num_row_groups))):
                group = max(groups, key=lambda group: group.num_rows)
                values = sum(group.column(i).num_values for i in range(group.num_columns))
                size = _rows_to_hold(group.num_rows, values // 4, group.total_byte_size)  # few become objects
            yield from arrow_blocks(file.iter_batches(size, use_threads=False), str(path))
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise InputError(f"{path}: is not a readable Parquet file ({error}).") from error


def arrow_blocks(batches: Iterable[pa.RecordBatch], source: str) -> Iterator[Block]:
    """The rows of any format that Arrow reads. `source` names the file in messages."""
    spreader = _Spreader(source)
    row = 1
    for batch in batches:
        batch.validate(full=True)
        yield _block(_arrow_leaves(batch, spreader), np.arange(row, row + len(batch)), "row")
        row += len(batch)


def _arrow_leaves(batch: pa.RecordBatch, spreader: _Spreader) -> Iterator[_Leaf]:
    for position, (name, column) in enumerate(zip(map(str.strip, batch.schema.names), batch.columns, strict=True)):
        if isinstance(column, pa.ExtensionArray) and column.type.storage_type.num_fields:
            column = column.storage
        if pa.types.is_nested(column.type):
            yield from spreader.leaves(column.to_pylist(), name, (position,))
        elif not name.startswith("__index_level_"):  # pandas' nameless index
            spreader.claim(name, (position,))
            if pa.types.is_dictionary(column.type):
                column = column.cast(pa.dictionary(pa.int32(), column.type.value_type))
            yield _Leaf(name, (position,), column)


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    """Wrap a DataFrame, with its columns of lists and objects spread. `source` names it in messages.

    >>> from_frame(pd.DataFrame({"edge": [[1, 0], [0, 1]]}), "X").columns
    ['edge[0]', 'edge[1]']
    """
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).rename(columns=lambda name: str(name).strip())
    spreader = _Spreader(source)
    for position, name in enumerate(frame.columns):
        spreader.claim(name, (position,))
    # From the last, so that spreading a column moves none that is still to come.
    for position, (name, kind) in reversed(list(enumerate(frame.dtypes.items()))):
        if kind != "object":
            continue
        parts = {leaf.name: leaf.cells for leaf in spreader.leaves(frame[name].tolist(), name, (position,))}
        if len(parts) > 1:
            spread = pd.DataFrame(parts, index=frame.index).dropna(axis=1, how="all")
            frame = pd.concat([frame.iloc[:, :position], spread, frame.iloc[:, position + 1 :]], axis=1)
    return Table(frame, source, "row")
