"""Ground formulas as linear constraints on one row's outputs, joined by "and" and "or"."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from logicnet.errors import RuleError
from logicnet.language.ir import CONTINUOUS, FRACTION, Grounding, Node
from logicnet.language.layout import Layout
from logicnet.losses.penalties.fuzzy import Fuzzy, Logic, count_shape
from logicnet.losses.penalties.ir import LABELS, NUMBERS, ONE, ZERO, Form, Forms, Term, total

KINKS = ("relu", "abs", "min")
MAX_PIECES = 20_000  # constraints that the abs, min, max and counts of one grounding may unfold into


class NotLinear(RuleError):
    """Why a grounding cannot be projected onto. The caller adds the rule."""


@dataclass(frozen=True, eq=False)
class Row:
    """The sum of slope x variable <= limit, or < if `strict`. Slopes and limits are forms that no variable moves."""

    slopes: dict[int, Form]
    limit: Form
    strict: bool = False
    equal: bool = False


@dataclass(frozen=True)
class Region:
    """Where every row holds, and at least one region of each choice."""

    rows: list[Row] = field(default_factory=list)
    choices: list[list["Region"]] = field(default_factory=list)


ANYWHERE, NOWHERE = Region(), Region([Row({}, Form(bias=-1.0))])


def all_of(regions: Iterable[Region]) -> Region:
    regions = list(regions)
    if any(region is NOWHERE for region in regions):
        return NOWHERE
    rows = dict.fromkeys(row for region in regions for row in region.rows)
    return Region(list(rows), [choice for region in regions for choice in region.choices])


def any_of(regions: Iterable[Region]) -> Region:
    options: list[Region] = []
    for region in regions:
        if region == ANYWHERE:
            return ANYWHERE
        options += (
            region.choices[0] if not region.rows and len(region.choices) == 1 else [region] * (region is not NOWHERE)
        )
    return Region([], [options]) if len(options) > 1 else options[0] if options else NOWHERE


class _Kink(Exception):
    def __init__(self, term: Term) -> None:
        self.term = term


class Linear:
    """Reads groundings for sequences of one `length`, with variable `t * width + column` for each value.

    A formula about labels holds on probabilities where its Łukasiewicz truth is 1, so a clause is one inequality.
    Only outputs of the `moving` kinds are variables; the others are as fixed as givens.
    """

    def __init__(self, layout: Layout, length: int, moving: int = LABELS | NUMBERS) -> None:
        self.layout, self.length, self.moving = layout, length, moving
        self.forms = Forms(layout)
        self.fuzzy = Fuzzy(self.forms, Logic())
        self._unrolled: dict[tuple[Term, int], Form] = {}
        self._pieces = 0.0

    def region(self, grounding: Grounding) -> Region:
        if grounding.link:
            raise NotLinear("links rows to one another, and project moves each row on its own")
        found = []
        for t in range(self.length if grounding.every_step else 1):
            self._pieces = 0
            found.append(self._holds(grounding.node, True, t))
        return all_of(found)

    def probabilities(self) -> Region:
        """What makes the columns of labels and classes probabilities."""
        rows = []
        for t in range(self.length if self.moving & LABELS else 0):
            for output in self.layout.outputs:
                columns = [t * self.layout.width + output.column + i for i in range(output.width)]
                if output.kind != "number":
                    rows += [Row({column: -ONE}, ZERO) for column in columns]
                    rows.append(Row(dict.fromkeys(columns, ONE), ONE, equal=output.kind == "class"))
                    rows += [Row(dict.fromkeys(columns, -ONE), -ONE)] * (output.kind == "class")
        return Region(rows)

    def _holds(self, node: Node, positive: bool, t: int) -> Region:
        op, args = node.op, node.args
        if op == "not":
            return self._holds(args[0], not positive, t)
        if op in ("and", "or", "mean") and (op == "mean" or (op == "and") == positive):
            return all_of(self._holds(arg, positive, t) for arg in args)
        if op in ("all", "any") and (op == "all") == positive:
            return all_of(self._holds(args[0], positive, step) for step in range(self.length))
        if op == "implies" and not positive:
            return all_of([self._holds(args[0], True, t), self._holds(args[1], False, t)])
        if not node.uses & CONTINUOUS:
            return self._true([(node, positive)], t)
        if op == "near":
            return self._compared(node, positive, t)
        if node.uses & FRACTION:
            raise NotLinear("has a mean beside a comparison of numbers")
        if op in ("all", "any"):
            return any_of(self._holds(args[0], positive, step) for step in range(self.length))
        if op == "count":
            return self._counted(node, positive, t)
        if op == "iff":
            ways = [[(args[0], sign), (args[1], sign != positive)] for sign in (False, True)]
            return all_of(self._some(way, t) for way in ways)
        return self._some([(arg, positive != (op == "implies" and not i)) for i, arg in enumerate(args)], t)

    def _some(self, readings: list[tuple[Node, bool]], t: int) -> Region:
        """A disjunction. Its labels make one inequality, and each of its comparisons is a further option."""
        plain = [reading for reading in readings if not reading[0].uses & CONTINUOUS]
        others = [self._holds(node, sign, t) for node, sign in readings if node.uses & CONTINUOUS]
        return any_of([self._true(plain, t), *others])

    def _true(self, readings: list[tuple[Node, bool]], t: int) -> Region:
        """The Łukasiewicz disjunction of formulas without numbers is 1."""
        gap = self._at(1 - total(self.fuzzy.truth(*reading) for reading in readings), t)
        # Means of exact truths may fall a rounding error short of one.
        return self._below(gap if gap.moves(self.moving) else gap - 1e-7, False)

    def _compared(self, node: Node, positive: bool, t: int) -> Region:
        (mark, _), gap, _, defined = self.fuzzy.comparison(node, positive)
        gap, defined = self._at(gap, t), self._at(defined, t)
        if not defined.terms and not defined.bias:
            return NOWHERE if positive else ANYWHERE
        sides = [self._below(side, mark in ("<", "!=")) for side in ((gap, -gap) if mark in ("=", "!=") else (gap,))]
        if mark == "=" and len(sides[0].rows) == len(sides[1].rows) == 1 and not sides[0].choices + sides[1].choices:
            sides[0] = Region([Row(sides[0].rows[0].slopes, sides[0].rows[0].limit, equal=True)])
        region = any_of(sides) if mark == "!=" else all_of(sides)
        if positive:
            return all_of([region, self._below(1 - defined, False)])
        return any_of([self._below(defined, False), region])

    def _counted(self, node: Node, positive: bool, t: int) -> Region:
        (least, most, weights), (bodies, (_, timed, _)) = node.data, count_shape(node)
        items = [
            (body, step, weight)
            for body, weight, each in zip(bodies, weights, timed, strict=True)
            for step in (range(self.length) if each else [t])
        ]
        whole = sum(weight for _, _, weight in items)

        def enough(need: float, sign: bool, first: int = 0, left: float = whole) -> Region:
            """Items from `first` on that weigh `need` hold, or with a false `sign` fail."""
            if need <= 0:
                return ANYWHERE
            options = []
            for index, (body, step, weight) in enumerate(items[first:], first):
                if left >= need:
                    self._spend(1 + need // 8)
                    left -= weight
                    options.append(
                        all_of([self._holds(body, sign, step), enough(need - weight, sign, index + 1, left)])
                    )
            return any_of(options)

        if positive:
            return all_of([enough(least, True), enough(whole - most, False)])
        return any_of([enough(whole - least + 1, False), enough(most + 1, True)])

    def _spend(self, pieces: float) -> None:
        self._pieces += pieces
        if self._pieces > MAX_PIECES:
            raise NotLinear(f"unfolds into more than {MAX_PIECES:,} linear pieces, which is the limit")

    def _below(self, form: Form, strict: bool, depth: int = 0) -> Region:
        """form <= 0. A term that is the larger of linear pieces splits it into one inequality for each piece."""
        # Each kink at least doubles the pieces, so a hopeless rule is refused before any is made.
        ahead = sum(term.op in KINKS and bool(term.moves & self.moving) for term in form.terms)
        self._spend(1 if depth < 100 and 2**ahead <= MAX_PIECES else inf)
        try:
            slopes, rest = self._slopes(form)
        except _Kink as kink:
            term = kink.term
            if term not in form.terms:
                raise NotLinear("multiplies abs, min or max by something that is not a fixed number") from None
            weight, first = form.terms[term], term.args[0]
            pieces = {"relu": (ZERO, first), "abs": (first, -first)}.get(term.op, term.args)
            others = form - Form({term: weight})
            regions = (self._below(others + piece * weight, strict, depth + 1) for piece in pieces)
            return all_of(regions) if (weight > 0) == (term.op != "min") else any_of(regions)
        if not slopes and not rest.terms:
            return ANYWHERE if rest.bias < 0 or (rest.bias <= 1e-12 and not strict) else NOWHERE
        if not strict and self._always(slopes, rest):
            return ANYWHERE
        return Region([Row(slopes, -rest, strict)])

    def _always(self, slopes: dict[int, Form], rest: Form) -> bool:
        """Whether probabilities obey the inequality just by lying in [0, 1]."""
        if rest.terms or any(slope.terms or v % self.layout.width in self.forms.numbers for v, slope in slopes.items()):
            return False
        return rest.bias + sum(max(slope.bias, 0) for slope in slopes.values()) <= 0

    def _slopes(self, form: Form) -> tuple[dict[int, Form], Form]:
        """The slope of each variable, and what is left."""
        forms, slopes, rest = self.forms, dict[int, list[Form]](), [Form(bias=form.bias)]
        for term, weight in form.terms.items():
            moving = [arg for arg in term.args if arg.moves(self.moving)]
            if not term.moves & self.moving:
                rest.append(Form({term: weight}))
            elif term.op == "variable":
                slopes.setdefault(term.data, []).append(Form(bias=weight))
            elif term.op in KINKS:
                raise _Kink(term)
            elif len(moving) == 1 and (term.op == "product" or (term.op == "/" and moving[0] is term.args[0])):
                others = [arg for arg in term.args if arg is not moving[0]]
                factor = (forms.product(others) if term.op == "product" else forms.make("/", [ONE, *others])) * weight
                inner, left = self._slopes(moving[0])
                rest.append(forms.product([factor, left]))
                for variable, slope in inner.items():
                    slopes.setdefault(variable, []).append(forms.product([factor, slope]))
            else:
                raise NotLinear("is not linear in the outputs")
        summed = {variable: total(some) for variable, some in slopes.items()}
        return {variable: slope for variable, slope in summed.items() if slope.terms or slope.bias}, total(rest)

    def _at(self, form: Form, t: int) -> Form:
        """`form` at position t, with each moving column a "variable" and everything else the same at each position."""
        for term in form.terms:
            if (term, t) not in self._unrolled:
                self._unrolled[term, t] = self._unroll(term, t)
        return total(self._unrolled[term, t] * weight for term, weight in form.terms.items()) + form.bias

    def _unroll(self, term: Term, t: int) -> Form:
        forms = self.forms
        if term.op == "moved":
            (kind, offset), fill = term.data
            step = offset + t * (kind == "step")
            return self._at(term.args[0], step) if 0 <= step < self.length else Form(bias=fill)
        if term.op == "over_time":
            op, empty = term.data
            whole = total(self._at(term.args[0], step) for step in range(self.length))
            return whole * (1 / self.length if op == "mean" else 1) if self.length else Form(bias=empty)
        if term.op == "source" and term.moves & self.moving:
            if t >= self.length:
                return ZERO
            return forms.make("variable", (), t * self.layout.width + term.data[1], term.moves)
        if term.op == "source":
            return (
                forms.moved(Form({term: 1.0}), ("at", t)) if self.layout.sequence and self.length else Form({term: 1.0})
            )
        args = [self._at(arg, t) for arg in term.args]
        if term.op in ("product", "relu"):
            return forms.product(args) if term.op == "product" else forms.relu(args[0])
        return forms.make("abs" if term.op == "norm" and len(args) == 1 else term.op, args, term.data)
