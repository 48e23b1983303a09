"""Training each kind of model that a blend may hold, on every fold, within an allowance of work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.blend.boosting import MOST_ROUNDS, TreeRecipe, boost
from logicnet.automl.blend.linear_fit import MOST_PASSES, PENALTIES, PER_PASS, LinearProblem, row_seconds
from logicnet.automl.row_losses import ConditionalRowLoss, RowLoss
from logicnet.automl.splits import Fold, Splits
from logicnet.automl.trainer import MethodTrainer
from logicnet.models.blend import Predictor
from logicnet.models.dataset import Dataset
from logicnet.models.linear import LinearInputs, LinearModel
from logicnet.models.table_network import TableNetwork
from logicnet.models.trees import Trees
from logicnet.training.loop import History, Settings, seeded
from logicnet.weights.biases import frequency_bias

FEWEST_ROUNDS = 20  # of boosting; if there is no time for so many, there are no trees
ENOUGH_ROUNDS = 40  # past which time goes into the features that each tree sees
FEATURE_SHARES = (0.7, 0.5, 0.35, 0.25)
MOST_LINEAR_ROWS = 50_000
FEWEST_LINEAR_ROWS = 1_000
FEWEST_STEPS = 40
STEPS_BETWEEN_SCORES = 10  # at least
PREDICTED_ROWS = 4_096  # at a time
# Seconds on one core: see `logicnet.automl.effort`.
PER_TEACHER = 2e-4
PER_GROUNDING = 5e-9  # and row. A row's own work is that of ten groundings.


@dataclass(frozen=True)
class Member:
    """A trained model for a blend.

    Attributes:
        learner: Its kind: "linear", "trees", "extra trees", "kernel", "network" or "whitened network".
        method: How it was trained.
        predictor: The mean of every fold's model.
        first: The first fold's model.
        held_logits: Of the held-out rows, each from the model that did not train on it.
        seconds: The work that it took.
        refit: Trains it again on all the rows. It takes the member's share of the blend.
        history: A network's.
    """

    learner: str
    method: str
    predictor: Predictor
    first: Predictor
    held_logits: Tensor
    seconds: float
    refit: Callable[[float], Predictor]
    history: History | None = None


@torch.no_grad()
def predicted(predictor: Predictor, examples: Dataset) -> Tensor:
    """The logits of any number of rows."""
    return torch.cat([predictor(examples.take(rows)) for rows in torch.arange(len(examples)).split(PREDICTED_ROWS)])


@dataclass(frozen=True)
class Learners:
    """Trains members by one method.

    Attributes:
        trainer: Has the rules, the untrained network and the options.
        splits: The rows.
        method: The name of the method.
        refits: Whether work must be kept back for training again on all the rows.
        score: Scores logits for the held-out rows.
        binned_rows: As in `boost`. The methods share it.
    """

    trainer: MethodTrainer
    splits: Splits
    method: str
    refits: bool
    score: Callable[[Tensor], float]
    binned_rows: dict[int, Any]

    @property
    def examples(self) -> Dataset:
        """All the rows, with the targets that this method may learn from."""
        return self.splits.rows_for(self.method)

    @cached_property
    def rows(self) -> int:
        """The labelled rows that one fold trains on."""
        return int((self.examples.targets.count_known()[self.splits.folds[0].training] > 0).sum())

    @property
    def runs(self) -> float:
        """How many times trees are grown. A refit counts as one: it has more rows, and stops sooner."""
        return len(self.splits.folds) + self.refits

    def loss_of(self, examples: Dataset) -> RowLoss:
        """The loss for all but networks. They can follow no method but the conditional one."""
        model = self.trainer.model(self.method)
        return (ConditionalRowLoss if self.method == "conditional" else RowLoss)(model, examples)

    def linear(self, seconds: float) -> Member:
        """A linear model, on a sample of the rows if they are many."""
        examples = self.examples
        width = self.trainer.rules.width
        inputs = LinearInputs.of(self.sample(self.splits.folds[0].training, MOST_LINEAR_ROWS))
        pass_seconds = row_seconds(inputs, width)
        affordable = seconds / (pass_seconds * MOST_PASSES * (self.runs + 2))
        rows = int(min(max(affordable, FEWEST_LINEAR_ROWS), MOST_LINEAR_ROWS))

        def problem_of(training: Tensor) -> LinearProblem:
            sample = self.sample(training, rows)
            return LinearProblem(inputs, sample, self.loss_of(sample))

        problems = [problem_of(fold.training) for fold in self.splits.folds]
        held = [examples.take(fold.held) for fold in self.splits.folds]
        held_inputs = [inputs(some) for some in held]
        # Two folds are enough to choose the penalty.
        judges = [self.loss_of(some) for some in held[:2]]
        lowest = math.inf
        for tried in PENALTIES:
            solved = [problem.solve(tried) for problem in problems[:2]]
            value = sum(judge.total(x @ weight) for judge, x, weight in zip(judges, held_inputs, solved, strict=False))
            if tried != PENALTIES[0] and not value < lowest:
                break
            lowest = value
            penalty = tried
            weights = solved
        weights += [problem.solve(penalty) for problem in problems[2:]]
        return Member(
            "linear",
            self.method,
            LinearModel(inputs, torch.stack(weights).mean(0)),
            LinearModel(inputs, weights[0]),
            torch.cat([x @ weight for x, weight in zip(held_inputs, weights, strict=True)]),
            sum(problem.passes for problem in problems) * (PER_PASS + min(rows, self.rows) * pass_seconds),
            lambda share: LinearModel(inputs, problem_of(torch.arange(len(examples))).solve(penalty)),
        )

    def sample(self, rows: Tensor, most: int) -> Dataset:
        """Some of these rows that have a target."""
        rows = rows[self.examples.targets.count_known()[rows] > 0]
        if len(rows) > most:
            with seeded(self.trainer.options.seed):
                rows = rows[torch.randperm(len(rows))[:most]]
        return self.examples.take(rows)

    @cached_property
    def _distinct_values(self) -> np.ndarray:
        """[features]: how many each has, in a sample."""
        raw = self.examples.tensor("raw").numpy()
        ordered = np.sort(np.nan_to_num(raw[:: max(len(raw) // 500, 1)]), axis=0)
        return 1 + (ordered[1:] != ordered[:-1]).sum(0)

    def round_seconds(self, recipe: TreeRecipe | None = None) -> float:
        """The work of one round of boosting, in one fold. By default it is that of the usual trees."""
        recipe = recipe or TreeRecipe.of(self.rows, len(self._distinct_values), extra=False)
        seconds = recipe.seconds(self.rows, self._distinct_values, self.trainer.rules.width)
        if self.method == "conditional":
            seconds += PER_TEACHER + self.rows * (len(self.trainer.teacher_rules.groundings) + 10) * PER_GROUNDING
        return seconds

    def _recipe_within(self, seconds: float, extra: bool) -> TreeRecipe:
        """Trees see as many features as there is time for: if a few among many matter, a small sample misses them.

        Extra trees keep the small sample, which suits many features that each matter a little.
        """
        recipe = TreeRecipe.of(self.rows, len(self._distinct_values), extra)
        for share in () if extra else FEATURE_SHARES:
            wider = replace(recipe, feature_share=max(share, recipe.feature_share))
            if ENOUGH_ROUNDS * self.round_seconds(wider) * self.runs <= seconds:
                recipe = wider
                break
        rounds = min(int(seconds / (self.round_seconds(recipe) * self.runs)), MOST_ROUNDS)
        return replace(recipe, rounds=rounds, learning_rate=min(max(18 / max(rounds, 1), 0.08), 0.4))

    def trees(self, seconds: float, extra: bool) -> Member | None:
        """Boosted trees, which learn the faster the fewer rounds there is time for. None if there is too little."""
        examples = self.examples
        recipe = self._recipe_within(seconds, extra)
        if recipe.rounds < FEWEST_ROUNDS:
            return None
        lean = replace(examples, inputs={name: examples.inputs[name] for name in examples.inputs if name != "numbers"})
        if self.trainer.local is not None:
            lean = examples
        seed = self.trainer.options.seed
        grow = partial(boost, lean, loss_of=self.loss_of, bias=self._bias(), seed=seed, binned_rows=self.binned_rows)
        boosted = grow(self.splits.folds, recipe=recipe, score=self.score)
        if boosted is None:
            return None

        def refit(share: float) -> Predictor:
            every_row = Fold(torch.arange(len(examples)), torch.arange(0))
            again = grow([every_row], recipe=replace(recipe, rounds=round(1.1 * boosted.rounds)))
            assert again is not None
            return again.trees

        return Member(
            "extra trees" if extra else "trees",
            self.method,
            boosted.trees,
            Trees(boosted.trees.texts[:1], boosted.trees.bias),
            boosted.held_logits,
            self.round_seconds(recipe) * (boosted.grown * len(self.splits.folds) + boosted.rounds * self.refits),
            refit,
        )

    def _bias(self) -> Tensor:
        sample = self.sample(self.splits.folds[0].training, MOST_LINEAR_ROWS)
        if self.method == "conditional" and len(self.trainer.rules.outputs) > 1:
            return frequency_bias(self.trainer.teacher_rules, sample.targets.cells(), through_rules=True)
        return self.loss_of(sample).constant()

    def network(self, seconds: float, noise: float, whitened: bool = False) -> Member:
        """Networks that suit the `noise` of the targets. The first fold finds how long to train the others.

        With infinite `seconds` there is one fold, and training stops only when the score does. Otherwise the network
        is not refitted, since training twice as long gains it more. `whitened` is as in `TableNetwork.adapted`.
        """
        examples = self.examples
        assert isinstance(self.trainer.start, TableNetwork)
        fold_seconds = seconds / len(self.splits.folds)
        start = self.trainer.start.adapted(noise, fold_seconds, self.trainer.options.seed, whitened)
        trainer = replace(self.trainer, start=start)
        first, *others = self.splits.folds
        settings = None
        if math.isfinite(seconds) and trainer.options.epochs is None:
            settings = self._settings_within(trainer.settings(self.rows), start, fold_seconds)
        valid = self.splits.written.take(first.held)
        model, history = trainer.train(self.method, examples.take(first.training), valid, settings)
        epochs = history.best_epoch + 1
        networks = [model.network]
        for number, fold in enumerate(others, 1):
            training = examples.take(fold.training)
            fixed = replace(trainer.settings(len(training)), epochs=epochs, progress=False)
            if settings is not None and settings.steps is not None:
                fixed = replace(settings, steps=settings.steps // settings.epochs * epochs, epochs=1, progress=False)
            networks.append(trainer.reseeded(number).train(self.method, training, None, fixed)[0].network)
        folds = zip(networks, self.splits.folds, strict=True)
        held_logits = torch.cat([predicted(network.cpu(), examples.take(fold.held)) for network, fold in folds])

        def refit(share: float) -> Predictor:
            if settings is not None:
                return networks[0]
            return trainer.refit(self.method, examples, epochs, share).network.cpu()

        return Member(
            "whitened network" if whitened else "network",
            self.method,
            TableNetwork.mean_of(networks),
            networks[0],
            held_logits,
            seconds,
            refit,
            history,
        )

    def _settings_within(self, usual: Settings, network: TableNetwork, seconds: float) -> Settings:
        """Training by steps, with a score every few. `seconds` are for one fold."""
        batch_size = min(usual.batch_size, self.rows)
        pass_steps = math.ceil(self.rows / batch_size)
        steps = max(int(seconds / network.step_seconds(batch_size)), FEWEST_STEPS)
        steps = min(steps, max(60 * pass_steps, 600))
        between = max(steps // 40, STEPS_BETWEEN_SCORES)
        epochs = steps // between
        return replace(
            usual, steps=epochs * between, epochs=epochs, patience=5, progress=usual.progress and seconds > 5
        )
