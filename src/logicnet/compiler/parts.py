"""Constraints that share no variable compile, or are approximated, apart from each other."""

from collections.abc import Iterable
from functools import cached_property

from logicnet.compiler.components import connected
from logicnet.compiler.formulas import Formulas
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.variable_order import EliminationOrder, elimination_order


class Part:
    """Constraints that share no variable with the others.

    Attributes:
        constraints: (rule, formula) pairs.
        variables: Their variables, sorted. Those of a sequence stand for every position.
    """

    def __init__(self, store: Formulas, constraints: list[tuple[int, int]], variables: list[int]) -> None:
        self.constraints = constraints
        self.variables = variables
        self._store = store

    @cached_property
    def formulas(self) -> tuple[int, ...]:
        """The constraints' formulas, sorted."""
        return tuple(sorted([formula for _, formula in self.constraints]))

    @cached_property
    def order(self) -> EliminationOrder:
        """An order of the variables. Those of a sequence's position are read as they were declared."""
        if self._store.sequence:
            return EliminationOrder({v: v for v in self.variables}, 0.0)
        return elimination_order(self._store, self.formulas)


def independent_parts(lowering: Lowering, constraints: Iterable[tuple[int, int]]) -> list[Part]:
    """Split (rule, constraint) pairs into their smallest pieces, and group those. Small parts come first."""
    store = lowering.store
    pieces = [(rule, piece) for rule, constraint in constraints for piece in store.pieces(constraint)]
    scopes = [store.variables(piece) for _, piece in pieces]
    parts = []
    for members, variables in connected(range(len(pieces)), scopes.__getitem__):
        parts.append(Part(store, [pieces[i] for i in sorted(members)], sorted(variables)))
    return sorted(parts, key=lambda part: (len(part.constraints), part.variables))
