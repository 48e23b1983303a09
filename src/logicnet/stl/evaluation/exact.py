"""Exact robustness on evenly spaced samples, for arrays and tensors alike.

A minimum selects one of its inputs. So the kernels only find positions, and `gather` fetches the values and brings
the gradient with it. Tensors that Numba cannot read, and arrays too small to repay loading it, take a path of
plain array operations, which gives the same values.
"""

import math
from collections.abc import Sequence
from functools import reduce

from logicnet.stl.evaluation import arrays
from logicnet.stl.evaluation.arrays import (
    Array,
    by_blocks,
    library,
    padded,
    run_kernel,
    running_minimum,
    take,
    window_shape,
)


class ExactSemantics:
    """The minimum and what is built from it. Callers get maxima by negation, and the past by reversing time."""

    def meet(self, operands: Sequence[Array]) -> Array:
        """The conjunction of traces of one shape."""
        return reduce(library(operands[0]).minimum, operands)

    def weighted(self, values: Array, weights: Array) -> Array:
        """The conjunction along the last axis: the least `weight * value`, where a zero weight drops its input."""
        xp = library(values)
        infinite = xp.isinf(values)
        scaled = xp.where(infinite, values, weights * xp.where(infinite, 0.0, values))
        return xp.amin(xp.where(weights == 0, math.inf, scaled), -1)

    def always(self, values: Array, start: int, end: float, steps: int) -> Array:
        """The conjunction over `[t + start, t + end]` for each t < steps; +inf where that lies past the end."""
        width, filled = window_shape(values.shape[-1], start, end, steps)
        if not filled or width == 1:
            least = values[..., start : start + filled]
        else:
            least = self._sliding(values, start, width, filled)
        return padded(least, 0, steps - filled, math.inf)

    def _sliding(self, values: Array, start: int, width: int, steps: int) -> Array:
        if arrays.on_kernel(values):
            return take(values, run_kernel("window_argmin", values, start, width, steps))
        return by_blocks(values[..., start:], width, steps, math.inf, running_minimum, library(values).minimum)

    def until(self, p: Array, q: Array, start: int, end: float, steps: int) -> Array:
        """`p until[start, end] q` for each t < steps.

        It holds when p lasts to the interval's start, q comes within the interval, and the unbounded until holds
        from the start on. Each of the three is O(time).
        """
        later = unbounded_until(p, q)[..., start : start + steps]
        parts = [padded(later, 0, steps - later.shape[-1], -math.inf)]
        if end < p.shape[-1] - 1:
            parts.append(-self.always(-q, start, end, steps))
        if start:
            parts.append(self.always(p, 0, start - 1, steps))
        return self.meet(parts)


def unbounded_until(p: Array, q: Array) -> Array:
    """`p until q` at every time."""
    xp = library(p)
    if arrays.on_kernel(p):
        both = xp.concatenate([p, q], -1)
        return take(both, run_kernel("until_sources", both))
    # The step y -> max(q, min(p, y)) composes into a step of the same form, so doubling takes log(time) passes.
    shift = 1
    while shift < p.shape[-1]:
        q = xp.maximum(q, xp.minimum(p, padded(q[..., shift:], 0, shift, -math.inf)))
        p = xp.minimum(p, padded(p[..., shift:], 0, shift, math.inf))
        shift *= 2
    return q
