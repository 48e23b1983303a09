"""A table of any length, worked through in chunks that read just as the whole would.

The file is read once, into a temporary file. That finds its faults of form before any work is done, and settles what
no chunk can tell alone: the columns and their types, how numbers and dates are spelled, and which rows are linked.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from logicnet.io.blocks import Block, FileSchema, conformed
from logicnet.io.files import PathLike, Spool
from logicnet.io.table import Table, Whole, holds
from logicnet.io.table_files import read_blocks

CHUNK_CELLS, CHUNK_BYTES = 500_000, 32 << 20
# A wide table gets larger chunks, lest the fixed cost of each column outweigh its cells.
WIDE_ROWS, WIDE_CELLS = 2_000, 10_000_000
Piece = tuple[pa.Table, np.ndarray]  # cells and their line numbers
Work = Callable[[Table], Sequence[np.ndarray]]  # arrays with an entry for each row


class _Shelf(Spool):
    """Pieces of a table, by number."""

    def put_piece(self, cells: pa.Table, lines: np.ndarray) -> None:
        sink, cells = pa.BufferOutputStream(), cells.append_column("", pa.array(lines))
        with pa.ipc.new_stream(sink, cells.schema) as writer:
            writer.write_table(cells)
        self.put(sink.getvalue())

    def piece(self, number: int) -> Piece:
        cells = pa.ipc.open_stream(self.get(number)).read_all()
        return cells.remove_column(cells.num_columns - 1), cells.column(-1).to_numpy()


def _join(pieces: Sequence[Piece]) -> Piece:
    return pa.concat_tables([cells for cells, _ in pieces]), np.concatenate([lines for _, lines in pieces])


class Chunks:
    """Iterating gives the file's rows in order, as tables. `width` is how many cells the caller makes of each row."""

    def __init__(self, blocks: Iterable[Block], source: str, width: int = 0) -> None:
        self._columns, self._shelf, commas, size = FileSchema(source), _Shelf(), set[str](), 0
        for block in blocks:
            self._columns.add(block)
            self._shelf.put_piece(block.cells, block.lines)
            size += block.cells.get_total_buffer_size()
            commas.update(
                n for n, c in zip(block.cells.column_names, block.cells.columns, strict=True) if holds(c, ",")
            )
        self._schema, self._whole = self._columns.schema(), Whole(self._column, commas)
        width += len(self._schema)
        by_cells = max(CHUNK_CELLS // width, min(WIDE_ROWS, WIDE_CELLS // width))
        self.size = max(min(by_cells, CHUNK_BYTES * len(self) // max(size, 1)), 1)  # the rows in a chunk

    @classmethod
    def read(cls, path: PathLike, expect: Collection[str] = (), width: int = 0) -> "Chunks":
        return cls(read_blocks(path, expect), str(path), width)

    def __len__(self) -> int:
        return self._columns.rows

    @cached_property
    def header(self) -> Table:
        """The columns, and no rows."""
        return self._table((self._schema.empty_table(), np.empty(0, np.int64)))

    def __iter__(self) -> Iterator[Table]:
        return map(self._table, self._pieces(self._schema))

    def _table(self, piece: Piece) -> Table:
        return self._columns.table(*piece, self._whole)

    def _column(self, *names: str) -> Iterator[Table]:
        return map(self._table, self._pieces(pa.schema(map(self._schema.field, names))))

    def _pieces(self, schema: pa.Schema) -> Iterator[Piece]:
        held: list[Piece] = []
        for number in range(len(self._shelf)):
            cells, lines = self._shelf.piece(number)
            held.append((conformed(cells, schema), lines))
            if sum(len(lines) for _, lines in held) >= self.size:
                cells, lines = _join(held)
                end = len(lines) - len(lines) % self.size
                for start in range(0, end, self.size):
                    yield cells.slice(start, self.size), lines[start : start + self.size]
                held = [(cells.slice(end), lines[end:])] if end < len(lines) else []
        if any(len(lines) for _, lines in held):
            yield _join(held)

    def map(self, work: Work, links: Sequence[str] = ()) -> Iterator[tuple[Table, Sequence[np.ndarray]]]:
        """Each chunk, with what `work` gives for its rows.

        Rows that share a name in one of the `links` columns reach `work` together, however far apart they stand: they
        are dealt into lots on disk, and the results are dealt back.
        """
        if not links or len(self) <= self.size:
            yield from ((table, work(table)) for table in self)
            return
        count, dealt, done = -(-len(self) // self.size), _Shelf(), Spool()
        lots_of = self._lots(links, count)
        for (cells, lines), lots in zip(self._pieces(self._schema), lots_of(), strict=True):
            for rows in np.split(lots.argsort(kind="stable"), np.bincount(lots, minlength=count).cumsum()[:-1]):
                dealt.put_piece(cells.take(rows), lines[rows])
        for lot in range(count):
            pieces = [dealt.piece(chunk * count + lot) for chunk in range(count)]
            ends = np.cumsum([len(lines) for _, lines in pieces])
            if ends[-1]:
                found = work(self._table(_join(pieces)))
                record = np.dtype([("", array.dtype, array.shape[1:]) for array in found])
            for part in np.split(np.rec.fromarrays(found, record), ends[:-1]) if ends[-1] else [b""] * count:
                done.put(bytes(part))
        for chunk, (table, lots) in enumerate(zip(self, lots_of(), strict=True)):
            results = np.empty(len(table), record)
            content = b"".join(done.get(lot * count + chunk) for lot in range(count))
            results[lots.argsort(kind="stable")] = np.frombuffer(content, record)
            yield table, [results[name].copy() for name in record.names or ()]

    def _lots(self, links: Sequence[str], count: int) -> Callable[[], Iterator[np.ndarray]]:
        """A function that gives, chunk by chunk, each row's lot. Names with one hash only share a lot."""

        def codes() -> Iterator[np.ndarray]:
            for table in self._column(*dict.fromkeys(links)):
                names = [table.names(link) for link in links]
                hashes = [(pd.util.hash_array(name.to_numpy(object)) >> 1).astype(np.int64) for name in names]
                yield np.where([name.isna() for name in names], -1, hashes)

        if len(links) == 1:
            return lambda: (np.where(code < 0, np.arange(len(code)), code) % count for (code,) in codes())
        # One link's group may join any of another's, so this needs a few numbers for every row in memory.
        lots = linked_groups(np.concatenate(list(codes()), 1)) % count
        return lambda: (lots[start : start + self.size] for start in range(0, len(self), self.size))


def linked_groups(codes: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """A number for each set of rows that are tied, directly or not, by equal codes in any link. -1 ties nothing."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ties = []
    for code in codes:
        rows = np.flatnonzero(code >= 0)
        _, first, inverse = np.unique(code[rows], return_index=True, return_inverse=True)
        ties.append(np.stack([rows, rows[first][inverse]]))
    ends, size = np.concatenate(ties, 1), len(codes[0])
    return connected_components(coo_array((np.ones(ends.shape[1], bool), ends), (size, size)))[1]
