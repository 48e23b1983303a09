"""A user's table in memory: cells as they were written, and their meaning as numbers or truths on request."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from logicnet.errors import InputError, did_you_mean

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
TRUTHS = dict.fromkeys(("true", "yes", "y", "t"), "1") | dict.fromkeys(("false", "no", "n", "f"), "0")
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
_COMMA_GROUPS, _POINT_GROUPS = _GROUPED.format(",", r"\."), _GROUPED.format(r"\.", ",")


def fold(name: str) -> str:
    """A name without the differences that people do not mean: case, spacing, Unicode form, a text marker."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold().removeprefix("'")


@dataclass(frozen=True)
class Table:
    """`frame` has one named column per column of the file, and its index holds each row's line (or row) number."""

    frame: pd.DataFrame
    source: str
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows, by position, which keep their line numbers."""
        return Table(self.frame.iloc[rows], self.source, self.unit)

    def where(self, row: int) -> str:
        """The place of a row for a message: "data.csv, line 12"."""
        return f"{self.source}, {self.unit} {self.frame.index[row]}"

    def bad_cell(self, row: int, column: str, reason: str) -> InputError:
        """The error for one cell; `reason` continues "which ..."."""
        return InputError(
            f'{self.where(row)}: column "{column}" holds "{self.frame[column].iloc[row]}", which {reason}'
        )

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for column in self.columns:
            groups.setdefault(fold(column), []).append(column)
        return groups

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs from it in case or spacing alone."""
        if name in self.frame.columns:
            return name
        near = self._folded.get(fold(name), [])
        if len(near) > 1:
            raise InputError(f'{self.source}: both "{near[0]}" and "{near[1]}" could be "{name}". Rename one.')
        return near[0] if near else None

    def need(self, name: str, purpose: str = "") -> str:
        """Like `find`, but a missing column is an error. `purpose` continues the message: ", which ..."."""
        column = self.find(name)
        if column is None:
            raise InputError(f'{self.source}: has no column "{name}"{purpose}.{did_you_mean(name, self.columns)}')
        return column

    def text(self, column: str) -> pd.Series:
        """Cells as trimmed text in one Unicode form; "" where the cell is empty."""
        cells = self.frame[column].astype("str").fillna("")
        return (cells if cells.str.isascii().all() else cells.str.normalize("NFKC")).str.strip()

    def parse(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The column as float64 with NaN for missing cells, and a mask of the cells that are not numbers.

        Yes/no words read as 1 and 0. A decimal comma and digit grouping are read where the column leaves no doubt.
        """
        cells = self.frame[column]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
        try:
            return cells.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
        except (ValueError, TypeError, NotImplementedError):
            codes, spellings = pd.factorize(self.text(column))
        text = pd.Series(spellings).str.lower().str.replace("\u2212", "-").replace(TRUTHS)
        text = text.str.replace(r"(\d)[ '](\d{3})", r"\1\2", regex=True).str.replace(
            r"(\d)[ '](\d{3})", r"\1\2", regex=True
        )
        commas = text.str.fullmatch(r"[+-]?[\d.]*,[\d,.]+(?:e[+-]?\d+)?")
        if commas.any():
            if not text[commas].str.fullmatch(_COMMA_GROUPS).all():
                text = text.mask(text.str.fullmatch(_POINT_GROUPS), text.str.replace(".", "")).str.replace(",", ".")
            elif text.str.contains(r"\.|,.*,").any():
                text = text.str.replace(",", "")
            else:
                reason = "could have a decimal comma or a thousands comma. Save numbers as 1234.5."
                raise self.bad_cell(int(commas.to_numpy()[codes].argmax()), column, reason)
        values = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        return values[codes], (np.isnan(values) & ~text.isin(MISSING).to_numpy())[codes]

    def numbers(self, column: str, missing: bool = True) -> np.ndarray:
        """The column as finite float64. Missing cells are NaN, or an error when `missing` is False."""
        values, bad = self.parse(column)
        bad = bad | (np.isinf(values) if missing else ~np.isfinite(values))
        if bad.any():
            advice = " Correct it, or leave the cell empty." if missing else ""
            raise self.bad_cell(int(bad.argmax()), column, f"is not a finite number.{advice}")
        return values
