"""Rules on the readout: it is trained with the conditional loss, and predicts the teacher's best output."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.cyfa.closed_form import PENALTIES, RidgePath, scoring_sample
from logicnet.cyfa.head import HeadFit, Norm
from logicnet.cyfa.inputs import ArrayInput, as_array
from logicnet.cyfa.targets import HeadTargets, is_missing
from logicnet.errors import InputError, Row, Unsatisfiable, did_you_mean
from logicnet.io.cells import TRUTHS
from logicnet.language.layout import Output
from logicnet.losses.conditional import ConditionalLoss
from logicnet.rules import Rules
from logicnet.tensors.inputs import as_tensor
from logicnet.tensors.plain import UNKNOWN
from logicnet.training.loop import Settings, train

READOUT = Settings(epochs=60, learning_rate=0.15, patience=60)


@dataclass(frozen=True)
class RuleHeadTargets(HeadTargets):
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
        loss = ConditionalLoss(self.rules, reduction="none")
        return loss(logits, torch.from_numpy(self.codes[rows]), self._given(rows))

    def loss(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        return self.losses(logits, rows).mean()

    def accuracy(self, logits: np.ndarray, rows: np.ndarray) -> float:
        predicted = self.rules.predict(torch.from_numpy(logits), self._given(rows)).numpy()
        codes = self.codes[rows]
        return float((predicted == codes)[codes != UNKNOWN].mean())


def _givens(given: Mapping[str, ArrayInput] | None, size: int) -> dict[str, Tensor]:
    tensors = {name: as_tensor(as_array(values), f'given["{name}"]', None) for name, values in (given or {}).items()}
    for name, values in tensors.items():
        if values.shape[:1] != (size,):
            raise InputError(
                f'given["{name}"] must have {size} rows, one for each prediction; got {tuple(values.shape)}.'
            )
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


def encode_assignments(
    rules: Rules, labels: np.ndarray, rows: np.ndarray, train: int, given: Mapping[str, ArrayInput] | None
) -> tuple[np.ndarray | None, RuleHeadTargets]:
    """The values of a single class output, if the labels name them as text, and the targets of `rows`."""
    layout = rules.layout
    codes = as_assignment(rules, labels[rows])
    if layout.single_class:
        codes = codes[:, 0]
    givens = {name: values[rows] for name, values in _givens(given, len(labels)).items()}

    # The teacher fills in what the known outputs and the hard rules imply.
    with _renumbering(rows):
        teacher = rules.teacher(torch.zeros(len(rows), rules.width), givens or None, known=torch.from_numpy(codes))
        marginals = teacher.marginals.numpy()
    rounded = marginals.round()
    settled = np.abs(marginals - rounded) < 1e-6
    means = (rounded * settled)[:train].sum(0) / np.maximum(settled[:train].sum(0), 1)
    filled = np.where(settled, rounded, means).astype(np.float32)

    classes = None
    if layout.single_class and isinstance(labels[rows[0]], str):
        classes = np.array([str(value) for value in layout.outputs[0].values])
    return classes, RuleHeadTargets(codes, train, rules.width, rules, givens, filled)


@torch.inference_mode(False)
def fit_rule_head(features: np.ndarray, targets: RuleHeadTargets, norm: Norm) -> HeadFit:
    """A ridge calibration, then a scale and a bias for each logit, trained through the rules on held-out scores."""
    path = RidgePath(features, targets, norm)
    training = scoring_sample(np.arange(targets.train), targets.width)
    validation = scoring_sample(np.arange(targets.train, len(features)), targets.width)
    rows = np.concatenate([training, validation])
    scores = path.held_out(training, validation)

    # Take the penalty whose held-out scores correlate best with the targets.
    frequency = (path.counts + 0.5) / (targets.train + 1)
    spread = np.maximum(np.sqrt(np.square(scores).mean((1, 2))), 1e-12)
    covariance = (scores * (targets.indicators(rows) - frequency).T).mean((1, 2))
    penalty = int((covariance / spread).argmax())
    inputs = torch.tensor(scores[penalty].T / spread[penalty], dtype=torch.float32)

    # The logits start at the frequencies: log-odds for a label, and log-probabilities for a class.
    outputs = targets.rules.layout.outputs
    is_label = np.array([output.kind == "label" for output in outputs for _ in range(output.width)])
    prior = torch.tensor(np.log(frequency) - np.where(is_label, np.log1p(-frequency), 0), dtype=torch.float32)
    readout = nn.ParameterList([torch.zeros(()), torch.zeros(targets.width), torch.zeros(targets.width)])
    shared_log_scale, own_log_scale, shift = readout

    def scale() -> Tensor:
        return (shared_log_scale + own_log_scale).exp()

    def logits() -> Tensor:
        return inputs * scale() + prior + shift

    def loss(_: object) -> Tensor:
        # A unit Gaussian prior keeps the scales and biases of rare columns sensible.
        return targets.loss(logits(), rows) + (own_log_scale.square().sum() + shift.square().sum()) / (2 * len(rows))

    train(readout, loss, 1, READOUT, batches=lambda: [torch.zeros(1)])  # an epoch is one step on all the rows
    with torch.no_grad():
        return HeadFit(
            head=path.head(penalty, np.diag(scale().numpy() / spread[penalty]), (prior + shift).numpy()),
            method="ridge",
            losses=targets.losses(logits(), rows).numpy(),
            accuracy=targets.accuracy(logits().numpy(), rows),
            energy=path.energy(),
            energy_at=PENALTIES.tolist(),
            kept_at=float(PENALTIES[penalty]),
        )


def decide(rules: Rules, logits: np.ndarray, given: Mapping[str, ArrayInput] | None) -> tuple[np.ndarray, np.ndarray]:
    """The best assignment that obeys the hard rules, and the teacher's marginals."""
    teacher = rules.teacher(torch.from_numpy(logits), _givens(given, len(logits)) or None)
    return teacher.mode.numpy(), teacher.marginals.numpy()
