"""Which way to compile a part. Every way adds nodes of the same kind to the same circuit.

| Way | Suits | Its size grows with |
| --- | --- | --- |
| `ValueCases` | a few classes of many values | the exceptions in the rules |
| `compile_formulas` | any small part | the states of a cut through the elimination tree |
| `compile_clauses` | large hierarchies and clause sets | the same |
| `tabulate` | sums, grids, permutations, and every sequence | the states of a cut through a line of the variables |
| `SeparatedGates` | large tables, and paths | the transitions between such states |
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from logicnet.compiler.automaton import CELLS_PER_STEP, Automaton, minimal
from logicnet.compiler.builder import ONE, ZERO
from logicnet.compiler.clauses import as_clauses, compile_clauses
from logicnet.compiler.ddnnf import compile_formulas
from logicnet.compiler.diagrams import SeparatedGates, has_diagrams
from logicnet.compiler.formulas import ATOM, COUNT, FALSE, SOFT, SUM, TooLarge
from logicnet.compiler.forward import forward
from logicnet.compiler.large_classes import ValueCases, large_classes
from logicnet.compiler.layer_order import LayerOrder, layer_orders
from logicnet.compiler.leaves import HARD, LeafNodes
from logicnet.compiler.masks import Mask
from logicnet.compiler.parts import Part, independent_parts
from logicnet.compiler.sparse_automata import backward
from logicnet.compiler.tabulation import tabulate
from logicnet.compiler.unfolding import unfold
from logicnet.compiler.variable_order import HOPELESS_WIDTH

SMALL = 1_500  # constraints, up to which the search on formulas has the first try
NARROW = 8  # a width at which the top-down compilers cannot lose to an automaton
MOST_LARGE_CLASSES = 8  # each takes a level of recursion
HOPELESS_ASSIGNMENT = 32  # classes that all differ, from which a cut has over 500 million states
STEPS_PER_LAYER = 400  # what the NumPy calls of one layer cost, however small it is
Result = TypeVar("Result")
# A way to compile, and the steps that it may take.
Attempt = tuple[Callable[[], Result], int]


class PartCompiler:
    """Compiles parts, trying the likeliest way first.

    Attributes:
        budget: The steps that one way may take on a part of usual size.
        most_terms: How large the circuit may grow, with all its parts.
    """

    def __init__(self, leaves: LeafNodes, budget: int) -> None:
        self.leaves = leaves
        self.lowering = leaves.lowering
        self.store = leaves.lowering.store
        self.budget = budget
        self.most_terms = 4 * budget
        self._nodes: dict[tuple[int, ...], int] = {}

    def node(self, part: Part) -> int:
        """The node of a part that is not about a sequence. Raises `TooLarge` if no way fits."""
        if not part.variables and self.budget:
            return ZERO if FALSE in part.formulas else self.leaves.costs(part.formulas)
        if part.formulas not in self._nodes:
            self._nodes[part.formulas] = self._first_to_fit(self._attempts(part))
        return self._nodes[part.formulas]

    def automaton(self, part: Part) -> Automaton:
        """The automaton of a part about a sequence. Raises `TooLarge` if no way fits."""
        # A constraint that is too large alone may still be small among others, which rule most of its states out.
        attempts: list[Attempt[Automaton]] = [
            (partial(tabulate, self.lowering, part.formulas, lambda variable: variable), self._allowance(part)),
            (partial(self._unfolded, part), self.budget // 2),
        ]
        return self._first_to_fit(iter(attempts))

    def _first_to_fit(self, attempts: Iterator[Attempt[Result]]) -> Result:
        if self.budget:
            for attempt, steps in attempts:
                with suppress(TooLarge), self.store.allowed(steps):
                    return attempt()
        raise TooLarge

    def _allowance(self, part: Part) -> int:
        """The budget, and more for a part so large that just reading it takes a share of that."""
        return self.budget + self.budget * len(part.constraints) // 30_000

    def _attempts(self, part: Part) -> Iterator[Attempt[int]]:
        """Lazily, since even choosing between the later ways costs more than most parts take."""
        store = self.store
        allowance = self._allowance(part)
        if self._is_hopeless_assignment(part):
            return
        if has_diagrams(self.lowering, part.formulas):
            yield from self._diagram_attempts(part)
            return
        if self.lowering.sum_tests and any(store.kind[formula] == SUM for formula in store.walk(part.formulas)):
            yield from self._layered_attempts(part, self._layer_orders(part))
            return
        large = large_classes(store, part.variables)
        if 0 < len(large) <= MOST_LARGE_CLASSES:
            yield partial(self._by_values, part, large[0]), allowance
        hopeless = part.order.width > HOPELESS_WIDTH
        by_formulas = partial(compile_formulas, self.leaves, part.order, part.formulas)
        if len(part.constraints) <= SMALL:
            yield by_formulas, self.budget // (30 if hopeless else 8)

        by_clauses = list(self._clause_attempts(part))
        if part.order.width <= NARROW:
            yield from by_clauses or [(by_formulas, allowance)]
            yield from self._layered_attempts(part, self._layer_orders(part))
            return
        orders = self._layer_orders(part)
        if orders and orders[0].cells <= min(part.order.size, self._room()):
            yield from self._layered_attempts(part, orders)
            yield from by_clauses
        else:
            yield from by_clauses
            yield from self._layered_attempts(part, orders)
        if not by_clauses and self._may_fit_top_down(part):
            yield by_formulas, self.budget // 10 if hopeless else allowance

    def _is_hopeless_assignment(self, part: Part) -> bool:
        """Whether the part is just `all_different` on many classes. Finding that out by trying takes seconds."""
        store = self.store
        if not HOPELESS_ASSIGNMENT <= len(part.variables) <= len(part.formulas):
            return False
        values: set[Mask] = set()
        for formula in part.formulas:
            if store.kind[formula] != COUNT or len(store.scope[formula]) < len(part.variables):
                return False
            operands, _, allowed = store.parts[formula]
            if allowed not in (0b10, 0b11) or any(store.kind[operand] != ATOM for operand in operands):
                return False
            masks = {store.parts[operand][1] for operand in operands}
            if len(masks) > 1 or not values.isdisjoint(masks):
                return False
            values |= masks
        return True

    def _diagram_attempts(self, part: Part) -> Iterator[Attempt[int]]:
        gates = SeparatedGates(self.lowering, part.formulas)
        if gates.has_paths:
            places = gates.places_along_paths()
        else:
            places = gates.places_from(
                layer_orders(self.lowering, part.formulas, part.variables)[0].position.__getitem__
            )
        yield partial(self._sparse, gates, places), 2 * self._allowance(part)

    def _sparse(self, gates: SeparatedGates, places: dict[int, int]) -> int:
        automaton = gates.automaton(places)
        if sum(len(layer.targets) for layer in automaton) > self._room():
            raise TooLarge
        return backward(self.leaves, automaton)

    def _may_fit_top_down(self, part: Part) -> bool:
        """Only hard rules rule states out, so with none the elimination tree tells the size beforehand."""
        if part.order.size <= 16 * self._room():
            return True
        store = self.store
        return any(store.kind[formula] != SOFT or len(store.scope[formula]) > 2 for formula in part.formulas)

    def _clause_attempts(self, part: Part) -> Iterator[Attempt[int]]:
        if not self._may_fit_top_down(part) or (part.order.width > HOPELESS_WIDTH and len(part.variables) > SMALL):
            return
        clauses = as_clauses(self.store, part.formulas, part.variables)
        if clauses is not None:
            steps = self.budget // 10 if part.order.width > HOPELESS_WIDTH else 3 * self._allowance(part) // 2
            yield partial(compile_clauses, self.leaves, clauses, part.order, self._room()), steps

    def _room(self) -> int:
        return max(self.most_terms - self.leaves.builder.terms, 0)

    def _by_values(self, part: Part, variable: int) -> int:
        return ValueCases(self.leaves, variable, part.formulas, self.conjunction).node(self.store.domain(variable))

    def conjunction(self, constraints: Sequence[int]) -> int:
        """The node of any constraints, which is smooth over just the variables that they mention."""
        self.store.spend(20 + 3 * len(constraints))
        parts = independent_parts(self.lowering, [(HARD, constraint) for constraint in constraints])
        return self.leaves.builder.product(enumerate(map(self.node, parts)))

    def _layer_orders(self, part: Part) -> list[LayerOrder]:
        if len(part.variables) * STEPS_PER_LAYER > self.budget:
            return []
        return layer_orders(self.lowering, part.formulas, part.variables)

    def _layered_attempts(self, part: Part, orders: list[LayerOrder]) -> Iterator[Attempt[int]]:
        for order in orders[:2]:
            yield partial(self._layered, part, order), self._allowance(part) + len(part.variables) * STEPS_PER_LAYER

    def _layered(self, part: Part, order: LayerOrder) -> int:
        # Hard rules may yet thin the later layers out, so a forecast must pass the limit twice over.
        watcher = partial(order.require_room, 2 * CELLS_PER_STEP * self.budget)
        automaton = tabulate(self.lowering, part.formulas, order.position.__getitem__, watcher)
        if automaton.transitions > self._room():
            raise TooLarge
        if not len(automaton.starts):
            return ZERO
        return int(forward(self.leaves, automaton, np.array([ONE]))[0])

    def _unfolded(self, part: Part) -> Automaton:
        return minimal(unfold(self.lowering, part.formulas, lambda variable: (variable, 0)), self.store)
