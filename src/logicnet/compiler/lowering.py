"""Groundings to the compiler's formulas, and leftover formulas back to ground nodes that the givens decide."""

from collections.abc import Sequence
from fractions import Fraction
from math import inf
from typing import assert_never
from zlib import crc32

from logicnet.compiler.formulas import ATOM, CLAMP, EVERY, FALSE, SIGNAL, STRIDE, TAIL, TRUE, Formulas
from logicnet.errors import RuleError
from logicnet.language import ir
from logicnet.language.ast import Rule
from logicnet.language.ir import DISCRETE, FRACTION, GIVEN, STEP, WHOLE, Grounding, Node, walk
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore

MAX_FRACTIONS = 10  # fractional givens that one soft grounding may mix with outputs
MAX_SUM = 1_000_000  # of the whole-number weights in one linear comparison
_MEAN_OVER_SEQUENCE = (
    "it takes a mean inside a sum over the whole sequence, or of one. "
    'Start it with "forall t:" so that each position pays separately, or use fuzzy_loss.'
)


class Lowering:
    """Lowers one set of rules into one store.

    A yes/no condition on the givens becomes a variable of its own, private to its grounding, whose weight is 0 or
    1 for each row. That keeps `at_most(3, pick[i] and heavy[i] for i)` polynomial, and leaves groundings that
    share only givens independent. A fractional given stays a SIGNAL, and is priced once the outputs are decided.

    For the rules of a link, the variables one STRIDE ahead are those of its second end.
    """

    def __init__(self, layout: Layout, rules: Sequence[Rule], sequence: bool) -> None:
        self.rules = rules
        self.store = Formulas((output.size for output in layout.outputs), sequence)
        self.conditions: dict[int, Node] = {}
        self.yes_or_no: dict[int, Rule] = {}
        self.nodes = NodeStore()
        self._shifted: dict[tuple[int, int], int] = {}
        self._done: dict[tuple[Node, int | None], int] = {}
        self._promises: list[int] = []
        self._fractional: set[Node] = set()

    def constraints(self, groundings: Sequence[Grounding]) -> list[tuple[int, int]]:
        """(rule, constraint) pairs, in an order that does not depend on the order of the rules."""
        keys: dict[Node, int] = {}
        for node in walk(g.node for g in groundings):
            keys[node] = hash(
                (crc32(f"{type(node).__name__}{node.details()}".encode()), *map(keys.__getitem__, node.args))
            )
        found = []
        for grounding in sorted(groundings, key=lambda g: keys[g.node]):
            try:
                found += [(grounding.rule, constraint) for constraint in self._grounding(grounding)]
            except RuleError as error:
                raise RuleError(
                    f'The teacher cannot serve rule "{self.rules[grounding.rule].title}": {error}'
                ) from None
        return found

    def _grounding(self, grounding: Grounding) -> list[int]:
        store, hard = self.store, self.rules[grounding.rule].weight is None
        self._done, self._promises = {}, []
        self._fractional = set() if hard or not grounding.node.uses & GIVEN else self._fractional_nodes(grounding)
        if grounding.every_step:
            lag, exists, body = self._template(grounding.node)
            formula = store.clamp([(store.negate(exists), 1), (body, 1)], 0)
        else:
            formula = self._lower(grounding.node, None)
        formula = formula if hard else store.soft(formula, grounding.rule)
        if grounding.every_step:
            early = [self.shift(formula, by) for by in range(1, lag + 1)]
            return [*early, store.make(EVERY, (formula,)), *self._promises]
        return [formula, *self._promises]

    def _fractional_nodes(self, grounding: Grounding) -> set[Node]:
        """The nodes of a soft grounding that a given may make fractional.

        Each subset of its fractional givens may need a price of its own. Where there are too many subsets, the
        givens are read as yes/no conditions, and `yes_or_no` records that they must be.
        """
        root, found = grounding.node, set[Node]()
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
        atoms, stack = [], [node]
        while stack:
            item = stack.pop()
            if item.uses & STEP:
                if isinstance(item, ir.Atom) and item.place is not None:
                    atoms.append((item.place.offset, item.output))
                stack += set(item.args)
        earliest, output = min(atoms, default=(0, 0))
        lag, store = max(-earliest, 0), self.store
        exists = store.atom(output + STRIDE * lag, (1 << store.sizes[output]) - 1) if lag else TRUE
        return lag, exists, self._lower(node, lag)

    def _lower(self, node: Node, lag: int | None) -> int:
        """`lag` is how far ahead the current position lies; None outside any walk over positions."""
        if (node, lag) not in self._done:
            self._done[node, lag] = self._build(node, lag)
        return self._done[node, lag]

    def _build(self, node: Node, lag: int | None) -> int:
        store = self.store
        if isinstance(node, ir.Const):
            return store.clamp([], Fraction(node.value))
        crisp = not node.uses & FRACTION and node not in self._fractional
        if not node.uses & DISCRETE:
            if not crisp or (store.sequence and lag is None):
                return store.make(SIGNAL, (node, lag if node.uses & STEP else None, False))
            variable = store.add_variable()
            self.conditions[variable] = node
            return store.atom(variable + STRIDE * (lag or 0), 2)
        if lag is not None and node.uses & WHOLE and not node.uses & STEP and store.crisp[self._lower(node, None)]:
            # A fact about the whole sequence, needed at every position: guess it first, and verify the guess.
            guess = store.add_variable()
            store.timeless.add(guess)
            self._promises.append(self._same(store.atom(guess, 2), self._lower(node, None)))
            return store.atom(guess, 2)
        assert not isinstance(node, ir.Number), "the grounder writes comparisons of outputs as logic"
        match node:
            case ir.Atom():
                offset = 0 if node.place is None else node.place.offset
                if node.uses & STEP:
                    offset += lag or 0
                return store.atom(node.output + STRIDE * offset, node.values.mask())
            case ir.Always():
                return store.count([(term, 1) for term in self._each(self.nodes.negate(node.operand))], 1)
            case ir.Sometime():
                return store.count([(term, 1) for term in self._each(node.operand)], -2)
            case ir.Average():
                raise RuleError(_MEAN_OVER_SEQUENCE)
            case ir.Count():
                return self._count(node, lag)
            case ir.GivenCount():
                return self._lower(self._by_total(node), lag)
            case ir.Not():
                return store.negate(self._lower(node.operand, lag))
            case ir.Iff():
                return self._same(self._lower(node.left, lag), self._lower(node.right, lag))
            case ir.Implies():
                condition = self._lower(node.left, lag)
                consequence = self._lower(node.right, lag)
                return store.clamp([(store.negate(condition), 1), (consequence, 1)], 0)
            case ir.And():
                return store.clamp([(self._lower(arg, lag), 1) for arg in node.args], 1 - len(node.args))
            case ir.Or():
                return store.clamp([(self._lower(arg, lag), 1) for arg in node.args], 0)
            case ir.Mean():
                return store.clamp([(self._lower(arg, lag), Fraction(1, len(node.args))) for arg in node.args], 0)
            case ir.GivenTruth() | ir.Compare() | ir.Near() | ir.Shifted():
                raise AssertionError(f"{node} reads no label or class")
            case _:
                assert_never(node)

    def _by_total(self, count: ir.GivenCount) -> Node:
        """For each total k: if the sum is k, the givens allow k."""
        if any(isinstance(operand, ir.Total) for operand in count.operands):
            raise RuleError("it compares a sum over the sequence with a given or with the length, and not a number.")
        nodes = self.nodes
        terms = list(zip(count.weights, count.operands, strict=True))
        totals = range(sum(count.weights) + 1)
        nodes.spend(len(totals) * len(terms))
        return nodes.conjoin(nodes.implies(nodes.count(terms, k, k), nodes.came_to(count, k)) for k in totals)

    def _same(self, left: int, right: int) -> int:
        store = self.store
        if store.crisp[left] and store.crisp[right]:
            return store.count([(left, 1), (right, 1)], 0b101)
        ways = [store.clamp([(store.negate(a), 1), (b, 1)], 0) for a, b in ((left, right), (right, left))]
        return store.clamp([(way, 1) for way in ways], -1)

    def _each(self, body: Node) -> list[int]:
        """Operands whose sum is the sum of `body` over the whole sequence."""
        store = self.store
        lag, exists, formula = self._template(body)
        if not store.crisp[formula]:
            raise RuleError(_MEAN_OVER_SEQUENCE)
        formula = store.count([(exists, 1), (formula, 1)], 0b100)
        return [*(self.shift(formula, by) for by in range(1, lag + 1)), store.make(TAIL, (formula,))]

    def _count(self, node: ir.Count, lag: int | None) -> int:
        store, least, most, weights = self.store, node.least, node.most, map(int, node.weights)
        if lag is not None and any(isinstance(arg, ir.Total) for arg in node.args):
            raise RuleError("one count mixes a sum over the sequence with the current position.")
        terms = [
            (term, weight)
            for arg, weight in zip(node.args, weights, strict=True)
            for term in (self._each(arg.operand) if isinstance(arg, ir.Total) else [self._lower(arg, lag)])
        ]
        endless = any(store.kind[term] == TAIL for term, _ in terms)
        total = inf if endless else sum(weight for _, weight in terms)
        if most < 0 and most <= -1 or least >= total + 1:
            return FALSE
        most = inf if most >= total else most
        if max(least, 0 if most == inf else most, 0 if endless else total) > MAX_SUM:
            raise RuleError(f"scaled to whole numbers, its sum goes past {MAX_SUM:,}. Round its coefficients.")
        if all(store.crisp[term] for term, _ in terms):
            return store.count(terms, -1 << int(max(least, 0)) & (-1 if most == inf else (2 << int(most)) - 1))
        if endless:
            raise RuleError("it adds a mean to a sum over the sequence.")
        enough = TRUE if least == -inf else store.clamp(terms, 1 - int(least))
        few = TRUE if most == inf else store.negate(store.clamp(terms, -int(most)))
        return store.clamp([(enough, 1), (few, 1)], -1)

    def shift(self, formula: int, by: int) -> int:
        """`formula` as seen `by` positions later. Atoms that fall behind take "the position does not exist"."""
        store = self.store
        if (formula, by) not in self._shifted:
            kind, parts = store.kind[formula], store.parts[formula]
            if kind == ATOM and parts[0] not in store.timeless:
                variable = parts[0] - STRIDE * by
                result = store.atom(variable, parts[1]) if variable >= 0 else parts[1] >> store.sizes[variable % STRIDE]
            elif kind == SIGNAL and parts[1] is not None:
                result = store.make(SIGNAL, (parts[0], parts[1] - by, parts[2]))
            else:
                result = formula if kind >= TAIL else store.rebuild(formula, lambda operand: self.shift(operand, by))
            self._shifted[formula, by] = result
        return self._shifted[formula, by]

    def node(self, formula: int) -> Node:
        """The ground node for a formula that has no variables left."""
        kind, parts, nodes = self.store.kind[formula], self.store.parts[formula], self.nodes
        if kind == SIGNAL:
            node = nodes.make(ir.Shifted, parts[0], parts[1]) if parts[1] else parts[0]
            return nodes.negate(node) if parts[2] else node
        if kind == CLAMP and parts[0]:
            operands = tuple(map(self.node, parts[0]))
            return nodes.make(ir.Count, operands, tuple(map(float, parts[1])), float(1 - parts[2]), inf)
        return nodes.const(parts[2] if kind == CLAMP else formula)
