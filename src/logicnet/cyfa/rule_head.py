"""Rules on the readout: it is trained with the conditional loss, and predicts the teacher's best output."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.cyfa.closed_form import PENALTIES, RidgePath, judged
from logicnet.cyfa.head import Fit
from logicnet.cyfa.inputs import as_array
from logicnet.cyfa.targets import UNKNOWN, Targets, is_missing
from logicnet.errors import InputError, Row, Unsatisfiable, did_you_mean
from logicnet.io.cells import TRUTHS
from logicnet.language.layout import Output
from logicnet.losses.conditional import ConditionalLoss
from logicnet.rules import Rules
from logicnet.tensors.inputs import as_tensor
from logicnet.training.loop import Settings, train

READOUT = Settings(epochs=60, learning_rate=0.15, patience=60)


@dataclass(frozen=True)
class RuleTargets(Targets):
    """`codes` is an assignment. `filled` [rows, width] spells it out, with a column's mean where it is unknown."""

    rules: Rules
    given: dict[str, Tensor]
    filled: np.ndarray

    def indicators(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.filled[rows]

    def _given(self, rows: np.ndarray) -> dict[str, Tensor] | None:
        return {name: values[rows] for name, values in self.given.items()} or None

    def losses(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        """The conditional loss of each row: -log q(what is known of it)."""
        return ConditionalLoss(self.rules, reduction="none")(
            logits, torch.from_numpy(self.codes[rows]), self._given(rows)
        )

    def loss(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        return self.losses(logits, rows).mean()

    def accuracy(self, logits: np.ndarray, rows: np.ndarray) -> float:
        predicted = self.rules.predict(torch.from_numpy(logits), self._given(rows)).numpy()
        return float((predicted == self.codes[rows])[self.codes[rows] != UNKNOWN].mean())


def _givens(given: Mapping[str, Any] | None, size: int) -> dict[str, Tensor]:
    tensors = {name: as_tensor(as_array(values), f'given["{name}"]', None) for name, values in (given or {}).items()}
    for name, values in tensors.items():
        if values.shape[:1] != (size,):
            raise InputError(
                f'given["{name}"] must have {size} rows, one for each prediction; got {tuple(values.shape)}.'
            )
    return tensors


def positions(rules: Rules, labels: np.ndarray) -> np.ndarray:
    """An assignment [rows, outputs] from labels: numbers are positions already, and text names the values."""
    outputs = rules.layout.outputs
    if rules.layout.sequence or any(output.kind == "number" for output in outputs):
        raise InputError("Rules on a readout may declare labels and classes, but no numbers or sequences.")
    labels = labels.reshape(len(labels), -1)
    if labels.shape[1] != len(outputs):
        raise InputError(f"The rules declare {len(outputs)} outputs, and the labels have {labels.shape[1]} columns.")
    codes = np.full(labels.shape, UNKNOWN)
    for at, output in enumerate(outputs):
        known = ~is_missing(labels[:, at])
        values, inverse = np.unique(np.array(labels[known, at].tolist()), return_inverse=True)
        codes[known, at] = np.array([_position(value, output) for value in values.tolist()], np.int64)[inverse]
    return codes


def _position(value: Any, output: Output) -> int:
    names = [str(name) for name in output.values] or ["0", "1"]
    if not isinstance(value, str):
        if value in range(len(names)):
            return int(value)
        raise InputError(f'The label {value} is no position among the {len(names)} values of "{output.name}".')
    value = value if output.values else TRUTHS.get(value.lower(), value)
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


def encode(
    rules: Rules, labels: np.ndarray, rows: np.ndarray, training: int, given: Mapping[str, Any] | None
) -> tuple[np.ndarray | None, RuleTargets]:
    """The values of a single class output, if the labels name them as text, and the targets of `rows`."""
    codes, layout = positions(rules, labels[rows]), rules.layout
    givens = {name: values[rows] for name, values in _givens(given, len(labels)).items()}
    codes = codes[:, 0] if layout.single_class else codes
    # The teacher fills in what the known outputs and the hard rules imply.
    with _renumbering(rows):
        teacher = rules.teacher(torch.zeros(len(rows), rules.width), givens or None, known=torch.from_numpy(codes))
        marginals = teacher.marginals.numpy()
    filled = marginals.round()
    settled = np.abs(marginals - filled) < 1e-6
    means = (filled * settled)[:training].sum(0) / np.maximum(settled[:training].sum(0), 1)
    filled = np.where(settled, filled, means).astype(np.float32)
    named = layout.single_class and isinstance(labels[rows[0]], str)
    classes = np.array([str(value) for value in layout.outputs[0].values]) if named else None
    return classes, RuleTargets(codes, training, rules.width, rules, givens, filled)


@torch.inference_mode(False)
def fit_ruled(features: np.ndarray, targets: RuleTargets, norm: str) -> Fit:
    """A ridge calibration, then a scale and a bias for each logit, trained through the rules on held-out scores."""
    path = RidgePath(features, targets, norm)
    training = judged(np.arange(targets.train), targets.width)
    validation = judged(np.arange(targets.train, len(features)), targets.width)
    rows = np.concatenate([training, validation])
    scores = path.held_out(training, validation)
    frequency = (path.counts + 0.5) / (targets.train + 1)
    spread = np.maximum(np.sqrt(np.square(scores).mean((1, 2))), 1e-12)
    at = int(((scores * (targets.indicators(rows) - frequency).T).mean((1, 2)) / spread).argmax())
    inputs = torch.tensor(scores[at].T / spread[at], dtype=torch.float32)
    is_label = np.array([o.kind == "label" for o in targets.rules.layout.outputs for _ in range(o.width)])
    start = torch.tensor(np.log(frequency) - is_label * np.log1p(-frequency), dtype=torch.float32)
    readout = nn.ParameterList([torch.zeros(()), torch.zeros(targets.width), torch.zeros(targets.width)])
    shared, own, shift = readout

    def logits() -> Tensor:
        return inputs * (shared + own).exp() + start + shift

    def loss(_: object) -> Tensor:
        # A unit Gaussian prior keeps the scales and biases of rare columns sensible.
        return targets.loss(logits(), rows) + (own.square().sum() + shift.square().sum()) / (2 * len(rows))

    train(readout, loss, 1, READOUT, batches=lambda: [torch.zeros(1)])
    with torch.no_grad():
        head = path.head(at, np.diag((shared + own).exp().numpy() / spread[at]), (start + shift).numpy())
        losses, accuracy = targets.losses(logits(), rows).numpy(), targets.accuracy(logits().numpy(), rows)
    return Fit(head, "ridge", losses, accuracy, path.energy(), PENALTIES.tolist(), float(PENALTIES[at]))


def decide(rules: Rules, logits: np.ndarray, given: Mapping[str, Any] | None) -> tuple[np.ndarray, np.ndarray]:
    """The best assignment that obeys the hard rules, and the teacher's marginals."""
    teacher = rules.teacher(torch.from_numpy(logits), _givens(given, len(logits)) or None)
    return teacher.mode.numpy(), teacher.marginals.numpy()
