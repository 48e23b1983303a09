"""What the methods share: the form of an answer, variables as zero-one choices, and costs of very different sizes."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from logicnet.compiler.analysis.gates import Affine, GateNetwork, component_labels
from logicnet.teachers.row_groups import Costs

LARGEST_COST = 1e7  # that a floating-point solver is shown, so that it still tells apart costs near 1e-6
RESCALED_BELOW = 1e-3  # an answer this much cheaper than the last is worth another try at a finer scale


class Solution(NamedTuple):
    """A valid assignment, and whether it is proved that none is cheaper."""

    assignment: np.ndarray
    proved: bool


class Choices:
    """Variables as numbers that are 0 or 1: one for each value, but only one for a variable with two values.

    Attributes:
        value: The value that each choice stands for.
        variable: The variable of each choice.
        binary: Whether the variable has just two values, and so takes the first where the choice is 0.
        values: All values, from the choices.
    """

    def __init__(self, network: GateNetwork) -> None:
        two_valued = network.sizes == 2
        implied = np.zeros(len(network.value_variable))
        implied[network.value_starts[two_valued]] = 1
        self.value = np.flatnonzero(implied == 0)
        self.variable = network.value_variable[self.value]
        self.binary = two_valued[self.variable]
        columns = np.arange(len(self.value))
        rows = np.concatenate([self.value, self.value[self.binary] - 1])
        signs = np.concatenate([np.ones(len(columns)), -np.ones(self.binary.sum())])
        places = (rows, np.concatenate([columns, columns[self.binary]]))
        self.values = Affine(coo_array((signs, places), (len(implied), len(columns))).tocsr(), implied)


def two_colouring(ends: np.ndarray, other_ends: np.ndarray, differ: np.ndarray, count: int) -> np.ndarray | None:
    """A Boolean for each of `count` nodes, unequal across the edges that `differ` and equal across the rest, if any.

    >>> two_colouring(np.array([0, 1]), np.array([1, 2]), np.array([True, False]), 3).tolist()
    [False, True, True]
    """
    # Node i + count stands for node i with the other colour.
    across = other_ends + count * differ
    back = other_ends + count * ~differ
    labels = component_labels(np.concatenate([ends, ends + count]), np.concatenate([across, back]), 2 * count)
    if (labels[:count] == labels[count:]).any():
        return None
    return labels[:count] > labels[count:]


def solve_at_any_scale(
    solve: Callable[[Costs], Solution | None], network: GateNetwork, costs: Costs
) -> Solution | None:
    """Call a solver that works in floating point, where costs such as masked logits would drown the others.

    Capping costs only lowers them, so an answer that pays no capped cost is the best under the true ones. One that
    does pay is an upper bound, to which the costs are then scaled.
    """
    largest = max(costs.values.max(initial=0, where=costs.values < inf), costs.weights.max(initial=0))
    if largest <= LARGEST_COST:
        return solve(_capped(costs, inf, largest if 0 < largest < 1 else 1))
    capped = _capped(costs, LARGEST_COST, 1)
    best = solve(capped)
    if best is None:
        return None
    least = costs.total(network, best.assignment)
    if least == capped.total(network, best.assignment):
        return best
    while least > 0:
        limit = 2 * least
        other = solve(_capped(costs, limit, limit / LARGEST_COST))
        if other is None:
            return Solution(best.assignment, False)
        total = costs.total(network, other.assignment)
        # On a tie the earlier answer stands, since it saw the small costs.
        best = Solution(other.assignment if total < least else best.assignment, other.proved)
        least = min(least, total)
        if least > RESCALED_BELOW * limit:
            break
    return best


def _capped(costs: Costs, cap: float, unit: float) -> Costs:
    values = np.where(costs.values == inf, inf, np.minimum(costs.values, cap))
    return Costs(values / unit, costs.inputs, np.minimum(costs.weights, cap) / unit)
