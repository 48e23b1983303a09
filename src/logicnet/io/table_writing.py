"""Writing a table piece by piece, whole or not at all. How a cell is spelled does not depend on the other cells."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError
from logicnet.io.arrow_columns import arrow_cells, holds, spelled
from logicnet.io.files import JSON_FORMATS, PARQUET_FORMATS, UNWRITTEN_FORMATS, PathLike, file_format, writing
from logicnet.io.numbers import plain_numbers
from logicnet.io.workbooks import SHEET_ROWS

Write = Callable[[pa.Table], None]
SHEET_COLUMNS = 16_384
SHEET_CHARACTERS = 32_767
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"  # what makes a spreadsheet run a cell
_ESCAPED_IN_JSON = '"\\' + "".join(map(chr, range(32)))
_NUMBER = r"(?i)^\s*[+-]([\d.,' \x{a0}\x{202f}]*(e[+-]?\d+)?%?|inf|infinity|nan)\s*$"


@contextmanager
def table_writer(path: PathLike) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that adds rows to a table in the format of its extension. No text can run as a formula."""
    extension = file_format(path)
    if extension in UNWRITTEN_FORMATS:
        raise InputError(
            f"{path}: {extension} files are not written.", hint="Choose .csv, .tsv, .jsonl, .parquet or .xlsx."
        )
    with writing(path) as stream, ExitStack() as stack:
        write_cells: Write | None = None

        def write(frame: pd.DataFrame) -> None:
            nonlocal write_cells
            columns = [_column(column, extension in PARQUET_FORMATS) for _, column in frame.items()]
            cells = pa.Table.from_arrays(columns, list(map(str, frame)))
            if write_cells is None:  # the first rows settle the columns
                write_cells = stack.enter_context(_writer(extension, stream, cells.schema, path))
            write_cells(cells)

        yield write


def require_room(path: PathLike, rows: int, columns: int) -> None:
    """Refuse a table that the file's format cannot hold. A caller that knows its size early saves the work on it."""
    if file_format(path) != ".xlsx":
        return
    if rows + 1 > SHEET_ROWS:  # with the header
        raise _past_sheet(path, f"more than {SHEET_ROWS:,} rows")
    if columns > SHEET_COLUMNS:
        raise _past_sheet(path, f"more than {SHEET_COLUMNS:,} columns")


def _past_sheet(path: PathLike, what: str) -> InputError:
    return InputError(f"{path}: an xlsx sheet cannot hold {what}.", hint="Write a .csv or a .parquet.")


def _column(cells: pd.Series, keep_categories: bool) -> pa.Array:
    column = arrow_cells(cells)
    if cells.dtype == object and pa.types.is_null(column.type):  # pandas 2 holds text as objects, here all gaps
        return column.cast(pa.string())
    if pa.types.is_dictionary(column.type):  # pandas fits the codes to the categories that each piece happens to hold
        kind = pa.string() if pa.types.is_null(column.type.value_type) else column.type.value_type
        if keep_categories:
            kind = pa.dictionary(pa.int32(), kind)
        return column.cast(kind)
    return column


def _writer(extension: str, stream: IO[bytes], schema: pa.Schema, path: PathLike) -> AbstractContextManager[Write]:
    if extension in PARQUET_FORMATS:
        return _parquet(stream, schema)
    if extension == ".xlsx":
        return _workbook(stream, schema, path)
    if extension in JSON_FORMATS:
        return _json(stream, schema, array=extension == ".json")
    return _separated(stream, schema, "\t" if extension == ".tsv" else ",")


@contextmanager
def _parquet(stream: IO[bytes], schema: pa.Schema) -> Iterator[Write]:
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(stream, schema) as writer:
        yield lambda cells: writer.write_table(cells.cast(schema))


def _glued(*parts: pa.Array | str, between: str = "") -> pa.Array:
    """For each row, its parts end to end."""
    texts = [pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, between)]
    return pc.binary_join_element_wise(*texts)


def _content(lines: pa.Array) -> pa.Buffer:
    """Texts end to end."""
    one = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return pc.binary_join(one, pa.scalar("", pa.large_string()))[0].as_buffer()


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


@contextmanager
def _separated(stream: IO[bytes], schema: pa.Schema, separator: str) -> Iterator[Write]:
    def cell(column: pa.Array) -> pa.Array:
        text = spelled(column).fill_null("")
        if _is_number(column.type) or plain_numbers(text) is not None:
            return text
        if holds(text, "=+-@\t\r"):
            # An apostrophe is the spreadsheets' own mark for text.
            runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
            if runs.true_count:
                text = pc.if_else(runs, _glued("'", text), text)
        if holds(text, f'"\n\r{separator}'):
            quoted = _glued('"', pc.replace_substring(text, '"', '""'), '"')
            text = pc.if_else(pc.match_substring_regex(text, f'["\n\r{separator}]'), quoted, text)
        return text

    def write(cells: pa.Table) -> None:
        rows = _glued(*(cell(column.combine_chunks()) for column in cells.columns), between=separator)
        stream.write(_content(_glued(rows, "\n")))

    stream.write((separator.join(cell(pa.array(schema.names)).to_pylist()) + "\n").encode())
    yield write


def _json_values(column: pa.Array) -> pa.Array:
    text = spelled(column)
    if pa.types.is_floating(column.type):
        text = pc.if_else(pc.is_finite(column.cast(pa.float64())), text, None)
    elif pa.types.is_boolean(column.type):
        text = pc.ascii_lower(text)
    elif pa.types.is_timestamp(column.type):
        text = _glued('"', pc.replace_substring(text, " ", "T", max_replacements=1), '"')
    elif not _is_number(column.type):
        if not holds(text, _ESCAPED_IN_JSON):
            return _glued('"', text, '"').fill_null("null")
        text = pa.array(map(json.JSONEncoder(ensure_ascii=False).encode, text.to_pylist()), pa.large_string())
    return text.fill_null("null")


@contextmanager
def _json(stream: IO[bytes], schema: pa.Schema, array: bool) -> Iterator[Write]:
    keys = [json.dumps(name, ensure_ascii=False) for name in schema.names]
    started = False

    def write(cells: pa.Table) -> None:
        nonlocal started
        if not len(cells):
            return
        parts: list[pa.Array | str] = []
        for key, column in zip(keys, cells.columns, strict=True):
            opening = "," if parts else "{"
            parts += [f"{opening}{key}:", _json_values(column.combine_chunks())]
        if array:
            content = _content(_glued(",\n", *parts, "}"))
            if not started:
                content = content[len(",\n") :]
        else:
            content = _content(_glued(*parts, "}\n"))
        stream.write(content)
        started = True

    if array:
        stream.write(b"[")
    yield write
    if array:
        stream.write(b"]\n")


@contextmanager
def _workbook(stream: IO[bytes], schema: pa.Schema, path: PathLike) -> Iterator[Write]:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    rows = 1

    def as_text(value: str | None) -> object:
        if not value:
            return None
        if value[0] not in "=#":  # which openpyxl takes for a formula or an error
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    def values(column: pa.Array) -> list[object]:
        kind = column.type
        if pa.types.is_floating(kind):
            numbers = spelled(column).cast(pa.float64())
            return pc.if_else(pc.is_finite(numbers), numbers, None).to_pylist()
        if pa.types.is_integer(kind):  # a spreadsheet keeps 15 digits
            return [value if value is None or abs(value) < 10**15 else str(value) for value in column.to_pylist()]
        is_local_time = pa.types.is_temporal(kind) and not getattr(kind, "tz", None)  # a sheet has no time zones
        if pa.types.is_boolean(kind) or _is_number(kind) or is_local_time:
            return column.to_pylist()
        text = spelled(column)
        if pc.match_substring_regex(text, r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]").true_count:
            raise _past_sheet(path, "the control characters in this table's text")
        if (pc.max(pc.utf8_length(text)).as_py() or 0) > SHEET_CHARACTERS:
            raise _past_sheet(path, f"a cell of more than {SHEET_CHARACTERS:,} characters")
        return list(map(as_text, text.to_pylist()))

    def write(cells: pa.Table) -> None:
        nonlocal rows
        rows += len(cells)
        require_room(path, rows - 1, len(schema))
        for batch in cells.to_batches(max(100_000 // len(schema), 1)):
            for row in zip(*map(values, batch.columns), strict=True):
                sheet.append(row)

    require_room(path, 0, len(schema))
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    try:
        sheet.append(values(pa.array(schema.names)))
        yield write
    finally:
        sheet.close()
    book.save(stream)
