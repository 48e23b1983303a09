"""Rule weights that make labelled rows as likely as possible under the teacher."""

import torch
from torch import Tensor, nn

from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike
from logicnet.weights.likelihood import Labelled, Likelihood, checked_bounds, soft_weights


class LearnedWeights(nn.Module):
    """A parameter for each soft rule's weight, which starts as written.

    Either `fit` it to a trained network's logits on held-out rows, or train it with the network: give its parameter
    to the optimiser, and `by_name()` to `ConditionalLoss` as `weights=`. A loss that sees no labels is least with no
    rules, and so drives it to zero.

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
        self.weights.data.clamp_(*self.bounds)
        return dict(zip(self.names, self.weights, strict=True))

    def forward(self) -> dict[str, Tensor]:
        """The same as `by_name`."""
        return self.by_name()

    def fit(
        self,
        logits: Logits,
        targets: TensorLike,
        given: Given = None,
        mask: TensorLike | None = None,
        strength: float = 1.0,
    ) -> "LearnedWeights":
        """Set the weights to those under which the targets are likeliest. It costs some tens of teacher passes.

        Args:
            logits: [rows, width] or [rows, time, width], on rows that the network was not trained on.
            targets: Their assignments, with -100 for what is unknown. Some must be known.
            given, mask, strength: As in `Rules`.

        Returns:
            This module.
        """
        likelihood = Likelihood(self.rules, [Labelled.with_labels(self.rules, logits, targets, given, mask)], strength)
        lower, upper = likelihood.limits(self.bounds, self.weights)
        self.weights.data.copy_(likelihood.maximise(lower, upper)[:, 0])
        return self
