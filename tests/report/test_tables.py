"""No cell of a table that a command writes can run as a formula, and its text is still there."""

import csv
import re

import openpyxl
import pandas as pd
import pytest


def predict(folders, scratch):
    return "predict", folders("animals") / "model", folders("animals") / "valid.csv"


def repair(folders, scratch):
    (scratch / "rules.txt").write_text('label "=1+1"\nclass "+k": "=A1", "-A1"')
    notes = ["<script>", "@SUM(1)", "\t=1+1", "\r=1+1", "+1+1", "-1+1", "a\r=1+1", "#N/A"]
    frame = pd.DataFrame({"@note": notes, "=1+1": 0.7, "+k==A1": [0.2, 0.8] * 4, "+k=-A1": [0.8, 0.2] * 4})
    frame.to_parquet(scratch / "scores.parquet")
    return "repair", scratch / "scores.parquet", "--rules", scratch / "rules.txt"


def stl_predict(folders, scratch):
    return "stl", "predict", folders("signals") / "model", folders("signals") / "train.csv"


def stl_check(folders, scratch):
    return "stl", "check", folders("signals") / "train.csv", "--formula", "always(x > -100)"


def cyfa_predict(folders, scratch):
    home = folders("nodes")
    return "cyfa", "predict", home / "model", home / "nodes.csv", "--edges", home / "edges.csv"


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx"])
@pytest.mark.parametrize("command", [predict, repair, stl_predict, stl_check, cyfa_predict])
def test_cells_stay_text(run, request, tmp_path, command, extension):
    out = tmp_path / f"out.{extension}"
    status, _, err = run(*command(request.getfixturevalue, tmp_path), "--out", out)
    assert status == 0, err
    if extension == "xlsx":
        cells = [cell for row in openpyxl.load_workbook(out).active.iter_rows() for cell in row]
        assert {cell.data_type for cell in cells} <= {"s", "n", "b", "inlineStr"}
        texts = [cell.value for cell in cells if isinstance(cell.value, str)]
    else:
        with open(out, newline="", encoding="utf-8-sig") as stream:
            texts = [cell for row in csv.reader(stream, delimiter="," if extension == "csv" else "\t") for cell in row]
        assert not [text for text in texts if re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"-[\d.e-]+", text)]
    assert any("=1+1" in text for text in texts)
    assert command is stl_check or any("<script>" in text for text in texts)
