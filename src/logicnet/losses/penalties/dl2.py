"""DL2 (Fischer et al., 2019): a loss that is zero exactly where a ground formula holds, as a form."""

from collections.abc import Sequence
from math import inf

from logicnet.language.ir import CONTINUOUS, FRACTION, Node
from logicnet.losses.penalties.fuzzy import Fuzzy, Logic, count_shape
from logicnet.losses.penalties.ir import ZERO, Form, Forms, total

MAX_CORNERS = 4096


def _is_plain(node: Node) -> bool:
    return node.op in ("is", "truth") or (node.op == "not" and _is_plain(node.args[0]))


class Dl2:
    """With `nearest`, a disjunction costs its cheapest operand in place of the product of them all. With `decided`,
    a label or class is read from what the network decides, and costs the gap between the logits.
    """

    def __init__(self, forms: Forms, nearest: bool = False, decided: bool = False) -> None:
        self.forms, self.nearest, self.decided = forms, nearest, decided
        self.plain = Fuzzy(forms, Logic(), decided=decided)
        self._losses: dict[tuple[Node, bool], Form] = {}

    def loss(self, node: Node, positive: bool = True) -> Form:
        """The loss of `node`, or of its negation."""
        if (node, positive) not in self._losses:
            found = self._read(node, positive)
            if node.uses & FRACTION and node.op in ("and", "or", "implies", "iff", "count", "all", "any"):
                # Means can add up to a whole truth although none of them is whole.
                falsity = self.plain.truth(node, not positive)
                broken = self.forms.make("step", [falsity - 1e-6])
                found = self.forms.product([broken, found + falsity])
            self._losses[node, positive] = found
        return self._losses[node, positive]

    def _read(self, node: Node, positive: bool) -> Form:
        forms, args = self.forms, node.args
        match node.op:
            case "not":
                return self.loss(args[0], not positive)
            case "and" | "or":
                losses = [self.loss(arg, positive) for arg in args]
                return total(losses) if (node.op == "and") == positive else self.either(losses, node)
            case "implies" | "iff" if positive and not self.decided and all(map(_is_plain, args)):
                gap = self.plain.truth(args[0]) - self.plain.truth(args[1])
                return self._excess(gap if node.op == "implies" else forms.make("abs", [gap]))
            case "implies":
                losses = [self.loss(args[0], not positive), self.loss(args[1], positive)]
                return self.either(losses, node) if positive else total(losses)
            case "iff":
                ways = [[self.loss(args[0], sign), self.loss(args[1], sign != positive)] for sign in (False, True)]
                return total(self.either(way, node) for way in ways)
            case "all" | "any":
                body = self.loss(args[0], positive)
                return forms.over_time("total", body) if (node.op == "all") == positive else self.sometime(body)
            case "mean":
                return total(self.loss(arg, positive) for arg in args) * (1 / len(args))
            case "average":
                return forms.over_time("mean", self.loss(args[0], positive), float(not positive))
            case "count":
                least, most = node.data[:2]
                if positive:
                    return self._bound(node, least, False) + self._bound(node, most, True)
                sides = [(least - 1, True), (most + 1, False)]
                return self.either([self._bound(node, *side) for side in sides if abs(side[0]) < inf], node)
            case "near":
                mark, gap, size, defined = self.plain.comparison(node, positive)
                miss = forms.product([defined, self._miss(mark, gap, size)])
                return miss + (1 - defined) if positive else miss
            case "is" if self.decided:
                lead = forms.lead(node)
                if not positive and forms.layout.outputs[node.data[0]].kind == "label":
                    return forms.relu(lead)
                return forms.make("miss", [-lead if positive else lead, ZERO], ("<", False))
        return self._excess(self.plain.truth(node, not positive))

    def _excess(self, gap: Form) -> Form:
        """A gap between probabilities, or zero within the tolerance: a sigmoid never quite reaches 0 or 1."""
        return self.forms.make("excess", [gap]) if gap.terms else self.forms.relu(gap)

    def either(self, losses: Sequence[Form], node: Node) -> Form:
        if self.nearest:
            return self.forms.least(losses)
        bounded = node.op != "count" and all(map(_is_plain, node.args)) and not self.decided
        return self.forms.product(losses, "product" if bounded else "joint")

    def sometime(self, loss: Form) -> Form:
        return self.forms.over_time("min" if self.nearest else "joint", loss, 1.0)

    def _miss(self, mark: tuple[str, bool], gap: Form, size: Form) -> Form:
        return self.forms.make("miss", [gap, size], mark)

    def _bound(self, node: Node, bound: float, upper: bool) -> Form:
        """One side of a count. Probabilities are added up; of comparisons, the cheapest that would do are charged."""
        if abs(bound) == inf:
            return ZERO
        bodies, shape = count_shape(node)
        if node.uses & CONTINUOUS or self.decided:
            return self.forms.make("cheapest", [self.loss(body, not upper) for body in bodies], (shape, bound, upper))
        excess = self.plain.weighed([self.plain.truth(body) for body in bodies], shape) - bound
        return self._excess(excess if upper else -excess)


class Thresholds(Dl2):
    """How false a formula made of comparisons is in fuzzy logic: its DL2 loss, up to 1.

    Each comparison is scaled so that a miss by probabilities of 0 and 1 costs at least 1.
    """

    def falsity(self, node: Node, positive: bool) -> Form:
        return self.forms.cap(self.loss(node, positive))

    def _miss(self, mark: tuple[str, bool], gap: Form, size: Form) -> Form:
        forms = self.forms
        slopes = [slope for term, slope in gap.terms.items() if term.moves]
        rest = Form({term: slope for term, slope in gap.terms.items() if not term.moves}, gap.bias)
        if rest.terms and len(slopes) == 1 and mark[0] in ("<", "<="):
            widest = forms.make("abs", [rest + max(slopes[0], 0)])
            return super()._miss(mark, forms.make("/", [gap, widest]), forms.make("/", [size, widest]))
        corners = {gap.bias}
        for slope in slopes:
            corners |= {round(corner + slope, 12) for corner in corners} if len(corners) < MAX_CORNERS else set()
        misses = [abs(c) for c in corners if c > 1e-9 or (mark[0] == "=" and c < -1e-9)] if not rest.terms else []
        scale = 1 / min(misses, default=1.0)
        return super()._miss(mark, gap * scale, size * scale)
