"""Recordings in the formats made for them: UCR .tsv and .ts, NumPy and MATLAB arrays, and WAV."""

import faulthandler
import io
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import cycle, islice

import numpy as np

from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.arrays import read_numpy
from logicnet.io.cells import label_text
from logicnet.io.files import PathLike, file_format, open_bytes
from logicnet.io.lines import Lines, split_cells
from logicnet.stl.readers.recordings import (
    LABEL_NAMES,
    RATE_NAMES,
    Reading,
    Recording,
    even_period,
    is_time,
    mostly_numbers,
    numbered,
    rate_of,
)


def _lines(path: PathLike) -> Iterator[tuple[str, str]]:
    """The place and the text of each line that is not empty or a comment."""
    for number, line in Lines(path):
        if (text := line.strip()) and text[0] not in "#%":
            yield f"{path}, line {number}", text


def _samples(cells: Sequence[str], place: str) -> np.ndarray:
    try:
        return np.array(cells, np.float64)
    except ValueError as error:
        raise InputError(f"{place}: has a sample that is not a number ({str(error)[:100]}).") from error


def _series(place: str, channels: list[np.ndarray], label: str | None) -> Recording:
    if len({len(channel) for channel in channels}) != 1:
        raise InputError(f"{place}: should hold channels of one length; got {[len(c) for c in channels]} samples.")
    values = np.stack(channels)
    # The archive fills out shorter series with NaN.
    length = np.flatnonzero(~np.isnan(values).all(0)).max(initial=0) + 1
    return Recording(place, values[:, :length], numbered(len(values)), place, label and label_text(label))


def is_ucr(path: PathLike) -> bool:
    """Whether a .tsv opens with a label and samples, where a table would have its header."""
    for _, line in islice(_lines(path), 1):
        label, *cells = split_cells(line, "\t")
        return len(cells) > 1 and mostly_numbers(cells) and label.lower() not in LABEL_NAMES
    return False


def read_ucr(path: PathLike) -> list[Recording]:
    """One series a line: its label, then its samples."""
    rows = ((place, split_cells(line, "\t")) for place, line in _lines(path))
    found = [_series(place, [_samples(cells[1:], place)], cells[0]) for place, cells in rows]
    if len(found) > 8 and len({recording.label for recording in found}) == len(found):
        raise InputError(f"{path}: has no header, and its first column holds no class labels. Add a row of names.")
    return found


def read_ts(path: PathLike) -> list[Recording]:
    """The format of the UEA archive, sktime and aeon: `@` headers, then `channel:channel:label` on each line."""
    lines, header = _lines(path), {}
    for place, line in lines:
        key, *words = line.lower().split()
        if key == "@data":
            break
        if not key.startswith("@"):
            raise InputError(f'{place}: comes before "@data", and is not a header line.')
        header[key] = words[:1] == ["true"]
    if header.get("@timestamps"):
        raise InputError(f"{path}: has a time stamp on each sample, which is not read. Resample it at a constant rate.")
    found: list[Recording] = []
    for place, line in lines:
        parts = line.split(":")
        label = parts.pop() if header.get("@classlabel") or header.get("@targetlabel") else None
        if not parts or label == "" or (found and len(parts) != len(found[0].channels)):
            raise InputError(f"{place}: has lost a channel or its label, or has one too many. Is the file cut short?")
        channels = [_samples(part.replace("?", "nan").split(","), place) for part in parts]
        if header.get("@equallength") and found and len(channels[0]) != found[0].values.shape[1]:
            raise InputError(f"{place}: has {len(channels[0])} samples, though the header says all lengths are equal.")
        found.append(_series(place, channels, label))
    return found


def _content(path: PathLike) -> io.BytesIO:
    with open_bytes(path) as stream:
        return io.BytesIO(stream.read())


def read_wav(path: PathLike) -> list[Recording]:
    """Whole-number samples are scaled to [-1, 1), so that a formula does not depend on the bit depth."""
    from scipy.io import wavfile

    content = _content(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", wavfile.WavFileWarning)
            warnings.filterwarnings("error", "Reached EOF")
            rate, samples = wavfile.read(content)
    except (ValueError, EOFError, struct.error, ZeroDivisionError, UnboundLocalError, wavfile.WavFileWarning) as error:
        raise InputError(f"{path}: is not a readable WAV file ({error}).") from error
    values = np.atleast_2d(samples.T)
    if values.dtype.kind in "iu":
        values = values / np.float32(2 ** (8 * values.itemsize - 1)) - (values.dtype.kind == "u")
    return [Recording(str(path), values, numbered(len(values)), str(path), rate=float(rate))]


def _variables(path: PathLike) -> dict[str, np.ndarray]:
    if file_format(path) != ".mat":
        return read_numpy(path)
    from scipy.io.matlab import loadmat

    content = _content(path)
    load = partial(loadmat, content, struct_as_record=False)
    if _crashes(load):
        raise InputError(f"{path}: is a damaged .mat file. Save it again.")
    try:
        return dict(_fields(load()))
    except NotImplementedError as error:
        raise InputError(f"{path}: is a MATLAB 7.3 file, which is not read. Save it with the option -v7.") from error
    except Exception as error:  # SciPy's parser fails in many ways
        raise InputError(f"{path}: is not a readable .mat file ({error}).") from error


def _crashes(load: Callable[[], object]) -> bool:
    """SciPy trusts a .mat file's type codes, and a wrong one kills the process. So a copy of it goes first."""
    if not hasattr(os, "fork"):
        return False
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the copy needs no other thread
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            warnings.simplefilter("ignore")
            load()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


def _fields(record: dict, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Variables by name; the field of a struct is `struct.field`."""
    for name, value in record.items():
        if name.startswith("_") or not isinstance(value, np.ndarray):
            continue
        if value.dtype.kind != "O":
            yield prefix + name, value
        elif value.size == 1 and hasattr(value.item(), "_fieldnames"):
            yield from _fields(vars(value.item()), f"{prefix}{name}.")
        elif all(isinstance(cell, np.ndarray) and cell.size == 1 for cell in value.flat):  # a cell array of labels
            yield prefix + name, np.array([str(cell.item()) for cell in value.flat])


def read_arrays(path: PathLike, reading: Reading) -> list[Recording]:
    """A .mat, .npz or .npy file: one recording, or a set of them beside a vector of labels."""
    variables = _variables(path)
    plain = {name: name.rpartition(".")[2].lower() for name in variables}
    numeric = {name: value for name, value in variables.items() if value.dtype.kind in "biuf"}
    counts = {size for value in numeric.values() if value.squeeze().ndim > 1 for size in value.shape[: 4 - value.ndim]}
    for name in filter(None, (reading.label, reading.group)):
        if name not in variables:
            raise InputError(f'{path}: has no variable "{name}".{did_you_mean(name, variables)}')
    label_name = reading.label or next(
        (
            name
            for name, value in variables.items()
            if plain[name] in LABEL_NAMES or (plain[name] == "y" and value.squeeze().ndim == 1 and value.size in counts)
        ),
        None,
    )
    time_name = next((name for name in numeric if is_time(name) and numeric[name].squeeze().ndim == 1), None)
    taken = (label_name, time_name, reading.group)
    others = {name: value for name, value in numeric.items() if name not in taken and value.size > 1}
    chosen = _choose(path, numeric, others, reading)
    labels, groups = (
        [*map(label_text, variables[name].ravel())] if name else [] for name in (label_name, reading.group)
    )
    values = _stacked(path, {name: numeric[source] for name, source in chosen.items()}, labels, reading.rows)
    for column, some, what in (label_name, labels, "labels"), (reading.group, groups, "groups"):
        if some and len(some) not in (1, len(values)):
            raise InputError(f'{path}: "{column}" has {len(some)} {what}, for {len(values)} signals.')
    rate = next((float(v.item()) for n, v in numeric.items() if plain[n] in RATE_NAMES and v.size == 1), None)
    if rate is not None and not 0 < rate < np.inf:
        raise InputError(f"{path}: gives a sampling rate of {rate}, which should be a positive number of Hz.")
    times = numeric[time_name].ravel() if time_name and numeric[time_name].size == values.shape[-1] else None
    if time_name and times is not None:
        period = even_period(times.astype(np.float64), lambda at: f'{path}, "{time_name}" at sample {at}')
        rate = rate or rate_of(period, time_name)
    named = len(chosen) == values.shape[1] and all(name == source for name, source in chosen.items())
    # A lone array is x0 whatever its name, unless asked for by it: files in one set seldom share a variable name.
    named = named and (len(chosen) > 1 or set(chosen) <= set(reading.channels))
    channels = tuple(chosen) if named else numbered(values.shape[1])
    names = [f"{path}, signal {i}" for i in range(len(values))] if len(values) > 1 else [str(path)]
    rows = zip(names, values, cycle(groups or names), cycle(labels or [None]), strict=False)
    return [Recording(name, signal, channels, group, label, rate, times) for name, signal, group, label in rows]


def _choose(
    path: PathLike, numeric: dict[str, np.ndarray], others: dict[str, np.ndarray], reading: Reading
) -> dict[str, str]:
    """The variables that hold the signals, by the pattern or name that asked for each."""
    if not reading.variables and reading.channels and set(reading.channels) <= set(numeric):
        return {name: name for name in reading.channels}
    if not reading.variables and not all(re.fullmatch(r"x\d+", name) for name in reading.channels):
        missing = next(name for name in reading.channels if name not in numeric)
        raise InputError(f'{path}: has no signal "{missing}". It has {listing(others)}.{did_you_mean(missing, others)}')
    chosen = {}
    for pattern in reading.variables or ["*"]:
        matches = [pattern] if pattern in numeric else [name for name in others if fnmatchcase(name, pattern)]
        if len(matches) > 1 and pattern == "*" and reading.channels:
            # New data may still hold the vector of groups that the training data had beside its signals.
            sets = [name for name in matches if others[name].squeeze().ndim > 1]
            beside = len(sets) == 1 and all(others[n].size == len(others[sets[0]]) for n in matches if n != sets[0])
            matches = sets if beside else matches
        if len(matches) > 1:
            raise InputError(
                f"{path}: it is ambiguous which variable holds the signal: {listing(matches)}. "
                "Name it with --variable, which may hold * and may be given once for each channel."
            )
        if not matches:
            raise InputError(f'{path}: has no array of numbers "{pattern}". It has {listing(numeric) or "none"}.')
        chosen[pattern] = matches[0]
    return chosen


def _stacked(path: PathLike, arrays: dict[str, np.ndarray], labels: list[str] | None, rows: bool) -> np.ndarray:
    """The arrays as `[signals, channels, time]`."""
    parts, count = [], len(labels or ())
    for name, array in arrays.items():
        if array.ndim > 3:
            raise InputError(f'{path}: "{name}" has shape {array.shape}. Save it as [signals, channels, time].')
        if array.ndim < 2 or (array.ndim == 2 and 1 in array.shape):
            array = array.reshape(1, 1, -1)
        elif array.ndim == 2 and (rows or count > 1):
            array = (array.T if count == array.shape[1] != array.shape[0] else array)[:, None]
        elif array.ndim == 2:
            array = (array.T if array.shape[0] > array.shape[1] else array)[None]
        parts.append(array if array.dtype == np.float32 else array.astype(np.float64, copy=False))
    if len({part.shape[::2] for part in parts}) > 1:
        shapes = ", ".join(f'"{name}" is {array.shape}' for name, array in arrays.items())
        raise InputError(f"{path}: channels should have one length; {shapes}.")
    return np.concatenate(parts, 1)
