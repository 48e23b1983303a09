"""How much each model counts in a blend, from their logits on rows that they did not train on."""

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.row_losses import RowLoss

PULL = 8.0  # toward equal weights, in nats over all the rows: it decides only where the rows cannot
MOST_STEPS = 8
NUDGE = 1e-3  # of a weight, for the second derivatives
SLIGHT = 0.03  # a smaller weight is not worth the member's time


def blend_weights(logits: Tensor, loss: RowLoss, *, by_output: bool = False) -> Tensor:
    """The weights [members, width], none negative, that give the sum of `logits` [members, rows, width] the least loss.

    Each number has its own weights. The labels and classes share theirs, unless they are found `by_output`, for which
    the loss must be a sum over the outputs. Weights need not add up to 1, so a blend that is too sure, or not sure
    enough, is calibrated too.
    """
    members = len(logits)
    logits = logits.double()
    weights = torch.full((members, logits.shape[2]), 1 / members, dtype=torch.float64)
    groups = torch.from_numpy(loss.index.output * by_output)
    for group in groups[~loss.is_number].unique():
        columns = (groups == group) & ~loss.is_number
        weights[:, columns] = torch.from_numpy(_discrete_weights(logits * columns, loss))[:, None]
    for column in loss.is_number.nonzero()[:, 0].tolist():
        values = logits[:, :, column].numpy()
        found = _number_weights(values, loss.wanted[:, column].numpy(), loss.weight[:, column].numpy())
        weights[:, column] = torch.from_numpy(found)
    return weights.float()


def _discrete_weights(logits: Tensor, loss: RowLoss) -> np.ndarray:
    """By Newton's method. The loss is convex in the weights, and they are few."""
    members = len(logits)
    equal = np.full(members, 1 / members)
    columns = logits.flatten(1)

    def blended(weights: np.ndarray) -> Tensor:
        return (torch.from_numpy(weights) @ columns).view(logits.shape[1:])

    def value(weights: np.ndarray) -> float:
        return loss.total(blended(weights)) + PULL * float(np.square(weights - equal).sum())

    def gradient(weights: np.ndarray) -> np.ndarray:
        return (columns @ loss.derivatives(blended(weights))[0].flatten()).numpy() + 2 * PULL * (weights - equal)

    weights = equal
    for _ in range(MOST_STEPS):
        slope = gradient(weights)
        hessian = np.stack([gradient(weights + nudge) - slope for nudge in NUDGE * np.eye(members)]) / NUDGE
        # Targets with gaps can make the loss concave in places.
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        hessian = axes * curvatures.clip(min=2 * PULL) @ axes.T
        step = _without_slight(hessian, hessian @ weights - slope) - weights
        allowed = value(weights) + 0.5  # leaving out a slight member may cost a little
        while not value(weights + step) <= allowed and np.abs(step).max() > NUDGE:
            step /= 2
        weights = weights + step
        if np.abs(step).max() < 0.01:
            break
    return weights


def _number_weights(values: np.ndarray, wanted: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """By least squares on `values` [members, rows]. The best member's error stands for the noise."""
    members = len(values)
    noise = (np.square(values - wanted) @ row_weights).min() / max(row_weights.sum(), 1e-9)
    pull = 2 * PULL * max(noise, 1e-9)
    weighted = values * row_weights
    return _without_slight(weighted @ values.T + pull * np.eye(members), weighted @ wanted + pull / members)


def _without_slight(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve the system, leaving out the member with the least weight for as long as that is slight."""
    kept = list(range(len(right)))
    while True:
        solution = np.linalg.solve(matrix[np.ix_(kept, kept)], right[kept])
        if len(kept) == 1 or solution.min() >= SLIGHT:
            break
        del kept[solution.argmin()]
    weights = np.zeros(len(right))
    weights[kept] = solution.clip(min=SLIGHT)
    return weights
