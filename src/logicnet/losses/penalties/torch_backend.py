"""Evaluating forms on tensors, with all terms of one kind and depth done together."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from logicnet._compat import is_transforming
from logicnet.evaluation.evaluator import Evaluator
from logicnet.evaluation.schedule import Plan
from logicnet.language.ir import Node
from logicnet.losses.penalties.ir import CHANCES, DEFINED, KNOWN, LOGITS, Form, Term
from logicnet.losses.penalties.numba_backend import Code
from logicnet.losses.penalties.operators import PADDING, UNARY, Setting, apply


class _Matrix:
    """A sparse matrix that multiplies tables [columns, rows, time], and then adds `bias`."""

    def __init__(self, matrix: sparse.csr_array, bias: np.ndarray | None = None) -> None:
        self.matrix, self.bias = matrix, bias if bias is not None and bias.any() else None
        self._tensors: dict[Hashable, tuple[Any, ...]] = {}

    @cached_property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.matrix.T.tocsr())

    def tensors(self, like: Tensor) -> tuple[Any, ...]:
        key, matrix = (like.dtype, like.device), self.matrix
        if key not in self._tensors:
            with torch.inference_mode(False):
                index = [torch.tensor(x, device=like.device).long() for x in (matrix.indices, matrix.indptr[:-1])]
                floats = [
                    x if x is None else torch.tensor(x, dtype=like.dtype, device=like.device)
                    for x in (matrix.data, self.bias)
                ]
            if is_transforming():
                return *index, *floats
            self._tensors[key] = *index, *floats
        return self._tensors[key]

    def times(self, table: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The product, with its first axis in the given shape. It carries no gradient."""
        columns, starts, values, bias = self.tensors(table)
        flat = table.detach().reshape(len(table), -1).contiguous()
        found = torch.embedding_bag(flat, columns, starts, False, 0, False, values)[0]
        return (found if bias is None else found.add_(bias)).view(shape + table.shape[1:])

    def __call__(self, table: Tensor, shape: tuple[int, ...]) -> Tensor:
        if is_transforming() or not table.numel() or not self.matrix.nnz:
            columns, _, values, bias = self.tensors(table)
            rows = torch.tensor(self.matrix.tocoo().row, device=table.device).long()
            found = table.new_zeros(self.matrix.shape[0], table.shape[1:].numel())
            found = found.index_add(0, rows, table.flatten(1)[columns] * values[:, None])
            return (found if bias is None else found + bias).view(shape + table.shape[1:])
        return _Times.apply(table, self, shape) if table.requires_grad else self.times(table, shape)


class _Times(torch.autograd.Function):
    """The backward pass is the transposed product. That of `embedding_bag` sorts its indices on every call."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, matrix: _Matrix, shape: tuple[int, ...]) -> Tensor:
        ctx.matrix = matrix
        return matrix.times(table, shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        transposed = ctx.matrix.transposed
        return transposed(grad.flatten(0, -3), transposed.matrix.shape[:1]), None, None


class _Gather:
    """Some forms, computed from the blocks that hold their terms."""

    def __init__(self, forms: Sequence[Form], shape: tuple[int, ...], places: dict[Term, Any], sizes: list[int]):
        cells = [(row, *places[term], c) for row, form in enumerate(forms) for term, c in form.terms.items()]
        table = np.array(cells).reshape(-1, 4)
        rows, blocks, offsets = table[:, :3].astype(np.int64).T
        sources, rank = np.unique(blocks, return_inverse=True)
        starts = np.cumsum([0, *(sizes[source] for source in sources)])
        matrix = sparse.csr_array((table[:, 3], (rows, starts[rank] + offsets)), (len(forms), starts[-1]))
        self.sources, self.shape = sources.tolist(), shape
        self.matrix = _Matrix(matrix, np.array([[form.bias] for form in forms], float))

    def __call__(self, blocks: list[Any], grid: tuple[int, ...]) -> Tensor:
        if len(self.sources) == 1:
            return self.matrix(blocks[self.sources[0]], self.shape)
        chosen = [blocks[source] for source in self.sources]
        return self.matrix(torch.cat(chosen) if chosen else blocks[CHANCES].new_zeros(0, *grid), self.shape)


class Program:
    """Computes any of several lists of forms. `known` holds the ground nodes behind the KNOWN table."""

    def __init__(self, results: Sequence[Sequence[Form]], known: Sequence[Node], width: int) -> None:
        terms = _terms_under([form for forms in results for form in forms])
        places: dict[Term, Any] = {term: term.data for term in terms if term.op == "source"}
        tables = {table for table, _ in places.values()}
        #: Whether the CHANCES table needs its second half, and whether the LOGITS table is read.
        self.against = any(table == CHANCES and index >= width for table, index in places.values())
        self.logits = LOGITS in tables
        #: Comparisons are made in float64, as `check` makes them. Under a logarithm, the sigmoids are too.
        self.compares = any(term.op in ("miss", "holds") for term in terms)
        self.logarithm = any(term.op == "-log" for term in terms)
        self.known = Plan(known) if tables & {KNOWN, DEFINED} else None
        sizes = [width * (1 + self.against), width, len(known), len(known)]
        alike: dict[tuple[Any, ...], list[Term]] = defaultdict(list)
        for term in terms:
            if term.op != "source":
                # A few widths serve every arity: fewer and larger operations are faster.
                arity = len(term.args)
                arity = 4 ** ((arity - 1).bit_length() + 1 >> 1) if term.op in PADDING and 2 < arity <= 64 else arity
                alike[term.depth, term.op, term.data, arity].append(term)
        self.steps = []
        for (_, op, data, arity), group in sorted(alike.items(), key=lambda item: item[0][0]):
            operands = [_operand(term, i) for i in range(arity) for term in group]
            shape = (len(group),) if op in UNARY else (arity, len(group))
            self.steps.append((op, data, _Gather(operands, shape, places, sizes)))
            places.update((term, (len(sizes), offset)) for offset, term in enumerate(group))
            sizes.append(len(group))
        self._first = terms, results[0], sizes[CHANCES]
        self.results = [_Gather(forms, (len(forms),), places, sizes) for forms in results]

    @cached_property
    def code(self) -> Code | None:
        """The first form of the first list, for the kernel, if that can compute it."""
        terms, forms, sources = self._first
        return Code.of(terms, forms[0], sources) if forms[0].terms else None

    def run(self, chances: Tensor, logits: Tensor | None, setting: Setting, result: int = 0) -> Tensor:
        """One of the lists of forms, [forms, rows, time], from tables [columns, rows, time]."""
        blocks, facts = [chances, logits, None, None], setting.facts
        grid = chances.shape[1:] if facts is None else facts.shape[1:]
        if self.known is not None:
            assert facts is not None
            known = self.known.run(Evaluator(facts))[:, 0].to(chances.dtype)
            blocks[KNOWN], blocks[DEFINED] = known.masked_fill(known.isnan(), 0), (~known.isnan()).to(known.dtype)
        for op, data, operands in self.steps:
            blocks.append(apply(op, data, operands(blocks, grid), setting))
        return self.results[result](blocks, grid)


def _operand(term: Term, index: int) -> Form:
    if index < len(term.args):
        return term.args[index]
    neutral = PADDING[term.op]
    return term.args[0] if neutral is None else Form(bias=neutral)


def _terms_under(forms: Sequence[Form]) -> list[Term]:
    found: dict[Term, None] = {}
    stack = list(forms)[::-1]
    while stack:
        for term in stack.pop().terms:
            if term not in found:
                found[term] = None
                stack += term.args
    return list(found)
