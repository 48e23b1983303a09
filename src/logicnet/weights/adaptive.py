"""Rule weights that follow the violations during training."""

from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from logicnet._distributed import all_reduce_sum
from logicnet.errors import RuleError, did_you_mean
from logicnet.tensors.rule_weights import by_soft_name

if TYPE_CHECKING:
    from logicnet.rules import Rules


class AdaptiveWeights(nn.Module):
    """A weight for each rule, in place of the one it was written with. The state dict holds all that changes.

    Call it on a loss taken `by_rule`, or hand `by_name()` to anything that takes `weights=` and call `update`.
    Under DDP a step is taken on the joined batch, so every process must take it; with `shared = False` none waits.
    """

    shared = True
    weights: Tensor
    written: Tensor

    def __init__(self, rules: "Rules") -> None:
        super().__init__()
        self.names, self._rules = rules.names, rules.document.rules
        written = torch.tensor([1.0 if rule.weight is None else rule.weight for rule in rules.document.rules])
        self.register_buffer("weights", written.clone())
        self.register_buffer("written", written, persistent=False)

    def forward(self, losses: Tensor) -> Tensor:
        """The sum of losses [..., rules] under the current weights, averaged over any leading axes.

        In training mode the weights then take one step. The written weights, which the losses carry, are divided out.
        """
        written = self.written.masked_fill(self.written == 0, 1).to(losses.device)
        violations = self._mean(losses) / written
        total = (self.weights.to(violations, copy=True) * violations).sum()
        if self.training:
            self.update(losses / written)
        return total.to(losses.dtype)

    @torch.no_grad()
    def update(self, violations: Tensor) -> None:
        """Take one step on unweighted violations [..., rules]. A batch that is empty or not finite changes nothing."""
        mean, rows = self._mean(violations).to(self.weights), violations.shape[:-1].numel()
        sums = torch.cat([mean * rows, self.weights.new_full((1,), rows)])
        sums = all_reduce_sum(sums) if self.shared else sums
        mean = sums[:-1] / sums[-1]
        self.weights.copy_(torch.where(mean.isfinite().all(), self._next(mean), self.weights))

    def by_name(self) -> dict[str, float]:
        """The weights of the soft rules, to pass as `weights=`."""
        return {name: float(weight) for name, weight in by_soft_name(self._rules, self.weights.cpu()).items()}

    def _mean(self, values: Tensor) -> Tensor:
        if not isinstance(values, Tensor) or values.shape[-1:] != self.weights.shape:
            raise RuleError(
                f"Expected a last axis of {len(self.names)}, one for each rule; got shape "
                f"{tuple(getattr(values, 'shape', ()))}. Take the loss with by_rule=True."
            )
        rows = values.shape[:-1].numel()
        values = values.reshape(rows, len(self.names)).to(torch.promote_types(values.dtype, torch.float32))
        return values.sum(0) / max(rows, 1)

    def _next(self, violations: Tensor) -> Tensor:
        raise NotImplementedError


class SoftmaxWeights(AdaptiveWeights):
    """The weights are the softmax of the latest violations over `temperature`, so the worst rule weighs most.

    They add up to one. With `momentum`, they keep that share of their old values at each step.
    """

    def __init__(self, rules: "Rules", temperature: float = 1.0, momentum: float = 0.0) -> None:
        super().__init__(rules)
        if not (0 < temperature < inf and 0 <= momentum < 1):
            raise RuleError(f"temperature should be above 0 and momentum in [0, 1); got {temperature} and {momentum}.")
        self.temperature, self.momentum = temperature, momentum
        self.weights.fill_(1 / max(len(self.names), 1))

    def _next(self, violations: Tensor) -> Tensor:
        return (violations / self.temperature).softmax(0).lerp(self.weights, self.momentum)


class DualAscent(AdaptiveWeights):
    """λ <- max(0, λ + rate x (violation - budget)): a weight grows until its rule is within budget, and no further.

    `budget` is the mean violation that a rule is allowed: one number, or a dict by name, with 0 for the others.
    Weights start as written, and stay at or below `limit`.
    """

    budget: Tensor

    def __init__(
        self, rules: "Rules", budget: float | Mapping[str, float] = 0.0, rate: float = 0.1, limit: float = inf
    ) -> None:
        super().__init__(rules)
        budgets: Any = budget if isinstance(budget, Mapping) else dict.fromkeys(self.names, budget)
        for name in budgets.keys() - set(self.names):
            raise RuleError(f'budget names "{name}", which is not a rule.{did_you_mean(str(name), self.names)}')
        if not (0 < rate < inf and limit > 0 and all(0 <= allowed < inf for allowed in budgets.values())):
            raise RuleError(f"rate and limit should be above 0, and no budget below it; got {rate}, {limit}, {budget}.")
        self.rate, self.limit = rate, limit
        self.register_buffer("budget", torch.tensor([float(budgets.get(n, 0)) for n in self.names]), persistent=False)

    def _next(self, violations: Tensor) -> Tensor:
        return (self.weights + self.rate * (violations - self.budget)).clamp(0, self.limit)
