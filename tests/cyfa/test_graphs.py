from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch

from logicnet import InputError
from logicnet.cyfa import Alignment, GraphClassifier, load

PATH, STAR = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)], [(0, leaf) for leaf in range(1, 6)]
RING, TRIANGLES = [*PATH, (5, 0)], [(0, 1), (1, 2), (2, 0), (3, 4), (4, 5), (5, 3)]
PRISM, UTILITY = [*TRIANGLES, (0, 3), (1, 4), (2, 5)], [(a, b) for a in range(3) for b in range(3, 6)]
EARLY_FORK, LATE_FORK = [*PATH[:4], (1, 5)], [*PATH[:4], (2, 5)]  # the same degrees


@pytest.mark.parametrize("backbone", ["auto", "sum", "wl"])
@pytest.mark.parametrize(
    "pair", [(PATH, STAR), (EARLY_FORK, LATE_FORK), (RING, TRIANGLES), (PRISM, UTILITY), ([], PATH)]
)
@pytest.mark.parametrize("copies", [1, 5])
def test_graphs_with_equal_node_counts_and_different_edges_are_separated(shape, backbone, pair, copies):
    graphs = [shape(pairs, 6) for pairs in pair]
    model = GraphClassifier(backbone).fit(graphs * copies, ["first", "second"] * copies)
    order = np.random.default_rng(0).permutation(6)
    renumbered = [shape([(order[a], order[b]) for a, b in pairs], 6) for pairs in pair]
    assert model.predict(renumbered).tolist() == ["first", "second"]
    np.testing.assert_allclose(model.features(renumbered), model.features(graphs), atol=1e-3)


def test_weisfeiler_lehman_features_match_nested_tuples(shape):
    rng = np.random.default_rng(0)
    graphs, bags, extras = [], [], []
    for _ in range(12):
        bonds = {pair: int(rng.integers(2)) for pair in combinations(range(6), 2) if rng.random() < 0.35}
        colours = rng.integers(2, size=6).tolist()
        attributes = torch.tensor(2 * list(bonds.values()))
        graphs.append(shape(list(bonds), 6, x=torch.tensor(colours)[:, None], edge_attr=attributes))
        bags.append(Counter(colours))
        for _ in range(3):
            heard = [[(colours[a + b - n], t) for (a, b), t in bonds.items() if n in (a, b)] for n in range(6)]
            colours = [(colours[n], tuple(sorted(heard[n]))) for n in range(6)]
            bags[-1].update(colours)
        triangles = sum(all(p in bonds for p in combinations(three, 2)) for three in combinations(range(6), 3))
        extras.append([len(bonds), triangles])
    counts = np.expm1(GraphClassifier("wl").fit(graphs, np.arange(12) % 2).features(graphs)).round().astype(int)
    assert counts[:, 3:5].tolist() == extras
    assert sorted(counts[:, 6:].T.tolist()) == sorted([bag[colour] for bag in bags] for colour in set().union(*bags))


def test_structure_is_learned_where_pooling_is_blind(trees):
    y = torch.cat([graph.y for graph in trees[40:]])
    assert (GraphClassifier().fit(trees[:40]).predict(trees[40:]) == y).float().mean() >= 0.95
    assert (GraphClassifier("pooled").fit(trees[:40]).predict(trees[40:]) == y).float().mean() == 0.5


def test_measurements_on_nodes_are_used(shape):
    torch.manual_seed(0)
    graphs = [shape(PATH, 6, x=1e4 * (torch.randn(6, 2) + 2 * (at % 2))) for at in range(240)]
    y = np.arange(240) % 2
    assert (GraphClassifier().fit(graphs[:40], y[:40]).predict(graphs[40:]) == y[40:]).mean() >= 0.95


@pytest.mark.parametrize("backbone, method", [("auto", "auto"), ("wl", "cyfa"), ("gcn", "cyfa")])
def test_a_saved_model_predicts_the_same_alone_or_in_a_batch(trees, shape, tmp_path, backbone, method):
    from torch_geometric.data import Batch

    alignment = Alignment(epochs=5) if method == "cyfa" else None
    model = GraphClassifier(backbone, method, alignment=alignment).fit(trees, val_idx=range(50, 60))
    model.save(tmp_path / "model")
    saved, new = load(tmp_path / "model"), [shape(PRISM, 7), shape([], 1), shape([], 0), shape(STAR, 6)]
    expected = model.predict_proba(new)
    assert torch.equal(saved.predict_proba(Batch.from_data_list(new)), expected)
    torch.testing.assert_close(saved.predict_proba(new[1]), expected[1:2], atol=1e-4, rtol=0)


def test_bad_graphs(shape):
    good = shape(PATH, 6)
    for graphs, message in [
        ([good, shape(PATH, 5)], "Graph 1: edge 4 joins 4 and 5"),
        ([good, shape(PATH, 6, x=torch.ones(6, 2))], "Graph 1 has 2 node features"),
        ([good, shape(PATH, 6, edge_attr=torch.ones(10))], "edge_attr must have the same columns"),
        ([good, "graph"], "Graph 1 is a str"),
        ([], "no graphs"),
    ]:
        with pytest.raises(InputError, match=message):
            GraphClassifier().fit(graphs, [0, 1])
    with pytest.raises(InputError, match="no labels"):
        GraphClassifier().fit([good, good])
