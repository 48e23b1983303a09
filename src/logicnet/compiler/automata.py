"""Constraints as automata that read one variable at a time. A state is what the constraints still ask for.

For a sequence, the layers read one position and lead back to the states they began from, so one automaton serves
every length.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from logicnet.compiler.formulas import ATOM, COUNT, EVERY, FALSE, STRIDE, TAIL, TRUE, Formulas
from logicnet.compiler.lowering import Lowering

State = tuple[int, ...]
Costs = tuple[int, ...]
Edge = tuple[int, int, int, Costs]  # from state, value read, to state, costs paid


@dataclass(frozen=True)
class Automaton:
    """`layers[i]` reads `variables[i]`. `endings` maps each state that may end the input to what it then pays."""

    starts: list[int]
    variables: list[int]
    layers: list[list[Edge]]
    endings: dict[int, Costs]

    def accepts_some(self) -> bool:
        """Whether any input that is not empty is accepted. Every state that is left leads to an ending."""
        return any(edge[0] in self.starts for edge in self.layers[0])


def variables_of(store: Formulas, formula: int) -> set[int]:
    """The variables that a formula mentions at any position."""
    found, stack, seen = set(), [formula], {formula}
    while stack:
        item = stack.pop()
        if store.kind[item] == ATOM:
            found.add(store.parts[item][0] % STRIDE)
        stack += set(store.operands(item)) - seen
        seen.update(store.operands(item))
    return found


class _Unfolding:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.store = lowering, lowering.store
        self.begin, self.end = cache(self._begin), cache(self._end)

    def settled(self, constraints: Sequence[int], read: int = -1, mask: int = 0) -> tuple[State, Costs] | None:
        """The state and the costs after propagation, with variable `read` known to lie in `mask`."""
        store = self.store
        store.spend(2 * len(constraints))
        forced = store.units(constraints) + ([(read, mask)] if mask else [])
        result = store.settle(constraints, store.index(constraints), forced)
        if result is None:
            return None
        domains, remaining, costs = result
        remaining += [store.atom(variable, mask) for variable, mask in domains.items() if variable != read]
        return tuple(sorted(remaining)), tuple(sorted(costs))

    def _begin(self, formula: int) -> int:
        """Add the instance for the position about to be read to each open count."""
        store = self.store
        if not store.open[formula] or store.kind[formula] >= TAIL:
            return formula
        if store.kind[formula] != COUNT:
            return store.rebuild(formula, self.begin)
        operands, weights, allowed = store.parts[formula]
        terms = list(zip(map(self.begin, operands), weights, strict=True))
        return store.count(terms + [(store.parts[f][0], w) for f, w in terms if store.kind[f] == TAIL], allowed)

    def _end(self, formula: int) -> int:
        """`formula` once no position is left."""
        store, kind = self.store, self.store.kind[formula]
        if kind == ATOM:
            return store.parts[formula][1] >> store.sizes[store.parts[formula][0] % STRIDE]
        return FALSE if kind == TAIL else TRUE if kind == EVERY else store.rebuild(formula, self.end)

    def starts(self, constraints: Sequence[int], guesses: Iterable[int]) -> list[State]:
        """One state for each way to guess the facts about the whole sequence. Costs wait inside the state."""
        states = [tuple(constraints)]
        for guess in (-1, *guesses):
            outcomes = [
                self.settled(state, guess, mask) for state in states for mask in ((1, 2) if guess >= 0 else (0,))
            ]
            states = sorted({tuple(sorted(outcome[0] + outcome[1])) for outcome in outcomes if outcome})
        return states

    def opened(self, state: State) -> State:
        store = self.store
        return (*map(self.begin, state), *(store.parts[f][0] for f in state if store.kind[f] == EVERY))

    def advanced(self, state: State) -> State:
        return tuple(sorted(self.lowering.shift(formula, 1) for formula in state))


def unfold(lowering: Lowering, constraints: Sequence[int], order: Callable[[int], int]) -> Automaton:
    """The automaton of some constraints, which reads their variables by rising `order`."""
    store, unfolding = lowering.store, _Unfolding(lowering)
    sequence = store.sequence
    mentioned = {v for c in constraints for v in (variables_of(store, c) if sequence else store.scope[c])}
    variables = sorted(mentioned - store.timeless, key=order)
    # Constraints that read nothing still have to move along the sequence, so they read a variable of one value.
    variables = variables or [-1]
    starts = unfolding.starts(constraints, sorted(mentioned & store.timeless))
    # states[i] numbers the states before layer i. A sequence's last layer leads back to states[0].
    states: list[dict[State, int]] = [{} for _ in range(len(variables) + (not sequence))]
    layers: list[list[Edge]] = [[] for _ in variables]
    pending = [(0, state, number) for number, state in enumerate(starts)]
    states[0] = {state: number for number, state in enumerate(starts)}
    ends = {number: state for _, state, number in pending} if sequence else {}
    while pending:
        depth, state, source = pending.pop()
        state = unfolding.opened(state) if sequence and depth == 0 else state
        variable, last = variables[depth], depth == len(variables) - 1
        following = (depth + 1) % len(states)
        for value in range(store.sizes[variable % STRIDE] if variable >= 0 else 1):
            if outcome := unfolding.settled(state, variable, 1 << value):
                target = unfolding.advanced(outcome[0]) if sequence and last else outcome[0]
                if target not in states[following]:
                    number = states[following][target] = len(states[following])
                    pending += [(following, target, number)] if following < len(variables) else []
                    ends.update({number: target} if last else {})
                layers[depth].append((source, value, states[following][target], outcome[1]))
    endings = {number: unfolding.settled(list(map(unfolding.end, state))) for number, state in ends.items()}
    paid = {number: outcome[1] for number, outcome in endings.items() if outcome}
    return _minimal(Automaton(list(range(len(starts))), variables, layers, paid), [len(s) for s in states], store)


def _minimal(automaton: Automaton, counts: list[int], store: Formulas) -> Automaton:
    """Drop the states that lead to no ending, and merge those with the same future, by partition refinement."""
    layers, cuts = automaton.layers, len(counts)
    last = len(layers) % cuts  # the cut at which the input may end
    live = [set(automaton.endings if cut == last else ()) for cut in range(cuts)]
    known = -1
    while known != (known := sum(map(len, live))):
        for depth in reversed(range(len(layers))):
            store.spend(len(layers[depth]) // 20)
            live[depth] |= {source for source, _, target, _ in layers[depth] if target in live[(depth + 1) % cuts]}
    layers = [[edge for edge in edges if edge[2] in live[(depth + 1) % cuts]] for depth, edges in enumerate(layers)]
    blocks = [dict.fromkeys(sorted(states), 0) for states in live]
    known = -1
    while known != (known := sum(len(set(block.values())) for block in blocks)):
        for cut in reversed(range(cuts)):
            futures: dict[int, list[object]] = {s: [cut == last and automaton.endings.get(s)] for s in blocks[cut]}
            for source, value, target, costs in layers[cut] if cut < len(layers) else ():
                futures[source].append((value, blocks[(cut + 1) % cuts][target], costs))
            store.spend(sum(map(len, futures.values())) // 4)
            numbers: dict[tuple[object, ...], int] = {}
            blocks[cut] = {state: numbers.setdefault(tuple(future), len(numbers)) for state, future in futures.items()}
    merged = [
        sorted({(blocks[cut][s], value, blocks[(cut + 1) % cuts][t], costs) for s, value, t, costs in edges})
        for cut, edges in enumerate(layers)
    ]
    endings = {blocks[last][state]: costs for state, costs in automaton.endings.items()}
    return Automaton([blocks[0][s] for s in automaton.starts if s in live[0]], automaton.variables, merged, endings)
