"""Teaching a network to imitate its own rule-corrected predictions (Hu et al., 2016)."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from logicnet._compat import no_compile
from logicnet.errors import RuleError
from logicnet.rules import Rules, TeacherStandIn
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike, read_assignment, target_mask
from logicnet.tensors.plain import UNKNOWN
from logicnet.tensors.reduction import check_reduction, reduce
from logicnet.tensors.rule_weights import Weights
from logicnet.weights.imitation import GatedImitation, hu_schedule

EVEN_IMITATION = 0.5  # π where nobody counts the epochs
IDLE_STEPS = 1000  # training steps for which a schedule may wait at zero before a warning


class DistillationLoss(nn.Module):
    """(1 - π) CE(targets, p) + π CE(q, p), with the teacher q held constant, summed over a row's outputs.

    To tell it the epoch, pass `epoch=` to each call, or call `step()` after each epoch. The epoch is part of the
    state dict.

    Args:
        rules: What the teacher obeys.
        strength: Multiplies the weight of every soft rule.
        imitation: π: a number, a function of the epoch, or a `GatedImitation`. By default it is 0.5 until the loss
            is told an epoch, and 1 - 0.95 ** epoch from then on.
        reduction: "mean" or "sum" over the rows, or "none".
        geometry, amortised: Choose the teacher, as in `Rules.teacher`.

    >>> loss = DistillationLoss(Rules("label bird, animal; bird -> animal"))
    >>> logits = torch.zeros(1, 2, requires_grad=True)
    >>> loss(logits).backward()  # with no targets, only the rule teaches
    >>> logits.grad
    tensor([[ 0.0833, -0.0833]])
    """

    def __init__(
        self,
        rules: Rules,
        strength: float = 1.0,
        imitation: float | Callable[[float], float] | None = None,
        reduction: str = "mean",
        *,
        geometry: str | None = None,
        amortised: TeacherStandIn | None = None,
    ) -> None:
        super().__init__()
        self.rules = rules
        self.strength = strength
        self.imitation = imitation
        self.reduction = check_reduction(reduction)
        self.geometry = geometry
        self.amortised = amortised
        self.epoch = 0.0
        self._idle_steps = 0
        self.imitation_weight()  # refuses one outside [0, 1]

    def step(self) -> None:
        """Move the schedule on by one epoch."""
        self.epoch += 1

    def get_extra_state(self) -> Tensor:
        """The epoch, for the state dict."""
        return torch.tensor(self.epoch, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        """Take the epoch from a state dict."""
        self.epoch = float(state)

    def imitation_weight(self, epoch: float | None = None) -> float:
        """π at an epoch, or at the current one.

        >>> loss = DistillationLoss(Rules("label a; a"))
        >>> loss.imitation_weight(), round(loss.imitation_weight(2), 4)
        (0.5, 0.0975)
        """
        if self.imitation is None and epoch is None and not self.epoch:
            return EVEN_IMITATION
        schedule = hu_schedule if self.imitation is None else self.imitation
        weight = schedule(self.epoch if epoch is None else epoch) if callable(schedule) else schedule
        if not 0 <= weight <= 1:
            raise RuleError(f"The imitation weight should lie in [0, 1]; got {weight}.")
        return weight

    @no_compile
    def forward(
        self,
        logits: Logits,
        targets: TensorLike | None = None,
        given: Given = None,
        mask: TensorLike | None = None,
        known: TensorLike | None = None,
        strength: TensorLike | None = None,
        weights: Weights = None,
        reduction: str | None = None,
        epoch: float | None = None,
    ) -> Tensor:
        """The loss. The other arguments are as in `Rules`; `strength` and `reduction` replace this module's own.

        Args:
            logits: [..., width], or [..., time, width], or a dict by output.
            targets: An assignment, or None for an unlabelled batch. An entry of -100 keeps only the teacher's term.
            epoch: Where the schedule stands, for this call.

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.
        """
        if strength is None:
            strength = self.strength
        if targets is not None:
            mask = target_mask(self.rules.layout, targets, mask)
        batch = self.rules.batch(logits, given, mask)
        student = batch.columns()
        training = self.training and student.requires_grad
        with torch.no_grad():
            teacher = self.rules.teacher(
                batch.logits, given, mask, known, strength, weights, geometry=self.geometry, amortised=self.amortised
            )
            # `no_grad` does not stop forward-mode derivatives, and `detach` does.
            marginals = teacher.column_marginals().detach().reshape(student.shape).to(student.dtype)
        if epoch is None and self.epoch:
            epoch = self.epoch
        if training and isinstance(self.imitation, GatedImitation):
            self.imitation.observe(batch.layout, marginals[batch.kept()], epoch)
        elif training and epoch is None and callable(self.imitation) and not self.imitation_weight():
            self._count_idle_step()
        imitation = self.imitation_weight(epoch)

        # Both cross-entropies are one, against a mixture: each column has a `weight`, of which `mass` is on true.
        mass = imitation * marginals
        weight = student.new_full((), imitation)
        if targets is not None:
            labels = read_assignment(batch, targets, "targets")
            mass = mass + batch.index.one_hot(labels).to(student.dtype) * (1 - imitation)
            weight = weight + batch.index.spread(labels != UNKNOWN).to(student.dtype) * (1 - imitation)
        if batch.mask is not None:
            weight = weight * batch.mask[..., None]
        losses = batch.index.cross_entropy(student, mass, weight).sum(1).reshape(batch.shape)
        return reduce(losses, reduction or self.reduction).to(batch.dtype)

    def _count_idle_step(self) -> None:
        """A schedule that is never told the epoch cannot be told apart from a long first epoch, so it only warns."""
        self._idle_steps += 1
        if self._idle_steps == IDLE_STEPS:
            warnings.warn(
                f"The rules have taught nothing in {IDLE_STEPS:,} steps, since the imitation schedule is still at "
                "epoch 0. Pass epoch= to the loss, or call its step() after each epoch.",
                stacklevel=2,
            )
