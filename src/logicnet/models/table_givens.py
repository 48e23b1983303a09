"""A table's columns as the givens of a set of rules: numbers, categories, texts and dates, each perhaps with gaps."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from logicnet.errors import InputError
from logicnet.io.cells import spelling_key
from logicnet.io.features import days, kind_of
from logicnet.io.table import Table
from logicnet.language.ast import Declaration
from logicnet.language.derived import SECONDS_PER_DAY
from logicnet.language.layout import Layout
from logicnet.models.declared_columns import entry_names, need_column, read_values
from logicnet.tensors.given_encoder import encode_givens
from logicnet.tensors.plain import UNKNOWN

MOST_ADDED = 20  # values that an error offers to add to a category; with more, it offers text


def read_givens(table: Table, layout: Layout, skip: Collection[str] = ()) -> dict[str, Tensor]:
    """The givens of every row, encoded. Those in `skip` need no column.

    >>> import pandas as pd
    >>> from logicnet.rules import Rules
    >>> table = Table(pd.DataFrame({"Day": ["3 Jan 1970", ""], "size": ["LARGE", "small"]}), "t")
    >>> given = read_givens(table, Rules("label a; given day?: date; given size: small, large").layout)
    >>> given["day"].tolist(), given["size"].tolist()
    ([2.0, nan], [1, 0])
    """
    given: dict[str, Tensor | np.ndarray] = {}
    for declaration in layout.of_kind("given"):
        if declaration.name in skip:
            continue
        names = entry_names(declaration)
        columns = [need_column(table, name, ", which the rules declare as a given") for name in names]
        cells = np.stack([_read(table, column, declaration, layout) for column in columns], 1)
        cells = cells.reshape(len(table), *declaration.shape)
        given[declaration.name] = cells if cells.dtype == object else torch.from_numpy(cells)
    return dict(encode_givens(layout, given))


def _read(table: Table, column: str, declaration: Declaration, layout: Layout) -> np.ndarray:
    """Numbers, days and seconds with NaN for a gap, or else words with None."""
    if declaration.type == "text":
        return _texts(table, column, declaration, layout)
    if declaration.type == "category":
        positions = read_values(table, column, declaration.name, declaration.values, _wider(table, column, declaration))
        gaps = positions == UNKNOWN
        cells = np.array([*declaration.values, None], object)[np.where(gaps, -1, positions)]
    else:
        if declaration.type == "date":
            cells = np.floor(days(table, column, table.day_first.get(column), local=True))
        elif declaration.type == "datetime":
            elapsed = days(table, column, table.day_first.get(column))
            cells = np.floor((elapsed * SECONDS_PER_DAY).round(4))  # a fraction of a day is not exact
        else:
            cells = _numbers(table, column, declaration)
        gaps = np.isnan(cells)
    if gaps.any() and not declaration.optional:
        raise InputError(
            f'{table.where(int(gaps.argmax()))}: column "{column}" has no value, and the rules read it.',
            hint=f"If it may be missing, declare it like this:\n  {replace(declaration, optional=True)}",
        )
    return cells


def _wider(table: Table, column: str, declaration: Declaration) -> Callable[[], str]:
    """The advice for a cell that is no value of a category: the line that allows every cell."""

    def advice() -> str:
        known = {spelling_key(str(value)) for value in declaration.values}
        others = {spelling_key(word): word for word in table.names(column).dropna().unique()}
        values = (*declaration.values, *sorted(word for key, word in others.items() if key not in known))
        line = replace(declaration, values=values)
        if len(values) > len(declaration.values) + MOST_ADDED:
            line = replace(declaration, type="text", values=())
        return f" To allow it, declare it like this:\n  {line}"

    return advice


def _numbers(table: Table, column: str, declaration: Declaration) -> np.ndarray:
    values, unreadable = table.parse(column)
    if unreadable.any() and np.isnan(values[~unreadable]).all():
        is_date = kind_of(table, column) == "date"
        line = replace(declaration, type="date" if is_date else "text")
        reason = f"is not a number. To read it, declare it like this:\n  {line}"
        raise table.bad_cell(int(unreadable.argmax()), column, reason)
    return table.numbers(column).copy()


def _texts(table: Table, column: str, declaration: Declaration, layout: Layout) -> np.ndarray:
    """Text is never missing unless it is declared so. Even then "NA" is a word if a rule names it."""
    text = table.text(column)
    cells = text.to_numpy(object, copy=True)
    if declaration.optional:
        tests = [derived for derived in layout.derived.values() if declaration.name in derived.sources]
        named = {word for derived in tests for entry in (derived.texts, *derived.entries) for word in entry}
        cells[table.names(column).isna() & ~text.isin(named - {""})] = None
    return cells
