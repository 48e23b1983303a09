"""Cells that hold lists: "cat; dog", "['cat', 'dog']", or an array of JSON or Parquet."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from logicnet.io.cells import label_text, tidy
from logicnet.io.table import Table
from logicnet.io.typed_tables import EMPTY_LIST

SEPARATORS = (";", "|", "\n", ",")  # a comma comes last, since names have commas of their own
ARRAY = "[]"  # in place of a separator: the cells are arrays
# An item of an array as JSON, Python, NumPy or PostgreSQL prints it.
_ITEM = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|([^,\s][^,]*+)""")
# A cell as text, or the items of an array that the format itself holds. None is a gap.
ListCell = str | tuple[str, ...] | None


def list_columns(table: Table, name: str) -> list[str]:
    """The column of that name, and those into which its arrays were spread."""
    spread = re.compile(rf"{re.escape(name)}\[\d*\]", re.IGNORECASE)
    whole = table.find(name)
    return [column for column in table.columns if column == whole or spread.fullmatch(column)]


def list_cells(table: Table, name: str) -> tuple[np.ndarray, list[ListCell]]:
    """Each row's position among the distinct cells of a column of lists, and those cells."""
    columns = list_columns(table, name) or [table.need(name, " with the targets")]
    texts = {column: table.text(column).tolist() for column in columns}
    empty = texts.pop(next((column for column in columns if column.endswith(EMPTY_LIST)), ""), [""] * len(table))
    whole = texts.pop(table.find(name) or "", [""] * len(table))
    cells: list[ListCell] = []
    for text, is_empty, *items in zip(whole, empty, *texts.values(), strict=True):
        if is_empty or any(items):
            cells.append(tuple(label_text(item) for item in items if item))
        else:
            cells.append(None if text.lower() in table.missing else text)
    positions = {cell: position for position, cell in enumerate(dict.fromkeys(cells))}
    return np.array([positions[cell] for cell in cells], np.int64), list(positions)


def is_array(cell: ListCell) -> bool:
    """Whether the cell is an array, or the text of one."""
    return isinstance(cell, tuple) or (cell is not None and cell[0] + cell[-1] in ("[]", "{}"))


def split_cell(cell: str | tuple[str, ...], separator: str | None) -> list[str]:
    """The items of a cell. With no `separator`, one that is no array is a single item.

    >>> split_cell("cat; dog;", ";"), split_cell("['cat', 'dog']", None), split_cell("Pots, Pans", ";")
    (['cat', 'dog'], ['cat', 'dog'], ['Pots, Pans'])
    """
    if isinstance(cell, tuple):
        return list(cell)
    if is_array(cell):
        items = [_unquoted(match) for match in _ITEM.finditer(cell[1:-1])]
    else:
        items = cell.split(separator) if separator else [cell]
    return [tidy(item) for item in items if item.strip()]


def _unquoted(item: re.Match[str]) -> str:
    if item[1] is not None:
        try:
            return str(json.loads(item[0]))
        except ValueError:
            return item[1]
    return re.sub(r"\\(.)", r"\1", item[2]) if item[2] is not None else item[3]


def known_items(cell: str | tuple[str, ...], is_known: Callable[[str], bool]) -> list[str]:
    """The items of a cell, by the way of splitting it that gives known names. If none does, by the likeliest."""
    if isinstance(cell, str) and is_known(cell):
        return [cell]
    ways = [split_cell(cell, mark) for mark in (*SEPARATORS, " ") if mark in cell] or [split_cell(cell, None)]
    return next((items for items in ways if all(map(is_known, items))), ways[0])


def list_separator(cells: Sequence[ListCell]) -> str | None:
    """What separates the items of these distinct cells, `ARRAY`, or None if each cell seems to be one name.

    Names such as "Pots, Pans" have separators too. In lists, the same items come back in other cells.

    >>> list_separator(["a", "a, b", "b"]), list_separator(["Pots, Pans", "Kites"])
    (',', None)
    """
    filled = [cell for cell in cells if cell is not None]
    texts = [cell for cell in filled if isinstance(cell, str)]
    if len(texts) < len(filled) or (texts and all(map(is_array, texts))):
        return ARRAY
    for mark in SEPARATORS:
        lists = [set(split_cell(text, mark)) for text in texts]
        counts = Counter(item for items in lists for item in items)
        recurring = [counts[item] > 1 for items in lists if len(items) > 1 for item in items]
        if recurring and np.mean(recurring) > (0.7 if mark == "," else 0.3):
            return mark
    return None


def joined_items(items: Sequence[str], separator: str) -> str:
    """A cell that `split_cell` reads as these items. An empty cell is unknown, so no items are "[]"."""
    if separator == ARRAY or not items:
        return json.dumps(list(items), ensure_ascii=False)
    return separator.join(items)


def text_columns(table: Table) -> list[str]:
    """The names under which `list_cells` may find lists."""
    names = (re.sub(r"\[\d*\]$", "", column) for column in table.columns if table.frame[column].dtype.kind != "f")
    return list(dict.fromkeys(names))
