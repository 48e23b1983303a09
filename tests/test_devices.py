"""Every query and loss on another device: the results and gradients stay there, and equal those on the CPU."""
# ruff: noqa: F811

import pytest
import torch
from standin_device import device  # noqa: F401
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import logicnet as ln

FLAT = """label a, b, e[4]
class c: x, y, z
given g, age
a -> b
b -> c != x
at_most(2, e)
soft @ 2: g and age < 30 -> mean(a, e[0] or c = z)"""
TAGS = """class tag[*]: O, B, I
given g[*], age
forall t: tag[t] = I -> tag[t-1] in {B, I}
soft @ 2: forall t: g[t] and t > 0 -> tag[t] != O
@ 0.5: age < 30 -> at_least(1, tag[t] = B for t)"""
LINKED_TAGS = TAGS + "\nlink pair\nsame @ 1: forall (i, j) in pair: tag[i] = O <-> tag[j] = O"
CASES = {
    "rows": (FLAT, {}),
    "sequences": (TAGS, {}),
    "rows walked on the device": (FLAT, {"backend": "torch"}),
    "sequences walked on the device": (TAGS, {"backend": "torch"}),
    "approximate rows": (FLAT, {"budget": 0}),
    "linked sequences": (LINKED_TAGS, {}),
}
NUMBERS = """number low, high, speed
label a, b
given cap, on
low + 1 <= high <= cap
on -> speed = 0 or speed >= 1
a -> b
@ 1: norm(low, high) <= 2 * p(a and b)"""


def outcome(call, inputs):
    """What `call` returns, followed by the gradients of a mixture of it in each input."""
    inputs = tree_map_only(torch.Tensor, lambda t: t.clone().requires_grad_(t.is_floating_point()), inputs)
    results = tree_leaves(call(*inputs))
    smooth = [result.nan_to_num(0, 0, 0).sin().sum() for result in results if result.requires_grad]
    sources = [leaf for leaf in tree_leaves(inputs) if getattr(leaf, "requires_grad", False)]
    return results + list(torch.autograd.grad(sum(smooth), sources, materialize_grads=True) if smooth else ())


def agree(target, call, *inputs):
    """With every tensor on the device, and with the first input there and the others left on the CPU."""
    expected, moved = outcome(call, inputs), tree_map_only(torch.Tensor, lambda t: t.to(target), inputs)
    with torch.no_grad():
        mixed = tree_leaves(call(moved[0], *inputs[1:]))
    for found in (outcome(call, moved), mixed):
        assert {tensor.device for tensor in found} == {target}
        torch.testing.assert_close([t.cpu() for t in found], expected[: len(found)], atol=1e-4, rtol=1e-4)


def batch(name):
    text, options = CASES[name]
    rules, random = ln.Rules(text, **options), torch.Generator().manual_seed(0)
    grid = (4, 2) if "[*]" in text else (4,)
    given = {"g": torch.rand(grid, generator=random), "age": torch.tensor([20, 40, 25, 10])}
    given |= {"pair": torch.tensor([0, 0, -1, -1]).repeat(grid[1:] or 1).view(grid)} if "link" in text else {}
    mask = torch.tensor([[1, 1], [0, 1], [1, 1], [1, 0]]).bool() if len(grid) > 1 else None
    return rules, torch.randn(*grid, rules.width, generator=random), given, mask


def test_the_device_refuses_what_cuda_refuses(device):
    x = torch.ones(3, device=device)
    assert (x * torch.tensor(2.0))[torch.tensor([0])].tolist() == [2]
    for mistake in (lambda: x + torch.ones(3), lambda: torch.ones(3)[x.long()], lambda: torch.cat([x, x.cpu()])):
        with pytest.raises(RuntimeError, match="device"):
            mistake()
    with pytest.raises(TypeError, match="numpy"):
        x.numpy()


@pytest.mark.parametrize("name", CASES)
def test_the_teacher_and_its_losses(device, name):
    rules, x, given, mask = batch(name)
    y = rules.predict(-x, given, mask)
    known = y.index_fill(0, torch.tensor([0, 1, 3]), -100)

    def queries(x, given, mask, known, weight, y):
        options = {"given": given, "mask": mask, "weights": {"soft": weight}, "strength": weight.sum()}
        q = rules.teacher(x, known=known, **options)
        losses = [loss(x, y, **options) for loss in (ln.ConditionalLoss(rules), ln.DistillationLoss(rules, 1.0, 0.5))]
        losses += [rules.semantic_loss(x, **options, by_rule=each) for each in (False, True)]
        answers = q.mode, *q.topk(2), rules.expected_violations(x, **options)
        return q.log_partition, q.marginals, q.entropy(), q.log_prob(y), answers, losses

    agree(device, queries, x, given, mask, known, torch.linspace(0.1, 0.5, 4), y)
    samples = rules.teacher(x.to(device), given, mask).sample((5,))
    assert samples.device == device and rules.check(samples[0], given, mask)[:, 0].all()


class DeviceOperators(TorchDispatchMode):
    """Lists the operators that read or make a tensor away from the CPU, views and copies included."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if any(isinstance(leaf, torch.Tensor) and not leaf.is_cpu for leaf in tree_leaves((args, result))):
            self.seen.append(operator)
        return result


def operators_of_each_call(device, rules, grid, given):
    x = torch.randn(*grid, rules.width).to(device).requires_grad_()
    given = {name: value.to(device) for name, value in given.items()}
    mask = (torch.rand(grid) < 0.9).to(device) if len(grid) > 1 else None
    y = rules.predict(x, given, mask)
    weight = torch.rand(grid[0]).to(device)
    options = {"class_weight": torch.rand(rules.width).to(device), "label_smoothing": 0.1}
    plain = [ln.ConditionalLoss(rules), ln.DistillationLoss(rules)]
    weighted = [ln.ConditionalLoss(rules, **options), ln.DistillationLoss(rules, **options)]
    calls = [
        lambda: rules.predict(x, given, mask),
        lambda: rules.teacher(x, given, mask).topk(2),
        lambda: rules.teacher(x, given, mask).marginals.sum().backward(),
        lambda: rules.semantic_loss(x, given, mask, strength=weight).backward(),
        *(lambda loss=loss: loss(x, y, given, mask).backward() for loss in plain),
        *(lambda loss=loss: loss(x, y, given, row_weight=weight, mask=mask).backward() for loss in weighted),
    ]
    counts = []
    for call in calls:
        x.grad = None
        with DeviceOperators() as operators:
            call()
        counts.append(len(operators.seen))
    return counts


def test_a_call_launches_few_operators_whatever_the_rules_or_the_length(device):
    def tree(size, **options):
        lines = [f"label x[{size}]", *(f"x[{i}] -> x[{(i - 1) // 2}]" for i in range(1, size))]
        lines += [f"given g{i}; @ 1: g{i} > 0.5 -> x[{i}]" for i in range(size)]
        return ln.Rules("\n".join(lines), **options), (3,), {f"g{i}": torch.rand(3) for i in range(size)}

    def tags(length):
        return ln.Rules(TAGS), (3, length), {"g": torch.rand(3, length), "age": torch.tensor([20, 40, 25])}

    for small, large in ((tree(3), tree(60)), (tags(2), tags(200))):
        counts = operators_of_each_call(device, *large)
        assert counts == operators_of_each_call(device, *small)
        assert min(counts) >= 2 and max(counts) <= 50
    rules, grid, given = tree(3, backend="torch")
    with DeviceOperators() as walked:
        rules.predict(torch.randn(*grid, 3).to(device), given)
    assert len(walked.seen) > 50


@pytest.mark.parametrize("name", ["rows", "sequences", "linked sequences"])
def test_checks_and_penalties(device, name):
    rules, x, given, mask = batch(name)
    logics = ("lukasiewicz", "godel", "product", "log_product", {"implies": "goguen"})

    def penalties(x, given, mask, weight):
        fuzzy = [rules.fuzzy_loss(x, logic, given, mask, weights={"soft": weight}) for logic in logics]
        dl2 = [rules.dl2_loss(x, given, mask, decided=decided, by_rule=True) for decided in (False, True)]
        return fuzzy, dl2, rules.probabilities(x), rules.check(rules.probabilities(x), given, mask)

    agree(device, penalties, x, given, mask, torch.linspace(0.1, 0.5, 4))
    agree(device, lambda *a: (rules.check(*a), rules.violations(*a)), rules.predict(x, given, mask), given, mask)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rules_without_givens_and_logits_by_name(device, dtype):
    rules, x = ln.Rules("label a, b\nclass c: x, y\na -> b\n@ 1: c = x or a"), torch.randn(5, 4, dtype=dtype)

    def calls(x):
        q = rules.teacher({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2:]})
        return q.marginals, q.mode, rules.semantic_loss(x), rules.fuzzy_loss(x), rules.dl2_loss(x)

    agree(device, calls, x)
    with torch.inference_mode():
        assert {(t.device, t.dtype) for t in tree_leaves(calls(x.to(device).half()))} == {
            (device, torch.half),
            (device, torch.long),
        }


def test_errors_name_the_row(device):
    given = {"g": torch.tensor([0, 1], device=device)}
    for budget in (0, 10_000):
        with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
            ln.Rules("label a\ngiven g\ng -> a\ng -> not a", budget=budget).predict(torch.zeros(2, 1).to(device), given)
    numbers = ln.Rules("number y\ngiven g\n1 - g >= y >= g")
    with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
        numbers.project(torch.zeros(2, 1, device=device), given)
    with pytest.raises(ln.RuleError, match="batch item 1"):
        numbers.project(torch.tensor([[0], [torch.nan]], device=device), given)
    with pytest.raises(ln.InputError, match="NaN"):
        ln.stl.parse("always(x > 0)").robustness({"x": torch.tensor([0, torch.nan], device=device)})


def test_numbers(device):
    rules = ln.Rules(NUMBERS)
    values = torch.rand(6, 5, generator=torch.Generator().manual_seed(0))
    given = {"cap": torch.linspace(0, 3, 6), "on": torch.arange(6) % 2}

    def calls(values, given, scale):
        moved = [
            rules.project(values, given, scale=scale),
            rules.project(values.sort().values, given, numbers_only=True),
        ]
        return moved, rules.check(moved[0], given), rules.dl2_loss(values, given), rules.violations(values, given)

    agree(device, calls, values, given, torch.tensor([1, 2, 1, 1, 1]))
    rising, fixed = ln.Rules("number y[*]\nforall t: not y[t] < y[t-1]"), ln.Rules("number y[5]\nsum(y) = 1")
    agree(device, lambda y, mask: rising.project(y, mask=mask), values[..., None], values > 0.2)
    agree(device, fixed.project, values)


def test_adaptive_weights(device):
    rules, x, given, _ = batch("rows")

    def weighed(x, given):
        losses, results = rules.fuzzy_loss(x, given=given, by_rule=True), []
        for weights in (ln.DualAscent(rules), ln.SoftmaxWeights(rules)):
            results += [weights.to(x.device)(losses * (step + 1)) for step in range(3)]
        return results

    agree(device, weighed, x, given)


def partly_true():
    rules, random = ln.Rules("label a, b\ngiven g\na -> b\nsoft @ 2: g <-> a"), torch.Generator().manual_seed(0)
    x, y = torch.randn(12, 2, generator=random), torch.rand(12, 1, generator=random) < torch.tensor([0.4, 0.7])
    return rules, x, {"g": torch.rand(12, generator=random).round()}, y.long()


@pytest.mark.parametrize("geometry", ["kl", "euclidean", "wasserstein"])
def test_geometric_teachers(device, geometry):
    rules, x, given, _ = partly_true()

    def queries(x, given):
        q = rules.teacher(x, given, geometry=geometry)
        return q.marginals, q.mode, q.entropy(), q.topk(2).log_probs, q.log_prob(q.mode)

    agree(device, queries, x[:2], {"g": given["g"][:2]})


def test_diagnostics_and_intervals(device):
    rules, x, given, y = partly_true()

    def measures(x, given, y):
        vague, found = {"g": ln.Interval(given["g"] / 2, 1.0)}, ln.diagnostics
        truths = rules.violations(y.to(x.device), vague, worst=True), rules.activations(y.to(x.device), given)
        slopes = found.sensitivity(rules, x, None, given), found.spectral_radius(rules, x, 0.5, given)
        return rules.teacher(x, vague).marginals, truths, slopes, found.teacher_gap(rules, x, given)

    agree(device, measures, x, given, y)


def test_what_is_fitted_to_a_batch(device):
    rules, x, given, y = partly_true()
    expected = ln.LearnedWeights(rules).fit(x, y, given).by_name()["soft"].item()
    x, given, y = tree_map_only(torch.Tensor, lambda t: t.to(device), (x, given, y))
    learned = ln.LearnedWeights(rules).to(device).fit(x, y, given).by_name()
    assert learned["soft"].item() == pytest.approx(expected, rel=1e-3)
    local = ln.LocalWeights(rules, features=2, count=2).to(device).fit(x, x, y, given)
    amortised = ln.AmortisedTeacher(rules, hidden=4).to(device).fit(x, given, steps=2)
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 2)).to(device)
    hidden = ln.HiddenLoss(network, "0", rules, ln.ConditionalLoss(rules), features=3)
    gated = ln.DistillationLoss(rules, imitation=ln.GatedImitation())
    losses = [gated(network(x), y, given, weights=local(x), epoch=epoch) for epoch in range(2)]
    results = [*losses, hidden(y, given), rules.predict(x, given, amortised=amortised), *learned.values()]
    assert {result.device for result in results} == {device}


def test_searches_over_inputs(device):
    torch.manual_seed(0)
    model, x = torch.nn.Linear(3, 2).to(device), torch.rand(4, 3, device=device)
    rules = ln.Rules("class kind: 0..1\ngiven before\np(kind = 0) <= before")
    given = {"before": model(x).softmax(1)[:, 0].detach()}
    for region in (ln.Box.around(x, 0.1, 0, 1), ln.Box.around(x, torch.ones(3)), ln.Box(x, x + 1), ln.Ball(x, 0.1)):
        worst, loss = ln.worst_input(rules, model, region, given), ln.worst_case_loss(rules, model, region, given)
        assert worst.device == loss.device == torch.autograd.grad(loss, model.weight)[0].device == device
        assert not rules.check(model(worst).softmax(1), given).any()
    query = ln.Rules("class kind: 0..1\ngiven x[3], sure\nforall i: -50 <= x[i] <= 50\np(kind = 1) >= sure")
    for network, start in ((model, None), (lambda x: model(x), {"x": x[0]})):
        result = ln.find_input(query, network, "x", given={"sure": torch.tensor(0.9, device=device)}, start=start)
        assert result.inputs["x"].device == device and model(result.inputs["x"]).softmax(0)[1] >= 0.9 - 1e-5


@pytest.mark.parametrize("smooth", [None, "agm", "logsumexp"])
def test_temporal_logic(device, smooth):
    x, y = torch.randn(2, 3, 12, generator=torch.Generator().manual_seed(0))
    formula = ln.stl.parse(
        "always[1,4](x > c) or (x > 0 until[1,5] y < 1) and and{2,1}(once[0,2]{1,2,3}(y > 0), prev (x < 1 since y > 0))"
    )

    def robustness(x, y, lengths, c):
        signals, options = {"x": x, "y": y}, {"parameters": {"c": c}}
        truth = ln.stl.parse("x >= 0 until y > 1").holds(signals, lengths=lengths)
        padded = formula.robustness(signals, smooth, lengths=lengths, **options)
        return padded, formula.robustness(signals, smooth, mask=y > -1, **options), truth

    def modules(x):
        learnable = ln.stl.LearnableFormula("always[a,b](x > c)", {"a": 1.5, "b": 6, "c": 0}).to(x.device)
        return learnable({"x": x}), ln.stl.FormulaLoss("always(abs(x) < 1)", smooth=smooth)({"x": x})

    agree(device, robustness, x, y, torch.tensor([12, 7, 1]), torch.tensor(0.1))
    agree(device, modules, x)
