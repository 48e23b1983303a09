"""NumPy in and out."""

import numpy as np
import pytest
import torch

import logicnet as ln


def assert_is_array(found, expected):
    assert type(found) is np.ndarray and found.dtype == expected.numpy().dtype
    np.testing.assert_array_equal(found, expected.numpy())


def test_predict_and_check():
    rules = ln.Rules("label a; class c: x, y; given g; g -> a; a -> c = y")
    logits = np.random.default_rng(0).normal(size=(6, 3))[::-1]
    logits.flags.writeable = False
    given = {"g": np.arange(6) % 2}
    expected = rules.predict(torch.tensor(logits.copy()), given)
    assert_is_array(rules.predict(logits, given), expected)
    assert_is_array(rules.predict({"a": logits[:, 0], "c": logits[:, 1:]}, given), expected)
    assert_is_array(rules.check(1 - expected.numpy(), given), rules.check(1 - expected, given))
    with pytest.raises(ln.RuleError, match="logits should be a tensor of numbers"):
        rules.predict(np.array([["a", "b", "c"]]), given)


def test_project():
    rules = ln.Rules("number low, high; low <= high")
    values = np.array([[3, 1], [0, 1]], np.float32)
    expected = rules.project(torch.tensor(values))
    assert_is_array(rules.project(values), expected)
    by_name = rules.project({"low": values[:, 0], "high": values[:, 1]})
    assert_is_array(by_name["low"], expected[:, 0])
    assert_is_array(rules.check(by_name), torch.ones(2, 1, dtype=torch.bool))
    assert values[0, 0] == 3
