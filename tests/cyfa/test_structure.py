"""Nodes without features, and rounds of stacking."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal
from sklearn.metrics import roc_auc_score

import logicnet as ln
from logicnet.cyfa import NodeClassifier, load
from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.scaling import FeatureScaler


def stars(hubs):
    """Hubs, each with four leaves of its own."""
    leaves = np.flatnonzero(np.arange(5 * hubs) % 5)
    return np.stack([leaves, leaves // 5 * 5]), np.where(np.arange(5 * hubs) % 5, "leaf", "hub")


def minefield(side, seed):
    """A grid on which half of the cells show how many of their neighbours are mines."""
    rng = np.random.default_rng(seed)
    mines = rng.random((side, side)) < 0.2
    counts = signal.convolve2d(mines, np.ones((3, 3), int), "same") - mines
    x = np.eye(6)[np.where(rng.random(mines.shape) < 0.5, np.minimum(counts, 4), 5).ravel()]
    cell = np.arange(side * side).reshape(side, side)
    sides = [(cell[1:], cell[:-1]), (cell[:, 1:], cell[:, :-1]), (cell[1:, 1:], cell[:-1, :-1])]
    sides.append((cell[1:, :-1], cell[:-1, 1:]))
    return x, np.hstack([np.stack([a.ravel(), b.ravel()]) for a, b in sides]), mines.ravel().astype(int)


def test_sizes_match_a_loop_over_the_nodes():
    rng = np.random.default_rng(0)
    x, edges = rng.integers(2, size=(9, 5)), rng.integers(1, 8, size=(2, 14))  # the first and last have no edge
    near = [{a + b - node for a, b in edges.T if node in (a, b) and a != b} for node in range(9)]
    own = np.log1p([[len(near[node]), x[node].sum()] for node in range(9)])

    def over(values, summary, alone):
        return np.array([summary(values[list(some)], axis=0) if some else alone[at] for at, some in enumerate(near)])

    mean = over(own, np.mean, 0 * own)
    expected = np.hstack([own, mean, over(mean, np.mean, 0 * own), over(own, np.max, own), over(own, np.min, own)])
    np.testing.assert_allclose(FeatureGraph(x, edges, FeatureScaler.fit(x, 5, rng)).sizes, expected, atol=1e-6)


def test_roles_carry_over_to_another_graph(tmp_path):
    from torch_geometric.data import Data

    NodeClassifier().fit(None, *stars(10)).save(tmp_path / "model")
    model, (edges, y) = load(tmp_path / "model"), stars(3)
    assert model.backbone_ == "role" and model.predict(None, edges).tolist() == y.tolist()
    assert len(model.predict(Data(edge_index=torch.tensor(edges), num_nodes=17))) == 17
    with pytest.raises(ln.InputError, match="reads node features"):
        NodeClassifier("far").fit(None, edges, y)
    with pytest.raises(ln.InputError, match="so it needs x"):
        NodeClassifier().fit(np.arange(15.0), edges, y).predict(None, edges)


def test_positions_find_communities_in_their_own_graph_only(network, tmp_path):
    g = network()
    NodeClassifier().fit(None, g.edges, [*g.y, -100], range(12)).save(tmp_path / "model")  # the last node has no edge
    model = load(tmp_path / "model")
    assert model.backbone_ == "position" and model.score(None, g.edges, [*g.y, -100]) == 1
    grown = np.hstack([g.edges, [[301, 301], [2, 5]]])
    assert model.predict(None, grown)[301] == 2
    with pytest.raises(ln.InputError, match="this is another graph"):
        model.predict(None, network(seed=1).edges)


def test_files_without_features(run, network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = network()
    np.savez("g.npz", edge_index=g.edges, y=g.y, train_idx=g.train, test_idx=g.test)
    assert json.loads(run("cyfa", "fit", "g.npz", "--out", "model", "--json")[1])["test_accuracy"] == 1
    np.savez("g.npz", features=g.x, edge_index=g.edges, y=g.y)
    assert 'has no array "x"' in run("cyfa", "fit", "g.npz", "--out", "model")[2]

    nodes = pd.DataFrame({"id": [f"n{at}" for at in range(300)], "label": [*g.y[:30], *[""] * 270]})
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame(nodes.id.to_numpy()[g.edges.T], columns=["source", "target"]).to_csv("edges.csv", index=False)
    assert "the edges alone decide" in run("cyfa", "fit", "nodes.csv", "--edges", "edges.csv", "--out", "model")[2]
    nodes[["id"]][::-1].to_csv("nodes.csv", index=False)
    assert run("cyfa", "predict", "model", "nodes.csv", "--edges", "edges.csv", "--out", "out.csv")[0] == 0
    assert pd.read_csv("out.csv").label.tolist() == g.y[::-1].tolist()


@pytest.mark.parametrize("rules", [None, ln.Rules("label mine")])
def test_stacking_helps_on_an_unseen_minefield(rules, tmp_path):
    field, (x, edges, y) = minefield(50, seed=0), minefield(40, seed=1)
    plain, stacked = (NodeClassifier(rounds=rounds, rules=rules).fit(*field) for rounds in (0, None))
    before, after = (model.predict_proba(x, edges)[:, -1] for model in (plain, stacked))
    assert not plain.rounds_ and roc_auc_score(y, after) > roc_auc_score(y, before) + 0.04
    stacked.save(tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict_proba(x, edges)[:, -1], after)


@pytest.mark.parametrize("seed", range(3))
def test_stacking_finds_nothing_in_noise(seed):
    rng = np.random.default_rng(seed)
    x, edges = rng.normal(size=(1500, 30)), rng.integers(1500, size=(2, 4000))
    model = NodeClassifier("near", rounds=8).fit(x, edges, rng.integers(2, size=1500))
    assert not model.rounds_ and model.fit_.accuracy < 0.55


@pytest.mark.parametrize("rules", [None, ln.Rules("class side: 0..1")])
@pytest.mark.parametrize("nodes", [50, 300, 3000])
def test_a_backbone_that_sees_nothing_does_not_win(nodes, rules):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=nodes)
    ring = np.stack([np.arange(nodes), np.roll(np.arange(nodes), 1)])  # on which all nodes have the same role
    model = NodeClassifier(rules=rules).fit(2 * y + rng.normal(size=nodes), ring, y)
    assert model.backbone_ != "role" and model.selection_[-1]["accuracy"] < 0.65


def test_one_label_a_class_finds_communities_and_claims_no_score(run, network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = network()
    np.savez("g.npz", edge_index=g.edges, y=g.y, train_idx=range(3), test_idx=g.test)
    result = json.loads(run("cyfa", "fit", "g.npz", "--out", "model", "--json")[1])
    assert (result["test_accuracy"], result["held_out_accuracy"], result["selection"]) == (1, None, [])
    assert run("cyfa", "fit", "g.npz", "--out", "model")[0] == 0
