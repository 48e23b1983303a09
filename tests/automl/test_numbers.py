"""The commands with rule losses, and with number outputs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logicnet as ln

RULES = """number low, high
label wide
given cap
order: low < high
capped: high <= cap
span: wide <-> high - low >= 2000
"""
FIT = ("fit", "train.csv", "--rules", "r.rules", "--out", "model")


def rows(count, seed):
    x, y = np.random.default_rng(seed).normal(size=(2, count))
    low, width = 5e6 + 3000 * x, 1 + 2000 * abs(y)
    return pd.DataFrame(
        {"x": x, "y": y, "cap": low + width + 5, "low": low, "high": low + width, "wide": width >= 2000}
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.rules").write_text(RULES)
    train = rows(200, 0)
    train.loc[:20, "low"] = np.nan
    train.loc[30, "high"] = -100
    train.to_csv("train.csv", index=False)
    rows(60, 1).to_csv("test.csv", index=False)


def test_fit_predict_and_check_on_numbers(run):
    status, out, _ = run("check", "train.csv", "--rules", "r.rules", "--json")
    assert status == 1 and {violation["line"] for violation in json.loads(out)["violations"]} == {32}
    status, out, err = run(*FIT, "--test", "test.csv", "--epochs", 20, "--no-refit", "--json")
    table = {row["variant"]: row["test"] for row in json.loads(out)["variants"]}
    assert status == 0 and list(table) == ["plain", "plain + projection", "dl2", "dl2 + projection"]
    assert "1 of 200 rows break" in err
    assert table["plain"]["broken"] > 0.2 and table["plain"]["r2"] > 0.8
    assert table["plain + projection"]["broken"] == table["dl2 + projection"]["broken"] == 0
    rows(60, 1)[["x", "y", "cap"]].to_csv("new.csv", index=False)
    assert run("predict", "model", "new.csv", "--out", "answers.csv")[0] == 0
    answers = pd.read_csv("answers.csv")
    assert list(answers) == ["x", "y", "cap", "low", "high", "wide", "p_wide"]
    errors = (answers[["low", "high"]] - rows(60, 1)[["low", "high"]]).to_numpy()
    assert np.sqrt((errors**2).mean()) == pytest.approx(json.loads(out)["saved"]["test"]["rmse"])
    assert run("check", "answers.csv", "--rules", "r.rules")[0] == 0


def test_repair_moves_numbers_and_gives_up_a_label_that_leaves_them_no_room(run):
    Path("r.rules").write_text("number y\nlabel big\ngiven cap\nfloor: y >= 0\nbig -> y >= 10\nceiling: y <= cap")
    Path("scores.csv").write_text("y,big,cap\n3,0.9,20\n3,0.9,5\n-100,0.1,5\n4,0.2,5\n")
    status, out, _ = run("repair", "scores.csv", "--rules", "r.rules", "--out", "fixed.csv", "--json")
    assert status == 0 and json.loads(out)["changed"] == 3
    assert pd.read_csv("fixed.csv")[["y", "big"]].values.tolist() == [[10, 1], [3, 0], [0, 0], [4, 0]]
    Path("scores.csv").write_text("y,big,cap\n3,0.9,5\n3,0.9,-1\n")
    status, _, err = run("repair", "scores.csv", "--rules", "r.rules", "--out", "none.csv")
    assert status == 2 and "line 3" in err and '"floor" and "ceiling"' in err and not Path("none.csv").exists()


def test_each_rule_loss_has_its_rows(run):
    Path("r.rules").write_text("label wide, right\ngiven cap\nwide -> right")
    frame = rows(200, 0)
    frame.assign(right=frame["wide"] | (frame["x"] > 0)).to_csv("train.csv", index=False)
    status, out, _ = run(*FIT, "--method", "semantic,fuzzy", "--method", "dl2", "--epochs", 2, "--no-refit", "--json")
    variants = json.loads(out)["variants"]
    assert [row["variant"] for row in variants[::2]] == ["semantic", "fuzzy", "dl2"]
    curves = ln.RuleClassifier.load("model").summary_["curves"]
    assert len({curve["losses"][-1] for curve in curves.values()}) == 3
    assert all(row["valid"]["broken"] == 0 for row in variants[1::2])
    Path("r.rules").write_text("label wide, right\np(wide) <= p(right)\n@ 1: p(wide) <= 0.9")
    status, out, _ = run(*FIT, "--method", "fuzzy", "--epochs", 1, "--json")
    assert status == 0 and json.loads(out)["variants"][1]["valid"]["broken"] == 0


def test_refusals_name_the_rule_and_the_way_out(run):
    status, _, err = run(*FIT, "--method", "semantic")
    assert status == 2 and '"order"' in err and '"dl2"' in err
    Path("r.rules").write_text(RULES + "area: low * high >= 0")
    status, _, err = run(*FIT)
    assert status == 2 and '"area" is not linear' in err and "weight" in err


def test_the_estimator_takes_numbers():
    frame = rows(100, 0)
    model = ln.RuleClassifier("number low, high\nlow <= high", method="plain", epochs=20, refit=False)
    found = model.fit(frame[["x", "y"]], frame[["low", "high"]]).predict(frame[["x", "y"]])
    assert (found[:, 0] <= found[:, 1]).all() and model.score(frame[["x", "y"]], frame[["low", "high"]]) > 0.5
