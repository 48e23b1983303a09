"""Counts and causes against loops over rows, with the rules written out in Python."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from logicnet.automl.loading import read_rows
from logicnet.automl.model import RuleModel
from logicnet.automl.summary import rule_stats
from logicnet.automl.summary.attribution import AnswerChanges
from logicnet.io.conll import read_conll
from logicnet.report import write_report

# The premise and the conclusion of each rule of the animals. A row is bird, fish, animal, flies, =1+1, size, age.
ANIMALS = [
    (lambda y: y[0], lambda y: y[2]),
    (lambda y: y[0], lambda y: y[3]),
    (lambda y: y[1], lambda y: y[3]),
    (lambda y: not y[2], lambda y: not y[0]),
    (lambda y: y[6] > 100, lambda y: not y[3]),
    (lambda y: y[2], lambda y: y[6] < 59),
    (lambda y: y[4], lambda y: y[5] != 0),
]


def breaks(row):
    return np.array([bool(premise(row) and not conclusion(row)) for premise, conclusion in ANIMALS])


def loaded(folder, name):
    model = RuleModel.load(folder / "model")
    return model, model.network.examples(read_rows(folder / name, model.rules), "optional")


def with_age(examples, outputs):
    return np.c_[outputs, examples.given["age"]].tolist()


def test_the_labels_are_counted_as_written(animals):
    model, examples = loaded(animals, "train.csv")
    rows, data = with_age(examples, examples.targets.codes), model.summary["findings"]["data"]
    assert data["broken"] == sum(map(breaks, rows)).tolist() and data["broken"][5] > 0
    assert data["fired"] == [sum(bool(premise(row)) for row in rows) for premise, _ in ANIMALS]
    assert dict(data["lines"])[5] == [at + 2 for at, row in enumerate(rows) if breaks(row)[5]][:3]


def test_a_gap_judges_only_what_it_cannot_change(animals, tmp_path):
    frame = pd.read_csv(animals / "valid.csv").assign(flies="")
    frame.to_csv(tmp_path / "gaps.csv", index=False)
    counts = write_report(animals / "model", None, tmp_path / "gaps.csv")["rules"][1]["data"]
    assert (counts["judged"], counts["tried"], counts["broken"]) == ((~frame["bird"]).sum(), 0, 0)


def test_changes_are_those_of_putting_each_output_back(animals):
    model, examples = loaded(animals, "valid.csv")
    before, after = (with_age(examples, model.answer(examples, on).assignments) for on in (False, True))
    changed, better, worse = np.zeros((3, len(ANIMALS)), int)
    acting = np.array([name in model.teacher_rules.names for name in model.rules.names])
    for old, new, target in zip(before, after, examples.targets.codes.tolist(), strict=True):
        named, gain = np.zeros((2, len(ANIMALS)), int)
        for output in [output for output in range(6) if old[output] != new[output]]:
            causes = breaks([*new[:output], old[output], *new[output + 1 :]]) & ~breaks(new) & acting
            assert causes.any()
            named |= causes
            gain += causes * ((new[output] == target[output]) - (old[output] == target[output]))
        changed, better, worse = changed + named, better + (gain > 0), worse + (gain < 0)
    found = model.summary["findings"]["answers"]
    assert [found[key] for key in ("changed", "better", "worse")] == [changed.tolist(), better.tolist(), worse.tolist()]
    assert changed.sum() > 10 and not acting[2]
    assert found["teacher"] == sum(map(breaks, after)).tolist()
    assert rule_stats.in_answers(model, model, examples)["student"] == sum(map(breaks, before)).tolist()
    for example in found["examples"]:
        output = model.rules.outputs.index(example["changes"][0]["output"])
        assert before[example["line"] - 2][output] != after[example["line"] - 2][output]


def test_every_change_in_a_tree_names_the_edge_beside_it(topics):
    model, examples = loaded(topics, "train.csv")
    changes = AnswerChanges(model, examples.take(torch.arange(6)))
    expected = set()
    for row, label in changes.changed.nonzero().tolist():
        y = changes.after[row].tolist()
        y[label] = 1 - y[label]
        children = [c for c in (label, *range(3 * label + 1, 3 * label + 4)) if 0 < c < 500]
        expected |= {(row, label, child - 1) for child in children if y[child] > y[(child - 1) // 3]}
        expected |= {(row, label, 499)} if label in (1, 4) and y[1] and y[4] else set()
    assert set(map(tuple, changes.causes.tolist())) == expected and len(expected) > 100


def test_the_rows_looked_at_are_bounded(topics, monkeypatch):
    model, examples = loaded(topics, "train.csv")
    for name, value in {"COUNTED": 40, "ANSWERED": 40, "BATCH_CELLS": 1, "TRACED_CELLS": 1}.items():
        monkeypatch.setattr(rule_stats, name, value)
    found = rule_stats.findings(model, None, examples, examples)
    assert (found["data"]["rows"], found["data"]["of"]) == (40, 150)
    assert (found["answers"]["rows"], found["answers"]["traced"]) == (40, 16)
    assert len(found["answers"]["examples"]) <= rule_stats.EXAMPLES and "student" not in found["answers"]


def test_linked_sentences(run, tmp_path):
    random, lines = np.random.default_rng(0), []
    for number in range(40):
        lines += ["-DOCSTART- O", ""] * (number % 4 == 0)
        for name, kind in random.choice([("Ada Park", "PER"), ("Park Labs", "ORG"), ("saw us", "")], 3):
            lines += [f"{word} {f'{p}-{kind}' if kind else 'O'}" for word, p in zip(name.split(), "BI", strict=True)]
        lines.append("")
    (path := tmp_path / "a.conll").write_text("\n".join(lines))
    options = "--scheme", "bio", "--link-repeats", 1, "--weights", "written", "--method", "plain", "--epochs", 8
    assert run("fit", path, *options, "--out", tmp_path / "model")[0] == 0
    assert "Ada" not in (tmp_path / "model/report.html").read_text()
    model = RuleModel.load(tmp_path / "model")
    examples = model.network.examples(read_conll(path), "optional")
    changes, expected = AnswerChanges(model, examples), set()
    base = model.rules.violations(changes.after, changes.given)
    for row, token in changes.changed.nonzero().tolist():
        tried = changes.after.clone()
        tried[row, token] = changes.before[row, token]
        worse = model.rules.violations(tried, changes.given)[row] > base[row]
        expected |= {(row, token, rule) for rule in worse.nonzero()[:, 0].tolist()}
    assert set(map(tuple, changes.causes.tolist())) == expected and len({rule for *_, rule in expected}) > 1
    row = min(expected)[0]
    line = int(examples.lines[row]) + 2
    told = json.loads(run("report", tmp_path / "model", "--data", path, "--line", line, "--json")[1])["row"]
    assert told["line"] == line - 2 and told["cells"]["words"] == read_conll(path).sentences[row].words
    assert [output["changed"] for output in told["outputs"]] == changes.changed[row].tolist()


def test_numbers(run, tmp_path):
    x = np.random.default_rng(0).normal(size=80)
    pd.DataFrame({"x": x, "low": x, "high": np.maximum(x, 0), "cap": np.maximum(x, 0)}).to_csv(tmp_path / "a.csv")
    (tmp_path / "r").write_text("number low, high\ngiven cap\norder: low <= high\ntop: high <= cap\nso: low <= cap")
    assert run("fit", tmp_path / "a.csv", "--rules", tmp_path / "r", "--epochs", 3, "--out", tmp_path / "m")[0] == 0
    result = write_report(tmp_path / "m", tmp_path / "page.html", tmp_path / "a.csv")
    assert result["rules"][2]["implied_by"] == [1, 2]
    example = result["rules"][1]["examples"][0]
    (change,) = example["changes"]
    assert change["output"] == "high" and float(change["before"]) > float(change["after"])
    assert float(change["after"]) == pytest.approx(float(example["read"]["cap"]), abs=1e-5)
