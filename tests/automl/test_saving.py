"""What a saved model keeps of its rules, and folders in the first format."""

import json
import math
import shutil
from zlib import crc32

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from saved.make import HERE

import logicnet as ln
from logicnet.automl import numeric_outputs
from logicnet.io.typed_tables import from_frame
from logicnet.report import write_report
from logicnet.teachers import engine

X = np.random.default_rng(0).normal(size=(200, 2))
Y = np.stack([X[:, 0] > 0, X[:, 1] > 0, X[:, 0] > -0.5], 1)


@pytest.mark.filterwarnings("ignore:The labels")
@pytest.mark.parametrize("tolerance", [0.01, math.inf])
@pytest.mark.parametrize("numbers", [False, True])
def test_the_options_of_the_rules_reach_every_copy_of_them(tmp_path, numbers, tolerance):
    options = {"budget": 10**8, "tolerance": tolerance, "backend": "torch"}
    text = "label a, b, c\n" + "number n\n" * numbers + "a -> c\nwrong @ 3: a -> b"
    y = np.c_[Y, X[:, 0]] if numbers else Y
    fitted = ln.RuleClassifier(ln.Rules(text, **options), "plain", epochs=2, refit=False).fit(X, y)
    fitted.save(tmp_path)
    json.loads((tmp_path / "model.json").read_text(), parse_constant=lambda word: pytest.fail(word))
    loaded = ln.RuleClassifier.load(tmp_path).model_
    assert loaded.teacher_rules != loaded.rules
    (tmp_path / "rules.txt").write_text(text + "\nb -> c")
    for model in (fitted.model_, loaded, ln.RuleClassifier.load(tmp_path).model_):
        assert model.rules.options == model.teacher_rules.options == model.decoder.discrete.options == options


def first_format(tmp_path, rules, teacher_rules=None):
    """The released table model with other rules, as if that release had saved it so."""
    folder = shutil.copytree(HERE / "table" / "model", tmp_path / "old")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["config"]["summary"]["findings"] = {
        "digest": crc32(rules.encode()),
        "implied": [],
        "tested": 9,
        "idle": [],
    }
    (folder / "rules.txt").write_text(rules)
    if teacher_rules is not None:
        (folder / "teaching.txt").write_text(teacher_rules)
        manifest["config"]["relaxed"] = True
    (folder / "model.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def rows():
    return pd.read_csv(HERE / "table" / "rows.csv")


def test_old_rules_that_index_past_an_array_keep_their_meaning_and_their_weights(tmp_path, rows):
    head = "label x[2]\nclass size: small, large\ngiven wings\nforall i: x[i] -> x[i + 1]\n"
    folder = first_format(tmp_path, head + "@ 9.0: wings -> size = small\n", head)
    old = ln.RuleClassifier.load(folder)
    assert not old.predict(rows)[:, :2].any()  # x[2] was false, which turns every label off
    assert len(old.model_.teacher_rules.names) == 1  # so the folder was not taken for an edited one
    assert "no_findings" not in [verdict["kind"] for verdict in write_report(folder, None)["verdicts"]]
    old.save(tmp_path / "new")
    np.testing.assert_array_equal(ln.RuleClassifier.load(tmp_path / "new").predict_proba(rows), old.predict_proba(rows))


def test_a_hard_rule_that_an_old_teacher_left_out_is_repaired(tmp_path, rows):
    head = "label bird\nlabel animal\nclass size: small, large\ngiven wings\n"
    free = ln.RuleClassifier.load(first_format(tmp_path / "free", head))
    repaired = ln.RuleClassifier.load(first_format(tmp_path, head + "animal -> bird\n", head))
    before, after = free.predict(rows), repaired.predict(rows)
    broken = before[:, 1] > before[:, 0]
    assert broken.any() and (after[:, 1] <= after[:, 0]).all() and (after[~broken] == before[~broken]).all()
    np.testing.assert_array_equal(repaired.predict_proba(rows), free.predict_proba(rows))


def test_an_old_ensemble_averages_its_members(tmp_path, rows):
    alone = ln.RuleClassifier.load(HERE / "table" / "model").model_
    folder = shutil.copytree(HERE / "table" / "model", tmp_path / "old")
    arrays = load_file(folder / "weights.safetensors")
    member = {f"peers.0.{name}": array + 2 * (name == "head.bias") for name, array in arrays.items()}
    save_file(arrays | member, folder / "weights.safetensors")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["config"]["network"]["peers"] = 1
    (folder / "model.json").write_text(json.dumps(manifest))
    both = ln.RuleClassifier.load(folder).model_
    examples = alone.network.examples(from_frame(rows, "rows"), "ignored")
    np.testing.assert_allclose((both.logits(examples) - alone.logits(examples)).detach(), 1, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The labels")
@pytest.mark.parametrize("more", ["", "wrong @ 3: a -> b", "number n"])
def test_loading_compiles_nothing_unless_the_rules_were_edited(tmp_path, monkeypatch, more):
    y = np.c_[Y, X.sum(1)] if "number" in more else Y
    fitted = ln.RuleClassifier(f"label a, b, c\na -> c\n{more}", "plain", epochs=1, refit=False).fit(X, y)
    fitted.save(tmp_path)
    numeric_outputs._discrete_rules.cache_clear()
    compiled = []
    honest = engine.compile_rules
    monkeypatch.setattr(engine, "compile_rules", lambda *arguments: compiled.append(1) or honest(*arguments))
    np.testing.assert_array_equal(ln.RuleClassifier.load(tmp_path).predict_proba(X), fitted.predict_proba(X))
    assert not compiled
    (tmp_path / "rules.txt").write_text(f"label a, b, c\nnot c\n{more}")
    assert not ln.RuleClassifier.load(tmp_path).predict(X)[:, 2].any() and compiled
