"""A kernel classifier over the combinations of targets that its training rows had.

An exact kernel would keep the training rows in the saved model. This one is linear in random Fourier features (Rahimi
and Recht, 2007), whose inner products are close to the Gaussian kernel, so it keeps none.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from logicnet.models.dataset import Dataset
from logicnet.models.linear import LinearInputs

LEAST_PROBABILITY = 1e-5  # of a value that no training row had
FARTHEST = 30.0  # from the best logit: past it come denormal numbers, which are slow to multiply
AT_A_TIME = 1_024  # rows, each with thousands of features
ARRAYS = ("frequencies", "coefficients", "bias", "combinations", "is_label")


def kernel_inputs(inputs: LinearInputs, batch: Dataset) -> Tensor:
    """[rows, columns]: the numbers as the network reads them, and a column for each common category."""
    return torch.cat([batch.tensor("numbers"), inputs.levels(batch)], 1)


def random_frequencies(columns: int, count: int, seed: int) -> Tensor:
    """[columns, count], for the kernel exp(-squared distance).

    They are orthogonal within each block of `columns`, which makes the features less noisy (Yu et al., 2016).
    """
    random = torch.Generator().manual_seed(seed)
    block = min(columns, count)
    blocks = torch.linalg.qr(torch.randn(math.ceil(count / block), columns, block, generator=random)).Q
    lengths = torch.randn(columns, count, generator=random).norm(dim=0)
    return torch.cat(list(blocks), 1)[:, :count] * lengths * math.sqrt(2)


def fourier_features(rows: Tensor, frequencies: Tensor) -> Tensor:
    """[rows, 2 * frequencies], each row of length 1.

    >>> near, far = fourier_features(torch.tensor([[0.0, 0.0], [0.6, 0.8]]), random_frequencies(2, 50_000, seed=0))
    >>> round(float(near @ far), 1), round(math.exp(-1), 1)
    (0.4, 0.4)
    """
    angles = rows @ frequencies
    return torch.cat([angles.cos(), angles.sin()], 1).div_(math.sqrt(frequencies.shape[1]))


def marginal_logits(scores: Tensor, combinations: Tensor, is_label: Tensor) -> Tensor:
    """[rows, width], from the logits [rows, combinations] of a choice among `combinations` [combinations, width].

    >>> marginal_logits(torch.zeros(1, 3), torch.tensor([[1.0, 1], [0, 1], [0, 0]]), torch.tensor(True)).sigmoid()
    tensor([[0.3333, 0.6667]])
    """
    shares = (scores - scores.amax(1, keepdim=True)).clamp(min=-FARTHEST).softmax(1)
    true = shares @ combinations + LEAST_PROBABILITY
    false = shares @ (1 - combinations) + LEAST_PROBABILITY
    return true.log() - false.log() * is_label


@dataclass(frozen=True)
class KernelModel:
    """Scores each combination by a weighted sum of a row's Fourier features.

    Attributes:
        inputs: Names the categories that have a column.
        frequencies: [columns, frequencies], as `fourier_features` takes them.
        coefficients: [2 * frequencies, combinations].
        bias: [combinations].
        combinations: [combinations, width]: 1 in the column of each true label and chosen value.
        is_label: [width].
    """

    inputs: LinearInputs
    frequencies: Tensor
    coefficients: Tensor
    bias: Tensor
    combinations: Tensor
    is_label: Tensor

    def __call__(self, batch: Dataset) -> Tensor:
        return marginal_logits(self.scores(batch), self.combinations, self.is_label)

    def scores(self, batch: Dataset) -> Tensor:
        """The logits of the combinations, [rows, combinations]."""
        pieces = kernel_inputs(self.inputs, batch).split(AT_A_TIME)
        sums = [fourier_features(rows, self.frequencies) @ self.coefficients for rows in pieces]
        return torch.cat(sums) + self.bias

    def arrays(self) -> dict[str, np.ndarray]:
        """What is saved."""
        return self.inputs.arrays() | {name: getattr(self, name).contiguous().numpy() for name in ARRAYS}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], numbers: int, width: int) -> "KernelModel":
        """From `arrays`, for so many numeric inputs of the network and logit columns."""
        model = cls(LinearInputs.restored(arrays), *(torch.from_numpy(arrays[name]) for name in ARRAYS))
        count = model.frequencies.shape[-1]
        choices = len(model.bias)
        shapes = [
            (numbers + len(model.inputs.level_rows), count),
            (2 * count, choices),
            (choices,),
            (choices, width),
            (width,),
        ]
        if [arrays[name].shape for name in ARRAYS] != shapes:
            raise ValueError("its kernel model does not match its features and outputs")
        return model
