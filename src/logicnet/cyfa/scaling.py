"""Putting input columns on one scale, and narrowing wide inputs to their principal components."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from logicnet.cyfa.blocks import blas_threads_for, row_blocks
from logicnet.cyfa.readers.graphs import Matrix
from logicnet.errors import InputError

# A matrix is kept sparse if it is at least this wide, and less than this share of it is filled.
SPARSE_WIDTH = 64
SPARSE_SHARE = 0.1
POWER_STEPS = 2
# Bounds on the width of features after narrowing.
MIN_WIDTH = 256
MAX_WIDTH = 1024
MAX_CELLS = 2**27  # rows times width: past this, wide features are narrowed further, to half of MIN_WIDTH at most


def narrow_width(rows: int, labels: int) -> int:
    """How many principal components to keep: more labels support more of them."""
    supported = min(max(labels // 4, MIN_WIDTH), MAX_WIDTH)
    affordable = max(MAX_CELLS // rows, MIN_WIDTH // 2)
    return min(supported, affordable)


def compact(x: Matrix) -> Matrix:
    """CSR for a wide matrix that is mostly zeros and dense otherwise, so that results depend on the values alone."""
    rows, width = x.shape
    if sparse.issparse(x):
        if width >= SPARSE_WIDTH and x.nnz < SPARSE_SHARE * rows * width:
            return x
        return x.toarray()
    if width < SPARSE_WIDTH:
        return x
    filled = x != 0
    if np.count_nonzero(filled) >= SPARSE_SHARE * x.size:
        return x
    row, column = np.divmod(np.flatnonzero(filled), width)
    starts = np.searchsorted(row, np.arange(rows + 1))
    return sparse.csr_array((x[row, column].astype(np.float64), column, starts), shape=x.shape)


@dataclass(frozen=True)
class FeatureScaler:
    """Maps x to (x - mean) * scale, then onto `basis` where there is one. It uses no labels.

    Columns are standardised, except that 0/1 columns are only centred. A bag of words (`bag`: wide, sparse, with no
    weight in always-filled columns) gets TF-IDF weights and rows of unit length instead.
    """

    bag: bool
    mean: np.ndarray
    scale: np.ndarray
    basis: np.ndarray | None = None

    @classmethod
    def fit(cls, x: Matrix, width: int, rng: np.random.Generator) -> "FeatureScaler":
        """`x` comes from `compact`. More than `width` columns are narrowed to `width`."""
        rows, columns = x.shape
        scaler = cls._fit_sparse(x) if sparse.issparse(x) else cls._fit_dense(x)
        if columns <= width:
            return scaler
        with blas_threads_for(max(rows, columns) * width):
            if rows <= width:
                basis, singular_values = _all_axes(*scaler._centred(x))
            else:
                basis, singular_values = _principal_axes(*scaler._centred(x), width, rng)
        if scaler.bag:
            # Weak components of word counts are mostly noise, so they are damped.
            basis = basis * np.sqrt(singular_values / (singular_values[0] or 1))
        return replace(scaler, basis=basis)

    @classmethod
    def _fit_dense(cls, x: np.ndarray) -> "FeatureScaler":
        mean = x.mean(0, dtype=np.float64)
        squared_deviations = np.zeros(x.shape[1])
        binary = np.ones(x.shape[1], bool)
        for rows in row_blocks(*x.shape):
            block = x[rows]
            squared_deviations += np.square(block - mean).sum(0)
            binary &= ((block == 0) | (block == 1)).all(0)
        return cls._standardising(mean, squared_deviations / len(x), binary)

    @classmethod
    def _fit_sparse(cls, x: sparse.csr_array) -> "FeatureScaler":
        rows, columns = x.shape
        filled = np.bincount(x.indices, minlength=columns)
        squares = np.bincount(x.indices, np.square(x.data), columns)
        in_full_columns = filled[filled > 0.9 * rows].sum()
        if in_full_columns < 0.1 * x.nnz:
            inverse_document_frequency = np.log((1 + rows) / (1 + filled)) + 1
            scale = inverse_document_frequency * np.sqrt(filled / np.where(filled, squares, 1))
            scaled = _unit_rows(x, scale)
            return cls(True, np.bincount(scaled.indices, scaled.data, columns) / rows, scale)
        mean = np.bincount(x.indices, x.data, columns) / rows
        binary = np.bincount(x.indices[x.data != 1], minlength=columns) == 0
        return cls._standardising(mean, np.maximum(squares / rows - mean**2, 0), binary)

    @classmethod
    def _standardising(cls, mean: np.ndarray, variance: np.ndarray, binary: np.ndarray) -> "FeatureScaler":
        constant = variance <= 1e-24 * mean**2  # but for rounding
        return cls(False, mean, 1 / np.sqrt(np.where(binary | constant, 1, variance)))

    def _centred(self, x: Matrix) -> tuple[Matrix, np.ndarray]:
        """The scaled matrix, and a row still to be subtracted from it, which lets a sparse matrix stay sparse."""
        if self.bag:
            return _unit_rows(sparse.csr_array(x), self.scale), self.mean.astype(np.float32)
        if sparse.issparse(x):
            values = (x.data * self.scale[x.indices]).astype(np.float32)
            scaled = sparse.csr_array((values, x.indices, x.indptr), x.shape)
            return scaled, (self.mean * self.scale).astype(np.float32)
        scaled = np.empty(x.shape, np.float32)
        for rows in row_blocks(*x.shape):
            scaled[rows] = (x[rows] - self.mean) * self.scale
        return scaled, np.zeros(x.shape[1], np.float32)

    @property
    def width(self) -> int:
        """The number of columns that come out."""
        return len(self.scale) if self.basis is None else self.basis.shape[1]

    def narrowed(self, width: int) -> "FeatureScaler":
        """The scaler that keeps at most `width` of this one's principal components, if it has any."""
        if self.basis is None:
            return self
        return replace(self, basis=np.ascontiguousarray(self.basis[:, :width]))

    def check(self, x: Matrix) -> None:
        """Refuse a matrix of another width than the one that was fitted."""
        if x.shape[1] != len(self.scale):
            raise InputError(f"The model was fitted on {len(self.scale)} features, and got {x.shape[1]}.")

    def __call__(self, x: Matrix) -> np.ndarray:
        """Dense float32 [rows, width]."""
        scaled, offset = self._centred(x)
        if self.basis is not None:
            scaled = scaled @ self.basis
            offset = offset @ self.basis
        elif sparse.issparse(scaled):
            scaled = scaled.toarray()
        scaled -= offset
        return scaled


def _unit_rows(x: sparse.csr_array, scale: np.ndarray) -> sparse.csr_array:
    """`x` with its columns scaled, and then each row scaled to length one."""
    values = x.data * scale[x.indices]
    row = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
    values /= np.maximum(np.sqrt(np.bincount(row, np.square(values))), 1e-12)[row]
    return sparse.csr_array((values.astype(np.float32), x.indices, x.indptr), x.shape)


def _all_axes(x: Matrix, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All right singular vectors [d, rows] and singular values of x - mean, which has few rows."""
    x = x.astype(np.float64)
    gram = x @ x.T
    gram = gram.toarray() if sparse.issparse(gram) else gram
    along_mean = x @ mean
    gram += np.square(mean, dtype=np.float64).sum() - along_mean - along_mean[:, None]
    values, vectors = np.linalg.eigh(gram)
    singular_values = np.sqrt(np.maximum(values[::-1], 0))
    kept = singular_values > 1e-3 * singular_values[0]  # the rest is the rounding error of float32
    weights = vectors[:, ::-1] * (kept / np.where(kept, singular_values, 1))
    basis = x.T @ weights - np.outer(mean, weights.sum(0))
    return basis.astype(np.float32), singular_values.astype(np.float32)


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
        # Orthonormalise through a Cholesky factor, which is cheaper than QR. The ridge keeps it defined at low rank.
        gram = (basis.T @ basis).astype(np.float64)
        gram[np.diag_indices(count)] += 1e-6 * np.trace(gram) + 1e-30
        basis = basis @ np.linalg.inv(np.linalg.cholesky(gram)).T.astype(np.float32)
        scores = project(basis)
    values, vectors = np.linalg.eigh(scores.T @ scores)
    return basis @ np.ascontiguousarray(vectors[:, ::-1]), np.sqrt(np.maximum(values[::-1], 0))
