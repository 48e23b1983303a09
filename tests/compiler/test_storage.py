"""A circuit that was kept answers as the compiled one does, and anything else in its place is passed over."""

import pickle

import numpy as np
import pytest
import scale_jobs
import torch
from teachers.test_contract import match_enumeration, satisfiable_rows
from teachers.test_expanded import MASK, Sentences

import logicnet as ln
from logicnet.automl.model import RuleModel
from logicnet.compiler import storage

TEXT = "label a, b, c; given g; a -> b; near @ 2: g and b -> c"
LOGITS, GIVEN = torch.tensor([1.5, -1.0, 0.5]), {"g": 0.7}


def is_used(arrays):
    return ln.Rules(TEXT, compiled=arrays).engine.is_restored


def forbid(patch, name):
    patch.setattr(name, lambda *_: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize("sequence", [False, True], ids=["rows", "sequences"])
@pytest.mark.parametrize("seed", range(8))
def test_pickled_rules_match_enumeration_without_compiling(seed, sequence, monkeypatch):
    rules, data, rows = satisfiable_rows(seed, sequence)
    forbid(monkeypatch, "logicnet.teachers.engine.compile_rules")
    match_enumeration(pickle.loads(pickle.dumps(rules)), data, rows, torch.device("cpu"))


def test_a_sum_against_a_given_is_kept(monkeypatch):
    job = scale_jobs.addition(2)
    pickled = pickle.dumps(job.rules())
    forbid(monkeypatch, "logicnet.teachers.engine.compile_rules")
    assert max(scale_jobs.errors(job, pickle.loads(pickled)).values()) < 1e-9


def test_a_hierarchy_answers_without_being_parsed(monkeypatch):
    rules = ln.Rules.hierarchy([("cat", "pet"), ("dog", "pet")])
    expected = rules.teacher(LOGITS).marginals
    with monkeypatch.context() as patch:
        forbid(patch, "logicnet.language.source.parse")
        loaded = pickle.loads(pickle.dumps(rules))
        assert torch.equal(loaded.teacher(LOGITS).marginals, expected)
    assert loaded == rules and loaded.names == rules.names


@pytest.mark.filterwarnings("ignore::logicnet.ApproximationWarning")
def test_parts_past_the_budget_stay_so():
    loaded = pickle.loads(pickle.dumps(ln.Rules(TEXT, budget=0)))
    assert not loaded.exact and loaded.predict(LOGITS, GIVEN).tolist() == ln.Rules(TEXT).predict(LOGITS, GIVEN).tolist()


def test_other_weights_need_no_compiling(monkeypatch):
    rules = ln.Rules(TEXT)
    expected = rules.semantic_loss(LOGITS, GIVEN, weights={"near": 5.0})
    forbid(monkeypatch, "logicnet.teachers.engine.compile_rules")
    torch.testing.assert_close(rules.reweighted({"near": 5.0}).semantic_loss(LOGITS, GIVEN), expected)


@pytest.mark.parametrize("other", [TEXT.replace("a -> b", "b -> a"), TEXT.replace("a -> b", "@ 1: a -> b")])
def test_the_arrays_of_other_rules_are_passed_over(other):
    found = ln.Rules(other, compiled=ln.Rules(TEXT).compiled_arrays())
    assert torch.equal(found.semantic_loss(LOGITS, GIVEN), ln.Rules(other).semantic_loss(LOGITS, GIVEN))


def test_damaged_arrays_are_passed_over():
    arrays = ln.Rules(TEXT).compiled_arrays()
    assert is_used(arrays)
    for name, array in arrays.items():
        flipped = array.copy()
        flipped.ravel()[array.size // 2 :][:1] ^= 1
        for damaged in (flipped, array[:-1], array.astype(np.float64), np.append(array, 1)):
            if damaged.tobytes() != array.tobytes() and (name, len(damaged)) != ("header", len(array) + 1):
                assert not is_used(arrays | {name: damaged}), name


@pytest.mark.parametrize("name", ["step.operands", "step.outputs", "step.runs", "final.outputs"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_slots_out_of_bounds_never_reach_the_kernel_even_with_a_good_checksum(name, value, monkeypatch):
    monkeypatch.setattr(storage, "_checksum", lambda arrays: 0)
    arrays = ln.Rules(TEXT).compiled_arrays()
    arrays[name].ravel()[0] = value
    assert not is_used(arrays)


@pytest.mark.parametrize("text", ["label x[2]; forall i: x[i] -> (i = 0 <-> i = 1)", "label a, b; a or mean(1, 0)"])
def test_constants_that_the_grounder_left_are_kept(text):
    rules = ln.Rules(text)
    assert torch.equal(pickle.loads(pickle.dumps(rules)).semantic_loss(LOGITS[:2]), rules.semantic_loss(LOGITS[:2]))


@pytest.mark.parametrize("seed", range(6))
def test_hidden_outputs_and_row_outputs_beside_sequences_are_kept(seed):
    case = Sentences(seed, hidden=seed % 2 == 1)
    loaded = pickle.loads(pickle.dumps(case.rules))
    assert loaded.engine.is_restored
    mask = MASK | torch.tensor([False, True, False])
    logits = {name: values.nan_to_num() for name, values in case.logits.items()}
    given = {name: values.nan_to_num() for name, values in case.given.items()}
    found, expected = (rules.teacher(logits, given, mask) for rules in (loaded, case.rules))
    torch.testing.assert_close((found.marginals, found.mode), (expected.marginals, expected.mode))


WITH_TABLE = 'class make: fiat, kia; class model: panda, rio; (make, model) in table("allowed.csv")'


@pytest.fixture
def allowed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "allowed.csv").write_text("make,model\nfiat,panda\nkia,rio\n")
    return tmp_path / "allowed.csv"


def test_a_circuit_serves_the_text_that_names_its_table_until_the_file_changes(allowed):
    rules = ln.Rules(WITH_TABLE)
    pickled = pickle.dumps(rules)
    assert ln.Rules(WITH_TABLE, compiled=rules.compiled_arrays()).engine.is_restored
    allowed.write_text("make,model\nfiat,rio\n")
    logits = torch.tensor([1.0, 0, 1, 0])
    assert ln.Rules(WITH_TABLE, compiled=rules.compiled_arrays()).predict(logits).tolist() == [0, 1]
    assert pickle.loads(pickled).predict(logits).tolist() == [0, 0]


def test_a_pickle_reads_no_table_file(allowed):
    rules = ln.Rules(WITH_TABLE)
    with pytest.raises(ln.RuleError, match="Saved rules read no file"):
        ln.Rules.__new__(ln.Rules).__setstate__((WITH_TABLE, rules.__getstate__()[1]))


def test_a_saved_model_holds_its_table_whole_and_reads_no_file(allowed, run):
    allowed.write_text("make,model,remark\n" + f"fiat,panda,{'x' * 1000}\n" * 5000 + "kia,rio,last\n")
    folder = allowed.parent
    (folder / "cars.rules").write_text(WITH_TABLE)
    (folder / "cars.csv").write_text(
        "x,make,model\n" + "".join(f"{x},fiat,panda\n{x + 50},kia,rio\n" for x in range(20))
    )
    options = ["--model", "network", "--method", "plain", "--epochs", "1"]
    assert run("fit", "cars.csv", "--rules", "cars.rules", "--out", "model", *options)[0] == 0
    assert (folder / "model" / "rules.txt").stat().st_size > 5_000_000
    allowed.write_text("make,model\nfiat,rio\n")
    assert RuleModel.load("model").rules.check([[1, 1], [0, 1]]).tolist() == [[True], [False]]
    (folder / "model" / "rules.txt").write_text(WITH_TABLE)
    with pytest.raises(ln.RuleError, match="rules.txt, line 1, .* Saved rules read no file"):
        RuleModel.load("model")
