"""The classifiers: for rows of any kind, for the nodes of a graph, and for whole graphs."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from logicnet.cyfa.base import Classifier, Given
from logicnet.cyfa.graph import Graph
from logicnet.cyfa.graph_backbones import graph_features
from logicnet.cyfa.inputs import (
    as_array,
    as_batch,
    as_edges,
    as_matrix,
    as_weights,
    column_names,
    in_columns,
    is_data,
    is_tensor,
)
from logicnet.cyfa.node_backbones import NODE_BACKBONES, node_features
from logicnet.cyfa.scaling import Scaler, compact
from logicnet.errors import InputError

MIN_WIDTH, MAX_WIDTH = 256, 1024  # of node features after narrowing
NODE_CELLS = 2**27  # nodes times width: past this, wide features are narrowed further, to half of MIN_WIDTH at most


def _narrow_width(rows: int, labels: int) -> int:
    """How many principal components to keep: more labels support more of them."""
    return min(max(labels // 4, MIN_WIDTH), MAX_WIDTH, max(NODE_CELLS // rows, MIN_WIDTH // 2))


class FrozenClassifier(Classifier):
    """A head on any frozen feature extractor. `backbone(x)` runs once a row, in batches, without gradients.

    Without a backbone, x already holds the features, and is standardised. See `Classifier` for the other arguments.
    """

    AUTO = BUILT_IN = ("features",)

    def __init__(self, backbone: Any = "auto", method: str = "auto", *, batch_size: int = 256, **options: Any) -> None:
        super().__init__("auto" if backbone is None else backbone, method, **options)
        if batch_size < 1:
            raise InputError(f"batch_size is {batch_size}, and must be above 0.")
        self.batch_size = batch_size

    def fit(self, x: Any, y: Any, train_idx: Any = None, val_idx: Any = None, *, given: Given = None) -> Self:
        """Fit on the rows `train_idx` (by default all outside `val_idx`), each given as positions or as a mask."""
        self.columns_ = column_names(x)
        data = self._data(x)
        rows, targets = self._targets(y, data.shape[0], train_idx, val_idx, given)
        if self._candidates() != ("module",):
            width = _narrow_width(data.shape[0], targets.train) if sparse.issparse(data) else data.shape[1]
            self.scaler_ = Scaler.fit(data, width, np.random.default_rng(self.seed))
        return self._fit(data, rows, targets)

    def predict(self, x: Any, *, given: Given = None) -> Any:
        """The label of each row."""
        return self._answers(self._data(x), given)[0]

    def predict_proba(self, x: Any, *, given: Given = None) -> Any:
        """[rows, classes], in the order of `classes_`."""
        return self._answers(self._data(x), given)[1]

    def _data(self, x: Any) -> Any:
        x = in_columns(x, self.columns_)
        if self._candidates() != ("module",):
            return compact(as_matrix(x))
        data = x if is_tensor(x) else sparse.csr_array(x) if sparse.issparse(x) else as_array(x)
        if not data.ndim or not data.shape[0]:
            raise InputError(f"x must have a row for each example; got shape {tuple(data.shape)}.")
        return data

    def _built_in(self, name: str, data: Any, rows: np.ndarray | None, state: dict, fitting: bool) -> np.ndarray:
        assert self.scaler_ is not None
        self.scaler_.check(data)
        return self.scaler_(data if rows is None else data[rows])


class NodeClassifier(Classifier):
    """Classifies the nodes of a graph from their features and their neighbours'. Edges are read as undirected.

    Backbones: "far" and "near" smooth the features over 10 and 2 hops, "contrast" suits neighbours that differ in
    class, "own" ignores the edges, and "gcn" is a random GCN. A module is called as `module(x, edge_index)`.
    See `Classifier` for the arguments.
    """

    AUTO = NODE_BACKBONES
    BUILT_IN = (*NODE_BACKBONES, "gcn")

    def fit(
        self,
        x: Any,
        edge_index: Any = None,
        y: Any = None,
        train_idx: Any = None,
        val_idx: Any = None,
        *,
        edge_weight: Any = None,
        given: Given = None,
    ) -> Self:
        """Fit on x [nodes, features], edge_index [2, edges] and y [nodes], or on one torch-geometric `Data` as x.

        The head is fitted to the labels at `train_idx`, and those at `val_idx` help to choose among backbones and
        penalties. No other label is read.
        """
        if is_data(x):
            y = getattr(x, "y", None) if y is None else y
            if train_idx is None and val_idx is None:
                train_idx, val_idx = getattr(x, "train_mask", None), getattr(x, "val_mask", None)
        self.columns_ = column_names(x)
        x, edges, weights = self._parts(x, edge_index, edge_weight)
        rows, targets = self._targets(y, x.shape[0], train_idx, val_idx, given, unlabelled=True)
        raw = set(self._candidates()) <= {"gcn", "module"}
        width = x.shape[1] if raw else _narrow_width(x.shape[0], targets.train)
        self.scaler_ = Scaler.fit(x, width, np.random.default_rng(self.seed))
        return self._fit(Graph(x, edges, self.scaler_, weights), rows, targets)

    def predict(self, x: Any, edge_index: Any = None, *, edge_weight: Any = None, given: Given = None) -> Any:
        """The label of every node, in the fitted graph or in another with the same kind of features."""
        return self.answers(x, edge_index, edge_weight=edge_weight, given=given)[0]

    def predict_proba(self, x: Any, edge_index: Any = None, *, edge_weight: Any = None, given: Given = None) -> Any:
        """[nodes, classes], in the order of `classes_`."""
        return self.answers(x, edge_index, edge_weight=edge_weight, given=given)[1]

    def answers(self, x: Any, edge_index: Any = None, *, edge_weight: Any = None, given: Given = None) -> tuple:
        """`predict` and `predict_proba` for the price of one."""
        x, edges, weights = self._parts(x, edge_index, edge_weight)
        return self._answers(self._graph(x, edges, weights=weights), given)

    def _parts(self, x: Any, edge_index: Any, edge_weight: Any) -> tuple[Any, np.ndarray, np.ndarray | None]:
        if is_data(x):
            if edge_index is None:
                edge_index = x.edge_index
                edge_weight = getattr(x, "edge_weight", None) if edge_weight is None else edge_weight
            x = x.x
        if x is None or edge_index is None:
            raise InputError("A graph needs node features x and edge_index. If it has no edges, pass an empty list.")
        x = compact(as_matrix(in_columns(x, self.columns_)))
        edges = as_edges(edge_index, x.shape[0])
        return x, edges, as_weights(edge_weight, edges.shape[1])

    def _built_in(self, name: str, data: Any, rows: np.ndarray | None, state: dict, fitting: bool) -> np.ndarray:
        return node_features(name, data, rows)

    def _norm(self, name: str) -> str:
        # The length of a vector of word counts says little about its topic, but that of measurements may say a lot.
        return "unit" if self.scaler_ and self.scaler_.bag else "none"


class GraphClassifier(Classifier):
    """Classifies whole graphs, given as torch-geometric `Data` objects. Edges are read as undirected.

    Backbones: "sum" is three random sum-aggregating layers, "wl" counts Weisfeiler-Lehman colours, "sum+wl" has
    both, "pooled" ignores the edges, and "gcn" is a random GCN with mean pooling. A module is called as
    `module(x, edge_index, batch)`. See `Classifier` for the arguments.
    """

    AUTO = ("sum+wl", "sum", "pooled")
    BUILT_IN = (*AUTO, "wl", "gcn")

    def fit(
        self, graphs: Any, y: Any = None, train_idx: Any = None, val_idx: Any = None, *, given: Given = None
    ) -> Self:
        """Fit on the graphs at `train_idx` (by default all outside `val_idx`). `y` defaults to each graph's own."""
        batch = as_batch(graphs)
        rows, targets = self._targets(batch.y if y is None else y, len(batch), train_idx, val_idx, given)
        batch = batch.take(rows)
        x = compact(as_matrix(batch.x))
        self.scaler_ = Scaler.fit(x, MIN_WIDTH, np.random.default_rng(self.seed))
        graph = Graph(x, batch.edge_index, self.scaler_, starts=batch.starts, edge_attr=batch.edge_attr)
        return self._fit(graph, np.arange(len(rows)), targets)

    def predict(self, graphs: Any, *, given: Given = None) -> Any:
        """The label of each graph."""
        return self.answers(graphs, given=given)[0]

    def predict_proba(self, graphs: Any, *, given: Given = None) -> Any:
        """[graphs, classes], in the order of `classes_`."""
        return self.answers(graphs, given=given)[1]

    def answers(self, graphs: Any, *, given: Given = None) -> tuple:
        """`predict` and `predict_proba` for the price of one."""
        return self._answers(self._data(graphs), given)

    def features(self, graphs: Any) -> np.ndarray:
        """What the chosen backbone makes of each graph: [graphs, d]."""
        data = self._data(graphs)
        return self._features(self.backbone_, data, None, self.state_)

    def _data(self, graphs: Any) -> Graph:
        batch = as_batch(graphs)
        x = compact(as_matrix(batch.x))
        return self._graph(x, batch.edge_index, starts=batch.starts, edge_attr=batch.edge_attr)

    def _built_in(self, name: str, data: Any, rows: np.ndarray | None, state: dict, fitting: bool) -> np.ndarray:
        # `fit` keeps only the rows that it needs, so `rows` is all of them.
        return graph_features(name, data, state, np.random.default_rng(self.seed) if fitting else None)
