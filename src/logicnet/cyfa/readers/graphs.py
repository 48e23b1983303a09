"""Graphs in memory, and in NumPy archives."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from logicnet.cyfa.readers.schemas import FileSchema, NpzSchema
from logicnet.errors import InputError, Message, listing
from logicnet.io.arrays import read_numpy
from logicnet.io.cells import PARTS
from logicnet.io.files import PathLike

Matrix: TypeAlias = Any  # a NumPy array or a SciPy CSR array


@dataclass(frozen=True)
class GraphBatch:
    """Graphs side by side. Graph g has the nodes starts[g] to starts[g + 1] - 1, and no edge leaves its graph."""

    x: Matrix
    edge_index: np.ndarray
    starts: np.ndarray
    edge_attr: np.ndarray | None = None
    y: Any = None

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, graphs: np.ndarray) -> "GraphBatch":
        """Some of the graphs, each at most once, in the order given and without `y`."""
        sizes = np.diff(self.starts)[graphs]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        nodes = np.repeat(self.starts[graphs] - starts[:-1], sizes) + np.arange(starts[-1])
        renumbered = np.full(self.x.shape[0], -1)
        renumbered[nodes] = np.arange(len(nodes))
        kept = renumbered[self.edge_index[0]] >= 0
        edge_attr = None if self.edge_attr is None else self.edge_attr[kept]
        return GraphBatch(self.x[nodes], renumbered[self.edge_index[:, kept]], starts, edge_attr)


@dataclass(frozen=True)
class GraphData:
    """What a user's files hold: one graph whose nodes are classified, or with `starts` graphs to classify.

    `ids`, `y`, `given` and the positions in `parts` ("train", "val", "test") refer to those nodes or graphs.
    `schema` records how the files' columns became `x`, so that later files can be read the same way. `notes` tell the
    user what was left out. `x` is None where the nodes of one graph have no features.
    """

    x: Matrix
    edge_index: np.ndarray
    ids: np.ndarray
    schema: FileSchema
    y: np.ndarray | None = None
    parts: dict[str, np.ndarray] = field(default_factory=dict)
    starts: np.ndarray | None = None
    edge_attr: np.ndarray | None = None
    edge_weight: np.ndarray | None = None
    given: dict[str, Any] = field(default_factory=dict)
    notes: list[Message] = field(default_factory=list)


def read_npz(path: PathLike, givens: tuple[str, ...] = ()) -> GraphData:
    """One graph: `edge_index`, and where present `x`, `y`, `edge_weight`, and `train_idx` or `train_mask` and so on."""
    arrays = read_numpy(path)
    # Without x, an array that has no known name is more likely the features than not.
    nodes = "y" if "x" not in arrays and not _unknown_matrices(arrays, givens) else "x"
    for name in (nodes, "edge_index", *givens):
        if name not in arrays or not arrays[name].ndim:
            raise InputError(f'{path}: has no array "{name}". It holds {listing(arrays) or "nothing"}.')
    return GraphData(
        x=arrays.get("x"),
        edge_index=arrays["edge_index"],
        ids=np.arange(len(arrays[nodes])),
        schema=NpzSchema(),
        y=arrays.get("y"),
        parts=_parts(arrays),
        edge_weight=arrays.get("edge_weight"),
        given={name: arrays[name] for name in givens},
    )


def _unknown_matrices(arrays: dict[str, np.ndarray], givens: tuple[str, ...]) -> list[str]:
    return [name for name, array in arrays.items() if array.ndim == 2 and name not in ("edge_index", "y", *givens)]


def _parts(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The positions or the mask of each part, under names such as train_idx, idx_train and valid_mask."""
    parts = {}
    for part, spellings in PARTS.items():
        for spelling, kind in product(spellings, ("idx", "index", "mask")):
            for name in (f"{spelling}_{kind}", f"{kind}_{spelling}"):
                if name in arrays:
                    parts[part] = arrays[name] != 0 if kind == "mask" else arrays[name]
    return parts
