"""Training the teacher itself on the targets."""

from torch import Tensor, nn

from logicnet._compat import no_compile
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike, target_mask
from logicnet.tensors.reduction import check_reduction
from logicnet.tensors.rule_weights import Weights


class ConditionalLoss(nn.Module):
    """-log q(targets) = log Z(all) - log Z(targets), for each row or whole sequence.

    The trained logits mean something only together with the rules: predict with `rules.predict`. It costs two passes
    over the circuit.

    Args:
        rules: What the teacher q obeys.
        strength: Multiplies the weight of every soft rule.
        reduction: "mean" or "sum" over the rows, or "none".

    >>> import torch
    >>> loss = ConditionalLoss(Rules("label bird, animal; bird -> animal"))
    >>> loss(torch.zeros(1, 2), [[1, 1]])  # one of three valid outputs
    tensor(1.0986)
    """

    def __init__(self, rules: Rules, strength: float = 1.0, reduction: str = "mean") -> None:
        super().__init__()
        self.rules = rules
        self.strength = strength
        self.reduction = check_reduction(reduction)

    @no_compile
    def forward(
        self,
        logits: Logits,
        targets: TensorLike,
        given: Given = None,
        mask: TensorLike | None = None,
        known: TensorLike | None = None,
        strength: TensorLike | None = None,
        weights: Weights = None,
        reduction: str | None = None,
    ) -> Tensor:
        """The loss. The other arguments are as in `Rules`; `strength` and `reduction` replace this module's own.

        Args:
            logits: [..., width], or [..., time, width], or a dict by output.
            targets: An assignment. Entries of -100 are summed over, so a few known outputs teach the others through
                the rules. A sequence with no mask loses the positions that have no target.

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.

        Raises:
            Unsatisfiable: Some row's targets break a hard rule.
        """
        if strength is None:
            strength = self.strength
        mask = target_mask(self.rules.layout, targets, mask)
        teacher = self.rules.teacher(logits, given, mask, known, strength, weights)
        return teacher.conditional_loss(targets, reduction or self.reduction)
