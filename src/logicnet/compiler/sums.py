"""Automata for constraints that hold a large sum. The running totals are NumPy integers, and never formulas.

The sum's gate gives way to a stand-in variable, which is read just after the gate's last variable. Each operand becomes
a counter: a soft constraint that "pays" the operand's weight to the gate where the operand is true. In the product of
the counters and the rest, every transition thus says what it adds. `with_totals` then pairs each state with the totals
that can reach it, and lets the total decide the stand-in.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from logicnet.compiler.arrays import distinct_rows
from logicnet.compiler.automaton import CELLS_PER_STEP, DEAD, Automaton, Layer
from logicnet.compiler.formulas import COUNT, FALSE, SOFT, SUM, TRUE, Formulas
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.product import Watcher

# Conditioning a gate takes a step for each of its operands. Past this many, running totals are quicker.
MOST_CONDITIONED = 32


@dataclass(frozen=True)
class LargeGate:
    """A gate, and the variable that stands in for it."""

    formula: int
    stand_in: int

    @property
    def account(self) -> int:
        """What its counters have in place of a rule. It is negative, so that it is no rule's number."""
        return ~self.stand_in

    def counters(self, store: Formulas) -> list[int]:
        operands, weights = store.parts[self.formula][:2]
        pairs = zip(operands, weights, strict=True)
        return [store.soft(store.negate(operand), self.account, weight) for operand, weight in pairs]


def is_large(store: Formulas, formula: int) -> bool:
    """Whether `formula` is a gate to tabulate by its totals."""
    if store.kind[formula] == COUNT:
        return not store.sequence and len(store.parts[formula][0]) > MOST_CONDITIONED
    return store.kind[formula] == SUM


def without_large_gates(store: Formulas, constraint: int) -> tuple[int, list[LargeGate]]:
    """The constraint with a stand-in for each of its outermost large gates, and those gates."""
    gates: list[LargeGate] = []

    @cache
    def replaced(formula: int) -> int:
        if not is_large(store, formula):
            return store.rebuild(formula, replaced)
        gates.append(LargeGate(formula, store.add_variable()))
        return store.atom(gates[-1].stand_in, 2)

    return replaced(constraint), gates


def settling_total(lowering: Lowering, gate: int) -> int:
    """The least total from which the gate's truth no longer changes."""
    store = lowering.store
    _, weights, test, *_ = store.parts[gate]
    if store.kind[gate] == SUM:
        return min(lowering.sum_tests[test].settles_at, sum(weights))
    if test >> sum(weights):
        test ^= (2 << sum(weights)) - 1
    return test.bit_length()


def _verdict(lowering: Lowering, gate: int) -> Callable[[int], int]:
    """The gate's truth at each total: TRUE, FALSE, or a formula that the givens decide."""
    store = lowering.store
    if store.kind[gate] == COUNT:
        return lambda total: TRUE if store.parts[gate][2] >> total & 1 else FALSE
    _, _, test, negated = store.parts[gate]
    truth_at = lowering.sum_tests[test].truth_at
    if negated:
        return lambda total: store.negate(truth_at(total))
    return truth_at


def with_totals(lowering: Lowering, counted: Automaton, gates: list[LargeGate], watcher: Watcher | None) -> Automaton:
    """From the product of a constraint's counters and its rest, the automaton of the constraint itself."""
    store = lowering.store
    caps = np.array([settling_total(lowering, gate.formula) for gate in gates], np.int64)
    position_of = {gate.stand_in: position for position, gate in enumerate(gates)}
    # A state is a state of `counted`, and then each gate's total so far.
    states = np.zeros((len(counted.starts), 1 + len(gates)), np.int64)
    layers = []
    for layer in counted.layers:
        if watcher is not None:
            watcher(layer.rank, len(states))
        if layer.variable in position_of:
            layer = _by_value(layer)
        store.spend(50 + len(states) * layer.targets.shape[1] * len(gates) // CELLS_PER_STEP)
        added, other_costs = _payments(store, layer.costs, gates)
        sources = states[:, 0]
        targets = layer.targets[sources]
        costs = other_costs[sources]
        totals = np.minimum(states[:, None, 1:] + added[sources], caps)
        if layer.variable in position_of:
            position = position_of[layer.variable]
            _decide(lowering, gates[position].formula, states[:, 1 + position], targets, costs)
            totals[..., position] = 0
        live = targets != DEAD
        following = np.column_stack([targets[live], totals[live]])
        numbers, firsts = distinct_rows(following)
        targets[live] = numbers
        layers.append(replace(layer, targets=targets, costs=costs))
        states = following[firsts]
    # Where the rest of the constraint no longer reads a stand-in, its total is left over and decides nothing.
    return Automaton(layers, counted.starts, np.zeros(len(states), np.int64), cyclic=False)


def _by_value(layer: Layer) -> Layer:
    """The layer with a column for each value."""
    values = np.arange(len(layer.column))
    return replace(layer, column=values, targets=layer.targets[:, layer.column], costs=layer.costs[:, layer.column])


def _payments(store: Formulas, costs: np.ndarray, gates: list[LargeGate]) -> tuple[np.ndarray, np.ndarray]:
    """Part a table of bundles into what each cell adds to each gate, and the bundle of its other costs."""
    position_of = {gate.account: position for position, gate in enumerate(gates)}
    bundles, choices = np.unique(costs, return_inverse=True)
    added = np.zeros((len(bundles), len(gates)), np.int64)
    others = np.zeros(len(bundles), np.int32)
    for row, bundle in enumerate(bundles.tolist()):
        store.spend(3 + len(store.bundles[bundle]))
        kept = []
        for cost in store.bundles[bundle]:
            if store.kind[cost] == SOFT and store.parts[cost][1] in position_of:
                _, account, weight = store.parts[cost]
                added[row, position_of[account]] += weight
            else:
                kept.append(cost)
        others[row] = store.bundle(tuple(kept))
    choices = choices.reshape(costs.shape)
    return added[choices], others[choices]


def _decide(lowering: Lowering, gate: int, totals: np.ndarray, targets: np.ndarray, costs: np.ndarray) -> None:
    """Let each state's total choose the stand-in's value, in place.

    Where the givens choose, both values stay. Each pays a hard cost, whose weight is zero unless the givens agree.
    """
    store = lowering.store
    verdict = cache(_verdict(lowering, gate))
    store.spend(8 * len(totals))
    for state, (total, row) in enumerate(zip(totals.tolist(), targets.tolist(), strict=True)):
        for value, target in enumerate(row):
            if target == DEAD:
                continue
            needed = verdict(total) if value else store.negate(verdict(total))
            if needed == FALSE:
                targets[state, value] = DEAD
            elif needed != TRUE:
                costs[state, value] = store.bundle(tuple(sorted((needed, *store.bundles[costs[state, value]]))))
