"""Models that earlier versions saved still open, and give the same answers."""

import json
import pickle

import pandas as pd
import pytest
import torch
from saved.make import CASES, HERE, answering

import logicnet as ln
from logicnet.automl.model import RuleModel


def read(path):
    if path.suffix == ".jsonl":
        return (
            pd.DataFrame(map(json.loads, path.read_text().splitlines())).explode(["answers", "scores"]).infer_objects()
        )
    return pd.read_csv(path, sep="," if path.suffix == ".csv" else r"\s+")


@pytest.mark.parametrize("name", CASES)
def test_answers_are_the_same(name, run, tmp_path, monkeypatch):
    if "--encoder" in CASES[name][1]:
        pytest.importorskip("transformers")
    monkeypatch.chdir(HERE / name)
    command, file = answering(name, tmp_path)
    status, _, err = run(*command)
    assert status == 0, err
    then = read(HERE / name / file)
    now = read(tmp_path / file)[then.columns]  # it may have more
    pd.testing.assert_frame_equal(now, then, check_dtype=False, atol=2e-4)
    assert run("report", "model", "--out", tmp_path / "report.html")[0] == 0


def test_rules_that_index_past_an_array_survive_printing_pickling_and_saving(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = RuleModel.load(HERE / "overrun" / "model")
    assert model.rules.names[1] == "forall i: on[i] -> on[i + 1]"
    for rules in model.rules, ln.Rules(str(model.rules)), pickle.loads(pickle.dumps(model.rules)):
        assert rules.violations(torch.tensor([0, 1, 1])).tolist() == [0, 1, 1]
    model.save("again")
    status, _, err = run("predict", "again", HERE / "overrun" / "runs.csv", "--out", "answers.csv")
    assert status == 0, err
    expected = read(HERE / "overrun" / "answers.csv")
    pd.testing.assert_frame_equal(read(tmp_path / "answers.csv")[expected.columns], expected, atol=2e-4)
