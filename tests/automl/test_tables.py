"""`fit` on ordinary tables: the blend, fair scores, and the options that say how rows count."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import logicnet as ln
from logicnet.automl import effort
from logicnet.automl.decoding import Answers
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.row_losses import ConditionalRowLoss, RowLoss
from logicnet.automl.splits import split
from logicnet.io.table import Table
from logicnet.models.networks import InputOptions
from logicnet.models.row_roles import RowRoles
from logicnet.models.table_network import TableNetwork


@pytest.fixture
def fit(run, tmp_path, monkeypatch):
    """Fits a frame with a third of the usual work, and gives the summary and what was printed beside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(effort, "SMALL_SECONDS", 0.6)
    monkeypatch.setattr("logicnet.report.write_report", lambda *_: None)

    def go(frame, *options, rules=None):
        frame.to_csv("train.csv", index=False)
        if rules:
            Path("r.rules").write_text(rules)
        words = ["--rules", "r.rules"] if rules else ["--target", "y"]
        status, out, err = run("fit", "train.csv", "--out", "model", "--json", *words, *options)
        assert status == 0, err
        return json.loads(out), err

    return go


@pytest.fixture
def predict(run):
    def go(frame):
        frame.to_csv("new.csv", index=False)
        status, _, err = run("predict", "model", "new.csv", "--out", "answers.csv")
        assert status == 0, err
        return pd.read_csv("answers.csv")

    return go


def noisy(rows, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)).round(3), columns=["u", "v"])
    frame["kind"] = random.choice(["p", "q", "r"], rows)
    return frame.assign(y=1 * (2 * frame["u"] + (frame["kind"] == "p") + shift > random.logistic(size=rows)))


@pytest.mark.parametrize(("model", "error"), [("auto", 0.05), ("network", 3)])
def test_a_straight_line_is_fitted(fit, predict, model, error):
    x = np.random.default_rng(0).uniform(0, 100, 600)
    fit(pd.DataFrame({"x": x, "y": 3 * x}), "--model", model, "--epochs", 60, "--no-refit")
    assert predict(pd.DataFrame({"x": [5, 95]}))["y"].tolist() == pytest.approx([15, 285], abs=error)


def test_with_no_rules_only_the_plain_model_is_trained_and_it_reopens_the_same(fit, predict):
    noisy(200, 1).to_csv("test.csv", index=False)
    summary, _ = fit(noisy(300), "--test", "test.csv")
    (variant,) = summary["variants"]
    assert variant["name"] == "no rules" and summary["folds"] == 5 and summary["rows"]["valid"] == 300
    assert [member["learner"] for member in summary["saved"]["members"]] == [
        "linear",
        "trees",
        "extra trees",
        "kernel",
        "network",
    ]
    assert variant["test"]["log_loss"] < summary["baseline"]["test"]["log_loss"] - 0.1
    answers = predict(noisy(200, 1))
    assert metrics.log_loss(answers["true_y"], answers["p_y"]) == pytest.approx(variant["test"]["log_loss"], abs=1e-5)


def test_a_false_rule_is_scored_on_the_rows_that_break_it_and_a_true_one_costs_nothing(fit):
    frame = noisy(300)
    frame.loc[frame["v"] > 1, "y"] = 0
    summary, _ = fit(frame, rules="label y; given u, v; v > 1 -> not y")
    plain, *ruled = summary["variants"]
    assert all(variant["score"] >= plain["score"] for variant in ruled)
    summary, _ = fit(frame, rules="label y; given u, v; u > 0.5 -> not y")
    assert summary["rows"]["valid"] == 300 and summary["variants"][0]["score"] == plain["score"]
    assert summary["saved"]["valid"]["accuracy"] < plain["valid"]["accuracy"] - 0.1


def test_a_rare_class_is_found_and_leads_the_scores(fit, predict):
    summary, _ = fit(noisy(2_000, shift=-5.5))
    assert (summary["headline"], summary["metric"]) == ("auprc", "log_loss")
    answers = predict(noisy(2_000, 1, shift=-5.5))
    at_one_half = metrics.f1_score(answers["true_y"], answers["p_y"] > 0.5)
    assert metrics.f1_score(answers["true_y"], answers["y"]) > at_one_half + 0.03


@pytest.mark.parametrize("model", ["auto", "network"])
def test_weights_move_the_probabilities_and_are_no_feature(fit, predict, model):
    frame = noisy(400).assign(y=np.arange(400) % 2)
    summary, _ = fit(frame.assign(w=1 + 8 * frame["y"]), "--sample-weight", "w", "--model", model, "--epochs", 5)
    assert {"name": "w", "left_out": "reserved"}.items() <= summary["features"][-1].items()
    assert predict(noisy(100, 1))["p_y"].mean() == pytest.approx(0.9, abs=0.05)


def test_trees_are_boosted_through_the_rules_and_fill_gaps(fit, predict):
    frame = noisy(400).assign(animal=lambda rows: 1 * (rows["u"] > 0))
    frame["bird"] = frame["animal"].where(frame["animal"] == 1) * (frame["v"] > 0)  # never known to be false for u < 0
    summary, _ = fit(
        frame.drop(columns="y"),
        "--model",
        "trees",
        "--method",
        "conditional",
        rules="label bird, animal; bird -> animal",
    )
    assert {member["learner"] for member in summary["saved"]["members"]} == {"trees", "extra trees"}
    answers = predict(pd.DataFrame({"u": [1, 1, -1], "v": [1, -1, 1], "kind": "p"}))
    assert answers["p_bird"].tolist() == pytest.approx([1, 0, 0], abs=0.1)


def test_an_imitation_weight_brings_in_distillation_and_acts_on_it(fit):
    def first_losses(imitation):
        options = "--imitation", imitation, "--epochs", 1, "--no-refit", "--effort", 0.1
        fit(noisy(100), *options, rules="label y; given v; v > 9 -> y")
        curves = RuleModel.load("model").summary["curves"]
        return curves["plain"]["losses"][0], curves["distill"]["losses"][0]

    plain, not_imitating = first_losses(0)
    assert not_imitating == pytest.approx(plain, rel=1e-4)
    assert first_losses(0.9)[1] != pytest.approx(plain, rel=1e-3)


def test_more_effort_trains_for_longer(fit):
    def steps(effort):
        fit(noisy(100), "--effort", effort, "--no-refit")
        return len(RuleModel.load("model").summary["curves"]["plain"]["losses"])

    assert steps(0.1) < steps(1)


def test_the_terminal_says_what_a_false_rule_costs(fit, run):
    noisy(150).to_csv("train.csv", index=False)
    Path("r.rules").write_text("label y; given u; u > 0.5 -> not y")
    _, out, _ = run("fit", "train.csv", "--rules", "r.rules", "--out", "model", "--model", "trees")
    lines = out.splitlines()
    assert [line.split("  ")[0] for line in lines[1:4]] == ["model", "no features", "no rules"]
    assert f"With the rules, accuracy falls from {lines[3].split()[2]} to" in out and "no better" not in out


def splits_of(frame, roles):
    rules = ln.Rules("label y")
    table = Table(frame, "rows")
    network = TableNetwork.of(table, rules.layout, InputOptions(roles=roles))
    return split(rules, network, table, None, None, FitOptions(roles=roles))


def test_folds_keep_groups_and_copies_whole_and_share_out_a_rare_class():
    frame = noisy(200).assign(shop=np.arange(200) % 40, z=np.random.default_rng(1).normal(size=200))
    folds = splits_of(frame, RowRoles(group="shop")).cross_validated().folds
    assert sorted(torch.cat([fold.held for fold in folds]).tolist()) == list(range(200))
    assert all(not set(frame["shop"][fold.held.numpy()]) & set(frame["shop"][fold.training.numpy()]) for fold in folds)
    twice = pd.concat([frame, frame], ignore_index=True).assign(y=lambda rows: 1 * (rows.index % 200 < 5))
    for fold in splits_of(twice, RowRoles()).cross_validated().folds:
        assert len(set((fold.held % 200).tolist())) == 40 and twice["y"][fold.held.numpy()].sum() == 2


def test_a_split_by_time_holds_out_the_latest_days():
    days = pd.Series(pd.date_range("2024-01-01", periods=20).repeat(5)).sample(
        frac=1, random_state=0, ignore_index=True
    )
    (fold,) = splits_of(noisy(100).assign(day=days), RowRoles(time="day")).cross_validated().folds
    assert len(fold.held) == 15 and days[fold.held.numpy()].min() > days[fold.training.numpy()].max()


def test_test_rows_that_repeat_training_rows_are_not_scored(fit):
    frame = noisy(120).assign(z=np.random.default_rng(1).normal(size=120))
    frame[80:].to_csv("test.csv", index=False)
    summary, notes = fit(frame[:100], "--test", "test.csv", "--model", "trees")
    assert summary["rows"]["test"] == 20 and "20 of 40 test rows repeat a training row" in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "tree"], 'Did you mean "trees"'),
        (["--metric", "r2"], "--metric r2 does not suit these targets"),
        (["--model", "trees", "--method", "distill"], 'Trees cannot be trained by the method "distill"'),
        (["--effort", "0"], "--effort should be a number from 0.1 to 100"),
        (["--imitation", "0.5"], '--imitation is for the method "distill"'),
        (["--group", "same"], "in one group"),
        (["--time", "same"], "start at one time"),
        (["--time", "u", "--valid", "train.csv"], "validation rows were given"),
    ],
)
def test_options_that_cannot_be_served_are_refused(fit, options, message):
    with pytest.raises(AssertionError, match=message):
        fit(noisy(50).assign(same=1), *options)
    assert not Path("model").exists()


def test_without_lightgbm_auto_does_without_trees_and_says_so(fit, monkeypatch):
    def refuse():
        raise ln.InputError("LightGBM cannot be loaded.")

    monkeypatch.setattr("logicnet.automl.blend.blending.load_lightgbm", refuse)
    summary, notes = fit(noisy(100))
    assert [member["learner"] for member in summary["saved"]["members"]] == ["linear", "kernel", "network"]
    assert "no trees" in notes


@pytest.mark.parametrize("values", [2, 4])
def test_weighted_scores_are_scikit_learns(values):
    random = np.random.default_rng(0)
    rules = ln.Rules("label y" if values == 2 else "class y: 0..3")
    truth = random.integers(values, size=200)
    shares = random.dirichlet(np.ones(values), 200).round(1) + 0.01  # with ties
    shares /= shares.sum(1, keepdims=True)
    weights = random.random(200)
    table = Table(pd.DataFrame({"x": weights, "y": truth}), "rows")
    examples = TableNetwork.of(table, rules.layout, InputOptions()).examples(table, "required")
    examples.inputs["weight"] = torch.from_numpy(weights)
    chosen = shares.argmax(1)
    answers = Answers(torch.from_numpy(chosen)[:, None], torch.from_numpy(shares[:, -rules.width :]))
    cells = np.eye(values)[truth][:, -rules.width :], shares[:, -rules.width :]
    expected = {
        "accuracy": metrics.accuracy_score(truth, chosen, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, chosen, sample_weight=weights),
        "f1": metrics.f1_score(truth, chosen, sample_weight=weights, average="binary" if values == 2 else "macro"),
        "log_loss": metrics.log_loss(truth, shares, sample_weight=weights),
        "auprc": metrics.average_precision_score(*cells, sample_weight=weights, average="micro"),
        "auc": metrics.roc_auc_score(*cells, sample_weight=weights, average="micro"),
    }
    assert {name: Scoring(rules, None).one(name, answers, examples) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (RowLoss, "label y; class kind: p, q, r; number v"),
        (ConditionalRowLoss, "label y; class kind: p, q, r; @ 2: y -> kind = p"),
    ],
)
def test_the_gradient_that_trees_follow_is_that_of_the_loss(kind, text):
    rules = ln.Rules(text)
    frame = noisy(6).astype(object)
    frame.loc[1, "y"] = frame.loc[2, "kind"] = None
    table = Table(frame.fillna("").astype(str), "rows")
    network = TableNetwork.of(table, rules.layout, InputOptions())
    examples = network.examples(table, "required")
    examples.inputs["weight"] = torch.arange(6.0)
    network.scale_numbers(examples.targets)
    loss = kind(RuleModel(rules, rules, network, "plain", 1.0), examples)
    logits = torch.randn(6, rules.width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    nudges = 1e-5 * torch.eye(logits.numel(), dtype=torch.float64).view(-1, *logits.shape)
    slopes = [(loss.total(logits + nudge) - loss.total(logits - nudge)) / 2e-5 for nudge in nudges]
    assert loss.derivatives(logits)[0].flatten().tolist() == pytest.approx(slopes, abs=1e-5)
