"""Evaluating a formula on signals: checking the input, and walking the tree."""

import math
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from logicnet.errors import InputError, RuleError, did_you_mean, listing
from logicnet.stl.exact import Array, Exact, library, take, unfolded
from logicnet.stl.formula import COMPARISONS, Arithmetic, Bound, Duration, Expression, Formula, check_interval

_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "ln": "log"}
_TRUTH = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!==": operator.ne,
}
_ONE_AWAY = {"next": "always", "s_next": "eventually", "prev": "historically", "s_prev": "once"}
_PAST = ("historically", "once", "since")
_ROUNDING = 1e-6  # a bound in seconds this near to a sample, in periods, includes it


@dataclass(frozen=True)
class Options:
    """The arguments of `Formula.robustness`. With `truth`, a comparison gives +1 or -1 and weights only drop inputs."""

    smooth: str | None = None
    temperature: float = 1.0
    parameters: Mapping[str, Any] = field(default_factory=dict)
    period: float | None = None
    truth: bool = False


def evaluate(*arguments: Any) -> Array:
    """Run `_evaluate` out of sight of torch.compile, which would try to trace Numba itself."""
    compiler_loaded = "torch._dynamo" in sys.modules
    return (sys.modules["torch"].compiler.disable(_evaluate) if compiler_loaded else _evaluate)(*arguments)


def _evaluate(
    formula: Formula, signals: Mapping[str, Any], options: Options, lengths: Any, mask: Any, steps: int | None
) -> Array:
    """The trace of `formula`, in the library, type and device of the signals."""
    values = _chosen(formula, signals, options.parameters)
    tensors = any(map(_is_tensor, (*values.values(), *options.parameters.values())))
    needs_torch = tensors or options.smooth is not None or any(part.weights for part in formula.walk())
    values, restore = _as_tensors(values, tensors) if needs_torch else _as_arrays(values)
    values = _same_shape(values)
    first = next(iter(values.values()))
    xp, time = library(first), first.shape[-1]
    if steps is not None and steps < 1:
        raise InputError(f"steps should be at least 1; got {steps}.")
    steps = min(steps or time, time)
    present = _present(first, lengths, mask)
    valid = order = None
    if mask is not None:
        # Holes close up: the samples that exist move to the front, and their results move back afterwards.
        order = xp.argsort(~present, stable=True)
        values = {name: take(value, order) for name, value in values.items()}
    if present is not None:
        valid = xp.arange(time, device=first.device) < present.sum(-1)[..., None]
        # Padding takes a real sample's value, so that no arithmetic on it can bring NaN into a gradient.
        values = {
            name: xp.where(valid, value, xp.where(valid[..., :1], value[..., :1], 1.0))
            for name, value in values.items()
        }
    for name, value in values.items():
        _refuse_nan(value, f'Signal "{name}" is NaN', "Fill the gap, or leave it out with mask=.", order)
    with np.errstate(all="ignore"):
        trace = _Walk(values, options, valid).trace(formula, steps if order is None else time)
    if order is not None:
        trace = take(trace, xp.argsort(order, -1))[..., :steps]
    return restore(trace if present is None else xp.where(present[..., :steps], trace, 0.0))


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _chosen(formula: Formula, signals: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The signals that the formula reads; or any one, for its shape, when it reads none."""
    if not hasattr(signals, "keys") or not (given := list(signals.keys())):
        raise InputError('signals should map each name to its samples, as in {"x": x}.')
    names = [name for name in formula.signals if name not in parameters]
    for name in names:
        if name not in signals:
            hint = did_you_mean(name, map(str, given))
            raise RuleError(f'The formula mentions "{name}", which is not among the signals: {listing(given)}.{hint}')
    if both := [name for name in formula.signals if name in parameters and name in signals] if parameters else []:
        raise RuleError(f'"{both[0]}" is both a signal and a parameter. Rename one.')
    return {name: signals[name] for name in names or given[:1]}


def _array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f'Signal "{name}" has rows of unequal length. Pad them, and pass lengths=.') from error
    if array.dtype.kind not in "biuf":
        raise InputError(f'Signal "{name}" should hold real numbers; got {array.dtype}.')
    return array if array.dtype in (np.float16, np.float32) else array.astype(np.float64, copy=False)


def _as_arrays(values: dict[str, Any]) -> tuple[dict[str, Array], Callable[[Array], Array]]:
    arrays = {name: _array(name, value) for name, value in values.items()}
    dtype = np.result_type(*arrays.values())
    working = np.float32 if dtype.itemsize <= 4 else np.float64
    return {name: a.astype(working, copy=False) for name, a in arrays.items()}, lambda trace: trace.astype(dtype)


def _as_tensors(values: dict[str, Any], keep: bool) -> tuple[dict[str, Array], Callable[[Array], Array]]:
    """Tensors of one type and device, and the way back. Half precision is computed in float32."""
    import torch

    given = [value for value in values.values() if _is_tensor(value)]
    tensors = {n: v if _is_tensor(v) else torch.from_numpy(_array(n, v).copy()) for n, v in values.items()}
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in given or tensors.values()))
    if dtype.is_complex:
        raise InputError(f"Signals should hold real numbers; got {dtype}.")
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    working, device = torch.promote_types(dtype, torch.float32), given[0].device if given else None

    def restore(trace: Array) -> Array:
        if dtype != working:
            lost = (trace.to(dtype) == 0) * trace.detach().sign() * torch.finfo(dtype).tiny
            trace = (trace + lost).to(dtype)
        return trace if keep else trace.numpy()

    return {name: tensor.to(device, working) for name, tensor in tensors.items()}, restore


def _same_shape(values: dict[str, Array]) -> dict[str, Array]:
    """Broadcast the leading axes. The time axes have to agree."""
    shapes = {tuple(value.shape) for value in values.values()}
    try:
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes))
    except ValueError:
        shape = ()
    if not shape or not shape[-1] or any(other[-1:] != shape[-1:] for other in shapes):
        found = ", ".join(f'"{name}" has shape {tuple(value.shape)}' for name, value in values.items())
        raise InputError(f"Signals should share one shape [..., time], with at least one sample; {found}.")
    return {n: v if v.shape == shape else library(v).broadcast_to(v, shape) for n, v in values.items()}


def _present(like: Array, lengths: Any, mask: Any) -> Array:
    """Which samples exist, shaped like the signals; None when all do."""
    if lengths is None and mask is None:
        return None
    if lengths is not None and mask is not None:
        raise InputError("Give lengths or mask, not both.")
    xp, shape = library(like), tuple(like.shape)
    name, wanted = ("lengths", shape[:-1]) if mask is None else ("mask", shape)
    given = xp.asarray(lengths if mask is None else mask, device=like.device)
    if tuple(given.shape) != wanted:
        raise InputError(f"{name} should have shape {wanted} for signals of shape {shape}; got {tuple(given.shape)}.")
    if mask is not None:
        return given != 0
    if ((given < 0) | (given > shape[-1]) | (given % 1 != 0)).any():
        raise InputError(f"lengths should be whole numbers from 0 to {shape[-1]}, the size of the time axis.")
    return xp.arange(shape[-1], device=like.device) < given[..., None]


def _refuse_nan(values: Array, what: str, advice: str, order: Array = None) -> None:
    xp = library(values)
    values = values if xp is np else values.detach()
    if 0 not in values.shape and xp.isnan(values.max()):
        *item, step = xp.argwhere(xp.isnan(values))[0].tolist()
        step = step if order is None else int(order[(*item, step)])
        raise InputError(f"{what} at sample {step}{f' of batch item {item}' if item else ''}. {advice}")


def sample_bounds(start: Bound, end: Bound, period: float | None) -> tuple[Any, Any]:
    """An interval in samples: those that lie inside it, where its bounds have a unit. Names stay as they are."""
    if not isinstance(start, Duration) and not isinstance(end, Duration):
        return start, end
    if period is None or not period > 0:
        raise RuleError(f"The interval [{start},{end}] has a unit, so it needs the sampling period (or --rate).")
    low = math.ceil(start.seconds / period - _ROUNDING) if isinstance(start, Duration) else start
    high = math.floor(end.seconds / period + _ROUNDING) if isinstance(end, Duration) else end
    if not isinstance(low, str) and not isinstance(high, str) and low > high:
        raise RuleError(f"The interval [{start},{end}] holds no sample, since they are {period:g} s apart.")
    return low, high


class _Walk:
    """One evaluation. `trace(formula, steps)` gives the first `steps` times, and asks its operands for no more."""

    def __init__(self, values: dict[str, Array], options: Options, valid: Array) -> None:
        self.values, self.options, self.valid = values, options, valid
        self.like = next(iter(values.values()))
        self.xp, self.time = library(self.like), self.like.shape[-1]
        self.semantics = _semantics(options)

    def trace(self, formula: Formula, steps: int) -> Array:
        op = formula.op
        if op in COMPARISONS:
            return self._compare(formula, steps)
        if op in ("true", "false"):
            return self.xp.full_like(self.like[..., :steps], math.inf if op == "true" else -math.inf)
        if op in _ONE_AWAY:
            return self._temporal(Formula(_ONE_AWAY[op], formula.operands, (1, 1)), steps)
        if op not in ("not", "and", "or", "implies", "iff", "xor", "rise", "fall"):
            return self._temporal(formula, steps)
        meet, parts = self.semantics.meet, [self.trace(operand, steps) for operand in formula.operands]
        p, q = parts[0], parts[-1]
        match op:
            case "not":
                return -p
            case "and":
                return self._junction(formula, parts)
            case "or":
                return -self._junction(formula, [-part for part in parts])
            case "implies":
                return -meet([p, -q])
            case "iff" | "xor":
                same = meet([-meet([p, -q]), -meet([-p, q])])
                return same if op == "iff" else -same
        now = p if op == "rise" else -p
        return meet([now, self._window("historically", [-now], 1, 1, steps, None)])

    def _compare(self, formula: Formula, steps: int) -> Array:
        xp, op = self.xp, formula.op
        left, right = (self._number(side, steps) for side in formula.operands)
        margin = right - left if op in ("<", "<=") else left - right
        if op in ("==", "!=="):
            margin = -abs(margin) if op == "==" else abs(margin)
        shape = (*self.like.shape[:-1], steps)
        margin = margin if tuple(margin.shape) == shape else xp.broadcast_to(margin, shape)
        sides = {"signal" if side in self.values else type(side) for side in formula.operands}
        if sides != {"signal", float}:  # a checked signal less a finite number is never NaN
            checked = margin if self.valid is None else xp.where(self.valid[..., :steps], margin, 0.0)
            _refuse_nan(checked, f'"{formula}" has no value', "Look for 0 / 0, inf - inf or a negative root.")
        if self.options.truth:
            return xp.where(_TRUTH[op](left, right), xp.ones_like(margin), -1.0)
        return margin

    def _number(self, expression: Expression, steps: int) -> Array:
        if isinstance(expression, Arithmetic):
            function = getattr(self.xp, _ARITHMETIC.get(expression.op, expression.op))
            return function(*(self._number(operand, steps) for operand in expression.operands))
        if isinstance(expression, float):
            return self._cast(expression)
        if expression in self.values:
            return self.values[expression] if steps == self.time else self.values[expression][..., :steps]
        value = self._parameter(expression)
        if value.ndim and tuple(value.shape) != (*self.like.shape[:-1], 1):
            shapes = f"shape {(*self.like.shape[:-1], 1)}; got {tuple(value.shape)}"
            raise InputError(f'Parameter "{expression}" should be one number, or have {shapes}.')
        return value

    def _cast(self, value: Any) -> Array:
        convert = np.asarray if self.xp is np else self.xp.as_tensor
        return convert(value, dtype=self.like.dtype, device=self.like.device)

    def _parameter(self, name: str) -> Array:
        if name not in self.options.parameters:
            raise RuleError(f'The formula has a parameter "{name}" with no value. Pass parameters={{"{name}": ...}}.')
        return self._cast(self.options.parameters[name])

    def _weights(self, formula: Formula, count: int) -> Array:
        if not isinstance(formula.weights, str):
            return self._cast(formula.weights)
        weights = self._parameter(formula.weights)
        if tuple(weights.shape) != (count,) or not ((weights >= 0) & (weights < math.inf)).all():
            raise InputError(f'Weights "{formula.weights}" should be {count} finite numbers, none of them negative.')
        return weights

    def _junction(self, formula: Formula, parts: list[Array]) -> Array:
        if formula.weights is None:
            return self.semantics.meet(parts)
        return self.semantics.weighted(self.xp.stack(parts, -1), self._weights(formula, len(parts)))

    def _temporal(self, formula: Formula, steps: int) -> Array:
        bounds = sample_bounds(*formula.interval, self.options.period)
        starts, ends = (self._neighbours(bound) for bound in bounds)
        if starts[0][0] > ends[-1][0]:
            check_interval(starts[0][0], ends[-1][0])
        needed = steps if formula.op in _PAST else int(min(steps + max(starts[-1][0], ends[-1][0]), self.time))
        operands = [self.trace(operand, needed) for operand in formula.operands]
        weights = None if formula.weights is None else self._weights(formula, int(bounds[1] - bounds[0]) + 1)
        corners = [
            (self._window(formula.op, operands, int(start), max(start, end), steps, weights), left * right)
            for (start, left), (end, right) in product(starts, ends)
        ]
        if len(corners) == 1:
            return corners[0][0]
        # A bound between two samples blends their windows, which is what gives it a gradient.
        xp, nearest = self.xp, max(corners, key=lambda corner: corner[1].item())[0]
        infinite = reduce(operator.or_, (xp.isinf(trace) for trace, _ in corners))
        return xp.where(infinite, nearest, sum(xp.where(infinite, 0.0, trace) * share for trace, share in corners))

    def _neighbours(self, bound: float | str) -> list[tuple[float, Any]]:
        """The whole bounds that a bound lies between, each with its share."""
        if not isinstance(bound, str):
            return [(bound, 1.0)]
        value = self._parameter(bound)
        if value.ndim or not 0 <= value.item() < math.inf:
            raise InputError(f'The time bound "{bound}" should be one number, 0 or more; got {value.tolist()}.')
        below = math.floor(value.item())
        return [(below, below + 1 - value), (below + 1, value - below)]

    def _window(self, op: str, operands: list[Array], start: int, end: float, steps: int, weights: Array) -> Array:
        semantics, xp = self.semantics, self.xp
        start = min(start, self.time)

        def oriented(trace: Array, absent: float) -> Array:
            """With `absent` in the padding, and with time reversed for an operator that looks back."""
            if self.valid is not None:
                trace = xp.where(self.valid[..., : trace.shape[-1]], trace, absent)
            return xp.flip(trace, (-1,)) if op in _PAST else trace

        dual = op in ("eventually", "once")
        p = oriented(-operands[0] if dual else operands[0], math.inf)
        if len(operands) == 2:
            result = semantics.until(p, oriented(operands[1], -math.inf), start, end, steps)
            if op == "unless":
                result = -semantics.meet([-result, -semantics.always(p, 0, end, steps)])
        elif weights is None:
            result = semantics.always(p, start, end, steps)
        else:
            from logicnet.stl.smooth import in_chunks

            def window(part: Array, steps: int) -> Array:
                return semantics.weighted(unfolded(part, start, len(weights), steps, math.inf), weights)

            result = in_chunks(window, [p], start + len(weights), steps)
        result = -result if dual else result
        return xp.flip(result, (-1,)) if op in _PAST else result


def _semantics(options: Options) -> Exact:
    if options.smooth is None:
        return Exact()
    from logicnet.stl.smooth import AGM, LogSumExp

    if options.smooth not in ("agm", "logsumexp"):
        raise InputError(f'smooth should be None, "agm" or "logsumexp"; got {options.smooth!r}.')
    if not 0 < options.temperature < math.inf:
        raise InputError(f"temperature should be a positive number; got {options.temperature}.")
    return AGM() if options.smooth == "agm" else LogSumExp(options.temperature)
