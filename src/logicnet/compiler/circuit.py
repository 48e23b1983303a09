"""Circuits: built node by node, then frozen into plain arrays that any back end can walk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor

from logicnet.backends.cpu.bytecode import encode

ONE, ZERO = 0, 1
Terms = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Program:
    """Nodes in runs that depend only on earlier runs. Each node is a sum of products of two slots.

    Slots hold, in order: one, zero, the literals, the extra leaves, the states, and then these nodes.
    `runs[i]` is (terms per node, nodes).
    """

    runs: np.ndarray
    operands: np.ndarray
    outputs: np.ndarray
    leaves: int  # the slots before the first node


@dataclass(frozen=True, eq=False)
class Circuit:
    """A smooth, deterministic, decomposable circuit, repeated along a sequence.

    `step` maps the states and one position's leaves to the next states; `final` maps the last states to Z. Rules
    without a sequence have one state and take one step. `sizes` has 0 for a label, which has one logit and two
    literals, and k for a class. `initial` marks the states that start with weight one.
    """

    sizes: np.ndarray
    extras: int
    initial: np.ndarray
    step: Program
    final: Program

    @cached_property
    def width(self) -> int:
        return int(self.sizes.clip(1).sum())

    @cached_property
    def literals(self) -> int:
        return int(np.where(self.sizes == 0, 2, self.sizes).sum())

    @cached_property
    def terms(self) -> int:
        """The number of products in one step: what an evaluation costs."""
        return len(self.step.operands)

    @cached_property
    def code(self) -> Tensor:
        """The circuit for the CPU kernel."""
        return torch.from_numpy(encode(self, smooth=True))

    @cached_property
    def lean_code(self) -> Tensor:
        """A shorter one, for log Z and its gradient where no output is known."""
        return torch.from_numpy(encode(self, smooth=False))


class Builder:
    """Makes nodes, and gives the same node back for the same sum."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.first_literal = list(accumulate(sizes, initial=2))
        self.terms: list[Terms] = [()] * self.first_literal[-1]
        self._ids: dict[Terms, int] = {}
        self._spans: dict[tuple[int, int], int] = {}

    def leaf(self) -> int:
        """A new extra leaf or state; `freeze` is told which."""
        self.terms.append(())
        return len(self.terms) - 1

    def sum(self, terms: Iterable[tuple[int, int]]) -> int:
        """The sum of products. Where the best term is tied, the first one wins."""
        kept = tuple([term if term[0] <= term[1] else term[::-1] for term in terms if ZERO not in term])
        if not kept or (len(kept) == 1 and kept[0][0] == ONE):
            return kept[0][1] if kept else ZERO
        node = self._ids.setdefault(kept, len(self.terms))
        if node == len(self.terms):
            self.terms.append(kept)
        return node

    def times(self, left: int, right: int) -> int:
        return self.sum([(left, right)])

    def product(self, factors: Iterable[tuple[int, int]]) -> int:
        """The product of (place, node) pairs, bracketed by the bits of the places so that products share parts."""
        stack: list[tuple[int, int]] = []  # (node, how far it is from the one before)
        previous = 0
        for place, node in sorted(factors):
            gap, previous = (place ^ previous).bit_length(), place
            while len(stack) > 1 and stack[-1][1] <= gap:
                top = stack.pop()[0]
                stack[-1] = self.times(stack[-1][0], top), stack[-1][1]
            stack.append((node, gap))
        result = ONE
        for node, _ in reversed(stack):
            result = self.times(node, result)
        return result

    def literals(self, output: int, mask: int) -> int:
        """The sum of an output's literals whose bits are set in `mask`."""
        if (output, mask) not in self._spans:
            first = self.first_literal[output]
            values = [value for value, bit in enumerate(bin(mask)[:1:-1]) if bit == "1"]
            self._spans[output, mask] = self.sum([(ONE, first + value) for value in values])
        return self._spans[output, mask]

    def reachable(self, outputs: Iterable[int]) -> list[int]:
        """The nodes and leaves that `outputs` depend on, operands first."""
        seen = set(outputs)
        stack = list(seen)
        while stack:
            for term in self.terms[stack.pop()]:
                for operand in term:
                    if operand not in seen:
                        seen.add(operand)
                        stack.append(operand)
        return sorted(seen)

    def freeze(self, outputs: Sequence[int], leaves: Sequence[int]) -> Program:
        """The program that computes `outputs`. `leaves` lists the extra leaves and then the states."""
        slot = {node: i for i, node in enumerate([*range(self.first_literal[-1]), *leaves])}
        level, shape = dict.fromkeys(slot, 0), {}
        for node in self.reachable(outputs):
            if terms := self.terms[node]:
                level[node] = 1 + max([level[operand] for term in terms for operand in term])
                shape[node] = level[node], len(terms)
        nodes = sorted(shape, key=shape.__getitem__)
        slot.update(zip(nodes, range(len(slot), len(slot) + len(nodes)), strict=True))
        runs = [(key[1], len(list(run))) for key, run in groupby(nodes, shape.__getitem__)]
        operands = [slot[operand] for node in nodes for term in self.terms[node] for operand in term]
        shapes, pairs = (np.array(items, np.int64).reshape(-1, 2) for items in (runs, operands))
        return Program(shapes, pairs, np.array([slot[node] for node in outputs], np.int64), len(slot) - len(nodes))
