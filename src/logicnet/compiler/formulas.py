"""The compiler's formulas: shared, simplified, and cheap to condition on a variable.

A formula is an int. Every Boolean connective is one gate, COUNT, and every Łukasiewicz connective is one gate,
CLAMP, so conditioning and propagation are each written once.
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

FALSE, TRUE = 0, 1
(
    CONSTANT,  # ()
    ATOM,  # (variable, bit mask of the values that make it true)
    COUNT,  # (operands, weights, allowed): true where bit number `weighted sum` of `allowed` is set
    CLAMP,  # (operands, weights, bias): the bias plus the weighted sum, clamped to [0, 1]
    SIGNAL,  # (ground node, offset or None, negated): a truth that only the givens decide
    SOFT,  # (operand, rule, share): costs share x the rule's weight x (1 - operand)
    TAIL,  # (template,): inside a COUNT, the template's sum over the positions still to come
    EVERY,  # (template,): a constraint that holds at each position still to come
) = range(8)

# In a sequence, variable `v + STRIDE * k` is variable `v`, k positions ahead.
STRIDE = 1 << 24
Number = int | Fraction


class TooLarge(Exception):
    """The work budget ran out."""


class Formulas:
    """A store of formulas over variables with `sizes` values each.

    In a sequence every variable has one more value, its last: the position does not exist.
    """

    def __init__(self, sizes: Iterable[int], sequence: bool) -> None:
        self.sizes, self.sequence = list(sizes), sequence
        self.timeless: set[int] = set()  # variables that hold one value for the whole sequence
        self.kind: list[int] = [CONSTANT, CONSTANT]
        self.parts: list[Any] = [(), ()]
        self.scope: list[frozenset[int]] = [frozenset(), frozenset()]
        self.crisp: list[bool] = [True, True]
        self.open: list[bool] = [False, False]  # waits on positions still to come
        self.work, self.limit = 0, float("inf")
        self._ids: dict[tuple[int, Any], int] = {}
        self._negated: dict[int, int] = {FALSE: TRUE, TRUE: FALSE}
        self._restricted: dict[tuple[int, int, int], int] = {}
        self._pieces: dict[int, tuple[int, ...]] = {TRUE: ()}

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > self.limit:
            raise TooLarge

    def add_variable(self) -> int:
        """A new Boolean variable."""
        self.sizes.append(2)
        return len(self.sizes) - 1

    def domain(self, variable: int) -> int:
        """The bit mask of all its values."""
        return (1 << self.sizes[variable % STRIDE] + (self.sequence and variable not in self.timeless)) - 1

    def operands(self, formula: int) -> tuple[int, ...]:
        kind = self.kind[formula]
        return self.parts[formula][0] if kind in (COUNT, CLAMP) else self.parts[formula][:1] if kind >= SOFT else ()

    def make(self, kind: int, parts: Any) -> int:
        formula = self._ids.setdefault((kind, parts), len(self.kind))
        if formula == len(self.kind):
            self.kind.append(kind)
            self.parts.append(parts)
            operands = self.operands(formula)
            scope = frozenset(parts[:1] if kind == ATOM else ()).union(*map(self.scope.__getitem__, operands))
            self.scope.append(scope & self.timeless if kind >= TAIL else scope)
            self.crisp.append(kind in (ATOM, COUNT, TAIL))
            self.open.append(kind >= TAIL or (self.sequence and any(map(self.open.__getitem__, operands))))
            self.work += len(scope) // 4
        return formula

    def atom(self, variable: int, mask: int) -> int:
        return FALSE if not mask else TRUE if mask == self.domain(variable) else self.make(ATOM, (variable, mask))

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
        if allowed in (0, reachable):
            return TRUE if allowed else FALSE
        if len(weights) == 1 and not endless:
            ((operand, weight),) = weights.items()
            return (FALSE, self.negate(operand), operand, TRUE)[allowed & 1 | allowed >> weight << 1]
        operands = tuple(sorted(weights))
        return self.make(COUNT, (operands, tuple(map(weights.__getitem__, operands)), allowed))

    def clamp(self, terms: Iterable[tuple[int, Number]], bias: Number) -> int:
        """A Łukasiewicz gate on (operand, positive weight) pairs."""
        weights: dict[int, Number] = {}
        for operand, weight in terms:
            if operand == TRUE:
                bias += weight
            elif self.kind[operand] == CLAMP and not self.parts[operand][0]:
                bias += weight * self.parts[operand][2]
            elif operand != FALSE:
                weights[operand] = weights.get(operand, 0) + weight
        if bias.denominator == 1 and all(self.crisp[f] and weight.denominator == 1 for f, weight in weights.items()):
            return self.count([(f, int(w)) for f, w in weights.items()], -1 << max(1 - int(bias), 0))
        self.spend(10 + 5 * len(weights))
        if bias >= 1 or bias + sum(weights.values()) <= 0:
            return TRUE if bias >= 1 else FALSE
        if bias == 0 and list(weights.values()) == [1]:
            return next(iter(weights))
        operands = tuple(sorted(weights))
        return self.make(CLAMP, (operands, tuple(map(weights.__getitem__, operands)), bias))

    def soft(self, operand: int, rule: int, share: Number = 1) -> int:
        return TRUE if operand == TRUE else self.make(SOFT, (operand, rule, share))

    def negate(self, formula: int) -> int:
        if formula not in self._negated:
            kind, parts = self.kind[formula], self.parts[formula]
            if kind == ATOM:
                result = self.atom(parts[0], self.domain(parts[0]) & ~parts[1])
            elif kind == COUNT:
                result = self.count(zip(parts[0], parts[1], strict=True), ~parts[2])
            elif kind == CLAMP:
                terms = zip(map(self.negate, parts[0]), parts[1], strict=True)
                result = self.clamp(terms, 1 - parts[2] - sum(parts[1]))
            else:
                result = self.make(SIGNAL, (*parts[:2], not parts[2]))
            self._negated[formula], self._negated[result] = result, formula
        return self._negated[formula]

    def rebuild(self, formula: int, change: Callable[[int], int]) -> int:
        """The same gate on changed operands."""
        kind, parts = self.kind[formula], self.parts[formula]
        if kind in (COUNT, CLAMP):
            terms = zip(map(change, parts[0]), parts[1], strict=True)
            return self.count(terms, parts[2]) if kind == COUNT else self.clamp(terms, parts[2])
        if kind == SOFT:
            return self.soft(change(parts[0]), *parts[1:])
        return self.make(kind, (change(parts[0]),)) if kind >= TAIL else formula

    def restrict(self, formula: int, variable: int, mask: int) -> int:
        """`formula`, given that the variable takes one of the values in `mask`."""
        if variable not in self.scope[formula]:
            return formula
        key = formula, variable, mask
        result = self._restricted.get(key)
        if result is None:
            if self.kind[formula] == ATOM:
                common = self.parts[formula][1] & mask
                result = TRUE if common == mask else formula if common else FALSE
            else:
                result = self.rebuild(formula, lambda operand: self.restrict(operand, variable, mask))
            self._restricted[key] = result
        return result

    def pieces(self, constraint: int) -> tuple[int, ...]:
        """The smallest constraints that together mean the same; (FALSE,) if it cannot hold."""
        if constraint not in self._pieces:
            smaller = self._split(constraint)
            found = (constraint,) if smaller is None else tuple(p for part in smaller for p in self.pieces(part))
            self._pieces[constraint] = (FALSE,) if FALSE in found else found
        return self._pieces[constraint]

    def _split(self, constraint: int) -> Iterable[int] | None:
        kind, parts = self.kind[constraint], self.parts[constraint]
        if kind == COUNT and not any(self.kind[operand] == TAIL for operand in parts[0]):
            if parts[2] == 1 << sum(parts[1]):
                return parts[0]
            if parts[2] == 1:
                return map(self.negate, parts[0])
        elif kind == CLAMP and (most := parts[2] + sum(parts[1])) <= 1:
            return parts[0] if most == 1 else (FALSE,)
        elif kind == SOFT and self.kind[parts[0]] == CLAMP:
            # A gate that never clamps, such as a mean, costs the sum of what its operands cost.
            operands, weights, bias = self.parts[parts[0]]
            rest = 1 - bias - sum(weights)
            if bias >= 0 and rest >= 0:
                terms = zip((*operands, FALSE), (*weights, rest), strict=True)
                return [self.soft(operand, parts[1], parts[2] * weight) for operand, weight in terms if weight]
        return None

    def propagate(
        self, current: list[int] | dict[int, int], mentions: dict[int, list[int]], forced: list[tuple[int, int]]
    ) -> dict[int, int] | None:
        """Apply (variable, mask) restrictions, and all that they force, to the constraints in `current`.

        `mentions` has each variable's places in `current`. Gives the narrowed domains; None means a contradiction.
        """
        domains: dict[int, int] = {}
        kind, parts, restrict, pieces = self.kind, self.parts, self.restrict, self.pieces
        while forced:
            variable, mask = forced.pop()
            before = domains.get(variable, -1)
            mask &= before
            if not mask:
                return None
            if mask == before:
                continue
            domains[variable] = mask
            for i in mentions.get(variable, ()):
                new = restrict(old := current[i], variable, mask)
                if new != old:
                    current[i] = new
                    for piece in pieces(new):
                        if piece == FALSE:
                            return None
                        if kind[piece] == ATOM:
                            forced.append(parts[piece])
        return domains

    def settle(
        self, constraints: Iterable[int], mentions: dict[int, list[int]], forced: list[tuple[int, int]]
    ) -> tuple[dict[int, int], list[int], list[int]] | None:
        """`propagate` through constraints whose `index` is `mentions`.

        Gives the narrowed domains, the constraints that remain, and those that no longer depend on any variable,
        which are costs. None means a contradiction.
        """
        current, kind, pieces = list(constraints), self.kind, self.pieces
        if (domains := self.propagate(current, mentions, forced)) is None:
            return None
        self.spend(5 + len(current))
        remaining, costs = list[int](), list[int]()
        seen: set[int] = set()
        for constraint in current:
            for piece in pieces(constraint):
                if piece not in seen or kind[piece] in (SOFT, EVERY):  # equal soft constraints each cost
                    seen.add(piece)
                    (remaining if self.scope[piece] or self.open[piece] else costs).append(piece)
        return None if FALSE in seen else (domains, remaining, costs)

    def index(self, constraints: Iterable[int]) -> dict[int, list[int]]:
        """For each variable, the positions of the constraints that mention it."""
        mentions: dict[int, list[int]] = {}
        for i, constraint in enumerate(constraints):
            for variable in self.scope[constraint]:
                if variable in mentions:
                    mentions[variable].append(i)
                else:
                    mentions[variable] = [i]
        return mentions

    def units(self, constraints: Iterable[int]) -> list[tuple[int, int]]:
        """The restrictions that the constraints state outright."""
        return [self.parts[piece] for c in constraints for piece in self.pieces(c) if self.kind[piece] == ATOM]


def connected(items: Iterable[int], scope_of: Callable[[int], Iterable[int]]) -> list[tuple[list[int], list[int]]]:
    """Split items into groups that share no variable: (items, variables) for each."""
    group_of: dict[int, tuple[list[int], list[int]]] = {}
    groups: list[tuple[list[int], list[int]]] = []
    for item in items:
        mine: Any = None
        for variable in scope_of(item):
            theirs = group_of.get(variable)
            if theirs is None:
                if mine is None:
                    groups.append(mine := ([], []))
                mine[1].append(variable)
                group_of[variable] = mine
            elif mine is None:
                mine = theirs
            elif theirs is not mine:
                if len(theirs[1]) > len(mine[1]):
                    mine, theirs = theirs, mine
                mine[0].extend(theirs[0])
                mine[1].extend(theirs[1])
                for moved in theirs[1]:
                    group_of[moved] = mine
                theirs[0].clear()
        if mine is None:
            groups.append(mine := ([], []))
        mine[0].append(item)
    return [group for group in groups if group[0]]
