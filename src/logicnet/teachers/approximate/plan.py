"""What is worked out once for a factor graph: which variables are summed out exactly, and how the rest is swept."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from logicnet.compiler.formulas import TooLarge
from logicnet.teachers.approximate.elimination import Relations, choose_order, eliminate
from logicnet.teachers.approximate.factor_graph import (
    BUNDLE,
    ONE,
    SOURCE,
    SOURCES,
    TARGET,
    VALUE,
    FactorGraph,
    bit_widths,
    segments,
    starts,
)
from logicnet.teachers.approximate.sum_product import SumProduct
from logicnet.teachers.approximate.sweep_layout import SweepLayout, count_moves, lay_out, narrow_order

GROWTH = 4  # elimination may always take this many rows for each row that it is given
OVERRUN = 2  # and this many times what it expected, since its estimates are rough
CHEAP = 20_000  # rows below which no second order is tried
PEELED_ROWS = 1 << 14  # of one join, in a component that is swept
SHORT_FACTOR = 256  # combinations of values up to which a factor is treated as one table
SMALL_TABLE = 1_024  # the same, where the whole component is eliminated
FEW_STATES = 64  # up to which an automaton's state can stand in for the sites that it has read
MOST_MOVES = 50_000_000


@dataclass(frozen=True)
class InferencePlan:
    """Z is the product of the `roots` of the circuit and of the core's sum, whose weights are slots of the circuit.

    Attributes:
        cores: What elimination left, laid out in one or two reading orders. Empty if it left nothing.
        possible: False if the constraints contradict each other whatever the weights are.
    """

    circuit: SumProduct
    roots: np.ndarray
    cores: list[SweepLayout] = field(default_factory=list)
    possible: bool = True

    @property
    def exact(self) -> bool:
        """Whether the circuit covers everything."""
        return not self.cores

    @property
    def size(self) -> int:
        """About how many numbers the plan holds, and how many steps an exact pass takes."""
        return self.circuit.leaves + len(self.circuit.left) + sum(len(core.move_slot) for core in self.cores)

    def log_roots(self, values: np.ndarray) -> float:
        """The log of the product of the roots, from the values of the circuit's slots."""
        return float(values[self.roots].sum()) if self.possible else -np.inf


def make_plan(graph: FactorGraph, leaves: int, limit: int) -> InferencePlan:
    """Sum out each connected component whose joins take about `limit` rows at most, and peel the others' edges.

    Args:
        graph: The factors.
        leaves: The length of its vector of weights.
        limit: The rows that a component may take beyond a few times its own.

    Raises:
        TooLarge: If what is left is too large to sweep.
    """
    variables = _Variables(graph)
    order, unsolved, estimated_rows = variables.exact_order(limit)
    allowed = limit + OVERRUN * estimated_rows + GROWTH * len(variables.relations.codes)
    plan = variables.plan(order, unsolved, leaves, allowed + PEELED_ROWS * int(unsolved.sum()))
    if plan is None:
        plan = variables.plan(order[:0], np.ones(len(variables.sizes), bool), leaves, MOST_MOVES)
    if plan is None:
        raise TooLarge
    return plan


class _Variables:
    """A factor graph as relations. Its variables are the sites, and then the state before each layer."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        self.sites = len(graph.site_size)
        states = graph.table_shape[graph.layer_table, SOURCES]
        # The state after a factor's last layer is the one before the next factor's first, and has one value.
        self.sizes = np.concatenate([graph.site_size, states, [1]])
        self.bits = bit_widths(self.sizes)
        before = np.concatenate([[0], graph.layer_site])
        self.position = np.concatenate([2 * np.arange(self.sites), 2 * before + 1])
        log_sizes = np.log2(graph.site_size[graph.layer_site])
        self.log_combinations = np.bincount(graph.layer_factor, log_sizes, len(graph.factor_start) - 1)
        self.relations = self._relations()
        relation = segments(np.diff(self.relations.scope_start))[0]
        first = self.relations.scope[self.relations.scope_start[relation]]
        ties = coo_array((np.ones(len(first)), (first, self.relations.scope)), (len(self.sizes),) * 2)
        self.component = connected_components(ties, directed=False)[1]

    def _relations(self) -> Relations:
        """One for each layer, and then one for the weights of each site. Variables of one value are left out."""
        graph = self.graph
        before = self.sites + np.arange(len(graph.layer_site))
        edge_counts = np.diff(graph.table_start)[graph.layer_table]
        layer, place = segments(edge_counts)
        edges = graph.edges[graph.table_start[graph.layer_table[layer]] + place]
        value_and_target = edges[:, VALUE] | edges[:, TARGET] << self.bits[graph.layer_site[layer]]
        layer_codes = edges[:, SOURCE] | value_and_target << self.bits[before[layer]]
        layer_slots = np.where(edges[:, BUNDLE] == 0, ONE, graph.layer_offset[layer] + edges[:, BUNDLE])

        weighed = np.flatnonzero(graph.site_offset >= 0)
        site, value = segments(graph.site_size[weighed])
        site_slots = graph.site_offset[weighed][site] + value

        layer_scopes = np.stack([before, graph.layer_site, before + 1], 1)
        scope = np.concatenate([layer_scopes.ravel(), weighed])
        arities = np.concatenate([(self.sizes[layer_scopes] > 1).sum(1), self.sizes[weighed] > 1])
        return Relations(
            starts(arities),
            scope[self.sizes[scope] > 1],
            starts(np.concatenate([edge_counts, graph.site_size[weighed]])),
            np.concatenate([layer_codes, value]),
            np.concatenate([layer_slots, site_slots]).astype(np.int32),
        )

    def exact_order(self, limit: int) -> tuple[np.ndarray, np.ndarray, int]:
        """An order for the components that fit, which variables lie in the others, and about the rows it takes.

        Taking the smallest join first is best for trees, and reading order for grids, so each gets the cheaper.
        """
        relations, component = self.relations, self.component
        tied = np.diff(relations.scope_start) > 0
        owners = component[relations.scope[relations.scope_start[:-1][tied]]]
        allowed = limit + GROWTH * np.bincount(owners, np.diff(relations.row_start)[tied], component.max() + 1)
        never = np.zeros(len(self.sizes), bool)
        # A small factor first becomes one table. Otherwise a site would leave a copy of itself in each one's state.
        first = np.zeros(len(self.sizes), bool)
        first[self.sites : -1] = self.log_combinations[self.graph.layer_factor] <= np.log2(SMALL_TABLE)

        def attempt(priority: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            priority = np.where(self.sizes > 1, np.where(first, 0, 1 + priority), -1)
            order, costs = choose_order(relations, self.sizes, self.bits, priority, never, float(allowed.max()))
            return order, np.bincount(component, np.where(self.sizes > 1, costs, 0))

        order, costs = attempt(np.zeros(len(self.sizes), np.int64))
        if costs.max() > CHEAP:
            second, second_costs = attempt(self.position)
            better = second_costs < costs
            order = np.concatenate([order[~better[component[order]]], second[better[component[second]]]])
            costs = np.minimum(costs, second_costs)
        solved = costs <= allowed
        return order[solved[component[order]]], ~solved[component], int(costs[solved].sum())

    def plan(self, order: np.ndarray, unsolved: np.ndarray, leaves: int, limit: int) -> InferencePlan | None:
        """Eliminate `order`, and what can be peeled from the `unsolved` variables. None if that passes `limit`."""
        whole = np.zeros(len(self.graph.factor_start) - 1, bool)
        relations = self.relations
        if unsolved.any():
            whole, peeled = self._peel(unsolved)
            order = np.concatenate([order, peeled])
            opened = np.ones(len(relations.scope_start) - 1, bool)
            opened[: len(self.graph.layer_site)] = ~whole[self.graph.layer_factor]
            relations = _selected(relations, opened)
        fits, circuit, left = eliminate(relations, self.bits, order, leaves, int(limit))
        if not fits:
            return None
        if not np.diff(left.row_start).all():
            return InferencePlan(circuit, np.empty(0, np.int64), possible=False)
        tied = np.diff(left.scope_start) > 0
        roots = left.slots[left.row_start[:-1][~tied]].astype(np.int64)
        if not (tied.any() or whole.any()):
            return InferencePlan(circuit, roots)
        return InferencePlan(circuit, roots, self._cores(_selected(left, tied), whole))

    def _peel(self, unsolved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which factors stay whole automata, and an order of the variables that can go without widening the rest.

        A long automaton stays whole unless it is mostly alone on its sites, as a tag scheme is between links.
        """
        graph, factor = self.graph, self.graph.layer_factor
        lengths = np.diff(graph.factor_start)
        states = self.sites + np.arange(len(factor))
        short = (lengths <= 2) | (self.log_combinations <= np.log2(SHORT_FACTOR))
        readers = np.bincount(graph.layer_site, minlength=self.sites)
        mostly_alone = 2 * np.bincount(factor, readers[graph.layer_site] == 1, len(lengths)) > lengths
        few_states = np.bincount(factor, self.sizes[states] > FEW_STATES, len(lengths)) == 0
        in_core = np.bincount(factor, unsolved[states] & (self.sizes[states] > 1), len(lengths)) > 0
        whole = in_core & ~short & ~(mostly_alone & few_states)

        peel = np.ones(len(self.sizes), bool)
        peel[states[short[factor]]] = False
        priority = np.where(unsolved & (self.sizes > 1), peel.astype(np.int64), -1)
        priority[states[whole[factor]]] = -1
        priority[graph.layer_site[whole[factor]]] = -1
        return whole, choose_order(self.relations, self.sizes, self.bits, priority, peel, float(PEELED_ROWS))[0]

    def _cores(self, relations: Relations, whole: np.ndarray) -> list[SweepLayout]:
        """The relations and the `whole` factors, laid out for sweeping. Without the latter, any order will do."""
        graph = self.graph
        variables = np.union1d(relations.scope, graph.layer_site[whole[graph.layer_factor]])
        variables = variables[np.argsort(self.position[variables], kind="stable")]
        orders = [variables]
        if not whole.any():
            place = np.zeros(len(self.sizes), np.int64)
            place[variables] = np.arange(len(variables))
            variables = variables[narrow_order(len(variables), relations.scope_start, place[relations.scope])]
            # A mode that only the last sites argue for can be lost on the way to them, but not on the way back.
            orders = [variables, variables[::-1]]
        cores = [self._core(relations, whole, order) for order in orders]
        if count_moves(cores[0]).sum() > MOST_MOVES:
            raise TooLarge
        return [lay_out(core) for core in cores if count_moves(core).sum() <= MOST_MOVES]

    def _core(self, relations: Relations, whole: np.ndarray, order: np.ndarray) -> FactorGraph:
        """A graph whose sites are the variables of `order`. Each relation becomes the trie of its rows."""
        graph = self.graph
        site_of = np.zeros(len(self.sizes), np.int64)
        site_of[order] = np.arange(len(order))
        layer_site, edges, table_start, shapes = _tries(relations, self.bits, self.sizes, site_of)
        kept = whole[graph.layer_factor]
        return FactorGraph(
            np.concatenate([edges, graph.edges]),
            np.concatenate([table_start[:-1], len(edges) + graph.table_start]),
            np.concatenate([shapes, graph.table_shape]),
            starts(np.concatenate([np.diff(relations.scope_start), np.diff(graph.factor_start)[whole]])),
            np.concatenate([layer_site, site_of[graph.layer_site[kept]]]),
            np.concatenate([np.arange(len(layer_site)), len(layer_site) + graph.layer_table[kept]]),
            np.concatenate([np.zeros_like(layer_site), graph.layer_offset[kept]]),
            self.sizes[order],
            np.full(len(order), -1),
        )


def _selected(relations: Relations, chosen: np.ndarray) -> Relations:
    arities, rows = np.diff(relations.scope_start), np.diff(relations.row_start)
    chosen_rows = chosen.repeat(rows)
    return Relations(
        starts(arities[chosen]),
        relations.scope[chosen.repeat(arities)],
        starts(rows[chosen]),
        relations.codes[chosen_rows],
        relations.slots[chosen_rows],
    )


def _tries(
    relations: Relations, bits: np.ndarray, sizes: np.ndarray, site_of: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each relation as an automaton with a table for each layer: the layers' sites, edges, starts and shapes.

    A state is the values read so far, and a row's slot is the bundle of its last edge.
    """
    arities = np.diff(relations.scope_start)
    owner = segments(arities)[0]
    offsets = starts(bits[relations.scope])
    shifts = offsets[:-1] - offsets[relations.scope_start[owner]]
    reading = np.lexsort((site_of[relations.scope], owner))
    variables, shifts = relations.scope[reading], shifts[reading]

    relation = segments(np.diff(relations.row_start))[0]
    rows = np.arange(len(relation))
    prefix = relation  # numbers the rows' beginnings across all the relations
    state = np.zeros(len(rows), np.int64)
    found = [np.empty((0, 5), np.int64)]
    for depth in range(arities.max(initial=0)):
        layer = relations.scope_start[relation[rows]] + depth
        value = relations.codes[rows] >> shifts[layer] & (1 << bits[variables[layer]]) - 1
        _, firsts, prefix = np.unique(prefix * sizes.max() + value, return_index=True, return_inverse=True)
        last = arities[relation[rows]] == depth + 1
        target = np.where(last, 0, prefix - np.searchsorted(layer[firsts], layer))
        bundle = np.where(last, relations.slots[rows], ONE)
        found.append(np.stack([state, value, target, bundle, layer], 1)[firsts])
        rows, prefix, state = rows[~last], prefix[~last], target[~last]
    edges = np.concatenate(found)
    edges = edges[np.argsort(edges[:, -1], kind="stable")]
    counts = np.zeros((len(variables), 2), np.int64)
    np.maximum.at(counts, edges[:, -1], edges[:, [SOURCE, TARGET]] + 1)
    table_start = starts(np.bincount(edges[:, -1], minlength=len(variables)))
    return site_of[variables], edges[:, :-1], table_start, np.column_stack([sizes[variables], counts])
