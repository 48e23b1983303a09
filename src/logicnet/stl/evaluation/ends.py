"""Formulas rewritten to say what a window means when it reaches past the end of the signals.

Plain robustness cuts such a window short. A monitor needs to know whether the missing part could change its verdict,
and a loss must not be satisfied by a window that is not there. Both are had by rewriting, so that the evaluation
itself has one meaning. A part that needs no change is returned as the same object, and is evaluated once.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from logicnet.stl.ast import ATOMS, Bound, FormulaTree
from logicnet.stl.evaluation.walk import HAS_LASTED, LASTS, PAST, as_window

_UNIVERSAL = ("always", "historically")
_EXISTENTIAL = ("eventually", "once")
TWO_WAY = (*ATOMS, "iff", "xor", "rise", "fall")  # these get neither only truer nor only falser with an operand


def both(*parts: FormulaTree) -> FormulaTree:
    """The conjunction of formulas."""
    return FormulaTree("and", parts)


def either(*parts: FormulaTree) -> FormulaTree:
    """The disjunction of formulas."""
    return FormulaTree("or", parts)


def negation(part: FormulaTree) -> FormulaTree:
    """The opposite of a formula."""
    return FormulaTree("not", (part,))


def only_where(formula: FormulaTree, condition: FormulaTree, otherwise: bool) -> FormulaTree:
    """The formula where the condition holds, and the constant `otherwise` elsewhere."""
    if otherwise:
        return either(formula, negation(condition))
    return both(formula, condition)


def with_operands(formula: FormulaTree, operands: Sequence[FormulaTree]) -> FormulaTree:
    """The same operator on other operands; the same object if they are the same."""
    if len(operands) == len(formula.operands) and all(map(operator.is_, operands, formula.operands)):
        return formula
    return replace(formula, operands=tuple(operands))


def is_negated(formula: FormulaTree, index: int) -> bool:
    """Whether the formula gets falser as its operand at `index` gets truer."""
    return formula.op in ("not", "fall") or (formula.op == "implies" and index == 0)


def _lasts(formula: FormulaTree, bound: Bound) -> FormulaTree:
    return FormulaTree(HAS_LASTED if formula.op in PAST else LASTS, (), (0.0, bound))


def _reach(formula: FormulaTree) -> Bound:
    """How far the signals have to go on for a window to be whole. One with no end only has to begin."""
    start, end = formula.interval
    return start if end == math.inf else end


class Extremes:
    """The least and the greatest truth that formulas can have, whatever follows the end of a log.

    Args:
        known: For a comparison, the formula that is true where its signals are known; None if they always are.
    """

    def __init__(self, known: Callable[[FormulaTree], FormulaTree | None]) -> None:
        self.known = known
        self._done: dict[tuple[int, bool], tuple[FormulaTree, FormulaTree]] = {}

    def of(self, formula: FormulaTree, best: bool) -> FormulaTree:
        """The formula that is true where `formula` is true at best, or else where it is true even at worst."""
        key = (id(formula), best)
        if key not in self._done:
            self._done[key] = (formula, self._rewrite(formula, best))
        return self._done[key][1]

    def _rewrite(self, formula: FormulaTree, best: bool) -> FormulaTree:
        if formula.op in ATOMS:
            known = self.known(formula)
            return formula if known is None else only_where(formula, known, best)
        if not formula.operands or not isinstance(formula.operands[0], FormulaTree):
            return formula
        if formula.op in ("iff", "xor"):
            p, q = formula.operands
            if formula.op == "xor":
                q = negation(q)
            return self.of(both(FormulaTree("implies", (p, q)), FormulaTree("implies", (q, p))), best)
        if formula.op in ("rise", "fall"):
            now_best = best != is_negated(formula, 0)
            now = self.of(formula.operands[0], now_best)
            before = self.of(formula.operands[0], not now_best)
            return with_operands(formula, [now] if now is before else [now, before])
        operands = [self.of(part, best != is_negated(formula, i)) for i, part in enumerate(formula.operands)]
        rewritten = with_operands(formula, operands)
        window = as_window(rewritten)
        reach = _reach(window)
        if reach == 0 or window.op in PAST:
            return rewritten
        lasts = _lasts(window, reach)
        if window.op in ("always", "eventually"):
            # Cutting a window short already gives the best case of always, and the worst of eventually.
            is_settled = (window.op == "always") == best
            return rewritten if is_settled else only_where(rewritten, lasts, best)
        # What remains is until or unless, and its left side may have held right up to the end.
        held_to_the_end = FormulaTree("always", (operands[0],))
        if best:
            return either(rewritten, both(held_to_the_end, negation(lasts)))
        if window.op == "unless":
            return either(replace(rewritten, op="until"), both(rewritten, lasts))
        return rewritten


def witnessed(formula: FormulaTree, positive: bool = True) -> FormulaTree:
    """The formula in which `eventually` counts only those times at which its operand's windows are whole.

    Otherwise the last sample alone, or no sample at all, would satisfy `eventually always[5,10] p`. Where no such
    time exists, it counts those with windows that are not empty, and failing that all times.
    """
    if formula.op in TWO_WAY:
        return formula
    operands = [witnessed(part, positive != is_negated(formula, i)) for i, part in enumerate(formula.operands)]
    result = with_operands(formula, operands)
    if not positive and formula.op in _UNIVERSAL:
        dual = replace(formula, op=_EXISTENTIAL[_UNIVERSAL.index(formula.op)])
        existential = replace(dual, operands=(negation(formula.operands[0]),))
        rewritten = witnessed(existential)
        return result if rewritten is existential else negation(rewritten)
    if not positive or formula.op not in (*_EXISTENTIAL, "until", "since"):
        return result
    *others, witness = formula.operands
    for whole in (False, True):
        strict = _with_windows(witness, whole, positive=True)
        if strict is not witness:
            possible = replace(formula, op="once" if formula.op in PAST else "eventually", weights=None)
            possible = replace(possible, operands=(_at_best(strict, positive=True),))
            result = either(with_operands(formula, [*others, strict]), both(result, negation(possible)))
    return result


def _with_windows(formula: FormulaTree, whole: bool, positive: bool) -> FormulaTree:
    """The formula in which a window that is cut short, or without `whole` only one that is empty, counts against it."""
    if formula.op in TWO_WAY:
        return formula
    operands = [
        _with_windows(part, whole, positive != is_negated(formula, i)) for i, part in enumerate(formula.operands)
    ]
    rewritten = with_operands(formula, operands)
    window = as_window(formula)
    gains_by_a_cut = window.op in ((*_UNIVERSAL, "unless") if positive else _EXISTENTIAL)
    reach = _reach(window) if whole else window.interval[0]
    if not gains_by_a_cut or reach == 0:
        return rewritten
    return only_where(rewritten, _lasts(window, reach), not positive)


def _at_best(formula: FormulaTree, positive: bool) -> FormulaTree:
    """The formula with every comparison on its side, which is false only where no signal could make it true."""
    if formula.op in TWO_WAY:
        return FormulaTree("true" if positive else "false")
    operands = [_at_best(part, positive != is_negated(formula, i)) for i, part in enumerate(formula.operands)]
    return with_operands(formula, operands)
