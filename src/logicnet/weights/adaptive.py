"""Rule weights that follow the violations during training."""

from collections.abc import Mapping
from math import inf

import torch
from torch import Tensor, nn

from logicnet._distributed import all_reduce_sum
from logicnet.errors import RuleError, did_you_mean
from logicnet.rules import Rules
from logicnet.tensors.rule_weights import by_soft_name


class AdaptiveWeights(nn.Module):
    """A weight for each rule, in place of the one it was written with. A subclass says how the weights move.

    Call it on a loss taken `by_rule`, or hand `by_name()` to anything that takes `weights=` and call `update`. The
    state dict holds all that changes.

    Attributes:
        weights: [rules].
        shared: Under DDP a step is taken on the joined batch, so every process must take it. If False, none waits.
    """

    shared = True
    weights: Tensor
    written: Tensor

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.names = rules.names
        self._rules = rules.document.rules
        written = torch.tensor([1.0 if rule.weight is None else rule.weight for rule in self._rules])
        self.register_buffer("weights", written.clone())
        self.register_buffer("written", written, persistent=False)

    def forward(self, losses: Tensor) -> Tensor:
        """The weighted sum of the rules' losses. In training mode the weights then take one step.

        Args:
            losses: [..., rules], taken `by_rule`. The written weights, which they carry, are divided out.

        Returns:
            A scalar, averaged over any leading axes.
        """
        written = self.written.masked_fill(self.written == 0, 1).to(losses.device)
        violations = self._mean(losses) / written
        # A copy, since the weights change in place before the backward pass.
        total = (self.weights.to(violations, copy=True) * violations).sum()
        if self.training:
            self.update(losses / written)
        return total.to(losses.dtype)

    @torch.no_grad()
    def update(self, violations: Tensor) -> None:
        """Take one step on unweighted violations [..., rules]. A batch that is empty or not finite changes nothing."""
        mean = self._mean(violations).detach().to(self.weights)
        rows = violations.shape[:-1].numel()
        sums = torch.cat([mean * rows, self.weights.new_full((1,), rows)])
        if self.shared:
            sums = all_reduce_sum(sums)
        mean = sums[:-1] / sums[-1]
        self.weights.copy_(torch.where(mean.isfinite().all(), self._next(mean), self.weights))

    def by_name(self) -> dict[str, float]:
        """The weights of the soft rules, to pass as `weights=`."""
        return {name: float(weight) for name, weight in by_soft_name(self._rules, self.weights.cpu()).items()}

    def _mean(self, values: Tensor) -> Tensor:
        if not isinstance(values, Tensor) or values.shape[-1:] != self.weights.shape:
            shape = tuple(getattr(values, "shape", ()))
            raise RuleError(
                f"Expected a last axis of {len(self.names)}, one for each rule; got shape {shape}.",
                hint="Take the loss with by_rule=True.",
            )
        rows = values.shape[:-1].numel()
        values = values.reshape(rows, len(self.names)).to(torch.promote_types(values.dtype, torch.float32))
        return values.sum(0) / max(rows, 1)

    def _next(self, violations: Tensor) -> Tensor:
        """The weights after a step on the mean violations [rules]."""
        raise NotImplementedError


class SoftmaxWeights(AdaptiveWeights):
    """The weights are the softmax of the latest violations, so they add up to one and the worst rule weighs most.

    Args:
        rules: The rules to weigh, hard ones too.
        temperature: Divides the violations before the softmax.
        momentum: The share of their old values that the weights keep at each step.

    >>> weights = SoftmaxWeights(Rules("label a, b; a; b"))
    >>> weights.update(torch.tensor([1.0, 0.0]))
    >>> weights.weights
    tensor([0.7311, 0.2689])
    """

    def __init__(self, rules: Rules, temperature: float = 1.0, momentum: float = 0.0) -> None:
        super().__init__(rules)
        if not (0 < temperature < inf and 0 <= momentum < 1):
            raise RuleError(f"temperature should be above 0 and momentum in [0, 1); got {temperature} and {momentum}.")
        self.temperature = temperature
        self.momentum = momentum
        self.weights.fill_(1 / max(len(self.names), 1))

    def _next(self, violations: Tensor) -> Tensor:
        return (violations / self.temperature).softmax(0).lerp(self.weights, self.momentum)


class DualAscent(AdaptiveWeights):
    """λ <- max(0, λ + rate x (violation - budget)): a weight grows until its rule is within budget, and no further.

    Args:
        rules: The rules to weigh. The weights start as written, and at 1 for a hard rule.
        budget: The mean violation that a rule is allowed: one number, or a dict by name, with 0 for the others.
        rate: The size of a step.
        limit: The highest weight.

    >>> rules = Rules("label a; a")
    >>> weights = DualAscent(rules, budget=0.1, rate=1.0)
    >>> weights(rules.fuzzy_loss(torch.zeros(8, 1), by_rule=True)), weights.weights
    (tensor(0.5000), tensor([1.4000]))
    """

    budget: Tensor

    def __init__(
        self, rules: Rules, budget: float | Mapping[str, float] = 0.0, rate: float = 0.1, limit: float = inf
    ) -> None:
        super().__init__(rules)
        budgets = budget if isinstance(budget, Mapping) else dict.fromkeys(self.names, budget)
        strays = sorted(map(str, budgets.keys() - set(self.names)))
        if strays:
            raise RuleError(f'budget names "{strays[0]}", which is not a rule.{did_you_mean(strays[0], self.names)}')
        if not (0 < rate < inf and limit > 0 and all(0 <= allowed < inf for allowed in budgets.values())):
            raise RuleError(f"rate and limit should be above 0, and no budget below it; got {rate}, {limit}, {budget}.")
        self.rate = rate
        self.limit = limit
        by_rule = [float(budgets.get(name, 0)) for name in self.names]
        self.register_buffer("budget", torch.tensor(by_rule), persistent=False)

    def _next(self, violations: Tensor) -> Tensor:
        return (self.weights + self.rate * (violations - self.budget)).clamp(0, self.limit)
