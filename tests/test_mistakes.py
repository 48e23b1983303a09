"""What a newcomer tries first gives the right result, or one message that shows the way out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score

import logicnet as ln
from logicnet.report import write_report

QUICK = {"method": "plain", "epochs": 10, "refit": False}
MIXED = "label urgent, late\nclass level: low, medium, high\ngiven hint\nhinted @ 3: hint <-> urgent"


@pytest.fixture
def tickets():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=300), "hint": random.integers(2, size=300)})
    level = np.array(["low", "medium", "high"])[np.digitize(X.x, [-0.5, 0.5])]
    return X, pd.DataFrame({"urgent": X.hint, "late": (X.x > 0).astype(int), "level": level})


def test_probabilities_of_a_class_are_in_the_order_that_scikit_learn_scores(tickets):
    X, y = tickets
    model = ln.RuleClassifier("class level: low, medium, high", **QUICK).fit(X, y.level)
    shares = model.predict_proba(X)
    assert (model.classes_[shares.argmax(1)] == model.predict(X)).all()
    assert log_loss(y.level, shares) < np.log(3)


def test_givens_may_be_a_frame_of_their_own(tickets):
    X, y = tickets
    model = ln.RuleClassifier(MIXED, **QUICK).fit(X[["x"]], y, given=X[["hint"]])
    assert (model.predict(X[["x"]], given=X[["hint"]])[:, 0] == X.hint).all()
    with pytest.raises(ln.InputError, match="given should be a dict by name"):
        model.predict(X[["x"]], given=X.hint.to_numpy())
    assert cross_val_score(model, X, y, cv=KFold(2)).min() > 0.3


def test_targets_left_among_the_features_are_named(tickets):
    X, y = tickets
    with pytest.raises(ln.InputError, match='X holds "late", which the model is to predict'):
        ln.RuleClassifier(MIXED).fit(X.assign(late=y.late), y)


def test_the_estimator_warns_in_its_own_terms(tickets):
    X, y = tickets
    with pytest.warns(UserWarning, match='give weights="written"'):
        ln.RuleClassifier(MIXED, **QUICK).fit(X, y.assign(urgent=1 - y.urgent))


def test_the_report_sees_a_gain_on_labels_beside_a_class(tickets, tmp_path):
    ln.RuleClassifier(MIXED, ignore="hint", **QUICK).fit(*tickets).save(tmp_path / "model")
    gain = next(v for v in write_report(tmp_path / "model", None)["verdicts"] if v["kind"] == "gain")
    assert "wholly right rows rises" in gain["title"]


def test_one_linked_document_cannot_be_split(run, tmp_path):
    (tmp_path / "a.conll").write_text("We O\nmet O\nAnn B-PER\n\n" * 30)
    status, _, error = run("fit", tmp_path / "a.conll", "--scheme", "bio", "--link-repeats", 1, "--out", tmp_path / "m")
    assert status == 2 and "in one document" in error


def test_ask_writes_no_json_under_the_name_of_a_table(run, tmp_path):
    status, _, error = run("kbqa", "ask", tmp_path / "model", "who?", "--out", tmp_path / "answers.csv")
    assert status == 2 and "ask writes JSON Lines" in error


def test_version_and_short_help(run):
    assert run("--version")[:2] == (0, f"logicnet {ln.__version__}\n")
    assert run("stl", "fit", "-h") == run("stl", "fit", "--help")
    assert "Teach neural networks" in run("-h")[1]


def test_a_layer_may_be_named_by_its_position():
    rules, network = ln.Rules("label a"), torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 1))
    hidden = ln.HiddenLoss(network, 0, rules, ln.ConditionalLoss(rules))
    network(torch.ones(4, 2))
    hidden(torch.ones(4, 1))
    assert hidden.probe.in_features == 3


def test_givens_in_the_place_of_the_logic():
    with pytest.raises(ln.RuleError, match="given="):
        ln.Rules("label a\ngiven g\ng -> a").fuzzy_loss(torch.zeros(2, 1), {"g": torch.ones(2)})


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("label a, b\n@ 1: a <- b", 'write "b -> a"'),
        ("label a, b\nif a then b", 'as "a -> b"'),
        ("label a, b\na -> b @ 2", "A weight comes first"),
        ("label a, b\na ->\n  b", "only inside brackets"),
        ("label a, b\na -> b // note", "A comment starts"),
        ("class tag: O, B-PER", "a space or a hyphen"),
        ("class c: x, y\nc = 'x'", "double quotes"),
        ("data/zoo.rules", "Rules.load"),
    ],
)
def test_rules_in_another_syntax(text, advice):
    with pytest.raises(ln.RuleError, match=advice):
        ln.Rules(text)


def test_less_than_a_negative_still_parses():
    assert len(ln.Rules('label a, "b<-c"\ngiven x\nx<-1 -> a\na<->"b<-c"  # <- note').names) == 2


def test_a_tagger_writes_no_conll_under_the_name_of_a_table(run, tmp_path):
    (data := tmp_path / "a.conll").write_text("We O\nmet O\nAnn B-PER\n\n" * 9)
    run("fit", data, "--scheme", "bio", "--method", "plain", "--epochs", 1, "--out", tmp_path / "m")
    status, _, error = run("predict", tmp_path / "m", data, "--out", tmp_path / "a.xlsx")
    assert status == 2 and "a tagger writes CoNLL" in error and not (tmp_path / "a.xlsx").exists()


def test_a_frame_of_targets_is_read_by_name():
    rules = ln.Rules("label bird, animal\nbird -> animal")
    frame = pd.DataFrame({"note": ["x", "y"], "animal": [1, 0], "bird": [0, 1]})
    assert rules.check(frame).tolist() == [[True], [False]]
    logits = torch.tensor([[1.0, -2.0]])
    assert ln.ConditionalLoss(rules)(logits, frame[:1]) == ln.ConditionalLoss(rules)(logits, torch.tensor([[0, 1]]))


def test_weights_that_are_no_dict():
    rules = ln.Rules("label a\nr @ 1: a")
    for weights, message in (([2.0], "got list"), (torch.ones(2), "got Tensor"), (ln.LearnedWeights(rules), "by_name")):
        with pytest.raises(ln.RuleError, match=message):
            rules.predict(torch.zeros(2, 1), weights=weights)


def test_a_bound_of_zero_is_met_exactly():
    values = torch.randn(200, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    found = ln.Rules("number rain, snow\nrain >= 0\nrain + snow <= 1").project(values, scale=[5.7, 0.3])[:, 0]
    assert (found[found < 1e-9] == 0).all() and not found.signbit().any()


def test_a_search_that_is_set_up_wrongly():
    with pytest.raises(ln.RuleError, match="same units"):
        ln.Box.around(torch.full((2, 3), 255.0), 0.1, low=0, high=1)
    with pytest.raises(ln.RuleError, match="start="):
        ln.find_input(ln.Rules("number y\ngiven x[3]\ny > 0"), torch.nn.Linear(3, 1), torch.zeros(3))


def test_running_text_is_not_tagged_by_its_first_word(run, tmp_path):
    (tmp_path / "in.txt").write_text("Ada Bo saw Cyton .\n")
    model = Path(__file__).parent / "saved" / "tagger" / "model"
    status, _, err = run("predict", model, tmp_path / "in.txt", "--out", tmp_path / "out.conll")
    assert status == 2 and "one token on a line" in err


def test_the_model_before_the_rules():
    with pytest.raises(ln.RuleError, match="the rules, then the model"):
        ln.worst_case_loss(torch.nn.Linear(1, 1), ln.Rules("label a\na"), ln.Box.around(torch.zeros(1, 1), 0.1))
