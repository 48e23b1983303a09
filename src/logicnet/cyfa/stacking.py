"""Rounds of stacking: each fits a new closed-form head on what the last one predicted for a node and its neighbours.

This is stacked graphical learning (Kou and Cohen 2007). Products of those predictions with the neighbours' features
let a linear head weigh a neighbour's evidence by what its other neighbours explain already, as message passing does.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.head import HeadFit, LinearHead, clearly_better

MAX_ROUNDS = 8
# A head with fewer training rows for each feature all but copies a node's label to the nodes that resemble it. Its
# neighbours' predictions would then give its own label away to the next round.
ROWS_PER_FEATURE = 10
MAX_PRODUCTS = 64  # columns in each block of products
MAX_LOGIT = 20

Probabilities = Callable[[np.ndarray], np.ndarray]


def round_features(graph: FeatureGraph, logits: np.ndarray, probabilities: Probabilities) -> np.ndarray:
    """Float32 [nodes, d], from the last round's logits [nodes, width]."""
    mean = graph.neighbour_mean
    # Of two classes, one says it all.
    own = probabilities(logits)[:, -1:] if logits.shape[1] == 2 else probabilities(logits)
    around = mean(own)
    # A quarter of a logit changes as fast as a probability does near one half.
    blocks = [np.clip(logits, -MAX_LOGIT, MAX_LOGIT) / 4, own, around, mean(around), graph.sizes]
    kinds = _kinds(graph, own)
    if kinds is not None:
        kinds_around = mean(kinds)
        pairs = _products(kinds, around)
        messages = mean(pairs)
        blocks += [kinds, kinds_around, pairs, _products(kinds_around, own), messages]
        blocks.append(mean(_products(kinds, np.square(around))))
        blocks.append(messages * np.tile(own, kinds.shape[1]))
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def _kinds(graph: FeatureGraph, probabilities: np.ndarray) -> np.ndarray | None:
    """What tells one kind of node from another in few enough columns: its features, or else its predicted class."""
    classes = probabilities.shape[1]
    if graph.scaler.width * classes <= MAX_PRODUCTS:
        return graph.scaled
    if classes * classes <= MAX_PRODUCTS:
        return probabilities
    return None


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each column of `left` times each column of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def supports_stacking(fit: HeadFit, train: int) -> bool:
    """Whether so many training rows are enough to stack on a head."""
    return train >= ROWS_PER_FEATURE * max(len(fit.head.centre), 4 * len(fit.head.bias))


def fit_rounds(
    graph: FeatureGraph,
    rows: np.ndarray,
    logits: np.ndarray,
    first: HeadFit,
    fit_head: Callable[[np.ndarray], HeadFit],
    probabilities: Probabilities,
    most: int,
) -> list[HeadFit]:
    """Add rounds for as long as each is clearly better on held-out rows than the last.

    Args:
        graph: The whole graph.
        rows: The labelled nodes.
        logits: What the `first` head says of every node.
        first: The head on the backbone's features.
        fit_head: Fits a head on the features of `rows`.
        probabilities: Turns logits into probabilities.
        most: The most rounds.
    """
    fits = [first]
    while len(fits) <= most:
        last = fits[-1]
        features = round_features(graph, logits, probabilities)
        fit = fit_head(features[rows])
        if _worse_on_validation(fit, last):
            break
        # The last head has seen the training labels, which flatters any head on its logits. So a round is measured
        # against one on those logits alone. Leave-one-out logits would be worse: beside the features that they came
        # from, they give the label away.
        plain = fit_head(logits[rows])
        if not clearly_better(fit.losses, plain.losses):
            break
        fits.append(replace(fit, accuracy=min(last.accuracy + fit.accuracy - plain.accuracy, 1.0)))
        logits = fit.head.logits(features)
    return fits[1:]


def _worse_on_validation(fit: HeadFit, last: HeadFit) -> bool:
    gains = (last.losses - fit.losses)[len(fit.losses) - fit.validation :]
    return bool(gains.sum() < 0)


def stacked_logits(
    graph: FeatureGraph, logits: np.ndarray, heads: Sequence[LinearHead], probabilities: Probabilities
) -> np.ndarray:
    """The logits after every round."""
    for head in heads:
        logits = head.logits(round_features(graph, logits, probabilities))
    return logits
