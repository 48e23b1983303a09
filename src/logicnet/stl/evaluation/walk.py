"""Walking a formula's tree on any timeline.

Three operators exist only in formulas that the package rewrites for itself. `LASTS` is true where the signals go on
for at least the end of its interval, and `HAS_LASTED` where they began that long ago. `FACT` is a trace that the
caller supplies by name.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any, Generic

from logicnet.errors import InputError
from logicnet.stl.ast import ATOMS, EQUALITIES, FormulaTree, check_interval
from logicnet.stl.evaluation.arrays import Array
from logicnet.stl.evaluation.comparisons import Comparisons, Measure
from logicnet.stl.evaluation.timelines import Timeline, TimeWindow, Trace

LASTS = "lasts"
HAS_LASTED = "has_lasted"
FACT = "fact"
PAST = ("historically", "once", "since", HAS_LASTED)
ONE_AWAY = {"next": "always", "s_next": "eventually", "prev": "historically", "s_prev": "once"}
_POINTWISE = ("not", "and", "or", "implies", "iff", "xor")
_EXISTENTIAL = ("eventually", "once", LASTS, HAS_LASTED)


class FormulaWalk(Generic[Trace]):
    """One way to evaluate formulas on one set of signals.

    Args:
        timeline: What holds the traces.
        comparisons: The signals.
        measure: What a comparison gives.
        facts: The traces that `FACT` names. With them, every trace is kept, for the formulas that share parts.
    """

    def __init__(
        self,
        timeline: Timeline[Trace],
        comparisons: Comparisons,
        measure: Measure,
        facts: Mapping[str, Trace] | None = None,
    ) -> None:
        self.timeline = timeline
        self.comparisons = comparisons
        self.measure = measure
        self.facts = facts
        self.semantics = timeline.samples.semantics
        self._kept: dict[int, tuple[FormulaTree, Trace]] = {}  # holding the formula keeps its id from being reused

    def trace(self, formula: FormulaTree, steps: int) -> Trace:
        """The formula's value at the first `steps` samples. Its operands are asked for no more than that needs."""
        if self.facts is None:
            return self._trace(formula, steps)
        if formula.op == FACT:
            return self.facts[formula.operands[0]]
        if id(formula) not in self._kept:
            self._kept[id(formula)] = (formula, self._trace(formula, steps))
        return self._kept[id(formula)][1]

    def _trace(self, formula: FormulaTree, steps: int) -> Trace:
        op = formula.op
        timeline = self.timeline
        if op in ATOMS:
            return timeline.from_samples(self.comparisons.value(formula, self.measure, steps))
        if op in ("true", "false"):
            like = self.comparisons.like[..., :steps]
            return timeline.from_samples(self.comparisons.xp.full_like(like, math.inf if op == "true" else -math.inf))
        if op in ONE_AWAY:
            return self._temporal(as_window(formula), steps)
        if op in (LASTS, HAS_LASTED):
            return self._temporal(replace(formula, operands=(FormulaTree("true"),)), steps)
        if op not in (*_POINTWISE, "rise", "fall"):
            return self._temporal(formula, steps)
        parts: list[Any] = [self.trace(operand, steps) for operand in formula.operands]
        # A rewritten edge has two operands: what is true now, and what was not true before.
        if op == "rise":
            return timeline.rise(parts[0], parts[-1], steps)
        if op == "fall":
            return timeline.rise(-parts[0], -parts[-1], steps)
        return timeline.pointwise(lambda values: self._connective(formula, values), parts)

    def _connective(self, formula: FormulaTree, parts: Sequence[Array]) -> Array:
        meet = self.semantics.meet
        p = parts[0]
        q = parts[-1]
        match formula.op:
            case "not":
                return -p
            case "and":
                return self._conjunction(formula, parts)
            case "or":
                return -self._conjunction(formula, [-part for part in parts])
            case "implies":
                return -meet([p, -q])
        same = meet([-meet([p, -q]), -meet([-p, q])])
        return same if formula.op == "iff" else -same

    def _conjunction(self, formula: FormulaTree, parts: Sequence[Array]) -> Array:
        if formula.weights is None:
            return self.semantics.meet(parts)
        return self.semantics.weighted(self.comparisons.xp.stack(list(parts), -1), self._weights(formula, len(parts)))

    def _weights(self, formula: FormulaTree, count: int) -> Array:
        if not isinstance(formula.weights, str):
            return self.comparisons.cast(formula.weights)
        weights = self.comparisons.parameter(formula.weights)
        if tuple(weights.shape) != (count,) or not ((weights >= 0) & (weights < math.inf)).all():
            raise InputError(f'Weights "{formula.weights}" should be {count} finite numbers, none of them negative.')
        return weights

    def _temporal(self, formula: FormulaTree, steps: int) -> Trace:
        counts_samples = not formula.has_duration and formula.interval != (0, math.inf)
        axis: Timeline = self.timeline.samples if counts_samples else self.timeline
        low, high = formula.interval
        if formula.op in (LASTS, HAS_LASTED):
            high = axis.bounds(0.0, high)[1]
            low = high
        starts, ends = (self._neighbours(bound) for bound in axis.bounds(low, high))
        earliest = starts[0][0]
        furthest = ends[-1][0]
        if earliest > furthest:
            check_interval(earliest, furthest)
        past = formula.op in PAST
        needed = steps if past else int(min(steps + max(starts[-1][0], furthest), self.comparisons.time))
        operands = [self.trace(operand, needed) for operand in formula.operands]
        if counts_samples:
            operands = [self.timeline.to_samples(operand) for operand in operands]
        weights = None
        if formula.weights is not None:
            weights = self._weights(formula, int(furthest - earliest) + 1)
        corners = []
        for (start, start_share), (end, end_share) in product(starts, ends):
            window = TimeWindow(int(start), max(start, end), past, weights)
            corners.append((self._window(axis, formula.op, operands, window, steps), start_share * end_share))
        result = self._blend(corners)
        return self.timeline.from_samples(result) if counts_samples else result

    def _neighbours(self, bound: float | str) -> list[tuple[float, Any]]:
        """The whole bounds that a bound lies between, each with its share."""
        if not isinstance(bound, str):
            return [(bound, 1.0)]
        value = self.comparisons.parameter(bound)
        if value.ndim or not 0 <= value.item() < math.inf:
            raise InputError(f'The time bound "{bound}" should be one number, 0 or more; got {value.tolist()}.')
        below = math.floor(value.item())
        return [(below, below + 1 - value), (below + 1, value - below)]

    def _blend(self, corners: Sequence[tuple[Array, Any]]) -> Array:
        """A bound between two samples blends their windows, which is what gives it a gradient."""
        if len(corners) == 1:
            return corners[0][0]
        xp = self.comparisons.xp
        nearest, _ = max(corners, key=lambda corner: corner[1].item())
        infinite = reduce(operator.or_, (xp.isinf(trace) for trace, _ in corners))
        blend = sum(xp.where(infinite, 0.0, trace) * share for trace, share in corners)
        return xp.where(infinite, nearest, blend)

    def _window(self, axis: Timeline, op: str, operands: Sequence[Any], window: TimeWindow, steps: int) -> Any:
        if op in _EXISTENTIAL:
            return -axis.always(-operands[0], window, steps)
        if len(operands) == 1:
            return axis.always(operands[0], window, steps)
        p, q = operands
        strong = axis.until(p, q, window, steps)
        if op != "unless":
            return strong
        lasting = axis.always(p, replace(window, start=0), steps)
        return -axis.pointwise(self.semantics.meet, [-strong, -lasting])


def as_window(formula: FormulaTree) -> FormulaTree:
    """`next`, `prev` and their strong forms as windows of one sample. Any other formula stays as it is."""
    if formula.op not in ONE_AWAY:
        return formula
    return FormulaTree(ONE_AWAY[formula.op], formula.operands, (1.0, 1.0))


def guarded_robustness(
    formula: FormulaTree, atoms: Sequence[FormulaTree], walks: Callable[[Measure], FormulaWalk[Trace]], steps: int
) -> Trace:
    """The robustness in which switches decide which margins count, and cap none.

    Where switches alone break the formula, or it has nothing else, their own margins stand in for the infinite ones.

    Args:
        formula: What to evaluate.
        atoms: Its comparisons and bare signals.
        walks: Gives the walk of the signals for a measure.
        steps: How many of the first samples are needed.
    """
    plain = walks(Measure.MARGIN)
    comparisons = plain.comparisons
    switches = [comparisons.is_switch(atom) for atom in atoms]
    equalities = [atom.op in EQUALITIES for atom in atoms]
    is_lone_equation = equalities == [True] and not comparisons.has_words(atoms[0])
    if is_lone_equation or not any(switches + equalities):
        return plain.trace(formula, steps)
    if all(switches):
        return walks(Measure.SIGNED).trace(formula, steps)
    guarded = walks(Measure.GUARDED).trace(formula, steps)
    if not (plain.timeline.values_of(guarded) == -math.inf).any():
        return guarded

    def finite_where_broken(values: Sequence[Array]) -> Array:
        return comparisons.xp.where(values[0] == -math.inf, values[1], values[0])

    return plain.timeline.pointwise(finite_where_broken, [guarded, walks(Measure.SIGNED).trace(formula, steps)])
