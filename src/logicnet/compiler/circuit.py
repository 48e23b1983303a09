"""A compiled circuit, as plain arrays that any back end can walk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Program:
    """Nodes in runs that depend only on earlier runs. Each node is a sum of products of two slots.

    Slots hold, in order: one, zero, the literals, the extra leaves, the states, and then these nodes.

    Attributes:
        runs: Each run's terms per node, and its number of nodes, [runs, 2].
        operands: The two slots of each term, [terms, 2].
        outputs: The slots of the results.
        leaves: How many slots come before the first node.
    """

    runs: np.ndarray
    operands: np.ndarray
    outputs: np.ndarray
    leaves: int


@dataclass(frozen=True, eq=False)
class Circuit:
    """A smooth, deterministic, decomposable circuit (a d-DNNF), repeated along a sequence.

    Rules without a sequence have one state and take one step.

    Attributes:
        sizes: For each output, 0 for a label, which has one logit and two literals, and k for a class.
        extras: How many leaves are not literals. The givens and the rule weights set these.
        initial: Which states start with weight one.
        step: Maps the states and one position's leaves to the next states.
        final: Maps the last states to Z.
    """

    sizes: np.ndarray
    extras: int
    initial: np.ndarray
    step: Program
    final: Program

    @cached_property
    def width(self) -> int:
        """The number of logit columns."""
        return int(self.sizes.clip(1).sum())

    @cached_property
    def literals(self) -> int:
        """The number of values of all the outputs."""
        return int(np.where(self.sizes == 0, 2, self.sizes).sum())

    @cached_property
    def terms(self) -> int:
        """The number of products in one step: what an evaluation costs."""
        return len(self.step.operands)
