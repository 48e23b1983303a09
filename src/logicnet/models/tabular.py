"""A table's columns as the targets, givens and links of a set of rules."""

import re
from collections.abc import Collection, Iterable
from math import prod

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.cells import fold, label_text, without_period
from logicnet.io.chunks import linked_groups
from logicnet.io.list_cells import list_columns
from logicnet.io.table import Table
from logicnet.language.ast import Declaration
from logicnet.language.layout import Layout, Output
from logicnet.models.dataset import Column, Dataset, TargetUse
from logicnet.models.list_targets import ListReader, listed_columns
from logicnet.models.targets import Targets
from logicnet.tensors.plain import UNKNOWN


def expected_columns(layout: Layout) -> list[str]:
    """The names that a table for these rules may have."""
    names = [output.name for output in layout.outputs] + layout.columns
    links = [link.name for link in layout.of_kind("link")]
    return [*names, *(f"p_{name}" for name in names), *layout.givens, *links]


def find_column(table: Table, name: str) -> str | None:
    """A name's column; `edge[3]` may also be headed edge_3, and `size=small` size_small."""
    return table.find(name) or table.find(re.sub(r"[\[,=]", "_", name).replace("]", ""))


def need_column(table: Table, name: str, why: str) -> str:
    """As `find_column`, for a column that must be there. `why` follows its name in the error."""
    return find_column(table, name) or table.need(name, why)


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


def entry_names(declaration: Declaration) -> list[str]:
    """A declared name, or for an array the name of each entry: "edge[0]", "edge[1]"."""
    if not declaration.shape:
        return [declaration.name]
    return [f"{declaration.name}[{','.join(map(str, index))}]" for index in np.ndindex(declaration.shape)]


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
    given = _read_givens(table, layout, skip)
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


def read_classes(table: Table, column: str, output: Output) -> np.ndarray:
    """[rows]: the position of each cell among the values of a class, or -100 for an empty cell.

    An exact spelling wins. Letter case and spacing are overlooked where only one value then fits.
    """
    names = [str(value) for value in output.values]
    exact = {name: position for position, name in enumerate(names)}
    folded = pd.Series(range(len(names)), [fold(name) for name in names])
    loose = dict.fromkeys((*table.missing, str(UNKNOWN)), UNKNOWN)
    loose |= folded[~folded.index.duplicated(keep=False)].to_dict()
    codes, spellings = pd.factorize(table.text(column))
    positions = []
    for code, spelling in enumerate(spellings):
        if spelling in exact:
            positions.append(exact[spelling])
        elif fold(spelling) in loose:
            positions.append(loose[fold(spelling)])
        elif label_text(spelling) in loose:
            positions.append(loose[label_text(spelling)])
        elif fold(without_period(spelling)) in loose:
            positions.append(loose[fold(without_period(spelling))])
        else:
            advice = did_you_mean(spelling, names) or f" Its values are {listing(names)}."
            raise table.bad_cell(int((codes == code).argmax()), column, f'is not a value of "{output.name}".{advice}')
    return np.array(positions)[codes]


def read_target(table: Table, column: str, output: Output) -> np.ndarray:
    """[rows]: a number with NaN for an empty cell, or the code of a label or class with -100."""
    if output.kind == "number":
        return table.numbers(column)
    if output.kind == "label":
        return _read_labels(table, column)
    return read_classes(table, column, output)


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


def _read_givens(table: Table, layout: Layout, skip: Collection[str]) -> dict[str, Column]:
    given: dict[str, Column] = {}
    for declaration in layout.of_kind("given"):
        if declaration.name in skip:
            continue
        first = layout.first[declaration.name]
        names = layout.givens[first : first + prod(declaration.shape)]
        columns = [need_column(table, name, ", which the rules declare as a given") for name in names]
        values = _side_by_side([table.numbers(column, missing=False) for column in columns])
        given[declaration.name] = values.reshape(len(table), *declaration.shape)
    return given


def _side_by_side(columns: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(columns, 1))
