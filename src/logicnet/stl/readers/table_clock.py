"""A table's time stamps: numbers, durations such as 0:01:30, or dates."""

import warnings

import numpy as np
import pandas as pd

from logicnet.errors import InputError
from logicnet.io.table import Table
from logicnet.stl.evaluation.inputs import check_order
from logicnet.stl.readers.clock import Clock, unit_of

_NOT_A_NUMBER = r":|\d[-/]|\..*\.|[A-Za-z]{3}"


class TableClock:
    """The stamps in a column, with the dates of another if the table has them apart.

    Attributes:
        stamps: `[rows]`, as numbers or as they were written.
        candidates: The stamps as numbers. There are two such arrays where the day or the month could come first.
        unit: The seconds that one of those numbers counts, if known.
    """

    def __init__(self, table: Table, column: str, date: str | None, unit: float | None) -> None:
        self.table = table
        self.column = column
        first = table.take(np.arange(1)).text(column)
        if not date and not first.str.contains(_NOT_A_NUMBER).any():
            self.stamps = table.numbers(column, missing=False)
            self.candidates = [self.stamps]
            self.unit = unit or unit_of(column, self.stamps[0])
            return
        text = table.text(column)
        if date:
            text = table.text(date) + " " + text
        self.stamps = text.to_numpy()
        self.unit = 1.0
        parsed = _parsed(text)
        complete = [times for times in parsed if times.notna().all()]
        if not complete:
            row = max(int(times.isna().to_numpy().argmax()) for times in parsed)
            raise table.bad_cell(row, column, "is not a time like the others. Write 2024-01-31 12:00:00, or seconds.")
        self.candidates = [(times - times.iloc[0]).dt.total_seconds().to_numpy() for times in complete]

    def of(self, rows: np.ndarray) -> Clock:
        """The clock of some rows. Of day first and month first, it is the one that goes forward, and evenly."""
        clocks = []
        errors = []
        for readings in self.candidates:
            try:
                check_order(readings[rows], lambda step: self.table.where(rows[step]))
                clocks.append(Clock(readings[rows], self.unit))
            except InputError as error:
                errors.append(error)
        if not clocks:
            raise errors[0]
        if len(clocks) > 1:
            clocks = [clock for clock in clocks if clock.is_even] or clocks
        if len(clocks) > 1 and not np.allclose(np.diff(clocks[0].readings), np.diff(clocks[1].readings)):
            raise self.table.bad_cell(rows[0], self.column, "could have the day or the month first. Write 2024-01-31.")
        return clocks[0]


def _parsed(text: pd.Series) -> list[pd.Series]:
    if text.str.fullmatch(r"\d+:\d\d:[\d.,]+").all():
        return [pd.to_timedelta(text.str.replace(",", "."), errors="coerce")]
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if dates.notna().all():
        return [dates]
    with warnings.catch_warnings(action="ignore"):
        return [pd.to_datetime(text, dayfirst=first, errors="coerce", utc=True) for first in (True, False)]
