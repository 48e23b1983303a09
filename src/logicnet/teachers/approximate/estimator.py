"""log Z, its derivatives and samples for one vector of weights, with as much effort as the tolerance needs."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from logicnet.teachers.approximate.lattice import GUIDES, MOST_MOVES, Lattice, sweep
from logicnet.teachers.approximate.lattice_passes import draw_paths, pass_back, pass_changes_back
from logicnet.teachers.approximate.lookahead import outlooks
from logicnet.teachers.approximate.plan import InferencePlan
from logicnet.teachers.approximate.pooling import Estimate, pool
from logicnet.teachers.approximate.sum_product import descend, evaluate, pass_changes_down, pass_changes_up, pass_down
from logicnet.teachers.approximate.sweep_layout import SweepLayout

# Work is counted in steps of about a nanosecond and not by the clock, so every machine gives the same answer.
WORK_LIMIT = 50_000_000_000
MOST_NODES = 6_000_000  # in one lattice, which bounds the memory
MOST_FLOWS = 20_000_000  # of all the runs, likewise
RUNS, MOST_RUNS = 16, 512
# A wider lattice falls out of the processor's cache, so past the last of these, more runs are the better buy.
LEAST_WIDTH, FIRST_WIDTH, MOST_WIDTH = 8, 64, 8192
EXACT_WIDTH = 4096  # an exact sweep is always tried up to this width
MOST_GROWTH = 12.0  # of the effort, from one round to the next
HOPELESS = 2.0  # give up early if the tolerance seems to need this many times the work that is left
# The shares of the three guides of `outlooks`, and of one that looks no further than the weight so far.
TRUST = np.array([0.4, 0.3, 0.2, 0.1])


@dataclass(frozen=True)
class _LatticeRun:
    """One sweep: what it takes to repeat it, and what it gave. With no seed it is exact."""

    core: int
    width: int
    seed: int | None
    result: Estimate
    steps: int


class Estimator:
    """Runs a plan on one vector of log weights.

    Args:
        plan: The plan.
        weights: [leaves], with no NaN.
        direction: [leaves]. If given, estimates also hold the derivative of the flows along it.
        seed: Of the random choices. By default it is a hash of the weights, so that a row's answer does not depend
            on its batch, and the errors of one training step are not those of the next.
    """

    def __init__(
        self, plan: InferencePlan, weights: np.ndarray, direction: np.ndarray | None = None, seed: int | None = None
    ) -> None:
        self.plan = plan
        self.weights = weights
        self.direction = direction
        self.steps = 0
        self._seed = seed
        self._values = evaluate(plan.circuit, weights, False)
        self._changes = None if direction is None else pass_changes_up(plan.circuit, self._values, direction)
        self._log_roots = plan.log_roots(self._values)
        self._gains: dict[int, np.ndarray] = {}
        self._outlooks: dict[int, np.ndarray] = {}
        self._runs: list[_LatticeRun] = []  # those of the last estimate

    def estimate(self, tolerance: float, is_possible: Callable[[], bool]) -> Estimate:
        """Raise the effort until the error is within `tolerance`, or the work limit is reached.

        `is_possible` is asked whether any assignment is valid, if the first runs find none.
        """
        if self.plan.exact or self._log_roots == -np.inf:
            return self._result(self._log_roots)
        # With most outputs known, few paths are left, and propagation would be most of the cost.
        if found := self._exactly(LEAST_WIDTH):
            return found
        self._guide()
        sizes = self.plan.cores[0].graph.site_size
        widest = max(min(MOST_NODES // len(sizes), MOST_MOVES // (2 * int(sizes.max()))), 1)
        exact_width = min(EXACT_WIDTH, widest)
        if found := self._exactly(exact_width):
            return found
        random = np.random.default_rng(zlib.crc32(self.weights.tobytes()) if self._seed is None else self._seed)
        found = self._sample(int(np.clip(widest // RUNS, LEAST_WIDTH, FIRST_WIDTH)), RUNS, random)
        if np.isnan(found.log_z) and not is_possible():
            return self._result(-np.inf)
        while not found.meets(tolerance):
            width, count = self._next_round(found, tolerance, min(widest, MOST_WIDTH))
            # The round costs about as much as an exact sweep that is as wide as all its runs together.
            worth_trying = min(width * count, widest) if count else widest
            if exact_width < worth_trying:
                exact_width = min(2 * worth_trying, widest)
                if exact := self._exactly(exact_width):
                    return exact
            if not count:
                break
            found = self._sample(width, count, random)
        return found

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """The weights that each of `count` samples uses, Boolean [count, leaves]. Call it after a finite estimate."""
        roots = np.tile(self.plan.roots, (count, 1))
        if not self.plan.exact:
            chosen = random.choice(len(self._runs), count, p=softmax([run.result.log_z for run in self._runs]))
            slots = np.empty((count, len(self.plan.cores[0].visits)), np.int64)
            for number in np.unique(chosen):
                run = self._runs[number]
                core = self.plan.cores[run.core]
                lattice = self._sweep(run.core, run.width, run.seed)[2]
                reach = pass_back(core, lattice, np.zeros(len(self._values)))
                slots[chosen == number] = draw_paths(core, lattice, reach, (chosen == number).sum(), new_seed(random))
            roots = np.hstack([roots, slots])
        return descend(self.plan.circuit, self._values, roots, False, new_seed(random))

    def _next_round(self, found: Estimate, tolerance: float, widest: int) -> tuple[int, int]:
        """The width and the number of the next runs. There are none if the work limit leaves no room."""
        width, runs = self._runs[0].width, len(self._runs)
        if tolerance == 0:  # only an exact sweep can meet it
            return width, 0
        needed = MOST_GROWTH
        if not np.isnan(found.log_z):
            # The error falls with the root of the effort. Aim a little under the tolerance.
            needed = 1.2 * min(found.error / tolerance, 1e6) ** 2
        growth = min(needed, MOST_GROWTH)
        affordable = (WORK_LIMIT - self.steps) / sum(run.steps for run in self._runs)
        wider = min(int(width * min(growth, affordable) * runs / RUNS), widest)
        if wider * RUNS >= 2.5 * width * runs:  # enough to be worth starting again
            return wider, RUNS
        room = min(MOST_RUNS, MOST_FLOWS // len(self.weights)) - runs
        more = min(int(runs * min(max(growth - 1, 0.25), affordable)), room)
        if needed > HOPELESS * (1 + affordable):
            more = 0
        return width, max(more - more % 2, 0)  # as many in each reading order

    def _guide(self) -> None:
        """Work out the guides, and forbid the moves that propagation shows to lead nowhere."""
        for number, core in enumerate(self.plan.cores):
            outlook = np.pad(outlooks(core, self._values), ((0, 1), (0, 1)))
            dead = (outlook == -np.inf).any(1)
            outlook[dead] = 0
            self._move_gains(number)[dead[core.move_state]] = -np.inf
            self._outlooks[number] = outlook

    def _move_gains(self, core: int) -> np.ndarray:
        if core not in self._gains:
            slots = self.plan.cores[core].move_slot
            self._gains[core] = np.where(slots < 0, -np.inf, self._values[slots])
        return self._gains[core]

    def _exactly(self, width: int) -> Estimate | None:
        """The exact answer, if no more than `width` nodes are ever needed."""
        run = self._run(0, width, None)
        if np.isnan(run.result.log_z):
            return None
        self._runs = [run]
        return run.result

    def _sample(self, width: int, count: int, random: np.random.Generator) -> Estimate:
        """Make `count` runs, and pool them with the earlier ones of the same width."""
        self._runs = [run for run in self._runs if run.width == width]
        for _ in range(count):
            self._runs.append(self._run(len(self._runs) % len(self.plan.cores), width, new_seed(random)))
        return pool([run.result for run in self._runs], self.weights, self.direction)

    def _run(self, core: int, width: int, seed: int | None) -> _LatticeRun:
        log_z, steps, lattice = self._sweep(core, width, seed)
        steps += self.plan.size  # for the passes over the circuit
        self.steps += steps
        return _LatticeRun(
            core, width, seed, self._result(self._log_roots + log_z, (self.plan.cores[core], lattice)), steps
        )

    def _sweep(self, core: int, width: int, seed: int | None) -> tuple[float, int, Lattice]:
        layout, gains = self.plan.cores[core], self._move_gains(core)
        if seed is None:
            return sweep(layout, gains, np.zeros((layout.state_start[-1] + 1, GUIDES)), TRUST[:0], width, 0)
        return sweep(layout, gains, self._outlooks[core], TRUST, width, seed)

    def _result(self, log_z: float, swept: tuple[SweepLayout, Lattice] | None = None) -> Estimate:
        """The flows that go with `log_z`, from the roots and a lattice through the core."""
        circuit, leaves = self.plan.circuit, len(self.weights)
        if not np.isfinite(log_z):
            return Estimate(log_z, np.zeros(leaves), None if self._changes is None else np.zeros(leaves))
        flows = np.zeros(len(self._values))
        np.add.at(flows, self.plan.roots, 1.0)
        reach = None if swept is None else pass_back(*swept, flows)
        pass_down(circuit, self._values, flows)
        if self._changes is None:
            return Estimate(log_z, flows[:leaves].copy())
        flow_changes = np.zeros(len(flows))
        if swept is not None:
            pass_changes_back(*swept, reach, self._changes, flow_changes)
        pass_changes_down(circuit, self._values, flows, self._changes, flow_changes)
        return Estimate(log_z, flows[:leaves].copy(), flow_changes[:leaves].copy())


def best_assignment(plan: InferencePlan, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Under an exact plan, the highest log weight and the weights that it uses, Boolean [leaves]."""
    values = evaluate(plan.circuit, weights, True)
    log_weight = plan.log_roots(values)
    if log_weight == -np.inf:
        return log_weight, np.zeros(len(weights), bool)
    return log_weight, descend(plan.circuit, values, plan.roots[None], True, 0)[0]


def new_seed(random: np.random.Generator) -> int:
    """A seed for a kernel."""
    return int(random.integers(2**62))
