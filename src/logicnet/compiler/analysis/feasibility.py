"""Whether the hard roots of a network can all hold, and if not, which rules are at fault."""

from collections import defaultdict
from collections.abc import Collection
from fractions import Fraction
from itertools import pairwise
from math import ceil, lcm

import numpy as np

from logicnet.compiler.analysis.gates import Affine, GateNetwork
from logicnet.compiler.analysis.sat import ALWAYS, BUDGET, GaveUp, SatSolver, smallest_conflict

LAZY_ROUNDS = 100  # after which every root is given to the solver
FEW_ROOTS = 1_000  # that are given to it all at once
NODES_PER_UNIT = 100  # that are evaluated in one unit of the solver's work
TERM_COST = 10  # of encoding one term, in such units
MAX_DENOMINATOR = 1_000  # of the truth of a gate under nested means

Number = int | Fraction


class Feasibility:
    """Looks for an assignment that keeps some hard rules.

    The solver is given only the roots that an assignment was seen to break, and a variable that none of those reads
    keeps its preferred value. So a conflict in a large taxonomy costs little more than the path that it lies on.

    Args:
        allowed: Whether each value may be taken.
        inputs: The network's inputs.
        preferred: The assignment to start from, which takes only allowed values. By default, the first of each.
        budget: The solver's work for all questions together.
        any_size: Whether the budget grows by enough to write the rules down, however large they are.

    Attributes:
        assignment: The last one found.
    """

    def __init__(
        self,
        network: GateNetwork,
        allowed: np.ndarray,
        inputs: np.ndarray,
        preferred: np.ndarray | None = None,
        budget: int = BUDGET,
        any_size: bool = True,
    ) -> None:
        self._network = network
        self._allowed = allowed
        self._inputs = inputs
        self._steer = preferred is not None
        self._preferred = network.cheapest(~allowed) if preferred is None else preferred
        self.assignment = self._preferred
        terms = network.atoms.matrix.nnz + network.gates.matrix.nnz + network.roots.matrix.nnz + len(allowed)
        self._budget = budget
        if any_size:
            self._budget += 3 * TERM_COST * terms
        self._lazy_until = self._budget - TERM_COST * terms // 4
        self._encoding: _Encoding | None = None
        self._encoded = np.zeros(len(network.hard), bool)
        self._rounds = 0

    def rules(self) -> list[int]:
        """The hard rules of the parts that the preferred assignment breaks. Every conflict lies among them."""
        network = self._network
        broken = network.breaks(network.truths(self._preferred, self._inputs))
        if not broken.any():
            return []
        troubled = np.isin(network.root_component, network.root_component[broken])
        return np.unique(network.root_rule[troubled & network.hard]).tolist()

    def exclude(self, assignment: np.ndarray) -> None:
        """Rule out one assignment."""
        self._encoder().exclude(assignment)

    def conflict(self, rules: Collection[int] | None = None) -> list[int] | None:
        """Some of the `rules` (by default all) that cannot hold together, or None if they can. May raise `GaveUp`."""
        network = self._network
        if not self._allowed[network.value_starts + self._preferred].all():
            return []
        asked = network.hard
        if rules is not None:
            asked = asked & np.isin(network.root_rule, np.fromiter(rules, np.int64))
        while True:
            if self._encoding is not None:
                self._encoding.solver.spend((network.node_count + len(asked)) // NODES_PER_UNIT)
                core = self._encoding.core(np.unique(network.root_rule[asked & self._encoded]).tolist())
                if core is not None:
                    return core
                self.assignment = self._encoding.assignment()
            broken = asked & network.breaks(network.truths(self.assignment, self._inputs))
            if not broken.any():
                return None
            self._encode(broken)

    def smallest_conflict(self) -> list[int]:
        """The fewest rules that conflict, as far as the budget reaches, where the hard rules are known to conflict."""
        return smallest_conflict(self.rules(), self.conflict)

    def _encoder(self) -> "_Encoding":
        if self._encoding is None:
            solver = SatSolver(self._budget)
            self._encoding = _Encoding(self._network, solver, self._allowed, self._inputs, self._preferred, self._steer)
        return self._encoding

    def _encode(self, broken: np.ndarray) -> None:
        if self._encoded[broken].any():
            raise GaveUp  # the solver and the arithmetic disagree, over a fraction that is too fine
        hard = self._network.hard
        self._rounds += 1
        # Laziness stops paying once it has cost a fair share of what it could save.
        lazy = hard.sum() > FEW_ROOTS and self._rounds <= LAZY_ROUNDS
        roots = broken if lazy and self._encoder().solver.budget > self._lazy_until else hard
        for root in np.flatnonzero(roots & ~self._encoded).tolist():
            self._encoder().add_root(root)
        self._encoded |= roots


class _Encoding:
    """Roots as constraints of a SAT solver, each under a switch for its rule."""

    def __init__(
        self,
        network: GateNetwork,
        solver: SatSolver,
        allowed: np.ndarray,
        inputs: np.ndarray,
        preferred: np.ndarray,
        steer: bool,
    ) -> None:
        self.solver = solver
        self._network = network
        self._allowed = allowed
        self._inputs = inputs
        self._preferred = preferred
        self._steer = steer
        self._switches: dict[int, int] = {}
        self._values: dict[int, list[int]] = {}
        self._gates: dict[int, list[int]] = {}
        self._wishes: list[int] = []

    def add_root(self, root: int) -> None:
        rule = int(self._network.root_rule[root])
        if rule not in self._switches:
            self._switches[rule] = self.solver.variable()
        scale, constant, weights, literals = self._whole_sum(self._network.roots, root)
        self.solver.add_clause(-self._switches[rule], self.solver.at_least(scale - constant, weights, literals))

    def exclude(self, assignment: np.ndarray) -> None:
        taken = [self._value_literals(variable)[value] for variable, value in enumerate(assignment.tolist())]
        self.solver.add_clause(*(-literal for literal in taken))

    def core(self, rules: list[int]) -> list[int] | None:
        self.solver.prefer(self._wishes)
        self._wishes.clear()
        rule_of = {self._switches[rule]: rule for rule in rules}
        core = self.solver.core(list(rule_of))
        return None if core is None else [rule_of[switch] for switch in core]

    def assignment(self) -> np.ndarray:
        true = self.solver.true_variables()
        assignment = self._preferred.copy()
        for variable, literals in self._values.items():
            holding = (value for value, literal in enumerate(literals) if (abs(literal) in true) == (literal > 0))
            assignment[variable] = next(holding)
        return assignment

    def _value_literals(self, variable: int) -> list[int]:
        if variable in self._values:
            return self._values[variable]
        start = self._network.value_starts[variable]
        allowed = self._allowed[start : start + self._network.sizes[variable]]
        open_values = np.flatnonzero(allowed).tolist()
        if len(open_values) == 1:
            choices = [ALWAYS]
        elif len(open_values) == 2:
            second = self.solver.variable()
            choices = [-second, second]
        else:
            choices = [self.solver.variable() for _ in open_values]
            self.solver.add_exactly_one(choices)
        literals = [-ALWAYS] * len(allowed)
        for value, choice in zip(open_values, choices, strict=True):
            literals[value] = choice
        if self._steer and len(open_values) > 1:
            self._wishes.append(literals[self._preferred[variable]])
        self._values[variable] = literals
        return literals

    def _gate_literals(self, gate: int) -> list[int]:
        """Literals whose mean is the gate's truth. A crisp gate has one."""
        if gate not in self._gates:
            scale, constant, weights, literals = self._whole_sum(self._network.gates, gate)
            if scale > MAX_DENOMINATOR:
                raise GaveUp
            self._gates[gate] = [self.solver.at_least(k - constant, weights, literals) for k in range(1, scale + 1)]
        return self._gates[gate]

    def _whole_sum(self, sums: Affine, row: int) -> tuple[int, int, list[int], list[int]]:
        """A scale, and one sum times that scale, as a constant and whole positive weights of literals."""
        network = self._network
        constant = _exact(sums.bias[row])
        terms: dict[int, Number] = defaultdict(int)
        value_weights: dict[int, dict[int, Number]] = defaultdict(lambda: defaultdict(int))
        for node, weight in self._terms(sums, row):
            if node >= network.first_gate:
                literals = self._gate_literals(node - network.first_gate)
                for literal in literals:
                    terms[literal] += weight if len(literals) == 1 else Fraction(weight, len(literals))
            elif node >= network.first_input:
                constant += weight * _exact(self._inputs[node - network.first_input])
            else:
                constant += weight * _exact(network.atoms.bias[node])
                for value, sign in self._terms(network.atoms, node):
                    variable = int(network.value_variable[value])
                    value_weights[variable][value - int(network.value_starts[variable])] += weight * sign
        for variable, by_value in value_weights.items():
            constant += self._add_steps(terms, self._value_literals(variable), by_value)
        constant += terms.pop(ALWAYS, 0)
        terms.pop(-ALWAYS, None)
        scale = lcm(constant.denominator, *(weight.denominator for weight in terms.values()))
        return scale, ceil(constant * scale), [int(weight * scale) for weight in terms.values()], list(terms)

    def _add_steps(self, terms: dict[int, Number], literals: list[int], by_value: dict[int, Number]) -> Number:
        """Add what one variable contributes to a sum, as a literal for each step up from the least, which is returned.

        The solver then sees that digits add up to 9 each at most. With a weight for each value it would have to search.
        """
        by_weight: dict[Number, list[int]] = defaultdict(list)
        for value, weight in by_value.items():
            by_weight[weight].append(literals[value])
        if len(by_value) < len(literals):
            by_weight.setdefault(0, [])
        steps = list(pairwise(sorted(by_weight)))
        # The values that the sum does not mention weigh zero and may be many, so each step is named from its far side.
        below = -ALWAYS
        for lower, upper in steps:
            if lower < 0:
                below = self.solver.any_of([below, *by_weight[lower]])
                terms[-below] += upper - lower
        above = -ALWAYS
        for lower, upper in reversed(steps):
            if lower >= 0:
                above = self.solver.any_of([above, *by_weight[upper]])
                terms[above] += upper - lower
        return min(by_weight)

    def _terms(self, sums: Affine, row: int) -> list[tuple[int, Number]]:
        matrix = sums.matrix
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        columns = matrix.indices[entries].tolist()
        self.solver.spend(TERM_COST * len(columns))
        return list(zip(columns, map(_exact, matrix.data[entries].tolist()), strict=True))


def _exact(value: float) -> Number:
    """A weight or a bias as the fraction that it was rounded from."""
    if value == int(value):
        return int(value)
    return Fraction(value).limit_denominator(MAX_DENOMINATOR**2)
