"""A table's columns as the targets, givens and links of a set of rules."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from logicnet.errors import InputError
from logicnet.io.chunks import linked_groups
from logicnet.io.list_cells import list_columns
from logicnet.io.table import Table
from logicnet.language.layout import Layout, Output
from logicnet.models.dataset import Column, Dataset, TargetUse
from logicnet.models.declared_columns import entry_names, find_column, read_values
from logicnet.models.list_targets import ListReader, listed_columns
from logicnet.models.table_givens import read_givens
from logicnet.models.targets import Targets
from logicnet.tensors.plain import UNKNOWN


def expected_columns(layout: Layout) -> list[str]:
    """The names that a table for these rules may have."""
    names = [output.name for output in layout.outputs] + layout.columns
    links = [link.name for link in layout.of_kind("link")]
    givens = [name for declaration in layout.of_kind("given") for name in entry_names(declaration)]
    return [*names, *(f"p_{name}" for name in names), *givens, *links]


def link_columns(table: Table, layout: Layout) -> list[str]:
    """The column of each link."""
    return [table.need(link.name, ", which the rules declare as a link") for link in layout.of_kind("link")]


def rule_columns(table: Table, layout: Layout) -> set[str]:
    """The table's columns that the rules name: `answer_columns`, and those of the givens."""
    return answer_columns(table, layout) | given_columns(table, layout)


def given_columns(table: Table, layout: Layout) -> set[str]:
    """The table's columns that the rules read as givens."""
    names = [name for declaration in layout.of_kind("given") for name in entry_names(declaration)]
    return _found(table, names)


def answer_columns(table: Table, layout: Layout) -> set[str]:
    """The table's columns that are never features: targets, what `predict` wrote about them, and links."""
    names = [link.name for link in layout.of_kind("link")]
    listed = table.targets.listed  # a feature may share the name of such a label
    names += [output.name for output in layout.outputs if output.name not in listed]
    for name in [*(output.name for output in layout.outputs), *(found.column for found in table.targets.lists)]:
        names += [f"p_{name}", f"true_{name}"]
    names += [f"p_{name}" for name in layout.columns if "=" in name]
    return _found(table, names) | listed_columns(table)


def _found(table: Table, names: Iterable[str]) -> set[str]:
    return {column for name in names if (column := find_column(table, name))}


def table_examples(table: Table, layout: Layout, targets: TargetUse, skip: Collection[str] = ()) -> Dataset:
    """A table's rows with their targets, givens and links, and no inputs yet.

    Args:
        table: The rows.
        layout: The declarations of the rules.
        targets: Whether each output needs a column, may lack one, or is not read.
        skip: Givens that the caller works out, and that need no column.
    """
    if layout.sequence:
        raise InputError(f"{table.source}: is a table, and these rules are about sequences.", hint="Give a CoNLL file.")
    known = _read_targets(table, layout, targets)
    given: dict[str, Column] = dict(read_givens(table, layout, skip))
    links = [pd.factorize(table.names(column))[0] for column in link_columns(table, layout)]
    for link, keys in zip(layout.of_kind("link"), links, strict=True):
        given[link.name] = torch.tensor(keys)
    return Dataset(
        inputs={},
        targets=known,
        given=given,
        place=f"{table.source}, {table.unit}",
        lines=torch.tensor(table.frame.index.to_numpy()),
        indices=torch.arange(len(table)),
        groups=torch.from_numpy(linked_groups(links)).long() if links else None,
    )


def read_target(table: Table, column: str, output: Output) -> np.ndarray:
    """[rows]: a number with NaN for an empty cell, or the code of a label or class with -100."""
    if output.kind == "number":
        return table.numbers(column)
    if output.kind == "label":
        return _read_labels(table, column)
    return read_values(table, column, output.name, output.values)


def _read_labels(table: Table, column: str) -> np.ndarray:
    values, unreadable = table.parse(column)
    values = np.where(np.isnan(values), UNKNOWN, values)
    bad = unreadable | ((values != 0) & (values != 1) & (values != UNKNOWN))
    if bad.any():
        raise table.bad_cell(int(bad.argmax()), column, "is not a label: write 1 or 0, yes or no, or leave it empty.")
    return values


def _read_targets(table: Table, layout: Layout, use: TargetUse) -> Targets:
    if use == "ignored":
        return Targets.of(layout, torch.tensor(UNKNOWN).expand(len(table), len(layout.outputs)))
    codes = np.full((len(layout.outputs), len(table)), UNKNOWN)
    numbers = []
    positions = {output.name: position for position, output in enumerate(layout.outputs)}
    for found in table.targets.lists:
        if use == "required" or list_columns(table, found.column):
            codes[[positions[label] for label in found.labels]] = ListReader(found).read(table).T
    listed = table.targets.listed
    for output_codes, output in zip(codes, layout.outputs, strict=True):
        if output.name in listed:
            continue
        column = find_column(table, output.name)
        if column is None and use == "required":
            column = table.need(output.name, ", which the rules declare as an output (it may be left empty)")
        if output.kind == "number":
            values = np.full(len(table), np.nan) if column is None else table.numbers(column)
            output_codes[~np.isnan(values)] = 0
            numbers.append(values)
        elif column is not None:
            output_codes[:] = read_target(table, column, output)
    return Targets.of(layout, torch.from_numpy(codes.T.copy()), _side_by_side(numbers) if numbers else None)


def _side_by_side(columns: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(columns, 1))
