"""Reading recordings from a file of any format, or from an index table that lists such files."""

from dataclasses import replace

import numpy as np

from logicnet.errors import InputError, Option, did_you_mean, listing
from logicnet.io.files import PathLike, file_format, read_like
from logicnet.stl.readers.archive import is_ucr, read_ts, read_ucr
from logicnet.stl.readers.array_files import read_arrays, read_wav
from logicnet.stl.readers.recording import Recording, SignalRequest, refuse_empty_signals, same_rate


def read_recordings(path: PathLike, request: SignalRequest | None = None) -> list[Recording]:
    """Read a table, UCR .tsv or .ts, .npz, .npy, .mat or WAV file, or an index table that lists such files.

    Returns:
        Recordings with the channels that were asked for, or else all with those of the first.
    """
    request = request or SignalRequest()
    if request.rate is not None and not 0 < request.rate < np.inf:
        raise InputError(f"The sampling rate should be a positive number of Hz; got {request.rate}.")
    found = _read_file(path, request, may_be_index=True)
    if not request.channels and not request.optional:
        request = replace(request, channels=found[0].channels)
    return [_with_machine(_with_channels(recording, request), request) for recording in found]


def _read_file(path: PathLike, request: SignalRequest, may_be_index: bool) -> list[Recording]:
    extension = file_format(path)
    ucr = extension == ".tsv" and is_ucr(path)
    if request.group and (ucr or extension in (".wav", ".ts")):
        raise InputError(
            f"{path}: has no column for ",
            Option("group"),
            " to name.",
            hint="List the files in an index table that has one.",
        )
    if extension in (".npz", ".npy", ".mat"):
        found = read_arrays(path, request)
    elif extension == ".wav":
        found = read_wav(path)
    elif extension == ".ts":
        found = read_ts(path, request.time_unit)
    elif ucr:
        found = read_ucr(path)
    else:
        found = _read_table(path, request, may_be_index)
    if not found:
        raise InputError(f"{path}: holds no signals.")
    return [_with_rate(recording, request.rate) for recording in found]


def _read_table(path: PathLike, request: SignalRequest, may_be_index: bool) -> list[Recording]:
    from logicnet.stl.readers.tables import SignalTable  # pandas takes a while to load

    table = SignalTable(path, request)
    if not table.is_index():
        return table.recordings()
    if not may_be_index:
        raise InputError(f"{path}: is an index of files, and so cannot be listed in another.")
    found = []
    for entry in table.index_entries():
        inner = replace(request, label=None, group=None, rate=entry.rate or request.rate, rows=False)
        for recording in _read_file(read_like(entry.file, path), inner, may_be_index=False):
            # What the index says counts for more than a value that was saved beside the samples.
            machine = {**recording.machine, **entry.machine}
            found.append(replace(recording, file=entry.file, machine=machine, **entry.about))
    return found


def _with_rate(recording: Recording, rate: float | None) -> Recording:
    if rate is None:
        return recording
    clock = recording.clock
    if recording.rate and not same_rate(rate, recording.rate) and (clock is None or clock.is_even):
        raise InputError(f"{recording.name}: is sampled at {recording.rate:g} Hz, and the rate given is {rate:g} Hz.")
    if clock is not None and clock.unit is None:
        clock = clock.at_rate(rate)
    return replace(recording, rate=rate, clock=clock)


def _with_channels(recording: Recording, request: SignalRequest) -> Recording:
    have = recording.channels
    missing = [channel for channel in request.channels if channel not in have]
    if missing:
        nearest = did_you_mean(missing[0], have)
        raise InputError(f'{recording.name}: has no signal "{missing[0]}". It has {listing(have)}.{nearest}')
    wanted = (*request.channels, *(name for name in request.optional if name in have))
    if wanted != have:
        values = recording.values[[have.index(channel) for channel in wanted]]
        recording = replace(recording, values=values, channels=wanted, offered=recording.offered or have)
    refuse_empty_signals(recording)
    return recording


def _with_machine(recording: Recording, request: SignalRequest) -> Recording:
    for name, value in request.machine.items():
        own = recording.machine.get(name, value)
        if abs(own - value) > 0.01 * value:
            raise InputError(f'{recording.name}: its "{name}" is {own:g}, which is not ', Option(name, value), ".")
    if not request.machine:
        return recording
    return replace(recording, machine={**request.machine, **recording.machine})
