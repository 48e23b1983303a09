"""Rule weights that are learned: from labels by likelihood, or without labels by agreement."""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.errors import Option, RuleError
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike, read_logits
from logicnet.weights.likelihood import Labelled, Likelihood, checked_bounds, soft_weights
from logicnet.weights.unlabelled.balance import Balance
from logicnet.weights.unlabelled.network import agreement_loss, weights_by_agreement


class LearnedWeights(nn.Module):
    """A parameter for each soft rule's weight, which starts as written.

    Either `fit` it to a trained network's logits, with labels or without, or give its parameter to the optimiser and
    train it with the network. For labelled rows pass `by_name()` to `ConditionalLoss` as `weights=`, and for
    unlabelled ones use `agreement_loss`. Any other loss that sees no labels is least when the weights are zero.

    Args:
        rules: Their soft rules get a weight.
        bounds: The lowest and the highest weight.

    >>> rules = Rules("label a; likely @ 5: a")
    >>> learned = LearnedWeights(rules).fit(torch.zeros(100, 1), [[1]] * 75 + [[0]] * 25)
    >>> round(learned.by_name()["likely"].item(), 1)  # log odds of 3 to 1
    1.1
    """

    def __init__(self, rules: Rules, bounds: tuple[float, float] = (0.0, 10.0)) -> None:
        super().__init__()
        written = soft_weights(rules)
        self.rules = rules
        self.bounds = checked_bounds(bounds)
        self.names = list(written)
        self.weights = nn.Parameter(torch.tensor(list(written.values())).clamp(*self.bounds))

    def by_name(self) -> dict[str, Tensor]:
        """The weights, to pass as `weights=`. One that an optimiser has moved past a bound is put back on it."""
        if self.weights.grad is not None and len(self.names) > 1 and (self.weights.data < self.bounds[0]).all():
            warnings.warn(
                "Training has pushed every rule's weight to its lower bound. A loss that sees no labels, such as "
                "semantic_loss, always does: train the weights by agreement_loss instead.",
                stacklevel=2,
            )
        self.weights.data.clamp_(*self.bounds)
        return dict(zip(self.names, self.weights, strict=True))

    def forward(self) -> dict[str, Tensor]:
        """The same as `by_name`."""
        return self.by_name()

    def fit(
        self,
        logits: Logits,
        targets: TensorLike | None = None,
        given: Given = None,
        mask: TensorLike | None = None,
        strength: float = 1.0,
        *,
        balance: Balance = None,
    ) -> "LearnedWeights":
        """Set the weights to those under which the targets are likeliest. It costs some tens of teacher passes.

        With no targets, each rule that reads a given is weighed by how it agrees with the other rules and with the
        network, as in `LabelModel`. The other rules keep their weights.

        Args:
            logits: [rows, width] or [rows, time, width], on rows that the network was not trained on. Zeros stand
                for no network.
            targets: Their assignments, with -100 for what is unknown, or None.
            given, mask, strength: As in `Rules`.
            balance: Without targets, how frequent each value is, as in `LabelModel`.

        Returns:
            This module.
        """
        rows = Labelled.of(self.rules, logits, targets, given, mask) if targets is not None else None
        if rows is None or not rows.has_labels(self.rules):
            found = weights_by_agreement(self.rules, read_logits(self.rules.layout, logits), given, mask, balance)
            for position, name in enumerate(self.names):
                if name in found and strength:
                    self.weights.data[position] = np.clip(found[name] / strength, *self.bounds)
            return self
        if balance is not None:
            raise RuleError(Option("balance"), " is for rows with no targets, and these have some.")
        likelihood = Likelihood(self.rules, [rows], strength)
        lower, upper = likelihood.limits(self.bounds, self.weights)
        self.weights.data.copy_(likelihood.maximise(lower, upper)[:, 0])
        return self

    def agreement_loss(
        self, logits: Logits, given: Given = None, mask: TensorLike | None = None, strength: float = 1.0
    ) -> Tensor:
        """A loss for unlabelled rows that trains both the weights and the network.

        It is `semantic_loss` less what that would be if every row had the batch's mean prediction. So a rule gains
        weight only as far as the network agrees with it beyond chance, and a network that gives one answer to every
        row gains nothing. It needs batches of many rows, in random order.

        Args:
            logits: [rows, width] or [rows, time, width].
            given, mask, strength: As in `Rules`.

        Returns:
            A scalar, the mean over the rows. It is negative where the network agrees with the rules beyond chance.

        >>> learned = LearnedWeights(Rules("label a; given hint; @ 1: hint <-> a"))
        >>> hints = {"hint": torch.tensor([1, 0])}
        >>> round(learned.agreement_loss(torch.tensor([[3.0], [-3.0]]), hints).item(), 2)
        -0.35
        """
        return agreement_loss(self.rules, logits, given, mask, strength, self.by_name())
