"""Implications and exclusions between labels and the values of classes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from logicnet.automl.suggest.evidence import (
    RULE_OF_THREE_ROWS,
    STRONG,
    Kind,
    RuleEvidence,
    Split,
    Suggestion,
    allowed_rate,
    how_many,
    needed_surprise,
    surprise,
)
from logicnet.automl.suggest.facts import Consequences, RowFacts, negation, packed, size, spelled_set

FEWEST_ROWS = 5  # of a premise
HIERARCHY_ROWS = 20  # of a label that is put under another by a hard rule, in outputs that form a hierarchy
NEAR_MISSES = (
    0.25  # outputs form one if implications that fail once are at most this common, beside those that never do
)


@dataclass(frozen=True)
class _Implication:
    premise: int
    conclusion: int
    evidence: RuleEvidence


class OutputRules:
    """The search for rules between outputs. A rule is left out if it follows from those found before it.

    Args:
        facts: The outputs.
        split: Which rows to search.
        confidence: The share of its rows on which a soft rule must hold.
        settled: Pairs of targets, by position, whose relation another rule states.

    Attributes:
        consequences: What follows from the rules that were found.
        hard_consequences: After `find`, what follows from the hard ones alone.
    """

    def __init__(self, facts: RowFacts, split: Split, confidence: float, settled: Collection[tuple[int, int]]) -> None:
        self.facts = facts
        self.split = split
        self.confidence = confidence
        self.settled = settled
        self.consequences = Consequences(facts)
        self.hard_consequences = self.consequences
        self._common = np.flatnonzero(facts.sizes >= FEWEST_ROWS)

    def find(self) -> list[Suggestion]:
        """The hard rules, and then the soft ones."""
        candidates = self._candidates()
        between_labels = [pair for pair in candidates if all(map(self.facts.is_label, pair))]
        hard = self._hierarchy(between_labels)
        groups = list(self._exclusive_groups())
        for found in self._convincing(candidates):
            if found.evidence.failures == 0 and found.evidence.expected >= STRONG:
                hard.append(self._keep(found))
        self.consequences = deepcopy(self.consequences)
        soft = [self._keep(found) for found in self._convincing(candidates)]
        return [*self._constants(), *self._written(hard, True), *groups, *self._written(soft, False)]

    def _constants(self) -> Iterator[Suggestion]:
        """Labels that every row has, as the root of a hierarchy does. Nothing can be shown to imply such a one."""
        for literal in filter(self.facts.is_label, range(len(self.facts))):
            if self.facts.sizes[literal] >= RULE_OF_THREE_ROWS and self.facts.sizes[negation(literal)] == 0:
                evidence = RuleEvidence.alone(
                    self.facts.holds(literal), self.facts.holds(negation(literal)), self.split
                )
                yield Suggestion("implication", self.facts.text(literal), True, evidence)

    def _candidates(self) -> list[tuple[int, int]]:
        """The implications that hold on the searched rows, each link of a chain before what the chain implies."""
        if not len(self._common):
            return []
        facts = self.facts
        literals = self._common
        searched = self.split.searched
        true = np.stack([packed(facts.holds(literal, searched)) for literal in literals.tolist()])
        false = np.stack([packed(facts.holds(negation(literal), searched)) for literal in literals.tolist()])
        known = true | false
        chance = size(false) / np.maximum(size(known), 1)
        allowed = allowed_rate(chance, self.confidence)
        denial_sizes = facts.sizes[literals ^ 1]
        found = []
        for premise, rows in zip(literals.tolist(), true, strict=True):
            # An implication and its contrapositive are one rule, which is stated with the rarer premise.
            possible = (denial_sizes >= facts.sizes[premise]) & (facts.owners[literals] != facts.owners[premise])
            at = possible.nonzero()[0]
            support = size(rows & known[at])
            failures = size(rows & false[at])
            promising = surprise(support, failures, chance[at]) >= needed_surprise(1)
            for conclusion in literals[at[promising & (failures <= support * allowed[at])]].tolist():
                owners = sorted(facts.owners[[premise, conclusion]].tolist())
                if tuple(owners) in self.settled:
                    continue
                if facts.is_label(negation(premise)) and facts.is_label(negation(conclusion)):
                    found.append((negation(conclusion), negation(premise)))  # which reads better, with no "not"
                else:
                    found.append((premise, conclusion))

        def order(pair: tuple[int, int]) -> tuple[int, int]:
            """Each link of a chain joins sets of rows that are closer in size than the chain's ends. Among labels that
            always agree, columns that stand side by side are joined."""
            premise, conclusion = pair
            return facts.sizes[conclusion] - facts.sizes[premise], abs(premise - conclusion)

        return sorted(dict.fromkeys(found), key=order)

    def _convincing(self, candidates: list[tuple[int, int]]) -> Iterator[_Implication]:
        """Those that all the rows bear out, and that do not follow from what was kept by the time they come up."""
        facts = self.facts
        pairs = len(self._common) ** 2 / 2
        for premise, conclusion in candidates:
            if self.consequences.follows[premise, conclusion]:
                continue
            fails = facts.holds(negation(conclusion))
            applies = facts.holds(premise) & (fails | facts.holds(conclusion))
            evidence = RuleEvidence.count(applies, fails, self._chance(conclusion), self.split)
            if evidence.convinces(self.confidence, pairs):
                yield _Implication(premise, conclusion, evidence)

    def _chance(self, conclusion: int) -> float:
        false = int(self.facts.sizes[negation(conclusion)])
        return false / max(false + int(self.facts.sizes[conclusion]), 1)

    def _keep(self, found: _Implication) -> _Implication:
        self.consequences.add(found.premise, found.conclusion)
        return found

    def _hierarchy(self, candidates: list[tuple[int, int]]) -> list[_Implication]:
        """The hard implications between labels.

        Twenty rows say little for one implication. But as many of those that never failed will fail on new data as
        have failed just once (Good and Turing's estimate), so where few did, all are trusted on that little.
        """
        failures = [
            found.evidence.failures
            for found in self._convincing(candidates)
            if found.evidence.support >= HIERARCHY_ROWS
        ]
        is_hierarchy = failures.count(1) + 1 <= NEAR_MISSES * failures.count(0)
        kept = []
        for found in self._convincing(candidates):
            evidence = found.evidence
            is_enough = evidence.expected >= STRONG or (is_hierarchy and evidence.support >= HIERARCHY_ROWS)
            if evidence.failures == 0 and is_enough:
                kept.append(self._keep(found))
        return kept

    def _exclusive_groups(self) -> Iterator[Suggestion]:
        """Among labels with the same ancestors, the groups of which exactly one holds, or at most one."""
        follows = self.consequences.follows
        labels = np.array([literal for literal in range(len(self.facts)) if self.facts.is_label(literal)], np.int64)
        families: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for label in labels[np.argsort(-self.facts.sizes[labels], kind="stable")].tolist():
            above = follows[label, labels]
            below = follows[labels, label]
            if label == labels[above & below][0]:  # one stands for all that always agree
                families[tuple(labels[above & ~below].tolist())].append(label)
        for ancestors, siblings in families.items():
            parent = min(ancestors, key=self.facts.sizes.__getitem__, default=None)
            while len(siblings) > 1:
                group = self._disjoint(siblings)
                found = self._partition(group, parent, len(siblings)) or self._at_most_one(group, parent)
                if found is None:
                    break
                yield found
                siblings = [label for label in siblings if label not in group]

    def _disjoint(self, labels: list[int]) -> list[int]:
        """From the commonest label down, each that shares no searched row with those taken before it."""
        taken = np.zeros(len(self.split.searched), bool)
        group = []
        for label in labels:
            rows = self.facts.holds(label, self.split.searched)
            if rows.any() and not (rows & taken).any():
                taken |= rows
                group.append(label)
        return group

    def _counts(self, group: list[int], parent: int | None) -> tuple[np.ndarray, np.ndarray]:
        """[rows] each: where the parent holds and the whole group is known, and how many of the group hold."""
        applies = np.ones(len(self.split.held_out), bool) if parent is None else self.facts.holds(parent)
        count = np.zeros(len(applies), np.int32)
        for label in group:
            true = self.facts.holds(label)
            applies &= true | self.facts.holds(negation(label))
            count += true
        return applies, count

    def _rates(self, group: list[int], applies: np.ndarray) -> np.ndarray:
        rows = max(how_many(applies), 1)
        return np.array([how_many(self.facts.holds(label) & applies) / rows for label in group])

    def _partition(self, group: list[int], parent: int | None, siblings: int) -> Suggestion | None:
        if len(group) < 2:
            return None
        applies, count = self._counts(group, parent)
        _, exactly_one = _chances_of_none_and_one(self._rates(group, applies))
        evidence = RuleEvidence.count(applies, count != 1, 1 - exactly_one, self.split)
        log_groups = math.log(math.comb(siblings, len(group)))
        if (
            evidence.failures
            or (count > 1).any()
            or evidence.expected < STRONG
            or evidence.surprise < log_groups + needed_surprise(len(self.facts))
        ):
            return None
        self.consequences.exclude(group)
        formula = f"exactly(1, {', '.join(map(self.facts.text, sorted(group)))})"
        if parent is not None:
            formula = f"{self.facts.text(parent)} -> {formula}"
        elif len(group) == 2:
            self.consequences.add(negation(group[0]), group[1])
        return Suggestion("exclusion", formula, True, evidence)

    def _at_most_one(self, group: list[int], parent: int | None) -> Suggestion | None:
        """Only labels that chance would often put beside another of the group count."""
        applies, _ = self._counts(group, parent)
        rates = self._rates(group, applies)
        overlaps = how_many(applies) * rates * (rates.sum() - rates)
        members = [label for label, expected in zip(group, overlaps, strict=True) if expected >= STRONG]
        if len(members) < 3:
            return None
        applies, count = self._counts(members, parent)
        if (count > 1).any():
            return None
        chance = 1 - sum(_chances_of_none_and_one(self._rates(members, applies)))
        self.consequences.exclude(members)
        formula = f"at_most(1, {', '.join(map(self.facts.text, sorted(members)))})"
        return Suggestion("exclusion", formula, True, RuleEvidence.count(applies, count > 1, chance, self.split))

    def _written(self, implications: list[_Implication], hard: bool) -> Iterator[Suggestion]:
        """As rules. Two that go both ways are one, and so are the hard ones that differ only in a class's value."""
        facts = self.facts
        pairs = {(found.premise, found.conclusion) for found in implications}
        by_class: dict[tuple[int, int], list[int]] = defaultdict(list)
        for found in sorted(implications, key=lambda found: (found.premise, found.conclusion)):
            premise = found.premise
            conclusion = found.conclusion
            is_mutual = (conclusion, premise) in pairs
            if is_mutual and premise > conclusion:
                yield Suggestion(
                    "implication", f"{facts.text(premise)} <-> {facts.text(conclusion)}", hard, found.evidence
                )
            elif is_mutual:
                continue
            elif hard and facts.denies_one_of_many(negation(premise)):
                by_class[facts.owners[premise], conclusion].append(premise)
            elif hard and facts.denies_one_of_many(conclusion):
                by_class[facts.owners[conclusion], negation(premise)].append(negation(conclusion))
            else:
                formula = f"{facts.text(premise)} -> {facts.text(conclusion)}"
                yield Suggestion(self._kind(conclusion), formula, hard, found.evidence)
        for (_, conclusion), premises in by_class.items():
            yield self._for_values(sorted(premises), conclusion)

    def _for_values(self, premises: list[int], conclusion: int) -> Suggestion:
        """The hard rule that any of these values of one class implies the conclusion."""
        facts = self.facts
        premise = facts.text(premises[0])
        if len(premises) > 1:
            premise = f"{facts.targets[premises[0] // 2].name} in {spelled_set(map(facts.value, premises))}"
        fails = facts.holds(negation(conclusion))
        applies = np.any([facts.holds(literal) for literal in premises], 0) & (fails | facts.holds(conclusion))
        evidence = RuleEvidence.count(applies, fails, self._chance(conclusion), self.split)
        return Suggestion(self._kind(conclusion), f"{premise} -> {facts.text(conclusion)}", True, evidence)

    def _kind(self, conclusion: int) -> Kind:
        if self.facts.is_label(negation(conclusion)) or self.facts.denies_one_of_many(conclusion):
            return "exclusion"
        return "implication"


def _chances_of_none_and_one(rates: np.ndarray) -> tuple[float, float]:
    """That none of some independent labels holds, and that exactly one does."""
    none = 1.0
    one = 0.0
    for rate in rates.tolist():
        one = one * (1 - rate) + none * rate
        none *= 1 - rate
    return none, one
