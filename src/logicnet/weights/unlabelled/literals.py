"""Arithmetic on arrays with a column for each literal, which is one value of a label or class."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

TINY = 1e-30  # stands in for zero under a division or a logarithm; float32 still holds it
BIAS_STEPS = 15


class LiteralGroups:
    """The literals of some outputs side by side. Every method works on the last axis, an output at a time.

    Args:
        sizes: How many values each output has. A label has two: false, and then true.

    Attributes:
        first: Each output's first literal.
        output: Each literal's output.
        uniform: For each literal, 1 / the size of its output.

    >>> LiteralGroups([2, 3]).shares(np.array([1.0, 3.0, 2.0, 0.0, 2.0])).tolist()
    [0.25, 0.75, 0.5, 0.0, 0.5]
    """

    def __init__(self, sizes: Sequence[int] | np.ndarray) -> None:
        self.sizes = np.asarray(sizes, np.int64)
        self.first = self.sizes.cumsum() - self.sizes
        self.output = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.uniform = (1 / self.sizes[self.output]).astype(np.float32)

    def __len__(self) -> int:
        return len(self.output)

    def of_outputs(self, outputs: np.ndarray) -> tuple[np.ndarray, "LiteralGroups"]:
        """The literals of some outputs, which are in ascending order, and the groups of those alone."""
        return np.flatnonzero(np.isin(self.output, outputs)), LiteralGroups(self.sizes[outputs])

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each literal, the sum over its output."""
        return self._over_output(np.add, values)

    def highest(self, values: np.ndarray) -> np.ndarray:
        """For each literal, the maximum over its output."""
        return self._over_output(np.maximum, values)

    def lowest(self, values: np.ndarray) -> np.ndarray:
        """For each literal, the minimum over its output."""
        return self._over_output(np.minimum, values)

    def _over_output(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, self.first, -1)[..., self.output]

    def shares(self, values: np.ndarray) -> np.ndarray:
        """The values scaled to add up to 1 for each output, or 0 where they all are."""
        return values / np.maximum(self.total(values), TINY)

    def softmax(self, scores: np.ndarray) -> np.ndarray:
        """The probabilities that these are the logits of."""
        return self.shares(np.exp(scores - self.highest(scores)))

    def claims(self, scores: np.ndarray) -> np.ndarray:
        """The softmax less its even part: near 1 for a value that the scores are sure of, and 0 where they are level.

        >>> LiteralGroups([2]).claims(np.log([[1.0, 1.0], [1.0, 3.0]])).round(2).tolist()
        [[0.0, 0.0], [0.0, 0.5]]
        """
        probabilities = self.softmax(scores)
        return probabilities - self.lowest(probabilities)

    def frequencies(self, mass: np.ndarray) -> np.ndarray:
        """Each literal's share of `mass` [cells, literals], with one more cell for each so that none is 0."""
        return self.shares(mass.sum(0, dtype=np.float64) + 1).astype(np.float32)

    def bias_towards(self, balance: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The logits to add to every cell of `probabilities` [cells, literals] for their mean to be `balance`.

        This is Sinkhorn's scaling. A cell of zeros is left out, and a literal that no cell allows is left alone.
        """
        allowed = probabilities.any(0)
        factor = np.ones(len(self), np.float32)
        for _ in range(BIAS_STEPS):
            reached = self.frequencies(self.shares(probabilities * factor))
            factor = np.where(allowed, factor * balance / reached, factor)
            factor = np.maximum(factor / self.highest(factor), TINY)
        return np.log(factor)


def column_sums(matrix: np.ndarray | sparse.spmatrix) -> np.ndarray:
    """The sum of each column of a dense or sparse matrix, as a flat array."""
    return np.asarray(matrix.sum(0)).ravel()
