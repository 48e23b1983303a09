"""The kernel that weighs the extra leaves, against the evaluator that `check` uses."""

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln
from logicnet.backends.cpu.leaf_program import LeafProgram

ROWS = """label a, b, c
given g, h, on, x, y, e[2, 2], unread
on and x >= 0.1 -> a or b
@ 2: g and not h -> a
@ 1: (g <-> h) or mean(g, h, e[0, 1]) -> b
@ 3: at_least(2, g, h, e[1, 0]) -> c
@ 1: abs(x - y) < 1 or x * y = 0 -> not c
@ 1: x / y > 0.5 -> c
@ 1: min(x, y) + 1 <= max(x, y, 1) -> not a
@ 1: (g -> h) -> b"""
SEQUENCES = """class tag[*]: O, B, I
given g[*], x[*], on, e[*, 2]
forall t: on and t = 0 -> tag[t] != I
@ 2: forall t: g[t] and not g[t-1] -> tag[t] = B
@ 1: forall t: x[t+1] > x[t] or e[t, 1] -> tag[t] != O
@ 1: forall t: g[1] -> tag[t] = O
@ 1: forall t: g[t] -> tag[t-1] = B or tag[t] = I
@ 1: (exists t: g[t]) -> tag[0] = B
@ 1: (forall t: g[t]) -> tag[0] = O"""


def drawn(rules, grid, dtype):
    given = {}
    for declaration in rules.layout.of_kind("given"):
        shape = (*(grid if declaration.sequence else grid[:1]), *declaration.shape)
        if declaration.name in ("x", "y"):
            values = torch.randint(-2, 12, shape).double() / 10
        else:
            values = torch.randint(0, 2, shape) if declaration.name == "on" else torch.randint(0, 5, shape) / 4
        given[declaration.name] = values.to(dtype if dtype.is_signed else torch.float32).clamp(min=-1).to(dtype)
    return given


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.half, torch.int64, torch.int32, torch.bool])
@pytest.mark.parametrize(("text", "grid"), [(ROWS, (700,)), (SEQUENCES, (90, 5)), (SEQUENCES, (2, 300))])
def test_it_agrees_with_the_evaluator(text, grid, dtype, monkeypatch):
    torch.manual_seed(0)
    rules = ln.Rules(text)
    weigher = rules.engine.leaf_weigher
    given = drawn(rules, grid, dtype)
    given["e"] = given["e"].mT.contiguous().mT
    mask = torch.rand(grid) < 0.7 if len(grid) > 1 else None
    if mask is not None and dtype.is_floating_point:
        given["g"] = given["g"].masked_fill(~mask, torch.nan)
    logits = torch.zeros(*grid, rules.width, dtype=torch.float64)
    batches = [rules.batch(logits, given, mask, strength=strength) for strength in (1.5, torch.rand(grid[0]))]
    expected = [weigher.log_weights(batch, use_kernel=False) for batch in batches]
    monkeypatch.setattr("logicnet.teachers.leaf_weights.Evaluator", None)
    assert_close([weigher.log_weights(batch) for batch in batches], expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("g", 1.5, r"lies in \[0, 1\]"), ("on", 0.5, "exactly 0 or 1"), ("x", torch.nan, "must be known")],
)
def test_a_bad_given_in_a_late_block_is_named(name, value, message):
    rules = ln.Rules(ROWS)
    given = drawn(rules, (700,), torch.float32)
    given[name][650] = value
    with pytest.raises(ln.RuleError, match=f'"{name}".*batch item 650.*{message}'):
        rules.predict(torch.zeros(700, 3), given)


def test_a_long_sum_in_a_comparison_is_left_to_the_evaluator():
    rules = ln.Rules("label a; given x[9]; sum(x) <= 0.9 -> a")
    assert LeafProgram.of(rules.givens, rules.engine.compiled.leaf_weights) is None


def test_the_loss_on_a_large_class_equals_masking_by_hand():
    torch.manual_seed(0)
    rules = ln.Rules("class c: 0..1199; given ok[1200]; forall v in 0..1199: c = v -> ok[v]")
    x = torch.randn(5, 1200, requires_grad=True)
    ok = torch.rand(5, 1200) < 0.5
    for unknown, spread in (([], 1), ([2], 1), ([], 40)):
        x = (x.detach() * spread).requires_grad_()
        y = ok.int().argmax(1)
        y[unknown] = -100
        ours = ln.ConditionalLoss(rules)(x, y, {"ok": ok})
        theirs = torch.nn.functional.cross_entropy(x.masked_fill(~ok, -torch.inf), y, reduction="sum") / 5
        assert_close((ours, *torch.autograd.grad(ours, x)), (theirs, *torch.autograd.grad(theirs, x)))
    with pytest.raises(ln.Unsatisfiable, match="batch item 0"):
        ln.ConditionalLoss(rules)(x, ok.int().argmin(1), {"ok": ok})
