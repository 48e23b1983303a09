"""Under `torch.compile(fullgraph=True)` and `vmap`, a call gives what it gives eagerly."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_versions import needs_full_graph

import logicnet as ln

RULES = ln.Rules(
    "class tag[*]: O, B, I; given g[*]; forall t: tag[t] = I -> tag[t-1] in {B, I}\n@ 2: forall t: g[t] -> tag[t] = B"
)
CRF = ln.CRF(RULES)
CONDITIONAL = ln.ConditionalLoss(RULES, reduction="none")
DISTILLATION = ln.DistillationLoss(RULES)


def example(*lead):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(*lead, 4, 3, generator=generator, requires_grad=True)
    given = {"g": torch.rand(*lead, 4, generator=generator)}
    mask = torch.tensor([True, False, True, True]).expand(*lead, 4)
    return x, RULES.predict(-x, given, mask), given, mask


def step(x, y, given, mask):
    total = RULES.semantic_loss(x, given, mask) + RULES.fuzzy_loss(x, "product", given, mask)
    total = total + CONDITIONAL(x, y, given, mask).square().sum() + DISTILLATION(x, y, given, mask)
    total = total + CRF(x, y, mask, given=given) + RULES.teacher(x, given, mask).marginals.square().sum()
    return total, RULES.predict(x, given, mask), CRF.predict(x, mask, given=given)


@pytest.mark.parametrize("fullgraph", [pytest.param(True, marks=needs_full_graph), False])
def test_a_compiled_step(fullgraph):
    inputs = example(2)
    found, expected = torch.compile(step, backend="aot_eager", fullgraph=fullgraph)(*inputs), step(*inputs)
    assert_close(found, expected)
    variables = [inputs[0], *CRF.parameters()]
    assert_close(torch.autograd.grad(found[0], variables), torch.autograd.grad(expected[0], variables))


def test_vmap_and_gradients_for_each_sample():
    x, y, given, mask = example(3)
    items = [(x[i].detach(), y[i], {"g": given["g"][i]}, mask[i]) for i in range(3)]
    expected = [torch.stack(parts) for parts in zip(*(step(*item) for item in items), strict=True)]
    assert_close(torch.vmap(step)(x, y, given, mask), expected)
    gradient = torch.func.grad(lambda *item: step(*item)[0])
    assert_close(torch.vmap(gradient)(x, y, given, mask), torch.stack([gradient(*item) for item in items]))


def test_second_derivatives_under_vmap():
    hessian, x = torch.func.hessian(ln.Rules("label a, b; a -> b").semantic_loss), example(1)[0][0, :2, :2].detach()
    assert_close(torch.vmap(hessian)(x), torch.stack([hessian(row) for row in x]))


@needs_full_graph
def test_errors_reach_the_caller_and_other_rules_are_not_mistaken_for_these():
    compiled = torch.compile(lambda rules, x, g: rules.predict(x, {"g": g}), backend="aot_eager", fullgraph=True)
    x = torch.zeros(2, 1)
    yes, no = (ln.Rules(f"label a; given g; g; {rule}") for rule in ("a", "not a"))
    assert [compiled(rules, x, torch.ones(2)).sum() for rules in (yes, no, yes)] == [2, 0, 2]
    with pytest.raises(ln.Unsatisfiable, match="batch item 1"):
        compiled(yes, x, torch.tensor([1.0, 0.0]))
    with pytest.raises(ln.Unsatisfiable, match="item 1 of vmap"):
        torch.vmap(lambda x, g: yes.predict(x, {"g": g}))(x, torch.tensor([1.0, 0.0]))


@needs_full_graph
def test_opcheck():
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            if operator.namespace == "logicnet":
                calls.append((operator, arguments))
            return operator(*arguments, **(keywords or {}))

    rules, x = ln.Rules("label a, b; a -> b"), torch.ones(3, 2, requires_grad=True)
    loss = torch.compile(lambda x: rules.semantic_loss(x), backend="aot_eager", fullgraph=True)(x)
    with Recorder():
        loss.backward()
    ((pullback, arguments),) = calls
    from logicnet.capture import operators

    handle = operators.handle_of(operators._by_handle[arguments[0]].of)
    torch.library.opcheck(torch.ops.logicnet.call.default, (handle, [x], [], x.dtype, x.device))
    torch.library.opcheck(pullback, (arguments[0], [tensor.detach() for tensor in arguments[1]], arguments[2]))


@needs_full_graph
def test_the_backward_pass_uses_the_imitation_weight_of_its_own_call():
    class Rising(ln.GatedImitation):
        seen = 0

        def observe(self, *_):
            self.seen += 1

        def __call__(self, epoch):
            return self.seen / 4

    rules, x = ln.Rules("label a, b; a -> b"), torch.ones(3, 2, requires_grad=True)
    eager, other = (ln.DistillationLoss(rules, imitation=Rising()) for _ in range(2))
    losses = [eager, torch.compile(other, backend="aot_eager", fullgraph=True)]
    assert_close(*(torch.autograd.grad(loss(x) + loss(x), x) for loss in losses))
    assert other.imitation.seen == 2
