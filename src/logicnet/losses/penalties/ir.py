"""What the fuzzy and DL2 readers turn rules into: affine forms of terms, where a term is a function of forms.

Negation, sums, means and constant factors all vanish into the forms, so a whole set of clauses becomes one sparse
matrix product and one `relu`. `operators.py` says what each term computes.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from logicnet.evaluation.comparisons import columns_of_atom
from logicnet.language.ir import Node, Place
from logicnet.language.layout import Layout

# The tables that a computation starts from. CHANCES holds each column's value, and then perhaps one minus it.
CHANCES, LOGITS, KNOWN, DEFINED = range(4)
# What a term moves with.
LABELS, NUMBERS = 1, 2
FEW_VALUES = 64


class Term:
    """`Forms` shares equal terms, so identity is equality. A "source" is row `data[1]` of table `data[0]`."""

    __slots__ = ("op", "args", "data", "depth", "moves")

    def __init__(self, op: str, args: tuple["Form", ...], data: Any, moves: int = 0) -> None:
        self.op, self.args, self.data, self.moves = op, args, data, moves
        self.depth = int(op != "source")
        for form in args:
            for term in form.terms:
                self.depth, self.moves = max(self.depth, term.depth + 1), self.moves | term.moves


class Form:
    """bias + the sum of coefficient x term. Never changed once built."""

    __slots__ = ("terms", "bias")

    def __init__(self, terms: dict[Term, float] | None = None, bias: float = 0.0) -> None:
        self.terms, self.bias = terms or {}, bias

    def __add__(self, other: "Form | float") -> "Form":
        return total([self, other]) if isinstance(other, Form) else Form(self.terms, self.bias + other)

    def __mul__(self, factor: float) -> "Form":
        return Form({term: c * factor for term, c in self.terms.items() if factor}, self.bias * factor)

    def __neg__(self) -> "Form":
        return self * -1

    def __sub__(self, other: "Form | float") -> "Form":
        return self + -other

    def __rsub__(self, other: float) -> "Form":
        return -self + other

    def moves(self, kinds: int) -> bool:
        return any(term.moves & kinds for term in self.terms)


ZERO, ONE = Form(), Form(bias=1.0)


def total(forms: Iterable[Form]) -> Form:
    terms: dict[Term, float] = {}
    bias = 0.0
    for form in forms:
        bias += form.bias
        for term, coefficient in form.terms.items():
            terms[term] = terms.get(term, 0.0) + coefficient
    return Form({term: coefficient for term, coefficient in terms.items() if coefficient}, bias)


class Forms:
    """Builds shared terms for one layout. `known` numbers the ground nodes that depend on givens alone."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.numbers = {output.column for output in layout.outputs if output.kind == "number"}
        self.known: dict[Node, int] = {}
        self._shared: dict[Hashable, Form] = {}

    def make(self, op: str, args: Sequence[Form], data: Any = None, moves: int = 0) -> Form:
        key = op, data, *((frozenset(form.terms.items()), form.bias) for form in args)
        if key not in self._shared:
            self._shared[key] = Form({Term(op, tuple(args), data, moves): 1.0})
        return self._shared[key]

    def column(self, index: int, table: int = CHANCES) -> Form:
        return self.make("source", (), (table, index), LABELS)

    def moved(self, form: Form, place: Place, fill: float = 0.0) -> Form:
        return form if place is None else self.make("moved", [form], (place, fill))

    def inside(self, place: Place) -> Form:
        """1 where the place is on its sequence."""
        return ONE if place is None or place[0] == "end" or place == ("step", 0) else self.moved(ONE, place)

    def number(self, node: Node) -> Form:
        (column,) = columns_of_atom(self.layout, node)
        return self.moved(self.make("source", (), (CHANCES, column), NUMBERS), node.data[-1])

    def chance(self, atom: Node) -> Form:
        return self.moved(total(map(self.column, columns_of_atom(self.layout, atom))), atom.data[-1])

    def chance_against(self, atom: Node) -> Form:
        """1 - `chance`, with no subtraction, so that it is accurate when it is tiny."""
        output, inside = self.layout.outputs[atom.data[0]], columns_of_atom(self.layout, atom)
        if output.width > FEW_VALUES:
            return 1 - self.chance(atom)
        others = sorted(set(range(output.column, output.column + output.width)).difference(inside))
        others = [self.layout.width + output.column] if output.kind == "label" else others
        return self.moved(total(map(self.column, others)), atom.data[-1], 1.0)

    def lead(self, atom: Node) -> Form:
        """By how much the logits favour an atom: positive where the network decides for it."""
        output, inside = self.layout.outputs[atom.data[0]], columns_of_atom(self.layout, atom)
        sides = inside, sorted(set(range(output.column, output.column + output.width)).difference(inside))
        best = [-self.least([-self.column(c, LOGITS) for c in side]) for side in sides if side]
        lead = best[0] if output.kind == "label" else best[0] - best[1] if sides[1] else ONE
        return self.moved(lead, atom.data[-1], -1.0)

    def fact(self, node: Node, table: int = KNOWN) -> Form:
        """A node that no output moves. KNOWN holds its value, or 0 where it has none, and DEFINED says which."""
        if node.op == "const":
            return Form(bias=node.data) if table == KNOWN else ONE
        return self.make("source", (), (table, self.known.setdefault(node, len(self.known))))

    def relu(self, form: Form) -> Form:
        return self.make("relu", [form]) if form.terms else Form(bias=max(form.bias, 0.0))

    def cap(self, form: Form) -> Form:
        """min(form, 1)."""
        return self.make("cap", [form]) if form.terms else Form(bias=min(form.bias, 1.0))

    def least(self, forms: Sequence[Form]) -> Form:
        return forms[0] if len(forms) == 1 else self.make("min", forms)

    def product(self, forms: Sequence[Form], op: str = "product") -> Form:
        factor = 1.0
        for form in forms:
            factor *= 1.0 if form.terms else form.bias
        forms = [form for form in forms if form.terms]
        return (self.make(op, forms) if len(forms) > 1 else forms[0] if forms else ONE) * factor

    def over_time(self, op: str, form: Form, empty: float = 0.0) -> Form:
        """The "total", "mean", "min", "product", "joint" or "either" of a form over a sequence's positions."""
        return self.make("over_time", [form], (op, empty))
