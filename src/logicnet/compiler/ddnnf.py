"""Top-down compilation: decide a variable, propagate, split what is left into independent parts, and cache."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress

from logicnet.compiler.circuit import ONE, ZERO
from logicnet.compiler.components import Changes, Mentions, Part, mentions_of, split
from logicnet.compiler.formulas import COUNT, SOFT, TooLarge
from logicnet.compiler.leaves import Leaves
from logicnet.compiler.variable_order import Order

CHEAP = 100_000
# A computation that asks for the nodes of smaller parts by yielding them, so that depth costs no Python stack.
Steps = Generator[tuple[Part, Mentions], int, int]


def smallest_node(leaves: Leaves, order: Order, constraints: Part) -> int:
    """Follow the elimination tree if it cuts the part up well. Otherwise be greedy, and try both if it is cheap."""
    store, builder = leaves.lowering.store, leaves.builder
    dense, start = order.dense, store.work
    nodes = [Search(leaves, order, greedy=dense).compile(constraints)]
    if dense and (spent := store.work - start) < CHEAP:
        store.limit = store.work + 2 * spent
        with suppress(TooLarge):
            nodes.append(Search(leaves, order, greedy=False).compile(constraints))
        nodes.sort(key=lambda root: sum(len(builder.terms[node]) for node in builder.reachable([root])))
    return nodes[0]


class Search:
    """Compiles connected constraints to a node that is smooth over all of their variables.

    A `greedy` search decides the variable that most constraints mention, and only breaks ties by the order.
    """

    def __init__(self, leaves: Leaves, order: Order, greedy: bool) -> None:
        self.leaves, self.builder, self.store = leaves, leaves.builder, leaves.lowering.store
        self.place, self.greedy = order.place, greedy
        self._compiled: dict[Part, int] = {}

    def compile(self, constraints: Part) -> int:
        stack: list[tuple[Part, Steps]] = [((), self._whole(constraints))]
        node = None
        while stack:
            try:
                wanted, mentions = stack[-1][1].send(node)  # type: ignore[arg-type]
            except StopIteration as done:
                node = self._compiled[stack.pop()[0]] = done.value
            else:
                node = self._compiled.get(wanted)
                if node is None:
                    stack.append((wanted, self._solve(wanted, mentions)))
        return self._compiled[()]

    def _whole(self, constraints: Part) -> Steps:
        return self._under(constraints, mentions_of(self.store, constraints), self.store.units(constraints), -1)

    def _solve(self, part: Part, mentions: Mentions) -> Steps:
        store = self.store
        if len(part) == 1 and (node := (yield from self._count(part[0]))) >= 0:
            return node
        store.spend(len(part) + len(mentions))
        place = self.place
        variable = min(mentions, key=(lambda v: (-len(mentions[v]), place[v])) if self.greedy else place.__getitem__)
        masks: dict[int, int] = {}
        for value in range(store.domain(variable).bit_length()):
            node = yield from self._under(part, mentions, [(variable, 1 << value)], variable)
            masks[node] = masks.get(node, 0) | 1 << value
        masks.pop(ZERO, None)
        return self.builder.sum([(self.leaves.values(variable, mask), node) for node, mask in masks.items()])

    def _under(self, part: Part, mentions: Mentions, forced: list[tuple[int, int]], decided: int) -> Steps:
        """The node for `part` under some restrictions, over all its variables but `decided`.

        With none decided, the constraints need not be connected or in their smallest pieces.
        """
        store, place = self.store, self.place
        changes = Changes(zip(part, part, strict=True) if decided < 0 else ())
        if (domains := store.propagate(changes, mentions, forced)) is None:
            return ZERO
        store.spend(5 + len(part))
        if (rest := split(store, part, mentions, changes, domains)) is None:
            return ZERO
        factors, finished = [(0, self.leaves.costs(rest.costs))], [v for v in rest.freed if v != decided]
        for smaller in rest.parts:
            node = yield smaller
            if node == ZERO:
                return ZERO
            factors.append((min(map(place.__getitem__, smaller[1])), node))
        store.spend(3 * len(finished))
        factors += [(place[v], self.leaves.values(v, domains.get(v) or store.domain(v))) for v in finished]
        return self.builder.product(factors)

    def _count(self, constraint: int) -> Steps:
        """A count over independent operands, as a balanced tree of partial counts. -1 for any other constraint."""
        store, builder = self.store, self.builder
        soft = store.kind[constraint] == SOFT
        gate = store.parts[constraint][0] if soft else constraint
        if store.kind[gate] != COUNT:
            return -1
        operands, weights, allowed = store.parts[gate]
        size = len(operands)
        if size < 4 or sum(weights) > size or sum(len(store.scope[o]) for o in operands) > len(store.scope[gate]):
            return -1
        # Count whichever of true and false operands settles the matter sooner. Counts from `cap` up are alike.
        verdicts = bin(allowed)[2:].zfill(size + 1)  # by the number of false operands
        flip = len(verdicts.rstrip(verdicts[-1])) < len(verdicts.lstrip(verdicts[0]))
        verdicts = verdicts if flip else verdicts[::-1]
        cap = len(verdicts.rstrip(verdicts[-1]))
        keep = cap + (soft or verdicts[-1] == "1")
        tallies = []
        for operand in sorted(operands, key=lambda o: min(map(self.place.__getitem__, store.scope[o]))):
            sides = []
            for side in (operand, store.negate(operand)) if flip else (store.negate(operand), operand):
                sides.append((yield from self._whole((side,))))
            tallies.append(sides[:keep])
        while len(tallies) > 1:
            merged = []
            for left, right in zip(tallies[::2], tallies[1::2], strict=False):
                store.spend(len(left) * len(right))
                terms = defaultdict(list)
                for i, a in enumerate(left):
                    for j, b in enumerate(right):
                        terms[min(i + j, cap)].append((a, b))
                merged.append([builder.sum(terms[total]) for total in range(min(len(terms), keep))])
            tallies = merged + tallies[2 * len(merged) :]
        broken = self.leaves.costs([store.soft(0, *store.parts[constraint][1:])]) if soft else ZERO
        return builder.sum([(node, ONE if verdicts[total] == "1" else broken) for total, node in enumerate(tallies[0])])
