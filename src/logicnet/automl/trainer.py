"""Training one network by one method, from a start that every method shares."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.methods import METHODS, objective_of
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.splits import Splits
from logicnet.crf.module import CRF
from logicnet.models.blend import Blend
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import MANY_OUTPUTS, TableNetwork
from logicnet.rules import Rules
from logicnet.training.loop import History, Settings, Step, seeded, train
from logicnet.training.optimizers import EagerAdamW
from logicnet.weights.biases import frequency_bias
from logicnet.weights.local import LocalWeights

MAX_ENSEMBLE = 5  # networks in a refitted model
ENSEMBLE_ROWS = 750_000  # that they may see in all
SEED_STRIDE = 1_000_003  # between the members' seeds, so that runs with neighbouring seeds share no member


@dataclass(frozen=True)
class Trained:
    """What one method gave.

    Attributes:
        model: The model to save, unless it is refitted.
        scored: For each part of `Splits.scored`, a model that answers it without having trained on it.
        first: The model of the first fold.
        refit: Trains the model again on all the rows.
        history: Of its network, if it has one.
        members: Each model that was tried for its blend, with its weight and its score.
    """

    model: RuleModel
    scored: dict[str, RuleModel]
    first: RuleModel
    refit: Callable[[], RuleModel]
    history: History | None
    members: list[dict[str, Any]] = field(default_factory=list)

    def changed(self, **changes: Any) -> "Trained":
        """With these fields replaced in each of its models."""
        return replace(
            self,
            model=replace(self.model, **changes),
            scored={part: replace(model, **changes) for part, model in self.scored.items()},
            first=replace(self.first, **changes),
            refit=lambda: replace(self.refit(), **changes),
        )


@dataclass(frozen=True)
class MethodTrainer:
    """Makes trained models. `start` is the untrained network, and the other fields are as in `RuleModel`."""

    rules: Rules
    teacher_rules: Rules
    start: BaseNetwork
    options: FitOptions
    scoring: Scoring
    local: LocalWeights | None = None

    def model(self, name: str, blend: Blend | None = None) -> RuleModel:
        """A model of the method `name`, with the untrained network."""
        return RuleModel(
            self.rules, self.teacher_rules, self.start, name, self.options.strength, local=self.local, blend=blend
        )

    def train_alone(self, name: str, splits: Splits) -> Trained:
        """A network with no blend, on one fold."""
        (fold,) = splits.folds
        examples = splits.rows_for(name)
        model, history = self.train(name, examples.take(fold.training), splits.scored["valid"])
        refit = partial(self.refit, name, examples, history.best_epoch + 1)
        return Trained(model, dict.fromkeys(splits.scored, model), model, refit, history)

    def train(
        self, name: str, examples: Dataset, valid: Dataset | None, settings: Settings | None = None
    ) -> tuple[RuleModel, History]:
        """Train a copy of `start`.

        Args:
            name: The method.
            examples: The training rows.
            valid: Rows to stop early on, if any.
            settings: Take the place of the usual ones.
        """
        method = METHODS[name]
        # The layout is shared, since what is worked out from it is cached by its identity.
        network = deepcopy(self.start, {id(self.start.layout): self.start.layout})
        if name == "crf":
            with seeded(self.options.seed):
                network.crf = CRF(self.teacher_rules)
        model = replace(self.model(name), network=network)
        if not method.uses_unlabelled:
            examples = examples.labelled()
        if name == "plain":  # it reads no link, so linked rows need not share a batch
            examples = replace(examples, groups=None)
        settings = settings or self.settings(len(examples))
        batch_size = settings.batch_size
        network.head.bias.data = frequency_bias(self.teacher_rules, examples.targets.cells(), method.bare is None)
        if isinstance(network, TableNetwork):
            network.prepare(examples)
        groups = network.to(self.options.job.device).parameter_groups(settings.learning_rate)

        objective = objective_of(name, self.options.imitation)

        def loss(step: Step) -> Tensor:
            if not len(step.rows):
                return torch.zeros(())
            batch = examples.take(step.rows)
            with batch.located():
                return objective(model, batch, step.number * batch_size / len(examples))

        with seeded(self.options.seed):
            history = train(
                network,
                loss,
                len(examples),
                settings,
                None if valid is None else partial(self.score, model, valid),
                optimizer=EagerAdamW(groups, weight_decay=settings.weight_decay, betas=self.start.betas),
                batches=lambda: examples.batches(batch_size, shuffle=True),
                groups=examples.groups,
                title=name if valid is not None else f"{name}, with the validation rows too",
                job=self.options.job,
            )
        return model, history

    def refit(self, name: str, examples: Dataset, epochs: int, share: float = 1.0) -> RuleModel:
        """Train for a fixed time. Many labels are ranked better by the mean of several networks, if that is cheap.

        A network that has only a `share` of its blend gets that share of them.
        """
        rows = len(examples if METHODS[name].uses_unlabelled else examples.labelled())
        settings = replace(self.settings(rows), epochs=epochs)
        model, _ = self.train(name, examples, None, settings)
        network = model.network
        if not isinstance(network, TableNetwork) or network.text_encoders or self.rules.width <= MANY_OUTPUTS:
            return model
        for member in range(1, math.ceil(share * min(ENSEMBLE_ROWS // (epochs * len(examples)), MAX_ENSEMBLE))):
            network.add_member(self.reseeded(member).train(name, examples, None, settings)[0].network)
        return model

    def reseeded(self, number: int) -> "MethodTrainer":
        """The trainer of a further member of an ensemble, which starts from other random weights."""
        assert isinstance(self.start, TableNetwork)
        options = replace(self.options, seed=self.options.seed + number * SEED_STRIDE)
        with seeded(options.seed):
            return replace(self, start=self.start.reinitialised(), options=options)

    def settings(self, rows: int) -> Settings:
        """The network's usual settings, and whatever the options say instead."""
        usual = self.start.training_settings(rows)
        return replace(
            usual,
            epochs=int(self.options.epochs or usual.epochs),
            batch_size=int(self.options.batch_size or usual.batch_size),
            learning_rate=float(self.options.learning_rate or usual.learning_rate),
            progress=self.options.progress,
        )

    def score(self, model: RuleModel, valid: Dataset) -> float:
        """What training stops on. The plain model is scored on its own answers, as it would be with no rules at all."""
        answers = model.answer(valid, projected=model.method != "plain", parts=self.scoring.main_parts, strict=True)
        return self.scoring.main(answers, valid)
