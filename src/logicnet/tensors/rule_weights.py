"""The `strength` and `weights` of a call, as a table with a weight for each row and rule, and back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import is_exporting
from logicnet.errors import RuleError, did_you_mean
from logicnet.language.ast import Rule
from logicnet.tensors.inputs import BatchShape, TensorLike, as_tensor

#: New weights for some soft rules, by name: each a number, or a tensor with a value for each row.
Weights = Mapping[str, Any] | None


def unweighted(weights: Weights) -> bool:
    """Whether `weights` replaces no weight. Raises `RuleError` if it is not a dict.

    >>> unweighted(None), unweighted({}), unweighted({"wings": 2.0})
    (True, True, False)
    """
    if weights is not None and not isinstance(weights, Mapping):
        hint = "Pass its by_name()." if hasattr(weights, "by_name") else None
        raise RuleError(f"weights should be a dict by rule name; got {type(weights).__name__}.", hint=hint)
    return not weights


def rule_weights(rules: Sequence[Rule], batch: BatchShape, strength: TensorLike, weights: Weights) -> Tensor:
    """Strength times weight for each rule. A hard rule weighs the strength.

    Args:
        rules: The rules as written.
        batch: The batch that values for each row must fit.
        strength: A number, or a value for each row.
        weights: What replaces the written weights of some soft rules.

    Returns:
        [rows or 1, rules] in the device's widest float, differentiable in `strength` and `weights`.
    """
    written = np.array([[1.0 if rule.weight is None else rule.weight for rule in rules]], float)
    table = torch.from_numpy(written).to(batch.device, batch.wide)
    if not unweighted(weights):
        assert weights is not None
        _require_soft_names(rules, weights)
        # A rule that is written twice has one name, and both copies take the weight.
        named = {i: rule.title for i, rule in enumerate(rules) if rule.weight is not None and rule.title in weights}
        values = [per_row(batch, weights[name], f'weights["{name}"]') for name in named.values()]
        columns = torch.cat(torch.broadcast_tensors(*values), 1)
        index = torch.tensor(list(named), device=batch.device)
        table = table.expand(len(columns), -1).index_copy(1, index, columns)
    return table * per_row(batch, strength, "strength")


def _require_soft_names(rules: Sequence[Rule], weights: Mapping[str, Any]) -> None:
    soft = {rule.title for rule in rules if rule.weight is not None}
    strays = [name for name in weights if name not in soft]
    if not strays:
        return
    name = strays[0]
    if any(rule.title == name for rule in rules):
        raise RuleError(
            f'Rule "{name}" is hard, so it has no weight to set.', hint='Give it one with "@ 1:".', rules=[name]
        )
    raise RuleError(f'weights names "{name}", which is not a soft rule.{did_you_mean(str(name), soft)}')


def per_row(batch: BatchShape, value: TensorLike, what: str) -> Tensor:
    """A weight as a column [rows or 1, 1]. `what` names the argument, if it is negative or does not fit the batch."""
    tensor = as_tensor(value, what, batch.device).to(batch.wide)
    if tensor.numel() != 1 and tensor.shape not in (batch.shape, (*batch.shape, 1)):
        raise RuleError(f"{what} should be a number, or have shape {batch.shape}; got {tuple(tensor.shape)}.")
    if not (is_exporting() or ((tensor >= 0) & (tensor < inf)).all()):  # an exported graph marks such rows
        raise RuleError(
            f"{what} should be finite and not negative.", hint="For a rule that always holds, leave out its weight."
        )
    return tensor.reshape(-1, 1)


def by_soft_name(rules: Sequence[Rule], values: Tensor) -> dict[str, Tensor]:
    """From a value for each rule to a dict that `weights=` takes.

    A rule that is written twice has one name, which gets the mean of its copies: each copy takes its name's weight,
    and only the sum of their weights matters.

    Args:
        rules: The rules as written.
        values: [..., rules].

    Returns:
        A tensor [...] for each soft rule's name.

    >>> import logicnet as ln
    >>> by_soft_name(ln.Rules("label a, b; a -> b; likely @ 2: a").document.rules, torch.tensor([5.0, 7.0]))
    {'likely': tensor(7.)}
    """
    copies = defaultdict(list)
    for rule, value in zip(rules, values.unbind(-1), strict=True):
        if rule.weight is not None:
            copies[rule.title].append(value)
    return {name: some[0] if len(some) == 1 else torch.stack(some).mean(0) for name, some in copies.items()}
