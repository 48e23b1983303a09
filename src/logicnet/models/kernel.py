"""A kernel classifier over the combinations of targets that its training rows had."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from logicnet.models.dataset import Dataset
from logicnet.models.linear import LinearInputs

LEAST_PROBABILITY = 1e-5  # of a value that no training row had
FARTHEST = 30.0  # the largest exponent of the kernel: past it come denormal numbers, which are slow to multiply
AT_A_TIME = 1_024  # rows, each with a similarity to every point
ARRAYS = ("points", "sharpness", "coefficients", "bias", "combinations", "is_label")


def kernel_inputs(inputs: LinearInputs, batch: Dataset) -> Tensor:
    """[rows, columns]: the numbers as the network reads them, and a column for each common category."""
    return torch.cat([batch.tensor("numbers"), inputs.levels(batch)], 1)


def similarities(rows: Tensor, points: Tensor, sharpness: Tensor) -> Tensor:
    """[rows, points]: the Gaussian kernel exp(-sharpness * squared distance)."""
    squares = torch.addmm(points.square().sum(1), rows, points.T, alpha=-2).add_(rows.square().sum(1, keepdim=True))
    return squares.mul_(-sharpness).clamp_(-FARTHEST, 0).exp_()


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
    """Scores each combination by a row's similarity to the training rows.

    Attributes:
        inputs: Names the categories that have a column.
        points: [points, columns]: the training rows, as `kernel_inputs` gives them.
        sharpness: As in `similarities`.
        coefficients: [points, combinations].
        bias: [combinations].
        combinations: [combinations, width]: 1 in the column of each true label and chosen value.
        is_label: [width].
    """

    inputs: LinearInputs
    points: Tensor
    sharpness: Tensor
    coefficients: Tensor
    bias: Tensor
    combinations: Tensor
    is_label: Tensor

    def __call__(self, batch: Dataset) -> Tensor:
        return marginal_logits(self.scores(batch), self.combinations, self.is_label)

    def scores(self, batch: Dataset) -> Tensor:
        """The logits of the combinations, [rows, combinations]."""
        pieces = kernel_inputs(self.inputs, batch).split(AT_A_TIME)
        sums = [similarities(rows, self.points, self.sharpness) @ self.coefficients for rows in pieces]
        return torch.cat(sums) + self.bias

    def arrays(self) -> dict[str, np.ndarray]:
        """What is saved."""
        return self.inputs.arrays() | {name: getattr(self, name).contiguous().numpy() for name in ARRAYS}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], numbers: int, width: int) -> "KernelModel":
        """From `arrays`, for so many numeric inputs of the network and logit columns."""
        model = cls(LinearInputs.restored(arrays), *(torch.from_numpy(arrays[name]) for name in ARRAYS))
        points = len(model.points)
        choices = len(model.bias)
        shapes = [
            (points, numbers + len(model.inputs.level_rows)),
            (1,),
            (points, choices),
            (choices,),
            (choices, width),
            (width,),
        ]
        if [arrays[name].shape for name in ARRAYS] != shapes:
            raise ValueError("its kernel model does not match its features and outputs")
        return model
