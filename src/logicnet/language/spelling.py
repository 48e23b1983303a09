"""Global constraints written out in plain connectives, for the readers that have no better way with them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from logicnet.language import ir
from logicnet.language.ir import DISCRETE, FALSE, TRUE, Node, Place, walk
from logicnet.language.node_store import NodeStore
from logicnet.language.structures import EdgeList
from logicnet.language.value_set import ValueSet

FEW_EDGES = 8  # at a vertex, up to which its degree is written as clauses
Value = TypeVar("Value")


def spelled_size(node: ir.InTable | ir.Path) -> int:
    """About how many operands the connectives have in all, when the constraint is written out."""
    if isinstance(node, ir.InTable):
        return node.relation.rows.size
    return node.graph.vertices // 2 * sum(len(edges) * (len(edges) + 1) for edges in node.graph.around)


def any_option(nodes: NodeStore, options: Sequence[Node]) -> Node:
    """The disjunction of some truths. Atoms about one output become one atom."""
    options = [option for option in options if option is not FALSE]
    atoms = [option for option in options if isinstance(option, ir.Atom)]
    if len(atoms) == len(options) and len({(atom.output, atom.place) for atom in atoms}) == 1:
        values = ValueSet.of_ranges(bounds for atom in atoms for bounds in atom.values.ranges)
        return nodes.atom(atoms[0].output, values, atoms[0].place)
    return nodes.disjoin(options)


def table_by_rows(nodes: NodeStore, table: ir.InTable) -> Node:
    """A disjunction with a conjunction for each row."""
    columns = table.columns
    rows = table.relation.rows.tolist()
    return nodes.disjoin(nodes.conjoin(column[at] for column, at in zip(columns, row, strict=True)) for row in rows)


def table_by_cases(nodes: NodeStore, table: ir.InTable) -> Node:
    """A decision diagram: the options of one column, each with what it leaves of the rest. Equal rests are shared.

    The columns about givens come last, so that each case of the outputs leaves one condition on the givens.
    """
    columns = table.columns
    order = sorted(range(len(columns)), key=lambda column: not columns[column][0].uses & DISCRETE)
    rests: dict[tuple[int, ...], Node] = dict.fromkeys(map(tuple, table.relation.rows[:, order].tolist()), TRUE)
    for column in reversed(order):
        cases: dict[tuple[int, ...], dict[Node, list[Node]]] = defaultdict(lambda: defaultdict(list))
        for row, rest in rests.items():
            cases[row[:-1]][rest].append(columns[column][row[-1]])
        rests = {
            prefix: _any_case(nodes, [nodes.conjoin([_any_case(nodes, some), rest]) for rest, some in by_rest.items()])
            for prefix, by_rest in cases.items()
        }
    return rests[()]


def _any_case(nodes: NodeStore, cases: list[Node]) -> Node:
    if len(cases) == 1 or any(case.uses & DISCRETE for case in cases):
        return any_option(nodes, cases)
    return nodes.count([(1, case) for case in cases], least=1)  # a stored circuit can hold a count of givens


def path_degrees(nodes: NodeStore, path: ir.Path) -> Node:
    """A path, but for having no cycle: one edge at each end, none or two elsewhere, and two ends at most."""
    tests = [nodes.count([(1, mark) for mark in path.marks], most=2)]
    edges = path.edges
    for mark, around in zip(path.marks, path.graph.around, strict=True):
        truths = [mark, *(edges[edge] for edge in around)]  # of which none or two hold
        terms = [(1, truth) for truth in truths]
        tests.append(nodes.count(terms, most=2))
        if len(around) > FEW_EDGES:
            tests.append(nodes.negate(nodes.count(terms, 1, 1)))
            continue
        # These say the same, and their linear relaxation is tight.
        tests += [
            nodes.implies(truth, nodes.disjoin(truths[:at] + truths[at + 1 :])) for at, truth in enumerate(truths)
        ]
    return nodes.conjoin(tests)


def has_cycle(
    graph: EdgeList,
    edges: Sequence[Value],
    all_of: Callable[[list[Value]], Value],
    any_of: Callable[[list[Value]], Value],
) -> Value | None:
    """Whether the edges that are true hold a cycle, in any kind of truth. None if the graph itself has none.

    Each round drops the edges that end in a leaf, which shortens a path by two. Only cycles outlast all rounds.

    >>> has_cycle(EdgeList(3, ((0, 1), (1, 2), (2, 0))), [True, False, True], all, any)
    False
    """
    left = dict(enumerate(edges))
    for _ in range(graph.vertices // 2):
        kept = {}
        for edge, truth in left.items():
            ends = [
                [left[other] for other in graph.around[end] if other != edge and other in left]
                for end in graph.pairs[edge]
            ]
            if all(ends):
                kept[edge] = all_of([truth, *map(any_of, ends)])
        left = kept
    return any_of(list(left.values())) if left else None


def path_by_rounds(nodes: NodeStore, path: ir.Path) -> Node:
    """The whole of a path as one formula, which is as deep as the graph has vertices."""
    cycle = has_cycle(path.graph, path.edges, nodes.conjoin, nodes.disjoin)
    return nodes.conjoin([path_degrees(nodes, path), nodes.negate(cycle or FALSE)])


def matches_by_positions(nodes: NodeStore, matches: ir.Matches, longest: int) -> Node:
    """A formula about fixed positions that means the same for sequences of at most `longest`."""
    automaton = matches.automaton
    output = next(node.output for node in walk(matches.args) if isinstance(node, ir.Atom))
    everything = ValueSet.of_ranges(bounds for symbol in automaton.symbols for bounds in symbol.ranges)
    moves = []
    for targets in automaton.targets:
        by_target: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for symbol, target in zip(automaton.symbols, targets.tolist(), strict=True):
            if automaton.accepting[target] or not automaton.absorbing[target]:
                by_target[target] += symbol.ranges
        moves.append({target: ValueSet.of_ranges(ranges) for target, ranges in by_target.items()})

    states: dict[int, Node] = {0: TRUE}  # the truth of being in each state
    accepting = np.flatnonzero(automaton.accepting).tolist()
    endings = []
    for position in range(longest + 1):
        place = Place("at", position)
        accepted = nodes.disjoin(states[state] for state in accepting if state in states)
        endings.append(nodes.conjoin([accepted, nodes.negate(nodes.atom(output, everything, place))]))
        arrivals = defaultdict(list)
        for state, truth in states.items():
            for target, values in moves[state].items():
                arrivals[target].append(nodes.conjoin([truth, nodes.atom(output, values, place)]))
        states = {target: nodes.disjoin(ways) for target, ways in arrivals.items()}
    return nodes.disjoin(endings)
