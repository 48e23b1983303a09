import json

import numpy as np
import pandas as pd
import pytest
import torch

import logicnet as ln
from logicnet.cyfa import Alignment, FrozenClassifier, GraphClassifier, NodeClassifier, load

TAXONOMY = "label bird, animal\nclass size: small, large\nbird -> animal\nbird -> size = small\n"
ANSWERS = np.array([[1, 1, 0], [0, 1, 1], [0, 0, 0]])


@pytest.mark.parametrize("options", [{}, {"method": "cyfa", "alignment": Alignment(epochs=40)}])
def test_partly_known_outputs_train_a_readout_that_never_breaks_a_rule(network, tmp_path, options):
    g, rules = network(), ln.Rules(TAXONOMY)
    y = np.where(np.random.default_rng(0).random((300, 3)) < 0.3, -100, ANSWERS[g.y])
    model = NodeClassifier(rules=rules, **options).fit(g.x, g.edges, y, g.train, g.val)
    assert (model.predict(g.x, g.edges) == ANSWERS[g.y])[g.test].mean() > 0.9
    noise = 30 * np.random.default_rng(1).normal(size=g.x.shape)
    bird, animal, size = model.predict(noise, []).T
    assert bird.any() and (animal >= bird).all() and not (bird & size).any()
    model.save(tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict_proba(noise, []), model.predict_proba(noise, []))


def test_a_given_overrules_the_features_even_for_a_class_with_no_training_node(network):
    g = network()
    rules = ln.Rules("class kind: ant, bee, cat, dog\ngiven barks\nbarks <-> kind = dog")
    y, barks = np.array(["ant", "bee", "cat"])[g.y], np.arange(300) >= 290
    y[barks] = "dog"
    model = NodeClassifier(rules=rules).fit(g.x, g.edges, y, g.train, given={"barks": barks})
    predicted = model.predict(g.x, g.edges, given={"barks": barks})
    assert np.array_equal(predicted == "dog", barks) and (predicted == y).mean() > 0.9


def test_givens_follow_the_graphs_of_a_split(trees):
    flag, y = torch.arange(60) % 6 == 0, torch.arange(60) % 2
    model = GraphClassifier(rules=ln.Rules("class kind: deep, bushy\ngiven flag\nflag -> kind = deep"))
    model.fit(trees, y, range(21, 60), range(3, 21), given={"flag": flag})
    assert (model.predict(trees, given={"flag": flag}) == y).float().mean() > 0.95
    assert not model.predict(trees, given={"flag": torch.ones(60)}).any()


def test_labels_that_do_not_fit_the_rules(network):
    g, model = network(), NodeClassifier(rules=ln.Rules(TAXONOMY))
    y = ANSWERS[g.y]
    y[57] = [1, 0, 0]
    with pytest.raises(ln.Unsatisfiable, match='row 57 break.*"bird -> animal"'):
        model.fit(g.x, g.edges, y, range(50, 100))
    with pytest.raises(ln.InputError, match="declare 3 outputs"):
        model.fit(g.x, g.edges, g.y)
    with pytest.raises(ln.InputError, match='The label 2 is no position among the 2 values of "bird"'):
        model.fit(g.x, g.edges, 2 * y)


def test_commands(run, network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = network()
    bird, animal, size = ANSWERS[g.y].T
    nodes = pd.DataFrame(g.x).add_prefix("f").assign(id=range(300), split=np.repeat(["train", "test"], 150))
    nodes = nodes.assign(bird=np.where(bird, "Yes", "no"), animal=animal, size=np.where(size, "large", "small"))
    nodes.assign(stone=(g.y == 2) & (nodes.id % 2 == 0)).to_csv("nodes.csv", index=False)
    pd.DataFrame(g.edges.T, columns=["source", "target"]).to_csv("edges.csv", index=False)
    (tmp_path / "rules.txt").write_text(TAXONOMY + "given stone\nstone -> not animal\n")
    files = "nodes.csv", "--edges", "edges.csv"
    status, out, error = run("cyfa", "fit", *files, "--rules", "rules.txt", "--out", "model", "--json")
    assert status == 0, error
    assert json.loads(out)["test_accuracy"] > 0.9
    assert run("cyfa", "predict", "model", *files, "--out", "out.csv")[0] == 0
    written = pd.read_csv("out.csv")
    assert list(written) == ["id", "bird", "p_bird", "animal", "p_animal", "size", "p_size"]
    assert (written["size"] == nodes["size"]).mean() > 0.9
    assert (written.p_animal[2::6] == 0).all()


def test_a_large_given_keeps_its_last_digit():
    rules, x = ln.Rules("label late\ngiven time\ntime > 1700000000 <-> late"), np.arange(6.0)[:, None]
    given = {"time": 1_699_999_998 + np.arange(6)}
    model = FrozenClassifier(rules=rules).fit(x, [0, 0, 0, 1, 1, 1], given=given)
    assert model.predict(0 * x, given=given).flatten().tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "options", [{"rules": ln.Rules("class c: a, b")}, {"method": "cyfa", "alignment": Alignment(epochs=3)}]
)
def test_a_subclass_is_fitted_in_inference_mode_and_loads(options, tmp_path):
    class Probe(FrozenClassifier):
        pass

    x, y = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) % 2
    with torch.inference_mode():
        Probe(batch_size=7, **options).fit(x, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(x), FrozenClassifier(**options).fit(x, y).predict_proba(x))
    assert loaded.batch_size == 7


GROUPED = ln.Rules("class fine: 0..3; class coarse: 0..1; fine < 2 <-> coarse = 0")


@pytest.mark.parametrize("seed", range(3))
def test_coarse_labels_raise_the_accuracy_of_fine_ones(seed):
    rng = np.random.default_rng(seed)
    fine = np.arange(1600) % 4
    x = 2.2 * np.eye(4, 40)[fine] + rng.normal(size=(1600, 40))
    y = np.stack([np.where(np.arange(1600) < 40, fine, -100), fine // 2], axis=1)
    without, with_coarse = (FrozenClassifier(rules=GROUPED).fit(x, y, range(rows)) for rows in (40, 600))
    before, after = ((model.predict(x)[600:, 0] == fine[600:]).mean() for model in (without, with_coarse))
    assert after > before + 0.03
    assert np.array_equal(with_coarse.predict(x, known=y)[:, 0] // 2, fine // 2)


def test_coarse_labels_of_one_group_do_not_tilt_the_answers_to_it():
    rng = np.random.default_rng(0)
    fine = np.arange(3000) % 4
    x = 1.5 * np.eye(4, 10)[fine] + rng.normal(size=(3000, 10))
    y = np.stack([np.where(np.arange(3000) < 200, fine, -100), fine // 2], axis=1)
    train = np.r_[:100, 200 + np.flatnonzero(fine[200:2000] < 2)]
    model = FrozenClassifier(rules=GROUPED).fit(x, y, train, val_idx=range(100, 200))
    assert (model.predict(x[2000:])[:, 1] == 0).mean() == pytest.approx(0.5, abs=0.1)


def test_a_link_stands_for_the_edges_unless_it_is_given(tmp_path):
    y = np.arange(60) // 3 % 2  # paths of three nodes, each of one class
    x = y + 0.7 * np.random.default_rng(0).normal(size=60)
    middles = np.arange(1, 60, 3)
    edges = np.stack([np.r_[middles, middles, 0], np.r_[middles - 1, middles + 1, 0]])  # and a self-loop
    rules = ln.Rules("class side: 0..1; link knows; forall (i, j) in knows: side[i] = side[j]")
    NodeClassifier("own", rules=rules).fit(x, edges, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    unlinked = model.predict_proba(x, edges, given={"knows": np.full(60, -1)})
    joint = unlinked.reshape(20, 3, 2).prod(1).repeat(3, axis=0)
    np.testing.assert_allclose(model.predict_proba(x, edges), joint / joint.sum(1, keepdims=True), atol=1e-5)
    assert np.array_equal(model.predict(x, edges), joint.argmax(1))
    known = np.where(np.arange(60) % 3, -100, 1 - y)
    assert np.array_equal(model.predict(x, edges, known=known), 1 - y)
    pairs = {"knows": ln.Pairs(edges.T[:-1])}
    again = NodeClassifier("own", rules=rules).fit(x, edges, y, given=pairs)
    assert np.array_equal(again.predict(x, edges, given=pairs), joint.argmax(1))


def test_typed_givens_and_hidden_outputs(run, network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = network()
    text = "class kind: ant, bee, cat\nhidden label pet\ngiven sound: purr, buzz, none\ngiven note: text\n"
    text += 'sound = purr or contains(note, "whiskers") -> pet\npet -> kind = cat\n'
    (tmp_path / "r.rules").write_text(text)
    nodes = pd.DataFrame(g.x).add_prefix("f").assign(id=range(300), kind=np.array(["ant", "bee", "cat"])[g.y])
    nodes.assign(sound=np.where(g.y == 2, "purr", "buzz"), note="small").to_csv("nodes.csv", index=False)
    pd.DataFrame(g.edges.T, columns=["source", "target"]).to_csv("edges.csv", index=False)
    files = "nodes.csv", "--edges", "edges.csv"
    status, _, error = run("cyfa", "fit", *files, "--rules", "r.rules", "--backbone", "near", "--out", "model")
    assert status == 0, error
    nodes.assign(sound="buzz", note="Whiskers!").to_csv("nodes.csv", index=False)
    assert run("cyfa", "predict", "model", *files, "--out", "out.csv")[0] == 0
    assert set(pd.read_csv("out.csv").kind) == {"cat"}
