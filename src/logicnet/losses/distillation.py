"""Teaching a network to imitate its own rule-corrected predictions (Hu et al., 2016)."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from logicnet._compat import kernel_may_read
from logicnet.capture.hooks import capturable
from logicnet.errors import RuleError
from logicnet.losses.mixture import Mixture
from logicnet.losses.targets import (
    LossTargets,
    check_class_weight,
    check_loss_reduction,
    check_smoothing,
    mask_of,
    read_row_weight,
    read_targets,
    share_in_mean,
    weighted,
)
from logicnet.rules import Rules, TeacherStandIn
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Assignment, Logits, TensorLike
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
        reduction: "mean" or "sum" over the rows, "token_mean", or "none". Under "token_mean" the targets' term is a
            mean over the known targets, and the teacher's over all outputs at unmasked positions.
        class_weight: For the targets' term, a weight for each logit column. For a class that is `cross_entropy`'s
            `weight`, and for a label it is `pos_weight`.
        label_smoothing: The share of each target that is spread evenly over its output's values.
        geometry, amortised: Choose the teacher, as in `Rules.teacher`.

    >>> loss = DistillationLoss(Rules("label bird, animal; bird -> animal"))
    >>> logits = torch.zeros(1, 2, requires_grad=True)
    >>> loss(logits).backward()  # with no targets, only the rule teaches
    >>> logits.grad
    tensor([[ 0.0833, -0.0833]])
    """

    class_weight: Tensor | None

    def __init__(
        self,
        rules: Rules,
        strength: float = 1.0,
        imitation: float | Callable[[float], float] | None = None,
        reduction: str = "mean",
        *,
        class_weight: TensorLike | None = None,
        label_smoothing: float = 0.0,
        geometry: str | None = None,
        amortised: TeacherStandIn | None = None,
    ) -> None:
        super().__init__()
        self.rules = rules
        self.strength = strength
        self.imitation = imitation
        self.reduction = check_loss_reduction(reduction)
        self.register_buffer("class_weight", check_class_weight(rules.layout, class_weight))
        self.label_smoothing = check_smoothing(label_smoothing)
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

    @capturable("loss", settled=("imitation", lambda loss, arguments: loss.imitation_weight(arguments["epoch"])))
    def forward(
        self,
        logits: Logits,
        targets: Assignment | None = None,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike | None = None,
        weights: Weights = None,
        reduction: str | None = None,
        epoch: float | None = None,
        *,
        row_weight: TensorLike | None = None,
    ) -> Tensor:
        """The loss. The other arguments are as in `Rules`; `strength` and `reduction` replace this module's own.

        Args:
            logits: [..., width], or [..., time, width], or a dict by output.
            targets: An assignment, probabilities shaped like the logits, or None for an unlabelled batch. An entry of
                -100 keeps only the teacher's term.
            epoch: Where the schedule stands, for this call.
            row_weight: Multiplies each row's loss. A mean is then a weighted one.

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.
        """
        rules = self.rules
        reduction = check_loss_reduction(reduction or self.reduction)
        if strength is None:
            strength = self.strength
        if targets is not None:
            mask = mask_of(rules.layout, logits, targets, mask)
        amortised = self.amortised
        batch = rules.batch(logits, given, mask, None, strength, weights, for_kernel=amortised is None)
        training = self.training and batch.logits.requires_grad and torch.is_grad_enabled()
        with torch.no_grad():
            teacher = rules.teacher(
                batch.logits,
                batch.given,
                mask,
                known,
                strength,
                batch.weights,
                geometry=self.geometry,
                amortised=amortised,
            )
            # `no_grad` does not stop forward-mode derivatives, and `detach` does.
            marginals = teacher.column_marginals().detach().to(batch.logits.dtype)
        if epoch is None and self.epoch:
            epoch = self.epoch
        if training and isinstance(self.imitation, GatedImitation):
            by_position = batch.with_rows_repeated(marginals.reshape(batch.rows, batch.length, rules.width))
            self.imitation.observe(batch.layout, batch.at_home(by_position[batch.kept()]), epoch)
        elif training and epoch is None and callable(self.imitation) and not self.imitation_weight():
            self._count_idle_step()
        checked = None if targets is None else read_targets(batch, targets)
        by_row = read_row_weight(batch, row_weight)
        return batch.result(self._loss(batch, marginals, checked, self.imitation_weight(epoch), reduction, by_row))

    def _loss(
        self,
        batch: Batch,
        marginals: Tensor,
        targets: LossTargets | None,
        imitation: float,
        reduction: str,
        row_weight: Tensor | None,
    ) -> Tensor:
        class_weight = self.class_weight
        unweighted = class_weight is None and row_weight is None
        # Each term is a mean of its own: the teacher's over every output, and the targets' over the known ones.
        teacher_share: Tensor | float = 1 / (batch.rows or 1) if reduction == "mean" else 1.0
        target_share = teacher_share
        if reduction == "token_mean" or not unweighted:
            taught = batch.cells(len(batch.layout.outputs))
            teacher_share = share_in_mean(reduction, taught.to(marginals.dtype), taught, row_weight)
            if targets is not None:
                counts = targets.counts(batch, class_weight)
                target_share = share_in_mean(reduction, counts, targets.known(batch), row_weight)
        teacher_share = teacher_share * imitation
        target_share = target_share * (1 - imitation)
        mixture = Mixture(batch, marginals, teacher_share, targets, target_share, class_weight, self.label_smoothing)
        plain = unweighted and not self.label_smoothing and (targets is None or targets.shares is None)
        plain = plain and not batch.layout.mixed  # the kernel reads every output at every unmasked position
        if not (plain and self.rules.options["backend"] == "auto" and kernel_may_read(batch.logits, marginals)):
            return weighted(batch, mixture.by_pytorch(batch.logits), reduction, row_weight)
        if reduction == "none":
            return batch.unflattened(mixture.by_kernel(True))
        return mixture.by_kernel(False)

    def _count_idle_step(self) -> None:
        """A schedule that is never told the epoch cannot be told apart from a long first epoch, so it only warns."""
        self._idle_steps += 1
        if self._idle_steps == IDLE_STEPS:
            warnings.warn(
                f"The rules have taught nothing in {IDLE_STEPS:,} steps, since the imitation schedule is still at "
                "epoch 0. Pass epoch= to the loss, or call its step() after each epoch.",
                stacklevel=2,
            )
