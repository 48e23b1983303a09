"""Tables of the values that two outputs take together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from logicnet.automl.suggest.evidence import STRONG, RuleEvidence, Suggestion, how_many
from logicnet.automl.suggest.facts import Target, spelled
from logicnet.automl.suggest.proposal import as_block
from logicnet.language.ast import Value

FEWEST_BARRED = 3  # combinations. Fewer read better as exclusions


@dataclass(frozen=True)
class Combinations:
    """`allowed` is [values of one output, values of the other]."""

    allowed: np.ndarray
    hard: bool
    evidence: RuleEvidence

    @classmethod
    def find(
        cls, first: np.ndarray, values: int, second: sparse.csr_array, confidence: float, tables: int
    ) -> "Combinations | None":
        """The combinations that occur, if far more are missing than chance would leave out.

        Each row is held out in turn, and fails if it has a combination that no other row has. Unlike one split, that
        loses no rare combination.

        Args:
            first: [rows]: the codes of a class.
            values: How many values it has.
            second: [rows, other values]: 1 for each value of the other output that the row has.
            confidence: The share of rows that must hold.
            tables: How many pairs of outputs are tried.
        """
        rows = len(first)
        if not rows:
            return None
        counts = (one_hot(first, values).T @ second).toarray()
        allowed = counts > 1
        # A value that occurs once or never says nothing about its partners.
        allowed[~allowed.any(1)] = True
        allowed[:, ~allowed.any(0)] = True
        if how_many(~allowed) < FEWEST_BARRED:
            return None
        failures = 0
        expected = 0.0
        for value, barred in enumerate(~allowed):
            would_break = second @ barred > 0  # [rows], were this their value
            own = first == value
            failures += how_many(would_break & own)
            expected += how_many(own) * float(would_break.mean())
        chance = expected / rows
        evidence = RuleEvidence(rows, failures, chance, rows, failures)
        if not evidence.convinces(confidence, tables * allowed.size):
            return None
        return cls(allowed, failures == 0 and evidence.expected >= STRONG, evidence)

    def tuples(self, first: Sequence[Value], second: Sequence[Sequence[Value]]) -> str:
        """The set in the rule language. `second` lists, for each column of `allowed`, the values that it stands for."""
        pairs = []
        for value, partners in zip(first, self.allowed, strict=True):
            for column in partners.nonzero()[0]:
                pairs += [f"({spelled(value)}, {spelled(partner)})" for partner in second[column]]
        return as_block(pairs)


def one_hot(codes: np.ndarray, values: int) -> sparse.csr_array:
    """[rows, values], with a 1 at each row's code."""
    return sparse.csr_array((np.ones(len(codes), np.int32), (np.arange(len(codes)), codes)), (len(codes), values))


def class_tables(targets: Sequence[Target], confidence: float) -> tuple[list[Suggestion], set[tuple[int, int]]]:
    """The tables between classes, and the pairs of targets whose relation those settle."""
    classes = [position for position, target in enumerate(targets) if target.output.kind == "class"]
    pairs = list(combinations(classes, 2))
    tables: dict[tuple[int, int], Combinations] = {}
    for first, second in pairs:
        known = targets[first].known & targets[second].known
        partners = one_hot(targets[second].values[known], targets[second].output.size)
        table = Combinations.find(
            targets[first].values[known], targets[first].output.size, partners, confidence, len(pairs)
        )
        if table is not None:
            tables[first, second] = table
    settled = set(tables)
    for pair in sorted(tables, key=lambda pair: -tables[pair].allowed.size):
        if any(_follows_through(tables, pair, middle) for middle in classes):
            del tables[pair]
    suggestions = []
    for (first, second), table in tables.items():
        tuples = table.tuples(targets[first].output.values, [[value] for value in targets[second].output.values])
        formula = f"({targets[first].name}, {targets[second].name}) in {tuples}"
        name = f"{targets[first].output.name} and {targets[second].output.name}"
        suggestions.append(Suggestion("combination", formula, table.hard, table.evidence, name=name))
    return suggestions, settled


def _follows_through(tables: dict[tuple[int, int], Combinations], pair: tuple[int, int], middle: int) -> bool:
    """Whether the tables of both classes with a third allow no more, as city, region and country do."""
    legs = []
    for end in pair:
        leg = tables.get((min(end, middle), max(end, middle)))
        if leg is None or (tables[pair].hard and not leg.hard):
            return False
        legs.append(leg.allowed if end < middle else leg.allowed.T)
    return not ((legs[0] @ legs[1].T) & ~tables[pair].allowed).any()
