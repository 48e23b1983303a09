"""`logicnet report`: its verdicts, what it keeps private, models without findings, and bad input."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from logicnet.report.charts import Line, line_chart
from logicnet.report.wording import percent


def report(run, *arguments):
    status, out, err = run("report", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def named(result):
    return {verdict["kind"]: [item["name"] for item in verdict["items"]] for verdict in result["verdicts"]}


def edited(source, target, change):
    shutil.copytree(source, target)
    manifest = json.loads((target / "model.json").read_text())
    change(manifest["config"])
    (target / "model.json").write_text(json.dumps(manifest))
    return target


def test_each_planted_fault_is_named_and_nothing_else(run, animals, tmp_path):
    result = report(run, animals / "model", "--out", tmp_path / "page.html")
    faults = {kind: names for kind, names in named(result).items() if names and kind not in ("doubtful", "harmful")}
    expected = {"contradicted": "planted", "broken_in_data": "young", "never_fires": "ancient", "implied": "again"}
    assert faults == {kind: [name] for kind, name in expected.items()} | {"leak": ["x3"]}  # which settles the size
    assert result["verdicts"][0]["kind"] == "contradicted"
    assert (tmp_path / "page.html").read_text() == (animals / "model/report.html").read_text()


def test_written_weights_are_judged_from_the_counts(run, topics, tmp_path):
    status, out, _ = run("report", topics / "model", "--out", tmp_path / "page.html")
    score, *lines = out.splitlines()
    assert (
        status == 0 and score.startswith("Average precision on") and lines[0].startswith("The data contradicts 1 rule.")
    )
    assert lines[1].startswith('  "planted": Broken in') and "still follows it" in out


def test_a_shared_folder_holds_no_cell_and_no_path(run, animals, questions, tmp_path):
    before = (animals / "model/report.html").read_text()
    summary = json.dumps(json.loads((animals / "model/model.json").read_text())["config"]["summary"])
    for text in before, summary, (questions / "model/report.html").read_text():
        assert "secret" not in text and str(animals.parent) not in text
    row = report(run, animals / "model", "--data", animals / "valid.csv")["row"]
    assert (animals / "model/report.html").read_text() == before
    report(run, animals / "model", "--data", animals / "valid.csv", "--out", tmp_path / "page.html")
    page, cell = (tmp_path / "page.html").read_text(), row["cells"]["features"]["x0"]
    assert "secret" in page and cell in page and cell not in before + summary


def test_a_row_is_explained_as_predict_answers_it(run, animals, tmp_path):
    unlabelled = pd.read_csv(animals / "valid.csv").iloc[:, :6]
    unlabelled.to_csv(path := tmp_path / "new.csv", index=False)
    run("predict", animals / "model", path, "--out", tmp_path / "answers.csv")
    line = report(run, animals / "model", "--data", path)["row"]["line"]
    answer = pd.read_csv(tmp_path / "answers.csv").iloc[line - 2]
    row = report(run, animals / "model", "--data", path, "--row", line - 1)["row"]
    assert row == report(run, animals / "model", "--data", path, "--line", line)["row"] and row["changed"]
    for output in row["outputs"][:4]:
        yes, share = answer[output["output"]], answer[f"p_{output['output']}"]
        assert (output["after"], output["target"]) == (("no", "yes")[yes], None)
        assert output["p_after"] == pytest.approx(share if yes else 1 - share, abs=1e-4)
    assert row["rules"][0]["name"] in run("report", animals / "model", "--data", path, "--line", line)[1]


def test_a_model_without_findings(run, animals, tmp_path):
    old = edited(animals / "model", tmp_path / "old", lambda c: [c["summary"].pop(k) for k in ("findings", "weights")])
    assert named(report(run, old)) == {"gain": [], "leak": ["x3"], "implied": ["again"], "no_findings": []}
    assert "Validation score" in (old / "report.html").read_text()
    with_data = named(report(run, old, "--data", animals / "train.csv", "--out", tmp_path / "page.html"))
    assert with_data["contradicted"] == ["planted"] and "no_findings" not in with_data


@pytest.mark.parametrize(("kind", "key"), [("signals", "scores"), ("nodes", "scores"), ("questions", "findings")])
def test_other_kinds_without_findings(run, request, tmp_path, kind, key):
    source = request.getfixturevalue(kind) / "model"
    old = edited(source, tmp_path / "model", lambda config: config.pop(key))
    assert "accuracy" in named(report(run, source)) and report(run, old)["verdicts"]
    assert 5000 < (old / "report.html").stat().st_size < (source / "report.html").stat().st_size


@pytest.mark.parametrize("name", ["table", "text", "tagger", "numbers", "local", "stl", "kbqa", "nodes", "graphs"])
def test_models_of_earlier_versions(run, tmp_path, name):
    folder = Path(__file__).parents[1] / "saved" / name / "model"
    assert report(run, folder, "--out", tmp_path / "page.html")["verdicts"]
    assert "<table" in (tmp_path / "page.html").read_text()


def test_a_rule_with_local_weights_is_partly_true_on_new_rows_too(run):
    home = Path(__file__).parents[1] / "saved/local"
    verdicts = named(report(run, home / "model", "--data", home / "rows.csv"))
    assert verdicts["doubtful"] and "contradicted" not in verdicts


def test_counts_are_dropped_once_the_rules_are_edited(run, animals, tmp_path):
    folder = edited(animals / "model", tmp_path / "model", lambda config: None)
    (folder / "rules.txt").write_text("# A comment changes nothing.\n" + (folder / "rules.txt").read_text())
    assert "contradicted" in named(report(run, folder))
    (folder / "rules.txt").write_text((folder / "rules.txt").read_text().replace("age < 59", "age < 70"))
    result = report(run, folder)
    assert "broken_in_data" not in named(result) and "edited" in result["verdicts"][-1]["title"]


def test_a_search_cut_short_is_said(run, animals, tmp_path):
    folder = edited(animals / "model", tmp_path / "m", lambda config: config["summary"]["findings"].update(tested=2))
    assert "cut_short" in named(report(run, folder)) and "2 of the 7 rules" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "model/model.json"], "should end in .html"),
        (["--row", "1"], "give --data FILE"),
        (["--data", "valid.csv", "--row", "1", "--line", "2"], "one of --row N and --line N"),
        (["--data", "valid.csv", "--row", "121"], "has no row 121. Its rows run from 1 to 120"),
        (["--data", "valid.csv", "--line", "1"], "line 1: holds no row"),
        (["--data", "absent.csv"], "absent.csv: cannot be read"),
        (["--out", "valid.csv/page.html"], "cannot be written"),
    ],
)
def test_bad_options(run, animals, monkeypatch, arguments, message):
    monkeypatch.chdir(animals)
    status, out, err = run("report", "model", *arguments)
    assert (status, out) == (2, "") and message in err


def test_bad_folders(run, animals, nodes, tmp_path):
    assert "is not a saved model" in run("report", tmp_path)[2]
    assert "--data is for the models" in run("report", nodes / "model", "--data", nodes / "nodes.csv")[2]
    damages = [
        lambda summary: summary["findings"]["data"]["broken"].pop(),
        lambda summary: summary["findings"]["answers"].pop("moved"),
        lambda summary: summary["curves"]["plain"].update(scores=["<b>"]),
        lambda summary: summary["performance"]["tallies"][0]["lines"][0].update(found="<b>"),
    ]
    for number, damage in enumerate(damages):
        folder = edited(animals / "model", tmp_path / str(number), lambda config, harm=damage: harm(config["summary"]))
        status, _, err = run("report", folder)
        assert status == 2 and "damaged" in err
        assert (folder / "report.html").read_text() == (animals / "model/report.html").read_text()


def test_the_page_needs_no_heavy_library(animals, tmp_path):
    code = "import sys, logicnet.report as r; r.write_report(*sys.argv[1:]); print(*sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code, animals / "model", tmp_path / "page.html"], text=True)
    assert not {"torch", "pandas", "matplotlib"} & set(out.split())


@pytest.mark.parametrize("ys", [[0.5], [0, 0, 0], [1, float("nan"), -3e9], [1e-12, 2e-12], list(range(5000))])
def test_a_chart_stays_inside_its_plot(ys):
    chart = line_chart("", "", "", [Line("a", range(1, len(ys) + 1), ys, 1)])
    left, right, top, bottom = chart["plot"]
    points = [tuple(map(float, point.split(","))) for point in chart["lines"][0]["points"].split()]
    assert 0 < len(points) < 700 and all(left <= x <= right and top <= y <= bottom for x, y in points)


def test_a_rare_break_does_not_read_as_none():
    assert list(map(percent, (0, 1e-5, 0.5, 0.99999, 1, None))) == ["0%", "<0.1%", "50.0%", ">99.9%", "100%", "–"]
