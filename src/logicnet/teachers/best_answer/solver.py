"""The most probable valid outputs of a batch, found from the ground rules with no circuit."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from math import inf, nan
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from logicnet.compiler.analysis.gates import GateNetwork
from logicnet.compiler.analysis.sat import GaveUp
from logicnet.errors import Intractable, listing
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding
from logicnet.language.layout import Layout
from logicnet.teachers.best_answer.network_solver import NetworkSolver
from logicnet.teachers.best_answer.solution import Solution
from logicnet.teachers.conflicts import explain_group
from logicnet.teachers.row_groups import Costs, RowGroup, RowGrouper
from logicnet.tensors.batch import Batch
from logicnet.tensors.inputs import UNKNOWN


class BestAnswers(NamedTuple):
    """The k best answers of each row, best first.

    Attributes:
        assignments: [k, rows, length, outputs]. It is -100 under the mask, for the rows and outputs that were not
            asked for, and where a row has no further answer.
        log_weights: [k, rows]: log p minus the energy, split evenly among linked rows. It is -inf where there is no
            answer, and NaN for rows with NaN logits. Where only some outputs were asked for, it has an offset.
        proved: [rows]. False where the answers are valid, but the limit of work came before a proof that they are best.
    """

    assignments: Tensor
    log_weights: Tensor
    proved: np.ndarray


class BestAnswerSolver:
    """Finds best answers under one set of rules. It builds its model on first use, and keeps it.

    Args:
        outputs: The outputs wanted, which no rule may tie to the others. By default all. Answers that differ only
            in the others still count as distinct in `top`, unless `literals` holds those fixed.

    >>> import logicnet as ln
    >>> rules = ln.Rules("label bird, animal; bird -> animal")
    >>> batch = rules.batch(torch.tensor([[2.0, -1.0]]))
    >>> solver = BestAnswerSolver(rules.layout, rules.document.rules, rules.groundings)
    >>> answers = solver.best(batch, batch.index.literal_log_probs(batch.columns()))
    >>> answers.assignments.tolist(), answers.proved.tolist()
    ([[[[1, 1]]]], [True])
    """

    def __init__(
        self,
        layout: Layout,
        rules: Sequence[Rule],
        groundings: Sequence[Grounding],
        outputs: Collection[int] | None = None,
    ) -> None:
        self._layout = layout
        self._rules = rules
        self._groundings = groundings
        self._unwanted = [] if outputs is None else sorted(set(range(len(layout.outputs))).difference(outputs))
        self._solvers: dict[GateNetwork, NetworkSolver] = {}

    @cached_property
    def _grouper(self) -> RowGrouper:
        groundings = self._groundings
        if self._unwanted:
            unwanted = set(self._unwanted)
            # One that reads only givens can still make a row impossible.
            groundings = [g for g in groundings if not g.outputs or not unwanted.issuperset(g.outputs)]
        return RowGrouper(self._layout, self._rules, groundings)

    def best(self, batch: Batch, literals: Tensor, rows: np.ndarray | None = None) -> BestAnswers:
        """The best answer of each row: `top` with k = 1."""
        return self.top(batch, literals, 1, rows)

    def top(self, batch: Batch, literals: Tensor, k: int, rows: np.ndarray | None = None) -> BestAnswers:
        """The k best answers of each row. Each one after the first costs an integer program.

        Args:
            literals: [rows, length, literals] log probabilities, with -inf for the values that are ruled out.
            rows: The rows wanted, by default all. Those linked to them are solved too.

        Raises:
            Unsatisfiable: A row has no valid output.
            Intractable: For some row, no valid output was found and none ruled out.
        """
        outputs = len(self._layout.outputs)
        assignments = np.full((k, batch.rows * batch.length, outputs), UNKNOWN)
        log_weights = np.full((k, batch.rows), -inf)
        proved = np.ones(batch.rows, bool)
        for group in self._grouper.groups(batch, literals, rows):
            if np.isnan(group.costs.values).any():
                log_weights[:, group.rows] = nan
                continue
            answers = self._ranked(batch, group, k)
            proved[group.rows] = all(answer is not None and answer.proved for answer in answers)
            found = [answer.assignment for answer in answers if answer is not None]
            totals = np.array([group.costs.total(group.network, assignment) for assignment in found])
            for rank, number in enumerate(totals.argsort(kind="stable").tolist()):
                assignments[rank, group.positions] = found[number].reshape(-1, outputs)
                log_weights[rank, group.rows] = -totals[number] / len(group.rows)
        assignments[..., self._unwanted] = UNKNOWN
        return BestAnswers(
            torch.from_numpy(assignments).reshape(k, batch.rows, batch.length, outputs).to(batch.device),
            torch.from_numpy(log_weights).to(batch.device, batch.wide),
            proved,
        )

    def require_possible(self, batch: Batch, literals: Tensor, rows: np.ndarray | None = None) -> None:
        """Raise as `top` does unless each row has a valid output. This is quicker than finding the best."""
        for group in self._grouper.groups(batch, literals, rows):
            values, inputs, weights = group.costs
            free = Costs(np.where(values == inf, inf, 0), inputs, np.zeros_like(weights))
            self._ranked(batch, replace(group, costs=free), 1)

    def _ranked(self, batch: Batch, group: RowGroup, k: int) -> list[Solution | None]:
        try:
            answers = list(islice(self._solver(group.network).ranked(group.costs), k))
        except GaveUp:
            raise _undecided(batch, group) from None
        if not answers:
            fixed = batch.known is not None and bool((batch.known.cpu().numpy()[group.rows] >= 0).any())
            raise explain_group(batch, group, int(group.rows[0]), "known outputs" if fixed else None)
        return answers

    def _solver(self, network: GateNetwork) -> NetworkSolver:
        solvers = self._solvers
        if network not in solvers:
            # A new dict, so that other threads never see one change.
            solvers = {kept: solvers[kept] for kept in self._grouper.kept_networks if kept in solvers}
            solvers[network] = NetworkSolver(network)
            self._solvers = solvers
        return solvers[network]


def _undecided(batch: Batch, group: RowGroup) -> Intractable:
    network = group.network
    titles = [batch.rules[rule].title for rule in np.unique(network.root_rule[network.hard]).tolist()]
    return Intractable(
        f"The solver could neither find an output that obeys {listing([title[:120] for title in titles])} for ",
        batch.row(int(group.rows[0])),
        ", nor prove that none does.",
        hint='Make a rule soft with a weight such as "@ 2:".',
        rules=titles,
    )
