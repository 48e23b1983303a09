"""The labels of the rows that a head is fitted and judged on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from logicnet.cyfa.inputs import ArrayInput, as_array, as_rows
from logicnet.errors import InputError, listing
from logicnet.tensors.plain import UNKNOWN

if TYPE_CHECKING:
    from torch import Tensor

MAX_CLASSES = 2000


@dataclass(frozen=True)
class HeadTargets:
    """One class a row. The first `train` rows are for training and the rest for validation.

    `codes` holds positions among `width` classes, and UNKNOWN for a class that no training row has.
    """

    codes: np.ndarray
    train: int
    width: int

    def indicators(self, rows: np.ndarray | slice) -> np.ndarray:
        """[rows, width]: 1 where the row has that column's class."""
        return (self.codes[rows, None] == np.arange(self.width)).astype(np.float32)

    def loss(self, logits: "Tensor", rows: np.ndarray) -> "Tensor":
        """The mean loss of logits [rows, width]."""
        import torch

        return torch.nn.functional.cross_entropy(logits, torch.from_numpy(self.codes[rows]))

    def accuracy(self, logits: np.ndarray, rows: np.ndarray) -> float:
        """The share of `rows` that logits [rows, width] get right."""
        return float((logits.argmax(1) == self.codes[rows]).mean())


def as_labels(y: ArrayInput, size: int, columns: bool = False) -> np.ndarray:
    """One label a row, or with `columns` perhaps a row of them."""
    if y is None:
        raise InputError("There are no labels: fit requires y to be passed, but the target y is None.")
    labels = as_array(y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        labels = np.array(y, object)  # NumPy would spell a NaN among strings "nan"
    if labels.ndim > 1 and labels.size == len(labels):
        labels = labels.reshape(-1)
    if columns and labels.ndim > 2:
        labels = labels.reshape(len(labels), -1)
    if labels.shape[:1] != (size,) or (labels.ndim > 1 and not columns):
        hint = "Several outputs need rules that declare them." if labels.ndim > 1 else None
        raise InputError(f"y must hold one label for each of the {size} rows; got shape {labels.shape}.", hint=hint)
    return labels


def is_missing(labels: np.ndarray) -> np.ndarray:
    """Where a label is None, NaN, empty text or -100."""
    if labels.dtype.kind == "O":
        import pandas as pd

        missing = pd.isna(labels)
        missing[~missing] = (labels[~missing] == "") | (labels[~missing] == UNKNOWN)
        return missing
    if labels.dtype.kind in "US":
        return np.char.str_len(labels) == 0
    return np.isnan(labels) | (labels == UNKNOWN)


def has_label(labels: np.ndarray) -> np.ndarray:
    """Which rows have a label, in any of their columns."""
    return np.any(~is_missing(labels).reshape(len(labels), -1), axis=1)


def _minus_one_is_a_gap(labels: np.ndarray) -> bool:
    """Whether -1 marks a row without a label. It is a class beside other negative ones, and in a pair of -1 and 1."""
    if labels.ndim != 1 or labels.dtype.kind not in "if":
        return False
    if np.unique(labels).tolist() == [-1, 0, 1]:
        raise InputError(
            "The labels are -1, 0 and 1, so -1 could be a class or mark a node without a label.",
            hint="If it is a class, list the labelled nodes in train_idx. If it is not, write -100 in its place.",
        )
    return bool((np.abs(labels) != 1).any() and not (labels < -1).any())


def split_rows(
    labels: np.ndarray, train_idx: ArrayInput, val_idx: ArrayInput, minus_one_is_unlabelled: bool
) -> tuple[np.ndarray, int]:
    """The labelled training rows followed by the labelled validation rows, and how many are for training.

    Without `train_idx`, every row outside `val_idx` trains, and only then may -1 mark a row without a label.
    """
    size = len(labels)
    known = has_label(labels)
    validation = as_rows(val_idx, size, "val_idx")
    if train_idx is None:
        if minus_one_is_unlabelled and _minus_one_is_a_gap(labels[known]):
            known &= labels != -1
        train = np.setdiff1d(np.arange(size), validation, assume_unique=True)
    else:
        train = as_rows(train_idx, size, "train_idx")
        both = np.intersect1d(train, validation, assume_unique=True)
        if both.size:
            raise InputError(f"Row {both[0]} is in both train_idx and val_idx. A row cannot validate its own training.")
    train = train[known[train]]
    validation = validation[known[validation]]
    if not train.size:
        raise InputError("No training row has a label.")
    return np.concatenate([train, validation]), len(train)


def encode_labels(labels: np.ndarray, train: int) -> tuple[np.ndarray, HeadTargets]:
    """The classes of the first `train` labels, and every label as a position among them."""
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "S":
        labels = labels.astype(str)
    if labels.dtype.kind not in "biufU":
        raise InputError(f"Labels must be whole numbers or text; got {labels.dtype}.")
    classes = np.unique(labels[:train])
    if labels.dtype.kind == "f":
        fractions = classes[(classes != np.round(classes)) | np.isinf(classes)]
        if fractions.size:
            raise InputError(f"The label {fractions[0]} is continuous, not a class. Use whole numbers or text.")
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = "one class" if len(classes) == 1 else len(classes)
        raise InputError(
            f"Training needs 2 to {MAX_CLASSES} classes, and its rows have {found}: {listing(classes, 4)}."
        )
    nearest = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
    codes = np.where(classes[nearest] == labels, nearest, UNKNOWN)
    return classes, HeadTargets(codes, train, len(classes))
