"""How well formulas classify, and how recordings are split to find out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from logicnet.errors import InputError, listing
from logicnet.stl.readers.recording import Recording

POOR_MEAN = 0.8  # formulas fit poorly below this balanced accuracy on their training set,
POOR_CLASS = 0.5  # or below this recall of any class


def class_scores(labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """Accuracy over the examples that have a label, each class's recall, and the mean of those."""
    known = np.array([label is not None for label in labels])
    classes = sorted(set(labels[known].tolist()))
    recall = {label: float((predicted[labels == label] == label).mean()) for label in classes}
    return {
        "examples": int(known.sum()),
        "accuracy": float((labels == predicted)[known].mean()),
        "balanced_accuracy": float(np.mean(list(recall.values()))),
        "recall": recall,
    }


def poor_fit(recall: Mapping[Any, float]) -> str | None:
    """What to tell a user whose formulas have this recall on their own training set, if anything."""
    balanced = float(np.mean(list(recall.values())))
    missed = [label for label, share in recall.items() if share < POOR_CLASS]
    if balanced >= POOR_MEAN and not missed:
        return None
    text = f"The formulas fit the training set poorly: their balanced accuracy on it is {balanced:.0%}"
    if missed:
        text += f", and they miss most of {listing(missed, 4)}"
    return f"{text}. Allow more terms, or add channels in which the classes differ."


def hold_out(recordings: Sequence[Recording], share: float, seed: int) -> tuple[list[Recording], list[Recording]]:
    """Set aside about `share` of each class's groups of recordings, but never the last that has some class."""
    classes_of: dict[str, set[str | None]] = {}
    for recording in recordings:
        classes_of.setdefault(recording.group, set()).add(recording.label)
    left = Counter(label for labels in classes_of.values() for label in labels)
    wanted = {label: max(round(share * count), 1) for label, count in left.items()}
    groups = list(classes_of)
    held = set()
    for index in np.random.default_rng(seed).permutation(len(groups)):
        labels = classes_of[groups[index]]
        if all(left[label] > 1 for label in labels) and any(wanted[label] > 0 for label in labels):
            held.add(groups[index])
            for label in labels:
                left[label] -= 1
                wanted[label] -= 1
    return [r for r in recordings if r.group not in held], [r for r in recordings if r.group in held]


def refuse_leak(train: Sequence[Recording], test: Sequence[Recording]) -> None:
    """Stop a score from being measured on a recording, or a group, that was learned from."""
    groups = {recording.group for recording in train}
    files = {recording.file.resolve() for recording in train if recording.file}
    for recording in test:
        if recording.group in groups or (recording.file and recording.file.resolve() in files):
            raise InputError(f'{recording.name}: "{recording.group}" is in both the training set and the test set.')
