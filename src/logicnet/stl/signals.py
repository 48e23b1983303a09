"""Sets of multichannel signals as arrays, and classifying them with formulas."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from logicnet.errors import InputError
from logicnet.stl.formula import Formula


def as_batch(X: Any) -> tuple[np.ndarray, np.ndarray]:
    """`[n, channels, time]` floats and each signal's length, from such an array, `[n, time]`, or a list of signals.

    A shorter signal is padded with its last sample.
    """
    try:
        ragged = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind == "O")
        items = [np.atleast_2d(np.asarray(item, np.float64)) for item in X] if ragged else []
        values = np.empty(0) if ragged else np.asarray(X.detach().cpu() if hasattr(X, "detach") else X)
        values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"X should hold numbers, shaped [n, channels, time] ({error}).") from error
    if items:
        for index, item in enumerate(items):
            if item.ndim != 2 or len(item) != len(items[0]) or not item.size or np.ndim(X[index]) == 0:
                raise InputError(f"Signal {index} should be [{len(items[0])} channels, time]; got shape {item.shape}.")
        lengths = np.array([item.shape[1] for item in items])
        values = np.empty((len(items), len(items[0]), lengths.max()))
        for row, item in enumerate(items):
            values[row, :, : item.shape[1]], values[row, :, item.shape[1] :] = item, item[:, -1:]
    elif values.ndim in (2, 3) and values.size:
        values = values.reshape(len(values), -1, values.shape[-1])
        lengths = np.full(len(values), values.shape[-1])
    else:
        raise InputError(f"X should be [n, channels, time], with at least one sample; got shape {values.shape}.")
    if not np.isfinite(values).all():
        signal, channel, step = np.argwhere(~np.isfinite(values))[0]
        found = "NaN" if np.isnan(values[signal, channel, step]) else "infinite"
        raise InputError(
            f"X is {found} in signal {signal}, channel {channel}, at sample {step}. Fill the gap; "
            "pass signals of unequal length as a list."
        )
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
    signals of unequal length accept any, since their lengths vary by nature.
    """
    starts = [part.interval[0] for formula in formulas for part in formula.walk()]
    return 1 if lengths.min() < lengths.max() else int(max(s for s in starts if isinstance(s, int | float))) + 1
