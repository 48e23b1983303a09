"""The model for whole graphs."""

from typing import Any, Self

import numpy as np

from logicnet.cyfa.base import BackboneModel, GivenArrays
from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.graph_backbones import BackboneState, graph_features
from logicnet.cyfa.inputs import ArrayInput, as_batch, as_matrix
from logicnet.cyfa.scaling import MIN_WIDTH, FeatureScaler, compact


class GraphModel(BackboneModel):
    """`GraphClassifier` without scikit-learn."""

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
        self._start_fit(given)
        batch = as_batch(graphs)
        if y is None:
            y = batch.y
        rows, targets = self._targets(y, len(batch), train_idx, val_idx, given)
        batch = batch.take(rows)
        x = compact(as_matrix(batch.x))
        self.scaler_ = FeatureScaler.fit(x, MIN_WIDTH, np.random.default_rng(self.seed_))
        graph = FeatureGraph(x, batch.edge_index, self.scaler_, starts=batch.starts, edge_attr=batch.edge_attr)
        self._fit(self._candidates(), graph, np.arange(len(rows)), targets)
        return self

    def predict(self, graphs: Any, *, given: GivenArrays = None, known: ArrayInput = None) -> Any:
        """The label of each graph, in the form that `fit` was given."""
        return self.labels_of(self._logits(self._data(graphs)), given, known)

    def predict_proba(self, graphs: Any, *, given: GivenArrays = None, known: ArrayInput = None) -> Any:
        """Probabilities [graphs, classes], in the order of `classes_`."""
        return self.probabilities_of(self._logits(self._data(graphs)), given, known)

    def answers(self, graphs: Any, *, given: GivenArrays = None, known: ArrayInput = None) -> tuple[Any, Any]:
        """The results of `predict` and `predict_proba`, from one pass over the graphs."""
        logits = self._logits(self._data(graphs))
        return self.labels_of(logits, given, known), self.probabilities_of(logits, given, known)

    def logits_and_givens(self, graphs: Any, *, given: GivenArrays = None) -> tuple[np.ndarray, GivenArrays]:
        """The logits [graphs, width] and the givens, on which to query the rules yourself."""
        return self._logits(self._data(graphs)), given

    def features(self, graphs: Any) -> np.ndarray:
        """What the chosen backbone makes of each graph: float32 [graphs, d]."""
        data = self._data(graphs)
        return self._features(self.backbone_, data, None, self.state_)

    def _data(self, graphs: Any) -> FeatureGraph:
        self._fitted()
        assert self.scaler_ is not None
        batch = as_batch(graphs)
        x = compact(as_matrix(batch.x))
        self.scaler_.check(x)
        return FeatureGraph(x, batch.edge_index, self.scaler_, starts=batch.starts, edge_attr=batch.edge_attr)

    def _built_in_features(
        self, name: str, data: FeatureGraph, rows: np.ndarray | None, state: BackboneState, fitting: bool
    ) -> np.ndarray:
        # `fit` keeps only the rows that it needs, so `rows` is all of them.
        rng = np.random.default_rng(self.seed_) if fitting else None
        return graph_features(name, data, state, rng)
