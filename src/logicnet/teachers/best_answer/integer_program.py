"""The best answer under any rules, as an integer program for HiGHS, within a limit of work."""

from collections.abc import Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple

import highspy
import numpy as np
from scipy.sparse import coo_array, csr_array, hstack, vstack

from logicnet.compiler.analysis.feasibility import Feasibility
from logicnet.compiler.analysis.gates import Affine, GateNetwork, entry_rows
from logicnet.teachers.best_answer.cliques import merged_exclusions
from logicnet.teachers.best_answer.solution import Choices, Solution
from logicnet.teachers.row_groups import Costs

# The limits count the solver's steps and not time, so every machine gives the same answers.
PIVOTS = 200_000  # of the simplex method, on the linear relaxation
SEARCH_WORK = 150_000  # nodes of the search tree times entries of the matrix
LEAST_NODES = 20
GAP = 1e-6  # between an answer's cost and a lower bound, within which it is proved the best

# Restarts, strong branching and searches within the search are work that no count of nodes would limit.
SEARCH_OPTIONS: dict[str, bool | float | str] = {
    "mip_rel_gap": 0.0,
    "mip_abs_gap": GAP,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
}

Status = highspy.HighsModelStatus
INFEASIBLE = (Status.kInfeasible, Status.kUnboundedOrInfeasible)


class _Rows(NamedTuple):
    """Constraints `lower <= matrix @ columns + from_inputs @ inputs <= upper`.

    The columns are the choices, the truths of the gates, those of the soft roots, and switches. All lie in [0, 1].
    """

    matrix: csr_array
    from_inputs: csr_array
    lower: np.ndarray
    upper: np.ndarray
    whole: np.ndarray  # whether each column must be 0 or 1


class IntegerProgram:
    """Solves any network. The matrix is built once, and a row changes only costs and bounds."""

    def __init__(self, network: GateNetwork) -> None:
        self._network = network
        self._choices = Choices(network)
        self._soft = np.flatnonzero(~network.hard)

    def solve(self, costs: Costs, excluded: Sequence[np.ndarray] = ()) -> Solution | None:
        """The cheapest assignment that was found, other than those `excluded`, or None if there is none.

        Raises `GaveUp` if none was found and none ruled out.
        """
        network = self._network
        crisp = (costs.inputs == costs.inputs.round()).all()
        rows = self._excluding(self._crisp_rows if crisp else self._fractional_rows, excluded)
        highs = self._loaded(rows, costs)

        # Most relaxations have a whole solution, a few pivots from the network's own favourite.
        highs.setOptionValue("presolve", "off")
        highs.setOptionValue("simplex_iteration_limit", PIVOTS)
        highs.run()
        if highs.getModelStatus() in INFEASIBLE:
            return None
        relaxed = highs.getModelStatus() == Status.kOptimal
        bound = highs.getObjectiveValue() if relaxed else -inf
        best = self._rounded(highs, costs)
        least = self._total(costs, best, excluded)
        if least > bound + GAP and relaxed:
            self._search(highs, rows)
            if highs.getModelStatus() in INFEASIBLE and least == inf:
                return None
            if highs.getModelStatus() == Status.kOptimal:
                bound = highs.getObjectiveValue()
            other = self._rounded(highs, costs)
            total = self._total(costs, other, excluded)
            if total < least:
                best = other
                least = total
        if least < inf:
            return Solution(best, least <= bound + GAP * max(10, abs(bound) * GAP))

        search = Feasibility(network, costs.values < inf, costs.inputs, preferred=best)
        for assignment in excluded:
            search.exclude(assignment)
        if search.conflict() is not None:
            return None
        return Solution(search.assignment, False)

    def _total(self, costs: Costs, assignment: np.ndarray, excluded: Sequence[np.ndarray]) -> float:
        """The cost by the rules themselves, so that the solver's tolerances never let an invalid answer through."""
        if any(np.array_equal(assignment, other) for other in excluded):
            return inf
        return costs.total(self._network, assignment)

    def _rounded(self, highs: highspy.Highs, costs: Costs) -> np.ndarray:
        """The allowed value of each variable that the solver's point leans to most."""
        solution = highs.getSolution()
        if not solution.value_valid:
            return self._network.cheapest(costs.values)
        shares = self._choices.values.at(np.array(solution.col_value[: len(self._choices.value)]))
        return self._network.cheapest(np.where(costs.values < inf, -shares, inf))

    def _search(self, highs: highspy.Highs, rows: _Rows) -> None:
        """Branch and bound."""
        nodes = max(SEARCH_WORK // max(rows.matrix.nnz, 1), LEAST_NODES)
        rounds = 0

        def count_round(event: highspy.HighsCallbackEvent) -> None:
            nonlocal rounds
            rounds += 1
            if rounds > nodes:
                event.interrupt()

        whole = np.flatnonzero(rows.whole).astype(np.int32)
        highs.clearSolver()
        highs.changeColsIntegrality(len(whole), whole, np.full(len(whole), highspy.HighsVarType.kInteger, np.uint8))
        for name, value in {**SEARCH_OPTIONS, "presolve": "on", "mip_max_nodes": nodes}.items():
            highs.setOptionValue(name, value)
        # The cutting planes at the root take no node, but HiGHS asks whether to go on after each round of them.
        highs.cbMipInterrupt.subscribe(count_round)
        highs.run()

    def _loaded(self, rows: _Rows, costs: Costs) -> highspy.Highs:
        choices = self._choices
        count = len(choices.value)
        allowed = costs.values < inf
        finite = np.where(allowed, costs.values, 0)
        weights = costs.weights[self._soft]
        prices = np.zeros(len(rows.whole))
        prices[:count] = finite @ choices.values.matrix
        prices[count + len(self._network.gates.bias) :][: len(weights)] = -weights
        lower = np.zeros(len(prices))
        lower[:count] = choices.binary & ~allowed[choices.value - 1]
        upper = np.ones(len(prices))
        upper[:count] = allowed[choices.value]
        given = rows.from_inputs @ costs.inputs
        model = highspy.HighsLp()
        model.num_row_, model.num_col_ = rows.matrix.shape
        model.offset_ = finite @ choices.values.bias + weights.sum()
        model.col_cost_ = prices
        model.col_lower_ = lower
        model.col_upper_ = upper
        model.row_lower_ = rows.lower - given
        model.row_upper_ = rows.upper - given
        model.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
        model.a_matrix_.start_ = rows.matrix.indptr
        model.a_matrix_.index_ = rows.matrix.indices
        model.a_matrix_.value_ = rows.matrix.data
        highs = highspy.Highs()
        highs.silent()
        highs.passModel(model)
        return highs

    def _excluding(self, rows: _Rows, excluded: Sequence[np.ndarray]) -> _Rows:
        """With one more row for each assignment, which leaves it at most all but one of its values."""
        if not excluded:
            return rows
        network = self._network
        taken = (network.value_starts + np.array(excluded)).ravel()
        starts = np.arange(len(excluded) + 1) * len(network.sizes)
        picks = csr_array((np.ones(len(taken)), taken, starts), (len(excluded), len(network.value_variable)))
        same = Affine(picks, np.zeros(len(excluded))).after(self._choices.values)
        same.matrix.resize(len(excluded), len(rows.whole))
        return _Rows(
            vstack([rows.matrix, same.matrix], "csr"),
            vstack([rows.from_inputs, csr_array((len(excluded), len(network.input_lower)))], "csr"),
            np.concatenate([rows.lower, np.full(len(excluded), -inf)]),
            np.concatenate([rows.upper, len(network.sizes) - 1 - same.bias]),
            rows.whole,
        )

    @cached_property
    def _crisp_rows(self) -> _Rows:
        return _linear_rows(self._network, self._choices, fractional_inputs=False)

    @cached_property
    def _fractional_rows(self) -> _Rows:
        return _linear_rows(self._network, self._choices, fractional_inputs=True)


def _linear_rows(network: GateNetwork, choices: Choices, fractional_inputs: bool) -> _Rows:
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
    return _Rows(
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
