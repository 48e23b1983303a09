"""Checking the tensors that users pass, and bringing them to rows x time x columns."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from logicnet._compat import kernel_may_read
from logicnet.errors import Row, RuleError, did_you_mean, listing
from logicnet.language.layout import Layout
from logicnet.tensors.by_name import joined_assignment, joined_logits, split_assignment, split_logits
from logicnet.tensors.plain import UNKNOWN

_CPU = torch.device("cpu")  # comparing with it is far quicker than asking a device for its type

#: One tensor with a column for each logit, or a tensor for each output by name.
Logits = Tensor | Mapping[str, Tensor]
#: What `as_tensor` reads: a tensor, an array, a DataFrame, nested lists or a number.
TensorLike = Tensor | ArrayLike
#: A value for each output: one tensor, or with row outputs beside sequences a tensor for each output by name.
Assignment = TensorLike | Mapping[str, TensorLike]


class BatchShape:
    """The leading axes of a call, and its mask.

    Attributes:
        grid: The axes of the logits before the columns.
        shape: The batch's axes: `grid` without the time axis of a sequence.
        rows: The number of batch items, which the code below the public functions sees as one flat axis.
        length: The length of the time axis, or 1 without a sequence.
        mask: Boolean [rows, length], or None if every position counts.

    >>> import logicnet as ln
    >>> batch = BatchShape(ln.Rules("label a[*]").layout, (2, 3, 7), torch.device("cpu"))
    >>> batch.rows, batch.length, batch.item(4)
    (6, 7, 'batch item (1, 1)')
    """

    def __init__(
        self, layout: Layout, grid: tuple[int, ...], device: torch.device, mask: TensorLike | None = None
    ) -> None:
        self.layout = layout
        self.grid = grid
        self.device = device
        if layout.sequence:
            self.shape = grid[:-1]
            self.length = grid[-1]
            if layout.mixed and not self.length:
                raise RuleError(
                    "With row outputs beside a sequence, the time axis needs at least one position.",
                    hint="For empty sequences, pass one position and mask it.",
                )
        else:
            self.shape = grid
            self.length = 1
        self.rows = prod(self.shape)
        self.mask = None if mask is None else self._checked_mask(as_tensor(mask, "mask", device))

    def _checked_mask(self, mask: Tensor) -> Tensor:
        if not self.layout.sequence:
            raise RuleError("A mask is for sequences, and these rules declare no [*] output.")
        # Samples add leading axes that the mask does not have.
        if mask.shape != self.grid[-max(mask.ndim, 2) :]:
            raise RuleError(f"mask should have shape {self.grid}, one entry a position; got {tuple(mask.shape)}.")
        if mask.dtype != torch.bool and ((mask != 0) & (mask != 1)).any():
            raise RuleError("mask should hold only True (keep) and False (take out), or 1 and 0.")
        if mask.is_floating_point() and mask.numel() and not mask.any():
            raise RuleError(
                "mask holds floats that are all 0, which takes every position out, though an additive mask means "
                "the opposite by it.",
                hint="Pass a Boolean mask, true for the positions to keep.",
            )
        if mask.shape == (self.rows, self.length) == self.grid:
            return mask.bool()
        return mask.bool().expand(self.grid).reshape(self.rows, self.length)

    @property
    def wide(self) -> torch.dtype:
        """The widest float that the device has."""
        return widest_float(self.device)

    def item(self, row: int) -> str:
        """How a message names a flat row: "batch item 3"."""
        index = tuple(map(int, np.unravel_index(row, self.shape)))
        if not index:
            return "this input"
        return f"batch item {index[0] if len(index) == 1 else index}"

    def row(self, row: int) -> Row:
        """The part of an error that names a flat row."""
        return Row(row, self.item(row))

    def unflattened(self, by_row: Tensor) -> Tensor:
        """Values [rows] in the batch's shape. Where that is the same, autograd is spared a step."""
        return by_row if len(self.shape) == 1 else by_row.reshape(self.shape)

    def kept(self) -> Tensor:
        """The mask, [rows, length], all true where none was given."""
        if self.mask is None:
            return torch.ones(self.rows, self.length, dtype=torch.bool, device=self.device)
        return self.mask

    def without_masked(self, values: Tensor, fill: float = 0) -> Tensor:
        """Values [..., rows, length, columns] with `fill` at the masked positions, which may hold anything."""
        if self.mask is None:
            return values
        return values.masked_fill(~self.mask[..., None], fill)

    def cells(self, size: int) -> Tensor:
        """Which entries of [rows, length, size] are read, where the last axis runs over outputs or logit columns.

        They are those at unmasked positions, but for a row output beside a sequence those at position 0.
        """
        kept = self.kept()[..., None]
        if not self.layout.mixed:
            return kept.expand(-1, -1, size)
        at_start = torch.arange(self.length, device=self.device)[:, None] == 0
        return torch.where(of_the_row(self.layout, size, self.device), at_start, kept)

    def without_unread(self, values: Tensor, fill: float = 0) -> Tensor:
        """Values [..., rows, length, outputs or width] with `fill` outside `cells`."""
        if not self.layout.mixed:
            return self.without_masked(values, fill)
        return values.masked_fill(~self.cells(values.shape[-1]), fill)

    def with_rows_repeated(self, values: Tensor) -> Tensor:
        """Values [rows, length, outputs or width] with each row output at every position, as formulas read it."""
        if not self.layout.mixed:
            return values
        return torch.where(of_the_row(self.layout, values.shape[-1], values.device), values[:, :1], values)

    def packing(self) -> tuple[Tensor, Tensor]:
        """`packing` of this batch's mask."""
        return packing(self.kept())


def of_the_row(layout: Layout, size: int, device: torch.device) -> Tensor:
    """Which outputs, or which logit columns if `size` is their number, have no time axis of their own."""
    flags = np.array([not output.sequence for output in layout.outputs])
    if size != len(flags):
        flags = flags.repeat([output.width for output in layout.outputs])
    return torch.from_numpy(flags).to(device)


def widest_float(device: torch.device) -> torch.dtype:
    """float64, except on Apple's GPUs, which lack it.

    >>> widest_float(torch.device("cpu"))
    torch.float64
    """
    if device != _CPU and device.type == "mps":
        return torch.float32
    return torch.float64


def packing(mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the positions with the unmasked ones first, and which of those places are unmasked.

    >>> packing(torch.tensor([[True, False, True]]))
    (tensor([[0, 2, 1]]), tensor([[ True,  True, False]]))
    """
    alive, order = mask.to(torch.uint8).sort(dim=1, descending=True, stable=True)
    return order, alive.bool()


def unpacked(values: Tensor, order: Tensor, alive: Tensor, fill: float) -> Tensor:
    """Values [..., rows, length, columns] in the order of `packing`, back at the caller's positions.

    >>> unpacked(torch.tensor([[[5], [6], [7]]]), *packing(torch.tensor([[True, False, True]])), -1).flatten()
    tensor([ 5, -1,  6])
    """
    places = order.argsort(1)[..., None].expand_as(values)
    return values.masked_fill(~alive[..., None], fill).gather(-2, places)


def as_tensor(value: object, what: str, device: torch.device | None) -> Tensor:
    """A tensor from a tensor, an array, a list or a number. Python floats keep their precision.

    Args:
        value: What the caller passed.
        what: How an error names the argument.
        device: Where the result goes. None leaves a tensor where it is.

    >>> as_tensor([0.1], "strength", None)
    tensor([0.1000], dtype=torch.float64)
    """
    if isinstance(value, Tensor):
        return value.to(device)
    try:
        tensor = torch.from_numpy(np.array(value, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise RuleError(f"{what} should be a tensor of numbers; got {type(value).__name__}.") from error
    if device is not None and tensor.dtype == torch.float64:
        tensor = tensor.to(widest_float(device))
    return tensor.to(device)


def clone_for_autograd(value: Any) -> Any:
    """Outside inference mode, a copy that autograd can save of a tensor, or a dict of them, that was made inside it."""
    if isinstance(value, dict):
        return {name: clone_for_autograd(item) for name, item in value.items()}
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value


def read_logits(layout: Layout, logits: Logits, what: str = "logits") -> Tensor:
    """One float tensor [..., width], or [..., time, width] for a sequence. `what` names the argument in errors.

    >>> import logicnet as ln
    >>> read_logits(ln.Rules("label a; class c: x, y").layout, {"a": torch.zeros(5), "c": torch.zeros(5, 2)}).shape
    torch.Size([5, 3])
    """
    if not isinstance(logits, Tensor):
        if not isinstance(logits, Mapping):
            raise RuleError(f"{what} should be a tensor, or a dict of them by output; got {type(logits).__name__}.")
        logits = joined_logits(layout, logits, what)
    shape = logits.shape
    if len(shape) <= layout.sequence or shape[-1] != layout.width:
        if layout.mixed:
            raise _not_by_name(layout, what, shape)
        wanted = f"(..., time, {layout.width})" if layout.sequence else f"(..., {layout.width})"
        raise RuleError(
            f"The rules have {layout.width} columns ({listing(layout.columns, 3)}), so {what} should have shape "
            f"{wanted}; got {tuple(shape)}."
        )
    if not logits.is_floating_point():
        raise RuleError(f"{what} should be floating point; got {logits.dtype}.")
    return logits


def _not_by_name(layout: Layout, what: str, shape: Sequence[int]) -> RuleError:
    names = listing([declaration.name for declaration in layout.of_kind("label", "class", "number")])
    return RuleError(
        f"The rules have row outputs beside sequences, so {what} should be a dict with the keys {names}; "
        f"got one tensor of shape {tuple(shape)}."
    )


def shaped_like(logits: Logits, layout: Layout, columns: Tensor) -> Any:
    """The tensor `columns`, or if `logits` is a dict, a dict of the same shapes. The reverse of `read_logits`."""
    if isinstance(logits, Tensor):
        return columns
    return split_logits(layout, columns, logits)


def shaped_as_answer(logits: Logits, layout: Layout, assignment: Tensor) -> Any:
    """An assignment as the caller gets it: by name, if `logits` is a dict with row outputs beside sequences."""
    if layout.mixed and not isinstance(logits, Tensor):
        return split_assignment(layout, assignment)
    return assignment


def tensors_by_name(entries: Mapping[str, TensorLike], what: str, device: torch.device | None) -> dict[str, Tensor]:
    """`as_tensor` for each entry of a dict."""
    return {name: as_tensor(value, f'{what}["{name}"]', device) for name, value in entries.items()}


def in_declared_order(layout: Layout, value: Any, what: str) -> Any:
    """A DataFrame's columns in the order of the outputs, or of the logit columns. Anything else stays as it is.

    Named columns are never read by position, unless there is only one.
    """
    if not hasattr(value, "columns"):
        return value
    present = set(value.columns)
    outputs = [output.name for output in layout.outputs]
    if present.issuperset(outputs):
        return value[outputs[0] if layout.single_class else outputs]
    if present.issuperset(layout.columns):
        return value[layout.columns]
    if len(present) > 1 and any(isinstance(name, str) for name in present):
        missing = next(name for name in outputs if name not in present)
        raise RuleError(
            f'{what} has no column "{missing}".{did_you_mean(missing, map(str, present - set(outputs)))}',
            hint="Name the columns after the outputs, or pass an array to have them read by position.",
        )
    return value


def with_output_axis(
    layout: Layout, value: Assignment, what: str, device: torch.device | None, grid: tuple[int, ...] | None = None
) -> Tensor:
    """An assignment that ends in an axis of outputs, even where a single class drops it. `grid` is the batch's."""
    if layout.mixed and isinstance(value, Mapping):
        return joined_assignment(layout, tensors_by_name(value, what, device), what, grid).to(device)
    tensor = as_tensor(in_declared_order(layout, value, what), what, device)
    received = tensor.shape
    if layout.single_class:
        tensor = tensor.unsqueeze(-1)
    if tensor.ndim <= layout.sequence or tensor.shape[-1] != len(layout.outputs):
        if layout.mixed:
            raise _not_by_name(layout, what, received)
        axes = ["..."]
        if layout.sequence:
            axes.append("time")
        if not layout.single_class:
            axes.append(str(len(layout.outputs)))
        raise RuleError(
            f"{what} should have shape ({', '.join(axes)}), an entry for each output "
            f"({listing([output.name for output in layout.outputs], 3)}); got {tuple(received)}."
        )
    return tensor


def read_assignment(batch: BatchShape, value: Assignment, what: str, samples: bool = False) -> Tensor:
    """A checked assignment: targets, known outputs or an answer.

    Args:
        batch: The batch that it must fit.
        value: Whole numbers [*grid, outputs], or [*grid] for a single class.
        what: How an error names the argument.
        samples: Whether further axes may lead, and axes of one may stretch.

    Returns:
        Integers [..., rows, length, outputs], with UNKNOWN outside the batch's `cells`.

    >>> import logicnet as ln
    >>> read_assignment(ln.Rules("class c: x, y").batch(torch.zeros(2, 2)), [1, -100], "targets").tolist()
    [[[1]], [[-100]]]
    """
    layout = batch.layout
    tensor = with_output_axis(layout, value, what, batch.device, batch.grid)
    full = (*batch.grid, len(layout.outputs))
    lead = tensor.shape[: max(tensor.ndim - len(full), 0)]
    if tensor.shape != full and not (samples and stretches_to(tensor.shape[len(lead) :], full)):
        wanted, received = full, tuple(tensor.shape)
        if layout.single_class:
            wanted, received = wanted[:-1], received[:-1]
        raise RuleError(f"{what} should have shape {wanted} to match the logits; got {received}.")
    flat = (*lead, batch.rows, batch.length, full[-1])
    if tensor.shape != (*lead, *full):
        tensor = tensor.expand(*lead, *full)
    tensor = tensor.reshape(flat)
    if not tensor.is_floating_point():
        tensor = tensor.long()
    tensor = batch.without_unread(tensor, UNKNOWN)
    whole = tensor.long()
    sizes = np.asarray(layout.sizes)
    if kernel_may_read(whole):  # NumPy's operators cost a third of PyTorch's
        in_range = _in_range(whole.numpy(), sizes).all()
    else:
        in_range = _in_range(whole, torch.from_numpy(sizes).to(batch.device)).all()
    if in_range and (whole is tensor or (whole == tensor).all()):
        return whole
    bad = ~_in_range(whole, torch.from_numpy(sizes).to(batch.device)) | (whole != tensor)
    place = tuple(bad.nonzero()[0].tolist())
    output = layout.outputs[place[-1]]
    raise RuleError(
        f'{what} holds {tensor[place].item()} for "{output.name}" in ',
        batch.row(place[-3]),
        f". It should be a whole number from 0 to {output.size - 1}, or {UNKNOWN} for unknown.",
    )


def _in_range(whole: Any, sizes: Any) -> Any:
    """Which entries are a value of their output, or unknown. For tensors and arrays alike."""
    return ((whole >= 0) & (whole < sizes)) | (whole == UNKNOWN)


def stretches_to(shape: Sequence[int], full: Sequence[int]) -> bool:
    """Whether a tensor of this shape broadcasts to `full`.

    >>> stretches_to((1, 3), (5, 2, 3)), stretches_to((2,), (2, 3))
    (True, False)
    """
    pairs = zip(reversed(shape), reversed(full), strict=False)
    return len(shape) <= len(full) and all(size in (1, wanted) for size, wanted in pairs)


def target_mask(layout: Layout, targets: Assignment, mask: TensorLike | None) -> TensorLike | None:
    """`mask`, but a sequence that comes with none loses the positions that have no target, as in transformers.

    >>> import logicnet as ln
    >>> target_mask(ln.Rules("class tag[*]: x, y").layout, [[0, -100, 1]], None)
    tensor([[ True, False,  True]])
    """
    if mask is not None or not layout.sequence:
        return mask
    if names_no_sequence(layout, targets):
        return None
    return known_positions(layout, with_output_axis(layout, targets, "targets", None))


def names_no_sequence(layout: Layout, targets: object) -> bool:
    """Whether `targets` is a dict of row outputs alone, which says nothing of any position."""
    if not (layout.mixed and isinstance(targets, Mapping)):
        return False
    return not any(declaration.sequence and name in targets for name, declaration in layout.declared.items())


def known_positions(layout: Layout, entries: Tensor) -> Tensor:
    """From [..., time, outputs or width], the positions at which something of a sequence is known."""
    known = entries != UNKNOWN
    if layout.mixed:
        known = known & ~of_the_row(layout, entries.shape[-1], entries.device)
    return known.any(-1)
