"""Searches over inputs, on networks whose worst inputs are known."""

import time

import pytest
import torch
from torch import nn

import logicnet as ln
from logicnet.training.loop import seeded

SLOPES = torch.tensor([[1.0], [-2.0], [0.5]])
CAPPED = ln.Rules("number y\ngiven cap\ny <= cap")


@pytest.mark.parametrize("cap", [-50, 50])
def test_the_worst_input_of_a_linear_model_whether_or_not_the_rule_breaks(cap):
    x = torch.rand(4, 3)
    found = ln.worst_input(CAPPED, lambda z: z @ SLOPES, ln.Box.around(x, 0.3, 0, 1), {"cap": cap})
    torch.testing.assert_close(found, (x + 0.3 * SLOPES.T.sign()).clamp(0, 1))
    found = ln.worst_input(CAPPED, lambda z: z @ SLOPES, ln.Ball(x, 0.5), {"cap": cap}, steps=30, step_size=1)
    torch.testing.assert_close(found, x + 0.5 * SLOPES.T / SLOPES.norm(), atol=5e-3, rtol=0)


def test_a_search_leaves_the_model_as_it_was():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout().eval(), nn.Linear(4, 1))
    with torch.inference_mode():
        ln.worst_input(CAPPED, model, ln.Box.around(torch.rand(4, 3), 0.1), {"cap": 0}, restarts=2)
    assert model[1].training and not model[2].training and model[1].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("kind", ["monotone", "lipschitz"])
def test_training_against_the_worst_input_removes_the_violations(kind):
    body = {"monotone": "y >= before", "lipschitz": "abs(y - before) <= 0.5 * distance"}[kind]
    rules, x = ln.Rules(f"number y\ngiven before, distance\n{body}"), torch.linspace(-2, 2, 32)[:, None]
    region, broken = ln.Box(x, x + 0.5) if kind == "monotone" else ln.Ball(x, 0.5), []
    for weight in 0, 10:
        with seeded(0):
            model = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
            optimizer = torch.optim.Adam(model.parameters(), 0.03)

            def given(z, model=model):
                return {"before": model(x)[:, 0], "distance": (z - x).norm(dim=1)}

            for _ in range(60):
                optimizer.zero_grad()
                rule = ln.worst_case_loss(rules, model, region, given, steps=1) if weight else 0
                ((model(x) - (2 * x).sin()).square().mean() + weight * rule).backward()
                optimizer.step()
            worst = ln.worst_input(rules, model, region, given)
            broken.append(1 - rules.check(model(worst), given(worst), tolerance=0.02).float().mean())
    assert broken[0] > 0.3 and broken[1] < broken[0] / 3


def classifier(seed):
    with seeded(seed):
        return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3, bias=False))


def test_a_query_finds_where_two_networks_disagree_and_never_leaves_its_box():
    rules = ln.Rules("""class one, two: u, v, w
    given x[6], centre[6]
    forall i: abs(x[i] - centre[i]) <= 3 and x[i] > -1
    x[0] + x[1] = 1
    one = v and two != one
    p(one = v) >= 0.4""")
    first, second, seen = classifier(1), classifier(2), []

    def both(x):
        seen.append(x.detach())
        return {"one": first(x), "two": second(x)}

    result = ln.find_input(rules, both, "x", {"centre": torch.ones(6)}, time_limit=600)
    x = result.inputs["x"]
    assert result and str(result).startswith("found") and not result.broken
    assert first(x).argmax() == 1 != second(x).argmax() and first(x).softmax(0)[1] >= 0.4 - 2e-6
    assert x[0] + x[1] == pytest.approx(1, abs=2e-6)
    torch.testing.assert_close(result.outputs["two"], second(x))
    assert torch.cat(seen).min() > -1 and torch.cat(seen).max() <= 4


def test_several_inputs_and_a_start():
    rules = ln.Rules("number y\ngiven a, b[2]\ny >= 10\nnorm(b) <= 1")
    start = {"a": torch.tensor(20.0), "b": torch.zeros(2)}
    result = ln.find_input(rules, lambda a, b: (a + b.sum(1))[:, None], ["a", "b"], start=start)
    assert result.inputs["a"] == 20 and result.restarts == 1


def test_not_found_says_that_it_is_no_proof_and_keeps_to_the_time_limit():
    rules = ln.Rules("number y\ngiven x\nbox: 0 <= x <= 1\nhigh: y >= 2")
    result = ln.find_input(rules, lambda x: x[:, None].sin(), "x", restarts=3)
    assert not result and result.inputs is None and "no proof" in str(result)
    assert (result.restarts, result.broken) == (3, ["high"]) and result.loss == pytest.approx(2 - 0.841471)
    calls = []

    def slow(x):
        calls.append(time.sleep(0.02))
        return x[:, None].sin()

    assert not ln.find_input(rules, slow, "x", restarts=1000, time_limit=0.05) and len(calls) <= 3


def test_refusals_name_the_cause():
    x = torch.zeros(2, 3)
    with pytest.raises(ln.RuleError, match="low <= high"):
        ln.Box(x, -1)
    with pytest.raises(ln.RuleError, match="must not detach"):
        ln.worst_input(CAPPED, lambda z: z.detach() @ SLOPES, ln.Ball(x, 1), {"cap": 0})
    with pytest.raises(ln.RuleError, match='Did you mean "cap"'):
        ln.find_input(CAPPED, lambda z: z, "cpa")
