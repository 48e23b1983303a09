"""The ways in which `fit` can train a network, and the rows that each puts in its table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.model import RuleModel
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.errors import InputError, did_you_mean, listing
from logicnet.language.ir import CONTINUOUS
from logicnet.losses.conditional import ConditionalLoss
from logicnet.losses.distillation import DistillationLoss
from logicnet.models.dataset import Dataset
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.plain import UNKNOWN
from logicnet.weights.imitation import hu_schedule

# The loss of a model on a batch, at an epoch that counts in fractions.
Objective = Callable[[RuleModel, Dataset, float], Tensor]


@dataclass(frozen=True)
class Method:
    """`bare` is the row for the network's own answers, if they mean anything, and `projected` for the teacher's."""

    objective: Objective
    bare: str | None
    projected: str
    uses_unlabelled: bool = False


def supervised(model: RuleModel, batch: Dataset, logits: Tensor) -> Tensor:
    """Cross-entropy on the known targets, summed over a row and averaged over the batch.

    A number adds half its squared error, in units of its spread.
    """
    layout = model.rules.layout
    columns, targets = layout_index_of(layout), batch.padded_targets(layout).reshape(*logits.shape[:-1], -1)
    mass, weight = columns.one_hot(targets).float(), columns.spread(targets >= 0).float()
    if not (amounts := amounts_of(model.rules)) or not amounts.is_number.any():
        return columns.cross_entropy(logits, mass, weight).sum() / len(batch)
    wanted, spread = amounts.targets(batch)[:, amounts.is_number], model.network.config["scaling"]["spread"]
    errors = (logits[:, amounts.in_column] - wanted.nan_to_num()) / logits.new_tensor(spread) * ~wanted.isnan()
    entropy = columns.cross_entropy(logits, mass * ~amounts.in_column, weight * ~amounts.in_column)
    return (entropy.sum() + errors.square().sum() / 2) / len(batch)


def _arguments(model: RuleModel, batch: Dataset) -> tuple[Any, ...]:
    logits, given = model.forward(batch)
    return logits, batch.padded_targets(model.rules.layout), given, batch.mask()


def _plain(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
    return supervised(model, batch, model.logits(batch))


def _distilled(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
    """A row with gaps tells its teacher the targets that it has, so that the rules can fill in the others."""
    logits, targets, given, mask = _arguments(model, batch)
    whole = (batch.count_targets(unknown=True) == 0).view(-1, *[1] * (targets.ndim - 1))
    known = None if whole.all() else targets.masked_fill(whole, UNKNOWN)
    return DistillationLoss(model.teacher_rules, model.strength)(
        logits, targets, given, mask, known, weights=model.weights(batch), epoch=epoch
    )


def _conditional(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
    return ConditionalLoss(model.teacher_rules, model.strength)(*_arguments(model, batch), weights=model.weights(batch))


def _penalised(penalty: Callable[[RuleModel, Tensor, dict[str, Any]], Tensor]) -> Objective:
    """The supervised loss plus a rule loss, which is phased in while the network learns something from the targets."""

    def objective(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
        logits, given = model.forward(batch)
        options = {"given": given, "mask": batch.mask(), "strength": model.strength, "weights": model.weights(batch)}
        return supervised(model, batch, logits) + hu_schedule(epoch) * penalty(model, logits, options)

    return objective


def _dl2(model: RuleModel, logits: Tensor, options: dict[str, Any]) -> Tensor:
    if not (amounts := amounts_of(model.rules, model.teacher_rules)):
        return model.teacher_rules.dl2_loss(logits, **options)
    units = amounts.units(model.network.config["scaling"]["spread"])
    return (model.teacher_rules.dl2_loss(logits, **options, by_rule=True) / units).sum()


_semantic = _penalised(lambda model, logits, options: model.teacher_rules.semantic_loss(logits, **options))
_fuzzy = _penalised(lambda model, logits, options: model.teacher_rules.fuzzy_loss(logits, "product", **options))
METHODS = {
    "plain": Method(_plain, "plain", "plain + projection"),
    "distill": Method(_distilled, "student", "teacher", uses_unlabelled=True),
    "conditional": Method(_conditional, None, "conditional"),
    "semantic": Method(_semantic, "semantic", "semantic + projection", uses_unlabelled=True),
    "fuzzy": Method(_fuzzy, "fuzzy", "fuzzy + projection", uses_unlabelled=True),
    "dl2": Method(_penalised(_dl2), "dl2", "dl2 + projection", uses_unlabelled=True),
}
DEFAULT_METHODS = ("plain", "distill", "conditional")
CONTINUOUS_METHODS = ("plain", "dl2")  # the default for rules about numbers or probabilities
_ALIASES = dict.fromkeys(("student", "teacher", "distillation", "distil"), "distill")
_ALIASES |= dict.fromkeys(("projection", "projected", "plain+projection"), "plain")
_ALIASES |= {f"{name}+projection": name for name in ("semantic", "fuzzy", "dl2")}


def method_names(asked: Sequence[str], rules: Rules) -> list[str]:
    """The methods meant by some names, or lists of names with commas. A row's name means its method."""
    names = [name.lower().replace(" ", "") for text in asked for name in text.split(",")]
    for name in names:
        if _ALIASES.get(name, name) not in METHODS:
            raise InputError(
                f'"{name}" is not a method.{did_you_mean(name, METHODS) or f" Choose from {listing(METHODS)}."}'
            )
    names = list(dict.fromkeys(_ALIASES.get(name, name) for name in names))
    if not (amounts := amounts_of(rules)):
        return names or list(DEFAULT_METHODS)
    amounts.require_linear()
    able = [*CONTINUOUS_METHODS, *["fuzzy"] * (not amounts.is_number.any())]
    for name in [name for name in names if name not in able]:
        titles = [rules.names[g.rule] for g in rules.groundings if g.node.uses & CONTINUOUS]
        cause = f'the rule "{titles[0]}"' if titles else "number outputs"
        raise InputError(f'The method "{name}" cannot serve {cause}. Choose from {listing(able)}.')
    return names or list(CONTINUOUS_METHODS)


def starting_bias(rules: Rules, targets: Tensor, through_rules: bool) -> Tensor:
    """Output biases at which the network, or with `through_rules` its teacher, starts at the targets' frequencies.

    Rules move probability about: under a hierarchy, a deep label needs far higher odds than its frequency. Matching
    the frequencies is a convex problem. It is skipped where givens or gaps could make them impossible to match.
    """
    columns, layout = layout_index_of(rules.layout), rules.layout
    counts, known = columns.one_hot(targets).sum(0).double(), columns.spread(targets >= 0).sum(0)
    frequency = (counts + 0.1) / (known + 0.2)
    bias = torch.where(torch.from_numpy(columns.is_label), frequency.logit(), frequency.log())
    bias = bias.masked_fill(amounts.in_column, 0) if (amounts := amounts_of(rules)) else bias
    if not through_rules or layout.sequence or layout.of_kind("given", "link") or (targets < 0).any():
        return bias.float()
    if rules.engine.compiled.oversized:  # an approximate log Z is not convex
        return bias.float()
    scale, change = (frequency * (1 - frequency) + 1 / known).rsqrt(), torch.zeros_like(bias, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=150, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = bias + scale * change
        value = columns.cross_entropy(logits, counts / known, torch.ones_like(bias)) - rules.semantic_loss(
            logits.float()
        )
        value = value + 0.02 * ((logits - bias) ** 2 / known).sum()
        value.backward()
        return value

    optimizer.step(loss)
    return (bias + scale * change).detach().float()
