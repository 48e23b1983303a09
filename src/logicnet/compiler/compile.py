"""Ground rules to a circuit. Independent parts compile separately, each within a budget of work."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logicnet.compiler.automaton import DEAD, Automaton
from logicnet.compiler.builder import ZERO, CircuitBuilder
from logicnet.compiler.circuit import Circuit
from logicnet.compiler.formulas import TooLarge
from logicnet.compiler.forward import forward
from logicnet.compiler.leaves import LeafNodes, LeafWeight
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.parts import Part, independent_parts
from logicnet.compiler.positions import OnePosition
from logicnet.compiler.strategies import PartCompiler
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout

# Work is counted in steps of about a microsecond and not by the clock, so every machine compiles the same circuit.
BUDGET = 3_000_000
# The kernel keeps every term of every position of a sequence, so a position gets this small a share of the budget.
STEPS_PER_SEQUENCE_TERM = 6


class LoweredRules:
    """Ground rules as formulas, in independent parts. They are made on first use: a stored circuit needs neither."""

    def __init__(self, layout: Layout, rules: Sequence[Rule], groundings: Callable[[], Sequence[Grounding]]) -> None:
        self._layout = layout
        self._rules = rules
        self._groundings = groundings

    @cached_property
    def lowering_and_parts(self) -> tuple[Lowering, list[Part]]:
        lowering = Lowering(self._layout, self._rules, self._layout.sequence)
        unlinked = [grounding for grounding in self._groundings() if not grounding.link]
        return lowering, independent_parts(lowering, lowering.constraints(unlinked))


@dataclass(frozen=True)
class Compiled:
    """A circuit, and how it stands to the rules.

    Attributes:
        leaf_weights: What each of the circuit's extra leaves weighs.
        yes_or_no: The slots of the givens that a soft rule reads as 0 or 1 only, each with that rule.
        oversized_numbers: The positions in `parts` of those past the budget. The circuit leaves their outputs free.
        impossible_numbers: The positions of the parts that have no model at all.
    """

    lowered: LoweredRules
    circuit: Circuit
    leaf_weights: list[LeafWeight]
    yes_or_no: dict[int, Rule]
    oversized_numbers: list[int]
    impossible_numbers: list[int]

    @property
    def lowering(self) -> Lowering:
        return self.lowered.lowering_and_parts[0]

    @property
    def parts(self) -> list[Part]:
        return self.lowered.lowering_and_parts[1]

    @cached_property
    def oversized(self) -> list[Part]:
        return [self.parts[number] for number in self.oversized_numbers]

    @cached_property
    def impossible(self) -> list[Part]:
        return [self.parts[number] for number in self.impossible_numbers]


def compile_rules(layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding], budget: int) -> Compiled:
    """Compile all the groundings but those of links."""
    lowered = LoweredRules(layout, rules, lambda: groundings)
    lowering, parts = lowered.lowering_and_parts
    leaves = LeafNodes(lowering, CircuitBuilder([output.size for output in layout.outputs]))
    compiler = PartCompiler(leaves, budget)
    position = OnePosition(leaves) if layout.sequence else None
    position_compiler = compiler if position is None else PartCompiler(position.leaves, budget)
    chain = _Chain(leaves, budget // STEPS_PER_SEQUENCE_TERM)
    free = set(range(len(layout.outputs)))
    oversized: list[int] = []
    impossible: list[int] = []
    for number, part in enumerate(parts):
        # Each failure halves what later parts get, which bounds the time lost to any number of them.
        compiler.budget = position_compiler.budget = budget >> min(len(oversized), 6)
        covered: Iterable[int] = part.variables
        try:
            if position is None:
                possible = chain.add_factor(compiler.node(part))
            elif (constraints := position.constraints(part)) is None:
                possible = chain.add_automaton(compiler.automaton(part))
            else:
                possible = chain.add_factor(position_compiler.conjunction(constraints))
                covered = position.variables(constraints)
        except TooLarge:
            oversized.append(number)
            continue
        free.difference_update(covered)
        if not possible:
            impossible.append(number)
    for output in sorted(free):
        chain.add_factor(leaves.within(output))
    circuit, leaf_weights = chain.frozen(output_sizes(layout))
    return Compiled(lowered, circuit, leaf_weights, lowering.yes_or_no, oversized, impossible)


def output_sizes(layout: Layout) -> np.ndarray:
    """What `Circuit.sizes` holds for these outputs."""
    return np.array([len(output.values) for output in layout.outputs], np.int64)


class _Chain:
    """The states that carry weight from one position to the next, and each part's total at the end."""

    def __init__(self, leaves: LeafNodes, most_terms: int) -> None:
        self.leaves = leaves
        self.builder = leaves.builder
        self.room = most_terms
        self.factors: list[int] = []
        self.states: list[int] = []
        self.initial: list[bool] = []
        self.next_states: list[int] = []
        self.totals: list[int] = []

    def add_factor(self, node: int) -> bool:
        """Add a part that remembers nothing between positions. False if it has no model."""
        self.factors.append(node)
        return node != ZERO

    def add_automaton(self, automaton: Automaton) -> bool:
        """Add one step of the forward algorithm. False if no sequence but the empty one is accepted."""
        states = [self.builder.leaf() for _ in automaton.endings]
        before = self.builder.terms
        next_states = forward(self.leaves, automaton, np.array(states, np.int64))
        if self.builder.terms - before > self.room:
            raise TooLarge
        self.room -= self.builder.terms - before
        starts = set(automaton.starts.tolist())
        self.states += states
        self.initial += [number in starts for number in range(len(states))]
        self.next_states += next_states.tolist()
        endings = zip(states, automaton.endings.tolist(), strict=True)
        self.totals.append(self.builder.sum([(s, self.leaves.bundle(paid)) for s, paid in endings if paid != DEAD]))
        return automaton.accepts_some()

    def frozen(self, sizes: np.ndarray) -> tuple[Circuit, list[LeafWeight]]:
        """The circuit, and the weights of the extra leaves that it uses."""
        builder = self.builder
        if self.factors or not self.states:  # the factors share one state
            self.states.append(builder.leaf())
            self.initial.append(True)
            self.next_states.append(builder.times(self.states[-1], builder.product(enumerate(self.factors))))
            self.totals.append(self.states[-1])
        outputs = [np.array(self.next_states), np.array([builder.product(enumerate(self.totals))])]
        depths = [builder.depths(nodes) for nodes in outputs]
        used = (depths[0] >= 0) | (depths[1] >= 0)
        extras = {weight: leaf for weight, leaf in self.leaves.extras.items() if used[leaf]}
        inputs = np.array([*extras.values(), *self.states])
        step, final = (builder.freeze(nodes, some, inputs) for nodes, some in zip(outputs, depths, strict=True))
        return Circuit(sizes, len(extras), np.array(self.initial, bool), step, final), list(extras)
