"""Fuzzy logic: the truth of a ground formula on the network's probabilities, as a form."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.evaluation.comparisons import OPPOSITE, OUTPUTS
from logicnet.language.ir import CONTINUOUS, NUMERIC, STEP, Node, Nodes
from logicnet.losses.penalties.ir import DEFINED, ONE, ZERO, Form, Forms, total

FAMILIES = ("lukasiewicz", "godel", "product")
_SPELLINGS = {"łukasiewicz": "lukasiewicz", "gödel": "godel", "goedel": "godel"}
_OPERATORS = {
    "and": {"min": "godel"},
    "or": {"max": "godel"},
    "implies": {"reichenbach": "product", "kleene_dienes": "kleene_dienes", "goguen": "goguen"},
}
# A formula, whether its truth or that of its negation is wanted, and its lean (see `Fuzzy.truth`).
Reading = tuple[Node, bool, int]


class Logic(NamedTuple):
    """The family of each operator. With `log`, a grounding costs -log truth in place of 1 - truth."""

    conjunction: str = "lukasiewicz"
    disjunction: str = "lukasiewicz"
    implication: str = "lukasiewicz"
    log: bool = False

    @classmethod
    def of(cls, logic: Any) -> "Logic":
        """From a name, or a dict with some of the keys "and", "or" and "implies"."""
        if not isinstance(logic, Mapping):
            name = _chosen(logic, {"log_product": "log_product"}, "logic")
            return cls(*[name.removeprefix("log_")] * 3, name == "log_product")  # type: ignore[call-arg, arg-type]
        for key in logic.keys() - _OPERATORS.keys():
            hint = "" if isinstance(logic[key], str) else " Pass the givens by keyword: given=..."
            raise RuleError(f'logic has the key "{key}". Its keys are {listing(_OPERATORS)}.{hint}')
        first, second, third = (
            _chosen(logic.get(k, FAMILIES[0]), more, f'logic["{k}"]') for k, more in _OPERATORS.items()
        )
        return cls(first, second, third)


def _chosen(name: Any, more: dict[str, str], what: str) -> str:
    choices, folded = dict(zip(FAMILIES, FAMILIES, strict=True)) | more, str(name).casefold()
    if (folded := _SPELLINGS.get(folded, folded)) not in choices:
        raise RuleError(f"{what} should be one of {listing(choices)}; got {name!r}.{did_you_mean(folded, choices)}")
    return choices[folded]


def count_shape(node: Node) -> tuple[list[Node], tuple[Any, ...]]:
    """A count's operands, with the body in place of each sum over the sequence, and what the operators need to know."""
    timed = tuple(arg.op == "total" for arg in node.args)
    bodies = [arg.args[0] if each else arg for arg, each in zip(node.args, timed, strict=True)]
    return bodies, (node.data[2], timed, any(timed) and bool(node.uses & STEP))


class Fuzzy:
    """Reads formulas in one logic, and terms as numbers.

    `graded` gives the falsity of a formula made of comparisons, or of its negation; without it they are 0 or 1.
    With `decided`, a label or class is 0 or 1 too, by what the network decides.
    """

    def __init__(
        self, forms: Forms, logic: Logic, graded: Callable[[Node, bool], Form] | None = None, decided: bool = False
    ) -> None:
        self.forms, self.logic, self.graded, self.decided = forms, logic, graded, decided
        self._nodes = Nodes()
        self._truths: dict[Reading, Form] = {}
        self._numbers: dict[Node, tuple[Form, list[Form]]] = {}
        self._pure: dict[Node, bool] = {}

    def loss(self, node: Node) -> Form:
        if not self.logic.log:
            return self.truth(node, False, -1)
        if node.op == "and":
            return total(map(self.loss, node.args))
        return self.forms.make("-log", [self.truth(node, True, 1)])

    def truth(self, node: Node, positive: bool = True, lean: int = 0) -> Form:
        """The truth of `node`, or of its negation.

        A comparison is true or false, and has a slope on one side only. With a `lean` of 1 it is 1 where it holds
        and falls as it is missed. With -1 it is 0 where it fails and rises from there. With 0 it is a switch.
        """
        key = node, positive, lean if self.graded and node.uses & CONTINUOUS else 0
        if key not in self._truths:
            self._truths[key] = self._read(*key)
        return self._truths[key]

    def _read(self, node: Node, positive: bool, lean: int) -> Form:
        forms, logic, args = self.forms, self.logic, node.args
        if lean and self.graded and self._only_comparisons(node):
            return 1 - self.graded(node, positive) if lean > 0 else self.graded(node, not positive)
        match node.op:
            case "not":
                return self.truth(args[0], not positive, lean)
            case "and" | "or" | "all" | "any":
                conjunctive = node.op in ("and", "all")
                family = logic.conjunction if conjunctive else logic.disjunction
                readings = [(arg, positive, lean) for arg in args]
                return self._join(family, conjunctive == positive, readings, node.op in ("all", "any"))
            case "implies" if logic.implication not in ("godel", "goguen"):
                family = "godel" if logic.implication == "kleene_dienes" else logic.implication
                return self._join(family, not positive, [(args[0], not positive, 0), (args[1], positive, lean)])
            case "iff":
                ways = tuple(self._nodes.make("implies", pair) for pair in (args, args[::-1]))
                return self.truth(self._nodes.make("and", ways), positive, lean)
            case "mean":
                return total(self.truth(arg, positive, lean) for arg in args) * (1 / len(args))
            case "average":
                return forms.over_time("mean", self.truth(args[0], positive, lean), float(positive))
            case "near":
                mark, gap, size, defined = self.comparison(node, positive)
                holds = forms.product([defined, forms.make("holds", [gap, size], mark)])
                return holds if positive else holds + (1 - defined)
            case "is" if not positive and "product" in logic and not self.decided:
                return forms.chance_against(node)
            case "count" if logic.conjunction == "product" and (positive or logic.log):
                return self._tally(node, positive, lean)
        if not positive:
            return 1 - self.truth(node, True, -lean)
        if node.op == "is":
            return forms.make("step", [forms.lead(node)]) if self.decided else forms.chance(node)
        if node.op == "implies":
            condition, consequence = self.truth(args[0]), self.truth(args[1], True, lean)
            if logic.implication == "goguen":
                return 1 - forms.make("/", [forms.relu(condition - consequence), condition])
            return 1 - forms.product([forms.make("step", [condition - consequence]), 1 - consequence])
        return self._count(node, lean) if node.op == "count" else forms.fact(node)

    def _only_comparisons(self, node: Node) -> bool:
        if node not in self._pure:
            logical = node.op not in ("is", "truth", "mean", "average") and all(map(self._only_comparisons, node.args))
            self._pure[node] = node.op in ("near", "compare") or logical
        return self._pure[node]

    def _join(self, family: str, conjunctive: bool, readings: Sequence[Reading], timed: bool = False) -> Form:
        """A conjunction or disjunction of the readings; if `timed`, of one reading over the sequence."""
        forms = self.forms
        if not conjunctive and not self.logic.log:
            return 1 - self._join(family, True, [(node, not sign, -lean) for node, sign, lean in readings], timed)
        truths = [self.truth(*reading) for reading in readings]
        if family == "lukasiewicz":
            missing = total(1 - truth for truth in truths)
            return forms.relu(1 - (forms.over_time("total", missing) if timed else missing))
        op = "min" if family == "godel" else "product" if conjunctive else "either"
        if timed:
            return forms.over_time(op, truths[0], float(conjunctive))
        return forms.product(truths) if op == "product" else forms.make(op, truths)

    def _tally(self, node: Node, positive: bool, lean: int) -> Form:
        """In product logic, a count is as true as it is probable when its operands are independent."""
        (least, most, _), (bodies, shape) = node.data, count_shape(node)
        lean *= ((most == inf) - (least == -inf)) * (1 if positive else -1)
        operands = [self.truth(body, sign, lean if sign else -lean) for sign in (True, False) for body in bodies]
        return self.forms.make("tally", operands, (shape, least, most, positive))

    def _count(self, node: Node, lean: int) -> Form:
        """Łukasiewicz logic adds the truths up, and Gödel logic takes the k-th largest."""
        forms, (least, most, _), (bodies, shape) = self.forms, node.data, count_shape(node)
        lacks = []
        for bound, side in ((least, 1), (most, -1)):
            truths = [self.truth(body, True, lean * side) for body in bodies] if abs(bound) < inf else []
            if truths and self.logic.conjunction == "godel":
                reached = forms.make("ranked", truths, (shape, bound + (side < 0), False))
                lacks.append(1 - reached if side > 0 else reached)
            elif truths:
                lacks.append(forms.relu((bound - self.weighed(truths, shape)) * side))
        if self.logic.conjunction == "godel":
            return forms.least([1 - lack for lack in lacks])
        return forms.relu(1 - total(lacks))

    def weighed(self, truths: Sequence[Form], shape: tuple[Any, ...]) -> Form:
        """The weighted sum of a count's operands."""
        terms = zip(truths, *shape[:2], strict=True)
        return total((self.forms.over_time("total", truth) if timed else truth) * w for truth, w, timed in terms)

    def comparison(self, node: Node, positive: bool) -> tuple[tuple[str, bool], Form, Form, Form]:
        """A "near" node or its negation as `gap mark 0`, with the size of the gap, and 1 where the gap is defined."""
        (mark, bare), (gap, conditions), (size, _) = node.data, *map(self._number, node.args)
        defined = self.forms.product(conditions)
        return ((mark, bare), gap, size, defined) if positive else ((OPPOSITE[mark], bare), -gap, size, defined)

    def _number(self, node: Node) -> tuple[Form, list[Form]]:
        """A term, and the conditions for it to be defined: no position is off its sequence and no divisor is zero."""
        if node not in self._numbers:
            form, conditions = self._new_number(node)
            self._numbers[node] = form, list({id(c): c for c in conditions if c is not ONE}.values())
        return self._numbers[node]

    def _new_number(self, node: Node) -> tuple[Form, list[Form]]:
        forms = self.forms
        if not node.uses & OUTPUTS:
            return forms.fact(node), [forms.fact(node, DEFINED)]
        if node.op == "number":
            return forms.number(node), [forms.inside(node.data[-1])]
        if node.op == "p" and node.data is None:
            return forms.chance(node.args[0]), []
        if node.op == "p" or node.op not in NUMERIC:
            plain = self if self.logic == Logic() else Fuzzy(forms, Logic(), decided=self.decided)
            return plain.truth(node.args[0] if node.op == "p" else node), []
        operands = [self._number(arg) for arg in node.args]
        args, conditions = [form for form, _ in operands], [c for _, some in operands for c in some]
        match node.op:
            case "total":
                return forms.over_time("total", forms.product([args[0], forms.product(conditions)])), []
            case "sum":
                return total(arg * sign for arg, sign in zip(args, node.data, strict=True)), conditions
            case "*":
                return forms.product(args), conditions
            case "/" if not args[1].terms:
                return (args[0] * (1 / args[1].bias), conditions) if args[1].bias else (ZERO, [ZERO])
            case "/":
                conditions.append(forms.make("step", [forms.make("abs", args[1:])]))
            case "min":
                return forms.least(args), conditions
            case "max":
                return -forms.least([-arg for arg in args]), conditions
        return forms.make(node.op, args), conditions
