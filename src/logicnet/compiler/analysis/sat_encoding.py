"""Ground formulas as the literals of a SAT solver, for questions that hold for all givens and all lengths.

What is not spelled out here, such as a count over a whole sequence, is a free variable. So what the solver rules out
is impossible for every row and every length, though it may allow something that is impossible too. Questions about one
row, whose givens and length are known, go to `feasibility` instead.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, floor
from typing import NamedTuple, assert_never

from logicnet.compiler.analysis.linear_limits import LinearLimits
from logicnet.compiler.analysis.sat import ALWAYS, MAX_TOTAL_WEIGHT, SatSolver
from logicnet.language import ir
from logicnet.language.ir import FRACTION, HERE, STEP, Grounding, Node, Place
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.spelling import has_cycle, path_degrees, spelled_size, table_by_cases

MAX_SPELLED = 20_000  # operands of a table or a path. A larger one is a free variable.


class _Viewpoint(NamedTuple):
    """Where a formula is read: `shift` positions after the one asked about, or at a pair of a `link`."""

    shift: int
    link: str | None


class FormulaEncoder:
    """Writes formulas into a solver. Givens that are used as truths are taken to be yes or no."""

    def __init__(self, layout: Layout, solver: SatSolver) -> None:
        self.solver = solver
        self._layout = layout
        self._nodes = NodeStore()
        self._limits = LinearLimits(solver)
        self._truths: dict[tuple[Node, _Viewpoint], int] = {}
        self._ladders: dict[tuple[int, Place | None, str | None], list[int]] = {}
        # Whether a position lies inside the sequence, and whether a link has a pair.
        self._exists: dict[Place | str | None, int] = defaultdict(solver.variable, {None: ALWAYS, HERE: ALWAYS})

    def clause(self, grounding: Grounding, shift: int = 0) -> list[int]:
        """Literals, one of which is true just if the grounding holds `shift` positions after the one asked about."""
        literals = []
        if grounding.every_step:
            literals.append(-self._exists[Place("step", shift)])
        if grounding.link:
            literals.append(-self._exists[grounding.link])
        node = grounding.node
        viewpoint = _Viewpoint(shift, grounding.link)
        crisp = not node.uses & FRACTION
        if isinstance(node, ir.Mean):
            literals.append(self.solver.all_of(self._operands(node, viewpoint)))
        elif crisp and isinstance(node, ir.Or):
            literals += self._operands(node, viewpoint)
        elif crisp and isinstance(node, ir.Implies):
            literals += [-self._truth(node.left, viewpoint), self._truth(node.right, viewpoint)]
        else:
            literals.append(self._truth(node, viewpoint))
        return literals

    def core(self, assumptions: Sequence[int]) -> list[int] | None:
        """As `SatSolver.core`, where the comparisons of numbers must be able to hold together too."""
        while (core := self.solver.core(assumptions)) is None:
            clash = self._limits.clash()
            if not clash:
                return None
            self.solver.add_clause(*(-literal for literal in clash))
        return core

    def _truth(self, node: Node, viewpoint: _Viewpoint) -> int:
        key = (node, viewpoint if node.uses & STEP else viewpoint._replace(shift=0))
        if key not in self._truths:
            self._truths[key] = self._build(node, viewpoint)
        return self._truths[key]

    def _operands(self, node: Node, viewpoint: _Viewpoint) -> list[int]:
        return [self._truth(arg, viewpoint) for arg in node.args]

    def _build(self, node: Node, viewpoint: _Viewpoint) -> int:
        solver = self.solver
        if isinstance(node, ir.Number) or node.uses & FRACTION:
            return solver.variable()
        match node:
            case ir.Const():
                return ALWAYS if node.value == 1 else -ALWAYS
            case ir.Atom():
                return self._atom(node, viewpoint)
            case ir.Compare():
                # In a sequence a number may be off the end, and then no comparison of it holds.
                linear = None if self._layout.sequence else self._limits.literal(node)
                return linear or solver.variable()
            case ir.Not():
                return -self._truth(node.operand, viewpoint)
            case ir.And():
                return solver.all_of(self._operands(node, viewpoint))
            case ir.Or():
                return solver.any_of(self._operands(node, viewpoint))
            case ir.Implies():
                left, right = self._operands(node, viewpoint)
                return solver.any_of([-left, right])
            case ir.Iff():
                left, right = self._operands(node, viewpoint)
                return solver.any_of([solver.all_of([left, right]), solver.all_of([-left, -right])])
            case ir.Count():
                return self._count(node, viewpoint)
            case ir.InTable() if spelled_size(node) <= MAX_SPELLED:
                return self._truth(table_by_cases(self._nodes, node), viewpoint)
            case ir.Path() if spelled_size(node) <= MAX_SPELLED:
                edges = [self._truth(edge, viewpoint) for edge in node.edges]
                cycle = has_cycle(node.graph, edges, solver.all_of, solver.any_of) or -ALWAYS
                return solver.all_of([self._truth(path_degrees(self._nodes, node), viewpoint), -cycle])
            case ir.InTable() | ir.Path() | ir.Matches():
                return solver.variable()
            case ir.GivenTruth() | ir.GivenCount() | ir.Near() | ir.Shifted():
                return solver.variable()
            case ir.Always() | ir.Sometime() | ir.Average() | ir.Mean():
                return solver.variable()
            case _:
                assert_never(node)

    def _count(self, node: ir.Count, viewpoint: _Viewpoint) -> int:
        weights = [int(weight) for weight in node.weights]
        total = sum(weights)
        if total > MAX_TOTAL_WEIGHT or any(isinstance(arg, ir.Total) for arg in node.args):
            return self.solver.variable()
        operands = self._operands(node, viewpoint)
        enough = self.solver.at_least(ceil(max(node.least, 0)), weights, operands)
        too_many = self.solver.at_least(floor(min(node.most, total)) + 1, weights, operands)
        return self.solver.all_of([enough, -too_many])

    def _atom(self, atom: ir.Atom, viewpoint: _Viewpoint) -> int:
        solver = self.solver
        place = atom.place
        if place is not None and place.kind == "step":
            place = Place("step", place.offset + viewpoint.shift)
        link = viewpoint.link if place is not None and place.kind == "end" else None
        key = (atom.output, place, link)
        if key not in self._ladders:
            self._ladders[key] = self._ladder(self._layout.outputs[atom.output].size)
        below = self._ladders[key]
        within = solver.any_of([solver.all_of([-below[start], below[stop]]) for start, stop in atom.values.ranges])
        return solver.all_of([self._exists[link or place], within])

    def _ladder(self, size: int) -> list[int]:
        """For each k from 0 to `size`, the literal that says that a value is below k. A range takes two of them."""
        below = [-ALWAYS, *(self.solver.variable() for _ in range(size - 1)), ALWAYS]
        for k in range(1, size - 1):
            self.solver.add_clause(-below[k], below[k + 1])
        return below
