"""One graph as two tables: a row for each node, and a row for each edge."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from logicnet.cyfa.readers.graphs import GraphData, Matrix
from logicnet.errors import InputError, listing
from logicnet.io.cells import PARTS, without_period
from logicnet.io.features import day_first, days, feature_column, kind_of, level_codes, level_counts
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.io.table_files import read_table

IDS = ("id", "node_id", "node")
LABELS = ("label", "class", "target", "category", "y")
ENDS = (("source", "target"), ("src", "dst"), ("from", "to"), ("source_id", "target_id"))
MAX_CATEGORIES = 256


def read_graph_tables(
    nodes: PathLike,
    edges: PathLike,
    schema: dict[str, Any] | None = None,
    *,
    id_column: str | None = None,
    labels: Sequence[str] = (),
    givens: Sequence[str] = (),
) -> GraphData:
    """Read a graph for training, or with the `schema` of an earlier read for prediction.

    The node table has an id, a label, perhaps a `split`, and `givens`. Its other columns are features: numbers as
    they are and dates as days, with the mean for an empty cell, and text as one 0/1 column for each common value.
    `labels` names the label column, or several, which makes `y` a matrix.
    """
    expected = (
        [schema["id"], *schema["numbers"], *schema["categories"]] if schema else [*IDS, *LABELS, *labels, "split"]
    )
    table = read_table(nodes, [*expected, id_column or "id"])
    id_column = schema["id"] if schema else id_column
    key = table.need(id_column, ", which names the nodes") if id_column else table.first(IDS) or table.columns[0]
    ids = _ids(table, key)
    given_columns = {name: table.need(name, ", which the rules read") for name in givens}
    y, parts = None, {}
    if schema is None:
        columns = [table.need(name, ", which holds the labels") for name in labels] or [_label_column(table)]
        if key in columns:
            raise InputError(f'{nodes}: "{key}" cannot hold both the ids and the labels. Name the ids with --id.')
        y = np.stack([_labels(table, column) for column in columns], axis=1)
        if split := table.find("split"):
            parts = _parts(table, split)
        taken = {key, split, *columns, *given_columns.values()}
        schema = {"id": key, "labels": columns, **_describe(table, [c for c in table.columns if c not in taken])}
    edge_index, edge_weight = _edges(edges, ids, table.source)
    given = {name: table.numbers(column, missing=False) for name, column in given_columns.items()}
    x = _features(table, schema)
    return GraphData(x, edge_index, ids.to_numpy(), y, parts, edge_weight=edge_weight, given=given, schema=schema)


def _label_column(table: Table) -> str:
    column = table.first(LABELS)
    if column is None:
        raise InputError(f'{table.source}: has no column "label". Name one of {listing(table.columns)} with --label.')
    return column


def _node_names(table: Table, column: str) -> pd.Series:
    """Whole numbers are often saved as 1.0 in one of the two files."""
    names = table.text(column)
    whole = len(names) and names.iloc[0].endswith(".0") and names.str.fullmatch(r"-?\d+\.0").all()
    return names.str.removesuffix(".0") if whole else names


def _ids(table: Table, column: str) -> pd.Index:
    ids = pd.Index(_node_names(table, column))
    if (ids == "").any():
        raise InputError(f'{table.where(int((ids == "").argmax()))}: the node has no id in column "{column}".')
    if ids.has_duplicates:
        reason = "is the id of an earlier node too. If the ids are in another column, name it with --id."
        raise table.bad_cell(int(ids.duplicated().argmax()), column, reason)
    return ids


def _labels(table: Table, column: str) -> np.ndarray:
    """Labels as text, empty where unknown. A column with gaps is often saved as 1.0, 2.0, which reads as 1, 2."""
    codes, names = table.labels(column)
    first: dict[str, str] = {}
    for code, name in enumerate(names):
        if (usual := first.setdefault(without_period(name).casefold(), name)) != name:
            reason = f'differs from "{usual}" only in letter case or a period. Spell each class one way.'
            raise table.bad_cell(int((codes == code).argmax()), column, reason)
    return np.array(names, object)[codes]


def _parts(table: Table, column: str) -> dict[str, np.ndarray]:
    cells = table.parts(column)
    return {part: mask for part in PARTS if (mask := cells == part).any()}


def _describe(table: Table, columns: list[str]) -> dict[str, Any]:
    """The mean of each column of numbers or dates, each text column's common values, and the other columns."""
    numbers, dates, categories, unused = {}, {}, {}, []
    for column in columns:
        kind = kind_of(table, column, ", or remove the column")
        if kind == "date":
            dates[column] = day_first(table, column)
        if kind in ("number", "date") and not np.isnan(values := _values(table, column, dates)).all():
            numbers[column] = float(np.nanmean(values))
            continue
        counts = level_counts(table, column).drop("", errors="ignore")
        if common := sorted(counts.index[counts > 1][:MAX_CATEGORIES]):
            categories[column] = common
        else:
            unused.append(column)
    if not numbers and not categories:
        raise InputError(f"{table.source}: has no features. Add columns of numbers, or of text values that recur.")
    return {"numbers": numbers, "dates": dates, "categories": categories, "unused": unused}


def _values(table: Table, name: str, dates: dict[str, bool | None]) -> np.ndarray:
    column = feature_column(table, name)
    return days(table, column, dates[name]) if name in dates else table.numbers(column)


def _features(table: Table, schema: dict[str, Any]) -> Matrix:
    numbers = np.empty((len(table), len(schema["numbers"])), order="F")
    for at, (name, mean) in enumerate(schema["numbers"].items()):
        numbers[:, at] = np.nan_to_num(_values(table, name, schema.get("dates", {})), nan=mean)
    pieces = []
    for name, values in schema["categories"].items():
        codes = level_codes(table, name, values)
        rows = np.flatnonzero(codes >= 0)
        pieces.append(sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(table), len(values))))
    return sparse.hstack([sparse.csr_array(numbers), *pieces], format="csr") if pieces else numbers


def _edges(path: PathLike, ids: pd.Index, nodes: str) -> tuple[np.ndarray, np.ndarray | None]:
    table = read_table(path, [name for pair in ENDS for name in pair])
    named = [found for pair in ENDS if all(found := [table.find(name) for name in pair])]
    ends = [str(name) for name in (named[0] if named else table.columns[:2])]
    if len(ends) < 2:
        raise InputError(f'{path}: needs two columns, "source" and "target", separated by commas or tabs.')
    edges = np.empty((2, len(table)), np.int64)
    for side, column in enumerate(ends):
        codes, names = pd.factorize(_node_names(table, column))
        edges[side] = ids.get_indexer(names)[codes]
    if (missing := edges < 0).any():
        row = int(missing.any(0).argmax())
        raise table.bad_cell(row, ends[int(missing[:, row].argmax())], f"is not the id of a node in {nodes}.")
    if not named and any(name in ids or re.fullmatch(r"\d+", name) for name in ends):
        # The file has no header, so what was taken for one is the first edge.
        if absent := [name for name in ends if name not in ids]:
            raise InputError(
                f'{path}, line {table.frame.index[0] - 1}: "{absent[0]}" is not the id of a node in {nodes}.'
            )
        if len(table.columns) > 2:
            raise InputError(f'{path}: has over two columns and no header. Add one, such as "source,target,weight".')
        return np.column_stack([ids.get_indexer(ends), edges]), None
    if (weight := table.find("weight")) is None:
        return edges, None
    weights = table.numbers(weight, missing=False)
    if (weights < 0).any():
        raise table.bad_cell(int((weights < 0).argmax()), weight, "is negative. A weight is 0 or more.")
    return edges, weights
