"""The ways in which `fit` can train a network, and the rows that each puts in its table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from logicnet.automl.model import RuleModel
from logicnet.automl.nearest.marginals import implications
from logicnet.crf.trellis import Trellis
from logicnet.errors import InputError, did_you_mean, listing
from logicnet.language.ir import CONTINUOUS
from logicnet.losses.conditional import ConditionalLoss
from logicnet.losses.distillation import DistillationLoss
from logicnet.models.dataset import Dataset
from logicnet.models.table_network import MANY_OUTPUTS
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of
from logicnet.weights.imitation import hu_schedule

# The loss of a model on a batch, at an epoch that counts in fractions.
Objective = Callable[[RuleModel, Dataset, float], Tensor]
# A loss on the rules alone, from the logits and the keyword arguments that every such loss takes.
RuleLoss = Callable[[RuleModel, Tensor, dict[str, Any]], Tensor]


@dataclass(frozen=True)
class Method:
    """One way to train.

    Attributes:
        objective: The loss.
        bare: The name of the row for the network's own answers; None if those mean nothing without the rules.
        projected: The name of the row for the teacher's answers.
        uses_unlabelled: Whether it learns from rows with no target.
        needs_marginals: Whether its gradient comes from the teacher's marginals, which may be intractable.
    """

    objective: Objective
    bare: str | None
    projected: str
    uses_unlabelled: bool = False
    needs_marginals: bool = False


def _supervised(model: RuleModel, batch: Dataset, logits: Tensor) -> Tensor:
    """Cross-entropy on the known targets, summed over a row and averaged over the batch.

    A number adds half its squared error, in units of its spread.
    """
    index = layout_index_of(model.rules.layout)
    targets = batch.targets
    codes = targets.padded()
    mass = index.one_hot(codes).float()
    weight = index.spread(codes >= 0).float()
    row_weight = _row_weight(batch)
    if row_weight is not None:
        mass = mass * row_weight[:, None]
        weight = weight * row_weight[:, None]
    if not targets.has_numbers:
        return index.cross_entropy(logits, mass, weight).sum() / len(batch)
    number_columns = index.spread(targets.is_number)
    cross_entropy = index.cross_entropy(logits, mass * ~number_columns, weight * ~number_columns)
    errors = (logits[:, number_columns] - targets.numbers.nan_to_num()) / logits.new_tensor(model.network.spread)
    return (cross_entropy.sum() + (errors.square() * weight[:, number_columns]).sum() / 2) / len(batch)


def _row_weight(batch: Dataset) -> Tensor | None:
    return batch.tensor("weight") if "weight" in batch.inputs else None


def _weighted_mean(loss: Callable[..., Tensor], batch: Dataset) -> Tensor:
    """Over the batch's size, and not its weight, so that a heavy row counts for more than the rest of its batch."""
    row_weight = _row_weight(batch)
    if row_weight is None:
        return loss()
    return (loss(reduction="none") * row_weight).mean()


def _plain(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
    return _supervised(model, batch, model.logits(batch))


def _distilled(model: RuleModel, batch: Dataset, epoch: float, imitation: float | None = None) -> Tensor:
    """A row with gaps tells its teacher the targets that it has, so that the rules can fill in the others."""
    logits, given = model.forward(batch)
    gaps = batch.targets.has_gaps()
    known = batch.targets.without(~gaps).discrete() if gaps.any() else None
    loss = DistillationLoss(model.teacher_rules, model.strength, imitation)
    arguments = logits, batch.targets.discrete(), given, batch.mask(), known
    return _weighted_mean(partial(loss, *arguments, weights=model.weights(batch), epoch=epoch), batch)


def _conditional(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
    logits, given = model.forward(batch)
    loss = ConditionalLoss(model.teacher_rules, model.strength)
    arguments = logits, batch.targets.discrete(), given, batch.mask()
    return _weighted_mean(partial(loss, *arguments, weights=model.weights(batch)), batch)


def _with_transitions(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
    logits, given = model.forward(batch)
    assert model.network.crf is not None
    return model.network.crf(logits, batch.targets.discrete(), batch.mask(), given=given, strength=model.strength)


def _penalised(rule_loss: RuleLoss) -> Objective:
    """The supervised loss plus a rule loss, which is phased in while the network learns something from the targets."""

    def objective(model: RuleModel, batch: Dataset, epoch: float) -> Tensor:
        logits, given = model.forward(batch)
        options = {"given": given, "mask": batch.mask(), "strength": model.strength, "weights": model.weights(batch)}
        return _supervised(model, batch, logits) + hu_schedule(epoch) * rule_loss(model, logits, options)

    return objective


def _semantic(model: RuleModel, logits: Tensor, options: dict[str, Any]) -> Tensor:
    return model.teacher_rules.semantic_loss(logits, **options)


def _fuzzy(model: RuleModel, logits: Tensor, options: dict[str, Any]) -> Tensor:
    return model.teacher_rules.fuzzy_loss(logits, "product", **options)


def _dl2(model: RuleModel, logits: Tensor, options: dict[str, Any]) -> Tensor:
    units = model.decoder.rule_units()
    if units is None:
        return model.teacher_rules.dl2_loss(logits, **options)
    return (model.teacher_rules.dl2_loss(logits, **options, by_rule=True) / units).sum()


METHODS = {
    "plain": Method(_plain, "plain", "plain + projection"),
    "distill": Method(_distilled, "student", "teacher", uses_unlabelled=True, needs_marginals=True),
    "conditional": Method(_conditional, None, "conditional", needs_marginals=True),
    "crf": Method(_with_transitions, None, "crf", needs_marginals=True),
    "semantic": Method(
        _penalised(_semantic), "semantic", "semantic + projection", uses_unlabelled=True, needs_marginals=True
    ),
    "fuzzy": Method(_penalised(_fuzzy), "fuzzy", "fuzzy + projection", uses_unlabelled=True),
    "dl2": Method(_penalised(_dl2), "dl2", "dl2 + projection", uses_unlabelled=True),
}
DEFAULT_METHODS = ("plain", "distill", "conditional")
CONTINUOUS_METHODS = ("plain", "dl2")  # the default for rules about numbers or probabilities
_ALIASES = {
    "student": "distill",
    "teacher": "distill",
    "distillation": "distill",
    "distil": "distill",
    "projection": "plain",
    "projected": "plain",
    "plain+projection": "plain",
    "semantic+projection": "semantic",
    "fuzzy+projection": "fuzzy",
    "dl2+projection": "dl2",
}


def objective_of(name: str, imitation: float | None) -> Objective:
    """A method's loss. An `imitation` weight takes the place of distillation's schedule."""
    if name == "distill":
        return partial(_distilled, imitation=imitation)
    return METHODS[name].objective


def method_names(asked: Sequence[str], rules: Rules) -> list[str]:
    """The methods to train: those asked for, or else the default ones for these rules.

    Args:
        asked: Names, or lists of names with commas. The name of a row in `fit`'s table means its method.
        rules: The rules, which each method must be able to serve.

    >>> method_names(["teacher, Plain"], Rules("label a"))
    ['distill', 'plain']
    """
    names = list(dict.fromkeys(_method_name(word) for text in asked for word in text.split(",")))
    if "crf" in names:
        if not rules.layout.sequence:
            raise InputError('The method "crf" learns which tag follows which, so it is for tagged sentences.')
        Trellis(rules)  # refuses rules that it cannot serve, before any other method has trained
    if not rules.continuous:
        return names or list(DEFAULT_METHODS)
    able = list(CONTINUOUS_METHODS)
    if not rules.layout.of_kind("number"):
        able.append("fuzzy")
    unable = [name for name in names if name not in able]
    if unable:
        culprits = [grounding.rule for grounding in rules.groundings if grounding.node.uses & CONTINUOUS]
        titles = [rules.names[rule] for rule in culprits[:1]]
        cause = f'the rule "{titles[0]}"' if titles else "number outputs"
        raise InputError(
            f'The method "{unable[0]}" cannot serve {cause}.', hint=f"Choose from {listing(able)}.", rules=titles
        )
    return names or list(CONTINUOUS_METHODS)


def methods_that_differ(methods: list[str], rules: Rules, examples: Dataset, blends: bool, distils: bool) -> list[str]:
    """Of the default `methods`, those that have something to add on these rows.

    With no rules, every method is the plain one. On a table whose rows all have their targets, a penalty or a student
    can add only what soft rules say about several outputs: the labels show the hard ones already, and with one output
    the rules are applied afterwards without loss. On a large hierarchy, training through the rules has doubled the time
    and never ranked the labels better. If the user has set how the fit `distils`, all are trained.
    """
    if not rules.names:
        return ["plain"]
    if not blends or distils:
        return methods
    has_gaps = bool(examples.targets.has_gaps().any())
    has_soft = not all(rules.hard)
    if rules.continuous:
        return methods if has_gaps or has_soft else ["plain"]
    if not has_gaps and len(rules.outputs) > MANY_OUTPUTS and implications(rules) is not None:
        return ["plain"]
    teaches = (has_gaps and has_soft) if len(rules.outputs) == 1 else (has_gaps or has_soft)
    return methods if teaches else ["plain", "conditional"]


def _method_name(word: str) -> str:
    name = word.lower().replace(" ", "")
    name = _ALIASES.get(name, name)
    if name not in METHODS:
        hint = did_you_mean(name, METHODS).strip() or f"Choose from {listing(METHODS)}."
        raise InputError(f'"{name}" is not a method.', hint=hint)
    return name
