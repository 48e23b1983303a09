"""From the givens, the rule weights and the strength of a call to the log weights of a circuit's extra leaves."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import is_transforming, kernel_may_read
from logicnet.backends.cpu.leaf_program import LeafProgram
from logicnet.compiler.leaves import HARD, LeafWeight
from logicnet.evaluation.evaluator import NEARLY_ONE, Evaluator
from logicnet.evaluation.schedule import Plan
from logicnet.language.ast import Rule
from logicnet.language.ir import Const, GivenTruth, Not
from logicnet.tensors.batch import Batch
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Givens
from logicnet.tensors.layout_index import on_device
from logicnet.tensors.rule_weights import per_row, unweighted

# From this many in a batch, switches are quicker to read as whole columns than one at a time by a `LeafProgram`.
MANY_SWITCHES = 4096


class LeafWeigher:
    """Gives the log weights of a list of leaves: each is -rate x (1 - truth), or for a hard one 0 or -inf.

    Where it can, a `LeafProgram` works out the truths from the givens. Otherwise the `Evaluator` does.

    Args:
        rules: The rules that the leaves name by number.
        leaves: Each one's truth, rule and share.
    """

    def __init__(self, rules: Sequence[Rule], leaves: Sequence[LeafWeight]) -> None:
        self.rules = rules
        self.leaves = leaves
        self._constants = [float(leaf.truth.value) for leaf in leaves if isinstance(leaf.truth, Const)]
        self._reads_givens = len(self._constants) < len(leaves)
        self._rule_of_leaf = np.array([leaf.rule for leaf in leaves], np.int64)
        self._shares = np.array([leaf.share for leaf in leaves], float)
        self._is_hard = self._rule_of_leaf == HARD
        self._switches = _Switches.among(rules, leaves)
        self._last: tuple[tuple[float, torch.dtype, torch.device], Tensor, np.ndarray | None] | None = None
        self._program: tuple[Givens, LeafProgram | None] | None = None

    @cached_property
    def _plan(self) -> Plan:
        return Plan([leaf.truth for leaf in self.leaves])

    def log_weights(self, batch: Batch, use_kernel: bool = True) -> Tensor:
        """[rows or 1, positions or 1, leaves], differentiable in the givens, the weights and the strength."""
        dtype = batch.logits.dtype
        if self._switches is not None and not batch.layout.sequence:
            many = batch.rows * len(self.leaves) > MANY_SWITCHES
            if many or not use_kernel:
                return self._switches.log_weights(batch)
        program = self._program_for(batch.givens) if self._reads_givens and use_kernel else None
        strength = batch.strength
        if not isinstance(strength, (float, int)) or not (batch.weights is None or unweighted(batch.weights)):
            return self._under_own_weights(batch, program).to(dtype)
        # What the givens play no part in is kept from the last call: the rates, or else the whole result.
        key = (strength, dtype, batch.device)
        last = self._last
        if last is None or last[0] != key:
            with torch.inference_mode(False):  # a later call may need a gradient
                # With no leaves only the strength needs checking, and stored rules can stay unparsed.
                kept = self._rates(batch.rule_weights() if self.leaves else per_row(batch, strength, "strength"))
                if not self._reads_givens:
                    kept = self._charged(kept, batch.facts).to(dtype)
            last = (key, kept, kept.numpy().ravel() if kernel_may_read(kept) else None)
            if not is_transforming():
                self._last = last
        _, kept, rates = last
        if not self._reads_givens:
            return kept
        if program is not None and rates is not None:
            found = program.log_weights(batch, rates, dtype)
            if found is not None:
                return found
        return self._charged(kept, batch.facts).to(dtype)

    def _program_for(self, givens: Givens) -> LeafProgram | None:
        if self._program is None or self._program[0] is not givens:
            self._program = (givens, LeafProgram.of(givens, self.leaves))
        return self._program[1]

    def _under_own_weights(self, batch: Batch, program: LeafProgram | None) -> Tensor:
        """For rates that differ by row or need a gradient. The kernel then finds only what they multiply."""
        rates = self._rates(batch.rule_weights())
        unit = None if program is None else program.log_weights(batch, np.ones(len(self.leaves)), torch.float64)
        if unit is None:
            return self._charged(rates, batch.facts)
        is_hard = on_device(self._is_hard, unit)
        return torch.where(is_hard, unit, rates * unit.masked_fill(is_hard, 0))

    def under(self, table: Tensor, facts: Callable[[], Facts]) -> Tensor:
        """The same in the type of `table`, which is from `rule_weights`. `facts` is called only if givens are read."""
        return self._charged(self._rates(table), facts)

    def _rates(self, table: Tensor) -> Tensor:
        """What each leaf costs where its truth is zero, [rows or 1, 1, leaves]."""
        shares = torch.from_numpy(self._shares).to(table)
        return (table[:, on_device(self._rule_of_leaf, table)] * shares)[:, None]

    def _charged(self, rates: Tensor, facts: Callable[[], Facts]) -> Tensor:
        if self._reads_givens:
            upper_bound = self._plan.run(Evaluator(facts()))[:, -1]  # only what is surely violated is charged
            truth = upper_bound.permute(1, 2, 0)
        else:
            truth = rates.new_tensor(self._constants)
        soft = rates * (truth - 1)
        if not self._is_hard.any():
            return soft
        hard = torch.where(truth < NEARLY_ONE, -inf, 0.0)
        return torch.where(on_device(self._is_hard, rates), hard, soft)


class _Switches:
    """Hard leaves that are each one given or its negation, as for a mask of candidates, and the `others` beside them.

    There may be as many as logits. So they are read straight from the caller's tensor, and not evaluated as formulas,
    which takes a dozen passes in float64.
    """

    def __init__(self, slots: list[int], negated: list[bool], places: list[int], others: LeafWeigher) -> None:
        self.slots = _slice_or_array(slots)
        self.negated = np.array(negated) if any(negated) else None
        self.others = others
        self.order = _slice_or_array(np.argsort(places).tolist())

    @classmethod
    def among(cls, rules: Sequence[Rule], leaves: Sequence[LeafWeight]) -> "_Switches | None":
        """None unless some leaves are switches, and no other reads a given."""
        slots = []
        negated = []
        places = []
        other_places = []
        for place, leaf in enumerate(leaves):
            truth = leaf.truth.operand if isinstance(leaf.truth, Not) else leaf.truth
            if leaf.rule == HARD and isinstance(truth, GivenTruth) and truth.given.place is None:
                slots.append(truth.given.slot)
                negated.append(truth is not leaf.truth)
                places.append(place)
            elif isinstance(leaf.truth, Const):
                other_places.append(place)
            else:
                return None
        if not places:
            return None
        return cls(slots, negated, places + other_places, LeafWeigher(rules, [leaves[place] for place in other_places]))

    def log_weights(self, batch: Batch) -> Tensor:
        """[rows, 1, leaves]. Reading the givens checks that they are 0 or 1."""
        others = self.others.log_weights(batch)  # even if there are none, this checks the strength and the weights
        is_on = _columns(batch.given_table().values.detach(), self.slots)
        if self.negated is not None:
            is_on = is_on.bool() ^ on_device(self.negated, is_on)
        # 1 - 1/x takes 1 to 0 and 0 to -inf, several times as fast as `where`, which branches on each entry.
        switches = is_on.to(batch.logits.dtype, copy=True).abs_().reciprocal_().neg_().add_(1)
        if not self.others.leaves:
            return switches
        return _columns(torch.cat([switches, others.expand(batch.rows, 1, -1)], -1), self.order)


def _slice_or_array(indices: list[int]) -> slice | np.ndarray:
    first = indices[0]
    if indices == list(range(first, first + len(indices))):
        return slice(first, first + len(indices))
    return np.array(indices, np.int64)


def _columns(values: Tensor, which: slice | np.ndarray) -> Tensor:
    if isinstance(which, slice):
        return values[..., which]
    return values.gather(-1, on_device(which, values).expand(*values.shape[:-1], -1))
