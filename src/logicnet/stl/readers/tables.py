"""Recordings in tables: a sample in each row, a signal in each row, or an index with a file in each row."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.cells import fold, without_period
from logicnet.io.files import PathLike
from logicnet.io.table_files import read_table
from logicnet.stl.modes import mode_number, recoded
from logicnet.stl.readers.clock import Clock, is_time
from logicnet.stl.readers.recording import (
    LABEL_NAMES,
    MACHINE_NAMES,
    RATE_NAMES,
    Recording,
    SignalRequest,
    mostly_numbers,
)
from logicnet.stl.readers.table_clock import TableClock

FILE_NAMES = ("file", "path", "filename", "filepath")
ID_NAMES = ("id", "recording", "recording_id", "series", "series_id", "run", "run_id", "trial")
COUNTER_NAMES = ("step", "sample", "index")
WIDE = 8  # this many numbered columns, and no time column, make each row a signal


@dataclass(frozen=True)
class IndexEntry:
    """A row of an index. `about` holds the label, group and split that it gives to the file's recordings."""

    file: Path
    rate: float | None
    machine: dict[str, float]
    about: dict[str, Any]


class SignalTable:
    """A table, and what each of its columns is for. One that is asked for as a signal has no other role."""

    def __init__(self, path: PathLike, request: SignalRequest) -> None:
        expected = [*request.channels, *request.optional, request.label or "label", request.time or "time"]
        table = read_table(path, [*expected, "timestamp", "date", "file"])
        self.table = table
        self.folder = Path(path).parent
        self.request = request
        asked = {table.find(name) for name in request.channels}

        def first(names: Sequence[str]) -> str | None:
            columns = (table.find(name) for name in names)
            return next((column for column in columns if column and column not in asked), None)

        self.label = table.need(request.label, ", for the labels") if request.label else first(LABEL_NAMES)
        self.group = table.need(request.group, ", for the groups") if request.group else None
        self.file = first(FILE_NAMES)
        self.split = first(["split"])
        self.rate = first(RATE_NAMES[:2])
        self.id = first([*ID_NAMES, *FILE_NAMES])
        counter = first(COUNTER_NAMES)
        clocks = sorted(filter(is_time, table.columns), key=lambda name: fold(name) == "date")
        self.time = clocks[0] if clocks else counter
        self.date = clocks[-1] if len(clocks) > 1 and fold(clocks[-1]) == "date" else None
        if request.time and table.need(request.time, ", for the time") != self.time:
            self.time = table.need(request.time)
            self.date = None
        roles = (self.label, self.group, self.split, self.rate, self.id, self.time, counter, *clocks)
        self.signals = [name for name in table.columns if name not in roles]
        if not self.label and not self.id and not self.time and mostly_numbers(table.columns):
            raise InputError(f"{path}: has numbers where its header should be. Add a first row that names each column.")

    def is_index(self) -> bool:
        """Whether each row names a file. A column of file names may also just tell recordings apart."""
        if self.file is None:
            return False
        files = self.table.text(self.file)
        return files.is_unique or os.path.isfile(self.folder / files.iloc[0])

    def index_entries(self) -> list[IndexEntry]:
        """The files that the rows name, relative to the index."""
        table = self.table
        assert self.file is not None
        rates = self._positive(table.first(RATE_NAMES))
        machines = {name: self._positive(table.find(name)) for name in MACHINE_NAMES}
        seen: dict[Path, int] = {}
        entries = []
        for row, (name, about) in enumerate(zip(table.text(self.file), self._about(range(len(table))), strict=True)):
            file = self.folder / name.replace("\\", "/")
            if not file.is_file():
                raise table.bad_cell(row, self.file, f"is not a file. Paths start from {self.folder.resolve()}.")
            earlier = seen.setdefault(file.resolve(), row)
            if earlier != row:
                raise table.bad_cell(row, self.file, f"is listed already ({table.where(earlier)}).")
            machine = {name: value for name, values in machines.items() if (value := values[row]) is not None}
            entries.append(IndexEntry(file, rates[row], machine, about))
        return entries

    def recordings(self) -> list[Recording]:
        """The recordings of a table that is no index."""
        columns = self._numbered_columns()
        if columns:
            return self._signal_in_each_row(columns)
        return self._sample_in_each_row()

    def _numbered_columns(self) -> list[str]:
        """The columns t0, t1, ... if each row is one signal, and else none."""
        request = self.request
        stems = {name: match[1] for name in self.signals if (match := re.fullmatch(r"(\D*)\d+\]?", name))}
        if self.time or len(stems) < WIDE or len(set(stems.values())) > 1:
            return []
        names = {*request.channels, *request.optional}
        # A model of one nameless signal passes over other columns, such as the one that held the groups in training.
        wants_one_signal = names == {"x0"} and (request.rows or self.table.find("x0") is None)
        if len(stems) < len(self.signals) and not wants_one_signal:
            return []
        one_row_each = self.table.text(self.id).is_unique if self.id else self.label and names <= {"x0"}
        return list(stems) if one_row_each or request.rows else []

    def _signal_in_each_row(self, columns: Sequence[str]) -> list[Recording]:
        """A signal may stop before the last column."""
        table = self.table
        values = np.stack([table.numbers(name) for name in columns], 1)
        lengths = values.shape[1] - np.isnan(values)[:, ::-1].argmin(1)
        ids = self._filled(self.id)
        rates = self._positive(self.rate)
        found = []
        for row, about in enumerate(self._about(range(len(table)))):
            name = f"{table.source}, {self.id} {ids[row]}" if self.id else table.where(row)
            about = {"group": name} | about
            found.append(Recording(name, values[None, row, : lengths[row]], ("x0",), rate=rates[row], **about))
        return found

    def _sample_in_each_row(self) -> list[Recording]:
        """A new recording starts with each id, and where the label changes."""
        table = self.table
        if not len(table):
            return []
        channels, values, vocabularies = self._signals()
        if self.id and self.time and len(table) > 1 and table.text(self.id).is_unique:
            self.id = None  # it numbers the rows
        ids = self._filled(self.id)
        pieces = self._pieces(ids)
        id_count = dict(zip(*np.unique([str(ids[rows[0]]) for rows in pieces], return_counts=True), strict=True))
        clocks = TableClock(table, self.time, self.date, self.request.time_unit) if self.time else None
        rates = self._positive(self.rate) if self.rate else None
        found = []
        for rows, about in zip(pieces, self._about([rows[0] for rows in pieces]), strict=True):
            first = rows[0]
            whole = f"{table.source}, {self.id} {ids[first]}" if self.id else table.source
            name = whole
            if id_count[str(ids[first])] > 1:
                name = f"{whole}, from {table.unit} {table.frame.index[first]}"
            about = {"group": whole if self.id else name} | about
            recording = Recording(
                name,
                values if len(pieces) == 1 else values[:, rows],
                channels,
                rate=rates[first] if rates else None,
                vocabularies=vocabularies,
                offered=tuple(table.columns),
                **about,
            )
            if clocks:
                recording = _with_clock(recording, clocks.of(rows), clocks.stamps[rows])
            found.append(recording)
        return found

    def _pieces(self, ids: np.ndarray) -> list[np.ndarray]:
        """The rows of each recording."""
        order = np.arange(len(ids))
        keys = []
        if self.id:
            keys.append(pd.factorize(ids)[0])
            order = np.argsort(keys[0], kind="stable")
        for column in (self.label if self.request.labelled else None, self.group, self.split):
            if column:
                keys.append(pd.factorize(self._cells(column))[0])
        if not keys:
            return [order]
        return np.split(order, np.flatnonzero(np.diff(np.stack(keys)[:, order]).any(0)) + 1)

    def _signals(self) -> tuple[tuple[str, ...], np.ndarray, dict[str, tuple[str, ...]]]:
        """The names, `[channels, rows]`, and the words of those that are text."""
        table = self.table
        names = list(self.request.channels)
        if not names and not self.request.optional:
            names = list(filter(self._has_numbers, self.signals))
            if not names:
                raise InputError(f"{table.source}: has no column of numbers to use as a signal.")
        signals = {}
        for name in names:
            if table.find(name) is None:
                nearest = did_you_mean(name, table.columns)
                raise InputError(f'{table.source}: has no signal "{name}". It has {listing(table.columns)}.{nearest}')
            signals[name] = self._numbers(table.need(name))
        vocabularies = {}
        for name in self.request.optional:
            column = table.find(name)
            if column is None:
                continue
            values, is_text = table.parse(column)
            # Words such as N or off read as numbers, and yet may be two of a signal's many modes.
            may_be_words = ((values == 0) | (values == 1) | np.isnan(values)).all()
            if is_text.any() or (may_be_words and table.text(column).str.contains(r"^[A-Za-z]+$").any()):
                positions, spellings = pd.factorize(table.text(column))
                values, vocabularies[name] = recoded(positions, spellings.tolist())
            signals[name] = values
        return tuple(signals), np.array(list(signals.values())).reshape(len(signals), len(table)), vocabularies

    def _parsed(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """As `Table.parse`, and with on and off as 1 and 0."""
        values, is_text = self.table.parse(column)
        if is_text.any():
            positions, spellings = pd.factorize(self.table.text(column))
            numbers = np.array([mode_number(spelling) for spelling in spellings])[positions]
            values = np.where(is_text, numbers, values)
        return values, is_text & np.isnan(values)

    def _has_numbers(self, column: str) -> bool:
        """Whether a column is meant as a signal: most of what it holds is numbers."""
        values, is_text = self._parsed(column)
        return bool((~np.isnan(values)).sum() > is_text.sum())

    def _numbers(self, column: str) -> np.ndarray:
        values, is_text = self._parsed(column)
        bad = is_text | np.isinf(values)
        if bad.any():
            reason = "is not a finite number. Text can be compared with == and != only."
            raise self.table.bad_cell(int(bad.argmax()), column, reason)
        return values

    def _cells(self, column: str | None) -> np.ndarray:
        """A column of names, None where it is empty. Spellings that differ in case or a last period are one."""
        if column is None:
            return np.full(len(self.table), None)
        codes, labels = self.table.labels(column, missing=())
        usual: dict[str, str | None] = {"": None}
        return np.array([usual.setdefault(without_period(text).casefold(), text) for text in labels], object)[codes]

    def _filled(self, column: str | None) -> np.ndarray:
        cells = self._cells(column)
        if column and pd.isna(cells).any():
            raise InputError(f'{self.table.where(int(pd.isna(cells).argmax()))}: column "{column}" is empty.')
        return cells

    def _about(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """The label, group and split that each of these rows gives to its recording."""
        fields = {
            "label": self._cells(self.label),
            "group": self._filled(self.group),
            "split": self._filled(self.split),
        }
        if self.split:
            fields["split"] = np.where(self.table.parts(self.split) == "test", "test", "train").astype(object)
        return [{name: cells[row] for name, cells in fields.items() if cells[row] is not None} for row in rows]

    def _positive(self, column: str | None) -> list[float | None]:
        """A column of positive numbers, None where it is empty."""
        if column is None:
            return [None] * len(self.table)
        values = self.table.numbers(column)
        if (values <= 0).any():
            raise self.table.bad_cell(int((values <= 0).argmax()), column, "is not a positive number.")
        return [None if np.isnan(value) else value for value in values.tolist()]


def _with_clock(recording: Recording, clock: Clock, stamps: np.ndarray) -> Recording:
    """Rows that share a stamp become one, unless they give some signal two values."""
    values = recording.values
    is_first = np.diff(clock.readings, prepend=-np.inf) > 0
    if not is_first.all():
        starts = np.flatnonzero(is_first)
        least = np.fmin.reduceat(values, starts, 1)
        agree = np.count_nonzero(least < np.fmax.reduceat(values, starts, 1), axis=0) == 0
        moments = is_first.cumsum() - 1
        kept = is_first | ~agree[moments]
        values = np.where(agree[moments], least[:, moments], values)[:, kept]
        clock = Clock(clock.readings[kept], clock.unit)
        stamps = stamps[kept]
    if recording.rate and (clock.is_even or clock.unit is None):
        clock = clock.at_rate(recording.rate)
    return replace(recording, values=values, rate=recording.rate or clock.rate, times=stamps, clock=clock)
