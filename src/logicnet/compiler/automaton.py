"""Constraints as an automaton that reads one variable at a time, held as transition tables."""

from dataclasses import dataclass, replace

import numpy as np

from logicnet.compiler.arrays import distinct_rows
from logicnet.compiler.formulas import Formulas

DEAD = -1  # as a target or an ending: a hard constraint is broken
NO_VARIABLE = -1  # read by a layer that only moves along a sequence. It has one value.
CELLS_PER_STEP = 16  # cells of a table that count as one step of the budget
Rank = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """The transitions on one variable. Values that every state treats alike share a column.

    Attributes:
        variable: What the layer reads.
        rank: The layers of every automaton come in rising rank, so automata can be read side by side.
        column: The column of each value, [values].
        targets: The next state, or DEAD, [states, columns].
        costs: The bundle of costs that the transition pays, as an index into `Formulas.bundles`, [states, columns].
    """

    variable: int
    rank: Rank
    column: np.ndarray
    targets: np.ndarray
    costs: np.ndarray


@dataclass(frozen=True)
class Automaton:
    """A layered automaton. A cut is the set of states before a layer, or after the last one.

    A `cyclic` automaton reads one position of a sequence and leads back to its first cut, so it serves every length.
    Any other has at most one start and one state in its last cut, and pays nothing there.

    Attributes:
        starts: The states of the first cut at which reading may start.
        endings: For each state of the last cut, the bundle that it pays if the input ends there, or DEAD.
    """

    layers: list[Layer]
    starts: np.ndarray
    endings: np.ndarray
    cyclic: bool

    @property
    def transitions(self) -> int:
        """How many transitions are not dead."""
        return sum(int(np.count_nonzero(layer.targets != DEAD)) for layer in self.layers)

    def accepts_some(self) -> bool:
        """Whether a minimal automaton accepts any input but the empty one."""
        return bool((self.layers[0].targets[self.starts] != DEAD).any())


def followed(of_state: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`of_state[targets]`, in which DEAD stays DEAD."""
    return np.append(of_state, DEAD)[targets]


def minimal(automaton: Automaton, store: Formulas) -> Automaton:
    """Drop the states that lead to no ending, and merge those with the same future."""
    if automaton.cyclic:
        return _minimal_cyclic(automaton, store)
    blocks = np.where(automaton.endings == DEAD, DEAD, 0)
    endings = np.zeros(int((blocks == 0).any()), np.int64)
    layers = []
    for layer in reversed(automaton.layers):
        store.spend(10 + layer.targets.size // (4 * CELLS_PER_STEP))
        targets = followed(blocks, layer.targets)
        blocks, merged = _merged(layer, targets, (targets != DEAD).any(1), None)
        layers.append(merged)
    return Automaton(layers[::-1], _live_starts(automaton, blocks), endings, cyclic=False)


def _minimal_cyclic(automaton: Automaton, store: Formulas) -> Automaton:
    """Partition refinement: go round the cycle backwards until the first cut splits no further."""
    round_cost = sum(20 + layer.targets.size // CELLS_PER_STEP for layer in automaton.layers)
    live = automaton.endings != DEAD
    while True:
        store.spend(round_cost // 2)
        reaching = live
        for layer in reversed(automaton.layers):
            reaching = np.append(reaching, False)[layer.targets].any(1)
        if not (reaching & ~live).any():
            break
        live = live | reaching

    first_blocks = np.where(live, 0, DEAD)
    while True:
        store.spend(round_cost)
        blocks = first_blocks
        layers = []
        for layer in reversed(automaton.layers):
            targets = followed(blocks, layer.targets)
            if layer is automaton.layers[0]:
                blocks, merged = _merged(layer, targets, live, automaton.endings)
            else:
                blocks, merged = _merged(layer, targets, (targets != DEAD).any(1), None)
            layers.append(merged)
        # Blocks are numbered by first appearance, so an unchanged partition has unchanged numbers.
        if np.array_equal(blocks, first_blocks):
            break
        first_blocks = blocks
    endings = np.empty(len(layers[-1].targets), np.int64)
    endings[blocks[live]] = automaton.endings[live]
    return Automaton(layers[::-1], _live_starts(automaton, blocks), endings, cyclic=True)


def _merged(
    layer: Layer, targets: np.ndarray, live: np.ndarray, endings: np.ndarray | None
) -> tuple[np.ndarray, Layer]:
    """Each state's block, and the layer with one state for each block. `targets` are blocks of the next cut."""
    targets = targets[live]
    costs = np.where(targets == DEAD, 0, layer.costs[live])
    futures = targets.astype(np.int64) << 32 | costs
    if endings is not None:
        futures = np.column_stack([futures, endings[live]])
    numbers, firsts = distinct_rows(futures)
    blocks = np.full(len(live), DEAD, np.int32)
    blocks[live] = numbers
    return blocks, replace(layer, targets=targets[firsts].astype(np.int32), costs=costs[firsts])


def _live_starts(automaton: Automaton, blocks: np.ndarray) -> np.ndarray:
    starts = blocks[automaton.starts]
    return starts[starts != DEAD]
