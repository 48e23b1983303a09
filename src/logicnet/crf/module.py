"""`CRF`: learned transitions between tags, together with sequence rules."""

import copy
from numbers import Integral
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from logicnet.capture.hooks import capturable
from logicnet.crf.teacher import ChainTeacher, transition_table
from logicnet.crf.trellis import Trellis
from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.arrays import Arrays, from_arrays, holds_arrays, to_arrays
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike, read_assignment, target_mask
from logicnet.tensors.reduction import check_reduction
from logicnet.tensors.rule_weights import Weights

if TYPE_CHECKING:  # it loads Numba, so it waits until it is used
    from logicnet.crf.launch import ChainCall

INITIAL_RANGE = 0.1


class CRF(nn.Module):
    """A linear-chain conditional random field (Lafferty et al., 2001) whose tags obey rules. It is always exact.

    A sequence's score is the sum of its tags' logits and of its transitions, less what the soft rules charge it. One
    that breaks a hard rule is impossible. The arguments that the methods share are as in `Rules`, with the batch first.

    Args:
        rules: Sequence rules with one class output, or a number of tags for no rules.

    Attributes:
        transitions: The score of a tag and the next one, [tags, tags].
        start_transitions: The score of the first tag, [tags].
        end_transitions: The score of the last tag, [tags].
        rules: The rules. For a number of tags they declare the class, and nothing else.

    Raises:
        RuleError: The rules have other outputs, or links.
        Intractable: They have too much to remember for their budget.

    >>> crf = CRF(Rules.tagging(["O", "B-X", "I-X"]))
    >>> logits = torch.tensor([[[2.0, 1, 0], [0, 1, 4]]])
    >>> crf(logits, torch.tensor([[1, 2]])).backward()
    >>> crf.predict(logits)
    tensor([[1, 2]])
    """

    def __init__(self, rules: Rules | int) -> None:
        super().__init__()
        if not isinstance(rules, Rules):
            if isinstance(rules, bool) or not isinstance(rules, Integral) or rules < 1:
                raise RuleError(f"A CRF takes Rules, or a number of tags from 1 up; got {rules!r:.80}.")
            rules = Rules(f"class tag[*]: 0..{int(rules) - 1}")
        self.rules = rules
        self.trellis = Trellis(rules)
        self.start_transitions = nn.Parameter(torch.empty(rules.width))
        self.end_transitions = nn.Parameter(torch.empty(rules.width))
        self.transitions = nn.Parameter(torch.empty(rules.width, rules.width))
        self.reset_parameters()

    @property
    def num_tags(self) -> int:
        """The number of tags."""
        return self.rules.width

    def reset_parameters(self) -> None:
        """Draw every score uniformly between -0.1 and 0.1."""
        for scores in self.start_transitions, self.end_transitions, self.transitions:
            nn.init.uniform_(scores, -INITIAL_RANGE, INITIAL_RANGE)

    @capturable("loss")
    def forward(
        self,
        logits: Logits,
        targets: TensorLike,
        mask: TensorLike | None = None,
        reduction: str = "mean",
        *,
        given: Given = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
    ) -> Tensor:
        """The negative log-likelihood of the targets.

        Args:
            logits: [..., time, tags].
            targets: [..., time]. A position whose target is -100 is summed over, or with no mask taken out.
            mask: [..., time], true for the positions that count. The others' neighbours are joined.
            reduction: "mean" or "sum" over the rows, "token_mean" over the positions that have a target, or "none".

        Returns:
            A scalar, or with `reduction="none"` a loss for each row.

        Raises:
            Unsatisfiable: Some row's targets break a hard rule.

        >>> CRF(3)(torch.zeros(8, 5, 3), torch.zeros(8, 5, dtype=torch.long), reduction="none").shape
        torch.Size([8])
        """
        mask = target_mask(self.rules.layout, targets, mask)
        batch = self.rules.batch(logits, given, mask, None, strength, weights, for_kernel=True)
        known = read_assignment(batch, targets, "targets")
        scale = _scale(reduction, known)

        def by_circuit(scores: Tensor, *parameters: Tensor) -> Tensor:
            own_batch = copy.copy(batch)
            own_batch.logits = scores
            own_batch.dtype = scores.dtype  # half precision could not hold the sum
            own_batch.home = None
            teacher = ChainTeacher(self.rules, self.trellis, own_batch, transition_table(*parameters))
            losses = teacher.conditional_loss(known.reshape(batch.grid), "none")
            return losses if scale is None else losses.sum() * scale

        call = self._kernel_call(batch)
        loss = None if call is None else call.loss(known, scale, by_circuit)
        if loss is None:
            loss = by_circuit(batch.logits, *self._scores())
        return batch.result(loss)

    @capturable("assignment")
    def predict(
        self,
        logits: Logits | Arrays,
        mask: TensorLike | None = None,
        *,
        given: Given = None,
        known: TensorLike | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
    ) -> Any:
        """The most probable tags, which never break a hard rule.

        Returns:
            Integers [..., time], with -100 at masked positions. They are a NumPy array if the logits were.

        >>> CRF(2).predict(torch.tensor([[[0.0, 9], [0, 9], [9, 0]]]), torch.tensor([[True, False, True]]))
        tensor([[   1, -100,    0]])
        """
        as_arrays = holds_arrays(logits)
        tensors: Any = from_arrays(logits, "logits") if as_arrays else logits
        batch = self.rules.batch(tensors, given, mask, known, strength, weights, for_kernel=True)
        with torch.no_grad():
            call = self._kernel_call(batch) if known is None else None
            paths = None if call is None else call.best_paths()
            if paths is None:
                paths = ChainTeacher(self.rules, self.trellis, batch, self.table()).mode
        return to_arrays(paths) if as_arrays else batch.at_home(paths)

    @capturable("teacher")
    def teacher(
        self,
        logits: Logits,
        mask: TensorLike | None = None,
        *,
        given: Given = None,
        known: TensorLike | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
    ) -> Teacher:
        """The CRF's distribution, to ask for its `marginals`, `topk`, `sample`, `log_prob`, `entropy` and more.

        As for any teacher, its `log_partition` is that of the logits after a log-softmax.

        >>> CRF(Rules.tagging(["O", "B-X", "I-X"])).teacher(torch.zeros(1, 4, 3)).marginals[0, 0, 2].item()
        0.0
        """
        batch = self.rules.batch(logits, given, mask, known, strength, weights, for_kernel=True)
        return ChainTeacher(self.rules, self.trellis, batch, self.table())

    def table(self) -> Tensor:
        """All the scores as [tags + 1, tags + 1]: the start's are the last row, and the end's the last column.

        >>> CRF(3).table().shape
        torch.Size([4, 4])
        """
        return transition_table(*self._scores())

    def _scores(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.transitions, self.start_transitions, self.end_transitions

    def _kernel_call(self, batch: Batch) -> "ChainCall | None":
        from logicnet.crf.launch import ChainCall

        if self.rules.options["backend"] != "auto" or not batch.logits.is_cpu:
            return None
        call = ChainCall(self.trellis, batch, self._scores())
        return call if call.possible else None

    def extra_repr(self) -> str:
        return f"{self.num_tags} tags, {self.rules!r}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "trellis"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.trellis = Trellis(self.rules)


def _scale(reduction: str, targets: Tensor) -> float | None:
    """What the sum of the rows' losses is multiplied by, or None if they are not summed."""
    if reduction == "token_mean":
        return 1 / max(int((targets >= 0).sum()), 1)
    if check_reduction(reduction) == "none":
        return None
    return 1.0 if reduction == "sum" else 1 / max(len(targets), 1)
