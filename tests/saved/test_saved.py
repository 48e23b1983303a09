"""Models that earlier versions saved still open, and give the same answers."""

import json

import pandas as pd
import pytest
from saved.make import CASES, HERE, answering


def read(path):
    if path.suffix == ".jsonl":
        return (
            pd.DataFrame(map(json.loads, path.read_text().splitlines())).explode(["answers", "scores"]).infer_objects()
        )
    return pd.read_csv(path, sep="," if path.suffix == ".csv" else r"\s+")


@pytest.mark.parametrize("name", CASES)
def test_answers_are_the_same(name, run, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE / name)
    command, file = answering(name, tmp_path)
    status, _, err = run(*command)
    assert status == 0, err
    pd.testing.assert_frame_equal(read(tmp_path / file), read(HERE / name / file), check_dtype=False, atol=2e-4)
    assert run("report", "model", "--out", tmp_path / "report.html")[0] == 0
