"""Schedules for the imitation weight π of `DistillationLoss`."""

from collections.abc import Callable
from math import inf

import torch
from torch import Tensor, nn

from logicnet._distributed import all_reduce_sum
from logicnet.errors import RuleError
from logicnet.language.layout import Layout
from logicnet.tensors.layout_index import layout_index_of

BATCHES_AS_EPOCH = 128  # where nobody counts the epochs; a power of two, so that its fractions add up exactly
# The gate's statistics of an epoch are one vector: these two, and then each column's marginal.
_POSITIONS, _CONFIDENCE, _FIRST_MARGINAL = range(3)


def hu_schedule(epoch: float) -> float:
    """π = 1 - 0.95 ** epoch: trust the labels first, and the teacher more as the network improves.

    >>> hu_schedule(0), round(hu_schedule(10), 2)
    (0.0, 0.4)
    """
    return 1 - 0.95**epoch


class GatedImitation(nn.Module):
    """A schedule for `DistillationLoss` that moves on only after an epoch in which the teacher was sure and steady.

    Until the loss is told an epoch, every 128 batches count as one. The state dict holds all that changes. Under DDP
    it judges the joined batch, so every process must take the loss.

    Args:
        schedule: Gives π from the number of such epochs so far, which is `opened`.
        confidence: Sure means that 1 - entropy / greatest entropy of the marginals averaged at least this.
        drift: Steady means that neither that average nor the mean marginals, in total variation, moved by more than
            this from the epoch before.

    >>> import logicnet as ln
    >>> gate = GatedImitation()
    >>> loss = ln.DistillationLoss(ln.Rules("label a, b; a -> b"), imitation=gate)
    >>> for epoch in range(3):
    ...     _ = loss(torch.full((4, 2), 5.0, requires_grad=True), epoch=epoch)
    >>> gate.opened
    1
    """

    def __init__(
        self, schedule: Callable[[float], float] = hu_schedule, confidence: float = 0.5, drift: float = 0.05
    ) -> None:
        super().__init__()
        if not (callable(schedule) and 0 <= confidence <= 1 and 0 <= drift < inf):
            raise RuleError(
                "schedule should be a function of the epoch, confidence in [0, 1] and drift not negative; "
                f"got {schedule!r}, {confidence} and {drift}."
            )
        self.schedule = schedule
        self.confidence = confidence
        self.drift = drift
        self.opened = 0
        self._epoch = 0.0
        self._sums = torch.zeros(0, dtype=torch.float64)  # of this epoch
        self._means = torch.zeros(0, dtype=torch.float64)  # of the one before

    def forward(self, epoch: float) -> float:
        """π, which depends on `opened` and not on the epoch."""
        return self.schedule(self.opened)

    @torch.no_grad()
    def observe(self, layout: Layout, marginals: Tensor, epoch: float | None) -> None:
        """Take in the teacher's marginals [positions, width]. The first call of an epoch judges the one before."""
        if epoch is None:
            epoch = self._epoch + 1 / BATCHES_AS_EPOCH
        if int(epoch) != int(self._epoch) and len(self._sums):
            self._judge(layout)
        self._epoch = float(epoch)
        sums = all_reduce_sum(_statistics(layout, marginals))
        self._sums = self._sums + sums if len(self._sums) else sums

    def _judge(self, layout: Layout) -> None:
        means = self._sums / self._sums[_POSITIONS]
        if len(self._means):
            moved = (means - self._means).abs()
            # Total variation is half the sum over values, and a label's column stands for both of its values.
            values_per_column = 1 + torch.from_numpy(layout_index_of(layout).is_label)
            variation = (moved[_FIRST_MARGINAL:] * values_per_column / 2).sum() / len(layout.outputs)
            if means[_CONFIDENCE] >= self.confidence and max(moved[_CONFIDENCE], variation) <= self.drift:
                self.opened += 1
        self._sums = torch.zeros_like(means)
        self._means = means

    def get_extra_state(self) -> Tensor:
        """All that changes, as one tensor for the state dict."""
        counts = torch.tensor([self.opened, self._epoch, len(self._sums)], dtype=torch.float64)
        return torch.cat([counts, self._sums, self._means])

    def set_extra_state(self, state: Tensor) -> None:
        """The reverse of `get_extra_state`."""
        state = state.cpu().double()
        opened, self._epoch, size = state[:3].tolist()
        self.opened = int(opened)
        self._sums, self._means = state[3:].tensor_split([int(size)])


def _statistics(layout: Layout, marginals: Tensor) -> Tensor:
    """The gate's statistics, summed over the positions whose marginals are finite."""
    index = layout_index_of(layout)
    marginals = marginals[marginals.isfinite().all(1)].clamp(0, 1)
    of_true = torch.special.entr(marginals).sum(0).cpu().double()
    of_false = torch.special.entr(1 - marginals).sum(0).cpu().double() * torch.from_numpy(index.is_label)
    greatest = index.spread(torch.tensor(layout.sizes)).clamp(min=2).log()
    relative_entropy = ((of_true + of_false) / greatest).sum() / len(layout.outputs)
    positions = len(marginals)
    return torch.cat([torch.tensor([positions, positions - relative_entropy]), marginals.sum(0).cpu().double()])
