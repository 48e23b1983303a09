"""Training the student on the teacher's probabilities, and on whatever labels there are."""

from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from logicnet.automl.blend.boosting import TreeRecipe, boost
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.row_losses import RowLoss, row_weights
from logicnet.automl.splits import Fold
from logicnet.errors import InputError, Option
from logicnet.models.blend import Blend
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import TableNetwork
from logicnet.tensors.inputs import BatchShape
from logicnet.tensors.layout_index import layout_index_of
from logicnet.training.loop import History, Settings, Step, seeded, train
from logicnet.training.optimizers import EagerAdamW

# With no labels nothing can say when to stop, and soft targets leave little to overfit. So the length is fixed.
STEPS = 1_200
FEWEST_EPOCHS = 2
MOST_EPOCHS = 200
TREE_ROUNDS = 150
LABELLED_ROWS = 2.0  # by default, a label counts as so many rows beside the teacher's term for its own row


@dataclass(frozen=True)
class SoftTargets:
    """What a student is to fit, both shaped like the logits of all its rows: `mass` is `weight` times the target."""

    mass: Tensor
    weight: Tensor

    @classmethod
    def of(cls, model: RuleModel, examples: Dataset, probabilities: Tensor, imitation: float) -> "SoftTargets":
        """π CE(teacher) + (1 - π) CE(labels), with the first a mean over all rows and the second over labelled ones."""
        layout = model.rules.layout
        index = layout_index_of(layout)
        grid = tuple(probabilities.shape[:-1])
        read = BatchShape(layout, grid, probabilities.device, examples.mask()).cells(layout.width)
        weight = imitation * read.reshape(probabilities.shape).float()
        mass = weight * probabilities
        codes = examples.targets.padded()
        if labelled := int((examples.targets.count_known() > 0).sum()):
            share = (1 - imitation) * len(examples) / labelled
            mass += share * index.one_hot(codes)
            weight += share * index.spread(codes >= 0)
        by_row = row_weights(examples).view(-1, *[1] * len(grid))
        return cls(mass * by_row, weight * by_row)

    def bias(self, model: RuleModel) -> Tensor:
        """[width]: the logits of the targets' frequencies."""
        shares = (self.mass.flatten(0, -2).sum(0) + 0.1) / (self.weight.flatten(0, -2).sum(0) + 0.2)
        is_label = torch.from_numpy(layout_index_of(model.rules.layout).is_label)
        return torch.where(is_label, shares.logit(), shares.log())


def imitation_for(examples: Dataset, options: FitOptions) -> float:
    """π: 1 with no labels. With some it is the user's, or else less the more there are."""
    labelled = int((examples.targets.count_known() > 0).sum())
    if not labelled and options.imitation == 0:
        raise InputError(Option("imitation", 0), " leaves only the labels to learn from, and no training row has one.")
    if labelled and options.imitation is not None:
        return float(options.imitation)
    return len(examples) / (len(examples) + LABELLED_ROWS * labelled)


def trained_student(
    untrained: RuleModel, examples: Dataset, targets: SoftTargets, options: FitOptions, title: str
) -> tuple[RuleModel, History | None]:
    """The model once it is trained, and the history of its network unless it has trees instead."""
    if _uses_trees(untrained.network, options) and (model := _trained_trees(untrained, examples, targets, options)):
        return model, None
    return _trained_network(untrained, examples, targets, options, title)


def _uses_trees(start: BaseNetwork, options: FitOptions) -> bool:
    """With no labels to choose on, trees read a table of numbers and categories, and the network reads the rest."""
    if options.model != "auto":
        return options.model == "trees"
    return reads_columns_alone(start) and not options.methods


def reads_columns_alone(network: BaseNetwork) -> bool:
    """Whether its features are the numbers and categories of a table, with no text and no counts of words."""
    if not isinstance(network, TableNetwork):
        return False
    return network.has_columns and not network.features.texts and not network.features.counts_words


def _trained_network(
    untrained: RuleModel, examples: Dataset, targets: SoftTargets, options: FitOptions, title: str
) -> tuple[RuleModel, History]:
    """The model with a trained copy of its network."""
    start = untrained.network
    # The layout is shared, since what is worked out from it is cached by its identity.
    network = deepcopy(start, {id(start.layout): start.layout})
    examples = replace(examples, groups=None)  # the loss reads no link
    index = layout_index_of(start.layout)
    settings = _settings(untrained, len(examples), options)
    network.head.bias.data = targets.bias(untrained)
    groups = network.to(options.job.device).parameter_groups(settings.learning_rate)

    def loss(step: Step) -> Tensor:
        if not len(step.rows):
            return torch.zeros(())
        logits = network.logits(examples.take(step.rows))
        # A batch is only as long as its longest sentence.
        padding: tuple[Tensor | slice, ...] = (step.rows, *(slice(size) for size in logits.shape[1:]))
        return index.cross_entropy(logits, targets.mass[padding], targets.weight[padding]).sum() / len(step.rows)

    with seeded(options.seed):
        history = train(
            network,
            loss,
            len(examples),
            settings,
            optimizer=EagerAdamW(groups, weight_decay=settings.weight_decay, betas=start.betas),
            batches=lambda: examples.batches(settings.batch_size, shuffle=True),
            title=title,
            job=options.job,
        )
    return replace(untrained, network=network.cpu()), history


def _settings(model: RuleModel, rows: int, options: FitOptions) -> Settings:
    usual = model.network.training_settings(rows)
    batch_size = int(options.batch_size or usual.batch_size)
    epochs = min(max(round(STEPS * batch_size / rows), FEWEST_EPOCHS), MOST_EPOCHS)
    return replace(
        usual,
        epochs=int(options.epochs or (usual.epochs if model.network.pretrained else epochs)),
        batch_size=batch_size,
        learning_rate=float(options.learning_rate or usual.learning_rate),
        progress=options.progress,
    )


def _trained_trees(
    untrained: RuleModel, examples: Dataset, targets: SoftTargets, options: FitOptions
) -> RuleModel | None:
    """The model with boosted trees in place of its network. None if no feature varies."""
    assert isinstance(untrained.network, TableNetwork)
    # `boost` passes over rows with no target, and here every row has the teacher's.
    examples = replace(examples, targets=examples.targets.with_cells(torch.zeros_like(examples.targets.cells())))

    def loss_of(rows: Dataset) -> RowLoss:
        loss = RowLoss(untrained, rows)
        loss.weight = targets.weight
        loss.wanted = targets.mass / targets.weight.clamp(min=1e-12)
        return loss

    features = examples.tensor("raw").shape[1]
    recipe = replace(TreeRecipe.of(len(examples), features, extra=False), rounds=TREE_ROUNDS)
    fold = Fold(torch.arange(len(examples)), torch.arange(0))
    boosted = boost(examples, [fold], loss_of, targets.bias(untrained), recipe, options.seed)
    if boosted is None:
        return None
    return replace(untrained, blend=Blend([boosted.trees], torch.ones(1, untrained.rules.width)))
