"""Training one network by one method, from a start that every method shares."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from logicnet.automl.methods import METHODS
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.crf.module import CRF
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import MANY_OUTPUTS, TableNetwork
from logicnet.rules import Rules
from logicnet.training.loop import History, Settings, Step, seeded, train
from logicnet.weights.biases import frequency_bias
from logicnet.weights.local import LocalWeights

MAX_ENSEMBLE = 5  # networks in a refitted model
ENSEMBLE_ROWS = 750_000  # that they may see in all
SEED_STRIDE = 1_000_003  # between the members' seeds, so that runs with neighbouring seeds share no member


@dataclass(frozen=True)
class MethodTrainer:
    """Makes trained models. `start` is the untrained network, and the other fields are as in `RuleModel`."""

    rules: Rules
    teacher_rules: Rules
    start: BaseNetwork
    options: FitOptions
    scoring: Scoring
    local: LocalWeights | None = None

    def train(
        self, name: str, examples: Dataset, valid: Dataset | None, epochs: int | None = None
    ) -> tuple[RuleModel, History]:
        """Train a copy of `start`.

        Args:
            name: The method.
            examples: The training rows.
            valid: Rows to stop early on, if any.
            epochs: Takes the place of the options' number.
        """
        method = METHODS[name]
        # The layout is shared, since what is worked out from it is cached by its identity.
        network = deepcopy(self.start, {id(self.start.layout): self.start.layout})
        if name == "crf":
            with seeded(self.options.seed):
                network.crf = CRF(self.teacher_rules)
        model = RuleModel(self.rules, self.teacher_rules, network, name, self.options.strength, local=self.local)
        if not method.uses_unlabelled:
            examples = examples.labelled()
        if name == "plain":  # it reads no link, so linked rows need not share a batch
            examples = replace(examples, groups=None)
        settings = self._settings(len(examples), epochs)
        network.head.bias.data = frequency_bias(self.teacher_rules, examples.targets.cells(), method.bare is None)
        groups = network.to(self.options.job.device).parameter_groups(settings.learning_rate)

        def loss(step: Step) -> Tensor:
            if not len(step.rows):
                return torch.zeros(())
            batch = examples.take(step.rows)
            with batch.located():
                return method.objective(model, batch, step.number * settings.batch_size / len(examples))

        score: Callable[[], float] | None = None
        title = f"{name}, with the validation rows too"
        if valid is not None:
            score = partial(self._score, model, valid)
            title = name
        with seeded(self.options.seed):
            history = train(
                network,
                loss,
                len(examples),
                settings,
                score,
                optimizer=torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True),
                batches=lambda: examples.batches(settings.batch_size, shuffle=True),
                groups=examples.groups,
                title=title,
                job=self.options.job,
            )
        return model, history

    def refit(self, name: str, examples: Dataset, epochs: int) -> RuleModel:
        """Train for a fixed time. Many labels are ranked better by the mean of several networks, if that is cheap."""
        model, _ = self.train(name, examples, None, epochs)
        network = model.network
        if not isinstance(network, TableNetwork) or network.text_encoders or self.rules.width <= MANY_OUTPUTS:
            return model
        untrained = network.settings
        for member in range(1, min(ENSEMBLE_ROWS // (epochs * len(examples)), MAX_ENSEMBLE)):
            options = replace(self.options, seed=self.options.seed + member * SEED_STRIDE)
            with seeded(options.seed):
                trainer = replace(self, start=TableNetwork(untrained, network.layout), options=options)
            other, _ = trainer.train(name, examples, None, epochs)
            network.add_member(other.network)
        return model

    def _settings(self, rows: int, epochs: int | None) -> Settings:
        usual = self.start.training_settings(rows)
        return replace(
            usual,
            epochs=int(epochs or self.options.epochs or usual.epochs),
            batch_size=int(self.options.batch_size or usual.batch_size),
            learning_rate=float(self.options.learning_rate or usual.learning_rate),
            progress=self.options.progress,
        )

    def _score(self, model: RuleModel, valid: Dataset) -> float:
        # The plain network stops on its own answers, as it would with no rules at all.
        answers = model.answer(valid, projected=model.method != "plain", parts=self.scoring.main_parts, strict=True)
        return self.scoring.main(answers, valid)
