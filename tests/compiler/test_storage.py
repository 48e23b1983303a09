"""A circuit that was kept answers as the compiled one does, and anything else in its place is passed over."""

import pickle

import numpy as np
import pytest
import scale_jobs
import torch
from teachers.test_contract import match_enumeration, satisfiable_rows

import logicnet as ln
from logicnet.compiler import storage

TEXT = "label a, b, c; given g; a -> b; near @ 2: g and b -> c"
LOGITS, GIVEN = torch.tensor([1.5, -1.0, 0.5]), {"g": 0.7}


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
    assert storage.from_arrays(arrays, TEXT, 3_000_000) is not None
    for name, array in arrays.items():
        flipped = array.copy()
        flipped.ravel()[array.size // 2 :][:1] ^= 1
        for damaged in (flipped, array[:-1], array.astype(np.float64), np.append(array, 1)):
            if damaged.tobytes() != array.tobytes() and (name, len(damaged)) != ("header", len(array) + 1):
                assert storage.from_arrays(arrays | {name: damaged}, TEXT, 3_000_000) is None, name


@pytest.mark.parametrize("name", ["step.operands", "step.outputs", "step.runs", "final.outputs"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_slots_out_of_bounds_never_reach_the_kernel_even_with_a_good_checksum(name, value, monkeypatch):
    monkeypatch.setattr(storage, "_checksum", lambda arrays: 0)
    arrays = ln.Rules(TEXT).compiled_arrays()
    arrays[name].ravel()[0] = value
    assert storage.from_arrays(arrays, TEXT, 3_000_000) is None


@pytest.mark.parametrize("text", ["label x[2]; forall i: x[i] -> (i = 0 <-> i = 1)", "label a, b; a or mean(1, 0)"])
def test_constants_that_the_grounder_left_are_kept(text):
    rules = ln.Rules(text)
    assert torch.equal(pickle.loads(pickle.dumps(rules)).semantic_loss(LOGITS[:2]), rules.semantic_loss(LOGITS[:2]))
