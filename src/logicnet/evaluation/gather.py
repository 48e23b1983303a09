"""Gathering a batch of operands from the earlier blocks of a computation, in one tensor operation."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class Gather:
    """Where some operands lie, given as positions in all the blocks joined. `starts` ends with their total length.

    Only the blocks that hold an operand are joined, so neither pass costs more for a longer computation.
    """

    def __init__(self, starts: Sequence[int] | np.ndarray, operands: np.ndarray) -> None:
        edges = np.asarray(starts)
        block = np.searchsorted(edges, operands, side="right") - 1
        sources, rank = np.unique(block, return_inverse=True)
        lengths = edges[sources + 1] - edges[sources]
        joined_starts = lengths.cumsum() - lengths
        self.sources = sources.tolist()
        self.shape = operands.shape
        self.index = (operands - edges[block] + joined_starts[rank.reshape(block.shape)]).ravel()
        self.in_order = np.array_equal(self.index, np.arange(lengths.sum())) and len(self.index) > 0

    def gather(self, blocks: Sequence[Tensor]) -> Tensor:
        """The operands' values, shaped `operands.shape` + the blocks' other axes."""
        chosen = [blocks[source] for source in self.sources] or [blocks[0]]
        joined = torch.cat(chosen) if len(chosen) > 1 else chosen[0]
        if not self.in_order:
            joined = joined.index_select(0, torch.from_numpy(self.index).to(joined.device))
        return joined.view(*self.shape, *joined.shape[1:])
