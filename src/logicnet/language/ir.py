"""Ground formulas: rules with their quantifiers spelled out and their names resolved.

Truths lie in [0, 1]:

    const        data: 0 or 1
    is           data: (output, positions of the values that count, place); a label is true at position 1
    truth        a given read as a truth
    not, and, or, implies, iff, mean
    count        data: (least, most, weights): the weighted sum of the operands lies between the bounds
    compare      data: "<", "<=" or "="; the other three are written with these
    all, any, average    the operand over every position of the sequence

Numbers (a truth serves as a number too):

    const        data: the value
    given        data: (slot, place)
    number       data: (output, place)
    value        data: (output, place): the value of a class of whole numbers; gone from finished groundings
    position     the index of the current position
    total        the operand summed over every position; also an operand of `count`
    p            the probability of the operand
    sum          data: a sign for each operand
    *, /, abs, min, max, norm

A place is None (the row), ("step", offset from the current position), ("at", position) or ("end", 0 or 1), which
is one end of a link.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from logicnet.errors import RuleError

Place = tuple[str, int] | None
OVER_TIME = ("all", "any", "average", "total")
NUMERIC = frozenset(
    ["given", "number", "value", "position", "total", "p", "sum", "*", "/", "abs", "min", "max", "norm"]
)
MAX_STEPS = 2_000_000

# What a node depends on.
DISCRETE, CONTINUOUS, GIVEN, STEP, FRACTION, WHOLE = 1, 2, 4, 8, 16, 32
_OWN = {"is": DISCRETE, "value": DISCRETE, "number": CONTINUOUS, "p": CONTINUOUS, "given": GIVEN}
_OWN |= {"position": GIVEN | STEP, "mean": FRACTION, "average": FRACTION}


class Node:
    """A ground formula or term. `Nodes` shares equal ones, so identity is equality."""

    __slots__ = ("op", "args", "data", "uses")

    def __init__(self, op: str, args: tuple["Node", ...] = (), data: Any = None) -> None:
        self.op, self.args, self.data = op, args, data
        uses = _OWN.get(op, 0)
        for arg in args:
            uses |= arg.uses
        if op in OVER_TIME:
            uses = uses & ~STEP | WHOLE
        elif op in ("is", "given", "number", "value") and data[-1]:
            uses |= {"step": STEP, "at": WHOLE}.get(data[-1][0], 0)
        self.uses: int = uses


TRUE, FALSE = Node("const", data=1), Node("const", data=0)


@dataclass(frozen=True, slots=True)
class Grounding:
    """One instance of a rule. It applies once a row, or at `every_step` of a sequence, or to each pair of a `link`."""

    rule: int
    node: Node
    every_step: bool = False
    link: str | None = None


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Every node under `roots` once, operands first."""
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(arg, False) for arg in reversed(node.args)]


class Nodes:
    """Builds shared nodes. It folds constants only in ways that every fuzzy logic agrees with."""

    def __init__(self) -> None:
        self._shared: dict[tuple[Any, ...], Node] = {("const", (), 1): TRUE, ("const", (), 0): FALSE}
        self.steps = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise RuleError(f"it grounds to more than {MAX_STEPS:,} terms, which is the limit for all rules together.")

    def make(self, op: str, args: tuple[Node, ...] = (), data: Any = None) -> Node:
        key = op, args, data
        node = self._shared.get(key)
        if node is None:
            node = self._shared[key] = Node(op, args, data)
        return node

    def const(self, value: float) -> Node:
        return self.make("const", (), value)

    def negate(self, node: Node) -> Node:
        if node.op == "const":
            return self.const(1 - node.data)
        return node.args[0] if node.op == "not" else self.make("not", (node,))

    def join(self, op: str, operands: Iterable[Node]) -> Node:
        """An "and" or an "or"."""
        neutral, decisive = (TRUE, FALSE) if op == "and" else (FALSE, TRUE)
        args = tuple([operand for operand in operands if operand is not neutral])
        if decisive in args:
            return decisive
        return self.make(op, args) if len(args) > 1 else args[0] if args else neutral

    def implies(self, condition: Node, consequence: Node) -> Node:
        if condition is FALSE or consequence is TRUE:
            return TRUE
        return consequence if condition is TRUE else self.make("implies", (condition, consequence))

    def count(self, terms: Iterable[tuple[float, Node]], least: float = -inf, most: float = inf) -> Node:
        """least <= the sum of weight x operand <= most, for positive weights."""
        terms = list(terms)
        fixed = sum(weight * node.data for weight, node in terms if node.op == "const")
        terms = [(weight, node) for weight, node in terms if node.op != "const"]
        if least > most or not terms:
            return self.const(int(least <= fixed <= most))
        weights, args = zip(*terms, strict=True)
        return self.make("count", args, (least - fixed, most - fixed, weights))
