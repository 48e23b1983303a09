"""One graph as two tables: a row for each node, and a row for each edge."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from logicnet.cyfa.readers.graphs import GraphData, Matrix
from logicnet.cyfa.readers.labels import read_labels
from logicnet.cyfa.readers.schemas import NodeTableSchema
from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.cells import PARTS
from logicnet.io.features import day_first, kind_of, level_codes, level_counts, numbers_or_days, recurring_levels
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.language.layout import Layout

# The usual headings, in the order in which they are looked for.
ID_HEADINGS = ("id", "node_id", "node")
LABEL_HEADINGS = ("label", "class", "target", "category", "y")
END_HEADINGS = (("source", "target"), ("src", "dst"), ("from", "to"), ("source_id", "target_id"))
MAX_CATEGORIES = 256


def read_graph_tables(
    nodes: PathLike,
    edges: PathLike,
    schema: NodeTableSchema | None = None,
    *,
    id_column: str | None = None,
    label: str | None = None,
    layout: Layout | None = None,
    na: str | None = None,
) -> GraphData:
    """Read a graph for training, or with the `schema` of an earlier read for prediction.

    The node table has an id, a label, perhaps a `split`, and the givens of `layout`. Its other columns are features:
    numbers as they are and dates as days, with the mean for an empty cell, and text as one 0/1 column for each common
    value. `y` has a column for `label`, or else for each output of `layout`. `na` is as in `read_labels`.
    """
    label_names = []
    if label:
        label_names = [label]
    elif layout is not None:
        label_names = [output.name for output in layout.outputs]
    if schema is None:
        expected = [*ID_HEADINGS, *LABEL_HEADINGS, *label_names, "split"]
    else:
        expected = [schema.id, *schema.numbers, *schema.categories]
        id_column = schema.id
    table = read_table(nodes, [*expected, id_column or "id"])
    if id_column:
        id_column = table.need(id_column, ", which names the nodes")
    else:
        id_column = table.first(ID_HEADINGS) or table.columns[0]
    ids = _ids(table, id_column)
    given, given_columns = _givens(table, layout)

    y = None
    parts = {}
    notes: list[Message] = []
    if schema is None:
        label_columns = _label_columns(table, label_names, id_column)
        y, notes = _labels(table, label_columns, layout, na)
        split_column = table.find("split")
        if split_column:
            parts = _parts(table, split_column)
        taken = {id_column, split_column, *label_columns, *given_columns}
        schema = _describe(table, id_column, label_columns, [name for name in table.columns if name not in taken])
        if not schema.numbers and not schema.categories:
            notes.append(Message("The nodes have no features, so the edges alone decide."))
        if schema.unused:
            notes.append(Message(f"Not used as features, since no value recurs: {listing(schema.unused)}."))

    edge_index, edge_weight = _edges(read_table(edges, [name for pair in END_HEADINGS for name in pair]), ids, table)
    return GraphData(
        x=_features(table, schema),
        edge_index=edge_index,
        ids=ids.to_numpy(),
        schema=schema,
        y=y,
        parts=parts,
        edge_weight=edge_weight,
        given=given,
        notes=notes,
    )


def _givens(table: Table, layout: Layout | None) -> tuple[dict[str, Any], list[str]]:
    """The givens of the rules, encoded, and the columns that they came from."""
    if layout is None:
        return {}, []
    from logicnet.models.declared_columns import entry_names, need_column
    from logicnet.models.table_givens import read_givens  # loads torch

    names = [name for declaration in layout.of_kind("given") for name in entry_names(declaration)]
    return read_givens(table, layout), [need_column(table, name, ", which the rules read") for name in names]


def _node_names(table: Table, column: str) -> pd.Series:
    """A column of ids. Whole numbers are often saved as 1.0 in one of the two files."""
    names = table.text(column)
    if len(names) and names.iloc[0].endswith(".0") and names.str.fullmatch(r"-?\d+\.0").all():
        return names.str.removesuffix(".0")
    return names


def _ids(table: Table, column: str) -> pd.Index:
    ids = pd.Index(_node_names(table, column))
    empty = ids == ""
    if empty.any():
        raise InputError(f'{table.where(int(empty.argmax()))}: the node has no id in column "{column}".')
    if ids.has_duplicates:
        repeated = table.bad_cell(int(ids.duplicated().argmax()), column, "is the id of an earlier node too.")
        hint = Message("If the ids are in another column, name it with ", Option("id"), ".")
        raise InputError(repeated.cause, hint=hint)
    return ids


def _label_columns(table: Table, names: list[str], id_column: str) -> list[str]:
    columns = [table.need(name, ", which holds the labels") for name in names]
    if not columns:
        usual = table.first(LABEL_HEADINGS)
        if usual is None:
            hint = Message(f"Name one of {listing(table.columns)} with ", Option("label"), ".")
            raise InputError(f'{table.source}: has no column "label".', hint=hint)
        columns = [usual]
    if id_column in columns:
        hint = Message("Name the ids with ", Option("id"), ".")
        raise InputError(f'{table.source}: "{id_column}" cannot hold both the ids and the labels.', hint=hint)
    return columns


def _labels(
    table: Table, columns: list[str], layout: Layout | None, na: str | None
) -> tuple[np.ndarray, list[Message]]:
    """Labels [nodes, columns], and notes on how they were read. Under rules, column i holds output i."""
    labels = []
    notes = []
    for index, column in enumerate(columns):
        declared = None
        if layout is not None:
            declared = [str(value) for value in layout.outputs[index].values]
        cells, some_notes = read_labels(table, column, declared, na)
        labels.append(cells)
        notes += some_notes
    return np.stack(labels, axis=1), notes


def _parts(table: Table, column: str) -> dict[str, np.ndarray]:
    cells = table.parts(column)
    masks = {part: cells == part for part in PARTS}
    return {part: mask for part, mask in masks.items() if mask.any()}


def _describe(table: Table, id_column: str, label_columns: list[str], columns: list[str]) -> NodeTableSchema:
    """Decide how each of `columns` becomes features."""
    numbers = {}
    dates = {}
    categories = {}
    unused = []
    for column in columns:
        kind = kind_of(table, column, ", or remove the column")
        if kind == "date":
            dates[column] = day_first(table, column)
        if kind in ("number", "date"):
            values = _values(table, column, dates)
            if not np.isnan(values).all():
                numbers[column] = float(np.nanmean(values))
                continue
        counts = level_counts(table, column).drop("", errors="ignore")
        common = recurring_levels(counts, MAX_CATEGORIES)
        if common:
            categories[column] = common
        else:
            unused.append(column)
    return NodeTableSchema(
        id=id_column, labels=label_columns, numbers=numbers, dates=dates, categories=categories, unused=unused
    )


def _values(table: Table, name: str, dates: dict[str, bool | None]) -> np.ndarray:
    return numbers_or_days(table, name, name in dates, dates.get(name))


def _features(table: Table, schema: NodeTableSchema) -> Matrix | None:
    if not schema.numbers and not schema.categories:
        return None
    numbers = np.empty((len(table), len(schema.numbers)), order="F")
    for index, (name, mean) in enumerate(schema.numbers.items()):
        numbers[:, index] = np.nan_to_num(_values(table, name, schema.dates), nan=mean)
    if not schema.categories:
        return numbers
    pieces = [sparse.csr_array(numbers)]
    for name, levels in schema.categories.items():
        codes = level_codes(table, name, levels)
        rows = np.flatnonzero(codes >= 0)
        pieces.append(sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(table), len(levels))))
    return sparse.hstack(pieces, format="csr")


def _named_ends(table: Table) -> list[str] | None:
    """The columns of an edge's two ends, if they have usual headings."""
    for source_heading, target_heading in END_HEADINGS:
        source = table.find(source_heading)
        target = table.find(target_heading)
        if source and target:
            return [source, target]
    return None


def _edges(table: Table, ids: pd.Index, nodes: Table) -> tuple[np.ndarray, np.ndarray | None]:
    """The edges [2, edges] as positions among `ids`, and their weights if the table has any."""
    named = _named_ends(table)
    ends = named or table.columns[:2]
    if len(ends) < 2:
        raise InputError(f'{table.source}: needs two columns, "source" and "target", separated by commas or tabs.')
    edges = np.empty((2, len(table)), np.int64)
    for side, column in enumerate(ends):
        codes, names = pd.factorize(_node_names(table, column))
        edges[side] = ids.get_indexer(names)[codes]
    unknown = edges < 0
    if unknown.any():
        row = int(unknown.any(0).argmax())
        column = ends[int(unknown[:, row].argmax())]
        raise table.bad_cell(row, column, f"is not the id of a node in {nodes.source}.")
    if not named and any(name in ids or name.isdecimal() for name in ends):
        return np.column_stack([_edge_in_header(table, ids, nodes), edges]), None

    weight_column = table.find("weight")
    if weight_column is None:
        return edges, None
    weights = table.numbers(weight_column, missing=False)
    if (weights < 0).any():
        raise table.bad_cell(int((weights < 0).argmax()), weight_column, "is negative. A weight is 0 or more.")
    return edges, weights


def _edge_in_header(table: Table, ids: pd.Index, nodes: Table) -> np.ndarray:
    """The first edge of a file that has no header, which was taken for one."""
    ends = table.columns[:2]
    for name in ends:
        if name not in ids:
            line = table.frame.index[0] - 1
            raise InputError(f'{table.source}, line {line}: "{name}" is not the id of a node in {nodes.source}.')
    if len(table.columns) > 2:
        raise InputError(
            f"{table.source}: has over two columns and no header.", hint='Add one, such as "source,target,weight".'
        )
    return ids.get_indexer(ends)
