"""The bias at which an output layer should start."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.tensors.inputs import BatchShape, TensorLike, read_assignment, with_output_axis
from logicnet.tensors.layout_index import layout_index_of
from logicnet.training.optimizers import EagerLBFGS

SMOOTHING = 0.1  # rows added to each side of a count, so that no frequency is 0 or 1
PULL = 0.02  # toward the plain frequencies, which keeps the bias of a label that the rules decide finite


def starting_bias(rules: Rules, targets: TensorLike, *, through_rules: bool = True) -> Tensor:
    """Output biases at which a model starts at the frequencies of its targets.

    Rules move probability about: under a hierarchy, a deep label needs far higher odds than its frequency. So the
    biases are fitted until the teacher's marginals are the frequencies. With sequences, givens, links, unknown targets
    or approximate rules there may be no such biases, and the network alone starts at the frequencies.

    Args:
        rules: The rules that the model will be trained with.
        targets: The training targets, as the losses take them, with -100 for an unknown one or for padding.
        through_rules: False for a network that answers without its rules, such as a student of `DistillationLoss`.

    Returns:
        Float32 [width] on the CPU, with 0 for a number.

    >>> rules = Rules("label cat, pet; cat -> pet")
    >>> bias = starting_bias(rules, [[1, 1], [0, 1], [0, 0], [0, 0]] * 100)
    >>> rules.teacher(bias).marginals.round(decimals=2)
    tensor([0.2500, 0.5000])
    """
    cpu = torch.device("cpu")
    grid = with_output_axis(rules.layout, targets, "targets", None).shape[:-1]
    if not grid.numel():
        raise RuleError("targets has no rows to count frequencies in.")
    if isinstance(targets, Tensor):
        targets = targets.cpu()
    checked = read_assignment(BatchShape(rules.layout, tuple(grid), cpu), targets, "targets")
    return frequency_bias(rules, checked.flatten(0, 1), through_rules)


def frequency_bias(rules: Rules, targets: Tensor, through_rules: bool) -> Tensor:
    """`starting_bias` for targets that are checked already, [rows or tokens, outputs].

    Matching the teacher's marginals to the frequencies is a convex problem. It is skipped where givens or gaps could
    make them impossible to match, and where log Z is approximate, since that is not convex.
    """
    layout = rules.layout
    index = layout_index_of(layout)
    counts = index.one_hot(targets).sum(0).double()
    known = index.spread(targets >= 0).sum(0)
    frequency = (counts + SMOOTHING) / (known + 2 * SMOOTHING)
    bias = torch.where(torch.from_numpy(index.is_label), frequency.logit(), frequency.log())
    bias = bias.masked_fill(torch.from_numpy(index.is_number), 0)
    rows_alike = not layout.sequence and not layout.of_kind("given", "link") and bool((targets >= 0).all())
    if not (through_rules and rows_alike and rules.exact):
        return bias.float()

    def loss(logits: Tensor) -> Tensor:
        cross_entropy = index.cross_entropy(logits, counts / known, torch.ones_like(bias))
        return cross_entropy - rules.semantic_loss(logits.float()) + PULL * ((logits - bias) ** 2 / known).sum()

    curvature = frequency * (1 - frequency) + 1 / known
    return minimise(loss, bias, curvature, max_iter=150, history_size=20).float()


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, curvature: Tensor, **options: Any) -> Tensor:
    """By L-BFGS. Steps are scaled by a guess at each column's `curvature`, or rare labels would hardly move."""
    scale = curvature.rsqrt()
    step = torch.zeros_like(start, requires_grad=True)
    optimizer = EagerLBFGS([step], line_search_fn="strong_wolfe", **options)

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss(start + scale * step)
        value.backward()
        return value

    optimizer.step(closure)
    return (start + scale * step).detach()
