"""A CPU kernel for the commonest programs, such as those of clauses and hierarchies.

It finds a loss and its gradient in one call, where PyTorch would spend most of its time between small operators.
Each innermost loop runs over a block of rows and holds no branch on the operator, so that it is vectorised.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import kernel_may_read, without_reference_counts
from logicnet._numba import helper, kernel
from logicnet.losses.penalties.ir import CHANCES, Form, Term

OPERATORS = ("relu", "excess", "step", "product", "min")
RELU, EXCESS, STEP, PRODUCT, MIN = range(5)
BLOCK_ROWS = 128
Array = np.ndarray
_inlined = helper(forceinline=True, **without_reference_counts())


class PenaltyCode(NamedTuple):
    """A program as arrays. Slots hold the table's rows, and then the terms.

    Attributes:
        ops: Each term's operator.
        first_form: Term i applies it to the forms from `first_form[i]` to `first_form[i + 1]`. The form after all
            those is the result.
        first_entry: A form's entries run from `first_entry[form]` to `first_entry[form + 1]`.
        bias: Of each form.
        slots, coefficients: Of each entry.
    """

    ops: Array
    first_form: Array
    first_entry: Array
    bias: Array
    slots: Array
    coefficients: Array

    @classmethod
    def of(cls, terms: Sequence[Term], result: Form, sources: int) -> "PenaltyCode | None":
        """For a table of `sources` rows. None if some term is beyond the kernel."""
        computed = sorted((term for term in terms if term.op != "source"), key=lambda term: term.depth)
        slots = {term: term.data[1] for term in terms if term.op == "source" and term.data[0] == CHANCES}
        slots |= {term: sources + i for i, term in enumerate(computed) if term.op in OPERATORS}
        if len(slots) < len(terms):
            return None
        forms = [*(form for term in computed for form in term.args), result]
        return cls(
            np.array([OPERATORS.index(term.op) for term in computed], np.int64),
            np.cumsum([0, *(len(term.args) for term in computed)]),
            np.cumsum([0, *(len(form.terms) for form in forms)]),
            np.array([form.bias for form in forms], float),
            np.array([slots[term] for form in forms for term in form.terms], np.int64),
            np.array([coefficient for form in forms for coefficient in form.terms.values()], float),
        )


@_inlined
def _evaluate_form(code: PenaltyCode, form: int, values: Array, out: Array, rows: int) -> None:
    bias = values.dtype.type(code.bias[form])
    for row in range(rows):
        out[row] = bias
    for entry in range(code.first_entry[form], code.first_entry[form + 1]):
        coefficient = values.dtype.type(code.coefficients[entry])
        source = values[code.slots[entry]]
        for row in range(rows):
            out[row] += coefficient * source[row]


@_inlined
def _pass_back(code: PenaltyCode, form: int, flows: Array, flow: Array, rows: int) -> None:
    """The transpose of `_evaluate_form`."""
    for entry in range(code.first_entry[form], code.first_entry[form + 1]):
        coefficient = flows.dtype.type(code.coefficients[entry])
        target = flows[code.slots[entry]]
        for row in range(rows):
            target[row] += coefficient * flow[row]


@_inlined
def _forward(code: PenaltyCode, term: int, tolerance: float, values: Array, out: Array, x: Array, rows: int) -> None:
    """Compute one term into `out`. `x` is room for an operand. NaN passes through every operator."""
    op = code.ops[term]
    first = code.first_form[term]
    zero = values.dtype.type(0)
    if op in (PRODUCT, MIN):
        _evaluate_form(code, first, values, out, rows)
        for form in range(first + 1, code.first_form[term + 1]):
            _evaluate_form(code, form, values, x, rows)
            if op == PRODUCT:
                for row in range(rows):
                    out[row] *= x[row]
            else:
                for row in range(rows):
                    out[row] = np.minimum(out[row], x[row])
        return
    _evaluate_form(code, first, values, x, rows)
    least = values.dtype.type(tolerance) if op == EXCESS else zero
    for row in range(rows):
        value = x[row]
        out[row] = zero if value <= least else value
    if op == STEP:
        for row in range(rows):
            out[row] = np.sign(out[row])


@_inlined
def _backward(code: PenaltyCode, term: int, slot: int, work: Array, spare: Array, rows: int) -> None:
    """Pass the flow of one term, which lies in `slot`, to its operands. A step has no gradient."""
    op = code.ops[term]
    first = code.first_form[term]
    arity = code.first_form[term + 1] - first
    values = work[0]
    flows = work[1]
    out = values[slot]
    flow = flows[slot]
    zero = work.dtype.type(0)
    one = work.dtype.type(1)
    if op in (RELU, EXCESS):
        for row in range(rows):
            flow[row] *= one if out[row] > zero else zero
        _pass_back(code, first, flows, flow, rows)
    elif op == PRODUCT:
        # An operand's gradient is the product of those before it and those after it, so zeros need no division.
        for i in range(arity):
            x = spare[0, i]
            before = spare[1, i]
            through = spare[1, i + 1]
            _evaluate_form(code, first + i, values, x, rows)
            for row in range(rows):
                through[row] = before[row] * x[row]
        for i in range(arity - 1, -1, -1):
            x = spare[0, i]
            before = spare[1, i]
            for row in range(rows):
                after = flow[row]
                flow[row] = after * x[row]
                x[row] = after * before[row]
            _pass_back(code, first + i, flows, x, rows)
    elif op == MIN:
        # Operands that tie for the least share the flow.
        ties = spare[1, 1]
        for row in range(rows):
            ties[row] = zero
        for i in range(arity):
            x = spare[0, i]
            _evaluate_form(code, first + i, values, x, rows)
            for row in range(rows):
                ties[row] += one if x[row] == out[row] else zero
        for row in range(rows):
            flow[row] /= ties[row]
        for i in range(arity - 1, -1, -1):
            x = spare[0, i]
            for row in range(rows):
                x[row] = flow[row] if x[row] == out[row] else zero
            _pass_back(code, first + i, flows, x, rows)


@kernel(error_model="numpy", **without_reference_counts())
def _walk(
    code: PenaltyCode, table: Array, tolerance: float, losses: Array, gradient: Array, work: Array, spare: Array
) -> None:
    """Fill `losses` [rows] from `table` [sources, rows], and `gradient`, which is like it, unless that is empty.

    `work` is [2, slots, block], for values and flows. `spare` is [2, the largest arity + 1, block].
    """
    values = work[0]
    flows = work[1]
    sources = len(table)
    terms = len(code.ops)
    result = len(code.bias) - 1
    block = work.shape[2]
    ones = spare[1, 0]
    for row in range(block):
        ones[row] = 1
    for start in range(0, len(losses), block):
        rows = min(block, len(losses) - start)
        for slot in range(sources):
            source = table[slot, start:]
            target = values[slot]
            for row in range(rows):
                target[row] = source[row]
        for term in range(terms):
            _forward(code, term, tolerance, values, values[sources + term], spare[0, 0], rows)
        _evaluate_form(code, result, values, losses[start:], rows)
        if not len(gradient):
            continue
        for slot in range(sources + terms):
            for row in range(rows):
                flows[slot, row] = 0
        _pass_back(code, result, flows, ones, rows)
        for term in range(terms - 1, -1, -1):
            _backward(code, term, sources + term, work, spare, rows)
        for slot in range(sources):
            source = flows[slot]
            target = gradient[slot, start:]
            for row in range(rows):
                target[row] = source[row]


def _run(code: PenaltyCode, table: Tensor, tolerance: float, with_gradient: bool) -> tuple[Array, Array]:
    values = table.detach().contiguous().numpy().reshape(table.shape[:2])
    sources, rows = values.shape
    losses = np.empty(rows, values.dtype)
    gradient = np.empty((sources if with_gradient else 0, rows), values.dtype)
    block = min(max(rows, 1), BLOCK_ROWS)
    largest_arity = (code.first_form[1:] - code.first_form[:-1]).max(initial=0)
    work = np.empty((2, sources + len(code.ops), block), values.dtype)
    spare = np.empty((2, largest_arity + 1, block), values.dtype)
    _walk(code, values, tolerance, losses, gradient, work, spare)
    return losses, gradient


class FusedPenalty(torch.autograd.Function):
    """The result for each row of a table [columns, rows, 1], or with a `scale` that times their sum.

    `by_torch` computes each row's result with PyTorch's operators, which can be differentiated again.
    """

    @staticmethod
    def forward(
        ctx: Any,
        table: Tensor,
        code: PenaltyCode,
        tolerance: float,
        scale: float | None,
        by_torch: Callable[[Tensor], Tensor],
    ) -> Tensor:
        losses, ctx.gradient = _run(code, table, tolerance, ctx.needs_input_grad[0])
        ctx.save_for_backward(table)
        ctx.arguments = code, tolerance, 1.0 if scale is None else scale, by_torch
        if scale is not None:
            losses = np.array(losses.sum(dtype=float) * scale, losses.dtype)
        return torch.from_numpy(losses)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        code, tolerance, scale, by_torch = ctx.arguments
        create_graph = torch.is_grad_enabled()
        if create_graph or not kernel_may_read(grad):
            (table,) = ctx.saved_tensors
            with torch.enable_grad():
                losses = by_torch(table).flatten()
            (by_table,) = torch.autograd.grad(losses, table, grad.expand_as(losses) * scale, create_graph=create_graph)
            return by_table, None, None, None, None
        # The array is handed over and not copied, so a second backward pass computes it again.
        gradient = ctx.gradient
        ctx.gradient = None
        if gradient is None:
            _, gradient = _run(code, ctx.saved_tensors[0], tolerance, True)
        gradient *= grad.numpy() * scale
        return torch.from_numpy(gradient[..., None]), None, None, None, None
