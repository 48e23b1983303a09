"""A CPU kernel for the commonest programs, such as those of clauses and hierarchies.

It finds a loss and its gradient in one call, where PyTorch would spend most of its time between small operators.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from logicnet._numba import kernel
from logicnet.losses.penalties.ir import CHANCES, Form, Term

OPERATORS = ("relu", "excess", "step", "product", "min")
RELU, EXCESS, STEP, PRODUCT, MIN = range(5)
ROWS = 128  # at a time, as the innermost axis
Array = Any


class Code(NamedTuple):
    """Term i applies `ops[i]` to the forms from `first[i]` to `first[i + 1]`; the form after those is the result.

    A form's entries run from `starts[form]` to `starts[form + 1]`. Slots hold the table's rows and then the terms.
    """

    ops: Array
    first: Array
    starts: Array
    bias: Array
    slots: Array
    slopes: Array

    @classmethod
    def of(cls, terms: Sequence[Term], result: Form, sources: int) -> "Code | None":
        """None if some term is beyond the kernel."""
        inner = sorted((term for term in terms if term.op != "source"), key=lambda term: term.depth)
        slots = {term: term.data[1] for term in terms if term.op == "source" and term.data[0] == CHANCES}
        slots |= {term: sources + i for i, term in enumerate(inner) if term.op in OPERATORS}
        if len(slots) < len(terms):
            return None
        forms = [*(form for term in inner for form in term.args), result]
        return cls(
            np.array([OPERATORS.index(term.op) for term in inner], np.int64),
            np.cumsum([0, *(len(term.args) for term in inner)]),
            np.cumsum([0, *(len(form.terms) for form in forms)]),
            np.array([form.bias for form in forms], float),
            np.array([slots[term] for form in forms for term in form.terms], np.int64),
            np.array([slope for form in forms for slope in form.terms.values()], float),
        )


@kernel(error_model="numpy", _nrt=False)
def _walk(
    code: Code, table: Array, tolerance: float, losses: Array, gradient: Array, work: Array, spare: Array
) -> None:
    """`work` is [2, slots, rows], for values and flows. `spare` is [2, the largest arity + 1, rows]."""
    values, flows, operands, before = work[0], work[1], spare[0], spare[1]
    sources, terms, real = len(table), len(code.ops), table.dtype.type
    zero, one, result = real(0), real(1), len(code.bias) - 1

    def gather(form: int, out: Array, rows: int) -> None:
        bias = real(code.bias[form])
        for r in range(rows):
            out[r] = bias
        for entry in range(code.starts[form], code.starts[form + 1]):
            slope, source = real(code.slopes[entry]), values[code.slots[entry]]
            for r in range(rows):
                out[r] += slope * source[r]

    def scatter(form: int, flow: Array, rows: int) -> None:
        for entry in range(code.starts[form], code.starts[form + 1]):
            slope, target = real(code.slopes[entry]), flows[code.slots[entry]]
            for r in range(rows):
                target[r] += slope * flow[r]

    for start in range(0, len(losses), work.shape[2]):
        rows = min(work.shape[2], len(losses) - start)
        for slot in range(sources):
            source, target = table[slot, start:], values[slot]
            for r in range(rows):
                target[r] = source[r]
        for term in range(terms):
            op, out, x = code.ops[term], values[sources + term], operands[0]
            gather(code.first[term], x if op <= STEP else out, rows)
            least = real(tolerance) if op == EXCESS else zero
            for r in range(rows if op <= STEP else 0):
                value = x[r]
                out[r] = zero if value <= least else value
            for r in range(rows if op == STEP else 0):
                out[r] = np.sign(out[r])
            for form in range(code.first[term] + 1, code.first[term + 1]):
                gather(form, x, rows)
                for r in range(rows):
                    out[r] = out[r] * x[r] if op == PRODUCT else x[r] if x[r] < out[r] or x[r] != x[r] else out[r]
        gather(result, losses[start:], rows)
        if not len(gradient):
            continue
        for slot in range(sources + terms):
            for r in range(rows):
                flows[slot, r] = zero
        for r in range(rows):
            before[0, r] = one
        scatter(result, before[0], rows)
        for term in range(terms - 1, -1, -1):
            op, out, flow = code.ops[term], values[sources + term], flows[sources + term]
            first, arity = code.first[term], code.first[term + 1] - code.first[term]
            if op <= EXCESS:
                for r in range(rows):
                    flow[r] *= one if out[r] > zero else zero
                scatter(first, flow, rows)
            # `before` holds the product of the operands before each, or how many of them tie for the least.
            for i in range(arity if op >= PRODUCT else 0):
                x, earlier, later = operands[i], before[i], before[i + 1]
                gather(first + i, x, rows)
                for r in range(rows):
                    later[r] = earlier[r] * x[r] if op == PRODUCT else earlier[r] + (one if x[r] == out[r] else zero)
            for r in range(rows if op == MIN else 0):
                flow[r] /= before[arity, r] - one
            for i in range(arity - 1 if op >= PRODUCT else -1, -1, -1):
                x, earlier = operands[i], before[i]
                if op == PRODUCT:
                    for r in range(rows):
                        x[r], flow[r] = flow[r] * earlier[r], flow[r] * x[r]
                else:
                    for r in range(rows):
                        x[r] = flow[r] if x[r] == out[r] else zero
                scatter(first + i, x, rows)
        for slot in range(sources):
            source, target = flows[slot], gradient[slot, start:]
            for r in range(rows):
                target[r] = source[r]


def _run(code: Code, table: Tensor, tolerance: float, wanted: bool) -> tuple[Array, Array]:
    values = table.detach().contiguous().numpy().reshape(table.shape[:2])
    losses, gradient = np.empty(values.shape[1], values.dtype), np.empty_like(values[: None if wanted else 0])
    rows = min(max(len(losses), 1), ROWS)
    work = np.empty((2, len(values) + len(code.ops), rows), values.dtype)
    spare = np.empty((2, (code.first[1:] - code.first[:-1]).max(initial=0) + 1, rows), values.dtype)
    _walk(code, values, tolerance, losses, gradient, work, spare)
    return losses, gradient


class Fused(torch.autograd.Function):
    """The result for each row of a table [columns, rows, 1], or with a `scale` that times their sum.

    `by_torch` computes each row's result with PyTorch's operators, which can be differentiated again.
    """

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, code: Code, tolerance: float, scale: float | None, by_torch: Callable[[Tensor], Tensor]
    ) -> Tensor:
        losses, ctx.gradient = _run(code, table, tolerance, ctx.needs_input_grad[0])
        ctx.save_for_backward(table)
        ctx.code, ctx.tolerance, ctx.scale, ctx.by_torch = code, tolerance, scale, by_torch
        return torch.from_numpy(losses if scale is None else np.array(losses.sum(dtype=float) * scale, losses.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        scale = 1.0 if ctx.scale is None else ctx.scale
        if torch.is_grad_enabled():
            total = (ctx.by_torch(*ctx.saved_tensors).flatten() * grad).sum() * scale
            return *torch.autograd.grad(total, ctx.saved_tensors, create_graph=True), None, None, None, None
        # The array is handed over and not copied, so a second backward pass computes it again.
        gradient, ctx.gradient = ctx.gradient, None
        gradient = _run(ctx.code, ctx.saved_tensors[0], ctx.tolerance, True)[1] if gradient is None else gradient
        gradient *= grad.numpy() * scale
        return torch.from_numpy(gradient[..., None]), None, None, None, None
