"""From a network's logits to a fuzzy or DL2 loss: what is compiled once for each reading, and run on each batch."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from logicnet.backends.cpu.bytecode import MAX_LOGIT
from logicnet.errors import RuleError
from logicnet.evaluation.checker import read_values
from logicnet.evaluation.comparisons import TOLERANCE, Tolerance
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding, Node
from logicnet.language.layout import Layout
from logicnet.losses.penalties.dl2 import Dl2, Thresholds
from logicnet.losses.penalties.fuzzy import Fuzzy
from logicnet.losses.penalties.ir import Form, Forms, total
from logicnet.losses.penalties.logic import Logic
from logicnet.losses.penalties.numba_backend import Fused
from logicnet.losses.penalties.operators import Setting
from logicnet.losses.penalties.torch_backend import Program, transformed
from logicnet.teachers.exact import check_reduction
from logicnet.teachers.leaf_weights import Weights, rule_weights, unweighted
from logicnet.tensors.givens import Given, Givens
from logicnet.tensors.inputs import BatchShape, Logits, read_logits
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.links import link_pairs

_WEIGHTED, _BY_RULE = range(2)


class _BothSigmoids(torch.autograd.Function):
    """σ(x) above σ(-x). PyTorch's slope, σ(x) (1 - σ(x)), is exactly zero from x = 17 on in float32."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        both = logits.new_empty(2 * len(logits), *logits.shape[1:])
        torch.neg(both[: len(logits)].copy_(logits), out=both[len(logits) :])
        ctx.save_for_backward(both.sigmoid_())
        return both

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        yes, no = ctx.saved_tensors[0].chunk(2)
        return torch.sub(*grad.chunk(2)).mul_(yes).mul_(no)


class Activation:
    """Logits [width, ...] to each column's value: a sigmoid, a softmax over a class, or a number as it is."""

    def __init__(self, layout: Layout) -> None:
        self.classes = layout_index_of(layout).classes
        self.numbers = [output.column for output in layout.outputs if output.kind == "number"]
        self.width = layout.width

    def __call__(self, logits: Tensor, against: bool = False) -> Tensor:
        """With `against`, `width` more rows follow, which hold the chance that each label is false."""
        if len(self.numbers) == self.width:
            return logits
        if not against:
            values = logits.contiguous().sigmoid()
        else:
            values = torch.cat([logits, -logits]).sigmoid() if transformed() else _BothSigmoids.apply(logits)
        for group in self.classes:
            index = torch.from_numpy(group).to(logits.device)
            shares = logits[index].clamp(-MAX_LOGIT, MAX_LOGIT).softmax(1)
            values = values.index_copy(0, index.flatten(), shares.flatten(0, 1).to(values.dtype))
        if self.numbers:
            index = torch.tensor(self.numbers, device=logits.device)
            values = values.index_copy(0, index, logits[index])
        return values


class Penalty:
    """One reading of the rules. `programs` has one for each link and one for no link."""

    def __init__(self, owner: "Penalties", programs: dict[str | None, Program]) -> None:
        self.owner, self.programs = owner, programs
        flat = list(programs) == [None] and not owner.layout.sequence and not owner.givens.used
        self.code = programs[None].code if flat and owner.use_kernel else None

    def __call__(
        self,
        logits: Logits,
        given: Given,
        mask: Any,
        strength: Any = 1.0,
        weights: Weights = None,
        reduction: str = "none",
        by_rule: bool = False,
        from_logits: bool = True,
        margin: float = 1.0,
        tolerance: float = TOLERANCE,
        inset: float = 0.0,
    ) -> Tensor:
        owner = self.owner
        tensor = read_logits(owner.layout, logits)
        frame = BatchShape(owner.layout, tuple(tensor.shape)[:-1], tensor.device, mask)
        check_reduction(reduction)
        if not isinstance(margin, Real) or not 0 < float(margin) < inf:
            raise RuleError(f"margin should be a number above zero; got {margin!r}.")
        setting = Setting(None, Tolerance.of(tolerance, tensor.dtype), margin, inset)
        columns = tensor if from_logits else read_values(frame, tensor, "logits")
        plain = not by_rule and unweighted(weights) and isinstance(strength, float | int) and 0 <= strength < inf
        scale = (strength if plain else 1) / (max(frame.rows, 1) if reduction == "mean" else 1)
        if plain and self.code and given is None and from_logits and tensor.is_cpu and not transformed():
            losses = self._fused(frame, tensor, setting, None if reduction == "none" else scale)
            scale = scale if reduction == "none" else 1
        else:
            losses = self._losses(frame, columns, given, setting, from_logits, _WEIGHTED if plain else _BY_RULE)
            if not plain:
                losses = losses[:, :, 0] * rule_weights(owner.rules, frame, strength, weights).T.to(losses.dtype)
                losses = losses.T if by_rule else losses.sum(0)
            losses = losses if reduction == "none" else losses.sum(0) if by_rule else losses.sum()
        losses = losses.reshape(frame.shape + (len(owner.rules),) * by_rule) if reduction == "none" else losses
        losses = losses if scale == 1 else losses * scale
        if tensor.requires_grad and not losses.requires_grad:
            losses = losses + tensor[..., :0].sum()  # no rule reads an output, yet backward() should work
        return losses if losses.dtype == tensor.dtype else losses.to(tensor.dtype)

    def _fused(self, frame: BatchShape, logits: Tensor, setting: Setting, scale: float | None) -> Tensor:
        program = self.programs[None]
        table = logits if logits.ndim == 2 else logits.reshape(frame.rows, frame.layout.width)
        table = self.owner.activation((table if table.itemsize >= 4 else table.float()).T[..., None], program.against)
        by_torch = partial(program.run, logits=None, setting=setting)
        return Fused.apply(table, self.code, setting.tolerance.absolute, scale, by_torch)

    def _losses(
        self, frame: BatchShape, columns: Tensor, given: Given, setting: Setting, from_logits: bool, result: int
    ) -> Tensor:
        """[rules or 1, rows, 1]. A linked pair gives half to each end."""
        owner, found = self.owner, None
        width, givens = owner.layout.width, owner.givens
        for link, program in self.programs.items():
            wanted = frame.wide if program.logarithm else columns.dtype if columns.itemsize >= 4 else torch.float32
            table = columns if columns.dtype == wanted else columns.to(wanted)
            if given is None and link is None and not (program.known or givens.used or owner.layout.sequence):
                table = (table if table.ndim == 2 else table.reshape(frame.rows, width)).T[..., None]
            else:
                table = table.reshape(frame.rows, frame.length, width)
                table = table if frame.mask is None else table.masked_fill(~frame.mask[..., None], 0)
                facts = givens.facts(frame, given, table, packed=link is None)
                assert facts.outputs is not None
                pairs = None if link is None else link_pairs(frame, link, given or {})
                table, setting = facts.outputs, replace(setting, facts=replace(facts, outputs=None, pairs=pairs))
            if from_logits:
                chances = owner.activation(table, program.against)
            else:
                chances = torch.cat([table, 1 - table]) if program.against else table
            if program.compares:
                chances, table = chances.to(frame.wide), table.to(frame.wide) if program.logits else table
            losses = program.run(chances, table, setting, result)
            if link is not None:
                assert pairs is not None
                ends = pairs.T.flatten() // max(frame.length, 1)
                losses = losses.new_zeros(len(losses), frame.rows, 1).index_add(1, ends, losses.repeat(1, 2, 1) / 2)
            losses = losses[..., :1] if owner.layout.sequence else losses
            found = losses if found is None else found + losses
        assert found is not None
        return found


class Penalties:
    """The fuzzy and DL2 readings of some rules, each compiled on first use. `groundings` are `numeric.rewritten`."""

    def __init__(
        self, rules: Sequence[Rule], groundings: Sequence[Grounding], givens: Givens, use_kernel: bool
    ) -> None:
        self.rules, self.groundings, self.givens, self.layout = rules, groundings, givens, givens.layout
        self.activation, self.use_kernel = Activation(self.layout), use_kernel
        self._compiled: dict[Hashable, Penalty] = {}

    def fuzzy(self, logic: Any) -> Penalty:
        key = logic if isinstance(logic, str) else Logic.of(logic)
        if key not in self._compiled:
            chosen = Logic.of(logic)
            for grounding in self.groundings:
                if grounding.numbers:
                    raise RuleError(
                        f'Rule "{self.rules[grounding.rule].title}" is about number outputs, which have no fuzzy '
                        "truth. Use dl2_loss or project."
                    )
            self._compiled[key] = self._penalty(lambda forms: Fuzzy(forms, chosen, Thresholds(forms).falsity).loss)
        return self._compiled[key]

    def dl2(self, disjunction: str, decided: bool, signed: bool = False) -> Penalty:
        """With `signed`, the loss goes below zero, by how far the rules are from being broken."""
        if disjunction not in ("product", "min"):
            raise RuleError(f'disjunction should be "product" or "min"; got {disjunction!r}.')
        key = disjunction, decided, signed
        if key not in self._compiled:
            reader = partial(Dl2, nearest=disjunction == "min", decided=decided)
            self._compiled[key] = self._penalty(lambda forms: reader(forms).loss, reader if signed else None)
        return self._compiled[key]

    def _penalty(
        self, reader: Callable[[Forms], Callable[[Node], Form]], negated: Callable[[Forms], Dl2] | None = None
    ) -> Penalty:
        programs = {}
        for link in dict.fromkeys(grounding.link for grounding in self.groundings) or [None]:
            forms, groundings = Forms(self.layout), [g for g in self.groundings if g.link == link]
            loss, pieces = reader(forms), [list[Form]() for _ in self.rules]
            for grounding in groundings:
                form = loss(grounding.node)
                pieces[grounding.rule].append(forms.over_time("total", form) if grounding.every_step else form)
            by_rule = [total(some) for some in pieces]
            weighted = total(
                form * (1 if r.weight is None else r.weight) for r, form in zip(self.rules, by_rule, strict=True)
            )
            if negated and groundings and link is None:
                dl2 = negated(forms)
                rooms = [(dl2.loss(g.node, False), g.every_step) for g in groundings]
                weighted -= forms.least([dl2.sometime(room) if timed else room for room, timed in rooms])
            programs[link] = Program([[weighted], by_rule], list(forms.known), self.layout.width)
        return Penalty(self, programs)
