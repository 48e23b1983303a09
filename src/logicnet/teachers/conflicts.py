"""Saying why a row has no output that obeys the hard rules."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf

import numpy as np
from torch import Tensor

from logicnet.compiler.analysis.feasibility import Feasibility
from logicnet.compiler.analysis.gate_builder import has_relaxed_gates
from logicnet.compiler.analysis.sat import GaveUp, unsatisfiable
from logicnet.errors import Message, Unsatisfiable
from logicnet.language.ir import Grounding
from logicnet.teachers.engine import CARRYING, Engine
from logicnet.teachers.row_groups import RowGroup, RowGrouper
from logicnet.tensors.batch import Batch

EXPLANATION_BUDGET = 1_500_000  # of the SAT solver, to narrow down the rules that the error names


def explain_row(engine: Engine, batch: Batch, row: int, literals: Tensor, known: str | None) -> Unsatisfiable:
    """The error for a row that has no valid output.

    Args:
        row: The row's flat index.
        literals: [rows, length, literals] log probabilities, with -inf for the values that are ruled out.
        known: What to call the argument that fixed some of the row's outputs, if one did.
    """
    hard = [grounding for grounding in engine.groundings if engine.rules[grounding.rule].weight is None]
    (group,) = RowGrouper(engine.layout, engine.rules, hard).groups(batch, literals, np.array([row]))
    return explain_group(batch, group, row, known, _tied_to_relaxed(hard))


def _tied_to_relaxed(groundings: Sequence[Grounding]) -> list[int]:
    """The rules with a table or a path that is too large for the solver, and those that share an output with one."""
    outputs = {output for grounding in groundings if has_relaxed_gates(grounding) for output in grounding.outputs}
    return sorted({grounding.rule for grounding in groundings if not outputs.isdisjoint(grounding.outputs)})


def explain_group(
    batch: Batch, group: RowGroup, row: int, known: str | None, suspects: Sequence[int] = ()
) -> Unsatisfiable:
    """The error for a group of rows that has no valid output, reported at `row`.

    It names the `suspects`, if there are some and the solver finds no conflict.
    """
    search = Feasibility(group.network, group.costs.values != inf, group.costs.inputs, budget=EXPLANATION_BUDGET)
    with suppress(GaveUp):
        if suspects and search.conflict() is not None:
            suspects = ()
    titles = [batch.rules[rule].title for rule in suspects or search.smallest_conflict()]
    titles = [title for title in titles if title != CARRYING]
    causes = []
    if known:
        causes.append(f"its {known}")
    if batch.givens.used:
        causes.append("its givens")
    if batch.layout.of_kind("link"):
        causes.append("its links")
    if batch.layout.sequence and not known:
        causes.append(f"its length of {int(batch.kept()[row].sum())}")
    circumstance = Message(" for ", batch.row(row), f", with {' and '.join(causes)}" if causes else "")
    return unsatisfiable(
        titles, circumstance, hint='Correct the row, or make a rule soft with a weight such as "@ 2:".'
    )
