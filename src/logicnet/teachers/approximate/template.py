"""The factors of some rules, and how they are laid over a group of rows."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from logicnet.compiler.formulas import STRIDE, TooLarge
from logicnet.compiler.large_classes import large_classes
from logicnet.compiler.layer_order import layer_orders
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.parts import Part, independent_parts
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout
from logicnet.teachers.approximate.factor_builder import (
    BODY,
    CLOSING,
    PRIVATE,
    SMALL_SCOPE,
    EdgeTables,
    Factor,
    FactorBuilder,
    Order,
)
from logicnet.teachers.approximate.factor_graph import VALUES, FactorGraph, segments, starts
from logicnet.teachers.approximate.plan import InferencePlan, make_plan
from logicnet.teachers.leaf_weights import LeafWeigher
from logicnet.teachers.link_groups import LinkGroup
from logicnet.tensors.batch import Batch

# The rows that elimination may take. A group of a few linked rows gets more, since its shape comes back in later
# batches, and so its plan is built once.
ELIMINATION_LIMIT, SMALL_GROUP_LIMIT = 1 << 21, 1 << 24
SMALL_GROUP = 32  # positions
FEW_LARGE_CLASSES = 4
SAMPLED_CELLS = 1e9
KEPT_PLANS, KEPT_SIZE = 2_000, 40_000_000
MOST_EDGES = 20_000_000  # of all the layers of one group
# The columns of a table of layers. FIRST marks the layers that start a factor.
FIRST, STAGE, TABLE, VARIABLE = range(4)


class _BundleWeigher:
    """Adds a builder's leaf weights up into its bundles."""

    def __init__(self, builder: FactorBuilder) -> None:
        self.weigher = LeafWeigher(builder.lowering.rules, list(builder.leaf_weights))
        self.size = len(builder.bundles)
        self._members = np.array([member for bundle in builder.bundles for member in bundle], np.int64)
        self._bundles = segments(np.array([len(bundle) for bundle in builder.bundles]))[0]

    def summed(self, leaf_weights: Tensor) -> Tensor:
        """[..., leaf weights] to [..., bundles]."""
        members, bundles = (torch.from_numpy(index).to(leaf_weights.device) for index in (self._members, self._bundles))
        total = leaf_weights.new_zeros(*leaf_weights.shape[:-1], self.size)
        return total.index_add(-1, bundles, leaf_weights[..., members])


class FactorTemplate:
    """The factors of some parts of the rules, and of the links.

    The log weights of a batch are one vector: a zero; for each row a block for each unmasked position, and in a
    sequence one more for its end; and then the bundles of each link's pairs. A block holds the literals and then the
    bundles. A group's own vector is laid out in the same way.

    Attributes:
        outputs: The outputs that it covers, in reading order.
        literals, block: The number of literals, and the size of a block.
    """

    def __init__(
        self,
        layout: Layout,
        lowering: Lowering,
        parts: Sequence[Part],
        outputs: Sequence[int],
        links: Mapping[str, Sequence[Grounding]],
    ) -> None:
        self.layout = layout
        self._sizes = np.asarray(layout.sizes)
        tables = EdgeTables()
        builder = FactorBuilder(lowering, len(layout.outputs), tables)
        factors = []
        reading: dict[int, None] = {}
        for part in parts:
            position = _reading_order(lowering, part)
            reading.update(dict.fromkeys(sorted(position, key=position.__getitem__)))
            # Where links will need an exact answer, a tight part is much smaller as one automaton than as many.
            wide = layout.sequence or any(len(lowering.store.scope[f]) > SMALL_SCOPE for f in part.formulas)
            factors += builder.factors(part, position.__getitem__, try_whole=bool(links) and wide)
        ordered = sorted(outputs) if layout.sequence else list(reading | dict.fromkeys(outputs))
        self.outputs = np.array([variable for variable in ordered if variable < len(layout.outputs)], np.int64)
        self._rank = np.zeros(len(layout.outputs), np.int64)
        self._rank[self.outputs] = np.arange(len(self.outputs))
        self._layers = _layer_table(factors)
        self._weigher = _BundleWeigher(builder)
        self._links = [self._link(lowering, groundings, tables) for groundings in links.values()]
        self._tables = tables.arrays()
        self.literals = int(self._sizes.sum())
        self.block = self.literals + self._weigher.size
        self._plans: dict[tuple[bytes, ...], InferencePlan] = {}
        self._lock = threading.Lock()

    def _link(
        self, base: Lowering, groundings: Sequence[Grounding], tables: EdgeTables
    ) -> tuple[list[np.ndarray], _BundleWeigher]:
        """A link's layers for the pairs whose first end is read first and for the others, and their weigher."""
        lowering = Lowering(self.layout, base.rules, sequence=False)
        parts = independent_parts(lowering, lowering.constraints(groundings))
        builder = FactorBuilder(lowering, len(self.layout.outputs), tables)

        def order(backwards: bool) -> Order:
            def place(variable: int) -> int:
                if variable in lowering.conditions:
                    return 2 * STRIDE + variable
                end, output = divmod(variable, STRIDE)
                return (1 - end if backwards else end) * STRIDE + int(self._rank[output])

            return place

        layers = []
        for backwards in (False, True):
            layers.append(_layer_table([f for part in parts for f in builder.factors(part, order(backwards), True)]))
        return layers, _BundleWeigher(builder)

    @property
    def pair_sizes(self) -> list[int]:
        """How many weights a pair of each link has."""
        return [weigher.size for _, weigher in self._links]

    def weights(self, batch: Batch, literals: Tensor, links: Sequence[Tensor]) -> Tensor:
        """The vector of each copy of a batch, [copies, weights], from literals [copies x rows, length, literals]."""
        literals = literals.unflatten(0, (-1, batch.rows))
        if batch.mask is not None:
            literals = literals.take_along_dim(batch.packing()[0][None, ..., None], 2)
        literals = torch.nn.functional.pad(literals, (0, 0, 0, int(self.layout.sequence)))
        table = batch.rule_weights()
        bundles = self._weigher.summed(self._weigher.weigher.under(table, batch.facts))
        blocks = torch.cat([literals, bundles.expand(*literals.shape[:3], -1)], 3)
        pieces = [literals.new_zeros(len(literals), 1), blocks.flatten(1)]
        for ends, (_, weigher) in zip(links, self._links, strict=True):
            # A weight that differs from row to row is taken from the row of a pair's first end.
            by_pair = table.expand(batch.rows, -1)[ends[:, 0] // max(batch.length, 1)]
            found = weigher.weigher.under(by_pair, partial(replace, batch.facts(packed=False), pairs=ends))
            pieces.append(weigher.summed(found).flatten().expand(len(literals), -1))
        return torch.cat(pieces, 1)

    def plan(self, group: LinkGroup) -> InferencePlan:
        """The plan of a group, which is kept for others of its shape. Raises `TooLarge`."""
        shape = group.shape
        with self._lock:
            plan = self._plans.get(shape)
        if plan is None:
            few = len(group.rows) > 1 and group.lengths.sum() <= SMALL_GROUP
            plan = make_plan(*self._graph(group), SMALL_GROUP_LIMIT if few else ELIMINATION_LIMIT)
            with self._lock:
                if len(self._plans) >= KEPT_PLANS or sum(kept.size for kept in self._plans.values()) > KEPT_SIZE:
                    self._plans.clear()
                self._plans[shape] = plan
        return plan

    def _graph(self, group: LinkGroup) -> tuple[FactorGraph, int]:
        """A group's factor graph, and the length of its vector of weights."""
        block_start = 1 + self.block * starts(group.lengths + self.layout.sequence)
        row, time = segments(group.lengths)
        first_literal = starts(self._sizes)[self.outputs]
        site_offset = ((block_start[row] + self.block * time)[:, None] + first_literal).ravel()
        site_size = np.tile(self._sizes[self.outputs], len(row))

        pieces = []
        first_position = starts(group.lengths)
        for length in np.unique(group.lengths).tolist():
            rows = np.flatnonzero(group.lengths == length)[:, None]
            layers, time = self._unrolled(length)
            offsets = block_start[rows] + self.block * time + self.literals
            pieces.append(self._placed(layers, first_position[rows] + time, offsets))
        offset = int(block_start[-1])
        for ends, (both_ways, weigher) in zip(group.pairs, self._links, strict=True):
            for backwards, layers in enumerate(both_ways):
                pairs = np.flatnonzero((ends[:, 0] > ends[:, 1]) == backwards)[:, None]
                positions = ends[pairs, np.maximum(layers[:, VARIABLE], 0) // STRIDE]
                pieces.append(self._placed(layers, positions, offset + weigher.size * pairs))
            offset += weigher.size * len(ends)
        return _assembled(self._tables, site_size, site_offset, np.concatenate(pieces, 1)), offset

    def _unrolled(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The layers of one row, factor by factor in reading order, and the position at which each is read."""
        stage = self._layers[:, STAGE]
        factor = self._layers[:, FIRST].cumsum()
        layer, time = segments(np.where(stage == BODY, length, 1))
        time[stage[layer] == CLOSING] = length
        order = np.lexsort((layer, time, stage[layer], factor[layer]))
        return self._layers[layer[order]], time[order]

    def _placed(self, layers: np.ndarray, positions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Copies of `layers` at `positions` [copies, layers], as rows of (first, table, site, offset)."""
        variable = layers[:, VARIABLE]
        sites = positions * len(self.outputs) + self._rank[np.maximum(variable, 0) % STRIDE]
        columns = layers[:, FIRST], layers[:, TABLE], np.where(variable == PRIVATE, PRIVATE, sites), offsets
        return np.stack(np.broadcast_arrays(*columns)).reshape(4, -1)


def _reading_order(lowering: Lowering, part: Part) -> Mapping[int, int]:
    """Each variable's place. A sequence reads those of a position as they were declared."""
    if lowering.store.sequence:
        return {variable: variable for variable in part.variables}
    outputs = [variable for variable in part.variables if variable not in lowering.conditions]
    position = {variable: variable for variable in part.variables}
    if len(outputs) > 2:
        orders = layer_orders(lowering, part.formulas, part.variables)
        position = orders[0].position
        # Where no order can be exact, the estimates say little, and a sampler does best along the rules' structure.
        for order in orders:
            declared = sorted(outputs, key=order.position.__getitem__) == outputs
            if declared and orders[0].cells > SAMPLED_CELLS and order.cells < orders[0].cells ** 1.3:
                position = order.position
    # A class is read before the coarser ones that it maps to.
    large = large_classes(lowering.store, outputs)
    if len(large) <= FEW_LARGE_CLASSES:
        position = position | {variable: i - len(large) for i, variable in enumerate(large)}
    return position


def _layer_table(factors: Sequence[Factor]) -> np.ndarray:
    rows = [(depth == 0, *layer) for factor in factors for depth, layer in enumerate(factor)]
    return np.array(rows, np.int64).reshape(-1, 4)


def _assembled(
    tables: tuple[np.ndarray, np.ndarray, np.ndarray], sizes: np.ndarray, offsets: np.ndarray, layers: np.ndarray
) -> FactorGraph:
    """Give each private layer a site, just after the last real one of its factor, or before the first."""
    edges, table_start, shapes = tables
    first, table, site, layer_offset = layers
    if np.diff(table_start)[table].sum() > MOST_EDGES:
        raise TooLarge
    factor_start = np.append(np.flatnonzero(first), len(site))
    private = site == PRIVATE
    layer = np.arange(len(site))
    before = np.maximum.accumulate(np.where(private & (first == 0), 0, layer))
    after = np.minimum.accumulate(np.where(private, len(site) - 1, layer)[::-1])[::-1]
    places = np.where(private[before], 3 * site[after] - 1, 3 * site[before] + 1)
    order = np.argsort(np.concatenate([3 * np.arange(len(sizes)), places[private]]), kind="stable")
    layer_site = np.argsort(order)[np.where(private, len(sizes) + private.cumsum() - 1, site)]
    return FactorGraph(
        edges,
        table_start,
        shapes,
        factor_start,
        layer_site,
        table,
        layer_offset,
        np.concatenate([sizes, shapes[table[private], VALUES]])[order],
        np.concatenate([offsets, np.full(private.sum(), -1)])[order],
    )
