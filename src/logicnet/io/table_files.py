"""Tables in files: CSV, TSV, JSON Lines, Parquet and xlsx, compressed or not."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pandas as pd
import pyarrow as pa
from xopen import xopen

from logicnet.errors import InputError
from logicnet.io.files import PathLike, file_format, open_bytes, open_text, replacing
from logicnet.io.table import Table, fold

Row = tuple[int, Sequence[str]]
SEPARATORS = ("\t", ";", ",", "|")
JSON_FORMATS = (".jsonl", ".ndjson", ".json")
HEAD_ROWS = 200  # the header and the separator are looked for this far into a file
CHUNK_CELLS = 500_000  # cells held as Python strings at a time
FORMULA = r"[=+\-@\t\r]"  # what makes a spreadsheet run a cell


def read_table(path: PathLike, expect: Collection[str] = ()) -> Table:
    """Read a table by its extension; an unknown extension means separated text.

    `expect` lists column names that the caller hopes for. They pick out the header under a title, and the sheet.
    """
    wanted = {fold(name) for name in expect}
    match file_format(path):
        case ".parquet" | ".pq":
            table = _read_parquet(path)
        case ".xlsx" | ".xlsm":
            table = _read_workbook(path, wanted)
        case ".xls" | ".ods":
            raise InputError(f"{path}: this kind of spreadsheet is not read. Save it as .xlsx or .csv.")
        case extension if extension in JSON_FORMATS:
            table = _read_json(path)
        case _:
            table = _read_separated(path, wanted)
    if not len(table):
        raise InputError(f"{path}: has no rows of data.")
    return table


def _read_separated(path: PathLike, wanted: set[str]) -> Table:
    with open_text(path, newline="") as stream:
        head = list(islice(stream, HEAD_ROWS))
        if head and re.fullmatch(r'"?sep=."?\s*', head[0]):
            head[0] = "\n"
        separator = max(SEPARATORS, key=lambda mark: _evenness(head, mark, wanted))
        # Tab-separated files seldom quote, and their text may open with a quotation mark that never closes.
        plain = separator == "\t" and not _evenness(head, separator, wanted, strict=True)[1]
        quoting = csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL
        reader = csv.reader(chain(head, stream), delimiter=separator, skipinitialspace=True, quoting=quoting)  # type: ignore[arg-type]

        def rows() -> Iterator[Row]:
            line = 1
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1

        try:
            return from_rows(rows(), str(path), wanted)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Is a quotation mark left open?") from error


def _evenness(head: list[str], separator: str, wanted: set[str], strict: bool = False) -> tuple[int, int, bool]:
    """How well a separator fits: wanted names it reveals, then lines that it cuts into the usual number of cells."""
    try:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True, strict=strict))
    except csv.Error:
        rows = []
    widths = Counter(len(row) for row in rows if len(row) > 1)
    named = len(wanted.intersection(fold(cell) for row in rows[:20] for cell in row))
    return named, max(widths.values(), default=0), not widths and separator == ","


def from_rows(rows: Iterable[Row], source: str, wanted: Collection[str] = (), unit: str = "line") -> Table:
    """Build a table from numbered rows of text: skip empty rows and titles, find the header, refuse ragged rows."""
    filled = (row for row in rows if any(map(str.strip, row[1])))
    head = list(islice(filled, HEAD_ROWS))
    if not head:
        raise InputError(f"{source}: is empty.")
    start = _header_position([cells for _, cells in head], wanted)
    header_line, header = head[start][0], [cell.strip() for cell in head[start][1]]
    named = [i for i, name in enumerate(header) if name]
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(
            f'{source}, {unit} {header_line}: the header names "{twice[0]}" twice. Give each column its own name.'
        )
    # A nameless first column is the row index that pandas and R write.
    nameless = [i for i, name in enumerate(header) if not name and i > 0]
    body = chain(head[start + 1 :], filled)
    chunks = [pd.DataFrame(columns=[header[i] for i in named], dtype="str")]
    while chunk := list(islice(body, max(CHUNK_CELLS // len(header), 1))):
        for line, cells in chunk:
            if len(cells) <= named[-1] or any(map(str.strip, cells[len(header) :])):
                raise InputError(
                    f"{source}, {unit} {line}: has {len(cells)} cells, and the header on {unit} {header_line} has "
                    f"{len(header)}. Quote cells that hold the separator, and remove notes from the table."
                )
            if any(cells[i].strip() for i in nameless if i < len(cells)):
                raise InputError(f"{source}, {unit} {line}: has a value in a column with no name in the header.")
        columns = list(zip(*(cells for _, cells in chunk), strict=False))
        frame = pa.table({header[i]: pa.array(columns[i], pa.string()) for i in named}).to_pandas()
        chunks.append(frame.set_axis([line for line, _ in chunk]))
    table = Table(pd.concat(chunks[1:] or chunks), source, unit)
    first = table.frame.iloc[:, 0]
    if (
        len(first) > 1
        and fold(first.iloc[-1]).rstrip(":") in ("total", "grandtotal")
        and first.eq(first.iloc[-1]).sum() == 1
    ):
        raise InputError(f"{table.where(-1)}: looks like a row of totals, which is not data. Remove it.")
    return table


def _header_position(head: list[Sequence[str]], wanted: Collection[str]) -> int:
    """The first row that holds the most wanted names, or else the first that is about as full as the fullest."""
    hits = [sum(fold(cell) in wanted for cell in cells) for cells in head[:30]] if wanted else [0]
    if max(hits):
        return hits.index(max(hits))
    usual = Counter(map(len, head)).most_common(1)[0][0]
    fullness = [sum(bool(cell.strip()) for cell in cells) + (not cells[0].strip()) for cells in head]
    return next(i for i, full in enumerate(fullness) if full >= min(max(fullness), usual))


def _read_workbook(path: PathLike, wanted: set[str]) -> Table:
    from openpyxl import load_workbook

    with open_bytes(path) as stream:
        content = io.BytesIO(stream.read())
    sheets: dict[str, list[Row]] = {}
    try:
        for sheet in load_workbook(content, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            cells = [["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
            width = max(map(len, cells), default=0)
            if sum(any(row) for row in cells) > 1:
                sheets[sheet.title] = [(n, row + [""] * (width - len(row))) for n, row in enumerate(cells, 1)]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: is not a readable xlsx workbook ({error}).") from error
    titles = [t for t, rows in sheets.items() if any(fold(c) in wanted for _, row in rows[:30] for c in row)]
    titles = titles or list(sheets)
    if len(titles) > 1:
        raise InputError(f'{path}: sheets "{titles[0]}" and "{titles[1]}" both hold a table. Save one on its own.')
    return from_rows(sheets[titles[0]] if titles else [], str(path), wanted, unit="row")


def _read_parquet(path: PathLike) -> Table:
    with open_bytes(path) as stream:
        try:
            return from_frame(pd.read_parquet(pa.BufferReader(stream.read())), str(path))
        except pa.ArrowException as error:
            raise InputError(f"{path}: is not a readable Parquet file ({error}).") from error


def read_records(path: PathLike) -> tuple[dict[int, dict[str, Any]], str]:
    """The objects of a JSON Lines file by "line", or those of a JSON array by "row", and that word."""
    with open_text(path) as stream:
        text = stream.read()
    whole = text.lstrip().startswith("[")
    records: dict[int, Any] = {}
    for line, piece in [(1, text)] if whole else enumerate(text.split("\n"), 1):
        try:
            if piece.strip():
                records[line] = json.loads(piece)
        except (json.JSONDecodeError, RecursionError) as error:
            place, reason = line - 1 + getattr(error, "lineno", 1), getattr(error, "msg", "nested too deeply")
            raise InputError(f"{path}, line {place}: is not valid JSON ({reason}). Write one object a line.") from error
    records, unit = (dict(enumerate(records[1], 1)), "row") if whole else (records, "line")
    for line, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{path}, {unit} {line}: should be a JSON object, with a key for each column.")
    return records, unit


def _read_json(path: PathLike) -> Table:
    records, unit = read_records(path)
    frame = pd.DataFrame(list(records.values()), dtype=object).convert_dtypes()
    return Table(from_frame(frame, str(path)).frame.set_axis(list(records)), str(path), unit)


def from_frame(frame: pd.DataFrame, source: str) -> Table:
    """Wrap a DataFrame. A column of lists or objects spreads into `name[0]`, `name[1]`, ... or `name.key`."""
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).rename(columns=lambda name: str(name).strip())
    if frame.columns.has_duplicates:
        raise InputError(f'{source}: has two columns named "{frame.columns[frame.columns.duplicated()][0]}".')
    for name in [name for name, dtype in frame.dtypes.items() if dtype == "object"]:
        if frame[name].map(pd.api.types.is_list_like).any():
            spread = pd.DataFrame([dict(_leaves(name, cell)) for cell in frame[name]], index=frame.index)
            at = frame.columns.get_loc(name)
            frame = pd.concat([frame.iloc[:, :at], spread.dropna(axis=1, how="all"), frame.iloc[:, at + 1 :]], axis=1)
    return Table(frame, source, "row")


def _leaves(name: str, cell: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(cell, dict):
        for key, item in cell.items():
            yield from _leaves(f"{name}.{key}", item)
    elif pd.api.types.is_list_like(cell):
        for i, item in enumerate(cell):
            yield from _leaves(f"{name[:-1]},{i}]" if name.endswith("]") else f"{name}[{i}]", item)
    else:
        yield name, cell


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table in the format of its extension, whole or not at all. No text cell can run as a formula."""
    extension = file_format(path)
    with replacing(path) as draft, xopen(draft, "wb", threads=0) as stream:
        if extension in (".parquet", ".pq"):
            stream.write(frame.to_parquet(index=False))
        elif extension == ".xlsx":
            stream.write(_workbook_bytes(frame, path))
        elif extension in JSON_FORMATS:
            lines = extension != ".json"
            stream.write(
                frame.to_json(
                    orient="records", lines=lines, force_ascii=False, date_format="iso", double_precision=15
                ).encode()
            )
        else:
            safe = frame.assign(**{name: _defused(frame[name]) for name in frame if frame[name].dtype.kind == "O"})
            header = list(_defused(frame.columns.to_series()))
            safe.to_csv(stream, sep="\t" if extension == ".tsv" else ",", index=False, header=header, mode="wb")


def _defused(cells: pd.Series) -> pd.Series:
    """Put the spreadsheets' own text marker, an apostrophe, before cells that would run. Numbers stay as they are."""
    text = cells.astype("str")
    return text.mask(text.str.match(FORMULA) & ~text.str.fullmatch(r"[+-]?[\d.,]*(?:[eE][+-]?\d+)?"), "'" + text)


def _workbook_bytes(frame: pd.DataFrame, path: PathLike) -> bytes:
    from openpyxl.utils.exceptions import IllegalCharacterError

    content = io.BytesIO()
    writer = pd.ExcelWriter(content, engine="openpyxl")
    try:
        frame.to_excel(writer, index=False)
    except (ValueError, IllegalCharacterError) as error:
        raise InputError(f"{path}: the table does not fit an xlsx sheet ({error}). Write a .csv.") from error
    for cell in chain.from_iterable(writer.book.active.iter_rows()):
        if cell.data_type == "f":
            cell.data_type = "s"
    writer.close()
    return content.getvalue()
