"""What the CPU kernel does beyond the contract's small cases, against the PyTorch path and closed forms."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import logicnet as ln
from logicnet.backends.cpu import launch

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


@pytest.mark.parametrize("name", ["free outputs", "wide sums", "sequence"])
def test_one_row_at_a_time_in_a_workspace_of_the_stated_size(name, monkeypatch):
    text = TEXTS.get(name, "class c[*]: 0..2\ngiven g[*]\nat_most(2, c[t] = 0 for t)\n@ 1: forall t: g[t] -> c[t] = 1")
    rules, generator = ln.Rules(text), torch.Generator().manual_seed(0)
    shape, options = (19,), {}
    if name == "sequence":
        shape = (19, 6)
        given, mask = torch.rand(2, *shape, generator=generator)
        options = {"given": {"g": given.clone().requires_grad_()}, "mask": mask < 0.7}
    x = torch.randn(*shape, rules.width, generator=generator, requires_grad=True)

    def answers():
        torch.manual_seed(0)
        q = rules.teacher(x, **options)
        gradients = torch.autograd.grad(q.log_prob(q.mode).sum(), [x, *options.get("given", {}).values()])
        with torch.no_grad():
            samples = q.sample((2,))
            if name == "sequence":  # a row's random stream also moves while longer rows beside it go on
                samples = q.log_prob(samples).isfinite()
            return q.log_partition, q.marginals, q.mode, samples, gradients

    guards = []

    def guarded(size, dtype):
        memory = np.full(size + 4096, 255, dtype)  # all NaN
        guards.append(memory[size:])
        return memory[:size]

    expected = answers()
    monkeypatch.setattr(launch, "np", SimpleNamespace(empty=guarded, uint8=np.uint8))
    for limit in ("HUGE_BYTES", "MOST_BYTES"):  # in NumPy's memory, and then with one lane too
        monkeypatch.setattr(launch, "LARGE_ROW", 0)
        monkeypatch.setattr(launch, limit, 0)
        assert_close(answers(), expected)
    assert guards and all((guard == 255).all() for guard in guards)
