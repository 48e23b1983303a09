"""The CPU back end: hands tensors to the kernel, over several threads for large batches, and to autograd."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad

from logicnet.backends import pytorch
from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.backends.cpu.bytecode import GRADIENT, LANES, MARGINALS, MODE, SAMPLE, VALUE
from logicnet.compiler.circuit import Circuit
from logicnet.tensors.inputs import UNKNOWN

# Products that a thread should have to do, about 0.2 ms, before it is worth waking.
THREAD_WORK = 200_000
_NO_OPTIONS: tuple[int, ...] = (0,) * 9
_PLAIN = Tensor.__torch_dispatch__


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, since a forked child has none of its parent's threads. Numba's pools do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "logicnet")


def in_threads(kernel: Callable[..., Any], arguments: tuple[Any, ...], rows: int, work: int, block: int) -> list[Any]:
    """Call `kernel(*arguments, start, stop)` on spans of whole blocks of rows, in as many threads as torch may use."""
    threads = min(torch.get_num_threads(), work // THREAD_WORK, -(-rows // block))
    if threads <= 1:
        return [kernel(*arguments, 0, rows)]
    span = -(-rows // (threads * block)) * block
    pool = _pool(os.getpid())
    others = [pool.submit(kernel, *arguments, start, min(start + span, rows)) for start in range(span, rows, span)]
    return [kernel(*arguments, 0, span), *(other.result() for other in others)]


@cache
def compiled(double: bool, directed: bool) -> Callable[..., float]:
    """The kernel. Numba takes half a second to load, so that waits until here."""
    from logicnet.backends.cpu import kernel

    return kernel.compiled(double, directed)


def readable(*tensors: Tensor | None) -> bool:
    """Whether the kernel sees all of them. Wrappers and tracers have no memory, and dual tensors carry a tangent."""
    for tensor in tensors:
        if tensor is not None and not (
            tensor.is_cpu and type(tensor).__torch_dispatch__ is _PLAIN and _C._has_storage(tensor)
        ):
            return False
    return not _C._are_functorch_transforms_active() and forward_ad._current_level < 0


def work(circuit: Circuit, positions: int) -> int:
    """In the unit of THREAD_WORK."""
    return positions * (circuit.terms + 4 * circuit.width) // 2


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _run(
    problem: CircuitInputs,
    query: int,
    scale: float = 1.0,
    log_z: Tensor | None = None,
    result: Tensor | None = None,
    flows: Tensor | None = None,
    direction: tuple[int, int] | None = None,
) -> float:
    """Fill the tensors that are given, and return the sum of log Z."""
    circuit, logits, extras, mask, known, rows, length = problem
    logits, optional = logits.contiguous(), _NO_OPTIONS
    if circuit.extras or mask is not None or known is not None or query == SAMPLE:
        extras, mask = extras.to(logits.dtype).contiguous(), mask if mask is None else mask.contiguous()
        known = known if known is None else known.to(logits.dtype).contiguous()
        optional = (
            *(extras.data_ptr(), *extras.shape[:2], _address(flows)),
            *((0, 0) if mask is None else (mask.data_ptr(), mask.shape[0])),
            *((0, 0) if known is None else (known.data_ptr(), known.shape[0])),
            int(torch.randint(2**62, ())) if query == SAMPLE else 0,
        )
    code = circuit.lean_code if query <= GRADIENT and known is None else circuit.code
    walk, cells = compiled(logits.dtype is torch.float64, direction is not None), length * circuit.width
    arguments = (
        scale,
        code.data_ptr(),
        query,
        length,
        logits.data_ptr(),
        logits.numel() // (cells or 1),
        0,
        0 if log_z is None else log_z.data_ptr(),
        0 if result is None else result.data_ptr(),
        optional,
        direction,
    )
    cost = work(circuit, rows * length)
    return walk(*arguments, 0, rows) if cost < 2 * THREAD_WORK else sum(in_threads(walk, arguments, rows, cost, LANES))


def _blanks(problem: CircuitInputs, flows: bool) -> tuple[Tensor, Tensor | None]:
    """Room for a result like the logits, with a leading axis if they repeat, and for the extra leaves' flows."""
    circuit, logits, _, mask, _, rows, length = problem
    if rows * length * circuit.width != logits.numel():
        result = logits.new_empty(rows * length * circuit.width // logits.numel(), *logits.shape)
    else:
        result = torch.empty_like(logits) if logits.is_contiguous() else logits.new_empty(logits.shape)
    by_extras = logits.new_zeros(rows, length + 1, circuit.extras) if flows else None
    return result if mask is None else result.zero_(), by_extras


def _suspect(problem: CircuitInputs, total: float) -> Tensor | None:
    """Each row's log Z, if their sum is not finite."""
    if math.isfinite(total):
        return None
    _run(problem, VALUE, log_z=(log_z := problem.logits.new_empty(problem.rows)))
    return log_z


def _folded(flows: Tensor | None, extras: Tensor) -> Tensor | None:
    """The gradient of `extras`, whose rows and positions may have repeated."""
    return flows if flows is None else flows.unflatten(0, (-1, len(extras) or 1)).sum(0).sum_to_size(extras.shape)


def _by_walker(ctx: Any, compute: Callable[[CircuitInputs], Any], grads: Any) -> tuple[Tensor | None, ...]:
    """Differentiate the same query on the PyTorch path, which can itself be differentiated."""
    # Fresh views, so that a given computed from these very logits is not counted twice.
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        logits, extras = (tensor.view_as(tensor).requires_grad_() for tensor in _saved(ctx))
        results = compute(ctx.problem._replace(logits=logits, extras=extras))
    pairs = [pair for pair in zip(results, grads, strict=False) if pair[1] is not None and pair[0].requires_grad]
    outputs, weights = [result for result, _ in pairs], [grad for _, grad in pairs]
    found = (
        torch.autograd.grad(outputs, (logits, extras), weights, create_graph=again, allow_unused=True)
        if pairs
        else (None, None)
    )
    return found[0], found[1] if ctx.needs_input_grad[1] else None


def _saved(ctx: Any) -> tuple[Tensor, Tensor]:
    """The logits and the extras. Refuses if they have been changed in place."""
    logits, extras = ctx.saved_tensors
    return logits, ctx.problem.extras if extras is None else extras


def _log_z(problem: CircuitInputs, scale: float | None, seen: list, *gradients: Any) -> Tensor:
    log_z = problem.logits.new_empty(problem.rows) if scale is None else None
    total = _run(problem, GRADIENT if gradients else VALUE, scale or 1.0, log_z, *gradients)
    seen.append(_suspect(problem, total))
    return problem.logits.new_full((), total * scale + 0.0) if log_z is None else log_z  # type: ignore[operator]


class _LogPartition(torch.autograd.Function):
    """The kernel finds the gradient in the same call as the value, so backward only has to scale it."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, extras: Any, problem: CircuitInputs, scale: float | None, seen: list
    ) -> Tensor:
        ctx.save_for_backward(logits, extras)
        ctx.problem, ctx.scale, ctx.gradients = problem, scale, _blanks(problem, extras is not None)
        return _log_z(problem, scale, seen, *ctx.gradients)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        problem, scale = ctx.problem, ctx.scale
        if torch.is_grad_enabled() or not readable(grad):
            return *_by_walker(ctx, lambda again: pytorch.log_partition(again, scale), [grad]), None, None, None
        # The tensors are handed over and not copied, so a second backward pass computes them again.
        if ctx.gradients is None:
            ctx.gradients = _blanks(problem, _saved(ctx)[1].requires_grad)
            _log_z(problem, scale, [], *ctx.gradients)
        (gradient, flows), ctx.gradients = ctx.gradients, None
        if scale is None or grad.tolist() != 1:
            gradient.view(problem.rows, problem.length, problem.circuit.width).mul_(grad := grad.view(-1, 1, 1))
            flows = flows if flows is None else flows.mul_(grad)
        # Where the logits repeat, autograd sums over the leading axis.
        return gradient, _folded(flows, problem.extras), None, None, None


# Function.apply first prepares for torch.func, which never gets here, at a tenth of a small call's cost.
_apply_log_partition = super(torch.autograd.Function, _LogPartition).apply


def _marginals(problem: CircuitInputs, flows: bool, seen: list) -> tuple[Tensor, Any]:
    results = _blanks(problem, flows)
    seen.append(_suspect(problem, _run(problem, MARGINALS, 1.0, None, *results)))
    return results


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, extras: Tensor, problem: CircuitInputs, flows: bool, seen: list) -> Any:
        ctx.save_for_backward(logits, extras)
        ctx.set_materialize_grads(False)
        ctx.problem = problem
        return _marginals(problem, flows, seen)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        if all(grad is None for grad in grads):
            return None, None, None, None, None
        if torch.is_grad_enabled() or not readable(*grads):
            return *_by_walker(ctx, pytorch.marginals, grads), None, None, None
        # Marginals are a gradient, so their Jacobian is symmetric: their derivative along `grads` is what is wanted.
        # It is a difference of sums over the whole circuit, for which float32 has too few digits.
        logits, extras = _saved(ctx)
        problem = ctx.problem._replace(logits=logits.double(), extras=extras.double())
        direction = [grad if grad is None else grad.double().contiguous() for grad in grads]
        slopes, flows = _blanks(problem, ctx.needs_input_grad[1])
        _run(problem, MARGINALS, 1.0, None, slopes, flows, (_address(direction[0]), _address(direction[1])))
        return slopes, _folded(flows, extras), None, None, None


def log_partition(problem: CircuitInputs, scale: float | None = None) -> tuple[Tensor, Tensor | None]:
    """log Z for each row, or `scale` times their sum. Every query also gives log Z when some row's is not finite."""
    seen: list[Tensor | None] = []
    logits, extras = problem.logits, problem.extras if problem.circuit.extras and problem.extras.requires_grad else None
    if (logits.requires_grad or extras is not None) and torch.is_grad_enabled():
        return _apply_log_partition(logits, extras, problem, scale, seen), seen[0]
    return _log_z(problem, scale, seen), seen[0]


def marginals(problem: CircuitInputs, flows: bool = False) -> tuple[Tensor, Tensor, Tensor | None]:
    """The outputs' marginals, shaped like the logits, and with `flows` how often each extra leaf is used."""
    seen: list[Tensor | None] = []
    if (problem.logits.requires_grad or problem.extras.requires_grad) and torch.is_grad_enabled():
        columns, by_extras = _Marginals.apply(problem.logits, problem.extras, problem, flows, seen)
    else:
        columns, by_extras = _marginals(problem, flows, seen)
    return columns, by_extras, seen[0]


def assignment(problem: CircuitInputs, sample: bool) -> tuple[Tensor, Tensor | None]:
    """The mode or a sample of each row, [rows, length, outputs]."""
    result = problem.logits.new_empty(problem.rows, problem.length, len(problem.circuit.sizes))
    total = _run(
        problem, SAMPLE if sample else MODE, 1.0, None, result if problem.mask is None else result.fill_(UNKNOWN)
    )
    return result.long(), _suspect(problem, total)
