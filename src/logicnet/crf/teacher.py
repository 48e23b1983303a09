"""Every query about a CRF, on the circuit of its trellis."""

import torch
from torch import Tensor

from logicnet.backends.circuit_inputs import CircuitInputs
from logicnet.crf.trellis import Trellis
from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.batch import Batch
from logicnet.tensors.layout_index import MAX_LOGIT
from logicnet.tensors.masked_logits import FLOOR, has_extreme, shrunken


def transition_table(transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """[K + 1, K + 1], by the tag before and the tag after. K stands for what lies off either end of the sequence.

    >>> transition_table(torch.tensor([[1.0]]), torch.tensor([2.0]), torch.tensor([3.0])).tolist()
    [[1.0, 3.0], [2.0, 0.0]]
    """
    last_row = torch.nn.functional.pad(start, (0, 1))
    return torch.cat([torch.cat([transitions, end[:, None]], 1), last_row[None]])


class ChainTeacher(Teacher):
    """The teacher of some rules, with the negated transitions added to its energy. `CRF.teacher` makes one.

    Args:
        rules: The rules of the trellis.
        trellis: What is walked.
        batch: The checked arguments.
        table: From `transition_table`.
    """

    def __init__(self, rules: Rules, trellis: Trellis, batch: Batch, table: Tensor) -> None:
        super().__init__(rules.engine, batch, rules.options["backend"] == "auto")
        self._trellis = trellis
        # People forbid a transition with a score of -1e4, beside which float32 would keep three decimals.
        self._costs = trellis.costs(batch).to(batch.wide)
        self._table = table.to(batch.device).to(batch.wide).clamp(-MAX_LOGIT, MAX_LOGIT)
        extras = trellis.extras(self._costs, self._table)
        # The back ends look for NaN in the logits only.
        logits = batch.logits.to(batch.wide) + self._table.detach().sum() * 0
        self.inputs = self.inputs._replace(circuit=trellis.circuit, logits=logits, extras=extras)
        self._raw_inputs = self.inputs
        # A back end reports the rows that took a masked logit, but not those that took a masked transition.
        if has_extreme(self._table):
            self.inputs = self._with_masks_shrunk()
            self._log_z_is_circuits = False  # a loss that holds a mask has to get its true size back

    def _has_extreme(self) -> bool:
        return has_extreme(self.batch.logits) or has_extreme(self._table)

    def _with_masks_shrunk(self) -> CircuitInputs:
        """Logits and transitions are shrunk together, since a row may have to choose between a mask in each."""
        batch = self.batch
        if self.inputs is not self._raw_inputs or not self._has_extreme():
            return self.inputs
        sizes = self._table.detach().abs().flatten()
        is_mask = sizes > FLOOR
        # A transition may be taken at every position, so each size of mask is entered that often.
        repeats = sizes[is_mask].unique().repeat(batch.length)
        finite_costs = self._costs.detach().nan_to_num(0.0, 0.0, 0.0).abs().amax((1, 2))
        energy = (finite_costs + sizes.masked_fill(is_mask, 0).nan_to_num().max()) * (batch.length + 1)
        columns = batch.without_masked(self.inputs.logits.reshape(batch.rows, batch.length, self._trellis.tags))
        pieces = [columns.flatten(1), self._table.flatten(), repeats]
        together = torch.cat([piece.expand(batch.rows, -1) for piece in pieces], 1)
        logits, tables, _ = shrunken(together, energy[:, None]).split([piece.shape[-1] for piece in pieces], 1)
        extras = self._trellis.extras(self._costs, tables)
        return self.inputs._replace(logits=logits.reshape(batch.logits.shape), extras=extras)

    def _answered(self, result: Tensor, log_z: Tensor | None) -> Tensor:
        if self._table.isnan().any():
            raise RuleError("The CRF's transitions hold NaN, so it has no answer.")
        return super()._answered(result, log_z)
