"""Excel's xlsx workbooks."""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.blocks import BLOCK_CELLS, Block, check_width
from logicnet.io.cells import fold
from logicnet.io.files import DataFile, PathLike, open_seekable
from logicnet.io.header import TITLE_ROWS, TableHeader, filled_rows, refusing_totals
from logicnet.io.lines import HEAD_LINES, CellRow

SHEET_ROWS = 1_048_576
# A cell with a formula <f> and no value <v>. One of type "str" may have come to the empty text.
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
Worksheet = Any  # openpyxl's read-only kind, which has no public type


def workbook_blocks(path: PathLike, wanted: Collection[str]) -> Iterator[Block]:
    """The rows of the sheet that a `DataFile` names; or else of the one that has a wanted name, or holds a table."""
    return refusing_totals(_blocks(path, wanted), str(path))


def _blocks(path: PathLike, wanted: Collection[str]) -> Iterator[Block]:
    with open_seekable(path) as stream:
        sheets = _sheets(stream, path)
        rows = {title: filled_rows(_sheet_rows(sheet, path)) for title, sheet in sheets.items()}
        heads = {title: list(islice(rows[title], HEAD_LINES)) for title in sheets}
        title = _only_table(heads, wanted, path)
        _refuse_uncomputed(sheets[title], path)
        width = max(len(cells) for _, cells in heads[title])
        check_width(width, str(path))
        head: list[CellRow] = [(number, [*cells, *[""] * (width - len(cells))]) for number, cells in heads[title]]
        header = TableHeader(head, str(path), wanted, "row")
        body = chain(header.body, rows[title])
        while taken := list(islice(body, max(BLOCK_CELLS // width, 1))):
            yield header.block(taken)


def _only_table(heads: dict[str, list[CellRow]], wanted: Collection[str], path: PathLike) -> str:
    def has_wanted_name(title: str) -> bool:
        return any(fold(cell) in wanted for _, cells in heads[title][:TITLE_ROWS] for cell in cells)

    tables = [title for title, head in heads.items() if len(head) > 1]
    tables = list(filter(has_wanted_name, tables)) or tables
    if not tables:
        raise InputError(f"{path}: has no rows of data.")
    if len(tables) > 1:
        raise InputError(
            f"{path}: sheets {listing(tables)} each hold a table.",
            hint=Message("Choose one, as in ", Option("sheet", tables[0]), "."),
        )
    return tables[0]


@contextmanager
def _damage_named(path: PathLike) -> Iterator[None]:
    """openpyxl passes on whatever its zip and XML parsers raise."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: is not a readable xlsx workbook ({error}).") from error


def _sheets(stream: IO[bytes], path: PathLike) -> dict[str, Worksheet]:
    """The sheet that was asked for, or else all, by title."""
    from openpyxl import load_workbook

    with _damage_named(path), warnings.catch_warnings(action="ignore"):
        book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    asked = DataFile.of(path).sheet
    if asked is None:
        return sheets
    # A sheet called "2" comes before the second sheet.
    titles = {str(number): title for number, title in enumerate(sheets, 1)} | {fold(title): title for title in sheets}
    title = asked if asked in sheets else titles.get(fold(str(asked)))
    if title is None:
        raise InputError(f'{path}: has no sheet "{asked}". Its sheets are {listing(sheets)}.')
    return {str(title): sheets[title]}


def _sheet_rows(sheet: Worksheet, path: PathLike) -> Iterator[CellRow]:
    sheet.reset_dimensions()  # some programs write wrong ones
    with _damage_named(path):
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > SHEET_ROWS:
                raise ValueError(f"a sheet has more than {SHEET_ROWS:,} rows")
            yield number, ["" if cell is None else str(cell) for cell in row]


def _refuse_uncomputed(sheet: Worksheet, path: PathLike) -> None:
    """A formula that a program wrote has no value yet, and openpyxl would give it as an empty cell.

    The sheet's XML is searched, since a second pass through openpyxl would double the time.
    """
    with _damage_named(path), sheet._get_source() as source:
        content = b""
        while more := source.read(1 << 20):
            content = content[-10_000:] + more  # a cell may lie across two reads
            if b"<f" in content and (match := _UNCOMPUTED.search(content)):
                raise InputError(
                    f"{path}, cell {match[1].decode()}: holds a formula that was never computed.",
                    hint="Open the workbook in a spreadsheet and save it.",
                )
