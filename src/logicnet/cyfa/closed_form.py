"""Calibration without gradients: ridge regression and shrinkage LDA, for every penalty from one decomposition."""

import numpy as np

from logicnet.cyfa.head import Fit, Head, blocks, clearly_better, normalise
from logicnet.cyfa.targets import UNKNOWN, Targets
from logicnet.errors import InputError

PENALTIES = 10 ** np.arange(0, -7.1, -0.5)  # as shares of the features' total scatter, strongest first
MAX_RANK = 8192
JUDGED_ROWS = 10_000  # of training and of validation rows each
JUDGED_CELLS = 400_000  # rows times classes


class RidgePath:
    """Ridge regression from normalised features to the targets' indicators, for all of PENALTIES.

    Costs O(n d min(n, d)) for n training rows of d features. `features` is overwritten.
    """

    def __init__(self, features: np.ndarray, targets: Targets, norm: str) -> None:
        n, d = targets.train, features.shape[1]
        if min(n, d) > MAX_RANK:
            raise InputError(
                f"A closed-form fit needs at most {MAX_RANK} features or training rows; got {d} and {n}. "
                'Use method="cyfa", or fewer features.'
            )
        self.features, self.targets, self.norm = features, targets, norm
        train = features[:n]
        self.centre = train.mean(0, dtype=np.float64).astype(np.float32)
        normalise(features, norm, self.centre)
        self.mean = train.mean(0, dtype=np.float64).astype(np.float32)
        features -= self.mean
        self.counts, moments = np.zeros(targets.width), np.zeros((d, targets.width))
        self.dual = n < d
        gram = np.zeros((min(n, d),) * 2)
        for rows in [slice(0, n)] if self.dual else blocks(n, max(d, targets.width)):
            block, indicators = train[rows].astype(np.float64), targets.indicators(rows)
            gram += block @ block.T if self.dual else block.T @ block
            moments += block.T @ indicators
            self.counts += indicators.sum(0)
        scatter = np.trace(gram) or 1.0
        values, vectors = np.linalg.eigh(gram)
        kept = values > 1e-11 * scatter
        self.values, self.vectors, self.penalties = values[kept], vectors[:, kept], PENALTIES * scatter
        # Column c: the sum of the rows of class c, along the principal axes.
        self.moments = self._rotate(moments.T).T

    def _rotate(self, vectors: np.ndarray) -> np.ndarray:
        """Feature vectors along the principal axes of the training rows."""
        if self.dual:
            return (vectors @ self.features[: self.targets.train].T) @ (self.vectors / np.sqrt(self.values))
        return vectors @ self.vectors

    def coefficients(self, at: int) -> np.ndarray:
        return self.moments / (self.values + self.penalties[at])[:, None]

    def head(self, at: int, readout: np.ndarray, bias: np.ndarray) -> Head:
        """The head whose calibration matrix is the ridge solution for one penalty."""
        if self.dual:
            weights = self.vectors @ (self.coefficients(at) / np.sqrt(self.values)[:, None])
            calibration = self.features[: self.targets.train].T @ weights
        else:
            calibration = self.vectors @ self.coefficients(at)
        bias = bias - self.mean @ calibration @ readout
        return Head(self.norm, self.centre, *(np.asarray(a, np.float32) for a in (calibration, readout, bias)))

    def held_out(self, train: np.ndarray, validation: np.ndarray) -> np.ndarray:
        """Centred scores [penalties, width, rows]: leave-one-out for training rows, then plain for validation rows."""
        n = self.targets.train
        inside = self.vectors[train] * np.sqrt(self.values) if self.dual else self._rotate(self.features[train])
        shrink = 1 / (self.values + self.penalties[:, None])
        coefficients = (shrink[:, None] * self.moments.T).reshape(len(shrink) * self.targets.width, -1)
        scores = coefficients @ np.concatenate([inside, self._rotate(self.features[validation])]).T
        scores = scores.reshape(len(shrink), self.targets.width, -1)
        wanted = (self.targets.indicators(train) - self.counts / n).T
        slack = np.maximum(1 - 1 / n - shrink @ np.square(inside).T, 1e-12)[:, None]
        # The last term undoes the dip that leaving a row out makes in its own class's frequency.
        scores[..., : len(train)] = wanted - (wanted - scores[..., : len(train)]) / slack + wanted / max(n - 1, 1)
        return scores

    def energy(self) -> list[float]:
        """For each penalty, the share of the whitened features' energy that lies in the span of the class means."""
        shares = []
        for penalty in self.penalties:
            spread = self.values / (self.values + penalty)
            prototypes = self.moments / np.sqrt(self.values + penalty)[:, None]
            inside = np.linalg.pinv(prototypes.T @ prototypes, 1e-9, hermitian=True) * (
                prototypes.T * spread @ prototypes
            )
            shares.append(float(inside.sum() / (spread.sum() or 1)))
        return shares


def judged(rows: np.ndarray, width: int) -> np.ndarray:
    """As many of `rows` as it takes to compare heads: a fixed sample, where they are many."""
    most = min(JUDGED_ROWS, max(JUDGED_CELLS // width, 500))
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def fit_closed_form(features: np.ndarray, targets: Targets, norm: str, methods: tuple[str, ...]) -> Fit:
    """The head with the best held-out Brier score, over `methods` ("ridge", "lda") and penalties.

    Both share the ridge solution W = (scatter + penalty)^-1 M, where M holds the class sums. By Woodbury's identity,
    LDA with the within-class scatter shrunk by the same penalty is W followed by the readout (counts - M'W)^-1.
    A scale fitted on the held-out scores turns either into log-probabilities.
    """
    path = RidgePath(features, targets, norm)
    n, width, codes = targets.train, targets.width, targets.codes
    # The only row of a class cannot be predicted without itself.
    train = judged(np.flatnonzero(path.counts[codes[:n]] > 1), width)
    validation = judged(n + np.flatnonzero(codes[n:] != UNKNOWN), width)
    rows = np.concatenate([train, validation])
    if not len(rows):
        rows = validation = np.arange(n)
    scores, prior = path.held_out(train, validation), np.log(path.counts / n)
    options = []
    for method in methods:
        for at in range(len(PENALTIES)):
            readout, bias = _readout(path, method, at)
            options.append((method, at, (readout.T @ scores[at] + bias[:, None]).astype(np.float32)))
    truth = targets.indicators(rows).T
    scales, probabilities = _fit_scales(np.stack([option[2] for option in options]), prior, truth)
    losses = np.square(probabilities - truth).sum(1)
    best, *others = losses.mean(1).reshape(len(methods), -1).argmin(1) + len(PENALTIES) * np.arange(len(methods))
    best = next((other for other in others if clearly_better(losses[other], losses[best])), best)
    method, at, _ = options[best]
    readout, bias = _readout(path, method, at)
    head = path.head(at, scales[best] * readout, scales[best] * bias + prior)
    accuracy = targets.accuracy(probabilities[best].T, rows)
    return Fit(head, method, losses[best], accuracy, path.energy(), PENALTIES.tolist(), float(PENALTIES[at]))


def _readout(path: RidgePath, method: str, at: int) -> tuple[np.ndarray, np.ndarray]:
    if method == "ridge":
        return np.eye(len(path.counts)), np.zeros(len(path.counts))
    between = path.moments.T @ path.coefficients(at)
    readout = np.linalg.inv(np.diag(path.counts) - between)
    return readout, -0.5 * np.einsum("ck,kc->c", between, readout) / path.counts


def _fit_scales(scores: np.ndarray, prior: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each option, the scale t that minimises the log loss of softmax(t scores + prior), and that softmax.

    `scores` is [options, classes, rows], and is overwritten. The loss is convex in t, so Newton's method finds it.
    """
    classes, rows = truth.shape
    scores -= scores.mean(1, keepdims=True)
    spread = np.maximum(np.sqrt(np.square(scores).mean((1, 2))), 1e-12)
    scores /= spread[:, None, None]
    # Platt's smoothing keeps the scale finite when no row is wrong.
    wanted = (scores * truth).sum(1).mean(1) * (1 - classes / (rows + classes + 1))
    scales, offset = np.zeros(len(scores), np.float32), prior.astype(np.float32)[:, None]
    for _ in range(30):
        probabilities = scales[:, None, None] * scores + offset
        probabilities = np.exp(probabilities - probabilities.max(1, keepdims=True))
        probabilities /= probabilities.sum(1, keepdims=True)
        weighted = probabilities * scores
        expected = weighted.sum(1)
        curvature = ((weighted * scores).sum(1) - np.square(expected)).mean(1)
        step = (wanted - expected.mean(1)) / np.maximum(curvature, 1e-6)
        moved = np.clip(scales + step, np.maximum(scales / 2, 1e-3), 2 * scales + 2)
        if (np.abs(moved - scales) <= 0.01 * scales).all():
            break
        scales = moved
    return scales / spread, probabilities
