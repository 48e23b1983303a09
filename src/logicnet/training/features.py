"""What each feature column holds (numbers, dates, categories or text), and its cells as a network's inputs."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from logicnet.errors import InputError
from logicnet.io.table import MISSING, Table, fold

MAX_LEVELS = 10_000
MOSTLY = 0.8  # of a column's filled cells; the others are then faults, and not a sign that it holds categories
_NUMERIC_DATE = r"(\d{1,2})[/.-](\d{1,2})[/.-](?:\d{4}|\d{2})(?:[ T].*)?"
_WORDED_DATE = r"(?:\d{1,2}[ -])?[A-Za-z]{3,9}\.?[ -](?:\d{1,2},? )?\d{4}(?: .*)?"
_DATE = "|".join([r"\d{4}[/.-]\d{1,2}[/.-]\d{1,2}(?:[ T].*)?", _NUMERIC_DATE, _WORDED_DATE])
_DRESSED_NUMBER = r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,]* ?(?:[%)€£°-]|[A-Za-z°/]{1,6})?"
_NO_CATEGORY = ("", "?", "n/a", "#n/a", "nan", "null", "<na>")  # "NA" may be Namibia


@dataclass
class Features:
    """The training table's features, as JSON. A number has its name and `_scaling`, and a date "day_first" too."""

    numbers: list[dict[str, Any]] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, table: Table, columns: list[str], texts: Collection[str], categorical: Collection[str]) -> "Features":
        features = cls()
        for column in columns:
            kind = "text" if column in texts else "category" if column in categorical else _kind(table, column)
            if kind == "text":
                features.texts.append(column)
            elif kind == "category":
                counts = _levels(table, column).value_counts()
                if len(counts) > 1 and (levels := sorted(counts.index[counts > 1][:MAX_LEVELS])):
                    features.categories[column] = levels
            elif kind != "identifier":
                entry = {"name": column} | ({"day_first": _day_first(table, column, None)} if kind == "date" else {})
                features.numbers.append(entry | _scaling(_values(table, entry)))
        return features

    def __str__(self) -> str:
        kinds = {"numeric": self.numbers, "categorical": self.categories, "text": self.texts}
        return ", ".join(f"{len(columns):,} {kind}" for kind, columns in kinds.items() if columns)

    @property
    def width(self) -> int:
        """Of `read_numbers`."""
        return sum(1 + number["gaps"] for number in self.numbers)

    @property
    def counts_words(self) -> bool:
        """Whether the numbers are a bag of words, or like one: hundreds of columns that are mostly one value."""
        return sum(number["sparse"] for number in self.numbers) > max(200, MOSTLY * len(self.numbers))

    @property
    def names(self) -> list[str]:
        return [*(number["name"] for number in self.numbers), *self.categories, *self.texts]

    def read_numbers(self, table: Table) -> Tensor:
        """Scaled, with outliers drawn in smoothly. A gap is the centre, and is flagged where training had many."""
        columns = [np.empty((0, len(table)), np.float32)]
        for number in self.numbers:
            z = ((_values(table, number) - number["centre"]) / number["scale"]).clip(-1e6, 1e6)
            gaps = [np.isnan(z)] if number["gaps"] else []
            columns.append(np.array([np.nan_to_num(z / np.sqrt(1 + (z / 3) ** 2)), *gaps], np.float32))
        numbers = torch.from_numpy(np.concatenate(columns).T.copy())
        # A long document should not shout louder than a short one.
        return torch.nn.functional.rms_norm(numbers, numbers.shape[1:]) if self.counts_words else numbers

    def read_categories(self, table: Table) -> Tensor:
        """Rows of one table of embeddings, in which each column starts with a row for rare and unseen values."""
        columns, start = [np.empty((0, len(table)), np.int64)], 0
        for name, levels in self.categories.items():
            columns.append(start + 1 + pd.Index(levels).get_indexer(_levels(table, feature_column(table, name)))[None])
            start += 1 + len(levels)
        return torch.from_numpy(np.concatenate(columns).T.copy())


def feature_column(table: Table, name: str) -> str:
    return table.need(name, ", which the model was trained on")


def _levels(table: Table, column: str) -> pd.Series:
    text = table.text(column).str.casefold().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    return text.mask(text.isin(_NO_CATEGORY), "")


def _kind(table: Table, column: str) -> str:
    dtype = table.frame[column].dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if fold(column) in ("id", "index", "rowid", "unnamed:0") and table.frame[column].is_unique:
        return "identifier"
    values, bad = table.parse(column) if dtype.kind != "M" else (np.zeros(0), np.ones(1, bool))
    if not bad.any():
        return "number"
    text = table.text(column)
    text = text[~text.str.lower().isin(MISSING)]
    if text.str.fullmatch(_DATE).mean() >= MOSTLY:
        return "date"
    numbers = len(np.unique(values[np.isfinite(values)]))
    dressed = text.str.fullmatch(_DRESSED_NUMBER).mean() >= MOSTLY and text.nunique() > 12
    if dressed or (bad.sum() <= (1 - MOSTLY) * len(text) and numbers > 1):
        reason = f'is not a plain number, though the column looks numeric. Correct it, or add --categorical "{column}".'
        raise table.bad_cell(int(bad.argmax()), column, reason)
    wordy = text.str.count(r"\s+|[\u3040-\u30ff\u3400-\u9fff]").mean() >= 2
    return "text" if wordy and text.nunique() > min(0.2 * len(text), 500) else "category"


def _day_first(table: Table, column: str, fallback: bool | None) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day; None if the column has no such dates."""
    parts = table.text(column).str.extract(f"^{_NUMERIC_DATE}$").astype(float)
    day_first, month_first = (parts > 12).any()
    if day_first != month_first:
        return bool(day_first)
    unclear = parts[0].notna() & (parts[0] != parts[1])
    if unclear.any() and (fallback is None or day_first):
        reason = "could start with the day or the month. Write dates as 2024-02-01."
        raise table.bad_cell(int(unclear.to_numpy().argmax()), column, reason)
    return fallback


def _values(table: Table, number: dict[str, Any]) -> np.ndarray:
    """A date is a number of days."""
    column = feature_column(table, number["name"])
    if "day_first" not in number:
        return table.numbers(column)
    text = table.text(column)
    if _day_first(table, column, number["day_first"]):
        text = text.str.replace(r"^(\d{1,2})[/.-](\d{1,2})[/.-]", r"\2/\1/", regex=True)
    dates = pd.to_datetime(text.where(text.str.fullmatch(_DATE)), format="mixed", utc=True, errors="coerce")
    if (bad := dates.isna() & ~text.str.lower().isin(MISSING)).any():
        raise table.bad_cell(int(bad.to_numpy().argmax()), column, "is not a date. Write dates as 2024-02-01.")
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)


def _scaling(values: np.ndarray) -> dict[str, Any]:
    """Centre and scale, from the middle of the values so that a few wild ones do not flatten the rest."""
    known = values[~np.isnan(values)]
    if not len(known):
        return {"centre": 0.0, "scale": 1e300, "gaps": False, "sparse": False}
    if np.abs(known).max() > 1e150:
        raise InputError("A feature holds a number past 1e150, which is too large to learn from.")
    middle = known.clip(*np.quantile(known, [0.01, 0.99]))
    # A column that is mostly one value is scaled by its range: its deviation would blow its rare values up.
    sparse = np.ptp(np.quantile(known, [0.25, 0.75])) == 0
    scale = (np.ptp(middle) or np.ptp(known)) / 2 if sparse else middle.std()
    gaps = len(known) < 0.95 * len(values)
    return {"centre": float(middle.mean()), "scale": float(scale or 1e300), "gaps": gaps, "sparse": bool(sparse)}
