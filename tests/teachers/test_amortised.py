"""The hidden-layer loss, the amortised teacher and the selector."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn.utils.rnn import pack_sequence

import logicnet as ln

RULES = ln.Rules("label a, b\na -> b")


def test_hidden_loss_trains_only_what_lies_under_the_layer():
    model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(inplace=True), nn.Linear(8, 2))
    names, x = list(model.state_dict()), torch.randn(6, 3)
    hidden = ln.HiddenLoss(model, "0", RULES, RULES.semantic_loss)
    model(x)
    twin = copy.deepcopy(model)
    loss = hidden()
    torch.testing.assert_close(loss, RULES.semantic_loss(hidden.probe(twin[0](x))))
    loss.backward()
    assert model[0].weight.grad.any() and model[2].weight.grad is None
    assert list(model.state_dict()) == names and len(list(hidden.parameters())) == 2
    hidden.remove()
    model(x)
    with pytest.raises(ln.RuleError, match="Run the model first"):
        hidden()


def test_hidden_loss_on_a_recurrent_layer():
    rules, model = ln.Rules.tagging(["O", "B-X", "I-X"]), nn.ModuleDict({"reader": nn.GRU(4, 5, batch_first=True)})
    with pytest.raises(ln.RuleError, match='Did you mean "reader"'):
        ln.HiddenLoss(model, "raeder", rules, rules.semantic_loss)
    hidden = ln.HiddenLoss(model, "reader", rules, ln.ConditionalLoss(rules), features=5)
    states, targets = model["reader"](torch.randn(2, 3, 4))[0], torch.tensor([[1, 2, 0], [0, 1, -100]])
    torch.testing.assert_close(hidden(targets), ln.ConditionalLoss(rules)(hidden.probe(states), targets))


TEXT = "label e[6], a, b\nclass c: x, y, z\ngiven g\nexactly(2, e)\ne[0] -> c != x\n@ 2: g -> e[1]\na -> b"


@pytest.mark.parametrize("budget", [40, 3_000_000])
def test_amortised_teacher_follows_the_teacher_and_obeys(budget):
    rules, exact = ln.Rules(TEXT, budget=budget), ln.Rules(TEXT)
    torch.manual_seed(0)
    logits, given = torch.randn(700, rules.width), {"g": torch.rand(700)}
    amortised = ln.AmortisedTeacher(rules, hidden=48).fit(logits[:500], {"g": given["g"][:500]}, steps=500)
    logits, given = logits[500:], {"g": given["g"][500:]}
    teacher = rules.teacher(logits, given, amortised=amortised)
    errors = (teacher.marginals - exact.teacher(logits, given).marginals).abs()
    assert not teacher.exact and errors.mean() < 0.02 < (rules.probabilities(logits) - teacher.marginals).abs().mean()
    assert amortised.error == pytest.approx(float(errors[:, amortised.columns].mean().detach()), rel=0.5)
    assert ((teacher.marginals[:, :6] > 0.5).sum(1) != 2).any()
    assert rules.check(teacher.mode, given)[:, rules.hard].all()
    loaded = ln.AmortisedTeacher(rules, hidden=48)
    with pytest.raises(ln.RuleError, match="not been fitted"):
        rules.predict(logits, given, amortised=loaded)
    loaded.load_state_dict(amortised.state_dict())
    assert torch.equal(rules.predict(logits, given, amortised=loaded), teacher.mode)
    student = logits.clone().requires_grad_()
    ln.DistillationLoss(rules, imitation=1.0, reduction="sum", amortised=loaded)(student, given=given).backward()
    torch.testing.assert_close(student.grad, (rules.probabilities(logits) - teacher.marginals).detach())
    for query in (teacher.entropy, teacher.sample, lambda: rules.teacher(logits, given, strength=2, amortised=loaded)):
        with pytest.raises(ln.RuleError, match="amortised teacher"):
            query()


def test_selector_recovers_planted_features():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(600, 12))).add_prefix("f")
    y = pd.DataFrame({"a": X["f3"] > 0, "b": X["f7"] > -0.5, "other": X["f9"] > 0}).astype(int)
    rules = "label a, b, other\n@ 1: a -> b"
    selector = clone(ln.RuleSelector(rules)).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["f3", "f7"]
    assert (selector.activation_importances_[0].argmax(), selector.violation_importances_[0].argmax()) == (3, 7)
    pipeline = make_pipeline(ln.RuleSelector(rules, k=2), ln.RuleClassifier(rules, "plain", epochs=3)).fit(X, y)
    assert pipeline[0].get_support(indices=True).tolist() == [3, 7] and pipeline.predict(X).shape == (600, 3)
    assert not ln.RuleSelector(rules).fit(X.drop(columns=["f3", "f7"]), y).get_support().any()


def test_selector_keeps_a_sparse_matrix_sparse(monkeypatch):
    X = sparse.csr_array(np.random.default_rng(0).random((300, 10)) < 0.4, dtype=float)
    y = X[:, [3, 7]].toarray().astype(int)
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    assert ln.RuleSelector("label a, b\n@ 1: a -> b", k=2).fit(X, y).get_support(indices=True).tolist() == [3, 7]


def test_hidden_loss_can_be_trained_after_a_first_call_in_inference_mode():
    model, x = nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 2)), torch.randn(6, 3)
    hidden = ln.HiddenLoss(model, "0", RULES, RULES.semantic_loss)
    with torch.inference_mode():
        model(x)
        hidden()
    model(x)
    hidden().backward()
    assert hidden.probe.weight.grad.any()


@pytest.mark.parametrize("wrap", [lambda x: {"states": x}, lambda x: (pack_sequence(list(x)), None)])
def test_hidden_loss_reads_a_dict_or_a_packed_sequence(wrap):
    rules, model, states = ln.Rules.tagging(["O", "B-X", "I-X"]), nn.Sequential(nn.Identity()), torch.randn(2, 3, 4)
    hidden = ln.HiddenLoss(model, "0", rules, rules.semantic_loss)
    model(wrap(states))
    torch.testing.assert_close(hidden(), rules.semantic_loss(hidden.probe(states)))


def test_amortised_answers_obey_a_rule_on_the_edge_of_a_float32_given():
    rules, logits = ln.Rules("label a\ngiven dose, spare\ndose <= 0.1 <-> a"), torch.linspace(-2, 2, 40)[:, None]
    given = {"dose": torch.tensor([0.1, 0.5]).repeat(20), "spare": torch.full((40,), torch.nan)}
    with torch.inference_mode():
        amortised = ln.AmortisedTeacher(rules, hidden=4).fit(logits, given, steps=5)
    assert rules.predict(logits, given, amortised=amortised).flatten().tolist() == [1, 0] * 20


def test_amortised_teacher_leaves_the_impossible_impossible():
    rules, logits = ln.Rules("class c: x, y, z\n@ 30: c = x"), torch.zeros(40, 3)
    amortised = ln.AmortisedTeacher(rules, hidden=4).fit(logits, steps=20)
    logits[:, 0] = -torch.inf
    assert not rules.teacher(logits, amortised=amortised).marginals[:, 0].any()
