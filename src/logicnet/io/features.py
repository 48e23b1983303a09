"""What a column of features holds (numbers, dates, categories or text), and its cells read as that."""

import re
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

from logicnet.errors import Message, MessagePart, Option
from logicnet.io.cells import fold, without_period
from logicnet.io.table import Table

MOSTLY = 0.8  # of a column's filled cells; the others are then faults, and not a sign that it holds categories
FEW_CATEGORIES = 12
_NUMERIC_DATE = r"(\d{1,2})[/.-](\d{1,2})[/.-](?:\d{4}|\d{2})(?:[ T].*)?"
_WORDED_DATE = r"(?:\d{1,2}[ -])?[A-Za-z]{3,9}\.?[ -](?:\d{1,2},? )?\d{4}(?: .*)?"
_DATE = "|".join([r"\d{4}[/.-]\d{1,2}[/.-]\d{1,2}(?:[ T].*)?", _NUMERIC_DATE, _WORDED_DATE])
_COMPACT_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?$"  # 20240201, where a date is expected
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899
_DAYS_TO_2100 = 47_482
_DRESSED_NUMBER = r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,]* ?(?:[%)€£°-]|[A-Za-z°/]{1,6})?"
# A space, or a character of a script that has none: Thai and Lao, Myanmar, Khmer, Japanese, Chinese.
_WORD_BREAK = "\\s+|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{4}|[\u3040-\u30ff\u3400-\u9fff]"
_DATE_HINT = "Write dates as 2024-02-01."
ColumnKind = Literal["identifier", "number", "date", "category", "text"]


def feature_column(table: Table, name: str) -> str:
    """The column of a feature that a model was trained on."""
    hint = Message("If it is not known in time, fit again with ", Option("ignore", name), ".")
    return table.need(name, ", which the model was trained on", hint)


def kind_of(table: Table, column: str, advice: MessagePart = "") -> ColumnKind:
    """What a column holds.

    Args:
        table: The training table.
        column: One of its columns.
        advice: Another way out for a numeric column that has other cells. It continues "Correct it".

    >>> table = Table(pd.DataFrame({"price": ["$5", "$7.50"], "day": ["2024-02-01", ""]}), "sales")
    >>> kind_of(table, "price"), kind_of(table, "day")
    ('number', 'date')
    """
    dtype = table.frame[column].dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if fold(column) in ("id", "index", "rowid", "unnamed:0") and table.frame[column].is_unique:
        return "identifier"
    if dtype.kind == "M":
        return "date"
    values, bad = table.parse(column)
    if not bad.any():
        return "number"
    text = table.names(column).dropna()
    if text.str.fullmatch(_DATE).mean() >= MOSTLY:
        return "date"
    if _looks_numeric(text, values, table.text(column)[bad]):
        reason = f"is not a plain number, though the column looks numeric.{table.unit_note(column)} Correct it"
        raise table.bad_cell(int(bad.argmax()), column, Message(reason, advice, "."))
    wordy = text.str.count(_WORD_BREAK).mean() >= 2
    if wordy and text.nunique() > min(0.2 * len(text), 500):
        return "text"
    return "category"


def _looks_numeric(filled: pd.Series, values: np.ndarray, others: pd.Series) -> bool:
    """`values` are the cells that were read as numbers, with NaN for the rest, and `others` those that were not."""
    numbers = len(np.unique(values[np.isfinite(values)]))
    few = min(FEW_CATEGORIES, max(len(filled) / 2, 1))
    has_units = filled.str.fullmatch(_DRESSED_NUMBER).mean() >= MOSTLY and filled.nunique() > max(few, 2)
    has_placeholders = numbers > few and others.nunique() <= 3  # such as "-" or "unknown"
    has_strays = numbers > 1 and len(filled) - len(others) >= MOSTLY * len(filled)
    return has_units or has_placeholders or has_strays


def numbers_or_days(table: Table, name: str, is_date: bool, day_first: bool | None) -> np.ndarray:
    """A numeric feature or a date as float64, with NaN for a gap. `day_first` is that of the training table."""
    column = feature_column(table, name)
    if is_date:
        return days(table, column, day_first)
    return table.numbers(column)


def _levels(cells: pd.Series, missing: Collection[str]) -> tuple[np.ndarray, pd.Index]:
    """Each cell's position among the distinct cells, and those as levels: one spelling each, and "" for a gap."""
    codes, spellings = pd.factorize(cells)
    levels = spellings.str.casefold().str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    gaps = [word for word in missing if word != "na"]  # which may be Namibia
    return codes, levels.where(~levels.isin(gaps), "")


def level_counts(table: Table, column: str) -> pd.Series:
    """How often each level of a categorical column occurs, the commonest first."""
    codes, levels = _levels(table.text(column), table.missing)
    return pd.Series(pd.Index(map(without_period, levels.tolist()), dtype="str")[codes]).value_counts()


def recurring_levels(counts: pd.Series, most: int) -> list[str]:
    """Of `level_counts`, the `most` commonest levels that occur more than once, in alphabetical order."""
    return sorted(counts.index[counts > 1][:most])


def level_codes(table: Table, name: str, known: list[str]) -> np.ndarray:
    """Each cell's position among the `known` levels, or -1."""
    known_codes, respelled = _levels(pd.Series(known, dtype="str"), table.missing)
    positions = {level: position for position, level in enumerate(respelled[known_codes].tolist())}
    positions |= {level: position for position, level in enumerate(known)}
    codes, levels = _levels(table.text(feature_column(table, name)), table.missing)
    found = [positions.get(level, positions.get(without_period(level), -1)) for level in levels.tolist()]
    return np.array(found, np.int64)[codes]


def _date_parts(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The first two numbers of dates such as 01/02/2024, and 0 for other cells."""
    text = table.text(column)
    text = text.where(text.str.fullmatch(_NUMERIC_DATE), "0/0/00")

    def part(group: str) -> np.ndarray:
        return text.str.replace(f"^{_NUMERIC_DATE}$", group, regex=True).astype("int64[pyarrow]").to_numpy(np.int64)

    return part(r"\1"), part(r"\2")


def _date_clues(table: Table, column: str) -> set[str]:
    first, second = _date_parts(table, column)
    clues = set()
    if (first > 12).any():
        clues.add("day first")
    if (second > 12).any():
        clues.add("month first")
    return clues


def day_first(table: Table, column: str, usual: bool | None = None) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day. Where the column does not show it, `usual`."""
    clues = table.clues(column, _date_clues)
    if len(clues) == 1:
        return "day first" in clues
    if usual is None or clues:
        first, second = _date_parts(table, column)
        unclear = first != second
        if unclear.any():
            raise table.bad_cell(int(unclear.argmax()), column, f"could start with the day or the month. {_DATE_HINT}")
    return usual


def days(table: Table, column: str, usual: bool | None, local: bool = False) -> np.ndarray:
    """Dates as days since 1970, with NaN for a gap.

    `usual` is `day_first` of the training table. A time with a zone counts in UTC, or if `local` as it is written.

    >>> days(Table(pd.DataFrame({"day": ["13/01/1970", "1 Feb 1970"]}), "sales"), "day", None).tolist()
    [12.0, 31.0]
    """
    codes, spellings = pd.factorize(table.names(column), use_na_sentinel=False)
    if day_first(table, column, usual):
        spellings = spellings.str.replace(r"^(\d{1,2})[/.-](\d{1,2})[/.-]", r"\2/\1/", regex=True)
    if local:
        spellings = spellings.str.replace(r"(:\d\d(?:\.\d+)?) ?[-+]\d\d(?::?\d\d)?$", r"\1", regex=True)
    spellings = spellings.str.replace(_COMPACT_DATE, r"\1-\2-\3", regex=True)
    dates = pd.to_datetime(spellings.where(spellings.str.fullmatch(_DATE)), format="mixed", utc=True, errors="coerce")
    elapsed = dates.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
    found = (elapsed / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan, copy=True)
    for position in np.flatnonzero(dates.isna() & spellings.notna()):
        found[position] = _from_serial(spellings[position])
        if np.isnan(found[position]):
            raise table.bad_cell(int((codes == position).argmax()), column, f"is not a date. {_DATE_HINT}")
    return found[codes]


def _from_serial(text: str) -> float:
    """A spreadsheet's date that lost its format, such as 45362, as days since 1970; NaN for other text.

    A smaller number than that of 1970 could as well count from 1960 or 1970, as SAS and R do. Unix time is read too,
    in seconds or in the milliseconds that pandas writes to JSON, unless it could be digits such as 2024020109.
    """
    if unix := re.fullmatch(r"(?!(?:19|20)\d\d(?:0[1-9]|1[0-2]))([12][0-9]{9})([0-9]{3})?(?:\.0)?", text):
        return float(f"{unix[1]}.{unix[2] or 0}") / 86_400
    if not re.fullmatch(r"[0-9]{5}([.,][0-9]+)?", text):
        return np.nan
    elapsed = float(text.replace(",", ".")) - _SERIAL_OF_1970
    return elapsed if 0 <= elapsed < _DAYS_TO_2100 else np.nan
