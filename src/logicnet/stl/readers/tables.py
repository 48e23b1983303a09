"""Recordings in tables: a sample in each row, a signal in each row, or an index with a file in each row."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.cells import MISSING, fold, without_period
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.stl.readers.recordings import (
    LABEL_NAMES,
    RATE_NAMES,
    Reading,
    Recording,
    even_period,
    is_time,
    mostly_numbers,
    rate_of,
    read_recordings,
)

FILE_NAMES = ("file", "path", "filename", "filepath")
ID_NAMES = ("id", "recording", "recording_id", "series", "series_id", "run", "run_id", "trial")
COUNTER_NAMES = ("step", "sample", "index")
WIDE = 8  # this many numbered columns, and no time column, make each row a signal


def read_signal_table(path: PathLike, reading: Reading, listed: bool) -> list[Recording]:
    table = read_table(path, [*reading.channels, reading.label or "label", "time", "timestamp", "date", "file"])
    columns = _Columns(table, reading)
    if not columns.label and not columns.id and not columns.time and mostly_numbers(table.columns):
        raise InputError(f"{path}: has numbers where its header should be. Add a first row that names each column.")
    stems = {name: match[1] for name in columns.signals if (match := re.fullmatch(r"(\D*)\d+\]?", name))}
    files = table.text(columns.file) if columns.file else None
    if files is not None and (files.is_unique or os.path.isfile(Path(path).parent / files.iloc[0])):
        if listed:
            raise InputError(f"{path}: is an index of files, and so cannot be listed in another.")
        return _read_index(table, columns, reading, Path(path).parent)
    # A model of one nameless signal passes over other columns, such as the one that --group named in training.
    lone = tuple(reading.channels) == ("x0",) and (reading.rows or table.find("x0") is None)
    wide = len(stems) >= WIDE and len(set(stems.values())) == 1 and (lone or len(stems) == len(columns.signals))
    one_each = table.text(columns.id).is_unique if columns.id else columns.label and set(reading.channels) <= {"x0"}
    if wide and not columns.time and (one_each or reading.rows):
        columns.signals = list(stems)
        return _read_rows(table, columns)
    return _read_samples(table, columns, reading)


class _Columns:
    """What each column of a table is for. One that is asked for as a signal has no other role."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self.table = table
        asked = {table.find(name) for name in reading.channels}

        def first(names: Sequence[str]) -> str | None:
            return next((column for name in names if (column := table.find(name)) and column not in asked), None)

        self.label = table.need(reading.label, ", which --label names") if reading.label else first(LABEL_NAMES)
        self.group = table.need(reading.group, ", which --group names") if reading.group else None
        self.file, self.split, self.rate = first(FILE_NAMES), first(["split"]), first(RATE_NAMES[:2])
        self.id, counter = first([*ID_NAMES, *FILE_NAMES]), first(COUNTER_NAMES)
        clocks = sorted((name for name in table.columns if is_time(name)), key=lambda name: fold(name) == "date")
        self.time = clocks[0] if clocks else counter
        self.date = clocks[-1] if len(clocks) > 1 and fold(clocks[-1]) == "date" else None
        roles = (self.label, self.group, self.split, self.rate, self.id, counter, *clocks)
        self.signals = [name for name in table.columns if name not in roles]

    def cells(self, column: str | None) -> np.ndarray:
        """A column of names, None where it is empty. Spellings that differ in case or a last period are one."""
        if column is None:
            return np.full(len(self.table), None)
        codes, labels = self.table.labels(column, missing=())
        usual: dict[str, str | None] = {"": None}
        return np.array([usual.setdefault(without_period(text).casefold(), text) for text in labels], object)[codes]

    def filled(self, column: str | None) -> np.ndarray:
        cells = self.cells(column)
        if column and pd.isna(cells).any():
            raise InputError(f'{self.table.where(int(pd.isna(cells).argmax()))}: column "{column}" is empty.')
        return cells

    def about(self, rows: Sequence[int] | np.ndarray) -> list[dict]:
        """The label, group and split that each of these rows gives to its recording."""
        found = []
        labels, groups, splits = self.cells(self.label), self.filled(self.group), self.filled(self.split)
        if self.split:
            splits = np.where(self.table.parts(self.split) == "test", "test", "train").astype(object)
        for row in rows:
            fields = {"label": labels[row], "group": groups[row], "split": splits[row]}
            found.append({name: value for name, value in fields.items() if value is not None})
        return found

    def rates(self, column: str | None) -> list[float | None]:
        values = self.table.numbers(column) if column else np.full(len(self.table), np.nan)
        if column and (values <= 0).any():
            raise self.table.bad_cell(int((values <= 0).argmax()), column, "is not a positive number of Hz.")
        return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]


def _read_index(table: Table, columns: _Columns, reading: Reading, folder: Path) -> list[Recording]:
    """Each row names a file, relative to the index."""
    rates = columns.rates(table.first(RATE_NAMES))
    found: list[Recording] = []
    seen: dict[Path, int] = {}
    for row, (name, about) in enumerate(
        zip(table.text(columns.file or ""), columns.about(range(len(table))), strict=True)
    ):
        file = folder / name.replace("\\", "/")
        if not file.is_file():
            raise table.bad_cell(row, columns.file or "", f"is not a file. Paths start from {folder.resolve()}.")
        if seen.setdefault(file.resolve(), row) != row:
            raise table.bad_cell(row, columns.file or "", f"is listed already ({table.where(seen[file.resolve()])}).")
        inner = replace(reading, label=None, group=None, rate=rates[row] or reading.rate, rows=False)
        found += [replace(recording, file=file, **about) for recording in read_recordings(file, inner, listed=True)]
    return found


def _read_rows(table: Table, columns: _Columns) -> list[Recording]:
    """Each row is one signal, which may stop before the last column."""
    values = np.stack([table.numbers(name) for name in columns.signals], 1)
    lengths = values.shape[1] - np.isnan(values)[:, ::-1].argmin(1)
    ids, rates = columns.filled(columns.id), columns.rates(columns.rate)
    found = []
    for row, about in enumerate(columns.about(range(len(table)))):
        name = f"{table.source}, {columns.id} {ids[row]}" if columns.id else table.where(row)
        about = {"group": name} | about
        found.append(Recording(name, values[None, row, : lengths[row]], ("x0",), rate=rates[row], **about))
    return found


def _read_samples(table: Table, columns: _Columns, reading: Reading) -> list[Recording]:
    """Each row is one time. A new recording starts with each id, and where the label changes."""
    channels = tuple(reading.channels) or tuple(name for name in columns.signals if _has_numbers(table, name))
    if not channels:
        raise InputError(f"{table.source}: has no column of numbers to use as a signal.")
    for name in channels:
        if table.find(name) is None:
            hint = did_you_mean(name, table.columns)
            raise InputError(f'{table.source}: has no signal "{name}". It has {listing(table.columns)}.{hint}')
    values = np.stack([_signal(table, table.need(name)) for name in channels])
    ids, labels = columns.filled(columns.id), columns.cells(columns.label)
    keys = [ids, *([labels] if reading.labelled else []), columns.cells(columns.group), columns.cells(columns.split)]
    codes = np.stack([pd.factorize(key)[0] for key in keys])
    order = np.argsort(codes[0], kind="stable")
    pieces = np.split(order, np.flatnonzero(np.diff(codes[:, order]).any(0)) + 1)
    clock, rates = _Clock(table, columns) if columns.time else None, columns.rates(columns.rate)
    sizes = np.bincount(codes[0] + 1)
    found = []
    for rows, about in zip(pieces, columns.about([rows[0] for rows in pieces]), strict=True):
        whole = f"{table.source}, {columns.id} {ids[rows[0]]}" if columns.id else table.source
        name = (
            whole
            if len(rows) == sizes[codes[0, rows[0]] + 1]
            else f"{whole}, from {table.unit} {table.frame.index[rows[0]]}"
        )
        rate, times = clock.read(rows) if clock else (None, None)
        about = {"group": whole if columns.id else name} | about
        found.append(Recording(name, values[:, rows], channels, rate=rates[rows[0]] or rate, times=times, **about))
    return found


def _has_numbers(table: Table, column: str) -> bool:
    """Whether a column is meant as a signal: most of what it holds is numbers."""
    values, text = table.parse(column)
    return bool((~np.isnan(values)).sum() > text.sum())


def _signal(table: Table, column: str) -> np.ndarray:
    values, _ = table.parse(column)
    if not np.isfinite(values).all():
        row = int((~np.isfinite(values)).argmax())
        missing = table.text(column).iloc[row].lower() in MISSING
        raise table.bad_cell(
            row, column, "is a missing sample (NaN). Fill or cut the gap." if missing else "is not a finite number."
        )
    return values


class _Clock:
    """A table's time stamps: numbers, durations such as 0:01:30, or dates."""

    def __init__(self, table: Table, columns: _Columns) -> None:
        self.table, self.column = table, columns.time or ""
        self.counted_in = self.column
        if not columns.date and not table.text(self.column).iloc[:1].str.contains(r":|\d[-/]|\..*\.|[A-Za-z]{3}").any():
            self.readings = [table.numbers(self.column, missing=False)]
            self.stamps = self.readings[0]
            return
        text = table.text(self.column)
        text = table.text(columns.date) + " " + text if columns.date else text
        self.stamps, self.counted_in = text.to_numpy(), "seconds"
        parsed = [pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)]
        if text.str.fullmatch(r"\d+:\d\d:[\d.,]+").all():
            parsed = [pd.to_timedelta(text.str.replace(",", "."), errors="coerce")]
        elif parsed[0].isna().any():
            # Of day-first and month-first, the right one is that which gives even steps.
            with warnings.catch_warnings(action="ignore"):
                parsed = [pd.to_datetime(text, dayfirst=first, errors="coerce", utc=True) for first in (True, False)]
        self.readings = [
            (times - times.iloc[0]).dt.total_seconds().to_numpy() for times in parsed if times.notna().all()
        ]
        if not self.readings:
            row = max(int(times.isna().to_numpy().argmax()) for times in parsed)
            raise table.bad_cell(
                row, self.column, "is not a time like the others. Write 2024-01-31 12:00:00, or seconds."
            )

    def read(self, rows: np.ndarray) -> tuple[float | None, np.ndarray]:
        """The sampling rate of some rows, and their stamps."""
        periods, errors = set(), []
        for times in self.readings:
            try:
                periods.add(even_period(times[rows], lambda at: self.table.where(rows[at])))
            except InputError as error:
                errors.append(error)
        if not periods:
            raise errors[0]
        if len(periods) > 1:
            raise self.table.bad_cell(rows[0], self.column, "could have the day or the month first. Write 2024-01-31.")
        return rate_of(periods.pop(), self.counted_in), self.stamps[rows]
