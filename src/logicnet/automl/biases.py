"""Logits that are the same for every row: where a network starts, and what chance alone would say."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from logicnet.losses.conditional import ConditionalLoss
from logicnet.models.targets import output_mask
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of
from logicnet.weights.likelihood import Labelled, soft_weights

SMOOTHING = 0.1  # rows added to each side of a count, so that no frequency is 0 or 1
PULL = 0.02  # toward the plain frequencies, which keeps the bias of a label that the rules decide finite


def starting_bias(rules: Rules, targets: Tensor, through_rules: bool) -> Tensor:
    """Output biases at which a network starts at the frequencies of its targets.

    Rules move probability about: under a hierarchy, a deep label needs far higher odds than its frequency. Matching
    the teacher's marginals to the frequencies is a convex problem. It is skipped where givens or gaps could make them
    impossible to match, and where log Z is approximate, since that is not convex.

    Args:
        rules: The teacher's rules.
        targets: [rows or tokens, outputs], with -100 for an unknown one.
        through_rules: Whether it is the teacher that should have the frequencies, and not the network.

    Returns:
        [width], with 0 for a number.

    >>> starting_bias(Rules("label a"), torch.tensor([[0], [1]]), through_rules=False).abs().round().tolist()
    [0.0]
    """
    layout = rules.layout
    index = layout_index_of(layout)
    counts = index.one_hot(targets).sum(0).double()
    known = index.spread(targets >= 0).sum(0)
    frequency = (counts + SMOOTHING) / (known + 2 * SMOOTHING)
    bias = torch.where(torch.from_numpy(index.is_label), frequency.logit(), frequency.log())
    bias = bias.masked_fill(index.spread(output_mask(layout, "number")), 0)
    rows_alike = not layout.sequence and not layout.of_kind("given", "link") and bool((targets >= 0).all())
    if not (through_rules and rows_alike and rules.exact):
        return bias.float()

    def loss(logits: Tensor) -> Tensor:
        cross_entropy = index.cross_entropy(logits, counts / known, torch.ones_like(bias))
        return cross_entropy - rules.semantic_loss(logits.float()) + PULL * ((logits - bias) ** 2 / known).sum()

    curvature = frequency * (1 - frequency) + 1 / known
    return _minimise(loss, bias, curvature, max_iter=150, history_size=20).float()


def at_chance(rules: Rules, batches: Sequence[Labelled]) -> list[Labelled]:
    """The batches with the same logits for every row: those that fit the targets best under the hard rules."""
    targets = torch.cat([batch.targets.reshape(-1, len(rules.outputs)) for batch in batches])
    bias = starting_bias(rules, targets, through_rules=False)
    if any(rules.hard):
        hard_rules = rules.reweighted(dict.fromkeys(soft_weights(rules), 0.0))
        conditional = ConditionalLoss(hard_rules, reduction="sum")

        def loss(logits: Tensor) -> Tensor:
            losses = [
                conditional(logits.expand_as(batch.logits), batch.targets, batch.given, batch.mask) for batch in batches
            ]
            return torch.stack(losses).sum()

        frequency = bias.sigmoid()
        curvature = frequency * (1 - frequency) * len(targets) + 1
        bias = _minimise(loss, bias, curvature, max_iter=30, tolerance_change=1e-2)
    return [batch._replace(logits=bias.expand_as(batch.logits)) for batch in batches]


def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor, curvature: Tensor, **options: Any) -> Tensor:
    """By L-BFGS. Steps are scaled by a guess at each column's `curvature`, or rare labels would hardly move."""
    scale = curvature.rsqrt()
    step = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.LBFGS([step], line_search_fn="strong_wolfe", **options)

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss(start + scale * step)
        value.backward()
        return value

    optimizer.step(closure)
    return (start + scale * step).detach()
