"""How likely labelled rows are under the teacher, as a function of the soft rules' weights.

A table of weights is [soft rules, regions]: each row reads a rule's weight in the region where it lies. Global weights
have one region.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike, clone_for_autograd, read_assignment, read_logits, target_mask
from logicnet.tensors.plain import UNKNOWN
from logicnet.tensors.rule_weights import by_soft_name

# Each weight is estimated as though this many more rows had obeyed its rule at even odds. A single row that breaks
# a rule then does not switch it off.
PRIOR_ROWS = 2.0
PRIOR_SPREAD = 2.0  # in nats: how far a region's weight is expected to lie from that of all rows
FLAT_GRADIENT = 1e-6  # below this, a row has no bearing on a weight


def soft_weights(rules: Rules) -> dict[str, float]:
    """The written weight of each soft rule, by name.

    >>> soft_weights(Rules("label a, b; a -> b; likely @ 2: a"))
    {'likely': 2.0}
    """
    written = torch.tensor([rule.weight or 0 for rule in rules.document.rules], dtype=torch.float64)
    return {name: float(weight) for name, weight in by_soft_name(rules.document.rules, written).items()}


def checked_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    """The lowest and the highest weight, as floats.

    >>> checked_bounds((0, 10))
    (0.0, 10.0)
    """
    if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] < inf:
        raise RuleError(f"bounds should be (lowest, highest), finite and not negative; got {bounds!r}.")
    return float(bounds[0]), float(bounds[1])


class Labelled(NamedTuple):
    """A batch with one leading axis, and the logits that a network gave it."""

    logits: Tensor
    targets: Any
    given: Given
    mask: Any

    @classmethod
    @torch.inference_mode(False)
    def of(cls, rules: Rules, logits: Logits, targets: TensorLike, given: Given, mask: TensorLike | None) -> "Labelled":
        """With copies of the tensors, since autograd cannot save those that were made in inference mode."""
        tensor = read_logits(rules.layout, logits)
        if tensor.ndim != 2 + rules.layout.sequence or not len(tensor):
            raise RuleError(
                f"To fit weights, logits should have one axis of rows, not empty; got {tuple(tensor.shape)}."
            )
        tensor, targets, given, mask = map(clone_for_autograd, (tensor, targets, given, mask))
        return cls(tensor, targets, given, target_mask(rules.layout, targets, mask))

    @classmethod
    def with_labels(
        cls, rules: Rules, logits: Logits, targets: TensorLike | None, given: Given, mask: TensorLike | None
    ) -> "Labelled":
        """As `of`, but rows with no label at all are refused: they would leave every weight where it started."""
        if targets is not None:
            rows = cls.of(rules, logits, targets, given, mask)
            if rows.has_labels(rules):
                return rows
        raise RuleError(
            "The weights are fitted to labels, and targets holds none.",
            hint="Pass some labelled rows. LabelModel and LearnedWeights can weigh rules without any.",
        )

    def has_labels(self, rules: Rules) -> bool:
        """Whether any target is known."""
        batch = rules.batch(self.logits, mask=self.mask)
        return bool((read_assignment(batch, self.targets, "targets") != UNKNOWN).any())


class Likelihood:
    """-log q(targets) as a function of a table of weights. It is convex where no target is unknown.

    Args:
        rules: What the teacher obeys.
        batches: The labelled rows.
        strength: Multiplies every weight.
        regions: [rows, soft rules]: which column of the table each row reads, or -1 to leave a rule out of a row.
        count: The number of regions.

    >>> rules = Rules("label a; @ 1: a")
    >>> likelihood = Likelihood(rules, [Labelled.of(rules, torch.zeros(4, 1), [[1], [1], [1], [0]], None, None)], 1.0)
    >>> likelihood.totals(likelihood.evaluate(torch.zeros(1, 1))[1]).tolist()  # a higher weight would fit better
    [[-1.0]]
    """

    def __init__(
        self, rules: Rules, batches: Sequence[Labelled], strength: float, regions: Tensor | None = None, count: int = 1
    ) -> None:
        self.rules = rules
        self.batches = batches
        self.strength = strength
        self.count = count
        self.names = list(soft_weights(rules))
        self._sizes = [len(batch.logits) for batch in batches]
        if regions is None:
            regions = torch.zeros(sum(self._sizes), len(self.names), dtype=torch.long)
        # [soft rules, rows]. A row that is left out reads one more column, whose weights are zero.
        self._columns = regions.cpu().T % (count + 1)

    def totals(self, by_row: Tensor) -> Tensor:
        """Values [rows, soft rules], summed within each region to a table."""
        return by_row.new_zeros(len(self.names), self.count + 1).scatter_add(1, self._columns, by_row.T)[:, :-1]

    def evaluate(self, table: Tensor) -> tuple[float, Tensor]:
        """The loss, and its gradient in each row's weights [rows, soft rules]."""
        by_row = functional.pad(table.detach().double(), (0, 1)).gather(1, self._columns).T
        total = 0.0
        gradients = []
        for batch, weights in zip(self.batches, by_row.split(self._sizes), strict=True):
            with torch.inference_mode(False), torch.enable_grad():
                weights = weights.clone().requires_grad_()
                by_name = dict(zip(self.names, weights.T, strict=True))
                teacher = self.rules.teacher(batch.logits, batch.given, batch.mask, None, self.strength, by_name)
                loss = teacher.conditional_loss(batch.targets, "none").double().sum()
                if loss.requires_grad:
                    gradients += torch.autograd.grad(loss, weights, materialize_grads=True)
                else:
                    gradients.append(torch.zeros_like(weights))
            total += float(loss.detach())
        if not np.isfinite(total):
            raise RuleError("The logits hold NaN, so no weights can be fitted to them.")
        return total, torch.cat(gradients)

    def z_score(self, table: Tensor) -> Tensor:
        """By how many standard errors the rows ask for less than each weight. Below zero, they ask for more."""
        _, gradients = self.evaluate(table)
        return self.totals(gradients) / self.totals(gradients.square()).sqrt().clamp(min=FLAT_GRADIENT)

    def limits(self, bounds: tuple[float, float], current: Tensor) -> tuple[Tensor, Tensor]:
        """Tables of the lowest and the highest weights. A rule on which no row has a bearing keeps `current`."""
        current = current.detach().cpu().double().clamp(*bounds)[:, None].expand(-1, self.count)
        _, gradients = self.evaluate(torch.zeros_like(current))
        has_bearing = gradients.abs().amax(0)[:, None] > FLAT_GRADIENT
        return torch.where(has_bearing, bounds[0], current), torch.where(has_bearing, bounds[1], current)

    def maximise(self, lower: Tensor, upper: Tensor, centre: Tensor | None = None) -> Tensor:
        """The likeliest table between two others.

        A weight with few rows stays near `centre`. Without one, a weight that no row speaks against ends at `upper`.
        """
        from scipy.optimize import Bounds, minimize

        lower = lower.double()
        upper = upper.double()
        if not self.names or not self.strength:
            return upper
        start = upper.clamp(max=2 / self.strength).maximum(lower)
        # The optimiser sees each weight in units of about its standard error, which evens out the curvature.
        scale = (self.totals(self.evaluate(start)[1].square()) + self.strength**2).sqrt()

        def scaled(table: Tensor) -> np.ndarray:
            return (table * scale).flatten().numpy()

        def table_at(point: np.ndarray) -> Tensor:
            return (torch.tensor(point).view_as(scale) / scale).clamp(lower, upper)

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            table = table_at(point)
            loss, gradients = self.evaluate(table)
            prior, prior_gradient = self._prior(table, centre)
            return loss + prior, ((self.totals(gradients) + prior_gradient) / scale).flatten().numpy()

        options = {"maxiter": 60, "gtol": 1e-3, "ftol": 1e-9}
        bounds = Bounds(scaled(lower), scaled(upper))
        table = table_at(
            minimize(objective, scaled(start), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        )
        if centre is not None:
            return table
        # With no row against it, the loss falls for ever, ever more slowly, and the optimiser stops on the way.
        unopposed = self.totals(self.evaluate(table)[1].clamp(min=0)) < 1e-3
        return torch.where(unopposed, upper, table)

    def _prior(self, table: Tensor, centre: Tensor | None) -> tuple[float, Tensor]:
        """-log of the prior, up to a constant, and its gradient."""
        energy = self.strength * table
        if centre is None:
            gradient = -PRIOR_ROWS * torch.sigmoid(-energy)
            return float(PRIOR_ROWS * functional.softplus(-energy).sum()), self.strength * gradient
        distance = (energy - self.strength * centre) / PRIOR_SPREAD
        return float(distance.square().sum() / 2), self.strength * distance / PRIOR_SPREAD

    def by_name(self, values: Tensor) -> Tensor:
        """[rows, rules] to [rows, soft rules]."""
        column = {rule.title: i for i, rule in enumerate(self.rules.document.rules) if rule.weight is not None}
        return values[:, [column[name] for name in self.names]].double().cpu()

    def counts(self) -> tuple[Tensor, Tensor]:
        """How far the targets surely break each rule, and how far it fires: each [rows, soft rules]."""

        def over_rows(count: Callable[..., Tensor]) -> Tensor:
            return torch.cat([self.by_name(count(batch.targets, batch.given, batch.mask)) for batch in self.batches])

        broken = over_rows(self.rules.violations)
        return broken, torch.maximum(broken, over_rows(self.rules.activations))
