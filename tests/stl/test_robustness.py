import math
import random
from functools import partial

import numpy as np
import pytest
import torch
from stl import stl_oracle as oracle

from logicnet import InputError, RuleError
from logicnet.stl import FormulaLoss, LearnableFormula, parse
from logicnet.stl.evaluation import arrays, smooth

SEMANTICS = {None: oracle.exact, "agm": oracle.agm, "logsumexp": oracle.logsumexp}


@pytest.fixture(params=["kernel", "portable"])
def path(request, monkeypatch):
    """Both back ends. The portable one serves other devices, and here it also works in the smallest pieces."""
    monkeypatch.setattr(arrays, "on_kernel", lambda values: request.param == "kernel")
    if request.param == "portable":
        monkeypatch.setattr(smooth, "CHUNK", 256)


def cases(seed, count, weights=False):
    rng = random.Random(seed)
    for _ in range(count):
        node, time = oracle.generate(rng, 3, weights), rng.randint(1, 12)
        x, y = ([[rng.randint(-12, 20) / 4 for _ in range(time)] for _ in range(3)] for _ in "xy")
        yield node, parse(oracle.text(node)), np.array(x), np.array(y)


@pytest.mark.parametrize("weights", [False, True])
@pytest.mark.parametrize("semantics", SEMANTICS)
def test_agrees_with_the_definitions(path, semantics, weights):
    for node, formula, x, y in cases(1, 60, weights):
        wanted = np.array([oracle.trace(node, a, b, SEMANTICS[semantics]) for a, b in zip(x, y, strict=True)])
        close = partial(np.testing.assert_allclose, atol=1e-9 if semantics else 0, rtol=0, err_msg=str(formula))
        close(formula.robustness({"x": x, "y": y}, semantics), wanted)
        tensors = {"x": torch.tensor(x, requires_grad=True), "y": torch.tensor(y, requires_grad=True)}
        first = formula.robustness(tensors, semantics, steps=2)
        close(first.detach(), wanted[:, :2])
        first.nan_to_num(0, 0, 0).sum().backward()
        assert all(tensor.grad is None or tensor.grad.isfinite().all() for tensor in tensors.values()), formula


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_absent_samples_change_nothing(semantics):
    rng = np.random.default_rng(0)
    for index, (node, formula, x, y) in enumerate(cases(2, 40)):
        lengths = rng.integers(0, x.shape[1] + 1, 3)
        mask = rng.random(x.shape) < 0.7 if index % 2 else np.arange(x.shape[1]) < lengths[:, None]
        holed = torch.tensor(np.where(mask, x, np.nan), requires_grad=True)
        options = {"mask": mask} if index % 2 else {"lengths": lengths.tolist()}
        result = formula.robustness({"x": holed, "y": y}, semantics, **options)
        wanted = np.zeros_like(x)
        for row, kept in enumerate(mask):
            wanted[row, kept] = oracle.trace(node, x[row, kept], y[row, kept], SEMANTICS[semantics])
        np.testing.assert_allclose(result.detach(), wanted, atol=1e-9, err_msg=str(formula))
        from_arrays = formula.robustness({"x": holed.detach().numpy(), "y": y}, semantics, **options)
        np.testing.assert_allclose(from_arrays, wanted, atol=1e-9)
        result.nan_to_num(0, 0, 0).sum().backward()
        assert holed.grad.isfinite().all() and not holed.grad[~torch.tensor(mask)].any()


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_gradients_match_finite_differences(path, semantics):
    formula = parse("G[1,3] F(x > 0) or (x > -1) U[1,4] (y > 0) or and{2,1}(x < y S y < 1, H[0,1]{1,3} y > -1)")
    x, y = torch.randn(2, 2, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def robustness(x, y):
        return formula.robustness({"x": x, "y": y}, semantics, steps=8)

    assert torch.autograd.gradcheck(robustness, (x.requires_grad_(), y.requires_grad_()), fast_mode=True)


@pytest.mark.parametrize("scale", [1e-44, 1e-9, 1.0, 1e30])
def test_agm_has_the_sign_of_the_exact_value(scale):
    formulas = ["G[0,40](x>0)", "G[0,9] F[0,2](x>0) or x>0 U[0,3] x<0", "F[0,2]{1,0,1e-3}(x>0)"]
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.choice([-1, 0, 1, 1e6], (40, 60), p=[0.02, 0.02, 0.9, 0.06]) * scale).float()
    for formula in map(parse, formulas):
        truth = formula.robustness({"x": x.double()}).sign()
        assert torch.equal(formula.robustness({"x": x}, "agm").sign(), truth.float())


def test_logsumexp_survives_a_wide_range():
    node = ("always", [("atom", "x > 0.5")], 1, 3, None)
    x = [0.0, 1e4, -1e4, 5.0, 5.1, 5.2, 7.0, 1e4]
    result = parse(oracle.text(node)).robustness({"x": x}, "logsumexp", temperature=0.1)
    np.testing.assert_allclose(result, oracle.trace(node, x, x, partial(oracle.logsumexp, temperature=0.1)))


def test_known_values():
    def values(text, **signals):
        return parse(text).robustness(signals).tolist()

    x = [1, 2, 3, 4, 5]
    assert values("always[0,2](x>0)", x=x) == values("not eventually[0,2] not(x>0)", x=x) == x == [1, 2, 3, 4, 5]
    assert values("x-y+1>0", x=[1], y=[4]) == [-2]
    assert values("next(x>0)", x=[1, 2]) == [2, math.inf] and values("s_prev(x>0)", x=[1, 2]) == [-math.inf, 1]
    assert values("rise(x>0)", x=[1, -2, 3]) == [1, -2, 2] and values("fall(x>0)", x=[-1, 2, -3]) == [1, -2, 2]
    assert values("x>0 <-> y>0", x=[1, 1], y=[3, -3]) == [1, -1] == values("x>0 xor y<0", x=[1, 1], y=[3, -3])
    assert values("sqrt(x) + pow(x, 2) == ln(exp(1))", x=[4]) == [-17]
    assert values("1 > 0 and true", x=[7, 7]) == [1, 1]
    assert [parse(f"x {op} 0").holds({"x": [0]}).item() for op in (">", ">=", "==", "!=")] == [False, True, True, False]
    assert parse("F[0.1s,0.3s](x>0)").robustness({"x": x}, period=0.1)[0] == 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("semantics", SEMANTICS)
def test_keeps_type_shape_and_input(dtype, semantics):
    x = torch.arange(24.0).reshape(4, 3, 2).to(dtype).permute(2, 1, 0)
    before, formula = x.clone(), parse("G[0,2](x > 1) U y > 0")
    with torch.inference_mode():
        result = formula.robustness({"x": x, "y": torch.ones(4, dtype=dtype)}, semantics)
    assert (result.dtype, result.shape) == (dtype, x.shape) and torch.equal(x, before)
    assert formula.robustness({"x": x[:0], "y": x[:0]}, semantics).shape == (0, 3, 4)


@pytest.mark.parametrize("semantics", [None, "agm"])
def test_runs_inside_torch_compile_and_torch_func(semantics):
    formula, x = parse("G[0,3](x > 0) U[0,2] F(x < 0)"), torch.randn(3, 9, requires_grad=True)

    def total(x):
        return formula.robustness({"x": 2 * x}, semantics).sum()

    (wanted,) = torch.autograd.grad(total(x), x)
    torch.testing.assert_close(torch.func.grad(total)(x), wanted)
    torch.testing.assert_close(torch.autograd.grad(torch.compile(total, backend="eager")(x), x)[0], wanted)


def test_long_signal_with_a_long_window():
    x = np.random.default_rng(0).normal(size=300_000)
    result = parse("always[5,10000](x > 0)").robustness({"x": x})
    assert all(result[t] == x[t + 5 : t + 10001].min() for t in (0, 9995, 9996, 123_456, 299_994))


@pytest.mark.parametrize(
    ("text", "signals", "options", "message"),
    [
        ("sped > 0", {"speed": [1]}, {}, 'mentions "sped".*Did you mean "speed"'),
        ("x > 0", {"x": [[1, 2], [3, math.nan]]}, {}, r'"x" is NaN at sample 1 of batch item \[1\]'),
        ("x / x > 0", {"x": [1, 0]}, {}, "has no value at sample 1"),
        ("x > y", {"x": [1, 2], "y": [1]}, {}, "share one shape"),
        ("x > 0", {"x": []}, {}, "at least one sample"),
        ("x > 0", {"x": [[1], [1, 2]]}, {}, "unequal length"),
        ("x > 0", {"x": [[1]]}, {"lengths": [2]}, "from 0 to 1"),
        ("x > 0", {"x": [1]}, {"smooth": "soft"}, "smooth should be"),
        ("G[0,1s](x > 0)", {"x": [1]}, {}, "needs the sampling period"),
        ("G[a,2](x > 0)", {"x": [1]}, {}, 'parameter "a" with no value'),
        ("G[a,2](x > 0)", {"x": [1]}, {"parameters": {"a": 3}}, "reversed"),
    ],
)
def test_bad_input_is_named(text, signals, options, message):
    with pytest.raises(InputError, match=message):
        parse(text).robustness(signals, **options)


def test_bounds_and_threshold_are_learned():
    x = torch.randn(64, 50, generator=torch.Generator().manual_seed(0)).cumsum(-1) / 3
    target = parse("always[12,30](x > 0.7)").robustness({"x": x}, "logsumexp", temperature=0.1)[:, 0]
    module = LearnableFormula("always[a,b](x > c)", {"a": 3, "b": 42, "c": 0})
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        (module({"x": x}) - target).square().mean().backward()
        optimizer.step()
    assert module.formula(digits=2) == parse("always[12,30](x > 0.7)")


def test_weights_are_learnable_and_names_are_checked():
    module = LearnableFormula("and{w}(x > 0, y > 0)", {"w": [1, 3]}, smooth="agm")
    result = module({"x": torch.tensor([-4.0]), "y": torch.tensor([1.0])})
    result.backward()
    assert result.item() == -1 and module.stored[0].grad.tolist() == [-0.75, 0.25]
    assert str(module.formula()) == "and{1,3}(x > 0, y > 0)"
    with pytest.raises(RuleError, match='does not mention "k"'):
        LearnableFormula("x > c", {"k": 1})


def test_loss_teaches_a_network_its_trajectory():
    torch.manual_seed(0)
    network, starts = torch.nn.Linear(2, 20), torch.rand(8, 2)
    loss = FormulaLoss("always(abs(h) < 2) and eventually[10,15] always[0,3](h > 1)", ["h"], margin=0.05)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    assert not loss.formula.holds({"h": network(starts)})[:, 0].any()
    for _ in range(60):
        optimizer.zero_grad()
        loss(network(starts)[:, None]).backward()
        optimizer.step()
    assert loss.formula.holds({"h": network(starts)})[:, 0].all()
    with pytest.raises(InputError, match="past its end"):
        loss(torch.zeros(1, 1, 5))


def test_modules_start_at_the_first_sample_that_exists():
    signals, mask = {"x": torch.tensor([[9.0, 2, 3]])}, torch.tensor([[False, True, True]])
    assert LearnableFormula("always(x > c)", {"c": 5}, smooth=None)(signals, mask=mask).tolist() == [-3]
    assert FormulaLoss("always(x > 5)")(signals, mask=mask) == 3
    assert FormulaLoss("always(x > 5)")({"x": torch.zeros(0, 3)}) == 0
