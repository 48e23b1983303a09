"""How far to trust each rule when there are no labels.

Each rule is taken to be either sound or no better than chance. Its *score* is 1 for a perfect rule and 0 for a random
one, and the sound rules' typical score is read off all the rules together. Where that is near 0 the evidence cannot
tell the two kinds apart, and every rule keeps the benefit of the doubt.

The constants were chosen on the sets of `benchmarks/weak_data.py`: see docs/benchmarks/weak.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from logicnet.weights.unlabelled.literals import TINY
from logicnet.weights.unlabelled.votes import Voter, Votes

FULL_WEIGHT = 2.5  # of a rule that is surely sound: odds of about 12 to 1
HARD_WEIGHT = 6.0  # stands in for a hard rule where votes are added up; the teacher itself keeps it hard
PRIOR_LOG_ODDS = 1.0  # that a rule is sound
BREADTH_PENALTY = 2.0  # off those, for each factor of e by which a rule votes for a value more often than it is true
LEAST_TRUST = 0.01
CATCH_ALL = 2.0  # a rule that votes for a value so many times as often as it is true can only mean "otherwise"
CATCH_ALL_TRUST = 0.25  # the least for such a rule: it tips the rows that no other rule covers
EXCEPTION = 1.5  # a rule that is written with so many times the weight of those it contradicts is meant to
CONFLICT_SPREAD = 0.22  # how far a sound rule's score strays from the typical one, however many rows there are
WITNESS_SPREAD = 0.25
MOST_CONFLICT_EVIDENCE = 4.0  # in log odds, so that a witness can still overturn it
MOST_WITNESS_EVIDENCE = 0.5  # a witness has learned from the rules, so its praise is worth little
TYPICAL = 0.9  # the quantile of the conflict scores that stands for a sound rule
CONFLICT_BAR = 0.65  # of the typical score, below which a score counts against a rule; random words reach half of it
COLUMN_BAR = 0.2  # in its place on a table, where sound rules on unrelated columns conflict almost as random ones do
WITNESS_BAR = 0.5
NARROW = 0.02  # of the cells; at first, broader rules start with less weight
ROUNDS = 4
FEW_CLAIMS = 20.0  # are added to each value's, so that a rare value does not decide a score

# Gives a voter's part of some logits [cells, literals] that were made without it, or None if it cannot.
Witness = Callable[[Voter], np.ndarray | None]


@dataclass(frozen=True)
class Trust:
    """The log odds that each voter is sound, the `least` probability that it is given, and the weights that follow."""

    votes: Votes
    log_odds: np.ndarray
    least: np.ndarray | float = LEAST_TRUST

    @property
    def group_weights(self) -> np.ndarray:
        """What each voter weighs together with its near copies. Written weights count by their ratios alone."""
        written = np.array([np.nan if voter.written is None else voter.written for voter in self.votes.voters])
        usual = np.median(written[written > 0]) if (written > 0).any() else 1.0
        weights = FULL_WEIGHT * np.maximum(expit(self.log_odds), self.least) * written / usual
        return np.where(np.isnan(written), HARD_WEIGHT, weights)

    @property
    def weights(self) -> np.ndarray:
        """What each voter weighs."""
        return self.group_weights / self.votes.group_sizes

    def others(self) -> Callable[[int], np.ndarray]:
        """Gives the part of the weighted tally where the voter at some position votes, less what it adds itself."""
        tally = self.votes.tally(self.weights)
        group_weights = self.group_weights
        return lambda position: self.votes.tally_of_others(self.votes.voters[position], tally, group_weights[position])


class WrittenTrust(Trust):
    """Every weight as it is written."""

    def __init__(self, votes: Votes) -> None:
        super().__init__(votes, np.full(len(votes.voters), np.inf))

    @property
    def group_weights(self) -> np.ndarray:
        written = [
            HARD_WEIGHT if voter.written is None else voter.written * voter.repeats for voter in self.votes.voters
        ]
        return np.array(written) * self.votes.group_sizes


def trust_by_conflicts(votes: Votes, stated: np.ndarray, on_columns: bool = False) -> Trust:
    """Judge each rule by how much less the other rules contradict it than they would a random one.

    Agreement is no evidence here. Sound rules for one value often never meet, as "how many" and "when" do not, and
    overlapping rules agree whether they are right or not.

    Args:
        votes: The votes.
        stated: [literals]: how frequent each value is. Where it is NaN, an output's values count as equally frequent.
        on_columns: Whether the rows are known to be the few columns of a table, and not texts.
    """
    balance = np.where(np.isnan(stated), votes.literals.uniform, stated)
    live = np.maximum(votes.rows.live.sum(0), 1)
    breadth = np.array([_breadth(voter, live * balance) for voter in votes.voters])
    prior = PRIOR_LOG_ODDS - BREADTH_PENALTY * np.log(np.maximum(breadth, 1))
    coverage = np.array([_breadth(voter, live) for voter in votes.voters])
    trust = Trust(votes, prior)
    # A broad rule that is wrong would otherwise make every sound rule look contradicted.
    weights = Trust(votes, np.full(len(prior), np.inf)).group_weights * np.sqrt(NARROW / np.maximum(coverage, NARROW))
    main_literals = np.array([_main_literal(voter) for voter in votes.voters])
    for _ in range(ROUNDS):
        scores, expected = _conflict_scores(votes, weights, live)
        variance = CONFLICT_SPREAD**2 + 1 / np.maximum(expected, TINY)
        influence = weights / votes.copies / variance
        typical = np.full(len(scores), _quantile(scores, influence, TYPICAL) / 2)
        for literal in np.unique(main_literals):  # the other half is from the rules for the same value
            peers = main_literals == literal
            typical[peers] += _quantile(scores[peers], influence[peers], TYPICAL) / 2
        trust = Trust(votes, prior + _evidence(scores, typical, variance, COLUMN_BAR if on_columns else CONFLICT_BAR))
        weights = (weights + trust.group_weights) / 2
    least = np.where(breadth > CATCH_ALL, CATCH_ALL_TRUST, LEAST_TRUST)
    return replace(trust, least=np.where(_exceptions(votes), 1, least))


def with_witness(trust: Trust, witness: Witness, balance: np.ndarray) -> Trust:
    """Judge each rule again, by how often a model of the features and the other rules would vote as it does."""
    votes = trust.votes
    others = trust.others()
    scores = np.zeros(len(votes.voters))
    lifts = np.zeros(len(votes.voters))
    counts = np.zeros(len(votes.voters))
    for position, voter in enumerate(votes.voters):
        logits = witness(voter) if voter.count else None
        if logits is None:
            continue
        accuracy = voter.agreement(voter.literals.softmax(logits + others(position)))
        chance = voter.agreement(balance[voter.columns])
        # A rule for the commonest value is sound if it is mostly right, even where it does not beat chance.
        floor = min(chance, voter.agreement(voter.literals.uniform))
        scores[position] = (accuracy - floor) / max(1 - floor, TINY)
        lifts[position] = (accuracy - chance) / max(1 - chance, TINY)
        counts[position] = voter.count
    variance = WITNESS_SPREAD**2 + 0.25 / np.maximum(counts, TINY)
    evidence = _evidence(scores, _quantile(lifts, trust.weights / variance, 0.5), variance, WITNESS_BAR)
    log_odds = np.minimum(trust.log_odds, MOST_CONFLICT_EVIDENCE) + np.minimum(evidence, MOST_WITNESS_EVIDENCE)
    return replace(trust, log_odds=log_odds)


def _exceptions(votes: Votes) -> np.ndarray:
    """[voters]: whether each is written to overrule the soft rules that it contradicts, so that this is no fault."""
    written = np.array([voter.written or 0.0 for voter in votes.voters])
    opponents = votes.tally(written > 0)
    their_weights = votes.tally(written)
    exceptions = np.zeros(len(written), bool)
    for position, voter in enumerate(votes.voters):
        # Its own lesser support for a value that it is against counts at its own weight, which errs on the safe side.
        against = voter.part_of(their_weights)[voter.opposed].sum()
        count = voter.part_of(opponents)[voter.opposed].sum()
        exceptions[position] = count > 0 and written[position] * count >= EXCEPTION * against
    return exceptions


def _breadth(voter: Voter, cells: np.ndarray) -> float:
    """The voter's votes as a multiple of so many `cells` [literals], for the values that it is for."""
    shares = voter.favoured / np.maximum(voter.literals.total(voter.favoured * cells[voter.columns]), TINY)
    return float(shares.sum(0).max(initial=0))


def _main_literal(voter: Voter) -> int:
    return int(voter.columns[voter.support.sum(0).argmax()]) if voter.count else -1


def _conflict_scores(votes: Votes, group_weights: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each voter, 1 - conflicts / expected conflicts, and how many a random rule with its votes would expect."""
    tally = votes.tally(group_weights / votes.group_sizes)
    claims = votes.literals.claims(tally)
    totals = claims.sum(0, dtype=np.float64)
    scores = np.zeros(len(votes.voters))
    expected = np.zeros(len(votes.voters))
    for position, voter in enumerate(votes.voters):
        if not voter.count:
            continue
        of_others = voter.literals.claims(votes.tally_of_others(voter, tally, group_weights[position]))
        everywhere = np.maximum(totals[voter.columns] + (of_others - voter.part_of(claims)).sum(0), 0)
        by_chance = voter.opposed.sum(0) * everywhere / live[voter.columns]
        conflicts = (of_others * voter.opposed).sum(0)
        # Every opposed value counts alike, however many rules vote for it.
        even = 1 / (totals[voter.columns] + FEW_CLAIMS)
        scores[position] = max(1 - (conflicts @ even) / max(by_chance @ even, TINY), -1)
        expected[position] = by_chance.sum()
    return scores, expected


def _evidence(scores: np.ndarray, typical: np.ndarray | float, variance: np.ndarray, bar: float) -> np.ndarray:
    """With a `bar` of 1/2, the log likelihood ratio of a normal score around `typical` to one around 0."""
    typical = np.maximum(typical, 0)
    return (scores - bar * typical) * typical / variance


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, weights=weights + TINY, method="inverted_cdf"))
