"""A linear model on a table's numbers and commonest categories."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from logicnet.models.dataset import Dataset

MOST_LEVELS = 256  # over all the categorical columns
TAIL = 0.002  # the share of a column at each end that counts as outliers


@dataclass(frozen=True)
class LinearInputs:
    """How rows become the columns of a linear model.

    Attributes:
        low, high: [numeric features]: the bounds that they are clipped to, so that one wild value cannot decide.
        gaps: The numeric features that get a column which says that they are missing.
        level_columns, level_rows: For each level with a column of its own, its categorical feature and its value in
            the input "categories".
    """

    low: Tensor
    high: Tensor
    gaps: Tensor
    level_columns: Tensor
    level_rows: Tensor

    @classmethod
    def of(cls, examples: Dataset) -> "LinearInputs":
        """For some training rows. A number may go past their range by half of it, which keeps a straight line whole."""
        categories = examples.tensor("categories")
        raw = examples.tensor("raw")
        numbers = raw[:, : raw.shape[1] - categories.shape[1]]
        low, high = torch.from_numpy(np.quantile(numbers.nan_to_num().numpy(), [TAIL, 1 - TAIL], axis=0)).float()
        margin = ((high - low) / 2).clamp(min=2)
        rows, places, counts = np.unique(categories.numpy(), return_index=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
        columns = places[common] % max(categories.shape[1], 1)
        gaps = numbers.isnan().any(0).nonzero()[:, 0]
        return cls(low - margin, high + margin, gaps, torch.from_numpy(columns), torch.from_numpy(rows[common]))

    def __call__(self, batch: Dataset) -> Tensor:
        """[rows, columns], of which the last is 1."""
        numbers = batch.tensor("raw")[:, : len(self.low)]
        clipped = numbers.nan_to_num().clamp(self.low, self.high)
        return torch.cat([clipped, numbers[:, self.gaps].isnan(), self.levels(batch), torch.ones(len(batch), 1)], 1)

    def levels(self, batch: Dataset) -> Tensor:
        """[rows, levels]: whether each row has each of the levels with a column."""
        return batch.tensor("categories")[:, self.level_columns] == self.level_rows

    def arrays(self) -> dict[str, np.ndarray]:
        """What is saved."""
        return {name: tensor.numpy() for name, tensor in vars(self).items()}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray]) -> "LinearInputs":
        """From `arrays`."""
        return cls(*(torch.from_numpy(arrays[field.name]) for field in fields(cls)))


@dataclass(frozen=True)
class LinearModel:
    """Logits that are `inputs` times `weight` [columns, width]."""

    inputs: LinearInputs
    weight: Tensor

    def __call__(self, batch: Dataset) -> Tensor:
        return self.inputs(batch) @ self.weight

    def arrays(self) -> dict[str, np.ndarray]:
        """What is saved."""
        return self.inputs.arrays() | {"weight": self.weight.numpy()}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], numbers: int, width: int) -> "LinearModel":
        """From `arrays`, for so many numeric features and logit columns."""
        inputs = LinearInputs.restored(arrays)
        columns = numbers + len(inputs.gaps) + len(inputs.level_rows) + 1
        if len(inputs.low) != numbers or arrays["weight"].shape != (columns, width):
            raise ValueError("its linear model does not match its features and outputs")
        return cls(inputs, torch.from_numpy(arrays["weight"]))
