"""An imitation weight that waits for a good teacher."""

from collections.abc import Callable
from math import inf

import torch
from torch import Tensor, nn

from logicnet._distributed import all_reduce_sum
from logicnet.errors import RuleError
from logicnet.language.layout import Layout
from logicnet.tensors.layout_index import layout_index_of


def hu_schedule(epoch: float) -> float:
    """π = 1 - 0.95 ** epoch: trust the labels first, and the teacher more as the network improves."""
    return 1 - 0.95**epoch


class GatedImitation(nn.Module):
    """A schedule for `DistillationLoss` that moves on only after an epoch in which the teacher was sure and steady.

    Sure: 1 - entropy / greatest entropy of its marginals, averaged over the outputs, was at least `confidence`.
    Steady: neither that nor the mean marginals, in total variation, moved by more than `drift` from the epoch before.
    `opened` counts such epochs, and π is `schedule(opened)`. The state dict holds all that changes.
    Under DDP it judges the joined batch, so every process must take the loss.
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
        self.schedule, self.confidence, self.drift = schedule, confidence, drift
        self.opened, self._epoch = 0, 0
        # The sums of this epoch and the means of the last: positions, confidence, then each column's marginal.
        self._sums = self._means = torch.zeros(0, dtype=torch.float64)

    def forward(self, epoch: float) -> float:
        return self.schedule(self.opened)

    @torch.no_grad()
    def observe(self, layout: Layout, marginals: Tensor, epoch: float) -> None:
        """Take in the teacher's marginals [positions, width]. The first call of an epoch judges the one before."""
        columns = layout_index_of(layout)
        is_label = torch.from_numpy(columns.is_label)
        if int(epoch) != self._epoch and len(self._sums):
            means = self._sums / self._sums[0]
            if len(self._means):
                moved = (means - self._means).abs()
                variation = (moved[2:] * (1 + is_label) / 2).sum() / len(layout.outputs)
                self.opened += bool(means[1] >= self.confidence and max(moved[1], variation) <= self.drift)
            self._sums, self._means = torch.zeros_like(means), means
        self._epoch = int(epoch)
        marginals = marginals[marginals.isfinite().all(1)].clamp(0, 1)
        entropy = [torch.special.entr(shares).sum(0).cpu().double() for shares in (marginals, 1 - marginals)]
        greatest = columns.spread(torch.tensor(layout.sizes)).clamp(min=2).log()
        doubt = ((entropy[0] + entropy[1] * is_label) / greatest).sum() / len(layout.outputs)
        found = torch.cat([torch.tensor([len(marginals), len(marginals) - doubt]), marginals.sum(0).cpu().double()])
        self._sums = all_reduce_sum(found) + (self._sums if len(self._sums) else 0)

    def get_extra_state(self) -> Tensor:
        counts = torch.tensor([self.opened, self._epoch, len(self._sums)], dtype=torch.float64)
        return torch.cat([counts, self._sums, self._means])

    def set_extra_state(self, state: Tensor) -> None:
        state = state.cpu().double()
        self.opened, self._epoch, size = map(int, state[:3])
        self._sums, self._means = state[3 : 3 + size], state[3 + size :]
