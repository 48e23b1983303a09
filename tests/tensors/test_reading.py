"""What a caller passes is read in its natural form, or refused: never by a guess."""

import math
import pickle

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import logicnet as ln

ONE_CLASS = "class c: x, y, z\nc != x"


def test_floats_that_could_be_positions_or_probabilities_are_refused():
    rules = ln.Rules(ONE_CLASS)
    for method in (rules.check, rules.violations, rules.activations):
        with pytest.raises(ln.RuleError, match=r"y\.long\(\)"):
            method(torch.tensor([0.0, 1.0, 0.0]))
    assert rules.check(torch.tensor([0, 1, 0])).flatten().tolist() == [False, True, False]
    assert rules.check({"c": torch.tensor([0.0, 1.0, 0.0])}).tolist() == [True]
    with pytest.raises(ln.RuleError, match="probabilities"):
        rules.check(torch.tensor([[0.0, 1.0, 0.0], [0.0, 1.0, 1.0]]))
    with pytest.raises(ln.RuleError, match="probabilities"):
        ln.Rules.tagging(["O", "B-X", "I-X"]).check(torch.tensor([[0.0, 1.0, 0.0]]))


def test_floats_with_one_valid_reading():
    rules = ln.Rules(ONE_CLASS)
    assert rules.check(torch.tensor([0.0, 2.0, 1.0])).flatten().tolist() == [False, True, True]
    for probabilities in (torch.tensor([0.2, 0.5, 0.3]), torch.eye(3), torch.eye(3)[None, 1:]):
        assert rules.check(rules.project(probabilities)).all()
    assert rules.check(torch.eye(3)).flatten().tolist() == [False, True, True]


def test_a_row_is_read_alike_whatever_its_neighbours_hold():
    rules = ln.Rules("label a[*]\nforall t: not (a[t] and a[t + 1])")
    row = [[1.0], [-100.0], [1.0]]
    alone, beside_fractions = (rules.check(torch.tensor(rows)) for rows in ([row], [row, [[0.5]] * 3]))
    assert not alone[0] and not beside_fractions[0]


def test_named_columns_are_never_read_by_position():
    rules = ln.Rules("label bird, animal\nbird -> animal")
    assert rules.check(pd.DataFrame({"animal": [1], "id": [9], "bird": [0]})).all()
    assert rules.check(pd.DataFrame([[0, 1]])).all()
    misspelt = pd.DataFrame({"animal": [1], "Bird": [0]})
    for call in (lambda: rules.check(misspelt), lambda: ln.ConditionalLoss(rules)(torch.zeros(1, 2), misspelt)):
        with pytest.raises(ln.RuleError, match='no column "bird". Did you mean "Bird"'):
            call()


@pytest.mark.parametrize("others", ["", "@ 0.5: y != 2", "@ 0.5: ok[0] -> y = 3"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float16, torch.float32])
def test_a_mask_of_candidates(dtype, others):
    text = f"class y: 0..5\ngiven ok[6], no[2]\nforall k in 0..5: y = k -> ok[k]\nno[1] -> y != 4\n{others}"
    rules = ln.Rules(text)
    generator = torch.Generator().manual_seed(0)
    x, ok, no = (torch.randn(20, size, generator=generator) for size in (6, 6, 2))
    ok, no = (ok > 0).index_fill(1, torch.tensor(5), True), no > 0
    given = {"ok": ok.to(dtype), "no": no.to(dtype)}
    scores = x.masked_fill(~ok, -math.inf)
    scores[no[:, 1], 4] = -math.inf
    if others:
        scores -= 0.5 * torch.stack([rules.violations(torch.full((20,), k), given)[:, -1] for k in range(6)], 1)
    assert_close(rules.teacher(x, given).marginals, scores.softmax(1))
    assert torch.equal(given["ok"], ok.to(dtype))


@pytest.mark.parametrize(("value", "cause"), [(2, "lies in"), (0.5, "exactly 0 or 1"), (math.nan, "must be known")])
def test_a_bad_given_names_its_row(value, cause):
    rules = ln.Rules("label a\ngiven g\nneeded: g -> a")
    with pytest.raises(ln.RuleError, match=cause) as caught:
        rules.predict(torch.zeros(3, 1), {"g": [0, 1, value]})
    assert caught.value.row == 2


def test_options_and_exactness():
    rules = ln.Rules("label a, b\nsoft @ 1: a -> b", budget=12345, tolerance=math.inf)
    assert rules.options == {"budget": 12345, "tolerance": math.inf, "backend": "auto"}
    rules.options["budget"] = 0
    for copy in (rules, pickle.loads(pickle.dumps(rules)), rules.reweighted({"soft": 2})):
        assert copy.options["budget"] == 12345 and copy.engine.tolerance == math.inf
    assert rules.exact and repr(rules).endswith("exact>")
    q = rules.teacher(torch.zeros(4, 3, 2))
    assert torch.equal(q.error, torch.zeros(4, 3)) and q.mode.shape == q.batch_shape + q.event_shape
    linked = ln.Rules("label a\nlink same\nforall (i, j) in same: a[i] <-> a[j]")
    assert not linked.exact and "exact" not in repr(linked)
    for tolerance in (-0.1, math.nan, "0.1", None, True):
        with pytest.raises(ln.RuleError, match="tolerance"):
            ln.Rules("label a", tolerance=tolerance)


def test_an_additive_mask_with_no_padding_is_not_read_as_masking_everything():
    rules = ln.Rules.tagging(["O", "B", "I"])
    with pytest.raises(ln.RuleError, match="additive mask"):
        rules.semantic_loss(torch.zeros(2, 4, 3), mask=torch.zeros(2, 4))
    assert rules.semantic_loss(torch.zeros(2, 4, 3), mask=torch.zeros(2, 4, dtype=torch.bool)) == 0
