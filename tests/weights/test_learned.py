"""Learned and local weights, interval givens, and the gate on imitation."""

import copy
import itertools
import math

import pytest
import torch

import logicnet as ln

RULES = ln.Rules("label a, b\nfirst @ 1: a -> b\nsecond @ 1: a or b")


def drawn(rows, weights, strength=1.0):
    torch.manual_seed(0)
    logits = torch.randn(rows, 2)
    return logits, RULES.teacher(logits, strength=strength, weights=weights).sample()


def test_likelihood_recovers_the_weights_that_made_the_data():
    logits, y = drawn(20_000, {"first": 0.8, "second": 0.2}, 2.0)
    fitted = ln.LearnedWeights(RULES).fit(logits, y, strength=2.0)
    assert fitted.weights.tolist() == pytest.approx([0.8, 0.2], abs=0.05)
    trained, loss = ln.LearnedWeights(RULES), ln.ConditionalLoss(RULES, 2.0)
    optimizer = torch.optim.SGD(trained.parameters(), 1.0)
    for _ in range(60):
        optimizer.zero_grad()
        loss(logits, y, weights=trained.by_name()).backward()
        optimizer.step()
    assert trained.weights.tolist() == pytest.approx(fitted.weights.tolist(), abs=0.01)


def test_weights_stay_within_bounds():
    logits = torch.zeros(50, 2)
    learned = ln.LearnedWeights(RULES, (0.25, 7)).fit(logits, torch.tensor([[1, 0]] * 50))
    assert learned.weights.tolist() == [0.25, 7]
    learned.weights.data -= 1
    assert float(learned.by_name()["first"].detach()) == 0.25
    with pytest.raises(ln.RuleError, match="bounds"):
        ln.LearnedWeights(RULES, (2, 1))


def test_a_rule_written_twice_takes_one_weight():
    rules = ln.Rules("label a\n@ 1: a\n@ 1: a")
    assert rules.teacher(torch.zeros(1), weights={"a": 0.0}).marginals.item() == pytest.approx(0.5)


@pytest.mark.parametrize("granules", ["tree", "clusters"])
def test_local_weights_find_where_a_rule_holds(granules):
    x = torch.randn(4000, 3, generator=torch.Generator().manual_seed(1))
    x[:, 1] += 4 * x[:, 1].sign()
    inside = x[:, 1] > 0
    logits, y = drawn(4000, {"first": 3.0 * inside, "second": 1.0})
    local = ln.LocalWeights(RULES, 3, granules=granules, count=4).fit(x, logits, y)
    low, found, high = (local(x, end)["first"] for end in ("lower", "estimate", "upper"))
    assert found[inside].mean() == pytest.approx(3, abs=0.5) and found[~inside].quantile(0.99) < 0.3
    assert (low <= found).all() and (found <= high).all() and (high - low)[inside].median() > 0.3
    assert local(x)["second"].mean() == pytest.approx(1, abs=0.2)
    held = y[inside & (y[:, 0] == 1), 1].float().mean()
    truth = local.truth(x)["first"]
    assert (
        truth[inside, 0].mean() < held < truth[inside, 1].mean()
        and truth[~inside, 1].median() < truth[inside, 0].median()
    )
    loaded = ln.LocalWeights(RULES, 3, granules=granules, count=4)
    loaded.load_state_dict(local.state_dict())
    assert torch.equal(loaded(x)["first"], found)
    with pytest.raises(ln.RuleError, match=r"shape \(rows, 3\)"):
        local(x[:, :2])


def test_interval_givens_bound_the_truth():
    rules = ln.Rules("label a, b\ngiven g, h\nr @ 2: g and not h -> a\ns @ 1: b -> g or a")
    ends = torch.rand(2, 2, 5, generator=torch.Generator().manual_seed(0)).double().sort(1).values
    given = {"g": ln.Interval(*ends[0]), "h": ln.Interval(*ends[1])}
    states = torch.tensor(list(itertools.product(range(2), repeat=2)))[:, None].expand(4, 5, 2)
    corners = torch.stack([rules.violations(states, {"g": g, "h": h}) for g in ends[0] for h in ends[1]])
    torch.testing.assert_close(rules.violations(states, given), corners.amin(0))
    torch.testing.assert_close(rules.violations(states, given, worst=True), corners.amax(0))
    wanted = (-corners.amin(0) @ torch.tensor([2.0, 1.0]).double()).log_softmax(0)
    torch.testing.assert_close(rules.teacher(torch.zeros(5, 2).double(), given).log_prob(states), wanted)


@pytest.mark.parametrize(
    ("rule", "interval", "message"),
    [
        ("g -> a", (0, 1), "needs one value"),
        ("@ 1: g < 0.5 -> a", (0, 1), "needs one value"),
        ("@ 1: g -> a", (1, 0), "below"),
    ],
)
def test_intervals_are_refused_where_they_mean_nothing(rule, interval, message):
    rules, given = ln.Rules(f"label a\ngiven g\n{rule}"), {"g": ln.Interval(*interval)}
    with pytest.raises(ln.RuleError, match=message):
        rules.teacher(torch.zeros(1, 1), given)
    with pytest.raises(ln.RuleError, match="only the teacher and check"):
        rules.fuzzy_loss(torch.zeros(1, 1), given=given)


def test_activations_count_true_premises():
    rules = ln.Rules("label e[3], z\nforall i in 0..2: e[i] -> z\nat_most(1, e)")
    assert rules.activations([[1, 1, 0, 0], [0, -100, 0, 1]]).tolist() == [[2, 1], [0, 1]]


def imitation_by_epoch(sizes, loss=None, start=0):
    loss = loss or ln.DistillationLoss(RULES, imitation=ln.GatedImitation(lambda opened: opened / 10))
    found = []
    for epoch, size in enumerate(sizes, start):
        for part in (0, 0.5):
            loss(torch.full((3, 2), float(size), requires_grad=True), epoch=epoch + part)
        found.append(round(10 * loss.imitation_weight()))
    return found, loss


def test_the_gate_waits_for_a_sure_and_steady_teacher():
    assert imitation_by_epoch([0.1] * 5)[0] == [0] * 5
    assert imitation_by_epoch([6, -6, 6, -6, 6])[0] == [0] * 5
    assert imitation_by_epoch([0, 6, 6, 6, 6, -6, -6, -6])[0] == [0, 0, 0, 1, 2, 3, 3, 4]
    sure = torch.tensor(1.5).sigmoid().item()
    confidence = 1 + (sure * math.log2(sure) + (1 - sure) * math.log2(1 - sure))
    for margin, opened in ((-0.01, 1), (0.01, 0)):
        gate = ln.GatedImitation(confidence=confidence + margin)
        imitation_by_epoch([1.5] * 3, ln.DistillationLoss(RULES, 0.0, gate))
        assert gate.opened == opened


def test_the_gate_resumes_from_its_state():
    whole, (_, stopped) = imitation_by_epoch([0, 6, 6, 6, 6, 6])[0], imitation_by_epoch([0, 6, 6])
    resumed = imitation_by_epoch([])[1]
    resumed.load_state_dict(copy.deepcopy(stopped.state_dict()))
    assert imitation_by_epoch([6, 6, 6], resumed, 3)[0] == whole[3:]


def test_weights_are_fitted_alike_in_inference_mode():
    def both(logits, y):
        learned, local = ln.LearnedWeights(RULES).fit(logits, y), ln.LocalWeights(RULES, 2).fit(logits, logits, y)
        return learned.weights.tolist(), local.weights.tolist()

    wanted = both(*drawn(200, {"first": 0.5}))
    with torch.inference_mode():
        rows = drawn(200, {"first": 0.5})
        assert both(*rows) == wanted
    assert both(*rows) == wanted


def test_a_rule_that_no_row_bears_on_keeps_its_weight():
    rules, logits = ln.Rules("label a\ngiven g\nrare @ 1.5: g -> a"), torch.zeros(30, 1)
    y, never = torch.ones(30, 1).long(), {"g": torch.zeros(30)}
    assert ln.LearnedWeights(rules).fit(logits, y, never).weights.item() == 1.5
    assert ln.LocalWeights(rules, 1).fit(logits, logits, y, never)(logits)["rare"][0] == pytest.approx(1.5, abs=0.01)
    assert ln.LearnedWeights(rules).fit(logits, y, {"g": torch.ones(30)}).weights.item() == 10


@pytest.mark.parametrize("geometry", [None, "kl"])
def test_copies_of_a_rule_keep_the_sum_of_their_weights(geometry):
    twice, once = ln.Rules("label a\n@ 0.5: a\n@ 2.5: a"), ln.Rules("label a\n@ 3: a")
    weights = None if geometry else ln.LearnedWeights(twice).by_name()
    assert ln.DualAscent(twice).by_name() == {"a": 1.5}
    found = twice.teacher(torch.zeros(1, 1), weights=weights, geometry=geometry).marginals
    torch.testing.assert_close(found, once.teacher(torch.zeros(1, 1), geometry=geometry).marginals)


@pytest.mark.parametrize("targets", [None, torch.full((12, 1), -100)])
def test_fitting_with_no_labels_and_no_givens_is_refused(targets):
    rules, logits = ln.Rules("label a\n@ 1: a"), torch.zeros(12, 1)
    with pytest.raises(ln.RuleError, match="No rule reads a given"):
        ln.LearnedWeights(rules).fit(logits, targets)
    with pytest.raises(ln.RuleError, match="holds none"):
        ln.LocalWeights(rules, features=1).fit(logits, logits, targets)
