"""Handing a batch's tensors to the kernel, over several threads if it is large."""

from collections.abc import Callable
from functools import cache
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.backends.cpu.bytecode import GRADIENT, LANES, SAMPLE, VALUE
from logicnet.backends.cpu.encoder import bytecode_of
from logicnet.backends.cpu.threads import THREAD_WORK, in_threads
from logicnet.compiler.circuit import Circuit
from logicnet.tensors.masked_logits import EXTREME, has_extreme

# Rows are walked one at a time if they are fewer than FEW_ROWS and a workspace for LANES of them would pass
# NARROW_BYTES, or however many they are if it would pass MOST_BYTES.
FEW_ROWS = 4
NARROW_BYTES = 2**23
MOST_BYTES = 2**30
# From here on NumPy allocates the workspace. Unlike Numba it asks for huge pages, which are far quicker to touch.
HUGE_BYTES = 2**25
# Below this work for one row, no workspace comes near those sizes.
LARGE_ROW = 20_000
_NO_OPTIONAL_ARRAYS: tuple[int, ...] = (0,) * 9


@cache
def _compiled(dtype: torch.dtype, directed: bool, narrow: bool) -> Callable[..., tuple[float, float]]:
    """The kernel. Numba takes half a second to load, so that waits until here."""
    from logicnet.backends.cpu import kernel

    return kernel.compiled(dtype is torch.float64, directed, narrow)


def work(circuit: Circuit, positions: int) -> int:
    """What a walk over this many positions, counted through all rows, costs in the unit of THREAD_WORK."""
    return positions * (circuit.terms + 4 * circuit.width) // 2


def address(tensor: Tensor | None) -> int:
    """How the kernel is told of a contiguous tensor, or of none."""
    return 0 if tensor is None else tensor.data_ptr()


def run_kernel(
    inputs: CircuitInputs,
    query: int,
    result: Tensor | None = None,
    flows: Tensor | None = None,
    scale: float = 1.0,
    loss: Tensor | None = None,
    log_z: Tensor | None = None,
    direction: tuple[int, int] | None = None,
) -> Tensor | None:
    """Answer a query, into those of the contiguous tensors that are given. They have the type of the logits.

    Args:
        inputs: The batch.
        query: One of VALUE, GRADIENT, MARGINALS, MODE and SAMPLE.
        result: For the gradient or the marginals, [rows, length, width]; for assignments, [rows, length, outputs].
        flows: The same for the extra leaves, [rows, length + 1, leaves].
        scale: Multiplies the gradient and `loss`.
        loss: For the sum of log Z.
        log_z: For each row's, [rows].
        direction: The addresses of tensors like `result` and `flows`. MARGINALS then gives derivatives along them.

    Returns:
        The second half of an `Answer`.
    """
    circuit, logits, extras, mask, known, rows, length = inputs
    # The kernel gets bare addresses, so each tensor that is made here keeps its name until the kernel is done.
    logits = logits.contiguous()
    dtype = logits.dtype
    optional = _NO_OPTIONAL_ARRAYS
    if circuit.extras or mask is not None or known is not None or query == SAMPLE:
        if extras.dtype is not dtype:
            extras = extras.to(dtype)
        extras = extras.contiguous()
        extra_rows, extra_length, _ = extras.shape
        mask_rows = known_rows = seed = 0
        if mask is not None:
            mask = mask.contiguous()
            mask_rows = mask.shape[0]
        if known is not None:
            known = known.to(dtype).contiguous()
            known_rows = known.shape[0]
        if query == SAMPLE:
            seed = int(torch.randint(2**62, ()))
        optional = (
            extras.data_ptr(),
            extra_rows,
            extra_length,
            address(flows),
            address(mask),
            mask_rows,
            address(known),
            known_rows,
            seed,
        )
    code = bytecode_of(circuit, query > GRADIENT or known is not None)
    row_work = work(circuit, length)
    small = row_work < LARGE_ROW and (rows * row_work < 2 * THREAD_WORK or torch.get_num_threads() == 1)
    arguments = (
        scale,
        code.data_ptr(),
        query,
        length,
        logits.data_ptr(),
        logits.numel() // (length * circuit.width or 1),
        loss.data_ptr() if small and loss is not None else 0,
        0 if log_z is None else log_z.data_ptr(),
        0 if result is None else result.data_ptr(),
        optional,
        direction,
    )
    if small:
        total, lowest = _compiled(dtype, direction is not None, False)(*arguments, None, 0, 0, rows)
    else:
        total, lowest = _run_large(inputs, code, query, direction is not None, arguments)
        if loss is not None:
            loss.fill_(total * scale + 0.0)  # adding zero turns -0.0 into 0.0

    if isfinite(total) and (lowest > -EXTREME or not has_extreme(logits)):
        return None
    if log_z is None:
        return run_kernel(inputs, VALUE if query <= GRADIENT else query, log_z=logits.new_empty(rows))
    return log_z.detach()


def _run_large(
    inputs: CircuitInputs, code: Tensor, query: int, directed: bool, arguments: tuple[Any, ...]
) -> tuple[float, float]:
    """Choose the number of lanes, and give each thread a span of rows and a workspace."""
    dtype = inputs.logits.dtype
    row_work = work(inputs.circuit, inputs.length)
    lanes = LANES
    size = 0
    if row_work >= LARGE_ROW:
        from logicnet.backends.cpu.kernel import workspace_bytes

        needs = (code.data_ptr(), query, inputs.length, directed, inputs.known is not None)
        size = workspace_bytes(*needs, LANES, dtype.itemsize)
        if size > MOST_BYTES or (size > NARROW_BYTES and inputs.rows < FEW_ROWS):
            lanes = 1
            size = workspace_bytes(*needs, lanes, dtype.itemsize)
    walk = _compiled(dtype, directed, lanes == 1)
    narrow = True if lanes == 1 else None  # the kernel tells them apart by their types

    def walk_span(start: int, stop: int) -> tuple[float, float]:
        if size < HUGE_BYTES:
            return walk(*arguments, narrow, 0, start, stop)
        memory = np.empty(size, np.uint8)
        return walk(*arguments, narrow, memory.ctypes.data, start, stop)

    spans = in_threads(walk_span, (), inputs.rows, inputs.rows * row_work, lanes)
    return sum(total for total, _ in spans), min(lowest for _, lowest in spans)
