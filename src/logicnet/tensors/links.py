"""Which rows, or which positions of a batch of sequences, are linked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.tensors.inputs import BatchShape, TensorLike, as_tensor

MAX_PAIRS = 1_000_000


@dataclass(frozen=True)
class Pairs:
    """Links listed one by one, to pass as a link's given. Rows are numbered through all the batch axes.

    Args:
        ends: For rows, [pairs, 2]: two row numbers. For sequences, [pairs, 2, 2]: a row and a position for each end.

    >>> import logicnet as ln
    >>> rules = ln.Rules("label a; link same; forall (i, j) in same: a[i] <-> a[j]")
    >>> rules.check([[1], [0], [0]], {"same": Pairs([[0, 1]])}).flatten()
    tensor([False, False,  True])
    """

    ends: TensorLike


def link_pairs(batch: BatchShape, link: str, given: Mapping[str, Any]) -> Tensor:
    """The pairs of a link. Those with a masked end are left out.

    Args:
        link: The link's name.
        given: Holds under that name `Pairs`, or a group number for each row or position, negative for none. Every two
            members of a group are a pair, the earlier one first.

    Returns:
        [pairs, 2], as indices into rows x time.

    >>> import logicnet as ln
    >>> link_pairs(ln.Rules("label a").batch(torch.zeros(4, 1)), "same", {"same": [7, -1, 7, 7]}).tolist()
    [[0, 2], [0, 3], [2, 3]]
    """
    if link not in given:
        raise RuleError(
            f'The rules need the link "{link}".', hint=f'Pass given={{"{link}": group numbers or ln.Pairs(...)}}.'
        )
    listed = isinstance(given[link], Pairs)
    value = as_tensor(given[link].ends if listed else given[link], f'link "{link}"', batch.device)
    if value.numel() and (value.is_floating_point() or value.dtype == torch.bool):
        raise RuleError(f'The link "{link}" should hold whole numbers; got {value.dtype}.')
    kept = batch.kept().flatten()
    pairs = _listed(batch, link, value.long()) if listed else _grouped(batch, link, value.long(), kept)
    return pairs[kept[pairs].all(1)]


def _listed(batch: BatchShape, link: str, ends: Tensor) -> Tensor:
    if batch.layout.sequence:
        wanted: tuple[int, ...] = (2, 2)
        limits = [batch.rows, batch.length]
        strides = [batch.length, 1]
    else:
        wanted = (2,)
        limits = [batch.rows]
        strides = [1]
    if ends.numel() and ends.shape[1:] != wanted:
        raise RuleError(f'The pairs of "{link}" should have shape {("pairs", *wanted)}; got {tuple(ends.shape)}.')
    ends = ends.reshape(-1, 2, len(limits))
    pairs = (ends * ends.new_tensor(strides)).sum(-1)
    outside = ((ends < 0) | (ends >= ends.new_tensor(limits))).flatten(1).any(1)
    bad = outside | (pairs[:, 0] == pairs[:, 1])
    if bad.any():
        first = int(bad.nonzero()[0])
        raise RuleError(
            f'Pair {first} of "{link}" is {ends[first].squeeze(-1).tolist()}. Its ends should differ, and lie inside '
            f"a batch of shape {tuple(limits)}."
        )
    return pairs


def _grouped(batch: BatchShape, link: str, groups: Tensor, kept: Tensor) -> Tensor:
    if groups.shape != batch.grid:
        raise RuleError(
            f'The link "{link}" should be group numbers of shape {batch.grid}, or ln.Pairs; got {tuple(groups.shape)}.'
        )
    members = ((groups.flatten() >= 0) & kept).nonzero()[:, 0]
    numbers, order = groups.flatten()[members].sort(stable=True)
    # Sorted by group, each member is paired with the run of those that follow it in its group.
    places = torch.arange(len(members), device=groups.device)
    followers = torch.searchsorted(numbers, numbers, right=True) - places - 1
    count = int(followers.sum())
    if count > MAX_PAIRS:
        raise RuleError(
            f'The groups of "{link}" make {count:,} pairs, and the limit is {MAX_PAIRS:,}.', hint="Use ln.Pairs."
        )
    first = places.repeat_interleave(followers)
    place_in_run = torch.arange(count, device=groups.device) - (followers.cumsum(0) - followers)[first]
    return members[order][torch.stack([first, first + 1 + place_in_run], 1)]
