"""A network's hard constraints as clauses: a valid assignment when the search finds none, and why none exists."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import numpy as np
from pysat.examples.hitman import Hitman
from pysat.solvers import Solver

from logicnet.teachers.approximate.network import Network

CONFLICTS = 200_000  # that one solver may meet, over all its questions, before it gives up
HITTING_ROUNDS, WISH_ROUNDS = 300, 2_000


class GaveUp(Exception):
    """The solver could neither find an assignment nor rule one out within its budget."""


class Clauses:
    """Variable `1 + value_start[site] + value` says that a site has that value. Each factor has a switch."""

    def __init__(self, net: Network, weights: np.ndarray, switch_of: Sequence[int] = ()) -> None:
        self.net, self.solver = net, Solver("minisat22")
        self.first_state = 1 + int(net.value_start[-1])
        self.first_switch = self.first_state + int(net.state_start[-1])
        self._spare = self.first_switch + max(switch_of, default=0) + 1
        possible = (weights > -np.inf).tolist()
        for site, offset in enumerate(net.site_offset.tolist()):
            values = list(range(1 + net.value_start[site], 1 + net.value_start[site + 1]))
            self._exactly_one(values, [])
            for value, variable in enumerate(values):
                if offset >= 0 and not possible[offset + value]:
                    self.solver.add_clause([-variable])
        edges, table_start = net.edges.tolist(), net.table_start.tolist()
        for layer, (table, factor) in enumerate(zip(net.layer_table.tolist(), net.layer_factor.tolist(), strict=True)):
            offset = int(net.layer_offset[layer])
            live = [edge for edge in edges[table_start[table] : table_start[table + 1]] if possible[offset + edge[3]]]
            self._layer(layer, live, [-(self.first_switch + switch_of[factor])] if len(switch_of) else [])

    def _exactly_one(self, variables: list[int], unless: list[int]) -> None:
        """At most one by a ladder: each spare variable says that one of the variables so far is true."""
        add = self.solver.add_clause
        add(variables + unless)
        seen = variables[0]
        for variable in variables[1:]:
            add([-seen, -variable])
            self._spare += 1
            add([-seen, self._spare])
            add([-variable, self._spare])
            seen = self._spare

    def _layer(self, layer: int, edges: list[list[int]], unless: list[int]) -> None:
        net, add = self.net, self.solver.add_clause
        here, there = (self.first_state + int(start) for start in net.state_start[layer : layer + 2])
        first, end = (1 + int(start) for start in net.value_start[net.layer_site[layer] :][:2])
        last = layer + 1 == net.factor_start[net.layer_factor[layer] + 1]
        self._exactly_one(list(range(here, there)), unless)
        moves = {(here + source, first + value): there + target for source, value, target, _ in edges}
        sources, values = defaultdict(set), defaultdict(set)
        for state in range(here, there):
            for value in range(first, end):
                if (state, value) not in moves:
                    add([-state, -value])
                elif not last:
                    add([-state, -value, moves[state, value]])
                    sources[moves[state, value]].add(state)
                    values[moves[state, value]].add(value)
        # Implied, but they let a choice late in the automaton reach back to earlier layers.
        for target in sources:
            add([-target, *sources[target]])
            add([-target, *values[target]])

    def core(self, assumptions: Sequence[int]) -> list[int] | None:
        """Some of the assumptions that cannot hold together, or None if all can."""
        self.solver.conf_budget(max(CONFLICTS - self.solver.accum_stats()["conflicts"], 1))
        verdict = self.solver.solve_limited(assumptions)
        if verdict is None:
            raise GaveUp
        return None if verdict else self.solver.get_core() or []

    def assignment(self, wishes: Sequence[tuple[int, int]]) -> np.ndarray | None:
        """A valid assignment with many of the (site, value) wishes, which come dearest first. None if none exists."""
        wanted = {1 + int(self.net.value_start[site]) + value: rank for rank, (site, value) in enumerate(wishes)}
        self.solver.set_phases(list(wanted))
        if self.core([]) is not None:
            return None
        model = self.solver.get_model()
        with suppress(GaveUp):
            for _ in range(WISH_ROUNDS):
                if not (core := self.core(list(wanted))):
                    model = self.solver.get_model()
                    break
                del wanted[max(core, key=wanted.__getitem__)]
        return np.flatnonzero(np.array(model[: self.first_state - 1]) > 0) - self.net.value_start[:-1]

    def conflict(self, switches: Collection[int]) -> list[int] | None:
        """As `core`, in switch numbers."""
        core = self.core([self.first_switch + switch for switch in switches])
        return core and [variable - self.first_switch for variable in core]


def smallest_conflict(rules: Collection[int], conflict: Callable[[Collection[int]], list[int] | None]) -> list[int]:
    """The fewest rules that conflict. `conflict` gives a conflicting part of a set of rules, or None.

    First a set is pared until no rule can go. Then, since every conflict meets every set of rules whose removal
    mends things, the smallest set that meets all such sets found so far is tried. That proves or improves the
    answer, within a bounded number of rounds.
    """
    best = sorted(rules)
    try:
        best = sorted(conflict(best) or best)
        for rule in best[:1000]:
            if rule in best and (smaller := conflict([other for other in best if other != rule])):
                best = sorted(smaller)
        with Hitman(solver="m22", htype="sorted") as hitman:
            candidate: list[int] = []
            for _ in range(HITTING_ROUNDS):
                removed: set[int] = set()
                while core := conflict([rule for rule in rules if rule not in removed]):
                    if set(core) <= set(candidate):
                        return sorted(core)
                    removed.add(min(set(core) - set(candidate)))
                if not removed:
                    break
                hitman.hit(removed)
                if len(candidate := hitman.get()) >= len(best):
                    break
    except GaveUp:
        pass
    return best
