"""Frozen backbones for whole graphs: pooled features, Weisfeiler-Lehman counts and random sum-aggregating layers."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from logicnet.cyfa.feature_graph import FeatureGraph, undirected
from logicnet.errors import InputError

BackboneState = dict[str, np.ndarray]  # what a backbone drew or found while it was set up; saved with the model
ROUNDS = 3  # of Weisfeiler-Lehman refinement
MAX_COLOURS = 2048
MAX_COUNTED_COLUMNS = 256
LAYERS = 3
WIDTH = 64
SAMPLED_NODES = 4096  # that a random layer is scaled on


def graph_features(
    name: str, graph: FeatureGraph, state: BackboneState, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Float32 features [graphs, d], at a cost linear in nodes and edges, apart from a count of triangles.

    With `rng`, the backbone is first set up for this data, without labels, and `state` is filled in.
    """
    sizes = np.diff(graph.pool.indptr)[:, None]
    sums = graph.pool @ graph.scaled
    parts = [np.log1p(sizes), sums / np.maximum(sizes, 1)]
    if rng is not None:
        state["countable"] = _whole_columns(graph.x, least=0)[:MAX_COUNTED_COLUMNS]
    counts = graph.pool @ _dense(graph.x[:, state["countable"]]).astype(np.float32)
    parts.append(_signed_log(counts))
    if name != "pooled":
        parts.append(np.log1p(_cycles(graph)))
    if "sum" in name:
        parts.extend(_sum_layers(graph, state, rng))
    if "wl" in name:
        parts.append(_colours(graph, state, rng))
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def _dense(x: np.ndarray | sparse.csr_array) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()


def _whole_columns(x: np.ndarray | sparse.csr_array, least: float = -(2**31)) -> np.ndarray:
    """The columns that hold only whole numbers from `least` up: types and counts, as opposed to measurements."""

    def fails(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32, copy=False)
        return (values != np.round(values)) | (values < least)

    if isinstance(x, np.ndarray):
        return np.flatnonzero(~fails(x).any(0))
    return np.flatnonzero(np.bincount(x.indices, fails(x.data), x.shape[1]) == 0)


def _cycles(graph: FeatureGraph) -> np.ndarray:
    """Edges, triangles and connected parts of each graph. No exchange of messages can see the last two."""
    adjacency = graph.adjacency
    degree = np.diff(adjacency.indptr)
    rank = degree * np.int64(graph.nodes) + np.arange(graph.nodes)
    # Pointing each edge at its busier end finds a triangle once, in O(edges^1.5) even around hubs.
    upward = adjacency.copy()
    upward.data = (np.repeat(rank, degree) < rank[adjacency.indices]).astype(np.float32)
    upward.eliminate_zeros()
    triangles = ((upward @ upward) * upward).sum(1)
    _, component = sparse.csgraph.connected_components(upward, directed=False)
    share_of_component = 1 / np.bincount(component)[component]
    return graph.pool @ np.stack([degree / 2, triangles, share_of_component], axis=1)


def _sum_layers(graph: FeatureGraph, state: BackboneState, rng: np.random.Generator | None) -> Iterator[np.ndarray]:
    """GIN layers (Xu et al. 2019) with random weights, and the logarithm of each one's sum over the graph."""
    hidden = np.concatenate([graph.scaled, np.ones((graph.nodes, 1), np.float32)], axis=1)
    for layer in range(LAYERS):
        hidden = 1.5 * hidden + graph.adjacency @ hidden  # a weight of 1 would confuse a node with a neighbour
        if rng is not None:
            # Each unit is scaled to this data and bends inside it, so that none is dead or linear throughout.
            weights = rng.standard_normal((hidden.shape[1], WIDTH), np.float32)
            sample = hidden[rng.integers(graph.nodes, size=SAMPLED_NODES)] @ weights
            mean = sample.mean(0)
            spread = np.maximum(sample.std(0), 1e-3 * np.abs(mean) + 1e-12)
            state[f"weights{layer}"] = weights / spread
            state[f"bias{layer}"] = 0.5 * rng.standard_normal(WIDTH, np.float32) - mean / spread
        hidden = hidden @ state[f"weights{layer}"]
        hidden += state[f"bias{layer}"]
        np.maximum(hidden, 0, out=hidden)
        yield np.log1p(graph.pool @ hidden)


def scramble(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's scrambler, which maps 64-bit keys one to one."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _row_sums(keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sums modulo 2^64 over runs of keys: a hash of each run as a multiset."""
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(keys)])[starts])


def _hash_rows(x: np.ndarray | sparse.csr_array) -> np.ndarray:
    """A 64-bit hash of each row's nonzero cells and their columns."""
    cells = sparse.csr_array(x, dtype=np.float64)
    keys = scramble(cells.data.view(np.uint64) ^ scramble(cells.indices.astype(np.uint64)))
    return scramble(_row_sums(keys, cells.indptr))


def _colours(graph: FeatureGraph, state: BackboneState, rng: np.random.Generator | None) -> np.ndarray:
    """The logarithm of how often each common Weisfeiler-Lehman colour occurs (Shervashidze et al. 2011).

    Colours are hashes, so a neighbourhood has the same colour in every data set. They start from the whole-numbered
    columns of the node and edge features.
    """
    if rng is not None:
        state["node_types"] = _whole_columns(graph.x)
        state["edge_types"] = np.zeros(0, np.int64)
        if graph.edge_attr is not None:
            state["edge_types"] = _whole_columns(graph.edge_attr)
    adjacency, edge_colours = _coloured_edges(graph, state["edge_types"])
    colours = [_hash_rows(graph.x[:, state["node_types"]])]
    for _ in range(ROUNDS):
        neighbourhoods = _row_sums(scramble(colours[-1][adjacency.indices] + edge_colours), adjacency.indptr)
        colours.append(scramble(np.uint64(3) * colours[-1] + neighbourhoods))

    seen, column = np.unique(np.concatenate(colours), return_inverse=True)
    graphs = graph.pool.shape[0]
    owner = np.tile(np.repeat(np.arange(graphs), np.diff(graph.pool.indptr)), ROUNDS + 1)
    counts = sparse.csr_array((np.ones(len(owner), np.float32), (owner, column)), shape=(graphs, len(seen)))
    if rng is not None:
        commonest = np.argsort(-np.bincount(counts.indices), kind="stable")[:MAX_COLOURS]
        state["colours"] = seen[commonest]
    nearest = np.minimum(np.searchsorted(seen, state["colours"]), len(seen) - 1)
    occurs = seen[nearest] == state["colours"]
    return counts[:, nearest].log1p().toarray() * occurs


def _coloured_edges(graph: FeatureGraph, columns: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """The adjacency matrix, and for each of its entries a hash of those `columns` of the edge's features."""
    if not len(columns) or not graph.edges.size:
        return graph.adjacency, np.zeros(1, np.uint64)
    if graph.edge_attr is None or graph.edge_attr.shape[1] <= columns.max():
        raise InputError("The model was fitted on graphs with edge features (edge_attr), and these lack them.")
    # The hashes are stored as the entries of a sparse matrix, which would drop a zero.
    hashes = (_hash_rows(graph.edge_attr[:, columns]) >> np.uint64(2)) | np.uint64(1)
    adjacency = undirected(graph.edges, graph.nodes, hashes)
    return adjacency, adjacency.data
