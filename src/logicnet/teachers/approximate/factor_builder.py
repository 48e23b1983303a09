"""Cutting constraints into factors that are each small enough to be an automaton."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from logicnet.compiler.automaton import DEAD, NO_VARIABLE, Automaton, Layer
from logicnet.compiler.components import connected
from logicnet.compiler.diagrams import has_diagrams, tabulate_any
from logicnet.compiler.formulas import ATOM, CLAMP, COUNT, EVERY, FALSE, SOFT, STRIDE, Formulas, TooLarge
from logicnet.compiler.large_classes import LARGE
from logicnet.compiler.leaves import LeafWeight, condition_leaf_weight, cost_leaf_weight
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.masks import alike_values, values_of
from logicnet.compiler.parts import Part
from logicnet.compiler.tabulation import tabulate
from logicnet.errors import Intractable
from logicnet.teachers.approximate.factor_graph import BUNDLE, SOURCE, TARGET, VALUE, starts

# The compiler's steps for trying, as one factor: a whole part or several rules about a sequence; constraints on the
# same outputs; and one constraint.
GROUP_BUDGET, SCOPE_BUDGET, SINGLE_BUDGET = 300_000, 100_000, 5_000_000
MOST_GROUP_EDGES = 50_000  # several constraints stay apart if together they have more edges than this a layer
MOST_EDGES = 20_000_000
SMALL_SCOPE = 4
MANY_CASES = 16
PRIVATE = -1  # in place of a layer's variable: one that no other layer reads, and whose values all weigh one
OPENING, BODY, CLOSING = range(3)

Constraints = Sequence[tuple[int, int]]  # (rule, formula)
Order = Callable[[int], int]


class FactorLayer(NamedTuple):
    """A sequence reads its factors' OPENING layers once, their BODY at each position, and their CLOSING once."""

    stage: int
    table: int
    variable: int


Factor = list[FactorLayer]


class EdgeTables:
    """The transition tables of a factor graph. Equal ones are kept once."""

    def __init__(self) -> None:
        self._edges = [np.empty((0, 4), np.int64)]
        self._shapes: list[tuple[int, int, int]] = []
        self._numbers: dict[tuple[tuple[int, int, int], bytes], int] = {}
        self._total = 0

    def add(self, edges: np.ndarray, shape: tuple[int, int, int]) -> int:
        """The number of a table. Raises `TooLarge` if the tables together pass their limit."""
        edges = edges.astype(np.int64)
        number = self._numbers.setdefault((shape, edges.tobytes()), len(self._shapes))
        if number == len(self._shapes):
            self._edges.append(edges)
            self._shapes.append(shape)
            self._total += len(edges)
        if self._total > MOST_EDGES:
            raise TooLarge
        return number

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first three fields of a `FactorGraph`."""
        counts = np.array([len(edges) for edges in self._edges[1:]], np.int64)
        return np.concatenate(self._edges), starts(counts), np.array(self._shapes, np.int64).reshape(-1, 3)


class FactorBuilder:
    """Makes the factors of one lowering.

    Attributes:
        leaf_weights: The number of each weight that some edge pays.
        bundles: The number of each set of them that an edge pays together.
    """

    def __init__(self, lowering: Lowering, outputs: int, tables: EdgeTables) -> None:
        self.lowering = lowering
        self.store = lowering.store
        self.outputs = outputs
        self.tables = tables
        self.leaf_weights: dict[LeafWeight, int] = {}
        self.bundles: dict[tuple[int, ...], int] = {(): 0}
        self._bundle_numbers: dict[tuple[int, LeafWeight | None], int] = {}
        self._tables_by_shape: dict[Hashable, list[int]] = {}

    def factors(self, part: Part, order: Order, try_whole: bool) -> list[Factor]:
        """Few factors for a part, which read its variables by rising `order`. Fewer factors mean fewer loops.

        Raises:
            Intractable: If one constraint alone is too large.
        """
        if try_whole and (factor := self._factor(part.constraints, order, GROUP_BUDGET)):
            return [factor]
        groups = (
            self._sequence_groups(part.constraints) if self.store.sequence else self._scope_groups(part.constraints)
        )
        return [factor for group in groups for factor in self._fitted(group, order)]

    def _sequence_groups(self, constraints: Constraints) -> Iterable[Constraints]:
        """The rules about every position together, and each count over the sequence alone."""
        store = self.store
        groups: dict[tuple[int, int] | None, list[tuple[int, int]]] = defaultdict(list)
        for unit in self._units(constraints):
            counts = any(store.open[formula] and store.kind[formula] != EVERY for _, formula in unit)
            groups[unit[0] if counts else None] += unit
        return groups.values()

    def _scope_groups(self, constraints: Constraints) -> Iterable[Constraints]:
        """Constraints on the same outputs together, and a small scope with those that lie inside it."""
        scopes = {formula: frozenset(filter(self._is_output, self.store.scope[formula])) for _, formula in constraints}
        groups: dict[frozenset[int], list[tuple[int, int]]] = defaultdict(list)
        small_scopes: dict[int, list[frozenset[int]]] = defaultdict(list)
        for rule, formula in sorted(constraints, key=lambda pair: -len(scopes[pair[1]])):
            scope = scopes[formula]
            if scope not in groups:
                candidates = min((small_scopes[variable] for variable in scope), key=len, default=[])
                scope = next((host for host in candidates if scope < host), scope)
            if scope not in groups and len(scope) <= SMALL_SCOPE:
                for variable in scope:
                    small_scopes[variable].append(scope)
            groups[scope].append((rule, formula))
        return groups.values()

    def _units(self, constraints: Constraints) -> list[Constraints]:
        """A guess about the whole sequence is private to its factor, so constraints that share one stay together."""
        store = self.store
        tied = connected(range(len(constraints)), lambda i: store.scope[constraints[i][1]] & store.timeless)
        return [[constraints[i] for i in members] for members, _ in tied]

    def _fitted(self, constraints: Constraints, order: Order) -> list[Factor]:
        """One factor for the constraints, or else those of smaller groups."""
        if len(constraints) >= MANY_CASES and (factor := self._by_cases(constraints, order)):
            return [factor]
        units = self._units(constraints) if len(constraints) > 1 else [constraints]
        if len(units) > 1:
            budget = GROUP_BUDGET if self.store.sequence else SCOPE_BUDGET
            if factor := self._factor(constraints, order, budget + 1_000 * len(units)):
                return [factor]
            halves = units[: len(units) // 2], units[len(units) // 2 :]
            groups = [[constraint for unit in half for constraint in unit] for half in halves]
        elif factor := self._factor(constraints, order, SINGLE_BUDGET):
            return [factor]
        else:
            rule, formula = constraints[0]
            groups = [[(rule, clause)] for clause in _distributed(self.store, formula)]
            if not groups or len(constraints) > 1:
                title = self.lowering.rules[rule].title
                raise Intractable(
                    f'One grounding of rule "{title[:80]}" is too large for the teacher, even approximately.',
                    hint="Split it into smaller rules, or use fuzzy_loss.",
                    rules=[title],
                )
        return [factor for group in groups for factor in self._fitted(group, order)]

    def _by_cases(self, constraints: Constraints, order: Order) -> Factor | None:
        """One factor for many rules about single values of a class, such as `y = k -> ok[k]` or `y = k -> z = m`.

        Multiplying their automata would take rules x values. Here each value of the class pays for its own rules,
        and leads to a state that holds what they ask of the one other output. None for rules of any other form.
        """
        store = self.store
        formulas = [formula for _, formula in constraints]
        outputs = sorted({v for formula in formulas for v in store.scope[formula] if self._is_output(v)}, key=order)
        if (
            store.sequence
            or self.lowering.sum_tests
            or len(outputs) not in (1, 2)
            or has_diagrams(self.lowering, formulas)
        ):
            return None
        size = store.sizes[outputs[0] % STRIDE]
        cases = _cases(store, outputs[0], formulas) if size > LARGE else None
        if cases is None:
            return None
        states: dict[tuple[int, ...], int] = {}
        edges = []
        for value, pieces in enumerate(cases):
            if FALSE in pieces:
                continue
            asked = tuple(sorted(piece for piece in pieces if store.scope[piece] == set(outputs[1:]) and outputs[1:]))
            paid = [self._weight_of(piece) for piece in pieces if piece not in asked]
            if None in paid:
                return None
            edges.append((0, value, states.setdefault(asked, len(states)), self._numbered(filter(None, paid))))
        if not edges:
            return None
        factor = [FactorLayer(BODY, self.tables.add(np.array(edges), (size, 1, len(states))), outputs[0])]
        if outputs[1:]:
            factor.append(FactorLayer(BODY, self._table_of_states(list(states), outputs[1], order), outputs[1]))
        return factor

    def _weight_of(self, piece: int) -> LeafWeight | None:
        """The weight of a constraint on no variable, or on one condition alone. None for any other."""
        store = self.store
        if not store.scope[piece]:
            return cost_leaf_weight(self.lowering, piece)
        atom = store.parts[piece][0] if store.kind[piece] == SOFT else piece
        if store.kind[atom] != ATOM or store.parts[atom][0] not in self.lowering.conditions:
            return None
        variable, mask = store.parts[atom]
        weight = condition_leaf_weight(self.lowering, variable, mask >> 1)
        if atom == piece:
            return weight
        return LeafWeight(weight.truth, store.parts[piece][1], float(store.parts[piece][2]))

    def _table_of_states(self, states: Sequence[Sequence[int]], output: int, order: Order) -> int:
        """The last table of a factor, in which each state stands for some constraints on one output."""
        size = self.store.sizes[output % STRIDE]
        rows = []
        for number, formulas in enumerate(states):
            edges = np.zeros((size, 4), np.int64)
            edges[:, VALUE] = np.arange(size)
            if formulas:
                edges = self._edges(tabulate(self.lowering, formulas, order).layers[0])
            edges[:, SOURCE] = number
            rows.append(edges)
        return self.tables.add(np.concatenate(rows), (size, len(states), 1))

    def _factor(self, constraints: Constraints, order: Order, budget: int) -> Factor | None:
        """One factor, if it can be made within `budget`. Constraints that differ only in their outputs share tables."""
        formulas = [formula for _, formula in constraints]
        variables: list[int] = []
        shape = None
        if not self.store.sequence:
            variables = sorted(set[int]().union(*(self.store.scope[formula] for formula in formulas)), key=order)
            shape = self._shape(formulas, variables)
        if shape in self._tables_by_shape:
            return [FactorLayer(BODY, *pair) for pair in zip(self._tables_by_shape[shape], variables, strict=True)]
        automaton = None
        with suppress(TooLarge), self.store.allowed(budget):
            automaton = tabulate_any(self.lowering, formulas, order)
        if automaton is None:
            return None
        widest = max(len(layer.targets) * len(layer.column) for layer in automaton.layers)
        if budget < SINGLE_BUDGET and widest > MOST_GROUP_EDGES and len(variables) > 2:
            return None
        factor = self._tabled(automaton)
        if shape is not None and [layer.variable for layer in factor] == variables:
            self._tables_by_shape[shape] = [layer.table for layer in factor]
        return factor

    def _shape(self, formulas: Sequence[int], variables: Sequence[int]) -> Hashable | None:
        """The formulas with each variable replaced by its place; None if they read conditions."""
        store = self.store
        if not all(map(self._is_output, variables)):
            return None
        place = {variable: i for i, variable in enumerate(variables)}
        shapes: dict[int, Hashable] = {}
        for formula in sorted(store.walk(formulas)):  # operands are made before their gates
            kind, parts = store.kind[formula], store.parts[formula]
            if kind == ATOM:
                shapes[formula] = place[parts[0]], store.sizes[parts[0] % STRIDE], parts[1]
            elif kind in (COUNT, CLAMP):
                terms = zip(map(shapes.__getitem__, parts[0]), parts[1], strict=True)
                shapes[formula] = kind, _multiset(terms), parts[2]
            elif kind == SOFT:
                shapes[formula] = kind, shapes[parts[0]], parts[1:]
            else:
                shapes[formula] = formula
        return _multiset(map(shapes.__getitem__, formulas))

    def _is_output(self, variable: int) -> bool:
        return variable != NO_VARIABLE and variable % STRIDE < self.outputs

    def _tabled(self, automaton: Automaton) -> Factor:
        if not len(automaton.starts):
            return [
                FactorLayer(
                    CLOSING if automaton.cyclic else BODY, self.tables.add(np.empty((0, 4)), (1, 1, 1)), PRIVATE
                )
            ]
        counts = [len(layer.targets) for layer in automaton.layers] + [len(automaton.endings)]
        body = [self._layer(layer, after) for layer, after in zip(automaton.layers, counts[1:], strict=True)]
        if not automaton.cyclic:
            return body
        opening = np.zeros((len(automaton.starts), 4), np.int64)
        opening[:, VALUE] = np.arange(len(opening))
        opening[:, TARGET] = automaton.starts
        ends = np.flatnonzero(automaton.endings != DEAD)
        closing = np.zeros((len(ends), 4), np.int64)
        closing[:, SOURCE] = ends
        closing[:, BUNDLE] = [self._bundle(costs, None) for costs in automaton.endings[ends].tolist()]
        return [
            FactorLayer(OPENING, self.tables.add(opening, (len(opening), 1, counts[0])), PRIVATE),
            *body,
            FactorLayer(CLOSING, self.tables.add(closing, (1, counts[0], 1)), PRIVATE),
        ]

    def _layer(self, layer: Layer, states_after: int) -> FactorLayer:
        table = self.tables.add(self._edges(layer), (len(layer.column), len(layer.targets), states_after))
        return FactorLayer(BODY, table, layer.variable if self._is_output(layer.variable) else PRIVATE)

    def _edges(self, layer: Layer) -> np.ndarray:
        """A condition on the givens is private, and its edges pay for the value that they take."""
        source, value = np.nonzero((layer.targets != DEAD)[:, layer.column])
        column = layer.column[value]
        is_condition = layer.variable in self.lowering.conditions
        size = len(layer.column)
        kinds, kind_of = np.unique(
            size * layer.costs[source, column].astype(np.int64) + value * is_condition, return_inverse=True
        )
        bundles = []
        for kind in kinds.tolist():
            costs, truth = divmod(kind, size)
            condition = condition_leaf_weight(self.lowering, layer.variable, truth) if is_condition else None
            bundles.append(self._bundle(costs, condition))
        return np.stack([source, value, layer.targets[source, column], np.array(bundles, np.int64)[kind_of]], 1)

    def _bundle(self, costs: int, condition: LeafWeight | None) -> int:
        """The bundle that pays one of the store's bundles of costs, and for a condition."""
        if (costs, condition) not in self._bundle_numbers:
            paid = [cost_leaf_weight(self.lowering, cost) for cost in self.store.bundles[costs]]
            if condition is not None:
                paid.append(condition)
            self._bundle_numbers[costs, condition] = self._numbered(paid)
        return self._bundle_numbers[costs, condition]

    def _numbered(self, paid: Iterable[LeafWeight]) -> int:
        members = tuple(sorted(self.leaf_weights.setdefault(weight, len(self.leaf_weights)) for weight in paid))
        return self.bundles.setdefault(members, len(self.bundles))


def _cases(store: Formulas, variable: int, formulas: Sequence[int]) -> list[list[int]] | None:
    """For each value of a class, what is left of the formulas. None unless each is true for nearly all values."""
    size = store.sizes[variable % STRIDE]
    cases: list[list[int]] = [[] for _ in range(size)]
    room = 8 * (size + len(formulas))
    for formula in formulas:
        for ranges in alike_values(size, store.atom_masks([formula]).get(variable, [])):
            if pieces := store.pieces(store.restrict(formula, variable, store.mask(variable, ranges[:1]))):
                for value in values_of(ranges):
                    cases[value] += pieces
                    room -= 1
        if room < 0:
            return None
    return cases


def _multiset(items: Iterable[Hashable]) -> Hashable:
    counts: dict[Hashable, int] = defaultdict(int)
    for item in items:
        counts[item] += 1
    return frozenset(counts.items())


def _distributed(store: Formulas, constraint: int) -> list[int]:
    """A hard `a or (b and c)` as `a or b` and `a or c`; nothing for any other shape."""
    if store.kind[constraint] != COUNT or store.open[constraint]:
        return []
    operands, weights, allowed = store.parts[constraint]
    if allowed == (1 << sum(weights)) - 1:  # not all
        operands = tuple(map(store.negate, operands))
    elif allowed != (2 << sum(weights)) - 2:  # anything but "some"
        return []
    largest = max(operands, key=lambda operand: len(store.pieces(operand)))
    others = [operand for operand in operands if operand != largest]
    return [store.any_of([*others, piece]) for piece in store.pieces(largest) if piece != largest]
