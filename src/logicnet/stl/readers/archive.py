"""The text formats of the UCR and UEA archives, which sktime and aeon also write: .tsv and .ts."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from logicnet.errors import InputError
from logicnet.io.cells import label_text
from logicnet.io.files import PathLike
from logicnet.io.lines import Lines, split_cells
from logicnet.stl.evaluation.inputs import check_order
from logicnet.stl.readers.clock import Clock
from logicnet.stl.readers.recording import LABEL_NAMES, Recording, mostly_numbers, numbered

_CHANNEL_BREAK = re.compile(r":(?![^()]*\))")  # a colon inside brackets belongs to a time of day
_STAMPED = re.compile(r"\s*\(([^()]*),([^(),]*)\)\s*(?:,|$)")


def _lines(path: PathLike) -> Iterator[tuple[str, str]]:
    """The place and the text of each line that is not empty or a comment."""
    for number, line in Lines(path):
        text = line.strip()
        if text and text[0] not in "#%":
            yield f"{path}, line {number}", text


def _samples(cells: Sequence[str], place: str) -> np.ndarray:
    """A question mark, NaN or nothing is a missing sample."""
    try:
        return np.array(["nan" if cell.strip() in ("?", "") else cell for cell in cells], np.float64)
    except ValueError as error:
        raise InputError(f"{place}: has a sample that is not a number ({str(error)[:100]}).") from error


def _series(place: str, channels: Sequence[np.ndarray], label: str | None, padded: bool) -> Recording:
    """A channel that ends before the others is blank from there on. If `padded`, blanks at the end are no samples."""
    values = np.full((len(channels), max(map(len, channels))), np.nan)
    for row, channel in zip(values, channels, strict=True):
        row[: len(channel)] = channel
    if padded:
        values = values[:, : np.flatnonzero(~np.isnan(values).all(0)).max(initial=0) + 1]
    return Recording(place, values, numbered(len(values)), place, label and label_text(label))


def is_ucr(path: PathLike) -> bool:
    """Whether a .tsv opens with a label and samples, where a table would have its header."""
    _, first = next(_lines(path), ("", ""))
    label, *cells = split_cells(first, "\t")
    return len(cells) > 1 and mostly_numbers(cells) and label.lower() not in LABEL_NAMES


def read_ucr(path: PathLike) -> list[Recording]:
    """One series a line: its label, then its samples. The archive fills out shorter series with NaN."""
    found = []
    for place, line in _lines(path):
        label, *cells = split_cells(line, "\t")
        found.append(_series(place, [_samples(cells, place)], label, padded=True))
    if len(found) > 8 and len({recording.label for recording in found}) == len(found):
        raise InputError(f"{path}: has no header, and its first column holds no class labels. Add a row of names.")
    return found


def read_ts(path: PathLike, time_unit: float | None = None) -> list[Recording]:
    """`@` headers, and then `channel:channel:label` on each line. A sample is a number, `?`, or `(time,number)`."""
    lines = _lines(path)
    flags = _ts_flags(lines)
    has_label = bool(flags & {"@classlabel", "@targetlabel"})
    is_equal = "@equallength" in flags
    found: list[Recording] = []
    for place, line in lines:
        parts = _CHANNEL_BREAK.split(line) if "@timestamps" in flags else line.split(":")
        label = parts.pop().strip() if has_label else None
        if not parts or label == "" or (found and len(parts) != len(found[0].channels)):
            raise InputError(f"{place}: has lost a channel or its label, or has one too many. Is the file cut short?")
        label = None if label == "?" else label
        if "@timestamps" in flags:
            found.append(_stamped_series(place, parts, label, time_unit))
            continue
        channels = [_samples(part.split(","), place) for part in parts]
        wanted = found[0].values.shape[1] if found else len(channels[0])
        others = [len(channel) for channel in channels if len(channel) != wanted]
        if is_equal and others:
            raise InputError(f"{place}: has {others[0]} samples, though the header says all lengths are equal.")
        found.append(_series(place, channels, label, padded=not is_equal))
    return found


def _ts_flags(lines: Iterator[tuple[str, str]]) -> set[str]:
    """Read up to "@data", and give the headers that say "true"."""
    flags = set()
    for place, line in lines:
        key, *words = line.lower().split()
        if key == "@data":
            break
        if not key.startswith("@"):
            raise InputError(f'{place}: comes before "@data", and is not a header line.')
        if words[:1] == ["true"]:
            flags.add(key)
    return flags


def _stamped_series(place: str, parts: Sequence[str], label: str | None, unit: float | None) -> Recording:
    """Each channel has stamps of its own, so each is blank at those of the others."""
    if any(_STAMPED.sub("", part).strip() for part in parts):
        raise InputError(f"{place}: should hold samples as (time,value), since the header says @timeStamps true.")
    pairs = [_STAMPED.findall(part) for part in parts]
    written = [stamp.strip() for channel in pairs for stamp, _ in channel]
    try:
        stamps = np.array(written, np.float64)
    except ValueError:
        import pandas as pd

        dates = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True)
        stamps = (dates - dates.min()).total_seconds().to_numpy()
        unit = 1.0
    readings = np.unique(stamps)
    values = np.full((len(parts), len(readings)), np.nan)
    by_channel = np.split(stamps, np.cumsum([len(channel) for channel in pairs])[:-1])
    for row, channel, own in zip(values, pairs, by_channel, strict=True):
        check_order(own, lambda step: f"{place}, sample {step}")
        row[np.searchsorted(readings, own)] = _samples([value for _, value in channel], place)
    clock = Clock(readings, unit)
    label = label and label_text(label)
    return Recording(place, values, numbered(len(values)), place, label, clock.rate, readings, clock)
