"""What a recording is in memory, and what can be asked of a file that holds some."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from logicnet.errors import InputError
from logicnet.stl.readers.clock import Clock

LABEL_NAMES = ("label", "labels", "class", "target", "fault")
RATE_NAMES = ("sample_rate", "sampling_rate", "rate", "fs")
MACHINE_NAMES = ("rpm", "bpfi", "bpfo", "bsf", "baseline_rms")
_NUMBER = re.compile(r"[-+]?[.,\d]*\d\.?([eE][-+]?\d+)?|(?i:nan)")


@dataclass(frozen=True)
class Recording:
    """Signals over one stretch of time.

    Attributes:
        name: Where it came from.
        values: `[channels, time]`, with NaN for a blank.
        channels: The name of each signal.
        group: Recordings that share one stay on one side of any split.
        label: Its class.
        rate: The samples a second; with uneven stamps, the usual number.
        times: The stamps as the file has them.
        clock: The stamps as numbers.
        split: The side of a split that its file assigns.
        file: The file, if an index named it.
        vocabularies: For a signal of text, its words. The signal holds positions among them.
        offered: The names of all that the file holds, for messages.
        machine: What is known of `MACHINE_NAMES`.
    """

    name: str
    values: np.ndarray
    channels: tuple[str, ...]
    group: str
    label: str | None = None
    rate: float | None = None
    times: Sequence[str] | np.ndarray | None = None
    clock: Clock | None = None
    split: str | None = None
    file: Path | None = None
    vocabularies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    offered: tuple[str, ...] = ()
    machine: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class SignalRequest:
    """What to take from a file.

    Attributes:
        channels: The signals of numbers that are wanted, in order. With none, and no `optional`, all are.
        variables: Pick arrays in a .mat or .npz file, and may hold `*`.
        label: The column or array of classes.
        group: The column or array of groups.
        rate: The samples a second, where the file does not say.
        rows: Whether a 2-D array holds one signal in each row.
        labelled: Whether a table's recording is cut where its label changes.
        optional: Names to take too if the file has them, as numbers or as text.
        time: The column of time stamps.
        time_unit: The seconds that a number in it counts.
        machine: Values for `MACHINE_NAMES`, where the file has none.
    """

    channels: Sequence[str] = ()
    variables: Sequence[str] = ()
    label: str | None = None
    group: str | None = None
    rate: float | None = None
    rows: bool = False
    labelled: bool = True
    optional: Sequence[str] = ()
    time: str | None = None
    time_unit: float | None = None
    machine: Mapping[str, float] = field(default_factory=dict)


def refuse_empty_signals(recording: Recording) -> None:
    """Refuse a signal that is blank throughout, or infinite anywhere."""
    values = recording.values
    if not values.shape[-1]:
        raise InputError(f"{recording.name}: has no samples.")
    if np.isfinite(values).all():
        return
    for channel, signal in zip(recording.channels, values, strict=True):
        if np.isnan(signal).all():
            raise InputError(f'{recording.name}: signal "{channel}" is blank throughout.')
        if np.isinf(signal).any():
            raise InputError(f'{recording.name}: signal "{channel}" is infinite at sample {np.isinf(signal).argmax()}.')


def same_rate(first: float, second: float) -> bool:
    """Whether two rates agree as well as rounded time stamps can."""
    return abs(first - second) <= 0.01 * first


def numbered(count: int) -> tuple[str, ...]:
    """Names for channels that have none."""
    return tuple(f"x{i}" for i in range(count))


def mostly_numbers(cells: Sequence[str]) -> bool:
    """Whether a row is data and not a header."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell.strip())]
    return 2 * len(numbers) > len(cells)
