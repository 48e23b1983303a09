"""The declaration that fits a column: as a target, or as a given."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from logicnet.errors import InputError, Message, Option
from logicnet.io.cells import label_text, spelling_key
from logicnet.io.features import kind_of
from logicnet.io.list_cells import list_cells, list_separator
from logicnet.io.table import Table
from logicnet.io.taxonomies import path_steps
from logicnet.language.ast import Declaration, Value
from logicnet.tensors.plain import UNKNOWN

TargetKind = Literal["label", "class", "number", "list"]
FEW_CLASSES = 20  # whole numbers with more distinct values are amounts, unless they number classes of like size
MOST_CLASSES = 10_000
MOST_LISTED = 30  # values in a suggested line; a column with more is suggested as text


def column_values(tables: Sequence[Table], name: str) -> tuple[Value, ...]:
    """The distinct values of a column in some tables, in order. Spellings of one word count once.

    >>> import pandas as pd
    >>> column_values([Table(pd.DataFrame({"tier": ["gold", "Gold", "", "base", "gold"]}), "t")], "tier")
    ('base', 'gold')
    """
    counts: Counter[str] = Counter()
    for table in tables:
        if column := table.find(name):
            counts.update(table.whole_columns([column]).text(column).value_counts().to_dict())
    gaps = {*tables[0].missing, str(UNKNOWN)}
    words = [text for text in counts if text.lower() not in gaps]
    if "NA" in counts and words and all(word.isalpha() and word.isupper() and 1 < len(word) < 6 for word in words):
        words.append("NA")  # among codes such as EU and APAC, it is one of them
    spellings: dict[str, str] = {}
    for word in sorted(words, key=lambda word: (-counts[word], word)):
        key = spelling_key(word)
        has_leading_zero = word.isdecimal() and word != key
        spellings.setdefault(key, word if has_leading_zero else label_text(word))
    values = [int(word) if _is_whole(word) else word for word in spellings.values()]
    return tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))


def _is_whole(word: str) -> bool:
    return word.isascii() and word.removeprefix("-").isdecimal() and len(word) < 19 and str(int(word)) == word


def target_kind(table: Table, name: str) -> TargetKind:
    """What a target column holds."""
    column = table.find(name)
    if column is not None:
        table = table.whole_columns([column])
        values, unreadable = table.parse(column)
        if not unreadable.any() and not np.isnan(values).all():
            return _numeric_kind(table, column, values)
    cells = list_cells(table, name)[1]
    if list_separator(cells) or any(isinstance(cell, str) and is_path(cell) for cell in cells):
        return "list"
    assert column is not None
    if kind_of(table, column, Message(", or give ", Option("target", f"{column}:class"))) == "date":
        raise InputError(
            f'{table.source}: the target "{column}" holds dates.', hint="Predict a number of days in their place."
        )
    return "class"


def is_path(text: str) -> bool:
    """Whether the text is names with arrows between them. ">50K" and "age > 50" are not."""
    steps = path_steps(text)
    return len(steps) > 1 and all(any(map(str.isalpha, step)) and not step[0].isdigit() for step in steps[:2])


def _numeric_kind(table: Table, column: str, values: np.ndarray) -> TargetKind:
    known = values[~np.isnan(values)]
    if not (known[known != UNKNOWN] < 0).any():
        known = known[known != UNKNOWN]
    distinct, counts = np.unique(known, return_counts=True)
    if set(distinct) <= {0, 1}:
        letters = {word for word in table.text(column).str.lower().unique() if len(word) == 1 and word.isalpha()}
        return "class" if len(letters) > 2 else "label"  # F, N and T are three things
    if table.frame[column].dtype == "category":
        return "class"
    if (distinct != np.floor(distinct)).any() or len(distinct) > len(known) / 2:
        return "number"
    numbered = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    # Counts and ages thin out at their ends, and classes that someone numbered seldom do.
    if len(distinct) <= FEW_CLASSES or (numbered and counts.min() >= max(counts.mean() / 2, 5)):
        return "class"
    return "number"


def truth_words(table: Table, column: str) -> tuple[str, str] | None:
    """The commonest words for false and for true in a label's column; None if it has digits."""
    values = table.parse(column)[0]
    text = table.text(column)
    words = [text[values == truth].mode().tolist() for truth in (0, 1)]
    if not all(words) or not (words[0][0] + words[1][0]).isalpha():
        return None
    return words[0][0], words[1][0]


def class_values(tables: Sequence[Table], name: str) -> tuple[Value, ...]:
    """`column_values`, unless there are too few to choose among or too many to learn."""
    table = tables[0]
    column = table.need(name, ", from which the class takes its values")
    values = column_values(tables, column)
    if len(values) < 2:
        held = f'holds only "{values[0]}"' if values else "is empty"
        raise InputError(f'{table.source}: column "{column}" {held}, and a class needs two values or more.')
    rows = sum(len(each.whole_columns([column])) for each in tables if column in each.columns)
    if len(values) > min(MOST_CLASSES, max(0.9 * rows, FEW_CLASSES)):
        raise InputError(
            f'{table.source}: column "{column}" has {len(values):,} distinct values in {rows:,} rows, which is too '
            "many for a class.",
            hint=f"A class that takes its values from a column has {MOST_CLASSES:,} at most, and they recur.",
        )
    return values


def has_times(table: Table, column: str) -> bool:
    """Whether some cell of a column of dates has a time of day other than midnight."""
    times = table.text(column).str.replace(r"[ T]00:00(:00(\.0+)?)?(Z| ?[-+][\d:]+)?$", "", regex=True)
    return bool(times.str.contains(r"\d:\d\d").any())


def given_for(table: Table, name: str, as_text: bool = False) -> Declaration:
    """The given that reads the column `name` as it stands. `as_text` asks for text, whatever it holds."""
    column = table.need(name)
    table = table.whole_columns([column])
    values = column_values([table], column)
    gaps = table.names(column).isna()
    if "NA" in values:
        gaps &= table.text(column) != "NA"
    optional = bool(gaps.any())
    try:
        kind = kind_of(table, column)
    except InputError:  # numbers, with a stray word that the reader will point at
        kind = "number"
    if kind == "identifier":
        kind = "text" if table.parse(column)[1].any() else "number"
    if as_text:  # an empty note has no keyword in it, which leaves nothing undecided
        return Declaration("given", name, type="text")
    if kind == "text" or (kind == "category" and len(values) > MOST_LISTED):
        return Declaration("given", name, type="text", optional=optional)
    if kind == "category":
        return Declaration("given", name, values=values, type="category", optional=optional)
    return Declaration("given", name, type="date" if kind == "date" else "number", optional=optional)
