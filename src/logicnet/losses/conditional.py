"""Training the teacher itself on the targets."""

from math import log

import torch
from torch import Tensor, nn

from logicnet.capture.hooks import capturable
from logicnet.losses.targets import (
    LossTargets,
    Masses,
    check_class_weight,
    check_loss_reduction,
    check_smoothing,
    mask_of,
    read_row_weight,
    read_targets,
    share_in_mean,
    weighted,
)
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Assignment, Logits, TensorLike
from logicnet.tensors.layout_index import MAX_LOGIT, on_device
from logicnet.tensors.rule_weights import Weights

# A label's chance of being false is 1 less its marginal, which below this has too few digits for a logarithm.
SMALLEST_MARGINAL = 1e-10


class ConditionalLoss(nn.Module):
    """-log q(targets) = log Z(all) - log Z(targets), for each row or whole sequence.

    The trained logits mean something only together with the rules: predict with `rules.predict`. It costs two passes
    over the circuit.

    Class weights, label smoothing and soft targets are about single outputs, so what they add is a cross-entropy on
    the teacher's marginals, at the cost of a few more passes. It leaves out the values that the hard rules forbid.

    Args:
        rules: What the teacher q obeys.
        strength: Multiplies the weight of every soft rule.
        reduction: "mean" or "sum" over the rows, "token_mean" over the known targets, or "none".
        class_weight: A weight for each logit column. For a class that is `cross_entropy`'s `weight`, and for a label
            it is `pos_weight`.
        label_smoothing: The share of each target that is spread evenly over its output's possible values.

    >>> import torch
    >>> loss = ConditionalLoss(Rules("label bird, animal; bird -> animal"))
    >>> loss(torch.zeros(1, 2), [[1, 1]])  # one of three valid outputs
    tensor(1.0986)
    """

    class_weight: Tensor | None

    def __init__(
        self,
        rules: Rules,
        strength: float = 1.0,
        reduction: str = "mean",
        *,
        class_weight: TensorLike | None = None,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.rules = rules
        self.strength = strength
        self.reduction = check_loss_reduction(reduction)
        self.register_buffer("class_weight", check_class_weight(rules.layout, class_weight))
        self.label_smoothing = check_smoothing(label_smoothing)

    @capturable("loss")
    def forward(
        self,
        logits: Logits,
        targets: Assignment,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike | None = None,
        weights: Weights = None,
        reduction: str | None = None,
        *,
        row_weight: TensorLike | None = None,
    ) -> Tensor:
        """The loss. The other arguments are as in `Rules`; `strength` and `reduction` replace this module's own.

        Args:
            logits: [..., width], or [..., time, width], or a dict by output.
            targets: An assignment. Entries of -100 are summed over, so a few known outputs teach the others through
                the rules. A sequence with no mask loses the positions that have no target. Floats that are shaped like
                the logits are soft targets.
            row_weight: Multiplies each row's loss. A mean is then a weighted one.

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.

        Raises:
            Unsatisfiable: Some row's targets break a hard rule.
        """
        rules = self.rules
        reduction = check_loss_reduction(reduction or self.reduction)
        if strength is None:
            strength = self.strength
        mask = mask_of(rules.layout, logits, targets, mask)
        teacher = rules.teacher(logits, given, mask, known, strength, weights)
        batch = teacher.batch
        checked = read_targets(batch, targets)
        class_weight = self.class_weight
        joint_only = class_weight is None and not self.label_smoothing and checked.shares is None
        if joint_only and row_weight is None and reduction != "token_mean":
            return batch.result(teacher.target_loss(checked.certain, reduction))
        losses = teacher.target_loss(checked.certain, "none").reshape(batch.rows)
        if not joint_only:
            losses = self._with_marginal_terms(losses, teacher, checked, mask, known)
        by_row = read_row_weight(batch, row_weight)
        share = share_in_mean(reduction, checked.counts(batch, class_weight), checked.known(batch), by_row)
        return batch.result(weighted(batch, losses, reduction, by_row) * share)

    def _with_marginal_terms(
        self, joint: Tensor, teacher: Teacher, targets: LossTargets, mask: TensorLike | None, known: Assignment | None
    ) -> Tensor:
        """Each row's loss under the options, from `joint`, which is -log q(its certain targets).

        The options set an amount for each value. The part of it that all certain targets have in common goes to
        `joint`, and the rest is charged for value by value, on the teacher's marginals.
        """
        batch = teacher.batch
        index = batch.index
        logits = batch.logits.to(batch.wide)
        precise = self.rules.teacher(logits, batch.given, mask, known, batch.strength, batch.weights)
        marginals = _by_value(precise)
        possible = None
        if self.label_smoothing or targets.shares is not None:
            # With no preference of the network's or of a soft rule, only what cannot be has no chance.
            with torch.no_grad():
                neutral = _by_value(self.rules.teacher(torch.zeros_like(logits), batch.given, mask, known, 0.0))
            possible = Masses(
                (neutral.true > 0) | (marginals.true > 0),
                torch.maximum(neutral.false, marginals.false) > SMALLEST_MARGINAL,
            )
        wanted = targets.masses(batch, self.class_weight, self.label_smoothing, possible)
        common: Tensor | float = 1 - self.label_smoothing
        if self.class_weight is not None:
            least = self.class_weight.to(joint).min()
            common = common * (least.clamp(max=1) if index.is_label.any() else least)  # a false label weighs one
        certain = LossTargets(targets.certain).masses(batch, None, 0.0)
        student = batch.without_unread(logits.reshape(marginals.true.shape)).clamp(-MAX_LOGIT, MAX_LOGIT)
        true = (wanted.true - common * certain.true) * _log(marginals.true, index.log_probs(student))
        false = (wanted.false - common * certain.false) * _log(marginals.false, nn.functional.logsigmoid(-student))
        return common * joint - (true + false).sum((1, 2)).to(joint.dtype)


def _by_value(teacher: Teacher) -> Masses:
    """The teacher's probability of each value."""
    batch = teacher.batch
    true = teacher.column_marginals().reshape(batch.rows, batch.length, batch.layout.width)
    return Masses(true, (1 - true) * on_device(batch.index.is_label, true))


def _log(marginals: Tensor, own: Tensor) -> Tensor:
    """Their logarithms. For one that is too small, the network's `own` log probability stands in, made as small."""
    stand_in = own - (own.detach() - log(SMALLEST_MARGINAL)).clamp(min=0)
    return torch.where(marginals < SMALLEST_MARGINAL, stand_in, marginals.clamp(min=SMALLEST_MARGINAL).log())
