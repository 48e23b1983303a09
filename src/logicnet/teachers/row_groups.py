"""A batch as problems for the solvers: a network of gates, with its costs, for each row or group of linked rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from logicnet.compiler.analysis.gate_builder import FIRST_LINK, InputItem
from logicnet.compiler.analysis.gate_template import GateTemplate, Unrolled
from logicnet.compiler.analysis.gates import GateNetwork, Subnetwork, members
from logicnet.evaluation.evaluator import Evaluator
from logicnet.evaluation.schedule import Plan
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout
from logicnet.teachers.link_groups import LinkGroup, link_groups
from logicnet.tensors.batch import Batch
from logicnet.tensors.facts import Facts

MAX_COST = 1e200  # so that sums of finite costs stay finite
# The networks that are kept for later batches, beside the newest one, and the nodes in them.
KEPT_NETWORKS = 200
KEPT_NODES = 1_000_000


class Costs(NamedTuple):
    """The numbers of one problem. An assignment costs its `values`, plus `weights` times what each root falls short.

    The cost of a value is infinite if it may not be taken. The weight of a hard root is zero.
    """

    values: np.ndarray
    inputs: np.ndarray
    weights: np.ndarray

    def of(self, piece: Subnetwork) -> "Costs":
        """The costs of a piece of the network."""
        return Costs(self.values[piece.values], self.inputs[piece.inputs], self.weights[piece.roots])

    def total(self, network: GateNetwork, assignment: np.ndarray) -> float:
        """The cost of an assignment, which is infinite if it breaks a hard rule."""
        truths = network.truths(assignment, self.inputs)
        if network.breaks(truths).any():
            return inf
        return float(self.values[network.value_starts + assignment].sum() + self.weights @ (1 - truths))


@dataclass(frozen=True)
class RowGroup:
    """One row, or several that links join.

    Attributes:
        rows: Their indices in the batch.
        positions: Their unmasked positions, as indices into rows x time, in the order of the network's variables.
        network: It is the same object for all groups of one shape.
        costs: Minus the log probability of each value, and the weights of the soft rules.
    """

    rows: np.ndarray
    positions: np.ndarray
    network: GateNetwork
    costs: Costs


class RowGrouper:
    """Splits batches into `RowGroup`s under some groundings, whose gates it builds once."""

    def __init__(self, layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding]) -> None:
        self._template = GateTemplate(layout, rules, groundings)
        inputs = self._template.inputs
        # The inputs of rows and positions are worked out together, and those of each link on its pairs.
        source = np.array([max(item.repeat - FIRST_LINK + 1, 0) for item in inputs], np.int64)
        self._input_plans = {int(source[items[0]]): _InputPlan(inputs, items) for items in members(source)}
        self._networks: dict[tuple[bytes, ...], Unrolled] = {}

    def groups(self, batch: Batch, literals: Tensor, rows: np.ndarray | None = None) -> Iterator[RowGroup]:
        """The groups that hold `rows` (by default all), in order of their first rows.

        Args:
            literals: [rows, length, literals] log probabilities, with -inf for the values that are ruled out.
        """
        kept = batch.kept().cpu().numpy()
        steps = (kept.cumsum(1) - 1).ravel()  # each position's place among the unmasked ones of its row
        log_probs = literals.detach().flatten(0, 1).cpu().numpy()
        weights = np.broadcast_to(batch.rule_weights().detach().cpu().numpy(), (batch.rows, len(batch.rules)))
        pairs = [batch.pairs(link) for link in self._template.links]
        tables = {source: plan.run(_facts(batch, pairs, source)) for source, plan in self._input_plans.items()}
        for linked in link_groups(kept, [ends.cpu().numpy() for ends in pairs], rows):
            group = linked.rows
            unrolled = self._unrolled(linked)
            network = unrolled.network
            row_index, time = np.nonzero(kept[group])
            positions = group[row_index] * batch.length + time
            # Where the site of each kind of repeat lies in its table. Packed givens have one more position a row.
            row_sites = group * (batch.length + batch.layout.sequence)
            sites = [row_sites, row_sites[row_index] + steps[positions], *linked.pair_numbers]
            values = -log_probs[positions].astype(float).ravel()
            root_weights = weights[group[unrolled.root_row], network.root_rule] * unrolled.root_share
            costs = Costs(
                values=np.where(values == inf, inf, np.minimum(values, MAX_COST)),
                inputs=self._inputs(unrolled, tables, sites),
                weights=np.where(network.hard, 0, np.minimum(root_weights, MAX_COST)),
            )
            yield RowGroup(group, positions, network, costs)

    @property
    def kept_networks(self) -> list[GateNetwork]:
        """The networks that a later group may be given again."""
        return [unrolled.network for unrolled in self._networks.values()]

    def _inputs(self, unrolled: Unrolled, tables: dict[int, np.ndarray], sites: list[np.ndarray]) -> np.ndarray:
        inputs = np.empty(len(unrolled.input_item))
        for alike in members(unrolled.input_repeat):
            repeat = int(unrolled.input_repeat[alike[0]])
            source = max(repeat - FIRST_LINK + 1, 0)
            items = self._input_plans[source].items.searchsorted(unrolled.input_item[alike])
            inputs[alike] = tables[source][items, sites[repeat][unrolled.input_site[alike]]]
        return inputs.clip(unrolled.network.input_lower, unrolled.network.input_upper)

    def _unrolled(self, linked: LinkGroup) -> Unrolled:
        key = linked.shape
        networks = self._networks
        if key not in networks:
            nodes = sum(other.network.node_count for other in networks.values())
            if len(networks) > KEPT_NETWORKS or nodes > KEPT_NODES:
                networks = {}
            pairs = dict(zip(self._template.links, linked.pairs, strict=True))
            unrolled = self._template.unroll(linked.lengths.tolist(), pairs)
            # A new dict, so that other threads never see one change.
            networks = {**networks, key: unrolled}
            self._networks = networks
        return networks[key]


class _InputPlan:
    """Works out some of a template's inputs, whose places among them all are `items`."""

    def __init__(self, inputs: Sequence[InputItem], items: np.ndarray) -> None:
        self.items = items
        self._plan = Plan([inputs[item].node for item in items.tolist()])
        self._positive = np.array([inputs[item].positive for item in items.tolist()])

    def run(self, facts: Facts) -> np.ndarray:
        """[inputs, sites]. An input that the givens leave open takes its larger end."""
        with torch.no_grad():
            bounds = self._plan.run(Evaluator(facts)).flatten(2).cpu().numpy()
        return np.where(self._positive[:, None], bounds[:, -1], 1 - bounds[:, 0])


def _facts(batch: Batch, pairs: list[Tensor], source: int) -> Facts:
    if source == 0:
        return batch.facts()
    return replace(batch.facts(packed=False), pairs=pairs[source - 1])
