"""Reading the `y` of `check` and `violations`, which is an assignment or else what `project` returns.

An assignment has an entry for each output. What `project` returns has an entry for each logit column: numbers and
probabilities, here called values. The type and the shape say which was passed. Where they cannot, the one reading
that is valid is taken, and a tensor that is valid in both is refused.
"""

from collections.abc import Mapping
from typing import NamedTuple, cast

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.language.layout import Layout
from logicnet.tensors.by_name import joined_targets
from logicnet.tensors.inputs import (
    Assignment,
    BatchShape,
    Logits,
    TensorLike,
    as_tensor,
    in_declared_order,
    known_positions,
    read_assignment,
    read_logits,
    target_mask,
    tensors_by_name,
    with_output_axis,
)
from logicnet.tensors.layout_index import layout_index_of, on_device
from logicnet.tensors.plain import UNKNOWN


class CheckedOutputs(NamedTuple):
    """What `read_outputs` found.

    Attributes:
        tensor: With `by_column`, values [rows, length, width], NaN where unknown. Otherwise an assignment of integers
            [rows, length, outputs]. A row output beside a sequence is repeated at every position.
        dtype: The type in which the caller passed it, which says how far it may have been rounded.
    """

    batch: BatchShape
    tensor: Tensor
    by_column: bool
    dtype: torch.dtype


def read_outputs(layout: Layout, y: Assignment, mask: TensorLike | None, by_column: bool) -> CheckedOutputs:
    """Check `y`, and bring it to rows x time.

    Args:
        y: An assignment, or values as a tensor or a dict by output.
        mask: For sequences. Without it, the positions at which every output is unknown are masked.
        by_column: Whether the caller needs values, even if `y` is an assignment.

    >>> import logicnet as ln
    >>> layout = ln.Rules("class c: x, y, z").layout
    >>> read_outputs(layout, [2], None, by_column=True).tensor.tolist()
    [[[0.0, 0.0, 1.0]]]
    """
    if layout.mixed and isinstance(y, Mapping):
        y = joined_targets(layout, tensors_by_name(y, "y", None), "y")
    if isinstance(y, Mapping):
        tensor = read_logits(layout, cast(Logits, y), "y")
        holds_values = True
    else:
        tensor = as_tensor(in_declared_order(layout, y, "y"), "y", None)
        holds_values = _holds_values(layout, tensor)
    has_numbers = bool(layout.of_kind("number"))  # for a number, -100 is a value like any other
    if holds_values:
        if mask is None and layout.sequence and not has_numbers:
            mask = known_positions(layout, tensor)
        batch = BatchShape(layout, tuple(tensor.shape[:-1]), tensor.device, mask)
        values = read_values(batch, tensor, "y", unknown=True)
        return CheckedOutputs(batch, batch.with_rows_repeated(values), True, tensor.dtype)
    entries = with_output_axis(layout, tensor, "y", tensor.device)
    if not has_numbers:
        mask = target_mask(layout, tensor, mask)
    batch = BatchShape(layout, tuple(entries.shape[:-1]), tensor.device, mask)
    checked = _assignment_as_values(batch, entries) if by_column else read_assignment(batch, tensor, "y")
    return CheckedOutputs(batch, batch.with_rows_repeated(checked), by_column, tensor.dtype)


def _holds_values(layout: Layout, y: Tensor) -> bool:
    if not y.is_floating_point() or y.ndim <= layout.sequence or y.shape[-1] != layout.width:
        return False
    if layout.single_class:
        return _holds_class_probabilities(layout, y)
    if layout.width > len(layout.outputs):
        return True
    # A label's 0 and 1 mean the same in both forms, and an assignment is the quicker to check.
    return not layout.of_kind("class") and bool((y.frac() != 0).any())


def _holds_class_probabilities(layout: Layout, y: Tensor) -> bool:
    """For floats whose last axis is as long as the one class has values. Its assignments have no such axis."""
    if (y.frac() != 0).any():
        return True
    one_hot = bool(((y == 0) | (y == 1)).all() and (y.sum(-1) == 1).all())
    has_batch_axis = y.ndim > 1 + layout.sequence
    # Probabilities come with a batch axis, and assignments with one axis fewer.
    if has_batch_axis == one_hot:
        return one_hot
    name = layout.outputs[0].name
    raise RuleError(
        f"y holds floats of shape {tuple(y.shape)}, which could be positions among the {layout.width} values of "
        f'"{name}", or its probabilities.',
        hint=f'Pass positions as integers, with y.long(), and probabilities as {{"{name}": y}}.',
    )


def read_values(batch: BatchShape, values: Tensor, what: str, unknown: bool = False) -> Tensor:
    """Checked numbers and probabilities.

    Args:
        values: [*grid, width].
        what: How an error names the argument.
        unknown: Whether a probability may be -100, which becomes NaN.

    Returns:
        [rows, length, width], with zero at masked positions.
    """
    layout = batch.layout
    columns = batch.without_unread(values.reshape(batch.rows, batch.length, layout.width))
    is_probability = ~on_device(layout_index_of(layout).is_number, columns)
    bad = is_probability & ~((columns >= 0) & (columns <= 1))
    if unknown:
        blank = is_probability & (columns == UNKNOWN)
        bad &= ~blank
        columns = columns.masked_fill(blank, torch.nan)
    if bad.any():
        row, position, column = bad.nonzero()[0].tolist()
        ending = f", or {UNKNOWN} for unknown." if unknown else "."
        raise RuleError(
            f'{what} holds {columns[row, position, column].item():g} for "{layout.columns[column]}" in ',
            batch.row(row),
            f". It should be a probability, from 0 to 1{ending}",
        )
    return columns


def _assignment_as_values(batch: BatchShape, entries: Tensor) -> Tensor:
    """An assignment, which may hold numbers, as [rows, length, width]: a class is one-hot, and NaN where unknown."""
    layout = batch.layout
    index = layout_index_of(layout)
    cells = entries.reshape(batch.rows, batch.length, len(layout.outputs)).to(batch.wide)
    cells = batch.without_unread(cells)
    is_number = on_device(index.is_number[index.first], cells)
    discrete = cells.masked_fill(is_number, UNKNOWN).reshape(entries.shape)
    read_assignment(batch, discrete[..., 0] if layout.single_class else discrete, "y")  # for its checks
    columns = index.spread(cells.masked_fill((cells == UNKNOWN) & ~is_number, torch.nan))
    as_it_is = on_device(index.is_label | index.is_number, cells) | columns.isnan()
    return torch.where(as_it_is, columns, (columns == on_device(index.value, cells)).to(columns))
