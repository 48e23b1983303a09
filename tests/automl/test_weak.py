"""`fit` with few labels or none, on generated notes whose kind is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

KINDS = ["billing", "fault", "sales"]
RULES = """
class kind: billing, fault, sales
given note: text
bills @ 1: contains(note, "billing0", "billing1", "billing2") -> kind = billing
faults @ 1: contains(note, "fault0", "fault1", "fault2") -> kind = fault
deals @ 1: contains(note, "sales0", "sales1", "sales2") -> kind = sales
guess @ 1: contains(note, "any0", "any1", "any2") -> kind = sales
"""
FIT = ["fit", "train.csv", "--rules", "notes.rules", "--out", "model", "--epochs", 10]


def notes(count, seed):
    """Each has five of its kind's 30 words, and three of 30 that any kind uses."""
    random = np.random.default_rng(seed)
    kinds = random.choice(KINDS, count)
    words = [[f"{stem}{random.integers(30)}" for stem in [kind] * 5 + ["any"] * 3] for kind in kinds]
    return pd.DataFrame({"note": [" ".join(random.permutation(some)) for some in words], "kind": kinds})


def write_train(labelled, count=600):
    rows = notes(count, 0)
    rows.assign(kind=rows["kind"][:labelled]).to_csv("train.csv", index=False)


def summary_of(run, *arguments):
    status, out, err = run(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes.rules").write_text(RULES)
    notes(600, 0)[["note"]].to_csv("train.csv", index=False)
    notes(200, 1).to_csv("test.csv", index=False)


def test_with_no_labels_the_student_answers_rows_that_no_rule_covers(run):
    status, out, err = run(*FIT)
    assert status == 0, err
    assert all(word in out for word in ("coverage", "overlap", "conflict", "estimated accuracy", "has no score"))
    assert "accuracy" not in out.replace("estimated accuracy", "")
    assert run("predict", "model", "test.csv", "--out", "answers.csv")[0] == 0
    test = pd.read_csv("test.csv")
    uncovered = ~test["note"].str.contains(r"[a-z][012]\b")
    assert uncovered.sum() > 50
    assert (pd.read_csv("answers.csv")["kind"] == test["kind"])[uncovered].mean() > 0.9


def test_test_rows_are_scored_and_decide_nothing(run):
    alone = summary_of(run, *FIT)
    scored = summary_of(run, *FIT, "--test", "test.csv")
    assert scored["weak"] == alone["weak"]
    assert scored["saved"]["test"]["accuracy"] > 0.9
    weights = {line["rule"]: line["weight"] for line in alone["weak"]["rules"]}
    assert weights["guess"] < weights["deals"] / 4


def test_validation_labels_are_scored_first_and_then_train(run):
    summary = summary_of(run, *FIT, "--valid", "test.csv")
    assert summary["rows"] == {"train": 600, "valid": 200}
    assert summary["saved"]["refitted"] and "valid" not in summary["saved"]
    assert (summary["weak"]["labelled_rows"], summary["weak"]["imitation"]) == (200, pytest.approx(2 / 3))
    assert summary["weak"]["rules"][0]["accuracy"] == 1
    assert summary_of(run, *FIT, "--valid", "test.csv", "--no-refit")["weak"]["labelled_rows"] == 0


@pytest.mark.parametrize(("labelled", "more"), [(150, []), (600, ["--method", "distill"])])
def test_a_model_that_left_out_a_rule_about_words_opens_again(run, labelled, more):
    write_train(labelled)
    Path("notes.rules").write_text(RULES + 'wrong @ 1: contains(note, "fault3", "fault4", "fault5") -> kind = sales')
    summary_of(run, *FIT, *more)
    assert "wrong" not in Path("model/teaching.txt").read_text()
    status, _, err = run("predict", "model", "test.csv", "--out", "answers.csv")
    assert status == 0, err
    assert (pd.read_csv("answers.csv")["kind"] == pd.read_csv("test.csv")["kind"]).mean() > 0.9


def test_imitation_sets_how_much_the_teacher_counts_beside_the_labels(run):
    write_train(3)
    taught, untaught = (summary_of(run, *FIT, "--test", "test.csv", "--imitation", share) for share in (0.9, 0))
    assert (taught["weak"]["imitation"], untaught["weak"]["imitation"]) == (0.9, 0)
    assert taught["variants"][0]["test"]["accuracy"] > untaught["variants"][0]["test"]["accuracy"] + 0.2


@pytest.mark.parametrize(
    ("labelled", "more", "from_rules"), [(150, [], True), (151, [], False), (30, ["--method", "plain"], False)]
)
def test_enough_labels_or_a_method_ask_for_the_usual_fit(run, labelled, more, from_rules):
    write_train(labelled)
    assert ("weak" in summary_of(run, *FIT, "--epochs", 1, *more)) == from_rules


@pytest.mark.parametrize(
    ("labelled", "more", "from_rules"), [(0, [], True), (100, [], False), (100, ["--balance", "0.5"], True)]
)
def test_a_table_of_numbers_needs_fewer_labels_for_the_usual_fit(run, labelled, more, from_rules):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 2)), columns=["x", "z"])
    table["high"] = (table["x"] > 0).astype(int)
    table[:500].assign(high=table["high"][:labelled]).to_csv("train.csv", index=False)
    table[500:].to_csv("test.csv", index=False)
    Path("notes.rules").write_text("label high; given x; @ 1: x > 0.5 -> high; @ 1: x < -0.5 -> not high")
    summary = summary_of(run, *FIT, "--test", "test.csv", *more)
    assert ("weak" in summary) == from_rules
    assert summary["saved"]["test"]["accuracy"] > 0.85


def test_trees_for_several_classes_open_again(run):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "z"])
    table.to_csv("train.csv", index=False)
    votes = "@ 1: x < -0.5 -> size = S; @ 1: -0.4 < x < 0.4 -> size = M; @ 1: x > 0.5 -> size = L"
    Path("notes.rules").write_text(f"class size: S, M, L; given x; {votes}")
    summary_of(run, *FIT)
    status, _, err = run("predict", "model", "train.csv", "--bare", "--out", "answers.csv")
    assert status == 0, err
    truth = np.array(list("SML"))[np.digitize(table["x"], [-0.45, 0.45])]
    assert (pd.read_csv("answers.csv")["size"] == truth).mean() > 0.9


def test_what_the_rules_leave_out_is_noted(run):
    head = "class kind: billing, fault, sales; given note: text"
    Path("notes.rules").write_text(
        f'{head}; @ 1: contains(note, "fault0") -> kind = fault; idle @ 1: note = "" -> kind = fault'
    )
    status, _, err = run(*FIT, "--epochs", 1)
    assert status == 0, err
    assert all(words in err for words in ('sets off "idle"', "kind = billing", "kind=sales"))


@pytest.mark.parametrize(
    ("labelled", "more", "message"),
    [
        (0, ["--imitation", 0], "only the labels"),
        (0, ["--weights", "local"], "fitted to labels"),
        (0, ["--balance", "billling=0.5"], 'Did you mean "billing"'),
        (0, ["--model", "trees"], "must read text"),
        (600, ["--balance", "uniform"], "the labels show the balance"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(run, labelled, more, message):
    write_train(labelled)
    status, _, err = run(*FIT, *more)
    assert status != 0 and message in " ".join(err.split())
    assert not Path("model").exists()
