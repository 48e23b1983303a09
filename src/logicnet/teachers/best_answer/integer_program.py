"""The best answer under any rules, as an integer program for HiGHS, within a limit of work."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from math import inf

import highspy
import numpy as np
from scipy.sparse import csr_array, vstack

from logicnet.compiler.analysis.feasibility import Feasibility
from logicnet.compiler.analysis.gates import Affine, GateNetwork
from logicnet.teachers.best_answer.linear_rows import LinearRows, linear_rows
from logicnet.teachers.best_answer.solution import Choices, Solution
from logicnet.teachers.row_groups import Costs

# The limits count the solver's steps and not time, so the load on a machine never changes an answer.
PIVOTS = 200_000  # of the simplex method, on the linear relaxation
# A node of the search tree takes time in about the power 1.5 of the matrix's entries. Their product is limited.
SEARCH_WORK = 8_000_000
LEAST_NODES = 20
MAX_ENTRIES = 150_000  # past which even those few nodes take too long
MOSTLY_SETTLED = 0.6  # the share of choices that the relaxation settles, from which the rest is first searched alone

# An answer is proved the best if its cost is within this gap of a lower bound, plus this share of all costs.
GAP = 1e-5
ROUNDING = 1e-14
TIE_BREAK = 1e-10  # small enough that the largest cost cannot outweigh a real difference

# Restarts, strong branching and searches within the search are work that no count of nodes would limit.
SEARCH_OPTIONS: dict[str, bool | float | str] = {
    "mip_rel_gap": 0.0,
    "mip_abs_gap": GAP / 10,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
}

Status = highspy.HighsModelStatus
INFEASIBLE = (Status.kInfeasible, Status.kUnboundedOrInfeasible)


class IntegerProgram:
    """Solves any network. The matrix is built once, and a row changes only costs and bounds."""

    def __init__(self, network: GateNetwork) -> None:
        self._network = network
        self._choices = Choices(network)

    def solve(self, costs: Costs, excluded: Sequence[np.ndarray] = ()) -> Solution | None:
        """The cheapest assignment that was found, other than those `excluded`, or None if there is none.

        Raises `GaveUp` if none was found and none ruled out.
        """
        crisp = (costs.inputs == costs.inputs.round()).all()
        rows = self._excluding(self._crisp_rows if crisp else self._fractional_rows, excluded)
        run = _HighsRun(self._network, self._choices, rows, costs, excluded)
        run.optimise()
        if run.bound == inf:
            return None
        if run.cost < inf:
            return Solution(run.best, run.proved)
        search = Feasibility(self._network, costs.values < inf, costs.inputs, preferred=run.best)
        for assignment in excluded:
            search.exclude(assignment)
        if search.conflict() is not None:
            return None
        return Solution(search.assignment, False)

    def _excluding(self, rows: LinearRows, excluded: Sequence[np.ndarray]) -> LinearRows:
        """With one more row for each assignment, which leaves it at most all but one of its values."""
        if not excluded:
            return rows
        network = self._network
        taken = (network.value_starts + np.array(excluded)).ravel()
        starts = np.arange(len(excluded) + 1) * len(network.sizes)
        picks = csr_array((np.ones(len(taken)), taken, starts), (len(excluded), len(network.value_variable)))
        same = Affine(picks, np.zeros(len(excluded))).after(self._choices.values)
        same.matrix.resize(len(excluded), len(rows.whole))
        return LinearRows(
            vstack([rows.matrix, same.matrix], "csr"),
            vstack([rows.from_inputs, csr_array((len(excluded), len(network.input_lower)))], "csr"),
            np.concatenate([rows.lower, np.full(len(excluded), -inf)]),
            np.concatenate([rows.upper, len(network.sizes) - 1 - same.bias]),
            rows.whole,
        )

    @cached_property
    def _crisp_rows(self) -> LinearRows:
        return linear_rows(self._network, self._choices, fractional_inputs=False)

    @cached_property
    def _fractional_rows(self) -> LinearRows:
        return linear_rows(self._network, self._choices, fractional_inputs=True)


class _HighsRun:
    """One problem in HiGHS.

    Attributes:
        best: The cheapest valid assignment so far, or while there is none, one to start from.
        cost: Its cost by the rules themselves, so that the solver's tolerances never let an invalid answer through.
        bound: No assignment costs less.
    """

    def __init__(
        self, network: GateNetwork, choices: Choices, rows: LinearRows, costs: Costs, excluded: Sequence[np.ndarray]
    ) -> None:
        self._network = network
        self._choices = choices
        self._rows = rows
        self._costs = costs
        self._excluded = excluded
        self.best = network.cheapest(costs.values)
        self.cost = inf
        self.bound = -inf

        count = len(choices.value)
        allowed = costs.values < inf
        finite = np.where(allowed, costs.values, 0)
        weights = costs.weights[~network.hard]
        self._offset = finite @ choices.values.bias + weights.sum()
        self._prices = np.zeros(len(rows.whole))
        self._prices[:count] = finite @ choices.values.matrix
        self._prices[count + len(network.gates.bias) :][: len(weights)] = -weights
        self._lower = np.zeros(len(rows.whole))
        self._lower[:count] = choices.binary & ~allowed[choices.value - 1]
        self._upper = np.ones(len(rows.whole))
        self._upper[:count] = allowed[choices.value]

    @property
    def proved(self) -> bool:
        """Whether the cost has met the bound, up to what the solver's tolerances add up to."""
        return self.cost <= self.bound + GAP + ROUNDING * abs(self._prices).sum()

    def optimise(self) -> None:
        """Raise the bound and lower the cost, until they meet or the work runs out."""
        self._offer(self.best)
        # Most relaxations have a whole solution, a few pivots away from the likeliest values.
        highs = self._loaded(self._lower, self._upper, whole=False)
        highs.setOptionValue("presolve", "off")
        highs.setOptionValue("simplex_iteration_limit", PIVOTS)
        highs.run()
        if highs.getModelStatus() in INFEASIBLE:
            self.bound = inf
            return
        relaxed = highs.getSolution()
        self._offer_rounded(relaxed)
        if highs.getModelStatus() != Status.kOptimal:
            return
        self.bound = highs.getObjectiveValue()
        if self.proved:
            return

        # Settling only the variables that the relaxation left open is quick, and nearly always gives the best answer.
        point = np.array(relaxed.col_value)
        count = len(self._choices.value)
        fractional = abs(point - point.round())[:count] > GAP
        settled = np.zeros(len(point), bool)
        settled[:count] = ~np.isin(self._choices.variable, self._choices.variable[fractional])
        if settled[:count].mean() >= MOSTLY_SETTLED:
            self._branch(point, settled)
            if self.proved:
                return

        # Moving a column off its bound adds its reduced cost, so where that exceeds the gap no better answer does.
        needless = self._rows.whole & (abs(np.array(relaxed.col_dual)) > self.cost - self.bound + GAP)
        self.bound = max(self.bound, min(self.cost, self._branch(point, needless)))

    def _branch(self, point: np.ndarray, fixed: np.ndarray) -> float:
        """Branch and bound with some columns fixed at `point`. Returns the least cost there, or -inf if not proved."""
        lower = np.where(fixed, point.round(), self._lower)
        upper = np.where(fixed, point.round(), self._upper)
        highs = self._loaded(lower, upper, whole=True)
        open_choices = np.zeros(len(point))
        open_choices[: len(self._choices.value)] = (lower < upper)[: len(self._choices.value)]
        entries = self._rows.matrix.nnz * open_choices.sum() / len(self._choices.value)
        if entries > MAX_ENTRIES:
            return -inf
        nodes = max(int(SEARCH_WORK / max(entries, 100) ** 1.5), LEAST_NODES)
        for name, value in {**SEARCH_OPTIONS, "mip_max_nodes": nodes}.items():
            highs.setOptionValue(name, value)
        rounds = itertools.count()

        def stop_in_time(event: highspy.highs.HighsCallbackEvent) -> None:
            if event.data_out.mip_node_count == 0 and next(rounds) > nodes:
                event.interrupt()

        # The cutting planes at the root take no node, but HiGHS asks whether to go on after each round of them.
        highs.cbMipInterrupt.subscribe(stop_in_time)
        highs.run()
        self._offer_rounded(highs.getSolution())
        if highs.getModelStatus() in INFEASIBLE:
            return inf
        return highs.getObjectiveValue() if highs.getModelStatus() == Status.kOptimal else -inf

    def _offer_rounded(self, solution: highspy.HighsSolution) -> None:
        """Offer the allowed value of each variable that the solver's point leans to most."""
        if solution.value_valid:
            shares = self._choices.values.at(np.array(solution.col_value[: len(self._choices.value)]))
            # Ties, such as the halves that relaxations are fond of, go to the likelier value.
            self._offer(self._network.cheapest(TIE_BREAK * self._costs.values - shares))

    def _offer(self, assignment: np.ndarray) -> None:
        if any(np.array_equal(assignment, other) for other in self._excluded):
            return
        cost = self._costs.total(self._network, assignment)
        if cost <= self.cost:
            self.best = assignment
            self.cost = cost

    def _loaded(self, lower: np.ndarray, upper: np.ndarray, whole: bool) -> highspy.Highs:
        rows = self._rows
        matrix = rows.matrix
        given = rows.from_inputs @ self._costs.inputs
        highs = highspy.Highs()
        highs.silent()
        highs.passModel(
            matrix.shape[1],
            matrix.shape[0],
            matrix.nnz,
            int(highspy.MatrixFormat.kRowwise),
            int(highspy.ObjSense.kMinimize),
            self._offset,
            self._prices,
            lower,
            upper,
            rows.lower - given,
            rows.upper - given,
            matrix.indptr.astype(np.int32),
            matrix.indices.astype(np.int32),
            matrix.data,
            (rows.whole & whole).astype(np.int32),
        )
        return highs
