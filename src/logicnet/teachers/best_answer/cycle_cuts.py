"""Best answers under a hard `path` that did not compile: solve without "no cycle", and rule out each one that shows.

These are the subtour cuts of Dantzig, Fulkerson and Johnson. Written out in full, "no cycle" would swamp the solver.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from logicnet.compiler.analysis.gate_builder import has_relaxed_gates
from logicnet.errors import Intractable, Option, Unsatisfiable, listing
from logicnet.language import ir
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding, Node
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.spelling import path_degrees
from logicnet.teachers.best_answer.solver import BestAnswers, BestAnswerSolver
from logicnet.tensors.batch import Batch

MAX_ROUNDS = 20  # of cuts for one row. After them its path is kept, and the cycles beside it are dropped.


class _LazyPath(NamedTuple):
    """A path that must hold, and whose edges are atoms."""

    rule: int
    path: ir.Path
    edges: list[ir.Atom]


class CuttingSolver:
    """A `BestAnswerSolver` for rules that may hold paths and tables of any size.

    Raises:
        Intractable: Some table or path is too large to write out, and cuts cannot serve it.
    """

    def __init__(
        self, layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding], outputs: Collection[int]
    ) -> None:
        self._layout = layout
        self._rules = rules
        self._outputs = set(outputs)
        self._paths: list[_LazyPath] = []
        wanted = [g for g in groundings if not g.outputs or not self._outputs.isdisjoint(g.outputs)]
        self._relaxed = [self._without_cycles(grounding) for grounding in wanted]
        if too_large := sorted({grounding.rule for grounding in self._relaxed if has_relaxed_gates(grounding)}):
            raise self._refusal(too_large, "has a table or a path that is too large for the solver")
        self._first = BestAnswerSolver(layout, rules, self._relaxed, outputs)

    def _without_cycles(self, grounding: Grounding) -> Grounding:
        if self._rules[grounding.rule].weight is not None or self._layout.sequence or self._layout.of_kind("link"):
            return grounding
        nodes = NodeStore()
        conjuncts = list(_conjuncts(grounding.node))
        before = len(self._paths)
        for at, node in enumerate(conjuncts):
            if isinstance(node, ir.Path):
                edges = [edge for edge in node.edges if isinstance(edge, ir.Atom)]
                if len(edges) == len(node.edges):
                    self._paths.append(_LazyPath(grounding.rule, node, edges))
                    conjuncts[at] = path_degrees(nodes, node)
        return grounding if len(self._paths) == before else replace(grounding, node=nodes.conjoin(conjuncts))

    def _refusal(self, rules: list[int], problem: str) -> Intractable:
        titles = [self._rules[rule].title for rule in rules]
        subject = listing([title[:120] for title in titles])
        return Intractable(
            f"{subject} {problem}. Raise ", Option("budget"), " so that the rules compile.", rules=titles
        )

    def require_possible(self, batch: Batch, literals: Tensor, rows: np.ndarray | None = None) -> None:
        """Raise if a row is seen to have no valid output."""
        self._first.require_possible(batch, literals, rows)

    def top(self, batch: Batch, literals: Tensor, k: int, rows: np.ndarray) -> BestAnswers:
        """As `BestAnswerSolver.top`. Each row has cuts of its own, so its answer does not depend on the others."""
        answers = self._first.top(batch, literals, k, rows)
        if not self._paths:
            return answers
        for row in rows.tolist():
            found = self._with_cuts(batch, literals, k, row, answers)
            answers.assignments[:, row] = found.assignments[:, row]
            answers.log_weights[:, row] = found.log_weights[:, row]
            answers.proved[row] = found.proved[row]
        return answers

    def _with_cuts(self, batch: Batch, literals: Tensor, k: int, row: int, answers: BestAnswers) -> BestAnswers:
        nodes = NodeStore()
        groundings = list(self._relaxed)
        for rounds in count():
            is_valid = rounds < MAX_ROUNDS  # whether the cuts keep every path
            assignments = answers.assignments[:, row, 0].tolist()
            cuts = [
                Grounding(lazy.rule, cut)
                for lazy in self._paths
                for assignment in assignments
                for cut in _cuts(nodes, lazy, assignment, is_valid)
            ]
            if not cuts:
                break
            groundings += cuts
            try:
                solver = BestAnswerSolver(self._layout, self._rules, groundings, self._outputs)
                answers = solver.top(batch, literals, k, np.array([row]))
            except Unsatisfiable:
                if is_valid:
                    raise
                raise self._refusal([cuts[0].rule], "left the solver with no answer that is free of cycles") from None
            answers.proved[row] &= is_valid
        return answers


def _conjuncts(node: Node) -> Iterator[Node]:
    if isinstance(node, ir.And):
        for arg in node.args:
            yield from _conjuncts(arg)
    else:
        yield node


def _cuts(nodes: NodeStore, lazy: _LazyPath, assignment: list[int], keep_paths: bool) -> list[Node]:
    """For each cycle in an assignment: among its vertices there are fewer edges than vertices.

    Unless `keep_paths`, one cut leaves only the edges that the assignment has outside its cycles.
    """
    graph = lazy.path.graph
    pairs = np.array(graph.pairs)
    chosen = np.array([assignment[edge.output] in edge.values for edge in lazy.edges])
    links = coo_array((np.ones(chosen.sum()), tuple(pairs[chosen].T)), (graph.vertices, graph.vertices))
    pieces, piece_of = connected_components(links, directed=False)
    sizes = np.bincount(piece_of)
    ends = piece_of[pairs]
    cycles = np.flatnonzero(np.bincount(ends[chosen, 0], minlength=pieces) >= sizes)

    def at_most(most: int, among: np.ndarray) -> Node:
        return nodes.count([(1, lazy.edges[edge]) for edge in np.flatnonzero(among)], most=most)

    if len(cycles) and not keep_paths:
        return [at_most(0, ~chosen | np.isin(ends[:, 0], cycles))]
    return [at_most(int(sizes[cycle]) - 1, (ends == cycle).all(1)) for cycle in cycles]
