"""The order in which an automaton reads variables. Its size is decided by what it must remember across each cut."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from math import log2

import numpy as np

from logicnet.compiler.automaton import Rank
from logicnet.compiler.formulas import ATOM, COUNT, SUM, Formulas, TooLarge
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.sums import is_large, settling_total

MOST_BITS = 200.0  # keeps the estimates finite
FEW_STATES = 1_000


@dataclass(frozen=True)
class LayerOrder:
    """An order, with an estimate for each layer. Estimates ignore what hard rules rule out, so they are mostly high.

    Attributes:
        position: Each variable's layer.
        states: About how many states each layer could have.
        columns: How many values each layer reads.
    """

    position: dict[int, int]
    states: np.ndarray
    columns: np.ndarray

    @property
    def cells(self) -> float:
        """The estimated size of all the tables."""
        return float(self.states @ self.columns)

    def require_room(self, most_cells: float, rank: Rank, states: int) -> None:
        """Give up at once if the layers from `rank` on, at no more than today's `states`, would pass `most_cells`."""
        if states < FEW_STATES:
            return
        later = slice(rank[0], None)
        if np.minimum(self.states[later], states) @ self.columns[later] > most_cells:
            raise TooLarge


@dataclass(frozen=True)
class _Tally:
    """A constraint that need remember only a total: the most that each variable adds, and where counting stops."""

    weights: dict[int, int]
    cap: int


def layer_orders(lowering: Lowering, constraints: Sequence[int], variables: Sequence[int]) -> list[LayerOrder]:
    """A few orders for connected constraints, the most promising first."""
    store = lowering.store
    tallies = [_tally(lowering, constraint) for constraint in constraints]
    declared = _with_conditions(lowering, constraints, [v for v in variables if v not in lowering.conditions])
    # The last variable of a breadth-first search lies at a far end of the part.
    sweep = _breadth_first(store, constraints, _breadth_first(store, constraints, declared[0])[-1])
    candidates = [declared, _narrow_frontier(store, constraints, declared, sweep[0])]
    candidates.append(_with_conditions(lowering, constraints, [v for v in sweep if v not in lowering.conditions]))
    heaviest = max((tally for tally in tallies if tally), key=lambda tally: tally.cap, default=None)
    if heaviest is not None:
        # Small weights first keep the totals few for longest, as when adding from the units up.
        outputs = sorted(set(variables) - lowering.conditions.keys(), key=lambda v: (heaviest.weights.get(v, 0), v))
        candidates.append(_with_conditions(lowering, constraints, outputs))
    orders = [_estimated(store, constraints, tallies, order) for order in dict.fromkeys(map(tuple, candidates))]
    # People declare arrays in the order of their structure, and estimates are rough, so near ties go to that order.
    return sorted(orders, key=lambda order: order.cells * (0.8 if order is orders[0] else 1))


def _tally(lowering: Lowering, constraint: int) -> _Tally | None:
    """The constraint's longest gate, if that is large or counts plain atoms."""
    store = lowering.store
    gates = [formula for formula in store.walk([constraint]) if store.kind[formula] in (COUNT, SUM)]
    if not gates:
        return None
    gate = max(gates, key=lambda gate: len(store.operands(gate)))
    operands, weights = store.parts[gate][:2]
    plain = store.scope[gate] == store.scope[constraint] and all(store.kind[operand] == ATOM for operand in operands)
    if not plain and not is_large(store, gate):
        return None
    most: dict[int, int] = {}
    for operand, weight in zip(operands, weights, strict=True):
        for variable in store.scope[operand]:
            most[variable] = max(most.get(variable, 0), weight)
    cap = settling_total(lowering, gate)
    if store.kind[gate] == COUNT:
        allowed = store.parts[gate][2]
        # Counting down from the top is the same, and a hard gate need not remember that it is broken.
        cap = min(cap, sum(weights) + 1 - ((allowed ^ allowed >> 1) & -(allowed ^ allowed >> 1)).bit_length())
        if gate == constraint and not allowed >> sum(weights):
            cap = min(cap, max(allowed.bit_length() - 1, 1))
    return _Tally(most, cap)


def _with_conditions(lowering: Lowering, constraints: Sequence[int], outputs: list[int]) -> list[int]:
    """The outputs in their order, with each condition on the givens just after the outputs that it is joined to."""
    store = lowering.store
    position = {variable: i for i, variable in enumerate(outputs)}
    conditional = [c for c in constraints if not lowering.conditions.keys().isdisjoint(store.scope[c])]
    after: dict[int, int] = {}
    for formula in sorted(store.walk(conditional), key=lambda formula: -len(store.scope[formula])):
        last = max((position.get(variable, -1) for variable in store.scope[formula]), default=-1)
        for variable in store.scope[formula]:
            if variable not in position and (last >= 0 or variable not in after):
                after[variable] = last
    return sorted([*outputs, *after], key=lambda v: (position[v], 0) if v in position else (after[v], 1 + v))


def _breadth_first(store: Formulas, constraints: Sequence[int], start: int) -> list[int]:
    """The order of Cuthill and McKee, which sweeps a grid along its long side however it was declared."""
    mentions = store.index(constraints)
    order = [start]
    met = {start}
    crossed: set[int] = set()
    for variable in order:
        around = {other for i in mentions[variable] if i not in crossed for other in store.scope[constraints[i]]}
        crossed.update(mentions[variable])
        order += sorted(around - met, key=lambda other: (len(mentions[other]), other))
        met |= around
    return order


def _narrow_frontier(store: Formulas, constraints: Sequence[int], declared: list[int], start: int) -> list[int]:
    """Grow outwards, always by the variable that opens the fewest constraints and closes the most. It suits trees."""
    mentions = store.index(constraints)
    tie = {variable: i for i, variable in enumerate(declared)}
    unread = [len(store.scope[constraint]) for constraint in constraints]
    growth = {variable: sum(unread[i] > 1 for i in mentions[variable]) for variable in declared}
    met = {start: 0}
    heap = [(growth[start], 0, tie[start], start)]
    order: dict[int, None] = {}
    while heap:
        variable = heapq.heappop(heap)[-1]
        if variable in order:
            continue
        order[variable] = None
        for i in mentions[variable]:
            scope = store.scope[constraints[i]]
            unread[i] -= 1
            gain = (unread[i] == len(scope) - 1) + (unread[i] == 1)
            if not gain:
                continue
            for other in scope:
                if other not in order:
                    growth[other] -= gain
                    heapq.heappush(heap, (growth[other], met.setdefault(other, len(order)), tie[other], other))
    return list(order)


def _estimated(
    store: Formulas, constraints: Sequence[int], tallies: list[_Tally | None], order: Sequence[int]
) -> LayerOrder:
    """A cut need remember no more than its open constraints' states, nor than the values of the variables in them."""
    position = {variable: i for i, variable in enumerate(order)}
    bits = [log2(store.sizes[variable]) for variable in order]
    # Both are held as changes from one cut to the next.
    by_constraint = [0.0] * (len(order) + 1)
    by_variable = [0.0] * (len(order) + 1)
    needed_until = list(range(len(order)))
    for constraint, tally in zip(constraints, tallies, strict=True):
        places = sorted(position[variable] for variable in store.scope[constraint])
        read = 0.0
        total = 0
        held = 0.0
        for place in places[:-1]:
            needed_until[place] = max(needed_until[place], places[-1])
            read += bits[place]
            now = read
            if tally is not None:
                total += tally.weights.get(order[place], 0)
                now = min(read, log2(1 + min(total, tally.cap)))
            by_constraint[place + 1] += now - held
            held = now
        by_constraint[places[-1] + 1] -= held
    for place, until in enumerate(needed_until):
        by_variable[place + 1] += bits[place]
        by_variable[until + 1] -= bits[place]
    widths = np.minimum(np.cumsum(by_constraint), np.cumsum(by_variable))[:-1]
    return LayerOrder(position, 2 ** widths.clip(0, MOST_BITS), 2 ** np.array(bits))
