"""What can be said of each rule from its votes."""

from dataclasses import dataclass

import numpy as np

from logicnet.weights.unlabelled.votes import Voter, Votes

SOFTENING = 0.5  # of the teacher's logits, which were sharpened to teach and are too sure to estimate by


@dataclass(frozen=True)
class VoterStatistics:
    """One rule's line in the table. A share is of the rows, or in a sequence of the positions.

    Attributes:
        rule: Its name.
        coverage: The share where it votes.
        overlap: The share where another rule votes on the same output too.
        conflict: The share where such a rule votes otherwise.
        estimated_accuracy: How often the other rules and the features suggest that it is right. It is no measurement.
            None if the rule is hard or never votes.
        written: Its weight as written; None if it is hard.
        weight: Its weight as learned; None if it is hard.
        labelled: How many of its votes are on known targets.
        accuracy: The share of those that are right; None if there are none.
    """

    rule: str
    coverage: float
    overlap: float
    conflict: float
    estimated_accuracy: float | None
    written: float | None
    weight: float | None
    labelled: int
    accuracy: float | None


def voter_statistics(votes: Votes, weights: np.ndarray, scores: np.ndarray | None) -> list[VoterStatistics]:
    """A line for each voter, from their `weights` and the logits that were found for the cells from their features."""
    cells = len(votes.support)
    voters_at = np.zeros(votes.support.shape, np.int32)
    against = np.zeros(votes.support.shape, np.int32)
    for voter in votes.voters:
        voters_at[np.ix_(voter.cells, voter.columns)] += voter.cast
        against[np.ix_(voter.cells, voter.columns)] += voter.opposed
    tally = votes.tally(weights)
    lines = []
    for position, (voter, weight) in enumerate(zip(votes.voters, weights.tolist(), strict=True)):
        estimate = None
        if voter.count and voter.written is not None and scores is not None:
            estimate = _estimated_accuracy(votes, position, weight, tally, scores)
        elif voter.count and voter.written is not None:  # where it votes alone, its own weight is all there is
            estimate = voter.agreement(voter.literals.softmax(voter.part_of(tally)))
        labels = voter.part_of(votes.rows.labels)
        labelled = int((labels * voter.cast).sum())
        lines.append(
            VoterStatistics(
                rule=voter.name,
                coverage=len(voter.cells) / cells,
                overlap=int((voter.cast & (voter.part_of(voters_at) > 1)).any(1).sum()) / cells,
                conflict=_conflicts(voter, against) / cells,
                estimated_accuracy=estimate,
                written=voter.written,
                weight=None if voter.written is None else weight / voter.repeats,
                labelled=labelled,
                accuracy=float((labels * voter.favoured).sum()) / labelled if labelled else None,
            )
        )
    return lines


def _conflicts(voter: Voter, against: np.ndarray) -> int:
    """In how many cells each value that the voter is for has some rule against it."""
    if not voter.count:
        return 0
    unopposed = voter.favoured & (voter.part_of(against) == 0)
    return int((voter.cast & ~voter.literals.highest(unopposed)).any(1).sum())


def _estimated_accuracy(votes: Votes, position: int, weight: float, tally: np.ndarray, scores: np.ndarray) -> float:
    """How likely a voter's votes are by the other rules and the logits `scores`."""
    voter = votes.voters[position]
    others = votes.tally_of_others(voter, tally, weight * votes.group_sizes[position])
    return voter.agreement(voter.literals.softmax(SOFTENING * (others + voter.part_of(scores))))
