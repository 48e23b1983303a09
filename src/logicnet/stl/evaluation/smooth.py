"""Smooth robustness: the arithmetic-geometric mean (AGM) and log-sum-exp.

Each is written once, over `Conjunctions`: the inputs of many, which can be summed. An input of +inf stands
for one that is absent, such as a sample past the end, and takes no part in any sum.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from logicnet.stl.evaluation import arrays
from logicnet.stl.evaluation.arrays import by_blocks, padded, run_kernel, running_minimum, unfolded, window_shape
from logicnet.stl.evaluation.exact import ExactSemantics

Map = Callable[[Tensor], Tensor]
CHUNK = 2**22  # window entries held at a time
EXP_RANGE = 600.0  # exp(-600) is still a normal float64


@dataclass(frozen=True)
class Conjunctions:
    """`least` is each conjunction's exact value. `total(f)` sums f(input) over each; `log_total(f)` sums exp(f)."""

    least: Tensor
    total: Callable[[Map], Tensor]
    log_total: Callable[[Map], Tensor]


def _finite(values: Tensor) -> Tensor:
    """Zero in place of infinities. A sum is the quickest way to learn that there are none."""
    if values.sum().isfinite():
        return values
    return values.masked_fill(values.isinf(), 0.0)


def _floor(values: Tensor) -> float:
    """A log-weight that counts for nothing, yet is finite: the gradient of a log-sum of -inf alone is NaN."""
    return torch.finfo(values.dtype).min / 4


def last_axis(values: Tensor, weights: Tensor | None = None) -> Conjunctions:
    """Conjunctions along the last axis. An input of weight zero is absent, and so stays out of the sign test."""
    if weights is None:
        return Conjunctions(values.detach().amin(-1), lambda f: f(values).sum(-1), lambda f: f(values).logsumexp(-1))
    kept = values.masked_fill(weights == 0, math.inf)
    return Conjunctions(
        kept.detach().amin(-1),
        lambda f: (f(kept) * weights).sum(-1),
        lambda f: (f(kept) + weights.masked_fill(weights == 0, 1.0).log()).logsumexp(-1),
    )


class _WindowSum(torch.autograd.Function):
    """Its gradient is the same sum with the window mirrored."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, start: int, width: int, steps: int) -> Tensor:
        ctx.mirrored = (1 - start - width, width, values.shape[-1])
        return run_kernel("window_sum", values, start, width, steps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _WindowSum.apply(gradient, *ctx.mirrored), None, None, None


def _by_one_shift(f: Map, traces: Sequence[Tensor], add_up: Callable[..., Tensor]) -> Tensor | None:
    """log add_up(exp f(trace), ...) in float64, or None if f's range is too wide or the device may lack that type.

    One shift serves a whole row, which spares an exp and a log at every step of the scans.
    """
    if not traces[0].is_cpu:
        return None
    values = torch.stack(list(traces)).double()
    terms = f(values)
    top = terms.detach().amax((0, -1), keepdim=True)
    bottom = terms.detach().masked_fill(values.isinf(), math.inf).amin((0, -1), keepdim=True)
    if not (top - bottom < EXP_RANGE).all():
        return None
    sums = add_up(*(terms - top).exp()).clamp(min=math.exp(-2 - EXP_RANGE))
    shift = top[0, ..., 0]
    while shift.ndim < sums.ndim:
        shift = shift.unsqueeze(-1)
    return sums.log() + shift


def _sliding(values: Tensor, start: int, width: int, steps: int) -> Conjunctions:
    def add_up(terms: Tensor) -> Tensor:
        if arrays.on_kernel(terms):
            return _WindowSum.apply(terms, start, width, steps)
        return by_blocks(terms[..., start:], width, steps, 0.0, lambda x: x.cumsum(-1), torch.add)

    def by_logs(f: Map) -> Tensor:
        terms = f(values.double() if values.is_cpu else values)[..., start:]
        return by_blocks(terms, width, steps, _floor(terms), lambda x: x.logcumsumexp(-1), torch.logaddexp)

    def log_total(f: Map) -> Tensor:
        logs = _by_one_shift(f, [values], add_up)
        if logs is None:
            logs = by_logs(f)
        return logs.to(values.dtype)

    least = ExactSemantics().always(values.detach(), start, start + width - 1, steps)
    return Conjunctions(least, lambda f: add_up(f(values)), log_total)


def _prefixes(p: Tensor, q: Tensor, width: int, steps: int) -> Conjunctions:
    """For each time t and offset j < width, the conjunction of q(t + j) and of p over `[t, t + j)`."""

    def fold(p: Tensor, q: Tensor, fill: float, scan: Map, join: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        before = padded(scan(unfolded(p, 0, width, steps, fill))[..., :-1], 1, 0, fill)
        return join(before, unfolded(q, 0, width, steps, fill))

    def add_up(p: Tensor, q: Tensor) -> Tensor:
        return fold(p, q, 0.0, lambda x: x.cumsum(-1), torch.add)

    def log_total(f: Map) -> Tensor:
        logs = _by_one_shift(f, [p, q], add_up)
        if logs is not None:
            return logs.to(p.dtype)
        return fold(f(p), f(q), _floor(p), lambda x: x.logcumsumexp(-1), torch.logaddexp)

    # Past the end q never comes, whatever p did.
    past_end = unfolded(torch.zeros(p.shape[-1], dtype=torch.bool, device=p.device), 0, width, steps, True)
    least = fold(p.detach(), q.detach(), math.inf, running_minimum, torch.minimum).masked_fill(past_end, -math.inf)
    return Conjunctions(least, lambda f: add_up(f(p), f(q)), log_total)


def in_chunks(window: Callable[..., Tensor], traces: Sequence[Tensor], reach: int, steps: int) -> Tensor:
    """Run `window(*traces, steps)`, which unfolds `reach` samples a step, in pieces of bounded memory.

    When there are several pieces, the backward pass computes each again, so none has to be kept.
    """
    size = max(CHUNK // max(traces[0][..., :1].numel() * reach, 1), 1)
    if size >= steps:
        return window(*traces, steps)
    from torch.utils.checkpoint import checkpoint

    pieces = []
    for first in range(0, steps, size):
        parts = [trace[..., first : first + size + reach] for trace in traces]
        pieces.append(checkpoint(window, *parts, min(size, steps - first), use_reentrant=False))
    return torch.cat(pieces, -1)


class SmoothSemantics(ExactSemantics):
    """Operators whose conjunction is `reduce`. Until follows its definition, at a cost of O(time x window)."""

    def reduce(self, group: Conjunctions) -> Tensor:
        """Each conjunction's smooth value."""
        raise NotImplementedError

    def meet(self, operands: Sequence[Tensor]) -> Tensor:
        stack = torch.stack(list(operands))
        least = stack.detach().amin(0)
        return self.reduce(Conjunctions(least, lambda f: f(stack).sum(0), lambda f: f(stack).logsumexp(0)))

    def weighted(self, values: Tensor, weights: Tensor) -> Tensor:
        return self.reduce(last_axis(values, weights))

    def _sliding(self, values: Tensor, start: int, width: int, steps: int) -> Tensor:
        return self.reduce(_sliding(values, start, width, steps))

    def until(self, p: Tensor, q: Tensor, start: int, end: float, steps: int) -> Tensor:
        width, filled = window_shape(p.shape[-1], start, end, steps)

        def window(p: Tensor, q: Tensor, steps: int) -> Tensor:
            chances = self.reduce(_prefixes(p, q, start + width, steps))[..., start:]
            return -self.reduce(last_axis(-chances))

        best = in_chunks(window, (p, q), start + width, filled) if filled else q[..., :0]
        return padded(best, 0, steps - filled, -math.inf)


class AGM(SmoothSemantics):
    """The geometric mean of 1 + r, less 1, when every r is positive; else the arithmetic mean of min(r, 0).

    It has the sign of the exact value, and jumps where an input crosses zero.
    """

    def reduce(self, group: Conjunctions) -> Tensor:
        least = group.least
        tiny = torch.finfo(least.dtype).tiny
        count = group.total(lambda r: (r < math.inf).to(r.dtype))
        count = count.masked_fill(count == 0, 1.0)
        holds = least > 0
        gains = group.total(lambda r: _finite(r).relu().log1p())
        losses = group.total(lambda r: _finite(r).clamp(max=0))
        mean = torch.where(holds, gains, losses) / count
        # The smallest float on the side of the exact value keeps the sign where a mean underflows.
        return _keep_infinite(torch.where(holds, mean.expm1(), mean) + tiny * least.sign(), least)


@dataclass(frozen=True)
class LogSumExp(SmoothSemantics):
    """-T log sum exp(-r / T): at most T log(inputs) below the exact value, so it can have the other sign."""

    temperature: float

    def reduce(self, group: Conjunctions) -> Tensor:
        def exponent(r: Tensor) -> Tensor:
            finite = _finite(r)
            scaled = finite / -self.temperature
            if finite is r:
                return scaled
            return scaled.masked_fill(r.isinf(), _floor(r))

        return _keep_infinite(group.log_total(exponent) * -self.temperature, group.least)


def _keep_infinite(values: Tensor, least: Tensor) -> Tensor:
    if least.sum().isfinite():
        return values
    return torch.where(least.isinf(), least, values)
