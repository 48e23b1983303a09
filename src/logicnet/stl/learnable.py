"""Formulas inside PyTorch training: with thresholds, bounds and weights to learn, or as a loss on a trajectory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from logicnet.errors import InputError, RuleError, did_you_mean
from logicnet.stl.ast import ATOMS, Bound, Duration, FormulaTree
from logicnet.stl.evaluation.ends import with_operands, witnessed
from logicnet.stl.evaluation.robustness import RobustnessOptions, evaluate
from logicnet.stl.evaluation.walk import PAST, as_window
from logicnet.stl.formula import Formula
from logicnet.stl.parser import parse
from logicnet.tensors.reduction import check_reduction, reduce

TIE_LOSS = 1e-6  # of a formula that is false with a robustness of exactly 0, such as x > 0 at 0


class LearnableFormula(nn.Module):
    """A formula whose named thresholds, time bounds and weights are parameters.

    Args:
        formula: A formula or its text.
        initial: The starting value of each name that is to be learned.
        smooth: As for `Formula.robustness`.
        temperature: Likewise.
        time_scale: Bounds are stored in units of this many samples, so that one learning rate suits them and the
            thresholds. By default it is the largest starting bound.

    >>> module = LearnableFormula("always[a,b](x > c)", {"a": 0, "b": 20, "c": 0.5})
    >>> module.formula()
    parse('always[0,20](x > 0.5)')
    """

    def __init__(
        self,
        formula: Formula | str,
        initial: Mapping[str, Any],
        smooth: str | None = "logsumexp",
        temperature: float = 0.1,
        time_scale: float | None = None,
    ) -> None:
        super().__init__()
        self.template = parse(formula) if isinstance(formula, str) else formula
        self.smooth = smooth
        self.temperature = temperature
        self._intervals = [part.interval for part in self.template.walk()]
        self._bounds = {bound for interval in self._intervals for bound in interval if isinstance(bound, str)}
        self._weights = {part.weights for part in self.template.walk() if isinstance(part.weights, str)}
        known = {*self.template.signals, *self._bounds, *self._weights}
        unknown = sorted(initial.keys() - known)
        if unknown:
            raise RuleError(f'The formula does not mention "{unknown[0]}".{did_you_mean(unknown[0], known)}')
        missing = sorted((self._bounds | self._weights) - initial.keys())
        if missing:
            raise RuleError(f'The formula has a parameter "{missing[0]}", which needs a starting value.')
        self.template.bind(initial)  # refuses a reversed interval
        self.time_scale = time_scale or max([1.0, *(float(initial[name]) for name in self._bounds)])
        self.names = list(initial)
        self.stored = nn.ParameterList()
        for name, value in initial.items():
            scale = self.time_scale if name in self._bounds else 1
            self.stored.append(torch.as_tensor(value, dtype=torch.get_default_dtype()) / scale)

    def values(self) -> dict[str, Tensor]:
        """The current value of each name. Bounds and weights are never negative, and no interval is reversed."""
        values = dict(zip(self.names, self.stored, strict=True))
        for name in self._weights:
            values[name] = values[name].clamp(min=0)
        for name in self._bounds:
            values[name] = _within(values[name] * self.time_scale, 0, math.inf)
        for start, end in self._intervals:
            if isinstance(end, str) and isinstance(start, str):
                values[end] = _within(values[end], values[start].item(), math.inf)
            elif isinstance(end, str) and isinstance(start, float):
                values[end] = _within(values[end], start, math.inf)
            elif isinstance(start, str) and isinstance(end, float):
                values[start] = _within(values[start], 0, end)
        return values

    def forward(self, signals: Mapping[str, Any], **options: Any) -> Tensor:
        """The robustness at the first sample.

        Args:
            signals: `[..., time]` for each name.
            options: Those of `Formula.robustness`: `lengths`, `mask`, `period` and `times`.

        Returns:
            `[...]`.
        """
        options = {"smooth": self.smooth, "temperature": self.temperature, "parameters": self.values(), **options}
        return _at_start(self.template, signals, RobustnessOptions(**options))

    def formula(self, digits: int = 4) -> Formula:
        """The formula as it stands, with whole bounds and other numbers rounded to `digits` significant digits."""

        def rounded(value: Tensor) -> Any:
            if value.ndim:
                return [rounded(item) for item in value]
            return float(f"{value.item():.{digits}g}")

        values = self.values()
        bounds = {name: values[name].item() for name in self._bounds}
        return self.template.bind({name: rounded(value) for name, value in values.items()} | bounds)


def _at_start(formula: FormulaTree, signals: Mapping[str, Any], options: RobustnessOptions) -> Tensor:
    """The robustness at the first sample that exists, `[...]`."""
    if options.mask is None:
        return evaluate(formula, signals, replace(options, steps=1))[..., 0]
    trace = evaluate(formula, signals, options)
    first = torch.as_tensor(options.mask, device=trace.device).bool().int().argmax(-1, keepdim=True)
    return trace.gather(-1, first)[..., 0]


def _within(value: Tensor, low: float, high: float) -> Tensor:
    """Clamp the value but not its gradient, so that a bound which met its limit can come back."""
    return value.detach().clamp(low, high) + (value - value.detach())


class FormulaLoss(nn.Module):
    """How far trajectories fall short of a formula: `max(margin - robustness at the first sample, 0)`.

    The loss is above 0 wherever the formula does not hold. Under `eventually`, a window has to lie within the
    trajectory: one that the end cuts short satisfies nothing.

    Args:
        formula: A formula or its text.
        channels: The names of the signals in a trajectory that comes as one tensor; by default x0, x1, ...
        margin: The robustness at which the loss reaches 0.
        smooth: As for `Formula.robustness`. It spreads the gradient over more samples.
        temperature: Of "logsumexp".
        reduction: "mean", "sum" or "none".

    >>> FormulaLoss("always(x0 < 1)")(torch.tensor([[[0.0, 3.0]]]))
    tensor(2.)
    """

    def __init__(
        self,
        formula: Formula | str,
        channels: Sequence[str] | None = None,
        margin: float = 0.0,
        smooth: str | None = None,
        temperature: float = 0.1,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.formula = parse(formula) if isinstance(formula, str) else formula
        self.channels = channels
        self.margin = margin
        self.smooth = smooth
        self.temperature = temperature
        self.reduction = reduction

    def forward(self, trajectory: Tensor | Mapping[str, Tensor], **options: Any) -> Tensor:
        """The loss of a batch.

        Args:
            trajectory: `[..., time]` for each name, or one tensor `[..., channels, time]`.
            options: Those of `Formula.robustness`: `lengths`, `mask`, `parameters`, `period` and `times`.

        Returns:
            One number, or `[...]` with `reduction="none"`.
        """
        signals = self._signals(trajectory)
        options["parameters"] = options.get("parameters") or {}
        settings = RobustnessOptions(smooth=self.smooth, temperature=self.temperature, **options)
        shapes = [getattr(value, "shape", ()) for value in signals.values()]
        time = max((shape[-1] for shape in shapes if shape), default=math.inf)
        is_ragged = settings.lengths is not None or settings.mask is not None
        formula, is_too_short = _plan(self.formula, time, is_ragged, settings.period)
        robustness = _at_start(formula, signals, settings)
        if is_too_short or robustness.isneginf().any():
            raise InputError(f'A trajectory is too short for "{self.formula}": an interval lies past its end.')
        losses = (self.margin - robustness).relu()
        if self.margin >= 0:
            losses = self._where_still_false(losses, robustness, formula, signals, settings)
        return reduce(losses, self.reduction)

    def _signals(self, trajectory: Tensor | Mapping[str, Tensor]) -> dict[str, Any]:
        if not isinstance(trajectory, Tensor):
            return {name: _as_truth_if_binary(value) for name, value in trajectory.items()}
        count = trajectory.shape[-2] if trajectory.ndim > 1 else 0
        names = self.channels or [f"x{i}" for i in range(count)]
        if not count or count != len(names):
            wanted = f"[..., {len(names) or 'channels'}, time]"
            raise InputError(f"The trajectory should have shape {wanted}; got {tuple(trajectory.shape)}.")
        return dict(zip(names, trajectory.unbind(-2), strict=True))

    def _where_still_false(
        self,
        losses: Tensor,
        robustness: Tensor,
        formula: FormulaTree,
        signals: Mapping[str, Any],
        settings: RobustnessOptions,
    ) -> Tensor:
        """Raise a loss of 0 on a formula that is false: on a tie, or where log-sum-exp has the wrong sign."""
        doubtful = losses == 0
        if self.smooth != "logsumexp":
            doubtful = doubtful & (robustness == 0)
        if not doubtful.any():
            return losses
        exact = replace(settings, smooth=None)
        false = doubtful & (_at_start(formula, signals, replace(exact, truth=True)) < 0)
        if not false.any():
            return losses
        return torch.where(false, self.margin + TIE_LOSS - _at_start(formula, signals, exact), losses)


def _as_truth_if_binary(signal: Any) -> Any:
    """A signal of 0 and 1 that is not being learned is a guard, however the formula compares it."""
    if not isinstance(signal, Tensor) or signal.requires_grad or signal.dtype == torch.bool:
        return signal
    if not signal.numel() or signal[(0,) * signal.ndim].item() not in (0, 1):  # most signals end here
        return signal
    is_one = signal == 1
    if is_one.any() and (is_one | (signal == 0)).all():
        return is_one
    return signal


@lru_cache(64)
def _plan(formula: FormulaTree, time: float, is_ragged: bool, period: float | None) -> tuple[FormulaTree, bool]:
    """The formula that a loss evaluates on `time` samples, and whether one of its windows begins after them."""

    def rewritten(part: FormulaTree) -> FormulaTree:
        if part.op in ("and", "or"):
            return with_operands(part, [rewritten(operand) for operand in part.operands])
        if is_ragged or _reach(part, 1, period) >= time:
            return witnessed(part)
        return part

    return rewritten(formula), time <= _reach(formula, 0, period) < math.inf


def _reach(formula: FormulaTree, side: int, period: float | None) -> float:
    """How many samples lie between the first and the furthest start (side 0) or end (side 1) of a nested window.

    It is inf where that cannot be told. A window into the past has no start ahead, and its end is never sure to fit.
    """
    if formula.op in ATOMS:
        return 0
    window = as_window(formula)
    # One alternative that begins in time is enough.
    choose = min if side == 0 and formula.op in ("or", "implies") else max
    inner = choose((_reach(operand, side, period) for operand in window.operands), default=0)
    if window.op in PAST:
        return math.inf if side else 0
    is_temporal = window.op in ("always", "eventually", "until", "unless")
    if not is_temporal or (side == 0 and formula.op == "next"):
        return inner
    return inner + _in_samples(window.interval[side], period)


def _in_samples(bound: Bound, period: float | None) -> float:
    if isinstance(bound, Duration):
        return bound.seconds / period if period else math.inf
    if isinstance(bound, str):
        return math.inf
    return bound
