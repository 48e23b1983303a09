"""Calibration without gradients: ridge regression and shrinkage LDA, for every penalty from one decomposition."""

import numpy as np

from logicnet.cyfa.blocks import row_blocks
from logicnet.cyfa.head import HeadFit, LinearHead, Norm, clearly_better, normalise
from logicnet.cyfa.targets import HeadTargets
from logicnet.errors import InputError, Message, Option
from logicnet.tensors.plain import UNKNOWN

PENALTIES = 10 ** np.arange(0, -7.1, -0.5)  # as shares of the features' total scatter, strongest first
MAX_RANK = 8192
LEAST_EIGENVALUE = 1e-11  # as a share of the total scatter; smaller ones are rounding error
# Bounds on the rows that heads are compared on, for training and for validation each.
MAX_SCORED_ROWS = 10_000
MIN_SCORED_ROWS = 500
MAX_SCORED_CELLS = 400_000  # rows times classes
NEWTON_STEPS = 30
SINGLE_PRECISION_ROWS = 10  # for each feature
# Past so many scored rows times classes, a scale is fitted only for the most promising penalties.
SHORTLISTED_CELLS = 10_000
SHORTLIST = 4


class RidgePath:
    """Ridge regression from normalised features to the targets' indicators, for all of PENALTIES.

    It costs O(n d min(n, d)) for n training rows of d features, since the smaller Gram matrix is decomposed: that of
    the features, or in the `dual` form that of the rows. `features` [rows, d] is overwritten.

    Attributes:
        values: The eigenvalues [rank] of the training rows' scatter.
        vectors: The Gram matrix's eigenvectors, [d, rank] or in the dual form [n, rank].
        moments: The sum of each class's rows along the principal axes, [rank, width].
        counts: The training rows of each class, [width].
    """

    def __init__(self, features: np.ndarray, targets: HeadTargets, norm: Norm) -> None:
        n = targets.train
        d = features.shape[1]
        if min(n, d) > MAX_RANK:
            raise InputError(
                f"A closed-form fit needs at most {MAX_RANK} features or training rows; got {d} and {n}.",
                hint=Message("Use ", Option("method", "cyfa"), ", or fewer features."),
            )
        self.features = features
        self.targets = targets
        self.norm = norm
        self.dual = n < d

        train = features[:n]  # a view, which follows the changes below
        self.centre = train.mean(0, dtype=np.float64).astype(np.float32)
        normalise(features, norm, self.centre)
        self.mean = train.mean(0, dtype=np.float64).astype(np.float32)
        features -= self.mean

        gram = np.zeros((min(n, d), min(n, d)))
        # The dual Gram matrix pairs every row with every other, so it cannot be summed over blocks of rows.
        blocks = [slice(0, n)] if self.dual else list(row_blocks(n, d))
        for rows in blocks:
            block = train[rows].astype(np.float64)
            if self.dual:
                gram += block @ block.T
            else:
                gram += block.T @ block

        scatter = np.trace(gram) or 1.0
        values, vectors = np.linalg.eigh(gram)
        kept = values > LEAST_EIGENVALUE * scatter
        self.values = values[kept]
        self.vectors = vectors[:, kept]
        self.penalties = PENALTIES * scatter
        self.aim_at(targets)

    def aim_at(self, targets: HeadTargets) -> None:
        """Take other targets for the same rows, which needs no new decomposition."""
        self.targets = targets
        d = self.features.shape[1]
        self.counts = np.zeros(targets.width)
        class_sums = np.zeros((d, targets.width))
        for rows in row_blocks(targets.train, max(d, targets.width)):
            indicators = targets.indicators(rows)
            class_sums += self.features[rows].astype(np.float64).T @ indicators
            self.counts += indicators.sum(0)
        self.moments = self._rotate(class_sums.T).T

    def _rotate(self, vectors: np.ndarray) -> np.ndarray:
        """Feature vectors [m, d] along the principal axes of the training rows: [m, rank]."""
        if self.dual:
            return (vectors @ self.features[: self.targets.train].T) @ (self.vectors / np.sqrt(self.values))
        return vectors @ self.vectors

    def coefficients(self, penalty: int) -> np.ndarray:
        """The ridge solution [rank, width] along the principal axes. `penalty` is a position in PENALTIES."""
        return self.moments / (self.values + self.penalties[penalty])[:, None]

    def head(self, penalty: int, readout: np.ndarray, bias: np.ndarray) -> LinearHead:
        """The head whose calibration matrix is the ridge solution for one penalty."""
        if self.dual:
            row_weights = self.vectors @ (self.coefficients(penalty) / np.sqrt(self.values)[:, None])
            calibration = self.features[: self.targets.train].T @ row_weights
        else:
            calibration = self.vectors @ self.coefficients(penalty)
        bias = bias - self.mean @ calibration @ readout
        return LinearHead(
            self.norm,
            self.centre,
            np.asarray(calibration, np.float32),
            np.asarray(readout, np.float32),
            np.asarray(bias, np.float32),
        )

    def held_out(self, train: np.ndarray, validation: np.ndarray, penalties: slice = slice(None)) -> np.ndarray:
        """Centred scores [penalties, width, rows]: leave-one-out for training rows, then plain for validation rows."""
        n = self.targets.train
        width = self.targets.width
        # With many rows for each feature no leverage is near one, and single precision is enough.
        dtype = np.float32 if n > SINGLE_PRECISION_ROWS * self.features.shape[1] else np.float64
        if self.dual:
            left_out = self.vectors[train] * np.sqrt(self.values)
            rotated = np.concatenate([left_out, self._rotate(self.features[validation])])
        else:
            rotated = self.features[np.concatenate([train, validation])] @ self.vectors.astype(dtype)
        shrinkage = 1 / (self.values + self.penalties[penalties, None])
        coefficients = (shrinkage[:, None] * self.moments.T).reshape(len(shrinkage) * width, -1)
        scores = (coefficients.astype(dtype) @ rotated.T).reshape(len(shrinkage), width, -1)

        # A row's residual, had it been left out, is its residual over one minus its leverage. The intercept's part is
        # cancelled on paper: its rounding error follows the label, and would make constant features look perfect.
        truth = (self.targets.indicators(train) - self.counts / n).T.astype(dtype, order="C")
        leverage = (shrinkage.astype(dtype) @ np.square(rotated[: len(train)]).T)[:, None]  # without the intercept's
        left_out_scores = scores[..., : len(train)]
        left_out_scores -= truth * leverage * (n / max(n - 1, 1))
        left_out_scores /= np.maximum(1 - 1 / n - leverage, 1e-12 if dtype is np.float64 else 1e-6)
        return scores

    def energy(self) -> list[float]:
        """For each penalty, the share of the whitened features' energy that lies in the span of the class means."""
        shares = []
        for penalty in self.penalties:
            variances = self.values / (self.values + penalty)
            prototypes = self.moments / np.sqrt(self.values + penalty)[:, None]
            inverse_gram = np.linalg.pinv(prototypes.T @ prototypes, 1e-9, hermitian=True)
            inside = (inverse_gram * (prototypes.T * variances @ prototypes)).sum()
            shares.append(float(inside / (variances.sum() or 1)))
        return shares


def scoring_sample(rows: np.ndarray, width: int) -> np.ndarray:
    """As many of `rows` as it takes to compare heads with `width` logits: a fixed sample, where they are many."""
    most = min(MAX_SCORED_ROWS, max(MAX_SCORED_CELLS // width, MIN_SCORED_ROWS))
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def ranked_penalties(scores: np.ndarray, centred_truth: np.ndarray) -> np.ndarray:
    """Positions in PENALTIES, best first, by how well held-out scores [penalties, width, rows] follow the truth."""
    flat = scores.reshape(len(scores), -1)
    lengths = np.maximum(np.sqrt(np.einsum("pc,pc->p", flat, flat)), 1e-12)
    return np.argsort(-(flat @ centred_truth.astype(flat.dtype).ravel()) / lengths, kind="stable")


def fit_closed_form(
    features: np.ndarray, targets: HeadTargets, norm: Norm, methods: tuple[str, ...], quick: bool = False
) -> HeadFit:
    """The head with the best held-out Brier score, over `methods` ("ridge", "lda") and penalties.

    Both share the ridge solution W = (scatter + penalty)^-1 M, where M holds the class sums. By Woodbury's identity,
    LDA with the within-class scatter shrunk by the same penalty is W followed by the readout (counts - M'W)^-1.
    A scale fitted on the held-out scores turns either into log-probabilities. A `quick` fit tries the most promising
    penalty alone, and has no energy curve.
    """
    path = RidgePath(features, targets, norm)
    n = targets.train
    # The only row of a class cannot be predicted without itself.
    train = scoring_sample(np.flatnonzero(path.counts[targets.codes[:n]] > 1), targets.width)
    validation = scoring_sample(n + np.flatnonzero(targets.codes[n:] != UNKNOWN), targets.width)
    if not len(train) and not len(validation):
        validation = np.arange(n)
    rows = np.concatenate([train, validation])
    scores = path.held_out(train, validation)
    log_prior = np.log(path.counts / n)
    truth = targets.indicators(rows).T

    penalties = np.arange(len(PENALTIES))
    if quick or truth.size > SHORTLISTED_CELLS:
        penalties = ranked_penalties(scores, truth - path.counts[:, None] / n)[: 1 if quick else SHORTLIST]
    candidates = [(method, penalty) for method in methods for penalty in penalties.tolist()]
    logits = np.empty((len(candidates), targets.width, len(rows)), np.float32)
    for index, (method, penalty) in enumerate(candidates):
        readout, bias = _readout(path, method, penalty)
        logits[index] = readout.T @ scores[penalty] + bias[:, None]
    scales, probabilities = _fit_scales(logits, log_prior, truth)
    losses = np.square(probabilities - truth).sum(1)

    best_penalties = losses.mean(1).reshape(len(methods), -1).argmin(1)
    best, *challengers = best_penalties + len(penalties) * np.arange(len(methods))
    for challenger in challengers:
        if clearly_better(losses[challenger], losses[best]):
            best = challenger
    method, penalty = candidates[best]
    readout, bias = _readout(path, method, penalty)
    readout = scales[best] * readout
    bias = scales[best] * bias + log_prior
    return HeadFit(
        head=path.head(penalty, readout, bias),
        method=method,
        losses=losses[best],
        accuracy=targets.accuracy(probabilities[best].T, rows),
        energy=[] if quick else path.energy(),
        energy_at=PENALTIES.tolist(),
        kept_at=float(PENALTIES[penalty]),
        validation=len(validation),
    )


def _readout(path: RidgePath, method: str, penalty: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix [width, width] and the bias [width] that follow the ridge solution."""
    classes = len(path.counts)
    if method == "ridge":
        return np.eye(classes), np.zeros(classes)
    between = path.moments.T @ path.coefficients(penalty)
    readout = np.linalg.inv(np.diag(path.counts) - between)
    return readout, -0.5 * np.einsum("ck,kc->c", between, readout) / path.counts


def _fit_scales(scores: np.ndarray, log_prior: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each candidate, the scale t that minimises the log loss of softmax(t scores + log_prior), and that softmax.

    `scores` is [candidates, classes, rows], and is overwritten. The loss is convex in t, so Newton's method finds it.
    """
    classes, rows = truth.shape
    scores -= scores.mean(1, keepdims=True)
    spread = np.maximum(np.sqrt(np.square(scores).mean((1, 2))), 1e-12)
    scores /= spread[:, None, None]
    # Platt's smoothing keeps the scale finite when no row is wrong.
    observed = (scores * truth).sum(1).mean(1) * (1 - classes / (rows + classes + 1))
    scales = np.zeros(len(scores), np.float32)
    offset = log_prior.astype(np.float32)[:, None]
    for _ in range(NEWTON_STEPS):
        logits = scales[:, None, None] * scores + offset
        probabilities = np.exp(logits - logits.max(1, keepdims=True))
        probabilities /= probabilities.sum(1, keepdims=True)
        weighted = probabilities * scores
        expected = weighted.sum(1)
        curvature = ((weighted * scores).sum(1) - np.square(expected)).mean(1)
        step = (observed - expected.mean(1)) / np.maximum(curvature, 1e-6)
        # Far from the minimum the loss is nearly flat, and a full step would overshoot.
        moved = np.clip(scales + step, np.maximum(scales / 2, 1e-3), 2 * scales + 2)
        if (np.abs(moved - scales) <= 0.01 * scales).all():
            break
        scales = moved
    return scales / spread, probabilities
