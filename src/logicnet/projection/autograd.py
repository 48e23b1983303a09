"""The projection as a differentiable operation, in reverse mode, in forward mode and under `torch.func`.

At a solution, y = x - A'f and A y = b, where A holds the active constraints and f their multipliers. Nearby the same
constraints stay active, so both derivatives are one more projection, onto those equalities. The solver has no
counterpart in PyTorch's operators, so where a kernel may not read a tensor, these functions have PyTorch unwrap it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import direct_apply, kernel_may_read
from logicnet.projection import rows
from logicnet.projection.constraints import PackedConstraints, SolverTolerances


def nearest_points(
    x: Tensor, slopes: Tensor, limits: Tensor, constraints: PackedConstraints, tolerances: SolverTolerances
) -> Tensor:
    """`rows.project` for tensors on any device. The result has the dtype and the device of `x`."""
    inputs = [tensor.cpu().double() for tensor in (x, slopes, limits)]
    if not kernel_may_read(*inputs):
        y, _ = _NearestPoints.apply(*inputs, constraints, tolerances)
    elif torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        y, _ = direct_apply(_NearestPoints)(*inputs, constraints, tolerances)
    else:
        points, _ = rows.project(constraints, _array(inputs[0]), _array(inputs[1]), _array(inputs[2]), tolerances)
        y = torch.from_numpy(points)
    return y.to(x.dtype).to(x.device)  # in this order, since a device may lack float64


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _entries(constraints: PackedConstraints) -> tuple[Tensor, Tensor]:
    """For each slope, its constraint and its position in y."""
    counts = np.diff(constraints.starts).astype(np.int64)
    owners = np.repeat(np.arange(len(counts)), counts)
    positions = constraints.variables[constraints.columns].astype(np.int64)
    return torch.from_numpy(owners), torch.from_numpy(positions)


def _as_more_rows(
    apply: Callable[..., Any], size: int, axes: Sequence[Any], tensors: Sequence[Tensor], *rest: Any
) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
    """A `vmap` rule: fold the mapped axis into the rows. A tensor that has one row for all is repeated."""
    stacked = []
    for tensor, axis in zip(tensors, axes, strict=False):
        stacked.append(tensor[None] if axis is None else tensor.movedim(axis, 0))
    count = stacked[0].shape[1]
    results = apply(*(tensor.expand(size, count, -1).flatten(0, 1) for tensor in stacked), *rest)
    return tuple(result.unflatten(0, (size, count)) for result in results), (0, 0)


class _NearestPoints(torch.autograd.Function):
    """Points and multipliers, from float64 tensors on the CPU."""

    @staticmethod
    def forward(
        x: Tensor, slopes: Tensor, limits: Tensor, constraints: PackedConstraints, tolerances: SolverTolerances
    ) -> tuple[Tensor, Tensor]:
        y, forces = rows.project(constraints, _array(x), _array(slopes), _array(limits), tolerances, with_forces=True)
        return torch.from_numpy(y), torch.from_numpy(forces)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        _, slopes, limits, ctx.constraints, _ = inputs
        y, forces = output
        ctx.limits_shape = limits.shape
        ctx.mark_non_differentiable(forces)
        ctx.set_materialize_grads(False)
        # Only the slopes' gradient reads y, and it gets a copy, so that the caller may change the result in place.
        ctx.save_for_backward(slopes, forces, y.clone() if ctx.needs_input_grad[1] else None)
        ctx.save_for_forward(slopes, forces, y)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad_y is None:
            return None, None, None, None, None
        slopes, forces, y = ctx.saved_tensors
        _, for_slopes, for_limits, _, _ = ctx.needs_input_grad
        no_targets = forces[:, :0]
        slide = direct_apply(_Slide) if kernel_may_read(grad_y, slopes, forces) else _Slide.apply
        grad_x, shares = slide(grad_y, no_targets, slopes, forces, ctx.constraints, for_slopes or for_limits)
        grad_slopes = None
        if for_slopes:
            owners, positions = _entries(ctx.constraints)
            by_row = -(forces[:, owners] * grad_x[:, positions] + shares[:, owners] * y[:, positions])
            grad_slopes = by_row.sum_to_size(slopes.shape)
        grad_limits = shares.sum_to_size(ctx.limits_shape) if for_limits else None
        return grad_x, grad_slopes, grad_limits, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, None]:
        """dy is the nearest vector to dx - dA'f with A dy = db - dA y."""
        slopes, forces, y = ctx.saved_tensors
        d_x, d_slopes, d_limits, _, _ = tangents
        vectors = torch.zeros_like(y) if d_x is None else d_x
        targets = torch.zeros_like(forces) if d_limits is None else d_limits.expand_as(forces)
        if d_slopes is not None:
            owners, positions = _entries(ctx.constraints)
            vectors = vectors.index_add(1, positions, -forces[:, owners] * d_slopes)
            targets = targets.index_add(1, owners, -y[:, positions] * d_slopes)
        d_y, _ = _Slide.apply(vectors, targets, slopes, forces, ctx.constraints, False)
        return d_y, None

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], *inputs: Any) -> Any:
        return _as_more_rows(_NearestPoints.apply, info.batch_size, in_dims, inputs[:3], *inputs[3:])


class _Slide(torch.autograd.Function):
    """`rows.slide`. It is a function of its own so that `jacrev` and `jacfwd` can map over it."""

    @staticmethod
    def forward(
        vectors: Tensor,
        targets: Tensor,
        slopes: Tensor,
        forces: Tensor,
        constraints: PackedConstraints,
        with_shares: bool,
    ) -> tuple[Tensor, Tensor]:
        moved, shares = rows.slide(
            constraints, _array(vectors), _array(targets), _array(slopes), _array(forces), with_shares
        )
        return torch.from_numpy(moved), torch.from_numpy(shares)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError("project can be differentiated only once.")

    jvp = backward

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], *inputs: Any) -> Any:
        return _as_more_rows(_Slide.apply, info.batch_size, in_dims, inputs[:4], *inputs[4:])
