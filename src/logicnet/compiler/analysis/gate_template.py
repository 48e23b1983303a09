"""The gates of a set of rules as arrays, built once, and unrolled over the positions and links of some rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array

from logicnet.compiler.analysis.gate_builder import (
    EACH_POSITION,
    EACH_ROW,
    FIRST_LINK,
    AtomItem,
    GateBuilder,
    GateItem,
    InputItem,
    Item,
)
from logicnet.compiler.analysis.gates import Affine, GateNetwork, members
from logicnet.compiler.arrays import joined_ranges
from logicnet.language.allocation import collector_paused
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding, Place, may_be_absent
from logicnet.language.layout import Layout

LENGTH_STEP = 8  # rows whose lengths round up to one multiple of this share the gates of a pattern

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and weights of a sparse matrix


class Unrolled(NamedTuple):
    """A network, with what is needed to fill in a batch's numbers. Its variables go position by position.

    A *site* is the row, position or pair that an item is repeated for, counted within these rows.

    Attributes:
        input_item: Each input's place in `GateTemplate.inputs`.
        input_repeat: What each input is repeated for.
        input_site: Each input's site.
        root_row: The row whose weights each root takes. For a pair, that is the row of its first end.
        root_share: The share of its rule's weight that each root costs.
    """

    network: GateNetwork
    input_item: np.ndarray
    input_repeat: np.ndarray
    input_site: np.ndarray
    root_row: np.ndarray
    root_share: np.ndarray


class _Sites:
    """The rows, positions and pairs of one unrolling. Positions are numbered straight through the rows."""

    def __init__(self, lengths: np.ndarray, pairs: Sequence[np.ndarray]) -> None:
        self.lengths = lengths
        self.pairs = pairs
        self.starts = lengths.cumsum() - lengths
        position_row = np.repeat(np.arange(len(lengths)), lengths)
        #: The row of each site, for each kind of repeat.
        self.rows = [np.arange(len(lengths)), position_row, *(position_row[ends[:, 0]] for ends in pairs)]
        self.counts = np.array([len(rows) for rows in self.rows])

    def read_positions(self, repeat: int, place: Place | None) -> tuple[np.ndarray, np.ndarray]:
        """The sites at which `place` lies inside the sequence, and the position that it names at each."""
        rows = self.rows[repeat]
        sites = np.arange(len(rows))
        if place is None:
            return sites, self.starts[rows]
        if place.kind == "end":
            return sites, self.pairs[repeat - FIRST_LINK][:, place.offset]
        steps = np.full(len(rows), place.offset)
        if place.kind == "step":
            steps += sites - self.starts[rows]
        elif place.kind == "last":
            steps += self.lengths[rows] - 1
        inside = (steps >= 0) & (steps < self.lengths[rows])
        return sites[inside], (self.starts[rows] + steps)[inside]

    def read_sites(self, reader: int, operand: int) -> tuple[np.ndarray, np.ndarray]:
        """Which site of an operand each site of a gate reads, as two arrays, for their kinds of repeat."""
        if reader == operand:
            return np.arange(self.counts[reader]), np.arange(self.counts[reader])
        positions = np.arange(self.counts[EACH_POSITION])
        if reader == EACH_ROW:
            return self.rows[EACH_POSITION], positions
        return positions, self.rows[EACH_POSITION]

    def spread(self, repeats: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The item, the site and the row of each copy of some items."""
        counts = self.counts[repeats]
        item = np.repeat(np.arange(len(repeats)), counts)
        site = joined_ranges(np.zeros_like(counts), counts)
        first_site = self.counts.cumsum() - self.counts
        return item, site, np.concatenate(self.rows)[first_site[repeats[item]] + site]


class GateTemplate:
    """Some groundings, ready to be unrolled into a `GateNetwork`.

    Attributes:
        inputs: What has to be worked out from the givens.
        links: The links that the groundings use.

    >>> import logicnet as ln
    >>> rules = ln.Rules("label a[*]; forall t: a[t] -> a[t+1]")
    >>> network = GateTemplate(rules.layout, rules.document.rules, rules.groundings).unroll([3]).network
    >>> network.truths(np.array([1, 1, 0]), np.empty(0)).tolist()
    [1.0, 0.0, 1.0]
    """

    @collector_paused()
    def __init__(
        self, layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding], longest: int = 1
    ) -> None:
        builder = GateBuilder(longest)
        for grounding in groundings:
            builder.add(grounding, hard=rules[grounding.rule].weight is None)
        self.links = builder.links
        # A pattern is written out position by position, so longer rows need another template. Its inputs are the same.
        self._longest = longest if builder.has_patterns else inf
        self._for_longest = partial(GateTemplate, layout, rules, groundings)
        self._longer: dict[int, GateTemplate] = {}
        # A number has no values to choose among, and is given one so that it needs no special case.
        self._sizes = np.maximum(np.asarray(layout.sizes), 1)
        self._hard_rule = np.array([rule.weight is None for rule in rules], bool)
        self._root_rule = np.array([root.rule for root in builder.roots], np.int64)
        self._root_share = np.array([root.share for root in builder.roots], float)

        root_gates = [root.gate for root in builder.roots]
        levels = _levels(builder.items, root_gates)
        order = np.flatnonzero(levels >= 0)
        order = order[levels[order].argsort(kind="stable")]
        # From here on the items are the atoms, the inputs, the gates level by level, and the roots.
        items = [*(builder.items[number] for number in order.tolist()), *root_gates]
        self._repeats = np.array([item.repeat for item in items], np.int64)
        self._level_starts = levels[order].searchsorted(np.arange(1, max(levels.max(initial=0), 1) + 2))
        self.inputs = [item for item in items if isinstance(item, InputItem)]
        self._input_limits = np.array([(item.least, *item.most) for item in self.inputs], float).reshape(-1, 3)
        self._input_positive = np.array([item.positive for item in self.inputs], bool)
        self._read_atoms([item for item in items if isinstance(item, AtomItem)])
        renumbered = np.zeros(len(levels), np.int64)
        renumbered[order] = np.arange(len(order))
        self._read_gates([item for item in items if isinstance(item, GateItem)], renumbered)

    def _read_atoms(self, atoms: list[AtomItem]) -> None:
        sizes = self._sizes.tolist()
        first_values = (self._sizes.cumsum() - self._sizes).tolist()
        ranges: dict[tuple[int, Place | None], list[tuple[int, int, int, int]]] = {}
        self._atom_bias = np.zeros(len(atoms))
        for number, (repeat, atom, positive) in enumerate(atoms):
            values = atom.values
            size = sizes[atom.output]
            if size > 2 and 2 * len(values) > size and not may_be_absent(atom.place):
                values = values.complement(size)
                positive = not positive
            if not positive:
                self._atom_bias[number] = 1
            first = first_values[atom.output]
            sign = 1 if positive else -1
            alike = ranges.setdefault((repeat, atom.place), [])
            alike += [(number, first + start, stop - start, sign) for start, stop in values.ranges]
        self._atom_terms: dict[tuple[int, Place | None], Entries] = {}
        for key, alike in ranges.items():
            numbers, starts, lengths, signs = np.array(alike, np.int64).reshape(-1, 4).T
            self._atom_terms[key] = (numbers.repeat(lengths), joined_ranges(starts, lengths), signs.repeat(lengths))

    def _read_gates(self, gates: list[GateItem], renumbered: np.ndarray) -> None:
        self._biases = np.fromiter(chain.from_iterable(gate.bias for gate in gates), float).reshape(-1, 2)
        numbers = np.arange(len(self._repeats) - len(gates), len(self._repeats))
        readers = numbers.repeat(np.array([len(gate.operands) for gate in gates], np.int64))
        operands = renumbered[np.fromiter(chain.from_iterable(gate.operands for gate in gates), np.int64)]
        weights = np.fromiter(chain.from_iterable(gate.weights for gate in gates), float)
        kinds = self._repeats[readers] * (FIRST_LINK + len(self.links)) + self._repeats[operands]
        self._gate_terms = [(readers[alike], operands[alike], weights[alike]) for alike in members(kinds)]

    def unroll(self, lengths: Sequence[int], pairs: Mapping[str, np.ndarray] | None = None) -> Unrolled:
        """The network of some rows.

        Args:
            lengths: How many positions each row has: 1 where the rules have no sequence.
            pairs: For each link, [pairs, 2] positions, which are numbered straight through the rows.
        """
        longest = int(max(lengths, default=0))
        if longest > self._longest:
            longest += -longest % LENGTH_STEP
            if longest not in self._longer:
                self._longer[longest] = self._for_longest(longest)
            return self._longer[longest].unroll(lengths, pairs)
        no_pairs = np.empty((0, 2), np.int64)
        sites = _Sites(np.array(lengths, np.int64), [(pairs or {}).get(link, no_pairs) for link in self.links])
        starts = np.concatenate([[0], sites.counts[self._repeats].cumsum()])
        first_input_item, first_gate_item, first_root_item = self._level_starts[[0, 1, -1]]
        first_input, first_gate, first_root = starts[[first_input_item, first_gate_item, first_root_item]]
        item, site, row = sites.spread(self._repeats)
        length = sites.lengths[row]

        width = self._sizes.sum()
        positions = sites.counts[EACH_POSITION]
        entries = []
        for (repeat, place), (atoms, values, signs) in self._atom_terms.items():
            readers, read = sites.read_positions(repeat, place)
            entries.append(_tiled((starts[atoms], values, signs), readers, width * read))
        atom_sums = _affine(entries, width * positions, self._atom_bias[item[:first_input]])

        entries = []
        for gates, operands, weights in self._gate_terms:
            readers, read = sites.read_sites(self._repeats[gates[0]], self._repeats[operands[0]])
            entries.append(_tiled((starts[gates] - first_gate, starts[operands], weights), readers, read))
        fixed, per_position = self._biases[item[first_gate:] - first_gate_item].T
        sums = _affine(entries, first_root, fixed + per_position * length[first_gate:])

        inputs = slice(first_input, first_gate)
        input_item = item[inputs] - first_input_item
        least, fixed, per_position = self._input_limits[input_item].T
        most = fixed + per_position * length[inputs]
        positive = self._input_positive[input_item]
        root_item = item[first_root:] - first_root_item
        network = GateNetwork(
            sizes=np.tile(self._sizes, positions),
            atoms=atom_sums,
            input_lower=np.where(positive, least, 1 - most),
            input_upper=np.where(positive, most, 1 - least),
            gates=sums.rows(slice(0, first_root - first_gate)),
            level_starts=starts[self._level_starts[1:]] - first_gate,
            roots=sums.rows(slice(first_root - first_gate, None)),
            root_rule=self._root_rule[root_item],
            hard=self._hard_rule[self._root_rule[root_item]],
        )
        repeats = self._repeats[item[inputs]]
        return Unrolled(network, input_item, repeats, site[inputs], row[first_root:], self._root_share[root_item])


def _levels(items: list[Item], roots: list[GateItem]) -> np.ndarray:
    """0 for an atom, 1 for an input, and more than its operands for a gate. -1 for what no root reads."""
    used = [False] * len(items)
    for root in roots:
        for operand in root.operands:
            used[operand] = True
    for number in reversed(range(len(items))):
        item = items[number]
        if used[number] and isinstance(item, GateItem):
            for operand in item.operands:
                used[operand] = True
    levels: list[int] = []
    for item, is_used in zip(items, used, strict=True):
        if not is_used:
            levels.append(-1)
        elif isinstance(item, GateItem):
            levels.append(1 + max(1, *(levels[operand] for operand in item.operands)))
        else:
            levels.append(int(isinstance(item, InputItem)))
    return np.array(levels, np.int64)


def _tiled(entries: Entries, row_offsets: np.ndarray, column_offsets: np.ndarray) -> Entries:
    """A copy of the entries for each pair of offsets."""
    rows, columns, weights = entries
    return (
        np.add.outer(rows, row_offsets).ravel(),
        np.add.outer(columns, column_offsets).ravel(),
        weights.repeat(len(row_offsets)),
    )


def _affine(entries: list[Entries], width: int, bias: np.ndarray) -> Affine:
    none = np.empty(0, np.int64)
    rows, columns, weights = (np.concatenate(part) for part in zip((none, none, none), *entries, strict=True))
    return Affine(coo_array((weights.astype(float), (rows, columns)), (len(bias), width)).tocsr(), bias)
