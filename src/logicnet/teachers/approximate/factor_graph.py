"""Constraints laid over the outputs of some rows, as plain arrays for the kernels."""

from typing import NamedTuple

import numpy as np

# Every vector of log weights starts with this slot, which holds log 1.
ONE = 0
# The columns of an edge. Its bundle is the set of weights that it pays, and bundle 0 pays none.
SOURCE, VALUE, TARGET, BUNDLE = range(4)
# The columns of a table's shape.
VALUES, SOURCES, TARGETS = range(3)


class FactorGraph(NamedTuple):
    """A product of factors, each an automaton that reads some sites in rising order.

    A site is a variable: one output at one position of one row, or a private one such as a condition on the
    givens. A layer is one step of a factor. It reads one site through a table of edges, which layers may share. A
    factor starts and ends in state 0. Each `*_start` array has one more entry than it has items.
    """

    edges: np.ndarray  # [edges, 4]
    table_start: np.ndarray  # into edges
    table_shape: np.ndarray  # [tables, 3]
    factor_start: np.ndarray  # into layers
    layer_site: np.ndarray
    layer_table: np.ndarray
    layer_offset: np.ndarray  # an edge weighs `weights[layer_offset + bundle]`
    site_size: np.ndarray
    site_offset: np.ndarray  # a value weighs `weights[site_offset + value]`; -1 where all weigh one

    @property
    def layer_factor(self) -> np.ndarray:
        """The factor of each layer."""
        return segments(np.diff(self.factor_start))[0]


def starts(counts: np.ndarray) -> np.ndarray:
    """Where consecutive segments of these lengths start, and then their total.

    >>> starts(np.array([2, 0, 1])).tolist()
    [0, 2, 2, 3]
    """
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def segments(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item of consecutive segments of these lengths, its segment and its place within it.

    >>> [part.tolist() for part in segments(np.array([2, 0, 1]))]
    [[0, 0, 2], [0, 1, 0]]
    """
    segment = np.repeat(np.arange(len(counts)), counts)
    return segment, np.arange(len(segment)) - starts(counts)[segment]


def bit_widths(sizes: np.ndarray) -> np.ndarray:
    """The bits that hold a number below each size.

    >>> bit_widths(np.array([1, 2, 4, 5])).tolist()
    [0, 1, 2, 3]
    """
    return np.frexp(np.maximum(sizes - 1, 0))[1].astype(np.int64)
