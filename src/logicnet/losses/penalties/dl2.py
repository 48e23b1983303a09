"""DL2 (Fischer et al., 2019): a loss that is zero exactly where a ground formula holds, as a form."""

from collections.abc import Sequence
from typing import assert_never

from logicnet.language import ir
from logicnet.language.ir import CONTINUOUS, FRACTION, OUTPUTS, Node
from logicnet.losses.penalties.counts import CountParts, as_cases, count_parts, weighted_sum
from logicnet.losses.penalties.fuzzy import Fuzzy, GapTest
from logicnet.losses.penalties.ir import ZERO, Form, Forms, total
from logicnet.losses.penalties.logic import Logic

MAX_CORNERS = 4096
ROUNDING = 1e-6  # by which means of whole truths may fall short of one


def _is_literal(node: Node) -> bool:
    if isinstance(node, ir.Not):
        node = node.operand
    return isinstance(node, ir.Atom | ir.GivenTruth)


class Dl2:
    """Reads formulas as DL2 losses.

    Args:
        forms: Where terms are built.
        nearest: Whether a disjunction costs its cheapest operand, in place of the product of them all.
        decided: Whether a label or class is read from what the network decides, and costs the gap between the logits.
    """

    def __init__(self, forms: Forms, nearest: bool = False, decided: bool = False) -> None:
        self.forms = forms
        self.nearest = nearest
        self.decided = decided
        self.plain = Fuzzy(forms, Logic(), decided=decided)
        self._losses: dict[tuple[Node, bool], Form] = {}

    def loss(self, node: Node, positive: bool = True) -> Form:
        """The loss of `node`, or of its negation."""
        if (node, positive) not in self._losses:
            found = self._read(node, positive)
            if node.uses & FRACTION and not isinstance(node, ir.Not | ir.Mean | ir.Average | ir.Near):
                # Means can add up to a whole truth although none of them is whole.
                falsity = self.plain.truth(node, not positive)
                broken = self.forms.make("step", [falsity - ROUNDING])
                found = self.forms.product([broken, found + falsity])
            self._losses[node, positive] = found
        return self._losses[node, positive]

    def _read(self, node: Node, positive: bool) -> Form:
        assert not isinstance(node, ir.Number), "a number is never read as a truth"
        forms = self.forms
        match node:
            case ir.Not():
                return self.loss(node.operand, not positive)
            case ir.And() | ir.Or():
                losses = [self.loss(arg, positive) for arg in node.args]
                if isinstance(node, ir.And) == positive:
                    return total(losses)
                return self._either(losses, node.args)
            case ir.Implies() | ir.Iff() if positive and self._are_probabilities(node.args):
                gap = self.plain.truth(node.left) - self.plain.truth(node.right)
                return forms.excess(gap if isinstance(node, ir.Implies) else forms.make("abs", [gap]))
            case ir.Implies():
                losses = [self.loss(node.left, not positive), self.loss(node.right, positive)]
                return self._either(losses, node.args) if positive else total(losses)
            case ir.Iff():
                ways = [[self.loss(node.left, sign), self.loss(node.right, sign != positive)] for sign in (False, True)]
                return total(self._either(way, node.args) for way in ways)
            case ir.Always() | ir.Sometime():
                body = self.loss(node.operand, positive)
                if isinstance(node, ir.Always) == positive:
                    return forms.over_time("total", body)
                return self.sometime(body, self._are_probabilities(node.args))
            case ir.Mean():
                return total(self.loss(arg, positive) for arg in node.args) * (1 / len(node.args))
            case ir.Average():
                return forms.over_time("mean", self.loss(node.operand, positive), float(not positive))
            case ir.GivenCount() if cases := as_cases(node, forms, self.plain.nodes):
                return self.loss(cases, positive)
            case ir.Count() | ir.GivenCount():
                return self._count(node, positive)
            case ir.InTable() if node.uses & OUTPUTS:
                return self.loss(self.plain.spelled(node), positive)
            case ir.Path() if node.uses & OUTPUTS:
                degrees = self.loss(self.plain.spelled(node), positive)
                cycle = self.plain.cycle(node)
                return degrees + forms.excess(cycle) if positive else self._either([degrees, forms.excess(1 - cycle)])
            case ir.Matches():
                return forms.make("match", [self.loss(arg) for arg in node.args], (node.automaton, positive, "total"))
            case ir.Near():
                test = self.plain.comparison(node, positive)
                miss = forms.product([test.defined, self._miss(test)])
                return miss + (1 - test.defined) if positive else miss
            case ir.Atom() if self.decided:
                lead = forms.lead(node)
                if not positive and forms.layout.outputs[node.output].kind == "label":
                    return forms.relu(lead)  # a logit of zero decides for "false"
                return forms.make("miss", [-lead if positive else lead, ZERO], ("<", False))
            case ir.Atom() | ir.Const() | ir.GivenTruth() | ir.Compare() | ir.Shifted() | ir.InTable() | ir.Path():
                return forms.excess(self.plain.truth(node, not positive))
            case _:
                assert_never(node)

    def _are_probabilities(self, operands: Sequence[Node]) -> bool:
        """Whether each operand costs one minus a probability, so that a product of their losses is one too."""
        return not self.decided and all(map(_is_literal, operands))

    def _either(self, losses: Sequence[Form], operands: Sequence[Node] | None = None) -> Form:
        if self.nearest:
            return self.forms.least(losses)
        if operands is not None and self._are_probabilities(operands):
            return self.forms.product(losses)
        return self.forms.product(losses, "joint")

    def sometime(self, loss: Form, probability: bool = False) -> Form:
        """The loss of "at some position". `probability` says that `loss` is one minus a probability."""
        if self.nearest:
            return self.forms.over_time("min", loss, 1.0)
        return self.forms.over_time("product" if probability else "joint", loss, 1.0)

    def _miss(self, test: GapTest) -> Form:
        return self.forms.make("miss", [test.gap, test.size], (test.mark, test.bare))

    def _count(self, node: ir.Count | ir.GivenCount, positive: bool) -> Form:
        count = count_parts(node, self.forms)
        by_cheapest = bool(node.uses & CONTINUOUS) or self.decided
        sides = []
        if count.least is not None:
            bound = count.least if positive else count.least - 1
            sides.append(self._bound(count, bound, not positive, by_cheapest))
        if count.most is not None:
            bound = count.most if positive else count.most + 1
            sides.append(self._bound(count, bound, positive, by_cheapest))
        return total(sides) if positive else self._either(sides)

    def _bound(self, count: CountParts, bound: Form, upper: bool, by_cheapest: bool) -> Form:
        """One side of a count. Probabilities are added up; of comparisons, the cheapest that would do are charged."""
        if by_cheapest:
            losses = [self.loss(body, not upper) for body in count.bodies]
            return self.forms.make("cheapest", [*losses, bound], (count.shape, upper))
        excess = weighted_sum([self.plain.truth(body) for body in count.bodies], count.shape, self.forms) - bound
        return self.forms.excess(excess if upper else -excess)


class Thresholds(Dl2):
    """How false a formula made of comparisons is in fuzzy logic: its DL2 loss, up to 1.

    Each comparison is scaled so that a miss by probabilities of 0 and 1 costs at least 1.
    """

    def falsity(self, node: Node, positive: bool) -> Form:
        return self.forms.cap(self.loss(node, positive))

    def _miss(self, test: GapTest) -> Form:
        forms = self.forms
        gap = test.gap
        slopes = [slope for term, slope in gap.terms.items() if term.moves]
        rest = Form({term: slope for term, slope in gap.terms.items() if not term.moves}, gap.bias)
        if not rest.terms:
            scale = 1 / _smallest_miss(gap.bias, slopes, test.mark)
            return super()._miss(test._replace(gap=gap * scale, size=test.size * scale))
        if len(slopes) == 1 and test.mark in ("<", "<="):
            widest = forms.make("abs", [rest + max(slopes[0], 0)])
            scaled = test._replace(gap=forms.make("/", [gap, widest]), size=forms.make("/", [test.size, widest]))
            return super()._miss(scaled)
        return super()._miss(test)


def _smallest_miss(bias: float, slopes: list[float], mark: str) -> float:
    """The least by which `bias + the sum of slope x probability (mark) 0` fails at probabilities of 0 and 1."""
    corners = {bias}
    for slope in slopes:
        if len(corners) < MAX_CORNERS:
            corners |= {round(corner + slope, 12) for corner in corners}
    if mark == "=":
        corners = {abs(corner) for corner in corners}
    return min((corner for corner in corners if corner > 1e-9), default=1.0)
