"""The public formula: a syntax tree that can be evaluated on signals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from logicnet.stl.ast import FormulaTree
from logicnet.stl.evaluation.arrays import Array
from logicnet.stl.evaluation.robustness import RobustnessOptions, evaluate


@dataclass(frozen=True, repr=False)
class Formula(FormulaTree):
    """A formula of signal temporal logic. Make one with `parse`; `str` gives text that parses back.

    >>> from logicnet.stl import parse
    >>> formula = parse("G[0,2] x > 0")
    >>> str(formula), formula.signals, formula.interval
    ('always[0,2](x > 0)', ['x'], (0.0, 2.0))
    """

    def robustness(
        self,
        signals: Mapping[str, Any],
        smooth: str | None = None,
        *,
        temperature: float = 1.0,
        lengths: Any = None,
        mask: Any = None,
        parameters: Mapping[str, Any] | None = None,
        period: float | None = None,
        times: Any = None,
        steps: int | None = None,
        guards: bool = True,
    ) -> Array:
        """By how much the formula holds (above 0) or fails (below 0) at each sample.

        Exact robustness costs O(time) for any window.

        Args:
            signals: `[..., time]` numbers, Booleans or text for each name. Leading axes broadcast.
            smooth: None (exact), "agm", or "logsumexp", which nears the exact value as `temperature` falls.
            temperature: Of log-sum-exp, in the signals' units.
            lengths: `[...]`, the length of each padded signal.
            mask: `[..., time]`, True where a sample exists.
            parameters: Values for named thresholds, bounds and weights.
            period: The seconds between evenly spaced samples.
            times: `[time]` or `[..., time]`, the time of each sample in seconds, or as `datetime64`. A signal
                keeps its value until the next sample, and NaN in an array marks a sample that was not taken.
            steps: Keep only this many first samples, and skip the work for the rest.
            guards: Whether Boolean and mode signals only decide which margins count. If False, they have margins
                of their own, as in RTAMT.

        Returns:
            `[..., time]`, and 0 where no sample exists: a differentiable tensor for tensors, and else an array.

        >>> from logicnet.stl import parse
        >>> parse("always[0,2](x > 0)").robustness({"x": [3, 1, 4, 2]})
        array([1., 1., 2., 2.])
        >>> parse("always[0,1s](x > 0)").robustness({"x": [3, 1, 4, 2]}, times=[0, 1.5, 1.7, 9])
        array([3., 1., 4., 2.])
        """
        options = RobustnessOptions(
            smooth=smooth,
            temperature=temperature,
            lengths=lengths,
            mask=mask,
            parameters=parameters or {},
            period=period,
            times=times,
            steps=steps,
            guards=guards,
        )
        return evaluate(self, signals, options)

    def holds(
        self,
        signals: Mapping[str, Any],
        *,
        lengths: Any = None,
        mask: Any = None,
        parameters: Mapping[str, Any] | None = None,
        period: float | None = None,
        times: Any = None,
    ) -> Array:
        """Plain truth at each sample. Unlike the sign of the robustness, it tells `>` from `>=` on the boundary.

        The arguments are those of `robustness`.

        Returns:
            `[..., time]` Booleans, False where no sample exists.

        >>> from logicnet.stl import parse
        >>> parse("x >= 1").holds({"x": [0, 1]})
        array([False,  True])
        """
        options = RobustnessOptions(
            lengths=lengths, mask=mask, parameters=parameters or {}, period=period, times=times, truth=True
        )
        return evaluate(self, signals, options) > 0
