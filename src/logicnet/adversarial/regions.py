"""Convex sets of inputs to search in. The first axis of every tensor is the batch."""

from dataclasses import dataclass
from math import inf
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.tensors.inputs import as_tensor


def _beside(value: Any, like: Tensor, what: str) -> Tensor:
    """A number, a value for each feature, or a full tensor, in the shape of `like`."""
    tensor = as_tensor(value, what, like.device).detach().to(like.dtype)
    try:
        return tensor.expand_as(like)
    except RuntimeError:
        raise RuleError(f"{what} has shape {tuple(tensor.shape)}, which does not fit {tuple(like.shape)}.") from None


def _inputs(value: Any, what: str) -> Tensor:
    if not isinstance(value, Tensor) or not value.is_floating_point() or not value.ndim:
        raise RuleError(f"{what} should be a floating-point tensor whose first axis is the batch.")
    return value.detach()


def _length(vectors: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(vectors.reshape(len(vectors), vectors.shape[1:].numel()), dim=1)
    return lengths.view(-1, *[1] * (vectors.ndim - 1)).clamp(min=torch.finfo(vectors.dtype).tiny)


@dataclass(frozen=True, eq=False)
class Box:
    """Every input between `low` and `high`, entry by entry. A feature whose two ends are equal stays fixed."""

    low: Tensor
    high: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", _inputs(self.low, "low"))
        object.__setattr__(self, "high", _beside(self.high, self.low, "high"))
        if not ((self.low <= self.high) & (self.high - self.low).isfinite()).all():
            raise RuleError("A box needs finite ends, with low <= high in every entry.")

    @classmethod
    def around(cls, centre: Tensor, radius: Any, low: Any = -inf, high: Any = inf) -> "Box":
        """The inputs within `radius` of `centre` in every entry, that lie between `low` and `high`."""
        centre = _inputs(centre, "centre")
        reach, least, most = (_beside(v, centre, n) for v, n in ((radius, "radius"), (low, "low"), (high, "high")))
        if ((centre + reach < least) | (centre - reach > most))[reach >= 0].any():
            raise RuleError("centre lies further than radius outside low and high. Are they in the same units?")
        return cls((centre - reach).maximum(least), (centre + reach).minimum(most))

    def sample(self) -> Tensor:
        return self.clip(self.low.lerp(self.high, torch.rand_like(self.low)))

    def clip(self, inputs: Tensor) -> Tensor:
        return inputs.clamp(self.low, self.high)

    def step(self, gradient: Tensor) -> Tensor:
        """The steepest move that is half as wide as the set."""
        return gradient.sign() * (self.high - self.low) / 2


@dataclass(frozen=True, eq=False)
class Ball:
    """Every input within a Euclidean `radius` of its row of `centre`, and between `low` and `high`."""

    centre: Tensor
    radius: float
    low: Any = -inf
    high: Any = inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "centre", _inputs(self.centre, "centre"))
        for name in ("low", "high"):
            object.__setattr__(self, name, _beside(getattr(self, name), self.centre, name))
        if not 0 <= self.radius < inf or not ((self.low <= self.centre) & (self.centre <= self.high)).all():
            raise RuleError("A ball needs a finite radius of 0 or more, and a centre between low and high.")

    def sample(self) -> Tensor:
        direction = torch.randn_like(self.centre)
        return self.clip(self.centre + self.step(direction) * torch.rand_like(_length(direction)))

    def clip(self, inputs: Tensor) -> Tensor:
        offset = inputs - self.centre
        # Clamping moves toward the centre, so it cannot leave the ball.
        return (self.centre + offset * (self.radius / _length(offset)).clamp(max=1)).clamp(self.low, self.high)

    def step(self, gradient: Tensor) -> Tensor:
        largest = gradient.abs().reshape(len(gradient), gradient.shape[1:].numel()).amax(1)
        gradient = gradient / largest.masked_fill(largest == 0, 1).view(-1, *[1] * (gradient.ndim - 1))
        return gradient / _length(gradient) * self.radius
