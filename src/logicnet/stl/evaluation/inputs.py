"""A caller's signals, lengths, mask and times, checked and brought to one shape, type and device."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from logicnet.errors import InputError, RuleError, listing
from logicnet.stl.ast import FormulaTree
from logicnet.stl.evaluation.arrays import Array, as_numpy, library
from logicnet.stl.evaluation.comparisons import Samples, unknown_signal
from logicnet.stl.modes import coded, mode_number
from logicnet.tensors.plain import is_tensor

Restore = Callable[[Array], Array]  # gives a result the caller's library and type


def read_signals(
    formula: FormulaTree,
    signals: Mapping[str, Any],
    parameters: Mapping[str, Any],
    needs_torch: bool,
    period: float | None = None,
) -> tuple[Samples, Restore]:
    """The signals that a formula reads; or any one, for its shape, when it reads none. They may still hold NaN."""
    offered = list(signals.keys()) if hasattr(signals, "keys") else []
    if not offered:
        raise InputError('signals should map each name to its samples, as in {"x": x}.')
    numeric = formula.numeric_names
    for name in numeric:
        if name not in signals and name not in parameters:
            raise unknown_signal(name, offered)
    names = [name for name in (*numeric, *formula.compared_names) if name in signals]
    for name in names:
        if name in parameters:
            raise RuleError(f'"{name}" is both a signal and a parameter. Rename one.')
    values = {}
    vocabularies = {}
    booleans = set()
    for name in names or offered[:1]:
        value = signals[name]
        if not is_tensor(value):
            value = _array(name, value)
            if value.dtype.kind in "OUS":  # objects may be text, or numbers with None for a blank
                value, vocabulary = coded(value)
                if name in numeric:
                    value = _words_as_numbers(name, value, vocabulary)
                else:
                    vocabularies[name] = vocabulary
        if value.dtype == library(value).bool:
            booleans.add(name)
        values[name] = value
    has_tensor = any(map(is_tensor, (*values.values(), *parameters.values())))
    if has_tensor or needs_torch:
        values, restore = _as_tensors(values, has_tensor)
    else:
        values, restore = _as_arrays(values)
    return Samples(_same_shape(values), vocabularies, booleans, period=period, offered=offered), restore


def _array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f'Signal "{name}" has rows of unequal length. Pad them, and pass lengths=.') from error
    if array.dtype.kind not in "biufOUS":
        raise InputError(f'Signal "{name}" should hold real numbers, truths or text; got {array.dtype}.')
    return array


def _words_as_numbers(name: str, codes: np.ndarray, vocabulary: tuple[str, ...]) -> np.ndarray:
    numbers = np.array([*map(mode_number, vocabulary), np.nan])
    others = [word for word, number in zip(vocabulary, numbers, strict=False) if np.isnan(number)]
    if others:
        raise InputError(
            f'Signal "{name}" is used as a number, and holds {listing(others, 3)}.',
            hint="Text can be compared with == and != only.",
        )
    return numbers[np.nan_to_num(codes, nan=len(vocabulary)).astype(int)]


def _floating(array: np.ndarray) -> np.ndarray:
    if array.dtype in (np.float16, np.float32):
        return array
    return array.astype(np.float64, copy=False)


def _as_arrays(values: dict[str, Any]) -> tuple[dict[str, Array], Restore]:
    floats = {name: _floating(value) for name, value in values.items()}
    dtype = np.result_type(*floats.values())
    working = np.promote_types(dtype, np.float32)
    arrays = {name: array.astype(working, copy=False) for name, array in floats.items()}
    return arrays, lambda trace: trace.astype(dtype)


def _as_tensors(values: dict[str, Any], stay_tensors: bool) -> tuple[dict[str, Array], Restore]:
    """Tensors of one type and device, and the way back. Half precision is computed in float32."""
    import torch

    given = [value for value in values.values() if is_tensor(value)]
    tensors = {}
    for name, value in values.items():
        tensors[name] = value if is_tensor(value) else torch.from_numpy(_floating(value).copy())
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in given or tensors.values()))
    if dtype.is_complex:
        raise InputError(f"Signals should hold real numbers; got {dtype}.")
    if not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    working = torch.promote_types(dtype, torch.float32)
    device = given[0].device if given else None

    def restore(trace: Array) -> Array:
        if dtype != working:
            # A value that rounds to zero becomes the smallest of its sign, which is its truth.
            lost = (trace.to(dtype) == 0) * trace.detach().sign() * torch.finfo(dtype).tiny
            trace = (trace + lost).to(dtype)
        return trace if stay_tensors else trace.numpy()

    return {name: tensor.to(device, working) for name, tensor in tensors.items()}, restore


def _same_shape(values: dict[str, Array]) -> dict[str, Array]:
    """Broadcast the leading axes. The time axes have to agree."""
    shapes = {tuple(value.shape) for value in values.values()}
    shape = next(iter(shapes))
    if len(shapes) > 1:
        try:
            shape = np.broadcast_shapes(*shapes)
        except ValueError:
            shape = ()
    if not shape or not shape[-1] or any(other[-1:] != shape[-1:] for other in shapes):
        found = ", ".join(f'"{name}" has shape {tuple(value.shape)}' for name, value in values.items())
        raise InputError(f"Signals should share one shape [..., time], with at least one sample; {found}.")
    if len(shapes) == 1:
        return values
    return {name: library(value).broadcast_to(value, shape) for name, value in values.items()}


def read_present(like: Array, lengths: Any, mask: Any) -> Array:
    """Which samples exist, shaped like the signals; None when all do."""
    if lengths is None and mask is None:
        return None
    if lengths is not None and mask is not None:
        raise InputError("Give lengths or mask, not both.")
    xp = library(like)
    shape = tuple(like.shape)
    if mask is not None:
        return _shaped("mask", mask, like, shape) != 0
    lengths = _shaped("lengths", lengths, like, shape[:-1])
    if ((lengths < 0) | (lengths > shape[-1]) | (lengths % 1 != 0)).any():
        raise InputError(f"lengths should be whole numbers from 0 to {shape[-1]}, the size of the time axis.")
    return xp.arange(shape[-1], device=like.device) < lengths[..., None]


def _shaped(name: str, value: Any, like: Array, wanted: tuple[int, ...]) -> Array:
    given = library(like).asarray(value, device=like.device)
    if tuple(given.shape) != wanted:
        shapes = f"{wanted} for signals of shape {tuple(like.shape)}; got {tuple(given.shape)}"
        raise InputError(f"{name} should have shape {shapes}.")
    return given


def read_times(times: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """Time stamps as numbers that broadcast to `shape`, and the seconds that one of them counts."""
    if is_tensor(times):
        narrow = times.is_floating_point() and times.element_size() <= 4
        stamps = as_numpy(times.float()).astype(np.float32) if narrow else as_numpy(times)
    elif getattr(getattr(times, "dtype", None), "tz", None):  # pandas' times with a zone
        stamps = np.asarray(times, "datetime64[ns]")
    else:
        stamps = np.asarray(times)
    unit = 1.0
    if stamps.dtype.kind in "mM" and stamps.size:
        stamps = (stamps - stamps.flat[0]) / np.timedelta64(1, "ns")
        unit = 1e-9
    if stamps.dtype.kind not in "iuf":
        raise InputError(f"times should be seconds, datetime64 or timedelta64; got {stamps.dtype}.")
    if stamps.shape not in (shape[-1:], shape):
        raise InputError(f"times should have shape {shape[-1:]} or that of the signals, {shape}; got {stamps.shape}.")
    if stamps.dtype.kind == "u":
        stamps = stamps.astype(np.int64)
    return stamps, unit


def check_order(stamps: np.ndarray, place: Callable[[int], str]) -> None:
    """Refuse stamps that are missing or that go back. `place` names a stamp by its position."""
    missing = ~np.isfinite(stamps)
    if missing.any():
        raise InputError(f"{place(int(missing.argmax()))}: the time is missing, or not finite.")
    falls = stamps[1:] < stamps[:-1]
    if falls.any():
        raise InputError(
            f"{place(int(falls.argmax()) + 1)}: the time goes back.",
            hint="Sort the samples by time, or give each run of the clock an id of its own.",
        )


def held(values: np.ndarray) -> np.ndarray:
    """Each NaN replaced by the latest sample before it along the last axis, or else by the first after it."""
    taken = ~np.isnan(values)
    if taken.all():
        return values
    sources = np.maximum.accumulate(np.where(taken, np.arange(values.shape[-1]), 0), -1)
    return np.take_along_axis(values, np.maximum(sources, taken.argmax(-1)[..., None]), -1)
