"""A table's columns as the outputs, givens and scores of a set of rules, and answers as columns again."""

import re
from collections.abc import Collection
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.cells import MISSING, fold, label_text
from logicnet.io.chunks import linked_groups
from logicnet.io.table import Table
from logicnet.language.layout import Layout, Output
from logicnet.models.dataset import AMOUNTS, Column, Dataset
from logicnet.tensors.plain import UNKNOWN

SUREST = 1e-12  # a probability of exactly 0 or 1 may still have to give way to a rule


def expected_columns(layout: Layout) -> list[str]:
    """The names that a table for these rules may have."""
    names = [output.name for output in layout.outputs] + layout.columns
    return [*names, *(f"p_{name}" for name in names), *layout.givens, *(d.name for d in layout.of_kind("link"))]


def find_column(table: Table, name: str) -> str | None:
    """A name's column; `edge[3]` may also be headed edge_3, and `size=small` size_small."""
    return table.find(name) or table.find(re.sub(r"[\[,=]", "_", name).replace("]", ""))


def rule_columns(table: Table, layout: Layout) -> set[str]:
    """The table's columns that belong to the rules, and so are not features."""
    names = [name for output in layout.outputs for name in (output.name, f"p_{output.name}")]
    names += [*layout.givens, *(link.name for link in layout.of_kind("link"))]
    return {column for name in names if (column := find_column(table, name))}


def read_targets(table: Table, layout: Layout, required: bool) -> Tensor:
    """[rows, outputs], with -100 for an empty cell, and 0 for a number that is filled in.

    Unless `required`, an output with no column is unknown.
    """
    targets = np.full((len(layout.outputs), len(table)), UNKNOWN)
    for row, output in zip(targets, layout.outputs, strict=True):
        column = find_column(table, output.name)
        if column is None and required:
            table.need(output.name, ", which the rules declare as an output (it may be left empty)")
        elif column is not None and output.kind == "number":
            row[:] = np.where(np.isnan(table.numbers(column)), UNKNOWN, 0)
        elif column is not None:
            row[:] = _labels(table, column) if output.kind == "label" else _classes(table, column, output)
    return torch.from_numpy(targets.T.copy())


def _labels(table: Table, column: str) -> np.ndarray:
    values, bad = table.parse(column)
    values = np.where(np.isnan(values), UNKNOWN, values)
    bad = bad | ((values != 0) & (values != 1) & (values != UNKNOWN))
    if bad.any():
        raise table.bad_cell(int(bad.argmax()), column, "is not a label: write 1 or 0, yes or no, or leave it empty.")
    return values


def _classes(table: Table, column: str, output: Output) -> np.ndarray:
    names = [str(value) for value in output.values]
    loose = pd.Series(range(len(names)), [fold(name) for name in names])
    known = dict.fromkeys((*MISSING, str(UNKNOWN)), UNKNOWN) | loose[~loose.index.duplicated(keep=False)].to_dict()
    exact = {name: position for position, name in enumerate(names)}
    codes, spellings = pd.factorize(table.text(column))
    positions = []
    for code, spelling in enumerate(spellings):
        positions.append(exact.get(spelling, known.get(fold(spelling), known.get(label_text(spelling)))))
        if positions[-1] is None:
            hint = did_you_mean(spelling, names) or f" Its values are {listing(names)}."
            raise table.bad_cell(int((codes == code).argmax()), column, f'is not a value of "{output.name}".{hint}')
    return np.array(positions)[codes]


def read_givens(table: Table, layout: Layout, skip: Collection[str] = ()) -> tuple[dict[str, Column], Tensor | None]:
    """The givens and links by name, and for each row the set of linked rows that it is in."""
    given: dict[str, Column] = {}
    for declaration in [d for d in layout.of_kind("given") if d.name not in skip]:
        names = layout.givens[layout.first[declaration.name] :][: prod(declaration.shape)]
        columns = [find_column(table, n) or table.need(n, ", which the rules declare as a given") for n in names]
        values = np.stack([table.numbers(column, missing=False) for column in columns], 1)
        given[declaration.name] = torch.from_numpy(values).reshape(len(table), *declaration.shape)
    links = [pd.factorize(table.names(column))[0] for column in link_columns(table, layout)]
    given |= {link.name: torch.tensor(codes) for link, codes in zip(layout.of_kind("link"), links, strict=True)}
    return given, torch.from_numpy(linked_groups(links)).long() if links else None


def link_columns(table: Table, layout: Layout) -> list[str]:
    return [table.need(link.name, ", which the rules declare as a link") for link in layout.of_kind("link")]


def table_examples(table: Table, layout: Layout, targets: bool | None, skip: Collection[str] = ()) -> Dataset:
    """Examples with no inputs yet. `targets` is True if each output needs a column, and None to read none."""
    if layout.sequence:
        raise InputError(f"{table.source}: is a table, and these rules are about sequences. Give a .conll file.")
    unknown = torch.tensor(UNKNOWN).expand(len(table), len(layout.outputs))
    found = unknown if targets is None else read_targets(table, layout, targets)
    given, groups = read_givens(table, layout, skip)
    inputs: dict[str, Column] = {}
    if targets is not None and layout.of_kind("number"):
        names = [find_column(table, output.name) for output in layout.outputs if output.kind == "number"]
        amounts = [table.numbers(name) if name else np.full(len(table), np.nan) for name in names]
        inputs[AMOUNTS] = torch.from_numpy(np.stack(amounts, 1))
    lines = torch.tensor(table.frame.index.to_numpy())
    return Dataset(inputs, found, given, f"{table.source}, {table.unit}", lines, groups)


def read_scores(table: Table, layout: Layout, logits: bool) -> tuple[Tensor, set[str]]:
    """Another model's probabilities, or its `logits`, as logits [rows, width], and the columns they came from."""
    used: set[str] = set()

    def read(*names: str) -> np.ndarray | None:
        column = next(filter(None, (find_column(table, p + name) for p in ("p_", "") for name in names)), None)
        if column is None:
            return None
        used.add(column)
        values = table.numbers(column, missing=False)
        if not logits and (bad := (values < 0) | (values > 1 + 1e-6)).any():
            raise table.bad_cell(int(bad.argmax()), column, "is not a probability. For logits, add --logits.")
        return values if logits else values.clip(SUREST, 1 - SUREST)

    pieces: list[Any] = []
    for output in layout.outputs:
        if output.kind == "number":
            used.add(name := find_column(table, output.name) or table.need(output.name, " with that number"))
            pieces.append(table.numbers(name, missing=False))
            continue
        if output.kind == "label":
            values = read(output.name)
            if values is None:
                table.need(output.name, " with the probability of that label")
            pieces.append(values if logits else np.log(values / (1 - values)))  # type: ignore[operator]
            continue
        scores = [read(f"{output.name}={value}", *[str(value)] * layout.single_class) for value in output.values]
        if all(score is None for score in scores) and not logits and (column := find_column(table, output.name)):
            # What predict writes: the class, and its probability. The rest is shared evenly.
            chosen = _classes(table, column, output)
            sure: Any = read(output.name) if find_column(table, f"p_{output.name}") else 1 - SUREST
            scores = [np.where(chosen == i, sure, (1 - sure) / max(output.size - 1, 1)) for i in range(output.size)]
        for value, score in zip(output.values, scores, strict=True):
            if score is None:
                table.need(f"{output.name}={value}", " with the probability of that value")
            pieces.append(score if logits else np.log(score))  # type: ignore[arg-type]
    return torch.from_numpy(np.stack(pieces, 1)), used


def answer_frame(layout: Layout, assignments: Tensor, probabilities: Tensor) -> pd.DataFrame:
    """A column for each output, then `p_<name>`: that a label is true, or that a class has the chosen value.

    A number has no such column.
    """
    chosen, shares = assignments.numpy(), probabilities.numpy()
    answers, beliefs = {}, {}
    for output, positions in zip(layout.outputs, chosen.T, strict=True):
        if output.kind == "number":
            answers[output.name] = positions
            continue
        positions = positions.astype(np.int64)
        numeric = all(isinstance(value, int) and abs(value) < 2**63 for value in output.values)
        values = np.array(output.values or (0, 1)) if numeric else pd.array(list(map(str, output.values)), "str")
        answers[output.name] = values.take(positions)
        beliefs[f"p_{output.name}"] = shares[np.arange(len(chosen)), output.column + positions * bool(output.values)]
    return pd.DataFrame(answers | beliefs)


def with_answers(table: Table, answers: pd.DataFrame, drop: Collection[str] = ()) -> pd.DataFrame:
    """The table's other columns, then the answers."""
    replaced = {find_column(table, name) for name in answers.columns} | set(drop)
    kept = table.frame.loc[:, [column not in replaced for column in table.columns]]
    return pd.concat([kept.reset_index(drop=True), answers], axis=1)
