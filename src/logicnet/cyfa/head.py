"""The head that every method fits: a normalisation, a calibration matrix and a linear readout."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from logicnet.errors import InputError, listing

BLOCK_CELLS = 2**22  # numbers that a temporary array holds at a time


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows small enough that a copy of one costs little memory."""
    step = max(BLOCK_CELLS // max(width, 1), 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


_thread_pools = cache(ThreadpoolController)


def one_thread_if(small: bool) -> AbstractContextManager:
    """Keep BLAS to one thread. Small decompositions gain nothing from more, and on a busy machine slow down 40-fold."""
    return _thread_pools().limit(limits=1, user_api="blas") if small else nullcontext()


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f'{name} is "{value}". The choices are {listing(choices)}.')


@dataclass(frozen=True)
class Alignment:
    """Settings of the gradient method, `method="cyfa"`. The defaults are those of the original description.

    The readout takes a cross-entropy step on every batch. After `warmup` steps, and then every `period` steps, the
    calibration matrix takes a step on the alignment loss. With `schedule="periodic"` nothing else moves it; with
    `"joint"` it also follows the cross-entropy. `backbone_period` gives a copy of the backbone one step that often.
    """

    period: int = 20
    width: int = 64
    metric: str = "cosine"
    temperature: float | None = None
    weight: float = 0.5
    schedule: str = "joint"
    warmup: int = 20
    epochs: int = 200
    batch_size: int = 256
    calibration_rate: float = 1e-3
    readout_rate: float = 5e-3
    backbone_period: int | None = None
    backbone_rate: float = 1e-3

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("cosine", "mse"))
        check_choice("schedule", self.schedule, ("joint", "periodic"))
        for name, value in vars(self).items():
            may_be_zero = name in ("weight", "warmup")
            if isinstance(value, int | float) and not (0 < value < np.inf or (may_be_zero and value == 0)):
                raise InputError(f"{name} is {value}, and must be {'0 or more' if may_be_zero else 'above 0'}.")
        if self.temperature is not None and self.metric != "cosine":
            raise InputError('A temperature applies only to metric="cosine".')


def normalise(features: np.ndarray, norm: str, centre: np.ndarray) -> None:
    """In place: subtract `centre`, then scale each row by `norm`: "none", "unit" length, or "layer" (LayerNorm)."""
    for rows in blocks(*features.shape):
        block = features[rows]
        block -= centre
        if norm == "layer":
            block -= block.mean(1, keepdims=True)
            block /= np.sqrt(np.square(block).mean(1, keepdims=True) + 1e-5)
        elif norm == "unit":
            block /= np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class Head:
    """logits = normalise(features) @ calibration @ readout + bias, with shapes [d, k], [k, width] and [width]."""

    norm: str
    centre: np.ndarray
    calibration: np.ndarray
    readout: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        if features.shape[1] != len(self.centre):
            raise InputError(f"The model was fitted on {len(self.centre)} features, and got {features.shape[1]}.")
        logits = np.empty((len(features), len(self.bias)), np.float32)
        weights = self.calibration @ self.readout
        for rows in blocks(*features.shape):
            block = features[rows].copy()
            normalise(block, self.norm, self.centre)
            logits[rows] = block @ weights + self.bias
        return logits


def clearly_better(losses: np.ndarray, incumbent: np.ndarray) -> bool:
    """Whether the losses of the same rows are lower by more than a standard error.

    Taking the plain minimum would chase noise when the held-out rows are few.
    """
    gain = incumbent - losses
    return bool(gain.mean() > max(gain.std() / np.sqrt(len(gain)), 1e-3))


@dataclass(frozen=True)
class Fit:
    """A fitted head, and how it did on rows that it was not fitted to. `losses` has one number for each of them.

    `energy[i]` is the projection energy at `energy_at[i]`: a step for "cyfa", a penalty for the closed forms.
    `kept_at` is the step or penalty of `head`.
    """

    head: Head
    method: str
    losses: np.ndarray
    accuracy: float
    energy: list[float]
    energy_at: list[float]
    kept_at: float
    aligned_steps: list[int] = field(default_factory=list)
