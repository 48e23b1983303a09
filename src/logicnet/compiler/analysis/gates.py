"""Ground rules as sparse matrices: the form that the solvers read.

Every Łukasiewicz connective is a weighted sum that is clamped to [0, 1], a *gate*. Negations are pushed down to the
leaves, so weights are positive and a gate never falls when one of its operands rises.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from logicnet.compiler.arrays import joined_ranges
from logicnet.evaluation.evaluator import NEARLY_ONE

NO_VARIABLE = np.iinfo(np.int64).max


class Affine(NamedTuple):
    """Weighted sums, each with a constant: `matrix @ x + bias`."""

    matrix: csr_array
    bias: np.ndarray

    def at(self, x: np.ndarray) -> np.ndarray:
        """The sums at `x`."""
        return self.matrix @ x + self.bias

    def rows(self, index: np.ndarray | slice) -> "Affine":
        """Some of the sums."""
        return Affine(self.matrix[index], self.bias[index])

    def after(self, inner: "Affine") -> "Affine":
        """The same sums, in terms of what `inner` reads."""
        matrix = self.matrix @ inner.matrix
        matrix.eliminate_zeros()
        return Affine(matrix, self.at(inner.bias))


class Scopes(NamedTuple):
    """The `first` and `last` variable under each root. It is `wide` if it reads a third; with none, `last` is -1."""

    first: np.ndarray
    last: np.ndarray
    wide: np.ndarray


@dataclass(frozen=True, eq=False)
class GateNetwork:
    """The rules of one row, or of a group of linked rows.

    A *variable* is one output at one position, and the *values* are those of all variables, end to end. The *nodes*
    are the atoms, then the inputs, then the gates. An *input* is a number that the givens decide. A *root* is a gate
    whose truth is that of a grounding, or of a piece of one.

    Attributes:
        sizes: How many values each variable has.
        atoms: Each atom's truth, from the values as zeros and ones.
        input_lower, input_upper: The range of each input.
        gates: Each gate's sum, from the nodes before its level.
        level_starts: Where each level starts among the gates, and then their number.
        roots: Each root's sum, from the nodes.
        root_rule: The rule of each root.
        hard: Whether each root must be true.
    """

    sizes: np.ndarray
    atoms: Affine
    input_lower: np.ndarray
    input_upper: np.ndarray
    gates: Affine
    level_starts: np.ndarray
    roots: Affine
    root_rule: np.ndarray
    hard: np.ndarray

    @property
    def first_input(self) -> int:
        """The first input's place among the nodes."""
        return len(self.atoms.bias)

    @property
    def first_gate(self) -> int:
        """The first gate's place among the nodes."""
        return self.first_input + len(self.input_lower)

    @property
    def input_nodes(self) -> slice:
        """The places of the inputs among the nodes."""
        return slice(self.first_input, self.first_gate)

    @property
    def node_count(self) -> int:
        """How many atoms, inputs and gates there are."""
        return self.first_gate + len(self.gates.bias)

    @cached_property
    def value_starts(self) -> np.ndarray:
        """Where each variable's values start."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def value_variable(self) -> np.ndarray:
        """The variable of each value."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def levels(self) -> list[tuple[slice, Affine]]:
        """The gates of each level, with their places among the nodes."""
        bounds = zip(self.level_starts[:-1].tolist(), self.level_starts[1:].tolist(), strict=True)
        return [
            (slice(self.first_gate + start, self.first_gate + stop), self.gates.rows(slice(start, stop)))
            for start, stop in bounds
            if start < stop
        ]

    def truths(self, assignment: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The truth of each root, where each variable has the value that `assignment` gives it."""
        values = np.zeros(len(self.value_variable))
        values[self.value_starts + assignment] = 1
        nodes = np.concatenate([self.atoms.at(values), inputs, np.zeros(len(self.gates.bias))])
        for place, level in self.levels:
            nodes[place] = level.at(nodes).clip(0, 1)
        return self.roots.at(nodes).clip(0, 1)

    def breaks(self, truths: np.ndarray) -> np.ndarray:
        """Whether each root is hard and not true, for truths [..., roots]."""
        return self.hard & (truths < NEARLY_ONE)

    def cheapest(self, value_costs: np.ndarray) -> np.ndarray:
        """The assignment that gives each variable the first of its values with the least cost."""
        least = np.minimum.reduceat(value_costs, self.value_starts)
        ties = np.flatnonzero(value_costs == least[self.value_variable])
        return ties[ties.searchsorted(self.value_starts)] - self.value_starts

    @cached_property
    def scopes(self) -> Scopes:
        """Which variables each root reads, as far as telling one, two and more apart."""
        variables = self.value_variable
        atoms = _joined_scopes(self.atoms.matrix, Scopes(variables, variables, np.zeros(len(variables), bool)))
        rest = self.node_count - self.first_input
        nodes = Scopes(
            np.concatenate([atoms.first, np.full(rest, NO_VARIABLE)]),
            np.concatenate([atoms.last, np.full(rest, -1)]),
            np.concatenate([atoms.wide, np.zeros(rest, bool)]),
        )
        for place, level in self.levels:
            nodes.first[place], nodes.last[place], nodes.wide[place] = _joined_scopes(level.matrix, nodes)
        return _joined_scopes(self.roots.matrix, nodes)

    @cached_property
    def root_component(self) -> np.ndarray:
        """A number for each root. Roots with different numbers share no variable."""
        variables = len(self.sizes)
        first_root = variables + self.node_count
        atoms = self.atoms.matrix.tocoo()
        readers = [variables + atoms.row]
        read = [self.value_variable[atoms.col]]
        for start, sums in (variables + self.first_gate, self.gates), (first_root, self.roots):
            terms = sums.matrix.tocoo()
            # What shares only an input stays independent.
            varies = (terms.col < self.first_input) | (terms.col >= self.first_gate)
            readers.append(start + terms.row[varies])
            read.append(variables + terms.col[varies])
        return component_labels(np.concatenate(readers), np.concatenate(read), first_root + len(self.hard))[first_root:]

    def restricted(self, roots: np.ndarray) -> "Subnetwork":
        """Some roots and what lies under them. The cost depends on their size alone."""
        sums = self.roots.rows(roots)
        frontier = np.unique(sums.matrix.indices)
        reached = [frontier]
        while len(frontier := frontier[frontier >= self.first_gate]):
            frontier = np.unique(self.gates.matrix[frontier - self.first_gate].indices)
            reached.append(frontier)
        nodes = np.unique(np.concatenate(reached))
        atoms, inputs, gates = np.split(nodes, nodes.searchsorted([self.first_input, self.first_gate]))
        inputs = inputs - self.first_input
        gates = gates - self.first_gate
        atom_sums = self.atoms.rows(atoms)
        variables = np.unique(self.value_variable[atom_sums.matrix.indices])
        values = joined_ranges(self.value_starts[variables], self.sizes[variables])
        network = GateNetwork(
            sizes=self.sizes[variables],
            atoms=_renumbered(atom_sums, values),
            input_lower=self.input_lower[inputs],
            input_upper=self.input_upper[inputs],
            gates=_renumbered(self.gates.rows(gates), nodes),
            level_starts=gates.searchsorted(self.level_starts),
            roots=_renumbered(sums, nodes),
            root_rule=self.root_rule[roots],
            hard=self.hard[roots],
        )
        return Subnetwork(network, variables, values, inputs, roots)


class Subnetwork(NamedTuple):
    """A piece of a network, and the places that its variables, values, inputs and roots have in the whole."""

    network: GateNetwork
    variables: np.ndarray
    values: np.ndarray
    inputs: np.ndarray
    roots: np.ndarray


def component_labels(ends: np.ndarray, other_ends: np.ndarray, count: int) -> np.ndarray:
    """The connected component of each of `count` nodes, in the graph whose edges join `ends` and `other_ends`."""
    graph = coo_array((np.ones(len(ends), bool), (ends, other_ends)), (count, count))
    return connected_components(graph, directed=False)[1]


def members(labels: np.ndarray) -> list[np.ndarray]:
    """The places of each distinct label.

    >>> [group.tolist() for group in members(np.array([7, 2, 7]))]
    [[1], [0, 2]]
    """
    if not len(labels):
        return []
    order = labels.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def entry_rows(matrix: csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _renumbered(sums: Affine, columns: np.ndarray) -> Affine:
    """The sums over only `columns`, which are sorted and hold every one that is read."""
    matrix = sums.matrix
    shape = (matrix.shape[0], len(columns))
    return Affine(csr_array((matrix.data, columns.searchsorted(matrix.indices), matrix.indptr), shape), sums.bias)


def _joined_scopes(matrix: csr_array, operands: Scopes) -> Scopes:
    rows = entry_rows(matrix)
    firsts = operands.first[matrix.indices]
    lasts = operands.last[matrix.indices]
    first = np.full(matrix.shape[0], NO_VARIABLE)
    last = np.full(matrix.shape[0], -1)
    np.minimum.at(first, rows, firsts)
    np.maximum.at(last, rows, lasts)
    third = operands.wide[matrix.indices]
    for variable in firsts, lasts:
        third |= (first[rows] < variable) & (variable < last[rows])
    wide = np.zeros(matrix.shape[0], bool)
    wide[rows[third]] = True
    return Scopes(first, last, wide)
