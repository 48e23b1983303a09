"""Inputs with less correlation and some noise, for a network that should err otherwise than the usual one."""

import torch
from torch import Tensor, nn

POWER = 0.7  # 1 would give every principal axis the same spread, and 0 leave them as they are
FLOOR = 0.03  # of the largest spread, added to each so that an axis with next to none is not blown up
NOISE = 0.9  # in training, in units of the inputs' spread


class NoisyWhitening(nn.Module):
    """Evens out the principal axes of its inputs, and in training adds Gaussian noise.

    Dropout drowns the small differences between columns that move together. Here those keep their say.

    >>> layer = NoisyWhitening(2).eval()
    >>> x = torch.tensor([[1.0, 1.1], [-1.0, -1.1], [1.1, 1.0], [-1.1, -1.0]])
    >>> layer.fit(x)
    >>> bool(layer(x).T.corrcoef()[0, 1] < x.T.corrcoef()[0, 1])
    True
    """

    centre: Tensor
    matrix: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("matrix", torch.eye(features))

    def fit(self, numbers: Tensor) -> None:
        """Take the axes from the training rows [rows, features]."""
        self.centre.copy_(numbers.mean(0))
        centred = numbers - numbers.mean(0)
        variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(numbers))
        spreads = variances.clamp(min=1e-12).sqrt()
        scales = (spreads + FLOOR * spreads.max()) ** -POWER
        scales /= (scales * spreads).square().mean().sqrt().clamp(min=1e-3)
        self.matrix.copy_(axes * scales @ axes.T)

    def forward(self, numbers: Tensor) -> Tensor:
        whitened = (numbers - self.centre) @ self.matrix
        if not self.training:
            return whitened
        return whitened + NOISE * torch.randn_like(whitened)
