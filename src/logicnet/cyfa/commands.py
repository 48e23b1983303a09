"""What `logicnet cyfa` does: from files to a saved model and its report, and from files to a table of predictions."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from logicnet.cyfa.classifiers import GraphClassifier, NodeClassifier
from logicnet.cyfa.inputs import as_rows
from logicnet.cyfa.readers.graphs import GraphBatch, GraphData, read_npz
from logicnet.cyfa.readers.tu import read_tu
from logicnet.cyfa.targets import as_labels, is_missing, split_rows
from logicnet.errors import InputError
from logicnet.io.files import file_format

if TYPE_CHECKING:
    from logicnet.rules import Rules

Model = NodeClassifier | GraphClassifier
FORMATS = {"tu": "a TU folder", "npz": "an .npz archive", "tables": "node and edge tables"}


def data_format(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    return "tu" if path.is_dir() else "npz" if file_format(path) == ".npz" else "tables"


def read(
    path: Path,
    edges: Path | None,
    rules: "Rules | None",
    schema: dict[str, Any] | None = None,
    *,
    label: str | None = None,
    id_column: str | None = None,
    fold: int | None = None,
) -> GraphData:
    """Read any of the three formats: for training, or with a model's `schema` for prediction."""
    kind = data_format(path)
    for option, value, home in (
        ("--edges", edges, "tables"),
        ("--label", label, "tables"),
        ("--id", id_column, "tables"),
        ("--fold", fold, "tu"),
    ):
        if value is not None and kind != home:
            raise InputError(f"{option} applies to {FORMATS[home]}, and {path} is not that.")
    # A model fitted from Python has no schema. It reads arrays, and nothing says how to turn other files into them.
    if schema is not None and kind != schema.get("format", "npz"):
        home = FORMATS[schema["format"]] if schema else "arrays in Python, so it reads .npz archives only"
        raise InputError(f"{path}: is read as {FORMATS[kind]}, but the model was fitted on {home}.")
    layout = None if rules is None else rules.layout
    declared = layout.of_kind("given") if layout else []
    if kind == "npz":
        data = read_npz(path, tuple(given.name for given in declared))
    elif kind == "tu":
        if declared:
            raise InputError(f'{path}: a TU folder has no place for "{declared[0].name}", which the rules read.')
        data = read_tu(path, schema, fold)
        if layout and data.y is not None:
            data = replace(data, y=data.y.astype(str))  # the file's labels are values, not positions
    else:
        from logicnet.cyfa.readers.tables import read_graph_tables

        if edges is None:
            raise InputError(f"{path}: is read as a table of nodes, so it needs a table of edges: add --edges FILE.")
        labels = [label] if label else [output.name for output in layout.outputs] if layout else []
        data = read_graph_tables(
            path, edges, schema, id_column=id_column, labels=labels, givens=layout.givens if layout else ()
        )
        cells = iter(data.given.values())
        given = {
            d.name: np.stack([next(cells) for _ in range(int(np.prod(d.shape)))], axis=1).reshape(-1, *d.shape)
            for d in declared
        }
        data = replace(data, given=given)
    return replace(data, schema={**data.schema, "format": kind})


@contextmanager
def _naming(path: Path, data: GraphData) -> Iterator[None]:
    """Errors about arrays name no file, and count rows from 0. Add the file, and the row's id."""
    try:
        yield
    except InputError as error:
        row = getattr(error, "row", None)
        raise InputError(f"{path}{'' if row is None else f', id {data.ids[row]}'}: {error}") from error


def _inputs(data: GraphData) -> tuple[tuple, dict[str, Any]]:
    if data.starts is None:
        return (data.x, data.edge_index), {"edge_weight": data.edge_weight, "given": data.given}
    return (GraphBatch(data.x, data.edge_index, data.starts, data.edge_attr),), {}


def fit(model: Model, data: GraphData, path: Path) -> dict[str, Any]:
    """Fit on the files' split, and report on it. Without a "train" part, every row outside the other two trains."""
    if data.y is None:
        raise InputError(f"{path}: has no labels: {'an array y' if data.starts is None else 'NAME_graph_labels.txt'}.")
    (arguments, options), size = _inputs(data), len(data.ids)
    with _naming(path, data):
        y = as_labels(data.y, size, columns=model.rules is not None)
        parts = {part: as_rows(rows, size, f"the {part} split") for part, rows in data.parts.items()}
        if "train" not in parts:
            labelled = split_rows(y, None, None, unlabelled=data.starts is None)[0]
            parts = {"train": np.setdiff1d(labelled, np.concatenate([[-1], *parts.values()])), **parts}
        for part in ("train", "val"):
            if (both := np.intersect1d(parts.get(part, []), parts.get("test", []))).size:
                raise InputError(f"row {both[0]} is in both the {part} split and the test split.")
        started = time.perf_counter()
        model.fit(*(*arguments, y, parts["train"], parts.get("val")), **options)
        seconds = time.perf_counter() - started
        model.schema = data.schema
        scored = {part: parts[part] for part in ("val", "test") if part in parts}
        predicted: Any = model.predict(*arguments, **options) if scored else None
        accuracies = {f"{part}_accuracy": _accuracy(model, predicted[rows], y[rows]) for part, rows in scored.items()}
    sizes = {
        "task": "nodes" if data.starts is None else "graphs",
        "rows": size,
        "training_rows": int((~is_missing(y[parts["train"]])).reshape(len(parts["train"]), -1).any(1).sum()),
    }
    model.scores_ = sizes | {name: value for name, value in accuracies.items() if not np.isnan(value)}
    return {
        **sizes,
        "classes": None if model.classes_ is None else model.classes_.tolist(),
        "backbone": model.backbone_,
        "method": model.method_,
        "held_out_accuracy": model.fit_.accuracy,
        **accuracies,
        "seconds": seconds,
        "selection": model.selection_,
    }


def _accuracy(model: Model, predicted: np.ndarray, truth: np.ndarray) -> float:
    if model.rules is not None and model.classes_ is None:
        from logicnet.cyfa.rule_head import positions

        truth = positions(model.rules, truth).reshape(predicted.shape)
    known = ~is_missing(truth)
    return float((predicted == truth)[known].mean()) if known.any() else float("nan")


def predict(model: Model, data: GraphData, path: Path) -> dict[str, np.ndarray]:
    """Columns: the id, then each output and p_<name>: the probability of a label, or of the predicted class."""
    arguments, options = _inputs(data)
    with _naming(path, data):
        answers, probabilities = map(np.asarray, model.answers(*arguments, **options))
    columns = {data.schema.get("id", "node" if data.starts is None else "graph"): data.ids}
    if model.rules is None:
        name = data.schema.get("labels", ["label"])[0]
        return columns | {name: answers, f"p_{name}": probabilities.max(1)}
    from logicnet.cyfa.rule_head import positions

    for output, codes in zip(model.rules.layout.outputs, positions(model.rules, answers).T, strict=True):
        columns[output.name] = np.array([str(value) for value in output.values])[codes] if output.values else codes
        columns[f"p_{output.name}"] = probabilities[np.arange(len(codes)), output.column + codes * bool(output.values)]
    return columns
