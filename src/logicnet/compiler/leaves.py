"""The leaves of a circuit: the literals, and extra leaves that the givens and the rule weights set for each row."""

from collections.abc import Sequence
from typing import NamedTuple

from logicnet.compiler.builder import ONE, CircuitBuilder
from logicnet.compiler.formulas import SOFT
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.masks import Mask, ranges_of, values_of
from logicnet.language.ir import Node

HARD = -1


class LeafWeight(NamedTuple):
    """A log weight of -strength x weight of `rule` x `share` x (1 - truth); for HARD, -inf unless the truth is 1."""

    truth: Node
    rule: int = HARD
    share: float = 1.0


def cost_leaf_weight(lowering: Lowering, cost: int) -> LeafWeight:
    """The weight of a constraint that has no variables left."""
    if lowering.store.kind[cost] != SOFT:
        return LeafWeight(lowering.node(cost))
    operand, rule, share = lowering.store.parts[cost]
    return LeafWeight(lowering.node(operand), rule, float(share))


def condition_leaf_weight(lowering: Lowering, variable: int, value: int) -> LeafWeight:
    """The weight of one value of a condition: one if the givens agree with it, and zero if not."""
    return LeafWeight(lowering.conditions[variable][value])


class LeafNodes:
    """Hands out the circuit's nodes for the values of variables, and for costs."""

    def __init__(self, lowering: Lowering, builder: CircuitBuilder) -> None:
        self.lowering = lowering
        self.builder = builder
        self.extras: dict[LeafWeight, int] = {}
        self._outputs = len(builder.first_literal) - 1
        self._costs: dict[int, int] = {}
        self._bundles: dict[int, int] = {}
        self._masks: dict[tuple[int, Mask], int] = {}

    def _extra(self, weight: LeafWeight) -> int:
        leaf = self.extras.get(weight)
        if leaf is None:
            leaf = self.extras[weight] = self.builder.leaf()
        return leaf

    def values(self, variable: int, values: Sequence[int]) -> int:
        """The total weight of some of a variable's values, which rise."""
        if 0 <= variable < self._outputs:
            return self.builder.literals(variable, values)
        if variable in self.lowering.conditions and len(values) == 1:
            return self._extra(condition_leaf_weight(self.lowering, variable, values[0]))
        # A condition has just one value that the givens agree with, and an automaton's own variables weigh nothing.
        return ONE

    def within(self, variable: int, mask: Mask | None = None) -> int:
        """The total weight of the values in `mask`, or of all."""
        node = self._masks.get((variable, mask))
        if node is None:
            values = range(self.lowering.store.sizes[variable]) if mask is None else values_of(ranges_of(mask))
            node = self._masks[variable, mask] = self.values(variable, values)
        return node

    def costs(self, costs: Sequence[int]) -> int:
        """The product of the weights of constraints that have no variables left."""
        if not costs:
            return ONE
        for cost in costs:
            if cost not in self._costs:
                self._costs[cost] = self._extra(cost_leaf_weight(self.lowering, cost))
        if len(costs) == 1:
            return self._costs[costs[0]]
        return self.builder.product(enumerate(sorted(map(self._costs.__getitem__, costs))))

    def bundle(self, bundle: int) -> int:
        """`costs` for one of the store's bundles."""
        if bundle not in self._bundles:
            self._bundles[bundle] = self.costs(self.lowering.store.bundles[bundle])
        return self._bundles[bundle]
