"""What the rows say for a rule, and how much they must say for it to be proposed.

Every rule is read as "premise -> conclusion", and compared with chance: how often the conclusion fails on all rows.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from logicnet.language.ast import Declaration

HELD_OUT = 0.25  # the share of rows that no search sees
MOST_SEARCHED = 30_000  # rows. The rest are held out too, so a search takes no longer on a larger table
FALSE_DISCOVERY = 0.002  # the chance that one kind of search, of five, proposes any rule between unrelated columns
SHARE_OF_CHANCE = 0.2  # a rule may fail at most this often, relative to chance
STRONG = 40.0  # a rule that never failed is hard if chance would have broken it this many times
RULE_OF_THREE_ROWS = 300  # with no failure in this many, under 1% of new rows fail, at 95% confidence

Kind = Literal["implication", "exclusion", "combination", "bound", "condition", "scheme"]


@dataclass(frozen=True)
class Split:
    """The rows that rules are searched on, and the rest.

    Attributes:
        searched: Their positions.
        held_out: [rows], True for all others.
    """

    searched: np.ndarray
    held_out: np.ndarray

    @classmethod
    def draw(cls, rows: int, seed: int) -> "Split":
        """A random split of this many rows."""
        count = min(math.ceil(rows * (1 - HELD_OUT)), MOST_SEARCHED)
        searched = np.sort(np.random.default_rng(seed).permutation(rows)[:count])
        held_out = np.ones(rows, bool)
        held_out[searched] = False
        return cls(searched, held_out)


def how_many(rows: np.ndarray) -> int:
    """How many are True."""
    return int(np.count_nonzero(rows))


def surprise(support: ArrayLike, failures: ArrayLike, chance: ArrayLike) -> np.ndarray:
    """A lower bound on -log P(so few failures), were each row to fail with probability `chance`.

    It is Chernoff's bound, which also holds for rows drawn without replacement, and is exact for no failures.

    >>> surprise(10, [0, 5], 0.5).round(3).tolist()
    [6.931, 0.0]
    """
    rate = np.divide(failures, np.maximum(support, 1))
    chance = np.clip(chance, 1e-12, 1 - 1e-12)
    divergence = rel_entr(rate, chance) + rel_entr(1 - rate, 1 - chance)
    return np.where(rate < chance, np.multiply(support, divergence), 0.0)


def needed_surprise(candidates: float) -> float:
    """What the best of so many candidates must reach, by Bonferroni's correction."""
    return math.log(max(candidates, 1) / FALSE_DISCOVERY)


def allowed_rate(chance: ArrayLike, confidence: float) -> np.ndarray:
    """The largest share of its rows on which a rule may fail."""
    return np.minimum(1 - confidence, np.multiply(SHARE_OF_CHANCE, chance))


@dataclass(frozen=True)
class RuleEvidence:
    """A rule's record on the labelled rows.

    Attributes:
        support: The rows that it applies to.
        failures: Those of them that break it.
        chance: The share that would break it if its columns were unrelated.
        held_out_support: As `support`, among the held-out rows.
        held_out_failures: Likewise.
    """

    support: int
    failures: int
    chance: float
    held_out_support: int
    held_out_failures: int

    @classmethod
    def count(cls, applies: np.ndarray, fails: np.ndarray, chance: float, split: Split) -> "RuleEvidence":
        """From [rows] each: where the premise holds, and where the conclusion does not."""
        broken = applies & fails
        counted = (applies, broken, applies & split.held_out, broken & split.held_out)
        support, failures, held_out_support, held_out_failures = (how_many(rows) for rows in counted)
        return cls(support, failures, chance, held_out_support, held_out_failures)

    @classmethod
    def alone(cls, applies: np.ndarray, fails: np.ndarray, split: Split) -> "RuleEvidence":
        """For a rule about one column, which has no chance to be compared with. The rule of three stands in."""
        return cls.count(applies, fails, 3 / max(how_many(applies), 3), split)

    @property
    def expected(self) -> float:
        """The failures that chance would give."""
        return self.support * self.chance

    @property
    def surprise(self) -> float:
        """See the function of this name."""
        return float(surprise(self.support, self.failures, self.chance))

    @property
    def weight(self) -> float:
        """For a soft rule: the log of how much rarer failures are than by chance, with one added to either count."""
        return max(round(math.log((self.expected + 1) / (self.failures + 1)), 1), 0.1)

    def convinces(self, confidence: float, candidates: float) -> bool:
        """Whether the rule holds often enough, and too often to be the luckiest of so many candidates."""
        reliable = self.failures <= self.support * allowed_rate(self.chance, confidence)
        return bool(reliable) and self.surprise >= needed_surprise(candidates)


@dataclass(frozen=True)
class Suggestion:
    """A proposed rule. `formula` is in the rule language, and `givens` declares the columns that it reads."""

    kind: Kind
    formula: str
    hard: bool
    evidence: RuleEvidence
    givens: tuple[Declaration, ...] = ()
    name: str | None = None
