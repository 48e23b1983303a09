"""Bounds on numeric outputs: by a constant, and by a sum of other numbers of the same row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from logicnet.automl.suggest.columns import Numbers, spelled_number
from logicnet.automl.suggest.evidence import RULE_OF_THREE_ROWS, STRONG, RuleEvidence, Split, Suggestion, how_many
from logicnet.automl.suggest.facts import spelled

FEWEST_ROWS = 30  # of a number that gets bounds
PILE = 0.02  # the share of rows that a value must have to be a pile
MOST_TERMS = 6
ROUNDING = 1e-12  # relative to a sum, which may be off in its last digits


def pile_at(values: np.ndarray, value: float) -> bool:
    """Whether so many of the known values equal this one that it is no chance, as when tips are 0."""
    return how_many(values == value) >= max(STRONG, PILE * len(values))


def bounds(outputs: Sequence[Numbers], columns: Sequence[Numbers], split: Split, confidence: float) -> list[Suggestion]:
    """The bounds on `outputs`, some of which may read the other numeric `columns`."""
    numbers = [*outputs, *columns]
    sums: list[_ColumnSum] = []
    for whole in numbers:
        # A rule must be about an output, so a column's first part is one.
        first_parts = numbers if whole in outputs else outputs
        found = _ColumnSum.find(whole, first_parts, numbers, split, confidence)
        if found is not None and not any(found.restates(earlier) for earlier in sums):
            sums.append(found)
    signs = {output for output in outputs if not (output.values < 0).any()}
    suggestions = [found.suggestion(outputs) for found in sums]
    for output in outputs:
        has_parts = any(found.whole is output and found.hard and signs.issuperset(found.parts) for found in sums)
        for rule in _constant_bounds(output, split):
            if not (has_parts and rule.formula.endswith(">= 0")):
                suggestions.append(rule)
    return suggestions


def _constant_bounds(output: Numbers, split: Split) -> Iterator[Suggestion]:
    """The least and the greatest value, if the held-out rows keep to them.

    Any sample has both, so that alone is no evidence. A bound is hard if rows pile up on it, or if it is 0 and
    keeps the sign. Any other is soft, and is moved outward to a round number.
    """
    values = output.values
    known = ~np.isnan(values)
    searched = values[known & ~split.held_out]
    if len(searched) < FEWEST_ROWS or np.ptp(searched) == 0:
        return
    step = 10.0 ** math.floor(math.log10(np.ptp(searched))) / 2
    for comparison, outward in ((">=", -1.0), ("<=", 1.0)):
        extreme = float((outward * searched).max())  # with the sign turned, a lower bound is an upper one
        is_pile = pile_at(outward * values[known], extreme)
        bound = extreme if is_pile else float(f"{math.ceil(extreme / step) * step:.12g}")
        keeps_sign = bound == 0 and how_many(known) >= RULE_OF_THREE_ROWS
        evidence = RuleEvidence.alone(known, outward * values > bound, split)
        if evidence.failures == 0:
            formula = f"{spelled(output.name)} {comparison} {spelled_number(outward * bound)}"
            yield Suggestion("bound", formula, is_pile or keeps_sign, evidence)


@dataclass(frozen=True)
class _ColumnSum:
    """`total >= fare + tip`. `rest` [rows] is the whole less the parts."""

    whole: Numbers
    parts: tuple[Numbers, ...]
    rest: np.ndarray
    evidence: RuleEvidence

    @classmethod
    def find(
        cls, whole: Numbers, first_parts: Sequence[Numbers], parts: Sequence[Numbers], split: Split, confidence: float
    ) -> "_ColumnSum | None":
        """Take one part after another out of the whole, while one fits that would not fit another row's rest."""
        found = None
        slack = ROUNDING * np.abs(whole.values)
        for _ in range(MOST_TERMS):
            rest = whole.values if found is None else found.rest
            taken = () if found is None else found.parts
            longer = []
            for part in parts if taken else first_parts:
                if part is whole or part in taken:
                    continue
                evidence = _fits(part.values, rest + slack, split, confidence)
                # A sum that held on every row is not traded for a longer one that does not.
                is_worse = (
                    found is not None and evidence is not None and evidence.failures > 2 * found.evidence.failures
                )
                if evidence is not None and not is_worse and evidence.convinces(confidence, len(parts) ** 2):
                    longer.append(cls(whole, (*taken, part), rest - part.values, evidence))
            if not longer:
                break
            found = max(longer, key=lambda candidate: candidate.evidence.surprise)
        return found

    @property
    def gaps(self) -> np.ndarray:
        """The rest of each row that has all the numbers, and 0 where that is only rounding."""
        known = ~np.isnan(self.rest)
        return np.where(np.abs(self.rest) <= ROUNDING * np.abs(self.whole.values), 0, self.rest)[known]

    @property
    def hard(self) -> bool:
        """It never failed, and rows crowd up to it. If they thin out toward it, one of the next will cross it."""
        gaps = self.gaps
        crowd = how_many(gaps <= np.median(gaps) / 5)
        return bool(self.evidence.failures == 0 and self.evidence.expected >= STRONG and crowd >= PILE * len(gaps))

    def restates(self, other: "_ColumnSum") -> bool:
        """Whether the other is an equation in the same numbers."""
        return {self.whole, *self.parts} <= {other.whole, *other.parts} and not other.gaps.any()

    def suggestion(self, outputs: Sequence[Numbers]) -> Suggestion:
        """As a rule. It is an equation if no row has a rest."""
        comparison = ">=" if self.gaps.any() else "="
        formula = f"{spelled(self.whole.name)} {comparison} {' + '.join(spelled(part.name) for part in self.parts)}"
        givens = tuple(number.given for number in (self.whole, *self.parts) if number not in outputs)
        return Suggestion("bound", formula, self.hard, self.evidence, givens)


def _fits(part: np.ndarray, room: np.ndarray, split: Split, confidence: float) -> RuleEvidence | None:
    """The record of `part <= room`, or None if the searched rows already refute it."""
    both = ~np.isnan(part) & ~np.isnan(room)
    searched = both & ~split.held_out
    fails = part > room
    if not searched.any() or fails[searched].mean() > 1 - confidence:
        return None
    # How often a row's part is too large for the room of a row drawn at random.
    chance = np.searchsorted(np.sort(room[searched]), part[searched]).mean() / how_many(searched)
    return RuleEvidence.count(both, fails, float(chance), split)
