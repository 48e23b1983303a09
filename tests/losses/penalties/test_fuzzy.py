"""Fuzzy losses against a plain reading of each logic, and against Boolean truth."""

import itertools
import math
import pickle
import random
from functools import partial

import pytest
import torch
from oracle import World, random_case

import logicnet as ln

LOGICS = ["lukasiewicz", "godel", "product"]
MIX = {"and": "min", "or": "max", "implies": "lukasiewicz"}
AND = {"lukasiewicz": lambda x: max(sum(x) - len(x) + 1, 0), "godel": min, "product": math.prod}
IMPLIES = {
    "lukasiewicz": lambda a, b: min(1 - a + b, 1),
    "godel": lambda a, b: 1 if a <= b else b,
    "product": lambda a, b: 1 - a + a * b,
    "kleene_dienes": lambda a, b: max(1 - a, b),
    "goguen": lambda a, b: 1 if a <= b else b / a,
}


def at_least(family, k, x):
    if family == "lukasiewicz":
        return min(max(sum(x) - k + 1, 0), 1)
    if family == "godel":
        return 1 if k <= 0 else sorted([*x, *[0] * k], reverse=True)[k - 1]
    worlds = [w for w in itertools.product((0, 1), repeat=len(x)) if sum(w) >= k]
    return sum(math.prod(p if on else 1 - p for p, on in zip(x, w, strict=True)) for w in worlds)


def drawn(rng, depth):
    """A formula's text, and its truth as a function of the probabilities and the three operators' families."""
    if not depth or rng.random() < 0.15:
        i = rng.randrange(7)
        return [*(f"x[{j}]" for j in range(4)), "c = u", "c in {u, w}", "g"][i], lambda p, _: p[i]
    kind = rng.choice(["not", "and", "or", "->", "<->", "mean", "at_least", "at_most", "exactly"])
    size = {"not": 1, "->": 2, "<->": 2}.get(kind, rng.randrange(2, 6))
    texts, parts = zip(*(drawn(rng, depth - 1) for _ in range(size)), strict=True)
    k = rng.randrange(size + 1)

    def truth(p, logic):
        x, both, implies = [part(p, logic) for part in parts], AND[logic["and"]], IMPLIES[logic["implies"]]
        if kind in ("at_least", "at_most", "exactly"):
            enough, few = at_least(logic["and"], k, x), 1 - at_least(logic["and"], k + 1, x)
            exactly = min(enough, few) if logic["and"] == "godel" else enough + few - 1
            return {"at_least": enough, "at_most": few, "exactly": exactly}[kind]
        return {
            "not": lambda: 1 - x[0],
            "and": lambda: both(x),
            "or": lambda: 1 - AND[logic["or"]]([1 - t for t in x]),
            "->": lambda: implies(*x),
            "<->": lambda: both([implies(*x), implies(*x[::-1])]),
            "mean": lambda: sum(x) / size,
        }[kind]()

    if kind in ("and", "or", "->", "<->", "not"):
        return f"({'not ' * (kind == 'not')}{f' {kind} '.join(texts)})", truth
    return f"{kind}({f'{k}, ' * (kind != 'mean')}{', '.join(texts)})", truth


def soft_rules(declarations, bodies):
    """The tests declare a number, which saves compiling a circuit."""
    return ln.Rules("\n".join([declarations, *(f"@ {1 + i / 4}: {body}" for i, body in enumerate(bodies))]))


@pytest.mark.parametrize("seed", range(15))
def test_each_mix_of_operators_matches_its_definition(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    texts, truths = zip(*(drawn(rng, 2) for _ in range(8)), strict=True)
    rules = soft_rules("label x[4]\nclass c: u, v, w\nnumber unused\ngiven g", texts)
    logic = {"and": LOGICS[seed % 3], "or": rng.choice(LOGICS), "implies": list(IMPLIES)[seed % 5]}
    logits, g = torch.randn(4, 8, generator=generator).double(), torch.rand(4, generator=generator).double()
    c = logits[:, 4:7].softmax(1)
    rows = torch.cat([logits[:, :4].sigmoid(), c[:, :1], 1 - c[:, 1:2], g[:, None]], 1).tolist()
    wanted = logits.new_tensor([[(1 + i / 4) * (1 - t(p, logic)) for i, t in enumerate(truths)] for p in rows])
    torch.testing.assert_close(rules.fuzzy_loss(logits, logic, {"g": g}, reduction="none", by_rule=True), wanted)
    torch.testing.assert_close(rules.fuzzy_loss(logits, logic, {"g": g}), wanted.sum(1).mean())
    product = dict.fromkeys(logic, "product")
    wanted = logits.new_tensor([[truth(p, product) for truth in truths] for p in rows])
    found = rules.fuzzy_loss(logits, "log_product", {"g": g}, reduction="none", by_rule=True)
    torch.testing.assert_close((-found / (1 + torch.arange(8) / 4)).exp(), wanted)
    logits.requires_grad_(), g.requires_grad_()
    for name in LOGICS[seed % 3], "log_product":
        assert torch.autograd.gradcheck(
            lambda x, g, n=name: rules.fuzzy_loss(x, n, {"g": g}), (logits, g), fast_mode=True
        )


def case_with_a_number(seed, sequence):
    """Generated rules beside an unused number. Where they contradict each other, a later seed's take their place."""
    case = random_case(seed, sequence)
    try:
        return case, ln.Rules(f"{case.text}\nnumber unused{'[*]' * sequence}")
    except ln.Unsatisfiable:
        return case_with_a_number(seed + 100, sequence)


@pytest.mark.parametrize("sequence", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_at_zero_and_one_every_logic_and_dl2_agree_with_boolean_truth(seed, sequence):
    case, rules = case_with_a_number(seed, sequence)
    generator = torch.Generator().manual_seed(seed)
    lines = case.text.splitlines()
    grid = (12, 4 if sequence else 1)
    y = torch.stack([torch.randint(size or 2, grid, generator=generator) for size in case.sizes], -1)
    hot = [torch.eye(size)[y[..., i]] if size else y[..., i, None].float() for i, size in enumerate(case.sizes)]
    mask = torch.rand(grid, generator=generator) < (0.7 if sequence else 2)
    logits = ((torch.cat([*hot, torch.ones(*grid, 1)], -1) - 0.5) * 400).masked_fill(~mask[..., None], math.nan)
    facts, age = torch.randint(2, (*grid, 2), generator=generator), torch.randint(15, 35, (12,), generator=generator)
    worlds = [World(y[r][mask[r]].tolist(), facts[r][mask[r]].tolist(), age[r].item()) for r in range(12)]
    wanted = torch.tensor([[(weight or 1) * violation(w) for weight, violation in case.rules] for w in worlds]).float()
    facts, logits = (facts, logits) if sequence else (facts[:, 0], logits[:, 0])
    options = {"given": {"g": facts[..., 0], "h": facts[..., 1], "age": age}, "mask": mask if sequence else None}
    crisp = ["mean" not in line for line in lines[-len(case.rules) :]]
    logits.requires_grad_()
    for logic in *LOGICS, MIX:
        found = rules.fuzzy_loss(logits, logic, **options, reduction="none", by_rule=True)
        compared = slice(None) if logic == "lukasiewicz" else crisp
        torch.testing.assert_close(found[:, compared], wanted[:, compared])
        assert torch.autograd.grad(found.sum(), logits)[0].isfinite().all()
    for decided in False, True:
        found = rules.dl2_loss(logits, **options, reduction="none", by_rule=True, decided=decided)
        assert torch.equal(found == 0, wanted < 1e-6)
    with_number = torch.cat([y, torch.zeros(*grid, 1)], -1)
    assert torch.equal(rules.check(with_number if sequence else with_number[:, 0], **options), wanted < 1e-6)


BIRD = ln.Rules("label bird, animal\nbird -> animal")


@pytest.mark.parametrize(
    ("logic", "loss"), [("lukasiewicz", 0.3), ("Gödel", 0.5), ("product", 0.4), ("log_product", 0.510826), (MIX, 0.3)]
)
def test_the_bird_example(logic, loss):
    chances = torch.tensor([0.8, 0.5])
    assert BIRD.fuzzy_loss(chances.logit(), logic).item() == pytest.approx(loss, abs=1e-6)
    assert BIRD.fuzzy_loss(chances, logic, from_logits=False).item() == pytest.approx(loss, abs=1e-6)


@pytest.mark.parametrize("rule", ["a -> b", "not a and b", "at_most(1, a, not b, not b)", "b or not a or b"])
def test_product_logic_keeps_its_gradient_on_a_confident_violation(rule):
    rules = ln.Rules(f"label a, b\n{rule}")
    for logic, least in ("product", 0), ("log_product", 0.2):
        logits = torch.tensor([25.0, -25.0], requires_grad=True)
        rules.fuzzy_loss(logits, logic).backward()
        assert logits.grad[0] > least and logits.grad[1] < -least


@pytest.mark.parametrize("logic", LOGICS)
@pytest.mark.parametrize(
    "rule",
    [
        "p(a) <= p(b)",
        "p(a) < p(b)",
        "not (p(a) > 0.7 and p(b) > 0.7)",
        "p(a) + 2 * p(b) <= 1.2",
        "p(a) <= limit",
        "p(a) > 0.7 -> p(b) < 0.3",
        "p(a and not b) >= 0.5 or p(b) = 1",
    ],
)
def test_comparisons_of_probabilities_are_boolean_at_the_corners_and_slope_elsewhere(rule, logic):
    rules, given = ln.Rules(f"label a, b\ngiven limit\n{rule}"), {"limit": 0.6}
    corners = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    found = rules.fuzzy_loss((corners - 0.5) * 400, logic, given, reduction="none")
    torch.testing.assert_close(found, 1 - rules.check(corners, given)[:, 0].float())
    logits = torch.randn(200, 2, generator=torch.Generator().manual_seed(0)).mul(2).requires_grad_()
    found = rules.fuzzy_loss(logits, logic, given, reduction="none")
    assert torch.equal(found == 0, rules.check(logits.sigmoid(), given)[:, 0])
    assert torch.autograd.grad(found.sum(), logits)[0][(found > 0) & (found < 1)].abs().sum(1).gt(0).all()


def test_a_threshold_in_a_condition_is_a_switch():
    rules = ln.Rules("label a, b\ngiven age\np(a) > 0.7 and p(b) > 0.7 and age < 0.3 -> not (a and b)")
    chances = torch.tensor([[0.8, 0.9], [0.6, 0.9], [0.8, 0.9]])
    found = rules.fuzzy_loss(chances.logit(), "product", {"age": [0.1, 0.1, 0.5]}, reduction="none")
    torch.testing.assert_close(found, torch.tensor([0.72, 0, 0]))


@pytest.mark.parametrize("logic", LOGICS)
def test_a_sequence_costs_what_the_same_rules_cost_on_an_array(logic):
    bodies = ["forall t: a[t] -> a[t-1]? or b[t]", "exists t: a[t] and b[t]", "not (forall t: a[t] or b[t])"]
    bodies += ["exactly(2, a[t] for t)", "at_most(1, b[0], a[t] for t)", "mean(b[t] -> a[t] for t)"]
    sequence, array = (soft_rules(f"label a[{n}], b[{n}]\nnumber y[{n}]", bodies) for n in ("*", 3))
    logits = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0)).double()
    mask = torch.tensor([[1, 0, 1, 1, 0], [0, 1, 1, 0, 1]]).bool()
    wanted = array.fuzzy_loss(logits[mask].view(2, 3, 3).mT.flatten(1), logic, reduction="none", by_rule=True)
    torch.testing.assert_close(sequence.fuzzy_loss(logits, logic, mask=mask, reduction="none", by_rule=True), wanted)


def test_a_linked_pair_gives_half_to_each_end():
    rules = ln.Rules("label a\nlink same\n@ 2: forall (i, j) in same: a[i] <-> a[j]\n@ 1: a")
    logits, given = torch.tensor([[0.9], [0.5], [0.2]]).logit(), {"same": [0, -1, 0]}
    for loss in rules.fuzzy_loss, rules.dl2_loss:
        found = loss(logits, given=given, reduction="none", by_rule=True)
        torch.testing.assert_close(found, torch.tensor([[0.7, 0.1], [0, 0.5], [0.7, 0.8]]))


@pytest.mark.parametrize("name", ["fuzzy_loss", "dl2_loss"])
def test_weights_shapes_and_types(name):
    rules = pickle.loads(pickle.dumps(ln.Rules("label a, b, c\nfirst @ 2: a -> b\nb -> c")))
    loss, logits = getattr(rules, name), torch.randn(2, 3, 3, generator=torch.Generator().manual_seed(1))
    each = loss(logits, reduction="none", by_rule=True)
    weight = torch.rand(2, 3, requires_grad=True)
    found = loss(logits, weights={"first": weight}, strength=3, reduction="none")
    torch.testing.assert_close(found, 3 * (each[..., 0] / 2 * weight + each[..., 1]))
    torch.testing.assert_close(torch.autograd.grad(found.sum(), weight)[0], 1.5 * each[..., 0])
    torch.testing.assert_close(loss(dict(zip("abc", logits.unbind(-1), strict=True)), reduction="sum"), each.sum())
    assert loss(logits.half()).dtype == torch.float16
    assert loss(logits[:0]).item() == 0
    with torch.inference_mode(), torch.autocast("cpu"):
        torch.testing.assert_close(loss(logits.double()).float(), each.sum(-1).mean())
    by_autograd = torch.autograd.grad(loss(logits.requires_grad_()), logits)[0]
    torch.testing.assert_close(torch.func.grad(loss)(logits), by_autograd)
    assert torch.autograd.gradgradcheck(loss, logits.double())


def test_the_product_has_second_derivatives():
    logits = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: BIRD.fuzzy_loss(x, "product"), logits)


def test_refusals_name_the_cause():
    with pytest.raises(ln.RuleError, match='Did you mean "product"'):
        BIRD.fuzzy_loss(torch.zeros(2), "prodcut")
    with pytest.raises(ln.RuleError, match='has the key "not"'):
        BIRD.fuzzy_loss(torch.zeros(2), {"not": "godel"})
    with pytest.raises(ln.RuleError, match="should be a probability"):
        BIRD.fuzzy_loss(torch.tensor([2.0, 0.0]), from_logits=False)
    rules = ln.Rules("number y\nsmall: y <= 1")
    for query in rules.fuzzy_loss, rules.teacher, rules.semantic_loss, rules.expected_violations:
        with pytest.raises(ln.RuleError, match='"small".*dl2_loss or project'):
            query(torch.zeros(1))


@pytest.mark.parametrize("logic", [*LOGICS, {"and": "product", "or": "godel", "implies": "godel"}, "dl2"])
def test_the_kernel_matches_pytorch(logic):
    text = "label x[4]\nclass c: u, v, w\n@ 2: x[0] -> x[1]\nany(x) or c = u\nnot (x[1] and x[2] and c != v)\n"
    text += "" if logic == "dl2" else "(x[0] and x[3]) <-> (x[2] or not x[1])"
    logits = torch.randn(2, 70, 7, generator=torch.Generator().manual_seed(0))
    logits[0, 0], logits[0, 1, 2], logits[0, 2, :4] = 0, math.nan, torch.tensor([math.inf, -math.inf, 99, -99])
    found = []
    for backend in "auto", "torch":
        rules, x = ln.Rules(text, backend=backend), logits.clone().requires_grad_()
        loss = rules.dl2_loss if logic == "dl2" else partial(rules.fuzzy_loss, logic=logic)
        losses, mean = loss(x, reduction="none", strength=2), loss(x[1])
        mean.backward(retain_graph=True)
        (losses.nan_to_num() * torch.arange(70)).sum().add(mean).backward()
        found.append((losses, mean, x.grad.flatten(0, 1)[2:]))
        assert losses.isnan().nonzero().tolist() == [[0, 1]]
    torch.testing.assert_close(*found, equal_nan=True, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_tautology_of_godel_logic_costs_nothing_despite_rounding(backend, dtype):
    laws = ["(a and b) -> (a <-> b)", "a -> (a or b)", "(a or b) -> (b or a)", "not (a or b) -> not a", "a -> (b -> a)"]
    rules = ln.Rules("label a, b\n" + "\n".join(laws), backend=backend)
    logits = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0), dtype=dtype) * 4
    assert rules.fuzzy_loss(logits, "godel", reduction="none").abs().max() < 1e-6


def test_a_sum_of_two_digits_is_read_value_by_value():
    """On average these digits add up to 9, but they never do."""
    rules = ln.Rules("class d[2]: 0..9; given s; d[0] + d[1] = s")
    chances = torch.zeros(2, 10)
    chances[0, [0, 8]] = 0.5
    chances[1, 5] = 1
    for logic in LOGICS:
        assert rules.fuzzy_loss(chances.flatten(), logic, {"s": 9}, from_logits=False).item() == pytest.approx(1)
        assert rules.fuzzy_loss(chances.flatten(), logic, {"s": 13}, from_logits=False).item() == pytest.approx(0.5)
