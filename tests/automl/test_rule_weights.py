"""What `fit` does with soft rules that the labels break."""

import json

import numpy as np
import pandas as pd
import pytest

from logicnet.automl.model import RuleModel

HEAD = "label a, b\ngiven hint, noise\na -> b\n"


@pytest.fixture
def fit(run, tmp_path):
    """`hint` tells `b` where x0 > 0, and tells its opposite elsewhere. The features tell `b` only roughly."""
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 3))
    b = x[:, 1] + 1.5 * random.normal(size=900) > 0
    frame = pd.DataFrame(x.round(3), columns=["x0", "x1", "x2"]).assign(
        a=b & (x[:, 2] > 0), b=b, hint=b == (x[:, 0] > 0), noise=random.random(900) < 0.5
    )
    frame = frame.astype(dict.fromkeys(["a", "b", "hint", "noise"], int)).assign(low=x[:, 0], high=x[:, 0] + 1)

    def go(rules, *options, head=HEAD, name="model"):
        used = frame if "number" in head else frame.drop(columns=["low", "high"])
        used[:600].to_csv(tmp_path / "train.csv", index=False)
        used[600:].to_csv(tmp_path / "test.csv", index=False)
        (tmp_path / "r.rules").write_text(head + rules)
        files = tmp_path / "train.csv", "--rules", tmp_path / "r.rules", "--test", tmp_path / "test.csv"
        code, out, err = run("fit", *files, "--out", tmp_path / name, "--epochs", 6, "--no-refit", "--json", *options)
        assert code == 0, err
        return json.loads(out), err

    return go


def test_a_wrong_rule_is_named_and_changes_nothing(fit, tmp_path):
    clean, _ = fit("")
    planted, notes = fit("wrong @ 5: a -> not b\nrandom @ 3: noise -> a\nright @ 2: not b -> not a\n", name="planted")
    found = {entry["rule"]: (entry["learned"], entry["contradicted"]) for entry in planted["weights"]}
    assert found == {"wrong": (0, True), "random": (0, True), "right": (2, False)}
    assert 'contradict "wrong" and "random"' in notes
    assert planted["saved"]["test"]["auprc"] == pytest.approx(clean["saved"]["test"]["auprc"], abs=1e-3)
    saved = RuleModel.load(tmp_path / "planted")
    assert (saved.rules.names[1:], saved.teacher_rules.names[1:]) == (["wrong", "random", "right"], ["right"])


def test_written_weights_are_kept_on_request(fit):
    learned, written = (
        fit("random @ 9: noise <-> b\n", "--method", "plain", "--weights", w)[0] for w in ("learned", "written")
    )
    assert "weights" not in written
    assert written["saved"]["test"]["auprc"] < learned["saved"]["test"]["auprc"] - 0.1


def test_local_weights_use_a_half_true_rule_and_are_saved(fit, run, tmp_path):
    single, _ = fit("half @ 4: hint <-> b\n", "--no-givens-as-features", "--method", "conditional")
    local, _ = fit("half @ 4: hint <-> b\n", "--no-givens-as-features", "--method", "conditional", "--weights", "local")
    assert local["weights"][0]["low"] == 0 and local["weights"][0]["high"] > 3
    assert local["saved"]["test"]["auprc"] > single["saved"]["test"]["auprc"] + 0.05
    assert run("predict", tmp_path / "model", tmp_path / "test.csv", "--out", tmp_path / "out.csv")[0] == 0
    answers, truth = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tmp_path / "test.csv")
    assert (answers["b"] == truth["b"])[truth["x0"] > 0.2].mean() > 0.97


def test_a_wrong_rule_about_numbers_is_left_out(fit):
    rules = "upside @ 2: high <= low\nrandom @ 3: noise -> a\nfine @ 1: low <= high\n"
    summary, _ = fit(rules, head=HEAD + "number low, high\n")
    assert [entry["learned"] for entry in summary["weights"]] == [0, 0, 1]


def test_an_unknown_way_is_refused(run, fit, tmp_path):
    with pytest.raises(AssertionError, match='Did you mean "local"'):
        fit("", "--weights", "locl")
