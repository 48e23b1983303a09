"""The scikit-learn classifiers: for rows of any kind, for the nodes of a graph, and for whole graphs."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags, check_array

from logicnet.cyfa.base import BackboneModel, GivenArrays
from logicnet.cyfa.graph_model import GraphModel
from logicnet.cyfa.inputs import ArrayInput, as_array, as_batch, as_matrix, as_rows, is_data
from logicnet.cyfa.node_model import NodeModel
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.cyfa.row_model import RowModel
from logicnet.cyfa.saved import load_model
from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.tensors.plain import is_tensor


class NotFitted(InputError, NotFittedError):
    """A classifier was used before `fit`."""


class _BackboneEstimator(BackboneModel, ClassifierMixin, BaseEstimator):
    """What scikit-learn asks of all three."""

    NOT_FITTED = NotFitted

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_" in vars(self)

    @property
    def n_features_in_(self) -> int:
        """The columns of x. There is no such attribute where the backbone reads other things than matrices."""
        self._fitted()
        if self._input_width is not None:
            return self._input_width
        if self.scaler_ is None or self.backbone_ == "function":
            raise AttributeError("x was no matrix, so it has no number of features.")
        return len(self.scaler_.scale)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if x was a DataFrame."""
        self._fitted()
        if self.columns_ is None:
            raise AttributeError("x had no names for its columns.")
        return np.array(self.columns_, object)


class FrozenClassifier(RowModel, _BackboneEstimator):
    """A linear head on any frozen feature extractor.

    Args:
        backbone: A torch module, a function from a batch of rows to their features, or for text a Hugging Face
            model: its name, its folder, or the model itself. It runs once a row, without gradients. Without one, x
            already holds the features.
        method: How the head is fitted: "ridge", "lda", "auto" (the better of those two), or "cyfa" (by gradient).
        tokenizer: That of a transformers model, if it is not found where the model was loaded from.
        batch_size: Rows in one call of the backbone.
        alignment: The settings of `method="cyfa"`.
        rules: Rules to attach to the readout.
        seed: Of the random backbones, the principal components and the gradient method.
        random_state: If given, replaces `seed`, as scikit-learn's tools expect.
        progress: Whether the gradient method shows its progress.

    Attributes:
        classes_: The classes that have a training row. With rules, the values of their one class, or else None.
        backbone_: The name of the backbone that was chosen.
        selection_: How each backbone did on held-out rows.
        module_: The torch backbone, if there is one.
        fit_: The head, its held-out accuracy and its projection-energy curve.

    >>> model = FrozenClassifier().fit([[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"])
    >>> model.predict([[2.0], [7.0]]).tolist()
    ['low', 'high']
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def score(
        self, x: ArrayInput, y: ArrayInput = None, sample_weight: ArrayInput = None, *, given: GivenArrays = None
    ) -> float:
        """The share of the known labels that are predicted right. `y` defaults to those of a data set's examples."""
        self._fitted()
        data = self._data(x, in_order=any(value is not None for value in (y, sample_weight, given)))
        predicted = self.labels_of(self._logits(data), given, None)
        return self.accuracy_of(predicted, getattr(data, "labels", None) if y is None else y, weights=sample_weight)

    def _checked_labels(self, y: ArrayInput) -> ArrayInput:
        if self.rules is None and y is not None and not is_tensor(y) and as_array(y).shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        return y

    def _checked_matrix(self, x: ArrayInput) -> Matrix:
        if getattr(x, "ndim", 2) == 1:
            raise InputError(
                "x must be a matrix [rows, features], and is a vector.",
                hint="Reshape your data with x.reshape(-1, 1) for one feature, or x.reshape(1, -1) for one row.",
            )
        if not is_tensor(x):
            try:
                # `as_matrix` checks for NaN, and says where it is.
                x = check_array(as_array(x) if isinstance(x, list) else x, "csr", ensure_all_finite=False)
            except ValueError as error:
                raise InputError(f"x must be a matrix of numbers. {error}") from error
        matrix = as_matrix(x)
        if self.scaler_ is not None and matrix.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input."
            )
        return matrix


class NodeClassifier(NodeModel, _BackboneEstimator):
    """Classifies the nodes of a graph from their features and their neighbours'. Edges are read as undirected.

    Args:
        backbone: "auto" for the best of the usual ones on held-out nodes, a name, a list of names to choose among, or
            a torch module, which is called as `module(x, edge_index)`. "far" and "near" smooth the features over 10
            and 2 hops, "contrast" suits neighbours that differ in class, "own" ignores the edges, "role" and
            "position" need no features, and "gcn" is a random GCN.
        rounds: The most rounds of stacking. By default 8 with `backbone="auto"`, and otherwise none.

    `FrozenClassifier` describes the other arguments, and the attributes. `rounds_` has the head of each round.

    >>> x = [[0.0], [1.0], [2.0], [7.0], [8.0], [9.0]]
    >>> edge_index = [[0, 1, 3, 4], [1, 2, 4, 5]]
    >>> model = NodeClassifier().fit(x, edge_index, ["a", "a", None, None, "b", "b"])
    >>> model.predict(x, edge_index).tolist()
    ['a', 'a', 'a', 'b', 'b', 'b']
    """

    def score(
        self, x: ArrayInput, edge_index: ArrayInput = None, y: ArrayInput = None, idx: ArrayInput = None, **options: Any
    ) -> float:
        """The share of the known labels that are predicted right.

        Args:
            x: As in `fit`, and so are `edge_index` and `y`.
            idx: The nodes to score, as positions or as a mask. By default, all.
            options: For `predict`.
        """
        if y is None and is_data(x):
            y = x.y
        predicted = self.predict(x, edge_index, **options)
        return self.accuracy_of(predicted, y, None if idx is None else as_rows(idx, len(predicted), "idx"))


class GraphClassifier(GraphModel, _BackboneEstimator):
    """Classifies whole graphs, given as torch-geometric `Data` objects. Edges are read as undirected.

    The backbone "sum" is three random sum-aggregating layers, "wl" counts Weisfeiler-Lehman colours, "sum+wl" has
    both, "pooled" ignores the edges, and "gcn" is a random GCN with mean pooling. A module is called as
    `module(x, edge_index, batch)`. `FrozenClassifier` describes the other arguments, and the attributes.

    >>> import torch
    >>> from torch_geometric.data import Data
    >>> path = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3)
    >>> ring = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 0]]), num_nodes=3)
    >>> GraphClassifier().fit([path, ring] * 3, ["path", "ring"] * 3).predict([ring]).tolist()
    ['ring']
    """

    def score(
        self, graphs: Any, y: ArrayInput = None, sample_weight: ArrayInput = None, *, given: GivenArrays = None
    ) -> float:
        """The share of the known labels that are predicted right. `y` defaults to each graph's own."""
        batch = as_batch(graphs)
        return self.accuracy_of(self.predict(batch, given=given), batch.y if y is None else y, weights=sample_weight)


def load(path: PathLike, backbone: Any = None) -> Any:
    """Read a saved classifier.

    Args:
        path: A folder that `save` or `logicnet cyfa fit` wrote.
        backbone: For a model that was fitted on your own function or module, that function, or a module of the same
            build, since a folder holds no code. The saved weights go into a copy of the module.

    Returns:
        A fitted `FrozenClassifier`, `NodeClassifier` or `GraphClassifier`, whichever was saved.

    >>> import tempfile
    >>> model = FrozenClassifier().fit([[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/model")
    ...     load(f"{folder}/model").predict([[7.0]]).tolist()
    ['high']
    """
    return load_model(path, (FrozenClassifier, NodeClassifier, GraphClassifier), backbone)
