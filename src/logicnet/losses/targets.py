"""The targets of a loss, and the options that `cross_entropy` has for them."""

from collections.abc import Mapping
from math import inf
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.language.layout import Layout
from logicnet.tensors.batch import Batch
from logicnet.tensors.by_name import Shape, joined_targets
from logicnet.tensors.inputs import (
    Assignment,
    Logits,
    TensorLike,
    as_tensor,
    in_declared_order,
    known_positions,
    names_no_sequence,
    read_assignment,
    read_logits,
    target_mask,
    tensors_by_name,
)
from logicnet.tensors.layout_index import on_device
from logicnet.tensors.outputs import read_values
from logicnet.tensors.plain import UNKNOWN
from logicnet.tensors.rule_weights import per_row

REDUCTIONS = ("mean", "token_mean", "sum", "none")


class Masses(NamedTuple):
    """An amount for each value of each output, by column, [rows, length, width].

    Attributes:
        true: For a label being true, or a class having the column's value.
        false: For a label being false. It is zero in the columns of classes.
    """

    true: Tensor
    false: Tensor


class LossTargets(NamedTuple):
    """Checked targets.

    Attributes:
        certain: [rows, length, outputs], with -100 for what is unknown or only has probabilities.
        shares: For soft targets, the probabilities [rows, length, width], which are NaN where unknown.
    """

    certain: Tensor
    shares: Tensor | None = None

    def known(self, batch: Batch) -> Tensor:
        """Which outputs have a target, [rows, length, outputs]."""
        if self.shares is None:
            return self.certain != UNKNOWN
        return ~self.shares[..., on_device(batch.index.first, self.shares)].isnan()

    def masses(
        self, batch: Batch, class_weight: Tensor | None, smoothing: float, possible: Masses | None = None
    ) -> Masses:
        """What the loss charges for each value, per nat of its surprise.

        Args:
            class_weight: [width].
            smoothing: The share of each target that is spread evenly over its output's values.
            possible: If given, only these values are charged for, and smoothing is spread over them alone.
        """
        index = batch.index
        dtype = batch.logits.dtype
        known = index.spread(self.known(batch)).to(dtype)
        is_label = on_device(index.is_label, known)
        if self.shares is None:
            true = index.one_hot(self.certain).to(dtype)
        else:
            true = self.shares.nan_to_num(0.0).to(dtype) * known
        false = (known - true) * is_label
        if possible is None:
            possible = Masses(torch.ones_like(is_label), is_label)
        if smoothing:
            values = index.spread(index.by_output(possible.true.to(dtype) + possible.false))
            even = smoothing * known / values.clamp(min=1)
            true = (1 - smoothing) * true + even
            false = (1 - smoothing) * false + even
        if class_weight is not None:
            true = true * class_weight.to(true)
        return Masses(true * possible.true, false * possible.false)

    def counts(self, batch: Batch, class_weight: Tensor | None) -> Tensor:
        """What each output counts for in a mean, [rows, length, outputs].

        As in PyTorch, that is its class weight only for a class that is given by position, and otherwise one.
        """
        counts = self.known(batch).to(batch.logits.dtype)
        if class_weight is None or self.shares is not None:
            return counts
        first = on_device(batch.index.first, counts)
        is_label = on_device(batch.index.is_label, counts)
        weights = class_weight.to(counts).masked_fill(is_label, 1)
        return counts * weights[first + self.certain.clamp(min=0) * ~is_label[first]]


def check_loss_reduction(reduction: str) -> str:
    """Return `reduction`, or raise `RuleError` unless it is one of REDUCTIONS."""
    if reduction not in REDUCTIONS:
        raise RuleError(f'reduction should be "mean", "token_mean", "sum" or "none"; got {reduction!r}.')
    return reduction


def check_smoothing(label_smoothing: float) -> float:
    """Return it as a float, or raise `RuleError` unless it lies in [0, 1]."""
    if not isinstance(label_smoothing, Real) or not 0 <= float(label_smoothing) <= 1:
        raise RuleError(f"label_smoothing should be a number from 0 to 1; got {label_smoothing!r}.")
    return float(label_smoothing)


def check_class_weight(layout: Layout, class_weight: TensorLike | None) -> Tensor | None:
    """A copy as a float tensor [width], for a module to keep."""
    if class_weight is None:
        return None
    weights = as_tensor(class_weight, "class_weight", None).detach()
    if weights.shape != (layout.width,):
        raise RuleError(
            f"class_weight should have shape ({layout.width},), a weight for each logit column; "
            f"got {tuple(weights.shape)}."
        )
    if not ((weights >= 0) & (weights < inf)).all():
        raise RuleError("class_weight should be finite and not negative.")
    if isinstance(class_weight, Tensor) and weights.is_floating_point():
        return weights.clone()
    return weights.to(torch.get_default_dtype())  # some devices have no float64


def mask_of(layout: Layout, logits: Logits, targets: Assignment, mask: TensorLike | None) -> TensorLike | None:
    """`target_mask`, for targets that may be soft."""
    if mask is not None or not layout.sequence:
        return mask
    if names_no_sequence(layout, targets):
        return None
    grid = tuple(read_logits(layout, logits).shape[:-1]) if layout.mixed else None
    tensor = _as_tensor(layout, targets, None, grid)
    if tensor.is_floating_point() and tensor.shape == read_logits(layout, logits).shape:
        return known_positions(layout, tensor)
    return target_mask(layout, tensor, None)


def read_targets(batch: Batch, targets: Assignment) -> LossTargets:
    """Check an assignment, or soft targets: floats that are shaped like the logits.

    >>> import logicnet as ln
    >>> read_targets(ln.Rules("label a, b").batch(torch.zeros(2)), [1.0, 0.25]).certain.tolist()
    [[[1, -100]]]
    """
    layout = batch.layout
    tensor = _as_tensor(layout, targets, batch.device, batch.grid)
    soft = tensor.is_floating_point() and tensor.shape == batch.logits.shape
    if soft and not layout.of_kind("class"):  # a label's 0 and 1 mean the same in both forms
        soft = tensor.requires_grad or bool(tensor.frac().any())
    if not soft:
        return LossTargets(read_assignment(batch, tensor, "targets"))
    index = batch.index
    shares = batch.without_unread(read_values(batch, tensor, "targets", unknown=True), torch.nan)
    values = shares.detach()
    is_label = on_device(index.is_label[index.first], values)
    ones = index.by_output((values == 1).long())
    others = index.by_output(((values != 1) & (values != 0)).long())
    chosen = index.by_output((values == 1) * on_device(index.value, values))
    is_certain = (others == 0) & ((ones == 1) | is_label)
    return LossTargets(chosen.masked_fill(~is_certain, UNKNOWN), shares)


def _as_tensor(layout: Layout, targets: Assignment, device: torch.device | None, grid: Shape | None) -> Tensor:
    if layout.mixed and isinstance(targets, Mapping):
        return joined_targets(layout, tensors_by_name(targets, "targets", device), "targets", grid).to(device)
    return as_tensor(in_declared_order(layout, targets, "targets"), "targets", device)


def read_row_weight(batch: Batch, row_weight: TensorLike | None) -> Tensor | None:
    """[rows], in the type of the logits."""
    if row_weight is None:
        return None
    return per_row(batch, row_weight, "row_weight")[:, 0].expand(batch.rows).to(batch.logits.dtype)


def share_in_mean(reduction: str, counts: Tensor, known: Tensor, row_weight: Tensor | None) -> Tensor | float:
    """One over what a reduction divides the sum of the rows' losses by. With nothing to count it is one.

    Args:
        counts: From `LossTargets.counts`.
        known: Which of those outputs have a target.
        row_weight: [rows].
    """
    if reduction in ("sum", "none"):
        return 1.0
    by_row = counts.sum((1, 2))
    if reduction == "mean":
        # A row counts for the mean of its targets' weights, which is one where there are no weights or no targets.
        number = known.sum((1, 2))
        by_row = (by_row / number.clamp(min=1)).masked_fill(number == 0, 1)
    total = by_row.sum() if row_weight is None else by_row @ row_weight
    return 1 / total.masked_fill(total == 0, 1)


def weighted(batch: Batch, losses: Tensor, reduction: str, row_weight: Tensor | None) -> Tensor:
    """The losses [rows] times their weights: in the batch's shape for "none", and otherwise their sum."""
    if row_weight is not None:
        losses = losses * row_weight
    return batch.unflattened(losses) if reduction == "none" else losses.sum()
