"""The `reduction` argument of the losses."""

from torch import Tensor

from logicnet.errors import RuleError


def check_reduction(reduction: str) -> str:
    """Return `reduction`, or raise `RuleError` unless it is "mean", "sum" or "none".

    >>> check_reduction("sum")
    'sum'
    """
    if reduction not in ("mean", "sum", "none"):
        raise RuleError(f'reduction should be "mean", "sum" or "none"; got {reduction!r}.')
    return reduction


def reduce(losses: Tensor, reduction: str) -> Tensor:
    """The mean or the sum of all the losses, or with "none" the losses themselves. An empty batch has a mean of zero.

    >>> import torch
    >>> reduce(torch.tensor([1.0, 3.0]), "mean")
    tensor(2.)
    """
    if check_reduction(reduction) == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return losses.sum() / max(losses.numel(), 1)
