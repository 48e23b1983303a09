"""What the built-in backbones read: scaled node features and an undirected adjacency matrix, each made once."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np
from scipy import sparse

from logicnet.cyfa.inputs import ArrayInput, as_array
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.cyfa.scaling import FeatureScaler
from logicnet.errors import InputError


def undirected(edges: np.ndarray, nodes: int, values: np.ndarray | None = None) -> sparse.csr_array:
    """A symmetric matrix without self-loops. An edge given twice, in either direction, keeps its largest value."""
    keys = edges.min(0) * nodes + edges.max(0)  # one number for a pair of nodes, whichever way round
    no_loop = edges[0] != edges[1]
    if values is None:
        keys = np.sort(keys[no_loop])
    else:
        order = np.flatnonzero(no_loop)[np.argsort(keys[no_loop])]
        keys = keys[order]
        values = values[order]
    run_starts = np.flatnonzero(np.diff(keys, prepend=-1))
    data = np.ones(len(run_starts), np.float32) if values is None else np.maximum.reduceat(values, run_starts)
    low, high = np.divmod(keys[run_starts], nodes)
    index_dtype = np.int32 if max(nodes, 2 * len(data)) < 2**31 else np.int64
    row_starts = np.searchsorted(low, np.arange(nodes + 1))
    upper = sparse.csr_array((data, high.astype(index_dtype), row_starts.astype(index_dtype)), shape=(nodes, nodes))
    return sparse.csr_array(upper + upper.T)


@dataclass(frozen=True)
class FeatureGraph:
    """One graph, or with `starts` many side by side: graph g has the nodes starts[g] to starts[g + 1] - 1."""

    x: Matrix
    edges: np.ndarray
    scaler: FeatureScaler
    weights: np.ndarray | None = None
    starts: np.ndarray | None = None
    edge_attr: np.ndarray | None = None
    ids: ArrayInput = None

    @property
    def nodes(self) -> int:
        return self.x.shape[0]

    @cached_property
    def scaled(self) -> np.ndarray:
        """The features after `scaler`: float32 [nodes, width]."""
        return self.scaler(self.x)

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """[nodes, nodes], symmetric, with the weights if there are any."""
        return undirected(self.edges, self.nodes, self.weights)

    def rescaled(self, scaler: FeatureScaler) -> "FeatureGraph":
        """The same graph under another scaler. It shares the adjacency matrix."""
        graph = replace(self, scaler=scaler)
        vars(graph)["adjacency"] = self.adjacency
        return graph

    def neighbour_mean(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of values [nodes, d] over each node's neighbours, or 0 where it has none."""
        sums = self.adjacency @ values
        sums *= self._inverse_degree
        return sums

    @cached_property
    def _inverse_degree(self) -> np.ndarray:
        degree = self.adjacency.sum(1)[:, None]
        return (1 / np.where(degree > 0, degree, 1)).astype(np.float32)

    @cached_property
    def sizes(self) -> np.ndarray:
        """[nodes, 10]: the logarithms of a node's degree and count of nonzero features, and summaries of both nearby.

        Means over neighbours and rows of unit length hide these two from the backbones that spread features.
        """
        adjacency = self.adjacency
        degree = np.diff(adjacency.indptr)
        filled = np.diff(self.x.indptr) if sparse.issparse(self.x) else np.count_nonzero(self.x, axis=1)
        own = np.log1p(np.stack([degree, filled], axis=1), dtype=np.float32)
        around = self.neighbour_mean(own)
        joined = degree > 0
        of_neighbours = own[adjacency.indices]
        extremes = []
        for extreme in (np.maximum, np.minimum):
            values = own.copy()
            values[joined] = extreme.reduceat(of_neighbours, adjacency.indptr[:-1][joined])
            extremes.append(values)
        return np.concatenate([own, around, self.neighbour_mean(around), *extremes], axis=1)

    def smoothing(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The GCN's normalised adjacency matrix with self-loops, and the root of each node's degree in it."""
        mean_weight = self.adjacency.data.mean() if self.adjacency.nnz else 1
        step = self.adjacency / mean_weight  # the unit of the weights must not matter
        step = step + sparse.eye_array(self.nodes, dtype=np.float32, format="csr")
        root = (step.sum(1) ** -0.5).astype(np.float32)
        step.data = (step.data * np.repeat(root, np.diff(step.indptr)) * root[step.indices]).astype(np.float32)
        return step, 1 / root

    @cached_property
    def keys(self) -> np.ndarray:
        """A 64-bit number for each node, which stays the same for the same id in any graph."""
        ids = np.arange(self.nodes) if self.ids is None else as_array(self.ids)
        if ids.shape != (self.nodes,):
            raise InputError(f"node_ids must name each of the {self.nodes} nodes; got shape {ids.shape}.")
        if ids.dtype.kind in "iu":
            return ids.astype(np.uint64)
        digests = (blake2b(str(name).encode(errors="replace"), digest_size=8).digest() for name in ids)
        return np.frombuffer(b"".join(digests), "<u8")

    @cached_property
    def pool(self) -> sparse.csr_array:
        """[graphs, nodes]: multiplying by it sums over each graph."""
        assert self.starts is not None
        return sparse.csr_array((np.ones(self.nodes, np.float32), np.arange(self.nodes), self.starts))
