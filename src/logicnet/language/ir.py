"""Ground rules: formulas with their quantifiers spelled out and their names resolved.

There is one class for each kind of node, and `Node` is their union. An interpreter matches on the class and ends in
`assert_never`, so the type check fails for one that lacks a case. Build nodes with `node_store.NodeStore`, which
shares equal ones: identity is equality, and a node is never changed.

A truth lies in [0, 1], and is *crisp* if it can only be 0 or 1. A truth serves as a number too. A number may have *no
value*, because it is off the end of its sequence or divides by zero; a comparison of such a number is false.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple, final

from logicnet.language.structures import EdgeList, Relation, ValueAutomaton
from logicnet.language.value_set import ValueSet

Exact = int | Fraction
Order = Literal["<", "<=", "="]  # the other three comparisons are written with these
Inequality = Literal["<", "<=", ">", ">="]

# The bits of `uses`, which say what a node or any node under it depends on.
DISCRETE = 1  # a label or a class
CONTINUOUS = 2  # a number output, a probability, or something else that only tensors can compare
GIVEN = 4  # a given, or the index of a position
STEP = 8  # the current position of the sequence
FRACTION = 16  # a mean that is not inside a comparison
WHOLE = 32  # the whole sequence, or a fixed position in it
OUTPUTS = DISCRETE | CONTINUOUS


class Place(NamedTuple):
    """Where an output or a given is read. None in its stead means the row.

    "step" is `offset` positions from the current one, "at" is the fixed position `offset`, "last" is `offset` (0 or
    less) positions from the last one, and "end" is the first (0) or second (1) end of a link.
    """

    kind: Literal["step", "at", "last", "end"]
    offset: int


HERE = Place("step", 0)
_PLACE_USES = {"step": STEP, "at": WHOLE, "last": WHOLE, "end": 0}


def may_be_absent(place: Place | None) -> bool:
    """Whether the place may lie off the end of its sequence."""
    return place is not None and place.kind != "end" and place != HERE


class _Node:
    """`args` has every node directly under this one."""

    __slots__ = ("args", "uses")
    args: tuple["Node", ...]
    uses: int
    OWN_USES = 0

    def __init__(self, args: tuple["Node", ...] = ()) -> None:
        uses = self.OWN_USES
        for arg in args:
            uses |= arg.uses
        self.args = args
        self.uses = uses

    def details(self) -> tuple[object, ...]:
        """What tells this node from others of its class with the same `args`. Its text is the same in every run."""
        return ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, (*self.details(), *self.args)))})"


class _Placed(_Node):
    __slots__ = ("place",)

    def __init__(self, place: Place | None) -> None:
        self.args = ()
        self.place = place
        self.uses = self.OWN_USES
        if place is not None:
            self.uses |= _PLACE_USES[place.kind]


class _OfOutput(_Placed):
    """`output` indexes `Layout.outputs`."""

    __slots__ = ("output",)

    def __init__(self, output: int, place: Place | None) -> None:
        _Placed.__init__(self, place)
        self.output = output

    def details(self) -> tuple[object, ...]:
        return self.output, self.place


class _Unary(_Node):
    __slots__ = ("operand",)

    def __init__(self, operand: "Node") -> None:
        _Node.__init__(self, (operand,))
        self.operand = operand


class _Binary(_Node):
    __slots__ = ("left", "right")

    def __init__(self, left: "Node", right: "Node") -> None:
        _Node.__init__(self, (left, right))
        self.left = left
        self.right = right


class _OverSequence(_Unary):
    __slots__ = ()

    def __init__(self, operand: "Node") -> None:
        _Unary.__init__(self, operand)
        self.uses = (self.uses & ~STEP) | WHOLE


@final
class Const(_Node):
    """An exact number, which is a truth too if it lies in [0, 1]."""

    __slots__ = ("value",)

    def __init__(self, value: Exact) -> None:
        _Node.__init__(self)
        self.value = value

    def details(self) -> tuple[object, ...]:
        return (self.value,)


# Truths. The connectives are Łukasiewicz's, which are Boolean on crisp operands.


@final
class Atom(_OfOutput):
    """Whether a label or class takes one of `values`. It is false off the end of its sequence."""

    __slots__ = ("values",)
    OWN_USES = DISCRETE

    def __init__(self, output: int, values: ValueSet, place: Place | None) -> None:
        _Placed.__init__(self, place)
        self.output = output
        self.values = values

    def details(self) -> tuple[object, ...]:
        return self.output, self.values.ranges, self.place


@final
class GivenTruth(_Node):
    """A given that is read as a truth. It is false off the end of its sequence."""

    __slots__ = ("given",)

    def __init__(self, given: "GivenValue") -> None:
        _Node.__init__(self, (given,))
        self.given = given


@final
class Not(_Unary):
    """1 - operand."""

    __slots__ = ()


@final
class And(_Node):
    """1 - the sum of what the operands lack, and at least 0."""

    __slots__ = ()


@final
class Or(_Node):
    """The sum of the operands, and at most 1."""

    __slots__ = ()


@final
class Implies(_Binary):
    """1 - left + right, and at most 1."""

    __slots__ = ()


@final
class Iff(_Binary):
    """1 - |left - right|."""

    __slots__ = ()


@final
class Mean(_Node):
    """The mean of the operands."""

    __slots__ = ()
    OWN_USES = FRACTION


@final
class Count(_Node):
    """least <= the weighted sum of the operands <= most. The truth falls from 1 to 0 within one unit of a bound.

    Weights are positive, and a missing bound is infinite. An operand is a truth or the `Total` of a truth. Weights
    and bounds are whole numbers in every node that the grounder makes.
    """

    __slots__ = ("weights", "least", "most")

    def __init__(self, args: tuple["Node", ...], weights: tuple[float, ...], least: float, most: float) -> None:
        _Node.__init__(self, args)
        self.weights = weights
        self.least = least
        self.most = most

    @property
    def operands(self) -> tuple["Node", ...]:
        return self.args

    def details(self) -> tuple[object, ...]:
        return self.weights, self.least, self.most


@final
class GivenCount(_Node):
    """A `Count` whose bounds depend on the givens: a linear comparison of labels and classes with givens.

    The operands are crisp truths or their `Total`s, with positive whole weights. `least` and `most` read no output,
    always have a whole value, and are None where there is no such bound. `args` holds the operands and then the
    bounds. `NodeStore.came_to` gives the truth for one value of the sum.
    """

    __slots__ = ("operands", "weights", "least", "most")

    def __init__(
        self, operands: tuple["Node", ...], weights: tuple[int, ...], least: "Node | None", most: "Node | None"
    ) -> None:
        _Node.__init__(self, (*operands, *(bound for bound in (least, most) if bound is not None)))
        self.operands = operands
        self.weights = weights
        self.least = least
        self.most = most

    def details(self) -> tuple[object, ...]:
        return self.weights, self.least is not None, self.most is not None


@final
class Compare(_Binary):
    """`left order right`, crisp. Unless it uses CONTINUOUS, neither side reads an output."""

    __slots__ = ("order",)

    def __init__(self, order: Order, left: "Node", right: "Node") -> None:
        _Binary.__init__(self, left, right)
        self.order = order
        self.uses &= ~FRACTION

    def details(self) -> tuple[object, ...]:
        return (self.order,)


@final
class Near(_Node):
    """`gap order 0`, within a tolerance. `evaluation.comparisons` puts it in place of a CONTINUOUS `Compare`.

    `size` is how far the gap moves when each output is off by its own size. `bare` says that one output stands
    against something fixed.
    """

    __slots__ = ("order", "bare", "gap", "size")

    def __init__(self, order: Order, bare: bool, gap: "Node", size: "Node") -> None:
        _Node.__init__(self, (gap, size))
        self.uses &= ~FRACTION
        self.order = order
        self.bare = bare
        self.gap = gap
        self.size = size

    def details(self) -> tuple[object, ...]:
        return self.order, self.bare


@final
class Always(_OverSequence):
    """The `And` of the operand over every position of the sequence."""

    __slots__ = ()


@final
class Sometime(_OverSequence):
    """The `Or` of the operand over every position of the sequence."""

    __slots__ = ()


@final
class Average(_OverSequence):
    """The mean of the operand over every position of the sequence, and 1 if there is none."""

    __slots__ = ()
    OWN_USES = FRACTION


@final
class Shifted(_Unary):
    """A truth about the givens, as it is `offset` positions later. Only the compiler makes these."""

    __slots__ = ("offset",)

    def __init__(self, operand: "Node", offset: int) -> None:
        _Unary.__init__(self, operand)
        self.offset = offset

    def details(self) -> tuple[object, ...]:
        return (self.offset,)


# Global constraints. They are crisp, and so are their operands, which read no number output or probability.


@final
class InTable(_Node):
    """Whether all the options that some row of the `relation` takes are true.

    `args` has the *options* of each column in turn: truths such as `make = fiat`, of which at most one holds.
    """

    __slots__ = ("relation",)

    def __init__(self, args: tuple["Node", ...], relation: Relation) -> None:
        _Node.__init__(self, args)
        self.relation = relation

    @property
    def columns(self) -> list[Sequence["Node"]]:
        """The options of each column."""
        return self.relation.by_column(self.args)

    def details(self) -> tuple[object, ...]:
        return (self.relation,)


@final
class Path(_Node):
    """Whether the true `edges` are one simple path between the two vertices whose `marks` are true.

    It also holds if no edge and no mark is true, which is the path from a vertex to itself.
    """

    __slots__ = ("graph",)

    def __init__(self, args: tuple["Node", ...], graph: EdgeList) -> None:
        _Node.__init__(self, args)
        self.graph = graph

    @property
    def edges(self) -> tuple["Node", ...]:
        return self.args[: len(self.graph.pairs)]

    @property
    def marks(self) -> tuple["Node", ...]:
        return self.args[len(self.graph.pairs) :]

    def details(self) -> tuple[object, ...]:
        return (self.graph,)


@final
class Matches(_Node):
    """Whether the `automaton` accepts the whole sequence of one output.

    `args` has, for each of its symbols, the truth that the output takes it at the current position.
    """

    __slots__ = ("automaton",)

    def __init__(self, args: tuple["Node", ...], automaton: ValueAutomaton) -> None:
        _Node.__init__(self, args)
        self.uses = (self.uses & ~STEP) | WHOLE
        self.automaton = automaton

    def details(self) -> tuple[object, ...]:
        return (self.automaton,)


# Numbers.


@final
class GivenValue(_Placed):
    """A given as a number. `slot` indexes `Layout.givens`."""

    __slots__ = ("slot",)
    OWN_USES = GIVEN

    def __init__(self, slot: int, place: Place | None) -> None:
        _Placed.__init__(self, place)
        self.slot = slot

    def details(self) -> tuple[object, ...]:
        return self.slot, self.place


@final
class NumberOutput(_OfOutput):
    """The value of a `number` output."""

    __slots__ = ()
    OWN_USES = CONTINUOUS


@final
class ClassValue(_OfOutput):
    """The value of a class of whole numbers. The grounder rewrites these as atoms, so no grounding holds one."""

    __slots__ = ()
    OWN_USES = DISCRETE


@final
class StepIndex(_Node):
    """The index of the current position."""

    __slots__ = ()
    OWN_USES = GIVEN | STEP


@final
class Total(_OverSequence):
    """The sum of the operand over the positions at which it has a value."""

    __slots__ = ()


@final
class Probability(_Unary):
    """The probability of a formula about labels and classes. After `evaluation.comparisons`, of one `Atom`."""

    __slots__ = ()
    OWN_USES = CONTINUOUS


@final
class TruthValue(_Unary):
    """A truth about labels and classes as a number, in a comparison that is made on tensors."""

    __slots__ = ()
    OWN_USES = CONTINUOUS


@final
class CountLimit(_Unary):
    """A bound of a `GivenCount`: the last whole k, going up or down, with `unit * k + offset (mark) operand`.

    That is the greatest k for "<" and "<=", and the least for ">" and ">=". `unit` is positive. The result is cut to
    [-1, NO_LIMIT], and where the operand has no value it is the end that no sum can meet.
    """

    __slots__ = ("mark", "unit", "offset")

    def __init__(self, operand: "Node", mark: Inequality, unit: Exact, offset: Exact) -> None:
        _Unary.__init__(self, operand)
        self.uses &= ~FRACTION
        self.mark = mark
        self.unit = unit
        self.offset = offset

    def details(self) -> tuple[object, ...]:
        return self.mark, self.unit, self.offset


@final
class Sum(_Node):
    """The sum of the operands, each with its sign, 1 or -1."""

    __slots__ = ("signs",)

    def __init__(self, args: tuple["Node", ...], signs: tuple[int, ...]) -> None:
        _Node.__init__(self, args)
        self.signs = signs

    def details(self) -> tuple[object, ...]:
        return (self.signs,)


@final
class Product(_Binary):
    """left * right."""

    __slots__ = ()


@final
class Quotient(_Binary):
    """left / right, which has no value where right is zero."""

    __slots__ = ()


@final
class Modulo(_Binary):
    """left % right, which has the sign of right, and no value where that is zero."""

    __slots__ = ()


@final
class Abs(_Unary):
    """The operand without its sign."""

    __slots__ = ()


@final
class Min(_Node):
    """The least operand."""

    __slots__ = ()


@final
class Max(_Node):
    """The greatest operand."""

    __slots__ = ()


@final
class Norm(_Node):
    """The Euclidean norm of the operands."""

    __slots__ = ()


Connective = Not | And | Or | Implies | Iff | Mean | Count | GivenCount
Global = InTable | Path | Matches
Truth = Atom | GivenTruth | Connective | Global | Compare | Near | Always | Sometime | Average | Shifted
Operation = Sum | Product | Quotient | Modulo | Abs | Min | Max | Norm
Number = GivenValue | NumberOutput | ClassValue | StepIndex | Total | Probability | TruthValue | CountLimit | Operation
Node = Const | Truth | Number
OverSequence = Always | Sometime | Average | Total

TRUE = Const(1)
FALSE = Const(0)
NO_LIMIT = 10**15  # more than any sum of weights, and still exact in float64


@dataclass(frozen=True)
class Grounding:
    """One instance of a rule.

    Attributes:
        rule: The rule's index.
        node: Its formula.
        every_step: Whether it applies at each position of the sequence, and not once a row.
        link: The link to each of whose pairs it applies, if any.
        crisp_givens: The slots of givens that it reads as truths and needs to be 0 or 1, although its rule is soft.
    """

    rule: int
    node: Node
    every_step: bool = False
    link: str | None = None
    crisp_givens: frozenset[int] = frozenset()

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        """The labels, classes and numbers that it reads, as sorted indices into `Layout.outputs`."""
        return tuple(sorted({node.output for node in walk([self.node]) if isinstance(node, _OfOutput)}))

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        """Those of `outputs` that are numbers."""
        if not self.node.uses & CONTINUOUS:
            return ()
        return tuple(sorted({node.output for node in walk([self.node]) if isinstance(node, NumberOutput)}))

    @cached_property
    def givens(self) -> tuple[int, ...]:
        """The givens that it reads, as sorted indices into `Layout.givens`."""
        if not self.node.uses & GIVEN:
            return ()
        return tuple(sorted({node.slot for node in walk([self.node]) if isinstance(node, GivenValue)}))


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
