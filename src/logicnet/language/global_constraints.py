"""Constraints on many outputs at once: `all_different`, tables, patterns over a sequence, and paths.

The grounder resolves their operands, and these functions make the nodes. A *cell* is a constant that an operand may
equal. What equality means for each type is the grounder's business, so it passes a function for that.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from operator import getitem, itemgetter
from typing import Any

import numpy as np

from logicnet.errors import RuleError
from logicnet.language import ir
from logicnet.language.arithmetic import Arithmetic
from logicnet.language.ir import CONTINUOUS, FALSE, FRACTION, GIVEN, HERE, TRUE, Const, Node, walk
from logicnet.language.scope import ClassRef, EachStep
from logicnet.language.spelling import any_option, table_by_rows
from logicnet.language.structures import EdgeList, Relation, ValueAutomaton, sorted_distinct
from logicnet.language.value_patterns import value_automaton
from logicnet.language.value_set import LABEL_TRUE, ValueSet

# With so few classes of so many values, all_different compares pairs, and does not count each value.
FEW_ITEMS = 4
MANY_VALUES = 64
MAX_GRID_NODES = 100_000
LABEL_SPELLINGS = {"0": 0, "1": 1, "false": 0, "true": 1}
# The truth of "these two are equal", for two operands or for an operand and a cell.
Equals = Callable[[Any, Any], Node]
Rows = Sequence[Sequence[Hashable]]


def grid_edges(rows: int, columns: int) -> list[tuple[int, int]]:
    """The edges of a grid whose nodes are numbered row by row: each to the right, and then each downwards.

    >>> grid_edges(2, 2)
    [(0, 1), (2, 3), (0, 2), (1, 3)]
    """
    if min(rows, columns) < 1 or rows * columns > MAX_GRID_NODES:
        raise RuleError(f"a grid has at least one row and one column, and at most {MAX_GRID_NODES:,} nodes.")
    nodes = range(rows * columns)
    across = [(node, node + 1) for node in nodes if (node + 1) % columns]
    return across + [(node, node + columns) for node in nodes[:-columns]]


class GlobalConstraints:
    """Builds them for one layout. Each is a crisp truth, and equal tables, graphs and patterns are kept once."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.nodes = arithmetic.nodes
        self.layout = arithmetic.layout
        self._coded: dict[int, tuple[Rows, list[list[Hashable]], np.ndarray]] = {}
        self._relations: dict[tuple[tuple[int, ...], bytes], Relation] = {}
        self._graphs: dict[tuple[int, tuple[tuple[int, int], ...]], EdgeList] = {}
        self._automata: dict[tuple[int, str], ValueAutomaton] = {}

    # all_different.

    def all_different(self, items: Sequence[Any], same: Equals) -> Node:
        """No two items are equal. One that has no value differs from all.

        Items that depend on one class each become a count for each value, which grows with items x values, and which
        the solvers know as an assignment. Others are compared pair by pair.
        """
        nodes = self.nodes
        if self._are_few_large_classes(items):
            return nodes.conjoin(nodes.negate(self._same_value(*pair)) for pair in combinations(items, 2))
        takers: dict[Hashable, list[tuple[int, Node]]] = defaultdict(list)
        counted = []
        others = []
        for item in items:
            cases = self._cases(item)
            if cases is None:
                others.append(item)
                continue
            counted.append(item)
            for value, truth in cases.items():
                takers[value].append((1, truth))
        if others and any(isinstance(item, EachStep) for item in items):
            raise RuleError("over a sequence, all_different takes classes alone.")
        nodes.spend(len(others) * len(items))
        pairs = [*combinations(others, 2), *((first, second) for first in counted for second in others)]
        tests = [nodes.negate(same(first, second)) for first, second in pairs]

        # With as many items as values each value is taken, and saying so prunes the search.
        is_permutation = len(takers) == len(counted) and all(map(_is_class_of_row, counted))
        for terms in takers.values():
            if is_permutation:
                tests.append(nodes.count(terms, 1, 1))
            elif len(terms) > 1 or isinstance(terms[0][1], ir.Total):
                tests.append(nodes.count(terms, most=1))
        return nodes.conjoin(tests)

    def _are_few_large_classes(self, items: Sequence[Any]) -> bool:
        if len(items) > FEW_ITEMS or not all(isinstance(item, ClassRef) and item.place is None for item in items):
            return False
        return not self.layout.sequence and all(len(item.declaration.values) > MANY_VALUES for item in items)

    def _same_value(self, first: ClassRef, second: ClassRef) -> Node:
        """Equality as a table, which compiles in time that follows the values and not their pairs."""
        cases = [self._cases(item) or {} for item in (first, second)]
        return self.table(cases, [(value, value) for value in cases[0] if value in cases[1]], getitem)

    def _cases(self, item: Any) -> dict[Hashable, Node] | None:
        """How often an item takes each value, by its spelling. None unless it is a function of at most one class."""
        nodes = self.nodes
        if isinstance(item, EachStep):
            cases = self._cases(item.node)
            return cases and {value: nodes.make(ir.Total, truth) for value, truth in cases.items()}
        if isinstance(item, ClassRef):
            return {} if item.output is None else self._cases(nodes.make(ir.ClassValue, item.output, item.place))
        if isinstance(item, Const):
            return {str(item.value): TRUE}
        if not isinstance(item, ir.ClassValue | ir.Operation) or item.uses & (GIVEN | CONTINUOUS):
            return None
        parts = list(walk([item]))
        unknown, *more = (part for part in parts if not isinstance(part, Const | ir.Operation))
        if more or not isinstance(unknown, ir.ClassValue):
            return None
        values = self.layout.outputs[unknown.output].values
        nodes.spend(len(values) * len(parts))
        positions = defaultdict(list)
        for position, value in enumerate(values):
            if item is unknown:
                positions[str(value)].append(position)
            elif isinstance(result := self._evaluated(parts, unknown, int(value)), Const):
                positions[str(result.value)].append(position)
        return {key: nodes.atom(unknown.output, ValueSet.of(some), unknown.place) for key, some in positions.items()}

    def _evaluated(self, parts: list[Node], unknown: Node, value: int) -> Node:
        """The last of `parts` with a value for `unknown`. It is a constant, unless it divides by zero."""
        new: dict[Node, Node] = {unknown: self.nodes.const(value)}
        for part in parts:
            if part is not unknown:
                new[part] = self.nodes.rebuilt(part, [new[arg] for arg in part.args])
        return new[parts[-1]]

    # Tables.

    def table(self, items: Sequence[Any], rows: Rows, equals: Equals) -> Node:
        """The items equal the cells of some row. `equals` is called once for each distinct cell of a column."""
        if not rows:
            return FALSE
        cells, codes = self._encoded(rows, len(items))
        self.nodes.spend(codes.size // 100)
        columns = [[equals(item, cell) for cell in some] for item, some in zip(items, cells, strict=True)]
        for column, truths in enumerate(columns):
            if FALSE in truths:
                codes = codes[np.array([truth is not FALSE for truth in truths])[codes[:, column]]]
        if not len(codes):
            return FALSE

        # Two cells may have one truth, as 1 and 1.0 do. An item that is fixed leaves a column that is all true.
        options: list[list[Node]] = []
        choices = []
        for column, truths in enumerate(columns):
            used = np.flatnonzero(np.bincount(codes[:, column]))
            numbers: dict[Node, int] = {}
            renumbered = np.zeros(len(truths), np.int32)
            renumbered[used] = [numbers.setdefault(truths[cell], len(numbers)) for cell in used.tolist()]
            if TRUE not in numbers:
                options.append(list(numbers))
                choices.append(renumbered[codes[:, column]])
        if not options:
            return TRUE
        args = self._crisp([option for column in options for option in column], "a table")
        if len(options) == 1:
            return any_option(self.nodes, args)
        relation = Relation(tuple(map(len, options)), sorted_distinct(np.column_stack(choices)))
        relation = self._relations.setdefault((relation.sizes, relation.rows.tobytes()), relation)
        table = self.nodes.make(ir.InTable, args, relation)
        if table.uses & CONTINUOUS:  # within a tolerance, a number may equal two cells
            self.nodes.spend(relation.rows.size)
            return table_by_rows(self.nodes, table)
        return table

    def _encoded(self, rows: Rows, width: int) -> tuple[list[list[Hashable]], np.ndarray]:
        """The distinct cells of each column, and the number of each cell among them, [rows, columns]."""
        if id(rows) not in self._coded or self._coded[id(rows)][2].shape[1] != width:
            if lengths := set(map(len, rows)) - {width}:
                raise RuleError(f"it looks for {width} values in a table that has a row of {min(lengths)}.")
            cells = []
            codes = np.empty((len(rows), width), np.int32)
            for column in range(width):
                written = list(map(itemgetter(column), rows))
                cells.append(list(dict.fromkeys(written)))
                numbers = {cell: number for number, cell in enumerate(cells[-1])}
                codes[:, column] = np.fromiter(map(numbers.__getitem__, written), np.int32, len(rows))
            self._coded[id(rows)] = (rows, cells, codes)  # holding the rows keeps their id from being used again
        return self._coded[id(rows)][1:]

    def _crisp(self, truths: Sequence[Node], what: str) -> tuple[Node, ...]:
        if any(truth.uses & FRACTION for truth in truths):
            raise RuleError(f"{what} takes truths that are yes or no, and a mean may be a fraction.")
        self.arithmetic.graded.require_crisp(truths)
        return tuple(truths)

    # Patterns.

    def matches(self, output: int, pattern: str) -> Node:
        """The values of a class or label, from the first position to the last, match a regular expression."""
        nodes = self.nodes
        declared = self.layout.outputs[output]
        key = (id(declared.values), pattern)
        if key not in self._automata:
            positions = self.arithmetic.class_values(declared.values).positions or LABEL_SPELLINGS
            self._automata[key] = value_automaton(pattern, declared.name, positions)
        automaton = self._automata[key]
        nodes.spend(len(automaton.symbols))
        if len(automaton.targets) == 1:
            return nodes.const(int(automaton.accepting[0]))
        if declared.kind == "class":
            options = [nodes.atom(output, symbol, HERE) for symbol in automaton.symbols]
        else:
            is_true = nodes.atom(output, LABEL_TRUE, HERE)
            by_symbol = {LABEL_TRUE: is_true, LABEL_TRUE.complement(2): nodes.negate(is_true)}
            either = nodes.disjoin(by_symbol.values())
            options = [by_symbol.get(symbol, either) for symbol in automaton.symbols]
        return nodes.make(ir.Matches, tuple(options), automaton)

    # Paths.

    def path(self, edges: Sequence[Node], pairs: Rows, start: Any, end: Any, equals: Equals) -> Node:
        """The edges that are true form one simple path from `start` to `end`. From a node to itself, none is true."""
        nodes = self.nodes
        _require_pairs(edges, pairs)
        names = list(dict.fromkeys(cell for pair in pairs for cell in pair))
        starts = [equals(start, name) for name in names]
        ends = [equals(end, name) for name in names]
        for which, truths in (("start", starts), ("end", ends)):
            if all(truth is FALSE for truth in truths):
                raise RuleError(f"the {which} of its path is not a node of the graph.")
        marks = [self._just_one(first, last) for first, last in zip(starts, ends, strict=True)]
        on_graph = [any_option(nodes, starts), any_option(nodes, ends)]
        return nodes.conjoin([*on_graph, self._path(edges, pairs, names, marks)])

    def path_between_marks(self, edges: Sequence[Node], pairs: Rows, marks: Sequence[Node]) -> Node:
        """The same, between the two nodes whose `marks` are true. The nodes are the numbers from 0 up."""
        _require_pairs(edges, pairs)
        names = [str(number) for number in range(len(marks))]
        spelled = [[str(cell.value if isinstance(cell, Const) else cell) for cell in pair] for pair in pairs]
        if strays := {name for pair in spelled for name in pair}.difference(names):
            message = f"its path has {len(marks)} marks for the ends, so the nodes are 0 to {len(marks) - 1}"
            raise RuleError(f'{message}, but an edge names "{min(strays)}".')
        # The node allows no mark or two.
        return self.nodes.conjoin([self.nodes.disjoin(marks), self._path(edges, spelled, names, marks)])

    def _just_one(self, first: Node, second: Node) -> Node:
        nodes = self.nodes
        if isinstance(second, Const):
            first, second = second, first
        if first is TRUE:
            return nodes.negate(second)
        if first is FALSE:
            return second
        return nodes.negate(nodes.make(ir.Iff, first, second))

    def _path(self, edges: Sequence[Node], pairs: Rows, names: Sequence[Hashable], marks: Sequence[Node]) -> Node:
        self.nodes.spend(len(edges) + len(marks))
        numbers = {name: number for number, name in enumerate(names)}
        numbered = tuple((numbers[first], numbers[second]) for first, second in pairs)
        graph = self._graphs.setdefault((len(names), numbered), EdgeList(len(names), numbered))
        path = self.nodes.make(ir.Path, self._crisp([*edges, *marks], "a path"), graph)
        if path.uses & CONTINUOUS:
            raise RuleError("the edges and ends of a path cannot depend on number outputs or probabilities.")
        return path


def _is_class_of_row(item: Any) -> bool:
    """Whether the item is a class that always has a value."""
    return isinstance(item, ClassRef) and item.output is not None and not ir.may_be_absent(item.place)


def _require_pairs(edges: Sequence[Node], pairs: Rows) -> None:
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise RuleError('the graph of a path is a list of pairs, as in "{(0, 1), (1, 2)}" or "grid(4, 4)".')
    if len(edges) != len(pairs):
        raise RuleError(f"its graph has {len(pairs):,} edges, so it needs as many truths; got {len(edges):,}.")
    for number, (first, second) in enumerate(pairs):
        if first == second:
            raise RuleError(f"edge {number} of its graph joins a node to itself.")
