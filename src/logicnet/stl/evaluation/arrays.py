"""Operations along the time axis that serve NumPy arrays and tensors alike."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from logicnet._compat import kernel_may_read, to_list

Array = Any  # a NumPy array or a tensor, with time as its last axis
SMALL = 2**18  # NumPy is done with this many samples before Numba has loaded


def library(values: Array) -> ModuleType:
    """NumPy or torch, whichever made `values`."""
    if isinstance(values, np.ndarray | np.generic):
        return np
    import torch

    return torch


def on_kernel(values: Array) -> bool:
    """Whether Numba should do the work."""
    if isinstance(values, np.ndarray):
        return values.size > SMALL
    return kernel_may_read(values)


def as_numpy(values: Array) -> np.ndarray:
    """The values as an array in main memory, with no gradient."""
    if library(values) is np:
        return values
    if kernel_may_read(values):
        return values.numpy(force=True)
    return np.array(to_list(values))


def detached(values: Array) -> Array:
    """The values with no gradient."""
    if library(values) is np:
        return values
    return values.detach()


def run_kernel(name: str, values: Array, *arguments: int) -> Array:
    """Call a `[rows, time]` kernel on values with any leading axes. No gradient passes through."""
    from logicnet.stl.evaluation import kernels

    xp = library(values)
    memory = values if xp is np else values.numpy(force=True)
    rows = np.ascontiguousarray(memory).reshape(-1, values.shape[-1])
    result = getattr(kernels, name)(rows, *arguments)
    return xp.asarray(result.reshape(*values.shape[:-1], result.shape[-1]))


def padded(values: Array, before: int, after: int, fill: float) -> Array:
    """The values with `fill` added at the ends of the time axis."""
    if not before and not after:
        return values
    xp = library(values)
    head = xp.full((*values.shape[:-1], before), fill, dtype=values.dtype, device=values.device)
    tail = xp.full((*values.shape[:-1], after), fill, dtype=values.dtype, device=values.device)
    return xp.concatenate([head, values, tail], -1)


def reversed_in_time(values: Array) -> Array:
    """The values from last to first."""
    return library(values).flip(values, (-1,))


def window_shape(time: int, start: int, end: float, steps: int) -> tuple[int, int]:
    """The widest window once cut at the signal's end, and how many of the first `steps` windows are not empty."""
    width = int(min(end, time - 1)) - start + 1
    filled = max(min(steps, time - start), 0)
    return width, filled


def by_blocks(values: Array, width: int, steps: int, fill: float, scan: Callable, join: Callable) -> Array:
    """The sliding kernels in array operations: `scan` accumulates along the last axis, and `join` merges parts."""
    batch = values.shape[:-1]
    count = -(-steps // width) + 1
    values = values[..., : count * width]
    blocks = padded(values, 0, count * width - values.shape[-1], fill).reshape(*batch, count, width)
    tails = reversed_in_time(scan(reversed_in_time(blocks[..., :-1, :])))
    heads = padded(scan(blocks[..., 1:, :])[..., :-1], 1, 0, fill)
    return join(tails, heads).reshape(*batch, (count - 1) * width)[..., :steps]


def unfolded(values: Array, start: int, width: int, steps: int, fill: float) -> Array:
    """A tensor's view `[..., steps, width]` of every window, with `fill` past the end."""
    part = values[..., start : start + steps + width - 1]
    part = padded(part, 0, steps + width - 1 - part.shape[-1], fill)
    return part.unfold(-1, width, 1)


def running_minimum(values: Array) -> Array:
    """The least value so far."""
    if library(values) is np:
        return np.minimum.accumulate(values, -1)
    return values.cummin(-1).values


def take(values: Array, sources: Array) -> Array:
    """The values at the given times."""
    if library(values) is np:
        return np.take_along_axis(values, sources, -1)
    return values.gather(-1, sources)


def latest(present: Array) -> Array:
    """For each time, the position among the present samples of the latest one; 0 before the first."""
    return (present.cumsum(-1) - 1).clip(0)


def difference(values: Array, lag: int) -> Array:
    """Each sample less the one `lag` samples before it, or less the first where there is none that early."""
    lag = min(lag, values.shape[-1])
    early = values[..., :lag] - values[..., :1]
    late = values[..., lag:] - values[..., : values.shape[-1] - lag]
    return library(values).concatenate([early, late], -1)


def moving_mean(values: Array, width: int) -> Array:
    """The mean of the last `width` samples, or of all so far where there are fewer."""
    xp = library(values)
    time = values.shape[-1]
    width = min(width, time)
    sums = by_blocks(reversed_in_time(values), width, time, 0.0, lambda part: part.cumsum(-1), xp.add)
    counts = xp.arange(1, time + 1, dtype=values.dtype, device=values.device).clip(1, width)
    return reversed_in_time(sums) / counts
