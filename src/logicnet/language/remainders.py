"""The remainder of a long sum of outputs, as in a check digit, without a case for each setting of the outputs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from logicnet.language import ir
from logicnet.language.ir import HERE, Node
from logicnet.language.node_store import NodeStore
from logicnet.language.structures import ValueAutomaton
from logicnet.language.value_set import LABEL_TRUE, ValueSet

MAX_MODULUS = 1_000


@dataclass(frozen=True)
class Addend:
    """What one class or crisp truth adds to a sum, modulo its modulus, for each of its values in turn."""

    unknown: Node
    amounts: tuple[int, ...]

    def cases(self, nodes: NodeStore) -> list[tuple[int, ValueSet, Node]]:
        """Each amount, with the values that give it and the truth that the unknown has one of them."""
        unknown = self.unknown
        if not isinstance(unknown, ir.ClassValue):
            truths = [(LABEL_TRUE.complement(2), nodes.negate(unknown)), (LABEL_TRUE, unknown)]
            return [(amount, *truth) for amount, truth in zip(self.amounts, truths, strict=True)]
        positions = defaultdict(list)
        for position, amount in enumerate(self.amounts):
            positions[amount].append(position)
        sets = {amount: ValueSet.of(some) for amount, some in positions.items()}
        return [(amount, values, nodes.atom(unknown.output, values, unknown.place)) for amount, values in sets.items()]


def sum_leaves(nodes: NodeStore, addends: Sequence[Addend], modulus: int, remainders: Collection[int]) -> Node:
    """Whether the addends' sum leaves one of the remainders: one count for each total that does."""
    terms = [(amount, truth) for addend in addends for amount, _, truth in addend.cases(nodes) if amount]
    most = sum(max(addend.amounts) for addend in addends)
    totals = ValueSet.of(total for total in range(most + 1) if total % modulus in remainders)
    nodes.spend(most + len(totals.ranges) * len(terms))
    return nodes.disjoin([nodes.count(terms, first, stop - 1) for first, stop in totals.ranges])


def total_leaves(nodes: NodeStore, addend: Addend, modulus: int, remainders: Collection[int]) -> Node:
    """The same for one output's sum over the sequence: an automaton whose state is the remainder so far."""
    if not any(addend.amounts) or len(remainders) == modulus:
        return nodes.const(int(0 in remainders))
    amounts, symbols, truths = zip(*addend.cases(nodes), strict=True)
    states = np.arange(modulus)
    nodes.spend(modulus * len(amounts))
    targets = (states[:, None] + np.array(amounts)) % modulus
    return nodes.make(ir.Matches, truths, ValueAutomaton(symbols, targets, np.isin(states, list(remainders))))


def is_read_at_each_step(unknown: Node, is_label: bool) -> bool:
    """Whether `total_leaves` can add it up: a class's value, or a label, at the current position."""
    return (isinstance(unknown, ir.ClassValue) or (isinstance(unknown, ir.Atom) and is_label)) and unknown.place == HERE
