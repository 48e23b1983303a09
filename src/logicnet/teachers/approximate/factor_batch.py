"""Some rows of a batch as groups, each with a plan and its places in the batch's vector of weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import is_transforming, to_list
from logicnet.backends.cpu.threads import in_threads
from logicnet.compiler.formulas import TooLarge
from logicnet.errors import Intractable, RuleError, Unsatisfiable
from logicnet.teachers.approximate.approximation import Remainder
from logicnet.teachers.approximate.estimator import Estimator, best_assignment, new_seed
from logicnet.teachers.approximate.factor_graph import segments, starts
from logicnet.teachers.approximate.plan import InferencePlan
from logicnet.teachers.approximate.pooling import Estimate
from logicnet.teachers.link_groups import LinkGroup, link_groups
from logicnet.tensors.batch import Batch
from logicnet.tensors.inputs import unpacked
from logicnet.tensors.layout_index import on_device

# Under this size a plan's time goes to Python, which threads cannot share.
THREADED_SIZE = 20_000


@dataclass(frozen=True)
class Estimates:
    """The estimates for some copies of a batch. A group with a NaN weight has NaN in all of them.

    Attributes:
        log_z, errors: [copies, groups].
        flows, flow_changes: [copies, weights].
    """

    log_z: np.ndarray
    errors: np.ndarray
    flows: np.ndarray
    flow_changes: np.ndarray


class FactorBatch:
    """The remainder of some `rows` of a batch. Raises `Intractable` if a group is too large to lay out.

    Attributes:
        groups, plans, places: For each group, its rows, its plan, and the places of its weights in the vector.
        owner: The group of each weight in the vector, or `len(groups)` for one that none reads.
    """

    def __init__(
        self, remainder: Remainder, batch: Batch, rows: np.ndarray, links: Sequence[Tensor], tolerance: float
    ) -> None:
        self.remainder = remainder
        self.template = remainder.template
        self.batch = batch
        self.links = links
        self.tolerance = tolerance
        self.groups = link_groups(index_array(batch.kept()), list(map(index_array, links)), rows)
        try:
            self.plans = [self.template.plan(group) for group in self.groups]
        except TooLarge:
            raise remainder.too_large() from None
        self._row_size = (batch.length + batch.layout.sequence) * self.template.block
        pair_counts = np.array([len(ends) for ends in links], np.int64)
        self._link_start = 1 + batch.rows * self._row_size + starts(pair_counts * self.template.pair_sizes)
        self.places = [self._places(group) for group in self.groups]
        self.owner = np.full(self._link_start[-1], len(self.groups))
        for number, places in enumerate(self.places):
            self.owner[places[1:]] = number
        self._group_of, _ = segments(np.array([len(group.rows) for group in self.groups]))
        self._rows = np.concatenate([group.rows for group in self.groups])
        # A teacher's queries share one estimate.
        self._known: dict[tuple[int, bytes], Estimate] = {}

    @property
    def inexact_rows(self) -> np.ndarray:
        """The rows of the groups whose plans are not exact."""
        return self._rows[~np.array([plan.exact for plan in self.plans])[self._group_of]]

    def _places(self, group: LinkGroup) -> np.ndarray:
        used = (group.lengths + self.batch.layout.sequence) * self.template.block
        row, within = segments(used)
        pieces = [np.zeros(1, np.int64), 1 + group.rows[row] * self._row_size + within]
        for start, size, numbers in zip(self._link_start, self.template.pair_sizes, group.pair_numbers, strict=False):
            pieces.append((start + size * numbers[:, None] + np.arange(size)).ravel())
        return np.concatenate(pieces)

    # Between the vector and the batch's own shapes.

    def weights(self, literals: Tensor) -> Tensor:
        """[copies, weights], from `pytorch.literal_weights`."""
        return self.template.weights(self.batch, literals, self.links)

    def literals(self, vectors: Tensor, fill: float = 0) -> Tensor:
        """The entries of vectors [copies, weights] that stand for literals, [copies, rows, length, literals]."""
        batch = self.batch
        blocks = vectors[:, 1 : self._link_start[0]].reshape(len(vectors), batch.rows, -1, self.template.block)
        packed = blocks[:, :, : batch.length, : self.template.literals]
        return packed if batch.mask is None else unpacked(packed, *batch.packing(), fill)

    def by_row(self, by_group: Tensor, shared: bool = True) -> Tensor:
        """[copies, groups] to [copies, rows], with zero in other rows. If `shared`, a group's rows split its value."""
        values = by_group[:, on_device(self._group_of, by_group)]
        if shared:
            values = values / on_device(np.bincount(self._group_of)[self._group_of], by_group)
        return values.new_zeros(len(values), self.batch.rows).index_copy(1, on_device(self._rows, values), values)

    def by_group(self, by_weight: Tensor) -> Tensor:
        """The sums of [copies, weights] over each group."""
        totals = by_weight.new_zeros(len(by_weight), len(self.groups) + 1)
        return totals.index_add(1, on_device(self.owner, by_weight), by_weight)[:, :-1]

    # Queries, on weights [copies, weights].

    def estimates(self, weights: np.ndarray, direction: np.ndarray | None = None, strict: bool = True) -> Estimates:
        """Estimate every group of every copy.

        Raises:
            Intractable: If `strict`, and some group does not meet the tolerance.
        """
        log_z, errors = np.full((2, len(weights), len(self.groups)), np.nan)
        flows = np.zeros_like(weights)
        flow_changes = np.zeros_like(weights if direction is not None else weights[:, :0])

        def estimate(copy: int, number: int) -> None:
            places = self.places[number]
            along = None if direction is None else direction[copy, places]
            found = self._estimate(weights[copy], number, along, remember=len(weights) == 1 and along is None)
            if strict:
                self._require_accurate(found, number, derivative=along is not None)
            log_z[copy, number] = found.log_z
            errors[copy, number] = found.error
            flows[copy, places[1:]] = found.flows[1:]
            if found.flow_changes is not None:
                flow_changes[copy, places[1:]] = found.flow_changes[1:]

        self._for_each(estimate, len(weights))
        return Estimates(log_z, errors, flows, flow_changes)

    def samples(self, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The weights that each sample of one copy uses, Boolean [count, weights], and each group's log Z."""
        used = np.zeros((count, len(self.owner)), bool)
        log_z = np.full(len(self.groups), np.nan)
        seeds = torch.randint(2**62, (len(self.groups),), device=self.batch.device).tolist()

        def draw(_: int, number: int) -> None:
            own = weights[0, self.places[number]]
            if np.isnan(own).any():
                return
            # A new lattice for each call, or repeated calls would all draw from the same few assignments.
            random = np.random.default_rng(seeds[number])
            estimator = Estimator(self.plans[number], own, seed=new_seed(random))
            found = estimator.estimate(self.tolerance, partial(self._is_possible, weights[0], number))
            self._require_accurate(found, number)
            log_z[number] = found.log_z
            if found.log_z > -np.inf:
                used[:, self.places[number]] = estimator.draw(count, random)

        self._for_each(draw, 1)
        return used, log_z

    def best(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `samples`, for the one best assignment of each group whose plan is exact. The others get zeros."""
        used = np.zeros((1, len(self.owner)), bool)
        log_weights = np.zeros(len(self.groups))
        for number, (plan, places) in enumerate(zip(self.plans, self.places, strict=True)):
            if np.isnan(weights[0, places]).any():
                log_weights[number] = np.nan
            elif plan.exact:
                log_weights[number], used[0, places] = best_assignment(plan, weights[0, places])
        return used, log_weights

    def _estimate(self, weights: np.ndarray, number: int, direction: np.ndarray | None, remember: bool) -> Estimate:
        plan, own = self.plans[number], weights[self.places[number]]
        if np.isnan(own).any() or (direction is not None and np.isnan(direction).any()):
            return Estimate(np.nan, own * np.nan, None if direction is None else own * np.nan, np.nan)
        key = number, own.tobytes()
        if remember and key in self._known:
            return self._known[key]
        found = Estimator(plan, own, direction).estimate(self.tolerance, partial(self._is_possible, weights, number))
        if remember:
            self._known[key] = found
        return found

    def _is_possible(self, weights: np.ndarray, number: int) -> bool:
        """False if the solver proves that a group has no valid output."""
        literals = self.literals(torch.from_numpy(weights)[None].to(self.batch.device, self.batch.wide))[0]
        try:
            self.remainder.solver.require_possible(self.batch, literals, self.groups[number].rows)
        except Unsatisfiable:
            return False
        except Intractable:
            pass  # the lattice may yet find one
        return True

    def _require_accurate(self, found: Estimate, number: int, derivative: bool = False) -> None:
        if found.meets(self.tolerance):
            return
        row = self.batch.row(int(self.groups[number].rows[0]))
        opening = f"The teacher has to approximate {self.remainder.subject}, and for "
        if np.isnan(found.log_z):
            raise self.remainder.refusal(opening, row, " it found no valid output within its limit of work.")
        what = "the error of a second derivative" if derivative else "its error"
        shortfall = (
            f" {what} is still {found.error:.2g} at the limit of work, where the tolerance is {self.tolerance:g}."
        )
        raise self.remainder.refusal(opening, row, shortfall, tolerance_helps=True)

    def _for_each(self, work: Callable[[int, int], None], copies: int) -> None:
        """Call `work(copy, group)` for all of them, in threads where that pays. The first error ends it."""
        failures: list[RuleError] = []

        def some(start: int, stop: int) -> None:
            for item in range(start, stop):
                if failures:
                    return
                try:
                    work(*divmod(item, len(self.groups)))
                except RuleError as error:
                    failures.append(error)

        effort = sum(plan.size * (1 if plan.exact else 1_000) for plan in self.plans if _is_heavy(plan))
        in_threads(some, (), copies * len(self.groups), copies * effort, 1)
        if failures:
            raise failures[0]


def index_array(indices: Tensor) -> np.ndarray:
    """Whole numbers or a mask as an array. Under `torch.func` even these are wrappers with no memory of their own."""
    if is_transforming():
        return np.array(to_list(indices), np.int64).reshape(indices.shape)
    return indices.cpu().numpy()


def _is_heavy(plan: InferencePlan) -> bool:
    return not plan.exact or plan.size >= THREADED_SIZE
