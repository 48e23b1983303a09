"""The model for the nodes of one graph."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from logicnet.cyfa.base import BackboneModel, GivenArrays, Trial, best_trial
from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.graph_backbones import BackboneState
from logicnet.cyfa.head import Alignment, Norm
from logicnet.cyfa.inputs import (
    ArrayInput,
    as_array,
    as_edges,
    as_matrix,
    as_weights,
    column_names,
    in_columns,
    is_data,
)
from logicnet.cyfa.node_backbones import NODE_BACKBONES, node_features
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.cyfa.scaling import MIN_WIDTH, FeatureScaler, compact, narrow_width
from logicnet.cyfa.settings import TORCH_BACKBONES
from logicnet.cyfa.stacking import MAX_ROUNDS, fit_rounds, stacked_logits, supports_stacking
from logicnet.cyfa.structure import position_features, role_features
from logicnet.cyfa.targets import HeadTargets
from logicnet.errors import InputError

if TYPE_CHECKING:
    from logicnet.rules import Rules

# With few labels the two are hard to tell apart, and communities are the more common case.
STRUCTURAL = {"position": position_features, "role": role_features}
SCREENING_WIDTH = 64  # principal components of word counts that backbones are ranked on
WORTH_WIDENING = 0.95  # the loss at MIN_WIDTH, as a share of that at SCREENING_WIDTH, below which still more are tried


class NodeModel(BackboneModel):
    """`NodeClassifier` without scikit-learn."""

    SAVED_AS = "NodeClassifier"
    AUTO = (*NODE_BACKBONES, "role")
    BUILT_IN = (*AUTO, "position", "gcn")

    def __init__(
        self,
        backbone: Any = "auto",
        method: str = "auto",
        *,
        rounds: int | None = None,
        alignment: Alignment | None = None,
        rules: "Rules | None" = None,
        seed: int = 0,
        random_state: int | np.random.RandomState | None = None,
        progress: bool = False,
    ) -> None:
        super().__init__(
            backbone, method, alignment=alignment, rules=rules, seed=seed, random_state=random_state, progress=progress
        )
        self.rounds = rounds

    def check_options(self) -> None:
        """Refuse options that do not fit together. `fit` does this first."""
        super().check_options()
        if self.rounds is not None and (not isinstance(self.rounds, int | np.integer) or self.rounds < 0):
            raise InputError(f"rounds must be a whole number from 0 up, or None; got {self.rounds!r}.")
        if self.rounds and self.method == "cyfa":
            raise InputError('Rounds of stacking need a closed-form head, and the method is "cyfa".')

    def fit(
        self,
        x: ArrayInput,
        edge_index: ArrayInput = None,
        y: ArrayInput = None,
        train_idx: ArrayInput = None,
        val_idx: ArrayInput = None,
        *,
        edge_weight: ArrayInput = None,
        node_ids: ArrayInput = None,
        given: GivenArrays = None,
    ) -> Self:
        """Choose a backbone and fit its head. No label outside `train_idx` and `val_idx` is read.

        Args:
            x: Features [nodes, d], None if there are none, or one torch-geometric `Data`, which then supplies what
                is not passed.
            edge_index: Integers [2, edges].
            y: Labels [nodes]. Under rules with several outputs, assignments [nodes, outputs].
            train_idx: The nodes to fit on, as positions or as a mask. By default, all outside `val_idx`.
            val_idx: Nodes that help to choose among backbones and penalties.
            edge_weight: Weights [edges] of 0 or more. A model that is fitted with them predicts with them.
            node_ids: Names [nodes] by which the backbone "position" knows the nodes again. By default, their numbers.
            given: The givens of the rules, each with a row for each node. Links play no part in fitting.

        Returns:
            This classifier.
        """
        self._start_fit(given)
        if is_data(x):
            if y is None:
                y = getattr(x, "y", None)
            if train_idx is None and val_idx is None:
                train_idx = getattr(x, "train_mask", None)
                val_idx = getattr(x, "val_mask", None)
        self.columns_ = column_names(x)
        x, edge_index, edge_weight, _ = _unpacked(x, edge_index, edge_weight)
        if y is None:
            raise InputError("There are no labels: pass y.")
        features = _ones(len(y)) if x is None else compact(as_matrix(x))
        nodes, width = features.shape
        edges = as_edges(edge_index, nodes)
        rows, targets = self._targets(y, nodes, train_idx, val_idx, given, minus_one_is_unlabelled=True)

        candidates = self._candidates()
        featureless = _rows_are_alike(features)
        if featureless and self.backbone == "auto":
            candidates = tuple(STRUCTURAL)
        elif featureless and set(candidates) <= set(NODE_BACKBONES):
            raise InputError(
                f'The backbone "{candidates[0]}" reads node features, and no two nodes differ in theirs.',
                hint='Use "auto", "role" or "position".',
            )
        if not set(candidates) <= set(TORCH_BACKBONES):  # which read the features as they are
            width = narrow_width(nodes, targets.train)
        if sparse.issparse(features) and _screens(candidates):
            width = min(width, MIN_WIDTH)
        self.scaler_ = FeatureScaler.fit(features, width, np.random.default_rng(self.seed_))
        graph = FeatureGraph(features, edges, self.scaler_, as_weights(edge_weight, edges.shape[1]), ids=node_ids)
        graph = self._fit(candidates, graph, rows, targets)
        self.scaler_ = graph.scaler
        self._stack(graph, rows, targets)
        self._edge_weights = self._reads_weights(graph)
        if featureless and features.shape[1] == 1:
            self.state_["extent"] = np.array([nodes, edges.max(initial=0)], np.int64)
        return self

    def _compare(
        self, candidates: Sequence[str], data: FeatureGraph, rows: np.ndarray, targets: HeadTargets
    ) -> tuple[Trial, list[Trial]]:
        """On sparse features, rank the backbones on a few principal components, and widen only the best."""
        if not sparse.issparse(data.x) or not _screens(candidates):
            return super()._compare(candidates, data, rows, targets)
        screening = data
        if data.scaler.bag:  # in other data, a weak component may matter as much as a strong one
            screening = data.rescaled(data.scaler.narrowed(SCREENING_WIDTH))
        trials = {
            name: self._trial(name, screening, rows, targets, quick=True)
            for name in candidates
            if name in NODE_BACKBONES
        }
        screened = best_trial(list(trials.values()))
        name = screened.backbone
        trials[name] = self._trial(name, data, rows, targets)
        widest = min(narrow_width(data.nodes, targets.train), *data.x.shape)
        gains_from_width = trials[name].fit.losses.mean() < WORTH_WIDENING * screened.fit.losses.mean()
        if widest > data.scaler.width and (gains_from_width or not data.scaler.bag):
            wide = data.rescaled(FeatureScaler.fit(data.x, widest, np.random.default_rng(self.seed_)))
            trials[name] = best_trial([trials[name], self._trial(name, wide, rows, targets)])
        others = [self._trial(other, screening, rows, targets) for other in candidates if other not in trials]
        return best_trial([trials[name], *others]), [*trials.values(), *others]

    def _stack(self, graph: FeatureGraph, rows: np.ndarray, targets: HeadTargets) -> None:
        most = self.rounds
        if most is None:
            most = MAX_ROUNDS if self.backbone == "auto" and self.method != "cyfa" else 0
        if not most or not graph.edges.size or not supports_stacking(self.fit_, targets.train):
            return
        fit_head = partial(self._fit_closed_form, targets=targets, norm="none")
        fits = fit_rounds(graph, rows, self._logits(graph), self.fit_, fit_head, self._plain_probabilities, most)
        if fits:
            self.rounds_ = [fit.head for fit in fits]
            self.fit_ = replace(self.fit_, accuracy=fits[-1].accuracy)

    def _plain_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """The probabilities before any rule is applied."""
        if self.rules is None:
            return softmax(logits, axis=1)
        import torch

        return self.rules.probabilities(torch.from_numpy(logits)).numpy()

    def predict(
        self,
        x: ArrayInput,
        edge_index: ArrayInput = None,
        *,
        edge_weight: ArrayInput = None,
        node_ids: ArrayInput = None,
        given: GivenArrays = None,
        known: ArrayInput = None,
    ) -> Any:
        """The label of every node, in the fitted graph or in another with the same kind of features.

        The arguments are as in `fit`. Where `x` is None, the nodes end at the last one that has an edge, or in the
        fitted graph where they did then.

        Args:
            given: A link of the rules that this leaves out stands for the graph's edges.
            known: Labels in the form of `y` that are known already, and that the rules reason from.
        """
        logits, given = self.logits_and_givens(x, edge_index, edge_weight=edge_weight, node_ids=node_ids, given=given)
        return self.labels_of(logits, given, known)

    def predict_proba(
        self,
        x: ArrayInput,
        edge_index: ArrayInput = None,
        *,
        edge_weight: ArrayInput = None,
        node_ids: ArrayInput = None,
        given: GivenArrays = None,
        known: ArrayInput = None,
    ) -> Any:
        """Probabilities [nodes, classes], in the order of `classes_`. The arguments are as in `predict`."""
        logits, given = self.logits_and_givens(x, edge_index, edge_weight=edge_weight, node_ids=node_ids, given=given)
        return self.probabilities_of(logits, given, known)

    def answers(
        self, x: ArrayInput, edge_index: ArrayInput = None, *, known: ArrayInput = None, **options: Any
    ) -> tuple[Any, Any]:
        """The results of `predict` and `predict_proba`, from one pass over the graph."""
        logits, given = self.logits_and_givens(x, edge_index, **options)
        return self.labels_of(logits, given, known), self.probabilities_of(logits, given, known)

    def logits_and_givens(
        self,
        x: ArrayInput,
        edge_index: ArrayInput = None,
        *,
        edge_weight: ArrayInput = None,
        node_ids: ArrayInput = None,
        given: GivenArrays = None,
    ) -> tuple[np.ndarray, GivenArrays]:
        """The logits [nodes, width] and the givens, links included, on which to query the rules yourself."""
        self._fitted()
        assert self.scaler_ is not None
        x, edge_index, edge_weight, nodes = _unpacked(x, edge_index, edge_weight)
        if x is None:
            x = _ones(self._count_nodes(edge_index, nodes if node_ids is None else len(node_ids)))
        features = compact(as_matrix(in_columns(x, self.columns_)))
        self.scaler_.check(features)
        edges = as_edges(edge_index, features.shape[0])
        graph = FeatureGraph(features, edges, self.scaler_, as_weights(edge_weight, edges.shape[1]), ids=node_ids)
        self._check_weights(graph)
        if self.rules is not None:
            from logicnet.cyfa.rule_targets import with_edges

            given = with_edges(self.rules, given, edges)
        return stacked_logits(graph, self._logits(graph), self.rounds_, self._plain_probabilities), given

    def _count_nodes(self, edge_index: ArrayInput, stated: int | None) -> int:
        """How many nodes a graph without features has."""
        if "extent" not in self.state_:
            raise InputError("The model was fitted on node features, so it needs x.")
        if stated is not None:
            return stated
        fitted_nodes, fitted_last = self.state_["extent"]
        last = as_edges(edge_index, 2**31).max(initial=0)
        return int(fitted_nodes if last == fitted_last else last + 1)

    def _reads_weights(self, graph: FeatureGraph) -> bool | None:
        """Whether the graph's weights change the model's answers. None if no weights could."""
        if (self.backbone_ == "own" and not self.rounds_) or not graph.edges.size:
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
        if name in STRUCTURAL:
            return STRUCTURAL[name](data, rows, state, np.random.default_rng(self.seed_) if fitting else None)
        return node_features(name, data, rows)

    def _norm(self, name: str) -> Norm:
        # The length of a vector of word counts says little about its topic, but that of measurements may say a lot.
        if name not in STRUCTURAL and self.scaler_ is not None and self.scaler_.bag:
            return "unit"
        return "none"


def _unpacked(
    x: ArrayInput, edge_index: ArrayInput, edge_weight: ArrayInput
) -> tuple[ArrayInput, ArrayInput, ArrayInput, int | None]:
    """The features or None, the edges, their weights, and the number of nodes if `x` states it and has no features."""
    nodes = None
    if is_data(x):
        if edge_index is None:
            edge_index = x.edge_index
            if edge_weight is None:
                edge_weight = getattr(x, "edge_weight", None)
        if "num_nodes" in x:  # otherwise torch-geometric would guess
            nodes = x.num_nodes
        elif getattr(x, "y", None) is not None:
            nodes = len(as_array(x.y))
        x = x.x
    if edge_index is None:
        raise InputError("A graph needs edge_index. If it has no edges, pass an empty list.")
    if len(getattr(x, "shape", ())) == 2 and x.shape[0] and not x.shape[1]:
        return None, edge_index, edge_weight, x.shape[0]
    return x, edge_index, edge_weight, nodes


def _ones(nodes: int) -> np.ndarray:
    """What stands for the features of nodes that have none."""
    return np.ones((nodes, 1), np.float32)


def _rows_are_alike(x: Matrix) -> bool:
    if sparse.issparse(x):
        return not x.nnz
    return bool((x[:100] == x[0]).all() and (x == x[0]).all())  # the first test spares most graphs the second


def _screens(candidates: Sequence[str]) -> bool:
    """Whether there are several backbones whose cost grows with the width of the features."""
    return len(set(candidates) & set(NODE_BACKBONES)) > 1
