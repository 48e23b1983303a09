"""Backbones that need no node features: a node's role in the graph, and its position in it."""

import numpy as np
from scipy import sparse

from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.graph_backbones import BackboneState, scramble
from logicnet.cyfa.head import normalise
from logicnet.errors import InputError, Message, Option

ROLE_WIDTH = 64
POSITION_WORDS = 2  # a node starts with 64 random signs for each
POSITION_HOPS = {4: 0.3, 32: 1.0}  # after how many hops the signs are read, and with what weight
SAMPLED_EDGES = 256


def role_features(
    graph: FeatureGraph, rows: np.ndarray | None, state: BackboneState, rng: np.random.Generator | None
) -> np.ndarray:
    """One random ReLU layer on how large a node and its neighbours are. With `rng`, `state` is first filled in."""
    sizes = graph.sizes
    if rng is not None:
        spread = sizes.std(0, dtype=np.float64)
        varies = spread > 1e-5
        weights = rng.standard_normal((len(spread), ROLE_WIDTH)) * (varies / np.where(varies, spread, 1))[:, None]
        weights /= np.sqrt(max(varies.sum(), 1))
        # Each unit bends inside the data, so that none is dead or linear throughout.
        bias = rng.standard_normal(ROLE_WIDTH) - sizes.mean(0, dtype=np.float64) @ weights
        state["role_weights"] = weights.astype(np.float32)
        state["role_bias"] = bias.astype(np.float32)
    hidden = (sizes if rows is None else sizes[rows]) @ state["role_weights"]
    hidden += state["role_bias"]
    return np.maximum(hidden, 0, out=hidden)


def position_features(
    graph: FeatureGraph, rows: np.ndarray | None, state: BackboneState, rng: np.random.Generator | None
) -> np.ndarray:
    """Random signs, diffused along the edges, so that nodes of one community end up alike (as in FastRP, 2019).

    The signs are a hash of each node's key. So nothing is stored for a node, and nodes and edges may be added later.
    """
    if rng is not None:
        state["position_salt"] = rng.integers(2**63, size=POSITION_WORDS, dtype=np.uint64)
        edges = _edge_keys(graph)
        state["position_edges"] = rng.choice(edges, min(SAMPLED_EDGES, len(edges)), replace=False)
    elif 2 * np.isin(_edge_keys(graph), state["position_edges"]).sum() < len(state["position_edges"]):
        raise InputError(
            "The model knows nodes by their position in the graph that it was fitted on, and this is another graph.",
            hint=Message("For a model that carries over to other graphs, fit with ", Option("backbone", "role"), "."),
        )
    hashes = scramble(scramble(graph.keys)[:, None] ^ state["position_salt"])
    signs = np.unpackbits(hashes.astype("<u8").view(np.uint8), axis=1).astype(np.float32) - 0.5
    step, root_degree = graph.smoothing()
    # Diffusion ends with every column along this direction, which would drown the communities.
    settled = root_degree[:, None] / np.linalg.norm(root_degree)
    blocks = []
    for hop in range(1, max(POSITION_HOPS) + 1):
        signs = step @ signs
        signs -= settled * (settled.T @ signs)
        signs /= max(float(np.abs(signs).max()), 1e-30)
        if hop in POSITION_HOPS:
            block = signs.copy() if rows is None else signs[rows]
            normalise(block, "unit", np.zeros(1, np.float32))
            blocks.append(POSITION_HOPS[hop] * block)
    return np.concatenate(blocks, axis=1)


def _edge_keys(graph: FeatureGraph) -> np.ndarray:
    """A hash of each edge's two keys, whichever way round."""
    upper = sparse.triu(graph.adjacency, format="coo")
    hashes = scramble(graph.keys)
    return hashes[upper.row] + hashes[upper.col]
