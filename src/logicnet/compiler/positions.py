"""Rules that hold at each position of a sequence on its own need no automaton. They compile as a row's rules do."""

import copy
from functools import cache

from logicnet.compiler.formulas import ATOM, EVERY, SIGNAL, STRIDE, Formulas
from logicnet.compiler.leaves import LeafNodes
from logicnet.compiler.masks import ranges_of
from logicnet.compiler.parts import Part


class OnePosition:
    """The formulas of a sequence, copied into a store in which there is one position, and it exists.

    Attributes:
        leaves: The leaves for that store, in the same circuit as the sequence's.
    """

    def __init__(self, leaves: LeafNodes) -> None:
        self._sequence = leaves.lowering.store
        lowering = copy.copy(leaves.lowering)
        lowering.store = Formulas(self._sequence.sizes, sequence=False)
        self.leaves = LeafNodes(lowering, leaves.builder)
        self.leaves.extras = leaves.extras
        self._copied = cache(self._copy)

    def constraints(self, part: Part) -> list[int] | None:
        """What a part asks of each position. None if it ties positions together, or is about the whole sequence."""
        store = self._sequence
        if any(store.kind[formula] != EVERY for formula in part.formulas):
            return None
        bodies = [store.parts[formula][0] for formula in part.formulas]
        for body in bodies:
            if store.open[body] or max(store.scope[body], default=0) >= STRIDE or store.scope[body] & store.timeless:
                return None
        return [self._copied(body) for body in bodies]

    def variables(self, constraints: list[int]) -> set[int]:
        """The variables of some of its constraints. One that the sequence only asked to exist is not among them."""
        store = self.leaves.lowering.store
        pieces = [piece for formula in constraints for piece in store.pieces(formula)]
        return {variable for piece in pieces for variable in store.scope[piece]}

    def _copy(self, formula: int) -> int:
        store = self.leaves.lowering.store
        kind = self._sequence.kind[formula]
        parts = self._sequence.parts[formula]
        if kind == ATOM:
            variable, mask = parts
            real_values = mask & (1 << store.sizes[variable]) - 1
            return store.atom(variable, store.mask(variable, ranges_of(real_values)))
        if kind == SIGNAL:
            return store.make(SIGNAL, parts)
        return store.gate_like(kind, parts, self._copied) if parts else formula
