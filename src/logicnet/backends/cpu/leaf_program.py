"""The extra leaves' formulas as a short program, which leaf_kernel.py runs on the caller's givens in one pass.

This is to `Evaluator` what the circuit kernel is to the PyTorch walk: the same values, with no gradient, for a small
part of the cost. It raises no error. Whatever it cannot serve or vouch for is left to the evaluator.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from functools import cache
from math import inf, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import kernel_may_read
from logicnet.backends.cpu.threads import in_threads
from logicnet.compiler.leaves import HARD, LeafWeight
from logicnet.language import ir
from logicnet.language.ir import Node, walk
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Givens

# The operations. LINEAR is (bias + the sum of factor x operand) / divisor, kept between two bounds, and LEAST is the
# same with the least of those terms. TRUTH reads "no value" as false. Those from STEP on look along the time axis.
LINEAR, LEAST, TRUTH, LESS, AT_MOST, EQUAL, PRODUCT, QUOTIENT, STEP, AT, SHIFT, TOTAL, INDEX = range(13)
# What the rules demand of a given.
NUMBER, FRACTION, YES_OR_NO = range(3)
FLOAT32, FLOAT64, BYTES, INT32, INT64 = range(5)
# The most cells in a block of rows, and the most floats in all its registers, unless one row needs more.
BLOCK_CELLS = 256
BLOCK_FLOATS = 2**17

_TYPES = {
    torch.float32: FLOAT32,
    torch.float64: FLOAT64,
    torch.bool: BYTES,
    torch.uint8: BYTES,
    torch.int32: INT32,
    torch.int64: INT64,
}
_ORDERS = {"<": LESS, "<=": AT_MOST, "=": EQUAL}
# A comparison must come out as in `check` to the last bit, so its sides may hold only what rounds in one way.
_ROUNDED_ALIKE = (ir.Const, ir.GivenValue, ir.GivenTruth, ir.StepIndex, ir.Product, ir.Quotient, ir.Abs, ir.Min, ir.Max)
_LONGEST_SUM = 3  # PyTorch adds up longer ones in an order of its own


class _NoInstruction(Exception):
    """A formula holds a node that the kernel does not evaluate."""


class _ProgramWriter:
    """Gives each node a register. The first registers hold the givens that the rules use, in the order of `slots`."""

    def __init__(self, givens: Givens, slots: Sequence[int]) -> None:
        self.firsts = [givens.layout.first[declaration.name] for declaration in givens.declarations]
        self.of_slot = {slot: register for register, slot in enumerate(slots)}
        self.of_node: dict[Node, int] = {}
        self.code: list[tuple[int, int, int, int]] = []
        self.numbers: list[tuple[float, float, float, float]] = []
        self.operands: list[int] = []
        self.factors: list[float] = []

    def given_of(self, slot: int) -> int:
        """The number of the declaration that a slot belongs to."""
        return bisect_right(self.firsts, slot) - 1

    def _add(
        self,
        operation: int,
        operands: Sequence[int],
        factors: Sequence[float] | None = None,
        *,
        bias: float = 0,
        divisor: float = 1,
        bounds: tuple[float, float] = (-inf, inf),
        offset: int = 0,
    ) -> int:
        self.code.append((operation, len(self.operands), len(self.operands) + len(operands), offset))
        self.numbers.append((inf if operation == LEAST else bias, divisor, *bounds))
        self.operands += operands
        self.factors += [1] * len(operands) if factors is None else factors
        return len(self.of_slot) + len(self.code) - 1

    def _truth(self, operands: Sequence[int], factors: Sequence[float] | None = None, bias: float = 0) -> int:
        """Each of Łukasiewicz's connectives is a linear function that is cut to [0, 1], or the least of two such."""
        return self._add(LINEAR, operands, factors, bias=bias, bounds=(0, 1))

    def write(self, node: Node) -> int:
        """The register of a node whose operands have been written."""
        x = [self.of_node[arg] for arg in node.args]
        match node:
            case ir.Const():
                return self._add(LINEAR, [], bias=float(node.value))
            case ir.GivenValue() if node.slot in self.of_slot:
                return self._given(node)
            case ir.GivenTruth():
                return x[0] if node.given.place is None else self._add(TRUTH, x)
            case ir.Not():
                return self._truth(x, [-1], 1)
            case ir.And():
                return self._truth(x, bias=1 - len(x))
            case ir.Or():
                return self._truth(x)
            case ir.Implies():
                return self._truth(x, [-1, 1], 1)
            case ir.Iff():
                return self._add(LEAST, [self._truth(x, [-1, 1], 1), self._truth(x, [1, -1], 1)])
            case ir.Mean():
                return self._add(LINEAR, x, divisor=len(x))
            case ir.Count():
                enough = self._truth(x, node.weights, 1 - node.least)
                not_too_many = self._truth(x, [-weight for weight in node.weights], 1 + node.most)
                return self._add(LEAST, [enough, not_too_many])
            case ir.Compare():
                return self._add(_ORDERS[node.order], x + self._compared_givens(node))
            case ir.Sum():
                return self._add(LINEAR, x, node.signs)
            case ir.Product():
                return self._add(PRODUCT, x)
            case ir.Quotient():
                return self._add(QUOTIENT, x)
            case ir.Abs():
                return self._add(LEAST, x + x, [1, -1], divisor=-1)
            case ir.Min():
                return self._add(LEAST, x)
            case ir.Max():
                return self._add(LEAST, x, [-1] * len(x), divisor=-1)
            case ir.StepIndex():
                return self._add(INDEX, [0])
            case ir.Shifted():
                return self._add(SHIFT, x, offset=node.offset)
            case ir.Total():
                return self._add(TOTAL, x)
            case ir.Sometime():
                return self._truth([self._add(TOTAL, x)])
            case ir.Always():
                length = self._add(TOTAL, [self._add(LINEAR, [], bias=1)])
                return self._truth([self._add(TOTAL, x), length], [1, -1], 1)
        raise _NoInstruction

    def _given(self, node: ir.GivenValue) -> int:
        register = self.of_slot[node.slot]
        if node.place is None:
            return register
        if node.place.kind in ("end", "last"):
            raise _NoInstruction
        return self._add(STEP if node.place.kind == "step" else AT, [register], offset=node.place.offset)

    def _compared_givens(self, node: ir.Compare) -> list[int]:
        """The givens whose type decides the precision of a comparison. They follow its two operands."""
        found = set()
        for part in walk(node.args):
            short_sum = isinstance(part, ir.Sum) and len(part.args) <= _LONGEST_SUM
            if not (short_sum or isinstance(part, _ROUNDED_ALIKE)):
                raise _NoInstruction
            if isinstance(part, ir.GivenValue):
                found.add(self.given_of(part.slot))
        return sorted(found)


@cache
def _compiled() -> Callable[..., bool]:
    from logicnet.backends.cpu import leaf_kernel  # loads Numba

    return leaf_kernel.compiled()


class LeafProgram:
    """Gives the log weights of some leaves from the givens of a batch. Make one with `of`.

    Attributes:
        arrays: What the kernel runs. In order: for each slot in use, its given, that given's number of entries, its
            own entry, whether it has a value for each position, and what the rules demand of it; for each
            instruction, its operation, the span of its operands and an offset in time; its bias, divisor and bounds;
            the operands' registers; their factors; and for each leaf, its truth's register and whether it is hard.
    """

    def __init__(self, givens: Givens, leaves: Sequence[LeafWeight]) -> None:
        self.givens = givens
        slots = sorted(givens.used)
        writer = _ProgramWriter(givens, slots)
        for node in walk([leaf.truth for leaf in leaves]):
            writer.of_node[node] = writer.write(node)
        yes_or_no = givens.hard.keys() | givens.crisp.keys()
        described = []
        for slot in slots:
            number = writer.given_of(slot)
            declaration = givens.declarations[number]
            demand = _demand(slot, givens.truths, yes_or_no)
            described.append(
                (number, prod(declaration.shape), slot - writer.firsts[number], declaration.sequence, demand)
            )
        self.arrays = (
            np.array(described, np.int64).reshape(-1, 5),
            np.array(writer.code, np.int64).reshape(-1, 4),
            np.array(writer.numbers, np.float64).reshape(-1, 4),
            np.array(writer.operands, np.int64),
            np.array(writer.factors, np.float64),
            np.array([(writer.of_node[leaf.truth], leaf.rule == HARD) for leaf in leaves], np.int64).reshape(-1, 2),
        )
        self._cell_work = len(slots) + len(writer.operands) + len(leaves)

    @classmethod
    def of(cls, givens: Givens, leaves: Sequence[LeafWeight]) -> "LeafProgram | None":
        """None if some leaf's formula is one for the evaluator."""
        try:
            return cls(givens, leaves)
        except (_NoInstruction, OverflowError):
            return None

    def log_weights(self, batch: Batch, rates: np.ndarray, dtype: torch.dtype) -> Tensor | None:
        """Screen the givens, and give -rate x (1 - truth) for each soft leaf, and 0 or -inf for each hard one.

        Args:
            batch: Its givens are marked as checked if they pass.
            rates: One for each leaf, in float64.
            dtype: Of the result: float32 or float64.

        Returns:
            [rows, positions, leaves]. None if a given has a bad value, is an interval, needs a gradient or lies where
            the kernel cannot read it.
        """
        logits = batch.logits
        if not (logits.is_cpu and batch.length):
            return None
        tensors = self.givens.as_passed(batch, batch.given)
        if tensors is None or not kernel_may_read(logits, *tensors):
            return None
        sources: list[Any] = []
        for number, tensor in enumerate(tensors):
            if tensor.requires_grad and torch.is_grad_enabled():
                return None
            if tensor.dtype not in _TYPES:
                tensor = tensor.float() if tensor.is_floating_point() else tensor.double()
            # The kernel gets a bare address, so the list keeps each copy alive.
            tensor = tensors[number] = tensor.contiguous()
            sources += tensor.data_ptr(), _TYPES[tensor.dtype]
        mask = None if batch.mask is None else batch.mask.contiguous()
        span = batch.length + 1 if batch.layout.sequence else 1
        result = logits.new_empty(batch.rows, span, len(rates), dtype=dtype)
        arguments = (
            *self.arrays,
            rates,
            np.array(sources, np.int64),
            0 if mask is None else mask.data_ptr(),
            batch.length,
            span,
            result.data_ptr(),
            dtype is torch.float64,
        )
        if not all(in_threads(_compiled(), arguments, batch.rows, batch.rows * span * self._cell_work, 1)):
            return None
        batch.givens_checked = True
        return result


def _demand(slot: int, truths: Collection[int], yes_or_no: Collection[int]) -> int:
    if slot in yes_or_no:
        return YES_OR_NO
    return FRACTION if slot in truths else NUMBER
