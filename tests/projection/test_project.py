"""`project` against DAQP, an independent QP solver, and against its own promises."""

import itertools
import math

import daqp
import numpy as np
import pytest
import torch

import logicnet as ln


def nearest(point, a, b):
    """The nearest y with a y <= b, or None."""
    y, _, status, _ = daqp.solve(np.eye(len(point)), -point, np.array(a, float), np.array(b, float), primal_tol=1e-11)
    return y if status > 0 else None


def inequality(row, mark, limit):
    return f"{' + '.join(f'{c} * y[{i}]' for i, c in enumerate(row))} {mark} {limit}"


def polytope(seed, marks=("<=", ">=", "<=", ">=", "=")):
    """Rules whose bounds are givens, some of them parallel, with feasible givens for each point."""
    rng = np.random.default_rng(seed)
    size, count = rng.integers(2, 9), rng.integers(2, 14)
    a = rng.integers(-3, 4, (count, size)) * (rng.random((count, size)) < 0.6)
    a[-1] = 2 * a[0]
    chosen, inside = rng.choice(marks, count), rng.normal(size=(16, size))
    sign = np.where(chosen == ">=", -1, 1) if "=" in marks else np.ones(count)
    room = rng.random((16, count)) * (rng.random((16, count)) < 0.6) if "=" in marks else 0.1 + rng.random((16, count))
    b = inside @ a.T + sign * room * (chosen != "=")
    lines = [inequality(row, mark, f"b[{i}]") for i, (row, mark) in enumerate(zip(a, chosen, strict=True))]
    rules = ln.Rules("\n".join([f"number y[{size}]\ngiven b[{count}]", *lines]))
    equal = chosen == "="
    stacked = np.vstack([a * sign[:, None], -a[equal]]), np.hstack([b * sign, -b[:, equal]])
    return rules, torch.tensor(b), torch.tensor(inside), torch.tensor(rng.normal(size=(16, size)) * 3), stacked


@pytest.mark.parametrize("seed", range(25))
def test_it_matches_an_independent_solver_and_leaves_feasible_points_alone(seed):
    rules, b, inside, points, (a, limits) = polytope(seed)
    found = rules.project(points, {"b": b})
    wanted = [nearest(point, a, row + 1e-10) for point, row in zip(points.numpy(), limits, strict=True)]
    np.testing.assert_allclose(found, np.array(wanted), atol=1e-7)
    assert rules.check(found, {"b": b}).all()
    torch.testing.assert_close(rules.project(inside, {"b": b}), inside, atol=1e-13, rtol=0)
    torch.testing.assert_close(rules.project(points[3], {"b": b[3]}), found[3], atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(6))
def test_what_it_returns_passes_check_at_any_scale(seed, dtype):
    rules, b, _, points, _ = polytope(seed, ("<", "<=")) if seed % 2 and dtype.itemsize > 2 else polytope(seed)
    for near, far in (1, 1), (1e-4, 1e-4), (2**23, 1e7), (1, 1e9):
        given = {"b": b * near}
        found = rules.project((points * far).to(dtype), given)
        assert found.dtype == dtype and rules.check(found, given).all()
        assert rules.dl2_loss(found, given) == 0


@pytest.mark.parametrize("seed", range(8))
def test_disjunctions_give_the_nearest_of_their_cases(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(-3, 4, (3, 3, 2, 4)), rng.integers(-3, 3, (3, 3, 2))
    lines = [
        " or ".join("(" + " and ".join(map(inequality, a[i, j], ["<="] * 2, b[i, j])) + ")" for j in range(3))
        for i in range(3)
    ]
    rules, points = ln.Rules("\n".join(["number y[4]", *lines])), rng.normal(size=(10, 4)) * 2
    found = rules.project(torch.tensor(points))
    assert rules.check(found).all()
    for point, y in zip(points, found.numpy(), strict=True):
        cases = [(range(3), list(case)) for case in itertools.product(range(3), repeat=3)]
        answers = [nearest(point, a[case].reshape(-1, 4), b[case].ravel()) for case in cases]
        best = min(np.linalg.norm(answer - point) for answer in answers if answer is not None)
        assert np.linalg.norm(y - point) == pytest.approx(best, abs=1e-7)


@pytest.mark.parametrize(
    ("text", "point", "wanted"),
    [
        ("label bird, animal\nbird -> animal", [0.8, 0.5], [0.65, 0.65]),
        ("label bird, animal\np(bird) <= p(animal)", [0.8, 0.5], [0.65, 0.65]),
        ("label x[3]\nexactly(1, x)", [0.9, 0.5, 0.1], [0.7, 0.3, 0]),
        ("label a, b, c\na and b -> c", [0.9, 0.9, 0.5], [0.8, 0.8, 0.6]),
        ("class c: u, v, w\np(c = u) <= 0.4", [0.8, 0.1, 0.1], [0.4, 0.3, 0.3]),
        ("number x, y\nabs(x) + abs(y) <= 1", [3, 0.5], [1, 0]),
        ("number x, y\nabs(x - y) >= 2", [0.5, 0.3], [1.4, -0.6]),
        ("number x, y\nmax(x, y) = 1", [0.5, 0.2], [1, 0.2]),
        ("number x, y\nx - y - 1 = 0\n@ 1: x * x <= 0", [0, 0], [0.5, -0.5]),
        ("number x\nnot not x < 1\nx != 0", [2], [1]),
        ("number x\n0 < x < 1e-7", [2], [0]),
        ("number x\nx in {1, 4, 9}", [3], [4]),
        ("number y[3]\nat_least(2, y[i] >= 1 for i)", [0.5, -1, 0], [1, -1, 1]),
        ("number x, y\nx > 0 -> (y <= -1 or (y >= 1 and x >= 3))", [2.5, 0.8], [3, 1]),
        ("label a\nnumber y\na -> y <= 0", [0.2, 3], [0, 3]),
    ],
)
def test_known_answers(text, point, wanted):
    rules = ln.Rules(text)
    found = rules.project(torch.tensor([point]).float())
    torch.testing.assert_close(found, torch.tensor([wanted]).float(), atol=1e-5, rtol=0)
    assert rules.check(found)[:, rules.hard].all()
    assert torch.equal(rules.project(found), found)


def test_a_hierarchy_of_probabilities():
    edges = [(child, (child - 1) // 3) for child in range(1, 60)]
    rules = ln.Rules("label x[60]\n" + "\n".join(f"x[{child}] -> x[{parent}]" for child, parent in edges))
    points = torch.rand(5, 60, generator=torch.Generator().manual_seed(0))
    found, a = rules.project(points), [np.eye(60)[child] - np.eye(60)[parent] for child, parent in edges]
    np.testing.assert_allclose(found, [nearest(p, a, np.zeros(59)) for p in points.double().numpy()], atol=1e-6)
    assert rules.check(found).all() and not rules.check(points).all()


def test_gradients_reach_the_values_the_bounds_and_the_slopes():
    text = """number y[3]
    class c: u, v, w
    given price[3], budget, capped
    sum(price[i] * y[i] for i) <= budget
    y[0] + y[1] / price[2] = 1
    capped -> y[2] >= 2 or y[2] <= -1
    p(c = u) <= p(c = v)"""
    rules, generator = ln.Rules(text), torch.Generator().manual_seed(0)
    y, price, budget = (torch.rand(6, *shape, generator=generator).double() for shape in ([6], [3], []))

    def project(y, price, budget):
        return rules.project(y, {"price": price + 1, "budget": budget, "capped": [0, 1] * 3})

    y[:, 3:] = y[:, 3:].softmax(1)
    assert torch.autograd.gradcheck(project, (y.requires_grad_(), price.requires_grad_(), budget.requires_grad_()))


def test_sequences_with_holes_and_dicts():
    rules = ln.Rules(
        "number y[*]\ngiven cap, low[*]\nforall t: not y[t] < y[t-1]\nsum(y) <= cap\nforall t: y[t] >= low[t]"
    )
    y = torch.tensor([[3, math.nan, 1, 5], [4, 2, 0, 2], [math.nan] * 4], requires_grad=True)
    low = torch.tensor([[0, 9, 0, 0], [0, 0, 0, 2.75], [9] * 4])
    options = {"given": {"cap": [6, math.inf, 0], "low": low}, "mask": ~y.isnan()}
    found = rules.project({"y": y}, **options)
    wanted = torch.tensor([[1, math.nan, 1, 4], [2, 2, 2, 2.75], [math.nan] * 4])
    torch.testing.assert_close(found["y"], wanted, equal_nan=True)
    assert rules.check(found, **options).all()
    torch.testing.assert_close(torch.autograd.grad(found["y"][1, 0], y)[0][1], torch.tensor([1, 1, 1, 0]) / 3)
    assert rules.project(torch.zeros(0, 4, 1), {"cap": 1, "low": 0}).shape == (0, 4, 1)


@pytest.mark.parametrize("seed", range(3))
def test_a_scale_weighs_the_distance(seed):
    rules, b, inside, points, (a, limits) = polytope(seed, ("<=",))
    scale = 10 ** np.random.default_rng(seed).uniform(-2, 2, a.shape[1])
    wanted = [nearest(p / scale, a * scale, row) * scale for p, row in zip(points.numpy(), limits, strict=True)]
    found = rules.project(points, {"b": b}, scale=scale)
    np.testing.assert_allclose(found, np.array(wanted), atol=1e-5)
    assert rules.check(found, {"b": b}).all() and torch.equal(rules.project(inside, {"b": b}, scale=scale), inside)


def test_numbers_only_holds_the_labels():
    rules = ln.Rules("label big\nnumber y\nbig -> y >= 10\ny <= 5 + 20 * big")
    assert rules.project(torch.tensor([[1.0, 3], [0, 8]]), numbers_only=True).tolist() == [[1, 10], [0, 5]]


@pytest.mark.parametrize("pair", [("y >= 3", "y <= 1"), ("y < 1", "y >= 1"), ("abs(y) >= 2", "abs(y) <= 1")])
def test_contradictions_name_the_fewest_rules(pair):
    with pytest.raises(ln.Unsatisfiable) as caught:
        ln.Rules("number x, y\nx <= y\n{}\nx * y <= 9\n{}".format(*pair))
    assert caught.value.rules == pair


def test_a_row_whose_givens_conflict_is_named_but_rounding_is_not_a_conflict():
    rules = ln.Rules("number y\ngiven low, high\nabove: y >= low\nbelow: y <= high\ny <= 50")
    assert rules.project(torch.zeros(1), {"low": 0.1 + 0.2, "high": 0.3 - 1e-8}).item() == pytest.approx(0.3)
    with pytest.raises(ln.Unsatisfiable, match='both "above" and "below" for batch item 1') as caught:
        rules.project(torch.zeros(2, 1), {"low": [0, 3], "high": 1})
    assert caught.value.row == 1
    with pytest.raises(ln.Unsatisfiable, match='satisfies "above" for'):
        ln.Rules("number y\ngiven low\nabove: y >= low").project(torch.zeros(1), {"low": math.inf})
    with pytest.raises(ln.RuleError, match='nan for "y" in batch item 0'):
        rules.project(torch.tensor([[math.nan]]), {"low": 0, "high": 1})


@pytest.mark.parametrize("body", ["y[0] * y[1] <= 1", "norm(y) <= 1", "1 / y[0] <= 1", "sum(abs(y[i]) for i) <= 1"])
def test_a_rule_that_is_not_linear_is_refused_by_name(body):
    rules = ln.Rules(f"number y[16]\ny[0] <= 4\ncurved: {body}")
    with pytest.raises(ln.RuleError, match='Rule "curved" .* Use dl2_loss'):
        rules.project(torch.zeros(16))


def test_only_disjunctions_that_share_outputs_count_toward_the_limit():
    apart = "number y[20]\nfar: forall i: abs(y[i]) >= 1\n"
    assert ln.Rules(apart).project(torch.full((20,), 0.1)).tolist() == [1] * 20
    with pytest.raises(ln.RuleError, match='"far" share outputs and make more than 65,536 cases'):
        ln.Rules(apart + "sum(y) = 0").project(torch.zeros(20))
