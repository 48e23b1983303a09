"""Isotonic regression on a directed graph: the nearest values, in least squares, with no child above its parent."""

import numpy as np

from logicnet._numba import kernel

MOST_SWEEPS = 2_000
SETTLED = 1e-9  # the largest move in a sweep


@kernel()
def lower_children(values: np.ndarray, edges: np.ndarray) -> None:
    """Project each row of `values` [rows, nodes] in place. `edges` [n, 2] has a child and its parent in each row.

    This is Hildreth's method: each edge in turn evens out its two ends, and gives back what it took earlier if that is
    no longer needed. A row that is in order is not touched.

    >>> values = np.array([[3.0, 1.0, 5.0]])
    >>> lower_children(values, np.array([[0, 1], [1, 2]]))
    >>> values.tolist()
    [[2.0, 2.0, 5.0]]
    """
    moved = np.empty(len(edges))
    for row in values:
        moved[:] = 0.0
        for _ in range(MOST_SWEEPS):
            largest = 0.0
            for edge in range(len(edges)):
                child = edges[edge, 0]
                parent = edges[edge, 1]
                step = max((row[child] - row[parent]) / 2, -moved[edge])
                if step != 0:
                    moved[edge] += step
                    row[child] -= step
                    row[parent] += step
                    largest = max(largest, abs(step))
            if largest < SETTLED:
                break
        # The sweeps only approach the order, so close what is left of each gap.
        in_order = False
        while not in_order:
            in_order = True
            for edge in range(len(edges)):
                if row[edges[edge, 0]] > row[edges[edge, 1]]:
                    row[edges[edge, 0]] = row[edges[edge, 1]]
                    in_order = False
