import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

from logicnet.stl.readers.recording import Recording
from logicnet.stl.scores import hold_out


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text("time,Speed,brake\n0,1,0\n0.5,7,1\n1,9,1\n1.5,5,0\n2,8,0\n")


def test_check_says_where(run):
    formula = "always[0,1.5s](speed < 5 and (brake -> eventually[0,1] speed <= 5))"
    status, out, _ = run("stl", "check", "log.csv", "-f", formula, "--json", "--out", "trace.csv")
    (report,) = json.loads(out)["recordings"]
    assert (status, report["holds"], report["robustness"]) == (1, False, -4)
    assert report["violations"][0] == {"part": "speed < 5", "first": 1, "last": 3, "worst": -4, "from": 0.5, "to": 1.5}
    assert [(v["first"], v["last"], v["worst"]) for v in report["violations"][1:]] == [(1, 1, -2)]
    assert pd.read_csv("trace.csv")["robustness"].tolist() == [-4, -4, -4, -3, -3]


def test_check_reads_a_bare_comparison_at_every_time(run):
    assert run("stl", "check", "log.csv", "-f", "speed <= 9")[0] == 0
    status, out, _ = run("stl", "check", "log.csv", "-f", "speed < 9")
    assert status == 1 and "sample 2 (time 1.0): speed < 9" in out
    status, out, _ = run("stl", "check", "log.csv", "-f", "always[50,60](speed < 0)")
    assert status == 1 and "inconclusive" in out and "past the signal's end" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "log.csv", "-f", "always[3,1](speed > 0)"], "[3,1] is reversed"),
        (["check", "log.csv", "-f", "sped > 0"], 'no signal "sped"'),
        (["check", "log.csv", "-f", "sped == 1"], 'Did you mean "Speed"'),
        (["check", "log.csv", "-f", "speed < 95 and eventually brake"], 'not clear when "speed < 95" applies'),
        (["check", "log.csv", "-f", "speed > 0", "--max-gap", "soon"], "such as 2s"),
        (["check", "log.csv"], "Give one formula"),
        (["check", "log.csv", "-f", "speed > 0", "--out", "log.csv"], "is also an input"),
        (["fit", "log.csv", "--out", "model"], "has no label"),
        (["fit", "log.csv", "--out", "."], "not a saved model"),
        (["predict", ".", "log.csv"], "not a saved model"),
    ],
)
def test_bad_input_exits_2(run, arguments, message):
    status, _, error = run("stl", *arguments)
    assert status == 2 and message in error and [path.name for path in Path().iterdir()] == ["log.csv"]


def test_vibration_to_formula_and_back(run):
    rng, times, rows = np.random.default_rng(0), np.arange(8192) / 8000, ["file,label,rig"]
    for index in range(6):
        label = ("fine", "$\\worn$")[index % 2]
        sound = rng.normal(0, 0.05, 8192) + index % 2 * 0.3 * np.sin(2 * np.pi * 1500 * times)
        wavfile.write(f"{index}.wav", 8000, sound.astype(np.float32))
        rows.append(f"{index}.wav,{label},{index // 2}")
    Path("index.csv").write_text("\n".join(rows))
    options = "--method", "search", "--bands", 4, "--hop", 512, "--group", "rig", "--json"
    result = json.loads(run("stl", "fit", "index.csv", "--out", "model", *options)[1])
    assert "db_1000_2000Hz >=" in result["formulas"]["$\\worn$"]
    assert [result["scores"]["holdout"][key] for key in ("recordings", "examples", "accuracy")] == [2, 26, 1]
    assert Path(result["picture"]).read_bytes().startswith(b"\x89PNG")

    assert "accuracy 1.0000" in run("stl", "predict", "model", "index.csv", "--out", "windows.csv")[1]
    assert pd.read_csv("windows.csv")["start"].tolist() == list(range(0, 6145, 512)) * 6
    worn = result["formulas"]["$\\worn$"]
    assert [run("stl", "check", f"{i}.wav", "--model", "model", "-f", worn)[0] for i in (0, 1)] == [1, 0]
    Path("test.csv").write_text("file,label\n./2.wav,fine\n")
    Path("twice.csv").write_text("\n".join([*rows, rows[1]]))
    for test in ("index.csv", "test.csv"):
        assert "both the training set" in run("stl", "fit", "index.csv", "--out", "m", "--test", test)[2]
    assert "listed already" in run("stl", "predict", "model", "twice.csv")[2]
    assert "is also an input" in run("stl", "predict", "model", "index.csv", "--out", "0.wav")[2]
    wavfile.write("fast.wav", 16000, np.zeros(8192, np.int16))
    assert "16000 Hz, and the formulas at 8000" in run("stl", "predict", "model", "fast.wav")[2]

    # The text in the folder is the model, and applying it loads no learning library.
    Path("model/formulas.stl").write_text("false\ntrue\n")
    script = (
        "import sys, atexit; from logicnet.cli.main import main;"
        "atexit.register(lambda: print({'torch', 'sklearn', 'numba'} & set(sys.modules))); main(sys.argv[1:])"
    )
    out = subprocess.run([sys.executable, "-c", script, "stl", "predict", "model", "1.wav"], capture_output=True).stdout
    assert out.split()[-4:] == [b"fine", b"13", b"13", b"set()"]


def test_a_split_never_divides_a_group_or_empties_a_class():
    labels = ["a"] * 12 + ["b"] * 6 + ["rare"] * 2
    recordings = [Recording(str(i), np.zeros((1, 1)), ("x",), str(i // 2), label) for i, label in enumerate(labels)]
    for seed in range(10):
        train, held = hold_out(recordings, 0.3, seed)
        assert not {r.group for r in train} & {r.group for r in held}
        assert sorted(r.label for r in held) == ["a"] * 4 + ["b"] * 2 and len(train) == 14


def test_fit_refuses_idle_options_and_the_report_drops_the_scores_of_edited_formulas(run):
    np.savez("runs.npz", X=np.arange(20.0)[:, None, None] + np.zeros((1, 1, 8)), y=np.arange(20) > 9)
    fit = "stl", "fit", "runs.npz", "--out", "model", "--method", "search"
    status, _, error = run(*fit, "--bands", 8)
    assert status == 2 and "--bands needs --features" in error
    assert run(*fit)[0] == 0 and json.loads(run("report", "model", "--json")[1])["scores"]
    Path("model/formulas.stl").write_text("x0 > 100\nx0 > 200\n")
    result = json.loads(run("report", "model", "--json")[1])
    assert not result["scores"] and "edited" in result["verdicts"][0]["title"]


def test_fit_reads_uneven_stamps_and_blanks_and_shows_the_network_s_weights(run):
    rng, rows = np.random.default_rng(0), ["run,time,x,label"]
    for index in range(24):
        for step in sorted({0, 11, *rng.choice(12, 20)}):
            value = "" if rng.random() < 0.1 else 5 * (index % 2) * (step > 5) + rng.normal(0, 0.2)
            rows.append(f"{index},{step / 10 + rng.uniform(0, 0.02):.3f},{value},{'ab'[index % 2]}")
    Path("runs.csv").write_text("\n".join(rows))
    status, out, error = run("stl", "fit", "runs.csv", "--out", "model", "--method", "both", "--holdout", 0)
    assert status == 0 and "weighted" in out and "blank samples" in error and "uneven stamps" in error
    assert (
        " per " in Path("model/weighted.stl").read_text()
        and "network's weights" in Path("model/report.html").read_text()
    )
    assert "accuracy 1.0000" in run("stl", "predict", "model", "runs.csv")[1]


def test_fit_says_when_its_formulas_fit_poorly(run):
    np.savez("noise.npz", X=np.random.default_rng(0).normal(size=(300, 1, 3)), y=np.arange(300) % 3)
    _, out, error = run("stl", "fit", "noise.npz", "--out", "model", "--style", "concise", "--holdout", 0, "--json")
    assert json.loads(out)["poor_fit"] and "fit the training set poorly" in error
    assert json.loads(run("report", "model", "--json")[1])["verdicts"][0]["kind"] == "poor_fit"
