"""What is left of connected constraints after a decision, at a cost that follows the change and not their number."""

from bisect import bisect_left, bisect_right
from collections import deque
from itertools import filterfalse
from typing import NamedTuple

from logicnet.compiler.formulas import FALSE, SOFT, Formulas

Part = tuple[int, ...]  # sorted constraints; a soft one may repeat, and then costs each time
Mentions = dict[int, list[int]]  # the constraints on each variable. Parts share these lists, so none is ever changed.


class Changes(dict[int, int]):
    """What each constraint has become, which is itself unless it is listed."""

    def __missing__(self, constraint: int) -> int:
        return constraint


class Split(NamedTuple):
    """Independent `parts`, the `costs` that are now certain, and the variables that are `freed` of all constraints."""

    parts: list[tuple[Part, Mentions]]
    costs: list[int]
    freed: list[int]


def mentions_of(store: Formulas, part: Part) -> Mentions:
    return {variable: [part[i] for i in places] for variable, places in store.index(part).items()}


def split(store: Formulas, part: Part, mentions: Mentions, changes: Changes, domains: dict[int, int]) -> Split | None:
    """None means a contradiction. Either `part` is connected or `changes` lists all of it."""
    scope, kind, changed = store.scope, store.kind, changes.__contains__
    remaining, mentions, costs = list(filterfalse(changed, part)), mentions.copy(), list[int]()
    touched = sorted(set[int]().union(*map(scope.__getitem__, changes)))
    for variable in touched:
        mentions[variable] = list(filterfalse(changed, mentions[variable]))
    for old, new in changes.items():
        for piece in store.pieces(new):
            if piece == FALSE:
                return None
            if kind[piece] == SOFT:
                copies = [piece] * (bisect_right(part, old) - bisect_left(part, old))
            else:
                copies = [] if piece in (mentions[min(scope[piece])] if scope[piece] else costs) else [piece]
            (remaining if scope[piece] else costs).extend(copies)
            for variable in scope[piece]:
                mentions[variable] += copies
    freed = [variable for variable in touched if not mentions[variable]]
    for variable in freed:
        del mentions[variable]
    for variable in domains.keys() & mentions.keys():
        if (atom := store.atom(variable, domains[variable])) not in mentions[variable]:
            mentions[variable] = [*mentions[variable], atom]
            remaining.append(atom)
    parts = []
    for constraints, variables in _cut_off(store, mentions, [v for v in touched if v in mentions]):
        parts.append((tuple(sorted(constraints)), {variable: mentions.pop(variable) for variable in variables}))
    if mentions:
        gone = set[int]().union(*(constraints for constraints, _ in parts))
        parts.append((tuple(sorted(filterfalse(gone.__contains__, remaining))), mentions))
    return Split(sorted(parts, key=lambda entry: entry[0][0]), costs, freed)


def _cut_off(store: Formulas, mentions: Mentions, seeds: list[int]) -> list[tuple[list[int], list[int]]]:
    """The constraints and variables of every connected part but one, given a seed in each.

    A search spreads from each seed in turn, and searches that meet join. The last one need not be finished.
    """
    if len(seeds) < 2:
        return []
    scope, kind = store.scope, store.kind
    # A search is its constraints, its variables, and those of them that it has yet to spread from.
    owner = {seed: (list[int](), [seed], deque([seed])) for seed in seeds}
    turns, going, seen = deque(owner.values()), len(seeds), set[int]()
    done: list[tuple[list[int], list[int]]] = []
    while going > 1:
        if not (search := turns.popleft())[2]:
            continue
        mine, around = search, mentions[search[2].popleft()]
        for constraint in around:
            if constraint in seen:
                continue
            seen.add(constraint)
            mine[0].extend([constraint] * (around.count(constraint) if kind[constraint] == SOFT else 1))
            for variable in scope[constraint]:
                theirs = owner.get(variable)
                if theirs is None:
                    owner[variable] = mine
                    mine[1].append(variable)
                    mine[2].append(variable)
                elif theirs is not mine:
                    mine, theirs = (mine, theirs) if len(mine[1]) >= len(theirs[1]) else (theirs, mine)
                    owner.update(dict.fromkeys(theirs[1], mine))
                    for kept, joined in zip(mine, theirs, strict=True):
                        kept.extend(joined)
                    theirs[2].clear()
                    going -= 1
            if going == 1:
                return done
        if not mine[2]:
            done.append(mine[:2])
            going -= 1
        elif mine is search:
            turns.append(search)
    return done
