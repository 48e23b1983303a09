"""Comparisons and counts of labels and classes, rewritten as logic.

This is where numbers get their meaning, so that no back end has to compare a discrete output. A comparison becomes:

    an `Atom`                    where one class stands against a constant
    a `Count` or `GivenCount`    where it is linear in the outputs
    counts, one for each total   where it takes the remainder of a long sum
    cases, one for each value    where it has few outputs, or is not linear
    a `Compare`                  where it reads only givens, or is about numbers and probabilities
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import groupby
from math import inf

from logicnet.errors import RuleError
from logicnet.language import ir, remainders
from logicnet.language.class_values import MIRRORED, ClassValues, Mark
from logicnet.language.graded_truths import GradedTruths
from logicnet.language.ir import (
    CONTINUOUS,
    DISCRETE,
    FALSE,
    FRACTION,
    GIVEN,
    OUTPUTS,
    TRUE,
    Const,
    Exact,
    Node,
    Order,
    Place,
    may_be_absent,
)
from logicnet.language.layout import Layout
from logicnet.language.linear_form import LinearForm
from logicnet.language.node_store import LARGEST, NodeStore
from logicnet.language.value_set import ValueSet

MAX_UNKNOWNS = 20  # outputs in a comparison that is not linear
LONG_COUNT = 8  # truths whose count is split into its totals, where it is inside a term that is not linear
FEW_UNKNOWNS = 4  # so few are split into cases in the order written


class Arithmetic:
    """Builds comparisons and counts for one layout."""

    def __init__(self, nodes: NodeStore, layout: Layout) -> None:
        self.nodes = nodes
        self.layout = layout
        self.graded = GradedTruths(nodes)
        self._classes: dict[int, ClassValues] = {}

    def class_values(self, values: tuple[int | str, ...]) -> ClassValues:
        """The look-up tables of a declaration's values, which all its outputs share."""
        if id(values) not in self._classes:  # by identity, since hashing the tuple would take time for each value
            self._classes[id(values)] = ClassValues(values)
        return self._classes[id(values)]

    def _values_of(self, value: ir.ClassValue) -> ClassValues:
        return self.class_values(self.layout.outputs[value.output].values)

    def compare(self, mark: Mark, left: Node, right: Node) -> Node:
        """`left mark right`: 1 if both sides have a value and it holds, and otherwise 0."""
        if mark == ">":
            return self.compare("<", right, left)
        if mark == ">=":
            return self.compare("<=", right, left)
        self.nodes.spend(1)
        uses = left.uses | right.uses
        if uses & OUTPUTS == DISCRETE and uses & (FRACTION | GIVEN):
            left, right = self.graded.on_crisp_truths(left, right)
        return self._compare_crisp(mark, left, right)

    def count(self, mark: Mark, operands: Sequence[Node], bound: Node) -> Node:
        """at_most ("<="), at_least (">=") or exactly ("="), which unlike a comparison may be partly true."""
        terms = [(1, operand) for operand in operands]
        if isinstance(bound, Const):
            return self._fixed_count(mark, terms, bound.value)
        totals = [operand for operand in operands if isinstance(operand, ir.Total)]
        self.graded.require_crisp(totals)
        graded = [operand for operand in operands if self.graded.is_graded(operand)]
        continuous = any(operand.uses & CONTINUOUS for operand in operands)
        if totals and graded:
            raise RuleError("a count of means over the sequence needs a fixed number as its bound.")
        if totals or not (graded or continuous):
            return self.compare(mark, self.nodes.add(operands), bound)
        if bound.uses & CONTINUOUS:
            if graded:
                raise RuleError("a count of truths that may be fractions cannot have a number output as its bound.")
            return self.compare(mark, self.nodes.add(operands), bound)
        return self._count_by_bound(mark, terms, bound)

    def _count_by_bound(self, mark: Mark, terms: list[tuple[int, Node]], bound: Node) -> Node:
        """One count for each whole number that the bound may round to, so that each is as with a literal bound."""
        nodes = self.nodes
        size = len(terms)
        nodes.spend(size * size)

        def test(relation: Mark, k: int) -> Node:
            return self.compare(relation, bound, nodes.const(k))

        if mark == "=":
            cases = [(test("=", k), k) for k in range(size + 1)]
        elif mark == "<=":
            cases = [(nodes.conjoin([test(">=", k), test("<", k + 1)]), k) for k in range(size)]
            cases.append((test(">=", size), size))
        else:
            cases = [(nodes.conjoin([test(">", k - 1), test("<=", k)]), k) for k in range(1, size + 1)]
            cases.append((test("<=", 0), 0))
        chosen = [nodes.implies(applies, self._fixed_count(mark, terms, k)) for applies, k in cases]
        return nodes.conjoin([nodes.disjoin(applies for applies, _ in cases), *chosen])

    def _fixed_count(self, mark: Mark, terms: Sequence[tuple[int, Node]], bound: Exact) -> Node:
        # A bound that no sum can reach says the same nearer by, where a tensor can hold it.
        beyond = sum(weight for weight, _ in terms) + ir.NO_LIMIT
        if beyond > LARGEST:
            raise RuleError("scaled to whole numbers, its sum is too large. Round its coefficients.")
        bound = max(-beyond, min(bound, beyond))
        least: float = -inf
        most: float = inf
        if mark in ("=", ">="):
            least = math.ceil(bound)
        if mark in ("=", "<="):
            most = math.floor(bound)
        if mark == ">":
            least = math.floor(bound) + 1
        if mark == "<":
            most = math.ceil(bound) - 1
        return self.nodes.count(terms, least, most)

    # Comparisons in which every truth about outputs is crisp.

    def _compare_crisp(self, order: Order, left: Node, right: Node) -> Node:
        uses = left.uses | right.uses
        if uses & CONTINUOUS:
            return self.nodes.compare(order, self._side(left), self._side(right))
        if not uses & DISCRETE:
            return self._compare_givens(order, left, right)
        if isinstance(left, ir.ClassValue) and isinstance(right, Const):
            return self._class_against(left, order, right.value)
        if isinstance(right, ir.ClassValue) and isinstance(left, Const):
            return self._class_against(right, MIRRORED[order], left.value)
        if isinstance(left, ir.ClassValue) and isinstance(right, ir.ClassValue) and left is not right:
            return self._class_against_class(left, order, right)
        unknowns = list(dict.fromkeys(_unknowns(left) + _unknowns(right)))
        form = LinearForm.of_difference(left, right)
        not_linear = [part for part in form.weights if isinstance(part, ir.Operation) and part.uses & DISCRETE]
        linear = not not_linear
        with_givens = any(not part.uses & DISCRETE for part in form.weights)
        for modulo in _long_remainders(not_linear):
            if (by_remainder := self._by_remainder(order, left, right, modulo)) is not None:
                return by_remainder
        if any(isinstance(unknown, ir.Total) for unknown in unknowns):
            if linear and (counted := self._with_counted_totals(form)) is not None:
                return self._linear(order, counted)
            # The compiler has no form for this, but it can be checked, and serve as a penalty.
            sides = [self._measured(self._spelled(side)) for side in (left, right)]
            return self.nodes.compare(order, sides[0], sides[1])
        if linear and (len(unknowns) > 2 or (len(unknowns) == 2 and with_givens)):
            return self._linear(order, form)
        first = unknowns[0]
        if linear and len(form.weights) == 1 and isinstance(first, ir.ClassValue) and form.weights[first]:
            slope = form.weights[first]
            mark = order if slope > 0 else MIRRORED[order]
            return self._class_against(first, mark, Fraction(-form.constant, slope))
        if (inner := _long_count(not_linear)) is not None:
            return self._by_cases(order, left, right, inner)
        if len(unknowns) > FEW_UNKNOWNS:
            # Once these are fixed, the rest is one count.
            unknowns = list(dict.fromkeys(unknown for part in not_linear for unknown in _unknowns(part)))
        if len(unknowns) > MAX_UNKNOWNS:
            raise RuleError(f"it compares a term that is not linear in more than {MAX_UNKNOWNS} outputs.")
        return self._by_cases(order, left, right, unknowns[0])

    def _class_against(self, value: ir.ClassValue, mark: Mark, number: Exact) -> Node:
        return self.nodes.atom(value.output, self._values_of(value).compared(mark, number), value.place)

    def _class_against_class(self, left: ir.ClassValue, mark: Mark, right: ir.ClassValue) -> Node:
        nodes = self.nodes
        cases = self._values_of(left).cases_against(mark, self._values_of(right))
        nodes.spend(len(cases))
        return nodes.disjoin(
            nodes.conjoin([nodes.atom(left.output, mine, left.place), nodes.atom(right.output, theirs, right.place)])
            for mine, theirs in cases
        )

    def _compare_givens(self, order: Order, left: Node, right: Node) -> Node:
        """Do the arithmetic on constants here, where it is exact: `0.1 * age + 0.2 <= 2.5` becomes `age <= 23`."""
        nodes = self.nodes
        if not left.args and not right.args:
            return nodes.compare(order, left, right)
        form = LinearForm.of_difference(left, right)
        if not form.weights:
            return nodes.compare(order, nodes.const(form.constant), FALSE)
        if not all(form.weights.values()):  # what cancels may still have no value
            return nodes.compare(order, left, right)
        unit = _common_unit(list(form.weights.values()))
        constant = form.constant / unit
        if any(abs(weight / unit) > 2**53 for weight in form.weights.values()) or abs(constant) > LARGEST:
            return nodes.compare(order, left, right)
        lefts = [nodes.scale(part, weight / unit) for part, weight in form.weights.items() if weight > 0]
        rights = [nodes.scale(part, -weight / unit) for part, weight in form.weights.items() if weight < 0]
        if not lefts:
            lefts.append(nodes.const(constant))
        elif constant or not rights:
            rights.append(nodes.const(-constant))
        return nodes.compare(order, self._sum(lefts), self._sum(rights))

    def _sum(self, terms: Sequence[Node]) -> Node:
        return terms[0] if len(terms) == 1 else self.nodes.add(terms)

    def _weighted_givens(self, weights: dict[Node, Exact]) -> Node:
        """A weighted sum with one division at its end, so that whole givens give the float nearest to the truth."""
        unit = _common_unit(list(weights.values()))
        if unit.denominator > 2**53:
            unit = Fraction(1)
        return self.nodes.scale(self._sum([self.nodes.scale(part, w / unit) for part, w in weights.items()]), unit)

    def _by_cases(self, order: Order, left: Node, right: Node, unknown: Node) -> Node:
        nodes = self.nodes

        outcome = partial(self._outcome, order, left, right, unknown)
        if isinstance(unknown, ir.ClassValue):
            positions = defaultdict(list)
            for position, number in enumerate(self._values_of(unknown).numbers):
                positions[outcome(number)].append(position)
            branches = [
                (nodes.atom(unknown.output, ValueSet.of(some), unknown.place), then) for then, some in positions.items()
            ]
        elif isinstance(unknown, ir.Sum):
            terms = [(1, truth) for truth in unknown.args]
            branches = []
            for then, run in groupby(range(len(terms) + 1), outcome):
                totals = list(run)
                nodes.spend(len(terms))
                branches.append((nodes.count(terms, totals[0], totals[-1]), then))
        else:
            branches = [(unknown, outcome(1)), (nodes.negate(unknown), outcome(0))]
        return nodes.disjoin([nodes.conjoin(branch) for branch in branches])

    def _outcome(self, order: Order, left: Node, right: Node, unknown: Node, number: int) -> Node:
        """The comparison where `unknown` comes to `number`."""
        self.nodes.spend(1)
        new_left = self._substituted(left, unknown, self.nodes.const(number))
        new_right = self._substituted(right, unknown, self.nodes.const(number))
        if new_left is None or new_right is None:
            return FALSE
        return self._compare_crisp(order, new_left, new_right)

    def _by_remainder(self, order: Order, left: Node, right: Node, modulo: ir.Modulo) -> Node | None:
        """A case for each value of a remainder; None unless each part of its sum depends on one output alone."""
        assert isinstance(modulo.right, Const)
        modulus = int(modulo.right.value)
        form = LinearForm()
        form.add(modulo.left, 1)
        total, *others = form.weights
        over_sequence = isinstance(total, ir.Total) and not others
        weights = {total.operand: form.weights[total]} if isinstance(total, ir.Total) and not others else form.weights
        addends = self._addends(weights, modulus)
        if addends is None or form.constant.denominator != 1:
            return None
        first = addends[0].unknown
        is_label = isinstance(first, ir.Atom) and self.layout.outputs[first.output].kind == "label"
        if over_sequence and isinstance(first, ir.Atom) and not is_label:  # one test of a class
            value = self.nodes.make(ir.ClassValue, first.output, first.place)
            size = self.layout.outputs[first.output].size
            addends = [remainders.Addend(value, tuple(addends[0].amounts[at in first.values] for at in range(size)))]
        if over_sequence and not remainders.is_read_at_each_step(addends[0].unknown, is_label):
            return None

        leading_to = defaultdict(set)
        for remainder in range(modulus):
            leading_to[self._outcome(order, left, right, modulo, int(remainder + form.constant) % modulus)].add(
                remainder
            )
        leading_to.pop(FALSE, None)
        nodes = self.nodes
        cases = []
        for then, some in leading_to.items():
            if over_sequence:
                cases.append(nodes.conjoin([remainders.total_leaves(nodes, addends[0], modulus, some), then]))
            else:
                cases.append(nodes.conjoin([remainders.sum_leaves(nodes, addends, modulus, some), then]))
        present = self._presence(LinearForm({addend.unknown: 1 for addend in addends}))
        return nodes.conjoin([*present, nodes.disjoin(cases)])

    def _addends(self, weights: dict[Node, Exact], modulus: int) -> list[remainders.Addend] | None:
        """Weighted terms as what each unknown adds; None unless that is a fixed whole number for each of its values."""
        amounts: dict[Node, list[Exact]] = {}
        for part, weight in weights.items():
            unknown, *more = set(_unknowns(part)) or [part]
            if more or isinstance(unknown, ir.Total | ir.TruthValue) or not unknown.uses & DISCRETE:
                return None
            numbers = self._values_of(unknown).numbers if isinstance(unknown, ir.ClassValue) else [0, 1]
            self.nodes.spend(len(numbers))
            added = amounts.setdefault(unknown, [0] * len(numbers))
            for position, number in enumerate(numbers):
                value = self._substituted(part, unknown, self.nodes.const(number))
                if not isinstance(value, Const):
                    return None
                added[position] += weight * value.value
        if any(amount.denominator != 1 for added in amounts.values() for amount in added):
            return None
        return [
            remainders.Addend(unknown, tuple(int(a) % modulus for a in added)) for unknown, added in amounts.items()
        ]

    def _substituted(self, term: Node, old: Node, new: Node) -> Node | None:
        """`term` with `new` for `old`; None if it then divides by zero."""
        if term is old:
            return new
        if not isinstance(term, ir.Operation) or not term.uses & DISCRETE:
            return term
        self.nodes.spend(len(term.args))
        args = []
        for arg in term.args:
            if (changed := self._substituted(arg, old, new)) is None:
                return None
            args.append(changed)
        if isinstance(term, ir.Quotient | ir.Modulo) and args[1] is FALSE:
            return None
        return self.nodes.rebuilt(term, args)

    def _with_counted_totals(self, form: LinearForm) -> LinearForm | None:
        """`form` with each sum over the sequence as a weighted sum of totals of crisp truths; None if one is not."""
        counted = LinearForm(constant=form.constant)
        for part, weight in form.weights.items():
            if not isinstance(part, ir.Total) or not part.uses & DISCRETE:
                counted.add(part, weight)
                continue
            body = LinearForm()
            body.add(part.operand, weight)
            if any(isinstance(inner, ir.Number) and not isinstance(inner, ir.ClassValue) for inner in body.weights):
                return None
            if any(self.graded.is_graded(inner) for inner in body.weights):
                return None
            present = self._presence(body)
            terms: list[tuple[Exact, Node]] = [(body.constant, TRUE)]
            for inner, scale in body.weights.items():
                if isinstance(inner, ir.ClassValue):
                    terms += [(scale * number, atom) for number, atom in self._cases(inner)]
                else:
                    terms.append((scale, inner))
            for scale, truth in terms:
                if scale:
                    counted.add(self.nodes.make(ir.Total, self.nodes.conjoin([*present, truth])), scale)
        return counted

    def _presence(self, form: LinearForm) -> list[Node]:
        """Atoms that hold where each class in `form` has a value."""
        classes = [part for part in form.weights if isinstance(part, ir.ClassValue) and may_be_absent(part.place)]
        return [self.nodes.atom(part.output, self._values_of(part).everything, part.place) for part in classes]

    def _linear(self, order: Order, form: LinearForm) -> Node:
        """`form order 0` as a count with positive whole weights."""
        nodes = self.nodes
        mark: Mark = order
        sign = 1
        if all(weight <= 0 for part, weight in form.weights.items() if part.uses & DISCRETE):
            mark = MIRRORED[order]
            sign = -1

        # From here on the comparison reads: the weighted sum of the operands + offset (mark) the sum of `others`.
        offset = sign * form.constant
        weights: dict[Node, Exact] = defaultdict(int)
        others: dict[Node, Exact] = defaultdict(int)
        for part, unsigned in form.weights.items():
            weight = sign * unsigned
            if not part.uses & DISCRETE:
                others[part] -= weight
            elif isinstance(part, ir.ClassValue):
                cases = self._cases(part)
                lowest = min(weight * number for number, _ in cases)
                offset += lowest
                for number, atom in cases:
                    weights[atom] += weight * number - lowest
            elif weight >= 0:
                weights[part] += weight
            elif isinstance(part, ir.Total):
                weights[nodes.make(ir.Total, nodes.negate(part.operand))] -= weight
                others[nodes.make(ir.Total, TRUE)] -= weight
            else:
                weights[nodes.negate(part)] -= weight
                offset += weight

        unit = _common_unit(list(weights.values()))
        terms = [(int(weight / unit), operand) for operand, weight in weights.items() if weight]
        if not others:
            count = self._fixed_count(mark, terms, -offset / unit)
        elif not terms:
            count = self.compare(mark, nodes.const(offset), self._weighted_givens(others))
        else:
            count = self._given_count(mark, terms, self._weighted_givens(others), unit, offset)
        return nodes.conjoin([*self._presence(form), count])

    def _given_count(self, mark: Mark, terms: list[tuple[int, Node]], bound: Node, unit: Exact, offset: Exact) -> Node:
        """`unit` x the weighted sum + `offset` (mark) `bound`."""
        nodes = self.nodes
        least = None
        most = None
        if mark == "=":
            least = nodes.make(ir.CountLimit, bound, ">=", unit, offset)
            most = nodes.make(ir.CountLimit, bound, "<=", unit, offset)
        elif mark in ("<", "<="):
            most = nodes.make(ir.CountLimit, bound, mark, unit, offset)
        else:
            least = nodes.make(ir.CountLimit, bound, mark, unit, offset)
        weights, operands = zip(*terms, strict=True)
        if sum(weights) >= ir.NO_LIMIT:
            raise RuleError(f"scaled to whole numbers, its sum goes past {ir.NO_LIMIT:,}. Round its coefficients.")
        return nodes.make(ir.GivenCount, operands, weights, least, most)

    # Comparisons that are left to tensors.

    def _cases(self, value: ir.ClassValue) -> list[tuple[int, Node]]:
        """Each number that a class can stand for, with the atom that says so."""
        numbers = self._values_of(value).numbers
        self.nodes.spend(len(numbers))
        return [
            (number, self.nodes.atom(value.output, ValueSet.between(position, position + 1), value.place))
            for position, number in enumerate(numbers)
        ]

    def _side(self, term: Node) -> Node:
        """One side of a comparison of numbers. `age / 10 - 2` becomes `(age - 20) / 10`, which rounds only once."""
        if term.uses & OUTPUTS or not isinstance(term, ir.Sum):
            return self._spelled(term)
        form = LinearForm()
        form.add(term, 1)
        if all(weight.denominator == 1 for weight in form.weights.values()):
            return term
        return self._weighted_givens({**form.weights, TRUE: form.constant})

    def _spelled(self, term: Node) -> Node:
        """`term` with each class value written as a sum over its cases."""
        nodes = self.nodes
        if isinstance(term, ir.ClassValue):
            value = nodes.add([nodes.multiply(nodes.const(number), atom) for number, atom in self._cases(term)])
            if term.place is not None and may_be_absent(term.place):
                return nodes.divide(value, self._exists(term.place))  # dividing by false leaves no value
            return value
        if isinstance(term, ir.Operation | ir.Total) and term.uses & DISCRETE:
            return nodes.rebuilt(term, [self._spelled(arg) for arg in term.args])
        return term

    def _exists(self, place: Place) -> Node:
        """Whether a place is on its sequence, as a truth that reads no output."""
        nodes = self.nodes
        if place.kind == "last":
            return nodes.compare("<", nodes.const(-place.offset), nodes.make(ir.Total, TRUE))
        index: Node = nodes.const(place.offset)
        if place.kind == "step":
            index = nodes.add([nodes.make(ir.StepIndex), index])
        if place.offset < 0:
            return nodes.compare("<=", FALSE, index)
        return nodes.compare("<", index, nodes.make(ir.Total, TRUE))

    def _measured(self, term: Node) -> Node:
        """`term` with each truth about labels and classes marked as a number."""
        if term.uses & OUTPUTS != DISCRETE:
            return term
        if isinstance(term, ir.Operation | ir.Total):
            return self.nodes.rebuilt(term, [self._measured(arg) for arg in term.args])
        return self.nodes.make(ir.TruthValue, term)


def _unknowns(term: Node) -> list[Node]:
    """The class values, truths and totals in a term that depend on outputs."""
    if not term.uses & DISCRETE:
        return []
    if not isinstance(term, ir.Operation):
        return [term]
    return [unknown for arg in term.args for unknown in _unknowns(arg)]


def _long_remainders(terms: Sequence[Node]) -> Iterator[ir.Modulo]:
    """The remainders in the terms, by a fixed whole number, of what has too many outputs to split into cases."""
    for term in terms:
        if not isinstance(term, ir.Operation) or not term.uses & DISCRETE:
            continue
        if isinstance(term, ir.Modulo) and isinstance(term.right, Const):
            unknowns = set(_unknowns(term.left))
            is_long = len(unknowns) > 2 or any(isinstance(unknown, ir.Total) for unknown in unknowns)
            if is_long and isinstance(term.right.value, int) and 0 < term.right.value <= remainders.MAX_MODULUS:
                yield term
        yield from _long_remainders(term.args)


def _long_count(terms: Sequence[Node]) -> ir.Sum | None:
    """A count of many truths inside the terms. Its n + 1 totals are far fewer cases than its truths' values."""
    for term in terms:
        if not isinstance(term, ir.Operation) or not term.uses & DISCRETE:
            continue
        truths = sum(1 for arg in term.args if isinstance(arg, ir.Truth) and arg.uses & DISCRETE)
        if isinstance(term, ir.Sum) and truths == len(term.args) >= LONG_COUNT and min(term.signs) > 0:
            return term
        if (inner := _long_count(term.args)) is not None:
            return inner
    return None


def _common_unit(weights: Sequence[Exact]) -> Fraction:
    """The greatest number of which every weight is a whole multiple."""
    numerator = math.gcd(*(weight.numerator for weight in weights))
    return Fraction(numerator or 1, math.lcm(*(weight.denominator for weight in weights)))
