"""Answers as a table's columns, and another model's columns of scores as logits."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from logicnet.errors import Message, Option
from logicnet.io.table import Table
from logicnet.language.layout import Layout, Output
from logicnet.models.tabular import find_column, need_column, read_classes

SUREST = 1e-12  # a probability of exactly 0 or 1 may still have to give way to a rule
ROUNDING = 1e-6  # by which a probability may pass 1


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
        chosen = read_classes(self.table, column, output)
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
    columns = {}
    for output, chosen in zip(layout.outputs, assignments.numpy().T, strict=True):
        if output.kind == "number":
            columns[output.name] = chosen
        else:
            columns[output.name] = _values(output).take(chosen.astype(np.int64))
    return pd.DataFrame(columns)


def answer_frame(layout: Layout, assignments: Tensor, probabilities: Tensor) -> pd.DataFrame:
    """A column for each output, then `p_<name>`: that a label is true, or that a class has the chosen value.

    Args:
        layout: The declarations of the rules.
        assignments: [rows, outputs].
        probabilities: [rows, width]. A number gets no `p_` column.
    """
    marginals = probabilities.numpy()
    rows = np.arange(len(marginals))
    columns = {}
    for output, chosen in zip(layout.outputs, assignments.numpy().T, strict=True):
        if output.kind == "label":
            columns[f"p_{output.name}"] = marginals[:, output.column]
        elif output.kind == "class":
            columns[f"p_{output.name}"] = marginals[rows, output.column + chosen.astype(np.int64)]
    return pd.concat([value_frame(layout, assignments), pd.DataFrame(columns)], axis=1)


def with_answers(table: Table, answers: pd.DataFrame, drop: Collection[str] = ()) -> pd.DataFrame:
    """The table's columns, less those that the answers replace and those in `drop`, and then the answers."""
    replaced = {find_column(table, name) for name in answers.columns} | set(drop)
    kept = table.frame.loc[:, [column not in replaced for column in table.columns]]
    return pd.concat([kept.reset_index(drop=True), answers], axis=1)


def _values(output: Output) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """What each code of a label or class is written as. Whole numbers stay numbers if they fit 64 bits."""
    if output.kind == "label":
        return np.array([0, 1])
    if all(isinstance(value, int) and abs(value) < 2**63 for value in output.values):
        return np.array(output.values)
    return pd.array([str(value) for value in output.values], "str")
