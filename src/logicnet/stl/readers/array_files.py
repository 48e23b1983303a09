"""Recordings in files of arrays: NumPy, MATLAB and WAV."""

import faulthandler
import io
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from logicnet.errors import InputError, Message, Option, did_you_mean, listing
from logicnet.io.arrays import read_numpy
from logicnet.io.cells import label_text
from logicnet.io.files import PathLike, file_format, open_bytes
from logicnet.stl.evaluation.inputs import check_order
from logicnet.stl.modes import coded
from logicnet.stl.readers.clock import Clock, is_time, unit_of
from logicnet.stl.readers.recording import LABEL_NAMES, MACHINE_NAMES, RATE_NAMES, Recording, SignalRequest, numbered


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
        values = values / np.float32(2 ** (8 * values.itemsize - 1))
    if samples.dtype.kind == "u":
        values = values - 1
    return [Recording(str(path), values, numbered(len(values)), str(path), rate=float(rate))]


def _variables(path: PathLike) -> dict[str, np.ndarray]:
    if file_format(path) != ".mat":
        return read_numpy(path)
    from scipy.io.matlab import loadmat

    load = partial(loadmat, _content(path), struct_as_record=False)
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


def read_arrays(path: PathLike, request: SignalRequest) -> list[Recording]:
    """A .mat, .npz or .npy file: one recording, or a set of them beside a vector of labels."""
    return _ArrayFile(path, request).recordings()


class _ArrayFile:
    """What each variable of a file is for."""

    def __init__(self, path: PathLike, request: SignalRequest) -> None:
        self.path = path
        self.request = request
        self.variables = _variables(path)
        for name in (request.label, request.group, request.time):
            if name and name not in self.variables:
                raise InputError(f'{path}: has no variable "{name}".{did_you_mean(name, self.variables)}')
        self.numeric = {name: value for name, value in self.variables.items() if value.dtype.kind in "biuf"}
        self.label = request.label or next(filter(self._is_label, self.variables), None)
        clocks = [name for name, value in self.numeric.items() if is_time(name) and value.squeeze().ndim == 1]
        self.time = request.time or next(iter(clocks), None)
        roles = (self.label, self.time, request.group)
        self.signals = {name: value for name, value in self.numeric.items() if name not in roles and value.size > 1}
        self.vocabularies = {}
        for name in request.optional:
            if name in self.variables and self.variables[name].dtype.kind in "US":
                self.numeric[name], self.vocabularies[name] = coded(self.variables[name])
        self.wanted = [*request.channels, *(name for name in request.optional if name in self.numeric)]

    def _is_label(self, name: str) -> bool:
        """A vector called y is one if it is as long as some matrix has rows or columns."""
        value = self.variables[name]
        if _plain(name) != "y":
            return _plain(name) in LABEL_NAMES
        sets = [array for array in self.numeric.values() if array.squeeze().ndim > 1]
        return value.squeeze().ndim == 1 and any(value.size in array.shape[: 4 - array.ndim] for array in sets)

    def recordings(self) -> list[Recording]:
        chosen = self._chosen()
        labels = self._texts(self.label)
        groups = self._texts(self.request.group)
        arrays = {name: self.numeric[source] for name, source in chosen.items()}
        values = _stacked(self.path, arrays, len(labels), self.request.rows)
        for variable, texts, what in ((self.label, labels, "labels"), (self.request.group, groups, "groups")):
            if len(texts) not in (0, 1, len(values)):
                raise InputError(f'{self.path}: "{variable}" has {len(texts)} {what}, for {len(values)} signals.')
        rate = self._scalar(RATE_NAMES)
        if rate is not None and not 0 < rate < np.inf:
            raise InputError(f"{self.path}: gives a sampling rate of {rate}, which should be a positive number of Hz.")
        clock = self._clock(values.shape[-1], rate)
        machine = {name: value for name in MACHINE_NAMES if (value := self._scalar([name])) is not None}
        is_named = len(chosen) == values.shape[1] and all(name == source for name, source in chosen.items())
        # A lone array is x0 whatever its name, unless asked for by it: files in one set seldom share a variable name.
        is_named = is_named and (len(chosen) > 1 or set(chosen) <= set(self.wanted))
        found = []
        for index, signal in enumerate(values):
            name = f"{self.path}, signal {index}" if len(values) > 1 else str(self.path)
            recording = Recording(
                name,
                signal,
                channels=tuple(chosen) if is_named else numbered(len(signal)),
                group=groups[index % len(groups)] if groups else name,
                label=labels[index % len(labels)] if labels else None,
                rate=rate or (clock.rate if clock else None),
                times=clock.readings if clock else None,
                clock=clock,
                vocabularies=self.vocabularies,
                machine=machine,
            )
            found.append(recording)
        return found

    def _texts(self, name: str | None) -> list[str]:
        if name is None:
            return []
        return [label_text(value) for value in self.variables[name].ravel()]

    def _scalar(self, names: Sequence[str]) -> float | None:
        for name, value in self.numeric.items():
            if _plain(name) in names and value.size == 1:
                return float(value.item())
        return None

    def _clock(self, length: int, rate: float | None) -> Clock | None:
        if self.time not in self.numeric or self.numeric[self.time].size != length:
            if self.request.time:
                raise InputError(f'{self.path}: "{self.time}" should hold {length} numbers, one for each sample.')
            return None
        readings = self.numeric[self.time].ravel()
        if readings.dtype.kind != "f":
            readings = readings.astype(np.int64)
        check_order(readings, lambda step: f'{self.path}, "{self.time}" at sample {step}')
        clock = Clock(readings, self.request.time_unit or unit_of(self.time, readings[0]))
        if rate and (clock.is_even or clock.unit is None):
            return clock.at_rate(rate)
        return clock

    def _chosen(self) -> dict[str, str]:
        """The variables that hold the signals, by the pattern or name that asked for each."""
        if not self.request.variables:
            missing = [name for name in self.wanted if name not in self.numeric]
            if self.wanted and not missing:
                return {name: name for name in self.wanted}
            if missing and not all(re.fullmatch(r"x\d+", name) for name in self.wanted):
                nearest = did_you_mean(missing[0], self.signals)
                raise InputError(f'{self.path}: has no signal "{missing[0]}". It has {listing(self.signals)}.{nearest}')
        return {pattern: self._match(pattern) for pattern in self.request.variables or ["*"]}

    def _match(self, pattern: str) -> str:
        if pattern in self.numeric:
            return pattern
        matches = [name for name in self.signals if fnmatchcase(name, pattern)]
        if not matches:
            have = listing(self.numeric) or "none"
            raise InputError(f'{self.path}: has no array of numbers "{pattern}". It has {have}.')
        sets = [name for name in matches if self.signals[name].squeeze().ndim > 1]
        if len(sets) == 1 and pattern == "*" and self.wanted:
            # New data may still hold the vector of groups that the training data had beside its signals.
            count = len(self.signals[sets[0]])
            if all(self.signals[name].size == count for name in matches if name not in sets):
                return sets[0]
        if len(matches) > 1:
            advice = ", which may hold * and may be given once for each channel."
            raise InputError(
                f"{self.path}: it is ambiguous which variable holds the signal: {listing(matches)}.",
                hint=Message("Name it with ", Option("variable"), advice),
            )
        return matches[0]


def _plain(name: str) -> str:
    """A variable's name without its struct, in lower case."""
    return name.rpartition(".")[2].lower()


def _stacked(path: PathLike, arrays: dict[str, np.ndarray], label_count: int, rows: bool) -> np.ndarray:
    """The arrays as `[signals, channels, time]`."""
    parts = []
    for name, array in arrays.items():
        if array.ndim > 3:
            raise InputError(f'{path}: "{name}" has shape {array.shape}. Save it as [signals, channels, time].')
        if array.ndim < 2 or (array.ndim == 2 and 1 in array.shape):
            array = array.reshape(1, 1, -1)
        elif array.ndim == 2 and (rows or label_count > 1):
            has_signals_in_columns = label_count == array.shape[1] != array.shape[0]
            array = (array.T if has_signals_in_columns else array)[:, None]
        elif array.ndim == 2:
            has_time_in_rows = array.shape[0] > array.shape[1]
            array = (array.T if has_time_in_rows else array)[None]
        if array.dtype != np.float32:
            array = array.astype(np.float64, copy=False)
        parts.append(array)
    if len({part.shape[::2] for part in parts}) > 1:
        shapes = ", ".join(f'"{name}" is {array.shape}' for name, array in arrays.items())
        raise InputError(f"{path}: channels should have one length; {shapes}.")
    return np.concatenate(parts, 1)
