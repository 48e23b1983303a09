"""Cutting rules into factors that are each small enough to be an automaton."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from logicnet.compiler.automaton import DEAD, Automaton
from logicnet.compiler.formulas import COUNT, EVERY, Costs, Formulas, TooLarge, connected
from logicnet.compiler.leaves import LeafWeight, condition_leaf_weight, cost_leaf_weight
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.parts import Part
from logicnet.compiler.tabulation import tabulate
from logicnet.errors import RuleError

GROUP_BUDGET = 300_000  # for trying a whole part, or several rules about a sequence, as one factor
SCOPE_BUDGET = 4_000  # for trying constraints on the same outputs as one factor
SINGLE_BUDGET = 5_000_000
Constraints = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Factor:
    """An automaton whose layers are tables. `rule` is that of its first constraint.

    Each layer is (table, variable). Variable -1 is private to the layer, with weight one for every value. A
    sequence reads `opening` once, `body` at each position, and `closing` once.
    """

    rule: int
    opening: list[tuple[int, int]]
    body: list[tuple[int, int]]
    closing: list[tuple[int, int]]


class Tables:
    """Transition tables: rows of (from state, value, to state, bundle), and each table's (values, from, to) counts."""

    def __init__(self) -> None:
        self.edges: list[tuple[int, int, int, int]] = []
        self.starts = [0]
        self.shapes: list[tuple[int, int, int]] = []
        self._ids: dict[tuple[object, ...], int] = {}
        self._arrays: tuple[np.ndarray, ...] = ()

    def add(self, edges: list[tuple[int, int, int, int]], shape: tuple[int, int, int]) -> int:
        table = self._ids.setdefault((shape, *edges), len(self.shapes))
        if table == len(self.shapes):
            self.edges += edges
            self.starts.append(len(self.edges))
            self.shapes.append(shape)
            self._arrays = ()
        return table

    def arrays(self) -> tuple[np.ndarray, ...]:
        edges, shapes = (np.array(rows, np.int64).reshape(-1, n) for rows, n in ((self.edges, 4), (self.shapes, 3)))
        self._arrays = self._arrays or (edges, np.array(self.starts, np.int64), shapes)
        return self._arrays


class Factory:
    """Makes the factors of one lowering. An edge's bundle is the set of prices it pays; bundle 0 pays none."""

    def __init__(self, lowering: Lowering, tables: Tables) -> None:
        self.lowering, self.tables = lowering, tables
        self.prices: dict[LeafWeight, int] = {}
        self.bundles: dict[tuple[int, ...], int] = {(): 0}

    def factors(self, part: Part, order: Callable[[int], int], whole: bool) -> list[Factor]:
        """Few factors for a part; with `whole`, one if it fits. Fewer factors mean fewer loops to approximate."""
        if whole and (factor := self._factor(part.constraints, order, GROUP_BUDGET)):
            return [factor]
        return [factor for group in self._groups(part.constraints) for factor in self.fitted(group, order)]

    def _groups(self, constraints: Constraints) -> Iterable[Constraints]:
        """In a sequence, the rules about every position. Otherwise, constraints whose scopes lie one inside another."""
        store = self.lowering.store
        groups: dict[object, list[tuple[int, int]]] = defaultdict(list)
        if store.sequence:
            for unit in self._units(constraints):
                counts = any(store.open[c] and store.kind[c] != EVERY for _, c in unit)
                groups[unit[0] if counts else None] += unit
            return groups.values()
        hosts: dict[int, list[frozenset[int]]] = defaultdict(list)
        scopes = {c: frozenset(v for v in store.scope[c] if v not in self.lowering.conditions) for _, c in constraints}
        for rule, constraint in sorted(constraints, key=lambda pair: -len(scopes[pair[1]])):
            scope = scopes[constraint]
            candidates = min((hosts[variable] for variable in scope), key=len, default=[])
            key = next((host for host in candidates if scope == host or (scope < host and len(host) <= 4)), scope)
            for variable in scope if key not in groups else ():
                hosts[variable].append(scope)
            groups[key].append((rule, constraint))
        return groups.values()

    def _units(self, constraints: Constraints) -> list[Constraints]:
        """A guess about the whole sequence is private to its factor, so constraints that share one stay together."""
        store = self.lowering.store
        tied = connected(range(len(constraints)), lambda i: store.scope[constraints[i][1]] & store.timeless)
        return [[constraints[i] for i in members] for members, _ in tied]

    def fitted(self, constraints: Constraints, order: Callable[[int], int]) -> list[Factor]:
        """One factor for the constraints, or else those of smaller groups."""
        units, (rule, constraint) = self._units(constraints), constraints[0]
        sequence = self.lowering.store.sequence
        budget = SINGLE_BUDGET if len(units) == 1 else GROUP_BUDGET if sequence else SCOPE_BUDGET
        if factor := self._factor(constraints, order, budget):
            return [factor]
        if len(units) > 1 and not sequence:
            groups = list(map(list, units))
        elif len(units) > 1:
            groups = [list(chain(*units[: len(units) // 2])), list(chain(*units[len(units) // 2 :]))]
        else:
            groups = [[(rule, clause)] for clause in _distributed(self.lowering.store, constraint)]
        if not groups or (len(units) == 1 and len(constraints) > 1):
            raise RuleError(
                f'One grounding of rule "{self.lowering.rules[rule].title[:80]}" is too large for the teacher, even '
                "approximately. Split it into smaller rules, or use fuzzy_loss."
            )
        return [factor for group in groups for factor in self.fitted(group, order)]

    def _factor(self, constraints: Constraints, order: Callable[[int], int], budget: int) -> Factor | None:
        store = self.lowering.store
        store.limit = store.work + budget
        try:
            return self._tabled(constraints[0][0], tabulate(self.lowering, [c for _, c in constraints], order))
        except TooLarge:
            return None
        finally:
            store.limit = float("inf")

    def _bundle(self, costs: Costs, *more: LeafWeight) -> int:
        prices = [*(cost_leaf_weight(self.lowering, cost) for cost in costs), *more]
        members = tuple(sorted(self.prices.setdefault(price, len(self.prices)) for price in prices))
        return self.bundles.setdefault(members, len(self.bundles))

    def _tabled(self, rule: int, automaton: Automaton) -> Factor:
        lowering, tables = self.lowering, self.tables
        counts = [max(len(layer.targets), 1) for layer in automaton.layers] + [max(len(automaton.endings), 1)]
        bundles = lowering.store.bundles
        body = []
        for depth, layer in enumerate(automaton.layers):
            variable, targets, costs = layer.variable, layer.targets[:, layer.column], layer.costs[:, layer.column]
            private = variable in lowering.conditions
            rows = []
            for s, value in np.argwhere(targets != DEAD).tolist():
                more = [condition_leaf_weight(lowering, variable, value)] if private else []
                rows.append((s, value, int(targets[s, value]), self._bundle(bundles[costs[s, value]], *more)))
            table = tables.add(rows, (len(layer.column), counts[depth], counts[depth + 1]))
            body.append((table, -1 if private or len(layer.rank) > 2 else variable))
        if not lowering.store.sequence:
            return Factor(rule, [], body, [])
        starts = [(0, i, state, 0) for i, state in enumerate(automaton.starts.tolist())]
        endings = [(state, 0, 0, self._bundle(bundles[b])) for state, b in enumerate(automaton.endings) if b != DEAD]
        opening, closing = tables.add(starts, (len(starts) or 1, 1, counts[0])), tables.add(endings, (1, counts[0], 1))
        return Factor(rule, [(opening, -1)], body, [(closing, -1)])


def _distributed(store: Formulas, constraint: int) -> list[int]:
    """A hard `a or (b and c)` as `a or b` and `a or c`; nothing for any other shape."""
    if store.kind[constraint] != COUNT or store.open[constraint]:
        return []
    operands, weights, allowed = store.parts[constraint]
    if allowed == (1 << sum(weights)) - 1:
        operands = tuple(map(store.negate, operands))
    elif allowed != (2 << sum(weights)) - 2:
        return []
    largest = max(operands, key=lambda operand: len(store.pieces(operand)))
    others = [(operand, 1) for operand in operands if operand != largest]
    return [store.count([*others, (piece, 1)], -2) for piece in store.pieces(largest) if piece != largest]
