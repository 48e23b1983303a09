"""Growing gradient-boosted trees on any `RowLoss`, so through the rules too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.row_losses import RowLoss
from logicnet.automl.splits import Fold
from logicnet.models.boosting_library import load_lightgbm
from logicnet.models.dataset import Dataset
from logicnet.models.trees import Trees, threads_for

MOST_ROUNDS = 3_000
CHECK_EVERY = 5  # rounds
PATIENCE = 2.0  # without a better score, in rounds times the learning rate
NEGLIGIBLE = 2e-4  # of the score gained so far. Exact targets would go on gaining less than that for ever.
FEWEST_SAMPLED = 5  # features, before a tree sees only some of them
FINELY_BINNED = 50  # features. With more, the time is better spent on seeing more of them.
FEWEST_BINS = 15
BAGGED_ROWS = range(100, 15_000)  # each tree sees a sample of so many rows. With more, that only adds noise.
BAGGED_RATE = 0.1  # at most. Longer steps are too few for the samples' noise to average out.
LARGE = 100_000  # rows, from which LightGBM builds its histograms faster by row than by column
# Seconds on one core: see `logicnet.automl.effort`.
PER_ROUND = 1.5e-4  # the gradient's trip through Python
PER_TREE = 4e-5
PER_CELL_AND_LEVEL = 1.1e-9  # building histograms. Sorting a row into its leaf costs as much as six features.
PER_BIN_AND_LEAF = 9e-9  # searching for a split
PER_BIN_AND_EXTRA_LEAF = 4e-9


@dataclass(frozen=True)
class TreeRecipe:
    """How to grow trees. `extra` ones split at random thresholds (Geurts et al., 2006), which smooths them."""

    extra: bool
    leaves: int
    bins: int
    feature_share: float
    learning_rate: float = 0.1
    rounds: int = MOST_ROUNDS

    @classmethod
    def of(cls, rows: int, features: int, extra: bool) -> "TreeRecipe":
        """Trees grow with the rows, and each looks at a smaller share of many features, in fewer bins."""
        leaves = 12 * max(rows / 5_000, 1) ** 0.4
        feature_share = min(math.sqrt(25 / features), 1.0)
        if not extra and features >= FEWEST_SAMPLED:
            feature_share = min(feature_share, 0.7)
        bins = 255 if rows > 3_000 else 63
        bins = max(round(bins * min(FINELY_BINNED / features, 1)), FEWEST_BINS)
        return cls(extra, round(2.5 * leaves if extra else leaves), bins, feature_share)

    def seconds(self, rows: int, values: np.ndarray, width: int) -> float:
        """About what one round takes on one core. `values` has the number of distinct ones in each feature."""
        histograms = rows * (len(values) * self.feature_share + 6) * math.log2(self.leaves) * PER_CELL_AND_LEVEL
        bins = values.clip(max=self.bins).sum() * self.feature_share
        splits = min(self.leaves, rows / 10) * bins * (PER_BIN_AND_EXTRA_LEAF if self.extra else PER_BIN_AND_LEAF)
        return PER_ROUND + width * (PER_TREE + histograms + splits)

    def parameters(self, raw: np.ndarray, seed: int) -> dict[str, Any]:
        """LightGBM's, for the features `raw` [rows, features]."""
        rows = len(raw)
        bags = rows in BAGGED_ROWS and self.learning_rate <= BAGGED_RATE and not self.extra
        return {
            "objective": "custom",
            "metric": "None",
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "max_bin": self.bins,
            "feature_fraction": self.feature_share,
            "extra_trees": self.extra,
            "min_data_in_leaf": int(np.clip(rows // 40, 1, 3 if self.extra else 10)),
            "min_data_in_bin": 1 if rows < 500 else 3,
            "bagging_fraction": 0.8 if bags else 1.0,
            "bagging_freq": 1,
            "lambda_l2": 1.0,
            "cat_smooth": min(20.0, rows / 40),
            "min_data_per_group": int(np.clip(rows // 40, 1, 30)),
            "feature_pre_filter": False,
            "force_row_wise": rows >= LARGE,
            "force_col_wise": rows < LARGE,
            "deterministic": True,
            "seed": seed % 2**31,
            "num_threads": threads_for(raw),
            "verbosity": -1,
        }


@dataclass(frozen=True)
class Boosted:
    """The trees of each fold, the logits of the held-out rows, the rounds that were kept, and those that were grown."""

    trees: Trees
    held_logits: Tensor
    rounds: int
    grown: int


def boost(
    examples: Dataset,
    folds: Sequence[Fold],
    loss_of: Callable[[Dataset], RowLoss],
    bias: Tensor,
    recipe: TreeRecipe,
    seed: int,
    score: Callable[[Tensor], float] | None = None,
    *,
    binned_rows: dict[int, Any] | None = None,
) -> Boosted | None:
    """Grow the folds' trees side by side, and stop them all at one round. None if no feature varies.

    Args:
        examples: All the rows.
        folds: Those that each model trains on, and is scored on.
        loss_of: Makes the loss of some rows.
        bias: [width]: the logits to start from.
        recipe: How to grow.
        seed: For the samples of rows and features.
        score: Scores the logits of every fold's held-out rows, one fold after another. Without it all rounds are kept.
        binned_rows: Keeps the binned features by their number of bins, for later calls on the same rows.
    """
    raw = examples.tensor("raw").numpy()
    parameters = recipe.parameters(raw, seed) | {"num_class": len(bias)}
    if binned_rows is None:
        binned_rows = {}
    if recipe.bins not in binned_rows:
        categorical = list(range(raw.shape[1] - examples.tensor("categories").shape[1], raw.shape[1]))
        unbinned = load_lightgbm().Dataset(raw, categorical_feature=categorical, params=parameters)
        binned_rows[recipe.bins] = unbinned.construct()
    binned = binned_rows[recipe.bins]
    if not any(binned.feature_num_bin(feature) for feature in range(raw.shape[1])):
        return None
    growers = [_Grower(binned, parameters, examples, fold, loss_of, bias) for fold in folds]
    start = score(bias.expand(sum(len(fold.held) for fold in folds), -1)) if score else 0.0
    best = -math.inf
    best_round = recipe.rounds
    held_logits = torch.empty(0, len(bias))
    kept: list[int | None] = [None] * len(growers)
    for grown in range(1, recipe.rounds + 1):
        for grower in growers:
            grower.grow()
        if score is None or (grown % CHECK_EVERY and grown < recipe.rounds):
            continue
        logits = torch.cat([grower.held_logits() for grower in growers])
        value = score(logits)
        if not len(held_logits) or value > best + NEGLIGIBLE * max(best - start, 0):
            best = value
            best_round = grown
            held_logits = logits
            kept = [grower.booster.current_iteration() for grower in growers]  # a round with no split adds no tree
        elif (grown - best_round) * recipe.learning_rate >= PATIENCE:
            break
    texts = [grower.booster.model_to_string(count) for grower, count in zip(growers, kept, strict=True)]
    return Boosted(Trees(texts, bias), held_logits, best_round, grown)


class _Grower:
    """The booster of one fold. LightGBM keeps its scores on both sets of rows up to date."""

    def __init__(
        self,
        binned: Any,
        parameters: dict[str, Any],
        examples: Dataset,
        fold: Fold,
        loss_of: Callable[[Dataset], RowLoss],
        bias: Tensor,
    ) -> None:
        rows = fold.training[examples.targets.count_known()[fold.training] > 0]
        self.loss = loss_of(examples.take(rows))
        self.bias = bias
        self.booster = load_lightgbm().Booster(parameters, binned.subset(rows.tolist()))
        if len(fold.held):
            self.booster.add_valid(binned.subset(fold.held.tolist()), "held")

    def grow(self) -> None:
        """Add a tree for each column."""

        def derivatives(scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            gradient, curvature = self.loss.derivatives(self._logits(scores))
            return gradient.numpy().reshape(scores.shape), curvature.numpy().reshape(scores.shape)

        self.booster.update(fobj=derivatives)

    def held_logits(self) -> Tensor:
        """[held-out rows, width]."""
        found = []

        def keep(scores: np.ndarray, _: object) -> list[Any]:
            found.append(self._logits(scores))
            return []

        self.booster.eval_valid(keep)
        return found[0]

    def _logits(self, scores: np.ndarray) -> Tensor:
        return torch.from_numpy(scores.astype(np.float32)).reshape(-1, len(self.bias)) + self.bias
