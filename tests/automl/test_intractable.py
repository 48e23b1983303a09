"""`fit` on rules whose marginals cannot be had: no budget to compile them, and no tolerance to approximate them."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logicnet as ln
from logicnet.errors import Row
from logicnet.report import write_report
from logicnet.teachers.approximate.estimator import Estimator

pytestmark = pytest.mark.filterwarnings("ignore::logicnet.ApproximationWarning")

SIDE = 4
CELLS = [f"c{row}{column}" for row, column in product(range(SIDE), repeat=2)]
EDGES = [(f"c{r}{c}", f"c{r + dr}{c + dc}") for r, c in product(range(SIDE), repeat=2) for dr, dc in ((0, 1), (1, 0))]
EDGES = [edge for edge in EDGES if edge[1] in CELLS]
HEAD = f"label {', '.join(CELLS)}\n"
HARD = [f"{a} -> {b}" for a, b in EDGES]
LIMITS = ("--budget", 0, "--tolerance", 0)
FIT = ("fit", "train.csv", "--rules", "r.rules", "--out", "model", "--epochs", 2, "--no-refit", "--json")


@pytest.fixture(autouse=True)
def never_exact(monkeypatch):
    """Rules this small are summed exactly even past the budget, so give all but the smallest an error."""
    estimate = Estimator.estimate

    def with_error(self, *arguments):
        return replace(estimate(self, *arguments), error=0.01, sampled=len(self.plan.circuit.left) > 20)

    monkeypatch.setattr(Estimator, "estimate", with_error)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """The cells from some diagonal on are true, which obeys `HARD`."""
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).uniform(0, 2 * SIDE - 2, 30)
    frame = pd.DataFrame({"x": x} | {cell: int(cell[1]) + int(cell[2]) > x for cell in CELLS})
    frame.to_csv("train.csv", index=False)
    return frame


def test_hard_rules_are_left_to_repair_by_name_and_soft_ones_stay(run):
    Path("r.rules").write_text(HEAD + "\n".join(HARD) + "\nkept @ 1: c00 -> c33")
    status, out, err = run(*FIT, *LIMITS, "--method", "conditional", "--weights", "written")
    assert status == 0, err
    summary = json.loads(out)
    assert summary["left_to_repair"] == HARD and f'"{HARD[0]}"' in err and "--budget" in err
    assert summary["saved"]["valid"]["broken"] == 0 and not summary["exact_inference"]
    assert ln.RuleClassifier.load("model").model_.teacher_rules.names == ["kept"]
    (verdict,) = [verdict for verdict in write_report("model", None)["verdicts"] if verdict["kind"] == "left_to_repair"]
    assert [item["name"] for item in verdict["items"]] == HARD


def test_soft_rules_all_act_in_the_answers(run, table):
    Path("r.rules").write_text(HEAD + "".join(f"@ 50: {a} <-> {b}\n" for a, b in EDGES))
    status, out, err = run(*FIT, *LIMITS, "--weights", "written")
    assert status == 0, err
    assert [row["method"] for row in json.loads(out)["variants"]] == ["plain", "plain"] and "left empty" in err
    status, _, err = run("predict", "model", "train.csv", "--out", "answers.csv")
    answers = pd.read_csv("answers.csv")
    assert status == 0 and "left empty" in err
    assert (answers[CELLS].nunique(axis=1) == 1).all() and answers["p_c00"].isna().all()
    with pytest.raises(ln.Intractable):
        ln.RuleClassifier.load("model").predict_proba(table)


def test_a_method_that_cannot_do_without_marginals_is_refused(run):
    Path("r.rules").write_text(HEAD + "".join(f"@ 1: {a} <-> {b}\n" for a, b in EDGES))
    status, _, err = run(*FIT, *LIMITS, "--weights", "written", "--method", "conditional")
    assert status == 2 and "--method plain" in err and '"c00 <-> c01"' in err and not Path("model").exists()


def test_rows_with_gaps_that_no_answer_completes_are_found_without_marginals(run, table):
    table = table.astype(dict.fromkeys(CELLS, object))
    table.loc[[4, 9], CELLS] = ""
    table.loc[[4, 9], ["c00", "c33"]] = True, False
    table.to_csv("train.csv", index=False)
    Path("r.rules").write_text(HEAD + "\n".join(HARD))
    status, _, err = run(*FIT, *LIMITS, "--method", "plain")
    assert status == 0 and "rules together: train.csv, line 6 and 11" in err


def test_only_the_refused_rows_lose_their_probabilities(run, monkeypatch):
    honest = ln.Teacher.marginals

    def refuse_high_scores(teacher):
        marginals = honest.__get__(teacher)
        if (refused := marginals[:, 0] > 0.85).any():
            raise ln.Intractable("The error in ", Row(int(refused.nonzero()[0])), " is too large.")
        return marginals

    monkeypatch.setattr(ln.Teacher, "marginals", property(refuse_high_scores))
    monkeypatch.setattr(ln.Rules, "exact", False)  # only an approximation refuses
    Path("r.rules").write_text("label a; given g; g -> a")  # with no rule, no teacher would be asked
    Path("scores.csv").write_text("a,g\n0.1,0\n0.9,0\n0.2,0\n0.3,0\n0.95,0\n0.9,0\n0.7,0\n")
    status, _, err = run("repair", "scores.csv", "--rules", "r.rules", "--out", "fixed.csv")
    fixed = pd.read_csv("fixed.csv")
    assert status == 0 and "scores.csv, line 3: The error in this row" in err
    assert fixed["a"].tolist() == [0, 1, 0, 0, 1, 1, 1]
    np.testing.assert_allclose(fixed["p_a"], [0.1, np.nan, 0.2, 0.3, np.nan, np.nan, 0.7], atol=1e-6)
