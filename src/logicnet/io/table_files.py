"""Tables in files of any format, compressed or not."""

from collections.abc import Collection, Iterator
from math import inf

import pandas as pd

from logicnet.errors import InputError
from logicnet.io.arff import arff_blocks
from logicnet.io.blocks import Block, joined
from logicnet.io.cells import fold
from logicnet.io.files import JSON_FORMATS, PARQUET_FORMATS, WORKBOOK_FORMATS, PathLike, file_format
from logicnet.io.separated import separated_blocks
from logicnet.io.table import Table
from logicnet.io.table_writing import table_writer
from logicnet.io.typed_tables import json_blocks, parquet_blocks
from logicnet.io.workbooks import workbook_blocks


def read_blocks(path: PathLike, expect: Collection[str] = ()) -> Iterator[Block]:
    """Read a table by its extension; an unknown extension means separated text.

    `expect` lists column names that the caller hopes for. They pick out the header under a title, and the sheet.
    """
    extension = file_format(path)
    wanted = {fold(name) for name in expect}
    if extension in (".xls", ".ods"):
        raise InputError(f"{path}: this kind of spreadsheet is not read.", hint="Save it as .xlsx or .csv.")
    if extension in PARQUET_FORMATS:
        return parquet_blocks(path)
    if extension in JSON_FORMATS:
        return json_blocks(path)
    if extension in WORKBOOK_FORMATS:
        return workbook_blocks(path, wanted)
    if extension == ".arff":
        return arff_blocks(path)
    return separated_blocks(path, wanted)


def read_table(path: PathLike, expect: Collection[str] = (), *, most_rows: float = inf) -> Table:
    """The whole of `read_blocks`, in memory. A file of more than `most_rows` is refused as soon as that shows.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_table(pd.DataFrame({"share": ["5%", "77%"]}), f"{folder}/t.csv")
    ...     read_table(f"{folder}/t.csv").numbers("share").tolist()
    [0.05, 0.77]
    """
    return joined(_at_most(most_rows, read_blocks(path, expect), path), str(path))


def _at_most(most_rows: float, blocks: Iterator[Block], path: PathLike) -> Iterator[Block]:
    rows = 0
    for block in blocks:
        rows += len(block.lines)
        if rows > most_rows:
            raise InputError(f"{path}: has more than {most_rows:,} rows, which is the limit.")
        yield block


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table in the format of its extension, whole or not at all. No text cell can run as a formula."""
    with table_writer(path) as write:
        write(frame)
