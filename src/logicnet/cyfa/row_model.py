"""The model for rows of any kind: features, a module's inputs, texts, or whatever a function reads."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from logicnet.cyfa.base import BackboneModel, GivenArrays
from logicnet.cyfa.batches import (
    Arguments,
    as_indexable,
    count_rows,
    is_stream,
    joined_labels,
    row_batches,
    stack_features,
    stream_batches,
)
from logicnet.cyfa.blocks import row_blocks
from logicnet.cyfa.graph_backbones import BackboneState
from logicnet.cyfa.head import Alignment
from logicnet.cyfa.inputs import ArrayInput, as_array, as_matrix, column_names, in_columns
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.cyfa.scaling import FeatureScaler, compact, narrow_width
from logicnet.errors import InputError

if TYPE_CHECKING:
    from torch import nn

    from logicnet.rules import Rules

# These backbones' columns may be in any units, so they are scaled. A network's are on one scale already.
SCALED = ("features", "function")


@dataclass(frozen=True)
class Extracted:
    """The backbone's output for every row, and the labels that came with the rows, if any did."""

    features: Matrix
    labels: np.ndarray | None = None


class RowModel(BackboneModel):
    """`FrozenClassifier` without scikit-learn's base classes."""

    SAVED_AS = "FrozenClassifier"

    def __init__(
        self,
        backbone: Any = "auto",
        method: str = "auto",
        *,
        tokenizer: Any = None,
        batch_size: int = 256,
        alignment: Alignment | None = None,
        rules: "Rules | None" = None,
        seed: int = 0,
        random_state: int | np.random.RandomState | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            backbone, method, alignment=alignment, rules=rules, seed=seed, random_state=random_state, progress=progress
        )
        self.tokenizer = tokenizer
        self.batch_size = batch_size

    def check_options(self) -> None:
        """Refuse options that do not fit together. `fit` does this first."""
        super().check_options()
        if not isinstance(self.batch_size, int | np.integer) or self.batch_size < 1:
            raise InputError(f"batch_size is {self.batch_size}, and must be a whole number above 0.")
        if self.tokenizer is not None and not _is_transformer(self.backbone):
            raise InputError("A tokenizer goes with a transformers model or pipeline as the backbone.")

    def _candidates(self) -> tuple[str, ...]:
        backbone = self.backbone
        if backbone is None or (isinstance(backbone, str) and backbone in ("auto", "features")):
            return ("features",)
        if isinstance(backbone, str | os.PathLike) or hasattr(backbone, "prepare"):  # the last is a loaded model's
            return ("text",)
        if hasattr(backbone, "state_dict"):
            return ("module",)
        if _is_transformer(backbone):
            return ("text",)
        if callable(backbone):
            return ("function",)
        raise InputError(
            f"backbone must be a torch module, a function or the name of a Hugging Face model; got {backbone!r:.80}."
        )

    def fit(
        self,
        x: ArrayInput,
        y: ArrayInput = None,
        train_idx: ArrayInput = None,
        val_idx: ArrayInput = None,
        *,
        given: GivenArrays = None,
    ) -> Self:
        """Fit the head.

        Args:
            x: The backbone's inputs, a row for each example, or without a backbone the features [rows, d]. A
                `Dataset`, a `DataLoader` or an iterator is read once, a batch at a time.
            y: Labels [rows]. Under rules with several outputs, assignments [rows, outputs]. By default, those that
                a data set's examples carry.
            train_idx: The rows to fit on, as positions or as a mask. By default, all outside `val_idx`.
            val_idx: Rows that help to choose the penalty.
            given: The givens of the rules, each with a row for each row of x.

        Returns:
            This classifier.
        """
        self._start_fit(given)
        (self.backbone_,) = self._candidates()
        if self._alignment.backbone_period and is_stream(x):
            raise InputError("Backbone updates read the rows many times, so they need x as an array or a tensor.")
        if self.backbone_ == "module":
            self.module_ = self.backbone
        elif self.backbone_ == "text":
            self._load_text_encoder()
        if y is None and isinstance(x, list) and x and isinstance(x[0], tuple | Mapping):
            raise InputError(
                "There are no labels.", hint="Pass y, or iter(x) if the examples in the list carry theirs."
            )
        self.columns_ = column_names(x)
        by_position = any(value is not None for value in (y, train_idx, val_idx, given))
        data = self._data(x, in_order=by_position)
        if isinstance(data, Extracted):
            size = data.features.shape[0]
            y = data.labels if y is None else y
        else:
            size = count_rows(data)
        rows, targets = self._targets(self._checked_labels(y), size, train_idx, val_idx, given)
        if self.backbone_ in SCALED:
            features = data.features
            width = narrow_width(size, targets.train) if sparse.issparse(features) else features.shape[1]
            self.scaler_ = FeatureScaler.fit(features, width, np.random.default_rng(self.seed_))
        if len(getattr(x, "shape", ())) == 2 and not is_stream(x):
            self._input_width = x.shape[1]
        self._fit((self.backbone_,), data, rows, targets)
        return self

    def predict(self, x: ArrayInput, *, given: GivenArrays = None, known: ArrayInput = None) -> Any:
        """The label of each row, in the form that `fit` was given.

        Args:
            x: As in `fit`.
            given: Likewise.
            known: Labels in the form of `y` that are known already, and that the rules reason from.
        """
        self._fitted()
        return self.labels_of(self._logits(self._data(x)), given, known)

    def predict_proba(self, x: ArrayInput, *, given: GivenArrays = None, known: ArrayInput = None) -> Any:
        """Probabilities [rows, classes], in the order of `classes_`. The arguments are as in `predict`."""
        self._fitted()
        return self.probabilities_of(self._logits(self._data(x)), given, known)

    def _checked_labels(self, y: ArrayInput) -> ArrayInput:
        return y

    def _checked_matrix(self, x: ArrayInput) -> Matrix:
        return as_matrix(x)

    def _load_text_encoder(self) -> None:
        from logicnet.cyfa.text import text_encoder

        backbone = os.fspath(self.backbone) if isinstance(self.backbone, os.PathLike) else self.backbone
        self.module_ = text_encoder(backbone, self.tokenizer)
        self.backbone_ = "text"

    def _data(self, x: ArrayInput, in_order: bool = True) -> Any:
        """`Extracted` features, or for a network on rows in memory those rows, of which a fit may need few."""
        if is_stream(x):
            labels = []

            def blocks() -> Iterator[Matrix]:
                for inputs, some_labels in stream_batches(x, self.batch_size, in_order):
                    self._notice_text(inputs)
                    labels.append(some_labels)
                    yield self._extract(inputs)

            return Extracted(_compacted(stack_features(blocks())), joined_labels(labels))
        x = in_columns(x, self.columns_)
        if self.backbone_ == "features":
            _refuse_text(x)
            return Extracted(compact(self._checked_matrix(x)))
        x = as_indexable(x)
        if self.backbone_ == "function":
            return Extracted(_compacted(self._extract_rows(x, None)))
        self._notice_text(x)
        return x

    def _notice_text(self, inputs: Any) -> None:
        """A transformers model is a module like any other, until it is fitted on text."""
        fitting = "fit_" not in vars(self)
        if fitting and self.backbone_ == "module" and _is_transformer(self.backbone) and _holds_text(inputs):
            self._load_text_encoder()

    def _extract_rows(self, x: Any, rows: np.ndarray | None) -> Matrix:
        return stack_features(map(self._extract, row_batches(x, rows, self.batch_size)))

    def _extract(self, batch: Any) -> Matrix:
        """The backbone's checked output for one batch."""
        if self.backbone_ == "text":
            from logicnet.cyfa.text import as_texts, embed_texts

            output = embed_texts(self.module_, as_texts(batch))
        elif self.backbone_ == "module":
            output = self._module_output(batch)
        elif self.backbone_ == "function":
            output = self.backbone(*batch) if isinstance(batch, Arguments) else self.backbone(batch)
        else:
            output = batch
        name = "A batch of x" if self.backbone_ == "features" else "The backbone's output for a batch"
        if getattr(output, "ndim", 0) > 2:
            output = as_array(output).reshape(len(output), -1)
        features = as_matrix(output, name)
        if features.shape[0] != count_rows(batch):
            raise InputError(
                f"The backbone must return a row of features for each of the {count_rows(batch)} rows of a batch; "
                f"got shape {features.shape}."
            )
        # A backbone may fill the same buffer again, and a loader's tensors hold on to shared memory.
        return features.copy()

    def _module_output(self, batch: Any) -> Any:
        import torch

        from logicnet.cyfa.modules import embed_batch, evaluating

        assert self.module_ is not None
        with torch.no_grad():
            if not _holds_text(batch) or not hasattr(self.module_, "encode"):
                return embed_batch(self.module_, batch)
            with evaluating(self.module_):  # such as a SentenceTransformer
                return self.module_.encode(list(batch))  # type: ignore[operator]

    def _embed(self, module: "nn.Module", data: Any, rows: np.ndarray | None) -> Any:
        import torch

        from logicnet.cyfa.modules import embed_batch

        if self.backbone_ == "text":
            raise InputError("Backbone updates need a module that reads tensors, and this one reads text.")
        return torch.cat([embed_batch(module, batch) for batch in row_batches(data, rows, self.batch_size)])

    def _features(
        self, name: str, data: Any, rows: np.ndarray | None, state: BackboneState, fitting: bool = False
    ) -> np.ndarray:
        if not isinstance(data, Extracted):
            return self._extract_rows(data, rows).astype(np.float32, copy=False)
        features = data.features
        if self.scaler_ is not None:
            self.scaler_.check(features)
        if not isinstance(features, np.memmap):
            return self._scaled(features if rows is None else features[rows])
        if rows is None:
            rows = np.arange(len(features))
        return stack_features(self._scaled(features[rows[some]]) for some in row_blocks(len(rows), features.shape[1]))

    def _scaled(self, features: Matrix) -> np.ndarray:
        if self.scaler_ is not None:
            return self.scaler_(features)
        return np.asarray(features.toarray() if sparse.issparse(features) else features, np.float32)


def _compacted(features: Matrix) -> Matrix:
    """`compact`, unless the features are on disk."""
    return features if isinstance(features, np.memmap) else compact(features)


def _is_transformer(backbone: Any) -> bool:
    """Whether `backbone` is a model or a pipeline of transformers, which is not imported to find out."""
    return any(kind.__module__.startswith("transformers.") for kind in type(backbone).__mro__)


def _holds_text(x: Any) -> bool:
    """Whether the first row of x, in memory or in a batch, is text or has a column of it."""
    if isinstance(x, Mapping):
        return "input_ids" not in x and any(map(_holds_text, x.values()))
    if hasattr(x, "iloc"):
        x = x.iloc[:1].to_numpy()
    if isinstance(x, np.ndarray):
        return any(isinstance(cell, str) for cell in x[:1].ravel()[:100])
    return isinstance(x, list | tuple) and bool(x) and isinstance(x[0], str)


def _refuse_text(x: Any) -> None:
    if _holds_text(x) and np.ndim(x) == 1:
        raise InputError(
            "x is text, which needs a backbone.",
            hint='Name a Hugging Face model, as in FrozenClassifier("sentence-transformers/all-MiniLM-L6-v2").',
        )
