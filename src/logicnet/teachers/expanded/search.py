"""The most probable visible outputs, where several settings of the hidden ones may add to each one's probability.

A circuit ranks assignments of all the outputs. The visible parts of its best are candidates, and their probabilities
are then found exactly. More are listed until none that is yet unseen could be among the best.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

FIRST_LISTED = 4
GROWTH = 4
MOST_LISTED = 16_384
WORK = 50_000_000  # of one round, in terms of the circuit
ROUNDING = 1e-9


class Ranking(NamedTuple):
    """Assignments [k, rows, length, outputs], their log weights [k, rows], and whether they are surely the best."""

    assignments: Tensor
    log_weights: Tensor
    proved: bool


def ranked_by_sum(
    joint_top: Callable[[int], tuple[Tensor, Tensor]],
    log_weights_of: Callable[[Tensor], Tensor],
    log_z: Tensor,
    log_settings: Tensor,
    k: int | None,
    terms: int | None,
) -> Ranking:
    """The k best visible assignments, or with None all the valid ones.

    Args:
        joint_top: The visible parts of so many best assignments of all the outputs, and the log weights of those.
        log_weights_of: The log weights of visible assignments, summed over the hidden outputs.
        log_z: [rows].
        log_settings: [rows]: the logarithm of the most settings of the hidden outputs that can add to one weight.
        k: How many are wanted.
        terms: What it costs to weigh one candidate for each row. None if that is too dear to search further.
    """
    listed = max(FIRST_LISTED, k or 0) if terms is not None else k or 1
    while True:
        candidates, joint = joint_top(listed)
        summed = log_weights_of(candidates) if terms is not None else joint
        summed = summed.masked_fill(_repeats(candidates) | (joint == -inf), -inf)
        best, order = summed.sort(dim=0, descending=True, stable=True)
        proved = joint[-1] == -inf
        if k is not None:
            unseen = (1 - (summed - log_z).exp().sum(0)).clamp(min=0).log() + log_z
            proved |= best[k - 1] + ROUNDING >= torch.minimum(unseen, joint[-1] + log_settings)
        listed *= GROWTH
        if proved.all() or terms is None or listed > MOST_LISTED or listed * terms > WORK:
            return Ranking(candidates.take_along_dim(order[:k, :, None, None], 0), best[:k], bool(proved.all()))


def _repeats(candidates: Tensor) -> Tensor:
    """[listed, rows]: which candidates a row has had before."""
    listed, rows = candidates.shape[:2]
    places = torch.arange(listed * rows, device=candidates.device)
    keys = torch.cat([(places % rows)[:, None], candidates.flatten(0, 1).flatten(1)], 1)
    kinds = keys.unique(dim=0, return_inverse=True)[1]
    firsts = torch.zeros_like(places).scatter_reduce(0, kinds, places, "amin", include_self=False)
    return (firsts[kinds] != places).view(listed, rows)
