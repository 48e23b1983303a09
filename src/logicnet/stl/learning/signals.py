"""Sets of multichannel signals as arrays, and classifying them with formulas."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from logicnet.errors import InputError
from logicnet.stl.formula import Formula
from logicnet.tensors.plain import is_tensor


def as_batch(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Signals as one array, in which a shorter one is padded with its last sample.

    Args:
        X: `[n, channels, time]`, `[n, time]`, or a list of signals of any lengths.

    Returns:
        `[n, channels, time]` floats, and `[n]` lengths.
    """
    is_list = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind == "O")
    try:
        arrays = [_floats(item) for item in X] if is_list else [_floats(X)]
    except (TypeError, ValueError) as error:
        raise InputError(f"X should hold numbers, shaped [n, channels, time] ({error}).") from error
    if is_list and arrays:
        values, lengths = _padded(arrays)
    else:
        values = arrays[0] if arrays else np.empty(0)
        if values.ndim not in (2, 3) or not values.size:
            raise InputError(f"X should be [n, channels, time], with at least one sample; got shape {values.shape}.")
        values = values.reshape(len(values), -1, values.shape[-1])
        lengths = np.full(len(values), values.shape[-1])
    if not np.isfinite(values).all():
        signal, channel, step = np.argwhere(~np.isfinite(values))[0]
        found = "NaN" if np.isnan(values[signal, channel, step]) else "infinite"
        raise InputError(
            f"X is {found} in signal {signal}, channel {channel}, at sample {step}.",
            hint="Fill the gap; pass signals of unequal length as a list.",
        )
    return values, lengths


def _floats(values: Any) -> np.ndarray:
    array = np.asarray(values.detach().cpu() if is_tensor(values) else values)
    if array.dtype == np.float32:
        return array
    return array.astype(np.float64, copy=False)


def _padded(signals: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    channels = len(np.atleast_2d(signals[0]))
    for index, signal in enumerate(signals):
        if signal.ndim not in (1, 2) or len(np.atleast_2d(signal)) != channels or not signal.size:
            raise InputError(f"Signal {index} should be [{channels} channels, time]; got shape {signal.shape}.")
    lengths = np.array([signal.shape[-1] for signal in signals])
    values = np.empty((len(signals), channels, lengths.max()))
    for row, signal, length in zip(values, signals, lengths, strict=True):
        row[:, :length] = signal
        row[:, length:] = signal[..., -1:]
    return values, lengths


def class_robustness(
    formulas: Sequence[Formula], channels: Sequence[str], values: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """`[n, classes]`: each formula's exact robustness at time 0, in float64."""
    used = {name for formula in formulas for name in formula.signals} or {channels[0]}
    signals = {name: values[:, i].astype(np.float64) for i, name in enumerate(channels) if name in used}
    ragged = lengths if lengths.min() < values.shape[-1] else None
    return np.stack([formula.robustness(signals, lengths=ragged, steps=1)[:, 0] for formula in formulas], 1)


def needed_length(formulas: Sequence[Formula], lengths: np.ndarray) -> int:
    """The fewest samples on which formulas learned from signals of these lengths mean anything.

    On fewer, an interval would be empty and its term true or false whatever the signal did. Formulas learned from
    signals of unequal length accept any, since the learner took their empty intervals into account.
    """
    if lengths.min() < lengths.max():
        return 1
    starts = [part.interval[0] for formula in formulas for part in formula.walk()]
    return int(max(start for start in starts if isinstance(start, int | float))) + 1
