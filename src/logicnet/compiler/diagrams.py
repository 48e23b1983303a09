"""Compiling constraints that hold a DIAGRAM: a large table or a path.

Each such gate becomes a sparse automaton straight from its rows or its graph. In the formulas, a stand-in variable
takes its place, and the automaton reads that last. The formulas are tabulated as any others, and all are multiplied.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from logicnet.compiler.automaton import Automaton
from logicnet.compiler.formulas import ATOM, DIAGRAM, FALSE, STRIDE, TRUE, Formulas, TooLarge
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.masks import ranges_of
from logicnet.compiler.paths import PathStep, path_automaton, sweep
from logicnet.compiler.sparse_automata import (
    SparseAutomaton,
    SparseLayer,
    from_dense,
    reduced,
    sparse_product,
    to_dense,
    with_verdict,
)
from logicnet.compiler.tabulation import tabulate
from logicnet.language.structures import EdgeList, Relation, sorted_distinct


class _Column(NamedTuple):
    """The variable that decides a column's options, the value for each, and the formulas that they are."""

    variable: int
    values: list[int]
    options: Sequence[int]


@dataclass(frozen=True)
class _Gate:
    """A table or a path. Each operand of a path is a column of one option, and those that are false are left out.

    Attributes:
        stand_in: None if the gate must simply hold.
    """

    structure: Relation | EdgeList
    columns: dict[int, _Column]
    stand_in: int | None


def has_diagrams(lowering: Lowering, constraints: Iterable[int]) -> bool:
    """Whether any of the constraints holds such a gate."""
    store = lowering.store
    return lowering.made_diagrams and any(store.kind[formula] == DIAGRAM for formula in store.walk(constraints))


def tabulate_any(lowering: Lowering, constraints: Sequence[int], order: Callable[[int], int]) -> Automaton:
    """`tabulate`, for constraints that may hold such gates."""
    if not has_diagrams(lowering, constraints):
        return tabulate(lowering, constraints, order)
    separated = SeparatedGates(lowering, constraints)
    return to_dense(separated.automaton(separated.places_from(order)), lowering.store)


class SeparatedGates:
    """Some constraints, as their DIAGRAM gates and the `rest`.

    A gate reads variables, so a column whose options are other formulas gets a variable of its own, which the rest
    ties to them.
    """

    def __init__(self, lowering: Lowering, constraints: Sequence[int]) -> None:
        self.lowering = lowering
        self.store = store = lowering.store
        self.variables = set[int]().union(*(store.scope[constraint] for constraint in constraints))
        self.gates: list[_Gate] = []
        self.rest: list[int] = []
        self._replaced = cache(self._replace)
        for constraint in constraints:
            if store.kind[constraint] == DIAGRAM and not store.parts[constraint][2]:
                self._add_gate(constraint, None)
            else:
                self.rest.append(self._replaced(constraint))

    @property
    def has_paths(self) -> bool:
        return any(isinstance(gate.structure, EdgeList) for gate in self.gates)

    def _replace(self, formula: int) -> int:
        store = self.store
        if store.kind[formula] != DIAGRAM:
            return store.rebuild(formula, self._replaced)
        if store.parts[formula][2]:
            return store.negate(self._replaced(store.negate(formula)))
        stand_in = store.add_variable()
        self._add_gate(formula, stand_in)
        return store.atom(stand_in, 2)

    def _add_gate(self, formula: int, stand_in: int | None) -> None:
        operands, structure, _ = self.store.parts[formula]
        self.store.spend(3 * len(operands))
        if isinstance(structure, Relation):
            options = dict(enumerate(structure.by_column(operands)))
        else:
            options = {number: [operand] for number, operand in enumerate(operands) if operand != FALSE}
        columns = {}
        taken: set[int] = set()
        for number, some in options.items():
            column = self._plain_column(some)
            if (
                column is None
                or column.variable in taken
                or (isinstance(structure, EdgeList) and self._is_class(column))
            ):
                column = self._own_column(some)
            taken.add(column.variable)
            columns[number] = column
        self.gates.append(_Gate(structure, columns, stand_in))

    def _is_class(self, column: _Column) -> bool:
        return self.store.sizes[column.variable % STRIDE] != 2

    def _plain_column(self, options: Sequence[int]) -> _Column | None:
        """The column, if each option is one value of the same variable."""
        store = self.store
        if any(store.kind[option] != ATOM or store.scope[option] != store.scope[options[0]] for option in options):
            return None
        values = []
        for option in options:
            (start, stop), *more = ranges_of(store.parts[option][1])
            if more or stop > start + 1:
                return None
            values.append(start)
        return _Column(store.parts[options[0]][0], values, options)

    def _own_column(self, options: Sequence[int]) -> _Column:
        """Value 0 of the new variable says that no option holds."""
        store = self.store
        variable = store.add_variable(len(options) + 1)
        values = list(range(1, len(options) + 1))
        for value, option in zip(values, options, strict=True):
            has_value = store.atom(variable, store.mask(variable, [(value, value + 1)]))
            self.rest.append(store.count([(has_value, 1), (self._replaced(option), 1)], 0b101))
        return _Column(variable, values, options)

    # The order of the variables.

    def places_from(self, order: Callable[[int], int]) -> dict[int, int]:
        """The constraints' variables by rising `order`, with each new one just after those that decide it."""
        keys = {variable: (float(order(variable)), 0) for variable in self.variables}
        for gate in self.gates:  # one that is inside another comes before it
            for column in gate.columns.values():
                scope = set[int]().union(*(self.store.scope[option] for option in column.options))
                keys.setdefault(column.variable, (max(map(order, scope), default=-np.inf), len(keys)))
            if gate.stand_in is not None:
                keys[gate.stand_in] = (max(keys[column.variable][0] for column in gate.columns.values()), len(keys))
        return _ranked(keys)

    def places_along_paths(self) -> dict[int, int]:
        """An order that sweeps each path's graph, with the other variables near those that they are tied to."""
        keys: dict[int, tuple[float, int]] = {}
        sweeps = cache(sweep)
        for gate in self.gates:
            if isinstance(gate.structure, EdgeList):
                order = sweeps(gate.structure)
                for at, number in enumerate(order):
                    if number in gate.columns:  # paths on one graph then go side by side
                        keys.setdefault(gate.columns[number].variable, (at / len(order), len(keys)))
        scopes = [set(self.store.scope[constraint]) for constraint in self.rest]
        scopes += [{column.variable for column in gate.columns.values()} for gate in self.gates]
        stand_ins = {gate.stand_in for gate in self.gates}
        scopes = sorted((scope - stand_ins for scope in scopes), key=len)
        while tied := [scope for scope in scopes if not scope.isdisjoint(keys)]:
            self.store.spend(len(scopes))
            scopes = [scope for scope in scopes if scope.isdisjoint(keys)]
            for scope in tied:
                last = max(keys[variable][0] for variable in scope if variable in keys)
                for variable in sorted(scope):
                    keys.setdefault(variable, (last, len(keys)))
        for variable in sorted(self.variables.union(*scopes)):
            keys.setdefault(variable, (1, len(keys)))
        for gate in self.gates:
            if gate.stand_in is not None:
                read = [keys[column.variable] for column in gate.columns.values()]
                keys[gate.stand_in] = (max(read)[0], len(keys))
        return _ranked(keys)

    # Automata.

    def automaton(self, places: Mapping[int, int]) -> SparseAutomaton:
        """The reduced automaton of all the constraints."""
        automata = [self._gate_automaton(gate, places) for gate in self.gates]
        return sparse_product([*automata, *map(from_dense, self._rest_automata(places))], self.store)

    def _rest_automata(self, places: Mapping[int, int]) -> list[Automaton]:
        """One for all the rest. If that is too large, one for each constraint, since the gates may rule most out."""
        store = self.store
        rest = [constraint for constraint in self.rest if constraint != TRUE]
        if len(rest) > 1:
            with suppress(TooLarge), store.allowed((store.limit - store.work) / 4):
                return [tabulate(self.lowering, rest, places.__getitem__)]
        return [tabulate(self.lowering, [constraint], places.__getitem__) for constraint in rest]

    def _gate_automaton(self, gate: _Gate, places: Mapping[int, int]) -> SparseAutomaton:
        numbers = sorted(gate.columns, key=lambda number: places[gate.columns[number].variable])
        columns = [gate.columns[number] for number in numbers]
        if isinstance(gate.structure, Relation):
            automaton = _table_automaton(gate.structure.rows[:, numbers], columns, places, self.store)
        else:
            ends = [*gate.structure.pairs, *((vertex,) for vertex in range(gate.structure.vertices))]
            steps = [
                PathStep(ends[number], column.variable, (places[column.variable], 0), column.values[0])
                for number, column in zip(numbers, columns, strict=True)
            ]
            automaton = path_automaton(steps, self.store)
        if gate.stand_in is None:
            return automaton
        return with_verdict(automaton, gate.stand_in, (places[gate.stand_in], 0), self.store)


def _ranked(keys: dict[int, tuple[float, int]]) -> dict[int, int]:
    return {variable: place for place, variable in enumerate(sorted(keys, key=lambda v: (keys[v], v)))}


def _table_automaton(
    rows: np.ndarray, columns: Sequence[_Column], places: Mapping[int, int], store: Formulas
) -> SparseAutomaton:
    """The trie of the rows, reduced."""
    values = [np.array(column.values, np.int32)[options] for column, options in zip(columns, rows.T, strict=True)]
    rows = sorted_distinct(np.column_stack(values))
    layers = []
    prefixes = np.zeros(len(rows), np.int32)
    is_new = np.arange(len(rows)) == 0
    for column, some in zip(columns, rows.T, strict=True):
        is_new[1:] |= some[1:] != some[:-1]
        longer = is_new.cumsum(dtype=np.int32) - 1
        moves = (prefixes[is_new], some[is_new], longer[is_new])
        variable = column.variable
        layers.append(SparseLayer.on_values(variable, (places[variable], 0), store.sizes[variable % STRIDE], *moves))
        prefixes = longer
    return reduced(layers, store)
