"""Connected components of constraints: at the start, and after a decision, at a cost that follows the change."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from itertools import filterfalse
from typing import NamedTuple

from logicnet.compiler.formulas import FALSE, SOFT, Formulas
from logicnet.compiler.masks import Mask

Component = tuple[int, ...]  # sorted constraints; a soft one may repeat, and then costs each time
Mentions = dict[int, list[int]]  # the constraints on each variable. Components share these lists, so none is changed.


class Residuals(dict[int, int]):
    """What each constraint has become, which is itself unless it is listed."""

    def __missing__(self, constraint: int) -> int:
        return constraint


class Decomposition(NamedTuple):
    """Independent `components`, the `costs` that are now certain, and the variables `freed` of all constraints."""

    components: list[tuple[Component, Mentions]]
    costs: list[int]
    freed: list[int]


def mentions_of(store: Formulas, component: Component) -> Mentions:
    return {variable: [component[i] for i in places] for variable, places in store.index(component).items()}


def split(
    store: Formulas, component: Component, mentions: Mentions, residuals: Residuals, domains: dict[int, Mask]
) -> Decomposition | None:
    """None means a contradiction. Either `component` is connected or `residuals` lists all of it."""
    scope = store.scope
    changed = residuals.__contains__
    remaining = list(filterfalse(changed, component))
    costs: list[int] = []
    mentions = mentions.copy()
    touched = sorted(set[int]().union(*map(scope.__getitem__, residuals)))
    for variable in touched:
        mentions[variable] = list(filterfalse(changed, mentions[variable]))
    for old, new in residuals.items():
        for piece in store.pieces(new):
            if piece == FALSE:
                return None
            if store.kind[piece] == SOFT:
                copies = [piece] * (bisect_right(component, old) - bisect_left(component, old))
            elif piece in (mentions[min(scope[piece])] if scope[piece] else costs):
                continue
            else:
                copies = [piece]
            if not scope[piece]:
                costs += copies
                continue
            remaining += copies
            for variable in scope[piece]:
                mentions[variable] += copies
    freed = [variable for variable in touched if not mentions[variable]]
    for variable in freed:
        del mentions[variable]
    # A narrowed variable that is still constrained carries its domain along as one more constraint.
    for variable in domains.keys() & mentions.keys():
        atom = store.atom(variable, domains[variable])
        if atom not in mentions[variable]:
            mentions[variable] = [*mentions[variable], atom]
            remaining.append(atom)
    components = []
    for search in _cut_off(store, mentions, [variable for variable in touched if variable in mentions]):
        own_mentions = {variable: mentions.pop(variable) for variable in search.variables}
        components.append((tuple(sorted(search.constraints)), own_mentions))
    if mentions:
        gone = set[int]().union(*(constraints for constraints, _ in components))
        components.append((tuple(sorted(filterfalse(gone.__contains__, remaining))), mentions))
    return Decomposition(sorted(components, key=lambda entry: entry[0][0]), costs, freed)


class _Spread:
    """A breadth-first search: what it has met, and the variables that it has yet to spread from."""

    __slots__ = ("constraints", "variables", "pending")

    def __init__(self, seed: int) -> None:
        self.constraints: list[int] = []
        self.variables = [seed]
        self.pending = deque([seed])


def _cut_off(store: Formulas, mentions: Mentions, seeds: list[int]) -> list[_Spread]:
    """Every component but one, given a seed in each.

    A search spreads from each seed in turn, and searches that meet join. The last one need not be finished.
    """
    if len(seeds) < 2:
        return []
    owner = {seed: _Spread(seed) for seed in seeds}
    turns = deque(owner.values())
    going = len(seeds)
    seen: set[int] = set()
    done: list[_Spread] = []
    while going > 1:
        search = turns.popleft()
        if not search.pending:
            continue
        mine = search
        around = mentions[search.pending.popleft()]
        for constraint in around:
            if constraint in seen:
                continue
            seen.add(constraint)
            mine.constraints += [constraint] * (around.count(constraint) if store.kind[constraint] == SOFT else 1)
            for variable in store.scope[constraint]:
                theirs = owner.get(variable)
                if theirs is None:
                    owner[variable] = mine
                    mine.variables.append(variable)
                    mine.pending.append(variable)
                elif theirs is not mine:
                    mine = _joined(mine, theirs, owner)
                    going -= 1
            if going == 1:
                return done
        if not mine.pending:
            done.append(mine)
            going -= 1
        elif mine is search:
            turns.append(search)
    return done


def _joined(first: _Spread, second: _Spread, owner: dict[int, _Spread]) -> _Spread:
    """The larger search takes over the smaller."""
    if len(first.variables) < len(second.variables):
        first, second = second, first
    owner.update(dict.fromkeys(second.variables, first))
    first.constraints += second.constraints
    first.variables += second.variables
    first.pending += second.pending
    second.pending.clear()
    return first


def connected(items: Iterable[int], scope_of: Callable[[int], Iterable[int]]) -> list[tuple[list[int], list[int]]]:
    """Split items into groups that share no variable: (items, variables) for each."""
    group_of: dict[int, tuple[list[int], list[int]]] = {}
    groups: list[tuple[list[int], list[int]]] = []
    for item in items:
        mine = None
        new_variables = []
        for variable in scope_of(item):
            theirs = group_of.get(variable)
            if theirs is None:
                new_variables.append(variable)
            elif mine is None:
                mine = theirs
            elif theirs is not mine:
                # The smaller group joins the larger, so no variable moves more than log n times.
                if len(theirs[1]) > len(mine[1]):
                    mine, theirs = theirs, mine
                mine[0].extend(theirs[0])
                mine[1].extend(theirs[1])
                for moved in theirs[1]:
                    group_of[moved] = mine
                theirs[0].clear()
        if mine is None:
            mine = ([], [])
            groups.append(mine)
        mine[0].append(item)
        mine[1].extend(new_variables)
        for variable in new_variables:
            group_of[variable] = mine
    return [group for group in groups if group[0]]
