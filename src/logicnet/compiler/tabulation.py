"""From constraints to their minimal automaton: each is tabulated alone, and the tables are multiplied."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from logicnet.compiler.automaton import Automaton, Rank, minimal
from logicnet.compiler.components import connected
from logicnet.compiler.formulas import COUNT, SUM, Formulas
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.patterns import pattern_automaton
from logicnet.compiler.product import Watcher, product
from logicnet.compiler.sums import is_large, with_totals, without_large_gates
from logicnet.compiler.unfolding import RankOf, unfold

# The automata of a sequence are multiplied this many at a time, and minimised in between. Taken all at once, each
# of their hundreds would be looked up in every cell of the whole table.
FAN_IN = 16


def tabulate(
    lowering: Lowering, constraints: Sequence[int], order: Callable[[int], int], watcher: Watcher | None = None
) -> Automaton:
    """The minimal automaton of some constraints, which reads their variables by rising `order`.

    Beside outputs and conditions it may read variables of its own, whose values all weigh one.

    Raises:
        TooLarge: If the store's limit of work is reached.
    """
    store = lowering.store

    def rank_of(variable: int) -> Rank:
        return (order(variable), 0)

    if not store.sequence:
        return _joined([_one(lowering, constraint, rank_of, watcher) for constraint in constraints], store, watcher)
    automata = [minimal(_of_unit(lowering, unit, rank_of), store) for unit in _units(store, constraints)]
    while len(automata) > 1:
        automata = [_joined(automata[at : at + FAN_IN], store, None) for at in range(0, len(automata), FAN_IN)]
    return automata[0]


def _of_unit(lowering: Lowering, unit: list[int], rank_of: RankOf) -> Automaton:
    ready = pattern_automaton(lowering.store, unit[0], rank_of) if len(unit) == 1 else None
    return ready or unfold(lowering, unit, rank_of)


def _joined(automata: list[Automaton], store: Formulas, watcher: Watcher | None) -> Automaton:
    if len(automata) > 1:
        return minimal(product(automata, store, watcher), store)
    return minimal(automata[0], store)


def _one(lowering: Lowering, constraint: int, rank_of: RankOf, watcher: Watcher | None) -> Automaton:
    """The automaton of one constraint that is not about a sequence."""
    store = lowering.store
    if not any(is_large(store, item) for item in store.walk([constraint]) if store.kind[item] in (COUNT, SUM)):
        return unfold(lowering, [constraint], rank_of)
    rest, gates = without_large_gates(store, constraint)
    # A gate inside an operand gets its stand-in later, and so with the minus is read sooner.
    ranks = {gate.stand_in: (max(map(rank_of, store.scope[gate.formula]))[0], 1, -gate.stand_in) for gate in gates}
    automata = [unfold(lowering, [rest], lambda variable: ranks.get(variable) or rank_of(variable))]
    for gate in gates:
        automata += [_one(lowering, counter, rank_of, None) for counter in gate.counters(store)]
    return minimal(with_totals(lowering, _joined(automata, store, None), gates, watcher), store)


def _units(store: Formulas, constraints: Sequence[int]) -> list[list[int]]:
    """The constraints of a sequence, in the groups that are unfolded together.

    Those that share a guess about the whole sequence must be. Those that only rule out values at a fixed position
    may as well be: tag schemes have hundreds of them, and together they need no more states than one.
    """
    by_scope: dict[frozenset[int], list[int]] = defaultdict(list)
    others = []
    for constraint in constraints:
        if store.operands(constraint) or store.scope[constraint] & store.timeless:
            others.append(constraint)
        else:
            by_scope[store.scope[constraint]].append(constraint)
    tied = connected(range(len(others)), lambda i: store.scope[others[i]] & store.timeless)
    return [[others[i] for i in members] for members, _ in tied] + list(by_scope.values())
