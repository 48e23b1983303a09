"""The loss of some rows of a table as a function of their logits, for the learners that do without autograd."""

from typing import Any

import torch
from torch import Tensor

from logicnet.automl.model import RuleModel
from logicnet.models.dataset import Dataset
from logicnet.tensors.layout_index import layout_index_of


class RowLoss:
    """Cross-entropy on the known labels and classes, and half the squared error of the numbers, by the rows' weights.

    Logits are [rows, width], with numbers in units of their spread, as a `Predictor` gives them.

    Args:
        model: Has the rules, and the units of the numbers.
        examples: The rows.

    Attributes:
        weight: [rows, width]: each row's weight, and 0 where the target is unknown.
        wanted: [rows, width]: 1 in the column of each true label and chosen value, and each number in its own.
    """

    def __init__(self, model: RuleModel, examples: Dataset) -> None:
        self.model = model
        self.examples = examples
        self.index = layout_index_of(model.rules.layout)
        targets = examples.targets
        self.is_number = self.index.spread(targets.is_number)
        self.row_weight = row_weights(examples)
        self.weight = self.index.spread(targets.cells() >= 0) * self.row_weight[:, None]
        self.wanted = self.index.one_hot(targets.cells()).float()
        if targets.has_numbers:
            self.wanted[:, self.is_number] = model.network.standardised(targets.numbers).nan_to_num().float()

    def total(self, logits: Tensor) -> float:
        """The sum over the rows."""
        discrete = self.weight * ~self.is_number
        total = self.index.cross_entropy(logits, self.wanted * discrete, discrete).sum()
        if self.is_number.any():
            total = total + self.squared_errors(logits).sum() / 2
        return float(total)

    def squared_errors(self, logits: Tensor) -> Tensor:
        """[width]: the weighted sum for each number, and 0 in the other columns."""
        return ((logits - self.wanted).square() * self.weight).sum(0) * self.is_number

    def derivatives(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient, and the diagonal of the Hessian. Both are [rows, width]."""
        means = self.index.probabilities(logits.T).T
        variances = torch.where(self.is_number, 1, means * (1 - means))
        return (means - self.wanted) * self.weight, variances * self.weight

    def constant(self) -> Tensor:
        """[width]: the logits that fit best if they are the same for every row."""
        counts = (self.wanted * self.weight).sum(0)
        totals = self.weight.sum(0)
        shares = (counts + 0.1) / (totals + 0.2)
        logits = torch.where(torch.from_numpy(self.index.is_label), shares.logit(), shares.log())
        return torch.where(self.is_number, counts / totals.clamp(min=1e-9), logits)


class ConditionalRowLoss(RowLoss):
    """-log q(targets), where q is the teacher. Its gradient is q's marginals, less those once the targets are known.

    The rules are exact, are about labels and classes alone, and allow every row's targets.
    """

    def __init__(self, model: RuleModel, examples: Dataset) -> None:
        super().__init__(model, examples)
        self.known = examples.targets.discrete()
        self.has_gaps = bool(examples.targets.has_gaps().any())
        self.arguments: dict[str, Any] = {
            "given": examples.padded_given(model.rules.layout),
            "strength": model.strength,
            "weights": model.weights(examples),
        }

    def total(self, logits: Tensor) -> float:
        with self.examples.located():
            log_probs = self.model.teacher_rules.teacher(logits, **self.arguments).log_prob(self.known)
        return float(-(log_probs * self.row_weight).sum())

    def derivatives(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        rules = self.model.teacher_rules
        wanted = self.wanted
        with self.examples.located():
            marginals = rules.teacher(logits, **self.arguments).marginals
            if self.has_gaps:
                wanted = rules.teacher(logits, known=self.known, **self.arguments).marginals
        # The true second derivative takes off the variance that is left given the targets, and may be negative.
        variances = torch.maximum(marginals * (1 - marginals) - wanted * (1 - wanted), (marginals - wanted).abs() / 4)
        if not self.has_gaps:
            variances = marginals * (1 - marginals)
        return (marginals - wanted) * self.row_weight[:, None], variances * self.row_weight[:, None]


def row_weights(examples: Dataset) -> Tensor:
    """[rows]: how much each row counts."""
    if "weight" in examples.inputs:
        return examples.tensor("weight")
    return torch.ones(len(examples))
