"""The kernel's two queries on tensors. Each gives None where the circuit has to answer instead."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import direct_apply, kernel_may_read
from logicnet.backends.cpu.bytecode import LANES
from logicnet.backends.cpu.threads import in_threads
from logicnet.crf.likelihood import losses_and_gradients
from logicnet.crf.trellis import Trellis
from logicnet.crf.viterbi import best_paths
from logicnet.crf.workspace import ChainArrays, workspace_bytes
from logicnet.tensors.batch import Batch
from logicnet.tensors.plain import UNKNOWN

MOST_BYTES = 2**31  # past it the circuit's kernel takes over, which can walk one row at a time
THREADED_BYTES = 2**28  # each thread needs a workspace, so past this there is only one
KEPT_BYTES = 2**25  # for one thread, between calls
ARCS_PER_MULTIPLICATION = 8  # in the time that `in_threads` allows for one, since the lanes work together
# The loss by the circuit, from the logits, the transitions, the start transitions and the end transitions.
CircuitLoss = Callable[..., Tensor]
_kept = threading.local()


class _Gradients(NamedTuple):
    losses: np.ndarray
    by_logits: np.ndarray
    by_table: np.ndarray


class ChainCall:
    """One batch on the CPU, as the kernels read it.

    Args:
        trellis: What is walked.
        batch: The checked arguments.
        parameters: The transitions, the start transitions and the end transitions.

    Attributes:
        possible: Whether the kernel can serve this batch. If not, nothing else may be used.
    """

    def __init__(self, trellis: Trellis, batch: Batch, parameters: Sequence[Tensor]) -> None:
        self._trellis = trellis
        self._batch = batch
        self._tensors = [batch.logits, *(scores.cpu() for scores in parameters)]
        costs = trellis.costs(batch)
        self._bytes = workspace_bytes(batch.length, trellis.tags, trellis.columns, len(trellis.node_tag))
        learns_costs = costs.requires_grad and torch.is_grad_enabled()
        self.possible = kernel_may_read(costs, *self._tensors) and not learns_costs and self._bytes <= MOST_BYTES
        if not self.possible:
            return
        logits, transitions, start, end = map(_array, self._tensors)
        table = np.zeros((trellis.tags + 1, trellis.tags + 1))
        table[:-1, :-1] = transitions.T
        table[:-1, -1] = start
        table[-1, :-1] = end
        mask = np.ones((batch.rows, batch.length), bool)
        if batch.mask is not None:
            mask[:] = batch.mask.numpy()
        logits = np.ascontiguousarray(logits).reshape(batch.rows, batch.length, trellis.tags)
        self._arrays = ChainArrays(logits, mask, _array(costs).astype(np.float64, order="C"), table)

    def best_paths(self) -> Tensor | None:
        """The best tags, [*batch, time]."""
        batch = self._batch
        paths = np.full((batch.rows, batch.length), UNKNOWN, np.int64)

        def walk(start: int, stop: int) -> bool:
            return best_paths(self._trellis.fans, self._arrays, paths, _workspace(self._bytes), start, stop)

        if not all(self._in_threads(walk)):
            return None
        return torch.from_numpy(paths.reshape(batch.grid))

    def loss(self, targets: Tensor, scale: float | None, by_circuit: CircuitLoss) -> Tensor | None:
        """Each row's loss [*batch], or `scale` times their sum.

        Args:
            targets: From `read_assignment`.
            scale: None for a loss by row.
            by_circuit: The same result, for higher derivatives.
        """
        batch = self._batch
        self._targets = targets.numpy().reshape(batch.rows, batch.length).copy()
        self._scale = scale
        self._by_circuit = by_circuit
        self._found = self._gradients(np.full(batch.rows, scale or 0.0))
        if self._found is None:
            return None
        self._losses = self._found.losses
        return _apply_loss(self, *self._tensors)

    def _gradients(self, row_weights: np.ndarray) -> _Gradients | None:
        arrays = self._arrays
        losses = np.empty(len(row_weights))
        by_logits = np.zeros_like(arrays.logits)

        def walk(start: int, stop: int) -> np.ndarray | None:
            by_table = np.zeros(arrays.table.shape)
            results = losses, by_logits, by_table, _workspace(self._bytes)
            if losses_and_gradients(self._trellis.fans, arrays, self._targets, row_weights, *results, start, stop):
                return by_table
            return None

        by_span = self._in_threads(walk)
        if any(by_table is None for by_table in by_span):
            return None
        return _Gradients(losses, by_logits, sum(by_span[1:], by_span[0]))

    def _in_threads(self, walk: Callable[[int, int], Any]) -> list[Any]:
        batch = self._batch
        if self._bytes > THREADED_BYTES:
            return [walk(0, batch.rows)]
        work = batch.rows * batch.length * len(self._trellis.source) // ARCS_PER_MULTIPLICATION
        return in_threads(walk, (), batch.rows, work, LANES)

    def value(self) -> Tensor:
        """What `loss` found."""
        losses = self._losses
        result = losses.reshape(self._batch.shape) if self._scale is None else losses.sum() * self._scale
        return torch.from_numpy(np.array(result, self._arrays.logits.dtype))

    def first_derivatives(self, grad: Tensor) -> list[Tensor]:
        """Of `value` times `grad`, by the logits and the parameters. Autograd casts them to their types."""
        # The arrays are handed over and not copied, so a second backward pass computes them again.
        found = self._found
        self._found = None
        if self._scale is None:  # the table's gradient is a sum over the rows, so it had to wait for their weights
            found = self._gradients(grad.numpy().astype(np.float64).flatten())
        elif found is None or grad.item() != 1:
            found = self._rescaled(found, grad.item())
        assert found is not None
        table = found.by_table
        by_parameters = [piece.copy() for piece in (table[:-1, :-1].T, table[:-1, -1], table[-1, :-1])]
        return list(map(torch.from_numpy, [found.by_logits.reshape(self._tensors[0].shape), *by_parameters]))

    def _rescaled(self, found: _Gradients | None, factor: float) -> _Gradients | None:
        if found is None:
            return self._gradients(np.full(self._batch.rows, self._scale) * factor)
        for gradient in found.by_logits, found.by_table:
            torch.from_numpy(gradient).mul_(factor)  # NumPy would warn where a loss scaler probes for overflow
        return found

    def derivatives_by_circuit(self, tensors: Sequence[Tensor], grad: Tensor) -> Sequence[Tensor]:
        """The same, in a way that can be differentiated again."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Fresh views, so that logits computed from these very transitions are not counted twice.
            views = [tensor.view_as(tensor).requires_grad_() for tensor in tensors]
            loss = self._by_circuit(*views)
        return torch.autograd.grad(loss, views, grad.to(loss.dtype), create_graph=create_graph, materialize_grads=True)


def _workspace(size: int) -> np.ndarray:
    """Memory for this thread's next call. Touching fresh pages would take as long as the kernel does."""
    memory = getattr(_kept, "memory", None)
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
        if size <= KEPT_BYTES:
            _kept.memory = memory
    return memory


def _array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype.itemsize < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    return tensor.numpy(force=True)


class _KernelChainLoss(torch.autograd.Function):
    """Joins a loss that the kernel has found to the logits and the parameters."""

    @staticmethod
    def forward(ctx: Any, call: ChainCall, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.call = call
        return call.value()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        tensors = ctx.saved_tensors  # autograd refuses here if they have been changed in place
        if torch.is_grad_enabled() or not kernel_may_read(grad):
            return None, *ctx.call.derivatives_by_circuit(tensors, grad)
        return None, *ctx.call.first_derivatives(grad.detach())


_apply_loss = direct_apply(_KernelChainLoss)
