"""Convex sets of inputs to search in. The first axis of every tensor is the batch."""

from dataclasses import dataclass
from math import inf
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.tensors.inputs import TensorLike, as_tensor


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, with the axes that let it broadcast against `like`."""
    return values.view(-1, *(1 for _ in like.shape[1:]))


def _expanded(value: TensorLike, like: Tensor, name: str) -> Tensor:
    """A number, a value for each feature, or a full tensor, in the shape of `like`."""
    tensor = as_tensor(value, name, like.device).detach().to(like.dtype)
    try:
        return tensor.expand_as(like)
    except RuntimeError:
        raise RuleError(f"{name} has shape {tuple(tensor.shape)}, which does not fit {tuple(like.shape)}.") from None


def _checked_inputs(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor) or not value.is_floating_point() or not value.ndim:
        raise RuleError(f"{name} should be a floating-point tensor whose first axis is the batch.")
    return value.detach()


def _flat_rows(vectors: Tensor) -> Tensor:
    return vectors.reshape(len(vectors), vectors.shape[1:].numel())  # -1 would be ambiguous in an empty batch


def _lengths(vectors: Tensor) -> Tensor:
    """The Euclidean length of each row, safe to divide by."""
    lengths = torch.linalg.vector_norm(_flat_rows(vectors), dim=1)
    return per_row(lengths, vectors).clamp(min=torch.finfo(vectors.dtype).tiny)


@dataclass(frozen=True, eq=False)
class Box:
    """Every input between `low` and `high`, entry by entry. A feature whose two ends are equal stays fixed.

    Args:
        low: The lower ends, [rows, ...].
        high: The upper ends, of any shape that broadcasts to that.

    >>> Box(torch.zeros(1, 2), torch.ones(2)).clip(torch.tensor([[-3.0, 0.5]]))
    tensor([[0.0000, 0.5000]])
    """

    low: Tensor
    high: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", _checked_inputs(self.low, "low"))
        object.__setattr__(self, "high", _expanded(self.high, self.low, "high"))
        if not ((self.low <= self.high) & (self.high - self.low).isfinite()).all():
            raise RuleError("A box needs finite ends, with low <= high in every entry.")

    @classmethod
    def around(cls, centre: Tensor, radius: TensorLike, low: TensorLike = -inf, high: TensorLike = inf) -> "Box":
        """The inputs within `radius` of `centre` in every entry, that lie between `low` and `high`.

        Args:
            centre: Inputs [rows, ...].
            radius: A number, or a tensor that broadcasts to that shape. So are `low` and `high`.

        >>> Box.around(torch.tensor([[0.9]]), 0.5, high=1).high
        tensor([[1.]])
        """
        centre = _checked_inputs(centre, "centre")
        reach = _expanded(radius, centre, "radius")
        least = _expanded(low, centre, "low")
        most = _expanded(high, centre, "high")
        outside = (centre + reach < least) | (centre - reach > most)
        if outside[reach >= 0].any():
            raise RuleError("centre lies further than radius outside low and high.", hint="Are they in the same units?")
        return cls((centre - reach).maximum(least), (centre + reach).minimum(most))

    def sample(self) -> Tensor:
        """A random input for each row, drawn evenly."""
        return self.clip(self.low.lerp(self.high, torch.rand_like(self.low)))

    def clip(self, inputs: Tensor) -> Tensor:
        """The nearest inputs in the box."""
        return inputs.clamp(self.low, self.high)

    def step(self, gradient: Tensor) -> Tensor:
        """The steepest move that is half as wide as the box."""
        return gradient.sign() * (self.high - self.low) / 2


@dataclass(frozen=True, eq=False)
class Ball:
    """Every input within a Euclidean `radius` of its row of `centre`, and between `low` and `high`.

    Args:
        centre: Inputs [rows, ...].
        radius: One number for all rows.
        low: A number, or a tensor that broadcasts to the shape of `centre`. So is `high`.

    >>> Ball(torch.zeros(1, 2), 1.0).clip(torch.tensor([[3.0, 4.0]]))
    tensor([[0.6000, 0.8000]])
    """

    centre: Tensor
    radius: float
    low: Any = -inf  # as in `Box.around`, and a tensor once the ball is made
    high: Any = inf

    def __post_init__(self) -> None:
        centre = _checked_inputs(self.centre, "centre")
        low = _expanded(self.low, centre, "low")
        high = _expanded(self.high, centre, "high")
        if not 0 <= self.radius < inf or not ((low <= centre) & (centre <= high)).all():
            raise RuleError("A ball needs a finite radius of 0 or more, and a centre between low and high.")
        object.__setattr__(self, "centre", centre)
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)

    def sample(self) -> Tensor:
        """A random input for each row: in any direction, at a distance that is drawn evenly."""
        direction = torch.randn_like(self.centre)
        return self.clip(self.centre + self.step(direction) * torch.rand_like(_lengths(direction)))

    def clip(self, inputs: Tensor) -> Tensor:
        """Inputs drawn in to the ball, and then clamped. Clamping moves toward the centre, so it cannot leave it."""
        offset = inputs - self.centre
        shrink = (self.radius / _lengths(offset)).clamp(max=1)
        return (self.centre + offset * shrink).clamp(self.low, self.high)

    def step(self, gradient: Tensor) -> Tensor:
        """The steepest move that is as long as the radius."""
        # Dividing by the largest entry first keeps the squares of a tiny or a huge gradient in range.
        largest = _flat_rows(gradient.abs()).amax(1)
        gradient = gradient / per_row(largest.masked_fill(largest == 0, 1), gradient)
        return gradient / _lengths(gradient) * self.radius
