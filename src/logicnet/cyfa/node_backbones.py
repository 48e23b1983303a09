"""Frozen backbones for nodes: features spread along the edges, with no weights to lose information in.

The smoothing ones follow SGC (Wu et al. 2019) and S2GC (Zhu and Koniusz 2021). "contrast" keeps a node apart from
its neighbours, as H2GCN (Zhu et al. 2020) does for graphs whose edges join different classes.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from logicnet.cyfa.feature_graph import FeatureGraph

HOPS = {"far": 10, "near": 2}
NODE_BACKBONES = (*HOPS, "contrast", "own")
COLUMNS = 32  # columns spread at a time: bounds the memory, and is each thread's share of the work
THREADED_EDGES = 200_000
MAX_THREADS = 4

# Takes features [nodes, columns], and yields each block of the backbone's output for those columns.
Spread = Callable[[np.ndarray], Iterator[np.ndarray]]


def node_features(name: str, graph: FeatureGraph, rows: np.ndarray | None) -> np.ndarray:
    """Float32 features of `rows`, or of all nodes. Costs O(hops * edges * width)."""
    wanted = slice(None) if rows is None else rows
    if name == "own":
        return np.array(graph.scaled[wanted])
    if name == "contrast":
        spread = _contrast(graph)
        parts = 3
    else:
        spread = _smooth(graph, HOPS[name])
        parts = 1
    count = graph.nodes if rows is None else len(rows)
    width = graph.scaled.shape[1]
    features = np.empty((count, parts, width), np.float32)

    def fill(start: int) -> None:
        columns = slice(start, start + COLUMNS)
        for part, values in enumerate(spread(np.ascontiguousarray(graph.scaled[:, columns]))):
            features[:, part, columns] = values[wanted]

    # SciPy's sparse product runs on one core, and releases the interpreter lock.
    workers = 1
    if graph.adjacency.nnz > THREADED_EDGES:
        workers = min(os.cpu_count() or 1, MAX_THREADS)
    with ThreadPoolExecutor(workers) as threads:
        list(threads.map(fill, range(0, width, COLUMNS)))
    return features.reshape(len(features), -1)


def _smooth(graph: FeatureGraph, hops: int) -> Spread:
    """The mean of P^k x over k = 0 to `hops`, where P is the GCN's normalised adjacency with self-loops."""
    step, _ = graph.smoothing()

    def spread(x: np.ndarray) -> Iterator[np.ndarray]:
        total = x / (hops + 1)
        hop = total
        for _ in range(hops):
            hop = step @ hop
            total += hop
        yield total

    return spread


def _contrast(graph: FeatureGraph) -> Spread:
    """Side by side: the node, the mean of its neighbours, and the mean of theirs."""

    def spread(x: np.ndarray) -> Iterator[np.ndarray]:
        yield x
        for _ in range(2):
            x = graph.neighbour_mean(x)
            yield x

    return spread
