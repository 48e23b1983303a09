"""MNIST from a folder of the four IDX files, plain or compressed."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from xopen import xopen

Digits = tuple[Tensor, Tensor]


def _read(folder: Path, stem: str, header: int) -> Tensor:
    path = next(folder.glob(f"{stem}*ubyte*"), None)
    if path is None:
        raise SystemExit(f"{folder} has no file named like {stem}-idx?-ubyte.")
    with xopen(path, "rb", threads=0) as stream:
        return torch.from_numpy(np.frombuffer(stream.read(), np.uint8, offset=header).copy())


def load(folder: Path, validate: bool = False) -> tuple[Digits, Digits]:
    """Training and test images [n, 1, 28, 28] in [0, 1], with their labels.

    With `validate`, the last sixth of the training images stands in for the test set.
    """

    def part(name: str) -> Digits:
        images = _read(folder, f"{name}-images", 16).view(-1, 1, 28, 28) / 255
        return images, _read(folder, f"{name}-labels", 8).long()

    images, labels = part("train")
    cut = len(images) * 5 // 6
    if validate:
        return (images[:cut], labels[:cut]), (images[cut:], labels[cut:])
    return (images, labels), part("t10k")
