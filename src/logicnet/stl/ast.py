"""The syntax tree of a temporal formula, and its text."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any, Self

from logicnet.errors import RuleError
from logicnet.language.lark_utils import quote

WINDOWS = ("always", "eventually", "historically", "once")
SPANS = ("until", "unless", "since")
STEPS = ("next", "prev", "s_next", "s_prev", "rise", "fall")
AHEAD = ("always", "eventually", "until", "unless", "next", "s_next")
EQUALITIES = ("==", "!==")
COMPARISONS = ("<", "<=", ">", ">=", *EQUALITIES)
BARE = "bare"  # a signal that stands alone as a formula, and is true where it is above 0
ATOMS = (*COMPARISONS, BARE)
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "d": 86400.0}
UNIT_SPELLINGS = {
    "µs": "us", "μs": "us", "sec": "s", "second": "s", "seconds": "s", "minute": "min", "minutes": "min",
    "hour": "h", "hours": "h", "day": "d", "days": "d",
}  # fmt: skip
_WORDS = ("not", "and", "or", "xor", "implies", "iff", "true", "false", "inf", "weak_until")
RESERVED = frozenset((*WINDOWS, *SPANS, *STEPS, *_WORDS))
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2}


def spell(number: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(number)).removesuffix(".0")


@dataclass(frozen=True)
class Duration:
    """A time bound with a unit."""

    amount: float
    unit: str

    @property
    def seconds(self) -> float:
        return self.amount * SECONDS[self.unit]

    def __str__(self) -> str:
        return spell(self.amount) + self.unit


@dataclass(frozen=True)
class Calculation:
    """An operator or function applied to numbers, names and other arithmetic."""

    op: str
    operands: tuple["Expression", ...]


Expression = Calculation | float | str  # text is the name of a signal, a parameter or a mode
Bound = Duration | float | str  # a bare number counts samples; text is the name of a parameter
UNBOUNDED = (0.0, math.inf)


@dataclass(frozen=True, repr=False)
class FormulaTree:
    """An operator with its operands. It prints, compares and pickles, and knows nothing about signals.

    Attributes:
        op: The operator's name, such as "always", "and" or "<".
        operands: Expressions for a comparison or a bare signal, and formulas for every other operator.
        interval: The two bounds of a temporal operator.
        weights: One number for each operand or time point, or the name of a parameter that holds them.
        unit: What a comparison's robustness is divided by.
    """

    op: str
    operands: tuple[Any, ...] = ()
    interval: tuple[Bound, Bound] = UNBOUNDED
    weights: tuple[float, ...] | str | None = None
    unit: float = 1.0

    def walk(self) -> Iterator[Self]:
        """This formula and every formula inside it, outermost first."""
        yield self
        if self.op not in ATOMS:
            for operand in self.operands:
                yield from operand.walk()

    @cached_property
    def atoms(self) -> tuple[Self, ...]:
        """Its comparisons and bare signals, from left to right."""
        return tuple(part for part in self.walk() if part.op in ATOMS)

    @cached_property
    def numeric_names(self) -> tuple[str, ...]:
        """The names that have to be numbers: all but those that only stand alone beside `==` or `!=`."""
        names: list[str] = []
        for atom in self.atoms:
            if atom.op not in EQUALITIES or any(isinstance(side, Calculation) for side in atom.operands):
                names += [name for side in atom.operands for name in names_in(side)]
        return tuple(dict.fromkeys(names))

    @cached_property
    def compared_names(self) -> tuple[str, ...]:
        """The other names. Each may be a signal of numbers, a signal of text, or one of its modes."""
        numeric = set(self.numeric_names)
        return tuple(name for name in self.signals if name not in numeric)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        """Without the cached properties."""
        return type(self), (self.op, self.operands, self.interval, self.weights, self.unit)

    @property
    def signals(self) -> list[str]:
        """The names that its comparisons read, in order of first use."""
        names = [name for atom in self.atoms for side in atom.operands for name in names_in(side)]
        return list(dict.fromkeys(names))

    @property
    def size(self) -> int:
        """The number of comparisons."""
        return len(self.atoms)

    @property
    def has_duration(self) -> bool:
        """Whether a bound of this operator's own interval has a unit."""
        start, end = self.interval
        return isinstance(start, Duration) or isinstance(end, Duration)

    @property
    def durations(self) -> list[Duration]:
        """Every bound inside it that has a unit."""
        return [bound for part in self.walk() for bound in part.interval if isinstance(bound, Duration)]

    @property
    def needs_clock(self) -> bool:
        """Whether it speaks of seconds: by a bound with a unit, or by a rate of change."""
        sides = [side for atom in self.atoms for side in atom.operands]
        return bool(self.durations) or any(map(_has_rate, sides))

    def bind(self, parameters: Mapping[str, Any]) -> Self:
        """The formula with numbers in place of the named parameters.

        Args:
            parameters: A value for each name. A bound goes to the nearest whole sample.
        """
        if self.op == BARE and self.operands[0] in parameters:
            return replace(self, op=">", operands=(float(parameters[self.operands[0]]), 0.0))
        if self.op in ATOMS:
            return replace(self, operands=tuple(_bound_expression(side, parameters) for side in self.operands))
        start, end = (_bound_time(bound, parameters) for bound in self.interval)
        check_interval(start, end)
        weights = self.weights
        if isinstance(weights, str) and weights in parameters:
            weights = tuple(map(float, parameters[weights]))
        operands = tuple(operand.bind(parameters) for operand in self.operands)
        return replace(self, operands=operands, interval=(start, end), weights=weights)

    def __str__(self) -> str:
        if self.op in ATOMS:
            text = f" {self.op} ".join(map(expression_text, self.operands))
            if self.unit != 1:
                text += f" per {spell(self.unit)}"
            return text
        head = self.op
        if self.interval != UNBOUNDED:
            head += interval_text(*self.interval)
        if isinstance(self.weights, str):
            head += "{" + expression_text(self.weights) + "}"
        elif self.weights is not None:
            head += "{" + ",".join(map(spell, self.weights)) + "}"
        if not self.operands:
            return head
        if len(self.operands) == 1 or self.weights is not None:
            return f"{head}({', '.join(map(str, self.operands))})"
        # Every two-sided operand gets brackets, so that tools with another precedence read the same formula.
        parts = [f"({part})" if len(part.operands) > 1 else str(part) for part in self.operands]
        return f" {head} ".join(parts)

    def __repr__(self) -> str:
        return f"parse({str(self)!r})"


def check_interval(start: Bound, end: Bound) -> None:
    """Refuse an interval that is reversed or negative, as far as can be told without parameters and a period."""
    low, high = (bound.seconds if isinstance(bound, Duration) else bound for bound in (start, end))
    shown = interval_text(start, end)
    if low == math.inf or any(not isinstance(bound, str) and bound < 0 for bound in (low, high)):
        raise RuleError(f"the interval {shown} should start at 0 or later. To look back, use once or historically.")
    same_kind = isinstance(start, Duration) == isinstance(end, Duration)
    if same_kind and not isinstance(low, str) and not isinstance(high, str) and low > high:
        raise RuleError(f"the interval {shown} is reversed. Did you mean {interval_text(end, start)}?")


def interval_text(start: Bound, end: Bound) -> str:
    """An interval as it is written."""
    return f"[{expression_text(start)},{expression_text(end)}]"


def names_in(expression: Expression) -> Iterator[str]:
    """The names that an expression reads, with repeats."""
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Calculation):
        for operand in expression.operands:
            yield from names_in(operand)


def expression_text(value: Expression | Duration, binding: int = 0) -> str:
    """Spell a value that stands beside an operator which binds as tightly as `binding`."""
    if isinstance(value, str):
        return quote(value, RESERVED)
    if isinstance(value, Duration):
        return str(value)
    if not isinstance(value, Calculation):
        return spell(value)
    if value.op == "negative":
        return "-" + expression_text(value.operands[0], 3)
    if value.op not in _BINDING:
        return f"{value.op}({', '.join(map(expression_text, value.operands))})"
    own = _BINDING[value.op]
    left, right = value.operands
    text = f"{expression_text(left, own)} {value.op} {expression_text(right, own + 1)}"
    if own < binding:
        return f"({text})"
    return text


def with_few_weights(formula: FormulaTree, most: int = 8) -> str:
    """A formula's text for a narrow page. A long list of weights shows as the means of `most` stretches of it."""
    text = str(formula)
    for part in formula.walk():
        if isinstance(part.weights, tuple) and len(part.weights) > most and part.op in WINDOWS:
            edges = [round(i * len(part.weights) / most) for i in range(most + 1)]
            means = [fmean(part.weights[first:stop]) for first, stop in pairwise(edges)]
            whole = ",".join(map(spell, part.weights))
            text = text.replace("{" + whole + "}", "{" + "…".join(spell(round(mean, 2)) for mean in means) + "}")
    return text


def _has_rate(expression: Expression) -> bool:
    if not isinstance(expression, Calculation):
        return False
    return expression.op == "rate" or any(map(_has_rate, expression.operands))


def _bound_expression(expression: Expression, parameters: Mapping[str, Any]) -> Expression:
    if isinstance(expression, Calculation):
        operands = tuple(_bound_expression(operand, parameters) for operand in expression.operands)
        return Calculation(expression.op, operands)
    if isinstance(expression, str) and expression in parameters:
        return float(parameters[expression])
    return expression


def _bound_time(bound: Bound, parameters: Mapping[str, Any]) -> Bound:
    if isinstance(bound, str) and bound in parameters:
        return float(round(float(parameters[bound])))
    return bound
