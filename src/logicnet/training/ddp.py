"""One batch shared between processes, with the gradient that a single process would get."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel


def shard(rows: Tensor, groups: Tensor | None, rank: int, count: int) -> Tensor:
    """One process's part of a batch, which may be empty. Rows with equal `groups[row]` go to the same process.

    >>> shard(torch.arange(4), torch.tensor([0, 1, 1, 0]), rank=0, count=2)
    tensor([0, 3])
    """
    if groups is None:
        return rows.tensor_split(count)[rank]
    _, group, sizes = groups[rows].unique(return_inverse=True, return_counts=True)
    # With the groups laid end to end, each goes to the process whose equal stretch holds its middle.
    owners = (2 * sizes.cumsum(0) - sizes) * count // (2 * len(rows))
    return rows[owners[group] == rank]


class _ShardLoss(nn.Module):
    """A process's part of the loss, as the module that DDP wraps.

    `carrier` stays zero. It gives a process with no rows something to differentiate, so that it joins the exchange,
    and its gradient comes back as the loss of the whole batch.
    """

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.shared = nn.ParameterList(parameters)
        self.carrier = nn.Parameter(parameters[0].new_zeros(()))
        self.idle = nn.Parameter(parameters[0].new_zeros(()))  # or DDP warns that it searched for unused ones in vain

    def forward(self, loss: Callable[[], Tensor], weight: float) -> Tensor:
        value = loss()
        if not weight:  # the mean over no rows is NaN
            value = torch.zeros_like(self.carrier)
        value = value.to(self.carrier.device) * weight
        return value + self.carrier * value.detach()


class SharedLoss:
    """Makes `parameters` those of the first process, and from then on gives each process the same gradients.

    A parameter that no process used keeps no gradient, so the optimiser leaves it alone, as it would in one process.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], group: "distributed.ProcessGroup | None") -> None:
        self.part = _ShardLoss(parameters)
        self.wrapped = DistributedDataParallel(self.part, process_group=group, find_unused_parameters=True)

    def backward(self, loss: Callable[[], Tensor], share: float, number: int) -> Tensor:
        """The loss of batch `number`, from `loss()`: the mean over this process's `share` of its rows."""
        self.part.carrier.grad = None
        with _own_noise(number):
            self.wrapped(loss, share * distributed.get_world_size()).backward()
        assert self.part.carrier.grad is not None
        return self.part.carrier.grad


@contextmanager
def _own_noise(number: int) -> Iterator[None]:
    """Dropout differs between processes, while the generator that shuffles the rows stays the same in all of them."""
    state = torch.get_rng_state()
    shared_seed = zlib.crc32(state.numpy().data)
    torch.manual_seed(zlib.crc32(f"{number} {distributed.get_rank()}".encode(), shared_seed))
    try:
        yield
    finally:
        torch.set_rng_state(state)
