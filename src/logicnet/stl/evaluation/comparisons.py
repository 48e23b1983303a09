"""The value of each comparison at each sample."""

import enum
import math
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from logicnet.errors import InputError, RuleError, did_you_mean, listing
from logicnet.stl.ast import BARE, EQUALITIES, Calculation, Expression, FormulaTree, expression_text, names_in
from logicnet.stl.evaluation.arrays import Array, detached, difference, latest, library, moving_mean
from logicnet.stl.evaluation.timelines import NEEDS_CLOCK
from logicnet.stl.modes import mode_key, mode_number

_LIBRARY_NAMES = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "ln": "log"}
_SINGULAR = ("*", "/", "sqrt", "ln", "exp", "pow")  # these can have an infinite gradient
_OVER_TIME = ("rate", "diff", "mean")
_TRUTH = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!==": operator.ne,
    BARE: operator.gt,
}


class Measure(enum.Enum):
    """What a comparison gives. A *switch* is a comparison of Boolean or mode signals."""

    MARGIN = enum.auto()  # the difference of its sides, as in RTAMT
    SIGNED = enum.auto()  # the same, but a switch with a margin of 0 gives 1 or -1 by its truth
    GUARDED = enum.auto()  # the same, but a switch gives inf or -inf, so that it caps no other margin
    TRUTH = enum.auto()  # 1 or -1


@dataclass(frozen=True)
class Samples:
    """Signals of one shape `[..., time]`, type and device, with no blank left in them.

    Attributes:
        values: Each signal. Text is held as positions in its vocabulary.
        vocabularies: The words of each signal of text.
        booleans: The signals that are truths.
        valid: Which samples are not padding; None for all.
        period: The seconds between samples, or those in one unit of `clock`.
        clock: The time of each sample, where they are uneven.
        taken: For a signal that had blanks, `[time]`: True where it was sampled and not just held.
        positions: Where the caller has each sample, if samples were moved.
        offered: The names of all the caller's signals, for messages.
    """

    values: Mapping[str, Array]
    vocabularies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    booleans: Collection[str] = ()
    valid: Array = None
    period: float | None = None
    clock: Array = None
    taken: Mapping[str, np.ndarray] = field(default_factory=dict)
    positions: Array = None
    offered: Collection[str] = ()


def refuse_nan(values: Array, what: str, advice: Any, positions: Array = None) -> None:
    """Raise an error that says `what` is NaN, and at which sample."""
    xp = library(values)
    values = detached(values)
    if 0 in values.shape or not xp.isnan(values.max()):
        return
    *item, step = xp.argwhere(xp.isnan(values))[0].tolist()
    if positions is not None:
        step = int(positions[(*item, step)])
    place = f"sample {step} of batch item {item}" if item else f"sample {step}"
    raise InputError(f"{what} at {place}.", hint=advice)


def unknown_signal(name: str, offered: Collection[str]) -> RuleError:
    """The error for a name that is no signal."""
    nearest = did_you_mean(name, map(str, offered))
    return RuleError(f'The formula mentions "{name}", which is not among the signals: {listing(offered)}.{nearest}')


class Comparisons:
    """Evaluates comparisons and their arithmetic on samples."""

    def __init__(self, samples: Samples, parameters: Mapping[str, Any]) -> None:
        self.samples = samples
        self.parameters = parameters
        self.like = next(iter(samples.values.values()))
        self.xp = library(self.like)
        self.time = self.like.shape[-1]
        self._discrete: dict[str, bool] = {}

    def value(self, atom: FormulaTree, measure: Measure, steps: int) -> Array:
        """`[..., steps]`: what a comparison or a bare signal gives at the first samples."""
        xp = self.xp
        left, right = self._sides(atom, steps)
        margin = right - left if atom.op in ("<", "<=") else left - right
        shape = (*self.like.shape[:-1], steps)
        if tuple(margin.shape) != shape:
            margin = xp.broadcast_to(margin, shape)
        self._refuse_no_value(atom, margin)
        if measure is Measure.TRUTH:
            return xp.where(_TRUTH[atom.op](left, right), xp.ones_like(margin), -1.0)
        if atom.op in EQUALITIES:
            margin = abs(margin)
            if self._text_sides(atom):
                margin = xp.sign(margin)  # positions in a vocabulary are no nearer for being neighbours
            if atom.op == "==":
                margin = -margin
        if measure is not Measure.MARGIN:
            margin = self._as_switch(atom, margin, _TRUTH[atom.op], (left, right), measure)
        if atom.unit != 1:
            margin = margin / atom.unit
        return margin

    def _as_switch(self, atom: FormulaTree, margin: Array, test: Any, sides: tuple, measure: Measure) -> Array:
        xp = self.xp
        is_switch = self.is_switch(atom)
        if not is_switch and atom.op not in EQUALITIES:
            return margin
        signs = xp.where(test(*sides), xp.ones_like(margin), -1.0)
        if measure is Measure.SIGNED:
            return xp.where(margin == 0, margin + signs, margin)
        # Two real numbers that are equal have no margin to give either, so the tie is a switch.
        return xp.where((margin == 0) | is_switch, signs * math.inf, margin)

    def is_switch(self, atom: FormulaTree) -> bool:
        """Whether a comparison reads only truths or modes, which have no distance to a threshold."""
        if atom.unit != 1 or any(isinstance(side, Calculation) for side in atom.operands):
            return False
        names = [side for side in atom.operands if side in self.samples.values]
        if not names:
            return False
        if atom.op == BARE or atom.op in EQUALITIES:
            return all(map(self._is_discrete, names))
        return all(name in self.samples.booleans for name in names)

    def has_words(self, atom: FormulaTree) -> bool:
        """Whether a comparison reads text or truths, which were no numbers to begin with."""
        return any(side in self.samples.vocabularies or side in self.samples.booleans for side in atom.operands)

    def _is_discrete(self, name: str) -> bool:
        if name not in self._discrete:
            values = self.samples.values[name]
            # A network's output that starts at zero everywhere is no mode, and has to keep its gradient.
            untrained = getattr(values, "requires_grad", False) and not bool(values.any())
            self._discrete[name] = not untrained and bool((values == values.round()).all())
        return self._discrete[name]

    def _refuse_no_value(self, atom: FormulaTree, margin: Array) -> None:
        # A checked signal less a finite number is never NaN.
        names = [side for side in atom.operands if not isinstance(side, float)]
        if len(names) == 1 and names[0] in self.samples.values:
            return
        if self.samples.valid is not None:
            margin = self.xp.where(self.samples.valid[..., : margin.shape[-1]], margin, 0.0)
        advice = "Look for 0 / 0, inf - inf or a negative root."
        refuse_nan(margin, f'"{atom}" has no value', advice, self.samples.positions)

    def _text_sides(self, atom: FormulaTree) -> list[str]:
        return [side for side in atom.operands if side in self.samples.vocabularies]

    def _sides(self, atom: FormulaTree, steps: int) -> tuple[Array, Array]:
        if atom.op == BARE:
            return self._number(atom.operands[0], steps), self.cast(0.0)
        left, right = atom.operands
        if atom.op not in EQUALITIES:
            return self._number(left, steps), self._number(right, steps)
        texts = self._text_sides(atom)
        if not texts:
            return self._number_or_word(left, steps), self._number_or_word(right, steps)
        subject = texts[0]
        other = right if subject == left else left
        codes = {mode_key(word): float(code) for code, word in enumerate(self.samples.vocabularies[subject])}
        own = self.samples.values[subject][..., :steps]
        numbers = [mode_number(word) for word in self.samples.vocabularies[subject]]
        translation: list[tuple[float, float]]
        # The other side is brought to the subject's codes, with -1 for what the subject never holds.
        if len(texts) == 2:
            words = self.samples.vocabularies[other]
            translation = [(code, codes.get(mode_key(word), -1.0)) for code, word in enumerate(words)]
        elif isinstance(other, str) and other in self.samples.values and not any(map(math.isnan, numbers)):
            translation = [(number, float(code)) for code, number in enumerate(numbers)]
        else:
            return own, self.cast(codes.get(mode_key(other), -1.0))
        translated = self.xp.full_like(own, -1.0)
        for value, own_code in translation:
            translated = self.xp.where(self.samples.values[other][..., :steps] == value, own_code, translated)
        return own, translated

    def _number_or_word(self, side: Expression, steps: int) -> Array:
        """Beside a signal of numbers, a word such as `on` or `true` is 1 or 0."""
        if isinstance(side, str) and side not in self.samples.values and side not in self.parameters:
            number = mode_number(side)
            if not math.isnan(number):
                return self.cast(number)
        return self._number(side, steps)

    def _number(self, expression: Expression, steps: int) -> Array:
        if isinstance(expression, Calculation):
            if expression.op in _OVER_TIME:
                return self._over_time(expression, steps)
            return self._apply(expression.op, [self._number(operand, steps) for operand in expression.operands])
        if not isinstance(expression, str):
            return self.cast(expression)
        if expression in self.samples.values:
            values = self.samples.values[expression]
            return values if steps == self.time else values[..., :steps]
        if expression not in self.parameters:
            raise unknown_signal(expression, self.samples.offered)
        value = self.parameter(expression)
        one_for_each_row = (*self.like.shape[:-1], 1)
        if value.ndim and tuple(value.shape) != one_for_each_row:
            shapes = f"shape {one_for_each_row}; got {tuple(value.shape)}"
            raise InputError(f'Parameter "{expression}" should be one number, or have {shapes}.')
        return value

    def _apply(self, op: str, operands: list[Array]) -> Array:
        """Where a function has no finite gradient, it passes none: 0 times inf would spread NaN to every weight."""
        function = getattr(self.xp, _LIBRARY_NAMES.get(op, op))
        result = function(*operands)
        if op not in _SINGULAR or not getattr(result, "requires_grad", False):
            return result
        singular = ~result.isfinite()
        if op == "sqrt":
            singular = singular | (operands[0] == 0)
        elif op == "pow":
            singular = singular | ((operands[0] == 0) & (operands[1] < 1))
        if not singular.any():
            return result
        harmless = [self.xp.where(singular, 1.0, operand) for operand in operands]
        return self.xp.where(singular, result.detach(), function(*harmless))

    def _over_time(self, call: Calculation, steps: int) -> Array:
        """`rate`, `diff` and `mean` read the samples that their signals really have, and hold in between."""
        inner = self.xp.broadcast_to(self._number(call.operands[0], steps), (*self.like.shape[:-1], steps))
        clock = self.samples.clock
        if clock is not None:
            clock = clock[..., :steps]
        names = [name for name in names_in(call) if name in self.samples.values]
        if not names or any(name not in self.samples.taken for name in names):
            return self._along_samples(call, inner, clock)
        taken = np.logical_or.reduce([self.samples.taken[name][:steps] for name in names])
        if clock is not None:
            clock = clock[taken]
        return self._along_samples(call, inner[taken], clock)[latest(taken)]

    def _along_samples(self, call: Calculation, values: Array, clock: Array) -> Array:
        count = call.operands[1] if len(call.operands) == 2 else 1.0
        assert isinstance(count, float)
        if call.op == "mean":
            return moving_mean(values, int(count))
        change = difference(values, int(count))
        if call.op == "diff":
            return change
        if self.samples.period is None:
            shown = expression_text(call)
            raise RuleError(f"{shown} is a change per second, so it needs the sampling period.", hint=NEEDS_CLOCK)
        if clock is None:
            return change / self.samples.period
        elapsed = self.cast(difference(clock, 1)) * self.samples.period
        # No time passes before the first sample or between two with one stamp, and there the rate is 0.
        return change / self.xp.where(elapsed > 0, elapsed, math.inf)

    def cast(self, value: Any) -> Array:
        """A value in the signals' library, type and device."""
        convert = np.asarray if self.xp is np else self.xp.as_tensor
        return convert(value, dtype=self.like.dtype, device=self.like.device)

    def parameter(self, name: str) -> Array:
        """The value of a named threshold, bound or list of weights."""
        if name not in self.parameters:
            raise RuleError(f'The formula has a parameter "{name}" with no value.')
        return self.cast(self.parameters[name])
