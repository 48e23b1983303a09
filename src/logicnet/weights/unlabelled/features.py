"""A caller's features, as blocks that the linear probe can read."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.weights.unlabelled.literals import TINY, column_sums

MOST_PARAMETERS = 10_000_000  # features times literals; the rarest features are left out past it
MOST_COMPONENTS = 256  # principal components of a dense block
FLOOR = 2e-4  # of a feature's mean in naive Bayes, so that a feature which was seen once counts for little
SMOOTHING = 0.3  # of the feature's mean over all values, added to its mean for each
COMMON = 0.1  # of the cells; a sparse block is coarse if most of its entries are of features that so many have
FEW_COLUMNS = 48  # a dense block with no more is coarse; word vectors have at least 50

Matrix: TypeAlias = np.ndarray | sparse.csr_matrix


@dataclass(frozen=True)
class CountBlock:
    """Sparse features that are never negative, such as TF-IDF. `matrix` is [cells, features]."""

    matrix: sparse.csr_matrix

    @property
    def coarse(self) -> bool:
        """Whether it is like the few columns of a table, and not like words, most of which are rare."""
        counts = column_sums(self.matrix > 0)
        return bool(counts[counts > COMMON * self.matrix.shape[0]].sum() >= counts.sum() / 2)

    def take(self, cells: np.ndarray) -> Self:
        """The rows of these cells."""
        return replace(self, matrix=self.matrix[cells])

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        """[features, literals]: a diagonal bound on the Hessian of a logistic loss with these weights on its cells."""
        return self.matrix.T @ (weights * np.asarray(self.matrix.sum(1))) / 4

    def class_model(self, sums: np.ndarray, totals: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Naive Bayes: its weights [features, literals] and its biases.

        Args:
            sums: [features, literals]: each feature's sum over the cells of each value.
            totals: [literals]: how many cells each value has.
            means: [features, literals]: each feature's mean over all the values of that literal's output.
        """
        rates = (np.maximum(sums, 0) + means) / (totals + 1) + SMOOTHING * np.maximum(means, 0) + FLOOR
        return np.log(np.maximum(rates, FLOOR)), np.zeros_like(totals)


@dataclass(frozen=True)
class VectorBlock:
    """Dense features, such as embeddings, on their principal axes. The methods are those of `CountBlock`."""

    matrix: np.ndarray

    @property
    def coarse(self) -> bool:
        return self.matrix.shape[1] <= FEW_COLUMNS

    def take(self, cells: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix[cells])

    def curvature(self, weights: np.ndarray) -> np.ndarray:
        # On principal axes the Hessian is nearly diagonal. Twice its bound of 1/4 leaves room for the rest.
        return np.square(self.matrix).T @ weights / 2

    def class_model(self, sums: np.ndarray, totals: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest centroid."""
        centroids = (sums + means) / (totals + 1)
        return centroids, -np.square(centroids).sum(0) / 2


FeatureBlock = CountBlock | VectorBlock


class FeatureReader:
    """Checks a caller's features, and scales them as a sample of their cells suggests.

    Args:
        features: A matrix with a row for each cell, or a tuple of them. For a sequence, a dense one may be
            [rows, time, features].
        stored: [rows, length]: the positions that are cells.
        sample: The cells to take the scales from.
        literals: How many values the probe tells apart.
    """

    def __init__(self, features: Any, stored: Tensor, sample: np.ndarray, literals: int) -> None:
        parts = features if isinstance(features, tuple) else (features,)
        self._matrices = [_checked(part, stored) for part in parts]
        self._maps = [_fitted_map(matrix[sample], literals) for matrix in self._matrices]

    def blocks(self, cells: np.ndarray) -> list[FeatureBlock]:
        """The features of some cells. In each block, a row's mean squared length is 1."""
        blocks: list[FeatureBlock] = []
        for matrix, (centre, projection) in zip(self._matrices, self._maps, strict=True):
            if centre is None:
                blocks.append(CountBlock((matrix[cells] @ projection).tocsr()))
            else:
                blocks.append(VectorBlock((matrix[cells] - centre) @ projection))
        return blocks


def _checked(features: Any, stored: Tensor) -> Matrix:
    if isinstance(features, Tensor):
        features = features.detach().cpu().float().numpy()
    try:
        matrix = sparse.csr_matrix(features, dtype=np.float32) if sparse.issparse(features) else None
        if matrix is None:
            matrix = np.asarray(features, np.float32)
    except (TypeError, ValueError):
        hint = "Turn texts into numbers first, as TfidfVectorizer does."
        raise RuleError(f"features should be a matrix of numbers; got {type(features).__name__}.", hint=hint) from None
    if matrix.ndim == 3 and matrix.shape[:2] == stored.shape:
        matrix = matrix[stored.numpy()]
    cells = int(stored.sum())
    if matrix.ndim != 2 or matrix.shape[0] != cells or not matrix.shape[1]:
        what = "row" if stored.shape[1] == 1 else "unmasked position"
        raise RuleError(f"features should have shape ({cells}, features), one for each {what}; got {matrix.shape}.")
    if not np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all():
        raise RuleError("features holds NaN or an infinity.", hint="Fill in the missing values first.")
    if isinstance(matrix, np.ndarray) or (matrix.data >= 0).all():
        return matrix
    # Naive Bayes counts, so each sign is a feature of its own.
    return sparse.hstack([matrix.maximum(0), (-matrix).maximum(0)], "csr")


def _fitted_map(sample: Matrix, literals: int) -> tuple[np.ndarray | None, Matrix]:
    """What to subtract from a dense block (None for a sparse one), and the matrix to multiply it by."""
    if sparse.issparse(sample):
        counts = column_sums(sample > 0)
        commonest = np.argsort(-counts, kind="stable")[: MOST_PARAMETERS // literals]
        kept = np.sort(commonest[counts[commonest] > 1])  # a feature of one cell tells nothing about another
        selection = sparse.identity(sample.shape[1], np.float32, "csc")[:, kept].tocsr()
        length = np.sqrt(np.square((sample @ selection).data).sum() / sample.shape[0])
        return None, selection / np.float32(length or 1)
    centre = sample.mean(0)
    spread = sample.std(0)
    spread[spread <= 1e-6 * np.abs(centre)] = np.inf  # a constant, up to rounding
    standard = (sample - centre) / spread
    variances, axes = np.linalg.eigh(standard.T @ standard / len(sample))
    length = np.sqrt(max(variances[-MOST_COMPONENTS:].sum(), TINY))
    return centre, (axes[:, -MOST_COMPONENTS:] / spread[:, None] / length).astype(np.float32)
