import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot
from torch.testing import assert_close

import logicnet as ln

RULES = "label even\nclass digit: 0..3\neven <-> digit in {0, 2}"
TARGETS = torch.tensor([[1, 2], [0, -100], [-100, -100]])


def test_the_distillation_gradient_is_p_less_the_mixed_target():
    rules, x = ln.Rules(RULES), torch.randn(3, 5, requires_grad=True)
    ln.DistillationLoss(rules, imitation=0.3, reduction="sum")(x, TARGETS).backward()
    p, q = torch.cat([x[:, :1].sigmoid(), x[:, 1:].softmax(1)], 1), rules.teacher(x).marginals
    y = torch.cat([TARGETS[:, :1], one_hot(TARGETS[:, 1].clamp(min=0), 4)], 1)
    labelled = (TARGETS >= 0)[:, [0, 1, 1, 1, 1]]
    assert_close(x.grad, 0.7 * labelled * (p - y) + 0.3 * (p - q))


def test_hus_schedule_starts_at_cross_entropy_and_is_saved():
    loss, x = ln.DistillationLoss(ln.Rules(RULES)), torch.randn(1, 5)
    plain = binary_cross_entropy_with_logits(x[:, 0], torch.ones(1)) + cross_entropy(x[:, 1:], TARGETS[:1, 1])
    assert_close(loss(x, TARGETS[:1], epoch=0), plain)
    loss.step()
    loss.step()
    resumed = ln.DistillationLoss(loss.rules)
    resumed.load_state_dict(loss.state_dict())
    assert resumed.imitation_weight() == pytest.approx(1 - 0.95**2)
    assert_close(resumed(x, TARGETS[:1]), ln.DistillationLoss(loss.rules)(x, TARGETS[:1], epoch=2))
    assert_close(resumed(x), resumed(x, TARGETS[2:]))


def test_the_conditional_loss_sums_over_unknown_targets():
    x = torch.randn(3, 5, requires_grad=True)
    q = (x[:, 1:] + x[:, :1] * torch.tensor([1, 0, 1, 0])).softmax(1)
    expected = -torch.stack([q[0, 2], q[1, 1] + q[1, 3], q[2].sum()]).log()
    found = ln.ConditionalLoss(ln.Rules(RULES), reduction="none")(x, TARGETS)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_targets_that_break_a_hard_rule_are_refused():
    rules, targets = ln.Rules(RULES), torch.tensor([[1, 2], [1, 3]])
    assert rules.teacher(torch.zeros(2, 5)).log_prob(targets)[1] == -torch.inf
    with pytest.raises(ln.Unsatisfiable, match="even <-> digit in .* for batch item 1, with its targets"):
        ln.ConditionalLoss(rules)(torch.zeros(2, 5), targets)


def test_a_single_class_drops_the_last_axis():
    rules, x, y = ln.Rules("class c: a, b, c"), torch.randn(6, 3), torch.tensor([0, 1, 2, 2, 1, 0])
    assert torch.equal(rules.predict(x), x.argmax(1))
    assert_close(ln.ConditionalLoss(rules)(x, y), cross_entropy(x, y))


@pytest.mark.parametrize("kind", [ln.ConditionalLoss, lambda rules: ln.DistillationLoss(rules, imitation=0.5)])
def test_minus_100_takes_a_position_out_unless_there_is_a_mask(kind):
    loss, x = kind(ln.Rules.tagging(["O", "B-X", "I-X"])), torch.randn(1, 4, 3)
    targets = torch.tensor([[-100, 1, -100, 2]])
    hidden = x.masked_fill((targets < 0)[..., None], torch.nan).requires_grad_()
    found = loss(hidden, targets)
    assert_close(found, loss(x[:, 1::2], targets[:, 1::2]))
    assert (torch.autograd.grad(found, hidden)[0][:, ::2] == 0).all()
    assert not torch.isclose(found, loss(x, targets, mask=torch.ones(1, 4)))


@pytest.mark.parametrize("gated", [False, True])
def test_distillation_teaches_in_a_loop_that_counts_no_epochs(gated):
    rules = ln.Rules("label bird, animal\nbird -> animal")
    loss = ln.DistillationLoss(rules, imitation=ln.GatedImitation(confidence=0.2, drift=0.5) if gated else None)
    x = torch.tensor([[3.0, -2.0]], requires_grad=True)
    optimizer = torch.optim.SGD([x], lr=1.0)
    for _ in range(400 if gated else 5):
        optimizer.zero_grad()
        loss(x, [[1, -100]]).backward()
        optimizer.step()
    assert x[0, 1] > -1  # nothing but the rule says that it is an animal


def test_a_schedule_that_never_leaves_zero_warns(monkeypatch):
    monkeypatch.setattr("logicnet.losses.distillation.IDLE_STEPS", 3)
    loss, x = (
        ln.DistillationLoss(ln.Rules(RULES), imitation=lambda epoch: epoch / 10),
        torch.zeros(1, 5).requires_grad_(),
    )
    with pytest.warns(UserWarning, match="taught nothing") as caught:
        for _ in range(6):
            loss(x)
    assert len(caught) == 1
