"""Dicts with a tensor for each output, and the one tensor that stands for such a dict below the public functions.

A row output beside a sequence has no time axis of its own. In the one tensor it lies at position 0, whether or not
that position is masked, and its columns at the later positions are never read.
"""

from collections.abc import Mapping, Sequence
from math import prod

import torch
from torch import Tensor

from logicnet.errors import RuleError, did_you_mean
from logicnet.language.ast import Declaration
from logicnet.language.layout import Layout
from logicnet.tensors.plain import UNKNOWN

Shape = tuple[int, ...]


def _outputs(layout: Layout) -> list[Declaration]:
    return layout.of_kind("label", "class", "number")


def _refuse_strays(layout: Layout, tensors: Mapping[str, Tensor], what: str) -> None:
    names = {declaration.name for declaration in _outputs(layout)}
    for name in tensors:
        if name not in names:
            raise RuleError(f'{what} has the key "{name}", which is not an output.{did_you_mean(str(name), names)}')


def _own_axes(declaration: Declaration) -> Shape:
    """The axes of one output's logits: those of its array, and then a class's values."""
    if declaration.values:
        return (*declaration.shape, len(declaration.values))
    return declaration.shape


def _leading_axes(shape: Shape, own: Shape) -> list[Shape]:
    """What may precede an output's `own` axes in `shape`, given that they may also be flattened to one."""
    found = []  # not a set, since the sizes of a dynamic graph have no hash
    for ending in (own, (prod(own),)):
        split = len(shape) - len(ending)
        if split >= 0 and shape[split:] == ending:
            found.append(shape[:split])
    return found


def _wrong_shape(what: str, name: str, wanted: Sequence[object], shape: Sequence[int]) -> RuleError:
    return RuleError(f'{what}["{name}"] should have shape ({", ".join(map(str, wanted))}); got {tuple(shape)}.')


def joined_logits(layout: Layout, logits: Mapping[str, Tensor], what: str) -> Tensor:
    """Logits by name as one tensor [..., width], or [..., time, width]. `what` names the argument in errors."""
    _refuse_strays(layout, logits, what)
    outputs = _outputs(layout)
    for declaration in outputs:
        if not isinstance(logits.get(declaration.name), Tensor):
            raise RuleError(f'{what} has no tensor for the output "{declaration.name}".')
    grid = _grid_of(layout, logits, what)
    pieces = []
    for declaration in outputs:
        tensor = logits[declaration.name]
        own = _own_axes(declaration)
        if declaration.sequence == layout.sequence:
            pieces.append(tensor.reshape(*grid, prod(own)))
        elif grid[:-1] in _leading_axes(tuple(tensor.shape), own):
            pieces.append(tensor.reshape(*grid[:-1], 1, prod(own)).expand(*grid, -1))
        else:
            raise _wrong_shape(what, declaration.name, (*grid[:-1], *own), tensor.shape)
    return torch.cat(pieces, -1)


def _grid_of(layout: Layout, logits: Mapping[str, Tensor], what: str) -> Shape:
    """The axes before the columns: the batch's, and time for a sequence."""
    grids: list[Shape] = []  # those that suit all outputs so far
    for declaration in _outputs(layout):
        if declaration.sequence != layout.sequence:
            continue
        shape = tuple(logits[declaration.name].shape)
        fitting = _leading_axes(shape, _own_axes(declaration))
        if layout.mixed:
            fitting = [grid for grid in fitting if grid]
        if grids:
            fitting = [grid for grid in fitting if grid in grids]
        if not fitting:
            any_grid = ["...", "time"] if layout.mixed else ["..."]
            leading: Sequence[object] = min(grids, key=len) if grids else any_grid
            raise _wrong_shape(what, declaration.name, (*leading, *_own_axes(declaration)), shape)
        grids = fitting
    # [rows, 1] for a label is `rows` rows, unless that leaves a sequence with no batch axis.
    return min(grids, key=lambda grid: (len(grid) <= layout.sequence, len(grid)))


def split_logits(layout: Layout, columns: Tensor, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The reverse of `joined_logits`, with the shapes of `like`."""
    outputs = _outputs(layout)
    pieces = columns.split([prod(_own_axes(declaration)) for declaration in outputs], -1)
    found = {}
    for declaration, piece in zip(outputs, pieces, strict=True):
        if declaration.sequence != layout.sequence:
            piece = piece[..., 0, :]
        found[declaration.name] = piece.reshape(like[declaration.name].shape)
    return found


def split_assignment(layout: Layout, assignment: Tensor) -> dict[str, Tensor]:
    """An assignment [..., time, outputs] by name. Each has its array's axes last, and a row output has no time axis."""
    outputs = _outputs(layout)
    pieces = assignment.split([prod(declaration.shape) for declaration in outputs], -1)
    found = {}
    for declaration, piece in zip(outputs, pieces, strict=True):
        if not declaration.sequence:
            piece = piece[..., 0, :]
        found[declaration.name] = piece.reshape((*piece.shape[:-1], *declaration.shape)).contiguous()
    return found


def joined_assignment(layout: Layout, entries: Mapping[str, Tensor], what: str, grid: Shape | None = None) -> Tensor:
    """The reverse of `split_assignment`. An output that is left out is unknown.

    Args:
        entries: Values by name.
        what: How an error names the argument.
        grid: The logits' axes before the columns, if there are logits. Further axes may lead, and axes of one stretch.
    """
    return _joined(layout, entries, what, grid, by_column=False)


def joined_targets(layout: Layout, entries: Mapping[str, Tensor], what: str, grid: Shape | None = None) -> Tensor:
    """As `joined_assignment`, unless some output has probabilities. Then all have, [..., time, width]."""
    _refuse_strays(layout, entries, what)
    soft = {name for name, tensor in entries.items() if _holds_probabilities(layout.declared[name], tensor, grid)}
    if not soft:
        return joined_assignment(layout, entries, what, grid)
    columns = dict(entries)
    for name in entries.keys() - soft:
        columns[name] = _as_probabilities(layout.declared[name], entries[name], what)
    return _joined(layout, columns, what, grid, by_column=True)


def _holds_probabilities(declaration: Declaration, tensor: Tensor, grid: Shape | None) -> bool:
    if not tensor.is_floating_point() or declaration.kind == "number":
        return False
    if declaration.kind == "label":
        return tensor.requires_grad or bool(tensor.frac().any())
    own = _own_axes(declaration)
    if grid is not None and tensor.ndim != len(grid) - (not declaration.sequence) + len(own):
        return False
    return tuple(tensor.shape[-len(own) :]) == own


def _as_probabilities(declaration: Declaration, values: Tensor, what: str) -> Tensor:
    if declaration.kind != "class":
        return values
    one_hot = values[..., None] == torch.arange(len(declaration.values), device=values.device)
    unknown = values == UNKNOWN
    bad = ~(one_hot.any(-1) | unknown)
    if bad.any():
        raise RuleError(
            f'{what}["{declaration.name}"] holds {values[bad][0].item()}. It should be a whole number from 0 to '
            f"{len(declaration.values) - 1}, or {UNKNOWN} for unknown."
        )
    return one_hot.long().masked_fill(unknown[..., None], UNKNOWN)


def _joined(layout: Layout, entries: Mapping[str, Tensor], what: str, grid: Shape | None, by_column: bool) -> Tensor:
    _refuse_strays(layout, entries, what)
    if not entries and grid is None:
        raise RuleError(f"{what} is an empty dict. It should have a tensor for each output.")
    own_axes = {one.name: _own_axes(one) if by_column else one.shape for one in _outputs(layout)}
    pieces = {}
    # Sequences come first, so that with no logits they settle the grid.
    for name in sorted(entries, key=lambda name: not layout.declared[name].sequence):
        tensor = entries[name]
        sequence = layout.declared[name].sequence
        own = own_axes[name]
        leading = tuple(tensor.shape[: max(tensor.ndim - len(own), 0)])
        if not sequence:
            leading += (1,)
        if grid is None and leading:
            grid = leading
        if grid is None or tuple(tensor.shape[tensor.ndim - len(own) :]) != own or not _fits(leading, grid):
            wanted: Sequence[object] = ("...", "time") if grid is None else grid
            raise _wrong_shape(what, name, (*(wanted if sequence else wanted[:-1]), *own), tensor.shape)
        pieces[name] = tensor.reshape(*leading, prod(own))
    assert grid is not None
    try:
        full = torch.broadcast_shapes(grid, *(piece.shape[:-1] for piece in pieces.values()))
    except RuntimeError:
        shapes = ", ".join(f'"{name}" {tuple(tensor.shape)}' for name, tensor in entries.items())
        raise RuleError(f"The tensors of {what} should start with the same axes; got {shapes}.") from None
    device = next((piece.device for piece in pieces.values()), None)
    columns = []
    for name, own in own_axes.items():
        piece = pieces[name] if name in pieces else torch.full((prod(own),), UNKNOWN, device=device)
        columns.append(piece.expand(*full, -1))
    return torch.cat(columns, -1)


def _fits(leading: Shape, grid: Shape) -> bool:
    """Whether these axes end as the grid does. An axis of one stretches, and the batch's axes may be left out."""
    return bool(leading) and all(size in (1, full) for size, full in zip(leading[::-1], grid[::-1], strict=False))
