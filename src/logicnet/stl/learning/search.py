"""Greedy search for a formula: screen a grid of terms, add what helps most, and choose the earlier terms again."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from logicnet.stl.learning.features import LAST, Feature, TrainingSignals
from logicnet.stl.learning.grid import COARSE, FINE, FeatureGrid, binned, threshold_gains
from logicnet.stl.learning.terms import Candidate, ClassTask, Clause, Threshold

SHORTLIST = 12  # features that go from the coarse bins to the fine ones
LONGEST_NEW_CLAUSE = 4
# Later terms can only narrow a clause. So its first ones are chosen as if losing a signal cost this many times more
# than admitting one.
CAUTION = 5.0
BAND_CAUTION = 2.0
TIE = 1e-6  # gains this near are equal in float32


class TermSearch:
    """Looks for the cheapest formula of one class."""

    def __init__(self, task: ClassTask, grid: FeatureGrid) -> None:
        self.task = task
        self.grid = grid
        self._kinds = [kind for kind in (np.flatnonzero(grid.sizes == 1), np.flatnonzero(grid.sizes > 1)) if len(kind)]
        # The grid's sample holds rare classes in full and common ones in part, so each side's weight is restored.
        sampled = task.positive[grid.rows]
        self._boost = np.ones(len(grid.rows))
        for side in (False, True):
            in_sample = task.weights[grid.rows][sampled == side].sum()
            self._boost[sampled == side] = task.weights[task.positive == side].sum() / (in_sample or 1.0)

    def run(self, max_terms: int) -> Candidate:
        """The best formula of at most `max_terms` terms."""
        task = self.task
        found = []
        for negated in (False, True) if task.style.both_forms else (False,):
            best = self._grown(Candidate(negated=negated), max_terms)
            found.append(best)
            if task.style.exact_bounds and task.flawless(best):
                max_terms = len(best.terms)
        return min((candidate for candidate in found if len(candidate.terms) <= max_terms), key=task.cost)

    def _grown(self, current: Candidate, max_terms: int) -> Candidate:
        """Add terms until two in a row have not paid for themselves."""
        task = self.task
        stages: list[Candidate] = []
        while len(current.terms) < max_terms:
            current, index = min(self._extensions(current, max_terms), key=lambda option: task.cost(option[0]))
            current = self.polish(self._chosen_again(current, index))
            if task.style.exact_bounds:
                for shorter in self._prefixes(task.pruned(current, max_terms)):
                    if task.flawless(shorter):
                        return shorter
            stages.append(current)
            shortest_best = min(stages, key=task.cost)
            if len(current.terms) >= len(shortest_best.terms) + 2 or task.loss(current) <= task.term_price:
                break
        best = min(stages, key=task.cost)
        for index in range(len(best.clauses)):
            best = self._chosen_again(best, index)
        return self.polish(task.without_echoes(task.pruned(best, max_terms)))

    def _prefixes(self, candidate: Candidate) -> Iterator[Candidate]:
        """The candidate cut to ever more terms, and at last whole. Some may be there only to fit the blur."""
        for count in range(1, len(candidate.terms)):
            shorter = self.task.pruned(candidate, count)
            if self.task.error(shorter) < 0.05:
                yield self.polish(shorter)
        yield candidate

    def _extensions(self, candidate: Candidate, max_terms: int) -> Iterator[tuple[Candidate, int]]:
        """The candidate with a term added to each clause, and with new clauses; and the clause that changed."""
        task = self.task
        for index, clause in enumerate(candidate.clauses):
            yield self._completed(candidate, index, clause), index
        index = len(candidate.clauses)
        yield self._completed(candidate, index, ()), index
        room = min(max_terms - len(candidate.terms), LONGEST_NEW_CLAUSE)
        if room < 2:
            return
        stakes = task.stakes(candidate, index, ())
        cautious = np.where(stakes > 0, CAUTION, 1.0) * stakes
        first = max(self._best_terms(cautious), key=lambda term: cautious @ task.chance(term))
        for seed in ((first,), self._best_band(np.where(stakes > 0, BAND_CAUTION, 1.0) * stakes)):
            option = candidate.with_clause(index, seed)
            yield option, index
            while len(option.clauses[index]) < room:
                longer = self._completed(option, index, option.clauses[index])
                if task.cost(longer) > task.cost(option):
                    break
                option = longer
                yield option, index

    def _completed(self, candidate: Candidate, index: int, others: Clause) -> Candidate:
        """The candidate whose clause `index` is `others` and the best term beside them."""
        terms = self._best_terms(self.task.stakes(candidate, index, others))
        return min((candidate.with_clause(index, (*others, term)) for term in terms), key=self.task.cost)

    def _chosen_again(self, candidate: Candidate, index: int) -> Candidate:
        """Replace each term of a clause in turn by the best one, given the others."""
        for term in candidate.clauses[index]:
            others = tuple(other for other in candidate.clauses[index] if other is not term)
            if len(others) < len(candidate.clauses[index]):
                candidate = min(candidate, self._completed(candidate, index, others), key=self.task.cost)
        return candidate

    def polish(self, candidate: Candidate) -> Candidate:
        """Move each term's threshold, and its bounds if the style allows, to the nearest optimum."""
        for index, position in candidate.places():
            clause = candidate.clauses[index]
            stakes = self.task.stakes(candidate, index, clause[:position] + clause[position + 1 :])
            term = self._climb([clause[position].feature], stakes, 2)
            candidate = min(candidate, candidate.with_term(index, position, term), key=self.task.cost)
        return candidate

    def _coarse_gains(self, stakes: np.ndarray) -> np.ndarray:
        blur = max(self.task.blur, 0.5 / COARSE)
        return threshold_gains(self.grid.codes, stakes[self.grid.rows] * self._boost, COARSE, blur)

    def _fine_gains(self, features: Sequence[Feature], stakes: np.ndarray) -> np.ndarray:
        positions = np.stack([self.task.signals.scale(feature).positions for feature in features])
        return threshold_gains(binned(positions, FINE), stakes, FINE, self.task.blur)

    def _term(self, feature: Feature, above: bool, edge: int) -> Threshold:
        return Threshold(feature, above, self.task.signals.scale(feature).value_at((edge + 1) / FINE))

    def _best_terms(self, stakes: np.ndarray) -> Iterator[Threshold]:
        """The best plain term, and the best that is nested or derived."""
        gains = np.abs(self._coarse_gains(stakes)).max(1)
        for kind in self._kinds:
            shortlist = kind[_highest(gains[kind], SHORTLIST)]
            yield self._climb([self.grid.features[i] for i in shortlist], stakes, self.grid.step)

    def _best_band(self, stakes: np.ndarray) -> Clause:
        """Two terms that keep one feature between two levels. Neither may be of any use alone."""
        gains = self._coarse_gains(stakes)
        widths = (np.maximum.accumulate(gains, 1) - gains).max(1) / 1.05**self.grid.sizes
        features = [self.grid.features[i] for i in _highest(widths, 2 * SHORTLIST)]
        gains = self._fine_gains(features, stakes)
        best, high = np.unravel_index((np.maximum.accumulate(gains, 1) - gains).argmax(), gains.shape)
        low = gains[best, : high + 1].argmax()
        return self._term(features[best], True, int(low)), self._term(features[best], False, int(high))

    def _climb(self, features: Sequence[Feature], stakes: np.ndarray, step: int) -> Threshold:
        """The best of the features, moved by ever smaller steps while that gains anything."""
        record = -1.0
        if not self.task.style.exact_bounds:
            step = 0
        while True:
            gains = self._fine_gains(features, stakes)
            sizes = np.abs(gains)
            peaks = sizes.max(1)
            best = int(np.argmax(peaks >= peaks.max() * (1 - TIE)))
            if peaks[best] > record * (1 + 100 * TIE):
                record = peaks[best]
                # Across a wide gap the gain is flat to the last digit: take the middle of the gap.
                flat = np.flatnonzero(sizes[best] >= record * (1 - TIE))
                edge = int(flat[len(flat) // 2])
                term = self._term(features[best], bool(gains[best, edge] > 0), edge)
            else:
                step //= 2
            if not step:
                return term
            features = _neighbours(term.feature, step, self.task.signals)


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the highest values, highest first, and earliest among equals."""
    rank = max(len(values) - count, 0)
    contenders = np.flatnonzero(values >= np.partition(values, rank)[rank])
    return contenders[np.argsort(-values[contenders], kind="stable")[:count]]


def _neighbours(feature: Feature, step: int, signals: TrainingSignals) -> list[Feature]:
    """The feature, then those whose bounds lie one step away."""
    if feature.start == LAST:
        return [feature]
    moves = [(0, 1, 0), (0, 0, 1), (0, 1, 1)]
    # Each new inner window takes a pass over all samples, which only an input's own channel is worth.
    if feature.inner and not feature.channel.is_derived:
        moves += [(1, 0, 0), (1, 0, -1), (1, -1, -1), (1, -1, 0)]
    found = {feature: None}
    for (widen, delay, extend), by in product(moves, (step, -step)):
        inner = max(feature.inner + by * widen, 0)
        start = max(feature.start + by * delay, 0)
        end = min(feature.end + by * extend, signals.last_end(inner))
        if inner and start == end:  # over a single time, a nested template is the plain one of its inner window
            neighbour = Feature(feature.channel, not feature.least, 0, start, min(start + inner, signals.time - 1))
        else:
            neighbour = Feature(feature.channel, feature.least, inner, start, end)
        if start <= end and start < signals.usual_length:
            found[neighbour] = None
    return list(found)
