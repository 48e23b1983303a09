"""The kernel for a cross-entropy against a mixture of marginals and targets, with its gradient in the same pass."""

import math
from typing import Any

import numpy as np

from logicnet._numba import helper, kernel
from logicnet.tensors.layout_index import MAX_LOGIT

SMALL_ODDS = 1e-3  # above these, `log` is as good as `log1p` and twice as quick


@helper()
def _clamped(logit: float) -> float:
    """NaN stays."""
    return math.copysign(MAX_LOGIT, logit) if abs(logit) > MAX_LOGIT else float(logit)


@helper()
def _label(logit: float, on_true: float, on_false: float, narrow: Any) -> tuple[float, float]:
    """The loss and its slope. Working from the less likely value keeps tiny results accurate.

    `narrow` is the type of the logits, in which the exponential and the logarithm are twice as quick if it is float32.
    """
    size = abs(_clamped(logit))
    odds = math.exp(narrow(-size))
    log_total = math.log1p(odds) if odds < SMALL_ODDS else math.log(narrow(1 + odds))
    sign = math.copysign(1.0, logit)
    on_unlikely = (on_false * (1 + sign) + on_true * (1 - sign)) / 2  # a branch would be mispredicted half the time
    weight = on_true + on_false
    return weight * log_total + on_unlikely * size, sign * (on_unlikely - weight * odds / (1 + odds))


@helper()
def _class(
    logits: np.ndarray, marginals: np.ndarray, gradient: np.ndarray, teacher_share: float, target: int, share: float
) -> float:
    """Fill the gradient of one class, and give its loss. `share` is on `target`, unless that is negative."""
    highest = -MAX_LOGIT
    for i in range(len(logits)):
        highest = max(highest, logits[i])
    highest = min(highest, MAX_LOGIT)
    mass = 0.0
    loss = 0.0
    for i in range(len(logits)):
        gap = highest - _clamped(logits[i])
        gradient[i] = -gap
        mass += marginals[i]
        loss += marginals[i] * gap
    weight = teacher_share * mass
    loss *= teacher_share
    if target >= 0:
        weight += share
        loss += share * (highest - _clamped(logits[target]))
    # A loop of its own, since a call makes the processor put aside every sum that is under way.
    for i in range(len(logits)):
        gradient[i] = math.exp(gradient[i])
    normaliser = 0.0
    for i in range(len(logits)):
        normaliser += gradient[i]
    factor = weight / normaliser
    for i in range(len(logits)):
        gradient[i] = gradient[i] * factor - teacher_share * marginals[i]
    if target >= 0:
        gradient[target] -= share
    return loss + weight * math.log(normaliser)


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
                    on_true = teacher_share * marginals[column] + target_share * (target == 1)
                    on_false = teacher_share * (1.0 - marginals[column]) + target_share * (target == 0)
                    part, gradient[column] = _label(logits[column], on_true, on_false, logits.dtype.type)
                    column += 1
                else:
                    own = slice(column, column + size)
                    part = _class(logits[own], marginals[own], gradient[own], teacher_share, target, target_share)
                    column += size
                loss += part
            own_logits = logits[cell * width : column]
            own_gradient = gradient[cell * width : column]
            for i in range(width):
                own_gradient[i] = 0 if abs(own_logits[i]) > MAX_LOGIT else own_gradient[i]  # as through `clamp`
        losses[row] = loss
        total += loss
    return total
