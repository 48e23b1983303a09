"""Compiling by the values of one large class, in time that follows the rules and not rules x values.

A rule about a class of thousands treats nearly all values alike: `y = k -> ok[k]` holds for every value but one. So
each constraint has a usual residual and a few exceptions, and a value's case differs from the usual one only by those.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

from logicnet.compiler.builder import ONE, ZERO
from logicnet.compiler.formulas import ATOM, FALSE, STRIDE, TRUE, Formulas
from logicnet.compiler.leaves import LeafNodes
from logicnet.compiler.masks import Mask, Range, alike_values, ranges_of, values_of

LARGE = 64  # values of a class
# The node of any constraints, which is smooth over just the variables that they mention.
Compile = Callable[[Sequence[int]], int]


def large_classes(store: Formulas, variables: Sequence[int]) -> list[int]:
    """Those of `variables` that are large classes, the largest first."""
    large = [variable for variable in variables if store.sizes[variable % STRIDE] > LARGE]
    return sorted(large, key=lambda variable: -store.sizes[variable % STRIDE])


class ValueCases:
    """Some constraints, case by case over the values of `variable`. `compile_rest` does what a case leaves."""

    def __init__(self, leaves: LeafNodes, variable: int, constraints: Sequence[int], compile_rest: Compile) -> None:
        self.leaves = leaves
        self.store = store = leaves.lowering.store
        self.variable = variable
        self.compile_rest = compile_rest
        self.others = [constraint for constraint in constraints if variable not in store.scope[constraint]]
        self.other_variables = set[int]().union(*(store.scope[constraint] for constraint in self.others))
        # Both are keyed by the constraint's position, since equal soft constraints each cost.
        self.usual: dict[int, int] = {}
        self.exceptions: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for position, constraint in enumerate(constraints):
            if variable in store.scope[constraint]:
                self._add(position, constraint)
        everything = set[int]().union(*(store.scope[constraint] for constraint in constraints))
        # The values of a condition weigh one together, so only outputs need to be smoothed over.
        unsure = everything - self.other_variables - leaves.lowering.conditions.keys() - {variable}
        self.unsure = sorted(unsure)
        self.unsure_position = {output: position for position, output in enumerate(self.unsure)}
        self._case = cache(self._compile_case)
        self._free = cache(self._free_span)
        self._cases_of = cache(lambda other: ValueCases(leaves, other, self.others, compile_rest))

    def _add(self, position: int, constraint: int) -> None:
        store = self.store
        store.spend(20)
        masks = store.atom_masks([constraint])[self.variable]
        ranges: dict[int, list[Range]] = defaultdict(list)
        counts: dict[int, int] = defaultdict(int)
        for alike in alike_values(store.sizes[self.variable], masks):
            residual = store.restrict(constraint, self.variable, store.mask(self.variable, alike[:1]))
            ranges[residual] += alike
            counts[residual] += sum([stop - start for start, stop in alike])
        usual = max(counts, key=counts.__getitem__)
        if usual != TRUE:
            self.usual[position] = usual
        for residual, some in ranges.items():
            if residual != usual:
                store.spend(counts[residual] // 4)
                for value in values_of(some):
                    self.exceptions[value].append((position, residual))

    def node(self, mask: Mask) -> int:
        """The node of the constraints, with the variable held to the values in `mask`."""
        values: dict[int, list[int]] = defaultdict(list)
        for value in values_of(ranges_of(mask)):
            self.store.spend(1)
            values[self._case(tuple(self.exceptions.get(value, ())))].append(value)
        values.pop(ZERO, None)
        return self.leaves.builder.sum([(self.leaves.values(self.variable, v), node) for node, v in values.items()])

    def _compile_case(self, exceptions: tuple[tuple[int, int], ...]) -> int:
        store = self.store
        store.spend(10 + len(self.usual))
        domains: dict[int, Mask] = {}
        others = []
        for residual in (self.usual | dict(exceptions)).values():
            for piece in store.pieces(residual):
                if piece == FALSE:
                    return ZERO
                if store.kind[piece] != ATOM:
                    others.append(piece)
                    continue
                variable, mask = store.parts[piece]
                domains[variable] = mask & domains[variable] if variable in domains else mask
        if not all(domains.values()):
            return ZERO
        read = set(domains).union(*(store.scope[piece] for piece in others))
        return self.leaves.builder.times(self._constrained(domains, others), self._free_but(read))

    def _constrained(self, domains: dict[int, Mask], pieces: list[int]) -> int:
        """The node of the other constraints, together with the domains and the `pieces` that a case leaves."""
        store = self.store
        shared = [variable for variable in domains if variable in self.other_variables]
        if any(store.scope[piece] for piece in pieces) or shared[1:] or shared != large_classes(store, shared):
            atoms = [store.atom(variable, mask) for variable, mask in domains.items()]
            return self.compile_rest([*self.others, *pieces, *atoms])
        # A class that maps to a coarser one, which maps on in turn: that one's cases are worked out only once.
        rest = self._cases_of(shared[0]).node(domains.pop(shared[0])) if shared else self._others()
        factors = [(variable, self.leaves.within(variable, mask)) for variable, mask in domains.items()]
        builder = self.leaves.builder
        return builder.times(builder.times(builder.product(factors), self.leaves.costs(pieces)), rest)

    def _others(self) -> int:
        return self.compile_rest(self.others) if self.others else ONE

    def _free_but(self, read: set[int]) -> int:
        """The product over the outputs that only this class's rules mention, and that a case leaves free."""
        taken = sorted(self.unsure_position[variable] for variable in read if variable in self.unsure_position)
        node = ONE
        for before, stop in pairwise([-1, *taken, len(self.unsure)]):
            start = before + 1
            while start < stop:
                # Aligned spans of 2^k outputs are shared between cases, so a gap takes O(log n) products.
                length = 1 << (stop - start).bit_length() - 1
                if start:
                    length = min(length, start & -start)
                self.store.spend(2)
                node = self.leaves.builder.times(node, self._free(start, length))
                start += length
        return node

    def _free_span(self, start: int, length: int) -> int:
        if length == 1:
            return self.leaves.within(self.unsure[start])
        half = length // 2
        return self.leaves.builder.times(self._free(start, half), self._free(start + half, half))
