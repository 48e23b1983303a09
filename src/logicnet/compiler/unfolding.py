"""The automaton of a few constraints, by conditioning their formulas. A state is what the constraints still ask for."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from logicnet.compiler.automaton import DEAD, NO_VARIABLE, Automaton, Layer, Rank
from logicnet.compiler.formulas import (
    ATOM,
    COUNT,
    EVERY,
    FALSE,
    MATCH,
    SOFT,
    STRIDE,
    TAIL,
    TRUE,
    Costs,
    Formulas,
    Restriction,
)
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.masks import Mask, alike_values
from logicnet.compiler.patterns import match_at_end, match_stepped

State = tuple[int, ...]  # sorted constraints
RankOf = Callable[[int], Rank]


def unfold(lowering: Lowering, constraints: Sequence[int], rank_of: RankOf) -> Automaton:
    """The automaton of some constraints, which reads their variables by rising rank. It is not minimal."""
    store = lowering.store
    states = _States(lowering)
    masks = store.atom_masks(constraints)
    guesses = sorted(masks.keys() & store.timeless)
    variables = sorted(masks.keys() - store.timeless, key=rank_of) or [NO_VARIABLE]
    columns = [_columns(store, variable, masks.get(variable, [])) for variable in variables]
    starts = states.starts(constraints, guesses)

    # cuts[i] numbers the states before layer i. A sequence's last layer leads back to cuts[0].
    cuts: list[dict[State, int]] = [{} for _ in range(len(variables) + (not store.sequence))]
    cuts[0] = {state: number for number, state in enumerate(starts)}
    rows: list[list[list[tuple[int, int]]]] = [[] for _ in variables]
    pending = [(0, state) for state in starts]
    for depth, state in pending:
        if store.sequence and depth == 0:
            state = states.opened(state)
        cut = (depth + 1) % len(cuts)
        row = []
        for mask in columns[depth][0]:
            outcome = states.settled(state, (variables[depth], mask))
            if outcome is None:
                row.append((DEAD, 0))
                continue
            target = states.advanced(outcome[0]) if cut == 0 else outcome[0]
            if target not in cuts[cut]:
                cuts[cut][target] = len(cuts[cut])
                if cut < len(variables):
                    pending.append((cut, target))
            row.append((cuts[cut][target], store.bundle(outcome[1])))
        rows[depth].append(row)

    layers = []
    for variable, (some_masks, column_of), some_rows in zip(variables, columns, rows, strict=True):
        table = np.array(some_rows, np.int32).reshape(-1, len(some_masks), 2)
        rank = () if variable == NO_VARIABLE else rank_of(variable)
        layers.append(Layer(variable, rank, column_of, table[..., 0], table[..., 1]))
    endings = [states.ending(state) for state in cuts[0 if store.sequence else -1]]
    return Automaton(layers, np.arange(len(starts)), np.array(endings, np.int64), store.sequence)


def _columns(store: Formulas, variable: int, masks: list[Mask]) -> tuple[list[Mask], np.ndarray]:
    """The sets of values that none of the `masks` tells apart, and the number of each value's set."""
    if variable == NO_VARIABLE:
        return [1], np.zeros(1, np.int64)
    size = store.sizes[variable % STRIDE]
    if size == 2:
        return [1, 2], np.arange(2)
    store.spend(5 * len(masks) + size // 100)
    groups = alike_values(size, masks)
    column_of = np.empty(size, np.int64)
    for number, ranges in enumerate(groups):
        for start, stop in ranges:
            column_of[start:stop] = number
    return [store.mask(variable, ranges) for ranges in groups], column_of


class _States:
    """How a state changes as a variable is read, and as a sequence moves on."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.store = lowering.store
        self._begun = cache(self._begin)
        self._ended = cache(self._end)

    def settled(self, constraints: Sequence[int], read: Restriction | None = None) -> tuple[State, Costs] | None:
        """The state and the costs after propagation, with one variable `read`. None means a contradiction."""
        store = self.store
        store.spend(8 + 3 * len(constraints))
        current = list(constraints)
        forced = store.units(current)
        if read is not None:
            forced.append(read)
        domains = store.propagate(current, store.index(current), forced)
        if domains is None:
            return None
        if read is not None:
            del domains[read[0]]
        remaining = [store.atom(variable, mask) for variable, mask in domains.items()]
        costs = []
        seen = set()
        for constraint in current:
            for piece in store.pieces(constraint):
                if piece == FALSE:
                    return None
                if piece in seen and store.kind[piece] not in (SOFT, EVERY):  # equal soft constraints each cost
                    continue
                seen.add(piece)
                if store.scope[piece] or store.open[piece]:
                    remaining.append(piece)
                else:
                    costs.append(piece)
        return tuple(sorted(remaining)), tuple(sorted(costs))

    def starts(self, constraints: Sequence[int], guesses: Sequence[int]) -> list[State]:
        """One state for each way to guess the facts about the whole sequence. Costs wait inside the state."""
        outcomes = [self.settled(constraints)]
        for guess in guesses:
            states = _with_costs(outcomes)
            outcomes = [self.settled(state, (guess, mask)) for state in states for mask in (1, 2)]
        return _with_costs(outcomes)

    def opened(self, state: State) -> State:
        """The state with what it asks of the position that is about to be read."""
        store = self.store
        instances = [store.parts[formula][0] for formula in state if store.kind[formula] == EVERY]
        return (*map(self._begun, state), *instances)

    def advanced(self, state: State) -> State:
        """The state as seen from the next position."""
        return tuple(sorted(self.lowering.shift(formula, 1) for formula in state))

    def ending(self, state: State) -> int:
        """The bundle that the state pays if the input ends, or DEAD."""
        outcome = self.settled(list(map(self._ended, state)))
        return DEAD if outcome is None else self.store.bundle(outcome[1])

    def _begin(self, formula: int) -> int:
        """Add the instance for the position about to be read to each open count, and move each pattern on."""
        store = self.store
        if store.kind[formula] == MATCH:
            return match_stepped(store, formula)
        if not store.open[formula] or store.kind[formula] >= TAIL:
            return formula
        if store.kind[formula] != COUNT:
            return store.rebuild(formula, self._begun)
        operands, weights, allowed = store.parts[formula]
        terms = list(zip(map(self._begun, operands), weights, strict=True))
        instances = [(store.parts[operand][0], weight) for operand, weight in terms if store.kind[operand] == TAIL]
        return store.count(terms + instances, allowed)

    def _end(self, formula: int) -> int:
        """`formula` once no position is left."""
        store = self.store
        kind = store.kind[formula]
        if kind == ATOM:
            return store.off_the_end(formula)
        if kind == TAIL:
            return FALSE
        if kind == MATCH:
            return match_at_end(store, formula)
        if kind == EVERY:
            return TRUE
        return store.rebuild(formula, self._ended)


def _with_costs(outcomes: list[tuple[State, Costs] | None]) -> list[State]:
    return sorted({tuple(sorted(outcome[0] + outcome[1])) for outcome in outcomes if outcome is not None})
