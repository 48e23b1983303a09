import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from logicnet import InputError
from logicnet.cyfa import Alignment, FrozenClassifier, NodeClassifier, load, node_backbones
from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.scaling import FeatureScaler


def fitted(g, *arguments, **options):
    return NodeClassifier(*arguments, **options).fit(g.x, g.edges, g.y, g.train, g.val)


def accuracy(model, g):
    return (model.predict(g.x, g.edges)[g.test] == g.y[g.test]).mean()


@pytest.mark.parametrize("weighted", [False, True])
def test_backbones_match_dense_matrix_powers(weighted, monkeypatch):
    monkeypatch.setattr(node_backbones, "THREADED_EDGES", 0)
    rng = np.random.default_rng(0)
    x, edges = rng.normal(size=(12, 70)), rng.integers(11, size=(2, 50))  # loops, repeats, and a node with no edge
    weights = rng.random(50, np.float32) if weighted else None
    dense = np.zeros((12, 12))
    for at, (a, b) in enumerate(edges.T):
        dense[a, b] = dense[b, a] = 0 if a == b else max(dense[a, b], weights[at] if weighted else 1)
    graph = FeatureGraph(x, edges, FeatureScaler.fit(x, 70, rng), weights)
    x = (x - x.mean(0)) / x.std(0)
    looped = dense / dense[dense > 0].mean() + np.eye(12)
    step = looped / np.sqrt(np.outer(looped.sum(1), looped.sum(1)))
    mean = dense / np.maximum(dense.sum(1, keepdims=True), 1e-9)
    expected = {
        "far": np.mean([np.linalg.matrix_power(step, k) @ x for k in range(11)], axis=0),
        "near": (x + step @ x + step @ step @ x) / 3,
        "contrast": np.hstack([x, mean @ x, mean @ mean @ x]),
        "own": x,
    }
    for name, features in expected.items():
        np.testing.assert_allclose(node_backbones.node_features(name, graph, None), features, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_backbone_is_chosen_to_suit_the_graph(network, seed):
    alike, unlike = network(600, seed=seed), network(600, shift=1, seed=seed)
    assert accuracy(fitted(alike), alike) > 0.95 > 0.65 > accuracy(fitted(alike, "own"), alike)
    model = fitted(unlike)
    assert model.backbone_ == "contrast"
    assert accuracy(model, unlike) > accuracy(fitted(unlike, "far"), unlike) + 0.15


def test_labels_outside_the_splits_are_never_read(network):
    g = network()
    before = fitted(g).predict_proba(g.x, g.edges)
    g.y[g.test] = 77
    assert np.array_equal(fitted(g).predict_proba(g.x, g.edges), before)


def test_isolated_nodes_string_labels_and_a_class_with_no_training_node(network):
    g = network(noise=0.2)
    g.edges = g.edges[:, (g.edges < 280).all(0)]
    g.y = np.array(["ant", "bee", "cat"], object)[g.y]
    g.y[[g.val[0], g.test[0]]], g.y[g.train[:2]] = "aardvark", [None, ""]
    for options in ({}, {"method": "cyfa", "alignment": Alignment(epochs=30)}):
        model = fitted(g, **options)
        assert model.classes_.tolist() == ["ant", "bee", "cat"]
        assert (model.predict(g.x, g.edges)[280:] == g.y[280:]).mean() >= 0.9
        np.testing.assert_allclose(model.predict_proba(g.x, g.edges).sum(1), 1, atol=1e-5)


def test_minus_one_is_unlabelled_unless_it_is_one_of_two_signs(network):
    g = network()
    assert NodeClassifier().fit(g.x, g.edges, np.where(np.arange(300) < 90, g.y, -1)).classes_.tolist() == [0, 1, 2]
    assert NodeClassifier().fit(g.x, g.edges, np.where(g.y, 1, -1)).classes_.tolist() == [-1, 1]


def test_minus_one_zero_and_one_are_refused_unless_the_labelled_nodes_are_named(network):
    g = network()
    with pytest.raises(InputError, match="-1 could be a class"):
        NodeClassifier().fit(g.x, g.edges, g.y - 1)
    assert NodeClassifier().fit(g.x, g.edges, g.y - 1, g.train).classes_.tolist() == [-1, 0, 1]


def test_one_label_a_class_and_no_edges(network):
    g = network(noise=0.1, features=3)
    assert (NodeClassifier().fit(g.x, [], g.y, [0, 1, 2]).predict(g.x, []) == g.y).all()


def test_the_units_of_a_column_do_not_matter(network):
    g = network()
    before = fitted(g).predict_proba(g.x, g.edges)
    g.x = g.x * [1e6, 1e-6, 1, 1, 1e4, 1] + [0, 0, 1.7e9, 0, 0, 0]
    np.testing.assert_allclose(fitted(g).predict_proba(g.x, g.edges), before, atol=1e-3)


def test_every_form_of_one_graph_gives_one_result(network):
    from torch_geometric.data import Data

    g = network()
    g.x = (np.random.default_rng(0).random((300, 400)) < 0.02 + 0.03 * (np.arange(400) % 3 == g.y[:, None])) * 1.0
    copies = g.x.copy(), g.edges.copy(), g.y.copy()
    expected = fitted(g).predict_proba(g.x, g.edges)
    assert (expected.argmax(1) == g.y).mean() > 0.95
    assert all(map(np.array_equal, copies, (g.x, g.edges, g.y)))
    train, val = (torch.tensor(np.isin(np.arange(300), rows)) for rows in (g.train, g.val))
    x, edges, y = torch.tensor(g.x, dtype=torch.float32), torch.tensor(g.edges), torch.tensor(g.y)
    data = Data(x=x, edge_index=edges, y=y[:, None], train_mask=train, val_mask=val)
    results = [NodeClassifier().fit(data).predict_proba(data)]
    assert isinstance(results[0], torch.Tensor)
    forms = [(sparse.coo_matrix(g.x), g.edges.T.tolist()), (x.to_sparse(), torch.cat([edges, edges.flip(0)], 1))]
    for form in [*forms, (g.x.astype(bool), g.edges.astype(np.uint16))]:
        results.append(NodeClassifier().fit(*form, g.y.tolist(), train, g.val).predict_proba(*form))
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    "backbone, method, alignment",
    [
        ("auto", "auto", None),
        ("contrast", "cyfa", Alignment(epochs=3)),
        ("gcn", "lda", None),
        ("gcn", "cyfa", Alignment(epochs=4, backbone_period=1)),
    ],
)
def test_a_saved_model_predicts_the_same(network, tmp_path, backbone, method, alignment):
    g, other = network(features=300), network(90, features=300, seed=1)
    g.y = np.array(["a", "b", "é"])[g.y]
    model = fitted(g, backbone, method, alignment=alignment)
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(other.x, other.edges), model.predict(other.x, other.edges))
        assert np.array_equal(copy.predict_proba(other.x, other.edges), model.predict_proba(other.x, other.edges))


def test_a_torch_geometric_model_as_the_backbone(network):
    from torch_geometric.nn import GraphSAGE

    torch.manual_seed(0)
    g = network(noise=0.7)
    assert accuracy(fitted(g, GraphSAGE(6, 32, 2)), g) > 0.9


@pytest.mark.parametrize(
    "change, message",
    [
        ({"edges": [[0, 1, 2], [1, 300, 0]]}, "edge 1 joins 1 and 300, but the nodes are 0 to 299"),
        ({"edges": [[0.5], [1.0]]}, "must be integers"),
        ({"x": np.where(np.eye(300, 2, -7), np.nan, 1)}, r"x\[7, 0\] is nan"),
        ({"y": np.zeros(300)}, "needs 2 to 2000 classes"),
        ({"y": np.arange(300) / 7}, "not a class"),
        ({"y": np.zeros(299)}, "each of the 300 rows"),
        ({"train": [0, 1, 300]}, "train_idx holds 300"),
        ({"train": np.arange(300) // 200}, "looks like a mask"),
        ({"train": []}, "No training row"),
        ({"val": [5]}, "Row 5 is in both"),
    ],
)
def test_bad_input(network, change, message):
    g = network()
    vars(g).update(change)
    with pytest.raises(InputError, match=message):
        fitted(g)


def test_misuse(network):
    g = network()
    with pytest.raises(InputError, match="has not been fitted"):
        NodeClassifier().predict(g.x, g.edges)
    with pytest.raises(InputError, match="fitted on 6 features, and got 5"):
        fitted(g).predict(g.x[:, :5], g.edges)
    with pytest.raises(InputError, match='choices are "far"'):
        fitted(g, "wl")
    with pytest.raises(InputError, match="trainable weights"):
        fitted(g, method="cyfa", alignment=Alignment(backbone_period=5))


def test_columns_of_a_dataframe_go_by_name(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    y = (x["a"] > 0).to_numpy()
    for model, rest in ((NodeClassifier(), [[]]), (FrozenClassifier(), [])):
        model.fit(x, *rest, y).save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert (loaded.predict(x[["b", "a"]], *rest) == y).mean() > 0.9
        with pytest.raises(InputError, match='lacks "a"'):
            loaded.predict(x.rename(columns={"a": "c"}), *rest)
