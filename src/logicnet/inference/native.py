"""The CPU back end: hands tensors to the kernel, over several threads for large batches, and to autograd."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.inference import walker
from logicnet.inference.inputs import UNKNOWN
from logicnet.inference.kernel import GRADIENT, MARGINALS, MODE, SAMPLE, VALUE, walk
from logicnet.inference.lanes import LANES
from logicnet.inference.problem import Problem

# Products that a thread should have to do, about 0.2 ms, before it is worth waking.
THREAD_WORK = 200_000
_NO_MASK, _NO_KNOWN = np.empty((0, 0), bool), np.empty((0, 0, 0), np.int64)
_NOTHING = {np.dtype(dtype): np.empty((0, 0, 0), dtype) for dtype in (np.float32, np.float64)}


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


def _run(problem: Problem, query: int, scale: float = 1.0, flows: bool = False) -> tuple[float, Any, Any, Any]:
    """The sum of log Z, each row's log Z, the query's result, and the extra leaves' flows if they are asked for."""
    circuit, tensor, extras, mask, known, rows, length = problem
    logits = np.ascontiguousarray(tensor.numpy(force=True))
    width, dtype = logits.shape[-1], logits.dtype
    logits = logits.reshape(-1, length, width) if logits.size else np.zeros((1, length, width), dtype)
    log_z, result = np.empty(rows, dtype), _NOTHING[dtype]
    if query != VALUE:
        shape = rows, length, len(circuit.sizes) if query >= MODE else width
        result = np.empty(shape, dtype) if mask is None else np.full(shape, UNKNOWN if query >= MODE else 0, dtype)
    extra_flows = np.zeros((rows, length + 1, circuit.extras), dtype) if flows else _NOTHING[dtype]
    arguments = (
        circuit.sizes,
        circuit.initial,
        circuit.step.code,
        circuit.final.code,
        logits,
        extras.detach().contiguous().numpy() if circuit.extras else _NOTHING[dtype],
        _NO_MASK if mask is None else mask.contiguous().numpy(),
        _NO_KNOWN if known is None else known.contiguous().numpy(),
        log_z,
        result,
        extra_flows,
        query,
        scale,
        int(torch.randint(2**62, ())) if query == SAMPLE else 0,
    )
    work = rows * length * (circuit.terms + 2 * width)
    total = walk(*arguments, 0, rows) if work < 2 * THREAD_WORK else sum(in_threads(walk, arguments, rows, work, LANES))
    return total, log_z, result, extra_flows


def _by_walker(ctx: Any, compute: Callable[[Problem], Any], grads: Any) -> tuple[Tensor | None, ...]:
    """Differentiate the same query on the PyTorch path, which can itself be differentiated."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, so that a given computed from these very logits is not counted twice.
        logits, extras = (tensor.view_as(tensor).requires_grad_() for tensor in ctx.saved_tensors)
        results = compute(ctx.problem._replace(logits=logits, extras=extras))
        total = torch.stack([(result * grad).sum() for result, grad in zip(results, grads, strict=True)]).sum()
        return torch.autograd.grad(total, (logits, extras), create_graph=again, materialize_grads=True)


class _LogPartition(torch.autograd.Function):
    """The kernel finds the gradient in the same call as the value, so backward only has to scale it."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, extras: Tensor, problem: Problem, scale: float | None, seen: list) -> Tensor:
        total, log_z, *ctx.gradients = _run(problem, GRADIENT, scale or 1.0, ctx.needs_input_grad[1])
        ctx.save_for_backward(logits, extras)
        ctx.problem, ctx.scale = problem, scale
        return _reduced(total, log_z, scale, seen)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        problem, scale = ctx.problem, ctx.scale
        if torch.is_grad_enabled():
            return *_by_walker(ctx, lambda again: walker.log_partition(again, scale)[:1], [grad]), None, None, None
        logits, extras = problem.logits, problem.extras
        # The arrays are handed over and not copied, so a second backward pass computes them again.
        if ctx.gradients is None:
            logits, extras = ctx.saved_tensors  # refuses if they have been changed in place
            ctx.gradients = _run(problem, GRADIENT, scale or 1.0, ctx.needs_input_grad[1])[2:]
        (gradient, flows), ctx.gradients = ctx.gradients, None
        if scale is None or grad.item() != 1:
            factor = grad.numpy().reshape(-1, 1, 1)
            gradient *= factor
            flows = flows * factor if flows.size else flows
        if gradient.size != logits.numel():
            gradient = gradient.reshape(-1, logits.numel()).sum(0)
        by_extras = None
        if flows.size:
            by_extras = torch.from_numpy(flows)
            by_extras = by_extras.unflatten(0, (-1, len(extras))).sum(0).sum_to_size(extras.shape)
        return torch.from_numpy(gradient.reshape(logits.shape)), by_extras, None, None, None


# Function.apply first prepares for torch.func, which never gets here, at a tenth of a small call's cost.
_apply_log_partition = super(torch.autograd.Function, _LogPartition).apply


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, extras: Tensor, problem: Problem, flows: bool, seen: list) -> Any:
        total, log_z, marginals, extra_flows = _run(problem, MARGINALS, flows=flows)
        ctx.save_for_backward(logits, extras)
        ctx.problem, ctx.flows = problem, flows
        seen.append(_suspect(total, log_z))
        return torch.from_numpy(marginals.reshape(logits.shape)), torch.from_numpy(extra_flows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        wanted = 1 + ctx.flows
        return *_by_walker(ctx, lambda again: walker.marginals(again)[:wanted], grads[:wanted]), None, None, None


def _suspect(total: float, log_z: np.ndarray) -> Tensor | None:
    return None if math.isfinite(total) else torch.from_numpy(log_z.copy())


def _reduced(total: float, log_z: np.ndarray, scale: float | None, seen: list) -> Tensor:
    seen.append(_suspect(total, log_z))
    return torch.from_numpy(log_z if scale is None else np.array(total * scale + 0.0, log_z.dtype))


def log_partition(problem: Problem, scale: float | None = None) -> tuple[Tensor, Tensor | None]:
    """log Z for each row, or `scale` times their sum. Every query also gives log Z when some row's is not finite."""
    seen: list[Tensor | None] = []
    if (problem.logits.requires_grad or problem.extras.requires_grad) and torch.is_grad_enabled():
        return _apply_log_partition(problem.logits, problem.extras, problem, scale, seen), seen[0]
    return _reduced(*_run(problem, VALUE)[:2], scale, seen), seen[0]


def marginals(problem: Problem, flows: bool = False) -> tuple[Tensor, Tensor, Tensor | None]:
    """The outputs' marginals, shaped like the logits, and with `flows` how often each extra leaf is used."""
    seen: list[Tensor | None] = []
    columns, extra_flows = _Marginals.apply(problem.logits, problem.extras, problem, flows, seen)
    return columns, extra_flows, seen[0]


def assignment(problem: Problem, sample: bool) -> tuple[Tensor, Tensor | None]:
    """The mode or a sample of each row, [rows, length, outputs]."""
    total, log_z, result, _ = _run(problem, SAMPLE if sample else MODE)
    return torch.from_numpy(result).long(), _suspect(total, log_z)
