"""Rule weights that make labelled rows as likely as possible under the teacher."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.errors import RuleError
from logicnet.losses.conditional import ConditionalLoss
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, clone_for_autograd, read_logits, target_mask
from logicnet.tensors.rule_weights import by_soft_name

if TYPE_CHECKING:
    from logicnet.rules import Rules

# Each weight is estimated as though this many more rows had obeyed its rule at even odds. A single row that breaks
# a rule then does not switch it off.
PRIOR_ROWS = 2.0
PRIOR_SPREAD = 2.0  # in nats: how far a granule's weight is expected to lie from that of all rows


def soft_weights(rules: "Rules") -> dict[str, float]:
    """The written weight of each soft rule, by name."""
    written = torch.tensor([rule.weight or 0 for rule in rules.document.rules], dtype=torch.float64)
    return {name: float(weight) for name, weight in by_soft_name(rules.document.rules, written).items()}


def checked_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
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
    def of(cls, rules: "Rules", logits: Logits, targets: Any, given: Given, mask: Any) -> "Labelled":
        """With copies of the tensors, since autograd cannot save those that were made in inference mode."""
        tensor, targets, mask = map(clone_for_autograd, (read_logits(rules.layout, logits), targets, mask))
        if tensor.ndim != 2 + rules.layout.sequence or not len(tensor):
            raise RuleError(
                f"To fit weights, logits should have one axis of rows, not empty; got {tuple(tensor.shape)}."
            )
        return cls(tensor, targets, given, target_mask(rules.layout, targets, mask))


class Likelihood:
    """-log q(targets) as a function of a table of weights [soft rules, granules]. It is convex where no target is
    unknown.

    `granules` [rows, soft rules] says which column of the table each row reads, or -1 to leave a rule out of a row.
    """

    def __init__(
        self,
        rules: "Rules",
        batches: Sequence[Labelled],
        strength: float,
        granules: Tensor | None = None,
        count: int = 1,
    ) -> None:
        self.rules, self.batches, self.strength, self.count = rules, batches, strength, count
        self.names = list(soft_weights(rules))
        self.sizes = [len(batch.logits) for batch in batches]
        self.granules = torch.zeros(sum(self.sizes), len(self.names)).long() if granules is None else granules.cpu()

    def totals(self, by_row: Tensor) -> Tensor:
        """[rows, soft rules] summed within each granule."""
        places = self.granules.T % (self.count + 1)
        return by_row.new_zeros(len(self.names), self.count + 1).scatter_add(1, places, by_row.T)[:, :-1]

    def _batches(self, table: Tensor) -> Iterator[tuple[Labelled, Tensor]]:
        by_row = functional.pad(table.detach().double(), (0, 1)).gather(1, self.granules.T % (self.count + 1)).T
        return zip(self.batches, by_row.split(self.sizes), strict=True)

    def evaluate(self, table: Tensor) -> tuple[float, Tensor]:
        """The loss, and its slope in each row's weights [rows, soft rules]."""
        loss, total, slopes = ConditionalLoss(self.rules, self.strength, "none"), 0.0, []
        for batch, weights in self._batches(table):
            with torch.inference_mode(False), torch.enable_grad():
                weights = weights.clone().requires_grad_()
                value = loss(*batch, weights=dict(zip(self.names, weights.T, strict=True))).double().sum()
                used = value.requires_grad and torch.autograd.grad(value, weights, materialize_grads=True)
            total += float(value.detach())
            slopes.append(used[0] if used else torch.zeros_like(weights))
        if not np.isfinite(total):
            raise RuleError("The logits hold NaN, so no weights can be fitted to them.")
        return total, torch.cat(slopes)

    def doubt(self, table: Tensor) -> Tensor:
        """By how many standard errors the rows ask for less than each weight. Below zero, they ask for more."""
        slopes = self.evaluate(table)[1]
        return self.totals(slopes) / self.totals(slopes.square()).sqrt().clamp(min=1e-6)

    def limits(self, bounds: tuple[float, float], current: Tensor) -> tuple[Tensor, Tensor]:
        """Tables of the lowest and the highest weights. A rule on which no row has a bearing keeps `current`."""
        current = current.detach().cpu().double().clamp(*bounds)[:, None].expand(-1, self.count)
        bearing = self.evaluate(torch.zeros_like(current))[1].abs().amax(0)[:, None] > 1e-6
        return torch.where(bearing, bounds[0], current), torch.where(bearing, bounds[1], current)

    def maximise(self, lower: Tensor, upper: Tensor, centre: Tensor | None = None) -> Tensor:
        """The likeliest table within bounds.

        A weight with few rows stays near `centre`. Without one, a weight that no row speaks against ends at `upper`.
        """
        from scipy.optimize import Bounds, minimize

        if not self.names or not self.strength:
            return upper.double()
        lower, upper = lower.double(), upper.double()
        start = upper.clamp(max=2 / self.strength).maximum(lower)
        scale = (self.totals(self.evaluate(start)[1].square()) + self.strength**2).sqrt()

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            table = (torch.tensor(scaled).view_as(scale) / scale).clamp(lower, upper)
            (loss, slopes), energy = self.evaluate(table), self.strength * table
            if centre is None:
                prior, pull = PRIOR_ROWS * functional.softplus(-energy), -PRIOR_ROWS * torch.sigmoid(-energy)
            else:
                pull = (energy - self.strength * centre) / PRIOR_SPREAD**2
                prior = (pull * PRIOR_SPREAD).square() / 2
            return loss + float(prior.sum()), ((self.totals(slopes) + self.strength * pull) / scale).flatten().numpy()

        first, *limits = ((table * scale).flatten().numpy() for table in (start, lower, upper))
        options = {"maxiter": 60, "gtol": 1e-3, "ftol": 1e-9}
        best = minimize(objective, first, jac=True, method="L-BFGS-B", bounds=Bounds(*limits), options=options).x
        table = (torch.tensor(best).view_as(scale) / scale).clamp(lower, upper)
        if centre is not None:
            return table
        # There the loss falls for ever, ever more slowly, and the optimiser stops on the way.
        return torch.where(self.totals(self.evaluate(table)[1].clamp(min=0)) < 1e-3, upper, table)

    def by_name(self, values: Tensor) -> Tensor:
        """[rows, rules] to [rows, soft rules]."""
        column = {rule.title: i for i, rule in enumerate(self.rules.document.rules) if rule.weight is not None}
        return values[:, [column[name] for name in self.names]].double().cpu()

    def counts(self) -> tuple[Tensor, Tensor]:
        """How far the targets surely break each rule, and how far it fires: each [rows, soft rules]."""
        found = [
            torch.cat([self.by_name(count(*batch[1:])) for batch in self.batches])
            for count in (self.rules.violations, self.rules.activations)
        ]
        return found[0], torch.maximum(*found)


class LearnedWeights(nn.Module):
    """A parameter for each soft rule's weight, which starts as written and stays within `bounds`.

    Either `fit` it to a trained network's logits on held-out rows, or train it with the network: give its parameter
    to the optimiser, and `by_name()` to `ConditionalLoss` as `weights=`. Any other loss just drives it to zero.
    """

    def __init__(self, rules: "Rules", bounds: tuple[float, float] = (0.0, 10.0)) -> None:
        super().__init__()
        self.rules, self.bounds, written = rules, checked_bounds(bounds), soft_weights(rules)
        self.names = list(written)
        self.weights = nn.Parameter(torch.tensor(list(written.values())).clamp(*self.bounds))

    def by_name(self) -> dict[str, Tensor]:
        """The weights, to pass as `weights=`. One that an optimiser has moved past a bound is put back on it."""
        self.weights.data.clamp_(*self.bounds)
        return dict(zip(self.names, self.weights, strict=True))

    forward = by_name

    def fit(
        self, logits: Logits, targets: Any, given: Given = None, mask: Any = None, strength: float = 1.0
    ) -> "LearnedWeights":
        """Set the weights to those under which the targets are likeliest. It costs some tens of teacher passes."""
        likelihood = Likelihood(self.rules, [Labelled.of(self.rules, logits, targets, given, mask)], strength)
        self.weights.data.copy_(likelihood.maximise(*likelihood.limits(self.bounds, self.weights))[:, 0])
        return self
