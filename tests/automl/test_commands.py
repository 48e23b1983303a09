"""fit, predict, check, repair and demo on tables, and the estimator over the same code."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_score

import logicnet as ln
from logicnet.automl.metrics import average_precision

RULES = """label bird, animal
class size: small, large
given caged
taxonomy: bird -> animal
cage: caged -> size = small
@ 1: bird -> size = small
"""
FIT = ("fit", "train.csv", "--rules", "zoo.rules", "--out", "model")


def zoo(rows, seed):
    rng = np.random.default_rng(seed)
    x, colour, caged = rng.normal(size=(2, rows)), rng.choice(["red", "blue"], rows), rng.random(rows) < 0.3
    size = np.where(caged | (colour == "red"), "small", "large")
    frame = pd.DataFrame({"id": range(rows), "x": x[0], "y": x[1], "colour": colour, "caged": caged, "size": size})
    return frame.assign(animal=1 * (x[0] > -0.5), bird=1 * ((x[0] > -0.5) & (x[1] > 0)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("zoo.rules").write_text(RULES)
    zoo(300, 0).to_csv("train.csv", index=False)
    zoo(100, 1).to_csv("test.csv", index=False)


def test_fit_predict_check(run):
    status, out, _ = run(*FIT, "--test", "test.csv", "--effort", 0.2, "--json")
    summary = json.loads(out)
    rows = {row["variant"]: row for row in summary["variants"]}
    assert status == 0 and list(rows) == ["plain", "plain + projection", "student", "teacher", "conditional"]
    obeying = [row for row in rows.values() if row["obeys_rules"]]
    assert summary["saved"]["variant"] == max(obeying, key=lambda row: row["score"])["variant"]
    assert all(row["test"]["broken"] == 0 for row in obeying)
    truth = zoo(100, 1)
    truth.drop(columns=["bird", "size"]).iloc[:, ::-1].to_parquet("new.parquet")
    assert run("predict", "model", "new.parquet", "--out", "answers.csv")[0] == 0
    answers = pd.read_csv("answers.csv")
    assert list(answers)[-8:] == [
        "bird",
        "animal",
        "size",
        "p_bird",
        "p_animal",
        "p_size",
        "p_size=small",
        "p_size=large",
    ]
    right = (answers[["bird", "animal", "size"]] == truth[["bird", "animal", "size"]]).all(axis=1).mean()
    assert right == pytest.approx(summary["saved"]["test"]["exact"]) and right > 0.75
    assert (answers["p_bird"] <= answers["p_animal"] + 1e-6).all() and (answers["p_size"][truth["caged"]] == 1).all()
    found = json.loads(run("check", "answers.csv", "--rules", "zoo.rules", "--json")[1])
    assert not any(violation["hard"] for violation in found["violations"])
    assert run("predict", "model", "test.csv", "--out", "test.csv")[0] == 2


def test_a_seed_repeats_and_the_test_rows_decide_nothing(run):
    weights = []
    for more in ((), ("--test", "test.csv")):
        status, out, _ = run(*FIT, "--method", "teacher", "--epochs", 2, *more)
        assert status == 0 and "taught by the rules" in out and "no rules" not in out
        weights.append(Path("model/weights.safetensors").read_bytes())
    assert weights[0] == weights[1]


def test_training_labels_that_break_a_rule_are_named(run):
    frame = zoo(60, 0).astype({"bird": object, "animal": object})
    frame.loc[[3, 7], ["bird", "animal"]] = 1, 0
    frame.loc[9, "bird"] = ""
    frame.to_csv("train.csv", index=False)
    status, _, err = run(*FIT, "--method", "conditional", "--epochs", 1)
    assert status == 0 and '"taxonomy": train.csv, line 5 and 9' in err
    status, out, _ = run("check", "train.csv", "--rules", "zoo.rules")
    assert status == 1 and 'train.csv, line 9: breaks "taxonomy"' in out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.rename(columns={"bird": "brid"}), 'no column "bird", which the rules declare as an output'),
        (lambda f: f.replace({"large": "lagre"}), 'is not a value of "size". Did you mean "large"?'),
        (lambda f: f.assign(bird=0.5), 'line 2: column "bird" holds "0.5"'),
        (lambda f: f.assign(caged=(f["id"] == 4) / 2), 'line 6: The given "caged" is 0.5 in this row'),
    ],
)
def test_bad_tables_exit_2_and_save_nothing(run, change, message):
    change(zoo(30, 0)).to_csv("train.csv", index=False)
    status, out, err = run(*FIT)
    assert status == 2 and message in err and not out and not Path("model").exists()


def test_repair(run):
    Path("scores.csv").write_text(
        "id,bird,p_animal,size=small,size_large,caged\n007,0.9,0.4,0.1,0.9,1\n8,1,0,0.5,0.5,0\n"
    )
    assert run("repair", "scores.csv", "--rules", "zoo.rules", "--out", "fixed.csv")[0] == 0
    fixed = pd.read_csv("fixed.csv", dtype={"id": str})
    assert fixed.iloc[0, :5].tolist() == ["007", 1, 1, 1, "small"] and fixed["bird"][1] <= fixed["animal"][1]
    # The two labels meet at the mean of their logits, which is at odds of the square root of 9 times 4/6.
    assert [fixed["p_bird"][0], fixed["p_animal"][0]] == pytest.approx(2 * [6**0.5 / (1 + 6**0.5)])
    assert (
        json.loads(run("repair", "fixed.csv", "--rules", "zoo.rules", "--out", "again.csv", "--json")[1])["rows"] == 2
    )
    Path("scores.csv").write_text("bird,animal,size,caged\n2.5,0.4,small,1\n")
    assert "--logits" in run("repair", "scores.csv", "--rules", "zoo.rules", "--out", "fixed.csv")[2]


def test_an_arff_header_supplies_the_rules(run):
    rows = [f"{x},{'a/b' if x > 20 else 'a' if x > 10 else 'c'}" for x in range(30)] * 3
    Path("t.arff").write_text(
        "\n".join(["@attribute x numeric", "@attribute class hierarchical a,a/b,c", "@data", *rows])
    )
    assert run("fit", "t.arff", "--out", "model", "--method", "conditional", "--epochs", 30)[0] == 0
    assert run("predict", "model", "t.arff", "--out", "a.jsonl")[0] == 0
    assert pd.read_json("a.jsonl", lines=True)[["a", "a/b", "c"]].iloc[[0, 29]].to_numpy().tolist() == [
        [0, 0, 1],
        [1, 1, 0],
    ]


@pytest.mark.parametrize("model", ["auto", "trees"])
def test_linked_rows_in_a_table(run, model):
    Path("zoo.rules").write_text("label bird\nlink nest\nforall (i, j) in nest: bird[i] <-> bird[j]")
    frame = zoo(60, 0).sort_values("bird").groupby("bird").head(20)
    frame.assign(nest=[f"n{i // 2}" if i < 36 else "" for i in range(40)]).sample(frac=1, random_state=0).to_csv(
        "train.csv"
    )
    status, out, err = run(*FIT, "--model", model, "--epochs", 2, "--effort", 0.1, "--json")
    assert status == 0 and json.loads(out)["exact_inference"] and "approximate" not in err
    run("predict", "model", "train.csv", "--out", "a.csv")
    assert (pd.read_csv("a.csv").groupby("nest")["bird"].nunique() == 1).all()


def test_the_demo_gains_five_points_and_keeps_edits(run):
    status, out, _ = run("demo", "--json")
    summary = json.loads(out)
    assert status == 0 and summary["saved"]["test"]["broken"] == 0
    assert summary["saved"]["test"]["accuracy"] >= summary["variants"][0]["test"]["accuracy"] + 0.05
    Path("logicnet-demo/digits.rules").write_text("label typo\ntpyo")
    assert 'Did you mean "typo"' in run("demo")[2]


def test_the_estimator(run):
    frame, outputs = zoo(300, 0), ["bird", "animal", "size"]
    X, y = frame.drop(columns=outputs), frame[outputs]
    model = clone(ln.RuleClassifier(RULES, method="conditional", epochs=25)).fit(X, y)
    assert model.score(X, y) == (model.predict(X) == y.to_numpy()).all(1).mean() > 0.8
    model.save("model")
    for copy in (ln.RuleClassifier.load("model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    digits = ln.RuleClassifier("class n: 3..4\ngiven g\ng -> n = 4", method="plain", epochs=1)
    assert digits.fit(X[["x"]].to_numpy(), 3 + frame["caged"], {"g": frame["caged"]}).predict([[0.0]], {"g": [1]}) == [
        4
    ]
    single = ln.RuleClassifier("label bird", method="plain", epochs=20)
    assert cross_val_score(single, X[["x", "y"]].to_numpy(), y["bird"], cv=2, scoring="roc_auc").min() > 0.9


def test_help_and_import_load_nothing_heavy():
    code = """
import sys, logicnet.cli.main as cli
cli.app(["--help"], standalone_mode=False)
assert not {"torch", "numpy", "pandas", "numba"} & set(sys.modules)
import logicnet; logicnet.Rules("label a")
assert not {"pandas", "sklearn", "matplotlib", "transformers"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_many_labels_are_refitted_as_an_ensemble_on_all_the_rules():
    rng = np.random.default_rng(0)
    edges = [(f"n{i}", f"n{rng.integers(i)}") for i in range(1, 60)]
    edges += [(f"n{i}", f"n{j}") for i in range(12) for j in range(i)]
    rules = ln.Rules.hierarchy(edges)
    X = rng.normal(size=(40, 3))
    y = rules.predict(torch.from_numpy(X @ rng.normal(size=(3, 60)))).numpy()
    model = ln.RuleClassifier(rules, method="conditional", epochs=2).fit(X, y)
    network = model.model_.network
    assert len({float(member.head.weight.detach().sum()) for member in (network, *network.ensemble)}) == 5
    assert model.summary_["exact_inference"] and model.model_.teacher_rules is rules
    model.save("model")
    assert (ln.RuleClassifier.load("model").predict_proba(X) == model.predict_proba(X)).all()


def test_every_soft_rule_of_a_large_grid_reaches_the_teacher(monkeypatch):
    monkeypatch.setattr("logicnet.automl.fit.findings", lambda *_: {})  # which take longer than the fit
    across = [f"@ 1: x[{row}, {column}] <-> x[{row}, {column + 1}]" for row in range(10) for column in range(9)]
    down = [f"@ 1: x[{row}, {column}] <-> x[{row + 1}, {column}]" for row in range(9) for column in range(10)]
    X = np.linspace(-1, 1, 8)[:, None]
    model = ln.RuleClassifier("\n".join(["label x[10, 10]", *across, *down]), "plain", epochs=1, refit=False)
    model.set_params(weights="written").fit(X, np.repeat(X > 0, 100, 1))
    assert len(model.model_.teacher_rules.names) == 180 and model.summary_["exact_inference"]


def test_no_label_is_left_out_of_the_score_for_its_name(run):
    scores = []
    for name in ("bird", "GO0008150"):
        zoo(60, 0).rename(columns={"bird": name}).drop(columns="size").to_csv("train.csv", index=False)
        Path("zoo.rules").write_text(f"label {name}, animal, caged")
        scores.append(json.loads(run(*FIT, "--method", "plain", "--epochs", 1, "--json")[1])["variants"][0]["valid"])
    assert scores[0] == scores[1]


def test_options_that_would_do_nothing_are_refused_or_noted(run):
    assert "--learning-rate should be above 0" in run(*FIT, "--learning-rate", 0)[2]
    assert 'both name "colour"' in run(*FIT, "--text", "colour", "--categorical", "colour")[2]
    zoo(20, 1).rename(columns={"bird": "brid"}).to_csv("test.csv", index=False)
    status, _, err = run(*FIT, "--test", "test.csv", "--method", "plain", "--epochs", 1)
    assert status == 0 and 'No test row has a target for "bird"' in err


def test_a_given_from_text_reads_the_column_that_is_named_and_not_the_first(run):
    flagged = np.arange(40) % 2
    body = [f"a long note {'but' if flag else 'and'} number {row}" for row, flag in enumerate(flagged)]
    frame = pd.DataFrame({"title": [f"the title of row {row}" for row in range(40)], "body": body, "good": flagged})
    frame.to_csv("train.csv", index=False)
    Path("zoo.rules").write_text("label good\ngiven contrast\ngood <-> contrast")
    command = (*FIT, "--given", "contrast=has:but", "--method", "plain", "--epochs", 1)
    status, _, err = run(*command)
    assert status == 2 and '"title" and "body" all hold text' in err
    assert run(*command, "--text", "body")[0] == 0
    assert (ln.RuleClassifier.load("model").predict(frame) == flagged).all()


def test_average_precision_is_scikit_learns_with_ties():
    rng = np.random.default_rng(0)
    truth = rng.random(500) < 0.2
    scores = (truth + rng.normal(size=500)).round(1)
    assert average_precision(truth, scores) == pytest.approx(average_precision_score(truth, scores))
