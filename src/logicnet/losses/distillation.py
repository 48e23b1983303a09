"""Teaching a network to imitate its own rule-corrected predictions (Hu et al., 2016)."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from logicnet.errors import RuleError
from logicnet.teachers.exact import check_reduction, no_compile, reduce
from logicnet.teachers.leaf_weights import Weights
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import UNKNOWN, Logits, read_assignment, read_logits, target_mask
from logicnet.tensors.layout_index import layout_index_of
from logicnet.weights.imitation import GatedImitation, hu_schedule

if TYPE_CHECKING:
    from logicnet.rules import Rules


class DistillationLoss(nn.Module):
    """(1 - π) CE(targets, p) + π CE(q, p), with the teacher q held constant, summed over a row's outputs.

    `imitation` is π: a number, a function of the epoch, or a `GatedImitation`.
    Pass `epoch=` to each call, or call `step()` after each
    epoch; the epoch is part of the state dict. Outputs whose target is -100 keep only the second term, and
    `targets=None` is a wholly unlabelled batch. `geometry` and `amortised` choose the teacher, as in `Rules.teacher`.
    """

    def __init__(
        self,
        rules: "Rules",
        strength: float = 1.0,
        imitation: float | Callable[[float], float] = hu_schedule,
        reduction: str = "mean",
        *,
        geometry: str | None = None,
        amortised: Any = None,
    ) -> None:
        super().__init__()
        self.geometry, self.amortised = geometry, amortised
        self.rules, self.strength, self.imitation = rules, strength, imitation
        self.reduction, self.epoch = check_reduction(reduction), 0.0
        self.imitation_weight()

    def step(self) -> None:
        """Move the schedule on by one epoch."""
        self.epoch += 1

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.epoch, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.epoch = float(state)

    def imitation_weight(self, epoch: float | None = None) -> float:
        """π at an epoch, or at the current one."""
        schedule = self.imitation
        weight = schedule(self.epoch if epoch is None else epoch) if callable(schedule) else schedule
        if not 0 <= weight <= 1:
            raise RuleError(f"The imitation weight should lie in [0, 1]; got {weight}.")
        return weight

    @no_compile
    def forward(
        self,
        logits: Logits,
        targets: Any = None,
        given: Given = None,
        mask: Any = None,
        known: Any = None,
        strength: Any = None,
        weights: Weights = None,
        reduction: str | None = None,
        epoch: float | None = None,
    ) -> Tensor:
        layout, strength = self.rules.layout, self.strength if strength is None else strength
        mask = mask if targets is None else target_mask(layout, targets, mask)
        teacher = self.rules.teacher(
            logits, given, mask, known, strength, weights, geometry=self.geometry, amortised=self.amortised
        )
        frame, columns = teacher._frame, layout_index_of(layout)
        scores = (
            read_logits(layout, logits)
            .to(teacher._problem.logits.dtype)
            .reshape(frame.rows, frame.length, layout.width)
        )
        with torch.no_grad():
            marginals = teacher._marginals(refined=False).reshape(scores.shape)
            if isinstance(self.imitation, GatedImitation) and self.training and scores.requires_grad:
                self.imitation.observe(layout, marginals[frame.kept()], self.epoch if epoch is None else epoch)
            imitation = self.imitation_weight(epoch)
            mass, weight = imitation * marginals, scores.new_full((), imitation)
            if targets is not None:
                labels = read_assignment(frame, targets, "targets")
                mass = mass.add(columns.one_hot(labels), alpha=1 - imitation)
                weight = weight + columns.spread(labels != UNKNOWN).to(scores.dtype) * (1 - imitation)
        if frame.mask is not None:
            scores, weight = scores.masked_fill(~frame.mask[..., None], 0), weight * frame.mask[..., None]
        losses = columns.cross_entropy(scores, mass, weight).sum(1).reshape(frame.shape)
        return reduce(losses, reduction or self.reduction).to(teacher._dtype)
