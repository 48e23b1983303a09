"""Groundings to a circuit. Independent parts compile separately, each within a budget of work."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from logicnet.compiler.automata import Automaton, unfold, variables_of
from logicnet.compiler.circuit import ONE, ZERO, Builder, Circuit
from logicnet.compiler.ddnnf import smallest_node
from logicnet.compiler.formulas import TooLarge, connected
from logicnet.compiler.leaves import LeafWeight, Leaves
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.variable_order import HOPELESS_WIDTH, Order, elimination_order
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout

# Work is counted in steps of about a microsecond and not by the clock, so every machine compiles the same circuit.
BUDGET = 3_000_000


@dataclass(frozen=True)
class Part:
    """Constraints, each with its rule, that share no variable with the others."""

    constraints: list[tuple[int, int]]
    variables: list[int]
    order: Order

    @property
    def formulas(self) -> tuple[int, ...]:
        return tuple(sorted(formula for _, formula in self.constraints))


@dataclass
class Compiled:
    """The circuit, the prices of its extra leaves, and the parts behind it.

    The circuit leaves the outputs of an `oversized` part free. An `impossible` part has no model at all.
    """

    lowering: Lowering
    circuit: Circuit = field(init=False)
    prices: list[LeafWeight] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    oversized: list[Part] = field(default_factory=list)
    impossible: list[Part] = field(default_factory=list)


def independent_parts(lowering: Lowering, constraints: list[tuple[int, int]]) -> list[Part]:
    store = lowering.store
    pieces = [(rule, piece) for rule, constraint in constraints for piece in store.pieces(constraint)]
    scopes = [variables_of(store, piece) if store.sequence else store.scope[piece] for _, piece in pieces]
    parts = []
    for members, variables in connected(range(len(pieces)), scopes.__getitem__):
        mine = [pieces[i] for i in sorted(members)]
        if store.sequence:
            order = Order({variable: variable for variable in variables}, 0.0)
        else:
            order = elimination_order(store, [piece for _, piece in mine])
        parts.append(Part(mine, sorted(variables), order))
    return sorted(parts, key=lambda part: (len(part.constraints), part.variables))


def compile_rules(layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding], budget: int) -> Compiled:
    lowering = Lowering(layout, rules, layout.sequence)
    store, builder = lowering.store, Builder([output.size for output in layout.outputs])
    leaves, compiled = Leaves(lowering, builder), Compiled(lowering)
    compiled.parts = independent_parts(lowering, lowering.constraints(groundings))
    free = set(range(len(layout.outputs)))
    factors: list[int] = []  # of the one state that everything without an automaton shares
    chain = _Chain(leaves)
    for part in compiled.parts:
        # Each failure halves what later parts get, which bounds the time lost to any number of them.
        allowance = (budget >> min(len(compiled.oversized), 6)) + budget * len(part.constraints) // 30_000
        store.limit = store.work + allowance // (10 if part.order.width > HOPELESS_WIDTH else 1)
        try:
            if layout.sequence:
                possible = chain.add(unfold(lowering, part.formulas, part.order.place.__getitem__))
            else:
                factors.append(smallest_node(leaves, part.order, part.formulas))
                possible = factors[-1] != ZERO
        except TooLarge:
            compiled.oversized.append(part)
            continue
        finally:
            store.limit = float("inf")
        free.difference_update(part.variables)
        compiled.impossible += [] if possible else [part]
    factors += [builder.literals(output, (1 << layout.outputs[output].size) - 1) for output in sorted(free)]
    if factors:
        chain.add_factor(builder.product(enumerate(factors)))
    root = builder.product(enumerate(chain.totals))
    used = set(builder.reachable([*chain.next_states, root]))
    priced = {price: leaf for price, leaf in leaves.priced.items() if leaf in used}
    inputs = [*priced.values(), *chain.states]
    sizes = np.array([0 if output.kind == "label" else output.size for output in layout.outputs], np.int64)
    programs = builder.freeze(chain.next_states, inputs), builder.freeze([root], inputs)
    compiled.circuit = Circuit(sizes, len(priced), np.array(chain.initial, bool), *programs)
    compiled.prices = list(priced)
    return compiled


class _Chain:
    """The states that carry weight from one position to the next, and each part's total at the end."""

    def __init__(self, leaves: Leaves) -> None:
        self.leaves, self.builder = leaves, leaves.builder
        self.states: list[int] = []
        self.initial: list[bool] = []
        self.next_states: list[int] = []
        self.totals: list[int] = []

    def add_factor(self, node: int) -> None:
        """A part that remembers nothing between positions."""
        self.states.append(self.builder.leaf())
        self.initial.append(True)
        self.next_states.append(self.builder.times(self.states[-1], node))
        self.totals.append(self.states[-1])

    def add(self, automaton: Automaton) -> bool:
        """One step of the forward algorithm. False if no sequence but the empty one is accepted."""
        builder, leaves = self.builder, self.leaves
        numbers = sorted({*automaton.starts, *automaton.endings, *(edge[0] for edge in automaton.layers[0])})
        weights = states = {number: builder.leaf() for number in numbers}
        for variable, edges in zip(automaton.variables, automaton.layers, strict=True):
            # Sources are summed before they meet a literal, and equal sums are shared: BIO costs O(tags) a step.
            sources, masks, terms = defaultdict(list), defaultdict[tuple, int](int), defaultdict(list)
            for source, value, target, costs in edges:
                sources[target, costs, value].append(weights.get(source, ZERO))
            for (target, costs, value), nodes in sources.items():
                masks[target, costs, builder.sum([(ONE, node) for node in nodes])] |= 1 << value
            for (target, costs, node), mask in masks.items():
                literal = leaves.values(variable, mask) if variable >= 0 else ONE
                terms[target].append((builder.times(literal, leaves.costs(costs)), node))
            weights = {target: builder.sum(terms[target]) for target in terms}
        self.states += states.values()
        self.initial += [number in automaton.starts for number in numbers]
        self.next_states += [weights.get(number, ZERO) for number in numbers]
        self.totals.append(builder.sum([(states[s], leaves.costs(costs)) for s, costs in automaton.endings.items()]))
        return automaton.accepts_some()
