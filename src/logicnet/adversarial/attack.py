"""The input in a region that breaks the rules most, for DL2 training (Fischer et al., 2019) and for testing."""

from collections.abc import Callable
from math import inf
from typing import Any

import torch
from torch import Tensor

from logicnet._compat import no_compile
from logicnet.adversarial.gradients import Network, input_gradient, searching
from logicnet.adversarial.regions import Ball, Box, per_row
from logicnet.errors import RuleError
from logicnet.evaluation.comparisons import LOSS_MARGIN
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import TensorLike

GivenAt = Given | Callable[[Tensor], Given]
TRAVEL = 2.5  # radii that the steps add up to by default: enough to cross the region from any start


def require_count(name: str, count: object) -> None:
    """Refuse an argument that is not a positive whole number."""
    if not isinstance(count, int) or count < 1:
        raise RuleError(f"{name} should be a whole number, 1 or more; got {count!r}.")


def _given_at(given: GivenAt, inputs: Tensor) -> Given:
    return given(inputs) if callable(given) else given


@no_compile
def worst_input(
    rules: Rules,
    model: Network,
    region: Box | Ball,
    given: GivenAt = None,
    mask: TensorLike | None = None,
    *,
    steps: int = 10,
    step_size: float | None = None,
    restarts: int = 1,
    decided: bool = False,
) -> Tensor:
    """For each row, the input in `region` where `model` comes nearest to breaking the rules, or breaks them most.

    It is projected gradient ascent from random starts. While the rules hold it descends the DL2 loss of their negation,
    and once they break it climbs their own. Each restart costs `steps` passes forward and back, and one more forward.

    Args:
        rules: What the outputs should obey.
        model: From inputs [rows, ...] to logits. A module is searched in eval mode, and left as it was.
        region: Where each row's input may lie.
        given: The givens, or a function from the inputs to them.
        mask: For sequences, as in `Rules.dl2_loss`.
        steps: Of each ascent.
        step_size: As a share of the region's radius. The default is 2.5 / `steps`.
        restarts: The number of random starts.
        decided: As in `Rules.dl2_loss`.

    Returns:
        Inputs [rows, ...], without a gradient. Rules that hold there may still break elsewhere.

    >>> box = Box.around(torch.zeros(1, 2), 1.0)
    >>> worst_input(Rules("number y; y <= 5"), lambda x: x[:, :1] - x[:, 1:], box)
    tensor([[ 1., -1.]])
    """
    require_count("steps", steps)
    require_count("restarts", restarts)
    if not isinstance(rules, Rules) or not callable(model):
        raise RuleError(f"Give the rules, then the model; got {type(rules).__name__} and {type(model).__name__}.")
    if not isinstance(region, Box | Ball):
        raise RuleError(f"region should be a Box or a Ball; got {type(region).__name__}.")
    if step_size is None:
        step_size = TRAVEL / steps
    signed_loss = rules.penalties.dl2("min", decided, signed=True)

    def score_at(network: Network, inputs: Tensor) -> Tensor:
        """How badly each row breaks the rules. It is negative where they hold."""
        givens = _given_at(given, inputs)
        score = signed_loss(rules.batch(network(inputs), givens, mask), margin=LOSS_MARGIN)
        if score.shape[:1] != inputs.shape[:1]:
            raise RuleError(f"The model should give a row for each of {len(inputs)} inputs; got {tuple(score.shape)}.")
        if score.ndim > 1:
            return score.flatten(1).amax(1)
        return score

    with searching(model) as network:
        best = region.sample()
        best_score = best.new_full((len(best),), -inf, dtype=torch.float32)
        for restart in range(restarts):
            inputs = region.sample() if restart else best.clone()
            for step in range(steps + 1):
                will_move = step < steps
                with torch.set_grad_enabled(will_move):
                    score = score_at(network, inputs.requires_grad_())
                better = score.detach() > best_score
                best_score = torch.where(better, score.detach(), best_score)
                best = torch.where(per_row(better, best), inputs.detach(), best)
                if will_move:
                    move = step_size * region.step(input_gradient(score.sum(), inputs))
                    inputs = region.clip(inputs.detach() + move)
    return best


def worst_case_loss(
    rules: Rules,
    model: Network,
    region: Box | Ball,
    given: GivenAt = None,
    mask: TensorLike | None = None,
    *,
    steps: int = 10,
    step_size: float | None = None,
    restarts: int = 1,
    decided: bool = False,
    **options: Any,
) -> Tensor:
    """`Rules.dl2_loss` at the `worst_input`, to train on.

    Args:
        **options: For the loss, such as `by_rule` and `reduction`. The other arguments are those of `worst_input`.

    Returns:
        The loss, with a gradient for the model's parameters. That last pass is made in the model's own mode.

    >>> box = Box.around(torch.zeros(1, 1), 1.0)
    >>> worst_case_loss(Rules("number y; y <= 1"), lambda x: 3 * x, box)
    tensor(2.)
    """
    inputs = worst_input(
        rules, model, region, given, mask, steps=steps, step_size=step_size, restarts=restarts, decided=decided
    )
    return rules.dl2_loss(model(inputs), _given_at(given, inputs), mask, decided=decided, **options)
