"""Which rules an assignment breaks, from the rules as written and with no circuit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import refuse_tracing
from logicnet.evaluation.comparisons import Tolerance
from logicnet.evaluation.evaluator import NEARLY_ONE, Evaluator, MeasuredEvaluator
from logicnet.evaluation.schedule import Plan
from logicnet.language import ir
from logicnet.language.ir import CONTINUOUS, FALSE, TRUE, Grounding, Node, walk
from logicnet.language.node_store import NodeStore
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import BatchShape
from logicnet.tensors.links import link_pairs
from logicnet.tensors.outputs import read_outputs

CHUNK_CELLS = 4_000_000  # truths held at a time


class Scope:
    """The groundings of one link, or those of no link."""

    def __init__(self, groundings: Sequence[Grounding]) -> None:
        self.roots = [grounding.node for grounding in groundings]
        self.plan = Plan(self.roots)
        self.rules = [grounding.rule for grounding in groundings]
        self.every_step = [grounding.every_step for grounding in groundings]

    @cached_property
    def atoms(self) -> tuple[list[float], list[float]]:
        """How many probabilities each grounding adds up: a fixed number, and a number for each position."""
        sizes: dict[Node, np.ndarray] = {}
        for node in walk(self.roots):
            sizes[node] = _atoms_in(node, sizes)
        fixed, each = np.array([sizes[root] for root in self.roots]).T.tolist()
        return fixed, each

    def shortfall(
        self,
        facts: Facts,
        rules: int,
        forgiven: Tensor | None,
        worst: bool,
        evaluator: Callable[[Facts], Evaluator] = Evaluator,
    ) -> Tensor:
        """1 - truth, summed over each rule's groundings.

        Args:
            facts: The rows, or the pairs of a link.
            rules: How many rules there are.
            forgiven: If given, a grounding counts as 0 where it misses by no more than its entry, and else as 1.
            worst: Whether unknown outputs and intervals take the values that are worst for a rule, and not the best.
            evaluator: Makes the evaluator that suits the form of `facts.outputs`.

        Returns:
            [rows or pairs, rules].
        """
        truths = self.plan.run(evaluator(facts))
        missing = 1 - truths[:, 0 if worst else -1]  # [groundings, rows, time]
        device = missing.device
        if forgiven is not None:
            missing = (missing > forgiven[:, None, None]).to(missing)
        by_row = missing[..., 0]
        if any(self.every_step):
            steps = torch.tensor(self.every_step, device=device)[:, None]
            by_row = torch.where(steps, (missing * facts.alive).sum(-1), by_row)
        total = by_row.new_zeros(rules, by_row.shape[1])
        return total.index_add(0, torch.tensor(self.rules, device=device), by_row).T


def _atoms_in(node: Node, sizes: dict[Node, np.ndarray]) -> np.ndarray:
    """One entry of `Scope.atoms`, from those of the node's operands."""
    if isinstance(node, ir.Atom):
        return np.array([1.0, 0.0])
    if isinstance(node, ir.Near):
        return np.zeros(2)
    if isinstance(node, ir.Count | ir.GivenCount):
        return sum((weight * sizes[arg] for weight, arg in zip(node.weights, node.operands, strict=True)), np.zeros(2))
    below = sum((sizes[arg] for arg in node.args), np.zeros(2))
    if isinstance(node, ir.Always | ir.Sometime | ir.Total):
        return np.array([0, below.sum()])
    return below


class Checker:
    """Finds the violations of some rules.

    Args:
        rules: How many rules there are.
        groundings: Their groundings, from `lower_comparisons`.
        givens: How the rules use the givens.
        worst: Whether unknown outputs and intervals take the values that are worst for a rule, and not the best.
    """

    def __init__(self, rules: int, groundings: Sequence[Grounding], givens: Givens, worst: bool = False) -> None:
        self.rules = rules
        self.groundings = groundings
        self.givens = givens
        self.layout = givens.layout
        self.worst = worst
        self.continuous = bool(self.layout.of_kind("number")) or any(g.node.uses & CONTINUOUS for g in groundings)
        links = dict.fromkeys(grounding.link for grounding in groundings)
        self.scopes = {link: Scope([g for g in groundings if g.link == link]) for link in links}

    def of_premises(self) -> "Checker":
        """A checker whose violations count the groundings that fire. It reads outputs in the same form."""
        nodes = NodeStore()
        idle = []  # for each grounding, the truth of "it does not fire"
        for grounding in self.groundings:
            if isinstance(grounding.node, ir.Implies):
                idle.append(replace(grounding, node=nodes.negate(grounding.node.left)))
            elif grounding.node is not TRUE:
                idle.append(replace(grounding, node=FALSE))
        checker = Checker(self.rules, idle, self.givens)
        checker.continuous = self.continuous
        return checker

    def violations(self, y: Any, given: Given, mask: Any, tolerance: float, crisp: bool, skip_nan: bool) -> Tensor:
        """How far each row falls short of each rule, [..., rules]. With `crisp`, only zero or not means anything."""
        layout = self.layout
        refuse_tracing("check")
        frame, columns, by_column, dtype = read_outputs(layout, y, mask, by_column=self.continuous)
        allowed = Tolerance.of(tolerance, dtype)
        if not by_column:
            return self._run(frame, columns, given, None, crisp)
        found = self.measure(frame, columns, given, allowed, crisp)
        if not skip_nan:
            found = self._with_nan_numbers(found, frame, columns)
        return found

    def _with_nan_numbers(self, violations: Tensor, frame: BatchShape, columns: Tensor) -> Tensor:
        """`violations` with NaN for each rule that reads a number which is NaN in that row."""
        nan = columns.isnan().any(1)
        if not self.reads or not nan.any():
            return violations
        rules, read = torch.tensor(self.reads, device=frame.device).T
        hit = violations.new_zeros(frame.rows, self.rules).index_add(1, rules, nan[:, read].to(violations))
        return violations.masked_fill(hit.view_as(violations) > 0, torch.nan)

    def measure(self, frame: BatchShape, columns: Tensor, given: Given, tolerance: Tolerance, crisp: bool) -> Tensor:
        """The violations of numbers and probabilities [rows, time, columns], for `MeasuredEvaluator`."""
        return self._run(frame, columns.detach().to(frame.wide), given, tolerance, crisp)

    @cached_property
    def reads(self) -> list[tuple[int, int]]:
        """Each rule with each column of a number that it reads."""
        outputs = self.layout.outputs
        return sorted({(g.rule, outputs[number].column) for g in self.groundings for number in g.numbers})

    def _run(
        self, frame: BatchShape, outputs: Tensor, given: Given, tolerance: Tolerance | None, crisp: bool
    ) -> Tensor:
        given = self.givens.check_names(given)
        total = torch.zeros(frame.rows, self.rules, dtype=frame.wide, device=frame.device)
        evaluator: Callable[[Facts], Evaluator] = Evaluator
        if tolerance is not None:
            evaluator = partial(MeasuredEvaluator, layout=self.layout, tolerance=tolerance)
        for link, scope in self.scopes.items():
            facts = self.givens.facts(frame, given, outputs, packed=link is None, intervals=True)
            facts = replace(facts, rounded=crisp)
            forgiven = None
            if tolerance is not None and crisp:
                fixed, each = total.new_tensor(scope.atoms)
                # The tolerance is for rounding here: however wide it is, a false formula stays false.
                forgiven = tolerance.allowance(fixed + each * frame.length).clamp(1e-12, 1 / 4)
            shortfall = partial(
                scope.shortfall, rules=self.rules, forgiven=forgiven, worst=self.worst, evaluator=evaluator
            )
            if link is None:
                size = max(CHUNK_CELLS // (scope.plan.size * (frame.length + 1)), 1)
                for start in range(0, frame.rows, size):
                    rows = slice(start, start + size)
                    total[rows] += shortfall(facts.some(rows))
                continue
            for pairs in link_pairs(frame, link, given).split(max(CHUNK_CELLS // scope.plan.size, 1)):
                half = shortfall(replace(facts, pairs=pairs)) / 2  # for each of its ends
                total.index_add_(0, pairs.T.flatten() // max(frame.length, 1), half.repeat(2, 1))
        return total.reshape(*frame.shape, self.rules)


def passes(violations: Tensor) -> Tensor:
    """Where a violation is zero but for rounding. NaN does not pass."""
    return violations < (1 - NEARLY_ONE) / 2
