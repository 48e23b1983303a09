"""Sequence rules about one class, as the moves that their automaton can make on reading a whole position.

The compiler's automaton reads a position in layers: the tag, and then each yes/no condition on the givens. A move is a
path through all the layers, with a cost. Where the givens rule that path out, the cost is infinite.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logicnet.compiler.arrays import distinct_rows
from logicnet.compiler.automaton import DEAD, Automaton, Layer
from logicnet.compiler.builder import CircuitBuilder
from logicnet.compiler.formulas import TooLarge
from logicnet.compiler.leaves import LeafNodes, LeafWeight, condition_leaf_weight, cost_leaf_weight
from logicnet.compiler.lowering import Lowering
from logicnet.compiler.parts import Part, independent_parts
from logicnet.compiler.strategies import PartCompiler
from logicnet.rules import Rules

TAG = 0  # the variable of the one output
FREE = 0  # the number of the cost that has no terms


class CostChoice(NamedTuple):
    """The leaves that are paid where a condition is false, and where it is true. The givens rule one side out."""

    if_false: tuple[LeafWeight, ...]
    if_true: tuple[LeafWeight, ...]


Cost = tuple[LeafWeight | CostChoice, ...]


class Moves(NamedTuple):
    """An automaton with one layer. The first four fields are [moves], and are sorted by `origin`.

    Attributes:
        origin: The state that a move leaves.
        tag: What it reads.
        target: The state that it reaches.
        cost: What it pays, as an index into `costs`.
        starts: The states in which a sequence may start.
        endings: For each state, what it pays if the sequence ends there, or DEAD.
        costs: The terms of each cost, whose log weights add up.
    """

    origin: np.ndarray
    tag: np.ndarray
    target: np.ndarray
    cost: np.ndarray
    starts: np.ndarray
    endings: np.ndarray
    costs: list[Cost]


def moves_of(rules: Rules, most: int) -> Moves:
    """The moves of sequence rules with one class output and no links.

    Raises:
        TooLarge: The automaton is past the rules' budget, or has more than `most` moves.

    >>> moves = moves_of(Rules.tagging(["O", "B-X", "I-X"]), 100)
    >>> len(moves.endings), len(moves.tag)  # inside a span or outside it, where I-X cannot follow
    (2, 5)
    """
    lowering = Lowering(rules.layout, rules.document.rules, sequence=True)
    automaton = _automaton(lowering, rules)
    costs = _CostNumbers(lowering)
    if len(automaton.endings) * rules.width > most:
        raise TooLarge
    origin, tag = np.divmod(np.arange(len(automaton.endings) * rules.width), rules.width)
    state = origin
    cost = np.full(len(origin), FREE)
    for layer in automaton.layers:
        targets, prices = _priced(layer, costs)
        if layer.variable == TAG:
            path = np.flatnonzero(targets[state, layer.column[tag]] != DEAD)
            column = layer.column[tag[path]]
        else:
            path, column = np.nonzero(targets[state] != DEAD)
        if len(path) > most:
            raise TooLarge
        origin = origin[path]
        tag = tag[path]
        cost = costs.added(cost[path], prices[state[path], column])
        state = targets[state[path], column]
    endings = np.array([DEAD if paid == DEAD else costs.number(costs.leaves(paid)) for paid in automaton.endings])

    # Sums that were only on the way to others are dropped, since every cost is worked out in each call.
    used = np.unique(np.concatenate([[FREE], cost, endings[endings != DEAD]]))
    endings = np.where(endings == DEAD, DEAD, used.searchsorted(endings))
    return Moves(origin, tag, state, used.searchsorted(cost), automaton.starts, endings, [costs.all[i] for i in used])


def _automaton(lowering: Lowering, rules: Rules) -> Automaton:
    """One automaton for all the rules. Without any it has one state, and no layers."""
    parts = independent_parts(lowering, lowering.constraints(rules.groundings))
    if not parts:
        return Automaton([], np.array([0]), np.array([0]), cyclic=True)
    constraints = [constraint for part in parts for constraint in part.constraints]
    variables = sorted(variable for part in parts for variable in part.variables)
    compiler = PartCompiler(LeafNodes(lowering, CircuitBuilder([rules.width])), rules.options["budget"])
    return compiler.automaton(Part(lowering.store, constraints, variables))


class _CostNumbers:
    """Numbers costs in the order in which they are first seen."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.all: list[Cost] = [()]
        self._numbers: dict[Cost, int] = {(): FREE}

    def number(self, cost: Cost) -> int:
        number = self._numbers.setdefault(cost, len(self.all))
        if number == len(self.all):
            self.all.append(cost)
        return number

    def leaves(self, bundle: int) -> tuple[LeafWeight, ...]:
        """What one of the automaton's bundles pays."""
        return tuple(cost_leaf_weight(self.lowering, formula) for formula in self.lowering.store.bundles[bundle])

    def added(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The number of each sum of two costs."""
        if not right.any():
            return left
        pairs = np.column_stack([left, right])
        kinds, firsts = distinct_rows(pairs)
        return np.array([self.number(self.all[a] + self.all[b]) for a, b in pairs[firsts].tolist()])[kinds]


def _priced(layer: Layer, costs: _CostNumbers) -> tuple[np.ndarray, np.ndarray]:
    """A layer's targets, and the number of what each transition pays, both [states, columns]."""
    if layer.variable not in costs.lowering.conditions or layer.column[0] == layer.column[1]:
        bundles, kinds = np.unique(layer.costs.ravel(), return_inverse=True)
        prices = np.array([costs.number(costs.leaves(bundle)) for bundle in bundles.tolist()])
        return layer.targets, prices[kinds].reshape(layer.costs.shape)

    # Where both values of a condition lead to one state, they become one transition. Otherwise n conditions would
    # make 2^n moves.
    targets = layer.targets[:, layer.column]
    rejoins = targets[:, 0] == targets[:, 1]
    targets[rejoins, 1] = DEAD
    cases = np.column_stack([rejoins, layer.costs[:, layer.column]])
    kinds, firsts = distinct_rows(cases)
    by_case = [_condition_prices(layer.variable, bundles, joined, costs) for joined, *bundles in cases[firsts].tolist()]
    return targets, np.array(by_case)[kinds]


def _condition_prices(variable: int, bundles: Sequence[int], rejoins: bool, costs: _CostNumbers) -> list[int]:
    """What the two values of a condition pay. If they rejoin, the first stands for both."""
    if rejoins and bundles[0] == bundles[1]:
        return [costs.number(costs.leaves(bundles[0])), FREE]
    sides = [
        (condition_leaf_weight(costs.lowering, variable, value), *costs.leaves(bundles[value])) for value in (0, 1)
    ]
    if rejoins:
        return [costs.number((CostChoice(*sides),)), FREE]
    return [costs.number(side) for side in sides]
