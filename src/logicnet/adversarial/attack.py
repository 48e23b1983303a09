"""The input in a region that breaks the rules most, for DL2 training (Fischer et al., 2019) and for testing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import inf
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from logicnet._compat import no_compile
from logicnet.adversarial.regions import Ball, Box
from logicnet.errors import RuleError
from logicnet.evaluation.comparisons import LOSS_MARGIN
from logicnet.tensors.inputs import Logits

if TYPE_CHECKING:
    from logicnet.rules import Rules

Model = Callable[..., Logits]
GivenAt = Mapping[str, Any] | Callable[[Tensor], Mapping[str, Any]] | None


@contextmanager
def searching(model: Any) -> Iterator[None]:
    """Gradients on, and a module in eval mode, so that a search neither sees dropout nor moves batch statistics."""
    modes = {module: module.training for module in model.modules()} if isinstance(model, nn.Module) else {}
    try:
        if modes:
            model.eval()
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def require_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise RuleError(f"{name} should be a whole number, 1 or more; got {count!r}.")


@no_compile
def worst_input(
    rules: "Rules",
    model: Model,
    region: Box | Ball,
    given: GivenAt = None,
    mask: Any = None,
    *,
    steps: int = 10,
    step_size: float | None = None,
    restarts: int = 1,
    decided: bool = False,
) -> Tensor:
    """For each row, the input in `region` where `model` comes nearest to breaking the rules, or breaks them most.

    Projected gradient ascent from random starts. While the rules hold it descends the DL2 loss of their negation, and
    once they break it climbs their own. `given` may be a function of the input. `step_size` is a share of the
    region's radius, 2.5 / `steps` by default. It costs `steps` passes forward and back, and one more forward, for
    each restart. The result carries no gradient, and rules that hold there may still break elsewhere.
    """
    require_counts(steps=steps, restarts=restarts)
    if not callable(model) or not hasattr(rules, "dl2_loss"):
        raise RuleError(f"Give the rules, then the model; got {type(rules).__name__} and {type(model).__name__}.")
    if not isinstance(region, Box | Ball):
        raise RuleError(f"region should be a Box or a Ball; got {type(region).__name__}.")
    signed, size = rules.penalties.dl2("min", decided, signed=True), 2.5 / steps if step_size is None else step_size
    with searching(model):
        best = region.sample()
        highest = best.new_full((len(best),), -inf, dtype=torch.float32)
        for restart in range(restarts):
            inputs = region.sample() if restart else best.clone()
            for step in range(steps + 1):
                with torch.set_grad_enabled(step < steps):
                    at = given(inputs.requires_grad_()) if callable(given) else given
                    score = signed(rules.batch(model(inputs.requires_grad_()), at, mask), margin=LOSS_MARGIN)
                if score.shape[:1] != highest.shape:
                    raise RuleError(
                        f"The model should give a row for each of {len(best)} inputs; got {tuple(score.shape)}."
                    )
                score = score.flatten(1).amax(1) if score.ndim > 1 else score
                better = score.detach() > highest
                highest = torch.where(better, score.detach(), highest)
                best = torch.where(better.view(-1, *[1] * (best.ndim - 1)), inputs.detach(), best)
                if step < steps:
                    inputs = region.clip(inputs.detach() + size * region.step(slope(score.sum(), inputs)))
    return best


def slope(score: Tensor, inputs: Tensor) -> Tensor:
    """The gradient with respect to the inputs alone: the parameters' `grad` is left as it was."""
    found = torch.autograd.grad(score, inputs, allow_unused=True)[0] if score.requires_grad else None
    if found is None:
        raise RuleError("No gradient reaches the inputs from the rules. The model must not detach them.")
    return found.nan_to_num()


def worst_case_loss(
    rules: "Rules",
    model: Model,
    region: Box | Ball,
    given: GivenAt = None,
    mask: Any = None,
    *,
    steps: int = 10,
    step_size: float | None = None,
    restarts: int = 1,
    decided: bool = False,
    **options: Any,
) -> Tensor:
    """`dl2_loss` at the `worst_input`, to train on. Further options, such as `by_rule`, go to the loss."""
    search: dict[str, Any] = {"steps": steps, "step_size": step_size, "restarts": restarts, "decided": decided}
    inputs = worst_input(rules, model, region, given, mask, **search)
    return rules.dl2_loss(model(inputs), given(inputs) if callable(given) else given, mask, decided=decided, **options)
