"""Which rows, or which positions of a batch of sequences, are linked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.tensors.inputs import BatchShape, as_tensor

MAX_PAIRS = 1_000_000


@dataclass(frozen=True)
class Pairs:
    """Links listed one by one, to pass as a link's given.

    For rows, `ends` is [pairs, 2]: two row numbers. For sequences it is [pairs, 2, 2]: a row and a position for
    each end. Rows are numbered through all the batch axes.
    """

    ends: Any


def link_pairs(frame: BatchShape, link: str, given: Mapping[str, Any]) -> Tensor:
    """[pairs, 2], as indices into rows x time. Pairs with a masked end are left out.

    The given is `Pairs`, or a group number for each row or position, negative for none. Every two members of a
    group are a pair, the earlier one first.
    """
    if link not in given:
        raise RuleError(f'The rules need the link "{link}". Pass given={{"{link}": group numbers or ln.Pairs(...)}}.')
    listed = isinstance(given[link], Pairs)
    value = as_tensor(given[link].ends if listed else given[link], f'link "{link}"', frame.device)
    if value.numel() and (value.is_floating_point() or value.dtype == torch.bool):
        raise RuleError(f'The link "{link}" should hold whole numbers; got {value.dtype}.')
    kept = frame.kept().flatten()
    pairs = _listed(frame, link, value.long()) if listed else _grouped(frame, link, value.long(), kept)
    return pairs[kept[pairs].all(1)]


def _listed(frame: BatchShape, link: str, ends: Tensor) -> Tensor:
    tail = (2, 2) if frame.layout.sequence else (2,)
    if ends.numel() and ends.shape[1:] != tail:
        raise RuleError(f'The pairs of "{link}" should have shape {("pairs", *tail)}; got {tuple(ends.shape)}.')
    ends = ends.reshape(-1, 2, len(tail))
    limits = ends.new_tensor([frame.rows, frame.length][: len(tail)])
    pairs = (ends * ends.new_tensor([frame.length, 1][: len(tail)])).sum(-1)
    bad = ((ends < 0) | (ends >= limits)).flatten(1).any(1) | (pairs[:, 0] == pairs[:, 1])
    if bad.any():
        first = int(bad.nonzero()[0])
        raise RuleError(
            f'Pair {first} of "{link}" is {ends[first].squeeze(-1).tolist()}. Its ends should differ, and lie inside '
            f"a batch of shape {tuple(limits.tolist())}."
        )
    return pairs


def _grouped(frame: BatchShape, link: str, groups: Tensor, kept: Tensor) -> Tensor:
    if groups.shape != frame.grid:
        raise RuleError(
            f'The link "{link}" should be group numbers of shape {frame.grid}, or ln.Pairs; got {tuple(groups.shape)}.'
        )
    members = ((groups.flatten() >= 0) & kept).nonzero()[:, 0]
    numbers, order = groups.flatten()[members].sort(stable=True)
    places = torch.arange(len(members), device=groups.device)
    later = torch.searchsorted(numbers, numbers, right=True) - places - 1
    if (count := int(later.sum())) > MAX_PAIRS:
        raise RuleError(f'The groups of "{link}" make {count:,} pairs, and the limit is {MAX_PAIRS:,}. Use ln.Pairs.')
    first = places.repeat_interleave(later)
    second = first + 1 + torch.arange(count, device=groups.device) - (later.cumsum(0) - later)[first]
    return members[order][torch.stack([first, second], 1)]
