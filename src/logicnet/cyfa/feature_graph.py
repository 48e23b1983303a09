"""What the built-in backbones read: scaled node features and an undirected adjacency matrix, each made once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from logicnet.cyfa.readers.graphs import Matrix
from logicnet.cyfa.scaling import FeatureScaler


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

    @cached_property
    def pool(self) -> sparse.csr_array:
        """[graphs, nodes]: multiplying by it sums over each graph."""
        assert self.starts is not None
        return sparse.csr_array((np.ones(self.nodes, np.float32), np.arange(self.nodes), self.starts))
