"""Top-down compilation of any formulas: decide a variable, propagate, split what is left into components, and cache.

It works on the formulas themselves, so it gives the smallest circuits, and needs no Numba. It is also the slowest.
"""

from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress

from logicnet.compiler.builder import ONE, ZERO
from logicnet.compiler.components import Component, Mentions, Residuals, mentions_of, split
from logicnet.compiler.formulas import COUNT, FALSE, SOFT, Restriction, TooLarge
from logicnet.compiler.leaves import LeafNodes
from logicnet.compiler.variable_order import EliminationOrder

CHEAP = 100_000  # steps
FEWEST_TALLIED = 4  # operands of a count, below which deciding them one by one is as good
# A computation that asks for the nodes of smaller components by yielding them, so that depth costs no Python stack.
Steps = Generator[tuple[Component, Mentions], int, int]


def compile_formulas(leaves: LeafNodes, order: EliminationOrder, constraints: Component) -> int:
    """Follow the elimination tree if it cuts the part up well. Otherwise be greedy, and try both if it is cheap."""
    store = leaves.lowering.store
    start = store.work
    node = _FormulaSearch(leaves, order, greedy=order.dense).compile(constraints)
    spent = store.work - start
    if order.dense and spent < CHEAP:
        with suppress(TooLarge), store.allowed(2 * spent):
            other = _FormulaSearch(leaves, order, greedy=False).compile(constraints)
            return min(node, other, key=leaves.builder.terms_under)
    return node


class _FormulaSearch:
    """Compiles connected constraints to a node that is smooth over all of their variables.

    A `greedy` search decides the variable that most constraints mention, and only breaks ties by the order.
    """

    def __init__(self, leaves: LeafNodes, order: EliminationOrder, greedy: bool) -> None:
        self.leaves = leaves
        self.builder = leaves.builder
        self.store = leaves.lowering.store
        self.place = order.place
        self.greedy = greedy
        self._compiled: dict[Component, int] = {}

    def compile(self, constraints: Component) -> int:
        stack: list[tuple[Component, Steps]] = [((), self._whole(constraints))]
        node = None
        while stack:
            try:
                wanted, mentions = stack[-1][1].send(node)  # type: ignore[arg-type]  # None starts a generator
            except StopIteration as done:
                node = done.value
                self._compiled[stack.pop()[0]] = node
            else:
                node = self._compiled.get(wanted)
                if node is None:
                    stack.append((wanted, self._solve(wanted, mentions)))
        return self._compiled[()]

    def _whole(self, constraints: Component) -> Steps:
        return self._under(constraints, mentions_of(self.store, constraints), self.store.units(constraints), None)

    def _solve(self, component: Component, mentions: Mentions) -> Steps:
        store = self.store
        if len(component) == 1 and self._is_plain_count(component[0]):
            return (yield from self._count(component[0]))
        store.spend(len(component) + len(mentions))
        if self.greedy:
            variable = min(mentions, key=lambda v: (-len(mentions[v]), self.place[v]))
        else:
            variable = min(mentions, key=self.place.__getitem__)
        values: dict[int, list[int]] = defaultdict(list)
        for value in range(store.sizes[variable]):
            decision = (variable, store.mask(variable, [(value, value + 1)]))
            node = yield from self._under(component, mentions, [decision], variable)
            values[node].append(value)
        values.pop(ZERO, None)
        return self.builder.sum([(self.leaves.values(variable, some), node) for node, some in values.items()])

    def _under(self, component: Component, mentions: Mentions, forced: list[Restriction], decided: int | None) -> Steps:
        """The node for `component` under some restrictions, over all its variables but `decided`.

        With none decided, the constraints need not be connected or in their smallest pieces.
        """
        store = self.store
        residuals = Residuals(zip(component, component, strict=True) if decided is None else ())
        domains = store.propagate(residuals, mentions, forced)
        if domains is None:
            return ZERO
        store.spend(5 + len(component))
        rest = split(store, component, mentions, residuals, domains)
        if rest is None:
            return ZERO
        factors = [(0, self.leaves.costs(rest.costs))]
        for smaller in rest.components:
            node = yield smaller
            if node == ZERO:
                return ZERO
            factors.append((min(map(self.place.__getitem__, smaller[1])), node))
        store.spend(3 * len(rest.freed))
        factors += [(self.place[v], self.leaves.within(v, domains.get(v))) for v in rest.freed if v != decided]
        return self.builder.product(factors)

    def _gate(self, constraint: int) -> int:
        return self.store.parts[constraint][0] if self.store.kind[constraint] == SOFT else constraint

    def _is_plain_count(self, constraint: int) -> bool:
        """Whether the constraint counts operands of weight one that share no variable."""
        store = self.store
        gate = self._gate(constraint)
        if store.kind[gate] != COUNT:
            return False
        operands, weights, _ = store.parts[gate]
        if len(operands) < FEWEST_TALLIED or sum(weights) > len(operands):
            return False
        return sum(len(store.scope[operand]) for operand in operands) == len(store.scope[gate])

    def _count(self, constraint: int) -> Steps:
        """A plain count, as a balanced tree of tallies. A tally has a node for each partial count."""
        store = self.store
        soft = store.kind[constraint] == SOFT
        operands, _, allowed = store.parts[self._gate(constraint)]
        # Count whichever of true and false operands settles the matter sooner. Counts from `cap` up are alike.
        verdicts = bin(allowed)[2:].zfill(len(operands) + 1)  # by the number of false operands
        count_false = len(verdicts.rstrip(verdicts[-1])) < len(verdicts.lstrip(verdicts[0]))
        if not count_false:
            verdicts = verdicts[::-1]
        cap = len(verdicts.rstrip(verdicts[-1]))
        kept = cap + 1 if soft or verdicts[-1] == "1" else cap
        tallies = []
        for operand in sorted(operands, key=lambda o: min(map(self.place.__getitem__, store.scope[o]))):
            counted = store.negate(operand) if count_false else operand
            none = yield from self._whole((store.negate(counted),))
            one = yield from self._whole((counted,))
            tallies.append([none, one][:kept])
        while len(tallies) > 1:
            pairs = zip(tallies[::2], tallies[1::2], strict=False)
            merged = [self._added(left, right, cap)[:kept] for left, right in pairs]
            tallies = merged + tallies[2 * len(merged) :]
        broken = self.leaves.costs([store.soft(FALSE, *store.parts[constraint][1:])]) if soft else ZERO
        terms = [(node, ONE if verdicts[total] == "1" else broken) for total, node in enumerate(tallies[0])]
        return self.builder.sum(terms)

    def _added(self, left: list[int], right: list[int], cap: int) -> list[int]:
        self.store.spend(len(left) * len(right))
        terms = defaultdict(list)
        for i, left_node in enumerate(left):
            for j, right_node in enumerate(right):
                terms[min(i + j, cap)].append((left_node, right_node))
        return [self.builder.sum(terms[total]) for total in range(len(terms))]
