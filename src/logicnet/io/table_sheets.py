"""Tables that people lay out under a header: separated text and xlsx."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from logicnet.errors import InputError
from logicnet.io.blocks import BLOCK_CELLS, Block, check_width, text_cells
from logicnet.io.cells import fold
from logicnet.io.files import PathLike, open_seekable
from logicnet.io.lines import HEAD_LINES, CellRow, Line, Lines, find_separator, separated_rows

TITLE_ROWS = 30  # wanted names are looked for this far down
SHEET_ROWS = 1_048_576
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
_TOTAL = r"(?i)^\s*(grand\s*)?total:?\s*$"


def _filled(rows: Iterable[CellRow]) -> Iterator[CellRow]:
    return (row for row in rows if any(map(str.strip, row[1])))


class _Sheet:
    """The header among a table's first rows, and the checks on the rows under it."""

    def __init__(self, head: list[CellRow], source: str, wanted: Collection[str], unit: str) -> None:
        if not head:
            raise InputError(f"{source}: is empty.")
        check_width(max(len(cells) for _, cells in head), source)
        start = _header_position([cells for _, cells in head], wanted)
        self.source, self.unit, self.body = source, unit, head[start + 1 :]
        self.line, self.names = head[start][0], [cell.strip() for cell in head[start][1]]
        if twice := [name for name, count in Counter(self.names).items() if name and count > 1]:
            raise InputError(
                f'{source}, {unit} {self.line}: the header names "{twice[0]}" twice. Give each column its own name.'
            )
        self.named = [i for i, name in enumerate(self.names) if name]
        # Files that were joined end to end repeat their header. Without a known name it may be a row of data.
        self.repeats = len(self.named) > 1 and any(fold(name) in wanted for name in self.names)

    def block(self, rows: Sequence[CellRow]) -> Block:
        """Rows of any length. In a workbook, the cells past a row's last value are not there."""
        width, cells = len(self.names), []
        for line, row in rows:
            if len(row) != width:
                short = len(row) <= self.named[-1] and self.unit == "line"
                if any(map(str.strip, row if short else row[width:])):
                    raise InputError(
                        f"{self.source}, {self.unit} {line}: has {len(row)} cells, and the header on {self.unit} "
                        f"{self.line} has {width}. It starts {row[0][:40]!r}. Quote cells that hold the separator, and "
                        "remove any notes."
                    )
                row = [*row, *[""] * (width - len(row))]
            cells.append(row)
        return self.checked(text_cells(self.names, cells), np.array([line for line, _ in rows], np.int64))

    def checked(self, cells: pa.Table, lines: np.ndarray) -> Block:
        """Without empty rows, repeats of the header, and nameless columns."""
        skipped = _rows_of(cells, [""] * len(self.names)) | (self.repeats and _rows_of(cells, self.names))
        if skipped.any():
            cells, lines = cells.filter(~skipped), lines[~skipped]
        # A nameless first column is the row index that pandas and R write.
        nameless = [i for i, name in enumerate(self.names) if i and not name]
        if nameless and not (empty := _rows_of(cells.select(nameless), [""] * len(nameless))).all():
            place = f"{self.source}, {self.unit} {lines[empty.argmin()]}"
            raise InputError(f"{place}: has a value in a column with no name in the header.")
        return Block(cells.rename_columns(self.names).select(self.named), lines, self.unit)


def _rows_of(cells: pa.Table, values: Sequence[str]) -> np.ndarray:
    """Which rows hold just these values."""
    same = np.ones(len(cells), bool)
    for position, value in enumerate(values):
        same &= pc.equal(pc.utf8_trim_whitespace(cells.column(position)), value).to_numpy()
        if not same.any():
            break
    return same


def _header_position(head: list[Sequence[str]], wanted: Collection[str]) -> int:
    """The first row that holds the most wanted names, or else the first that is about as full as the fullest."""
    hits = {cell for cell in {cell for cells in head[:TITLE_ROWS] for cell in cells} if wanted and fold(cell) in wanted}
    if hits:
        return max(range(len(head[:TITLE_ROWS])), key=lambda i: len(hits.intersection(head[i])))
    usual = Counter(map(len, head)).most_common(1)[0][0]
    fullness = [sum(map(bool, map(str.strip, cells))) + (not cells[0].strip()) for cells in head]
    enough = min(max(fullness), usual)
    return next(i for i, full in enumerate(fullness) if full >= enough)


def _without_totals(blocks: Iterable[Block], source: str) -> Iterator[Block]:
    """Refuse a last row that is the only one to be called "Total"."""
    totals, last = 0, None
    for block in blocks:
        if len(block.lines):
            found = pc.match_substring_regex(block.cells.column(0), _TOTAL).to_numpy()
            totals += int(found.sum())
            alone = last is None and len(found) == 1
            last = f"{source}, {block.unit} {block.lines[-1]}" if found[-1] and not alone else ""
            yield block
    if last and totals == 1:
        raise InputError(f"{last}: looks like a row of totals, which is not data. Remove it.")


def separated_blocks(path: PathLike, wanted: Collection[str]) -> Iterator[Block]:
    """CSV and its kin. `wanted` holds folded names, which pick out the header under a title."""

    def blocks() -> Iterator[Block]:
        lines = Lines(path)
        separator = find_separator(lines, wanted)
        rows = separated_rows(lines, separator)
        sheet = _Sheet(list(islice(_filled(rows), HEAD_LINES)), str(path), wanted, "line")
        yield sheet.block(sheet.body)
        while text := _next_text(lines, min(len(sheet.names) // 100 + 1, 16)):
            if found := _by_arrow(text, separator, len(sheet.names)):
                yield sheet.checked(*found)
                continue
            end, some = text[0] + lines.put_back_block(text) - 1, []
            for row in rows:
                some.append(row)
                if row[0] >= end:
                    break
            yield sheet.block(some)

    return _without_totals(blocks(), str(path))


def _next_text(lines: Lines, blocks: int) -> Line | None:
    """Some blocks as one, since each costs a fixed time for every column. It ends outside a quoted cell if it can."""
    if not (found := list(islice(iter(lines.block, None), blocks))):
        return None
    parts = [text for _, text in found]
    marks = sum(text.count('"') for text in parts)
    for _, line in islice(lines, HEAD_LINES * (marks % 2)):
        parts.append(line)
        if (marks := marks + line.count('"')) % 2 == 0:
            break
    return found[0][0], "\n".join(parts)


def _by_arrow(block: Line, separator: str, width: int) -> tuple[pa.Table, np.ndarray] | None:
    """Cells and line numbers, far faster, if all rows are full and Arrow cuts them as `separated_rows` does."""
    (first, text), mark = block, re.escape(separator)

    def cells_are(quoted: str, plain: str) -> bool:
        cell = rf'(?:"(?:{quoted}|"")*"|[^" \n\x{{feff}}{mark}]{plain}*|)'
        return pc.match_substring_regex(pa.array([text]), rf"^{cell}(?:[\n{mark}]{cell})*$")[0].as_py()

    spanning = any(sign in text for sign in '" \ufeff') and not cells_are(r'[^"\n]', rf"[^\n{mark}]")
    if spanning and (separator == "\t" or not cells_are('[^"]', rf'[^"\n{mark}]')):
        return None
    content = text.encode()
    names = list(map(str, range(width)))
    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=spanning),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    codes = np.frombuffer(content, np.uint8)
    starts = np.flatnonzero(np.append(True, codes == ord("\n")))
    rows = np.diff(starts, append=len(content) + 1) > 1
    if spanning:
        rows &= np.flatnonzero(codes == ord('"')).searchsorted(starts) % 2 == 0
    return cells, first + np.flatnonzero(rows)


def workbook_blocks(path: PathLike, wanted: Collection[str]) -> Iterator[Block]:
    """The one sheet that has a wanted name, or else the only one that holds a table."""

    def blocks() -> Iterator[Block]:
        with open_seekable(path) as stream:
            found = _sheets(stream, path)
            sheets = {title: _filled(_sheet_rows(sheet, path)) for title, sheet in found.items()}
            heads = {title: top for title, rows in sheets.items() if len(top := list(islice(rows, HEAD_LINES))) > 1}
            named = [t for t, rows in heads.items() if any(fold(c) in wanted for r in rows[:TITLE_ROWS] for c in r[1])]
            title, *others = named or list(heads) or [""]
            if others:
                raise InputError(f'{path}: sheets "{title}" and "{others[0]}" both hold a table. Save one on its own.')
            if not heads:
                raise InputError(f"{path}: has no rows of data.")
            _refuse_uncomputed(found[title], path)
            width = max(len(cells) for _, cells in heads[title])
            head: list[CellRow] = [(n, [*cells, *[""] * (width - len(cells))]) for n, cells in heads[title]]
            sheet = _Sheet(head, str(path), wanted, "row")
            body = chain(sheet.body, sheets[title])
            while rows := list(islice(body, max(BLOCK_CELLS // width, 1))):
                yield sheet.block(rows)

    return _without_totals(blocks(), str(path))


@contextmanager
def _damage(path: PathLike) -> Iterator[None]:
    """openpyxl passes on whatever its zip and XML parsers raise."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: is not a readable xlsx workbook ({error}).") from error


def _sheets(stream: Any, path: PathLike) -> dict[str, Any]:
    from openpyxl import load_workbook

    with _damage(path), warnings.catch_warnings(action="ignore"):
        book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    return {sheet.title: sheet for sheet in book.worksheets}


def _sheet_rows(sheet: Any, path: PathLike) -> Iterator[CellRow]:
    sheet.reset_dimensions()
    with _damage(path):
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > SHEET_ROWS:
                raise ValueError(f"a sheet has more than {SHEET_ROWS:,} rows")
            yield number, ["" if cell is None else str(cell) for cell in row]


def _refuse_uncomputed(sheet: Any, path: PathLike) -> None:
    """A formula that a program wrote has no value yet, and openpyxl would give it as an empty cell."""
    with _damage(path), sheet._get_source() as source:
        content = b""
        while more := source.read(1 << 20):
            content = content[-10_000:] + more
            if b"<f" in content and (match := _UNCOMPUTED.search(content)):
                raise InputError(
                    f"{path}, cell {match[1].decode()}: holds a formula that was never computed. Open the workbook in "
                    "a spreadsheet and save it."
                )
