"""A table of any length, worked through in chunks that read just as the whole would.

The file is read once, into a temporary file. That finds its faults of form before any work is done, and settles what
no chunk can tell alone: the columns and their types, how numbers and dates are spelled, and which rows are linked.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from logicnet.io.arrow_columns import holds
from logicnet.io.blocks import Block, FileSchema, conformed
from logicnet.io.files import PathLike, Spool
from logicnet.io.table import Table, WholeFile
from logicnet.io.table_files import read_blocks

CHUNK_CELLS = 500_000
CHUNK_BYTES = 32 << 20
# A wide table gets larger chunks, lest the fixed cost of each column outweigh its cells.
WIDE_ROWS = 2_000
WIDE_CELLS = 10_000_000
Piece = tuple[pa.Table, np.ndarray]  # cells and their line numbers
Work = Callable[[Table], Sequence[np.ndarray]]  # arrays with an entry for each row


class _Shelf(Spool):
    """Pieces of a table, by number."""

    def put_piece(self, cells: pa.Table, lines: np.ndarray) -> None:
        cells = cells.append_column("", pa.array(lines))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, cells.schema) as writer:
            writer.write_table(cells)
        self.put(sink.getvalue())

    def piece(self, number: int) -> Piece:
        cells = pa.ipc.open_stream(self.get(number)).read_all()
        return cells.remove_column(cells.num_columns - 1), cells.column(-1).to_numpy()


def _join(pieces: Sequence[Piece]) -> Piece:
    return pa.concat_tables([cells for cells, _ in pieces]), np.concatenate([lines for _, lines in pieces])


class Chunks:
    """Iterating gives the file's rows in order, as tables.

    Args:
        blocks: The file's rows.
        source: The file, for messages.
        width: How many more cells the caller makes of each row.

    Attributes:
        size: The rows in a chunk.
    """

    def __init__(self, blocks: Iterable[Block], source: str, width: int = 0) -> None:
        self._columns = FileSchema(source)
        self._shelf = _Shelf()
        commas = set()
        total_bytes = 0
        for block in blocks:
            self._columns.add(block)
            self._shelf.put_piece(block.cells, block.lines)
            total_bytes += block.cells.get_total_buffer_size()
            for name, column in zip(block.cells.column_names, block.cells.columns, strict=True):
                if holds(column, ","):
                    commas.add(name)
        self._schema = self._columns.schema()
        self._whole = WholeFile(self._column, commas)
        width += len(self._schema)
        by_cells = max(CHUNK_CELLS // width, min(WIDE_ROWS, WIDE_CELLS // width))
        by_bytes = CHUNK_BYTES * len(self) // max(total_bytes, 1)
        self.size = max(min(by_cells, by_bytes), 1)

    @classmethod
    def read(cls, path: PathLike, expect: Collection[str] = (), width: int = 0) -> "Chunks":
        """A table in a file of any format. `expect` is as for `read_blocks`."""
        return cls(read_blocks(path, expect), str(path), width)

    def __len__(self) -> int:
        return self._columns.rows

    @property
    def shape(self) -> tuple[int, int]:
        """The file's rows and columns."""
        return len(self), len(self._schema)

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
        """The blocks, cut anew into pieces of `size` rows."""
        held: list[Piece] = []
        for number in range(len(self._shelf)):
            cells, lines = self._shelf.piece(number)
            held.append((conformed(cells, schema), lines))
            if sum(len(lines) for _, lines in held) < self.size:
                continue
            cells, lines = _join(held)
            held.clear()
            end = len(lines) - len(lines) % self.size
            for start in range(0, end, self.size):
                yield cells.slice(start, self.size), lines[start : start + self.size]
            if end < len(lines):
                held.append((cells.slice(end), lines[end:]))
        if any(len(lines) for _, lines in held):
            yield _join(held)

    def map(self, work: Work, links: Sequence[str] = ()) -> Iterator[tuple[Table, Sequence[np.ndarray]]]:
        """Each chunk, with what `work` gives for its rows.

        Rows that share a name in one of the `links` columns reach `work` together, however far apart they stand.
        """
        if links and len(self) > self.size:
            return self._map_linked(work, links)
        return ((table, work(table)) for table in self)

    def _map_linked(self, work: Work, links: Sequence[str]) -> Iterator[tuple[Table, Sequence[np.ndarray]]]:
        """The rows are dealt into as many lots as there are chunks, on disk, and the results are dealt back."""
        count = math.ceil(len(self) / self.size)
        lots_by_chunk = self._lots(links, count)
        dealt = _Shelf()  # piece `chunk * count + lot` has that chunk's rows for that lot
        for (cells, lines), lots in zip(self._pieces(self._schema), lots_by_chunk(), strict=True):
            ends = np.bincount(lots, minlength=count).cumsum()
            for rows in np.split(lots.argsort(kind="stable"), ends[:-1]):
                dealt.put_piece(cells.take(rows), lines[rows])
        done = Spool()  # piece `lot * count + chunk` has their results, as a record for each row
        for lot in range(count):
            pieces = [dealt.piece(chunk * count + lot) for chunk in range(count)]
            ends = np.cumsum([len(lines) for _, lines in pieces])
            records = np.empty(0)
            if ends[-1]:
                found = work(self._table(_join(pieces)))
                record = np.dtype([("", array.dtype, array.shape[1:]) for array in found])
                records = np.rec.fromarrays(found, record)
            for part in np.split(records, ends[:-1]):
                done.put(part.tobytes())
        for chunk, (table, lots) in enumerate(zip(self, lots_by_chunk(), strict=True)):
            content = b"".join(done.get(lot * count + chunk) for lot in range(count))
            results = np.empty(len(table), record)
            results[lots.argsort(kind="stable")] = np.frombuffer(content, record)
            yield table, [results[name].copy() for name in record.names or ()]

    def _lots(self, links: Sequence[str], count: int) -> Callable[[], Iterator[np.ndarray]]:
        """A function that gives, chunk by chunk, each row's lot. Two names with one hash merely share a lot."""

        def hashes() -> Iterator[np.ndarray]:
            """[links, rows] for each chunk, with -1 for no name."""
            for table in self._column(*dict.fromkeys(links)):
                names = [table.names(link) for link in links]
                codes = [(pd.util.hash_array(name.to_numpy(object)) >> 1).astype(np.int64) for name in names]
                yield np.where([name.isna() for name in names], -1, codes)

        def by_hash() -> Iterator[np.ndarray]:
            for (codes,) in hashes():
                yield np.where(codes < 0, np.arange(len(codes)), codes) % count

        if len(links) == 1:
            return by_hash
        # One link's group may join any of another's, so this needs a few numbers for every row in memory.
        lots = linked_groups(np.concatenate(list(hashes()), 1)) % count
        return lambda: (lots[start : start + self.size] for start in range(0, len(self), self.size))


def linked_groups(codes: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """A number for each set of rows that are tied, directly or not, by equal codes in any link.

    Args:
        codes: [links, rows]. -1 ties nothing.

    >>> linked_groups(np.array([[7, 7, -1, -1], [-1, 3, 3, -1]])).tolist()
    [0, 0, 0, 1]
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ties = []  # from each row to the first with its code
    for link in codes:
        rows = np.flatnonzero(link >= 0)
        _, first, inverse = np.unique(link[rows], return_index=True, return_inverse=True)
        ties.append(np.stack([rows, rows[first][inverse]]))
    edges = np.concatenate(ties, 1)
    size = len(codes[0])
    _, groups = connected_components(coo_array((np.ones(edges.shape[1], bool), edges), (size, size)))
    return groups
