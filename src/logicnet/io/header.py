"""What separated text and workbooks share: finding the header under a title, and checking the rows under it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError
from logicnet.io.blocks import Block, text_cells
from logicnet.io.cells import fold
from logicnet.io.lines import CellRow

TITLE_ROWS = 30  # wanted names are looked for this far down
_TOTAL = r"(?i)^\s*(grand\s*)?total:?\s*$"
_NUMBER = re.compile(r"\W*\d[\d.,]*([eE][+-]?\d+)?\W*")


def filled_rows(rows: Iterable[CellRow]) -> Iterator[CellRow]:
    """The rows that have a cell which is not blank."""
    return (row for row in rows if _has_text(row[1]))


def _has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


class TableHeader:
    """The header among a table's first rows.

    Args:
        head: The first rows that are not empty.
        source: The file, for messages.
        wanted: Folded names that the header may have.
        unit: "line" for text, or "row" for a workbook.

    Attributes:
        names: The heading of each column; "" for one that has none.
        body: The rows of `head` that are under the header.
    """

    def __init__(self, head: list[CellRow], source: str, wanted: Collection[str], unit: str) -> None:
        if not head:
            raise InputError(f"{source}: is empty.")
        position = _header_position([cells for _, cells in head], wanted)
        self.source = source
        self.unit = unit
        self.line, headings = head[position]
        self.names = [heading.strip() for heading in headings]
        self.body = head[position + 1 :]
        if twice := [name for name, count in Counter(self.names).items() if name and count > 1]:
            raise InputError(
                f'{source}, {unit} {self.line}: the header names "{twice[0]}" twice.',
                hint="Give each column its own name.",
            )
        self._named = [position for position, name in enumerate(self.names) if name]
        # Files that were joined end to end repeat their header. Without a known name it may be a row of data.
        self._may_repeat = len(self._named) > 1 and any(fold(name) in wanted for name in self.names)

    def block(self, rows: Sequence[CellRow]) -> Block:
        """Rows of any length as a block."""
        width = len(self.names)
        cells = [row if len(row) == width else self._fitted(line, row) for line, row in rows]
        return self.checked(text_cells(self.names, cells), np.array([line for line, _ in rows], np.int64))

    def _fitted(self, line: int, row: Sequence[str]) -> list[str]:
        width = len(self.names)
        # In a workbook, the cells past a row's last value are not there. In text, a short row was cut off.
        is_short = self.unit == "line" and len(row) <= self._named[-1]
        if _has_text(row[width:]) or (is_short and _has_text(row)):
            raise InputError(
                f"{self.source}, {self.unit} {line}: has {len(row)} cells, and the header on {self.unit} "
                f"{self.line} has {width}. It starts {row[0][:40]!r}.",
                hint="Quote cells that hold the separator, and remove any notes.",
            )
        return [*row, *[""] * (width - len(row))]

    def checked(self, cells: pa.Table, lines: np.ndarray) -> Block:
        """Full rows as a block, without empty rows, repeats of the header, and nameless columns."""
        skipped = _rows_equal_to(cells, [""] * len(self.names))
        if self._may_repeat:
            skipped |= _rows_equal_to(cells, self.names)
        if skipped.any():
            cells = cells.filter(~skipped)
            lines = lines[~skipped]
        # A nameless first column is the row index that pandas and R write. Any other must be empty.
        nameless = [position for position, name in enumerate(self.names) if position > 0 and not name]
        empty = _rows_equal_to(cells.select(nameless), [""] * len(nameless))
        if not empty.all():
            place = f"{self.source}, {self.unit} {lines[empty.argmin()]}"
            raise InputError(f"{place}: has a value in a column with no name in the header.")
        return Block(cells.rename_columns(self.names).select(self._named), lines, self.unit)


def _rows_equal_to(cells: pa.Table, values: Sequence[str]) -> np.ndarray:
    same = np.ones(len(cells), bool)
    for position, value in enumerate(values):
        same &= pc.equal(pc.utf8_trim_whitespace(cells.column(position)), value).to_numpy()
        if not same.any():
            break
    return same


def _header_position(head: list[Sequence[str]], wanted: Collection[str]) -> int:
    """The first row that holds the most wanted names, unless that is data; or else the first full row."""
    first_full = _first_full_row(head)
    top = head[:TITLE_ROWS]
    if not wanted:
        return first_full
    names = {cell for cell in set().union(*top) if fold(cell) in wanted}
    if not names:
        return first_full
    named = max(range(len(top)), key=lambda position: len(names.intersection(top[position])))
    if named > first_full and _is_data(head[named], head[first_full], head[first_full + 1 :], wanted):
        return first_full
    return named


def _first_full_row(head: list[Sequence[str]]) -> int:
    def fullness(cells: Sequence[str]) -> int:
        return 1 + sum(1 for cell in cells[1:] if cell.strip())  # an index has no heading

    usual_width = Counter(map(len, head)).most_common(1)[0][0]
    counts = list(map(fullness, head))
    enough = min(max(counts), usual_width)
    return next(position for position, count in enumerate(counts) if count >= enough)


def _is_data(row: Sequence[str], above: Sequence[str], body: list[Sequence[str]], wanted: Collection[str]) -> bool:
    """Whether a row's wanted names are values under the header `above`, as in a column that lists labels."""

    def has_number(cells: Sequence[str]) -> bool:
        return any(_NUMBER.fullmatch(cell) and fold(cell) not in wanted for cell in cells)

    def holds_names(column: int) -> bool:
        """A heading stands in its column once, or once for each file that was joined."""
        cells = [cells[column] for cells in body if column < len(cells)]
        names = [{fold(part) for part in (cell, *re.split("[;,|]", cell)) if fold(part) in wanted} for cell in cells]
        return len(set().union(*names)) > 1 or sum(map(bool, names)) > max(len(cells) / 2, 1)

    if has_number(row) and not has_number(above):
        return True
    return all(holds_names(column) for column, cell in enumerate(row) if fold(cell) in wanted)


def refusing_totals(blocks: Iterable[Block], source: str) -> Iterator[Block]:
    """The blocks that have rows. A last row that is the only one to be called "Total" is an error."""
    rows = 0
    totals = 0
    last_total = None
    for block in blocks:
        if not len(block.lines):
            continue
        is_total = pc.match_substring_regex(block.cells.column(0), _TOTAL).to_numpy()
        rows += len(is_total)
        totals += int(is_total.sum())
        last_total = f"{source}, {block.unit} {block.lines[-1]}" if is_total[-1] else None
        yield block
    if last_total and totals == 1 and rows > 1:
        raise InputError(f"{last_total}: looks like a row of totals, which is not data.", hint="Remove it.")
