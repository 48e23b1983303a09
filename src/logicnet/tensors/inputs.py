"""Checking the tensors that users pass, and bringing them to rows x time x columns."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.errors import Row, RuleError, did_you_mean, listing
from logicnet.language.ast import Declaration
from logicnet.language.layout import Layout

UNKNOWN = -100
_CPU = torch.device("cpu")  # comparing with it is far quicker than asking a device for its type
Logits = Tensor | Mapping[str, Tensor]


class BatchShape:
    """The leading axes of a call. `shape` is the batch's; `grid` adds the time axis of a sequence."""

    __slots__ = ("layout", "grid", "shape", "rows", "length", "device", "mask")

    def __init__(self, layout: Layout, grid: tuple[int, ...], device: torch.device, mask: Any = None) -> None:
        self.layout, self.grid, self.device = layout, grid, device
        self.shape, self.length = (grid[:-1], grid[-1]) if layout.sequence else (grid, 1)
        self.rows = prod(self.shape)
        self.mask: Tensor | None = None if mask is None else self._checked(as_tensor(mask, "mask", device))

    def _checked(self, mask: Tensor) -> Tensor:
        if not self.layout.sequence:
            raise RuleError("A mask is for sequences, and these rules declare no [*] output.")
        # Samples add leading axes that the mask does not have.
        if mask.shape != self.grid[-max(mask.ndim, 2) :]:
            raise RuleError(f"mask should have shape {self.grid}, one entry a position; got {tuple(mask.shape)}.")
        if mask.dtype != torch.bool and ((mask != 0) & (mask != 1)).any():
            raise RuleError("mask should hold only True (keep) and False (take out), or 1 and 0.")
        return mask.bool().expand(self.grid).reshape(self.rows, self.length)

    @property
    def wide(self) -> torch.dtype:
        """The widest float that the device has."""
        return torch.float32 if self.device != _CPU and self.device.type == "mps" else torch.float64

    def item(self, row: int) -> str:
        """How a message names a row: "batch item 3"."""
        index = tuple(map(int, np.unravel_index(row, self.shape)))
        return f"batch item {index[0] if len(index) == 1 else index}" if index else "this input"

    def row(self, row: int) -> Row:
        """The part of an error that names a row."""
        return Row(row, self.item(row))

    def kept(self) -> Tensor:
        """The mask, all true where none was given."""
        if self.mask is None:
            return torch.ones(self.rows, self.length, dtype=torch.bool, device=self.device)
        return self.mask

    def packing(self) -> tuple[Tensor, Tensor]:
        return packing(self.kept())


def packing(mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the positions with the unmasked ones first, and which of those places are unmasked."""
    alive, order = mask.to(torch.uint8).sort(dim=1, descending=True, stable=True)
    return order, alive.bool()


def unpacked(values: Tensor, order: Tensor, alive: Tensor, fill: float) -> Tensor:
    """Values [..., rows, length, columns] in the order of `packing`, back at the caller's positions."""
    return values.masked_fill(~alive[..., None], fill).gather(-2, order.argsort(1)[..., None].expand_as(values))


def as_tensor(value: Any, what: str, device: torch.device | None) -> Tensor:
    """A tensor from a tensor, an array, a list or a number. Python floats keep their precision."""
    if isinstance(value, Tensor):
        return value.to(device)
    try:
        tensor = torch.from_numpy(np.array(value, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise RuleError(f"{what} should be a tensor of numbers; got {type(value).__name__}.") from error
    narrow = device is not None and device.type == "mps" and tensor.dtype == torch.float64
    return (tensor.float() if narrow else tensor).to(device)


def clone_for_autograd(value: Any) -> Any:
    """Outside inference mode, a copy that autograd can save of a tensor, or a dict of them, that was made inside it."""
    if isinstance(value, dict):
        return {name: clone_for_autograd(item) for name, item in value.items()}
    return value.detach().clone() if isinstance(value, Tensor) else value


def read_logits(layout: Layout, logits: Logits, what: str = "logits") -> Tensor:
    """One float tensor [..., width], or [..., time, width] for a sequence."""
    if not isinstance(logits, Tensor):
        if not isinstance(logits, Mapping):
            raise RuleError(f"{what} should be a tensor, or a dict of them by output; got {type(logits).__name__}.")
        logits = _joined(layout, logits, what)
    if logits.ndim <= layout.sequence or logits.shape[-1] != layout.width:
        wanted = f"(..., {'time, ' * layout.sequence}{layout.width})"
        raise RuleError(
            f"The rules have {layout.width} columns ({listing(layout.columns, 3)}), so {what} should have shape "
            f"{wanted}; got {tuple(logits.shape)}."
        )
    if not logits.is_floating_point():
        raise RuleError(f"{what} should be floating point; got {logits.dtype}.")
    return logits


def _axes(declaration: Declaration) -> tuple[int, ...]:
    return declaration.shape + ((len(declaration.values),) if declaration.values else ())


def _joined(layout: Layout, logits: Mapping[str, Tensor], what: str) -> Tensor:
    """Each output comes in its declared shape, or flattened to one last axis."""
    outputs = {declaration.name: declaration for declaration in layout.of_kind("label", "class", "number")}
    for name in logits.keys() - outputs.keys():
        raise RuleError(f'{what} has the key "{name}", which is not an output.{did_you_mean(str(name), outputs)}')
    grids: set[tuple[int, ...]] | None = None
    for name, declaration in outputs.items():
        if not isinstance(logits.get(name), Tensor):
            raise RuleError(f'{what} has no tensor for the output "{name}".')
        shape, axes = tuple(logits[name].shape), _axes(declaration)
        fits = {
            shape[: len(shape) - len(end)] for end in (axes, (prod(axes),)) if shape[len(shape) - len(end) :] == end
        }
        if not (fits if grids is None else grids & fits):
            wanted = ", ".join(map(str, (*(min(grids, key=len) if grids else ["..."]), *axes)))
            raise RuleError(f'{what}["{name}"] should have shape ({wanted}); got {shape}.')
        grids = fits if grids is None else grids & fits
    grid = min(grids or (), key=lambda grid: (len(grid) <= layout.sequence, len(grid)))
    return torch.cat([logits[name].reshape(*grid, prod(_axes(d))) for name, d in outputs.items()], -1)


def shaped_like(logits: Logits, layout: Layout, columns: Tensor) -> Any:
    """`columns`, as a dict of the same shapes if `logits` is a dict."""
    if isinstance(logits, Tensor):
        return columns
    outputs = layout.of_kind("label", "class", "number")
    pieces = columns.split([prod(_axes(declaration)) for declaration in outputs], -1)
    return {d.name: piece.reshape(logits[d.name].shape) for d, piece in zip(outputs, pieces, strict=True)}


def in_order(layout: Layout, value: Any) -> Any:
    """A DataFrame that names every output, or every column, is read by those names and not by position."""
    for names in ([output.name for output in layout.outputs], layout.columns) if hasattr(value, "columns") else ():
        if set(names) <= set(value.columns):
            return value[names[0] if layout.single_class and len(names) == 1 else list(names)]
    return value


def with_output_axis(layout: Layout, value: Any, what: str, device: torch.device | None) -> Tensor:
    """An assignment that ends in an axis of outputs, even where a single class drops it."""
    tensor = as_tensor(in_order(layout, value), what, device)
    tensor = tensor[..., None] if layout.single_class else tensor
    if tensor.ndim <= layout.sequence or tensor.shape[-1] != len(layout.outputs):
        axes = ["...", *["time"] * layout.sequence, *[str(len(layout.outputs))] * (not layout.single_class)]
        raise RuleError(
            f"{what} should have shape ({', '.join(axes)}), an entry for each output "
            f"({listing([output.name for output in layout.outputs], 3)}); got {tuple(np.shape(value))}."
        )
    return tensor


def read_assignment(frame: BatchShape, value: Any, what: str, samples: bool = False) -> Tensor:
    """Integers [..., rows, time, outputs], UNKNOWN under the mask. With `samples`, further axes may lead."""
    layout = frame.layout
    tensor = with_output_axis(layout, value, what, frame.device)
    full = (*frame.grid, len(layout.outputs))
    extra = max(tensor.ndim - len(full), 0)
    ours, theirs = full[::-1], tensor.shape[extra:][::-1]
    if tensor.shape != full and not (samples and all(b in (1, a) for a, b in zip(ours, theirs, strict=False))):
        wanted = full[: len(full) - layout.single_class]
        raise RuleError(f"{what} should have shape {wanted} to match the logits; got {tuple(np.shape(value))}.")
    lead = tensor.shape[:extra]
    tensor = tensor.expand(*lead, *full).reshape(*lead, frame.rows, frame.length, full[-1])
    tensor = tensor if tensor.is_floating_point() else tensor.long()
    tensor = tensor if frame.mask is None else tensor.masked_fill(~frame.mask[..., None], UNKNOWN)
    whole = tensor.long()
    bad = (whole >= torch.from_numpy(np.asarray(layout.sizes)).to(frame.device)) | ((whole < 0) & (whole != UNKNOWN))
    bad = bad if whole is tensor else bad | (whole != tensor)
    if bad.any():
        place = tuple(bad.nonzero()[0].tolist())
        output = layout.outputs[place[-1]]
        raise RuleError(
            f'{what} holds {tensor[place].item()} for "{output.name}" in {frame.item(place[-3])}. '
            f"It should be a whole number from 0 to {output.size - 1}, or {UNKNOWN} for unknown."
        )
    return whole


def target_mask(layout: Layout, targets: Any, mask: Any) -> Any:
    """A sequence that comes with no mask loses the positions that have no target, as in transformers."""
    if mask is not None or not layout.sequence:
        return mask
    return (with_output_axis(layout, targets, "targets", None) != UNKNOWN).any(-1)
