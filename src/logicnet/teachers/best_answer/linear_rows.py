"""A network of gates as the linear constraints of an integer program."""

from math import inf
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, hstack, vstack

from logicnet.compiler.analysis.gates import Affine, GateNetwork, entry_rows
from logicnet.teachers.best_answer.cliques import merged_exclusions
from logicnet.teachers.best_answer.solution import Choices


class LinearRows(NamedTuple):
    """Constraints `lower <= matrix @ columns + from_inputs @ inputs <= upper`.

    The columns are the choices, the truths of the gates, those of the soft roots, and switches. All lie in [0, 1].
    """

    matrix: csr_array
    from_inputs: csr_array
    lower: np.ndarray
    upper: np.ndarray
    whole: np.ndarray  # whether each column must be 0 or 1


def linear_rows(network: GateNetwork, choices: Choices, fractional_inputs: bool) -> LinearRows:
    """The constraints of a network."""
    limits, whole = _truth_limits(network, fractional_inputs)
    hard = network.roots.rows(np.flatnonzero(network.hard))
    hard.matrix.resize(len(hard.bias), limits.matrix.shape[1])
    matrix = vstack([hard.matrix, limits.matrix], "csr")
    bias = np.concatenate([hard.bias - 1, limits.bias])
    over_choices = Affine(matrix[:, : network.first_input], bias).after(network.atoms.after(choices.values))
    count = len(choices.value)
    matrix = hstack([over_choices.matrix, matrix[:, network.first_gate :], matrix[:, network.input_nodes]], "csr")
    matrix, bias = merged_exclusions(Affine(matrix, over_choices.bias), count)

    of_classes = np.flatnonzero(~choices.binary)
    classes, class_row = np.unique(choices.variable[of_classes], return_inverse=True)
    matrix = vstack([matrix, _entries(class_row, of_classes, 1, (len(classes), matrix.shape[1]))], "csr")
    return LinearRows(
        matrix[:, : count + len(whole)],
        matrix[:, count + len(whole) :],
        np.concatenate([-bias, np.ones(len(classes))]),
        np.concatenate([np.full(len(bias), inf), np.ones(len(classes))]),
        np.concatenate([np.ones(count, bool), whole]),
    )


def _truth_limits(network: GateNetwork, fractional_inputs: bool) -> tuple[Affine, np.ndarray]:
    """Sums that must not be negative, which keep a column y for each gate and soft root from exceeding its truth.

    Nothing gains from a lower y, so one direction is enough. With e the gate's sum, and `low` the least that it can be:

    - If e is never negative: y <= e.
    - A crisp conjunction: y is at most each operand. That is tighter than a limit on their sum.
    - Any other crisp gate: y is 0 or 1, and y <= e - low (1 - y).
    - A fractional gate has a switch z that is 0 or 1: y <= z, and y <= e - low (1 - z).

    Returns:
        The sums, over the nodes, the soft roots and the switches; and whether each column from the gates on is whole.
    """
    soft = network.roots.rows(np.flatnonzero(~network.hard))
    sums = vstack([network.gates.matrix, soft.matrix], "csr")
    bias = np.concatenate([network.gates.bias, soft.bias])
    inputs = network.input_nodes
    lower = np.zeros(network.node_count)
    lower[inputs] = network.input_lower
    upper = np.ones(network.node_count)
    upper[inputs] = network.input_upper
    low = sums @ lower + bias
    high = sums @ upper + bias

    fractional = np.zeros(network.node_count)
    fractional[inputs] = fractional_inputs
    for place, level in network.levels:
        fractional[place] = _is_fractional(level, fractional)
    crisp = ~_is_fractional(Affine(sums, bias), fractional)
    reads_limit = sums @ (upper - lower > 1) > 0
    # Where a sum reaches 1 only with every operand true, the truth is at most each operand.
    term_gate = entry_rows(sums)
    conjunction = (low < 0) & (high == 1) & ~reads_limit & (sums @ (upper < 1) == 0)
    conjunction[term_gate[sums.data < 1]] = False
    summed = np.flatnonzero(~(conjunction & crisp))
    switched = np.flatnonzero((low < 0) & ~crisp)

    truth = network.first_gate + np.arange(len(bias))
    switch = truth.copy()
    switch[switched] = network.first_gate + len(bias) + np.arange(len(switched))
    width = network.first_gate + len(bias) + len(switched)
    slack = np.minimum(low, 0)[summed]
    terms = np.flatnonzero(conjunction[term_gate])
    chosen = sums[summed]
    chosen.resize(len(summed), width)
    matrix = vstack(
        [
            chosen - _picks(truth[summed], 1, width) + _picks(switch[summed], slack, width),
            _picks(sums.indices[terms], 1, width) - _picks(truth[term_gate[terms]], 1, width),
            _picks(switch[switched], 1, width) - _picks(truth[switched], 1, width),
        ],
        "csr",
    )
    whole = np.concatenate([(low < 0) & crisp & ~conjunction, np.ones(len(switched), bool)])
    return Affine(matrix, np.concatenate([bias[summed] - slack, np.zeros(len(terms) + len(switched))])), whole


def _is_fractional(sums: Affine, fractional_nodes: np.ndarray) -> np.ndarray:
    fractional = (sums.matrix @ fractional_nodes > 0) | (sums.bias % 1 != 0)
    fractional[entry_rows(sums.matrix)[sums.matrix.data % 1 != 0]] = True
    return fractional


def _picks(columns: np.ndarray, weights: np.ndarray | float, width: int) -> csr_array:
    """A row for each of `columns`, with one entry there."""
    return _entries(np.arange(len(columns)), columns, weights, (len(columns), width))


def _entries(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray | float, shape: tuple[int, int]) -> csr_array:
    return coo_array((np.ones(len(rows)) * weights, (rows, columns)), shape).tocsr()
