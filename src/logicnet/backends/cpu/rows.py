"""Copying between the caller's arrays, where a row's columns are adjacent, and groups, where a column's rows are.

`rows` is a group of addresses, one for each lane, which `aim` fills.
"""

from typing import Any

from llvmlite import ir
from numba import types

from logicnet._numba import inner
from logicnet.backends.cpu.simd import (
    INT64,
    Pointer,
    address,
    ahead,
    at_address,
    group_at,
    intrinsic,
    lane_count,
    shuffle,
    vector_at,
)

TILE = 4  # columns that are transposed at a time


def _transposed(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Transpose the 4 x 4 tile that each run of four lanes forms across four vectors."""
    lanes = vectors[0].type.count

    def mixed(a: ir.Value, b: ir.Value, picks: tuple[int, ...]) -> ir.Value:
        return shuffle(builder, a, b, [first + pick for first in range(0, lanes, TILE) for pick in picks])

    result = []
    for half in (0, 2):
        singles = (half, lanes + half, half + 1, lanes + half + 1)
        upper = mixed(vectors[0], vectors[1], singles)
        lower = mixed(vectors[2], vectors[3], singles)
        result += [mixed(upper, lower, (pair, pair + 1, lanes + pair, lanes + pair + 1)) for pair in (0, 2)]
    return result


def _joined(builder: ir.IRBuilder, pieces: list[ir.Value]) -> ir.Value:
    """Vectors end to end. Their number is a power of two."""
    while len(pieces) > 1:
        both = list(range(2 * pieces[0].type.count))
        pieces = [shuffle(builder, a, b, both) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def _in_rows(builder: ir.IRBuilder, lanes: int, rows: ir.Value, columns: ir.Value, column: ir.Value) -> list[ir.Value]:
    """Pointers to a tile's columns in each lane's row."""
    starts = [builder.inttoptr(builder.load(builder.gep(rows, [INT64(lane)])), columns.type) for lane in range(lanes)]
    return [vector_at(builder, start, column, TILE) for start in starts]


def _in_groups(builder: ir.IRBuilder, lanes: int, columns: ir.Value, column: ir.Value) -> list[ir.Value]:
    """Pointers to a tile's columns as groups. With one lane they are a single vector, and need no transposing."""
    if lanes == 1:
        return [vector_at(builder, columns, column, TILE)]
    return [group_at(builder, columns, builder.add(column, INT64(offset)), lanes) for offset in range(TILE)]


@intrinsic
def _read_tile(typing: Any, rows: Any, columns: Any, column: Any) -> Any:
    lanes = columns.lanes

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        vectors = [builder.load(source, align=4) for source in _in_rows(builder, lanes, *values)]
        if lanes > 1:
            vectors = _transposed(builder, [_joined(builder, vectors[first::TILE]) for first in range(TILE)])
        for vector, target in zip(vectors, _in_groups(builder, lanes, *values[1:]), strict=True):
            builder.store(vector, target, align=4)
        return context.get_dummy_value()

    return types.none(rows, columns, types.int64), generate


@intrinsic
def _write_tile(typing: Any, rows: Any, columns: Any, column: Any) -> Any:
    lanes = columns.lanes

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        targets = _in_rows(builder, lanes, *values)
        vectors = [builder.load(source, align=4) for source in _in_groups(builder, lanes, *values[1:])]
        if lanes > 1:
            vectors = _transposed(builder, vectors)
        for lane, target in enumerate(targets):
            vector = vectors[lane % TILE]
            first = lane - lane % TILE
            builder.store(shuffle(builder, vector, vector, list(range(first, first + TILE))), target, align=4)
        return context.get_dummy_value()

    return types.none(rows, columns, types.int64), generate


@inner
def aim(rows: Pointer, data: int, shape: tuple[int, int, int], first: int, positions: Pointer, spare: Pointer) -> None:
    """Point each lane at data[first + lane, positions[lane]]. An axis that is too short repeats.

    A lane whose position is negative gets `spare`, and so do all if there is no data.
    """
    count, length, width = shape
    row = first % count
    origin = at_address(data, spare[0])
    for lane in range(lane_count(rows)):
        start = ahead(origin, (row * length + min(positions[lane], length - 1)) * width)
        rows[lane] = address(start) if data and positions[lane] >= 0 else address(spare)
        row = row + 1 if row + 1 < count else 0


@inner
def read_rows(rows: Pointer, columns: Pointer, width: int) -> None:
    """Copy `width` columns from each lane's row into as many groups."""
    lanes = lane_count(columns)
    if width >= TILE:
        for column in range(0, width, TILE):
            _read_tile(rows, columns, min(column, width - TILE))  # the last tile overlaps the one before
    else:
        for cell in range(width * lanes):
            columns[cell] = at_address(rows[cell % lanes], columns[0])[cell // lanes]


@inner
def write_rows(rows: Pointer, columns: Pointer, width: int) -> None:
    """The reverse of `read_rows`."""
    lanes = lane_count(columns)
    if width >= TILE:
        for column in range(0, width, TILE):
            _write_tile(rows, columns, min(column, width - TILE))
    else:
        for cell in range(width * lanes):
            at_address(rows[cell % lanes], columns[0])[cell // lanes] = columns[cell]
