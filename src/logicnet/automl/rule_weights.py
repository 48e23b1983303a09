"""How far `fit` trusts each soft rule: as far as it is written, unless the labels speak against it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from logicnet.automl.answering import decoder_for
from logicnet.automl.label_checks import broken_rules, without_broken_targets
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.numeric_outputs import rules_about_numbers
from logicnet.automl.weight_evidence import SURE, WeightEntry, WeightEvidence, WeightTrial, judging_rows
from logicnet.errors import InputError, Message, Option, listing
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import TableNetwork
from logicnet.rules import Rules
from logicnet.training.loop import seeded
from logicnet.weights.likelihood import soft_weights
from logicnet.weights.local import LocalWeights

FOLDS = 10  # parts of the validation rows, whose scores give a trial's standard error


@dataclass(frozen=True)
class Weighing:
    """The rules to teach with, their weights by row if those are local, and an entry for each soft rule."""

    teacher_rules: Rules
    local: LocalWeights | None = None
    entries: tuple[WeightEntry, ...] = ()

    def note(self) -> Message | None:
        """What to tell the user, if any weight is not as written."""
        contradicted = [entry.rule for entry in self.entries if entry.contradicted]
        lowered = []
        for entry in self.entries:
            lowest = entry.learned if entry.low is None else entry.low
            if not entry.contradicted and lowest < entry.written:
                where = "" if entry.low == entry.high else " in places"
                lowered.append(f'"{entry.rule}" from {entry.written:g} to {lowest:.2g}{where}')
        sentences = []
        if contradicted:
            sentences.append(f"The labels contradict {listing(contradicted)}: left out. ")
        if lowered:
            sentences.append(f"The labels lower the weight of {listing(lowered, quote='')}. ")
        if not sentences:
            return None
        return Message(*sentences, "To keep every weight as it is written, give ", Option("weights", "written"), ".")


def require_local_features(rules: Rules, network: BaseNetwork) -> None:
    """Refuse local weights where the rows have no coordinates to divide."""
    if rules.continuous or not isinstance(network, TableNetwork) or not network.has_columns:
        raise InputError("Local weights need a table with numeric or categorical features, and no number outputs.")


def weigh(
    rules: Rules, start: BaseNetwork, plain: Callable[[], RuleModel], training: Dataset, valid: Dataset, by_row: bool
) -> Weighing:
    """Lower the weights of the soft rules that the labels speak against. No weight is ever raised.

    Args:
        rules: The teacher's rules, with their written weights.
        start: The untrained network, which supplies the givens that it derives.
        plain: Trains the plain network. It is called only if the labels break a soft rule.
        training: Rows with no target that breaks a hard rule.
        valid: Rows that the plain network did not train on.
        by_row: Whether a weight may depend on the row.
    """
    if all(rules.hard):
        return Weighing(rules)
    valid = without_broken_targets(rules, valid, start)
    broken_in_training = broken_rules(rules, training, start)
    broken = torch.cat([broken_in_training, broken_rules(rules, valid, start)])
    entries = {name: WeightEntry(name, weight, weight) for name, weight in soft_weights(rules).items()}
    local = None
    discrete = decoder_for(rules).discrete
    some_soft_rule_broken = bool(broken[:, ~torch.tensor(rules.hard)].any())
    if discrete is not None and not all(discrete.hard) and some_soft_rule_broken and plain().strength:
        evidence = WeightEvidence(discrete, plain(), training, valid, by_row)
        entries.update((entry.rule, entry) for entry in evidence.entries())
        local = evidence.local
        _let_score_decide(rules, plain(), valid, entries, evidence.trials(entries))
    if rules.continuous:
        _drop_mostly_broken(rules, broken_in_training, training, entries)
    if local is not None:
        return Weighing(rules, local, tuple(entries.values()))
    return Weighing(rules.reweighted(_learned(entries)), None, tuple(entries.values()))


def _learned(entries: dict[str, WeightEntry]) -> dict[str, float]:
    return {name: entry.learned for name, entry in entries.items()}


def _let_score_decide(
    rules: Rules, plain: RuleModel, valid: Dataset, entries: dict[str, WeightEntry], trials: list[WeightTrial]
) -> None:
    """Weights that make the labels likelier may make the answers worse, so the validation score has the last word."""
    if not trials:
        return
    scoring = Scoring(plain.rules, plain.network.scheme)
    with seeded(0):
        folds = [valid.take(rows) for rows in valid.batches(math.ceil(len(valid) / FOLDS), shuffle=True)]

    def scores(changes: dict[str, float]) -> Tensor:
        model = replace(plain, teacher_rules=rules.reweighted(_learned(entries) | changes))
        by_fold = [scoring.main(model.answer(fold, parts=scoring.main_parts, strict=True), fold) for fold in folds]
        return torch.tensor(by_fold).nan_to_num()

    current = scores({})
    for trial in trials:
        tried = scores(trial.weights)
        gains = tried - current
        error = float(gains.std()) / len(gains) ** 0.5 if len(gains) > 1 else math.inf
        # The burden of proof is on an unreliable rule, and on a lower weight for a reliable one.
        not_surely_worse = gains.mean() >= -SURE * error
        better = gains.mean() > error
        if better or (trial.drops_unreliable and not_surely_worse):
            current = tried
            for name, weight in trial.weights.items():
                entries[name].learned = weight
                entries[name].contradicted = trial.drops_unreliable


def _drop_mostly_broken(rules: Rules, broken: Tensor, training: Dataset, entries: dict[str, WeightEntry]) -> None:
    """A rule about numbers has no likelihood. It is left out if most of the rows that can judge it break it."""
    judging = judging_rows(rules, training, rules)
    names = rules.names
    numeric = {names[rule]: rule for rule in rules_about_numbers(rules)}
    for column, (name, entry) in enumerate(entries.items()):
        rows = judging[:, column]
        if name in numeric and rows.any():
            entry.broken = float(broken[rows, numeric[name]].double().mean())
            if entry.broken > 0.5:
                entry.learned = 0.0
                entry.contradicted = True
