"""Gradient-boosted trees that give logits. LightGBM grows and walks them, and they are kept in its text format."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.models.boosting_library import load_lightgbm
from logicnet.models.dataset import Dataset

THREADED_CELLS = 2_000_000  # with fewer, more threads only wait for each other


def threads_for(raw: np.ndarray) -> int:
    """How many threads LightGBM should use on these features."""
    if sys.platform == "darwin":  # where torch and LightGBM each bring an OpenMP, and two at work crash
        return 1
    return torch.get_num_threads() if raw.size >= THREADED_CELLS else 1


@dataclass(frozen=True)
class Trees:
    """The mean of some boosted models, each with one tree a round for each logit column.

    Attributes:
        texts: The models, in LightGBM's text format.
        bias: [width]: the logits that the trees add to.
    """

    texts: Sequence[str]
    bias: Tensor

    @cached_property
    def boosters(self) -> list[Any]:
        """The models as `lightgbm.Booster`s."""
        # Told the trees' sizes, LightGBM parses them on every core, and no option of the call holds it to one.
        texts = [re.sub(r"^tree_sizes=.*\n", "", text, count=1, flags=re.MULTILINE) for text in self.texts]
        return [load_lightgbm().Booster(model_str=text) for text in texts]

    def __call__(self, batch: Dataset) -> Tensor:
        raw = batch.tensor("raw").numpy()
        total = np.zeros((len(raw), len(self.bias)))
        for booster in self.boosters:
            total += booster.predict(raw, raw_score=True, num_threads=threads_for(raw)).reshape(total.shape)
        return self.bias + torch.from_numpy(total / len(self.texts)).float()

    def arrays(self) -> dict[str, np.ndarray]:
        """What is saved. The text goes among the weights, whose checksum keeps damage from LightGBM's parser."""
        return {"bias": self.bias.numpy(), "text": np.frombuffer("\0".join(self.texts).encode(), np.uint8)}

    @classmethod
    def restored(cls, arrays: dict[str, np.ndarray], features: int, width: int) -> "Trees":
        """From `arrays`, for so many features and logit columns."""
        trees = cls(arrays["text"].tobytes().decode().split("\0"), torch.from_numpy(arrays["bias"]))
        shapes = {(booster.num_feature(), booster.num_model_per_iteration()) for booster in trees.boosters}
        if shapes != {(features, width)} or trees.bias.shape != (width,):
            raise ValueError("its trees do not match its features and outputs")
        return trees
