from types import SimpleNamespace

import numpy as np
import pytest
import torch


@pytest.fixture
def network():
    """Makes a graph of three classes whose noisy features need the edges: to the same class, or to the next."""

    def network(nodes=300, shift=0, features=6, noise=1.5, seed=0):
        rng = np.random.default_rng(seed)
        y = np.arange(nodes) % 3
        x = np.eye(3, features)[y] + noise * rng.normal(size=(nodes, features))
        source = np.repeat(np.arange(nodes), 6)
        target = 3 * rng.integers(nodes // 3, size=len(source)) + (y[source] + shift) % 3
        train, val, test = np.split(np.arange(nodes), [nodes // 3, nodes // 2])
        return SimpleNamespace(x=x, edges=np.stack([source, target]), y=y, train=train, val=val, test=test)

    return network


@pytest.fixture
def shape():
    """Makes a torch-geometric graph from pairs, each listed in both directions."""
    from torch_geometric.data import Data

    def shape(pairs, nodes, **rest):
        edges = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        return Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=nodes, **rest)

    return shape


@pytest.fixture
def trees(shape):
    """Deep and bushy trees of the same sizes, with nothing but their edges to tell them apart."""
    rng = np.random.default_rng(0)
    graphs = []
    for at in range(60):
        nodes = 10 + at // 2 % 6
        parents = [
            rng.integers(min(node, 3)) if at % 2 else max(node - rng.integers(1, 3), 0) for node in range(1, nodes)
        ]
        graphs.append(shape(list(enumerate(parents, 1)), nodes, y=torch.tensor([at % 2])))
    return graphs
