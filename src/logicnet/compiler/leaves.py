"""The extra leaves of a circuit: prices that the givens, the rule weights and the strength set for each row."""

from dataclasses import dataclass

from logicnet.compiler.circuit import ONE, Builder
from logicnet.compiler.formulas import SOFT
from logicnet.compiler.lowering import Lowering
from logicnet.language.ir import Node

HARD = -1


@dataclass(frozen=True)
class LeafWeight:
    """A log weight of -strength x weight of `rule` x `share` x (1 - truth); for HARD, -inf unless the truth is 1."""

    truth: Node
    rule: int = HARD
    share: float = 1.0


def cost_leaf_weight(lowering: Lowering, cost: int) -> LeafWeight:
    """The price of a constraint that has no variables left."""
    if lowering.store.kind[cost] != SOFT:
        return LeafWeight(lowering.node(cost))
    operand, rule, share = lowering.store.parts[cost]
    return LeafWeight(lowering.node(operand), rule, float(share))


def condition_leaf_weight(lowering: Lowering, variable: int, value: int) -> LeafWeight:
    """The weight of one value of a condition: one if the givens agree with it, and zero if not."""
    truth = lowering.conditions[variable]
    return LeafWeight(truth if value else lowering.nodes.negate(truth))


class Leaves:
    """Hands out the circuit's leaves for variables and for costs."""

    def __init__(self, lowering: Lowering, builder: Builder) -> None:
        self.lowering, self.builder = lowering, builder
        self.priced: dict[LeafWeight, int] = {}
        self._costs: dict[int, int] = {}

    def _leaf(self, price: LeafWeight) -> int:
        if price not in self.priced:
            self.priced[price] = self.builder.leaf()
        return self.priced[price]

    def values(self, variable: int, mask: int) -> int:
        """The total weight of the values in `mask`."""
        if variable not in self.lowering.conditions:
            return self.builder.literals(variable, mask)
        return ONE if mask == 3 else self._leaf(condition_leaf_weight(self.lowering, variable, mask >> 1))

    def costs(self, costs: list[int] | tuple[int, ...]) -> int:
        """The product of the prices of constraints that have no variables left."""
        for cost in costs:
            if cost not in self._costs:
                self._costs[cost] = self._leaf(cost_leaf_weight(self.lowering, cost))
        return self.builder.product(enumerate(sorted(map(self._costs.__getitem__, costs)))) if costs else ONE
