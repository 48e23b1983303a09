"""A grounding that a missing value leaves undecided holds.

A missing given is passed on as 0, beside a flag that says so. Each truth that reads it then has a lower and an upper
bound, as in Kleene's logic and in SQL, and both are ordinary formulas of the givens and their flags. A rule is grounded
as its upper bound, so no back end has to know of missing values.
"""

from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

from logicnet.language import ir
from logicnet.language.derived import missing_of
from logicnet.language.ir import FALSE, GIVEN, OUTPUTS, Const, Node, Place, walk
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore

# These rise with each operand.
_RISING = ir.And | ir.Or | ir.Mean | ir.OverSequence | ir.Min | ir.Max | ir.TruthValue | ir.Probability | ir.CountLimit


class Bounds(NamedTuple):
    """The least and the most that a node may come to. For a number they mean nothing where `unknown` holds."""

    low: Node
    high: Node
    unknown: Node = FALSE


class MissingValues:
    """Knows which slots may be missing, and bounds the nodes that read them."""

    def __init__(self, layout: Layout, nodes: NodeStore) -> None:
        self.nodes = nodes
        self.flags: dict[int, list[int]] = {}  # for each such slot, the slots of the flags that say so
        self._bounds: dict[Node, Bounds] = {}
        for declaration in layout.of_kind("given"):
            if declaration.optional:
                first = layout.first[declaration.name]
                first_flag = layout.first[missing_of(declaration.name).name]
                self.flags.update({first + entry: [first_flag + entry] for entry in range(prod(declaration.shape))})

    def note_derived(self, slot: int, sources: Sequence[int]) -> None:
        """A derived given is missing wherever one of its sources is."""
        if flags := [flag for source in sources for flag in self.flags.get(source, ())]:
            self.flags[slot] = flags

    def is_missing(self, slot: int, place: Place | None) -> Node:
        """The crisp truth of `missing(...)`."""
        nodes = self.nodes
        flags = [nodes.make(ir.GivenValue, flag, place) for flag in self.flags.get(slot, ())]
        return nodes.disjoin(nodes.compare("<", FALSE, flag) for flag in flags)

    def bounds(self, root: Node) -> Bounds:
        """Where nothing is missing, both come to what `root` does."""
        if not self.flags or not root.uses & GIVEN:
            return Bounds(root, root)
        for node in walk([root]):
            if node not in self._bounds:
                self._bounds[node] = self._of(node, [self._bounds[arg] for arg in node.args])
        # Each "<->" reads both bounds of its operands, so nested ones double what a back end has to walk.
        self.nodes.spend(max(_written_size(self._bounds[root].high) - 4 * _written_size(root), 0))
        return self._bounds[root]

    def _of(self, node: Node, args: list[Bounds]) -> Bounds:
        nodes = self.nodes
        if isinstance(node, ir.GivenValue):
            return Bounds(node, node, self.is_missing(node.slot, node.place))
        unknown = self._anywhere(node, [arg.unknown for arg in args])
        low: Node = node
        high: Node = node
        if any(arg.low is not arg.high for arg in args):
            ends = self._ends(node, args)
            if ends is None:
                unknown = self._undecided(node)
            else:
                low, high = ends
        if not isinstance(node, ir.Truth):
            return Bounds(low, high, unknown)
        return Bounds(nodes.conjoin([low, nodes.negate(unknown)]), nodes.disjoin([high, unknown]))

    def _ends(self, node: Node, args: list[Bounds]) -> tuple[Node, Node] | None:
        """The bounds of a node from those of its operands; None if it need not be least or most at their ends."""
        lows = [arg.low for arg in args]
        highs = [arg.high for arg in args]
        low = self._least(node, lows, highs)
        high = self._least(node, highs, lows)
        return None if low is None or high is None else (low, high)

    def _least(self, node: Node, lows: list[Node], highs: list[Node]) -> Node | None:
        """The lower bound. With `lows` and `highs` swapped, it is the upper one."""
        nodes = self.nodes
        if isinstance(node, _RISING):
            return nodes.rebuilt(node, lows)
        match node:
            case ir.Not():
                return nodes.negate(highs[0])
            case ir.Implies():
                return nodes.implies(highs[0], lows[1])
            case ir.Iff():
                return nodes.conjoin([nodes.implies(highs[0], lows[1]), nodes.implies(highs[1], lows[0])])
            case ir.Compare(order="="):
                return nodes.conjoin([nodes.compare("<=", highs[0], lows[1]), nodes.compare("<=", highs[1], lows[0])])
            case ir.Compare():
                return nodes.compare(node.order, highs[0], lows[1])
            case ir.Count():
                sides = []
                if node.least > -inf:
                    sides.append(nodes.count(zip(node.weights, lows, strict=True), least=node.least))
                if node.most < inf:
                    sides.append(nodes.count(zip(node.weights, highs, strict=True), most=node.most))
                return nodes.conjoin(sides)
            case ir.GivenCount():
                size = len(node.operands)
                sides = []
                if node.least is not None:
                    sides.append(nodes.make(ir.GivenCount, tuple(lows[:size]), node.weights, highs[size], None))
                if node.most is not None:
                    sides.append(nodes.make(ir.GivenCount, tuple(highs[:size]), node.weights, None, lows[-1]))
                return nodes.conjoin(sides)
            case ir.Sum():
                terms = zip(lows, highs, node.signs, strict=True)
                return nodes.add([low if sign > 0 else high for low, high, sign in terms], node.signs)
            case (
                ir.Product(left=Const() as factor)
                | ir.Product(right=Const() as factor)
                | ir.Quotient(right=Const() as factor)
            ):
                return nodes.rebuilt(node, lows if factor.value > 0 else highs)
        return None

    def _undecided(self, node: Node) -> Node:
        """Whether a missing value may change some operand of `node`."""
        reasons = []
        for arg in node.args:
            low, high, unknown = self._bounds[arg]
            reasons.append(unknown)
            if low is high:
                continue
            if arg.uses & OUTPUTS:  # which no comparison of givens may read
                reasons.append(self._undecided(arg))
            else:
                reasons.append(self.nodes.compare("<", low, high))
        return self._anywhere(node, reasons)

    def _anywhere(self, node: Node, reasons: list[Node]) -> Node:
        """Whether one of the reasons holds, at some position if `node` runs over the sequence."""
        found = self.nodes.disjoin(dict.fromkeys(reasons))
        if isinstance(node, ir.OverSequence) and found is not FALSE:
            return self.nodes.make(ir.Sometime, found)
        return found


def _written_size(root: Node) -> int:
    """How many nodes a formula has if none is shared."""
    sizes: dict[Node, int] = {}
    for node in walk([root]):
        sizes[node] = 1 + sum(sizes[arg] for arg in node.args)
    return sizes[root]
