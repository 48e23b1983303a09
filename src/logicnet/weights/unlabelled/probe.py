"""The probe: linear models of the features that learn from the teacher's labels, and carry them to other rows.

It stands in for the network while the rules are weighed, since it trains in a fraction of a second. It is
cross-fitted: a cell's logits come from models that did not see its row, so that no wrong label confirms itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logicnet.weights.unlabelled.features import FeatureBlock
from logicnet.weights.unlabelled.literals import TINY, LiteralGroups
from logicnet.weights.unlabelled.trust import Witness
from logicnet.weights.unlabelled.votes import Voter

FOLDS = 4
STEPS = 12  # stopping this early keeps the logistic model from fitting noisy labels
DECAY = 1 / 30  # the L2 penalty
BIAS_INPUT = 0.3
EVENING = 0.85  # the power of its frequency that a value's weight is divided by; 1 would make all values equal
# A rare value is evened as though it had the lesser of these shares. Else it would take every row that looks like none.
RARE_SHARE = 0.15
RARE_OF_UNIFORM = 0.6
BAYES_SHARE = 0.55  # naive Bayes generalises better from a rule's few words; the logistic model is better calibrated
WITNESS_SCALE = 4.0  # the standard deviation of a witness's logits


@dataclass(frozen=True)
class LinearScores:
    """Logits by literal: each block times its weights [features, literals], plus a bias."""

    weights: Sequence[np.ndarray]
    bias: np.ndarray

    def __call__(self, blocks: Sequence[FeatureBlock]) -> np.ndarray:
        return sum((block.matrix @ weight for block, weight in zip(blocks, self.weights, strict=True)), self.bias)


def logistic(
    blocks: Sequence[FeatureBlock], mass: np.ndarray, literals: LiteralGroups, steps: int = STEPS
) -> LinearScores:
    """Logistic regression on soft labels, by a fixed number of Nesterov's steps with a diagonal preconditioner.

    scikit-learn's takes neither soft labels nor several outputs, and each of its steps costs several of these.

    Args:
        blocks: The features.
        mass: [cells, literals]: each cell's probabilities times its weight.
        literals: The columns' groups.
        steps: How many steps to take.
    """
    taught = np.flatnonzero(mass.any(1))
    blocks = [block.take(taught) for block in blocks]
    mass = mass[taught].astype(np.float32)
    weight = literals.total(mass)
    # The blocks and the bias are not independent, which the factors on their own curvatures allow for.
    curvatures = [(len(blocks) + BIAS_INPUT / 3) * block.curvature(weight) + DECAY for block in blocks]
    curvatures.append(weight.sum(0) / BIAS_INPUT + DECAY)
    point = [np.zeros_like(curvature) for curvature in curvatures]
    ahead = point
    for step in range(steps):
        errors = weight * literals.softmax(LinearScores(ahead[:-1], ahead[-1])(blocks)) - mass
        gradients = [*(block.matrix.T @ errors for block in blocks), errors.sum(0)]
        moved = [
            at - (slope + DECAY * at) / curve for at, slope, curve in zip(ahead, gradients, curvatures, strict=True)
        ]
        momentum = step / (step + 3)
        ahead = [new + momentum * (new - old) for new, old in zip(moved, point, strict=True)]
        point = moved
    return LinearScores(point[:-1], point[-1])


class NaiveBayes:
    """Naive Bayes on counts, and the nearest centroid on vectors. Leaving cells out is a subtraction."""

    def __init__(self, blocks: Sequence[FeatureBlock], mass: np.ndarray, literals: LiteralGroups) -> None:
        self.blocks = blocks
        self.mass = mass
        self.literals = literals
        self.sums = [block.matrix.T @ mass for block in blocks]
        self.totals = mass.sum(0)
        self.scales = [np.ones(len(literals), np.float32)] * len(blocks)
        whole = self.without(np.zeros(0, np.int64))
        # Each block gets logits of one spread, so that neither drowns the other.
        self.scales = [
            1 / _spread(_centred(block.matrix @ weights, literals), literals)
            for block, weights in zip(blocks, whole.weights, strict=True)
        ]

    def without(self, cells: np.ndarray, voter: Voter | None = None) -> LinearScores:
        """The model of all the other cells: for every literal, or for those that a `voter` votes on."""
        columns = slice(None) if voter is None else voter.columns
        literals = self.literals if voter is None else voter.literals
        left_out = self.mass[cells][:, columns]
        totals = np.maximum(self.totals[columns] - left_out.sum(0), 0)
        weights = []
        bias = np.zeros_like(totals)
        for block, all_sums, scale in zip(self.blocks, self.sums, self.scales, strict=True):
            sums = all_sums[:, columns] - block.take(cells).matrix.T @ left_out
            means = literals.total(sums) / np.maximum(literals.total(totals), 1)
            own_weights, own_bias = block.class_model(sums, totals, means)
            weights.append(own_weights * scale[columns])
            bias += own_bias * scale[columns]
        return LinearScores(weights, bias)


def cross_fitted(models: Sequence[LinearScores], blocks: Sequence[FeatureBlock], folds: np.ndarray) -> np.ndarray:
    """[cells, literals]: each cell's logits by the model of its fold."""
    scores = np.zeros((len(folds), len(models[0].bias)), np.float32)
    for fold, model in enumerate(models):
        cells = np.flatnonzero(folds == fold)
        scores[cells] = model([block.take(cells) for block in blocks])
    return scores


class LinearProbe:
    """A logistic model and naive Bayes for each fold.

    Args:
        blocks: The features.
        folds: Each cell's fold, from 0 to `FOLDS` - 1.
        mass: [cells, literals]: each cell's probabilities times its weight.
        literals: The columns' groups.
    """

    def __init__(
        self, blocks: Sequence[FeatureBlock], folds: np.ndarray, mass: np.ndarray, literals: LiteralGroups
    ) -> None:
        self.literals = literals
        totals = mass.sum(0)
        least = np.minimum(RARE_SHARE, RARE_OF_UNIFORM * literals.uniform) * literals.total(totals)
        evened = mass / np.maximum(totals + 1, least) ** EVENING
        evened *= literals.total(totals) / np.maximum(literals.total(evened.sum(0)), TINY)
        self._bayes = NaiveBayes(blocks, mass, literals)
        self._logistic_models = [logistic(blocks, evened * (folds != fold)[:, None], literals) for fold in range(FOLDS)]
        self._bayes_models = [self._bayes.without(np.flatnonzero(folds == fold)) for fold in range(FOLDS)]
        of_logistic, self._of_bayes = self._raw(blocks, folds)
        # Naive Bayes is far too sure of itself, so it takes the logistic model's mean and spread.
        self._bayes_scale = _spread(of_logistic, literals) / _spread(self._of_bayes, literals)
        self._bayes_shift = of_logistic.mean(0) - self._bayes_scale * self._of_bayes.mean(0)

    def _raw(self, blocks: Sequence[FeatureBlock], folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_logistic = cross_fitted(self._logistic_models, blocks, folds)
        of_bayes = cross_fitted(self._bayes_models, blocks, folds)
        return _centred(of_logistic, self.literals), _centred(of_bayes, self.literals)

    def views(self, blocks: Sequence[FeatureBlock], folds: np.ndarray) -> list[np.ndarray]:
        """The logits [cells, literals] of the logistic model and of naive Bayes, on one scale."""
        of_logistic, of_bayes = self._raw(blocks, folds)
        return [of_logistic, self._bayes_scale * of_bayes + self._bayes_shift]

    def scores(self, blocks: Sequence[FeatureBlock], folds: np.ndarray) -> np.ndarray:
        """The blend of the two `views`."""
        of_logistic, of_bayes = self.views(blocks, folds)
        return (1 - BAYES_SHARE) * of_logistic + BAYES_SHARE * of_bayes

    def witness(self, balance: np.ndarray, live: np.ndarray) -> Witness:
        """Naive Bayes with a rule's cells left out, so that it has not learned the rule's own words."""
        literals = self.literals
        scale = WITNESS_SCALE / _spread(self._of_bayes, literals)
        centre = self._of_bayes.mean(0)
        bias = literals.bias_towards(balance, literals.softmax(scale * (self._of_bayes - centre)) * live)

        def logits(voter: Voter) -> np.ndarray | None:
            if len(voter.cells) > 0.9 * live[:, voter.columns].sum(0).max():  # too few would be left to learn from
                return None
            model = self._bayes.without(voter.cells, voter)
            scores = model([block.take(voter.cells) for block in self._bayes.blocks])
            return scale[voter.columns] * (scores - centre[voter.columns]) + bias[voter.columns]

        return logits


def _centred(scores: np.ndarray, literals: LiteralGroups) -> np.ndarray:
    return scores - literals.total(scores) * literals.uniform


def _spread(scores: np.ndarray, literals: LiteralGroups) -> np.ndarray:
    """For each literal, the standard deviation of its output's scores from cell to cell."""
    return np.sqrt(np.maximum(literals.total(scores.var(0)) * literals.uniform, 1e-8))
