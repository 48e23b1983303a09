"""Folders in the TU Dortmund format: NAME_A.txt, NAME_graph_indicator.txt and their optional companions.

torch-geometric's reader is not used: it numbers node types and classes afresh for each folder, so a model would
misread a second folder, and it cannot name the line of a fault.
"""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from logicnet.cyfa.readers.graphs import GraphData
from logicnet.cyfa.readers.schemas import TuSchema
from logicnet.errors import InputError, Option, listing
from logicnet.io.files import COMPRESSED, PathLike, read_like
from logicnet.io.lines import text_blocks

_SEPARATORS_TO_SPACES = str.maketrans(",;", "  ")
_COMPRESSION = "|".join(map(re.escape, COMPRESSED))
_FILE_NAME = re.compile(rf"(?P<name>.+?)_(?P<role>a|folds|(?:graph|node|edge)_[a-z]+)\.txt(?:{_COMPRESSION})?")


def _parse(text: str, dtype: type, width: int | None) -> np.ndarray | None:
    """Lines of numbers between spaces, or None if any is amiss. A whole number may be spelled 1.0 or 1e+00."""
    try:
        values = np.loadtxt(io.StringIO(text), comments=None, ndmin=2)
    except ValueError:
        return None
    if width not in (None, values.shape[1]) or not np.isfinite(values).all():
        return None
    if dtype is np.int64 and not ((values == values.round()) & (np.abs(values) < 2**53)).all():
        return None
    return values.astype(dtype, copy=False)


@dataclass(frozen=True)
class _TuFile:
    """One file of a folder, with a line for each node, edge or graph."""

    path: PathLike

    def _text(self) -> str:
        """The file without quotation marks and comments, and with its lines where they were."""
        text = "\n".join(re.sub(r"(?m)^# .*", "", block.replace('"', "")) for _, block in text_blocks(self.path))
        if ";" in text or "\t" in text:
            # Between semicolons or tabs, a comma inside a number is its decimal mark.
            return re.sub(r"(?<=\d),(?=\d)", ".", text)
        return text

    def _lines(self) -> list[tuple[int, str]]:
        """The lines that hold something, each with its number."""
        lines = enumerate(self._text().split("\n"), 1)
        return [(number, line.strip()) for number, line in lines if line.translate(_SEPARATORS_TO_SPACES).strip()]

    def fault(self, row: int, reason: str) -> InputError:
        """The error for one row of the file's values."""
        number, _ = self._lines()[row]
        return InputError(f"{self.path}, line {number}: {reason}")

    def _require_rows(self, values: np.ndarray, rows: int | None, what: str) -> None:
        if rows is not None and len(values) != rows:
            raise InputError(f"{self.path}: has {len(values)} lines, and needs one for each of the {rows} {what}.")

    def labels(self, graphs: int) -> np.ndarray:
        """One label a graph: integers if all are, else text."""
        labels = np.array([line for _, line in self._lines()], str)
        self._require_rows(labels, graphs, "graphs")
        integers = _parse("\n".join(labels), np.int64, 1)
        return labels if integers is None else integers[:, 0]

    def numbers(self, dtype: type, width: int | None = None, rows: int | None = None, what: str = "") -> np.ndarray:
        """The values [lines, width]. With `rows`, the file must have a line for each of that many `what`."""
        text = self._text().translate(_SEPARATORS_TO_SPACES)
        values = _parse(text, dtype, width) if text.strip() else np.zeros((0, width or 1), dtype)
        if values is None:
            raise self._first_fault(dtype, width)
        self._require_rows(values, rows, what)
        return values

    def _first_fault(self, dtype: type, width: int | None) -> InputError:
        """The first line that does not parse. It is found by halving, so that a long file is refused quickly."""
        lines = [line for _, line in self._lines()]
        width = width or len(lines[0].translate(_SEPARATORS_TO_SPACES).split())
        low = 0
        high = len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            if _parse("\n".join(lines[low:middle]).translate(_SEPARATORS_TO_SPACES), dtype, width) is None:
                high = middle
            else:
                low = middle
        kind = "whole number" if dtype is np.int64 else "finite number"
        if width > 1:
            kind += "s"
        return self.fault(low, f'should hold {width} {kind}, and holds "{lines[low][:60]}".')


def _files(folder: PathLike) -> dict[str, _TuFile]:
    """The folder's files by role: "a", "graph_indicator" and so on. A torch-geometric cache keeps them under raw/."""
    by_data_set: dict[str, dict[str, _TuFile]] = {}
    for path in sorted([*Path(folder).glob("[!.]*"), *Path(folder).glob("raw/[!.]*")]):
        if match := _FILE_NAME.fullmatch(path.name.lower()):
            by_data_set.setdefault(match["name"], {}).setdefault(match["role"], _TuFile(read_like(path, folder)))
    names = sorted(name for name, files in by_data_set.items() if "a" in files)
    if len(names) > 1:
        raise InputError(f"{folder}: holds several data sets, {listing(names)}.", hint="Give each its own folder.")
    if not names or "graph_indicator" not in by_data_set[names[0]]:
        raise InputError(f"{folder}: is not a TU folder, which holds NAME_A.txt and NAME_graph_indicator.txt.")
    return by_data_set[names[0]]


def read_tu(path: PathLike, schema: TuSchema | None = None, fold: int | None = None) -> GraphData:
    """Read a folder of graphs. Node types become 0/1 columns, in the order of `schema` if an earlier read gave one.

    With `fold`, NAME_folds.txt splits the graphs: that fold tests, the next validates, and the others train.
    """
    files = _files(path)
    graph_numbers = files["graph_indicator"].numbers(np.int64, 1)[:, 0]
    if not len(graph_numbers):
        raise InputError(f"{files['graph_indicator'].path}: is empty.")
    ids, graph_of_node = np.unique(graph_numbers, return_inverse=True)
    edges = _edges(files["a"], graph_numbers)
    x, found = _node_features(files, len(graph_numbers), schema)
    if schema is not None and found != schema:
        raise InputError(
            f"{path}: has {len(found.types)} columns of node labels and {found.attributes} of node attributes. "
            f"The model was fitted on {len(schema.types)} and {schema.attributes}."
        )
    edge_attr = None
    if "edge_labels" in files:
        edge_attr = files["edge_labels"].numbers(np.int64, None, len(edges), "edges")
    y = None
    if "graph_labels" in files:
        y = files["graph_labels"].labels(len(ids))
    order = np.argsort(graph_of_node, kind="stable")  # each graph's nodes must stand together
    return GraphData(
        x=x[order],
        edge_index=np.argsort(order)[edges.T],
        ids=ids,
        schema=found,
        y=y,
        parts={} if fold is None else _parts(path, files, len(ids), fold),
        starts=np.concatenate([[0], np.cumsum(np.bincount(graph_of_node))]),
        edge_attr=edge_attr,
    )


def _edges(file: _TuFile, graph_numbers: np.ndarray) -> np.ndarray:
    """Pairs [edges, 2] of nodes, counted from 0."""
    nodes = len(graph_numbers)
    edges = file.numbers(np.int64, 2) - 1
    if not len(edges) and len(np.unique(graph_numbers)) < nodes:  # graphs of one node each need no edge
        raise InputError(f"{file.path}: has no edges.")
    outside = (edges < 0) | (edges >= nodes)
    if outside.any():
        row = int(outside.any(1).argmax())
        raise file.fault(row, f"there is no node {edges[outside][0] + 1}. The nodes are 1 to {nodes}.")
    across = graph_numbers[edges[:, 0]] != graph_numbers[edges[:, 1]]
    if across.any():
        row = int(across.argmax())
        first, second = graph_numbers[edges[row]]
        raise file.fault(row, f"the edge joins two graphs, {first} and {second}.")
    return edges


def _node_features(files: dict[str, _TuFile], nodes: int, schema: TuSchema | None) -> tuple[sparse.csr_array, TuSchema]:
    pieces = []
    attributes = 0
    if "node_attributes" in files:
        pieces.append(sparse.csr_array(files["node_attributes"].numbers(np.float64, None, nodes, "nodes")))
        attributes = pieces[0].shape[1]
    types = []
    if "node_labels" in files:
        for index, values in enumerate(files["node_labels"].numbers(np.int64, None, nodes, "nodes").T):
            if schema is not None and index < len(schema.types):
                known = np.array(schema.types[index])
            else:
                known = np.unique(values)
            pieces.append(_one_hot(values, known))
            types.append(known.tolist())
    if not pieces:
        pieces.append(sparse.csr_array(np.ones((nodes, 1))))
    x = sparse.hstack(pieces, format="csr")
    x.eliminate_zeros()
    return x, TuSchema(types, attributes)


def _one_hot(values: np.ndarray, known: np.ndarray) -> sparse.csr_array:
    """[values, known], for `known` in rising order. The row of any other value is all zeros."""
    columns = np.minimum(np.searchsorted(known, values), len(known) - 1)
    matches = (known[columns] == values).astype(np.float64)
    return sparse.csr_array((matches, columns, np.arange(len(values) + 1)), shape=(len(values), len(known)))


def _parts(path: PathLike, files: dict[str, _TuFile], graphs: int, fold: int) -> dict[str, np.ndarray]:
    if "folds" not in files:
        raise InputError(
            f"{path}: has no NAME_folds.txt, which ", Option("fold"), " needs: a fold number for each graph."
        )
    folds = files["folds"].numbers(np.int64, 1, graphs, "graphs")[:, 0]
    known = np.unique(folds).tolist()
    if fold not in known or len(known) < 3:
        raise InputError(f"{files['folds'].path}: needs fold {fold} and two more; its folds are {listing(known, 12)}.")
    next_fold = known[(known.index(fold) + 1) % len(known)]
    test = folds == fold
    validation = folds == next_fold
    return {"train": ~test & ~validation, "val": validation, "test": test}
