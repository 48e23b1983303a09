"""The order in which a top-down compiler decides variables: a min-fill elimination tree, read from its roots."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log2

from logicnet.compiler.formulas import STRIDE, Formulas

WIDE = 24  # a count over more variables passes on one number, so it is no clique
DENSE = 48  # past this many neighbours, elimination only spends time on an order that cannot help
# A part this wide compiles only if its hard rules leave very few states, and that shows early.
HOPELESS_WIDTH = 64
EXACT_FILL = 5_000  # variables
MOST_FOR_MIN_FILL = 20_000  # past these, the least degree goes first, which is several times quicker to find


@dataclass(frozen=True)
class EliminationOrder:
    """An elimination tree.

    Attributes:
        place: Sorts the variables, parents first. Two places share more leading bits the closer they are in the tree.
        width: About the log2 of the most states that a cut through the tree could have to tell apart.
    """

    place: dict[int, int]
    width: float

    @property
    def size(self) -> float:
        """About the most nodes that a circuit which follows the tree could need."""
        return len(self.place) * 2 ** min(self.width, HOPELESS_WIDTH)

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


def elimination_order(store: Formulas, constraints: Sequence[int]) -> EliminationOrder:
    """Order the variables of some constraints. The result depends on their scopes alone."""
    neighbours: dict[int, set[int]] = {v: set() for constraint in constraints for v in store.scope[constraint]}
    for clique in {clique for constraint in constraints for clique in _cliques(store, constraint)}:
        for variable in clique:
            neighbours[variable] |= clique
    for variable, around in neighbours.items():
        around.discard(variable)
    bits = {variable: log2(store.sizes[variable % STRIDE]) for variable in neighbours}
    eliminated, width = _eliminate(neighbours, bits)
    width = max(width, _crossing_counts(store, constraints) / 2)
    return EliminationOrder(_places(store, constraints, neighbours, eliminated), width)


def _crossing_counts(store: Formulas, constraints: Sequence[int]) -> int:
    """How many wide counts share a variable with another, as rows do with columns. A cut may pass through half."""
    wide = [store.scope[constraint] for constraint in constraints if len(store.scope[constraint]) > WIDE]
    uses = Counter(variable for scope in wide for variable in scope)
    return sum(any(uses[variable] > 1 for variable in scope) for scope in wide)


def _eliminate(neighbours: dict[int, set[int]], bits: dict[int, float]) -> tuple[dict[int, int], float]:
    """When each variable is eliminated, and the width. It leaves each with the neighbours that it had by then."""
    height = dict.fromkeys(neighbours, 0)
    width = 0.0
    counts_fill = len(neighbours) <= MOST_FOR_MIN_FILL

    def cost(variable: int) -> tuple[int, int, int, int]:
        around = neighbours[variable]
        degree = len(around)
        # Two neighbours are always cheap. Taking the lowest such variable first halves a chain in every round.
        fill = 0 if degree <= 2 else degree**2
        if counts_fill and 2 < degree <= DENSE and width <= HOPELESS_WIDTH:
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
        width = max(width, sum(map(bits.__getitem__, around)))
        fills = 1 < len(around) <= DENSE and width <= HOPELESS_WIDTH
        touched = set(around)
        for other in around:
            neighbours[other].discard(variable)
            height[other] = max(height[other], height[variable] + 1)
            if not fills:
                continue
            # A new edge also lowers the cost of its ends' common neighbours. Only small graphs can afford to see that.
            if len(around) > 2 and len(neighbours) <= EXACT_FILL:
                for new in around - neighbours[other] - {other}:
                    touched |= neighbours[new] & neighbours[other]
            neighbours[other] |= around - {other}
        touched.discard(variable)
        for other in touched:
            costs[other] = cost(other)
            heapq.heappush(heap, costs[other])
    return eliminated, width


def _places(
    store: Formulas, constraints: Sequence[int], neighbours: dict[int, set[int]], eliminated: dict[int, int]
) -> dict[int, int]:
    """Each variable's path from the root of the elimination tree, spelled in bits."""
    root = -1
    children: dict[int, list[int]] = {variable: [] for variable in (root, *eliminated)}
    size = dict.fromkeys(children, 1)
    # Separate trees follow the wide counts that tie them.
    first = {variable: (len(constraints), variable) for variable in children}
    wide = sorted({tuple(sorted(store.scope[c])) for c in constraints if len(store.scope[c]) > WIDE}, reverse=True)
    for number, scope in enumerate(wide):
        first.update({variable: (-number, variable) for variable in scope})
    for variable in eliminated:
        parent = min(neighbours[variable], key=eliminated.__getitem__, default=root)
        children[parent].append(variable)
        size[parent] += size[variable]
        first[parent] = min(first[parent], first[variable])
    paths = {}
    stack = [(root, 0, 0)]
    while stack:
        variable, path, length = stack.pop()
        paths[variable] = path << 1, length + 1
        below = children[variable]
        if not below:
            continue
        # Small subtrees first keeps few ancestors open.
        below.sort(key=first.__getitem__ if variable == root else lambda child: (size[child], child))
        bits = (len(below) - 1).bit_length()
        for i, child in enumerate(below):
            stack.append((child, (path << 1 | 1) << bits | i, length + 1 + bits))
    del paths[root]
    longest = max((length for _, length in paths.values()), default=0)
    return {variable: path << longest - length for variable, (path, length) in paths.items()}
