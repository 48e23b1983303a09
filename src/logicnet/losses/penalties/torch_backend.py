"""Evaluating forms on tensors, with all terms of one kind and depth done together.

Values lie in blocks [terms, rows, time]: the four source tables, and then one block for each step of a program.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from logicnet._compat import is_transforming
from logicnet.evaluation.evaluator import Evaluator
from logicnet.evaluation.schedule import Plan
from logicnet.language.ir import Node
from logicnet.losses.penalties.ir import CHANCES, DEFINED, KNOWN, LOGITS, Form, Term
from logicnet.losses.penalties.numba_backend import PenaltyCode
from logicnet.losses.penalties.operators import PADDING, UNARY, Setting, apply

Places = dict[Term, tuple[int, int]]  # each term's block, and its row there
MOST_PADDED = 64


class _MatrixTensors(NamedTuple):
    """A matrix in compressed rows, on one device and in one type."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor
    bias: Tensor | None


class _SparseAffine:
    """A sparse matrix that multiplies tables [columns, rows, time], and then adds `bias`."""

    def __init__(self, matrix: sparse.csr_array, bias: np.ndarray | None = None) -> None:
        self.matrix = matrix
        self.bias = bias if bias is not None and bias.any() else None
        self._tensors: dict[Hashable, _MatrixTensors] = {}

    @cached_property
    def transposed(self) -> "_SparseAffine":
        return _SparseAffine(self.matrix.T.tocsr())

    def _tensors_like(self, table: Tensor) -> _MatrixTensors:
        dtype = table.dtype
        device = table.device
        found = self._tensors.get((dtype, device))
        if found is None:
            with torch.inference_mode(False):  # a later call may need a gradient
                found = _MatrixTensors(
                    torch.tensor(self.matrix.indices, device=device).long(),
                    torch.tensor(self.matrix.indptr[:-1], device=device).long(),
                    torch.tensor(self.matrix.data, dtype=dtype, device=device),
                    None if self.bias is None else torch.tensor(self.bias, dtype=dtype, device=device),
                )
            if not is_transforming():
                self._tensors[dtype, device] = found
        return found

    def times(self, table: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The product, with its first axis in the given shape. It carries no gradient."""
        columns, row_starts, values, bias = self._tensors_like(table)
        flat = table.detach().reshape(len(table), -1).contiguous()
        # A weighted sum of embeddings is a sparse product, and quicker than torch's sparse tensors.
        product = torch.embedding_bag(flat, columns, row_starts, False, 0, False, values)[0]
        if bias is not None:
            product.add_(bias)
        return product.view(shape + table.shape[1:])

    def _by_plain_operators(self, table: Tensor, shape: tuple[int, ...]) -> Tensor:
        columns, _, values, bias = self._tensors_like(table)
        rows = torch.tensor(self.matrix.tocoo().row, device=table.device).long()
        product = table.new_zeros(self.matrix.shape[0], table.shape[1:].numel())
        product = product.index_add(0, rows, table.flatten(1)[columns] * values[:, None])
        if bias is not None:
            product = product + bias
        return product.view(shape + table.shape[1:])

    def __call__(self, table: Tensor, shape: tuple[int, ...]) -> Tensor:
        if is_transforming() or not table.numel() or not self.matrix.nnz:
            return self._by_plain_operators(table, shape)
        if table.requires_grad:
            return _SparseProduct.apply(table, self, shape)
        return self.times(table, shape)


class _SparseProduct(torch.autograd.Function):
    """The backward pass is the transposed product. That of `embedding_bag` sorts its indices on every call."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, matrix: _SparseAffine, shape: tuple[int, ...]) -> Tensor:
        ctx.matrix = matrix
        return matrix.times(table, shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        transposed = ctx.matrix.transposed
        return transposed(grad.flatten(0, -3), transposed.matrix.shape[:1]), None, None


class _FormTable:
    """Some forms, computed from the blocks that hold their terms. The result's first axis has `shape`."""

    def __init__(self, forms: Sequence[Form], shape: tuple[int, ...], places: Places, block_sizes: list[int]) -> None:
        entries = [
            (row, *places[term], coefficient)
            for row, form in enumerate(forms)
            for term, coefficient in form.terms.items()
        ]
        table = np.array(entries).reshape(-1, 4)
        rows, blocks, offsets = table[:, :3].astype(np.int64).T
        # Only the blocks that hold a term are joined.
        sources, rank = np.unique(blocks, return_inverse=True)
        starts = np.cumsum([0, *(block_sizes[source] for source in sources)])
        matrix = sparse.csr_array((table[:, 3], (rows, starts[rank] + offsets)), (len(forms), starts[-1]))
        self.sources = sources.tolist()
        self.shape = shape
        self.matrix = _SparseAffine(matrix, np.array([[form.bias] for form in forms], float))

    def __call__(self, blocks: list[Any], grid: tuple[int, ...]) -> Tensor:
        if not self.sources:
            joined = blocks[CHANCES].new_zeros(0, *grid)
        elif len(self.sources) == 1:
            joined = blocks[self.sources[0]]
        else:
            joined = torch.cat([blocks[source] for source in self.sources])
        return self.matrix(joined, self.shape)


class FormProgram:
    """Computes any of several lists of forms.

    Args:
        results: The lists.
        known: The ground nodes behind the KNOWN table.
        width: The number of logit columns.

    Attributes:
        against: Whether the CHANCES table needs its second half, with the chance that each label is false.
        logits: Whether the LOGITS table is read.
        compares: Whether there are comparisons, which are made in float64, as `check` makes them.
        logarithm: Whether there is a logarithm, under which the sigmoids are taken in float64 too.
    """

    def __init__(self, results: Sequence[Sequence[Form]], known: Sequence[Node], width: int) -> None:
        self._terms = _terms_under([form for forms in results for form in forms])
        self._first_forms = results[0]
        places: Places = {term: term.data for term in self._terms if term.op == "source"}
        tables = {table for table, _ in places.values()}
        self.against = any(table == CHANCES and row >= width for table, row in places.values())
        self.logits = LOGITS in tables
        self.compares = any(term.op in ("miss", "holds") for term in self._terms)
        self.logarithm = any(term.op == "-log" for term in self._terms)
        self.known = Plan(known) if tables & {KNOWN, DEFINED} else None
        self._chances = 2 * width if self.against else width

        alike: dict[tuple[int, str, Hashable, int], list[Term]] = defaultdict(list)
        for term in self._terms:
            if term.op != "source":
                alike[term.depth, term.op, term.data, _padded_arity(term)].append(term)
        block_sizes = [self._chances, width, len(known), len(known)]
        self.steps = []
        for (_, op, data, arity), terms in sorted(alike.items(), key=lambda item: item[0][0]):
            operands = [_operand(term, i) for i in range(arity) for term in terms]
            shape = (len(terms),) if op in UNARY else (arity, len(terms))
            self.steps.append((op, data, _FormTable(operands, shape, places, block_sizes)))
            places.update((term, (len(block_sizes), row)) for row, term in enumerate(terms))
            block_sizes.append(len(terms))
        self.results = [_FormTable(forms, (len(forms),), places, block_sizes) for forms in results]

    @cached_property
    def code(self) -> PenaltyCode | None:
        """The first form of the first list, for the kernel, if that can compute it."""
        form = self._first_forms[0]
        return PenaltyCode.of(self._terms, form, self._chances) if form.terms else None

    def run(self, chances: Tensor, logits: Tensor | None, setting: Setting, result: int = 0) -> Tensor:
        """The list of forms numbered `result`, [forms, rows, time], from tables [columns, rows, time]."""
        blocks = [chances, logits, None, None]
        facts = setting.facts
        grid = chances.shape[1:] if facts is None else facts.shape[1:]
        if self.known is not None:
            assert facts is not None
            known = self.known.run(Evaluator(facts))[:, 0].to(chances.dtype)
            undefined = known.isnan()
            blocks[KNOWN] = known.masked_fill(undefined, 0)
            blocks[DEFINED] = (~undefined).to(known.dtype)
        for op, data, operands in self.steps:
            blocks.append(apply(op, data, operands(blocks, grid), setting))
        return self.results[result](blocks, grid)


def _padded_arity(term: Term) -> int:
    """Small arities are rounded up to a power of four, since fewer and larger operations are faster."""
    arity = len(term.args)
    if term.op not in PADDING or not 2 < arity <= MOST_PADDED:
        return arity
    padded = 4
    while padded < arity:
        padded *= 4
    return padded


def _operand(term: Term, index: int) -> Form:
    """A term's operand, or past its last one a form that changes nothing."""
    if index < len(term.args):
        return term.args[index]
    neutral = PADDING[term.op]
    return term.args[0] if neutral is None else Form(bias=neutral)


def _terms_under(forms: Sequence[Form]) -> list[Term]:
    found: dict[Term, None] = {}
    stack = list(reversed(forms))
    while stack:
        for term in stack.pop().terms:
            if term not in found:
                found[term] = None
                stack += term.args
    return list(found)
