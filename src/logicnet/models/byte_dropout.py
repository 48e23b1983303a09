"""Dropout that draws one random byte for each unit. On a CPU, torch's own takes a third of a small network's step."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """As `nn.Dropout`, with the share rounded to a multiple of 1/256."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.cut = round(256 * share)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.cut:
            return x
        words = torch.empty(x.numel() // 8 + 1, dtype=torch.int64, device=x.device).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: x.numel()].view(x.shape) >= self.cut
        return x * kept.to(x.dtype).mul_(256 / (256 - self.cut))
