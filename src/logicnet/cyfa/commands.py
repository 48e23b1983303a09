"""What `logicnet cyfa` does: from a graph that was read from files to a fitted model, or to a table of predictions."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from logicnet.cyfa.graph_model import GraphModel
from logicnet.cyfa.inputs import as_rows
from logicnet.cyfa.node_model import NodeModel
from logicnet.cyfa.readers.graphs import GraphBatch, GraphData
from logicnet.cyfa.readers.schemas import NodeTableSchema
from logicnet.cyfa.targets import as_labels, has_label, split_rows
from logicnet.errors import InputError, Intractable, Message

FileClassifier = NodeModel | GraphModel


@contextmanager
def _naming(path: Path, data: GraphData) -> Iterator[None]:
    """Errors about arrays name no file, and count rows from 0. Add the file, and the row's id."""
    try:
        yield
    except InputError as error:
        if error.row is None:
            raise error.prefixed(f"{path}: ") from error
        raise error.prefixed(f"{path}, id {data.ids[error.row]}: ") from error


def _model_inputs(data: GraphData) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that pass the graph to a classifier: by position, and by name."""
    if data.starts is None:
        return (data.x, data.edge_index), {"edge_weight": data.edge_weight, "node_ids": data.ids, "given": data.given}
    return (GraphBatch(data.x, data.edge_index, data.starts, data.edge_attr),), {}


def _split(data: GraphData, labels: np.ndarray) -> dict[str, np.ndarray]:
    """The rows of each part. Without a "train" part, every labelled row outside the other two trains."""
    parts = {part: as_rows(rows, len(labels), f"the {part} split") for part, rows in data.parts.items()}
    if "train" not in parts:
        train, _ = split_rows(labels, None, None, minus_one_is_unlabelled=data.starts is None)
        for rows in parts.values():
            train = np.setdiff1d(train, rows)
        parts["train"] = train
    for part in ("train", "val"):
        both = np.intersect1d(parts.get(part, []), parts.get("test", []))
        if both.size:
            raise InputError(f"row {both[0]} is in both the {part} split and the test split.")
    return parts


def fit(model: FileClassifier, data: GraphData, path: Path) -> dict[str, Any]:
    """Fit on the split of `data`, which was read from `path`, and give the figures that the command prints."""
    if data.y is None:
        needed = "an array y" if data.starts is None else "NAME_graph_labels.txt"
        raise InputError(f"{path}: has no labels: {needed}.")
    graph, options = _model_inputs(data)
    accuracies = {}
    with _naming(path, data):
        labels = as_labels(data.y, len(data.ids), columns=model.rules is not None)
        parts = _split(data, labels)
        started = time.perf_counter()
        arguments = (*graph, labels, parts["train"], parts.get("val"))
        model.fit(*arguments, **options)
        seconds = time.perf_counter() - started
        model.schema_ = data.schema
        scored = [part for part in ("val", "test") if part in parts]
        if scored:
            predicted = model.predict(*graph, **options)
            for part in scored:
                accuracies[f"{part}_accuracy"] = model.accuracy_of(predicted, labels, parts[part])
    sizes = {
        "task": "nodes" if data.starts is None else "graphs",
        "rows": len(data.ids),
        "training_rows": int(has_label(labels[parts["train"]]).sum()),
    }
    model.scores_ = sizes | {name: value for name, value in accuracies.items() if not math.isnan(value)}
    return {
        **sizes,
        "classes": None if model.classes_ is None else model.classes_.tolist(),
        "backbone": model.backbone_,
        "method": model.method_,
        "rounds": len(model.rounds_),
        "periods": model.fit_.periods,
        "held_out_accuracy": model.fit_.accuracy,
        **accuracies,
        "seconds": seconds,
        "selection": model.selection_,
    }


def predict(model: FileClassifier, data: GraphData, path: Path) -> tuple[dict[str, np.ndarray], list[Message]]:
    """Columns, and notes for the user.

    The columns are the id, then each output and p_<name>: the probability of a label, or of the predicted class.
    """
    graph, options = _model_inputs(data)
    notes = []
    with _naming(path, data):
        logits, given = model.logits_and_givens(*graph, **options)
        labels = np.asarray(model.labels_of(logits, given))
        try:
            probabilities = np.asarray(model.probabilities_of(logits, given))
        except Intractable as error:  # the best labels are found by a solver, which reaches further
            probabilities = np.full(logits.shape, np.nan)
            notes.append(Message("The probabilities are left empty. ", error.cause))
    if isinstance(data.schema, NodeTableSchema):
        id_column = data.schema.id
        label_column = data.schema.labels[0]
    else:
        id_column = "node" if data.starts is None else "graph"
        label_column = "label"
    if model.rules is None:
        return {id_column: data.ids, label_column: labels, f"p_{label_column}": probabilities.max(1)}, notes

    from logicnet.cyfa.rule_targets import as_assignment

    columns = {id_column: data.ids}
    outputs = model.rules.layout.outputs
    for output, codes in zip(outputs, as_assignment(model.rules, labels).T, strict=True):
        if output.values:
            columns[output.name] = np.array([str(value) for value in output.values])[codes]
            columns[f"p_{output.name}"] = probabilities[np.arange(len(codes)), output.column + codes]
        else:
            columns[output.name] = codes
            columns[f"p_{output.name}"] = probabilities[:, output.column]
    return columns, notes
