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
from logicnet.tensors.batch import Batch
from logicnet.tensors.inputs import clone_for_autograd
from logicnet.tensors.rule_weights import by_soft_name

# From weights [rows, rules] to the least of D(q, p) + weights x violations, and the violations of that q.
InnerProblem = Callable[[Tensor], tuple[Tensor, Tensor]]
MEMORY = 8  # the steps that L-BFGS remembers
MOST_PASSES = 400
TOLERANCE = 1e-7


def fixed_point(
    inner: InnerProblem, costs: Tensor, start: Tensor | None = None, tolerance: float = TOLERANCE
) -> Tensor:
    """The weights that equal 2 x `costs` x their own violations, by L-BFGS on all rows at once.

    Args:
        inner: Solves for q at fixed weights.
        costs: What a squared violation costs, [rows, rules].
        start: Weights to start from, in place of zeros.
        tolerance: Bounds the gradient. In the units used here the curvature is at least one, so it also bounds the
            distance from the answer.

    Returns:
        [rows, rules].

    >>> fixed_point(lambda w: (0.25 * w[:, 0], torch.full_like(w, 0.25)), torch.tensor([[2.0]]))
    tensor([[1.]])
    """
    unit = (2 * costs).sqrt()
    if not unit.any():
        return unit

    def dual(point: Tensor) -> tuple[Tensor, Tensor]:
        least, violations = inner(unit * point)
        return point.square().sum(1, True) / 2 - least[:, None], point - unit * violations

    point = torch.zeros_like(unit) if start is None else start / unit.masked_fill(unit == 0, 1)
    value, gradient = dual(point)
    step_size = torch.ones_like(unit[:, :1])
    steps = point.new_zeros(min(MEMORY, 2 * point.shape[1] - 1), *point.shape)
    changes = torch.zeros_like(steps)  # of the gradient, over each of those steps
    for _ in range(MOST_PASSES):
        # A row with NaN logits counts as done, and so does one whose steps are lost in rounding.
        busy = (gradient.norm(dim=1, keepdim=True) > tolerance) & (step_size > 1e-12)
        if not busy.any():
            break
        step = -step_size * _times_inverse_hessian(gradient, steps, changes) * busy
        new_value, new_gradient = dual(point + step)
        slope_before = (gradient * step).sum(1, True)
        slope_after = (new_gradient * step).sum(1, True)
        # Armijo's condition. A step that is still going downhill passes too, since values lose their digits first.
        accepted = busy & ((new_value <= value + 1e-4 * slope_before) | (slope_after <= 0))
        steps = torch.where(accepted, torch.cat([steps[1:], step[None]]), steps)
        changes = torch.where(accepted, torch.cat([changes[1:], (new_gradient - gradient)[None]]), changes)
        point = point + step * accepted
        value = torch.where(accepted, new_value, value)
        gradient = torch.where(accepted, new_gradient, gradient)
        secant = (slope_before / (slope_before - slope_after)).nan_to_num(0.5).clamp(0.1, 0.5)
        step_size = torch.where(accepted, 1, step_size * secant)
    return (unit * point).nan_to_num(0.0).clamp(min=0)


def _times_inverse_hessian(vector: Tensor, steps: Tensor, changes: Tensor) -> Tensor:
    """The two loops of L-BFGS, for each row. A step with no curvature, such as one not yet taken, is skipped."""
    curvatures = (steps * changes).sum(2, True)
    inverses = torch.where(curvatures > 0, 1 / curvatures, 0)
    shares = []
    for step, change, inverse in zip(steps.flip(0), changes.flip(0), inverses.flip(0), strict=True):
        shares.append(inverse * (step * vector).sum(1, True))
        vector = vector - shares[-1] * change
    vector = vector * torch.where(curvatures[-1] > 0, curvatures[-1] / changes[-1].square().sum(1, True), 1)
    for step, change, inverse in zip(steps, changes, inverses, strict=True):
        vector = vector + step * (shares.pop() - inverse * (change * vector).sum(1, True))
    return vector


def squared_costs(batch: Batch) -> Tensor:
    """What each rule's squared violation costs, [rows, rules]: zero for a hard rule, which q obeys anyway."""
    table = batch.rule_weights().detach()
    is_soft = table.new_tensor([rule.weight is not None for rule in batch.rules])
    return table.expand(batch.rows, -1) * is_soft


def kl_weights(teacher: Teacher) -> dict[str, Tensor]:
    """The weights, by name and row, at which the usual teacher is the geometric one for D = KL(q, p)."""
    batch = teacher.batch
    if not teacher.exact or any(len(batch.pairs(link)) for link in teacher.engine.links):
        raise RuleError('geometry="kl" needs an exact circuit, and these rules are linked or past the budget.')
    with torch.no_grad():
        teacher.semantic_loss("sum")  # raises for a row with no valid output
    with torch.inference_mode(False):  # autograd cannot save what was made in inference mode
        inputs = teacher.precise_inputs()
        logits, mask, known = map(clone_for_autograd, (inputs.logits, inputs.mask, inputs.known))
        inputs = inputs._replace(logits=logits, mask=mask, known=known)

    def inner(weights: Tensor) -> tuple[Tensor, Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            weights = weights.clone().requires_grad_()
            extras = teacher.engine.leaf_weigher.under(weights, batch.facts)
            least = -teacher.backend.log_partition(inputs._replace(extras=extras))[0]
            if not least.requires_grad:
                return least, torch.zeros_like(weights)
            (violations,) = torch.autograd.grad(least.sum(), weights, materialize_grads=True)
            return least.detach(), violations

    found = fixed_point(_extended(inner), squared_costs(batch))
    return by_soft_name(batch.rules, found.reshape(*batch.shape, len(batch.rules)))


def _extended(inner: InnerProblem) -> InnerProblem:
    """`inner`, continued in a straight line below zero. The answer has no negative weight, but a trial step may."""

    def extended(weights: Tensor) -> tuple[Tensor, Tensor]:
        least, violations = inner(weights.clamp(min=0))
        return least + (weights.clamp(max=0) * violations).sum(1), violations

    return extended
