"""Fitting a `KernelModel` by ridge regression, with the settings that the held-out rows choose.

Each combination of targets is one class (the label powerset). So a row with one path through a hierarchy is treated as
the single choice that it is, and hundreds of labels cost one factorisation.
"""

from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor

from logicnet.automl.learners import Learners, Member, predicted
from logicnet.automl.row_losses import RowLoss
from logicnet.models.kernel import KernelModel, kernel_inputs, marginal_logits, similarities
from logicnet.models.linear import LinearInputs

SHARPNESSES = (0.4, 1.6, 6.0)  # over the mean squared distance between two rows
PENALTIES = (0.01, 0.1, 1.0)
TEMPERATURES = (2.0, 3.0, 4.5, 7.0, 10.0, 15.0, 22.0, 33.0)  # multiply the fitted shares, to make logits of them
MOST_ROWS = 12_000  # whose similarities and their factor take 1.2 GB
TUNING_ROWS = 700  # at least, or a quarter of the rows
JUDGING_ROWS = 1_000
ROWS_PER_COMBINATION = 4  # with fewer, a new row's combination is too often one that was never seen
# Seconds on one core: see `logicnet.automl.effort`.
FACTORISING = 1e-11  # for each cube of the rows
PER_PAIR = 5e-9  # for each pair of rows
PER_PAIR_AND_COLUMN = 4e-11  # and each input or combination


@dataclass(frozen=True)
class KernelRecipe:
    """One of `SHARPNESSES` and one of `PENALTIES`."""

    sharpness: float
    penalty: float


def kernel_member(learners: Learners, seconds: float) -> Member | None:
    """A kernel model of every fold. None unless the targets are complete and few enough, and the rows too."""
    examples = learners.examples
    folds = learners.splits.folds
    labelled = examples.targets.count_known() > 0
    if examples.targets.has_numbers or examples.targets.has_gaps()[labelled].any() or labelled.sum() > MOST_ROWS:
        return None
    if (len(folds) + 1) * solving_seconds(learners.rows, 0) > seconds:  # before the rows are copied
        return None
    inputs = LinearInputs.of(learners.sample(folds[0].training, MOST_ROWS))

    def problem_of(rows: Tensor, most: int = MOST_ROWS) -> KernelProblem:
        return KernelProblem(inputs, learners.loss_of(learners.sample(rows, most)))

    first = problem_of(folds[0].training)
    rows = len(first.points)
    combinations = len(first.combinations)
    columns = first.points.shape[1] + combinations
    tuning_rows = min(rows, max(TUNING_ROWS, rows // 4))
    work = len(SHARPNESSES) * len(PENALTIES) * solving_seconds(tuning_rows, columns)
    work += len(folds) * solving_seconds(rows, columns) + solving_seconds(int(labelled.sum()), columns)
    if work > seconds or combinations * ROWS_PER_COMBINATION > rows:
        return None

    judge = learners.loss_of(learners.sample(folds[0].held, JUDGING_ROWS))
    recipe = problem_of(folds[0].training, tuning_rows).best_recipe(judge)
    solved = [first.solve(recipe), *(problem_of(fold.training).solve(recipe) for fold in folds[1:])]
    _, temperature = best_temperature(solved[0], judge)
    models = [at_temperature(model, temperature) for model in solved]

    def refit(share: float = 1.0) -> KernelModel:
        return at_temperature(problem_of(torch.arange(len(examples))).solve(recipe), temperature)

    held_logits = [predicted(model, examples.take(fold.held)) for model, fold in zip(models, folds, strict=True)]
    predictor = refit() if len(folds) > 1 else models[0]  # which is a fifth of the size of the folds' mean
    return Member("kernel", learners.method, predictor, models[0], torch.cat(held_logits), work, refit)


def solving_seconds(rows: int, columns: int) -> float:
    """About what `KernelProblem.solve` takes, with so many inputs and combinations together."""
    return FACTORISING * rows**3 + rows**2 * (PER_PAIR + PER_PAIR_AND_COLUMN * columns)


class KernelProblem:
    """The rows of a `loss`, which have all their targets, ready to be fitted by any recipe."""

    def __init__(self, inputs: LinearInputs, loss: RowLoss) -> None:
        self.inputs = inputs
        self.points = kernel_inputs(inputs, loss.examples)
        self.row_weight = loss.row_weight
        self.is_label = torch.from_numpy(loss.index.is_label)
        self.combinations, self.codes = loss.wanted.unique(dim=0, return_inverse=True)

    def solve(self, recipe: KernelRecipe) -> KernelModel:
        """The model that fits each combination's share by weighted least squares."""
        spread = 2 * self.points.var(0, correction=0).sum().clamp(min=1e-6)
        sharpness = (recipe.sharpness / spread).reshape(1)
        matrix = similarities(self.points, self.points, sharpness)
        matrix.diagonal().add_(recipe.penalty / self.row_weight.clamp(1e-6, 10))  # less would drown in rounding
        chosen = torch.nn.functional.one_hot(self.codes).float()
        shares = self.row_weight @ chosen / self.row_weight.sum()
        coefficients = _solved(matrix, chosen - shares)
        return KernelModel(self.inputs, self.points, sharpness, coefficients, shares, self.combinations, self.is_label)

    def best_recipe(self, judge: RowLoss) -> KernelRecipe:
        """The recipe with the least loss on the rows of `judge`."""
        recipes = [KernelRecipe(*settings) for settings in product(SHARPNESSES, PENALTIES)]
        tried = [best_temperature(self.solve(recipe), judge) for recipe in recipes]
        return recipes[tried.index(min(tried))]


def best_temperature(model: KernelModel, judge: RowLoss) -> tuple[float, float]:
    """The least loss of a model straight from `solve`, and the temperature that gives it."""
    scores = model.scores(judge.examples)
    return min(
        (judge.total(marginal_logits(scores * temperature, model.combinations, model.is_label)), temperature)
        for temperature in TEMPERATURES
    )


def at_temperature(model: KernelModel, temperature: float) -> KernelModel:
    """A model straight from `solve`, with its shares made into logits."""
    return replace(model, coefficients=model.coefficients * temperature, bias=model.bias * temperature)


def _solved(matrix: Tensor, right: Tensor) -> Tensor:
    """Solve a positive definite system. Where rounding makes it seem otherwise, the diagonal is raised."""
    while True:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            half = torch.linalg.solve_triangular(factor, right, upper=False)
            return torch.linalg.solve_triangular(factor.T, half, upper=True)
        matrix.diagonal().mul_(1.1)
