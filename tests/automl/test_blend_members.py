"""The members of a blend, each against a reference or on data that it alone suits."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss

import logicnet as ln
from logicnet.automl import effort
from logicnet.automl.blend.boosting import TreeRecipe, boost
from logicnet.automl.blend.kernel_fit import KernelProblem, KernelRecipe
from logicnet.automl.blend.stacking import blend_weights
from logicnet.automl.model import RuleModel
from logicnet.automl.row_losses import RowLoss
from logicnet.automl.splits import Fold
from logicnet.io.table import Table
from logicnet.models import trees
from logicnet.models.kernel import random_frequencies
from logicnet.models.linear import LinearInputs
from logicnet.models.networks import InputOptions
from logicnet.models.table_network import TableNetwork


def loss_of(text, frame, weights=None):
    rules = ln.Rules(text)
    table = Table(frame, "rows")
    network = TableNetwork.of(table, rules.layout, InputOptions())
    examples = network.examples(table, "required")
    if weights is not None:
        examples.inputs["weight"] = torch.from_numpy(weights).float()
    return RowLoss(RuleModel(rules, rules, network, "plain", 1.0), examples)


@pytest.mark.parametrize("copies", [1, 20], ids=["by row", "by feature"])
def test_the_kernel_is_weighted_ridge_regression_on_the_combinations(copies):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(60, 2)), columns=["u", "v"])
    frame = frame.assign(
        shop=random.choice(["p", "q"], 60), a=random.integers(2, size=60), c=random.integers(3, size=60)
    )
    weights = random.uniform(0.5, 2, 60)
    loss = loss_of("label a; class c: 0..2", frame, weights)
    copied = loss.examples.take(torch.arange(60).repeat(copies))
    copied.inputs["weight"] = copied.tensor("weight") / copies
    frequencies = random_frequencies(4, 20_000 if copies == 1 else 500, seed=0)
    problem = KernelProblem(LinearInputs.of(loss.examples), frequencies, RowLoss(loss.model, copied))
    model = problem.solve(KernelRecipe(sharpness=1.6, penalty=0.1))

    x = np.hstack([loss.examples.tensor("numbers"), pd.get_dummies(frame["shop"])])
    chosen = np.eye(6)[3 * frame["a"] + frame["c"]]
    shares = np.average(chosen, 0, weights)
    ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=1.6 / np.square(x[:, None] - x).sum(-1).mean())
    scores = np.exp(ridge.fit(x, chosen - shares, weights).predict(x) + shares)
    joint = (scores / scores.sum(1, keepdims=True)).reshape(-1, 2, 3)
    expected = np.hstack([joint[:, 1].sum(1, keepdims=True), joint.sum(1)])
    np.testing.assert_allclose(
        loss.index.log_probs(model(loss.examples)).exp(), expected, atol=0.003 if copies == 1 else 0.015
    )


def refitted_and_reopened(x, y, tmp_path):
    """Each learner's weight in a fit on a hierarchy of 40 labels, whose saved model is checked to answer the same."""
    rules = ln.Rules.hierarchy([(f"n{leaf}", f"n{leaf // 9 + 36}") for leaf in range(36)], [f"n{n}" for n in range(40)])
    y = np.hstack([y, y.reshape(-1, 4, 9).any(2)]).astype(int)
    model = ln.RuleClassifier(rules, epochs=2).fit(x, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(ln.RuleClassifier.load(tmp_path / "model").predict_proba(x), model.predict_proba(x))
    return {member["learner"]: member["weight"] for member in model.summary_["saved"]["members"]}


def test_a_hierarchy_with_one_path_a_row_goes_to_the_kernel(tmp_path):
    random = np.random.default_rng(0)
    leaves = np.arange(360) % 36
    x = random.normal(size=(36, 8))[leaves] + random.normal(0, 0.3, (360, 8))
    weights = refitted_and_reopened(x, np.eye(36)[leaves], tmp_path)
    assert max(weights, key=weights.get) == "kernel"


def test_no_saved_array_has_an_entry_for_each_training_row(tmp_path):
    x = np.random.default_rng(0).normal(size=(90, 3))
    model = ln.RuleClassifier("label y", epochs=1, effort=0.3).fit(x, np.square(x).sum(1) > 2.4)
    assert any(member["learner"] == "kernel" and member["weight"] for member in model.summary_["saved"]["members"])
    model.save(tmp_path / "model")
    for name, array in load_file(tmp_path / "model" / "weights.safetensors").items():
        assert len(x) not in array.shape, name


def test_many_noisy_labels_get_a_whitened_network_and_no_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "SMALL_SECONDS", 0.1)
    random = np.random.default_rng(0)
    weights = refitted_and_reopened(random.normal(size=(100, 4)) + 3, random.random((100, 36)) < 0.2, tmp_path)
    assert list(weights) == ["linear", "network", "whitened network"] and weights["whitened network"] > 0


def test_weights_by_output_give_each_label_to_the_member_that_knows_it():
    random = np.random.default_rng(0)
    true = random.normal(0, 2, (2_000, 2))
    frame = pd.DataFrame(1 * (true > random.logistic(size=true.shape)), columns=["a", "b"])
    loss = loss_of("label a, b", frame.assign(x=random.normal(size=2_000)))
    logits = torch.from_numpy(np.where(np.eye(2, dtype=bool)[:, None], true, random.normal(0, 2, (2, 2_000, 2))))
    assert blend_weights(logits, loss, by_output=True).numpy() == pytest.approx(np.eye(2), abs=0.12)
    shared = blend_weights(logits, loss)
    assert torch.equal(shared[:, 0], shared[:, 1])


def test_trees_keep_to_one_thread_on_macos(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    large = np.empty((trees.THREADED_CELLS, 1), np.float32)
    monkeypatch.setattr(trees.sys, "platform", "linux")
    assert trees.threads_for(large) == 8
    monkeypatch.setattr(trees.sys, "platform", "darwin")
    assert trees.threads_for(large) == 1


def test_trees_find_the_few_features_that_matter_among_hundreds():
    x = np.random.default_rng(0).normal(size=(700, 400))
    y = np.where(x[:, 0] > -0.3, x[:, 1] > -0.5, x[:, 2] > 1)
    model = ln.RuleClassifier("label y", refit=False, epochs=1).fit(x[:200], y[:200])
    assert log_loss(y[200:], model.predict_proba(x[200:])) < 0.3


def test_the_estimator_takes_an_effort():
    x = np.random.default_rng(0).normal(size=(2_500, 2))
    fits = [ln.RuleClassifier(epochs=1, effort=effort).fit(x, x.prod(1) > 0) for effort in (0.1, 1)]
    assert [fit.summary_["folds"] for fit in fits] == [1, 5]


def test_boosting_stops_once_its_gains_are_negligible():
    frame = pd.DataFrame({"x": np.arange(200.0) % 7, "y": np.arange(200) % 7 // 4})
    loss = loss_of("label y", frame)
    fold = Fold(torch.arange(150), torch.arange(150, 200))
    held = RowLoss(loss.model, loss.examples.take(fold.held))
    arguments = partial(RowLoss, loss.model), loss.constant(), TreeRecipe.of(150, 1, extra=False), 0
    boosted = boost(loss.examples, [fold], *arguments, score=lambda logits: -held.total(logits))
    assert held.total(boosted.held_logits) < 0.5 and boosted.grown < 1_000
