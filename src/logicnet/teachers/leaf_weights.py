"""From the givens, the rule weights and the strength of a call to the log weights of a circuit's extra leaves."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.compiler.leaves import HARD, LeafWeight
from logicnet.errors import RuleError, did_you_mean
from logicnet.evaluation.evaluator import NEARLY_ONE, Evaluator
from logicnet.evaluation.schedule import Plan
from logicnet.language.ast import Rule
from logicnet.language.ir import Const
from logicnet.tensors.facts import Facts
from logicnet.tensors.inputs import BatchShape, as_tensor

Weights = Mapping[str, Any] | None


def unweighted(weights: Weights) -> bool:
    """Whether `weights` replaces none."""
    if weights is not None and not isinstance(weights, Mapping):
        hint = " Pass its by_name()." * hasattr(weights, "by_name")
        raise RuleError(f"weights should be a dict by rule name; got {type(weights).__name__}.{hint}")
    return not weights


def rule_weights(rules: Sequence[Rule], frame: BatchShape, strength: Any, weights: Weights) -> Tensor:
    """strength x λ for each rule, [rows or 1, rules]. A hard rule weighs the strength."""
    written = np.array([[1.0 if rule.weight is None else rule.weight for rule in rules]], float)
    table = torch.from_numpy(written).to(frame.device, frame.wide)
    if not unweighted(weights):
        assert weights is not None
        soft = {rule.title for rule in rules if rule.weight is not None}
        for name in weights.keys() - soft:
            if any(rule.title == name for rule in rules):
                raise RuleError(f'Rule "{name}" is hard, so it has no weight to set. Give it one with "@ 1:".')
            raise RuleError(f'weights names "{name}", which is not a soft rule.{did_you_mean(str(name), soft)}')
        # A rule that is written twice has one name, and both copies take the weight.
        named = {i: rule.title for i, rule in enumerate(rules) if rule.weight is not None and rule.title in weights}
        columns = torch.broadcast_tensors(*(per_row(frame, weights[n], f'weights["{n}"]') for n in named.values()))
        index = torch.tensor(list(named), device=frame.device)
        table = table.expand(len(columns[0]), -1).index_copy(1, index, torch.cat(columns, 1))
    return table * per_row(frame, strength, "strength")


def per_row(frame: BatchShape, value: Any, what: str) -> Tensor:
    tensor = as_tensor(value, what, frame.device).to(frame.wide)
    if tensor.numel() != 1 and tensor.shape not in (frame.shape, (*frame.shape, 1)):
        raise RuleError(f"{what} should be a number, or have shape {frame.shape}; got {tuple(tensor.shape)}.")
    if not ((tensor >= 0) & (tensor < inf)).all():
        raise RuleError(
            f"{what} should be finite and not negative. For a rule that always holds, leave out its weight."
        )
    return tensor.reshape(-1, 1)


class LeafWeigher:
    """Prices a list of leaves."""

    def __init__(self, rules: Sequence[Rule], prices: Sequence[LeafWeight]) -> None:
        self.rules, self.prices = rules, prices
        self.plan = Plan([price.truth for price in prices])
        self._constants = [float(price.truth.value) for price in prices if isinstance(price.truth, Const)]
        self.fixed = len(self._constants) == len(prices)
        self._rules = np.array([price.rule for price in prices], np.int64)
        self._shares = np.array([price.share for price in prices], float)
        self._hard = any(price.rule == HARD for price in prices)
        self._last: tuple[Any, Any] = None, None

    def log_weights(
        self, frame: BatchShape, facts: Callable[[], Facts], strength: Any, weights: Weights, dtype: torch.dtype
    ) -> Tensor:
        """[rows or 1, positions or 1, leaves], differentiable in the givens, the weights and the strength."""
        if not unweighted(weights) or not isinstance(strength, (float, int)):
            return self.under(rule_weights(self.rules, frame, strength, weights), facts).to(dtype)
        # What the givens play no part in is kept from the last call.
        key, value = self._last
        if key != (wanted := (strength, dtype, frame.device)):
            with torch.inference_mode(False):
                value = self._rates(rule_weights(self.rules, frame, strength, None))
                value = self._charged(value, facts).to(dtype) if self.fixed else value
            self._last = wanted, value
        return value if self.fixed else self._charged(value, facts).to(dtype)

    def under(self, table: Tensor, facts: Callable[[], Facts]) -> Tensor:
        """The same, from a table of `rule_weights`."""
        return self._charged(self._rates(table), facts)

    def _rates(self, table: Tensor) -> Tensor:
        """What each leaf costs where its truth is zero, [rows or 1, 1, leaves]."""
        rules = torch.from_numpy(self._rules).to(table.device)
        return (table[:, rules] * torch.from_numpy(self._shares).to(table))[:, None]

    def _charged(self, rates: Tensor, facts: Callable[[], Facts]) -> Tensor:
        if self.fixed:
            truth = rates.new_tensor(self._constants)
        else:
            truth = self.plan.run(Evaluator(facts()))[:, -1].permute(1, 2, 0)
        soft = rates * (truth - 1)
        if not self._hard:
            return soft
        hard = torch.from_numpy(self._rules == HARD).to(rates.device)
        return torch.where(hard, torch.where(truth < NEARLY_ONE, -inf, 0.0), soft)
