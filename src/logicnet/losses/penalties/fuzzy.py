"""Fuzzy logic: the truth of a ground formula on the network's probabilities, as a form."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple, assert_never

from logicnet.errors import RuleError
from logicnet.evaluation.comparisons import OPPOSITE, TOLERANCE
from logicnet.language import ir
from logicnet.language.ir import CONTINUOUS, OUTPUTS, Node
from logicnet.language.node_store import NodeStore
from logicnet.language.spelling import path_degrees, table_by_rows
from logicnet.losses.penalties.counts import CountParts, as_cases, count_parts, weighted_sum
from logicnet.losses.penalties.ir import DEFINED, ONE, ZERO, Form, Forms, total
from logicnet.losses.penalties.logic import Logic

MAX_TALLY = 100_000  # totals of one count in product logic, whose cost grows with their square
MAX_TABLE_CELLS = 100_000  # each is a term


class Reading(NamedTuple):
    """A formula, whether its truth or that of its negation is wanted, and its lean (see `Fuzzy.truth`)."""

    node: Node
    positive: bool
    lean: int


class GapTest(NamedTuple):
    """A comparison as `gap mark 0`. `bare` and `size` are as in `ir.Near`, and `defined` is 1 where it has a value."""

    mark: str
    bare: bool
    gap: Form
    size: Form
    defined: Form


class Fuzzy:
    """Reads formulas in one logic, and terms as numbers.

    Args:
        forms: Where terms are built.
        logic: The family of each operator.
        graded: Gives the falsity of a formula made of comparisons, or of its negation. Without it they are 0 or 1.
        decided: Whether a label or class is 0 or 1 too, by what the network decides.
        by_cases: Whether a sum of two small classes is read case by case, which teaches better. `check` reads a count.
    """

    def __init__(
        self,
        forms: Forms,
        logic: Logic,
        graded: Callable[[Node, bool], Form] | None = None,
        decided: bool = False,
        by_cases: bool = True,
    ) -> None:
        self.forms = forms
        self.logic = logic
        self.graded = graded
        self.decided = decided
        self.by_cases = by_cases
        self.nodes = NodeStore()
        self._truths: dict[Reading, Form] = {}
        self._numbers: dict[Node, tuple[Form, list[Form]]] = {}
        self._pure: dict[Node, bool] = {}

    def loss(self, node: Node) -> Form:
        """What one grounding costs."""
        if not self.logic.log:
            return self.truth(node, False, -1)
        if isinstance(node, ir.And):
            return total(map(self.loss, node.args))
        return self.forms.make("-log", [self.truth(node, True, 1)])

    def truth(self, node: Node, positive: bool = True, lean: int = 0) -> Form:
        """The truth of `node`, or of its negation.

        A comparison is true or false, and has a gradient on one side only. With a `lean` of 1 it is 1 where it holds
        and falls as it is missed. With -1 it is 0 where it fails and rises from there. With 0 it is a switch.
        """
        if not self.graded or not node.uses & CONTINUOUS:
            lean = 0
        reading = Reading(node, positive, lean)
        if reading not in self._truths:
            self._truths[reading] = self._read(node, positive, lean)
        return self._truths[reading]

    def _read(self, node: Node, positive: bool, lean: int) -> Form:
        assert not isinstance(node, ir.Number), "a number is never read as a truth"
        forms = self.forms
        if lean and self.graded and self._only_comparisons(node):
            if lean > 0:
                return 1 - self.graded(node, positive)
            return self.graded(node, not positive)
        match node:
            case ir.Atom():
                return self._atom(node, positive)
            case ir.Not():
                return self.truth(node.operand, not positive, lean)
            case ir.And() | ir.Always():
                readings = [Reading(arg, positive, lean) for arg in node.args]
                return self._join(self.logic.conjunction, positive, readings, isinstance(node, ir.Always))
            case ir.Or() | ir.Sometime():
                readings = [Reading(arg, positive, lean) for arg in node.args]
                return self._join(self.logic.disjunction, not positive, readings, isinstance(node, ir.Sometime))
            case ir.Implies():
                return self._implication(node, positive, lean)
            case ir.Iff():
                forward = self.nodes.make(ir.Implies, node.left, node.right)
                backward = self.nodes.make(ir.Implies, node.right, node.left)
                return self.truth(self.nodes.make(ir.And, (forward, backward)), positive, lean)
            case ir.Mean():
                return total(self.truth(arg, positive, lean) for arg in node.args) * (1 / len(node.args))
            case ir.Average():
                return forms.over_time("mean", self.truth(node.operand, positive, lean), float(positive))
            case ir.GivenCount() if self.by_cases and (cases := as_cases(node, forms, self.nodes)):
                return self.truth(cases, positive, lean)
            case ir.Count() | ir.GivenCount():
                return self._count(node, positive, lean)
            case ir.InTable() if node.uses & OUTPUTS:
                return self.truth(self.spelled(node), positive)
            case ir.Path() if node.uses & OUTPUTS:
                return self._path(node, positive)
            case ir.Matches():
                return self._matches(node, positive)
            case ir.Near():
                test = self.comparison(node, positive)
                holds = forms.product(
                    [test.defined, forms.make("holds", [test.gap, test.size], (test.mark, test.bare))]
                )
                return holds if positive else holds + (1 - test.defined)
            case ir.Const() | ir.GivenTruth() | ir.Compare() | ir.Shifted() | ir.InTable() | ir.Path():
                return forms.fact(node) if positive else 1 - forms.fact(node)
            case _:
                assert_never(node)

    def spelled(self, node: ir.InTable | ir.Path) -> Node:
        """A table as a disjunction of its rows, or all of a path but for having no cycle."""
        if isinstance(node, ir.Path):
            return path_degrees(self.nodes, node)
        if node.relation.rows.size > MAX_TABLE_CELLS:
            cells = f"{MAX_TABLE_CELLS:,} cells, and one has {node.relation.rows.size:,}"
            raise RuleError(f"A fuzzy or DL2 loss takes tables of at most {cells}.", hint="Use semantic_loss.")
        return table_by_rows(self.nodes, node)

    def cycle(self, path: ir.Path) -> Form:
        """How true it is that a path's edges hold a cycle, in every logic: the weakest edge of the strongest one."""
        return self.forms.make("cycle", [self.truth(edge) for edge in path.edges], path.graph)

    def _path(self, path: ir.Path, positive: bool) -> Form:
        degrees = self.truth(self.spelled(path))
        no_cycle = 1 - self.cycle(path)
        match self.logic.conjunction:
            case "product":
                holds = self.forms.product([degrees, no_cycle])
            case "godel":
                holds = self.forms.least([degrees, no_cycle])
            case _:
                holds = self.forms.relu(degrees + no_cycle - 1)
        return holds if positive else 1 - holds

    def _matches(self, node: ir.Matches, positive: bool) -> Form:
        """Product logic takes the probability of a match, and the others the truest sequence that matches."""
        forms = self.forms
        truths = [self.truth(arg) for arg in node.args]
        if self.logic.conjunction == "product":
            return forms.make("match", truths, (node.automaton, positive, "chance"))
        how = "worst" if self.logic.conjunction == "godel" else "total"
        holds = forms.relu(1 - forms.make("match", [1 - truth for truth in truths], (node.automaton, True, how)))
        return holds if positive else 1 - holds

    def _only_comparisons(self, node: Node) -> bool:
        if isinstance(node, ir.Near | ir.Compare | ir.CountLimit):
            return True
        if isinstance(node, ir.Atom | ir.GivenTruth | ir.Mean | ir.Average):
            return False
        if node not in self._pure:
            self._pure[node] = all(map(self._only_comparisons, node.args))
        return self._pure[node]

    def _atom(self, atom: ir.Atom, positive: bool) -> Form:
        forms = self.forms
        if self.decided:
            holds = forms.make("step", [forms.lead(atom)])
        elif not positive and "product" in self.logic:
            return forms.chance_against(atom)
        else:
            holds = forms.chance(atom)
        return holds if positive else 1 - holds

    def _join(self, family: str, conjunctive: bool, readings: Sequence[Reading], timed: bool = False) -> Form:
        """A conjunction or disjunction of the readings; if `timed`, of one reading over the sequence."""
        forms = self.forms
        if not conjunctive and not self.logic.log:
            negations = [Reading(node, not positive, -lean) for node, positive, lean in readings]
            return 1 - self._join(family, True, negations, timed)
        truths = [self.truth(*reading) for reading in readings]
        if family == "lukasiewicz":
            missing = total(1 - truth for truth in truths)
            if timed:
                missing = forms.over_time("total", missing)
            return forms.relu(1 - missing)
        op = "product" if conjunctive else "either"
        if family == "godel":
            op = "min"
        if timed:
            return forms.over_time(op, truths[0], float(conjunctive))
        if op == "product":
            return forms.product(truths)
        return forms.make(op, truths)

    def _implication(self, node: ir.Implies, positive: bool, lean: int) -> Form:
        forms = self.forms
        family = self.logic.implication
        if family not in ("godel", "goguen"):
            readings = [Reading(node.left, not positive, 0), Reading(node.right, positive, lean)]
            return self._join("godel" if family == "kleene_dienes" else family, not positive, readings)
        condition = self.truth(node.left)
        consequence = self.truth(node.right, True, lean if positive else -lean)
        # These two turn a tiny gap into a large falsity, so a gap that may be mere rounding has to count as none.
        gap = condition - consequence
        if family == "goguen":
            falsity = forms.make("/", [forms.excess(gap), condition])
        else:
            falsity = forms.product([forms.make("step", [gap - TOLERANCE]), 1 - consequence])
        return 1 - falsity if positive else falsity

    def _count(self, node: ir.Count | ir.GivenCount, positive: bool, lean: int) -> Form:
        """Łukasiewicz logic adds the truths up, Gödel logic takes the k-th largest, and product logic tallies."""
        forms = self.forms
        family = self.logic.conjunction
        if not positive and not self.logic.log:
            return 1 - self.truth(node, True, -lean)
        count = count_parts(node, forms)
        if family == "product":
            return self._tally(count, positive, lean)
        ceilings = []  # on the truth, one for each bound
        if count.least is not None:
            truths = [self.truth(body, True, lean) for body in count.bodies]
            if family == "godel":
                ceilings.append(forms.make("ranked", [*truths, count.least], (count.shape, False)))
            else:
                ceilings.append(1 - forms.relu(count.least - weighted_sum(truths, count.shape, forms)))
        if count.most is not None:
            truths = [self.truth(body, True, -lean) for body in count.bodies]
            if family == "godel":
                ceilings.append(1 - forms.make("ranked", [*truths, count.most + 1], (count.shape, False)))
            else:
                ceilings.append(1 - forms.relu(weighted_sum(truths, count.shape, forms) - count.most))
        if family == "godel":
            return forms.least(ceilings)
        return forms.relu(1 - total(1 - ceiling for ceiling in ceilings))

    def _tally(self, count: CountParts, positive: bool, lean: int) -> Form:
        """A count is as true as it is probable when its operands are independent."""
        if count.least is not None and count.most is not None:
            lean = 0  # neither direction helps
        elif (count.most is None) != positive:
            lean = -lean
        operands = [self.truth(body, True, lean) for body in count.bodies]
        operands += [self.truth(body, False, -lean) for body in count.bodies]
        least = count.least or ZERO
        most = count.most or Form(bias=ir.NO_LIMIT)
        # Sums from `top` up are all on one side of the bounds. For given bounds that is not known.
        top = None
        if not least.terms and not most.terms:
            top = int(max(least.bias if count.most is None else most.bias + 1, 1))
        if min(top or inf, sum(count.shape.weights)) > MAX_TALLY:
            raise RuleError(
                f"Product logic would have to tally a sum that, scaled to whole numbers, goes past {MAX_TALLY:,}.",
                hint='Round its coefficients, or use "lukasiewicz" or "godel".',
            )
        return self.forms.make("tally", [*operands, least, most], (count.shape, top, positive))

    def comparison(self, node: ir.Near, positive: bool) -> GapTest:
        """A comparison, or its negation where it has a value."""
        gap, conditions = self._number(node.gap)
        size, _ = self._number(node.size)
        defined = self.forms.product(conditions)
        if positive:
            return GapTest(node.order, node.bare, gap, size, defined)
        return GapTest(OPPOSITE[node.order], node.bare, -gap, size, defined)

    def _number(self, node: Node) -> tuple[Form, list[Form]]:
        """A term, and the conditions for it to have a value: no position is off its sequence, no divisor is zero."""
        if node not in self._numbers:
            form, conditions = self._new_number(node)
            distinct = {id(condition): condition for condition in conditions if condition is not ONE}
            self._numbers[node] = form, list(distinct.values())
        return self._numbers[node]

    def _new_number(self, node: Node) -> tuple[Form, list[Form]]:
        forms = self.forms
        if not node.uses & OUTPUTS:
            return forms.fact(node), [forms.fact(node, DEFINED)]
        if isinstance(node, ir.Truth):
            return self._as_number(node), []
        match node:
            case ir.NumberOutput():
                return forms.number(node), [forms.inside(node.place)]
            case ir.Probability():
                assert isinstance(node.operand, ir.Atom)
                return forms.chance(node.operand), []
            case ir.TruthValue():
                return self._as_number(node.operand), []
            case ir.Total():
                body, conditions = self._number(node.operand)
                return forms.over_time("total", forms.product([body, forms.product(conditions)])), []
            case ir.Sum() | ir.Product() | ir.Quotient() | ir.Modulo() | ir.Abs() | ir.Min() | ir.Max() | ir.Norm():
                return self._operation(node)
            case ir.Const() | ir.GivenValue() | ir.StepIndex() | ir.CountLimit() | ir.ClassValue():
                raise AssertionError(f"{node} cannot read an output here")
            case _:
                assert_never(node)

    def _as_number(self, truth: Node) -> Form:
        """Inside a comparison a truth is Łukasiewicz's, whatever the logic."""
        if self.logic == Logic():
            return self.truth(truth)
        return Fuzzy(self.forms, Logic(), decided=self.decided).truth(truth)

    def _operation(self, node: ir.Operation) -> tuple[Form, list[Form]]:
        forms = self.forms
        operands = [self._number(arg) for arg in node.args]
        args = [form for form, _ in operands]
        conditions = [condition for _, some in operands for condition in some]
        match node:
            case ir.Sum():
                return total(arg * sign for arg, sign in zip(args, node.signs, strict=True)), conditions
            case ir.Product():
                return forms.product(args), conditions
            case ir.Quotient():
                dividend, divisor = args
                if divisor.terms:
                    return forms.make("/", args), [*conditions, forms.make("step", [forms.make("abs", [divisor])])]
                if divisor.bias:
                    return dividend * (1 / divisor.bias), conditions
                return ZERO, [ZERO]
            case ir.Modulo():
                return forms.make("%", args), [*conditions, forms.make("step", [forms.make("abs", args[1:])])]
            case ir.Min():
                return forms.least(args), conditions
            case ir.Max():
                return forms.greatest(args), conditions
            case ir.Abs():
                return forms.make("abs", args), conditions
            case ir.Norm():
                return forms.make("norm", args), conditions
            case _:
                assert_never(node)
