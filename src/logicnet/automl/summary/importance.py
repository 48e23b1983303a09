"""How much each feature matters: the score that a model loses when its column is shuffled (Breiman, 2001)."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.methods import METHODS
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.row_losses import row_weights
from logicnet.models.dataset import Dataset
from logicnet.models.table_network import TableNetwork

MOST_FEATURES = 200  # among more, each has others that stand in for it, and shuffling it alone shows little
ANSWERED = 8_000  # rows for all the features together, or a fifth of the training rows if that is more
FEWEST_ROWS = 100
MOST_ROWS = 3_000
MOST_ROUNDS = 5  # of shuffling, where the rows are few


@torch.no_grad()
def importances(model: RuleModel, unseen: Dataset, training_rows: int) -> dict[str, Any] | None:
    """By feature, how far log loss rises, or for numbers R² falls. None where that is not measured.

    The rules still read the true values, so this is what the model itself takes from a column.

    Args:
        model: A model of a table.
        unseen: Rows that it did not train on.
        training_rows: The size of the fit, with which the work may grow.
    """
    network = model.network
    if not isinstance(network, TableNetwork) or not 1 < len(network.features.names) <= MOST_FEATURES:
        return None
    through_rules = METHODS[model.method].bare is None
    is_slow = not network.has_light_text or (through_rules and not model.rules.exact)
    if is_slow or (through_rules and unseen.groups is not None):
        return None
    names = network.features.names
    random = torch.Generator().manual_seed(0)
    wanted = min(max(max(ANSWERED, training_rows // 5) // len(names), FEWEST_ROWS), MOST_ROWS)
    examples = _sample(replace(unseen, groups=None).labelled(), wanted, random)
    if len(examples) < 2:
        return None
    scoring = Scoring(model.rules, None)
    metric = "r2" if examples.targets.is_number.all() else "log_loss"

    def loss(rows: Dataset) -> float:
        if unseen.groups is not None:  # the model answers without its links, so each row stands alone
            rows = replace(rows, groups=torch.arange(len(rows)))
        if metric == "r2":
            return -scoring.main(model.answer(rows, through_rules, ["assignments"]), rows)
        return scoring.one(metric, model.answer(rows, through_rules, ["probabilities"]), rows)

    usual = loss(examples)
    rounds = min(max(wanted // len(examples), 1), MOST_ROUNDS)
    repeated = examples.take(torch.arange(len(examples)).repeat(rounds))
    order = torch.randperm(len(repeated), generator=random)
    lost = {name: loss(_shuffled(network, repeated, position, order)) - usual for position, name in enumerate(names)}
    return {"metric": metric, "rows": len(examples), "lost": {name: round(value, 5) for name, value in lost.items()}}


def _sample(examples: Dataset, size: int, random: torch.Generator) -> Dataset:
    """From `size` rows to twice as many. Those of a rare value are drawn more readily, and so weigh less."""
    if len(examples) <= size:
        return examples
    _, value, counts = examples.targets.cells()[:, 0].unique(return_inverse=True, return_counts=True)
    chances = (size / len(counts) / counts).clamp(min=size / len(examples), max=1)[value]
    drawn = (torch.rand(len(examples), generator=random) < chances).nonzero()[:, 0]
    return replace(examples, inputs=examples.inputs | {"weight": row_weights(examples) / chances}).take(drawn)


def _shuffled(network: TableNetwork, examples: Dataset, position: int, order: Tensor) -> Dataset:
    """With the feature at `position` of `Features.names` taken from the rows in `order`."""
    raw = examples.tensor("raw").clone()
    if position >= raw.shape[1]:
        text = f"text {position - raw.shape[1]}"
        return replace(examples, inputs=examples.inputs | {text: examples.take(order).inputs[text]})
    raw[:, position] = raw[order, position]
    features = network.features
    columns = {"numbers": features.squashed(raw.numpy()), "categories": features.embedding_rows(raw.numpy())}
    return replace(examples, inputs=examples.inputs | columns | {"raw": raw})
