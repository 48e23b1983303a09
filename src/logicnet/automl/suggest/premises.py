"""Rules whose premise is a few conditions on other columns, found by beam search and sequential covering."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from logicnet.automl.suggest.columns import FEWEST_ROWS, Among, Column, ColumnThreshold, Condition, conjunction
from logicnet.automl.suggest.evidence import (
    STRONG,
    RuleEvidence,
    Split,
    Suggestion,
    allowed_rate,
    how_many,
    needed_surprise,
    surprise,
)
from logicnet.automl.suggest.facts import packed, size

MOST_CONDITIONS = 3  # in one premise
BEAM = 4  # premises that are extended for their reach, and as many for their purity
MOST_RULES = 12  # of either kind, hard or soft, for one conclusion
MOST_REJECTED = 2  # premises in a row, before the search for a conclusion ends
MARGIN = 0.7  # of the allowed failures. A search that used them all would pass on new rows only half the time
ROUNDING_LOSS = 3.0  # the surprise that a rounder threshold may cost: a few rows
SOFT_ROUNDING_LOSS = 0.05  # or for a soft rule, this share of it
EDGE = 0.2  # the share of the rows just outside a hard rule's premise on which its conclusion must fail

Premise = tuple[Condition, ...]


@dataclass(frozen=True)
class Conclusion:
    """A statement about an output. `holds` and `fails` are [rows], and both False where the output is unknown."""

    text: str
    holds: np.ndarray
    fails: np.ndarray

    @property
    def chance(self) -> float:
        """The share of known rows on which it fails."""
        failing = how_many(self.fails)
        return failing / max(failing + how_many(self.holds), 1)


def rows_of(premise: Premise) -> np.ndarray:
    """[rows]: where all its conditions hold. With no conditions it is one True, which broadcasts."""
    return np.all([condition.holds() for condition in premise], 0)


class PremiseSearch:
    """The conditions that a table's columns offer, and the search among them.

    Args:
        columns: What a premise may read.
        split: Which rows to search.
        confidence: The share of its rows on which a soft rule must hold.
        conclusions: How many conclusions will be tried, since each is a further chance to be misled.
    """

    def __init__(self, columns: Sequence[Column], split: Split, confidence: float, conclusions: int) -> None:
        self.split = split
        self.confidence = confidence
        self.conclusions = conclusions
        self.conditions: list[Condition] = []
        sets = []
        for column in columns:
            for condition, rows in column.conditions(split.searched):
                if FEWEST_ROWS <= how_many(rows) < len(rows):
                    self.conditions.append(condition)
                    sets.append(packed(rows))
        self._sets = np.array(sets)

    def rules(self, conclusion: Conclusion, covered: np.ndarray, hard: bool) -> list[tuple[Suggestion, np.ndarray]]:
        """Rules for one conclusion, each with the rows of its premise.

        Each is judged on the rows that neither `covered` [rows] nor an earlier one has, so none repeats another.
        """
        if not self.conditions:
            return []
        known = conclusion.holds | conclusion.fails
        remaining = known & ~covered
        unsearched = remaining.copy()
        premises: list[Premise] = []
        rejected = 0
        while len(premises) < MOST_RULES and rejected < MOST_REJECTED:
            premise = self._best_premise(conclusion, unsearched, hard)
            if not premise:
                break
            rows = rows_of(premise)
            unsearched &= ~rows
            new = RuleEvidence.count(rows & remaining, conclusion.fails, conclusion.chance, self.split)
            accepted = new.held_out_support > 0 and new.convinces(self.confidence, self._candidates(len(premise)))
            if hard:
                accepted = accepted and _is_law(premise, conclusion)
            else:
                accepted = accepted and self._evidence(premise, conclusion).convinces(self.confidence, 1)
            if accepted:
                premises.append(premise)
                remaining &= ~rows
                rejected = 0
            else:
                rejected += 1
        return [self._suggestion(premise, conclusion, hard) for premise in _with_levels_joined(premises)]

    def _candidates(self, conditions: int) -> float:
        return MOST_CONDITIONS * self.conclusions * math.comb(len(self.conditions), conditions)

    def _evidence(self, premise: Premise, conclusion: Conclusion) -> RuleEvidence:
        applies = rows_of(premise) & (conclusion.holds | conclusion.fails)
        return RuleEvidence.count(applies, conclusion.fails, conclusion.chance, self.split)

    def _suggestion(self, premise: Premise, conclusion: Conclusion, hard: bool) -> tuple[Suggestion, np.ndarray]:
        formula = f"{conjunction(premise)} -> {conclusion.text}"
        givens = tuple(condition.column.given for condition in premise)
        return Suggestion("condition", formula, hard, self._evidence(premise, conclusion), givens), rows_of(premise)

    def _best_premise(self, conclusion: Conclusion, among: np.ndarray, hard: bool) -> Premise:
        """The most surprising premise on the searched rows of `among`, less a charge for each condition."""
        searched = self.split.searched
        chance = conclusion.chance
        allowed = 0.0 if hard else MARGIN * float(allowed_rate(chance, self.confidence))
        failing = packed(conclusion.fails[searched])
        charge = math.log(len(self.conditions))
        # A premise must promise to be convincing once the held-out rows are counted too.
        best_score = needed_surprise(self.conclusions) / 2
        best: tuple[int, ...] = ()
        beam: list[tuple[int, ...]] = [()]
        everywhere = packed(among[searched])
        for length in range(1, MOST_CONDITIONS + 1):
            support = np.empty((len(beam), len(self.conditions)), np.int64)
            failures = np.empty_like(support)
            for at, chosen in enumerate(beam):
                rows = np.bitwise_and.reduce(self._sets[list(chosen)]) & everywhere
                support[at] = size(self._sets & rows)
                failures[at] = size(self._sets & (rows & failing))
                changes_nothing = support[at] == size(rows)
                support[at, changes_nothing] = 0
                failures[at, changes_nothing] = 0
            reach = surprise(support, failures, chance)
            scores = np.where(failures <= allowed * support, reach - length * charge, 0)
            if scores.max() > best_score:
                best_score = scores.max()
                at, condition = divmod(int(scores.argmax()), len(self.conditions))
                best = (*beam[at], condition)
            # Cut down to its rows that hold, a premise would be this surprising. Nothing made from it can be more so.
            hope = surprise(support - failures, 0, chance) - (length + 1) * charge
            hopeful = (hope > best_score) & (reach > charge)
            purity = (support - failures) / (support + 20 * chance)  # shrunk, so that a few rows do not win
            picked = [at for merit in (reach, purity) for at in _largest(np.where(hopeful, merit, 0), BEAM)]
            extended = [(*beam[at // len(self.conditions)], at % len(self.conditions)) for at in picked]
            beam = sorted({tuple(sorted(chosen)) for chosen in extended})
            if not beam:
                break
        premise = tuple(self.conditions[at] for at in best)
        return _polished(premise, conclusion, among & ~self.split.held_out, allowed, charge)


def _polished(premise: Premise, conclusion: Conclusion, rows: np.ndarray, allowed: float, charge: float) -> Premise:
    """With round thresholds, and without the conditions that these leave idle. `rows` are those to judge by."""

    def rounded(conditions: Premise) -> Premise:
        for at, condition in enumerate(conditions):
            if isinstance(condition, ColumnThreshold):
                others = conditions[:at] + conditions[at + 1 :]
                among = rows & rows_of(others) & ~np.isnan(condition.column.values)
                conditions = (*others[:at], _rounded(condition, among, conclusion, allowed), *others[at:])
        return conditions

    def score(conditions: Premise) -> float:
        inside = rows & rows_of(conditions)
        support = how_many(inside)
        failures = how_many(inside & conclusion.fails)
        if failures > allowed * support:
            return -math.inf
        return float(surprise(support, failures, conclusion.chance)) - len(conditions) * charge

    premise = rounded(premise)
    while len(premise) > 1:
        shorter = max((rounded(premise[:at] + premise[at + 1 :]) for at in range(len(premise))), key=score)
        if score(shorter) < score(premise):
            break
        premise = shorter
    return premise


def _largest(merits: np.ndarray, count: int) -> list[int]:
    """The flat positions of the largest merits that are above 0."""
    positive = np.flatnonzero(merits > 0)
    return positive[np.argsort(-merits.flat[positive], kind="stable")[:count]].tolist()


def _rounded(threshold: ColumnThreshold, rows: np.ndarray, conclusion: Conclusion, allowed: float) -> ColumnThreshold:
    """The threshold moved from its quantile to where the rule ends, and then to a round number near there."""
    values = threshold.column.values[rows]
    every = np.sort(values)
    failing = np.sort(values[conclusion.fails[rows]])

    def count(ordered: np.ndarray, comparison: str, cuts: np.ndarray) -> np.ndarray:
        below = np.searchsorted(ordered, cuts, "right" if comparison in ("<=", ">") else "left")
        return below if threshold.is_upper else len(ordered) - below

    def scores(comparison: str, cuts: np.ndarray) -> np.ndarray:
        support = count(every, comparison, cuts)
        failures = count(failing, comparison, cuts)
        return np.where(failures <= allowed * support, surprise(support, failures, conclusion.chance), 0)

    best = scores(threshold.comparison, np.unique(values)).max()
    if best == 0:
        return threshold
    enough = best - max(ROUNDING_LOSS, SOFT_ROUNDING_LOSS * best if allowed else 0)
    for cuts in threshold.column.round_cuts(values):
        for comparison in ("<", "<=") if threshold.is_upper else (">=", ">"):
            good = cuts[scores(comparison, cuts) >= max(enough, best / 2)]
            if len(good):  # the tightest, since the last rows before the first failure may have held by luck
                return replace(threshold, comparison=comparison, cut=float(good[0 if threshold.is_upper else -1]))
    return threshold


def _is_law(premise: Premise, conclusion: Conclusion) -> bool:
    """Whether the rule never fails, though the rows just outside each of its conditions fail often.

    Far enough out on a tail, any trend leaves a stretch with no failure, and the next sample has one. What tells a law
    from that is its sharp edge.
    """
    known = conclusion.holds | conclusion.fails
    inside = rows_of(premise) & known
    support = how_many(inside)
    if (inside & conclusion.fails).any():
        return False
    for at, condition in enumerate(premise):
        outside = known & rows_of(premise[:at] + premise[at + 1 :]) & ~inside
        if isinstance(condition, ColumnThreshold):
            distances = np.abs(condition.column.values - condition.cut)
            outside &= ~np.isnan(distances)
            if outside.any():
                nearest = min(max(support // 4, 20), how_many(outside))
                outside &= distances <= np.sort(distances[outside])[nearest - 1]
        failures = how_many(outside & conclusion.fails)
        rate = failures / max(how_many(outside), 1)
        if rate < EDGE or support * rate < STRONG:
            return False
    return True


def _with_levels_joined(premises: list[Premise]) -> Iterator[Premise]:
    """`city = "Rome"` and `city = "Milan"`, each a whole premise, become one."""
    levels: dict[Column, list[Among]] = defaultdict(list)
    for premise in premises:
        if len(premise) == 1 and isinstance(premise[0], Among):
            levels[premise[0].column].append(premise[0])
        else:
            yield premise
    for conditions in levels.values():
        joined = sorted(level for condition in conditions for level in condition.levels)
        yield (replace(conditions[0], levels=tuple(joined)),)
