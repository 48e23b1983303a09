"""Ground formulas as linear constraints on one row's outputs, joined by "and" and "or"."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import assert_never

from logicnet.errors import RuleError
from logicnet.language import ir
from logicnet.language.ir import CONTINUOUS, FRACTION, Grounding, Node, Place
from logicnet.language.layout import Layout
from logicnet.losses.penalties.fuzzy import Fuzzy
from logicnet.losses.penalties.ir import LABELS, NUMBERS, ONE, ZERO, Form, Forms, Term, total
from logicnet.losses.penalties.logic import Logic

KINKS = ("relu", "abs", "min")  # the terms that are the larger or the smaller of linear pieces
MAX_PIECES = 20_000  # constraints that the abs, min, max and counts of one grounding may unfold into
MAX_NESTED_KINKS = 100
ROUNDING = 1e-7  # by which means of whole truths may fall short of one


class NotLinear(RuleError):
    """Why a grounding cannot be projected onto. The caller adds the rule."""


@dataclass(frozen=True, eq=False)
class LinearRow:
    """The sum of slope x variable <= limit, or < if `strict`. Slopes and limits are forms that no variable moves.

    `equal` marks one half of an equality.
    """

    slopes: dict[int, Form]
    limit: Form
    strict: bool = False
    equal: bool = False


@dataclass(frozen=True)
class Region:
    """Where every row holds, and at least one region of each choice."""

    rows: list[LinearRow] = field(default_factory=list)
    choices: list[list["Region"]] = field(default_factory=list)


ANYWHERE = Region()
NOWHERE = Region([LinearRow({}, Form(bias=-1.0))])


def all_of(regions: Iterable[Region]) -> Region:
    """The intersection."""
    regions = list(regions)
    if any(region is NOWHERE for region in regions):
        return NOWHERE
    rows = dict.fromkeys(row for region in regions for row in region.rows)
    return Region(list(rows), [choice for region in regions for choice in region.choices])


def any_of(regions: Iterable[Region]) -> Region:
    """The union."""
    options: list[Region] = []
    for region in regions:
        if region == ANYWHERE:
            return ANYWHERE
        if not region.rows and len(region.choices) == 1:
            options += region.choices[0]
        elif region is not NOWHERE:
            options.append(region)
    if not options:
        return NOWHERE
    if len(options) == 1:
        return options[0]
    return Region([], [options])


class _Kink(Exception):
    """A form is not linear until this term is split into its pieces."""

    def __init__(self, term: Term) -> None:
        self.term = term


class Linear:
    """Reads groundings for sequences of one `length`, with variable `t * width + column` for each value.

    A formula about labels holds on probabilities where its Łukasiewicz truth is 1, so a clause is one inequality.
    Only outputs of the `moving` kinds are variables; the others are as fixed as givens.
    """

    def __init__(self, layout: Layout, length: int, moving: int = LABELS | NUMBERS) -> None:
        self.layout = layout
        self.length = length
        self.moving = moving
        self.forms = Forms(layout)
        self.fuzzy = Fuzzy(self.forms, Logic(), by_cases=False)  # what is projected has to pass `check`
        self._unrolled: dict[tuple[Term, int], Form] = {}
        self._pieces = 0.0

    def region(self, grounding: Grounding) -> Region:
        """Where a grounding from `lower_comparisons` holds. Raises `NotLinear` if that is no such region."""
        if grounding.link:
            raise NotLinear("links rows to one another, and project moves each row on its own")
        found = []
        for t in range(self.length if grounding.every_step else 1):
            self._pieces = 0
            found.append(self._holds(grounding.node, True, t))
        return all_of(found)

    def probabilities(self) -> Region:
        """What makes the columns of labels and classes probabilities."""
        if not self.moving & LABELS:
            return ANYWHERE
        discrete = [output for output in self.layout.outputs if output.kind != "number"]
        rows = []
        for t in range(self.length):
            for output in discrete:
                columns = [t * self.layout.width + output.column + i for i in range(output.width)]
                rows += [LinearRow({column: -ONE}, ZERO) for column in columns]
                rows.append(LinearRow(dict.fromkeys(columns, ONE), ONE, equal=output.kind == "class"))
                if output.kind == "class":
                    rows.append(LinearRow(dict.fromkeys(columns, -ONE), -ONE))
        return Region(rows)

    # Formulas.

    def _holds(self, node: Node, positive: bool, t: int) -> Region:
        """Where `node`, or its negation, is wholly true at position t."""
        assert not isinstance(node, ir.Number), "a number is never read as a truth"
        steps = range(self.length)
        match node:
            # What needs every operand, whatever they are.
            case ir.Not():
                return self._holds(node.operand, not positive, t)
            case ir.And() | ir.Or() if isinstance(node, ir.And) == positive:
                return all_of(self._holds(arg, positive, t) for arg in node.args)
            case ir.Mean():
                return all_of(self._holds(arg, positive, t) for arg in node.args)
            case ir.Always() | ir.Sometime() if isinstance(node, ir.Always) == positive:
                return all_of(self._holds(node.operand, positive, step) for step in steps)
            case ir.Implies() if not positive:
                return all_of([self._holds(node.left, True, t), self._holds(node.right, False, t)])
            case _ if not node.uses & CONTINUOUS:
                return self._true([(node, positive)], t)

            # What holds a comparison of numbers.
            case ir.Near():
                return self._compared(node, positive, t)
            case _ if node.uses & FRACTION:
                raise NotLinear("has a mean beside a comparison of numbers")
            case ir.And() | ir.Or():
                return self._some([(arg, positive) for arg in node.args], t)
            case ir.Implies():
                return self._some([(node.left, False), (node.right, True)], t)
            case ir.Iff():
                ways = [[(node.left, sign), (node.right, sign != positive)] for sign in (False, True)]
                return all_of(self._some(way, t) for way in ways)
            case ir.Always() | ir.Sometime():
                return any_of(self._holds(node.operand, positive, step) for step in steps)
            case ir.Count():
                return self._counted(node, positive, t)
            case (
                ir.Const() | ir.Atom() | ir.GivenTruth() | ir.GivenCount() | ir.Compare() | ir.Average() | ir.Shifted()
            ):
                raise AssertionError(f"{node} is answered above")
            case ir.InTable() | ir.Path() | ir.Matches():
                raise AssertionError(f"{node} reads no number")
            case _:
                assert_never(node)

    def _some(self, readings: list[tuple[Node, bool]], t: int) -> Region:
        """A disjunction. Its labels make one inequality, and each of its comparisons is a further option."""
        plain = [(node, positive) for node, positive in readings if not node.uses & CONTINUOUS]
        others = [self._holds(node, positive, t) for node, positive in readings if node.uses & CONTINUOUS]
        return any_of([self._true(plain, t), *others])

    def _true(self, readings: list[tuple[Node, bool]], t: int) -> Region:
        """The Łukasiewicz disjunction of formulas without numbers is 1."""
        gap = self._at(1 - total(self.fuzzy.truth(node, positive) for node, positive in readings), t)
        if not gap.moves(self.moving):
            gap -= ROUNDING
        return self._below(gap, strict=False)

    def _compared(self, node: ir.Near, positive: bool, t: int) -> Region:
        test = self.fuzzy.comparison(node, positive)
        gap = self._at(test.gap, t)
        defined = self._at(test.defined, t)
        if not defined.terms and not defined.bias:
            return NOWHERE if positive else ANYWHERE
        if test.mark == "=":
            region = self._equal_to_zero(gap)
        elif test.mark == "!=":
            region = any_of([self._below(gap, strict=True), self._below(-gap, strict=True)])
        else:
            region = self._below(gap, strict=test.mark == "<")
        if positive:
            return all_of([region, self._below(1 - defined, strict=False)])
        return any_of([self._below(defined, strict=False), region])

    def _equal_to_zero(self, gap: Form) -> Region:
        below = self._below(gap, strict=False)
        above = self._below(-gap, strict=False)
        if len(below.rows) == len(above.rows) == 1 and not below.choices and not above.choices:
            below = Region([LinearRow(below.rows[0].slopes, below.rows[0].limit, equal=True)])
        return all_of([below, above])

    def _counted(self, node: ir.Count, positive: bool, t: int) -> Region:
        items: list[tuple[Node, int, float]] = []  # a formula, its position and its weight
        for operand, weight in zip(node.args, node.weights, strict=True):
            if isinstance(operand, ir.Total):
                items += [(operand.operand, step, weight) for step in range(self.length)]
            else:
                items.append((operand, t, weight))
        whole = sum(weight for _, _, weight in items)

        def enough(need: float, sign: bool, first: int = 0, left: float = whole) -> Region:
            """Items from `first` on that weigh `need` hold, or with a false `sign` fail."""
            if need <= 0:
                return ANYWHERE
            options = []
            for index, (body, step, weight) in enumerate(items[first:], first):
                if left < need:
                    break
                self._spend(1 + need // 8)
                left -= weight
                this_one = self._holds(body, sign, step)
                options.append(all_of([this_one, enough(need - weight, sign, index + 1, left)]))
            return any_of(options)

        if positive:
            return all_of([enough(node.least, True), enough(whole - node.most, False)])
        return any_of([enough(whole - node.least + 1, False), enough(node.most + 1, True)])

    def _spend(self, pieces: float) -> None:
        self._pieces += pieces
        if self._pieces > MAX_PIECES:
            raise NotLinear(f"unfolds into more than {MAX_PIECES:,} linear pieces, which is the limit")

    # Forms.

    def _below(self, form: Form, strict: bool, depth: int = 0) -> Region:
        """form <= 0, or < 0 if `strict`."""
        # Each kink at least doubles the pieces, so a hopeless rule is refused before any is made.
        ahead = sum(1 for term in form.terms if term.op in KINKS and term.moves & self.moving)
        hopeless = depth >= MAX_NESTED_KINKS or 2**ahead > MAX_PIECES
        self._spend(inf if hopeless else 1)
        try:
            slopes, rest = self._slopes(form)
        except _Kink as kink:
            return self._below_by_pieces(form, kink.term, strict, depth)
        if not slopes and not rest.terms:
            holds = rest.bias < 0 or (rest.bias <= 1e-12 and not strict)
            return ANYWHERE if holds else NOWHERE
        if not strict and self._always(slopes, rest):
            return ANYWHERE
        return Region([LinearRow(slopes, -rest, strict)])

    def _below_by_pieces(self, form: Form, kink: Term, strict: bool, depth: int) -> Region:
        """The larger of some pieces is low enough where all are, and the smaller where any is."""
        if kink not in form.terms:
            raise NotLinear("multiplies abs, min or max by something that is not a fixed number")
        weight = form.terms[kink]
        pieces = kink.args
        if kink.op == "relu":
            pieces = (ZERO, kink.args[0])
        elif kink.op == "abs":
            pieces = (kink.args[0], -kink.args[0])
        others = form - Form({kink: weight})
        regions = (self._below(others + piece * weight, strict, depth + 1) for piece in pieces)
        takes_larger = (weight > 0) == (kink.op != "min")
        return all_of(regions) if takes_larger else any_of(regions)

    def _always(self, slopes: dict[int, Form], rest: Form) -> bool:
        """Whether probabilities obey the inequality just by lying in [0, 1]."""
        if rest.terms or any(slope.terms for slope in slopes.values()):
            return False
        if any(variable % self.layout.width in self.forms.numbers for variable in slopes):
            return False
        return rest.bias + sum(max(slope.bias, 0) for slope in slopes.values()) <= 0

    def _slopes(self, form: Form) -> tuple[dict[int, Form], Form]:
        """The slope of each variable, and what is left."""
        forms = self.forms
        slopes: dict[int, list[Form]] = {}
        rest = [Form(bias=form.bias)]
        for term, weight in form.terms.items():
            if not term.moves & self.moving:
                rest.append(Form({term: weight}))
            elif term.op == "variable":
                slopes.setdefault(term.data, []).append(Form(bias=weight))
            elif term.op in KINKS:
                raise _Kink(term)
            else:
                moving, factor = self._scaled(term)
                inner, left = self._slopes(moving)
                rest.append(forms.product([factor * weight, left]))
                for variable, slope in inner.items():
                    slopes.setdefault(variable, []).append(forms.product([factor * weight, slope]))
        summed = {variable: total(some) for variable, some in slopes.items()}
        return {variable: slope for variable, slope in summed.items() if slope.terms or slope.bias}, total(rest)

    def _scaled(self, term: Term) -> tuple[Form, Form]:
        """A product or quotient as its one moving operand, and the fixed factor on it."""
        moving = [arg for arg in term.args if arg.moves(self.moving)]
        others = [arg for arg in term.args if not arg.moves(self.moving)]
        if len(moving) == 1 and term.op == "product":
            return moving[0], self.forms.product(others)
        if len(moving) == 1 and term.op == "/" and moving[0] is term.args[0]:
            return moving[0], self.forms.make("/", [ONE, *others])
        raise NotLinear("is not linear in the outputs")

    def _at(self, form: Form, t: int) -> Form:
        """`form` at position t, with each moving column a "variable" and everything else the same at each position."""
        for term in form.terms:
            if (term, t) not in self._unrolled:
                self._unrolled[term, t] = self._unroll(term, t)
        return total(self._unrolled[term, t] * weight for term, weight in form.terms.items()) + form.bias

    def _unroll(self, term: Term, t: int) -> Form:
        forms = self.forms
        match term.op:
            case "moved":
                place, fill = term.data
                step = place.offset + {"step": t, "at": 0, "last": self.length - 1}[place.kind]
                return self._at(term.args[0], step) if 0 <= step < self.length else Form(bias=fill)
            case "over_time":
                op, empty = term.data
                if not self.length:
                    return Form(bias=empty)
                whole = total(self._at(term.args[0], step) for step in range(self.length))
                return whole * (1 / self.length) if op == "mean" else whole
            case "match":
                raise NotLinear("holds a pattern over the sequence")
            case "source" if term.moves & self.moving:
                if t >= self.length:
                    return ZERO
                return forms.make("variable", (), t * self.layout.width + term.data[1], term.moves)
            case "source":
                if self.layout.sequence and self.length:
                    return forms.moved(Form({term: 1.0}), Place("at", t))
                return Form({term: 1.0})
        args = [self._at(arg, t) for arg in term.args]
        if term.op == "product":
            return forms.product(args)
        if term.op == "relu":
            return forms.relu(args[0])
        if term.op == "norm" and len(args) == 1:
            return forms.make("abs", args)
        return forms.make(term.op, args, term.data)
