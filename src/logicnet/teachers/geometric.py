"""The geometric teacher: the q that minimises D(q, p) + Σ strength x weight x (expected violation under q)².

A squared cost pulls hard on a row that is far from a rule, and leaves alone one that is near. For every D, the best
q also minimises D(q, p) + Σ w x expected violation, at the weights w = 2 x strength x weight x expected violation.
Those weights minimise a smooth convex function, so each row searches for them and not for q.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.teachers.exact import Teacher
from logicnet.teachers.leaf_weights import rule_weights
from logicnet.tensors.inputs import clone_for_autograd
from logicnet.tensors.rule_weights import by_soft_name

# From weights [rows, rules] to the least of D(q, p) + weights x violations, and the violations of that q.
Inner = Callable[[Tensor], tuple[Tensor, Tensor]]
MEMORY, MOST_PASSES, TOLERANCE = 8, 400, 1e-7


def fixed_point(inner: Inner, costs: Tensor, start: Tensor | None = None, tolerance: float = TOLERANCE) -> Tensor:
    """The weights [rows, rules] that equal 2 x `costs` x their own violations, by L-BFGS on all rows at once.

    In the units used here the curvature is at least one, so a gradient bounds the distance from the answer.
    """
    unit = (2 * costs).sqrt()
    if not unit.any():
        return unit

    def dual(point: Tensor) -> tuple[Tensor, Tensor]:
        least, violations = inner(unit * point)
        return point.square().sum(1, True) / 2 - least[:, None], point - unit * violations

    point = torch.zeros_like(unit) if start is None else start / unit.masked_fill(unit == 0, 1)
    (value, slope), reach = dual(point), torch.ones_like(unit[:, :1])
    steps, changes = (point.new_zeros(min(MEMORY, 2 * point.shape[1] - 1), *point.shape) for _ in range(2))
    for _ in range(MOST_PASSES):
        # A row with NaN logits counts as done, and so does one whose steps are lost in rounding.
        busy = (slope.norm(dim=1, keepdim=True) > tolerance) & (reach > 1e-12)
        if not busy.any():
            break
        step = -reach * _times_inverse_curvature(slope, steps, changes) * busy
        new_value, new_slope = dual(point + step)
        descent, remaining = (slope * step).sum(1, True), (new_slope * step).sum(1, True)
        good = busy & ((new_value <= value + 1e-4 * descent) | (remaining <= 0))
        steps = torch.where(good, torch.cat([steps[1:], step[None]]), steps)
        changes = torch.where(good, torch.cat([changes[1:], (new_slope - slope)[None]]), changes)
        point, value, slope = point + step * good, new_value.where(good, value), new_slope.where(good, slope)
        reach = torch.where(good, 1, reach * (descent / (descent - remaining)).nan_to_num(0.5).clamp(0.1, 0.5))
    return (unit * point).nan_to_num(0.0).clamp(min=0)


def _times_inverse_curvature(slope: Tensor, steps: Tensor, changes: Tensor) -> Tensor:
    curvatures = (steps * changes).sum(2, True)
    inverses, shares = torch.where(curvatures > 0, 1 / curvatures, 0), []
    for step, change, inverse in zip(steps.flip(0), changes.flip(0), inverses.flip(0), strict=True):
        shares.append(inverse * (step * slope).sum(1, True))
        slope = slope - shares[-1] * change
    slope = slope * torch.where(curvatures[-1] > 0, curvatures[-1] / changes[-1].square().sum(1, True), 1)
    for step, change, inverse in zip(steps, changes, inverses, strict=True):
        slope = slope + step * (shares.pop() - inverse * (change * slope).sum(1, True))
    return slope


def squared_costs(teacher: Teacher) -> Tensor:
    """strength x weight, [rows, rules]; zero for a hard rule, which q obeys anyway."""
    rules, frame = teacher._engine.rules, teacher._frame
    table = rule_weights(rules, frame, teacher._strength, teacher._weights).detach()
    return table.expand(frame.rows, -1) * table.new_tensor([rule.weight is not None for rule in rules])


def kl_weights(teacher: Teacher) -> dict[str, Tensor]:
    """The weights, by name and row, at which the usual teacher is the geometric one for D = KL(q, p)."""
    engine, frame = teacher._engine, teacher._frame
    if not teacher.exact:
        raise RuleError('geometry="kl" needs an exact circuit, and these rules are linked or past the budget.')
    with torch.no_grad():
        teacher._checked(*teacher._log_z(teacher._problem))
    with torch.inference_mode(False):  # autograd cannot save what was made in inference mode
        problem = teacher._wide_problem()
        logits, mask, known = map(clone_for_autograd, (problem.logits, problem.mask, problem.known))
        problem = problem._replace(logits=logits, mask=mask, known=known)

    def inner(weights: Tensor) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            weights = weights.clone().requires_grad_()
            extras = engine.pricing.under(weights, lambda: teacher._facts(True))
            least = -teacher._backend.log_partition(problem._replace(extras=extras))[0]
            if not least.requires_grad:
                return least, torch.zeros_like(weights)
            return least.detach(), torch.autograd.grad(least.sum(), weights, materialize_grads=True)[0]

    found = fixed_point(_extended(inner), squared_costs(teacher))
    return by_soft_name(engine.rules, found.reshape(*frame.shape, len(engine.rules)))


def _extended(inner: Inner) -> Inner:
    """`inner`, continued in a straight line below zero. The answer has no negative weight, but a trial step may."""

    def extended(weights: Tensor) -> tuple[Tensor, Tensor]:
        least, violations = inner(weights.clamp(min=0))
        return least + (weights.clamp(max=0) * violations).sum(1), violations

    return extended
