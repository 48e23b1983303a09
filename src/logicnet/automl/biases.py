"""Logits that are the same for every row: what chance alone would say."""

from collections.abc import Sequence

import torch
from torch import Tensor

from logicnet.losses.conditional import ConditionalLoss
from logicnet.rules import Rules
from logicnet.weights.biases import frequency_bias, minimise
from logicnet.weights.likelihood import Labelled, soft_weights


def at_chance(rules: Rules, batches: Sequence[Labelled]) -> list[Labelled]:
    """The batches with the same logits for every row: those that fit the targets best under the hard rules."""
    targets = torch.cat([batch.targets.reshape(-1, len(rules.outputs)) for batch in batches])
    bias = frequency_bias(rules, targets, through_rules=False)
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
        bias = minimise(loss, bias, curvature, max_iter=30, tolerance_change=1e-2)
    return [batch._replace(logits=bias.expand_as(batch.logits)) for batch in batches]
