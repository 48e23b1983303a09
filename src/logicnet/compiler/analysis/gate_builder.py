"""Ground formulas to gates, for one row, one position and one pair of each link. `gate_template` repeats them."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from math import inf
from typing import NamedTuple, assert_never

from logicnet.errors import RuleError
from logicnet.language import ir
from logicnet.language.ir import DISCRETE, FRACTION, STEP, Grounding, Node, walk
from logicnet.language.node_store import NodeStore
from logicnet.language.spelling import (
    any_option,
    has_cycle,
    matches_by_positions,
    path_degrees,
    spelled_size,
    table_by_cases,
)

# What an item is repeated for. The pairs of link number k are FIRST_LINK + k.
EACH_ROW, EACH_POSITION, FIRST_LINK = range(3)

MAX_FLATTENED = 16  # operands of a hard disjunction that is still rewritten as clauses
MAX_SPELLED = 100_000  # operands of a table or a path. Past that, its gates ask for less than it does.


class GateKind(Enum):
    """What a gate stands for, which says how a root may be taken apart."""

    ALL = auto()
    ANY = auto()
    BOTH = auto()  # a conjunction of two operands that never both fall short of 1
    MEAN = auto()
    SUM = auto()


class Span(NamedTuple):
    """A number that may grow with the length of its row."""

    fixed: float
    per_position: float = 0


class AtomItem(NamedTuple):
    """An atom, or with `positive` false its negation."""

    repeat: int
    atom: ir.Atom
    positive: bool


class InputItem(NamedTuple):
    """A node that reads no label or class, or with `positive` false one minus it. It is cut to [least, most]."""

    repeat: int
    node: Node
    positive: bool
    least: float
    most: Span


class GateItem(NamedTuple):
    """A clamped sum. A gate for each row adds up an operand for each position over the row's positions."""

    repeat: int
    kind: GateKind
    bias: Span
    operands: Sequence[int]
    weights: Sequence[float]


class RootItem(NamedTuple):
    """A gate that is required to be true, or that costs `share` of its rule's weight for falling short."""

    gate: GateItem
    rule: int
    share: float


Item = AtomItem | InputItem | GateItem


def has_relaxed_gates(grounding: Grounding) -> bool:
    """Whether its gates may allow what it does not. A conflict among them is real all the same."""
    return any(map(_is_too_large, walk([grounding.node])))


def _is_too_large(node: Node) -> bool:
    return isinstance(node, ir.InTable | ir.Path) and bool(node.uses & DISCRETE) and spelled_size(node) > MAX_SPELLED


class GateBuilder:
    """Collects `items`, each after its operands, and the `roots` over them.

    A node and its negation are separate items. So an input that the givens leave open can count in favour of the rule
    wherever it occurs, as it does in `check`.

    Args:
        longest: The most positions that a row may have. Only patterns depend on it.

    Attributes:
        has_patterns: Whether some item does.
    """

    def __init__(self, longest: int) -> None:
        self.longest = longest
        self.has_patterns = False
        self._nodes = NodeStore()
        self.items: list[Item] = []
        self.roots: list[RootItem] = []
        self.links: list[str] = []
        self._built: dict[tuple[Node, bool, int], int] = {}
        self._scope = EACH_ROW  # or the link whose grounding is being added

    def add(self, grounding: Grounding, hard: bool) -> None:
        """Add the roots of a grounding."""
        self._scope = EACH_ROW
        if grounding.link:
            if grounding.link not in self.links:
                self.links.append(grounding.link)
            self._scope = FIRST_LINK + self.links.index(grounding.link)
        repeat = EACH_POSITION if grounding.every_step else self._scope
        top = self._truth(grounding.node, True)
        if hard:
            self._require(top, repeat, grounding.rule, crisp=not grounding.node.uses & FRACTION)
        else:
            self._charge(top, repeat, grounding.rule, 1.0)

    def _charge(self, number: int, repeat: int, rule: int, share: float) -> None:
        """Add soft roots, split wherever the shortfalls of the operands add up."""
        item = self.items[number]
        if isinstance(item, GateItem) and item.kind in (GateKind.BOTH, GateKind.MEAN):
            for operand, weight in zip(item.operands, item.weights, strict=True):
                self._charge(operand, repeat, rule, share * weight)
        else:
            self.roots.append(RootItem(self._as_gate(number, repeat), rule, share))

    def _require(self, number: int, repeat: int, rule: int, crisp: bool) -> None:
        """Add hard roots, as small as they can be made without multiplying out."""
        item = self.items[number]
        if isinstance(item, GateItem) and item.kind in (GateKind.ALL, GateKind.BOTH, GateKind.MEAN):
            for operand in dict.fromkeys(item.operands):
                self._require(operand, max(repeat, self.items[operand].repeat), rule, crisp)
            return
        if crisp and self._joins(number, GateKind.ANY) and self._distributed(number, repeat, rule):
            return
        self.roots.append(RootItem(self._as_gate(number, repeat), rule, 1.0))

    def _distributed(self, disjunction: int, repeat: int, rule: int) -> bool:
        """Require `a or (b and c)` as `a or b` and `a or c`. False if the disjunction has no such form."""
        pending = [disjunction]
        others: list[int] = []
        conjunctions = []
        while pending:
            if len(pending) + len(others) > MAX_FLATTENED:
                return False
            operand = pending.pop()
            if gate := self._joins(operand, GateKind.ANY):
                pending += gate.operands
            elif gate := self._joins(operand, GateKind.ALL, GateKind.BOTH):
                conjunctions.append(gate)
                if len(conjunctions) > 1:
                    return False
            else:
                others.append(operand)
        if conjunctions:
            for operand in dict.fromkeys(conjunctions[0].operands):
                self._require(self._join([*others, operand], conjunction=False), repeat, rule, crisp=True)
        else:
            self.roots.append(RootItem(GateItem(repeat, GateKind.ANY, Span(0), others, [1] * len(others)), rule, 1.0))
        return True

    def _joins(self, number: int, *kinds: GateKind) -> GateItem | None:
        """The item, if it is a gate of one of `kinds` and does not run over the sequence."""
        item = self.items[number]
        if not isinstance(item, GateItem) or item.kind not in kinds:
            return None
        return item if self.items[item.operands[0]].repeat <= item.repeat else None

    def _as_gate(self, number: int, repeat: int) -> GateItem:
        item = self.items[number]
        if isinstance(item, GateItem) and item.repeat == repeat:
            return item
        return GateItem(repeat, GateKind.SUM, Span(0), [number], [1])

    def _new(self, item: Item) -> int:
        self.items.append(item)
        return len(self.items) - 1

    def _gate(self, kind: GateKind, bias: float, operands: Sequence[int], weights: Sequence[float]) -> int:
        repeat = max([self.items[operand].repeat for operand in operands])
        return self._new(GateItem(repeat, kind, Span(bias), operands, weights))

    def _join(self, operands: Sequence[int], conjunction: bool) -> int:
        if conjunction:
            return self._gate(GateKind.ALL, 1 - len(operands), operands, [1] * len(operands))
        return self._gate(GateKind.ANY, 0, operands, [1] * len(operands))

    def _repeat_of(self, leaf: Node) -> int:
        return EACH_POSITION if leaf.uses & STEP else self._scope

    def _truth(self, node: Node, positive: bool) -> int:
        """The item for a node's truth, or with `positive` false for one minus it."""
        key = (node, positive, self._scope)
        number = self._built.get(key)
        if number is None:
            number = self._build(node, positive)
            self._built[key] = number
        return number

    def _build(self, node: Node, positive: bool) -> int:
        match node:
            case ir.Atom():
                return self._new(AtomItem(self._repeat_of(node), node, positive))
            case ir.Const():
                return self._new(InputItem(self._scope, node, positive, float(node.value), Span(float(node.value))))
            case _ if not node.uses & DISCRETE or isinstance(node, ir.Compare):
                return self._new(InputItem(self._repeat_of(node), node, positive, 0, Span(1)))
            case ir.Not():
                return self._truth(node.operand, not positive)
            case ir.Implies():
                operands = [self._truth(node.left, not positive), self._truth(node.right, positive)]
                return self._join(operands, conjunction=not positive)
            case ir.And() | ir.Or():
                operands = [self._truth(arg, positive) for arg in node.args]
                return self._join(operands, conjunction=isinstance(node, ir.And) == positive)
            case ir.Iff():
                ways = [
                    self._join([self._truth(node.left, way), self._truth(node.right, not way)], not positive)
                    for way in (False, True)
                ]
                return self._both(ways, positive)
            case ir.Mean():
                operands = [self._truth(arg, positive) for arg in node.args]
                return self._gate(GateKind.MEAN, 0, operands, [1 / len(operands)] * len(operands))
            case ir.Count() | ir.GivenCount():
                return self._count(node, positive)
            case ir.InTable() | ir.Path() if _is_too_large(node):
                return self._truth(self._necessary(node) if positive else ir.TRUE, True)
            case ir.InTable():
                return self._truth(table_by_cases(self._nodes, node), positive)
            case ir.Path():
                return self._path(node, positive)
            case ir.Matches():
                return self._matches(node, positive)
            case ir.Always() | ir.Sometime():
                body = self._at_each_position(node.operand, positive)
                if isinstance(node, ir.Always) == positive:
                    return self._new(GateItem(EACH_ROW, GateKind.ALL, Span(1, -1), [body], [1]))
                return self._new(GateItem(EACH_ROW, GateKind.ANY, Span(0), [body], [1]))
            case _:
                # The teacher refuses rules with these where they read a label or a class.
                if isinstance(node, ir.Number | ir.GivenTruth | ir.Compare | ir.Near | ir.Average | ir.Shifted):
                    raise RuleError(f"The solvers cannot serve a formula of the kind {type(node).__name__}.")
                assert_never(node)

    def _necessary(self, node: ir.InTable | ir.Path) -> Node:
        """Something short that the node implies."""
        if isinstance(node, ir.Path):
            return path_degrees(self._nodes, node)
        return self._nodes.conjoin(any_option(self._nodes, options) for options in node.columns)

    def _path(self, path: ir.Path, positive: bool) -> int:
        degrees = self._truth(path_degrees(self._nodes, path), positive)
        edges = [self._truth(edge, not positive) for edge in path.edges]
        all_of = partial(self._join_some, conjunction=not positive)
        no_cycle = has_cycle(path.graph, edges, all_of, partial(self._join_some, conjunction=positive))
        return degrees if no_cycle is None else self._join([degrees, no_cycle], conjunction=positive)

    def _join_some(self, operands: Sequence[int], conjunction: bool) -> int:
        return operands[0] if len(operands) == 1 else self._join(operands, conjunction)

    def _matches(self, matches: ir.Matches, positive: bool) -> int:
        self.has_patterns = True
        formula = matches_by_positions(self._nodes, matches, self.longest)
        for node in walk([formula]):  # operands first, since it is as deep as the sequence is long
            if isinstance(node, ir.And | ir.Or):
                self._truth(node, positive)
        if formula is ir.FALSE:  # an input would be one that the gates for other lengths lack
            formula = self._nodes.conjoin([matches.args[0], self._nodes.negate(matches.args[0])])
            formula = self._nodes.make(ir.Sometime, formula)
        return self._truth(formula, positive)

    def _both(self, sides: list[int], positive: bool) -> int:
        """The conjunction of two sides of which one always holds. If not `positive`, the sides come negated."""
        if positive:
            return self._gate(GateKind.BOTH, -1, sides, [1, 1])
        return self._join(sides, conjunction=False)

    def _at_each_position(self, body: Node, positive: bool) -> int:
        """An item that is repeated for each position, even if the body reads none."""
        number = self._truth(body, positive)
        if self.items[number].repeat == EACH_POSITION:
            return number
        return self._new(self._as_gate(number, EACH_POSITION))

    def _count(self, node: ir.Count | ir.GivenCount, positive: bool) -> int:
        sides = []
        if node.least is not None and node.least != -inf:
            sides.append(self._side(node, node.least, rising=positive, strict=not positive))
        if node.most is not None and node.most != inf:
            sides.append(self._side(node, node.most, rising=not positive, strict=not positive))
        if not sides:
            return self._truth(ir.TRUE, positive)
        if len(sides) == 1:
            return sides[0]
        if isinstance(node, ir.GivenCount):  # its bounds may cross, and then both sides can fail
            return self._join(sides, conjunction=positive)
        return self._both(sides, positive)

    def _side(self, node: ir.Count | ir.GivenCount, bound: float | Node, rising: bool, strict: bool) -> int:
        """The gate for sum >= bound if `rising`, and else for sum <= bound. `strict` leaves equality out."""
        operands = []
        weights = [float(weight) for weight in node.weights]
        fixed = 0.0
        per_position = 0.0
        for operand, weight in zip(node.operands, weights, strict=True):
            if isinstance(operand, ir.Total):
                operands.append(self._at_each_position(operand.operand, rising))
                per_position += weight
            else:
                operands.append(self._truth(operand, rising))
                fixed += weight
        if per_position and node.uses & STEP:
            raise RuleError("The solvers cannot serve a count that mixes a sum over the sequence with one position.")
        # The gate's sum is sum - bound + 1, or bound - sum + 1, where -sum is the negated operands less all weights.
        bias = 0.0 if strict else 1.0
        if isinstance(bound, int | float):
            bias += -bound if rising else bound
        else:
            limit = InputItem(self._repeat_of(bound), bound, not rising, -1, Span(fixed + 1, per_position))
            operands.append(self._new(limit))
            weights.append(1)
            if rising:
                bias -= 1  # the input is 1 - bound
        span = Span(bias) if rising else Span(bias - fixed, -per_position)
        return self._new(GateItem(self._repeat_of(node), GateKind.SUM, span, operands, weights))
