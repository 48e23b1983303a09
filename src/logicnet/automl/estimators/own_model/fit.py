"""What `fit` does with a user's estimator in place of its own models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing
from torch import Tensor, nn

from logicnet.automl.answering import decoder_for
from logicnet.automl.estimators.inputs import TableLike
from logicnet.automl.estimators.own_model.scorer import Scorer, require_suitable, weight_keyword
from logicnet.automl.label_checks import broken_rules, without_broken_targets
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.rule_weights import weigh
from logicnet.automl.splits import split
from logicnet.automl.thresholds import with_offsets
from logicnet.automl.trainer import Trained
from logicnet.automl.variants import scored_variant
from logicnet.automl.weak.features import Matrix, probe_features
from logicnet.automl.weak.fit import METHOD, learns_from_rules
from logicnet.automl.weak.student import SoftTargets, imitation_for
from logicnet.automl.weak.teaching import note_gaps, teach, teacher_summary, weighed_rules
from logicnet.errors import InputError, Option, listing
from logicnet.io.table import Table
from logicnet.language.layout import Layout
from logicnet.models.dataset import Dataset, TargetUse
from logicnet.models.networks import BaseNetwork, InputOptions
from logicnet.models.table_network import TableNetwork
from logicnet.models.tabular import table_examples
from logicnet.models.targets import Targets
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.plain import UNKNOWN
from logicnet.training.loop import Settings


class GivenLogits(BaseNetwork):
    """Takes the place of a network where each row brings its logits along, as the input "logits"."""

    def __init__(self, layout: Layout) -> None:
        nn.Module.__init__(self)  # there are no settings, since it is never saved
        self.layout = layout
        self.crf = None
        self.text_givens = []
        self._spread: list[float] = []

    def examples(self, data: Table, targets: TargetUse) -> Dataset:
        return table_examples(data, self.layout, targets)

    def forward(self, batch: Dataset) -> Tensor:
        return batch.tensor("logits")

    def training_settings(self, rows: int) -> Settings:
        return Settings(epochs=0)

    @property
    def spread(self) -> list[float]:
        return self._spread

    def scale_numbers(self, targets: Targets) -> None:
        self._spread = [float(np.nanstd(column)) or 1.0 for column in targets.numbers.numpy().T]


def with_logits(examples: Dataset, logits: Tensor) -> Dataset:
    """The rows, ready for `GivenLogits`."""
    return replace(examples, inputs=examples.inputs | {"logits": logits})


@dataclass(frozen=True)
class OwnFit:
    """The fit of a user's estimator.

    Attributes:
        estimator: Is copied, and never changed.
        rules: The rules as written.
        X: The rows as the estimator takes them.
        table: The same rows, with their givens, targets and roles.
        inputs: Which columns of `table` are no features.
        spelled: As in `Labels`.
        options: How to train.
    """

    estimator: Any
    rules: Rules
    X: TableLike
    table: Table
    inputs: InputOptions
    spelled: dict[str, np.ndarray]
    options: FitOptions

    def run(self) -> tuple[RuleModel, Scorer]:
        """The model that applies the rules, and the fitted copies that give it logits."""
        require_suitable(self.estimator, self.rules.layout)
        decoder_for(self.rules).require_usable()
        weights = self.options.roles.weights(self.table)
        if weights is not None and weight_keyword(self.estimator) is None:
            raise InputError(f"{type(self.estimator).__name__} takes no ", Option("sample_weight"), ".")
        network = GivenLogits(self.rules.layout)
        examples = network.examples(self.table, "optional")
        if weights is not None:
            examples = examples.without_targets(torch.from_numpy(weights == 0))
        self._note_broken(examples)
        if learns_from_rules(self.rules, network, self.table, self.options):
            return self._from_rules(network, examples, weights)
        network.scale_numbers(examples.targets)
        model = RuleModel(self.rules, self.rules, network, "plain", self.options.strength, calibrated=True)
        if self._holds_out:
            model, scorer = self._validated(model, examples, weights)
            if self.options.refit is False:
                return model, scorer
        else:
            model = replace(model, summary={"variants": [], "rows": {"train": len(examples)}})
        return model, self._fitted(self.X, examples.targets, weights)

    @property
    def _holds_out(self) -> bool:
        """A second fit is paid for only if held-out rows decide something, or an option asks for their scores."""
        options = self.options
        if options.weights != "written" and not all(self.rules.hard):
            return True
        asked = options.metric, options.refit, options.roles.group, options.roles.time
        return any(value is not None for value in asked)

    def _fitted(self, X: TableLike, targets: Targets, weights: np.ndarray | None) -> Scorer:
        return Scorer.fitted(self.estimator, self.rules.layout, X, targets, weights, self.spelled)

    def _note_broken(self, examples: Dataset) -> None:
        broken = broken_rules(self.rules, examples) & torch.tensor(self.rules.hard, dtype=torch.bool)
        if rows := int(broken.any(1).sum()):
            names = [name for name, found in zip(self.rules.names, broken.any(0), strict=True) if found]
            self.options.note(
                f"The targets of {rows:,} of {len(examples):,} rows break a hard rule: {listing(names)}. "
                "No answer will, so the model will be wrong on such rows."
            )

    def _validated(self, model: RuleModel, examples: Dataset, weights: np.ndarray | None) -> tuple[RuleModel, Scorer]:
        """Fit without some rows. On those, weigh the soft rules, set the thresholds, and score."""
        options = self.options
        splits = split(self.rules, model.network, self.table, None, None, replace(options, note=lambda message: None))
        (fold,) = splits.folds
        scorer = self._fitted(
            _safe_indexing(self.X, fold.training.numpy()),
            examples.targets.take(fold.training),
            None if weights is None else weights[fold.training.numpy()],
        )
        held_logits = scorer.logits(_safe_indexing(self.X, fold.held.numpy()), len(fold.held))
        valid = with_logits(splits.written.take(fold.held), held_logits)
        summary: dict[str, Any] = {}
        if options.weights != "written":
            # On the training rows, rules are weighed against chance and not against the model.
            training = with_logits(
                splits.obeying.take(fold.training), torch.zeros(len(fold.training), self.rules.width)
            )
            plain = replace(model, calibrated=False)
            weighing = weigh(self.rules, model.network, lambda: plain, training, valid, by_row=False)
            if message := weighing.note():
                options.note(message)
            model = replace(model, teacher_rules=weighing.teacher_rules)
            summary["weights"] = [entry.to_json() for entry in weighing.entries]
        scoring = Scoring(self.rules, None, metric=options.metric)
        trained = Trained(model, {"valid": model}, model, lambda: model, None)
        model = with_offsets(trained, scoring, valid, options.job).model
        ways = [False, True] if self.rules.names else [False]
        variants = [scored_variant(model, projected, scoring, {"valid": valid}).row for projected in ways]
        summary |= {
            "variants": variants,
            "saved": variants[-1] | {"refitted": options.refit is not False},
            "metric": scoring.metric,
            "headline": scoring.headline,
            "rows": {"train": len(fold.training), "valid": len(valid)},
        }
        return replace(model, summary=summary), scorer

    def _from_rules(
        self, network: GivenLogits, examples: Dataset, weights: np.ndarray | None
    ) -> tuple[RuleModel, Scorer]:
        """The estimator learns the teacher's labels. It takes no soft targets, so a row has its likeliest."""
        options = self.options
        if options.metric is not None:
            options.note("With so few labels no row is held out, so `metric` decides nothing.")
        examples = without_broken_targets(self.rules, examples, network)
        imitation = imitation_for(examples, options)
        teacher = teach(self.rules, examples, self._probe_features(), options)
        note_gaps(teacher, options.note)
        model = RuleModel(self.rules, weighed_rules(teacher), network, METHOD, options.strength)
        soft = SoftTargets.of(model, examples, teacher.probabilities, imitation)
        by_output = layout_index_of(self.rules.layout).by_output(soft.weight)
        codes = teacher.labels.reshape(by_output.shape).masked_fill(by_output == 0, UNKNOWN)
        shares = soft.weight.mean(1).double().numpy()
        if weights is not None or (np.ptp(shares) and weight_keyword(self.estimator)):
            weights = shares / shares[shares > 0].mean() * (1 if weights is None else weights)
        summary = {
            "variants": [],
            "rows": {"train": len(examples)},
            "weak": teacher_summary(teacher, examples, imitation, options),
        }
        return replace(model, summary=summary), self._fitted(self.X, examples.targets.with_cells(codes), weights)

    def _probe_features(self) -> tuple[Matrix, ...]:
        """What the teacher reads to label the rows that no rule covers."""
        if issparse(self.X):
            return (self.X,)
        if getattr(self.X, "ndim", 2) > 2:
            return (self.X.reshape(len(self.X), -1),)
        reader = TableNetwork.of(self.table, self.rules.layout, self.inputs)
        origins = [(self.table, range(len(self.table)))]
        return probe_features(reader, reader.examples(self.table, "ignored"), origins, self.options.job.device)
