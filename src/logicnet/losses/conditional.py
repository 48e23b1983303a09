"""Training the teacher itself on the targets."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from logicnet.teachers.exact import check_reduction, no_compile, reduce
from logicnet.teachers.leaf_weights import Weights
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, target_mask

if TYPE_CHECKING:
    from logicnet.rules import Rules


class ConditionalLoss(nn.Module):
    """-log q(targets) = log Z(all) - log Z(targets), for each row or whole sequence.

    Targets of -100 are summed over, so a row with a few known outputs teaches the others through the rules. Targets
    that break a hard rule raise `Unsatisfiable`. The trained logits mean something only together with the rules:
    predict with `rules.predict`. It costs two passes over the circuit.
    """

    def __init__(self, rules: "Rules", strength: float = 1.0, reduction: str = "mean") -> None:
        super().__init__()
        self.rules, self.strength, self.reduction = rules, strength, check_reduction(reduction)

    @no_compile
    def forward(
        self,
        logits: Logits,
        targets: Any,
        given: Given = None,
        mask: Any = None,
        known: Any = None,
        strength: Any = None,
        weights: Weights = None,
        reduction: str | None = None,
    ) -> Tensor:
        mask = target_mask(self.rules.layout, targets, mask)
        teacher = self.rules.teacher(
            logits, given, mask, known, self.strength if strength is None else strength, weights
        )
        return reduce(0 - teacher._log_prob(targets, "targets"), reduction or self.reduction).to(teacher._dtype)
