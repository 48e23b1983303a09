"""With some labels: the weights of the rules, and of the probe's views, under which the labels are likeliest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from logicnet.weights.unlabelled.literals import TINY
from logicnet.weights.unlabelled.trust import HARD_WEIGHT
from logicnet.weights.unlabelled.votes import Votes

VIEW_WEIGHT = 0.7  # what a view is expected to weigh, before any label
BIAS_SPREAD = 2.0  # the standard deviation of the prior on a bias; that on a weight is 1
MOST_STEPS = 60
TRIAL_SCALES = 0.3, 1.0  # of the weights, for rules that are weak and for ones that are sound
CREDIT_LOG_ODDS = 1.0  # before any label


@dataclass(frozen=True)
class Stack:
    """A weight for each voter and each view, and a bias for each literal."""

    weights: np.ndarray
    view_weights: np.ndarray
    bias: np.ndarray

    def scores(self, views: Sequence[np.ndarray]) -> np.ndarray:
        """The logits [cells, literals] that the rules act on."""
        return sum((weight * view for weight, view in zip(self.view_weights, views, strict=True)), self.bias)


def credit(votes: Votes, weights: np.ndarray) -> float:
    """The probability that the rules as a whole are better than none, by how likely each makes the labels.

    A few labels say little about any one rule, and enough about all of them together.
    """
    literals = votes.literals
    cells = np.flatnonzero(votes.rows.labels.any(1))
    labels = votes.rows.labels[cells]
    tally = votes.tally(weights)[cells]
    balance = literals.frequencies(labels)
    known = literals.total(labels)

    def log_likelihood(scale: float) -> float:
        bias = literals.bias_towards(balance, known * literals.softmax(scale * tally))
        return float((labels * np.log(literals.softmax(scale * tally + bias) + TINY)).sum())

    return float(expit(max(map(log_likelihood, TRIAL_SCALES)) - log_likelihood(0) + CREDIT_LOG_ODDS))


def stacked(votes: Votes, weights: np.ndarray, views: Sequence[np.ndarray] = ()) -> Stack:
    """Logistic regression on the labelled cells, with a normal prior around the weights that no label was used for.

    Args:
        votes: The votes, on rows of which some have targets.
        weights: Each voter's weight without labels. A hard rule keeps its own.
        views: Logits [cells, literals], none of which saw the label of its own cell.
    """
    literals = votes.literals
    cells = np.flatnonzero(votes.rows.labels.any(1))
    labels = votes.rows.labels[cells]
    known = literals.total(labels)
    entries = (cells[:, None] * len(literals) + np.arange(len(literals))).ravel()
    by_literal = sparse.kron(np.ones((len(cells), 1)), sparse.identity(len(literals)))
    of_views = [sparse.csr_matrix(view[cells].reshape(-1, 1)) for view in views]
    design = sparse.hstack([votes.matrix.tocsr()[entries], *of_views, by_literal], "csr")

    hard = np.array([voter.written is None for voter in votes.voters])
    centre = np.concatenate([weights, np.full(len(views), VIEW_WEIGHT), np.zeros(len(literals))])
    # Copies share one prior, so that writing a rule five times does not loosen it.
    precision = np.concatenate([votes.copies, np.ones(len(views)), np.full(len(literals), BIAS_SPREAD**-2)])
    lower = np.concatenate([np.where(hard, weights, 0), np.zeros(len(views)), np.full(len(literals), -np.inf)])
    upper = np.full(len(centre), np.inf)
    upper[: len(weights)] = np.where(hard, weights, np.maximum(weights, HARD_WEIGHT))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = literals.softmax((design @ point).reshape(labels.shape))
        loss = -(labels * np.log(probabilities + TINY)).sum() + (precision * (point - centre) ** 2).sum() / 2
        return loss, design.T @ (known * probabilities - labels).ravel() + precision * (point - centre)

    options = {"maxiter": MOST_STEPS}
    best = minimize(objective, centre, jac=True, method="L-BFGS-B", bounds=Bounds(lower, upper), options=options).x
    return Stack(*np.split(best.astype(np.float32), [len(weights), len(weights) + len(views)]))
