"""A set of rules as factors, and a batch as jobs: networks, each with the weights of the rows that it covers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from logicnet.compiler.formulas import STRIDE
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.parts import Part, independent_parts
from logicnet.compiler.variable_order import closing_order
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout
from logicnet.teachers.approximate.factors import Factor, Factory, Tables
from logicnet.teachers.approximate.network import Network, assemble
from logicnet.teachers.leaf_weights import LeafWeigher
from logicnet.tensors.facts import Facts
from logicnet.tensors.inputs import BatchShape
from logicnet.tensors.rule_weights import Weights, rule_weights

# Makes a part's factors, which read its variables in the given order.
Cutter = Callable[[Factory, Part, Callable[[int], int]], list[Factor]]


@dataclass(frozen=True)
class Job:
    """Instances of one network. `index` [instances, weights] picks their weights from the batch's vector.

    `rows` is [instances, rows in each]. `cells` [instances, sites] places the real sites, whose numbers in the
    network are `sites`, in the packed rows x time x outputs. `rules` has the rule of each factor.
    """

    network: Network
    index: np.ndarray
    rows: np.ndarray
    sites: np.ndarray
    cells: np.ndarray
    rules: np.ndarray


class _Priced:
    """Sums a factory's prices into its bundles."""

    def __init__(self, factory: Factory) -> None:
        self.pricing, self.size = LeafWeigher(factory.lowering.rules, list(factory.prices)), len(factory.bundles)
        self.members = [price for bundle in factory.bundles for price in bundle]
        self.bundles = [number for bundle, number in factory.bundles.items() for _ in bundle]

    def weights(self, table: Tensor, facts: Callable[[], Facts]) -> Tensor:
        prices = self.pricing.under(table, facts)
        members, bundles = (prices.new_tensor(items, dtype=torch.long) for items in (self.members, self.bundles))
        return prices.new_zeros(*prices.shape[:2], self.size).index_add(2, bundles, prices[..., members])


def _template(factors: Sequence[Factor]) -> np.ndarray:
    """Rows of (factor, stage, table, variable, rule), where the stages are opening, body and closing."""
    rows = [
        (number, stage, *layer, factor.rule)
        for number, factor in enumerate(factors)
        for stage, layers in enumerate((factor.opening, factor.body, factor.closing))
        for layer in layers
    ]
    return np.array(rows, np.int64).reshape(-1, 5)


class Graph:
    """The factors of some `parts` over `outputs`, and those of the links."""

    def __init__(
        self,
        layout: Layout,
        lowering: Lowering,
        parts: Sequence[Part],
        outputs: Sequence[int],
        links: Mapping[str, Sequence[Grounding]],
        cut: Cutter,
    ) -> None:
        self.layout, self.tables = layout, Tables()
        places = [closing_order(lowering.store, p.formulas, p.order) if p.order.dense else p.order.place for p in parts]
        ordered = [variable for place in places for variable in sorted(place, key=place.__getitem__)]
        ordered = sorted(outputs) if layout.sequence else list(dict.fromkeys([*ordered, *outputs]))
        self.outputs = np.array([variable for variable in ordered if variable < len(layout.outputs)], np.int64)
        self.rank = np.full(len(layout.outputs), -1)
        self.rank[self.outputs] = np.arange(len(self.outputs))
        factory = Factory(lowering, self.tables)
        factors = [f for part, place in zip(parts, places, strict=True) for f in cut(factory, part, place.__getitem__)]
        # Leaves of the elimination tree first: on a tree, one sweep each way then settles every message.
        factors.sort(key=lambda factor: -max(self.rank[v] if v >= 0 else -1 for _, v in factor.body))
        self.template = _template(factors)
        self.priced = _Priced(factory)
        self.links = {name: self._link(lowering, groundings, cut) for name, groundings in links.items()}
        self.sizes = np.asarray(layout.sizes)
        self.stride = int(self.sizes.sum()) + self.priced.size  # weights a position: its literals, then its bundles
        self._row_network = lru_cache(maxsize=512)(lambda length: self._network([length], {}))

    def _link(self, base: Lowering, groundings: Sequence[Grounding], cut: Cutter) -> tuple[list[np.ndarray], _Priced]:
        """Two templates: for pairs whose first end is read first, and for the others."""
        lowering = Lowering(self.layout, base.rules, sequence=False)
        parts, factory = independent_parts(lowering, lowering.constraints(groundings)), Factory(lowering, self.tables)

        def order(flip: int) -> Callable[[int], int]:
            return lambda v: (
                v + 2 * STRIDE if v in lowering.conditions else (v // STRIDE ^ flip) * STRIDE + self.rank[v % STRIDE]
            )

        templates = [_template([f for part in parts for f in cut(factory, part, order(flip))]) for flip in (0, 1)]
        return templates, _Priced(factory)

    def weights(
        self,
        frame: BatchShape,
        literals: Tensor,
        pairs: Mapping[str, Tensor],
        facts: Callable[[bool], Facts],
        strength: Any,
        weights: Weights,
    ) -> Tensor:
        """Every log weight of a batch in one vector: each row's packed positions, then each link's pairs.

        `literals` is [copies x rows, time, literals], and the result has a row for each copy of the batch.
        """
        blocks = frame.length + self.layout.sequence
        literals = literals.unflatten(0, (-1, frame.rows))
        literals = literals.take_along_dim(frame.packing()[0][None, ..., None], 2)
        literals = torch.nn.functional.pad(literals, (0, 0, 0, blocks - frame.length))
        table = rule_weights(self.priced.pricing.rules, frame, strength, weights)
        bundles = self.priced.weights(table, partial(facts, True))
        pieces = [torch.cat([literals, bundles.expand(*literals.shape[:3], -1)], 3).flatten(1)]
        for name, ends in pairs.items():
            # A weight that differs from row to row is taken from the row of a pair's first end.
            by_pair = table.expand(frame.rows, -1)[ends[:, 0] // max(frame.length, 1)]
            found = self.links[name][1].weights(by_pair, partial(replace, facts(False), pairs=ends))
            pieces.append(found.flatten().expand(len(literals), -1))
        return torch.cat(pieces, 1)

    def jobs(self, frame: BatchShape, rows: np.ndarray, pairs: Mapping[str, Tensor]) -> list[Job]:
        """Jobs that cover `rows`: one for each length of unlinked rows, and one for each set of linked rows."""
        kept = frame.kept().cpu().numpy()
        lengths, packed = kept.sum(1), (kept.cumsum(1) - 1).ravel()
        ends = {name: found.cpu().numpy() for name, found in pairs.items()}
        tied = np.concatenate([np.empty((0, 2), np.int64), *ends.values()]) // max(frame.length, 1)
        component = connected_components(coo_array((np.ones(len(tied)), tied.T), (frame.rows, frame.rows)))[1]
        alone = rows[~np.isin(rows, tied)]
        jobs = [
            self._job(frame, self._row_network(int(length)), alone[lengths[alone] == length, None], lengths, [])
            for length in np.unique(lengths[alone])
        ]
        members, by_link = defaultdict(list), {name: defaultdict(list) for name in ends}  # type: ignore[var-annotated]
        for row in np.setdiff1d(rows, alone):
            members[component[row]].append(row)
        for name, found in ends.items():
            for number, owner in enumerate(component[found[:, 0] // max(frame.length, 1)].tolist()):
                by_link[name][owner].append(number)
        for owner, some in members.items():
            mine, local, index = np.array(some), {}, []
            offset = frame.rows * (frame.length + self.layout.sequence) * self.stride
            before = lengths[mine].cumsum() - lengths[mine]
            for name, found in ends.items():
                numbers, size = np.array(by_link[name][owner], np.int64), self.links[name][1].size
                local[name] = before[mine.searchsorted(found[numbers] // frame.length)] + packed[found[numbers]]
                index.append((offset + size * numbers[:, None] + np.arange(size)).reshape(1, -1))
                offset += size * len(found)
            jobs.append(self._job(frame, self._network(lengths[mine].tolist(), local), mine[None], lengths, index))
        return jobs

    def _job(self, frame: BatchShape, built: Any, rows: np.ndarray, lengths: np.ndarray, more: list[np.ndarray]) -> Job:
        network, sites, rules = built
        end, index, cells = self.layout.sequence, [], []
        for row, length in zip(rows.T[..., None], lengths[rows[0]], strict=True):
            index.append(row * (frame.length + end) * self.stride + np.arange((length + end) * self.stride))
            inside = (np.arange(length)[:, None] * len(self.sizes) + self.outputs).ravel()
            cells.append(row * frame.length * len(self.sizes) + inside)
        return Job(network, np.hstack(index + more), rows, sites, np.hstack(cells), rules)

    def _network(
        self, lengths: Sequence[int], pairs: Mapping[str, np.ndarray]
    ) -> tuple[Network, np.ndarray, np.ndarray]:
        """The network of some rows; `pairs` numbers their positions straight through."""
        count, literals = len(self.outputs), self.stride - self.priced.size
        first_literal = (self.sizes.cumsum() - self.sizes)[self.outputs]
        sites, layers, rules, position, offset = [], [], [], 0, 0

        def place(template: np.ndarray, first: np.ndarray, positions: np.ndarray, offsets: np.ndarray) -> None:
            variable = template[:, 3]
            site = np.where(variable < 0, -1, positions * count + self.rank[np.maximum(variable, 0) % STRIDE])
            layers.append(np.stack([first, template[:, 2], site, offsets], 1))
            rules.append(template[first, 4])

        for length in lengths:
            starts = offset + self.stride * np.arange(length)[:, None] + first_literal
            sites.append(np.stack([starts.ravel(), np.tile(self.sizes[self.outputs], length)], 1))
            stage = self.template[:, 1]
            line, step = np.nonzero(
                np.where(
                    stage[:, None] == 1,
                    np.arange(length + 1) < length,
                    np.arange(length + 1) == stage[:, None] // 2 * length,
                )
            )
            order = np.lexsort((line, step, stage[line], self.template[line, 0]))
            template, step = self.template[line[order]], step[order]
            place(
                template,
                np.diff(template[:, 0], prepend=-1) != 0,
                position + step,
                offset + step * self.stride + literals,
            )
            position, offset = position + length, offset + (length + self.layout.sequence) * self.stride
        for name, ends in pairs.items():
            templates, priced = self.links[name]
            for flip, template in enumerate(templates):
                chosen = np.flatnonzero((ends[:, 0] > ends[:, 1]) == flip)
                pair, tiled = chosen.repeat(len(template)), np.tile(template, (len(chosen), 1))
                first = np.tile(np.diff(template[:, 0], prepend=-1) != 0, len(chosen))
                place(tiled, first, ends[pair, np.maximum(tiled[:, 3], 0) // STRIDE], offset + pair * priced.size)
            offset += len(ends) * priced.size
        return *assemble(self.tables, np.concatenate(sites), np.concatenate(layers)), np.concatenate(rules)
