"""Finding the column of lists or paths that holds a table's labels, and the labels that such a column names."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from logicnet.automl.drafts.column_types import is_path
from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.cells import label_text
from logicnet.io.list_cells import (
    ARRAY,
    SEPARATORS,
    ListCell,
    is_array,
    list_cells,
    list_columns,
    list_separator,
    split_cell,
    text_columns,
)
from logicnet.io.table import Table
from logicnet.io.target_format import LabelList
from logicnet.io.taxonomies import STEP, TaxonomyFile, path_steps
from logicnet.language.taxonomy import Taxonomy
from logicnet.models.list_targets import ListReader

SAMPLED_ROWS = 5_000  # show which column names the labels, and how it spells them


def labels_in(tables: Sequence[Table], name: str) -> tuple[TaxonomyFile, bool]:
    """The labels that a column names, with each step of a path under the one before it.

    Returns:
        Those labels, and whether every row has one path that ends at a leaf.
    """
    columns = [(table, *list_cells(table, name)) for table in tables if list_columns(table, name)]
    separator = list_separator(list(dict.fromkeys(cell for _, _, cells in columns for cell in cells)))
    rows = []  # the items of each distinct cell, with the file and the line of its first row
    for table, positions, cells in columns:
        lines = table.frame.index[np.unique(positions, return_index=True)[1]]
        for cell, line in zip(cells, lines, strict=True):
            if cell is not None:
                rows.append((split_cell(cell, separator), table, line))
    has_paths = any(is_path(item) for items, _, _ in rows for item in items)
    found = TaxonomyFile(tables[0].source)
    ends = set()
    for items, table, line in rows:
        found.source, found.unit = table.source, table.unit
        for item in items:
            steps = path_steps(item) if has_paths else [label_text(item)]
            ends.add(found.add_path(steps, line))
    if not found.labels:
        raise InputError(f'{tables[0].source}: column "{name}" names no label.')
    found.labels = dict.fromkeys(sorted(found.labels))
    ends_at_leaves = ends.isdisjoint(parent for _, parent in found.edges)
    return found, has_paths and ends_at_leaves and all(len(items) == 1 for items, _, _ in rows)


def _sample(table: Table, name: str) -> list[str | tuple[str, ...]]:
    some = table.take(np.arange(0, len(table), max(len(table) // SAMPLED_ROWS, 1)))
    return [cell for cell in list_cells(some, name)[1] if cell is not None]


def share_named(table: Table, name: str, reader: ListReader) -> float:
    """The share of a column's distinct items that are labels."""
    items = {item for cell in _sample(table, name)[:200] for item in reader.items(cell)}
    return sum(bool(reader.find(item)) for item in items) / max(len(items), 1)


def find_list(table: Table, taxonomy: Taxonomy, aliases: dict[str, str]) -> str | None:
    """The one column whose cells name these labels, if there is one.

    A column of numbers is never taken unasked: any small whole number is the id of some category.
    """
    reader = ListReader(LabelList("", taxonomy.labels, taxonomy.parents, aliases=aliases))
    names = [name for name in text_columns(table) if not name.startswith(("p_", "true_"))]
    names = [name for name in names if not (column := table.find(name)) or table.parse(column, lenient=True)[1].any()]
    names = [name for name in names if share_named(table, name, reader) >= 0.5]
    if len(names) > 1:
        hint = Message("Choose one, as in ", Option("target", names[0]), ".")
        raise InputError(f"{table.source}: the columns {listing(names)} all name labels of the rules.", hint=hint)
    return names[0] if names else None


def label_list(table: Table, name: str, taxonomy: Taxonomy, aliases: dict[str, str]) -> LabelList:
    """How to read a column as the labels of a taxonomy, and how to write answers in the same way."""
    parents = taxonomy.parents if any(taxonomy.parents) else []
    found = LabelList(table.find(name) or name, taxonomy.labels, parents, taxonomy.single_path, aliases)
    reader = ListReader(found)
    cells = _sample(table, name)
    items = [item for cell in cells for item in reader.items(cell)]
    labels = set(taxonomy.labels)
    by_alias = [alias for alias in map(label_text, items) if alias in aliases and alias not in labels]
    written = []
    if len(by_alias) > len(items) / 2:
        alike = {label: alias for alias, label in aliases.items() if alias.isdecimal() == by_alias[0].isdecimal()}
        written = [alike.get(label, label) for label in taxonomy.labels]
    elif sum(len(reader.find(item)) > 1 for item in items) > len(items) / 2:
        written = _paths(taxonomy, STEP if any(map(is_path, items)) else "/")
    return msgspec.structs.replace(found, written=written, separator=_separator(cells, reader))


def names_one_leaf(table: Table, found: LabelList) -> bool:
    """Whether each of a sample of the column's cells names one label, which has no children."""
    reader = ListReader(found)
    inner = {parent for parents in found.parents for parent in parents}
    paths = [[reader.find(item) for item in reader.items(cell)] for cell in _sample(table, found.column)]
    return bool(paths) and all(len(each) == 1 and each[0] and each[0][-1] not in inner for each in paths)


def _paths(taxonomy: Taxonomy, step: str) -> list[str]:
    """For each label, the path to it through first parents."""
    paths = list(taxonomy.labels)
    for label in sorted(range(len(paths)), key=taxonomy.depths.__getitem__):
        if parents := taxonomy.parents[label]:
            paths[label] = paths[parents[0]] + step + paths[label]
    return paths


def _separator(cells: Sequence[ListCell], reader: ListReader) -> str:
    """The separator that the cells use most, with the space that follows it."""
    if any(map(is_array, cells)):
        return ARRAY
    lists = [cell for cell in cells if isinstance(cell, str) and len(reader.items(cell)) > 1]
    for mark in SEPARATORS:
        if marks := Counter(found for cell in lists for found in re.findall(rf"{re.escape(mark)} ?", cell)):
            return marks.most_common(1)[0][0]
    return "; "
