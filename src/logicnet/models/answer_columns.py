"""Answers as a table's columns, and another model's columns of scores as logits."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from logicnet.errors import Message, Option
from logicnet.io.list_cells import list_columns
from logicnet.io.table import Table
from logicnet.io.target_format import TargetFormat
from logicnet.io.typed_tables import EMPTY_LIST
from logicnet.language.layout import Layout, Output
from logicnet.models.declared_columns import find_column, need_column, read_values
from logicnet.models.list_targets import ListReader

SUREST = 1e-12  # a probability of exactly 0 or 1 may still have to give way to a rule
ROUNDING = 1e-6  # by which a probability may pass 1
MOST_SPREAD = 1_000  # values of a class, or labels of a list, that get a column each


def read_scores(table: Table, layout: Layout, logits: bool) -> tuple[Tensor, set[str]]:
    """Another model's scores, as logits.

    Args:
        table: Has a column for each label, class value and number.
        layout: The declarations of the rules.
        logits: Whether the columns hold logits, and not probabilities.

    Returns:
        The logits [rows, width], and the names of the columns that they came from.
    """
    reader = _ScoreReader(table, layout, logits)
    columns: list[np.ndarray] = []
    for output in layout.outputs:
        if output.kind == "number":
            columns.append(reader.number(output))
        elif output.kind == "label":
            columns.append(reader.label(output))
        else:
            columns += reader.class_values(output)
    return torch.from_numpy(np.stack(columns, 1)), reader.used


class _ScoreReader:
    """Reads the logit columns of one output at a time, and notes in `used` which of the table's columns it read."""

    def __init__(self, table: Table, layout: Layout, logits: bool) -> None:
        self.table = table
        self.layout = layout
        self.logits = logits
        self.used: set[str] = set()

    def number(self, output: Output) -> np.ndarray:
        column = need_column(self.table, output.name, " with that number")
        self.used.add(column)
        return self.table.numbers(column, missing=False)

    def label(self, output: Output) -> np.ndarray:
        column = self._find([output.name]) or self.table.need(output.name, " with the probability of that label")
        scores = self._read(column)
        return scores if self.logits else np.log(scores / (1 - scores))

    def class_values(self, output: Output) -> list[np.ndarray]:
        columns = []
        for value in output.values:
            names = [f"{output.name}={value}"]
            if self.layout.single_class:
                names.append(str(value))
            columns.append(self._find(names))
        chosen_column = find_column(self.table, output.name)
        if chosen_column and not any(columns) and not self.logits:
            return self._from_chosen_value(output, chosen_column)
        result = []
        for value, column in zip(output.values, columns, strict=True):
            if column is None:
                column = self.table.need(f"{output.name}={value}", " with the probability of that value")
            scores = self._read(column)
            result.append(scores if self.logits else np.log(scores))
        return result

    def _from_chosen_value(self, output: Output, column: str) -> list[np.ndarray]:
        """What `predict` writes: the value, and its probability. The other values share the rest evenly."""
        chosen = read_values(self.table, column, output.name, output.values)
        probability_column = find_column(self.table, f"p_{output.name}")
        probability = self._read(probability_column) if probability_column else 1 - SUREST
        rest = (1 - probability) / max(output.size - 1, 1)
        return [np.log(np.where(chosen == position, probability, rest)) for position in range(output.size)]

    def _find(self, names: list[str]) -> str | None:
        for name in [*(f"p_{name}" for name in names), *names]:
            if column := find_column(self.table, name):
                return column
        return None

    def _read(self, column: str) -> np.ndarray:
        self.used.add(column)
        values = self.table.numbers(column, missing=False)
        if self.logits:
            return values
        bad = (values < 0) | (values > 1 + ROUNDING)
        if bad.any():
            reason = Message("is not a probability. For logits, add ", Option("logits", True), ".")
            raise self.table.bad_cell(int(bad.argmax()), column, reason)
        return values.clip(SUREST, 1 - SUREST)


def value_frame(layout: Layout, assignments: Tensor) -> pd.DataFrame:
    """A column for each output of `assignments` [rows, outputs]: 0 or 1, a class's value, or a number."""
    columns = zip(layout.outputs, assignments.numpy().T, strict=True)
    return pd.DataFrame({output.name: _spelled(output, codes) for output, codes in columns})


def answer_frame(
    layout: Layout, assignments: Tensor, probabilities: Tensor, spelling: TargetFormat | None = None
) -> pd.DataFrame:
    """The answers, and then their probabilities.

    `p_<name>` is the probability that a label is true, or that a class has the chosen value. `p_<name>=<value>` is that
    of each value. A number has neither.

    Args:
        layout: The declarations of the rules.
        assignments: [rows, outputs].
        probabilities: [rows, width].
        spelling: How the training table spelled its targets.
    """
    spelling = spelling or TargetFormat()
    chosen = assignments.numpy()
    marginals = probabilities.numpy()
    positions = {output.name: position for position, output in enumerate(layout.outputs)}
    answers: dict[str, Any] = {}
    shares: dict[str, np.ndarray] = {}
    unwritten = set()
    for found in spelling.lists:
        outputs = [positions[label] for label in found.labels]
        truths = chosen[:, outputs] == 1
        answers[found.column] = pd.array(ListReader(found).cells(truths), "string")
        if found.single_path:  # the leaf is the least likely label of its path, and as likely as the whole path
            columns = [layout.outputs[output].column for output in outputs]
            shares[f"p_{found.column}"] = np.where(truths, marginals[:, columns], 1).min(1)
        if len(found.labels) > MOST_SPREAD:
            unwritten.update(found.labels)
    for output, codes in zip(layout.outputs, chosen.T, strict=True):
        if output.name in unwritten:
            continue
        answers.setdefault(output.name, _spelled(output, codes, spelling.truths.get(output.name)))
        if output.kind == "label":
            shares.setdefault(f"p_{output.name}", marginals[:, output.column])
        elif output.kind == "class":
            shares[f"p_{output.name}"] = marginals[np.arange(len(codes)), output.column + codes.astype(np.int64)]
    for output in layout.outputs:
        if output.kind == "class" and output.size <= MOST_SPREAD:
            for column, value in enumerate(output.values, output.column):
                shares[f"p_{output.name}={value}"] = marginals[:, column]
    return pd.DataFrame(answers | shares)


def with_answers(
    table: Table, answers: pd.DataFrame, layout: Layout, spelling: TargetFormat, drop: Collection[str] = ()
) -> pd.DataFrame:
    """The table's columns, less those in `drop` and earlier probabilities, and then the answers.

    A column that is named after an output stays as `true_<name>`, unless the table has one of those already.
    """
    listed = spelling.listed
    renamed = {}
    for output in layout.outputs:
        if output.name not in listed and (column := find_column(table, output.name)):
            renamed[column] = f"true_{output.name}"
    for found in spelling.lists:
        renamed |= {column: f"true_{column}" for column in list_columns(table, found.column)}
    if listed:  # an input may share the name of a label, and then it stays
        shared = listed.intersection(table.columns) - renamed.keys()
        answers = answers.drop(
            columns=[name for name in shared if name in answers and f"p_{name}" not in table.columns]
        )
    replaced = {find_column(table, name) for name in answers.columns} - renamed.keys()
    replaced |= {column for column, name in renamed.items() if table.find(name)}
    replaced |= {column for column in table.columns if column.endswith(EMPTY_LIST)} | set(drop)
    kept = table.frame.loc[:, [column not in replaced for column in table.columns]]
    return pd.concat([kept.rename(columns=renamed).reset_index(drop=True), answers], axis=1)


def _spelled(output: Output, codes: np.ndarray, truths: tuple[str, str] | None = None) -> Any:
    """An output's column of an assignment, as it is written."""
    if output.kind == "number":
        return codes
    values = _values(output) if truths is None else pd.array(list(truths), "string")
    return values.take(codes.astype(np.int64))


def _values(output: Output) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """What each code of a label or class is written as. Whole numbers stay numbers if they fit 64 bits."""
    if output.kind == "label":
        return np.array([0, 1])
    if all(isinstance(value, int) and abs(value) < 2**63 for value in output.values):
        return np.array(output.values)
    return pd.array([str(value) for value in output.values], "string")
