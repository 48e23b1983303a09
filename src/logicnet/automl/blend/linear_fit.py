"""Fitting a linear model with an L2 penalty, whose size the held-out rows choose."""

import torch
from torch import Tensor

from logicnet.automl.row_losses import RowLoss
from logicnet.models.dataset import Dataset
from logicnet.models.linear import LinearInputs
from logicnet.training.optimizers import EagerLBFGS

PENALTIES = (300.0, 30.0, 3.0, 0.3, 0.01)  # on half the squared weights, against the loss summed over the rows
MOST_PASSES = 20
MOST_WHITENED = 600  # columns, past which their correlations are not worth working out
# Seconds on one core: see `logicnet.automl.effort`.
PER_PASS = 5e-4  # the optimiser's own work
PER_WEIGHT_AND_ROW = 1e-10
PER_LOGIT = 2e-8  # the loss and its gradient


def row_seconds(inputs: LinearInputs, width: int) -> float:
    """About what each row adds to a pass, for so many logit columns."""
    return width * ((len(inputs.low) + len(inputs.level_rows)) * PER_WEIGHT_AND_ROW + PER_LOGIT)


class LinearProblem:
    """Some rows and their loss, ready to be fitted with any penalty.

    Steps are taken along the inputs' principal axes, each scaled by the curvature that the loss has at the start. That
    solves least squares at once, and logistic regression in a dozen passes.

    Attributes:
        passes: How many times the rows were gone through so far.
    """

    def __init__(self, inputs: LinearInputs, examples: Dataset, loss: RowLoss) -> None:
        self.loss = loss
        self.passes = 0
        columns = inputs(examples)[:, :-1]
        self.centre = columns.mean(0)
        columns -= self.centre
        self.axes = None
        spread = columns.square().mean(0)
        if 0 < columns.shape[1] <= MOST_WHITENED:
            spread, self.axes = torch.linalg.eigh((columns.T @ columns).double() / len(columns))
            self.axes = self.axes.float()
            columns = columns @ self.axes
        self.columns = torch.cat([columns, torch.ones(len(columns), 1)], 1)
        self.spread = torch.cat([spread.float().clamp(min=0), torch.ones(1)])
        self.weight = torch.zeros(len(self.spread), loss.wanted.shape[1])
        self.weight[-1] = loss.constant()

    def solve(self, penalty: float) -> Tensor:
        """The weight of `LinearModel`. Each call starts from the last one's answer."""
        penalties = torch.full((len(self.spread), 1), penalty)
        penalties[-1] = 0  # the bias
        start = self.weight
        curvature = self.loss.derivatives(self.columns @ start)[1].sum(0)
        scale = (self.spread[:, None] * curvature + penalties + 1e-3).rsqrt()
        step = torch.zeros_like(start)

        def evaluate() -> float:
            self.passes += 1
            weight = start + scale * step
            logits = self.columns @ weight
            step.grad = scale * (self.columns.T @ self.loss.derivatives(logits)[0] + penalties * weight)
            return self.loss.total(logits) + float((penalties * weight.square()).sum()) / 2

        options = {"max_iter": MOST_PASSES, "max_eval": MOST_PASSES, "tolerance_change": 1e-4, "history_size": 6}
        EagerLBFGS([step], line_search_fn="strong_wolfe", **options).step(evaluate)  # type: ignore[arg-type]
        self.weight = start + scale * step
        slopes = self.weight[:-1] if self.axes is None else self.axes @ self.weight[:-1]
        return torch.cat([slopes, (self.weight[-1] - self.centre @ slopes)[None]])
