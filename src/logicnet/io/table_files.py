"""Tables in files of any format, compressed or not."""

from collections.abc import Collection, Iterator

import pandas as pd

from logicnet.errors import InputError
from logicnet.io.arff import arff_blocks
from logicnet.io.blocks import Block, joined
from logicnet.io.cells import fold
from logicnet.io.files import JSON_FORMATS, PARQUET_FORMATS, WORKBOOK_FORMATS, PathLike, file_format
from logicnet.io.table import Table
from logicnet.io.table_nested import from_frame, json_blocks, parquet_blocks
from logicnet.io.table_sheets import separated_blocks, workbook_blocks
from logicnet.io.table_writing import table_writer

__all__ = ["from_frame", "read_blocks", "read_table", "table_writer", "write_table"]


def read_blocks(path: PathLike, expect: Collection[str] = ()) -> Iterator[Block]:
    """Read a table by its extension; an unknown extension means separated text.

    `expect` lists column names that the caller hopes for. They pick out the header under a title, and the sheet.
    """
    extension, wanted = file_format(path), {fold(name) for name in expect}
    if extension in (".xls", ".ods"):
        raise InputError(f"{path}: this kind of spreadsheet is not read. Save it as .xlsx or .csv.")
    if extension in PARQUET_FORMATS:
        return parquet_blocks(path)
    if extension in JSON_FORMATS:
        return json_blocks(path)
    if extension in WORKBOOK_FORMATS:
        return workbook_blocks(path, wanted)
    return arff_blocks(path) if extension == ".arff" else separated_blocks(path, wanted)


def read_table(path: PathLike, expect: Collection[str] = ()) -> Table:
    """The whole of `read_blocks`, in memory."""
    return joined(read_blocks(path, expect), str(path))


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table in the format of its extension, whole or not at all. No text cell can run as a formula."""
    with table_writer(path) as write:
        write(frame)
