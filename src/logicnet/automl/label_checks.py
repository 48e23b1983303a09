"""Which rules the labels in a file break."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.numeric_outputs import amounts_of
from logicnet.errors import listing
from logicnet.models.dataset import Dataset, in_order
from logicnet.models.networks import BaseNetwork
from logicnet.rules import Rules

BATCH = 2048


def _arguments(rules: Rules, batch: Dataset, network: BaseNetwork | None) -> tuple[Tensor, Tensor, Any, Tensor | None]:
    """The targets, logits that prefer nothing, the givens and the mask."""
    mask = batch.mask()
    logits = torch.zeros(*([len(batch)] if mask is None else mask.shape), rules.width)
    given = network.given(batch, logits) if network else batch.padded_given(rules.layout)
    return batch.padded_targets(rules.layout), logits, given, mask


def broken_rules(rules: Rules, examples: Dataset, network: BaseNetwork | None = None) -> Tensor:
    """[rows, rules]: where the known targets already break a rule. A `network` supplies the givens that it derives."""
    batches, found = examples.batches(BATCH if examples.lengths is None else 64), []
    for batch in map(examples.take, batches):
        targets, _, given, mask = _arguments(rules, batch, network)
        if (amounts := amounts_of(rules)) and amounts.is_number.any():
            targets = amounts.targets(batch)
        with batch.located():
            found.append(~rules.check(targets, given, mask, skip_nan=True))
    return in_order(batches, found)


@torch.no_grad()
def without_broken_targets(
    rules: Rules, examples: Dataset, network: BaseNetwork, note: Callable[[str], None]
) -> Dataset:
    """The examples, less the targets of rows that no valid output agrees with. Those rows are reported."""
    if not any(rules.hard):
        return examples
    broken = broken_rules(rules, examples, network) & torch.tensor(rules.hard)
    bad = broken.any(1)
    # With gaps, rules can rule a row out together although none does alone.
    amounts = amounts_of(rules)
    discrete = amounts.discrete if amounts else rules
    for rows in examples.batches(64) if discrete and examples.count_targets(unknown=True).any() else ():
        assert discrete
        batch = examples.take(rows)
        targets, logits, given, mask = _arguments(rules, batch, network)
        if amounts:
            targets, logits = batch.cells()[:, ~amounts.is_number], logits[:, ~amounts.in_column]
            targets = targets[:, 0] if discrete.layout.single_class else targets
        with batch.located():
            bad[rows] |= discrete.teacher(logits, given, mask).log_prob(targets) == -math.inf
    if not bad.any():
        return examples
    note(f"The targets of {int(bad.sum()):,} of {len(bad):,} rows break a hard rule. Those rows count as unlabelled.")
    worst = broken.sum(0).argsort(descending=True, stable=True)[:10].tolist()
    causes = {f'"{rules.names[rule]}"': broken[:, rule] for rule in worst} | {"rules together": bad & ~broken.any(1)}
    for cause, rows in causes.items():
        if rows.any():
            note(f"  {cause}: {examples.place} {listing(examples.lines[rows].tolist(), quote='')}")
    return examples.unlabelled(bad)
