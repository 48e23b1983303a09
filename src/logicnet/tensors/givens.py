"""Checking the givens of a call against the way the rules use them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from logicnet.errors import RuleError, did_you_mean
from logicnet.language.ast import Declaration, Rule
from logicnet.language.ir import GIVEN, Compare, CountLimit, GivenTruth, GivenValue, Grounding, walk
from logicnet.language.layout import Layout
from logicnet.tensors.facts import Facts
from logicnet.tensors.inputs import BatchShape, as_tensor

Given = Mapping[str, Any] | None


@dataclass(frozen=True)
class Interval:
    """A given whose truth is known only to lie from `low` to `high`. Only soft rules may read it, as a truth.

    Each rule then has a lower and an upper truth. The teacher charges for the upper: only what is surely violated.
    """

    low: Any
    high: Any


class Givens:
    """Which givens the rules read, and which of those must be truths."""

    def __init__(self, layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding]) -> None:
        self.layout, self.declarations = layout, layout.of_kind("given")
        self.names = {declaration.name for declaration in layout.of_kind("given", "link")}
        self.used: set[int] = set()
        self.truths: dict[int, Rule] = {}  # a slot that is read as a truth, and its strictest rule
        self.amounts: dict[int, Rule] = {}  # a slot that is read as a number, and a rule that does
        self.crisp: dict[int, Rule] = {}  # a slot that a soft rule needs to be 0 or 1, and that rule
        for grounding in sorted(groundings, key=lambda grounding: rules[grounding.rule].weight is None):
            if not grounding.node.uses & GIVEN:
                continue
            rule = rules[grounding.rule]
            self.crisp.update(dict.fromkeys(grounding.crisp_givens, rule))
            for node in walk([grounding.node]):
                if isinstance(node, GivenValue):
                    self.used.add(node.slot)
                elif isinstance(node, GivenTruth):
                    self.truths[node.given.slot] = rule
                elif isinstance(node, Compare | CountLimit):
                    slots = [leaf.slot for leaf in walk([node]) if isinstance(leaf, GivenValue)]
                    self.amounts.update(dict.fromkeys(slots, rule))
        self.hard = {slot: rule for slot, rule in self.truths.items() if rule.weight is None}

    def check_names(self, given: Given) -> Mapping[str, Any]:
        if given is not None and not isinstance(given, Mapping):
            raise RuleError(f"given should be a dict by name; got {type(given).__name__}.")
        for name in (given or {}).keys() - self.names:
            raise RuleError(f'"{name}" is not a declared given.{did_you_mean(str(name), self.names)}')
        return given or {}

    def facts(
        self,
        frame: BatchShape,
        given: Given,
        outputs: Tensor | None = None,
        packed: bool = True,
        intervals: bool = False,
    ) -> Facts:
        """The facts of a batch; `outputs` is [rows, time, outputs]. `intervals` says that the caller can read them.

        A `packed` sequence has its masked positions moved to the end, and one more position after that.
        """
        given = self.check_names(given)
        if vague := {name: value for name, value in given.items() if isinstance(value, Interval)}:
            if not intervals:
                raise RuleError(f'The given "{min(vague)}" is an interval, which only the teacher and check can read.')
            low = self.facts(frame, {**given, **{name: value.low for name, value in vague.items()}}, outputs, packed)
            high = self.facts(frame, {**given, **{name: value.high for name, value in vague.items()}}, None, packed)
            widths = (high.givens - low.givens).permute(1, 2, 0)
            reason = "It should not end below its start."
            self._refuse(frame, widths, lambda x: x < 0, dict.fromkeys(self.used), reason, "is an interval of width")
            self._require_points(frame, widths, self.amounts | self.crisp | self.hard)
            return replace(low, upper=high.givens)
        columns = []
        single: set[int] = set()
        for declaration in self.declarations:
            first, size = self.layout.first[declaration.name], prod(declaration.shape)
            if declaration.name not in given and self.used.intersection(range(first, first + size)):
                raise RuleError(
                    f'The rules need the given "{declaration.name}". Pass given={{"{declaration.name}": ...}}.'
                )
            column = _shaped(frame, declaration, given.get(declaration.name, 0))
            single.update(range(first, first + size) if column.is_floating_point() and column.itemsize < 8 else ())
            if frame.mask is not None and declaration.sequence:
                column = column.masked_fill(~frame.mask[..., None], 0)
            columns.append(column.to(frame.wide))
        columns = columns or [torch.zeros(frame.rows, frame.length, 0, dtype=frame.wide, device=frame.device)]
        values, alive = torch.cat(columns, -1), frame.kept()
        self._check_values(frame, values)
        if packed and self.layout.sequence:
            order, alive = frame.packing()
            order = torch.cat([order, order.new_zeros(frame.rows, 1)], 1)[..., None]
            alive = torch.cat([alive, alive.new_zeros(frame.rows, 1)], 1)
            values, outputs = _packed(values, order), outputs if outputs is None else _packed(outputs, order)
        moved = None if outputs is None else outputs.permute(2, 0, 1).contiguous()
        return Facts(values.permute(2, 0, 1).contiguous(), alive, frozenset(single), moved)

    def _check_values(self, frame: BatchShape, values: Tensor) -> None:
        if not torch.equal(values, values.detach().clamp(0, 1)):
            self._refuse(frame, values, torch.isnan, dict.fromkeys(self.used), "A given must be known for every row.")
            reason = 'Rule "{}" reads it as a truth, which lies in [0, 1].'
            self._refuse(frame, values, lambda x: (x < 0) | (x > 1), self.truths, reason)
        self._refuse(frame, values, _is_fraction, self.hard, 'The hard rule "{}" needs exactly 0 or 1.')
        self._refuse(frame, values, _is_fraction, self.crisp, 'Rule "{}" counts it with outputs, and needs 0 or 1.')

    def require_yes_or_no(self, frame: BatchShape, facts: Facts, slots: Mapping[int, Rule]) -> None:
        reason = 'Rule "{}" adds up too many givens for the teacher to read them as fractions. Pass 0 or 1.'
        if not slots:
            return
        self._refuse(frame, facts.givens.permute(1, 2, 0), _is_fraction, slots, reason)
        if facts.upper is not None:
            self._require_points(frame, (facts.upper - facts.givens).permute(1, 2, 0), slots)

    def _require_points(self, frame: BatchShape, widths: Tensor, slots: Mapping[int, Rule]) -> None:
        reason = 'Rule "{}" needs one value: only a soft rule that reads it as a truth can take an interval.'
        self._refuse(frame, widths, lambda x: x > 0, slots, reason, "is an interval of width")

    def _refuse(
        self,
        frame: BatchShape,
        values: Tensor,
        test: Callable[[Tensor], Tensor],
        rules: Mapping[int, Any],
        reason: str,
        verb: str = "is",
    ) -> None:
        """Raise for the first of the slots in `rules` whose value passes `test`."""
        if rules and (bad := test(values[..., list(rules)])).any():
            row, step, column = bad.nonzero()[0].tolist()
            slot = list(rules)[column]
            found = f'The given "{self.layout.givens[slot]}" {verb} {values[row, step, slot].item():g}'
            raise RuleError(f"{found} in {frame.item(row)}. {reason.format(rules[slot] and rules[slot].title)}")


def _is_fraction(values: Tensor) -> Tensor:
    return values.frac() != 0


def _packed(values: Tensor, order: Tensor) -> Tensor:
    if not values.shape[1]:
        return values.new_zeros(len(values), 1, values.shape[2])
    return values.take_along_dim(order, 1)


def _shaped(frame: BatchShape, declaration: Declaration, value: Any) -> Tensor:
    """[rows, time, size]. Leading batch axes may be left out, as for samples, and one value serves every row."""
    tensor = as_tensor(value, f'given "{declaration.name}"', frame.device)
    full = (*(frame.grid if declaration.sequence else frame.shape), *declaration.shape)
    size, length = prod(declaration.shape), frame.length if declaration.sequence else 1
    if tensor.shape == full and length == frame.length:
        return tensor.reshape(frame.rows, length, size)
    if tensor.shape == (*full[: len(full) - len(declaration.shape)], size):
        tensor = tensor.reshape(full)
    batched = min(1 + declaration.sequence + len(declaration.shape), len(full)) <= tensor.ndim <= len(full)
    stretches = batched and all(a in (1, b) for a, b in zip(tensor.shape[::-1], full[::-1], strict=False))
    if not (stretches or tensor.shape in ((), declaration.shape)):
        raise RuleError(f'The given "{declaration.name}" should have shape {full}; got {tuple(tensor.shape)}.')
    return tensor.expand(full).reshape(frame.rows, length, size).expand(-1, frame.length, -1)
