"""DL2 and `check` on numbers, against Python's own arithmetic and comparisons."""

import math
import operator
import random

import pytest
import torch

import logicnet as ln

MARKS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge}
TERMS = {
    "({} + {})": operator.add,
    "({} - {})": operator.sub,
    "({} * {})": operator.mul,
    "({} / 2 - {})": lambda a, b: a / 2 - b,
    "abs({} - {})": lambda a, b: abs(a - b),
    "min({}, {})": min,
    "max({}, {})": max,
    "sum({}, {})": operator.add,
}
FORMULAS = {
    "(not {})": lambda a, b, c: not a,
    "({} and {})": lambda a, b, c: a and b,
    "({} or {} or {})": lambda a, b, c: a or b or c,
    "({} -> {})": lambda a, b, c: not a or b,
    "({} <-> {})": lambda a, b, c: a == b,
    "at_least(2, {}, {}, {})": lambda *x: sum(x) >= 2,
    "exactly(1, {}, {}, {})": lambda *x: sum(x) == 1,
}


def combined(rng, table, operands):
    (text, meaning), (texts, parts) = rng.choice(list(table.items())), zip(*operands, strict=True)
    return text.format(*texts), lambda row: meaning(*(part(row) for part in parts))


def term(rng, depth):
    if depth and rng.random() < 0.7:
        return combined(rng, TERMS, [term(rng, depth - 1) for _ in range(2)])
    name = rng.choice(["x", "y", "z", "x", "y", "g", "a", "1", "2"])
    return name, lambda row: row[name] if name in row else int(name)


def formula(rng, depth):
    if depth and rng.random() < 0.8:
        return combined(rng, FORMULAS, [formula(rng, depth - 1) for _ in range(3)])
    if rng.random() < 0.15:
        return "a", lambda row: row["a"] == 1
    return combined(rng, {f"{{}} {mark} {{}}": test for mark, test in MARKS.items()}, [term(rng, 2), term(rng, 1)])


@pytest.mark.parametrize("seed", range(12))
def test_the_loss_is_zero_exactly_when_check_passes(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    texts, truths = zip(*(formula(rng, 2) for _ in range(8)), strict=True)
    rules = ln.Rules("number x, y, z\nlabel a\ngiven g\n" + "\n".join(f"@ 1: {text}" for text in texts))
    cells = torch.randint(-4, 5, (60, 5), generator=generator) / 2  # a coarse grid, so that sides are often equal
    cells[:, 3] = cells[:, 3] > 0
    wanted = torch.tensor([[bool(t(dict(zip("xyzag", row, strict=True)))) for t in truths] for row in cells.tolist()])
    given, logits = {"g": cells[:, 4]}, torch.cat([cells[:, :3], cells[:, 3:4] * 400 - 200], 1)
    assert torch.equal(rules.check(cells[:, :4], given), wanted)
    for options in {}, {"disjunction": "min"}, {"decided": True}:
        losses = rules.dl2_loss(logits, given, reduction="none", by_rule=True, **options)
        assert torch.equal(losses == 0, wanted) and (losses >= 0).all()
    alone = rules.dl2_loss(logits[7], {"g": cells[7, 4]}, by_rule=True, decided=True)
    torch.testing.assert_close(alone, losses[7])
    point = torch.randn(3, 4, generator=generator).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: rules.dl2_loss(x, {"g": 0.3}), point, fast_mode=True)


@pytest.mark.parametrize(
    ("rule", "loss"),
    [
        ("a <= b", 2),
        ("b < a", 0),
        ("a < b", 2),
        ("a < 5", 0.001),
        ("a != 5", 0.001),
        ("b = a", 2),
        ("a - b - c = 0", 1),
        ("a / 5 / 2 = 0", 0.5),
        ("not not a <= b", 2),
        ("not (a > b or b > c)", 4),
        ("a <= c and b <= c", 6),
        ("a <= c or b <= c", 8),
        ("b > c -> a <= 2", 6),
        ("norm(a - c, b) <= 1", 4),
        ("at_least(2, a <= 0, b <= 0, c <= 0)", 4),
        ("a / (c - 1) <= 7", 1),
    ],
)
def test_values(rule, loss):
    rules, point = ln.Rules(f"number a, b, c\n@ 1: {rule}"), torch.tensor([5.0, 3.0, 1.0], requires_grad=True)
    found = rules.dl2_loss(point)
    assert found.item() == pytest.approx(loss)
    assert rules.check(point).item() == (loss == 0)
    (slopes,) = torch.autograd.grad(found, point)
    assert slopes.isfinite().all() and (slopes.any() or not loss or "/ (" in rule)


@pytest.mark.parametrize("rule", ["bird -> animal", "p(bird) <= p(animal)", "not p(bird) > p(animal)"])
def test_the_bird_example(rule):
    found = ln.Rules(f"label bird, animal\n{rule}").dl2_loss(torch.tensor([0.8, 0.5]).logit())
    assert found.item() == pytest.approx(0.3)


@pytest.mark.parametrize(
    "inner", ["x[0] and not x[1]", "(x[0] or c = u) <-> (x[0] and c != w)", "exactly(2, x, c = v)"]
)
def test_the_probability_of_a_formula_is_exact(inner):
    declared, logits = "label x[4]\nclass c: u, v, w\n", torch.randn(5, 7, dtype=torch.float64)
    wanted = ln.Rules(declared + inner).teacher(logits).log_partition.exp()
    rules = ln.Rules(f"{declared}p({inner}) <= 0")
    torch.testing.assert_close(rules.dl2_loss(logits, reduction="none"), wanted)
    bounded = ln.Rules(f"{declared}given q\np({inner}) = q")
    assert bounded.check(rules.probabilities(logits), {"q": wanted}).all()


def test_a_long_disjunction_neither_underflows_nor_overflows():
    rules = ln.Rules("number y[400]\n@ 1: exists i: y[i] <= 0")
    points = torch.tensor([1e-3, 1e6, 1e6]).repeat(400, 1).T.clone()
    points[2, -1] = 0
    losses = rules.dl2_loss(points, reduction="none")
    assert losses.isfinite().all() and (losses > 0).tolist() == [True, True, False]


def test_sequences_skip_masked_positions_and_read_off_the_end_as_false():
    text = "rising: forall t: not y[t] < y[t-1]\nsum(y) <= cap\n@ 1: forall t: y[t] <= y[t+1]\nexists t: 1 / y[t] = 1"
    rules = ln.Rules("number y[*]\ngiven cap\n" + text)
    y = torch.tensor([[3, math.nan, 1, 2], [math.nan] * 4])[..., None].requires_grad_()
    options = {"given": {"cap": 4}, "mask": ~y[..., 0].isnan()}
    losses = rules.dl2_loss(y, **options, reduction="none", by_rule=True)
    assert losses.tolist() == [[2, 2, 3, 0], [0, 0, 0, 1]]
    assert torch.equal(rules.check(y, **options), losses == 0)
    assert torch.autograd.grad(losses.sum(), y)[0].flatten().tolist() == [3, 0, -1, 1, 0, 0, 0, 0]


def test_the_tolerance_helps_only_what_is_not_strict():
    rules = ln.Rules("number y\n@ 1: y <= 1\n@ 1: not y > 1\n@ 1: y = 1\n@ 1: y < 1\n@ 1: y > 1\n@ 1: y != 1")
    y = torch.tensor([[1], [1 + 5e-7], [1 + 1e-5]], dtype=torch.float64)
    assert rules.check(y).long().tolist() == [[1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 1, 1], [0, 0, 0, 0, 1, 1]]
    for tolerance, wanted in (0, [True, False, False]), (1e-3, [True] * 3):
        assert rules.check(y, tolerance=tolerance)[:, 0].tolist() == wanted
        losses = rules.dl2_loss(y, tolerance=tolerance, reduction="none", by_rule=True)
        assert torch.equal(losses == 0, rules.check(y, tolerance=tolerance))


def test_the_tolerance_follows_the_precision_and_not_the_size():
    rules = ln.Rules(
        "number start, end\ngiven cap\nstart <= end\n@ 1: start > 0.1\n@ 1: min(end, cap) <= 3\n@ 1: end >= cap"
    )
    assert rules.check(torch.tensor([1.7e9 + 1, 1.7e9], dtype=torch.float64), {"cap": math.inf}).tolist() == [
        0,
        1,
        0,
        0,
    ]
    assert rules.check(torch.tensor([0.1, 4.0]), {"cap": 1e30}).tolist() == [1, 0, 0, 0]


def test_nan_breaks_a_rule_unless_it_means_unknown():
    rules = ln.Rules(
        "number x, y\nclass c: u, v\n@ 1: not x > 1\n@ 1: y > 1\n@ 1: x < 0 and y < 0\n@ 1: c = u -> y < 0"
    )
    y = torch.tensor([[math.nan, 2, -100], [0, -100, 0], [0, 2, 0]])
    assert rules.check(y).long().tolist() == [[0, 1, 0, 1], [1, 0, 0, 1], [1, 1, 0, 0]]
    assert rules.check(y, skip_nan=True)[0].tolist() == [1, 1, 0, 1]
    losses = rules.dl2_loss(torch.tensor([[math.nan, 2, 0, 0], [0, 2, 0, 0]]), reduction="none")
    assert losses.isnan().tolist() == [True, False]
    with pytest.raises(ln.RuleError, match='holds 2.0 for "c"'):
        rules.check(torch.tensor([0.5, 0.5, 2]))


@pytest.mark.parametrize("declaration", ["y[30]", "y[*]"])
@pytest.mark.parametrize("bound", [100.0, 0.01])
def test_a_wide_disjunction_can_be_descended(declaration, bound):
    rules = ln.Rules(f"number {declaration}; exists i: y[i] >= {bound}")
    point = torch.zeros((1, 30, 1) if "*" in declaration else (1, 30), requires_grad=True)
    assert bound / 1001 < rules.dl2_loss(point).item() < bound * 1001
    optimizer = torch.optim.Adam([point], bound / 10)
    for _ in range(40):
        optimizer.zero_grad()
        rules.dl2_loss(point).backward()
        optimizer.step()
    assert rules.check(point.detach()).all()


def test_a_product_of_huge_gaps_has_a_gradient():
    point = torch.zeros(3, requires_grad=True)
    loss = ln.Rules("number y[3]; exists i: y[i] >= 1e9").dl2_loss(point)
    (gradient,) = torch.autograd.grad(loss, point)
    assert loss.isfinite() and (gradient < 0).all() and gradient.square().isfinite().all()
