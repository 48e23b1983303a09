"""The CPU back end: the kernel's queries, joined to autograd. It implements `Backend`.

The kernel gives first derivatives. Any further one is taken on the PyTorch back end.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, empty_like, is_grad_enabled

from logicnet._compat import direct_apply, has_own_values, kernel_may_read
from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import Answer, CircuitInputs
from logicnet.backends.cpu.bytecode import GRADIENT, MARGINALS, MODE, SAMPLE, VALUE
from logicnet.backends.cpu.launch import address, run_kernel
from logicnet.tensors.plain import UNKNOWN

# From this many values of a class, a second walk costs more than the operators that can stand in for it.
MANY_VALUES = 1000
SMALLEST_CHANCE = 1e-20  # a marginal below this may have lost digits, or be impossible
# `empty_like` of one of these is the quickest way to a new scalar.
_SCALARS = {dtype: torch.zeros((), dtype=dtype, device="cpu") for dtype in (torch.float32, torch.float64)}


class _Call:
    """What goes into an autograd function and comes out of it beside the tensors that it differentiates.

    Attributes:
        targets: Known outputs. With them the value is log Z less the log Z of the outputs that agree with them.
        scale: Multiplies the value.
        by_row: Whether each row's value is wanted, and not their sum.
        unusual: The second half of an `Answer`.
        gradient, flows: The derivatives in the logits and the extras, until the backward pass takes them.
    """

    __slots__ = ("inputs", "targets", "scale", "by_row", "unusual", "gradient", "flows")
    inputs: CircuitInputs
    targets: Tensor | None
    scale: float
    by_row: bool
    unusual: Tensor | None
    gradient: Tensor | None
    flows: Tensor | None


def _empty_results(inputs: CircuitInputs, flows: bool) -> tuple[Tensor, Tensor | None]:
    """Room for a result like the logits, with a leading axis if they repeat, and for the extra leaves' flows."""
    logits = inputs.logits
    cells = inputs.rows * inputs.length * inputs.circuit.width
    if cells != logits.numel():
        result = logits.new_empty(cells // logits.numel(), *logits.shape)
    elif logits.is_contiguous():
        result = empty_like(logits)
    else:
        result = logits.new_empty(logits.shape)
    if inputs.mask is not None:
        result.zero_()  # the kernel skips masked positions
    if not flows:
        return result, None
    return result, logits.new_zeros(inputs.rows, inputs.length + 1, inputs.circuit.extras)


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
) -> tuple[None, Tensor | None, Tensor | None]:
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
    return None, by_logits, by_extras if ctx.needs_input_grad[2] else None


class _KernelLogPartition(torch.autograd.Function):
    """The kernel finds the gradient in the same call as the value, so backward only has to scale it."""

    @staticmethod
    def forward(ctx: Any, call: _Call, logits: Tensor, extras: Tensor | None) -> Tensor:
        ctx.save_for_backward(logits, extras)
        ctx.call = call
        return _log_z(call, GRADIENT, extras is not None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        call: _Call = ctx.call
        if is_grad_enabled() or not has_own_values(grad):
            return _backward_by_pytorch(ctx, partial(_log_z_by_pytorch, call), [grad])
        # The tensors are handed over and not copied, so a second backward pass computes them again.
        if call.gradient is None:
            _log_z(call, GRADIENT, _saved(ctx)[1].requires_grad)
        gradient = call.gradient
        flows = call.flows
        call.gradient = call.flows = None
        if call.by_row or grad.tolist() != 1:
            _scale_rows(call.inputs, grad, gradient, flows)
        # Where the logits repeat, autograd sums over the leading axis.
        return None, gradient, None if flows is None else _summed_to(flows, call.inputs.extras)


def _log_z(call: _Call, query: int, with_flows: bool) -> Tensor:
    """The value, and for the query GRADIENT the derivatives too, which are left in `call`."""
    inputs = call.inputs
    gradient = flows = None
    if query == GRADIENT:
        gradient, flows = _empty_results(inputs, with_flows)
    call.gradient = gradient
    call.flows = flows
    if call.targets is not None:
        return _log_ratio(call, call.targets)
    if not call.by_row:
        result = empty_like(_SCALARS[inputs.logits.dtype])
        call.unusual = run_kernel(inputs, query, gradient, flows, call.scale, result)
        return result
    result = inputs.logits.new_empty(inputs.rows)
    call.unusual = run_kernel(inputs, query, gradient, flows, call.scale, None, result)
    if call.scale == 1:
        return result
    return torch.add(_SCALARS[result.dtype], result, alpha=call.scale)  # adding zero turns -0.0 into 0.0


def _log_ratio(call: _Call, targets: Tensor) -> Tensor:
    """The rest of `_log_z` for a call with targets."""
    losses = _by_marginals(call, targets)
    if losses is None:
        losses = _by_two_walks(call, targets)
    losses.relu_()  # rounding must not take one below zero
    if not call.by_row:
        losses = losses.sum()
    return losses if call.scale == 1 else losses.mul_(call.scale)


def _by_two_walks(call: _Call, targets: Tensor) -> Tensor:
    """-log q(targets) by row, as log Z less that of the outputs which agree with them."""
    inputs = call.inputs
    query = VALUE if call.gradient is None else GRADIENT
    log_z = inputs.logits.new_empty(inputs.rows)
    call.unusual = run_kernel(inputs, query, call.gradient, call.flows, call.scale, None, log_z)
    gradient = flows = None
    if query == GRADIENT:
        gradient, flows = _empty_results(inputs, call.flows is not None)
    joint = empty_like(log_z)
    unusual = run_kernel(inputs._replace(known=targets), query, gradient, flows, call.scale, None, joint)
    if unusual is not None:
        call.unusual = unusual
    for total, part in ((call.gradient, gradient), (call.flows, flows)):
        if total is not None and part is not None:
            total.sub_(part)
    return log_z.sub_(joint)


def _by_marginals(call: _Call, targets: Tensor) -> Tensor | None:
    """The same by one walk, for rows that are one large class: q(target) is its marginal. None where that fails."""
    inputs = call.inputs
    if inputs.circuit.width < MANY_VALUES or call.gradient is None or call.flows is not None:
        return None
    if targets.shape[1:] != (1, 1) or not (targets >= 0).all():
        return None
    call.unusual = run_kernel(inputs, MARGINALS, call.gradient)
    marginals = call.gradient.view(inputs.rows, inputs.circuit.width)
    chances = marginals.gather(1, targets[:, 0])
    if not (chances > SMALLEST_CHANCE).all():
        return None
    marginals.scatter_(1, targets[:, 0], chances - 1)  # which makes them the gradient
    if call.scale != 1:
        marginals.mul_(call.scale)
    return chances.view(-1).reciprocal().log_()  # unlike negation, this never gives -0.0


def _log_z_by_pytorch(call: _Call, inputs: CircuitInputs) -> list[Tensor]:
    """What `_log_z` gives, but for rounding."""
    values = pytorch.log_partition(inputs)[0]
    if call.targets is not None:
        values = values - pytorch.log_partition(inputs._replace(known=call.targets))[0]
    return [(values if call.by_row else values.sum()) * call.scale]


def _scale_rows(inputs: CircuitInputs, factors: Tensor, gradient: Tensor | None, flows: Tensor | None) -> None:
    """Multiply the derivatives, in place, by one factor or by one for each row."""
    assert gradient is not None
    by_row = factors.view(-1, 1, 1)
    gradient.view(inputs.rows, inputs.length, inputs.circuit.width).mul_(by_row)
    if flows is not None:
        flows.mul_(by_row)


_apply_log_partition = direct_apply(_KernelLogPartition)


def _marginals(call: _Call, flows: bool) -> tuple[Tensor, Tensor | None]:
    results = _empty_results(call.inputs, flows)
    call.unusual = run_kernel(call.inputs, MARGINALS, *results)
    return results


class _KernelMarginals(torch.autograd.Function):
    """Marginals are a gradient, so their Jacobian is symmetric: backward is their derivative along the `grads`."""

    @staticmethod
    def forward(ctx: Any, call: _Call, logits: Tensor, extras: Tensor, flows: bool) -> Any:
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
        by_logits, by_extras = _empty_results(inputs, ctx.needs_input_grad[2])
        run_kernel(inputs, MARGINALS, by_logits, by_extras, direction=(address(along_logits), address(along_extras)))
        return None, by_logits, _summed_to(by_extras, extras), None


def log_partition(inputs: CircuitInputs, scale: float | None = None) -> Answer:
    """See `Backend.log_partition`."""
    if scale is None:
        return scaled_log_z(inputs, None, 1.0, True)
    return scaled_log_z(inputs, None, scale, False)


def scaled_log_z(inputs: CircuitInputs, targets: Tensor | None, scale: float, by_row: bool) -> Answer:
    """`scale` times log Z, or with targets times -log q(targets): a whole loss, as one step for autograd.

    Args:
        inputs: The batch.
        targets: [rows, length, outputs]. They take the place of `inputs.known`, so they must include it.
        scale: Multiplies the result.
        by_row: Whether to give each row's value, and not their sum.
    """
    call = _Call()
    call.inputs = inputs
    call.targets = targets
    call.scale = scale
    call.by_row = by_row
    extras = inputs.extras if inputs.circuit.extras and inputs.extras.requires_grad else None
    if (inputs.logits.requires_grad or extras is not None) and is_grad_enabled():
        result = _apply_log_partition(call, inputs.logits, extras)
    else:
        result = _log_z(call, VALUE, False)
    return result, call.unusual


def marginals(inputs: CircuitInputs, flows: bool = False) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """See `Backend.marginals`."""
    call = _Call()
    call.inputs = inputs
    if (inputs.logits.requires_grad or inputs.extras.requires_grad) and torch.is_grad_enabled():
        columns, by_extra = _KernelMarginals.apply(call, inputs.logits, inputs.extras, flows)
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
