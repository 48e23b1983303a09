"""What a column of features holds (numbers, dates, categories or text), and its cells read as that."""

import numpy as np
import pandas as pd

from logicnet.io.cells import MISSING, fold, without_period
from logicnet.io.table import Table

MOSTLY = 0.8  # of a column's filled cells; the others are then faults, and not a sign that it holds categories
_NUMERIC_DATE = r"(\d{1,2})[/.-](\d{1,2})[/.-](?:\d{4}|\d{2})(?:[ T].*)?"
_WORDED_DATE = r"(?:\d{1,2}[ -])?[A-Za-z]{3,9}\.?[ -](?:\d{1,2},? )?\d{4}(?: .*)?"
_DATE = "|".join([r"\d{4}[/.-]\d{1,2}[/.-]\d{1,2}(?:[ T].*)?", _NUMERIC_DATE, _WORDED_DATE])
_DRESSED_NUMBER = r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,]* ?(?:[%)€£°-]|[A-Za-z°/]{1,6})?"
_NO_CATEGORY = tuple(word for word in MISSING if word != "na")  # which may be Namibia


def feature_column(table: Table, name: str) -> str:
    return table.need(name, ", which the model was trained on")


def kind_of(table: Table, column: str, advice: str = "") -> str:
    """One of "identifier", "number", "date", "category" and "text". `advice` is a way out for a spoilt column."""
    dtype = table.frame[column].dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if fold(column) in ("id", "index", "rowid", "unnamed:0") and table.frame[column].is_unique:
        return "identifier"
    values, bad = table.parse(column) if dtype.kind != "M" else (np.zeros(0), np.ones(1, bool))
    if not bad.any():
        return "number"
    text = table.names(column).dropna()
    if text.str.fullmatch(_DATE).mean() >= MOSTLY:
        return "date"
    numbers = len(np.unique(values[np.isfinite(values)]))
    varied = min(12, max(len(text) / 2, 1))  # more distinct values than this are not a few categories
    dressed = text.str.fullmatch(_DRESSED_NUMBER).mean() >= MOSTLY and text.nunique() > max(varied, 2)
    placeholders = numbers > varied and table.text(column)[bad].nunique() <= 3  # such as "-" or "unknown"
    if dressed or placeholders or (len(text) - bad.sum() >= MOSTLY * len(text) and numbers > 1):
        reason = f"is not a plain number, though the column looks numeric. Correct it{advice}."
        raise table.bad_cell(int(bad.argmax()), column, reason)
    wordy = text.str.count("\\s+|[\u3040-\u30ff\u3400-\u9fff]").mean() >= 2
    return "text" if wordy and text.nunique() > min(0.2 * len(text), 500) else "category"


def _levels(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each cell's position among the distinct cells, and those as levels: one spelling each, and "" for a gap."""
    codes, spellings = pd.factorize(cells)
    levels = spellings.str.casefold().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    return codes, levels.where(~levels.isin(_NO_CATEGORY), "")


def level_counts(table: Table, column: str) -> pd.Series:
    """How often each level of a categorical column occurs, the commonest first."""
    codes, levels = _levels(table.text(column))
    return pd.Series(pd.Index(map(without_period, levels.tolist()), dtype="str")[codes]).value_counts()


def level_codes(table: Table, name: str, known: list[str]) -> np.ndarray:
    """Each cell's position among the `known` levels, or -1."""
    at, spelled = _levels(pd.Series(known, dtype="str"))
    positions = {level: i for some in (spelled[at].tolist(), known) for i, level in enumerate(some)}
    codes, levels = _levels(table.text(feature_column(table, name)))
    found = [positions.get(level, positions.get(without_period(level), -1)) for level in levels.tolist()]
    return np.array(found, np.int64)[codes]


def _date_parts(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The first two numbers of dates such as 01/02/2024, and 0 for other cells."""
    text = table.text(column)
    text = text.where(text.str.fullmatch(_NUMERIC_DATE), "0/0/00")
    first, second = (text.str.replace(f"^{_NUMERIC_DATE}$", part, regex=True) for part in (r"\1", r"\2"))
    return first.astype("int64[pyarrow]").to_numpy(np.int64), second.astype("int64[pyarrow]").to_numpy(np.int64)


def _date_signs(table: Table, column: str) -> set[str]:
    return {sign for sign, part in zip(("day", "month"), _date_parts(table, column), strict=True) if (part > 12).any()}


def day_first(table: Table, column: str, usual: bool | None = None) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day. Where the column does not show it, `usual`."""
    signs = table.signs(column, _date_signs)
    if len(signs) == 1:
        return "day" in signs
    if (usual is None or signs) and (unclear := np.not_equal(*_date_parts(table, column))).any():
        reason = "could start with the day or the month. Write dates as 2024-02-01."
        raise table.bad_cell(int(unclear.argmax()), column, reason)
    return usual


def days(table: Table, column: str, usual: bool | None) -> np.ndarray:
    """Dates as days since 1970, with NaN for a gap. `usual` is `day_first` of the training table."""
    text = table.names(column)
    codes, spellings = pd.factorize(text, use_na_sentinel=False)
    if day_first(table, column, usual):
        spellings = spellings.str.replace(r"^(\d{1,2})[/.-](\d{1,2})[/.-]", r"\2/\1/", regex=True)
    dates = pd.to_datetime(spellings.where(spellings.str.fullmatch(_DATE)), format="mixed", utc=True, errors="coerce")
    if (bad := dates.isna() & spellings.notna()).any():
        raise table.bad_cell(int(bad[codes].argmax()), column, "is not a date. Write dates as 2024-02-01.")
    elapsed = dates.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
    return (elapsed / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)[codes]
