"""What the fuzzy and DL2 readers turn rules into: affine forms of terms, where a term is a function of forms.

Negation, sums, means and constant factors all vanish into the forms, so a whole set of clauses becomes one sparse
matrix product and one `relu`. `operators.py` says what each term computes.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from logicnet.evaluation.comparisons import columns_of_atom
from logicnet.language import ir
from logicnet.language.ir import Node, Place, may_be_absent
from logicnet.language.layout import Layout

# The tables that a computation starts from. CHANCES holds each column's value, and then perhaps one minus it.
CHANCES, LOGITS, KNOWN, DEFINED = range(4)
# What a term moves with.
LABELS = 1
NUMBERS = 2
FEW_VALUES = 64  # of a class whose other values are added up, where subtracting from one would lose a tiny chance


class Term:
    """`op` applied to `args`, with the settings `data`. `Forms` shares equal terms, so identity is equality.

    A "source" is row `data[1]` of table `data[0]`. `moves` says which kinds of output the term depends on.
    """

    __slots__ = ("op", "args", "data", "depth", "moves")

    def __init__(self, op: str, args: tuple["Form", ...], data: Any, moves: int = 0) -> None:
        self.op = op
        self.args = args
        self.data = data
        self.moves = moves
        self.depth = 0 if op == "source" else 1
        for form in args:
            for term in form.terms:
                self.depth = max(self.depth, term.depth + 1)
                self.moves |= term.moves


class Form:
    """bias + the sum of coefficient x term. Never changed once built."""

    __slots__ = ("terms", "bias")

    def __init__(self, terms: dict[Term, float] | None = None, bias: float = 0.0) -> None:
        self.terms = terms or {}
        self.bias = bias

    def __add__(self, other: "Form | float") -> "Form":
        if isinstance(other, Form):
            return total([self, other])
        return Form(self.terms, self.bias + other)

    def __mul__(self, factor: float) -> "Form":
        if not factor:
            return Form()
        return Form({term: coefficient * factor for term, coefficient in self.terms.items()}, self.bias * factor)

    def __neg__(self) -> "Form":
        return self * -1

    def __sub__(self, other: "Form | float") -> "Form":
        return self + -other

    def __rsub__(self, other: float) -> "Form":
        return -self + other

    def moves(self, kinds: int) -> bool:
        """Whether it depends on outputs of these kinds: LABELS, NUMBERS or both."""
        return any(term.moves & kinds for term in self.terms)


ZERO = Form()
ONE = Form(bias=1.0)


def total(forms: Iterable[Form]) -> Form:
    """The sum of some forms."""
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

    def make(self, op: str, args: Sequence[Form], data: Hashable = None, moves: int = 0) -> Form:
        key = op, data, *((frozenset(form.terms.items()), form.bias) for form in args)
        if key not in self._shared:
            self._shared[key] = Form({Term(op, tuple(args), data, moves): 1.0})
        return self._shared[key]

    def column(self, index: int, table: int = CHANCES) -> Form:
        return self.make("source", (), (table, index), LABELS)

    def moved(self, form: Form, place: Place | None, fill: float = 0.0) -> Form:
        """`form` as it is at `place`, and `fill` off the end of the sequence."""
        if place is None or (place.kind == "end" and not form.terms):
            return form
        return self.make("moved", [form], (place, fill))

    def inside(self, place: Place | None) -> Form:
        """1 where the place is on its sequence."""
        if not may_be_absent(place):
            return ONE
        return self.moved(ONE, place)

    def number(self, node: ir.NumberOutput) -> Form:
        column = self.layout.outputs[node.output].column
        return self.moved(self.make("source", (), (CHANCES, column), NUMBERS), node.place)

    def chance(self, atom: ir.Atom) -> Form:
        return self.moved(total(map(self.column, columns_of_atom(self.layout, atom))), atom.place)

    def chance_against(self, atom: ir.Atom) -> Form:
        """1 - `chance`, with no subtraction, so that it is accurate when it is tiny."""
        output = self.layout.outputs[atom.output]
        if output.width > FEW_VALUES:
            return 1 - self.chance(atom)
        if output.kind == "label":
            return self.moved(self.column(self.layout.width + output.column), atom.place, 1.0)
        return self.moved(total(map(self.column, self._other_columns(atom))), atom.place, 1.0)

    def lead(self, atom: ir.Atom) -> Form:
        """By how much the logits favour an atom: positive where the network decides for it."""
        # A link's terms have a row for each pair, so there the logits move first: like terms are computed together.
        linked = atom.place is not None and atom.place.kind == "end"
        first, then = (atom.place, None) if linked else (None, atom.place)
        lead = self._largest_logit(columns_of_atom(self.layout, atom), first)
        if self.layout.outputs[atom.output].kind == "class":
            others = self._other_columns(atom)
            lead = lead - self._largest_logit(others, first) if others else ONE
        return self.moved(lead, then, -1.0)

    def _other_columns(self, atom: ir.Atom) -> list[int]:
        """The columns of the values of a class that an atom leaves out."""
        output = self.layout.outputs[atom.output]
        return [output.column + value for value in atom.values.complement(output.size)]

    def _largest_logit(self, columns: list[int], place: Place | None) -> Form:
        return self.greatest([self.moved(self.column(column, LOGITS), place) for column in columns])

    def fact(self, node: Node, table: int = KNOWN) -> Form:
        """A node that no output moves. KNOWN holds its value, or 0 where it has none, and DEFINED says which."""
        if isinstance(node, ir.Const):
            return Form(bias=float(node.value)) if table == KNOWN else ONE
        return self.make("source", (), (table, self.known.setdefault(node, len(self.known))))

    def relu(self, form: Form) -> Form:
        if not form.terms:
            return Form(bias=max(form.bias, 0.0))
        return self.make("relu", [form])

    def excess(self, gap: Form) -> Form:
        """A gap between probabilities, or zero within the tolerance: a sigmoid never quite reaches 0 or 1."""
        if not gap.terms:
            return self.relu(gap)
        return self.make("excess", [gap])

    def cap(self, form: Form) -> Form:
        """min(form, 1)."""
        if not form.terms:
            return Form(bias=min(form.bias, 1.0))
        return self.make("cap", [form])

    def least(self, forms: Sequence[Form]) -> Form:
        if len(forms) == 1:
            return forms[0]
        return self.make("min", forms)

    def greatest(self, forms: Sequence[Form]) -> Form:
        return -self.least([-form for form in forms])

    def product(self, forms: Sequence[Form], op: str = "product") -> Form:
        """The "product" or the "joint" product, with the constant factors taken out."""
        factor = 1.0
        moving = []
        for form in forms:
            if form.terms:
                moving.append(form)
            else:
                factor *= form.bias
        if not moving:
            return ONE * factor
        if len(moving) == 1:
            return moving[0] * factor
        return self.make(op, moving) * factor

    def over_time(self, op: str, form: Form, empty: float = 0.0) -> Form:
        """The "total", "mean", "min", "product", "joint" or "either" of a form over a sequence's positions.

        `empty` is the result for a sequence with no position.
        """
        return self.make("over_time", [form], (op, empty))
