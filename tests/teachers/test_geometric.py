"""The geometric teachers against a general optimiser over the listed states."""

import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import logicnet as ln

RULES = ln.Rules("""
    label a, b
    class c: x, y, z
    given g
    a -> c != z
    first @ 2: a -> b
    second @ 0.7: g and b -> c = y
""")
STATES = [(a, b, c) for a, b, c in itertools.product(range(2), range(2), range(3))]
GEOMETRIES = ["kl", "euclidean", "wasserstein"]


def by_optimiser(geometry, logits, g, strength):
    """The best q, and the objective as a function of q. For Wasserstein the variable is the whole transport plan."""
    a, b, c = *torch.sigmoid(logits[:2]).tolist(), logits[2:].softmax(0).tolist()
    p = np.array([(a if i else 1 - a) * (b if j else 1 - b) * c[k] for i, j, k in STATES])
    valid = np.array([not (i and k == 2) for i, j, k in STATES])
    broken = np.array([[i and not j, max(g + j - 1, 0) * (k != 1)] for i, j, k in STATES])[valid]
    cost, n = strength * np.array([2, 0.7]), valid.sum()
    options = {"method": "SLSQP", "options": {"ftol": 1e-14, "maxiter": 2000}}
    if geometry == "wasserstein":
        moves = (np.array(STATES)[:, None] != np.array(STATES)[valid]).sum(2)
        sums = np.kron(np.eye(len(p)), np.ones(n))

        def total(plan):
            missed = plan.reshape(-1, n).sum(0) @ broken
            return moves.ravel() @ plan + cost @ missed**2, (moves + broken @ (2 * cost * missed)).ravel()

        limits = {"type": "eq", "fun": lambda plan: sums @ plan - p, "jac": lambda plan: sums}
        plan = minimize(
            total, np.repeat(p / n, n), jac=True, bounds=[(0, 1)] * moves.size, constraints=limits, **options
        )
        q = plan.x.reshape(-1, n).sum(0)
    else:
        far = {"kl": lambda q: q @ np.log(q / p[valid]), "euclidean": lambda q: ((q - p[valid]) ** 2).sum()}[geometry]
        limits = {"type": "eq", "fun": lambda q: q.sum() - 1}
        q = minimize(
            lambda q: far(q) + cost @ (q @ broken) ** 2,
            np.full(n, 1 / n),
            bounds=[(1e-12, 1)] * n,
            constraints=limits,
            **options,
        ).x
    return valid, q, broken


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("strength", [0.5, 6.0, 100.0])
def test_matches_a_general_optimiser(geometry, strength):
    generator = torch.Generator().manual_seed(int(strength))
    logits, g = torch.randn(3, 5, generator=generator).double() * 1.5, torch.tensor([1.0, 0.6, 0.0]).double()
    teacher = RULES.teacher(logits, {"g": g}, strength=strength, geometry=geometry)
    found = teacher.log_prob(torch.tensor(STATES)[:, None]).exp().T.numpy()
    for row in range(3):
        valid, q, broken = by_optimiser(geometry, logits[row], float(g[row]), strength)
        assert not found[row, ~valid].any()
        np.testing.assert_allclose(found[row, valid] @ broken, q @ broken, atol=2e-4)
        if geometry != "wasserstein":  # there, moves of equal cost leave q itself open
            np.testing.assert_allclose(found[row, valid], q, atol=2e-5)


def test_wasserstein_moves_only_what_pays():
    # Moving mass m off the one bad state costs m, and saves 2 (0.4 - m)²: so 0.25 stays.
    rules = ln.Rules("label bird, animal\n@ 2: bird -> animal")
    teacher = rules.teacher(torch.tensor([0.8, 0.5]).logit(), geometry="wasserstein")
    states = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert teacher.log_prob(states).exp().tolist() == pytest.approx([0.175, 0.1, 0.25, 0.475], abs=1e-3)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_queries_agree(geometry):
    rules = ln.Rules("label a, free, b, d, e\nclass c: x, y, z\n@ 3: a -> b\nb -> c != x\n@ 2: d <-> e")
    torch.manual_seed(0)
    logits, known = torch.randn(2, 3, rules.width) * 2, torch.full((2, 3, 6), -100)
    known[0, 1, 2] = known[1, 0, 1] = 1
    with torch.inference_mode():
        teacher = rules.teacher(logits.clone(), known=known.clone(), geometry=geometry)
        states = torch.tensor(list(itertools.product(*[range(2)] * 5, range(3))))
        q = teacher.log_prob(states[:, None, None]).exp()
        hot = torch.cat([states[:, :5], torch.nn.functional.one_hot(states[:, 5])], 1).float()
        torch.testing.assert_close(teacher.marginals, torch.einsum("sab,sc->abc", q, hot))
        assert teacher.marginals[0, 1, 2] == pytest.approx(1)
        torch.testing.assert_close(teacher.entropy(), torch.special.entr(q).sum(0))
        best = teacher.topk(5)
        torch.testing.assert_close(best.log_probs.exp(), q.topk(5, 0).values)
        torch.testing.assert_close(teacher.log_prob(best.assignments), best.log_probs)
        torch.testing.assert_close(teacher.log_prob(teacher.mode), best.log_probs[0])
        samples = teacher.sample((4000,))
    assert rules.check(samples)[..., 1].all()
    torch.testing.assert_close(samples[..., :5].float().mean(0), teacher.marginals[..., :5], atol=0.04, rtol=0)
    assert rules.predict(logits[:0], geometry=geometry).shape == (0, 3, 6)


def test_kl_serves_sequences_at_its_fixed_point():
    rules = ln.Rules("class tag[*]: A, B\nsame @ 1.5: forall t: tag[t] = A -> tag[t+1] = A")
    logits = torch.randn(4, 9, 2, generator=torch.Generator().manual_seed(0)).double()
    mask = torch.arange(9) < torch.tensor([[9], [4], [1], [7]])
    teacher = rules.teacher(logits, mask=mask, geometry="kl")
    weights = teacher.batch.weights
    torch.testing.assert_close(
        weights["same"], 3 * rules.expected_violations(logits, mask=mask, weights=weights)[:, 0], atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_distils_and_passes_nan_on(geometry):
    logits = torch.randn(4, 5, generator=torch.Generator().manual_seed(1)).requires_grad_()
    ln.DistillationLoss(RULES, imitation=1.0, reduction="sum", geometry=geometry)(logits, given={"g": 1}).backward()
    wanted = RULES.probabilities(logits) - RULES.teacher(logits, {"g": 1}, geometry=geometry).marginals
    torch.testing.assert_close(logits.grad, wanted.detach())
    spoiled = RULES.teacher(logits.detach().index_fill(0, torch.tensor([1]), torch.nan), {"g": 1}, geometry=geometry)
    assert spoiled.marginals.isnan().any(1).tolist() == [False, True, False, False]
    with pytest.raises(ln.RuleError, match="NaN"):
        _ = spoiled.mode


def test_refusals():
    wide = ln.Rules("label e[9]\n@ 1: at_most(2, e)")
    assert wide.predict(torch.zeros(9), geometry="euclidean").shape == (9,)
    with pytest.raises(ln.RuleError, match="256 joint states"):
        wide.teacher(torch.zeros(9), geometry="wasserstein")
    with pytest.raises(ln.RuleError, match="geometry should be"):
        wide.teacher(torch.zeros(9), geometry="l2")
    with pytest.raises(ln.Unsatisfiable):
        RULES.teacher(torch.zeros(5), {"g": 0}, known=[1, 0, 2], geometry="euclidean")


def test_a_listed_teacher_refuses_rules_past_the_budget():
    rules = ln.Rules("label e[6]\ngiven g\nexactly(2, e)\ng -> exactly(3, e)", budget=10)
    with pytest.raises(ln.RuleError, match="past the budget"):
        rules.predict(torch.zeros(1, 6), {"g": 1}, geometry="euclidean")
