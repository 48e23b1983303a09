"""The best assignments of one network: its independent pieces, each by the quickest method that fits."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from math import inf

import numpy as np

from logicnet.compiler.analysis.gates import GateNetwork, Subnetwork, members
from logicnet.compiler.analysis.sat import GaveUp
from logicnet.teachers.best_answer.integer_program import IntegerProgram
from logicnet.teachers.best_answer.matching import Matching, NotAMatching
from logicnet.teachers.best_answer.min_cut import MinCut, NotSubmodular, pairwise_roots
from logicnet.teachers.best_answer.solution import Solution, solve_at_any_scale
from logicnet.teachers.row_groups import Costs

PAIRWISE = -1  # the piece that holds all components with only pairwise roots, since one cut solves them together
CONSTANT = -2  # the piece of the roots that read no variable


class NetworkSolver:
    """Solves one network under many costs. What it works out about a piece, it keeps.

    Args:
        together: Whether the pairwise components are first tried as one piece.
    """

    def __init__(self, network: GateNetwork, together: bool = True) -> None:
        self._network = network
        self._together = together
        self._pieces: dict[int, _Piece] = {}

    def best(self, costs: Costs) -> Solution | None:
        """The cheapest assignment that was found, or None if none is valid. Raises `GaveUp` if that is not known."""
        network = self._network
        assignment = network.cheapest(costs.values)
        if (costs.values[network.value_starts + assignment] == inf).any():
            return None
        truths = network.truths(assignment, costs.inputs)
        broken = network.breaks(truths)
        # A piece in which the likeliest values keep every rule has nothing to gain.
        troubled = broken | (costs.weights * (1 - truths) > 0)
        if not troubled.any():
            return Solution(assignment, True)
        if (self._root_piece[broken] == CONSTANT).any():
            return None
        costs = self._from_zero(costs, assignment)
        proved = True
        for number in np.setdiff1d(self._root_piece[troubled], [CONSTANT]).tolist():
            if number not in self._pieces:
                self._pieces[number] = _Piece(network.restricted(self._piece_roots[number]))
            piece = self._pieces[number]
            found = piece.solve(costs.of(piece.place))
            if found is None:
                return None
            assignment[piece.place.variables] = found.assignment
            proved &= found.proved
        return Solution(assignment, proved)

    def ranked(self, costs: Costs) -> Iterator[Solution | None]:
        """Distinct assignments, cheapest first where they are proved. None ends a list that the limit cut short."""
        found = self.best(costs)
        costs = self._from_zero(costs, self._network.cheapest(costs.values))
        earlier: list[np.ndarray] = []
        while found is not None:
            yield found
            if not len(self._network.sizes):
                return
            earlier.append(found.assignment)
            try:
                found = solve_at_any_scale(lambda some: self._program.solve(some, earlier), self._network, costs)
            except GaveUp:
                yield None
                return

    def _from_zero(self, costs: Costs, cheapest: np.ndarray) -> Costs:
        """The same problem, in which the cheapest value of each variable is free."""
        least = costs.values[self._network.value_starts + cheapest]
        return costs._replace(values=costs.values - np.where(least < inf, least, 0)[self._network.value_variable])

    @cached_property
    def _program(self) -> IntegerProgram:
        return IntegerProgram(self._network)

    @cached_property
    def _root_piece(self) -> np.ndarray:
        network = self._network
        piece = network.root_component.astype(np.int64)
        constant = network.scopes.last < 0
        if self._together:
            piece[~np.isin(piece, piece[~pairwise_roots(network) & ~constant])] = PAIRWISE
        piece[constant] = CONSTANT
        return piece

    @cached_property
    def _piece_roots(self) -> dict[int, np.ndarray]:
        return {int(self._root_piece[roots[0]]): roots for roots in members(self._root_piece)}


class _Piece:
    """Roots that share no variable with the rest of their network."""

    def __init__(self, place: Subnetwork) -> None:
        self.place = place
        self._network = place.network
        self._cut = MinCut(self._network) if pairwise_roots(self._network).all() else None

    def solve(self, costs: Costs) -> Solution | None:
        if self._cut is not None:
            with suppress(NotSubmodular):
                return self._cut.solve(costs)
            if self._components is not None:
                return self._components.best(costs)
        return solve_at_any_scale(self._method.solve, self._network, costs)

    @cached_property
    def _components(self) -> NetworkSolver | None:
        """A solver that takes the components one by one, if there are several."""
        if np.ptp(self._network.root_component) == 0:
            return None
        return NetworkSolver(self._network, together=False)

    @cached_property
    def _method(self) -> Matching | IntegerProgram:
        try:
            return Matching(self._network)
        except NotAMatching:
            return IntegerProgram(self._network)
