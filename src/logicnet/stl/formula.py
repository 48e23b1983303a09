"""Temporal formulas as immutable values that print, compare and parse back."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from logicnet.errors import RuleError
from logicnet.language.lark_utils import quote

WINDOWS = ("always", "eventually", "historically", "once")
SPANS = ("until", "unless", "since")
STEPS = ("next", "prev", "s_next", "s_prev", "rise", "fall")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!==")
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_WORDS = ("not", "and", "or", "xor", "implies", "iff", "true", "false", "inf", "weak_until")
RESERVED = frozenset((*WINDOWS, *SPANS, *STEPS, *_WORDS))
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2}


def spell(number: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(number)).removesuffix(".0")


@dataclass(frozen=True)
class Duration:
    """A time bound with a unit, which becomes a number of samples once the sampling period is known."""

    amount: float
    unit: str

    @property
    def seconds(self) -> float:
        return self.amount * SECONDS[self.unit]

    def __str__(self) -> str:
        return spell(self.amount) + self.unit


@dataclass(frozen=True)
class Arithmetic:
    """An operator or function applied to numbers, names and other arithmetic."""

    op: str
    operands: tuple["Expression", ...]


Expression = Arithmetic | float | str  # text is the name of a signal or a parameter
Bound = Duration | float | str  # a bare number counts samples; text is the name of a parameter
UNBOUNDED = (0, math.inf)


@dataclass(frozen=True, repr=False)
class Formula:
    """A formula of signal temporal logic. Make one with `parse`; `str` gives text that parses back.

    The operands of a comparison are expressions, and all others are formulas. `weights` holds one number for each
    operand or time point, or the name of a parameter that does.
    """

    op: str
    operands: tuple[Any, ...] = ()
    interval: tuple[Bound, Bound] = UNBOUNDED
    weights: tuple[float, ...] | str | None = None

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
        steps: int | None = None,
    ) -> Any:
        """By how much the formula holds (above 0) or fails (below 0) at each time: `[..., time] -> [..., time]`.

        Tensors give a differentiable tensor, and arrays or lists give an array. `smooth` is None (exact), "agm", or
        "logsumexp", which nears the exact value as `temperature` falls. `lengths` or a Boolean `mask` mark the
        samples that exist; the result is 0 at the others. `parameters` gives values to named thresholds, bounds and
        weights. `period`, in seconds, converts bounds that have a unit. `steps` keeps only the first times, and
        skips the work for the rest. Exact robustness costs O(time) for any window.

        >>> parse("always[0,2](x > 0)").robustness({"x": [3, 1, 4, 2]})
        array([1., 1., 2., 2.])
        """
        from logicnet.stl.evaluate import Options, evaluate

        return evaluate(self, signals, Options(smooth, temperature, parameters or {}, period), lengths, mask, steps)

    def holds(
        self, signals: Mapping[str, Any], *, lengths: Any = None, mask: Any = None, period: float | None = None
    ) -> Any:
        """Plain truth at each time. Unlike the sign of the robustness, it tells `>` from `>=` on the boundary."""
        from logicnet.stl.evaluate import Options, evaluate

        return evaluate(self, signals, Options(period=period, truth=True), lengths, mask, None) > 0

    def walk(self) -> Iterator["Formula"]:
        """This formula and every formula inside it, outermost first."""
        yield self
        if self.op not in COMPARISONS:
            for operand in self.operands:
                yield from operand.walk()

    @property
    def signals(self) -> list[str]:
        """The names that its comparisons read, in order of first use."""
        sides = [side for part in self.walk() if part.op in COMPARISONS for side in part.operands]
        return list(dict.fromkeys(name for side in sides for name in _names(side)))

    @property
    def size(self) -> int:
        """The number of comparisons."""
        return sum(part.op in COMPARISONS for part in self.walk())

    def bind(self, parameters: Mapping[str, Any]) -> "Formula":
        """The formula with numbers in place of the named parameters. Bounds go to the nearest whole sample."""
        if self.op in COMPARISONS:
            return replace(self, operands=tuple(_bind(side, parameters) for side in self.operands))
        start, end = (round(float(parameters[b])) if b in parameters else b for b in self.interval)  # type: ignore[index]
        check_interval(start, end)
        weights = self.weights
        if isinstance(weights, str) and weights in parameters:
            weights = tuple(map(float, parameters[weights]))
        return Formula(self.op, tuple(operand.bind(parameters) for operand in self.operands), (start, end), weights)

    def __str__(self) -> str:
        if self.op in COMPARISONS:
            return f" {self.op} ".join(map(_text, self.operands))
        head = self.op
        if self.interval != UNBOUNDED:
            head += _interval_text(*self.interval)
        if self.weights is not None:
            head += "{" + ",".join(map(_text, [self.weights] if isinstance(self.weights, str) else self.weights)) + "}"
        if len(self.operands) == 1 or self.weights is not None:
            return f"{head}({', '.join(map(str, self.operands))})"
        # Every two-sided operand gets brackets, so that tools with another precedence read the same formula.
        parts = [f"({part})" if len(part.operands) > 1 else str(part) for part in self.operands]
        return f" {head} ".join(parts) or head

    def __repr__(self) -> str:
        return f"parse({str(self)!r})"


def check_interval(start: Bound, end: Bound) -> None:
    """Refuse an interval that is reversed or negative, as far as can be told without parameters and a period."""
    low, high = (bound.seconds if isinstance(bound, Duration) else bound for bound in (start, end))
    shown = _interval_text(start, end)
    if any(not isinstance(bound, str) and bound < 0 for bound in (low, high)) or low == math.inf:
        raise RuleError(f"the interval {shown} should start at 0 or later. To look back, use once or historically.")
    comparable = isinstance(start, Duration) == isinstance(end, Duration)
    if comparable and not isinstance(low, str) and not isinstance(high, str) and low > high:
        raise RuleError(f"the interval {shown} is reversed. Did you mean {_interval_text(end, start)}?")


def _interval_text(start: Bound, end: Bound) -> str:
    return f"[{_text(start)},{_text(end)}]"


def _names(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Arithmetic):
        for operand in expression.operands:
            yield from _names(operand)


def _bind(expression: Expression, parameters: Mapping[str, Any]) -> Expression:
    if isinstance(expression, Arithmetic):
        return Arithmetic(expression.op, tuple(_bind(operand, parameters) for operand in expression.operands))
    return float(parameters[expression]) if isinstance(expression, str) and expression in parameters else expression


def _text(value: Expression | Duration, binding: int = 0) -> str:
    """Spell a value that stands beside an operator which binds as tightly as `binding`."""
    if isinstance(value, str):
        return quote(value, RESERVED)
    if not isinstance(value, Arithmetic):
        return str(value) if isinstance(value, Duration) else spell(value)
    if value.op == "negative":
        return "-" + _text(value.operands[0], 3)
    if value.op not in _BINDING:
        return f"{value.op}({', '.join(map(_text, value.operands))})"
    own = _BINDING[value.op]
    text = f"{_text(value.operands[0], own)} {value.op} {_text(value.operands[1], own + 1)}"
    return f"({text})" if own < binding else text
