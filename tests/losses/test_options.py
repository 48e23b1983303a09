"""Class and row weights, label smoothing, soft targets and the mean over tokens."""

import itertools
from functools import partial

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot
from torch.testing import assert_close

import logicnet as ln

LOSSES = [ln.ConditionalLoss, partial(ln.DistillationLoss, imitation=0.0)]
WEIGHT = torch.tensor([0.5, 2.0, 3.0], dtype=torch.float64)
MIXED = ln.Rules("label a, b; class c: x, y, z; given g; a -> b; g -> c != z; @ 2: b -> c = x")
GIVEN = {"g": torch.tensor([1, 0, 1, 0])}
TARGETS = torch.tensor([[1, 1, 0], [0, 1, 2], [0, -100, 1], [-100, -100, -100]])


def logits(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()


def same(ours, theirs, x):
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(loss.sin().sum(), x, retain_graph=True) for loss in (ours, theirs)))


@pytest.mark.parametrize("make", LOSSES)
@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_with_no_rules_they_are_pytorchs(make, weight, smoothing):
    loss_for = partial(make, class_weight=weight, label_smoothing=smoothing)
    options = {"weight": weight, "label_smoothing": smoothing}
    x = logits(6, 3)
    far = x * torch.tensor([1, 1, 1, 1, 50, 900])[:, None]
    classes = torch.tensor([0, 1, 2, 2, 1, 0])
    soft = logits(7, 3).detach()[1:].softmax(1)
    for reduction in ("mean", "sum", "none"):
        loss = loss_for(ln.Rules("class c: x, y, z"), reduction=reduction)
        for y in (classes, soft):
            same(loss(far, y), cross_entropy(far, y, reduction=reduction, **options), x)

    labels = loss_for(ln.Rules("label e[3]"), reduction="token_mean")
    for y in (one_hot(classes).double(), soft):
        smoothed = y * (1 - smoothing) + smoothing / 2
        same(labels(far, y), binary_cross_entropy_with_logits(far, smoothed, pos_weight=weight), x)

    tags = loss_for(ln.Rules("class tag[*]: x, y, z"), reduction="token_mean")
    y = classes.index_fill(0, torch.tensor([1, 5]), -100)
    for mask in (None, torch.tensor([[1, 1, 1], [1, 1, 0]])):
        same(tags(x.view(2, 3, 3), y.view(2, 3), mask=mask), cross_entropy(x, y, **options), x)
    padded = soft.masked_fill((y < 0)[:, None], -100).view(2, 3, 3)
    same(tags(x.view(2, 3, 3), padded), cross_entropy(x[y >= 0], soft[y >= 0], **options), x)


@pytest.mark.parametrize("make", [ln.ConditionalLoss, ln.DistillationLoss])
def test_neutral_options_change_nothing(make):
    x = logits(4, 5)
    plain = make(MIXED)(x, TARGETS, GIVEN)
    same(make(MIXED, class_weight=[1] * 5)(x, TARGETS, GIVEN), plain, x)
    same(make(MIXED, label_smoothing=1e-12)(x, TARGETS, GIVEN), plain, x)
    same(make(MIXED)(x, TARGETS, GIVEN, row_weight=torch.full((4,), 3.0)), plain, x)
    columns = torch.cat([TARGETS[:, :2], one_hot(TARGETS[:, 2].clamp(min=0))], 1).double()
    columns[3] = -100
    same(make(MIXED)(x, columns, GIVEN), plain, x)


@pytest.mark.parametrize("make", [ln.ConditionalLoss, ln.DistillationLoss])
def test_a_row_weight_counts_as_copies_of_the_row(make):
    x = logits(4, 5)
    rows = torch.tensor([0, 0, 0, 2, 3, 3])
    for reduction in ("mean", "token_mean", "sum"):
        loss = make(MIXED, reduction=reduction, class_weight=[1, 2, 3, 4, 5])
        copied = loss(x[rows], TARGETS[rows], {"g": GIVEN["g"][rows]})
        same(loss(x, TARGETS, GIVEN, row_weight=[3, 0, 1, 2]), copied, x)


def test_smoothing_leaves_out_what_the_rules_forbid():
    x = logits(5)
    states = [(a, b, c) for a, b, c in itertools.product((0, 1), (0, 1), (0, 1)) if b >= a]  # g rules out z
    log_q = torch.stack([a * x[0] + b * x[1] + x[2 + c] - 2 * (b and c != 0) for a, b, c in states]).log_softmax(0)
    by_value = [
        -log_q[[state[output] == value for state in states]].logsumexp(0) for output in range(3) for value in (0, 1)
    ]
    expected = -0.7 * log_q[states.index((1, 1, 0))] + 0.3 * sum(by_value) / 2
    same(ln.ConditionalLoss(MIXED, label_smoothing=0.3)(x, [1, 1, 0], {"g": 1}), expected, x)


def test_the_kernels_agree_with_pytorch_to_second_order():
    walked = ln.Rules(str(MIXED), backend="torch")
    for make, reduction in itertools.product((ln.ConditionalLoss, ln.DistillationLoss), ("mean", "token_mean", "none")):
        found = []
        for rules in (MIXED, walked):
            x = logits(4, 5)
            loss = make(rules, reduction=reduction)(x, TARGETS, GIVEN).sin().sum()
            first, again = (torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2))
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
            found.append((loss, first, again, *torch.autograd.grad(slope.square().sum(), x)))
        assert_close(*found)


@pytest.mark.parametrize("make", LOSSES)
def test_nothing_to_count_gives_zero(make):
    loss = make(MIXED, reduction="token_mean", class_weight=[1, 2, 3, 4, 5], label_smoothing=0.1)
    assert loss(logits(5), [-100] * 3, {"g": 0}).item() == pytest.approx(0, abs=1e-12)
    assert loss(logits(0, 5), TARGETS[:0], {"g": 0}) == 0


@pytest.mark.parametrize("make", LOSSES)
def test_mistakes(make):
    x = logits(4, 5)
    mistakes = {
        r"shape \(5,\)": lambda: make(MIXED, class_weight=[1, 2]),
        "not negative": lambda: make(MIXED, class_weight=[1, 1, 1, 1, -1]),
        "from 0 to 1": lambda: make(MIXED, label_smoothing=2),
        "token_mean": lambda: make(MIXED, reduction="tokens"),
        "row_weight should": lambda: make(MIXED)(x, TARGETS, GIVEN, row_weight=[1, 2]),
        "a probability": lambda: make(MIXED)(x, torch.full((4, 5), 1.5), GIVEN),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ln.RuleError, match=message):
            mistake()


def test_certain_soft_targets_must_obey_the_hard_rules():
    with pytest.raises(ln.Unsatisfiable, match="targets"):
        ln.ConditionalLoss(MIXED)(logits(5), [1.0, 0.0, 0.5, 0.5, 0.0], {"g": 0})
