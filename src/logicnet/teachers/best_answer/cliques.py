"""Rules that forbid choices two at a time, as `x != y` does, gathered into sets of which at most one holds."""

from collections import defaultdict
from itertools import chain

import numpy as np
from scipy.sparse import csr_array, vstack

from logicnet.compiler.analysis.gates import Affine


def merged_exclusions(sums: Affine, choices: int) -> Affine:
    """Constraints `sums >= 0`, with those of the form 1 - x - y replaced by one for each clique that they make.

    Both forms allow the same assignments. But only the second shows that a permutation is an assignment problem, and
    keeps a linear relaxation from giving every choice one half.

    Args:
        choices: How many of the first columns are choices, and so 0 or 1.

    >>> pairs = Affine(csr_array([[-1.0, -1, 0], [-1, 0, -1], [0, -1, -1]]), np.ones(3))
    >>> merged_exclusions(pairs, 3).matrix.toarray().tolist()
    [[-1.0, -1.0, -1.0]]
    """
    matrix = sums.matrix
    rows = np.flatnonzero((np.diff(matrix.indptr) == 2) & (sums.bias == 1))
    entries = matrix.indptr[rows, None] + np.arange(2)
    excludes = ((matrix.data[entries] == -1) & (matrix.indices[entries] < choices)).all(1)
    if not excludes.any():
        return sums
    cliques = _covering_cliques(matrix.indices[entries[excludes]].tolist())
    columns = np.fromiter(chain.from_iterable(cliques), np.int64)
    starts = np.cumsum([0, *map(len, cliques)])
    merged = csr_array((-np.ones(len(columns)), columns, starts), (len(cliques), matrix.shape[1]))
    others = sums.rows(np.setdiff1d(np.arange(len(sums.bias)), rows[excludes]))
    return Affine(vstack([others.matrix, merged], "csr"), np.concatenate([others.bias, np.ones(len(cliques))]))


def _covering_cliques(edges: list[list[int]]) -> list[set[int]]:
    """Cliques that hold every edge. Each is grown from an edge that the earlier ones left out."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for one, other in edges:
        neighbours[one].add(other)
        neighbours[other].add(one)
    uncovered = {node: set(some) for node, some in neighbours.items()}
    cliques = []
    for one, other in edges:
        if other not in uncovered[one]:
            continue
        clique = {one, other}
        candidates = neighbours[one] & neighbours[other]
        while candidates:
            node = min(candidates)
            clique.add(node)
            candidates &= neighbours[node]
        for node in clique:
            uncovered[node] -= clique
        cliques.append(clique)
    return cliques
