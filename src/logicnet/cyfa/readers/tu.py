"""Folders in the TU Dortmund format: NAME_A.txt, NAME_graph_indicator.txt and their optional companions.

torch-geometric's reader is not used: it numbers node types and classes afresh for each folder, so a model would
misread a second folder, and it cannot name the line of a fault.
"""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from logicnet.cyfa.readers.graphs import GraphData
from logicnet.errors import InputError, listing
from logicnet.io.files import COMPRESSED, PathLike
from logicnet.io.lines import text_blocks

_SEPARATORS = str.maketrans(",;", "  ")


def _parse(text: str, dtype: type, width: int | None) -> np.ndarray | None:
    """Lines of numbers between spaces, or None if any is amiss. A whole number may be spelled 1.0 or 1e+00."""
    try:
        values = np.loadtxt(io.StringIO(text), comments=None, ndmin=2)
    except ValueError:
        return None
    sound = np.isfinite(values) if dtype is np.float64 else (values == values.round()) & (np.abs(values) < 2**53)
    return values.astype(dtype, copy=False) if sound.all() and width in (None, values.shape[1]) else None


@dataclass(frozen=True)
class _File:
    path: Path

    def _text(self) -> str:
        """The file without quotation marks and comments, and with its lines where they were."""
        text = "\n".join(re.sub(r"(?m)^# .*", "", block.replace('"', "")) for _, block in text_blocks(self.path))
        # Between semicolons or tabs, a comma inside a number is its decimal mark.
        return re.sub(r"(?<=\d),(?=\d)", ".", text) if ";" in text or "\t" in text else text

    def _lines(self) -> list[tuple[int, str]]:
        lines = enumerate(self._text().split("\n"), 1)
        return [(number, line.strip()) for number, line in lines if line.translate(_SEPARATORS).strip()]

    def fault(self, row: int, reason: str) -> InputError:
        return InputError(f"{self.path}, line {self._lines()[row][0]}: {reason}")

    def _counted(self, values: np.ndarray, rows: int | None, what: str) -> np.ndarray:
        if rows is not None and len(values) != rows:
            raise InputError(f"{self.path}: has {len(values)} lines, and needs one for each of the {rows} {what}.")
        return values

    def labels(self, rows: int) -> np.ndarray:
        """One label a graph: integers if all are, else text."""
        labels = self._counted(np.array([line for _, line in self._lines()], str), rows, "graphs")
        whole = _parse("\n".join(labels), np.int64, 1)
        return labels if whole is None else whole[:, 0]

    def numbers(self, dtype: type, width: int | None = None, rows: int | None = None, what: str = "") -> np.ndarray:
        """[lines, width]. A fault is found by halving, so that a long file is refused quickly."""
        text = self._text().translate(_SEPARATORS)
        if not text.strip():
            return self._counted(np.zeros((0, width or 1), dtype), rows, what)
        if (values := _parse(text, dtype, width)) is not None:
            return self._counted(values, rows, what)
        lines = [line for _, line in self._lines()]
        width = width or len(lines[0].translate(_SEPARATORS).split())
        good, bad = 0, len(lines)
        while bad - good > 1:
            middle = (good + bad) // 2
            sound = _parse("\n".join(lines[good:middle]).translate(_SEPARATORS), dtype, width) is not None
            good, bad = (middle, bad) if sound else (good, middle)
        kind = "whole number" if dtype is np.int64 else "finite number"
        raise self.fault(good, f'should hold {width} {kind}{"s" * (width > 1)}, and holds "{lines[good][:60]}".')


def _files(folder: Path) -> dict[str, _File]:
    """The folder's files by role: "a", "graph_indicator" and so on. A torch-geometric cache keeps them under raw/."""
    pattern = rf"(.+?)_(a|folds|(?:graph|node|edge)_[a-z]+)\.txt(?:{'|'.join(map(re.escape, COMPRESSED))})?"
    paths = sorted([*folder.glob("[!.]*"), *folder.glob("raw/[!.]*")])
    found = [(match[1], match[2], path) for path in paths if (match := re.fullmatch(pattern, path.name.lower()))]
    names = sorted({name for name, role, _ in found if role == "a"})
    if len(names) > 1:
        raise InputError(f"{folder}: holds several data sets, {listing(names)}. Give each its own folder.")
    files = {role: _File(path) for name, role, path in reversed(found) if name in names}
    if not {"a", "graph_indicator"} <= files.keys():
        raise InputError(f"{folder}: is not a TU folder, which holds NAME_A.txt and NAME_graph_indicator.txt.")
    return files


def read_tu(path: PathLike, schema: dict[str, Any] | None = None, fold: int | None = None) -> GraphData:
    """Read a folder of graphs. Node types become 0/1 columns, in the order of `schema` if an earlier read gave one.

    With `fold`, NAME_folds.txt splits the graphs: that fold tests, the next validates, and the others train.
    """
    files = _files(Path(path))
    owner = files["graph_indicator"].numbers(np.int64, 1)[:, 0]
    nodes = len(owner)
    if not nodes:
        raise InputError(f"{files['graph_indicator'].path}: is empty.")
    ids, owner = np.unique(owner, return_inverse=True)
    edges = files["a"].numbers(np.int64, 2) - 1
    if (outside := (edges < 0) | (edges >= nodes)).any():
        row = int(outside.any(1).argmax())
        raise files["a"].fault(row, f"there is no node {edges[outside][0] + 1}. The nodes are 1 to {nodes}.")
    if (across := owner[edges[:, 0]] != owner[edges[:, 1]]).any():
        first, second = ids[owner[edges[across.argmax()]]]
        raise files["a"].fault(int(across.argmax()), f"the edge joins two graphs, {first} and {second}.")
    x, found = _node_features(files, nodes, schema)
    if schema is not None and found != {key: schema.get(key) for key in found}:
        raise InputError(
            f"{path}: has {len(found['types'])} columns of node labels and {found['attributes']} of node attributes. "
            f"The model was fitted on {len(schema['types'])} and {schema['attributes']}."
        )
    order = np.argsort(owner, kind="stable")
    edge_attr = files["edge_labels"].numbers(np.int64, None, len(edges), "edges") if "edge_labels" in files else None
    return GraphData(
        x[order],
        np.argsort(order)[edges.T],
        ids,
        files["graph_labels"].labels(len(ids)) if "graph_labels" in files else None,
        {} if fold is None else _parts(path, files, len(ids), fold),
        np.concatenate([[0], np.cumsum(np.bincount(owner))]),
        edge_attr,
        schema=found,
    )


def _node_features(
    files: dict[str, _File], nodes: int, schema: dict[str, Any] | None
) -> tuple[sparse.csr_array, dict[str, Any]]:
    columns, types = [], []
    if "node_attributes" in files:
        columns.append(sparse.csr_array(files["node_attributes"].numbers(np.float64, None, nodes, "nodes")))
    attributes = columns[0].shape[1] if columns else 0
    labels = files["node_labels"].numbers(np.int64, None, nodes, "nodes").T if "node_labels" in files else ()
    for at, values in enumerate(labels):
        known = np.array(schema["types"][at]) if schema and at < len(schema["types"]) else np.unique(values)
        column = np.minimum(np.searchsorted(known, values), len(known) - 1)
        cells = (known[column] == values).astype(np.float64), column, np.arange(nodes + 1)
        columns.append(sparse.csr_array(cells, shape=(nodes, len(known))))
        types.append(known.tolist())
    x = sparse.hstack(columns or [sparse.csr_array(np.ones((nodes, 1)))], format="csr")
    x.eliminate_zeros()
    return x, {"types": types, "attributes": attributes}


def _parts(path: PathLike, files: dict[str, _File], graphs: int, fold: int) -> dict[str, np.ndarray]:
    if "folds" not in files:
        raise InputError(f"{path}: has no NAME_folds.txt, which --fold needs: a fold number for each graph.")
    folds = files["folds"].numbers(np.int64, 1, graphs, "graphs")[:, 0]
    known = np.unique(folds).tolist()
    if fold not in known or len(known) < 3:
        raise InputError(f"{files['folds'].path}: needs fold {fold} and two more; its folds are {listing(known, 12)}.")
    test, validation = folds == fold, folds == known[(known.index(fold) + 1) % len(known)]
    return {"train": ~test & ~validation, "val": validation, "test": test}
