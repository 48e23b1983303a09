"""Autocast, forward mode and tracers are right or refused, and a missing private name of torch costs only speed."""

import io
import sys
import warnings

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_versions import needs_export

import logicnet as ln
from logicnet._compat import kernel_may_read, no_compile, scan
from logicnet.backends import pytorch

TEXT = "label a, b, c\na -> b\nsoft @ 2: b -> c"
TARGETS = [[1, 1, 0], [0, -100, 1]]
LOSSES = {
    "semantic": lambda rules, x: rules.semantic_loss(x),
    "by rule": lambda rules, x: rules.semantic_loss(x, by_rule=True),
    "conditional": lambda rules, x: ln.ConditionalLoss(rules)(x, TARGETS),
    "distillation": lambda rules, x: ln.DistillationLoss(rules)(x, TARGETS),
    "fuzzy": lambda rules, x: rules.fuzzy_loss(x),
    "product": lambda rules, x: rules.fuzzy_loss(x, "log_product", by_rule=True),
    "dl2": lambda rules, x: rules.dl2_loss(x),
}
SMOOTH = LOSSES | {
    "marginals": lambda rules, x: rules.teacher(x).marginals,
    "entropy": lambda rules, x: rules.teacher(x).entropy(),
}
ALL = SMOOTH | {
    "predict": lambda rules, x: rules.predict(x),
    "topk": lambda rules, x: rules.teacher(x).topk(2).assignments,
    "check": lambda rules, x: rules.check((x > 0).long()),
    "project": lambda rules, x: rules.project(x.sigmoid()),
    "probabilities": lambda rules, x: rules.probabilities(x),
}
X = torch.tensor([[2.0, -1.0, -2.0], [-0.5, 1.0, 0.3]])


class Wrapped(torch.nn.Module):
    def __init__(self, rules, call):
        super().__init__()
        self.call = lambda x: call(rules, x)

    def forward(self, x):
        return self.call(x)


@pytest.mark.parametrize("name", SMOOTH)
def test_forward_mode_agrees_with_reverse_mode(name):
    model, direction = Wrapped(ln.Rules(TEXT), SMOOTH[name]), torch.arange(6.0).view(2, 3)
    expected = (torch.autograd.functional.jacobian(model, X) * direction).sum((-2, -1))
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(model(forward_ad.make_dual(X, direction))).tangent, expected)
    assert_close(torch.func.jvp(model, (X,), (direction,))[1], expected)


def test_forward_mode_through_a_weight_alone():
    rules, weight = ln.Rules(TEXT), torch.tensor(2.0)
    for loss in (rules.semantic_loss, rules.fuzzy_loss):
        expected = torch.autograd.functional.jacobian(lambda w, loss=loss: loss(X, weights={"soft": w}), weight)
        with forward_ad.dual_level():
            found = loss(X, weights={"soft": forward_ad.make_dual(weight, torch.ones(()))})
            assert_close(forward_ad.unpack_dual(found).tangent, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_losses_under_autocast_are_float32(dtype):
    rules = ln.Rules("label a[*], b[*]\nforall t: a[t] -> b[t]\n@ 100: forall t: b[t]")
    x = torch.tensor([60.0, -60.0], dtype=dtype).repeat(64, 32, 1)
    targets = torch.ones(64, 32, 2).long()
    losses = [rules.semantic_loss, rules.fuzzy_loss, rules.dl2_loss]
    losses += [lambda x, **options: ln.DistillationLoss(rules)(x, targets, **options)]
    losses += [lambda x, **options: ln.ConditionalLoss(rules, strength=0.0)(x * -1, targets, **options)]
    for loss in losses:
        expected = loss(x.float(), reduction="sum")
        with torch.autocast("cpu", dtype):
            assert_close(loss(x, reduction="sum"), expected)
        assert expected > torch.finfo(torch.float16).max and loss(x).dtype == dtype


TRACERS = {
    "jit": lambda model: torch.jit.trace(model, X, check_trace=False),
    "make_fx": lambda model: make_fx(model)(X),
    "pre-dispatch": lambda model: make_fx(model, pre_dispatch=True)(X),
    "export": lambda model: torch.export.export(model, (X,)).module(),
}
TRACER_MARKS = {
    "jit": pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 dropped it"),
    "export": needs_export,
}


@pytest.mark.parametrize("tracer", [pytest.param(name, marks=TRACER_MARKS.get(name, ())) for name in TRACERS])
def test_a_trace_is_right_or_refused_and_harms_nothing(tracer):
    other = X.flip(1) * torch.tensor([[1.0], [-3.0]])
    traced = []
    for name, call in ALL.items():
        model, expected = Wrapped(ln.Rules(TEXT), call), call(ln.Rules(TEXT), other)
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = TRACERS[tracer](model)
        except ln.RuleError as error:
            assert "cannot be traced" in str(error)
        else:
            assert_close(graph(other), expected)
            traced.append(name)
        assert_close(model(other), expected)
    assert "probabilities" in traced


def test_the_legacy_onnx_exporter_is_refused():
    with pytest.raises(ln.RuleError, match="cannot be traced"), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Wrapped(ln.Rules(TEXT), ALL["predict"]), (X,), io.BytesIO(), dynamo=False)


@pytest.mark.parametrize("name", ["_has_storage", "_is_tracing", "_len_torch_function_stack"])
def test_a_private_name_that_is_gone(name, monkeypatch):
    expected = [call(ln.Rules(TEXT), X) for call in LOSSES.values()]

    class Without:
        def __getattr__(self, wanted):
            if wanted == name:
                raise AttributeError(wanted)
            return getattr(torch._C, wanted)

    class Torch:
        _C = Without()

        def __getattr__(self, wanted):
            return getattr(torch, wanted)

    monkeypatch.setattr("logicnet._compat.sys", type("sys", (), {"modules": {"torch": Torch()}}))
    assert_close([call(ln.Rules(TEXT), X) for call in LOSSES.values()], expected)
    assert (ln.Rules(TEXT).teacher(X).backend is pytorch) == (name == "_has_storage")


def test_the_kernel_reads_parameters_and_arrays():
    assert kernel_may_read(torch.nn.Parameter(X), X.numpy(), None)
    assert not kernel_may_read(X.to_sparse())


def test_a_call_drops_no_reference():
    """Asking torch 2.6 or 2.7 whether it is compiling would, and Python 3.11 aborts when None has none left."""
    torch.compiler.disable(abs)  # loads the compiler, as an optimiser does
    call = no_compile(abs)
    before = sys.getrefcount(None)
    for _ in range(1000):
        call(1)
    assert sys.getrefcount(None) > before - 500


@needs_export
def test_scan_gives_the_last_carry_and_every_output():
    found = scan(lambda total, x: (total + x, total.clone()), torch.zeros(()), [torch.ones(3)], [])
    assert_close(found, (torch.tensor(3.0), torch.tensor([0.0, 1.0, 2.0])))
