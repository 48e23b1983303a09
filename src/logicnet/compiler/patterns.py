"""Reading a MATCH, which is a pattern's automaton in one of its states."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from logicnet.compiler.automaton import DEAD, Automaton, Layer, Rank
from logicnet.compiler.formulas import ATOM, FALSE, MATCH, SOFT, TRUE, Formulas


def match_at_end(store: Formulas, formula: int) -> int:
    """Its truth if the sequence has no more positions."""
    _, automaton, state, negated = store.parts[formula]
    return TRUE if automaton.accepting[state] != negated else FALSE


def match_stepped(store: Formulas, formula: int) -> int:
    """The same as cases on the position that is about to be read, each with what it leaves for the later ones."""
    options, automaton, state, negated = store.parts[formula]
    store.spend(len(options))
    leading_to = defaultdict(list)
    for option, target in zip(options, automaton.targets[state].tolist(), strict=True):
        leading_to[target].append(option)
    cases = []
    for target, some in leading_to.items():
        rest = store.make(MATCH, (options, automaton, target, negated))
        if automaton.absorbing[target]:
            rest = match_at_end(store, rest)
        cases.append(store.all_of([_any_option(store, some), rest]))
    return store.any_of(cases)


def _any_option(store: Formulas, options: list[int]) -> int:
    if any(store.kind[option] != ATOM for option in options):
        return store.any_of(options)
    return store.atom(store.parts[options[0]][0], sum(store.parts[option][1] for option in options))


def pattern_automaton(store: Formulas, constraint: int, rank_of: Callable[[int], Rank]) -> Automaton | None:
    """For a constraint that is just a MATCH, hard or soft, the pattern's own automaton. None for any other."""
    formula = constraint
    broken = DEAD
    if store.kind[constraint] == SOFT:
        formula, rule, share = store.parts[constraint]
        broken = store.bundle((store.soft(FALSE, rule, share),))
    if store.kind[formula] != MATCH:
        return None
    options, automaton, state, negated = store.parts[formula]
    if store.kind[options[0]] != ATOM:
        return None
    variable = store.parts[options[0]][0]
    column = np.zeros(store.sizes[variable], np.int64)
    for number, symbol in enumerate(automaton.symbols):
        column[list(symbol)] = number
    targets = automaton.targets.astype(np.int32)
    layer = Layer(variable, rank_of(variable), column, targets, np.zeros_like(targets))
    return Automaton([layer], np.array([state]), np.where(automaton.accepting != negated, 0, broken), cyclic=True)
