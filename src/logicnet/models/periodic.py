"""Periodic embeddings of numeric features (Gorishniy et al., 2022)."""

from math import tau

import torch
from torch import Tensor, nn

FIRST_FREQUENCY = 1.5  # the deviation of the random frequencies, in radians for each unit of a scaled feature


class PeriodicEmbedding(nn.Module):
    """Each number, and its cosines at some learned `frequencies`, each with a learned gain.

    The cosines let a small network draw the sharp turns that trees draw, and the gains let it ignore a feature.

    >>> PeriodicEmbedding(features=5, frequencies=2)(torch.zeros(7, 5)).shape
    torch.Size([7, 15])
    """

    rate = 5.0  # times the network's learning rate, since these few numbers have far to go

    def __init__(self, features: int, frequencies: int) -> None:
        super().__init__()
        # Flat, since `parameter_groups` lets only matrices decay.
        self.frequency = nn.Parameter(torch.randn(frequencies * features) * FIRST_FREQUENCY)
        self.phase = nn.Parameter(torch.rand(frequencies * features) * tau)
        self.gain = nn.Parameter(torch.ones(features))

    def forward(self, numbers: Tensor) -> Tensor:
        features = len(self.gain)
        waves = torch.addcmul(self.phase.view(-1, features), numbers[:, None], self.frequency.view(-1, features)).cos()
        return (torch.cat([numbers[:, None], waves], 1) * self.gain).flatten(1)
