"""A learner's candidates as formulas that people read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logicnet.stl.formula import Formula
from logicnet.stl.learning.features import LAST, TrainingSignals
from logicnet.stl.learning.terms import Candidate, Threshold

ALIKE = 2.0  # where all units lie within this factor, none is printed


@dataclass(frozen=True)
class NetworkWeights:
    """What TLNN learned for a candidate, in its order: a weight for each clause, each term, and each term's times."""

    clauses: Sequence[float]
    terms: Sequence[Sequence[float]]
    times: Sequence[Sequence[np.ndarray]]


def rounded(candidate: Candidate, signals: TrainingSignals, originals: int) -> Candidate:
    """With as few digits in each threshold as leave its answer on every one of the original signals as it is."""

    def shorten(term: Threshold) -> Threshold:
        scale = signals.scale(term.feature)
        nearest = float(np.abs(scale.values[:originals] - term.level).min())
        room = min(nearest / 2, scale.unit_at(term.level) / 5)
        if not room:
            return term
        return term._replace(level=round(term.level, -math.floor(math.log10(2 * room))) + 0.0)

    return candidate.mapped(shorten)


def units_of(candidates: Sequence[Candidate], signals: TrainingSignals) -> dict[Threshold, float]:
    """What to divide each term's robustness by, so that pascals do not outvote volts when classes are compared."""
    terms = [term for candidate in candidates for term in candidate.terms]
    return {term: float(f"{signals.scale(term.feature).unit_at(term.level):.0e}") for term in terms}


def are_alike(units: Mapping[Threshold, float]) -> bool:
    """Whether the terms can be compared as they are."""
    return max(units.values()) <= ALIKE * min(units.values())


def as_formula(
    candidate: Candidate,
    names: Sequence[str],
    signals: TrainingSignals,
    units: Mapping[Threshold, float],
    weights: NetworkWeights | None = None,
) -> Formula:
    """The formula, with any negation pushed into the comparisons, and with its terms in order of time.

    Args:
        candidate: What was learned.
        names: Of the inputs.
        signals: What it was learned from.
        units: For the terms that are to have one.
        weights: For a formula of weighted STL.
    """
    outer, inner = ("and", "or") if candidate.negated else ("or", "and")
    clauses = []
    for index, clause in enumerate(candidate.clauses):
        terms = []
        for position, term in enumerate(clause):
            as_written = term._replace(above=term.above != candidate.negated)
            times = weights.times[index][position] if weights else None
            formula = _term(as_written, names, signals, units.get(term, 1.0), times)
            terms.append((_place(term), formula, weights.terms[index][position] if weights else None))
        place = (len(clause), min(map(_place, clause)))
        clauses.append((place, _joined(inner, terms), weights.clauses[index] if weights else None))
    return _joined(outer, clauses)


def _place(term: Threshold) -> tuple:
    feature = term.feature
    return feature.start == LAST, feature.start, feature.channel, feature.end, term.level


def _joined(op: str, parts: Sequence[tuple[tuple, Formula, float | None]]) -> Formula:
    """Operands, each with its place in the order and its weight."""
    _, formulas, weights = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
    if len(formulas) == 1:
        return formulas[0]
    if weights[0] is None:
        return Formula(op, formulas)
    return Formula(op, formulas, weights=_relative(np.array(weights)))


def _relative(weights: np.ndarray) -> tuple[float, ...]:
    """As shares of the greatest, in two decimals. None becomes 0, which would drop its input."""
    return tuple((weights / weights.max()).round(2).clip(0.01).tolist())


def _term(
    term: Threshold, names: Sequence[str], signals: TrainingSignals, unit: float, times: np.ndarray | None
) -> Formula:
    feature = term.feature
    subject = feature.channel.expression(names[feature.channel.source])
    body = Formula(">=" if term.above else "<", (subject, term.level), unit=unit)
    if signals.time == 1:
        return body
    if feature.start == LAST:
        return Formula("eventually", (Formula("always", (body,)),))
    outer, inner = ("always", "eventually") if term.is_always else ("eventually", "always")
    if feature.inner:
        body = Formula(inner, (body,), (0.0, float(feature.inner)))
    if times is not None and len(times) > 1:
        return Formula(outer, (body,), (float(feature.start), float(feature.end)), _relative(times))
    runs_to_the_end = signals.is_ragged and feature.end == signals.time - 1
    return Formula(outer, (body,), (float(feature.start), math.inf if runs_to_the_end else float(feature.end)))
