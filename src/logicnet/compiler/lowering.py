"""Groundings to the compiler's formulas, and leftover formulas back to ground nodes that the givens decide."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce
from math import inf
from operator import or_
from typing import NamedTuple, assert_never
from zlib import crc32

from logicnet.compiler.formulas import (
    ATOM,
    CLAMP,
    DIAGRAM,
    EVERY,
    FALSE,
    MATCH,
    SIGNAL,
    STRIDE,
    SUM,
    TAIL,
    TRUE,
    Formulas,
    Number,
)
from logicnet.errors import RuleError
from logicnet.language import ir
from logicnet.language.ast import Rule
from logicnet.language.ir import DISCRETE, FRACTION, GIVEN, NO_LIMIT, STEP, WHOLE, Grounding, Node, walk
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.spelling import path_by_rounds, table_by_cases
from logicnet.language.value_set import ValueSet

MAX_FRACTIONS = 10  # fractional givens that one soft grounding may mix with outputs
# A COUNT has a bit for each total, and a count against a given is a COUNT for each total. Past the first two sizes
# they give way to a SUM, which only automata can read. A sequence has no SUM, so there the other two are limits.
SMALL_COUNT = 1_000
SMALL_GIVEN_COUNT = 20
MAX_COUNT = 1_000_000
MAX_GIVEN_COUNT = 2_000
FEW_OPERANDS = 12  # with these a count has few totals, whatever its weights
MANY_CASES = 64
# A table within all three is written out as formulas, which every way to compile can read. Others are a DIAGRAM.
SMALL_TABLE = 2_000  # cells
FEW_OPTIONS = 64  # of a column
FEW_GIVEN_OPTIONS = 4
MAX_SPELLED_VERTICES = 64  # of a path at the positions of a sequence, which has no DIAGRAM
_MEAN_OVER_SEQUENCE = "it takes a mean inside a sum over the whole sequence, or of one."
_PAY_BY_POSITION = 'Start it with "forall t:" so that each position pays separately, or use fuzzy_loss.'


class SumTest(NamedTuple):
    """What a SUM asks of its total.

    Attributes:
        truth_at: The formula for each total: TRUE, FALSE, or a SIGNAL.
        settles_at: A total from which that no longer changes.
    """

    truth_at: Callable[[int], int]
    settles_at: int


class Lowering:
    """Lowers one set of rules into one store.

    A yes/no condition on the givens becomes a variable of its own, private to its grounding, whose weight is 0 or
    1 for each row. That keeps `at_most(3, pick[i] and heavy[i] for i)` polynomial, and leaves groundings that
    share only givens independent. A fractional given stays a SIGNAL, and is weighed once the outputs are decided.

    For the rules of a link, the variables one STRIDE ahead are those of its second end.

    Attributes:
        conditions: For each such variable, the truth about the givens that each value stands for. Just one holds.
            The givens in a column of a large table are one condition, with a value for each option and one for none.
        made_diagrams: Whether some formula is a DIAGRAM.
        sum_tests: The test of each SUM, by its number.
        yes_or_no: The slots of the givens that a soft rule can read only as 0 or 1, each with that rule.
    """

    def __init__(self, layout: Layout, rules: Sequence[Rule], sequence: bool) -> None:
        self.rules = rules
        self.store = Formulas((output.size for output in layout.outputs), sequence)
        self.conditions: dict[int, tuple[Node, ...]] = {}
        self.made_diagrams = False
        self.sum_tests: list[SumTest] = []
        self.yes_or_no: dict[int, Rule] = {}
        self.nodes = NodeStore()
        self._shifted: dict[tuple[int, int], int] = {}
        # These three are about the grounding at hand.
        self._done: dict[tuple[Node, int | None], int] = {}
        self._promises: list[int] = []
        self._fractional: set[Node] = set()

    def constraints(self, groundings: Sequence[Grounding]) -> list[tuple[int, int]]:
        """(rule, constraint) pairs, in an order that does not depend on the order of the rules."""
        keys: dict[Node, int] = {}
        found = []
        for grounding in sorted(groundings, key=lambda grounding: _sort_key(grounding.node, keys)):
            try:
                found += [(grounding.rule, constraint) for constraint in self._grounding(grounding)]
            except RuleError as error:
                raise error.prefixed(f'The teacher cannot serve rule "{self.rules[grounding.rule].title}": ') from None
        return found

    def _grounding(self, grounding: Grounding) -> list[int]:
        store = self.store
        hard = self.rules[grounding.rule].weight is None
        self._done = {}
        self._promises = []
        self._fractional = set()
        if not hard and grounding.node.uses & GIVEN:
            self._fractional = self._fractional_nodes(grounding)
        if not grounding.every_step:
            if hard:
                formulas = [self._lower(self.nodes.conjoin(self._as_implications(grounding.node)), None)]
            else:
                pieces = [grounding.node] if self._fractional else self._as_implications(grounding.node)
                formulas = [store.soft(self._lower(piece, None), grounding.rule) for piece in pieces]
            return [*formulas, *self._promises]
        lag, exists, body = self._template(grounding.node)
        formula = self._either([store.negate(exists), body])
        if not hard:
            formula = store.soft(formula, grounding.rule)
        early = [self.shift(formula, by) for by in range(1, lag + 1)]
        return [*early, store.make(EVERY, (formula,)), *self._promises]

    def _as_implications(self, node: Node) -> list[Node]:
        """`(y = 1 and a) or (y = 2 and b) or ...` as the pieces `y in {1, 2, ...}`, `y = 1 -> a`, and so on.

        The cases exclude each other, so at most one piece is broken, and together they cost what the whole does. That
        pays where the cases are many, or where each holds a sum of its own, as those of `x * (y + z) = given` do.
        """
        if not isinstance(node, ir.Or) or self.store.sequence:
            return [node]
        has_sums = node.uses & GIVEN and any(isinstance(inner, ir.GivenCount) for inner in walk([node]))
        if len(node.args) < MANY_CASES and not has_sums:
            return [node]
        return self._under_guards([], node)

    def _under_guards(self, guards: list[Node], node: Node) -> list[Node]:
        """Pieces that together say "the guards imply `node`", with cases inside cases taken apart too."""
        nodes = self.nodes
        cases = _exclusive_cases(node)
        if not cases:
            return [nodes.implies(nodes.conjoin(guards), node)]
        first = cases[0][0]
        union = ValueSet.of_ranges(bounds for guard, _ in cases for bounds in guard.values.ranges)
        pieces = [nodes.implies(nodes.conjoin(guards), nodes.atom(first.output, union, first.place))]
        for guard, rest in cases:
            pieces += self._under_guards([*guards, guard], nodes.conjoin(rest))
        return pieces

    def _fractional_nodes(self, grounding: Grounding) -> set[Node]:
        """The nodes of a soft grounding that a given may make fractional.

        Each subset of its fractional givens may need a leaf of its own. Where there are too many subsets, the
        givens are read as yes/no conditions, and `yes_or_no` records that they must be.
        """
        root = grounding.node
        found: set[Node] = set()
        for node in walk([root]):
            if isinstance(node, ir.GivenTruth):
                if node.given.slot not in grounding.crisp_givens:
                    found.add(node)
            elif not isinstance(node, ir.Compare | ir.CountLimit) and found.intersection(node.args):
                found.add(node)
        for piece in root.args if isinstance(root, ir.Mean) else [root]:
            mixed = [node for node in walk([piece]) if node in found and node.uses & DISCRETE]
            signals = {arg for node in mixed for arg in node.args if arg in found and not arg.uses & DISCRETE}
            if len(signals) > MAX_FRACTIONS or any(isinstance(node, ir.OverSequence) for node in mixed):
                slots = [node.given.slot for node in found if isinstance(node, ir.GivenTruth)]
                self.yes_or_no.update(dict.fromkeys(slots, self.rules[grounding.rule]))
                return set()
        return found

    def _template(self, node: Node) -> tuple[int, int, int]:
        """A formula about position t, seen from the earliest position that it mentions.

        Gives how far back that is, the truth of "position t exists", and the formula.
        """
        atoms = []
        stack = [node]
        while stack:
            item = stack.pop()
            if item.uses & STEP:
                if isinstance(item, ir.Atom) and item.place is not None:
                    atoms.append((item.place.offset, item.output))
                stack += set(item.args)
        earliest, output = min(atoms, default=(0, 0))
        lag = max(-earliest, 0)
        exists = TRUE
        if lag:
            exists = self.store.atom(output + STRIDE * lag, (1 << self.store.sizes[output]) - 1)
        return lag, exists, self._lower(node, lag)

    def _lower(self, node: Node, lag: int | None) -> int:
        """`lag` is how far ahead the current position lies; None outside any walk over positions."""
        formula = self._done.get((node, lag))
        if formula is None:
            formula = self._done[node, lag] = self._build(node, lag)
        return formula

    def _build(self, node: Node, lag: int | None) -> int:
        store = self.store
        if not node.uses & DISCRETE:
            return self._about_givens(node, lag)
        if lag is not None and node.uses & WHOLE and not node.uses & STEP and store.crisp[self._lower(node, None)]:
            # A fact about the whole sequence, needed at every position: guess it first, and verify the guess.
            guess = store.add_variable()
            store.timeless.add(guess)
            self._promises.append(self._same(store.atom(guess, 2), self._lower(node, None)))
            return store.atom(guess, 2)
        match node:
            case ir.Atom(place=ir.Place(kind="last", offset=offset)):
                return store.any_of(self._each(self._before_the_end(node, offset)))
            case ir.Atom():
                offset = 0 if node.place is None else node.place.offset
                if node.uses & STEP:
                    offset += lag or 0
                return store.atom(node.output + STRIDE * offset, store.mask(node.output, node.values.ranges))
            case ir.Implies():
                condition = self._lower(node.left, lag)
                consequence = self._lower(node.right, lag)
                return self._either([store.negate(condition), consequence])
            case ir.Not():
                return store.negate(self._lower(node.operand, lag))
            case ir.Or():
                return self._disjunction(node, lag)
            case ir.And():
                return store.clamp([(self._lower(arg, lag), 1) for arg in node.args], 1 - len(node.args))
            case ir.Iff():
                return self._same(self._lower(node.left, lag), self._lower(node.right, lag))
            case ir.Mean():
                return store.clamp([(self._lower(arg, lag), Fraction(1, len(node.args))) for arg in node.args], 0)
            case ir.Count():
                return self._count(node, lag)
            case ir.GivenCount():
                return self._given_count(node, lag)
            case ir.InTable():
                return self._table(node, lag)
            case ir.Path():
                return self._path(node, lag)
            case ir.Matches():
                return store.make(MATCH, (tuple(self._lower(arg, 0) for arg in node.args), node.automaton, 0, False))
            case ir.Always():
                return store.negate(store.any_of(self._each(self.nodes.negate(node.operand))))
            case ir.Sometime():
                return store.any_of(self._each(node.operand))
            case ir.Average():
                raise RuleError(_MEAN_OVER_SEQUENCE, hint=_PAY_BY_POSITION)
            case _:
                # The grounder writes comparisons of labels and classes as logic, so none of these reads one.
                if isinstance(node, ir.Const | ir.Number | ir.GivenTruth | ir.Compare | ir.Near | ir.Shifted):
                    raise AssertionError(node)
                assert_never(node)

    def _before_the_end(self, atom: ir.Atom, offset: int) -> Node:
        """A formula that holds at the last position if `atom` does `offset` from there, and at no other position."""
        nodes = self.nodes
        any_value = ValueSet.between(0, self.store.sizes[atom.output])
        goes_on = nodes.atom(atom.output, any_value, ir.Place("step", 1))
        return nodes.conjoin([nodes.atom(atom.output, atom.values, ir.Place("step", offset)), nodes.negate(goes_on)])

    def _about_givens(self, node: Node, lag: int | None) -> int:
        store = self.store
        if isinstance(node, ir.Const):
            return store.clamp([], Fraction(node.value))
        if node.uses & FRACTION or node in self._fractional or (store.sequence and lag is None):
            return store.make(SIGNAL, (node, lag if node.uses & STEP else None, False))
        variable = store.add_variable()
        self.conditions[variable] = (self.nodes.negate(node), node)
        return store.atom(variable + STRIDE * (lag or 0), 2)

    def _table(self, table: ir.InTable, lag: int | None) -> int:
        store = self.store
        if store.sequence or _is_small(table):
            return self._lower(table_by_cases(self.nodes, table), lag)
        operands = []
        for options in table.columns:
            if any(option.uses & DISCRETE for option in options):
                operands += [self._lower(option, lag) for option in options]
                continue
            variable = store.add_variable(len(options) + 1)
            unlisted = self.nodes.negate(self.nodes.count([(1, option) for option in options], least=1))
            self.conditions[variable] = (*options, unlisted)
            operands += [store.atom(variable, store.mask(variable, [(at, at + 1)])) for at in range(len(options))]
        self.made_diagrams = True
        return store.make(DIAGRAM, (tuple(operands), table.relation, False))

    def _path(self, path: ir.Path, lag: int | None) -> int:
        if not self.store.sequence:
            self.made_diagrams = True
            return self.store.make(DIAGRAM, (tuple(self._lower(arg, lag) for arg in path.args), path.graph, False))
        if path.graph.vertices > MAX_SPELLED_VERTICES:
            message = f"beside a sequence, the graph of a path may have at most {MAX_SPELLED_VERTICES} nodes."
            raise RuleError(message, hint="Use fuzzy_loss.")
        return self._lower(path_by_rounds(self.nodes, path), lag)

    def _disjunction(self, node: ir.Or, lag: int | None) -> int:
        """Tests of one sum become one gate, so that it is added up once. A remainder has one for each of its totals."""
        tests: dict[tuple[object, ...], list[ir.Count]] = defaultdict(list)
        for arg in node.args:
            if isinstance(arg, ir.Count) and not self.store.sequence:
                tests[arg.args, arg.weights].append(arg)
        joined: dict[Node, int] = {}
        for counts in tests.values():
            if len(counts) > 1 and (gate := self._any_count(counts)) is not None:
                joined.update(dict.fromkeys(counts, FALSE))
                joined[counts[0]] = gate
        return self._either([joined[arg] if arg in joined else self._lower(arg, lag) for arg in node.args])

    def _any_count(self, counts: list[ir.Count]) -> int | None:
        """The gate that holds where any of these tests of one sum does. None if its operands are not all crisp."""
        first = counts[0]
        terms = [(self._lower(arg, None), int(weight)) for arg, weight in zip(first.args, first.weights, strict=True)]
        if not all(self.store.crisp[operand] for operand, _ in terms):
            return None
        total = sum(weight for _, weight in terms)
        if not _has_many_totals(total, len(terms)):
            return self.store.count(terms, reduce(or_, (_allowed_totals(count, total) for count in counts)))
        return self._sum(terms, SumTest(partial(_truth_of_any, counts), total))

    def _either(self, operands: list[int]) -> int:
        if all(map(self.store.crisp.__getitem__, operands)):
            return self.store.any_of(operands)
        return self.store.clamp([(operand, 1) for operand in operands], 0)

    def _same(self, left: int, right: int) -> int:
        store = self.store
        if store.crisp[left] and store.crisp[right]:
            return store.count([(left, 1), (right, 1)], 0b101)
        forwards = self._either([store.negate(left), right])
        backwards = self._either([store.negate(right), left])
        return store.clamp([(forwards, 1), (backwards, 1)], -1)

    def _each(self, body: Node) -> list[int]:
        """Operands whose sum is the sum of `body` over the whole sequence."""
        store = self.store
        lag, exists, formula = self._template(body)
        if not store.crisp[formula]:
            raise RuleError(_MEAN_OVER_SEQUENCE, hint=_PAY_BY_POSITION)
        formula = store.all_of([exists, formula])
        return [*(self.shift(formula, by) for by in range(1, lag + 1)), store.make(TAIL, (formula,))]

    def _count(self, node: ir.Count, lag: int | None) -> int:
        store = self.store
        terms: list[tuple[int, int]] = []
        for arg, weight in zip(node.args, map(int, node.weights), strict=True):
            if not isinstance(arg, ir.Total):
                terms.append((self._lower(arg, lag), weight))
            elif lag is None:
                terms += [(operand, weight) for operand in self._each(arg.operand)]
            else:
                raise RuleError("one count mixes a sum over the sequence with the current position.")
        endless = any(store.kind[operand] == TAIL for operand, _ in terms)
        crisp = all(store.crisp[operand] for operand, _ in terms)
        total = inf if endless else sum(weight for _, weight in terms)
        if node.most <= -1 or node.least >= total + 1:
            return FALSE
        least = int(max(node.least, 0))
        most = None if node.most >= total else int(node.most)
        largest = max(least, most or 0, 0 if endless else total)
        if crisp and _has_many_totals(largest, len(terms)) and not store.sequence:
            return self._sum(terms, SumTest(partial(_truth_of_any, [node]), least if most is None else most + 1))
        if largest > MAX_COUNT:
            raise _too_large_a_sum(MAX_COUNT)
        if crisp:
            return store.count(terms, _allowed_totals(node, total))
        if endless:
            raise RuleError("it adds a mean to a sum over the sequence.")
        fractional: list[tuple[int, Number]] = list(terms)
        enough = store.clamp(fractional, 1 - least)
        few = TRUE if most is None else store.negate(store.clamp(fractional, -most))
        return store.clamp([(enough, 1), (few, 1)], -1)

    def _given_count(self, count: ir.GivenCount, lag: int | None) -> int:
        if any(isinstance(operand, ir.Total) for operand in count.operands):
            raise RuleError("it compares a sum over the sequence with a given or with the length, and not a number.")
        nodes = self.nodes
        reach = _reach(count)
        if reach > SMALL_GIVEN_COUNT and not self.store.sequence:

            def truth_at(total: int) -> int:
                return self.store.make(SIGNAL, (nodes.came_to(count, total), None, False))

            operands = [self._lower(operand, lag) for operand in count.operands]
            return self._sum(list(zip(operands, count.weights, strict=True)), SumTest(truth_at, reach))
        if reach > MAX_GIVEN_COUNT:
            raise _too_large_a_sum(MAX_GIVEN_COUNT)
        terms = list(zip(count.weights, count.operands, strict=True))
        cases = [nodes.implies(nodes.count(terms, k, k), nodes.came_to(count, k)) for k in range(reach + 1)]
        return self._lower(nodes.conjoin(cases), lag)

    def _sum(self, terms: list[tuple[int, int]], test: SumTest) -> int:
        store = self.store
        operands, weights = zip(*terms, strict=True)
        if sum(weights) >= NO_LIMIT:
            raise _too_large_a_sum(NO_LIMIT)
        if not any(store.scope[operand] for operand in operands):
            return test.truth_at(sum(weight for operand, weight in terms if operand == TRUE))
        self.sum_tests.append(test)
        return store.make(SUM, (operands, weights, len(self.sum_tests) - 1, False))

    def shift(self, formula: int, by: int) -> int:
        """`formula` as seen `by` positions later. Atoms that fall behind take "the position does not exist"."""
        result = self._shifted.get((formula, by))
        if result is None:
            result = self._shifted[formula, by] = self._shift(formula, by)
        return result

    def _shift(self, formula: int, by: int) -> int:
        store = self.store
        kind = store.kind[formula]
        parts = store.parts[formula]
        if kind == ATOM and parts[0] not in store.timeless:
            variable, mask = parts
            if variable >= STRIDE * by:
                return store.atom(variable - STRIDE * by, mask)
            return store.off_the_end(formula)
        if kind == SIGNAL and parts[1] is not None:
            node, offset, negated = parts
            return store.make(SIGNAL, (node, offset - by, negated))
        if kind >= TAIL:
            return formula
        return store.rebuild(formula, lambda operand: self.shift(operand, by))

    def node(self, formula: int) -> Node:
        """The ground node for a formula that has no variables left."""
        kind = self.store.kind[formula]
        if kind == SIGNAL:
            node, offset, negated = self.store.parts[formula]
            if offset:
                node = self.nodes.make(ir.Shifted, node, offset)
            return self.nodes.negate(node) if negated else node
        if kind != CLAMP:
            return ir.TRUE if formula == TRUE else ir.FALSE
        operands, weights, bias = self.store.parts[formula]
        if not operands:
            return self.nodes.const(bias)
        truths = tuple(map(self.node, operands))
        return self.nodes.make(ir.Count, truths, tuple(map(float, weights)), float(1 - bias), inf)


def _is_small(table: ir.InTable) -> bool:
    given_options = sum(not option.uses & DISCRETE for option in table.args)
    relation = table.relation
    return (
        relation.rows.size <= SMALL_TABLE and max(relation.sizes) <= FEW_OPTIONS and given_options <= FEW_GIVEN_OPTIONS
    )


def _exclusive_cases(node: Node) -> list[tuple[ir.Atom, list[Node]]]:
    """The guard and the rest of each case of a disjunction, if the guards are disjoint values of one output."""
    if not isinstance(node, ir.Or):
        return []
    cases = []
    for arg in node.args:
        guard, *rest = arg.args if isinstance(arg, ir.And) else (arg,)
        if not isinstance(guard, ir.Atom):
            return []
        cases.append((guard, rest))
    union = ValueSet.of_ranges(bounds for guard, _ in cases for bounds in guard.values.ranges)
    outputs = {(guard.output, guard.place) for guard, _ in cases}
    if len(outputs) > 1 or len(union) < sum(len(guard.values) for guard, _ in cases):
        return []
    return cases


def _sort_key(node: Node, keys: dict[Node, int]) -> int:
    """A number that depends on the node's structure alone. Python hashes text and None differently in each run."""
    key = keys.get(node)
    if key is None:
        if isinstance(node, ir.Atom) and node.place is None:
            key = hash((node.output, node.values.ranges))
        else:
            own = crc32(f"{type(node).__name__}{node.details()}".encode())
            key = hash((own, *[_sort_key(arg, keys) for arg in node.args]))
        keys[node] = key
    return key


def _reach(count: ir.GivenCount) -> int:
    """The largest total. Of the atoms for different values of one class, only one can be true."""
    alone = 0
    exclusive: dict[tuple[int, ir.Place | None], dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for operand, weight in zip(count.operands, count.weights, strict=True):
        if isinstance(operand, ir.Atom) and len(operand.values) == 1:
            exclusive[operand.output, operand.place][operand.values.ranges[0][0]] += weight
        else:
            alone += weight
    return alone + sum(max(by_value.values()) for by_value in exclusive.values())


def _has_many_totals(largest: float, operands: int) -> bool:
    """Whether a count is better as a SUM than with a bit for each total."""
    return largest > max(SMALL_COUNT, operands) and (operands > FEW_OPERANDS or largest > MAX_COUNT)


def _allowed_totals(count: ir.Count, total: float) -> int:
    """A bit for each total that passes the test, where the weights add up to `total`."""
    if count.most <= -1 or count.least >= total + 1:
        return 0
    from_least = -1 << int(max(count.least, 0))
    return from_least if count.most >= total else from_least & ((2 << int(count.most)) - 1)


def _truth_of_any(counts: Sequence[ir.Count], total: int) -> int:
    return TRUE if any(count.least <= total <= count.most for count in counts) else FALSE


def _too_large_a_sum(limit: int) -> RuleError:
    return RuleError(f"scaled to whole numbers, its sum goes past {limit:,}.", hint="Round its coefficients.")
