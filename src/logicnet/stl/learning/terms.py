"""The formulas that the learners look for, and the cost by which they are compared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from logicnet.stl.learning.features import LAST, Feature, TrainingSignals

# Beside a plain term's size of 1. Each has one more thing to choose, and to read.
NESTED_SIZE = 0.5
DERIVED_SIZE = 0.25
FEW = 100  # among fewer signals, a formula with no errors is easily found by chance
ECHO = 0.25  # a term that is worth less than this share of its price to the robustness only repeats others
PLENTY = 512  # from this many signals on, the blur fades


class Threshold(NamedTuple):
    """A term: `feature >= level` when `above`, and else `feature < level`."""

    feature: Feature
    above: bool
    level: float

    @property
    def is_always(self) -> bool:
        """Whether the outer operator is always (G, GF) and not eventually (F, FG)."""
        return self.feature.least == self.above


Clause = tuple[Threshold, ...]


def size_of(feature: Feature) -> float:
    """How much a term on this feature counts against a formula."""
    size = 1.0
    if feature.inner or feature.start == LAST:
        size += NESTED_SIZE
    if feature.channel.is_derived:
        size += DERIVED_SIZE
    return size


class Candidate(NamedTuple):
    """All the terms of any one clause; or, when `negated`, the opposite of that."""

    clauses: tuple[Clause, ...] = ()
    negated: bool = False

    @property
    def terms(self) -> list[Threshold]:
        return [term for clause in self.clauses for term in clause]

    def places(self) -> Iterator[tuple[int, int]]:
        """Each term's clause, and its position in it."""
        for index, clause in enumerate(self.clauses):
            for position in range(len(clause)):
                yield index, position

    def with_clause(self, index: int, clause: Clause) -> "Candidate":
        """With `clause` in place of the one at `index`, or after the last. An empty one is left out."""
        clauses = (*self.clauses[:index], clause, *self.clauses[index + 1 :])
        return Candidate(tuple(filter(None, clauses)), self.negated)

    def with_term(self, index: int, position: int, term: Threshold | None) -> "Candidate":
        """With `term` at a place, or with None without the term there."""
        clause = self.clauses[index]
        terms = (*clause[:position], term, *clause[position + 1 :])
        return self.with_clause(index, tuple(term for term in terms if term is not None))

    def mapped(self, change: Callable[[Threshold], Threshold]) -> "Candidate":
        """With each term changed."""
        return Candidate(tuple(tuple(map(change, clause)) for clause in self.clauses), self.negated)

    def opposite(self) -> "Candidate":
        return Candidate(self.clauses, not self.negated)


@dataclass(frozen=True)
class Style:
    """How a formula trades length and margins against errors.

    Attributes:
        blur: The noise that a feature is taken to have, on its scale from 0 to 1.
        factor: The share by which each term has to cut the loss, plus 1.
        price: What each term costs besides, in signals.
        exact_bounds: Whether intervals move off the grid, sample by sample.
        both_forms: Whether to try a formula for the other classes, negated, as well as one for the class itself.
    """

    blur: float
    factor: float
    price: float
    exact_bounds: bool
    both_forms: bool


STYLES = {
    "concise": Style(blur=0.013, factor=1.15, price=1.0, exact_bounds=True, both_forms=True),
    "robust": Style(blur=0.03, factor=1.04, price=0.5, exact_bounds=False, both_forms=False),
    "detailed": Style(blur=0.0035, factor=1.03, price=0.4, exact_bounds=False, both_forms=False),
}
# Among few signals one term often parts the classes by luck, and more terms with wider margins hedge against that.
ROBUST_AMONG_FEW = Style(blur=0.045, factor=1.04, price=0.1, exact_bounds=False, both_forms=False)


class ClassTask:
    """Telling one class from the rest.

    The loss of a candidate is its expected error when each feature is blurred by logistic noise. Among formulas with
    no errors, it prefers the one with the widest margins.

    Args:
        signals: What to learn from.
        positive: `[signals]`, True for the class.
        weights: `[signals]`, which add up to 1. A signal that is held out has none.
        originals: How many of the signals are not copies.
        style: The blur and the price of a term.
    """

    def __init__(
        self, signals: TrainingSignals, positive: np.ndarray, weights: np.ndarray, originals: int, style: Style
    ) -> None:
        self.signals = signals
        self.positive = positive
        self.weights = weights
        self.originals = originals
        self.style = style
        self.blur = style.blur * min(PLENTY / originals, 1.0) ** 0.5
        self.term_price = style.price / originals
        # For each signal, how far the loss falls when the formula holds on it.
        self.rewards = np.where(positive, weights, -weights)
        self.chance = lru_cache(256)(self._chance)

    def _chance(self, term: Threshold) -> np.ndarray:
        """For each signal, the probability that the blurred term holds."""
        scale = self.signals.scale(term.feature)
        margins = (scale.positions - np.float64(scale.position_of(term.level))) / self.blur
        return 0.5 + 0.5 * np.tanh(margins / (2 if term.above else -2))

    def truth(self, term: Threshold) -> np.ndarray:
        """For each signal, whether the term holds."""
        return (self.signals.scale(term.feature).values >= term.level) == term.above

    def _all(self, clause: Clause, chance: Callable[[Threshold], np.ndarray]) -> np.ndarray:
        product = np.ones(self.signals.count)
        for term in clause:
            product *= chance(term)
        return product

    def _none(self, clauses: Sequence[Clause], chance: Callable[[Threshold], np.ndarray]) -> np.ndarray:
        product = np.ones(self.signals.count)
        for clause in clauses:
            product *= 1 - self._all(clause, chance)
        return product

    def _loss(self, candidate: Candidate, chance: Callable[[Threshold], np.ndarray]) -> float:
        none = self._none(candidate.clauses, chance)
        holds = none if candidate.negated else 1 - none
        return float(self.weights @ np.where(self.positive, 1 - holds, holds))

    def loss(self, candidate: Candidate) -> float:
        """The expected error under the blur."""
        return self._loss(candidate, self.chance)

    def error(self, candidate: Candidate) -> float:
        """The weight of the signals that it gets wrong."""
        return self._loss(candidate, self.truth)

    def cost(self, candidate: Candidate) -> float:
        """The loss, with a price on length."""
        size = sum(size_of(term.feature) for term in candidate.terms)
        return self.loss(candidate) * self.style.factor**size + self.term_price * size

    def stakes(self, candidate: Candidate, index: int, others: Clause, blurred: bool = True) -> np.ndarray:
        """For each signal, how far the loss falls when a term holds that makes up clause `index` with `others`.

        The loss is linear in that term's chance, so one sum over the signals scores any threshold.
        """
        chance = self.chance if blurred else self.truth
        elsewhere = candidate.clauses[:index] + candidate.clauses[index + 1 :]
        stakes = self.rewards * self._none(elsewhere, chance) * self._all(others, chance)
        return -stakes if candidate.negated else stakes

    def flawless(self, candidate: Candidate) -> Candidate | None:
        """The candidate with thresholds moved, by little more than the blur, so that it is right on every signal.

        None if there is no such move, or the signals are too few to tell. Terms added to a flawless formula would
        only fit the blur.
        """
        if self.originals < FEW or self.error(candidate) > 0.05:
            return None
        for index, position in candidate.places():
            if not self.error(candidate):
                return candidate
            clause = candidate.clauses[index]
            term = clause[position]
            stakes = self.stakes(candidate, index, clause[:position] + clause[position + 1 :], blurred=False)
            wants_above = stakes if term.above else -stakes
            scale = self.signals.scale(term.feature)
            here = scale.position_of(term.level)
            low = scale.values[wants_above < 0].max(initial=scale.value_at(here - 3 * self.blur))
            high = scale.values[wants_above > 0].min(initial=scale.value_at(here + 3 * self.blur))
            if low < high and not low < term.level <= high:
                candidate = candidate.with_term(index, position, term._replace(level=float(low + high) / 2))
        return None if self.error(candidate) else candidate

    def without_echoes(self, candidate: Candidate) -> Candidate:
        """Without the terms that only repeat others.

        The loss blurs each term by itself, so a repeat sharpens a boundary. In the formula's robustness, which takes
        the least and the greatest of its terms, it changes nothing.
        """

        def loss(option: Candidate) -> float:
            holds = np.max([np.min([self.chance(term) for term in clause], 0) for clause in option.clauses], 0)
            return float(self.weights @ np.where(self.positive != option.negated, 1 - holds, holds))

        while len(candidate.terms) > 1:
            shorter = min(_shortened(candidate), key=loss)
            if loss(shorter) > loss(candidate) + ECHO * self.term_price:
                break
            candidate = shorter
        return candidate

    def pruned(self, candidate: Candidate, max_terms: int) -> Candidate:
        """Drop the least useful terms, until at most `max_terms` are left and each of them pays its price."""
        while len(candidate.terms) > 1:
            shorter = min(_shortened(candidate), key=self.cost)
            if len(candidate.terms) <= max_terms and self.cost(shorter) > self.cost(candidate):
                break
            candidate = shorter
        return candidate


def _shortened(candidate: Candidate) -> list[Candidate]:
    """The candidate without each of its terms, and without each of its clauses."""
    options = [candidate.with_term(index, position, None) for index, position in candidate.places()]
    if len(candidate.clauses) > 1:
        options += [candidate.with_clause(index, ()) for index in range(len(candidate.clauses))]
    return options
