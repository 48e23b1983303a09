"""Per-rule breakdowns, and the weights that follow them."""

import itertools

import pytest
import torch
from safetensors.torch import load, save

import logicnet as ln

TEXT = "label a, b, c\nfirst @ 2: a -> b\nsecond @ 0.5: not (a and c)\n"
RULES = ln.Rules(TEXT)


def test_the_semantic_breakdown_is_each_rule_on_its_own():
    logits = torch.tensor([[0.8, 0.5, 0.25]]).logit()
    found = ln.Rules(TEXT + "b").semantic_loss(logits, weights={"second": 1.0}, by_rule=True)
    torch.testing.assert_close(found, -torch.tensor([0.654134, 0.8 + 0.2 / torch.e, 0.5]).log())


@pytest.mark.parametrize("strength", [0.0, 1.5])
def test_expected_violations_match_enumeration(strength):
    rules = ln.Rules(TEXT + "given g\ng -> b or c")
    with torch.inference_mode():
        logits, options = torch.randn(4, 3), {"given": {"g": torch.ones(4)}, "strength": strength}
        found = rules.expected_violations(logits, **options)
        states = torch.tensor(list(itertools.product((0, 1), repeat=3)))
        shares = rules.teacher(logits, **options).log_prob(states[:, None]).exp()
        torch.testing.assert_close(found, shares.T @ rules.violations(states, {"g": 1}).float())


def test_softmax_weights_follow_the_violations():
    weights, violations = ln.SoftmaxWeights(RULES), torch.tensor([[0.2, 0.9], [0.0, 0.5]])
    assert weights(violations * torch.tensor([2, 0.5])).item() == pytest.approx(0.4)
    torch.testing.assert_close(weights.weights, torch.tensor([0.1, 0.7]).softmax(0))
    before = weights.weights.clone()
    weights.eval()(violations)
    weights.update(torch.tensor([torch.nan, 1]))
    assert torch.equal(weights.weights, before)


def test_dual_ascent_takes_the_stated_step_and_stops_at_zero():
    weights = ln.DualAscent(RULES, {"first": 0.1, "second": 0.9}, rate=2)
    weights.update(torch.tensor([0.3, 0.1]))
    assert weights.by_name() == pytest.approx({"first": 2.4, "second": 0})
    with pytest.raises(ln.RuleError, match='Did you mean "first"'):
        ln.DualAscent(RULES, {"frist": 0.1})
    with pytest.raises(ln.RuleError, match="by_rule=True"):
        weights(torch.tensor(1.0))


def descend(point, weights, loss, steps):
    for _ in range(steps):
        point = point.detach().requires_grad_()
        total = (point - torch.tensor([2.0, -2.0, -3.0])).square().sum() / 8 + weights(loss(point, by_rule=True))
        point = point - torch.autograd.grad(total, point)[0]
    return point.detach()


@pytest.mark.parametrize("name", ["semantic_loss", "fuzzy_loss", "dl2_loss"])
def test_dual_ascent_meets_its_budget_with_each_loss_and_resumes(name):
    loss, (whole, first, second) = getattr(RULES, name), (ln.DualAscent(RULES, 0.2, rate=0.5) for _ in range(3))
    end, halfway = descend(torch.zeros(3), whole, loss, 100), descend(torch.zeros(3), first, loss, 50)
    assert loss(end, by_rule=True)[0] / 2 == pytest.approx(0.2, abs=0.01)
    assert whole.weights[0] > 0 and whole.weights[1] == 0
    second.load_state_dict(load(save(first.state_dict())))
    assert torch.equal(descend(halfway, second, loss, 50), end)


def test_dual_ascent_tunes_the_teacher():
    logits, weights = torch.tensor([[2.0, -2.0, 1.0]]), ln.DualAscent(RULES, 0.05, rate=5)
    for _ in range(60):
        weights.update(found := RULES.expected_violations(logits, weights=weights.by_name()))
    torch.testing.assert_close(found, torch.full((1, 2), 0.05), atol=1e-3, rtol=0)
