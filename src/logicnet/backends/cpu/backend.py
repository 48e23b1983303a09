"""The CPU back end: the kernel's queries, joined to autograd. It implements `Backend`.

The kernel gives first derivatives. Any further one is taken on the PyTorch back end.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from logicnet._compat import direct_apply, kernel_may_read
from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.backends.cpu.bytecode import GRADIENT, MARGINALS, MODE, SAMPLE, VALUE
from logicnet.backends.cpu.launch import address, run_kernel
from logicnet.tensors.plain import UNKNOWN

# `empty_like` of one of these is the quickest way to a new scalar.
_SCALARS = {dtype: torch.zeros((), dtype=dtype, device="cpu") for dtype in (torch.float32, torch.float64)}


class _Call:
    """What goes into an autograd function and comes out of it beside the tensors that it differentiates."""

    __slots__ = ("inputs", "scale", "unusual", "gradients")

    def __init__(self, inputs: CircuitInputs, scale: float | None = None) -> None:
        self.inputs = inputs
        self.scale = scale
        self.unusual: Tensor | None = None
        self.gradients: tuple[Tensor, Tensor | None] | None = None


def _empty_results(inputs: CircuitInputs, flows: bool) -> tuple[Tensor, Tensor | None]:
    """Room for a result like the logits, with a leading axis if they repeat, and for the extra leaves' flows."""
    circuit, logits, _, mask, _, rows, length = inputs
    cells = rows * length * circuit.width
    if cells != logits.numel():
        result = logits.new_empty(cells // logits.numel(), *logits.shape)
    elif logits.is_contiguous():
        result = torch.empty_like(logits)
    else:
        result = logits.new_empty(logits.shape)
    if mask is not None:
        result.zero_()  # the kernel skips masked positions
    if not flows:
        return result, None
    return result, logits.new_zeros(rows, length + 1, circuit.extras)


def _summed_to(flows: Tensor | None, extras: Tensor) -> Tensor | None:
    """The gradient of `extras`, whose rows and positions may have repeated."""
    if flows is None:
        return None
    return flows.unflatten(0, (-1, len(extras) or 1)).sum(0).sum_to_size(extras.shape)


def _saved(ctx: Any) -> tuple[Tensor, Tensor]:
    """The logits and the extras. Autograd refuses if they have been changed in place."""
    logits, extras = ctx.saved_tensors
    return logits, ctx.call.inputs.extras if extras is None else extras


def _backward_by_pytorch(
    ctx: Any, query: Callable[[CircuitInputs], Sequence[Any]], grads: Sequence[Tensor | None]
) -> tuple[Tensor | None, Tensor | None, None]:
    """Differentiate the same query on the PyTorch back end, which can itself be differentiated."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, so that a given computed from these very logits is not counted twice.
        logits, extras = (tensor.view_as(tensor).requires_grad_() for tensor in _saved(ctx))
        results = query(ctx.call.inputs._replace(logits=logits, extras=extras))
    outputs = []
    weights = []
    for result, grad in zip(results, grads, strict=False):
        if grad is not None and result.requires_grad:
            outputs.append(result)
            weights.append(grad)
    if not outputs:
        return None, None, None
    by_logits, by_extras = torch.autograd.grad(
        outputs, (logits, extras), weights, create_graph=create_graph, allow_unused=True
    )
    return by_logits, by_extras if ctx.needs_input_grad[1] else None, None


def _log_z(call: _Call, query: int, gradient: Tensor | None = None, flows: Tensor | None = None) -> Tensor:
    inputs = call.inputs
    if call.scale is None:
        result = inputs.logits.new_empty(inputs.rows)
        call.unusual = run_kernel(inputs, query, gradient, flows, log_z=result)
    else:
        result = torch.empty_like(_SCALARS[inputs.logits.dtype])
        call.unusual = run_kernel(inputs, query, gradient, flows, call.scale, result)
    return result


class _KernelLogPartition(torch.autograd.Function):
    """The kernel finds the gradient in the same call as the value, so backward only has to scale it."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, extras: Tensor | None, call: _Call) -> Tensor:
        ctx.save_for_backward(logits, extras)
        ctx.call = call
        call.gradients = _empty_results(call.inputs, extras is not None)
        return _log_z(call, GRADIENT, *call.gradients)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        call: _Call = ctx.call
        inputs = call.inputs
        if torch.is_grad_enabled() or not kernel_may_read(grad):
            return _backward_by_pytorch(ctx, lambda inputs: pytorch.log_partition(inputs, call.scale), [grad])
        # The tensors are handed over and not copied, so a second backward pass computes them again.
        if call.gradients is None:
            call.gradients = _empty_results(inputs, _saved(ctx)[1].requires_grad)
            _log_z(call, GRADIENT, *call.gradients)
        gradient, flows = call.gradients
        call.gradients = None
        if call.scale is None or grad.tolist() != 1:
            by_row = grad.view(-1, 1, 1)
            gradient.view(inputs.rows, inputs.length, inputs.circuit.width).mul_(by_row)
            if flows is not None:
                flows.mul_(by_row)
        # Where the logits repeat, autograd sums over the leading axis.
        return gradient, None if flows is None else _summed_to(flows, inputs.extras), None


_apply_log_partition = direct_apply(_KernelLogPartition)


def _marginals(call: _Call, flows: bool) -> tuple[Tensor, Tensor | None]:
    results = _empty_results(call.inputs, flows)
    call.unusual = run_kernel(call.inputs, MARGINALS, *results)
    return results


class _KernelMarginals(torch.autograd.Function):
    """Marginals are a gradient, so their Jacobian is symmetric: backward is their derivative along the `grads`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, extras: Tensor, call: _Call, flows: bool) -> Any:
        ctx.save_for_backward(logits, extras)
        ctx.set_materialize_grads(False)
        ctx.call = call
        return _marginals(call, flows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        if all(grad is None for grad in grads):
            return None, None, None, None
        if torch.is_grad_enabled() or not kernel_may_read(*grads):
            return *_backward_by_pytorch(ctx, pytorch.marginals, grads), None
        # The derivative is a difference of sums over the whole circuit, for which float32 has too few digits.
        logits, extras = _saved(ctx)
        inputs = ctx.call.inputs._replace(logits=logits.double(), extras=extras.double())
        along_logits, along_extras = (None if grad is None else grad.double().contiguous() for grad in grads)
        by_logits, by_extras = _empty_results(inputs, ctx.needs_input_grad[1])
        run_kernel(inputs, MARGINALS, by_logits, by_extras, direction=(address(along_logits), address(along_extras)))
        return by_logits, _summed_to(by_extras, extras), None, None


def log_partition(inputs: CircuitInputs, scale: float | None = None) -> Answer:
    """See `Backend.log_partition`."""
    call = _Call(inputs, scale)
    extras = inputs.extras if inputs.circuit.extras and inputs.extras.requires_grad else None
    if (inputs.logits.requires_grad or extras is not None) and torch.is_grad_enabled():
        result = _apply_log_partition(inputs.logits, extras, call)
    else:
        result = _log_z(call, VALUE)
    return result, call.unusual


def marginals(inputs: CircuitInputs, flows: bool = False) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """See `Backend.marginals`."""
    call = _Call(inputs)
    if (inputs.logits.requires_grad or inputs.extras.requires_grad) and torch.is_grad_enabled():
        columns, by_extra = _KernelMarginals.apply(inputs.logits, inputs.extras, call, flows)
    else:
        columns, by_extra = _marginals(call, flows)
    return columns, by_extra, call.unusual


def assignment(inputs: CircuitInputs, sample: bool) -> Answer:
    """See `Backend.assignment`."""
    result = inputs.logits.new_empty(inputs.rows, inputs.length, len(inputs.circuit.sizes))
    if inputs.mask is not None:
        result.fill_(UNKNOWN)
    unusual = run_kernel(inputs, SAMPLE if sample else MODE, result)
    return result.long(), unusual


def top(inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
    """See `Backend.top`."""
    from logicnet.backends.cpu import topk  # loads Numba

    return topk.top(inputs, k)
