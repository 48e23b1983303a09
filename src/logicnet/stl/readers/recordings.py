"""Sensor recordings: what they are in memory, and how the files that hold them are found and read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.files import PathLike, file_format

LABEL_NAMES = ("label", "labels", "class", "target", "fault")
RATE_NAMES = ("sample_rate", "sampling_rate", "rate", "fs")
UNEVEN = 0.05  # a step between time stamps may differ from the usual one by this share
_TIME = re.compile(
    r"(?:t|(?i:time|time_?stamp|date_?time|date|seconds))[\s_(\[]*(?i:(s|sec|seconds|ms|us|µs|ns))?[)\]]?"
)
_SECONDS = {"ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


@dataclass(frozen=True)
class Recording:
    """`values` is `[channels, time]`, and `rate` is in Hz. `name` says where it came from.

    Recordings that share a `group` stay on one side of any split. `split` is the side that their file assigns.
    """

    name: str
    values: np.ndarray
    channels: tuple[str, ...]
    group: str
    label: str | None = None
    rate: float | None = None
    times: Sequence[str] | np.ndarray | None = None
    split: str | None = None
    file: Path | None = None


@dataclass(frozen=True)
class Reading:
    """What to take from a file.

    `channels` are the signals wanted, in order; none means all. `variables` pick arrays in a .mat or .npz file, and
    may hold `*`. `label` and `group` name columns or arrays. With `rows`, a 2-D array holds one signal in each row.
    With `labelled`, a table's recording is cut where its label changes.
    """

    channels: Sequence[str] = ()
    variables: Sequence[str] = ()
    label: str | None = None
    group: str | None = None
    rate: float | None = None
    rows: bool = False
    labelled: bool = True


def read_recordings(path: PathLike, reading: Reading | None = None, listed: bool = False) -> list[Recording]:
    """Read a table, UCR .tsv or .ts, .npz, .npy, .mat or WAV file, or an index table that lists such files.

    Every recording comes back with the same channels, and with finite samples. `listed` marks a file that an index
    named, which may not be an index itself.
    """
    from logicnet.stl.readers import array_files

    reading, extension = reading or Reading(), file_format(path)
    if reading.rate is not None and not 0 < reading.rate < np.inf:
        raise InputError(f"The sampling rate should be a positive number of Hz; got {reading.rate}.")
    ucr = extension == ".tsv" and array_files.is_ucr(path)
    if reading.group and (ucr or extension in (".wav", ".ts")):
        raise InputError(f"{path}: has no column for --group to name. List the files in an index table that has one.")
    if extension in (".npz", ".npy", ".mat"):
        found = array_files.read_arrays(path, reading)
    elif extension == ".wav":
        found = array_files.read_wav(path)
    elif extension == ".ts":
        found = array_files.read_ts(path)
    elif ucr:
        found = array_files.read_ucr(path)
    else:
        from logicnet.stl.readers.tables import read_signal_table

        found = read_signal_table(path, reading, listed)
    if not found:
        raise InputError(f"{path}: holds no signals.")
    return [_checked(recording, reading.channels or found[0].channels, reading.rate) for recording in found]


def _checked(recording: Recording, channels: Sequence[str], rate: float | None) -> Recording:
    name, values, have = recording.name, recording.values, recording.channels
    if have != tuple(channels):
        if missing := [channel for channel in channels if channel not in have]:
            hint = did_you_mean(missing[0], have)
            raise InputError(f'{name}: has no signal "{missing[0]}". It has {listing(have)}.{hint}')
        values = values[[have.index(channel) for channel in channels]]
    if not values.size:
        raise InputError(f"{name}: has no samples.")
    if not np.isfinite(values).all():
        channel, step = np.argwhere(~np.isfinite(values))[0]
        found = "NaN" if np.isnan(values[channel, step]) else "infinite"
        raise InputError(f'{name}: signal "{channels[channel]}" is {found} at sample {step}. Fill or cut the gap.')
    if rate and recording.rate and not same_rate(rate, recording.rate):
        raise InputError(f"{name}: is sampled at {recording.rate:g} Hz, and the rate given is {rate:g} Hz.")
    return replace(recording, values=values, channels=tuple(channels), rate=rate or recording.rate)


def same_rate(first: float, second: float) -> bool:
    """Whether two rates agree as well as rounded time stamps can."""
    return abs(first - second) <= 0.01 * first


def numbered(count: int) -> tuple[str, ...]:
    """Names for channels that have none."""
    return tuple(f"x{i}" for i in range(count))


def mostly_numbers(cells: Sequence[str]) -> bool:
    """Whether a row is data and not a header."""
    return 2 * sum(bool(re.fullmatch(r"[-+]?[.,\d]*\d\.?([eE][-+]?\d+)?|(?i:nan)", c.strip())) for c in cells) > len(
        cells
    )


def is_time(name: str) -> bool:
    """Whether a column or variable of this name holds time stamps."""
    return bool(_TIME.fullmatch(name.strip()))


def rate_of(period: float | None, name: str) -> float | None:
    """Hz, from the step between the numbers under a name: seconds, unless the name gives another unit.

    A bare number under "date" or "timestamp" could count days, seconds or milliseconds, so it gives no rate.
    """
    match = _TIME.fullmatch(name.strip())
    if not period or not match or (not match[1] and re.search("date|stamp", name.lower())):
        return None
    return 1 / (period * _SECONDS.get((match[1] or "s").lower(), 1.0))


def even_period(times: np.ndarray, place: Callable[[int], str]) -> float | None:
    """The step between time stamps, which have to rise evenly. `place` names a stamp for the error."""
    if len(times) < 2:
        return None
    steps = np.diff(times)
    usual = float(np.quantile(steps, 0.5, method="lower"))
    allowed = UNEVEN * usual
    if usual > 0 and (np.abs(steps - usual) > allowed).any():
        # Stamps rounded to a last digit (8 ms, 7 ms, 8 ms at 128 Hz) still lie within half of it from an even grid.
        digit, ideal = (
            10 ** np.floor(np.log10(usual / 4)),
            np.polyval(np.polyfit(np.arange(len(times)), times - times[0], 1), np.arange(len(times))),
        )
        if len(times) > 8 and np.abs(times - times[0] - ideal).max() <= 0.6 * digit:
            allowed = 1.2 * digit
    uneven = ~(np.abs(steps - usual) <= allowed) | (steps <= 0)
    if uneven.any():
        at = int(uneven.argmax())
        raise InputError(
            f"{place(at + 1)}: the time stamps are uneven: this one comes {steps[at]:g} after the last, and the usual "
            f"step is {usual:g}. Resample the signal at a constant rate, in order of time."
        )
    return float(times[-1] - times[0]) / len(steps)
