"""The nearest numbers and probabilities that obey the hard rules, and the gradient of that map."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from logicnet.backends.cpu.threads import in_threads
from logicnet.compiler.analysis.sat import smallest_conflict, unsatisfiable
from logicnet.errors import Message, Row, RuleError, listing
from logicnet.evaluation.comparisons import TOLERANCE, Tolerance
from logicnet.language.ast import Rule
from logicnet.language.ir import GIVEN, Grounding
from logicnet.losses.penalties.ir import LABELS, NUMBERS
from logicnet.losses.penalties.operators import Setting
from logicnet.projection import solver
from logicnet.projection.linear import Linear, NotLinear, Region
from logicnet.projection.system import NO_RULE, System
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import BatchShape, Logits, as_tensor, read_logits, shaped_like

Options = tuple[float, float, float]


class _Trouble(Exception):
    """The solver's status, row and part, and the slopes and limits of that row."""


def _in_spans(kernel: Any, system: System, arguments: tuple[Any, ...], rows: int) -> list[Any]:
    def span(start: int, stop: int) -> Any:
        return kernel(system.shape, solver.Space.of(system.shape), *arguments, start, stop)

    return in_threads(span, (), rows, 20 * rows * len(system.shape.columns), 1)


def _solve(system: System, x: np.ndarray, a: np.ndarray, b: np.ndarray, options: Options, forces: bool) -> Any:
    y, multipliers = x.copy(), np.zeros((len(x), len(system.rules) * forces))
    for status, row, part in _in_spans(solver.project, system, (a, b, x, y, multipliers, options), len(x)):
        if status != solver.SOLVED:
            raise _Trouble(status, row, part, a[row % len(a), None], b[row % len(b), None])
    return y, multipliers


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().contiguous().numpy()


class _Nearest(torch.autograd.Function):
    """Near a solution the active constraints act as equalities, so the map is an orthogonal projection onto them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor, b: Tensor, system: System, options: Options) -> Tensor:
        ctx.system, ctx.a, ctx.like = system, _array(a), [(t.shape, t.device, t.dtype) for t in (x, a, b)]
        y, ctx.forces = _solve(system, _array(x), ctx.a, _array(b), options, any(ctx.needs_input_grad))
        ctx.y = y.copy() if ctx.needs_input_grad[1] else None
        return torch.from_numpy(y).to(x.dtype).to(x.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        shape, needed = ctx.system.shape, ctx.needs_input_grad
        by_x, by_a = _array(grad).copy(), None
        by_b = np.zeros((len(by_x), len(shape.strict) * (needed[1] or needed[2])))
        _in_spans(solver.pull_back, ctx.system, (ctx.a, ctx.forces, by_x, by_b), len(by_x))
        if needed[1]:
            owner = np.repeat(np.arange(len(shape.strict)), np.diff(shape.starts).astype(np.int64))
            columns = shape.variables[shape.columns]
            by_a = -(ctx.forces[:, owner] * by_x[:, columns] + by_b[:, owner] * ctx.y[:, columns])
        found = [
            torch.from_numpy(array).sum_to_size(size).to(dtype).to(device) if wanted else None
            for array, wanted, (size, device, dtype) in zip((by_x, by_a, by_b), needed, ctx.like, strict=False)
        ]
        return *found, None, None


def _in_units(x: Tensor, a: Tensor, b: Tensor, system: System, options: Options, units: Tensor | None) -> Tensor:
    """Project [rows, length, width], with each column's distance measured in its `units`."""
    if units is None:
        return _Nearest.apply(x.flatten(1), a, b, system, options).view(x.shape)
    units, wide = units.repeat(x.shape[1]), x.flatten(1).to(units.dtype)
    columns = torch.from_numpy(system.shape.variables[system.shape.columns].astype(np.int64))
    found = _Nearest.apply(wide / units, a * units.to(a.device)[columns], b, system, options)
    y = found * units
    # Dividing and multiplying may change the last digit of a value that did not move.
    return (y + torch.where(found == wide / units, wide - y, 0).detach()).to(x.dtype).view(x.shape)


class Projector:
    """Projects onto the hard rules. `groundings` are `numeric.rewritten`."""

    def __init__(self, rules: Sequence[Rule], groundings: Sequence[Grounding], givens: Givens) -> None:
        self.rules, self.givens, self.layout = rules, givens, givens.layout
        self.groundings = [grounding for grounding in groundings if rules[grounding.rule].weight is None]
        self.chances = [o.kind != "number" for o in self.layout.outputs for _ in range(o.width)]
        self.system = lru_cache(maxsize=256)(self._system)

    def _system(self, length: int, numbers_only: bool) -> System:
        linear = Linear(self.layout, length, NUMBERS if numbers_only else LABELS | NUMBERS)
        regions: list[tuple[int, Region]] = [(NO_RULE, linear.probabilities())]
        for grounding in self.groundings:
            try:
                regions.append((grounding.rule, linear.region(grounding)))
            except NotLinear as reason:
                title = self.rules[grounding.rule].title
                raise RuleError(f'Rule "{title}" {reason}, so project cannot serve it. Use dl2_loss.') from None
        return System(linear, self.rules, regions)

    def require_satisfiable(self) -> None:
        """Raise `Unsatisfiable` if the linear rules that read no given contradict each other."""
        linear = Linear(self.layout, 1)
        regions = [(NO_RULE, linear.probabilities())]
        for grounding in self.groundings:
            with suppress(NotLinear):
                regions += [] if grounding.node.uses & GIVEN else [(grounding.rule, linear.region(grounding))]
        if len(regions) == 1:
            return
        try:
            system = System(linear, self.rules, regions)
        except RuleError:
            return  # too large for project, which is no fault in rules for a loss
        options, shape = (0.0, TOLERANCE / 2, 1e-13), system.shape
        # Where zero is a solution, the solver need not even be loaded.
        if system.limits is None or system.slopes is None or np.all(system.limits[0] > -1e-300 * ~shape.strict):
            return
        try:
            _solve(system, np.zeros((1, system.width)), system.slopes, system.limits, options, False)
        except _Trouble as trouble:
            if trouble.args[0] == solver.EMPTY:
                raise self._explained(system, trouble, options, "", None) from None

    def __call__(self, values: Logits, given: Given, mask: Any, scale: Any, margin: float, numbers_only: bool) -> Any:
        layout = self.layout
        if not isinstance(margin, Real) or not 0 <= float(margin) < inf:
            raise RuleError(f"margin should be a number, finite and not negative; got {margin!r}.")
        tensor = read_logits(layout, values, "values")
        frame = BatchShape(layout, tuple(tensor.shape)[:-1], tensor.device, mask)
        columns = tensor.reshape(frame.rows, frame.length, layout.width)
        kept = columns if frame.mask is None else columns.masked_fill(~frame.mask[..., None], 0)
        if not kept.detach().sum().isfinite() and (bad := ~kept.isfinite()).any():
            row, step, column = bad.nonzero()[0].tolist()
            found = f'values holds {kept[row, step, column].item()} for "{layout.columns[column]}"'
            raise RuleError(f"{found} in {frame.item(row)}, so it has no nearest point.")
        self.givens.check_names(given)
        facts = cache(lambda: self.givens.facts(frame, given, kept.to(frame.wide)))
        options = float(margin), TOLERANCE / 2, torch.finfo(tensor.dtype).eps
        nearest = partial(self._rows, frame, facts, self._units(scale, frame), numbers_only, options)
        if frame.mask is None:
            result = nearest(columns, None)
        else:
            result, lengths = columns.clone(), frame.mask.sum(1)
            for length in lengths.unique().tolist():
                rows = (lengths == length).nonzero()[:, 0]
                places = frame.mask & (lengths == length)[:, None]
                some = columns[places].view(len(rows), length, layout.width)
                result[places] = nearest(some, rows).flatten(0, 1)
        return shaped_like(values, layout, result.reshape(tensor.shape))

    def _units(self, scale: Any, frame: BatchShape) -> Tensor | None:
        if scale is None:
            return None
        units = as_tensor(scale, "scale", frame.device).detach().to(frame.wide)
        if units.shape != (self.layout.width,) or not ((units > 0) & (units < inf)).all():
            raise RuleError(f"scale should hold {self.layout.width} finite numbers above zero, one for each column.")
        return units

    def _rows(
        self,
        frame: BatchShape,
        facts: Callable[[], Facts],
        units: Tensor | None,
        numbers_only: bool,
        options: Options,
        x: Tensor,
        rows: Tensor | None,
    ) -> Tensor:
        """Project [rows, length, width], which are the `rows` of the frame, or all of them."""
        system = self.system(x.shape[1], bool(numbers_only))
        if not len(x):
            return x.clone()
        a, b = (
            torch.from_numpy(fixed) if fixed is not None else self._varying(system, which, facts(), rows, options)
            for which, fixed in enumerate((system.slopes, system.limits))
        )
        if system.program is not None and (bad := (~a.isfinite()).any(1) | (b.isnan().any(1)).to(a.device)).any():
            row = int(bad.nonzero()[0])
            raise RuleError(
                f"The givens of {frame.item(row if rows is None else int(rows[row]))} make a slope infinite."
            )
        try:
            y = _in_units(x, a, b, system, options, units)
        except _Trouble as trouble:
            row = trouble.args[1] if rows is None else int(rows[trouble.args[1]])
            raise self._explained(system, trouble, options, f" for {frame.item(row)}", row) from None
        if any(self.chances) and not numbers_only:  # the solver's last digit must not leave [0, 1]
            inside = torch.where(torch.tensor(self.chances, device=y.device), y.detach().clamp(0, 1), y.detach())
            y = inside + (y - y.detach())
        return y

    def _varying(self, system: System, which: int, facts: Facts, rows: Tensor | None, options: Options) -> Tensor:
        """The slopes or the limits of each row."""
        assert system.program is not None and facts.outputs is not None
        table, facts = facts.outputs, replace(facts, outputs=None)
        found = system.program.run(table, None, Setting(facts, Tolerance(TOLERANCE, options[2])), which)[..., 0].T
        return found if rows is None else found[rows]

    def _explained(self, system: System, trouble: _Trouble, options: Options, where: str, row: int | None) -> RuleError:
        status, _, part, a, b = trouble.args
        inside = np.arange(len(system.rules)) - system.shape.parts[part, 0]
        inside = (inside >= 0) & (inside < np.diff(system.shape.parts[part : part + 2, 0]))
        suspects = sorted(set(system.rules[inside].tolist()) - {NO_RULE})
        if status == solver.STUCK:
            titles = listing(self.rules[rule].title for rule in suspects)
            return RuleError(f"The rules {titles} are too nearly parallel to solve{where}. Rescale the outputs.")

        def conflict(rules: Collection[int]) -> list[int] | None:
            limits = np.where(inside & np.isin(system.rules, [*rules, NO_RULE]), b, inf)
            try:
                _solve(system, np.zeros((1, system.width)), a, limits, options, False)
            except _Trouble:
                return list(rules)
            return None

        names = [self.rules[rule].title for rule in smallest_conflict(suspects, conflict)]
        advice = (
            "Correct a rule, or give one a weight." if row is None else "Correct its givens, or give a rule a weight."
        )
        place = where if row is None else Message(" for ", Row(row, where.removeprefix(" for ")))
        return unsatisfiable(names, place, hint=advice)
