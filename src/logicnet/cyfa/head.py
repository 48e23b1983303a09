"""The head that every method fits: a normalisation, a calibration matrix and a linear readout."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from logicnet.cyfa.blocks import row_blocks
from logicnet.errors import InputError, Option, listing

Norm = Literal["none", "unit", "layer"]
LAYER_NORM_EPSILON = 1e-5  # PyTorch's, which the gradient method trains with
LEAST_GAIN = 1e-3  # of a mean loss; a smaller one is no reason to change heads


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value of the option `name` that is not among `choices`."""
    if value not in choices:
        raise InputError(f'{name} is "{value}".', hint=f"The choices are {listing(choices)}.")


@dataclass(frozen=True)
class Alignment:
    """Settings of the gradient method, `method="cyfa"`.

    The readout takes a cross-entropy step on every batch. Now and then, the calibration matrix takes a step on the
    alignment loss, which pulls each row towards the class prototypes.

    Args:
        period: Steps between alignments, or "auto" to choose them from the projection-energy curve.
        width: Columns of the calibration matrix.
        metric: "cosine" to the nearest prototype, or "mse" from the prototypes' span.
        temperature: Replaces the nearest prototype by a softmax over the cosines.
        weight: Of the alignment loss. 0 turns it off.
        adaptive: Whether the projection energy sets the size of each alignment step: the lower, the larger.
        schedule: With "joint" the calibration matrix also follows the cross-entropy. With "periodic" it does not.
        warmup: Steps before the first alignment.
        epochs: Passes over the training rows.
        batch_size: Rows in a step.
        calibration_rate: Adam's learning rate for the calibration matrix.
        readout_rate: That for the readout.
        backbone_period: Gives a copy of a torch backbone one step this often. By default it stays frozen.
        backbone_rate: The learning rate of those steps.

    >>> Alignment(period=10, metric="mse").warmup
    20
    """

    period: int | Literal["auto"] = 20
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
    adaptive: bool = False

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, ("cosine", "mse"))
        check_choice("schedule", self.schedule, ("joint", "periodic"))
        if self.period != "auto" and not isinstance(self.period, int | np.integer):
            raise InputError(f'period is {self.period!r}, and must be a whole number or "auto".')
        for name, value in vars(self).items():
            if name == "adaptive" or not isinstance(value, int | float):
                continue
            if name in ("weight", "warmup"):
                if not 0 <= value < np.inf:
                    raise InputError(f"{name} is {value}, and must be 0 or more.")
            elif not 0 < value < np.inf:
                raise InputError(f"{name} is {value}, and must be above 0.")
        if self.temperature is not None and self.metric != "cosine":
            raise InputError("A temperature applies only to ", Option("metric", "cosine"), ".")


def normalise(features: np.ndarray, norm: Norm, centre: np.ndarray) -> None:
    """In place: subtract `centre`, then scale each row by `norm`: "none", "unit" length, or "layer" (LayerNorm)."""
    for rows in row_blocks(*features.shape):
        block = features[rows]
        block -= centre
        if norm == "layer":
            block -= block.mean(1, keepdims=True)
            block /= np.sqrt(np.square(block).mean(1, keepdims=True) + LAYER_NORM_EPSILON)
        elif norm == "unit":
            block /= np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class LinearHead:
    """logits = normalise(features) @ calibration @ readout + bias.

    The shapes are `centre` [d], `calibration` [d, k], `readout` [k, width] and `bias` [width].
    """

    norm: Norm
    centre: np.ndarray
    calibration: np.ndarray
    readout: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Float32 logits [rows, width] of features [rows, d], which are left as they are."""
        if features.shape[1] != len(self.centre):
            raise InputError(f"The model was fitted on {len(self.centre)} features, and got {features.shape[1]}.")
        logits = np.empty((len(features), len(self.bias)), np.float32)
        weights = self.calibration @ self.readout
        for rows in row_blocks(*features.shape):
            block = features[rows].copy()
            normalise(block, self.norm, self.centre)
            logits[rows] = block @ weights + self.bias
        return logits


def clearly_better(losses: np.ndarray, incumbent: np.ndarray) -> bool:
    """Whether the losses of the same rows are lower by more than a standard error.

    Taking the plain minimum would chase noise when the held-out rows are few.
    """
    gain = incumbent - losses
    standard_error = gain.std() / np.sqrt(len(gain))
    return bool(gain.mean() > max(standard_error, LEAST_GAIN))


@dataclass(frozen=True)
class HeadFit:
    """A fitted head, and how it did on rows that it was not fitted to.

    Attributes:
        method: "ridge", "lda" or "cyfa".
        losses: One number for each held-out row. Empty for "cyfa", and after loading.
        accuracy: On those rows, or NaN if there are none.
        energy: The projection energy at each of `energy_at`.
        energy_at: Steps for "cyfa", and penalties for the closed forms.
        kept_at: The step or penalty of `head`.
        aligned_steps: The steps after which the calibration matrix was aligned.
        periods: The periods that "cyfa" was trained with. The last is that of `head`.
        validation: How many of `losses`, at their end, are of validation rows.
    """

    head: LinearHead
    method: str
    losses: np.ndarray
    accuracy: float
    energy: list[float]
    energy_at: list[float]
    kept_at: float
    aligned_steps: list[int] = field(default_factory=list)
    periods: list[int] = field(default_factory=list)
    validation: int = 0
