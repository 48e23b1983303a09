"""From the givens, the rule weights and the strength of a call to the log weights of a circuit's extra leaves."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import is_transforming
from logicnet.compiler.leaves import HARD, LeafWeight
from logicnet.evaluation.evaluator import NEARLY_ONE, Evaluator
from logicnet.evaluation.schedule import Plan
from logicnet.language.ast import Rule
from logicnet.language.ir import Const
from logicnet.tensors.batch import Batch
from logicnet.tensors.facts import Facts
from logicnet.tensors.rule_weights import unweighted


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

    def log_weights(self, batch: Batch) -> Tensor:
        """[rows or 1, positions or 1, leaves], differentiable in the givens, the weights and the strength."""
        dtype = batch.logits.dtype
        if not unweighted(batch.weights) or not isinstance(batch.strength, (float, int)):
            return self.under(batch.rule_weights(), batch.facts).to(dtype)
        # What the givens play no part in is kept from the last call.
        key, value = self._last
        if key != (wanted := (batch.strength, dtype, batch.device)):
            with torch.inference_mode(False):
                value = self._rates(batch.rule_weights())
                value = self._charged(value, batch.facts).to(dtype) if self.fixed else value
            if not is_transforming():
                self._last = wanted, value
        return value if self.fixed else self._charged(value, batch.facts).to(dtype)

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
