"""The default for tables: train a few kinds of model, and blend them on the rows that they did not see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.blend.kernel_fit import kernel_member
from logicnet.automl.blend.learners import FEWEST_ROUNDS, Learners, Member, predicted
from logicnet.automl.blend.stacking import blend_weights
from logicnet.automl.effort import allowance
from logicnet.automl.model import RuleModel
from logicnet.automl.row_losses import RowLoss
from logicnet.automl.splits import FOLDS, Splits
from logicnet.automl.trainer import MethodTrainer, Trained
from logicnet.errors import InputError, Message, Option
from logicnet.models.blend import Blend, Predictor
from logicnet.models.boosting_library import load_lightgbm
from logicnet.models.dataset import Dataset
from logicnet.models.table_network import MANY_OUTPUTS, TableNetwork

# Shares of the work that is left when each learner's turn comes. The network has the rest.
LINEAR_SHARE = 0.1
TREES_SHARE = 0.42
MOST_TREES_SHARE = 0.75  # where less would allow no trees at all, as with dozens of classes
EXTRA_TREES_SHARE = 0.38
KERNEL_SHARE = 0.4
BESIDE_KERNEL_SHARE = 0.2  # for the network, if there are many outputs
ONE_OUTPUT_SHARE = 0.15  # for trees through the rules, where those can only rule values out
TREES_ALONE = 4.0  # times the usual work, if trees were asked for
# Rows are cross-validated if boosting has time for so many rounds in every fold. Few are enough where one fold would
# hold out too little to judge by.
USUAL_ROUNDS = 250
FEW_ROUNDS = 50
FEW_HELD_OUT = 300  # rows, or for a label twice those with its rarer value
NOISY = 0.7
CROSS_VALIDATED_ROWS = 50_000  # at most
STACKED_CELLS = 1_000_000  # logits of held-out rows that set the weights


@dataclass
class BlendTrainer:
    """Makes a blend for each method. The plain members are trained once, and may join any blend.

    Attributes:
        trainer: Has the rules, the untrained network and the options.
        splits: The rows.
        methods: How many methods share the work.
        refits: Whether the winner will be trained again on all the rows.
    """

    trainer: MethodTrainer
    splits: Splits
    methods: int
    refits: bool
    _members: dict[str, list[Member]] = field(default_factory=dict)
    _test_logits: dict[tuple[str, str], Tensor] = field(default_factory=dict)
    _binned_rows: dict[int, Any] = field(default_factory=dict)

    def cross_validated(self) -> "BlendTrainer":
        """With every row held out once, if that is quick. The mean of the folds' models then stands for a refit."""
        if not self.refits or self._has_many_outputs or len(self.splits.written) > CROSS_VALIDATED_ROWS:
            return self
        rounds = FEW_ROUNDS if self._evidence() < FEW_HELD_OUT else USUAL_ROUNDS
        if FOLDS * rounds * self._learners("plain").round_seconds() > TREES_SHARE * self._seconds:
            return self
        splits = self.splits.cross_validated()
        return replace(self, splits=splits, refits=len(splits.folds) == 1)

    def _evidence(self) -> int:
        """How many rows the held-out ones are worth."""
        codes = self.splits.written.targets.cells()[self.splits.held_rows]
        if self.trainer.scoring.is_binary:
            return 2 * min(int((codes == 0).sum()), int((codes == 1).sum()))
        return len(codes)

    def train(self, method: str) -> Trained:
        """The blend for a method."""
        members = self._trained(method)
        if method != "plain" and self._blends_with_plain(method):
            members = members + self._trained("plain")
        weights = self._weights(method, members)
        report = [self._report(member, row) for member, row in zip(members, weights, strict=True)]
        history = next((member.history for member in self._trained(method) if member.history), None)
        used = weights.any(1)
        members = [member for member, is_used in zip(members, used, strict=True) if is_used]
        weights = weights[used]
        shares = (weights.mean(1) / weights.mean(1).sum()).tolist()

        def blend_of(predictors: Sequence[Predictor]) -> RuleModel:
            model = self.trainer.model(method, Blend(predictors, weights))
            networks = [predictor for predictor in predictors if isinstance(predictor, TableNetwork)]
            return replace(model, network=networks[0]) if networks else model

        return Trained(
            model=blend_of([member.predictor for member in members]),
            scored={
                part: blend_of([self._recalled(member, part) for member in members]) for part in self.splits.scored
            },
            first=blend_of([member.first for member in members]),
            refit=lambda: blend_of([member.refit(share) for member, share in zip(members, shares, strict=True)]),
            history=history,
            members=report,
        )

    def noise(self) -> float:
        """The share of a constant model's loss that the best plain member other than a network leaves."""
        members = [member for member in self._members.get("plain", []) if member.history is None]
        members = members or [self._learners("plain").linear(LINEAR_SHARE * self._seconds)]
        loss = RowLoss(self.trainer.model("plain"), self.splits.scored["valid"])
        constant = loss.total(loss.constant().expand_as(loss.wanted))
        lowest = min(loss.total(member.held_logits) for member in members)
        return self.trainer.options.job.agreed(round(min(lowest / max(constant, 1e-9), 1.0), 2))

    @property
    def _has_many_outputs(self) -> bool:
        return len(self.trainer.rules.outputs) > MANY_OUTPUTS

    @cached_property
    def _can_grow_trees(self) -> bool:
        try:
            load_lightgbm()
        except InputError as error:
            self.trainer.options.note(Message("The model has no trees. ", error.message))
            return False
        return True

    @cached_property
    def _seconds(self) -> float:
        examples = self.splits.written
        texts = [column for name, column in examples.inputs.items() if name.startswith("text ")]
        words = sum(len(text) for column in texts for text in column)
        rows, features = examples.tensor("raw").shape
        seconds = allowance(rows, features, len(self.trainer.rules.outputs), words, self.methods)
        return seconds * self.trainer.options.effort

    def _learners(self, method: str) -> Learners:
        return Learners(self.trainer, self.splits, method, self.refits, partial(self._score, method), self._binned_rows)

    def _blends_with_plain(self, method: str) -> bool:
        """The weights of a blend through the rules are found from its marginals, which must be exact."""
        return method != "conditional" or self.trainer.teacher_rules.exact

    def _trained(self, method: str) -> list[Member]:
        if method not in self._members:
            self._members[method] = []
            try:
                self._train_members(method, self._members[method])
            except BaseException:
                del self._members[method]
                raise
        return self._members[method]

    def _train_members(self, method: str, members: list[Member]) -> None:
        """Each learner has a share of the work that those before it left."""
        learners = self._learners(method)
        seconds = self._seconds

        def add(member: Member | None) -> None:
            nonlocal seconds
            if member is not None:
                members.append(member)
                seconds = self.trainer.options.job.agreed(seconds - member.seconds)

        if self.trainer.options.model == "trees":
            seconds = max(TREES_ALONE * seconds, USUAL_ROUNDS * learners.round_seconds() * learners.runs)
            add(learners.trees(TREES_SHARE * seconds, extra=False))
            add(learners.trees(seconds, extra=True))
            if not members:
                hint = Message("Give ", Option("model", "network"), ".")
                raise InputError("No feature varies enough for a tree to split on it.", hint=hint)
            return
        # Of the other methods trees know nothing, but they gain from losing the rows that break a rule.
        changes_trees = self.splits.obeying is not self.splits.written
        if method in ("plain", "conditional"):
            changes_trees = self._blends_with_plain(method)
        if method != "plain":
            self._trained("plain")
        if method == "conditional" and changes_trees and len(self.trainer.rules.outputs) == 1:
            add(learners.trees(ONE_OUTPUT_SHARE * seconds, extra=False) if self._can_grow_trees else None)
            return
        if method == "plain" or (changes_trees and method != "conditional"):
            add(learners.linear(LINEAR_SHARE * seconds))
        if changes_trees and not self._has_many_outputs and self._can_grow_trees:
            needed = (FEWEST_ROUNDS + 1) * learners.round_seconds() * learners.runs
            add(learners.trees(min(max(TREES_SHARE * seconds, needed), MOST_TREES_SHARE * seconds), extra=False))
            if method == "plain":
                add(learners.trees(EXTRA_TREES_SHARE * seconds, extra=True))
        if method == "plain":
            add(kernel_member(learners, KERNEL_SHARE * seconds))
        noise = self.noise()
        if self._has_many_outputs:
            # Noisy labels soon stop a network. Exact ones would keep it going for minutes, to add little to a kernel.
            has_kernel = any(member.learner == "kernel" for member in self._members["plain"])
            seconds = BESIDE_KERNEL_SHARE * seconds if has_kernel and noise <= NOISY else math.inf
        add(learners.network(seconds, noise))
        # On many noisy labels networks stop early, and two that err differently rank them better than either.
        network = members[-1].first
        is_periodic = isinstance(network, TableNetwork) and network.settings.frequencies
        if self._has_many_outputs and method == "plain" and noise > NOISY and is_periodic:
            add(learners.network(math.inf, noise, whitened=True))

    def _weights(self, method: str, members: list[Member]) -> Tensor:
        width = self.trainer.rules.width
        if not self._blends_with_plain(method):
            return torch.ones(1, width)
        learners = self._learners(method)
        held = self.splits.held_rows
        chosen = torch.arange(0, len(held), math.ceil(len(held) * width / STACKED_CELLS))
        loss = learners.loss_of(learners.examples.take(held[chosen]))
        logits = torch.stack([member.held_logits[chosen] for member in members])
        # Only a network reads text, and one output may hang on that while another hangs on the columns.
        has_text = "text 0" in learners.examples.inputs
        by_output = has_text and method != "conditional" and not self._has_many_outputs
        weights = blend_weights(logits, loss, by_output=by_output)
        return torch.tensor(self.trainer.options.job.agreed(weights.tolist()))

    def _recalled(self, member: Member, part: str) -> Predictor:
        """Looks up a member's logits for some of the rows of `Splits.scored`."""
        if part == "valid":
            return Recalled(member.held_logits)
        key = member.learner, member.method
        if key not in self._test_logits:
            self._test_logits[key] = predicted(member.predictor, self.splits.scored[part])
        return Recalled(self._test_logits[key])

    @cached_property
    def _held_targets(self) -> Dataset:
        """The held-out rows, less the features that scoring does not read."""
        valid = self.splits.scored["valid"]
        return replace(valid, inputs={name: column for name, column in valid.inputs.items() if name != "raw"})

    def _score(self, method: str, held_logits: Tensor) -> float:
        model = self.trainer.model(method, Blend.of(Recalled(held_logits)))
        return self.trainer.options.job.agreed(self.trainer.score(model, self._held_targets))

    def _report(self, member: Member, weights: Tensor) -> dict[str, Any]:
        return {
            "learner": member.learner,
            "method": member.method,
            "weight": round(float(weights.mean()), 3),
            "score": self._score(member.method, member.held_logits),
        }


@dataclass(frozen=True)
class Recalled:
    """A `Predictor` that looks each row up in `logits` [rows, width], by its input "position"."""

    logits: Tensor

    def __call__(self, batch: Dataset) -> Tensor:
        return self.logits[batch.tensor("position")]
