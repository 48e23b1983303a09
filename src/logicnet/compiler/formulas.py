"""The compiler's formulas: shared, simplified, and cheap to condition on a variable.

A formula is an int. Every Boolean connective is one gate, COUNT, and every Łukasiewicz connective is one gate,
CLAMP, so conditioning and propagation are each written once. A constraint is a formula that must be true, or
a SOFT one.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from math import inf
from typing import Any

from logicnet.compiler.masks import MOST_BITS, Mask, Range, RangeMask, mask_of

FALSE = 0
TRUE = 1

# The kinds of formula, each with its parts. They are plain ints because the search tests them in its inner loop.
CONSTANT = 0  # ()
ATOM = 1  # (variable, mask of the values that make it true)
SIGNAL = 2  # (ground node, offset or None, negated): a truth that only the givens decide
COUNT = 3  # (operands, weights, allowed): true where bit number `weighted sum` of `allowed` is set
CLAMP = 4  # (operands, weights, bias): the bias plus the weighted sum, clamped to [0, 1]
SUM = 5  # (operands, weights, test, negated): a weighted sum with too many totals for COUNT; see sums.py
DIAGRAM = 6  # (operands, relation or graph, negated): a large table or a path; see diagrams.py
SOFT = 7  # (operand, rule, share): costs share x the rule's weight x (1 - operand)
TAIL = 8  # (template,): inside a COUNT, the template's sum over the positions still to come
EVERY = 9  # (template,): a constraint that holds at each position still to come
MATCH = 10  # (options, automaton, state, negated): the positions still to come lead from the state to an ending

# In a sequence, variable `v + STRIDE * k` is variable `v`, k positions ahead.
STRIDE = 1 << 24
Number = int | Fraction
Costs = tuple[int, ...]  # sorted constraints that have no variables left
Restriction = tuple[int, Mask]  # a variable, and the values that it may take
_NO_VARIABLES: frozenset[int] = frozenset()


class TooLarge(Exception):
    """The work budget ran out."""


class Formulas:
    """A store of formulas over variables with `sizes` values each.

    In a sequence every variable has one more value, its last: the position does not exist.

    Attributes:
        kind, parts: What each formula is.
        scope: Its variables. Those from TAIL on have only the timeless ones.
        crisp: Whether it is always 0 or 1.
        open: Whether it waits on positions still to come.
        timeless: The variables that hold one value for the whole sequence.
        bundles: Each set of costs that a transition of an automaton pays. The first is empty.
        work, limit: The steps spent so far, and how many may be.
    """

    def __init__(self, sizes: Iterable[int], sequence: bool) -> None:
        self.sizes = list(sizes)
        self.sequence = sequence
        self.timeless: set[int] = set()
        self.kind: list[int] = [CONSTANT, CONSTANT]
        self.parts: list[Any] = [(), ()]
        self.scope: list[frozenset[int]] = [_NO_VARIABLES, _NO_VARIABLES]
        self.crisp: list[bool] = [True, True]
        self.open: list[bool] = [False, False]
        self.bundles: list[Costs] = [()]
        self.work = 0
        self.limit = inf
        self._ids: dict[tuple[int, Any], int] = {}
        self._bundle_ids: dict[Costs, int] = {(): 0}
        self._negated: dict[int, int] = {FALSE: TRUE, TRUE: FALSE}
        self._restricted: dict[tuple[int, int, Mask], int] = {}
        self._pieces: dict[int, tuple[int, ...]] = {TRUE: ()}

    def spend(self, work: int) -> None:
        """Count some steps against the limit."""
        self.work += work
        if self.work > self.limit:
            raise TooLarge

    @contextmanager
    def allowed(self, steps: float) -> Iterator[None]:
        """Raise `TooLarge` inside the block after this many more steps, or sooner if the limit around it says so."""
        outer = self.limit
        self.limit = min(outer, self.work + steps)
        try:
            yield
        finally:
            self.limit = outer

    def add_variable(self, size: int = 2) -> int:
        """A new variable, which is Boolean by default."""
        self.sizes.append(size)
        return len(self.sizes) - 1

    def mask(self, variable: int, ranges: Iterable[Range]) -> Mask:
        """The mask of some of a variable's values."""
        return mask_of(ranges, not self.sequence and self.sizes[variable % STRIDE] > MOST_BITS)

    def domain(self, variable: int) -> Mask:
        """The mask of all its values."""
        size = self.sizes[variable % STRIDE]
        if self.sequence:
            size += variable not in self.timeless
        elif size > MOST_BITS:
            return RangeMask((0, size))
        return (1 << size) - 1

    def operands(self, formula: int) -> tuple[int, ...]:
        kind = self.kind[formula]
        if kind < COUNT:
            return ()
        if kind < SOFT or kind == MATCH:
            return self.parts[formula][0]
        return self.parts[formula][:1]

    def walk(self, roots: Iterable[int]) -> list[int]:
        """Every formula under `roots` once, each after some formula that holds it."""
        found = list(dict.fromkeys(roots))
        seen = set(found)
        for formula in found:
            for operand in self.operands(formula):
                if operand not in seen:
                    seen.add(operand)
                    found.append(operand)
        return found

    def variables(self, formula: int) -> Iterable[int]:
        """The variables that a formula mentions. In a sequence, that is at any position."""
        if not self.sequence:
            return self.scope[formula]
        return self.atom_masks([formula]).keys()

    def atom_masks(self, formulas: Iterable[int]) -> dict[int, list[Mask]]:
        """The variables of some formulas, each with the masks of its atoms. In a sequence, that is at any position."""
        masks: dict[int, list[Mask]] = {}
        for formula in self.walk(formulas):
            if self.kind[formula] == ATOM:
                variable, mask = self.parts[formula]
                masks.setdefault(variable % STRIDE if self.sequence else variable, []).append(mask)
        return masks

    def bundle(self, costs: Costs) -> int:
        """The number of some costs in `bundles`."""
        number = self._bundle_ids.setdefault(costs, len(self.bundles))
        if number == len(self.bundles):
            self.bundles.append(costs)
        return number

    def joined_bundle(self, bundles: Iterable[int]) -> int:
        """The bundle that pays all that the `bundles` do."""
        return self.bundle(tuple(sorted([cost for bundle in bundles if bundle for cost in self.bundles[bundle]])))

    def make(self, kind: int, parts: Any) -> int:
        """The formula with these parts, as they stand."""
        formula = self._ids.setdefault((kind, parts), len(self.kind))
        if formula < len(self.kind):
            return formula
        self.kind.append(kind)
        self.parts.append(parts)
        operands = self.operands(formula)
        own = frozenset(parts[:1]) if kind == ATOM else _NO_VARIABLES
        scope = own.union(*map(self.scope.__getitem__, operands)) if operands else own
        self.scope.append(scope & self.timeless if kind >= TAIL else scope)
        self.crisp.append(kind in (ATOM, COUNT, SUM, DIAGRAM, TAIL, MATCH))
        self.open.append(kind >= TAIL or (self.sequence and any(map(self.open.__getitem__, operands))))
        self.work += len(scope) // 4
        return formula

    def atom(self, variable: int, mask: Mask) -> int:
        """The variable takes one of the values in `mask`."""
        if not mask:
            return FALSE
        if mask == self.domain(variable):
            return TRUE
        return self.make(ATOM, (variable, mask))

    def off_the_end(self, atom: int) -> int:
        """The truth of an atom about a position that the sequence does not have."""
        variable, mask = self.parts[atom]
        return TRUE if mask >> self.sizes[variable % STRIDE] else FALSE

    def count(self, terms: Iterable[tuple[int, int]], allowed: int) -> int:
        """A gate on crisp (operand, weight) pairs. A negative `allowed` has all its high bits set."""
        weights: dict[int, int] = {}
        for operand, weight in terms:
            if operand == TRUE:
                allowed >>= weight
            elif operand != FALSE:
                weights[operand] = weights.get(operand, 0) + weight
        endless = self.sequence and any(self.kind[operand] == TAIL for operand in weights)
        reachable = -1 if endless else (2 << sum(weights.values())) - 1
        allowed &= reachable
        self.spend(3 + len(weights) + (allowed.bit_length() >> 9))
        if not allowed:
            return FALSE
        if allowed == reachable:
            return TRUE
        if len(weights) == 1 and not endless:
            ((operand, weight),) = weights.items()
            holds_without = allowed & 1
            holds_with = allowed >> weight
            if holds_with == holds_without:
                return TRUE if holds_with else FALSE
            return operand if holds_with else self.negate(operand)
        operands = tuple(sorted(weights))
        return self.make(COUNT, (operands, tuple(map(weights.__getitem__, operands)), allowed))

    def all_of(self, operands: Iterable[int]) -> int:
        """The conjunction of crisp operands."""
        terms = [(operand, 1) for operand in operands]
        return self.count(terms, 1 << len(terms))

    def any_of(self, operands: Iterable[int]) -> int:
        """The disjunction of crisp operands."""
        return self.count([(operand, 1) for operand in operands], ~1)

    def clamp(self, terms: Iterable[tuple[int, Number]], bias: Number) -> int:
        """A Łukasiewicz gate on (operand, positive weight) pairs."""
        weights: dict[int, Number] = {}
        boolean = True
        for operand, weight in terms:
            if operand == TRUE:
                bias += weight
            elif self.kind[operand] == CLAMP and not self.parts[operand][0]:
                bias += weight * self.parts[operand][2]
            elif operand != FALSE:
                weights[operand] = weights.get(operand, 0) + weight
                boolean = boolean and self.crisp[operand]
        if boolean and bias.denominator == 1 and all(weight.denominator == 1 for weight in weights.values()):
            least = max(1 - int(bias), 0)
            return self.count([(operand, int(weight)) for operand, weight in weights.items()], -1 << least)
        self.spend(10 + 5 * len(weights))
        if bias >= 1:
            return TRUE
        if bias + sum(weights.values()) <= 0:
            return FALSE
        if bias == 0 and list(weights.values()) == [1]:
            return next(iter(weights))
        operands = tuple(sorted(weights))
        return self.make(CLAMP, (operands, tuple(map(weights.__getitem__, operands)), bias))

    def soft(self, operand: int, rule: int, share: Number = 1) -> int:
        """A constraint that may be broken at a cost."""
        if operand == TRUE:
            return TRUE
        return self.make(SOFT, (operand, rule, share))

    def negate(self, formula: int) -> int:
        if formula in self._negated:
            return self._negated[formula]
        kind = self.kind[formula]
        parts = self.parts[formula]
        if kind == ATOM:
            result = self.atom(parts[0], self.domain(parts[0]) & ~parts[1])
        elif kind == COUNT:
            result = self.count(zip(parts[0], parts[1], strict=True), ~parts[2])
        elif kind == CLAMP:
            terms = zip(map(self.negate, parts[0]), parts[1], strict=True)
            result = self.clamp(terms, 1 - parts[2] - sum(parts[1]))
        else:  # the other truths end in `negated`
            result = self.make(kind, (*parts[:-1], not parts[-1]))
        self._negated[formula] = result
        self._negated[result] = formula
        return result

    def rebuild(self, formula: int, change: Callable[[int], int]) -> int:
        """The same gate on changed operands."""
        if self.kind[formula] < COUNT:
            return formula
        return self.gate_like(self.kind[formula], self.parts[formula], change)

    def gate_like(self, kind: int, parts: Any, change: Callable[[int], int]) -> int:
        """The gate with these parts, but for its changed operands."""
        if kind == COUNT:
            return self.count(zip(map(change, parts[0]), parts[1], strict=True), parts[2])
        if kind == CLAMP:
            return self.clamp(zip(map(change, parts[0]), parts[1], strict=True), parts[2])
        if kind == SOFT:
            return self.soft(change(parts[0]), *parts[1:])
        if kind in (SUM, DIAGRAM, MATCH):
            operands = tuple(map(change, parts[0]))
            assert all(self.scope[operand] for operand in operands if operand not in parts[0]), "it cannot be decided"
            return self.make(kind, (operands, *parts[1:]))
        return self.make(kind, (change(parts[0]),))

    def restrict(self, formula: int, variable: int, mask: Mask) -> int:
        """`formula`, given that the variable takes one of the values in `mask`."""
        if variable not in self.scope[formula]:
            return formula
        if self.kind[formula] == ATOM:
            common = self.parts[formula][1] & mask
            if common == mask:
                return TRUE
            return formula if common else FALSE
        key = formula, variable, mask
        result = self._restricted.get(key)
        if result is None:
            result = self.rebuild(formula, lambda operand: self.restrict(operand, variable, mask))
            self._restricted[key] = result
        return result

    def pieces(self, constraint: int) -> tuple[int, ...]:
        """The smallest constraints that together mean the same; (FALSE,) if it cannot hold."""
        found = self._pieces.get(constraint)
        if found is None:
            smaller = self._split(constraint)
            if smaller is None:
                found = (constraint,)
            else:
                found = tuple([piece for part in smaller for piece in self.pieces(part)])
            if FALSE in found:
                found = (FALSE,)
            self._pieces[constraint] = found
        return found

    def _split(self, constraint: int) -> Iterable[int] | None:
        kind = self.kind[constraint]
        parts = self.parts[constraint]
        if kind == COUNT:
            operands, weights, allowed = parts
            if self.sequence and any(self.kind[operand] == TAIL for operand in operands):
                return None
            if allowed == 1 << sum(weights):
                return operands
            if allowed == 1:
                return map(self.negate, operands)
        elif kind == CLAMP:
            operands, weights, bias = parts
            most = bias + sum(weights)
            if most <= 1:
                return operands if most == 1 else (FALSE,)
        elif kind == SOFT and self.kind[parts[0]] == CLAMP:
            # A gate that never clamps, such as a mean, costs the sum of what its operands cost.
            gate, rule, share = parts
            operands, weights, bias = self.parts[gate]
            rest = 1 - bias - sum(weights)
            if bias >= 0 and rest >= 0:
                terms = zip((*operands, FALSE), (*weights, rest), strict=True)
                return [self.soft(operand, rule, share * weight) for operand, weight in terms if weight]
        return None

    def propagate(
        self, current: list[int] | dict[int, int], mentions: dict[int, list[int]], forced: list[Restriction]
    ) -> dict[int, Mask] | None:
        """Apply the `forced` restrictions, and all that they force in turn, to the constraints in `current`.

        `mentions` has each variable's places in `current`. Gives the narrowed domains; None means a contradiction.
        """
        domains: dict[int, Mask] = {}
        while forced:
            variable, mask = forced.pop()
            before = domains.get(variable)
            if before is not None:
                mask &= before
            if not mask:
                return None
            if mask == before:
                continue
            domains[variable] = mask
            for place in mentions.get(variable, ()):
                old = current[place]
                new = self.restrict(old, variable, mask)
                if new == old:
                    continue
                current[place] = new
                for piece in self.pieces(new):
                    if piece == FALSE:
                        return None
                    if self.kind[piece] == ATOM:
                        forced.append(self.parts[piece])
        return domains

    def index(self, constraints: Iterable[int]) -> dict[int, list[int]]:
        """For each variable, the positions of the constraints that mention it."""
        mentions: dict[int, list[int]] = {}
        for position, constraint in enumerate(constraints):
            for variable in self.scope[constraint]:
                if variable in mentions:
                    mentions[variable].append(position)
                else:
                    mentions[variable] = [position]
        return mentions

    def units(self, constraints: Iterable[int]) -> list[Restriction]:
        """The restrictions that the constraints state outright."""
        pieces = [piece for constraint in constraints for piece in self.pieces(constraint)]
        return [self.parts[piece] for piece in pieces if self.kind[piece] == ATOM]
