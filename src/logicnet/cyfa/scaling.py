"""Putting input columns on one scale, and narrowing wide inputs to their principal components."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from logicnet.cyfa.head import blocks, one_thread_if
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.errors import InputError

SPARSE_SHARE = 0.1
POWER_STEPS = 2


def compact(x: Matrix) -> Matrix:
    """CSR for a wide matrix that is mostly zeros and dense otherwise, so that results depend on the values alone."""
    rows, width = x.shape
    if sparse.issparse(x):
        return x if width >= 64 and x.nnz < SPARSE_SHARE * rows * width else x.toarray()
    if width < 64 or np.count_nonzero(filled := x != 0) >= SPARSE_SHARE * x.size:
        return x
    row, column = np.divmod(np.flatnonzero(filled), width)
    starts = np.searchsorted(row, np.arange(rows + 1))
    return sparse.csr_array((x[row, column].astype(np.float64), column, starts), shape=x.shape)


@dataclass(frozen=True)
class Scaler:
    """Maps x to (x - mean) * scale, then onto `basis` where there is one. It uses no labels.

    Columns are standardised, except that 0/1 columns are only centred. A bag of words (`bag`: wide, sparse, with no
    weight in always-filled columns) gets TF-IDF weights and rows of unit length instead.
    """

    bag: bool
    mean: np.ndarray
    scale: np.ndarray
    basis: np.ndarray | None = None

    @classmethod
    def fit(cls, x: Matrix, width: int, rng: np.random.Generator) -> "Scaler":
        """`x` comes from `compact`. More than `width` columns are narrowed to `width`."""
        n, d = x.shape
        if sparse.issparse(x):
            filled, total, squares = (np.bincount(x.indices, w, d) for w in (None, x.data, np.square(x.data)))
            mean, binary = total / n, np.bincount(x.indices[x.data != 1], minlength=d) == 0
            variance = np.maximum(squares / n - mean**2, 0)
            bag = bool(filled[filled > 0.9 * n].sum() < 0.1 * x.nnz)
        else:
            mean, bag = x.mean(0, dtype=np.float64), False
            variance = sum((np.square(x[rows] - mean).sum(0) for rows in blocks(n, d)), np.zeros(d)) / n
            binary = np.all([((x[rows] == 0) | (x[rows] == 1)).all(0) for rows in blocks(n, d)], axis=0)
        if bag:
            scale = (np.log((1 + n) / (1 + filled)) + 1) * np.sqrt(filled / np.where(filled, squares, 1))
            scaled = _unit_rows(x, scale)
            mean = np.bincount(scaled.indices, scaled.data, d) / n
        else:
            scale = 1 / np.sqrt(np.where(binary | (variance <= 1e-24 * mean**2), 1, variance))
        plain = cls(bag, mean, scale)
        if d <= width:
            return plain
        with one_thread_if(max(n, d) * width < 2**22):
            basis, singular = _principal_axes(*plain._centred(x), min(width, n), rng)
        # Weak components of word counts are mostly noise, so they are damped.
        return cls(bag, mean, scale, basis * np.sqrt(singular / (singular[0] or 1)) if bag else basis)

    def _centred(self, x: Matrix) -> tuple[Matrix, np.ndarray]:
        """The scaled matrix, and a row still to be subtracted from it, which lets a sparse matrix stay sparse."""
        if self.bag:
            return _unit_rows(sparse.csr_array(x), self.scale), self.mean.astype(np.float32)
        if sparse.issparse(x):
            scaled = sparse.csr_array(
                ((x.data * self.scale[x.indices]).astype(np.float32), x.indices, x.indptr), x.shape
            )
            return scaled, (self.mean * self.scale).astype(np.float32)
        scaled = np.empty(x.shape, np.float32)
        for rows in blocks(*x.shape):
            scaled[rows] = (x[rows] - self.mean) * self.scale
        return scaled, np.zeros(x.shape[1], np.float32)

    def check(self, x: Matrix) -> None:
        if x.shape[1] != len(self.scale):
            raise InputError(f"The model was fitted on {len(self.scale)} features, and got {x.shape[1]}.")

    def __call__(self, x: Matrix) -> np.ndarray:
        """Dense float32 [rows, width]."""
        scaled, offset = self._centred(x)
        if self.basis is not None:
            scaled, offset = scaled @ self.basis, offset @ self.basis
        elif sparse.issparse(scaled):
            scaled = scaled.toarray()
        scaled -= offset
        return scaled


def _unit_rows(x: sparse.csr_array, scale: np.ndarray) -> sparse.csr_array:
    values, row = x.data * scale[x.indices], np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
    values /= np.maximum(np.sqrt(np.bincount(row, np.square(values))), 1e-12)[row]
    return sparse.csr_array((values.astype(np.float32), x.indices, x.indptr), x.shape)


def _principal_axes(x: Matrix, mean: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The leading right singular vectors [d, count] and singular values of x - mean, by randomised subspace iteration.

    scikit-learn's randomised SVD cannot centre a sparse matrix, and importing it takes longer than this whole fit.
    """

    def project(basis: np.ndarray) -> np.ndarray:
        scores = x @ basis
        scores -= mean @ basis
        return scores

    scores = rng.random((x.shape[0], count), np.float32)
    scores -= scores.mean(0)
    for _ in range(POWER_STEPS + 1):
        basis = x.T @ scores  # the columns of `scores` sum to zero, so the mean drops out
        gram = (basis.T @ basis).astype(np.float64)
        gram[np.diag_indices(count)] += 1e-6 * np.trace(gram) + 1e-30
        basis = basis @ np.linalg.inv(np.linalg.cholesky(gram)).T.astype(np.float32)
        scores = project(basis)
    values, vectors = np.linalg.eigh(scores.T @ scores)
    return basis @ np.ascontiguousarray(vectors[:, ::-1]), np.sqrt(np.maximum(values[::-1], 0))
