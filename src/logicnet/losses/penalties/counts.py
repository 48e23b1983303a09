"""What the fuzzy and DL2 readers need to know of a count, whether its bounds are fixed or given."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

from logicnet.language import ir
from logicnet.language.ir import STEP, Node, Place, may_be_absent
from logicnet.language.node_store import NodeStore
from logicnet.language.value_set import ValueSet
from logicnet.losses.penalties.ir import ONE, Form, Forms, total

MAX_CASES = 2_500  # joint values of two classes whose sum is read case by case


class CountShape(NamedTuple):
    """A count's weights, which operands are sums over the sequence, and whether it also reads the current position."""

    weights: tuple[float, ...]
    timed: tuple[bool, ...]
    steps: bool


class CountParts(NamedTuple):
    """`bodies` has each operand, with the body in place of a sum over the sequence. A missing bound is None."""

    bodies: list[Node]
    shape: CountShape
    least: Form | None
    most: Form | None


def count_parts(count: ir.Count | ir.GivenCount, forms: Forms) -> CountParts:
    timed = tuple(isinstance(operand, ir.Total) for operand in count.operands)
    bodies = [operand.operand if isinstance(operand, ir.Total) else operand for operand in count.operands]
    shape = CountShape(count.weights, timed, any(timed) and bool(count.uses & STEP))

    def bound(written: Node | float | None) -> Form | None:
        if written is None or written in (-inf, inf):
            return None
        if isinstance(written, int | float):
            return Form(bias=written)
        # A given bound may be as good as infinite. One past the largest sum says the same, at a loss of a usual size.
        beyond = weighted_sum([ONE] * len(bodies), shape, forms) + 1
        return forms.least([forms.fact(written), beyond])

    return CountParts(bodies, shape, bound(count.least), bound(count.most))


def weighted_sum(truths: Sequence[Form], shape: CountShape, forms: Forms) -> Form:
    """What the truths of a count's bodies add up to."""
    terms = []
    for truth, weight, timed in zip(truths, shape.weights, shape.timed, strict=True):
        terms.append((forms.over_time("total", truth) if timed else truth) * weight)
    return total(terms)


def as_cases(count: ir.GivenCount, forms: Forms, nodes: NodeStore) -> Node | None:
    """A sum of two small classes, such as `d[0] + d[1] = s`, as a disjunction of their values; None for any other.

    A count treats its operands as independent, which the values of one class are not, and it would be content with a
    sum that is right only on average.
    """
    added: dict[tuple[int, Place | None], list[tuple[ir.Atom, bool, int]]] = defaultdict(list)
    for operand, weight in zip(count.operands, count.weights, strict=True):
        atom = operand.operand if isinstance(operand, ir.Not) else operand
        if not isinstance(atom, ir.Atom):
            return None
        added[atom.output, atom.place].append((atom, atom is operand, weight))
    outputs = forms.layout.outputs
    if len(added) != 2 or len(count.operands) == 2 or prod(outputs[output].size for output, _ in added) > MAX_CASES:
        return None

    def branches(output: int, place: Place | None) -> list[tuple[Node, int]]:
        """Each amount that the output can add, after the truth that it does."""
        amounts: dict[int, list[int]] = defaultdict(list)
        if may_be_absent(place):  # off the end every atom is false, which may add up as no value does
            amounts[sum(weight for _, positive, weight in added[output, place] if not positive)] = []
        for value in range(outputs[output].size):
            holding = [weight for atom, positive, weight in added[output, place] if (value in atom.values) == positive]
            amounts[sum(holding)].append(value)
        # The first is "none of the others", which takes in a false label and a position off the end.
        first, *others = amounts
        found = [(nodes.atom(output, ValueSet.of(amounts[amount]), place), amount) for amount in others]
        rest = ValueSet.of(value for amount in others for value in amounts[amount])
        return [(nodes.negate(nodes.atom(output, rest, place)), first), *found]

    outer, inner = (branches(*variable) for variable in added)
    cases = []
    for first, amount in outer:
        then = nodes.disjoin(nodes.conjoin([second, nodes.came_to(count, amount + more)]) for second, more in inner)
        cases.append(nodes.conjoin([first, then]))
    return nodes.disjoin(cases)
