"""Exact robustness, for arrays and tensors alike.

A minimum selects one of its inputs. So the kernels only find positions, and `gather` fetches the values and brings
the gradient with it. Tensors that Numba cannot read, and arrays too small to repay loading it, take a path of
plain array operations, which gives the same values.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a tensor, with time as its last axis
SMALL = 2**18


def library(values: Array) -> ModuleType:
    """NumPy or torch, whichever made `values`."""
    if isinstance(values, np.ndarray | np.generic):
        return np
    import torch

    return torch


def on_kernel(values: Array) -> bool:
    """Whether Numba should do the work."""
    xp = library(values)
    if xp is np:
        return values.size > SMALL
    return values.is_cpu and not xp._C._functorch.is_functorch_wrapped_tensor(values)  # torch.func hides the storage


def run_kernel(kernel: str, values: Array, *arguments: int) -> Array:
    """Call a `[rows, time]` kernel on values with any leading axes. No gradient passes through."""
    from logicnet.stl import kernels

    xp = library(values)
    rows = np.ascontiguousarray(values if xp is np else values.numpy(force=True)).reshape(-1, values.shape[-1])
    result = getattr(kernels, kernel)(rows, *arguments)
    return xp.asarray(result.reshape(*values.shape[:-1], result.shape[-1]))


def padded(values: Array, before: int, after: int, fill: float) -> Array:
    """The values with `fill` added at the ends of the time axis."""
    if not before and not after:
        return values
    xp = library(values)
    ends = [xp.full((*values.shape[:-1], n), fill, dtype=values.dtype, device=values.device) for n in (before, after)]
    return xp.concatenate([ends[0], values, ends[1]], -1)


def window_shape(time: int, start: int, end: float, steps: int) -> tuple[int, int]:
    """The widest window once cut at the signal's end, and how many of the first `steps` windows are not empty."""
    return int(min(end, time - 1)) - start + 1, max(min(steps, time - start), 0)


def by_blocks(values: Array, width: int, steps: int, fill: float, scan: Callable, join: Callable) -> Array:
    """The sliding kernels in array operations: `scan` accumulates along the last axis, and `join` merges parts."""
    xp, batch, count = library(values), values.shape[:-1], -(-steps // width) + 1
    values = values[..., : count * width]
    blocks = padded(values, 0, count * width - values.shape[-1], fill).reshape(*batch, count, width)
    tails = xp.flip(scan(xp.flip(blocks[..., :-1, :], (-1,))), (-1,))
    heads = padded(scan(blocks[..., 1:, :])[..., :-1], 1, 0, fill)
    return join(tails, heads).reshape(*batch, (count - 1) * width)[..., :steps]


def unfolded(values: Array, start: int, width: int, steps: int, fill: float) -> Array:
    """A view `[..., steps, width]` of every window, with `fill` past the end."""
    part = values[..., start : start + steps + width - 1]
    part = padded(part, 0, steps + width - 1 - part.shape[-1], fill)
    return part.unfold(-1, width, 1)


def running_minimum(values: Array) -> Array:
    return np.minimum.accumulate(values, -1) if library(values) is np else values.cummin(-1).values


def take(values: Array, sources: Array) -> Array:
    """The values at the given times."""
    return np.take_along_axis(values, sources, -1) if library(values) is np else values.gather(-1, sources)


class Exact:
    """The minimum and what is built from it. Callers get maxima by negation, and the past by reversing time."""

    def meet(self, operands: Sequence[Array]) -> Array:
        """The conjunction of traces of one shape."""
        return reduce(library(operands[0]).minimum, operands)

    def weighted(self, values: Array, weights: Array) -> Array:
        """The conjunction along the last axis: the least `weight * value`, where a zero weight drops its input."""
        xp = library(values)
        infinite = xp.isinf(values)
        scaled = xp.where(infinite, values, weights * values.masked_fill(infinite, 0.0))
        return scaled.masked_fill(weights == 0, math.inf).amin(-1)

    def always(self, values: Array, start: int, end: float, steps: int) -> Array:
        """The conjunction over `[t + start, t + end]` for each t < steps; +inf where that lies past the end."""
        width, filled = window_shape(values.shape[-1], start, end, steps)
        if not filled or width == 1:
            least = values[..., start : start + filled]
        else:
            least = self._sliding(values, start, width, filled)
        return padded(least, 0, steps - filled, math.inf)

    def _sliding(self, values: Array, start: int, width: int, steps: int) -> Array:
        if on_kernel(values):
            return take(values, run_kernel("window_argmin", values, start, width, steps))
        return by_blocks(values[..., start:], width, steps, math.inf, running_minimum, library(values).minimum)

    def until(self, p: Array, q: Array, start: int, end: float, steps: int) -> Array:
        """`p until[start, end] q` for each t < steps.

        It holds when p lasts to the interval's start, q comes within the interval, and the unbounded until holds
        from the start on. Each of the three is O(time).
        """
        later = _unbounded_until(p, q)[..., start : start + steps]
        parts = [padded(later, 0, steps - later.shape[-1], -math.inf)]
        if end < p.shape[-1] - 1:
            parts.append(-self.always(-q, start, end, steps))
        if start:
            parts.append(self.always(p, 0, start - 1, steps))
        return self.meet(parts)


def _unbounded_until(p: Array, q: Array) -> Array:
    xp = library(p)
    if on_kernel(p):
        both = xp.concatenate([p, q], -1)
        return take(both, run_kernel("until_sources", both))
    # The step y -> max(q, min(p, y)) composes into a step of the same form, so doubling takes log(time) passes.
    for shift in (2**i for i in range((p.shape[-1] - 1).bit_length())):
        q = xp.maximum(q, xp.minimum(p, padded(q[..., shift:], 0, shift, -math.inf)))
        p = xp.minimum(p, padded(p[..., shift:], 0, shift, math.inf))
    return q
