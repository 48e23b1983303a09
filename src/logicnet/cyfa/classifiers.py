"""The classifiers: for rows of any kind, for the nodes of a graph, and for whole graphs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from logicnet.cyfa.base import BackboneClassifier, GivenArrays
from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.graph_backbones import BackboneState, graph_features
from logicnet.cyfa.head import Alignment, Norm
from logicnet.cyfa.inputs import (
    ArrayInput,
    as_array,
    as_batch,
    as_edges,
    as_matrix,
    as_weights,
    column_names,
    in_columns,
    is_data,
)
from logicnet.cyfa.node_backbones import NODE_BACKBONES, node_features
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.cyfa.scaling import FeatureScaler, compact
from logicnet.cyfa.settings import TORCH_BACKBONES
from logicnet.errors import InputError
from logicnet.tensors.plain import is_tensor

if TYPE_CHECKING:
    from torch import nn

    from logicnet.rules import Rules

# Bounds on the width of node features after narrowing.
MIN_WIDTH = 256
MAX_WIDTH = 1024
NODE_CELLS = 2**27  # nodes times width: past this, wide features are narrowed further, to half of MIN_WIDTH at most


def _narrow_width(rows: int, labels: int) -> int:
    """How many principal components to keep: more labels support more of them."""
    supported = min(max(labels // 4, MIN_WIDTH), MAX_WIDTH)
    affordable = max(NODE_CELLS // rows, MIN_WIDTH // 2)
    return min(supported, affordable)


class FrozenClassifier(BackboneClassifier):
    """A head on any frozen feature extractor.

    Args:
        backbone: A torch module. `backbone(x)` runs once a row, without gradients. Without one, x already holds the
            features, and is standardised.
        batch_size: Rows in one call of the backbone.

    `BackboneClassifier` has the other arguments, and the attributes after `fit`.

    >>> model = FrozenClassifier().fit([[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"])
    >>> model.predict([[2.0], [7.0]]).tolist()
    ['low', 'high']
    """

    SAVED_AS = "FrozenClassifier"
    AUTO = ("features",)
    BUILT_IN = AUTO

    def __init__(
        self,
        backbone: "str | Sequence[str] | nn.Module | None" = "auto",
        method: str = "auto",
        *,
        batch_size: int = 256,
        alignment: Alignment | None = None,
        rules: "Rules | None" = None,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        if backbone is None:
            backbone = "auto"
        super().__init__(backbone, method, alignment=alignment, rules=rules, seed=seed, progress=progress)
        if batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, and must be above 0.")
        self.batch_size = batch_size

    def fit(
        self,
        x: ArrayInput,
        y: ArrayInput,
        train_idx: ArrayInput = None,
        val_idx: ArrayInput = None,
        *,
        given: GivenArrays = None,
    ) -> Self:
        """Fit the head.

        Args:
            x: The backbone's inputs [rows, ...], or without a backbone the features [rows, d].
            y: Labels [rows]. Under rules with several outputs, assignments [rows, outputs].
            train_idx: The rows to fit on, as positions or as a mask. By default, all outside `val_idx`.
            val_idx: Rows that help to choose the penalty.
            given: The givens of the rules, each with a row for each row of x.

        Returns:
            This classifier.
        """
        self.columns_ = column_names(x)
        data = self._data(x)
        size = data.shape[0]
        rows, targets = self._start_fit(y, size, train_idx, val_idx, given)
        if self._candidates() != ("module",):
            width = _narrow_width(size, targets.train) if sparse.issparse(data) else data.shape[1]
            self.scaler_ = FeatureScaler.fit(data, width, np.random.default_rng(self.seed))
        return self._fit(data, rows, targets)

    def predict(self, x: ArrayInput, *, given: GivenArrays = None) -> Any:
        """The label of each row, in the form that `fit` was given."""
        labels, _ = self._answers(self._data(x), given)
        return labels

    def predict_proba(self, x: ArrayInput, *, given: GivenArrays = None) -> Any:
        """Probabilities [rows, classes], in the order of `classes_`."""
        _, probabilities = self._answers(self._data(x), given)
        return probabilities

    def _data(self, x: ArrayInput) -> Any:
        x = in_columns(x, self.columns_)
        if self._candidates() != ("module",):
            return compact(as_matrix(x))
        if sparse.issparse(x):
            x = sparse.csr_array(x)
        elif not is_tensor(x):
            x = as_array(x)
        if not x.ndim or not x.shape[0]:
            raise InputError(f"x must have a row for each example; got shape {tuple(x.shape)}.")
        return x

    def _built_in_features(
        self, name: str, data: Matrix, rows: np.ndarray | None, state: BackboneState, fitting: bool
    ) -> np.ndarray:
        assert self.scaler_ is not None
        self.scaler_.check(data)
        return self.scaler_(data if rows is None else data[rows])


class NodeClassifier(BackboneClassifier):
    """Classifies the nodes of a graph from their features and their neighbours'. Edges are read as undirected.

    The backbones "far" and "near" smooth the features over 10 and 2 hops, "contrast" suits neighbours that differ in
    class, "own" ignores the edges, and "gcn" is a random GCN. A module is called as `module(x, edge_index)`.
    `BackboneClassifier` has the arguments, and the attributes after `fit`.

    >>> x = [[0.0], [1.0], [2.0], [7.0], [8.0], [9.0]]
    >>> edge_index = [[0, 1, 3, 4], [1, 2, 4, 5]]
    >>> model = NodeClassifier().fit(x, edge_index, ["a", "a", None, None, "b", "b"])
    >>> model.predict(x, edge_index).tolist()
    ['a', 'a', 'a', 'b', 'b', 'b']
    """

    SAVED_AS = "NodeClassifier"
    AUTO = NODE_BACKBONES
    BUILT_IN = (*NODE_BACKBONES, "gcn")

    def fit(
        self,
        x: ArrayInput,
        edge_index: ArrayInput = None,
        y: ArrayInput = None,
        train_idx: ArrayInput = None,
        val_idx: ArrayInput = None,
        *,
        edge_weight: ArrayInput = None,
        given: GivenArrays = None,
    ) -> Self:
        """Choose a backbone and fit its head. No label outside `train_idx` and `val_idx` is read.

        Args:
            x: Features [nodes, d], or one torch-geometric `Data`, which then supplies what is not passed.
            edge_index: Integers [2, edges].
            y: Labels [nodes]. Under rules with several outputs, assignments [nodes, outputs].
            train_idx: The nodes to fit on, as positions or as a mask. By default, all outside `val_idx`.
            val_idx: Nodes that help to choose among backbones and penalties.
            edge_weight: Weights [edges] of 0 or more. A model that is fitted with them predicts with them.
            given: The givens of the rules, each with a row for each node.

        Returns:
            This classifier.
        """
        if is_data(x):
            if y is None:
                y = getattr(x, "y", None)
            if train_idx is None and val_idx is None:
                train_idx = getattr(x, "train_mask", None)
                val_idx = getattr(x, "val_mask", None)
        self.columns_ = column_names(x)
        features, edges, weights = self._arrays_of_graph(x, edge_index, edge_weight)
        nodes, width = features.shape
        rows, targets = self._start_fit(y, nodes, train_idx, val_idx, given, minus_one_is_unlabelled=True)
        if not set(self._candidates()) <= set(TORCH_BACKBONES):  # which read the features as they are
            width = _narrow_width(nodes, targets.train)
        self.scaler_ = FeatureScaler.fit(features, width, np.random.default_rng(self.seed))
        graph = FeatureGraph(features, edges, self.scaler_, weights)
        self._fit(graph, rows, targets)
        self._edge_weights = self._reads_weights(graph)
        return self

    def predict(
        self, x: ArrayInput, edge_index: ArrayInput = None, *, edge_weight: ArrayInput = None, given: GivenArrays = None
    ) -> Any:
        """The label of every node, in the fitted graph or in another with the same kind of features."""
        labels, _ = self.answers(x, edge_index, edge_weight=edge_weight, given=given)
        return labels

    def predict_proba(
        self, x: ArrayInput, edge_index: ArrayInput = None, *, edge_weight: ArrayInput = None, given: GivenArrays = None
    ) -> Any:
        """Probabilities [nodes, classes], in the order of `classes_`."""
        _, probabilities = self.answers(x, edge_index, edge_weight=edge_weight, given=given)
        return probabilities

    def answers(
        self, x: ArrayInput, edge_index: ArrayInput = None, *, edge_weight: ArrayInput = None, given: GivenArrays = None
    ) -> tuple[Any, Any]:
        """The results of `predict` and `predict_proba`, from one pass over the graph. The arguments are as in `fit`."""
        features, edges, weights = self._arrays_of_graph(x, edge_index, edge_weight)
        graph = FeatureGraph(features, edges, self._checked_scaler(features), weights)
        self._check_weights(graph)
        return self._answers(graph, given)

    def _arrays_of_graph(
        self, x: ArrayInput, edge_index: ArrayInput, edge_weight: ArrayInput
    ) -> tuple[Matrix, np.ndarray, np.ndarray | None]:
        if is_data(x):
            if edge_index is None:
                edge_index = x.edge_index
                if edge_weight is None:
                    edge_weight = getattr(x, "edge_weight", None)
            x = x.x
        if x is None or edge_index is None:
            raise InputError("A graph needs node features x and edge_index. If it has no edges, pass an empty list.")
        features = compact(as_matrix(in_columns(x, self.columns_)))
        edges = as_edges(edge_index, features.shape[0])
        return features, edges, as_weights(edge_weight, edges.shape[1])

    def _reads_weights(self, graph: FeatureGraph) -> bool | None:
        """Whether the graph's weights change the chosen backbone's features. None if no weights could."""
        if self.backbone_ == "own" or not graph.edges.size:
            return None
        if graph.weights is None:
            return False
        if self.backbone_ in TORCH_BACKBONES:
            return True
        # The built-in backbones ignore the unit of the weights, so equal ones are as good as none.
        return not 0 < graph.weights.min() == graph.weights.max()

    def _check_weights(self, graph: FeatureGraph) -> None:
        """Refuse a graph that would be smoothed in another way than the one that the head was fitted to."""
        if self._edge_weights is True and graph.weights is None and graph.edges.size:
            raise InputError(
                "The model was fitted on weighted edges, and these edges have no weights.",
                hint='Pass them as edge_weight, or in a column "weight" of a table of edges.',
            )
        if self._edge_weights is False and self._reads_weights(graph):
            raise InputError(
                "The model was fitted on edges without weights, and these edges have them.",
                hint="Leave the weights out, or fit again with them.",
            )

    def _built_in_features(
        self, name: str, data: FeatureGraph, rows: np.ndarray | None, state: BackboneState, fitting: bool
    ) -> np.ndarray:
        return node_features(name, data, rows)

    def _norm(self) -> Norm:
        # The length of a vector of word counts says little about its topic, but that of measurements may say a lot.
        if self.scaler_ is not None and self.scaler_.bag:
            return "unit"
        return "none"


class GraphClassifier(BackboneClassifier):
    """Classifies whole graphs, given as torch-geometric `Data` objects. Edges are read as undirected.

    The backbone "sum" is three random sum-aggregating layers, "wl" counts Weisfeiler-Lehman colours, "sum+wl" has
    both, "pooled" ignores the edges, and "gcn" is a random GCN with mean pooling. A module is called as
    `module(x, edge_index, batch)`. `BackboneClassifier` has the arguments, and the attributes after `fit`.

    >>> import torch
    >>> from torch_geometric.data import Data
    >>> path = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=3)
    >>> ring = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 0]]), num_nodes=3)
    >>> GraphClassifier().fit([path, ring] * 3, ["path", "ring"] * 3).predict([ring]).tolist()
    ['ring']
    """

    SAVED_AS = "GraphClassifier"
    AUTO = ("sum+wl", "sum", "pooled")
    BUILT_IN = (*AUTO, "wl", "gcn")

    def fit(
        self,
        graphs: Any,
        y: ArrayInput = None,
        train_idx: ArrayInput = None,
        val_idx: ArrayInput = None,
        *,
        given: GivenArrays = None,
    ) -> Self:
        """Choose a backbone and fit its head.

        Args:
            graphs: A list of `Data`, a `Batch`, or a torch-geometric data set.
            y: Labels [graphs]. By default, each graph's own.
            train_idx: The graphs to fit on, as positions or as a mask. By default, all outside `val_idx`.
            val_idx: Graphs that help to choose among backbones and penalties.
            given: The givens of the rules, each with a row for each graph.

        Returns:
            This classifier.
        """
        batch = as_batch(graphs)
        if y is None:
            y = batch.y
        rows, targets = self._start_fit(y, len(batch), train_idx, val_idx, given)
        batch = batch.take(rows)
        x = compact(as_matrix(batch.x))
        self.scaler_ = FeatureScaler.fit(x, MIN_WIDTH, np.random.default_rng(self.seed))
        graph = FeatureGraph(x, batch.edge_index, self.scaler_, starts=batch.starts, edge_attr=batch.edge_attr)
        return self._fit(graph, np.arange(len(rows)), targets)

    def predict(self, graphs: Any, *, given: GivenArrays = None) -> Any:
        """The label of each graph, in the form that `fit` was given."""
        labels, _ = self.answers(graphs, given=given)
        return labels

    def predict_proba(self, graphs: Any, *, given: GivenArrays = None) -> Any:
        """Probabilities [graphs, classes], in the order of `classes_`."""
        _, probabilities = self.answers(graphs, given=given)
        return probabilities

    def answers(self, graphs: Any, *, given: GivenArrays = None) -> tuple[Any, Any]:
        """The results of `predict` and `predict_proba`, from one pass over the graphs."""
        return self._answers(self._data(graphs), given)

    def features(self, graphs: Any) -> np.ndarray:
        """What the chosen backbone makes of each graph: float32 [graphs, d]."""
        data = self._data(graphs)
        return self._features(self.backbone_, data, None, self.state_)

    def _data(self, graphs: Any) -> FeatureGraph:
        batch = as_batch(graphs)
        x = compact(as_matrix(batch.x))
        return FeatureGraph(
            x, batch.edge_index, self._checked_scaler(x), starts=batch.starts, edge_attr=batch.edge_attr
        )

    def _built_in_features(
        self, name: str, data: FeatureGraph, rows: np.ndarray | None, state: BackboneState, fitting: bool
    ) -> np.ndarray:
        # `fit` keeps only the rows that it needs, so `rows` is all of them.
        rng = np.random.default_rng(self.seed) if fitting else None
        return graph_features(name, data, state, rng)
