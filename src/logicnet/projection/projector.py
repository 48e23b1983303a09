"""The nearest numbers and probabilities that obey the hard rules: from a caller's tensors to the solver and back."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.compiler.analysis.sat import smallest_conflict, unsatisfiable
from logicnet.errors import Message, Row, RuleError, listing
from logicnet.evaluation.comparisons import TOLERANCE, Tolerance
from logicnet.language.ast import Rule
from logicnet.language.ir import GIVEN, Grounding
from logicnet.losses.penalties.ir import LABELS, NUMBERS
from logicnet.losses.penalties.operators import Setting
from logicnet.projection import rows
from logicnet.projection.autograd import nearest_points
from logicnet.projection.constraints import CONSTRAINTS, DOUBTFUL, EMPTY, MAX_PRECISE_VARIABLES, SolverTolerances
from logicnet.projection.linear import Linear, NotLinear
from logicnet.projection.rows import UnsolvedRow
from logicnet.projection.system import LIMITS, NO_RULE, SLOPES, LinearSystem, RuleRegion
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import BatchShape, Logits, TensorLike, as_tensor, read_logits, shaped_like

SLACK = TOLERANCE / 2  # the other half of what `check` allows is left for rounding the answer


@dataclass(frozen=True)
class _ProjectionCall:
    """The checked arguments of one call. `values` is [rows, length, width], with zero at masked positions."""

    batch: BatchShape
    values: Tensor
    givens: Givens
    given: Given
    units: Tensor | None
    numbers_only: bool
    tolerances: SolverTolerances

    @cached_property
    def facts(self) -> Facts:
        return self.givens.facts(self.batch, self.given, self.values.to(self.batch.wide))


class Projector:
    """Projects onto the hard rules. The comparisons of `groundings` have been lowered.

    Attributes:
        system: Gives the `LinearSystem` for a sequence length and `numbers_only`, or raises `RuleError`.
    """

    def __init__(self, rules: Sequence[Rule], groundings: Sequence[Grounding], givens: Givens) -> None:
        self.rules = rules
        self.givens = givens
        self.layout = givens.layout
        self.groundings = [grounding for grounding in groundings if rules[grounding.rule].weight is None]
        self.is_probability = [output.kind != "number" for output in self.layout.outputs for _ in range(output.width)]
        self.system = lru_cache(maxsize=256)(self._system)

    def _system(self, length: int, numbers_only: bool) -> LinearSystem:
        linear = Linear(self.layout, length, NUMBERS if numbers_only else LABELS | NUMBERS)
        regions = [RuleRegion(NO_RULE, linear.probabilities())]
        for grounding in self.groundings:
            try:
                regions.append(RuleRegion(grounding.rule, linear.region(grounding)))
            except NotLinear as reason:
                title = self.rules[grounding.rule].title
                raise RuleError(
                    f'Rule "{title}" ',
                    reason.cause,
                    ", so project cannot serve it.",
                    hint="Use dl2_loss.",
                    rules=[title],
                ) from None
        return LinearSystem(linear, self.rules, regions)

    def require_satisfiable(self) -> None:
        """Raise `Unsatisfiable` if the linear rules that read no given contradict each other."""
        linear = Linear(self.layout, 1)
        regions = [RuleRegion(NO_RULE, linear.probabilities())]
        for grounding in self.groundings:
            if not grounding.node.uses & GIVEN:
                with suppress(NotLinear):
                    regions.append(RuleRegion(grounding.rule, linear.region(grounding)))
        if len(regions) == 1:
            return
        try:
            system = LinearSystem(linear, self.rules, regions)
        except RuleError:
            return  # too large for project, which is no fault in rules for a loss
        if system.limits is None or system.slopes is None:
            return
        if np.where(system.constraints.strict, system.limits > 0, system.limits >= 0).all():
            return  # zero is a solution, so the solver need not even be loaded
        tolerances = SolverTolerances(margin=0.0, slack=SLACK, eps=1e-13)
        try:
            rows.project(system.constraints, np.zeros((1, system.width)), system.slopes, system.limits, tolerances)
        except UnsolvedRow as unsolved:
            if unsolved.status == EMPTY:
                raise self._explain(system, unsolved, tolerances, None) from None

    def __call__(
        self,
        values: Logits,
        given: Given,
        mask: TensorLike | None,
        scale: TensorLike | None,
        margin: float,
        numbers_only: bool,
    ) -> Any:
        """As `Rules.project`."""
        layout = self.layout
        if not isinstance(margin, Real) or not 0 <= float(margin) < inf:
            raise RuleError(f"margin should be a number, finite and not negative; got {margin!r}.")
        tensor = read_logits(layout, values, "values")
        batch = BatchShape(layout, tuple(tensor.shape)[:-1], tensor.device, mask)
        columns = tensor.reshape(batch.rows, batch.length, layout.width)
        kept = batch.without_masked(columns)
        self._require_finite(batch, kept)
        self.givens.check_names(given)
        tolerances = SolverTolerances(float(margin), SLACK, torch.finfo(tensor.dtype).eps)
        call = _ProjectionCall(
            batch, kept, self.givens, given, self._units(scale, batch), bool(numbers_only), tolerances
        )
        with _without_autocast(tensor.device):
            if batch.mask is None:
                result = self._project(call, columns, None)
            else:
                result = self._project_by_length(call, columns, batch.mask)
        return shaped_like(values, layout, result.reshape(tensor.shape))

    def _require_finite(self, batch: BatchShape, values: Tensor) -> None:
        if values.detach().sum().isfinite():  # one quick pass, which fails on finite values only by overflow
            return
        faults = (~values.isfinite()).nonzero()
        if len(faults):
            row, step, column = faults[0].tolist()
            raise RuleError(
                f'values holds {values[row, step, column].item()} for "{self.layout.columns[column]}" in ',
                batch.row(row),
                ", so it has no nearest point.",
            )

    def _units(self, scale: TensorLike | None, batch: BatchShape) -> Tensor | None:
        if scale is None:
            return None
        units = as_tensor(scale, "scale", batch.device).detach().to(batch.wide)
        if units.shape != (self.layout.width,) or not ((units > 0) & (units < inf)).all():
            raise RuleError(f"scale should hold {self.layout.width} finite numbers above zero, one for each column.")
        return units

    def _project_by_length(self, call: _ProjectionCall, columns: Tensor, mask: Tensor) -> Tensor:
        """Each length of sequence has a system of its own. Masked positions come back as they were."""
        result = columns.clone()
        lengths = mask.sum(1)
        for length in lengths.unique().tolist():
            chosen = (lengths == length).nonzero()[:, 0]
            positions = mask & (lengths == length)[:, None]
            packed = columns[positions].view(len(chosen), length, self.layout.width)
            result[positions] = self._project(call, packed, chosen).flatten(0, 1)
        return result

    def _project(self, call: _ProjectionCall, x: Tensor, chosen: Tensor | None) -> Tensor:
        """Project [rows, length, width], which are the `chosen` rows of the batch, or all of them."""
        system = self.system(x.shape[1], call.numbers_only)
        if not len(x):
            return x.clone()

        def callers_row(row: int) -> Row:
            return call.batch.row(row if chosen is None else int(chosen[row]))

        slopes = _coefficients(call, system, SLOPES, chosen)
        limits = _coefficients(call, system, LIMITS, chosen)
        if system.program is not None:
            unusable = (~slopes.isfinite()).any(1) | limits.isnan().any(1).to(slopes.device)
            if unusable.any():
                raise RuleError("The givens of ", callers_row(int(unusable.nonzero()[0])), " make a slope infinite.")
        try:
            y = _nearest_in_units(call, system, x, slopes, limits)
        except UnsolvedRow as unsolved:
            raise self._explain(system, unsolved, call.tolerances, callers_row(unsolved.row)) from None
        if call.numbers_only or not any(self.is_probability):
            return y
        # The solver's last digit must not leave [0, 1]. The derivative stays that of y.
        is_probability = torch.tensor(self.is_probability, device=y.device)
        inside = torch.where(is_probability, y.detach().clamp(0, 1), y.detach())
        return inside + (y - y.detach())

    def _explain(
        self, system: LinearSystem, unsolved: UnsolvedRow, tolerances: SolverTolerances, row: Row | None
    ) -> RuleError:
        """The error for a row without a solution, which names the fewest rules that conflict."""
        in_part = np.zeros(len(system.rules), bool)
        in_part[system.constraints.span(unsolved.part, CONSTRAINTS)] = True
        suspects = sorted(set(system.rules[in_part].tolist()) - {NO_RULE})
        place = Message() if row is None else Message(" for ", row)
        if unsolved.status == DOUBTFUL:
            titles = [self.rules[rule].title for rule in suspects]
            return RuleError(
                f"The rules {listing(titles)} are too nearly parallel to solve",
                place,
                ".",
                hint=f"Pass scale= with the size of each output, or tie at most {MAX_PRECISE_VARIABLES} together.",
                rules=titles,
            )

        def conflict(rules: Collection[int]) -> list[int] | None:
            applies = in_part & np.isin(system.rules, [*rules, NO_RULE])
            limits = np.where(applies, unsolved.limits, inf)
            try:
                rows.project(
                    system.constraints, np.zeros((1, system.width)), unsolved.slopes[None], limits[None], tolerances
                )
            except UnsolvedRow:
                return list(rules)
            return None

        titles = [self.rules[rule].title for rule in smallest_conflict(suspects, conflict)]
        if row is None:
            return unsatisfiable(titles, hint="Correct a rule, or give one a weight.")
        return unsatisfiable(titles, place, hint="Correct its givens, or give a rule a weight.")


def _without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Autocast would compute limits in half precision on a device without float64, and cannot join half types."""
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def _coefficients(call: _ProjectionCall, system: LinearSystem, which: int, chosen: Tensor | None) -> Tensor:
    """The SLOPES or the LIMITS: one row for all if they are fixed, and else one for each `chosen` row."""
    fixed = system.slopes if which == SLOPES else system.limits
    if fixed is not None:
        return torch.from_numpy(fixed)
    facts = call.facts
    assert system.program is not None and facts.outputs is not None
    setting = Setting(replace(facts, outputs=None), Tolerance(TOLERANCE, call.tolerances.eps))
    by_row = system.program.run(facts.outputs, None, setting, which)[..., 0].T
    return by_row if chosen is None else by_row[chosen]


def _nearest_in_units(call: _ProjectionCall, system: LinearSystem, x: Tensor, slopes: Tensor, limits: Tensor) -> Tensor:
    """Project [rows, length, width], with each column's distance measured in the call's units."""
    constraints = system.constraints
    if call.units is None:
        return nearest_points(x.flatten(1), slopes, limits, constraints, call.tolerances).view(x.shape)
    units = call.units.repeat(x.shape[1])
    wide = x.flatten(1).to(units.dtype)
    positions = torch.from_numpy(constraints.variables[constraints.columns].astype(np.int64))
    scaled = wide / units
    found = nearest_points(scaled, slopes * units.to(slopes.device)[positions], limits, constraints, call.tolerances)
    y = found * units
    # Dividing and multiplying may change the last digit of a value that did not move.
    correction = torch.where(found == scaled, wide - y, 0).detach()
    return (y + correction).to(x.dtype).view(x.shape)
