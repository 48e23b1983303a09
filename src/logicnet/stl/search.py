"""Greedy search for a formula: screen a grid of terms, then move the best one's bounds sample by sample."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from logicnet._numba import kernel
from logicnet.stl.terms import Candidate, Feature, Signals, Task, Term

GRID_CELLS = 12_000_000  # features x signals in the grid
GRID_SIGNALS = 1024  # signals that the grid screens on; moving a term uses them all
GRID_POINTS = 24
INNER_SHARES = (0.0, 0.04, 0.08, 0.16, 0.32)  # inner windows, as shares of the signals' length
SPAN = 4.0  # thresholds lie within this many spreads of a feature's mean
COARSE, FINE = 64, 512  # bins over that span
CAUTIONS = (1.0, 5.0)  # how much dearer it is for a first term to lose a signal than to admit one
TIE = 1e-6  # gains this near are equal in float32
SHORTLIST = 16  # features that go from the coarse bins to the fine ones


@kernel()
def _histograms(codes: np.ndarray, stakes: np.ndarray, bins: int) -> np.ndarray:
    sums = np.zeros((len(codes), bins), np.float32)
    busy = np.flatnonzero(stakes)
    for row in range(len(codes)):
        for i in busy:
            sums[row, codes[row, i]] += stakes[i]
    return sums


@cache
def _blur(bins: int, noise: float) -> np.ndarray:
    """[bin, threshold]: the chance, less a half, that a value in the bin is above the threshold."""
    centres = (np.arange(bins) + 0.5) * 2 * SPAN / bins
    edges = np.arange(1, bins) * 2 * SPAN / bins
    return (0.5 * np.tanh((centres[:, None] - edges) / (2 * noise))).astype(np.float32)


class _Binned:
    """Features `[features, signals]` cut into bins, so that all thresholds are tried with one matrix product."""

    def __init__(self, features: np.ndarray, task: Task, bins: int) -> None:
        self.mean, self.spread = task.moments(features)
        places = (features - self.mean[:, None]) * (bins / (2 * SPAN) / self.spread[:, None]) + bins / 2
        self.codes, self.blur = places.clip(0, bins - 1).astype(np.uint16), _blur(bins, task.noise)

    def best(self, stakes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each feature, the greatest gain, and the direction and threshold that bring it."""
        bins, scale = len(self.blur), np.abs(stakes).max() or 1.0
        scaled = np.where(np.abs(stakes) > 1e-6 * scale, stakes / scale, 0).astype(np.float32)
        gains = _histograms(self.codes, scaled, bins) @ self.blur
        sizes = np.abs(gains)
        # Across a wide gap the gain is flat to the last digit: take the middle of the gap.
        top = sizes >= sizes.max(1, keepdims=True) * (1 - TIE)
        middle = (top.argmax(1) + bins - 2 - top[:, ::-1].argmax(1)) // 2
        rows = np.arange(len(gains))
        at = np.where(top[rows, middle], middle, top.argmax(1))
        return sizes[rows, at], gains[rows, at] > 0, self.mean + self.spread * SPAN * (2 * (at + 1) / bins - 1)


def inner_widths(time: int) -> list[int]:
    """The inner windows of the nested templates that the learners start from; 0 is a plain template."""
    return sorted({int(np.ceil(share * (time - 1))) for share in INNER_SHARES})


class Grid:
    """Every template on every channel between evenly spaced times, on a sample of the signals. All classes share it."""

    def __init__(self, signals: Signals, rows: np.ndarray) -> None:
        self.rows, self.signals = rows, Signals(np.ascontiguousarray(signals.values[..., rows]), signals.shortest)
        kinds = list(product(range(signals.channels), (True, False), inner_widths(signals.time)))
        room = np.sqrt(2 * GRID_CELLS / (len(kinds) * max(len(rows), 4 * COARSE)))
        count = int(np.clip(room, 2, GRID_POINTS))
        self.step = max(signals.time // count, 1)
        self.features: list[Feature] = []
        blocks = []
        for channel, least, inner in kinds:
            points = np.unique(np.linspace(0, signals.time - 1 - inner, count).round().astype(int))
            trace, extreme = self.signals.trace(channel, least, inner), np.minimum if least else np.maximum
            gaps = extreme(extreme.reduceat(trace, points)[:-1], trace[points[1:]])
            for i, start in enumerate(points[points < signals.shortest].tolist()):
                blocks += [trace[start : start + 1], extreme.accumulate(gaps[i:])]
                self.features += [Feature(channel, least, inner, start, end) for end in points[i:].tolist()]
        self.values = np.concatenate(blocks)
        self.nested = np.array([feature.inner > 0 for feature in self.features])


class Search:
    """Adds the term that helps most, then chooses each term again given the others, while the cost falls."""

    def __init__(self, task: Task, grid: Grid) -> None:
        self.task, self.grid = task, grid
        # The sample holds rare classes in full and common ones in part, so each side's weight is restored.
        sampled, weights = task.positive[grid.rows], task.weights[grid.rows]
        sides = [task.weights[task.positive == side].sum() / weights[sampled == side].sum() for side in (False, True)]
        self.boost = np.where(sampled, sides[1], sides[0])
        sample = Task(grid.signals, sampled, weights * self.boost, max(task.noise, SPAN / COARSE), len(sampled))
        self.binned = _Binned(grid.values, sample, COARSE)

    def run(self, max_terms: int) -> Candidate:
        starts = []
        for negated, caution in product((False, True), CAUTIONS):
            # A conjunction may describe the class or the rest. Later terms can only narrow it, so a first term
            # that keeps nearly all of its side may be a better start than the one that is best alone.
            stakes = -self.task.rewards if negated else self.task.rewards
            bias = np.where(stakes > 0, caution, 1)
            biased = replace(self.task, weights=self.task.weights * bias / (self.task.weights @ bias))
            firsts = self._best_terms(bias * stakes)
            starts.append(min((Candidate((term,), negated=negated) for term in firsts), key=biased.cost))
        stages = []
        for start in dict.fromkeys(starts):
            for stage in self._stages(start, max_terms):
                stages.append(stage := self.task.pruned(stage, max_terms))
                if self.task.flawless(stage):
                    max_terms = len(stage.terms)
                    break
        return min((stage for stage in stages if len(stage.terms) <= max_terms), key=self.task.cost)

    def _stages(self, current: Candidate, max_terms: int) -> Iterator[Candidate]:
        """Ever longer candidates, until two terms in a row have not paid for themselves."""
        cost, best = self.task.cost, current
        yield current
        while (
            len(current.terms) < min(max_terms, len(best.terms) + 2) and self.task.loss(current) > self.task.term_price
        ):
            current = min((self._choose(*opening) for opening in _openings(current)), key=cost)
            for index in range(len(current.terms)):
                current = min(current, self._choose(current, index), key=cost)
            best = min(best, current := self.polish(current), key=cost)
            yield current

    def polish(self, candidate: Candidate) -> Candidate:
        """Move each term's bounds and threshold to the nearest optimum."""
        for index in range(len(candidate.terms)):
            term = self._climb([candidate.terms[index].feature], self.task.stakes(candidate, index), 2)
            candidate = min(candidate, candidate.put(index, term), key=self.task.cost)
        return candidate

    def _choose(self, candidate: Candidate, index: int) -> Candidate:
        """The candidate with the best term in the place of `terms[index]`."""
        terms = self._best_terms(self.task.stakes(candidate, index))
        return min((candidate.put(index, term) for term in terms), key=self.task.cost)

    def _best_terms(self, stakes: np.ndarray) -> Iterator[Term]:
        """The best term of a plain template, and the best of a nested one."""
        order = np.argsort(-self.binned.best(stakes[self.grid.rows] * self.boost)[0], kind="stable")
        for nested in np.unique(self.grid.nested):
            shortlist = order[self.grid.nested[order] == nested][:SHORTLIST]
            yield self._climb([self.grid.features[i] for i in shortlist], stakes, self.grid.step)

    def _climb(self, features: list[Feature], stakes: np.ndarray, step: int) -> Term:
        """The best of the features, moved by ever smaller steps while that gains anything."""
        signals, record = self.task.signals, -1.0
        while step:
            values = np.stack([signals.feature(feature) for feature in features])
            gains, above, thresholds = _Binned(values, self.task, FINE).best(stakes)
            best = int(np.argmax(gains >= gains.max() * (1 - TIE)))
            if gains[best] > record * (1 + TIE):
                record, term = gains[best], Term(features[best], bool(above[best]), float(thresholds[best]))
            else:
                step //= 2
            features = _neighbours(term.feature, step, signals)
        return term


def _openings(candidate: Candidate) -> list[tuple[Candidate, int]]:
    """The places where a term can be added: each a candidate with a stand-in there, and the stand-in's index."""
    required, options, new = candidate.required, candidate.options, candidate.terms[:1]
    openings = [(replace(candidate, required=new + required), 0)]
    if options:
        return [*openings, (replace(candidate, options=options + new), len(candidate.terms))]
    for i, term in enumerate(required):
        paired = Candidate(required[:i] + required[i + 1 :], (term, *new), candidate.negated)
        openings.append((paired, len(required)))
    return openings


def _neighbours(feature: Feature, step: int, signals: Signals) -> list[Feature]:
    """The feature, then those whose bounds lie one step away. A plain template stays plain."""
    moves = [(0, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1), (1, 0, 0), (1, 0, -1), (1, -1, -1), (1, -1, 0)]
    found: dict[Feature, None] = {}
    for move, sign in product(moves if feature.inner else moves[:4], (step, -step)):
        inner, start, end = (
            at + sign * by for at, by in zip((feature.inner, feature.start, feature.end), move, strict=True)
        )
        inner, start, end = max(inner, 0), max(start, 0), min(end, signals.time - 1 - max(inner, 0))
        if start <= end and start < signals.shortest:
            found[Feature(feature.channel, feature.least, inner, start, end)] = None
    return list(found)
