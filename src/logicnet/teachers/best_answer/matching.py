"""The best answer as an assignment problem, where the rules make a permutation or another bipartite matching."""

from math import inf

import numpy as np
from scipy.optimize import linear_sum_assignment

from logicnet.compiler.analysis.gates import Affine, GateNetwork, entry_rows, members
from logicnet.evaluation.evaluator import NEARLY_ONE
from logicnet.teachers.best_answer.cliques import merged_exclusions
from logicnet.teachers.best_answer.solution import Choices, Solution, two_colouring
from logicnet.teachers.row_groups import Costs

MAX_SLOTS = 4_000  # the table of costs is dense, and has their number squared


class NotAMatching(Exception):
    """The rules have another form."""


class Matching:
    """Solves a network whose rules each read one variable, or else say that at most or just one of some choices holds.

    Such a set of choices, like the values of a class, is a *slot*. Each choice must lie in one slot or two, and the
    slots must fall into two sides so that no choice has both of its slots on one. Raises `NotAMatching` otherwise.
    """

    def __init__(self, network: GateNetwork) -> None:
        matrix = network.roots.matrix
        if (matrix.indices >= network.first_gate).any():
            raise NotAMatching
        self._network = network
        self._choices = Choices(network)
        sums = Affine(matrix[:, : network.first_input], network.roots.bias).after(network.atoms)
        reads_inputs = matrix[:, network.input_nodes]
        unary = network.scopes.first == network.scopes.last
        if not network.hard[~unary].all() or reads_inputs[~unary].nnz:
            raise NotAMatching
        self._unary = np.flatnonzero(unary)
        self._unary_sums = sums.rows(self._unary)
        self._unary_inputs = reads_inputs[self._unary]
        slots, self._required = self._slots(sums.rows(np.flatnonzero(~unary)).after(self._choices.values))
        self._place_choices(slots)

    def _slots(self, counts: Affine) -> tuple[list[np.ndarray], np.ndarray]:
        """The choices of each slot, and whether one of them must hold."""
        choices = self._choices
        counts = merged_exclusions(Affine(counts.matrix, counts.bias - 1), len(choices.value))
        if len(counts.bias) > 4 * MAX_SLOTS:
            raise NotAMatching
        of_classes = np.flatnonzero(~choices.binary)
        classes = [of_classes[group].tobytes() for group in members(choices.variable[of_classes])]
        at_most = dict.fromkeys(classes)
        at_least = set(classes)
        matrix = counts.matrix.sorted_indices()
        for row, bias in enumerate(counts.bias.tolist()):
            entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
            key = matrix.indices[entries].astype(np.int64).tobytes()
            if key and bias == 1 and (matrix.data[entries] == -1).all():
                at_most[key] = None
            elif key and bias == -1 and (matrix.data[entries] == 1).all():
                at_least.add(key)
            else:
                raise NotAMatching
        if len(at_most) > MAX_SLOTS or not at_most or not at_least <= at_most.keys():
            raise NotAMatching
        return [np.frombuffer(key, np.int64) for key in at_most], np.array([key in at_least for key in at_most])

    def _place_choices(self, slots: list[np.ndarray]) -> None:
        """Give each choice its cell in the table of costs.

        Each slot has a row and a column. A choice in two slots lies in the row of the one on the first side, and in
        the column of the other. A slot that is left empty, or takes a choice of its own, uses the diagonal. Its spare
        column or row is used up for nothing by a spare of the other side.
        """
        choice = np.concatenate(slots)
        slot = np.repeat(np.arange(len(slots)), [len(some) for some in slots])
        counts = np.bincount(choice, minlength=len(self._choices.value))
        if counts.min() < 1 or counts.max() > 2:
            raise NotAMatching
        slot = slot[choice.argsort(kind="stable")]
        one = slot[counts.cumsum() - counts]
        other = slot[counts.cumsum() - 1]
        shared = counts == 2
        second_side = two_colouring(one[shared], other[shared], np.ones(shared.sum(), bool), len(slots))
        if second_side is None:
            raise NotAMatching
        self._spare_cells = np.ix_(second_side, ~second_side)
        self._row = np.where(second_side[one], other, one)
        self._column = np.where(second_side[one], one, other)

    def _value_costs(self, costs: Costs) -> np.ndarray:
        """The cost of each value, with the rules that read one variable folded in."""
        network = self._network
        matrix = self._unary_sums.matrix
        root = entry_rows(matrix)
        weights = costs.weights[self._unary]
        hard = network.hard[self._unary]
        variable = network.scopes.first[self._unary]
        # A root has one sum at all the values that it does not mention, and another at each that it does.
        elsewhere = self._unary_sums.bias + self._unary_inputs @ costs.inputs
        mentioned = elsewhere[root] + matrix.data

        def by_value(usual: np.ndarray, special: np.ndarray) -> np.ndarray:
            at_all = np.bincount(variable, usual, len(network.sizes))[network.value_variable]
            return at_all + np.bincount(matrix.indices, special - usual[root], len(at_all))

        shortfalls = by_value(weights * (1 - elsewhere.clip(0, 1)), weights[root] * (1 - mentioned.clip(0, 1)))
        broken = by_value(1.0 * (hard & (elsewhere < NEARLY_ONE)), hard[root] & (mentioned < NEARLY_ONE))
        return np.where(broken > 0, inf, costs.values + shortfalls)

    def solve(self, costs: Costs) -> Solution | None:
        """The cheapest assignment, or None if none is valid."""
        choices = self._choices
        values = self._value_costs(costs)
        count = len(self._required)
        # A variable with two values costs its first unless it is chosen.
        unchosen = np.where(choices.binary, values[choices.value - 1], 0)
        forced = unchosen == inf
        prices = values[choices.value] - np.where(forced, 0, unchosen)
        shared = self._row != self._column
        claims = np.bincount(np.concatenate([self._row[forced], self._column[forced & shared]]), minlength=count)
        prices[(claims[self._row] > forced) | (claims[self._column] > forced)] = inf

        table = np.full((count, count), inf)
        table[self._spare_cells] = 0
        empty = np.where(self._required | (claims > 0), inf, 0)
        np.fill_diagonal(table, empty)
        np.minimum.at(table, (self._row, self._column), prices)
        try:
            _, columns = linear_sum_assignment(table)
        except ValueError:  # every way has an infinite cost
            return None
        fits = np.flatnonzero((columns[self._row] == self._column) & (prices == table[self._row, self._column]))
        chosen = fits[np.unique(self._row[fits], return_index=True)[1]]
        assignment = np.zeros(len(self._network.sizes), np.int64)
        variables = choices.variable[chosen]
        assignment[variables] = choices.value[chosen] - self._network.value_starts[variables]
        return Solution(assignment, True)
