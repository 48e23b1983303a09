"""The graph that a CRF walks at each position: the rules' automaton, with the last tag added to its state."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.compiler.arrays import joined_ranges, run_starts
from logicnet.compiler.automaton import DEAD
from logicnet.compiler.builder import ONE, ZERO, CircuitBuilder
from logicnet.compiler.circuit import Circuit
from logicnet.compiler.formulas import TooLarge
from logicnet.compiler.leaves import LeafWeight
from logicnet.crf.moves import FREE, Cost, CostChoice, moves_of
from logicnet.errors import Intractable, Message, Option, RuleError, listing
from logicnet.language.ast import Rule
from logicnet.rules import Rules
from logicnet.teachers.leaf_weights import LeafWeigher
from logicnet.tensors.batch import Batch
from logicnet.tensors.layout_index import on_device

ARCS_PER_STEP = 4  # of the rules' budget, as for the terms of a circuit


class Fans(NamedTuple):
    """A trellis as the kernel reads it. A fan is a run of arcs with one target and one cost.

    Attributes:
        node_tag, ending: As in `Trellis`.
        first_fan: Where each node's fans start, and where the last ones end, [nodes + 1].
        cost: [fans].
        first_arc: Where each fan's arcs start, and where the last ones end, [fans + 1].
        source: [arcs].
        source_tag: [arcs].
        first_exit: Where the exits of each node for each tag start, and where the last ones end, [nodes x K + 1].
        exits: The target and the cost of each arc, sorted by source and then by tag, [arcs, 2].
    """

    node_tag: np.ndarray
    ending: np.ndarray
    first_fan: np.ndarray
    cost: np.ndarray
    first_arc: np.ndarray
    source: np.ndarray
    source_tag: np.ndarray
    first_exit: np.ndarray
    exits: np.ndarray


class Trellis:
    """Nodes and arcs such that each valid sequence of tags is one path. A node is a state of the rules and a last tag.

    Args:
        rules: Sequence rules with one class output.

    Attributes:
        tags: Their number, K.
        node_tag: Each node's last tag, in rising order. It is K for the nodes at which paths start.
        source, target: The ends of each arc, sorted by target. An arc reads its target's tag.
        cost: The column of `costs` that each arc pays.
        ending: The column that each node pays if the sequence ends there, or -1 if it may not.
        columns: How many columns `costs` has.

    Raises:
        RuleError: The rules have other outputs, or links.
        Intractable: They are too large.

    >>> trellis = Trellis(Rules.tagging(["O", "B-X", "I-X"]))
    >>> trellis.node_tag.tolist(), trellis.source[trellis.target == 2].tolist()  # I-X follows B-X and I-X
    ([0, 1, 2, 3], [1, 2])
    """

    def __init__(self, rules: Rules) -> None:
        _require_chain(rules)
        self.tags = rules.width
        self._engine = rules.engine
        self._use_kernel = rules.options["backend"] == "auto"
        most = ARCS_PER_STEP * rules.options["budget"]
        try:
            moves = moves_of(rules, most)
        except TooLarge:
            raise _too_large(rules, rules.names) from None
        states = len(moves.endings)
        arrivals = moves.tag * states + moves.target
        nodes = np.unique(np.append(arrivals, self.tags * states + moves.starts.astype(np.int64)))
        self.node_tag, node_state = np.divmod(nodes, states)
        self.ending = moves.endings[node_state]

        first_move = moves.origin.searchsorted(np.arange(states + 1))
        counts = np.diff(first_move)[node_state]
        if counts.sum() > most:
            raise _too_large(rules, rules.names)
        move = joined_ranges(first_move[node_state], counts)
        target = nodes.searchsorted(arrivals)[move]
        order = (target * len(moves.costs) + moves.cost[move]).argsort(kind="stable")
        self.source = np.repeat(np.arange(len(nodes)), counts)[order]
        self.target = target[order]
        self.cost = moves.cost[move][order]
        self.columns = len(moves.costs)
        self.cost_table = _CostTable(rules.document.rules, moves.costs)

    def costs(self, batch: Batch) -> Tensor:
        """The log weights that the givens and the soft rules set, [rows or 1, length + 1 or 1, columns].

        Positions count unmasked ones only, and one more for the end. The first column is zero.
        """
        engine = self._engine
        costs = self.cost_table.log_weights(batch, self._use_kernel)
        has_givens = batch.given is not None or engine.givens.used
        if has_givens and (engine.compiled.yes_or_no or not batch.givens_checked):
            engine.givens.require_yes_or_no(batch, batch.given_table(), engine.compiled.yes_or_no)
        return costs

    def extras(self, costs: Tensor, table: Tensor) -> Tensor:
        """The log weights of `circuit`'s extra leaves, from `costs` and a table [rows or none, K + 1, K + 1]."""
        pieces = [costs, table.reshape(-1, 1, (self.tags + 1) ** 2)]
        leading = torch.broadcast_shapes(*(piece.shape[:2] for piece in pieces))
        return torch.cat([piece.expand(*leading, -1) for piece in pieces], -1)

    @cached_property
    def fans(self) -> Fans:
        """The kernel's tables. Unsigned indices spare it the test for negative ones."""
        starts = run_starts(self.target, self.cost)
        leaving = self.source * self.tags + self.node_tag[self.target]
        exit_counts = np.bincount(leaving, minlength=len(self.node_tag) * self.tags)
        return Fans(
            node_tag=self.node_tag.astype(np.int32),
            ending=self.ending.astype(np.int32),
            first_fan=self.target[starts].searchsorted(np.arange(len(self.node_tag) + 1)).astype(np.uint32),
            cost=self.cost[starts].astype(np.int32),
            first_arc=np.append(starts, len(self.target)).astype(np.uint32),
            source=self.source.astype(np.uint32),
            source_tag=self.node_tag[self.source].astype(np.uint32),
            first_exit=np.append(0, exit_counts.cumsum()).astype(np.uint32),
            exits=np.column_stack([self.target, self.cost])[leaving.argsort(kind="stable")].astype(np.int32),
        )

    @cached_property
    def circuit(self) -> Circuit:
        """The same graph with a state for each node, and an extra leaf for each cost and each entry of the table."""
        builder = CircuitBuilder([self.tags])
        side = self.tags + 1
        leaves = np.array([builder.leaf() for _ in range(self.columns + side**2 + len(self.node_tag))])
        costs, table, states = np.split(leaves, [self.columns, self.columns + side**2])
        costs = np.where(np.arange(self.columns) == FREE, ONE, costs)
        table = table.reshape(side, side)

        fan_starts = run_starts(self.target, self.cost)
        transitions = table[self.node_tag[self.source], self.node_tag[self.target]]
        fan_sums = builder.sums(np.column_stack([states[self.source], transitions]), fan_starts)
        fan_target = self.target[fan_starts]
        literals = builder.first_literal[0] + self.node_tag[fan_target]
        factors = list(map(builder.times, literals.tolist(), costs[self.cost[fan_starts]].tolist()))
        node_starts = run_starts(fan_target)
        following = np.full(len(states), ZERO)
        following[fan_target[node_starts]] = builder.sums(np.column_stack([factors, fan_sums]), node_starts)

        last = np.flatnonzero(self.ending != DEAD)
        endings = map(builder.times, table[self.node_tag[last], -1].tolist(), costs[self.ending[last]].tolist())
        total = np.array([builder.sum(zip(states[last].tolist(), endings, strict=True))])
        step, final = (builder.freeze(outputs, builder.depths(outputs), leaves) for outputs in (following, total))
        return Circuit(np.array([self.tags]), self.columns + side**2, self.node_tag == self.tags, step, final)


class _CostTable:
    """Works out every cost from the log weights of the leaves that they are made of."""

    def __init__(self, rules: Sequence[Rule], costs: Sequence[Cost]) -> None:
        terms = list(dict.fromkeys(term for cost in costs for term in cost))
        choices = [term for term in terms if isinstance(term, CostChoice)]
        sides = [side for choice in choices for side in choice]
        alone = [term for term in terms if isinstance(term, LeafWeight)]
        leaves = list(dict.fromkeys(alone + [leaf for side in sides for leaf in side]))
        # Place 0 holds a zero, which pads the short sums.
        places = {term: place for place, term in enumerate([*leaves, *choices], 1)}
        self.weigher = LeafWeigher(rules, leaves)
        self._sides = _padded([[places[leaf] for leaf in side] for side in sides])
        self._terms = _padded([[places[term] for term in cost] for cost in costs])

    def log_weights(self, batch: Batch, use_kernel: bool = False) -> Tensor:
        return self.from_leaves(self.weigher.log_weights(batch, use_kernel))

    def from_leaves(self, leaves: Tensor) -> Tensor:
        if not self.weigher.leaves:
            return leaves.new_zeros(*leaves.shape[:-1], 1)
        values = functional.pad(leaves, (1, 0))
        if len(self._sides):
            sides = values[..., on_device(self._sides, values)].sum(-1)
            values = torch.cat([values, torch.maximum(sides[..., 0::2], sides[..., 1::2])], -1)
        return values[..., on_device(self._terms, values)].sum(-1)


def _padded(rows: list[list[int]]) -> np.ndarray:
    table = np.zeros((len(rows), max(map(len, rows), default=0)), np.int64)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table


def _require_chain(rules: Rules) -> None:
    layout = rules.layout
    if not (layout.sequence and layout.single_class):
        raise RuleError(
            f"A CRF needs rules whose only output is a class along a sequence; these have {listing(rules.outputs, 3)}.",
            hint='Declare it as in "class tag[*]: O, B, I", or use Rules.tagging.',
        )
    if rules.has_hidden:
        raise RuleError("A CRF serves no hidden output.", hint="Use ConditionalLoss.")
    engine = rules.engine
    linked = sorted({grounding.rule for groundings in engine.links.values() for grounding in groundings})
    if linked:
        titles = [rules.names[rule] for rule in linked]
        raise RuleError(
            f"A CRF scores each sequence alone, so it cannot serve {listing(titles, 3)}, about a link.", rules=titles
        )
    if not engine.exact:
        oversized = sorted({rule for part in engine.compiled.oversized for rule, _ in part.constraints})
        raise _too_large(rules, [rules.names[rule] for rule in oversized])


def _too_large(rules: Rules, titles: Sequence[str]) -> Intractable:
    cause = f" under {listing(titles, 3)}" if titles else ""
    return Intractable(
        f"A CRF is always exact, and one with {rules.width:,} tags{cause} is past the budget.",
        hint=Message("Give the rules a larger ", Option("budget"), " or less to remember."),
        rules=titles,
    )
