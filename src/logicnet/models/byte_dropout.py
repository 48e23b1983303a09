"""Dropout that draws one random byte for each unit. On a CPU, torch's own takes a third of a small network's step."""

import torch
from torch import Tensor, nn


class ByteDropout(nn.Module):
    """As `nn.Dropout`, with the `share` that is dropped rounded to a multiple of 1/256.

    >>> ByteDropout(0.5)(torch.ones(1000)).unique().tolist()
    [0.0, 2.0]
    """

    def __init__(self, share: float) -> None:
        super().__init__()
        self.lowest_kept = round(256 * share)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.lowest_kept:
            return x
        # One draw over the whole range of int64 gives eight random bytes.
        words = torch.empty(x.numel() // 8 + 1, dtype=torch.int64, device=x.device).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: x.numel()].view(x.shape) >= self.lowest_kept
        return x * kept.to(x.dtype).mul_(256 / (256 - self.lowest_kept))
