"""Formulas inside PyTorch training: with thresholds, bounds and weights to learn, or as a loss on a trajectory."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from logicnet.errors import InputError, RuleError, did_you_mean
from logicnet.stl.formula import Formula
from logicnet.stl.parser import parse


class LearnableFormula(nn.Module):
    """A formula whose named thresholds, time bounds and weights are parameters.

    `initial` gives each name its starting value. Calling the module gives the robustness at time 0, `[...]`, and
    `formula()` gives the plain formula that it has reached. Bounds are stored in units of `time_scale` samples
    (by default the largest starting bound), so that one learning rate suits them and the thresholds.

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
        self.smooth, self.temperature = smooth, temperature
        self._intervals = [part.interval for part in self.template.walk()]
        self._bounds = {bound for interval in self._intervals for bound in interval if isinstance(bound, str)}
        self._weights = {part.weights for part in self.template.walk() if isinstance(part.weights, str)}
        known = {*self.template.signals, *self._bounds, *self._weights}
        for name in initial.keys() - known:
            raise RuleError(f'The formula does not mention "{name}".{did_you_mean(name, known)}')
        for name in (self._bounds | self._weights) - initial.keys():
            raise RuleError(f'The formula has a parameter "{name}", which needs a starting value.')
        self.template.bind(initial)  # refuses a reversed interval
        self.time_scale = time_scale or max([1.0, *(float(initial[name]) for name in self._bounds)])
        self.names = list(initial)
        self.stored = nn.ParameterList(
            torch.as_tensor(value, dtype=torch.get_default_dtype()) / (self.time_scale if name in self._bounds else 1)
            for name, value in initial.items()
        )

    def values(self) -> dict[str, Tensor]:
        """The current value of each name. Bounds and weights are never negative, and no interval is reversed."""
        values: dict[Any, Tensor] = dict(zip(self.names, self.stored, strict=True))
        values |= {name: values[name].clamp(min=0) for name in self._weights}
        values |= {name: _within(values[name] * self.time_scale, 0, math.inf) for name in self._bounds}
        for start, end in self._intervals:
            if isinstance(end, str) and isinstance(start, str | float):
                values[end] = _within(values[end], values[start].item() if start in values else start, math.inf)
            elif isinstance(start, str) and isinstance(end, float):
                values[start] = _within(values[start], 0, end)
        return values

    def forward(self, signals: Mapping[str, Any], **options: Any) -> Tensor:
        """`options` are those of `Formula.robustness`: `lengths`, `mask` and `period`."""
        options = {"temperature": self.temperature, "parameters": self.values(), **options}
        return _at_start(self.template, signals, self.smooth, **options)

    def formula(self, digits: int = 4) -> Formula:
        """The formula as it stands, with whole bounds and other numbers rounded to `digits` significant digits."""

        def rounded(value: Tensor) -> Any:
            return [rounded(item) for item in value] if value.ndim else float(f"{value.item():.{digits}g}")

        return self.template.bind({n: v.item() if n in self._bounds else rounded(v) for n, v in self.values().items()})


def _at_start(formula: Formula, signals: Mapping[str, Any], smooth: str | None, **options: Any) -> Tensor:
    """The robustness at the first sample that exists, `[...]`."""
    if (mask := options.get("mask")) is None:
        return formula.robustness(signals, smooth, **{"steps": 1, **options})[..., 0]
    trace = formula.robustness(signals, smooth, **options)
    return trace.gather(-1, torch.as_tensor(mask, device=trace.device).bool().int().argmax(-1, keepdim=True))[..., 0]


def _within(value: Tensor, low: Any, high: float) -> Tensor:
    """Clamp the value but not its gradient, so that a bound which met its limit can come back."""
    return value.detach().clamp(low, high) + (value - value.detach())


class FormulaLoss(nn.Module):
    """How far trajectories fall short of a formula: `max(margin - robustness at time 0, 0)`.

    Call it on a dict of `[..., time]` signals, or on one `[..., channels, time]` tensor whose channels are called
    x0, x1, ... unless `channels` names them. The robustness is exact by default, so a loss of zero at a positive
    margin means that the formula holds. `smooth` spreads the gradient over more samples, and gives that up.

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
        if reduction not in ("mean", "sum", "none"):
            raise InputError(f'reduction should be "mean", "sum" or "none"; got {reduction!r}.')
        self.formula = parse(formula) if isinstance(formula, str) else formula
        self.channels, self.margin, self.reduction = channels, margin, reduction
        self.smooth, self.temperature = smooth, temperature

    def forward(self, trajectory: Tensor | Mapping[str, Tensor], **options: Any) -> Tensor:
        """`options` are those of `Formula.robustness`: `lengths`, `mask`, `parameters` and `period`."""
        if isinstance(trajectory, Tensor):
            count = trajectory.shape[-2] if trajectory.ndim > 1 else 0
            names = self.channels or [f"x{i}" for i in range(count)]
            if not count or count != len(names):
                wanted = f"[..., {len(names) or 'channels'}, time]"
                raise InputError(f"The trajectory should have shape {wanted}; got {tuple(trajectory.shape)}.")
            trajectory = dict(zip(names, trajectory.unbind(-2), strict=True))
        robustness = _at_start(self.formula, trajectory, self.smooth, temperature=self.temperature, **options)
        if robustness.isneginf().any():
            raise InputError(f'No trajectory this short can satisfy "{self.formula}": an interval lies past its end.')
        losses = (self.margin - robustness).relu()
        if self.reduction == "none":
            return losses
        return losses.mean() if self.reduction == "mean" and losses.numel() else losses.sum()
