"""Masked logits against enumeration in exact fractions, above all where the rules force a masked value."""

import itertools
import math
import random
from fractions import Fraction

import pytest
import torch
from torch.testing import assert_close

import logicnet as ln

CHAIN = "label a, b, c\na -> b\nb -> c"
MIXED = "label x[3]\nclass c: 0..2\nexactly(2, x)\nx[0] <-> c != 1\n@ 1.5: x[1] -> c = 2"
LOWEST = torch.finfo(torch.float32).min
MASKS = [-math.inf, LOWEST, -1e20, -1e12, -1e9, -1e7, -1e4]
BACKENDS = pytest.mark.parametrize("backend", ["auto", "torch"])


def exact(logit):
    return Fraction(max(-1e30, min(1e30, logit)))


def enumerated(rules, row):
    """Every assignment, and its log q."""
    outputs = rules.layout.outputs
    states = torch.tensor(list(itertools.product(*(range(output.size) for output in outputs))))
    weights = [rule.weight or 0 for rule in rules.document.rules]
    energies = rules.violations(states) @ torch.tensor(weights).double()
    valid = rules.check(states)[:, rules.hard].all(1)
    scores = {}
    for number in valid.nonzero().flatten().tolist():
        score = -Fraction(energies[number].item())
        for output, value in zip(outputs, states[number].tolist(), strict=True):
            score += exact(row[output.column + value]) if output.values else exact(row[output.column]) * value
        scores[number] = score
    log_q = torch.full((len(states),), -math.inf, dtype=torch.float64)
    for number, score in scores.items():
        log_q[number] = float(score - max(scores.values()))
    return states, log_q.log_softmax(0)


def one_hot(states):
    return torch.cat([states[:, :3], torch.nn.functional.one_hot(states[:, 3])], 1).double()


def masked_rows(masks, dtype, count=12):
    draw = random.Random(0)
    rows = [[draw.gauss(0, 2) for _ in range(6)] for _ in range(count)]
    for row in rows:
        for column in draw.sample(range(6), draw.randint(2, 5)):
            row[column] = draw.choice(masks) * draw.choice([1, 1, 1, -1])
    return torch.tensor(rows, dtype=dtype)


@BACKENDS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("masks", [[mask] for mask in MASKS] + [[-math.inf, -1e9]], ids=str)
def test_every_query(masks, dtype, backend):
    rules = ln.Rules(MIXED, backend=backend)
    x = masked_rows(masks, dtype).requires_grad_()
    q = rules.teacher(x)
    states = enumerated(rules, x[0].tolist())[0]
    log_q = torch.stack([enumerated(rules, row)[1] for row in x.tolist()])
    assert (q.log_partition < -1000).sum() >= 3, "some rows should be forced onto a masked value"

    def close(found, expected):
        assert_close(found.double(), expected, atol=1e-4, rtol=1e-5)

    marginals = log_q.exp() @ one_hot(states)
    close(q.marginals, marginals)
    close(q.entropy(), torch.special.entr(log_q.exp()).sum(1))
    # Where a row has to take a larger mask, the cost of a smaller one beyond that is known only to be huge.
    floor = -math.inf if len(masks) == 1 else -1e6
    close(q.log_prob(states[:, None]).T.clamp(min=floor), log_q.clamp(min=floor))
    close(q.log_prob(q.mode), log_q.amax(1))
    close(q.topk(4).log_probs.T.clamp(min=floor), log_q.topk(4).values.clamp(min=floor))
    assert (q.log_prob(q.sample((20,))) > -30).all()
    wide = x.detach().double().clamp(-1e30, 1e30)
    p = torch.cat([wide[:, :3].sigmoid(), wide[:, 3:].softmax(1)], 1)
    ordinary = x.abs() < 100
    for loss, expected in [
        (rules.semantic_loss(x, reduction="sum"), p - marginals),
        (ln.DistillationLoss(rules, imitation=1.0)(x, reduction="sum"), p - marginals),
        (ln.ConditionalLoss(rules)(x, q.mode, reduction="sum"), marginals - one_hot(q.mode)),
    ]:
        (gradient,) = torch.autograd.grad(loss, x)
        assert loss.isfinite() and gradient.isfinite().all()
        close(gradient[ordinary], expected[ordinary])


@BACKENDS
@pytest.mark.parametrize("options", [{}, {"geometry": "kl"}])
def test_certain_labels_that_contradict_each_other(backend, options):
    q = ln.Rules(CHAIN, backend=backend).teacher(torch.tensor([1, 0, 0.1]).logit(), **options)
    assert_close(q.marginals, torch.tensor([1, 1, 2]) / 11)
    assert q.log_partition.item() == pytest.approx(-1e30)


@BACKENDS
@pytest.mark.parametrize("mask", MASKS)
def test_tags_after_a_forced_mask(mask, backend):
    rules = ln.Rules.tagging(["O", "B-X", "I-X"], backend=backend)
    x = torch.tensor([[0, mask, mask], [mask, mask, 0], [0, 3, 0], [0, 0, 3]])
    assert rules.predict(x).tolist()[2:] == [1, 2]
    padded = torch.cat([x, torch.full((1, 3), math.nan)])[None]
    assert rules.predict(padded, mask=[[1, 1, 1, 1, 0]]).tolist()[0][2:] == [1, 2, -100]


@BACKENDS
@pytest.mark.parametrize("offset", [-1e7, -1e9, 1e12])
def test_an_added_mask_keeps_what_the_type_holds(offset, backend):
    x = torch.tensor([[0.0, 1.0, 3.0]], dtype=torch.float32 if offset == -1e7 else torch.float64)
    rules = ln.Rules("class c: x, y, z\nc != x", backend=backend)
    expected = rules.teacher(x).marginals
    assert_close(rules.teacher(x + offset).marginals, expected)
    assert_close(rules.teacher(x - abs(offset) * torch.tensor([0, 1, 1])).marginals, expected, atol=1e-3, rtol=0)


def test_a_mask_outweighs_any_soft_rule():
    rules = ln.Rules("label a, b, c\na or b\n@ 1e8: c\n@ 1: a")
    marginals = rules.teacher(torch.full((3,), -math.inf)).marginals
    assert_close(marginals, torch.tensor([math.e, 1, 0]) / (1 + math.e))


def test_linked_rows_weigh_their_masks_alike():
    rules = ln.Rules("label a, b\nlink same\na -> b\nforall (i, j) in same: a[i] <-> a[j]")
    x = torch.tensor([[math.inf, 50.0], [-math.inf, 0.0]])
    marginals = rules.teacher(x, {"same": [0, 0]}).marginals
    assert_close(marginals, torch.tensor([[1 / 3, 1], [1 / 3, 2 / 3]]), atol=0.02, rtol=0)


@pytest.mark.parametrize("mask", [-math.inf, LOWEST, -1e9])
def test_penalties_keep_the_gradient_of_other_logits(mask):
    rules = ln.Rules("label a, b, c, d\nclass k: 0..2\na -> b\nc -> d\nk != 0\nk != 1")
    losses = [lambda x, logic=logic: rules.fuzzy_loss(x, logic) for logic in ("lukasiewicz", "product", "log_product")]
    losses += [rules.dl2_loss, lambda x: rules.dl2_loss(x, decided=True)]
    for loss in losses:
        masked, plain = (torch.tensor([-m, m, 1, -1, m, 1, 0.0], requires_grad=True) for m in (mask, -40.0))
        assert loss(masked).isfinite()
        found, expected = (torch.autograd.grad(loss(x), x)[0] for x in (masked, plain))
        assert found.isfinite().all()
        assert_close(found[[2, 3, 5, 6]], expected[[2, 3, 5, 6]])
