"""Labels under rules: an assignment for each row, of which any part may be unknown."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.cyfa.inputs import ArrayInput, as_array
from logicnet.cyfa.targets import HeadTargets, as_labels, is_missing
from logicnet.errors import InputError, Row, Unsatisfiable, did_you_mean
from logicnet.io.cells import TRUTHS
from logicnet.language.layout import Output
from logicnet.losses.conditional import ConditionalLoss
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.inputs import as_tensor
from logicnet.tensors.links import Pairs
from logicnet.tensors.plain import UNKNOWN

Givens = Mapping[str, ArrayInput] | None


@dataclass(frozen=True)
class RuleHeadTargets(HeadTargets):
    """`codes` is an assignment.

    Attributes:
        given: The givens of these rows, without the links.
        filled: [rows, width]: the assignment spelled out, with an estimate where it is unknown.
        complete: How many training rows leave nothing open, once the hard rules are applied. They come first.
    """

    rules: Rules
    given: dict[str, Tensor]
    filled: np.ndarray
    complete: int

    def indicators(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.filled[rows]

    def _given(self, rows: np.ndarray) -> dict[str, Any] | None:
        # Rows are fitted one by one, since most of a labelled node's neighbours have no label.
        no_pairs = {link: Pairs(torch.zeros(0, 2, dtype=torch.long)) for link in _links(self.rules)}
        return {name: values[rows] for name, values in self.given.items()} | no_pairs or None

    def losses(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        """The conditional loss of each row: -log q(what is known of it)."""
        loss = ConditionalLoss(self.rules, reduction="none")
        return loss(logits, torch.from_numpy(self.codes[rows]), self._given(rows))

    def loss(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        return self.losses(logits, rows).mean()

    def accuracy(self, logits: np.ndarray, rows: np.ndarray) -> float:
        predicted = self.rules.predict(torch.from_numpy(logits), self._given(rows)).numpy()
        codes = self.codes[rows]
        return float((predicted == codes)[codes != UNKNOWN].mean())

    def posterior(self, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The teacher's marginals [rows, width], given what is known of each row."""
        known = torch.from_numpy(self.codes[rows])
        return self.rules.teacher(torch.from_numpy(logits), self._given(rows), known=known).marginals.numpy()

    def take(self, rows: np.ndarray, train: int, complete: int) -> "RuleHeadTargets":
        """The targets of `rows`, of which the first `train` are for training."""
        given = {name: values[rows] for name, values in self.given.items()}
        return replace(
            self, codes=self.codes[rows], train=train, given=given, filled=self.filled[rows], complete=complete
        )


def _links(rules: Rules) -> list[str]:
    return [link.name for link in rules.layout.of_kind("link")]


def with_edges(rules: Rules, given: Givens, edges: np.ndarray) -> Givens:
    """`given`, with the graph's distinct edges [2, edges] as the pairs of each link that it leaves out."""
    unbound = [link for link in _links(rules) if link not in (given or {})]
    if not unbound:
        return given
    pairs = Pairs(np.unique(edges[:, edges[0] != edges[1]].T, axis=0))
    return dict.fromkeys(unbound, pairs) | dict(given or {})


def _row_givens(rules: Rules, given: Givens, size: int) -> dict[str, Tensor]:
    """The givens that are no links, encoded, with a row for each of `size` rows."""
    plain = {name: values for name, values in (given or {}).items() if name not in _links(rules)}
    tensors = {}
    for name, values in rules.givens.encode(plain).items():
        tensors[name] = as_tensor(as_array(values), f'given["{name}"]', None)
        shape = tuple(tensors[name].shape)
        if shape[:1] != (size,):
            raise InputError(f'given["{name}"] must have {size} rows, one for each prediction; got {shape}.')
    return tensors


def as_assignment(rules: Rules, labels: np.ndarray) -> np.ndarray:
    """An assignment [rows, outputs] from labels: numbers are positions already, and text names the values."""
    outputs = rules.layout.outputs
    if rules.layout.sequence or any(output.kind == "number" for output in outputs):
        raise InputError("Rules on a readout may declare labels and classes, but no numbers or sequences.")
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] != len(outputs):
        raise InputError(f"The rules declare {len(outputs)} outputs, and the labels have {labels.shape[1]} columns.")
    codes = np.full(labels.shape, UNKNOWN)
    for column, output in enumerate(outputs):
        known = ~is_missing(labels[:, column])
        values, inverse = np.unique(np.array(labels[known, column].tolist()), return_inverse=True)
        codes[known, column] = np.array([_position(value, output) for value in values.tolist()], np.int64)[inverse]
    return codes


def _position(value: str | float, output: Output) -> int:
    names = [str(name) for name in output.values] or ["0", "1"]
    if not isinstance(value, str):
        if value in range(len(names)):
            return int(value)
        raise InputError(f'The label {value} is no position among the {len(names)} values of "{output.name}".')
    if not output.values:
        value = TRUTHS.get(value.lower(), value)
    if value not in names:
        raise InputError(f'The label "{value}" is not a value of "{output.name}".{did_you_mean(value, names)}')
    return names.index(value)


@contextmanager
def _renumbering(rows: np.ndarray) -> Iterator[None]:
    """Name the caller's row, not its place among the labelled ones."""
    try:
        yield
    except Unsatisfiable as error:
        if error.row is None:
            raise
        row = int(rows[error.row])
        names = ", ".join(f'"{name}"' for name in error.rules)
        raise Unsatisfiable(
            "The labels of ", Row(row, f"row {row}"), f" break the hard rules: {names}.", rules=error.rules
        ) from error


def _codes(rules: Rules, labels: np.ndarray) -> np.ndarray:
    """Labels as the rules take an assignment."""
    codes = as_assignment(rules, labels)
    return codes[:, 0] if rules.layout.single_class else codes


def encode_assignments(
    rules: Rules, labels: np.ndarray, rows: np.ndarray, train: int, given: Givens
) -> tuple[np.ndarray | None, np.ndarray, RuleHeadTargets]:
    """The classes if the one output is a class, `rows` with the complete training rows first, and their targets."""
    givens = {name: values[rows] for name, values in _row_givens(rules, given, len(labels)).items()}
    zeros = np.zeros((len(rows), rules.width), np.float32)
    targets = RuleHeadTargets(_codes(rules, labels[rows]), train, rules.width, rules, givens, zeros, 0)

    # The teacher fills in what the known outputs and the hard rules imply.
    with _renumbering(rows):
        marginals = targets.posterior(zeros, np.arange(len(rows)))
    rounded = marginals.round()
    settled = np.abs(marginals - rounded) < 1e-6
    complete = settled[:train].all(1)
    # What is left open starts from each column's frequency, and from what the rest of the row says about it.
    frequency = ((rounded * settled)[:train].sum(0) + 0.5) / (settled[:train].sum(0) + 1)
    if not settled.all():
        marginals = targets.posterior(zeros + frequency_logits(rules, frequency), np.arange(len(rows)))
    targets = replace(targets, filled=np.where(settled, rounded, marginals).astype(np.float32))
    order = np.concatenate([np.argsort(~complete, kind="stable"), np.arange(train, len(rows))])

    classes = None
    layout = rules.layout
    if layout.single_class:
        classes = np.arange(rules.width)
        if isinstance(labels[rows[0]], str):
            classes = np.array([str(value) for value in layout.outputs[0].values])
    return classes, rows[order], targets.take(order, train, int(complete.sum()))


def frequency_logits(rules: Rules, frequency: np.ndarray) -> np.ndarray:
    """Float32 logits [width] for these frequencies: log-odds for a label, and log-probabilities for a class."""
    outputs = rules.layout.outputs
    is_label = np.array([output.kind == "label" for output in outputs for _ in range(output.width)])
    return (np.log(frequency) - np.where(is_label, np.log1p(-frequency), 0)).astype(np.float32)


def teacher_of(rules: Rules, logits: np.ndarray, given: Givens, known: ArrayInput) -> Teacher:
    """The teacher of every row, conditioned on the labels in `known`."""
    links = {name: pairs for name, pairs in (given or {}).items() if name in _links(rules)}
    givens = links | _row_givens(rules, given, len(logits))
    if known is not None:
        known = torch.from_numpy(_codes(rules, as_labels(known, len(logits), columns=True)))
    return rules.teacher(torch.from_numpy(logits), givens or None, known=known)
