"""`project` under forward mode, `torch.func`, tracing and autocast."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import logicnet as ln

RULES = """number y[3]
given price[3], budget
sum(price[i] * y[i] for i) <= budget
y[0] + y[1] / price[2] = 1
y[2] >= 2 or y[2] <= -1"""


@pytest.fixture
def project():
    rules = ln.Rules(RULES)
    return lambda y, price, budget, **options: rules.project(y, {"price": price, "budget": budget}, **options)


def inputs(dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(1 + torch.rand(4, *shape, generator=generator, dtype=dtype) for shape in ([3], [3], []))


@pytest.mark.parametrize("scale", [None, [1.0, 10.0, 0.5]])
def test_both_modes_match_finite_differences(project, scale):
    leaves = [tensor.requires_grad_() for tensor in inputs(torch.float64)]
    assert torch.autograd.gradcheck(lambda *given: project(*given, scale=scale), leaves, check_forward_ad=True)


def test_dual_tensors_agree_with_torch_func_in_float32(project):
    primals, tangents = inputs(torch.float32), inputs(torch.float32, seed=1)
    jacobians = torch.autograd.functional.jacobian(project, primals)
    wanted = sum(torch.tensordot(j, t, t.ndim) for j, t in zip(jacobians, tangents, strict=True))
    with torch.no_grad(), forward_ad.dual_level():
        dual = project(*map(forward_ad.make_dual, primals, tangents))
        torch.testing.assert_close(forward_ad.unpack_dual(dual).tangent, wanted)
    torch.testing.assert_close(torch.func.jvp(project, primals, tangents)[1], wanted)
    for differentiate in torch.func.jacrev, torch.func.jacfwd:
        torch.testing.assert_close(differentiate(project, (0, 1, 2))(*primals), jacobians)


def test_a_second_derivative_is_refused(project):
    y, price, budget = inputs(torch.float64)
    (gradient,) = torch.autograd.grad(project(y.requires_grad_(), price, budget).square().sum(), y, create_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        gradient.sum().backward()


def test_the_result_may_be_changed_in_place(project):
    y, price, budget = inputs(torch.float64)
    (wanted,) = torch.autograd.grad(2 * project(y, price.requires_grad_(), budget).sum(), price)
    torch.testing.assert_close(torch.autograd.grad(project(y, price, budget).mul_(2).sum(), price)[0], wanted)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, given: make_fx(function)(*given)])
def test_tracing_is_refused(project, trace):
    with pytest.raises(ln.RuleError, match="cannot be traced"):
        trace(lambda y, price, budget: project(y, price, budget), inputs(torch.float32))


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(project, half, dtype):
    given = inputs(dtype)
    with torch.autocast("cpu", half):
        found = project(*given)
    assert found.dtype == dtype and torch.equal(found, project(*given))
