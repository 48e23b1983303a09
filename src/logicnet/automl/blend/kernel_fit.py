"""Fitting a `KernelModel` by ridge regression, with the settings that the held-out rows choose.

Each combination of targets is one class (the label powerset). So a row with one path through a hierarchy is treated as
the single choice that it is, and hundreds of labels cost one factorisation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from logicnet.automl.blend.learners import Learners, Member, predicted
from logicnet.automl.row_losses import RowLoss
from logicnet.models.kernel import KernelModel, fourier_features, kernel_inputs, marginal_logits, random_frequencies
from logicnet.models.linear import LinearInputs

SHARPNESSES = (0.4, 1.6, 6.0)  # over the mean squared distance between two rows
PENALTIES = (0.01, 0.1, 1.0)
TEMPERATURES = (2.0, 3.0, 4.5, 7.0, 10.0, 15.0, 22.0, 33.0)  # multiply the fitted shares, to make logits of them
FEATURES = (4_096, 2_048, 1_024, 512, 256)  # the most that there is time for
FEATURES_PER_ROW = 4  # at most, since more add little
ROWS_PER_FEATURE = 3  # at most, since a network then does better
MOST_ROWS = ROWS_PER_FEATURE * FEATURES[0]
TUNING_ROWS = 700  # at least, or a quarter of the rows
JUDGING_ROWS = 1_000
ROWS_PER_COMBINATION = 4  # with fewer, a new row's combination is too often one that was never seen
# Seconds on one core: see `logicnet.automl.effort`.
FACTORISING = 1e-11  # for each cube of the rows, or of the features if they are fewer
PER_WAVE = 3e-9  # for each feature of each row
PER_PRODUCT = 3e-11  # in a product of matrices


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
    tuning_rows = min(learners.rows, max(TUNING_ROWS, learners.rows // 4))

    def work(features: int, columns: int) -> float:
        tuning = len(SHARPNESSES) * solving_seconds(tuning_rows, features, columns, len(PENALTIES))
        return tuning + (len(folds) + 1) * solving_seconds(learners.rows, features, columns)

    most = max(FEATURES_PER_ROW * learners.rows, FEATURES[-1])
    counts = [count for count in FEATURES if learners.rows / ROWS_PER_FEATURE <= count <= most]
    if not counts or work(counts[-1], 0) > seconds:  # before the rows are copied
        return None
    training = learners.sample(folds[0].training, MOST_ROWS)
    inputs = LinearInputs.of(training)
    columns = training.tensor("numbers").shape[1] + len(inputs.level_rows)
    combinations = len(training.targets.cells().unique(dim=0))
    features = next((count for count in counts if work(count, columns + combinations) <= seconds), None)
    if features is None or combinations * ROWS_PER_COMBINATION > learners.rows:
        return None
    frequencies = random_frequencies(columns, features // 2, learners.trainer.options.seed)

    def problem_of(rows: Tensor, most: int = MOST_ROWS) -> KernelProblem:
        return KernelProblem(inputs, frequencies, learners.loss_of(learners.sample(rows, most)))

    judge = learners.loss_of(learners.sample(folds[0].held, JUDGING_ROWS))
    recipe = problem_of(folds[0].training, tuning_rows).best_recipe(judge)
    solved = [problem_of(fold.training).solve(recipe) for fold in folds]
    _, temperature = best_temperature(solved[0], judge)
    models = [at_temperature(model, temperature) for model in solved]

    def refit(share: float = 1.0) -> KernelModel:
        return at_temperature(problem_of(torch.arange(len(examples))).solve(recipe), temperature)

    held_logits = [predicted(model, examples.take(fold.held)) for model, fold in zip(models, folds, strict=True)]
    predictor = refit() if len(folds) > 1 else models[0]  # which is a fifth of the size of the folds' mean
    spent = work(features, columns + combinations)
    return Member("kernel", learners.method, predictor, models[0], torch.cat(held_logits), spent, refit)


def solving_seconds(rows: int, features: int, columns: int, penalties: int = 1) -> float:
    """About what `KernelProblem.solutions` takes, with so many inputs and combinations together."""
    side = min(rows, features)
    shared = rows * features * (PER_WAVE + PER_PRODUCT * (side + columns))
    return shared + penalties * side**2 * (FACTORISING * side + PER_PRODUCT * columns)


class KernelProblem:
    """The rows of a `loss`, which have all their targets, ready to be fitted with some `random_frequencies`."""

    def __init__(self, inputs: LinearInputs, frequencies: Tensor, loss: RowLoss) -> None:
        self.inputs = inputs
        self.frequencies = frequencies
        self.points = kernel_inputs(inputs, loss.examples)
        self.row_weight = loss.row_weight.clamp(max=10)  # beside more, the penalty would drown in rounding
        self.is_label = torch.from_numpy(loss.index.is_label)
        self.combinations, self.codes = loss.wanted.unique(dim=0, return_inverse=True)

    def solve(self, recipe: KernelRecipe) -> KernelModel:
        """The model that fits each combination's share by weighted least squares."""
        return next(self.solutions(recipe.sharpness, [recipe.penalty]))

    def solutions(self, sharpness: float, penalties: Sequence[float]) -> Iterator[KernelModel]:
        """`solve` for each penalty. The system has an equation for each row or each feature, whichever are fewer."""
        spread = 2 * self.points.var(0, correction=0).sum().clamp(min=1e-6)
        frequencies = self.frequencies * (sharpness / spread).sqrt()
        chosen = torch.nn.functional.one_hot(self.codes).float()
        shares = self.row_weight @ chosen / self.row_weight.sum()
        scale = self.row_weight.sqrt()[:, None]
        features = fourier_features(self.points, frequencies).mul_(scale)
        wanted = (chosen - shares) * scale
        by_row = len(features) < features.shape[1]
        matrix = features @ features.T if by_row else features.T @ features
        right = wanted if by_row else features.T @ wanted
        for penalty in penalties:
            solution = _solved(matrix, penalty, right)
            coefficients = features.T @ solution if by_row else solution
            yield KernelModel(self.inputs, frequencies, coefficients, shares, self.combinations, self.is_label)

    def best_recipe(self, judge: RowLoss) -> KernelRecipe:
        """The recipe with the least loss on the rows of `judge`."""
        losses = {
            KernelRecipe(sharpness, penalty): best_temperature(model, judge)[0]
            for sharpness in SHARPNESSES
            for penalty, model in zip(PENALTIES, self.solutions(sharpness, PENALTIES), strict=True)
        }
        return min(losses, key=losses.__getitem__)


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


def _solved(matrix: Tensor, penalty: float, right: Tensor) -> Tensor:
    """Solve with a penalty on the diagonal, which is raised where rounding makes the matrix seem indefinite."""
    matrix = matrix.clone()
    matrix.diagonal().add_(penalty)
    while True:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            half = torch.linalg.solve_triangular(factor, right, upper=False)
            return torch.linalg.solve_triangular(factor.T, half, upper=True)
        matrix.diagonal().mul_(1.1)
