"""The kernel for a cross-entropy against a mixture of marginals and targets, with its gradient in the same pass."""

import math

import numpy as np

from logicnet._numba import helper, kernel
from logicnet.tensors.layout_index import MAX_LOGIT

SMALL_ODDS = 1e-3  # above these, `log` is as good as `log1p` and twice as quick


@helper()
def _clamped(logit: float) -> float:
    """NaN stays."""
    return math.copysign(MAX_LOGIT, logit) if abs(logit) > MAX_LOGIT else float(logit)


@kernel(error_model="numpy")
def cross_entropies(
    sizes: np.ndarray,
    logits: np.ndarray,
    marginals: np.ndarray,
    targets: np.ndarray,
    mask: np.ndarray,
    teacher_share: float,
    target_share: float,
    losses: np.ndarray,
    gradient: np.ndarray,
    length: int,
    start: int,
    stop: int,
) -> float:
    """Fill `losses` and `gradient` for the rows from `start` to `stop`, and give the sum of their losses.

    `sizes` has 0 for each label and the number of values for each class. The other arrays are flat, and `targets` and
    `mask` are empty if there are none.
    """
    width = len(logits) // max(len(losses) * length, 1)
    total = 0.0
    for row in range(start, stop):
        loss = 0.0
        for cell in range(row * length, (row + 1) * length):
            column = cell * width
            if len(mask) and not mask[cell]:
                gradient[column : column + width] = 0
                continue
            for output in range(len(sizes)):
                target = targets[cell * len(sizes) + output] if len(targets) else -1
                size = sizes[output]
                if size == 0:
                    logit = _clamped(logits[column])
                    on_true = teacher_share * marginals[column] + target_share * (target == 1)
                    on_false = teacher_share * (1.0 - marginals[column]) + target_share * (target == 0)
                    # Working from the less likely value keeps tiny results accurate.
                    odds = math.exp(-abs(logit))
                    on_unlikely = on_true if logit < 0 else on_false
                    log_total = math.log1p(odds) if odds < SMALL_ODDS else math.log(1 + odds)
                    loss += (on_true + on_false) * log_total + on_unlikely * abs(logit)
                    slope = on_unlikely - (on_true + on_false) * odds / (1 + odds)
                    gradient[column] = -slope if logit < 0 else slope
                    column += 1
                    continue
                highest = -MAX_LOGIT
                for i in range(column, column + size):
                    highest = max(highest, _clamped(logits[i]))
                normaliser = 0.0
                weight = 0.0
                for i in range(column, column + size):
                    gap = highest - _clamped(logits[i])
                    odds = math.exp(-gap)
                    mass = teacher_share * marginals[i] + target_share * (target == i - column)
                    gradient[i] = odds
                    normaliser += odds
                    weight += mass
                    loss += mass * gap
                loss += weight * math.log(normaliser)
                weight /= normaliser
                for i in range(column, column + size):
                    gradient[i] = gradient[i] * weight - teacher_share * marginals[i]
                if target >= 0:
                    gradient[column + target] -= target_share
                column += size
            for i in range(cell * width, (cell + 1) * width):
                if abs(logits[i]) > MAX_LOGIT:  # as through `clamp`
                    gradient[i] = 0
        losses[row] = loss
        total += loss
    return total
