"""The order in which the compiler decides variables: a min-fill elimination tree, read from its roots."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log2

from logicnet.compiler.formulas import Formulas

WIDE = 24  # a count over more variables passes on one number, so it is no clique
DENSE = 48  # past this many neighbours, elimination only spends time on an order that cannot help
# A part this wide compiles only if its hard rules leave very few states, and that shows early.
HOPELESS_WIDTH = 64


@dataclass(frozen=True)
class Order:
    """`place` sorts variables, and two places share more leading bits the closer they are in the tree.

    `width` is about the log2 of the most states that a cut through the tree could have to tell apart.
    """

    place: dict[int, int]
    width: float

    @property
    def dense(self) -> bool:
        """Whether the tree does little to cut the variables up."""
        return self.width > max(8, len(self.place) / 3)


def _cliques(store: Formulas, formula: int) -> Iterator[frozenset[int]]:
    if len(store.scope[formula]) <= WIDE:
        yield store.scope[formula]
    else:
        for operand in store.operands(formula):
            yield from _cliques(store, operand)


def elimination_order(store: Formulas, constraints: Sequence[int]) -> Order:
    """Order the variables of some constraints. The result depends on their scopes alone."""
    neighbours: dict[int, set[int]] = {v: set() for constraint in constraints for v in store.scope[constraint]}
    for clique in {clique for constraint in constraints for clique in _cliques(store, constraint)}:
        for variable in clique:
            neighbours[variable] |= clique
    for variable, around in neighbours.items():
        around.discard(variable)
    height, width = dict.fromkeys(neighbours, 0), 0.0

    def cost(variable: int) -> tuple[int, int, int, int]:
        around = neighbours[variable]
        degree = len(around)
        # Two neighbours are always cheap. Taking the lowest such variable first halves a chain in every round.
        fill = 0 if degree <= 2 else degree**2
        if 2 < degree <= DENSE and width <= HOPELESS_WIDTH:
            fill -= degree + sum([len(around & neighbours[other]) for other in around])
        return fill, height[variable], degree, -variable

    costs = {variable: cost(variable) for variable in neighbours}
    heap = sorted(costs.values())
    eliminated: dict[int, int] = {}
    while heap:
        entry = heapq.heappop(heap)
        variable = -entry[-1]
        if variable in eliminated or entry != costs[variable]:
            continue
        eliminated[variable] = len(eliminated)
        around = neighbours[variable]
        width = max(width, sum([log2(store.domain(other).bit_length()) for other in around]))
        touched = set(around)
        for other in around:
            neighbours[other].discard(variable)
            height[other] = max(height[other], height[variable] + 1)
            if len(around) <= DENSE and width <= HOPELESS_WIDTH:
                for new in around - neighbours[other] - {other} if len(around) > 2 else ():
                    touched |= neighbours[new] & neighbours[other] if len(neighbours) <= 500 else set()
                neighbours[other] |= around - {other}
        for other in touched - {variable}:
            costs[other] = cost(other)
            heapq.heappush(heap, costs[other])
    return Order(_places(store, constraints, neighbours, eliminated), width)


def closing_order(store: Formulas, constraints: Sequence[int], order: Order) -> dict[int, int]:
    """Places that always finish the constraint nearest to done, so that a search meets its dead ends early."""
    left, mentions = [set(store.scope[c]) for c in constraints], store.index(constraints)
    heap, place = sorted((len(scope), 0, i) for i, scope in enumerate(left)), dict[int, int]()
    while heap:
        for variable in sorted(left[heapq.heappop(heap)[2]], key=order.place.__getitem__):
            place[variable] = len(place)
            for i in mentions[variable]:
                left[i].remove(variable)
                heapq.heappush(heap, (len(left[i]), len(place), i))
    return place


def _places(
    store: Formulas, constraints: Sequence[int], neighbours: dict[int, set[int]], eliminated: dict[int, int]
) -> dict[int, int]:
    """Spell each variable's path from the root of the elimination tree in bits."""
    children: dict[int, list[int]] = {variable: [] for variable in (-1, *eliminated)}
    size = dict.fromkeys(children, 1)
    first = {variable: (len(constraints), variable) for variable in children}
    wide = sorted({tuple(sorted(store.scope[c])) for c in constraints if len(store.scope[c]) > WIDE}, reverse=True)
    for number, scope in enumerate(wide):
        first.update({variable: (-number, variable) for variable in scope})
    for variable in eliminated:
        parent = min(neighbours[variable], key=eliminated.__getitem__, default=-1)
        children[parent].append(variable)
        size[parent] += size[variable]
        first[parent] = min(first[parent], first[variable])
    paths, stack = {}, [(-1, 0, 0)]
    while stack:
        variable, path, length = stack.pop()
        paths[variable] = path << 1, length + 1
        # Small subtrees first keeps few ancestors open. Separate trees follow the wide counts that tie them.
        below = sorted(children[variable], key=first.__getitem__ if variable < 0 else lambda v: (size[v], v))
        bits = (len(below) - 1).bit_length()
        stack += [(child, (path << 1 | 1) << bits | i, length + 1 + bits) for i, child in enumerate(below)]
    longest = max(length for _, length in paths.values())
    return {variable: path << longest - length for variable, (path, length) in paths.items() if variable >= 0}
