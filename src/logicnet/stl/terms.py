"""The formulas that the learners look for, and the score by which they are compared.

A term is one of four templates on one channel. Since a threshold commutes with min and max, its robustness is
`feature - threshold` or the reverse, where the feature is an extreme of the signal. A candidate joins terms as the
last two layers of TLNN do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from logicnet.stl.exact import Exact
from logicnet.stl.formula import Arithmetic, Formula

TERM_FACTOR = 1.15
NESTED_SIZE = 1.5  # a nested term has one more number to choose, and to read
FEW = 100  # among fewer signals, a formula with no errors is easily found by chance
CACHE_CELLS = 2**23


@dataclass(frozen=True)
class Feature:
    """The least (or greatest) value over `[start, end]` of the greatest (or least) of `inner` + 1 samples in a row.

    `end + inner` stays inside the signals: a window cut short by their end would not mean what the formula says.
    """

    channel: int
    least: bool
    inner: int
    start: int
    end: int


@dataclass(frozen=True)
class Term:
    """`feature >= threshold` when `above`, else `feature < threshold`."""

    feature: Feature
    above: bool
    threshold: float

    @property
    def always(self) -> bool:
        """Whether the outer operator is always (G, GF) and not eventually (F, FG)."""
        return self.feature.least == self.above

    def formula(self, names: Sequence[str], units: Sequence[float]) -> Formula:
        feature, op = self.feature, ">=" if self.above else "<"
        name, unit = names[feature.channel], float(units[feature.channel])
        if unit == 1:
            body = Formula(op, (name, self.threshold))
        else:
            shifted = Arithmetic("-" if self.threshold >= 0 else "+", (name, abs(self.threshold)))
            body = Formula(op, (Arithmetic("/", (shifted, unit)), 0.0))
        outer, inner = ("always", "eventually") if self.always else ("eventually", "always")
        if feature.inner and feature.start == feature.end:
            return Formula(inner, (body,), (feature.start, feature.start + feature.inner))
        if feature.inner:
            body = Formula(inner, (body,), (0, feature.inner))
        return Formula(outer, (body,), (feature.start, feature.end))


@dataclass(frozen=True)
class Candidate:
    """All of `required` and, if there are any, one of `options`; or, when `negated`, the opposite of that."""

    required: tuple[Term, ...] = ()
    options: tuple[Term, ...] = ()
    negated: bool = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.required + self.options

    def put(self, index: int, term: Term | None) -> "Candidate":
        """With `term` in place of `terms[index]`; None removes it."""
        terms, split = [*self.terms[:index], term, *self.terms[index + 1 :]], len(self.required)
        return Candidate(tuple(filter(None, terms[:split])), tuple(filter(None, terms[split:])), self.negated)

    def opposite(self) -> "Candidate":
        return replace(self, negated=not self.negated)

    def formula(self, names: Sequence[str], units: Sequence[float]) -> Formula:
        """The plain formula, with any negation pushed into the comparisons."""

        def written(terms: tuple[Term, ...]) -> list[Formula]:
            ordered = sorted(terms, key=lambda term: (term.feature.start, term.feature.channel))
            return [replace(term, above=term.above != self.negated).formula(names, units) for term in ordered]

        def joined(op: str, parts: list[Formula]) -> list[Formula]:
            return [Formula(op, tuple(parts))] if len(parts) > 1 else parts

        outer, inner = ("or", "and") if self.negated else ("and", "or")
        whole = joined(outer, written(self.required) + joined(inner, written(self.options)))
        return whole[0] if whole else Formula("false" if self.negated else "true")


class Signals:
    """Training signals as `[channels, time, signals]`, so that an extreme over time runs across all signals at once.

    A shorter signal holds its last value, which changes no feature that starts before `shortest`.
    """

    def __init__(self, values: np.ndarray, shortest: int) -> None:
        self.values, self.shortest = values, shortest
        self.channels, self.time, self.count = values.shape
        self.trace = lru_cache(max(CACHE_CELLS // values[0].size, 4))(self._trace)
        self.feature = lru_cache(max(CACHE_CELLS // (8 * self.count), 64))(self._feature)

    def _trace(self, channel: int, least: bool, inner: int) -> np.ndarray:
        """What a feature's outer operator reads: `[time, signals]`."""
        if not inner:
            return self.values[channel]
        sign = -1 if least else 1
        return np.ascontiguousarray(sign * Exact().always(sign * self.values[channel].T, 0, inner, self.time).T)

    def _feature(self, feature: Feature) -> np.ndarray:
        window = self.trace(feature.channel, feature.least, feature.inner)[feature.start : feature.end + 1]
        return window.min(0) if feature.least else window.max(0)


@dataclass(frozen=True)
class Task:
    """Telling one class from the rest. `weights` add up to 1. `originals` counts the signals that are not copies.

    The loss of a candidate is its expected error when each feature is blurred by logistic noise of `noise` times
    the feature's spread. Among formulas with no errors, it prefers the one with the widest margins.
    """

    signals: Signals
    positive: np.ndarray
    weights: np.ndarray
    noise: float
    originals: int

    @property
    def term_price(self) -> float:
        """A term has to be worth half a signal."""
        return 0.5 / self.originals

    @cached_property
    def rewards(self) -> np.ndarray:
        """For each signal, how far the loss falls when the formula holds on it."""
        return np.where(self.positive, self.weights, -self.weights)

    def moments(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted mean and spread of `[..., signals]` features. A constant feature has a small spread, not 0."""
        weights = self.weights.astype(features.dtype)
        mean = features @ weights
        return mean, np.maximum(np.sqrt(np.square(features - mean[..., None]) @ weights), 1e-5)

    def chance(self, term: Term) -> np.ndarray:
        """For each signal, the probability that the blurred term holds."""
        values = self.signals.feature(term.feature)
        margins = (values - term.threshold) / (self.noise * self.moments(values)[1])
        return 0.5 + 0.5 * np.tanh(margins / (2 if term.above else -2))

    def _chances(self, candidate: Candidate, chances: list[np.ndarray | float]) -> np.ndarray:
        holds, missed = np.ones(self.signals.count), np.full(self.signals.count, float(bool(candidate.options)))
        for index, chance in enumerate(chances):
            if index < len(candidate.required):
                holds *= chance
            else:
                missed *= 1 - chance
        return 1 - holds * (1 - missed) if candidate.negated else holds * (1 - missed)

    def loss(self, candidate: Candidate) -> float:
        chances = self._chances(candidate, [self.chance(term) for term in candidate.terms])
        return float(self.weights @ self.positive - self.rewards @ chances)

    def cost(self, candidate: Candidate) -> float:
        """The loss, with a price on length: a term has to remove a share of the loss, and a part of one error."""
        size = sum(NESTED_SIZE if term.feature.inner else 1 for term in candidate.terms)
        return self.loss(candidate) * TERM_FACTOR**size + self.term_price * size

    def stakes(self, candidate: Candidate, index: int) -> np.ndarray:
        """For each signal, how far the loss falls when `terms[index]` holds. The loss is linear in that chance."""
        chances: list[np.ndarray | float] = [self.chance(term) for term in candidate.terms]
        on, off = (self._chances(candidate, [*chances[:index], x, *chances[index + 1 :]]) for x in (1.0, 0.0))
        return self.rewards * (on - off)

    def flawless(self, candidate: Candidate) -> Candidate | None:
        """The candidate with thresholds moved, by no more than the blur, so that it is right on every signal.

        None if there is no such move, or the signals are too few to tell.
        Terms added to a flawless formula would only fit the blur.
        """
        if self.originals < FEW:
            return None

        def right(truths: list[np.ndarray | float]) -> np.ndarray:
            return (self._chances(candidate, truths) > 0.5) == self.positive

        def truth(term: Term) -> np.ndarray:
            return 1.0 * ((self.signals.feature(term.feature) >= term.threshold) == term.above)

        for index, term in enumerate(candidate.terms):
            truths: list[np.ndarray | float] = [truth(other) for other in candidate.terms]
            if right(truths).all():
                return candidate
            on, off = (right([*truths[:index], x, *truths[index + 1 :]]) for x in (1.0, 0.0))
            values = self.signals.feature(term.feature)
            reach = 3 * self.noise * self.moments(values)[1]
            low = values[(on != off) & (on != term.above)].max(initial=term.threshold - reach)
            high = values[(on != off) & (on == term.above)].min(initial=term.threshold + reach)
            if low < high and not low < term.threshold <= high:
                candidate = candidate.put(index, replace(term, threshold=float(low + high) / 2))
        return candidate if right([truth(term) for term in candidate.terms]).all() else None

    def pruned(self, candidate: Candidate, max_terms: int) -> Candidate:
        """Drop the least useful terms, until at most `max_terms` are left and each of them pays its price."""
        while len(candidate.terms) > 1:
            shorter = min((candidate.put(i, None) for i in range(len(candidate.terms))), key=self.cost)
            if len(candidate.terms) <= max_terms and self.cost(shorter) > self.cost(candidate):
                break
            candidate = shorter
        return candidate
