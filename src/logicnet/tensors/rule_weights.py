"""From a value for each rule to a value for each soft rule's name, as `weights=` takes them."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from logicnet.language.ast import Rule


def by_soft_name(rules: Sequence[Rule], values: Tensor) -> dict[str, Tensor]:
    """`values` is [..., rules]. A rule that is written twice has one name, which gets the mean of its copies.

    Each copy takes its name's weight, and only the sum of their weights matters.
    """
    copies = defaultdict(list)
    for rule, value in zip(rules, values.unbind(-1), strict=True):
        if rule.weight is not None:
            copies[rule.title].append(value)
    return {name: some[0] if len(some) == 1 else torch.stack(some).mean(0) for name, some in copies.items()}
