"""What the CPU kernel does beyond the contract's small cases, against the PyTorch path and closed forms."""

import math

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln

SQUARE = """label x[4, 4]
forall r in 0..3: exactly(1, x[r, c] for c in 0..3)
forall c in 0..3: at_most(2, x[r, c] for r in 0..3)
@ 0.7: forall r in 0..2, c in 0..2: x[r, c] -> not x[r + 1, c + 1]"""
TEXTS = {
    "shared products": SQUARE,
    "free outputs": "label x[90]\nclass c[3]: 0..4\nforall i in 1..79: x[i] -> x[0]\nx[0] -> c[0] != 2",
    "long products": "label x[300]\nexactly(1, x)",
    "one price paid twice": "label x[6]\n@ 1: forall i in 0..5, j in 0..2: x[i] or x[j]",
    "wide sums": "class c[3]: 0..39\nc[0] + c[1] = c[2]",
}


def both(text):
    return ln.Rules(text), ln.Rules(text, backend="torch")


def with_gradient(value, x):
    return value, torch.autograd.grad(value.sin().sum(), x)[0]


@pytest.mark.parametrize("name", TEXTS)
def test_regrouped_circuits_at_every_scale(name):
    ours, plain = both(TEXTS[name])
    x = torch.randn(8, ours.width, generator=torch.Generator().manual_seed(0))
    x = x * torch.tensor([0, 0.01, 1, 1, 8, 40, 1e3, 1e4])[:, None]
    x[1] = -0.35  # where a leaf's mantissa is furthest from one
    x.requires_grad_()
    for query in (lambda q: q.log_partition, lambda q: q.marginals, lambda q: q.entropy()):
        found, expected = query(ours.teacher(x)), query(plain.teacher(x))
        assert_close(found, expected, atol=1e-4, rtol=1e-5)
        probe = torch.linspace(-1, 1, found.numel()).view_as(found)
        assert_close(*(torch.autograd.grad(value, x, probe) for value in (found, expected)), atol=1e-4, rtol=1e-4)
    found, expected = (rules.teacher(x[2:5].double()).topk(30) for rules in (ours, plain))
    assert_close(found.log_probs, expected.log_probs)
    valid = found.log_probs > -math.inf
    assert_close(ours.teacher(x[2:5].double()).log_prob(found.assignments)[valid], found.log_probs[valid])
    assert len(found.assignments[valid[:, 0], 0].unique(dim=0)) == valid[:, 0].sum()


def test_tiny_results_keep_their_digits():
    rules, x = ln.Rules("label a, b\na -> b"), torch.tensor([[30.0, 25.0]], requires_grad=True)
    rules.semantic_loss(x).backward()
    assert (-x.grad[0, 1]).log().item() == pytest.approx(-25)
    assert rules.teacher(x * torch.tensor([-1, 1])).marginals[0, 0].log().item() == pytest.approx(-30)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_loss_reduced_in_the_kernel_behaves_as_one_reduced_by_torch(reduction):
    rules, x = ln.Rules(SQUARE), torch.randn(19, 16, requires_grad=True)
    short, long = rules.semantic_loss(x, reduction=reduction), getattr(-rules.teacher(x).log_partition, reduction)()
    assert_close(short, long)
    for weight in (3.0, 1.0):
        assert_close(*(torch.autograd.grad(weight * loss, x, retain_graph=True) for loss in (short, long)))
    slopes = [torch.autograd.grad(loss, x, create_graph=True)[0] for loss in (short, long)]
    assert_close(*(torch.autograd.grad(slope.square().sum(), x) for slope in slopes))
    assert rules.semantic_loss(x * torch.nan, reduction=reduction).isnan()


def test_strided_logits_and_batched_gradients():
    (ours, plain), x = both("label a, b, c\na -> b\n@ 1: c"), torch.randn(3, 4, requires_grad=True)
    for query in (
        lambda rules, x: rules.semantic_loss(x.T),
        lambda rules, x: rules.semantic_loss(x.T.contiguous()),
        lambda rules, x: rules.semantic_loss(x[:, :1].T.expand(5, 3), reduction="none"),
        lambda rules, x: rules.teacher(x.T).marginals,
    ):
        assert_close(*(with_gradient(query(rules, x), x) for rules in (ours, plain)))
        jacobian = torch.autograd.functional.jacobian
        assert_close(*(jacobian(lambda x: query(rules, x), x, vectorize=True) for rules in (ours, plain)))  # noqa: B023


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_negative_weight_takes_log_z_above_zero(backend):
    q = ln.Rules("label a\n@ 1: a", backend=backend).teacher(torch.zeros(1, 1))
    rewarded = q.inputs._replace(extras=-q.inputs.extras)
    assert q.backend.log_partition(rewarded)[0].item() == pytest.approx(math.log((1 + math.e) / 2))
