"""From a network's logits to a fuzzy or DL2 loss: what is compiled once for each reading, and run on each batch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from logicnet._compat import is_transforming, kernel_may_read, refuse_tracing
from logicnet.errors import RuleError
from logicnet.evaluation.comparisons import TOLERANCE, Tolerance
from logicnet.language.ast import Rule
from logicnet.language.ir import Grounding, Node
from logicnet.losses.penalties.dl2 import Dl2, Thresholds
from logicnet.losses.penalties.fuzzy import Fuzzy
from logicnet.losses.penalties.ir import Form, Forms, total
from logicnet.losses.penalties.logic import Logic
from logicnet.losses.penalties.numba_backend import FusedPenalty
from logicnet.losses.penalties.operators import Setting
from logicnet.losses.penalties.torch_backend import FormProgram
from logicnet.tensors.batch import Batch
from logicnet.tensors.givens import Givens
from logicnet.tensors.layout_index import MAX_LOGIT, LayoutIndex, layout_index_of
from logicnet.tensors.outputs import read_values
from logicnet.tensors.reduction import check_reduction
from logicnet.tensors.rule_weights import unweighted

_WEIGHTED, _BY_RULE = range(2)  # a program's results: the sum under the written weights, and each rule's own loss


class _BothSigmoids(torch.autograd.Function):
    """σ(x) above σ(-x). PyTorch's derivative, σ(x) (1 - σ(x)), is exactly zero from x = 17 on in float32."""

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


def _chances(index: LayoutIndex, logits: Tensor, against: bool) -> Tensor:
    """Each column's probability or number, from logits [width, ...].

    With `against`, `width` more rows follow, which hold the chance that each label is false.
    """
    if not against or index.is_number.all():
        return index.probabilities(logits)
    if is_transforming():
        return index.probabilities(logits, torch.cat([logits, -logits]).sigmoid())
    return index.probabilities(logits, _BothSigmoids.apply(logits))


class Penalty:
    """One reading of the rules, such as a fuzzy logic. `programs` has one for each link and one for no link."""

    def __init__(self, owner: "Penalties", programs: dict[str | None, FormProgram]) -> None:
        self.owner = owner
        self.programs = programs
        self.index = layout_index_of(owner.layout)
        self.code = None  # for the kernel, which serves single rows with no givens
        if owner.use_kernel and list(programs) == [None] and not owner.layout.sequence and not owner.givens.used:
            self.code = programs[None].code

    def __call__(
        self,
        batch: Batch,
        *,
        reduction: str = "none",
        by_rule: bool = False,
        from_logits: bool = True,
        margin: float = 1.0,
        tolerance: float = TOLERANCE,
        inset: float = 0.0,
    ) -> Tensor:
        """The loss of a batch. The options are those of `Rules.dl2_loss`, and `inset` is as in `Setting`."""
        check_reduction(reduction)
        if not isinstance(margin, Real) or not 0 < float(margin) < inf:
            raise RuleError(f"margin should be a number above zero; got {margin!r}.")
        readable = kernel_may_read(batch.logits)
        if not readable and torch.jit.is_tracing():  # other tracers record the shapes that they assume
            refuse_tracing("A penalty")
        setting = Setting(None, Tolerance.of(tolerance, batch.logits_dtype), margin, inset)
        scale = 1 / max(batch.rows, 1) if reduction == "mean" else 1.0
        strength = batch.strength
        if by_rule or not unweighted(batch.weights) or not (isinstance(strength, float | int) and 0 <= strength < inf):
            losses = self._losses(batch, setting, from_logits, _BY_RULE)[:, :, 0].T
            losses = losses * batch.rule_weights().to(losses.dtype)
            losses = _reduced(batch, losses if by_rule else losses.sum(1), reduction, scale)
        elif self.code and readable and batch.given is None and from_logits:
            if reduction == "none":
                losses = _reduced(batch, self._fused(batch, setting, None), reduction, strength)
            else:
                losses = self._fused(batch, setting, scale * strength)
        else:  # the written weights are part of the program
            losses = self._losses(batch, setting, from_logits, _WEIGHTED).flatten()
            losses = _reduced(batch, losses, reduction, scale * strength)
        if batch.logits.requires_grad and not losses.requires_grad:
            losses = losses + batch.logits[..., :0].sum()  # no rule reads an output, yet backward() should work
        return losses if losses.dtype is batch.dtype else losses.to(batch.dtype)

    def _fused(self, batch: Batch, setting: Setting, scale: float | None) -> Tensor:
        """By the kernel: each row's loss, or `scale` times their sum."""
        program = self.programs[None]
        table = _chances(self.index, _by_column(batch, batch.logits), program.against)
        by_torch = partial(program.run, logits=None, setting=setting)
        return FusedPenalty.apply(table, self.code, setting.tolerance.absolute, scale, by_torch)

    def _losses(self, batch: Batch, setting: Setting, from_logits: bool, result: int) -> Tensor:
        """By PyTorch: [rules or 1, rows, 1]."""
        columns = batch.logits if from_logits else read_values(batch, batch.logits, "logits")
        first, *others = (
            self._link_losses(batch, columns, link, setting, from_logits, result) for link in self.programs
        )
        return sum(others, first)

    def _link_losses(
        self, batch: Batch, columns: Tensor, link: str | None, setting: Setting, from_logits: bool, result: int
    ) -> Tensor:
        """The share of one link's rules, or of those with no link. A linked pair gives half to each end."""
        program = self.programs[link]
        layout = batch.layout
        if program.logarithm:
            columns = columns.to(batch.wide)
        pairs = None
        if batch.given is None and link is None and not (program.known or batch.givens.used or layout.sequence):
            table = _by_column(batch, columns)
        else:
            columns = batch.without_unread(columns.reshape(batch.rows, batch.length, layout.width))
            columns = batch.with_rows_repeated(columns)
            facts = batch.givens.facts(batch, batch.given, columns, packed=link is None)
            assert facts.outputs is not None
            table = facts.outputs
            if link is not None:
                pairs = batch.pairs(link)
            setting = replace(setting, facts=replace(facts, outputs=None, pairs=pairs))
        if from_logits:
            chances = _chances(self.index, table, program.against)
        else:
            chances = torch.cat([table, 1 - table]) if program.against else table
        if program.logits:  # the gap between two masked logits must stay finite
            table = table.clamp(-MAX_LOGIT, MAX_LOGIT)
        if program.compares:
            chances = chances.to(batch.wide)
            if program.logits:
                table = table.to(batch.wide)
        losses = program.run(chances, table, setting, result)
        if pairs is not None:
            rows = pairs.T.flatten() // max(batch.length, 1)
            losses = losses.new_zeros(len(losses), batch.rows, 1).index_add(1, rows, losses.repeat(1, 2, 1) / 2)
        return losses[..., :1] if layout.sequence else losses


def _by_column(batch: Batch, columns: Tensor) -> Tensor:
    """[width, rows, 1], for a batch with no sequence. Each needless view would cost autograd a step."""
    if columns.ndim != 2:
        columns = columns.reshape(batch.rows, batch.layout.width)
    return columns.T[..., None]


def _reduced(batch: Batch, losses: Tensor, reduction: str, scale: float) -> Tensor:
    """`scale` times losses [rows, ...], summed over the rows or else in the batch's shape."""
    if scale != 1:
        losses = losses * scale
    return losses.reshape(batch.shape + losses.shape[1:]) if reduction == "none" else losses.sum(0)


class Penalties:
    """The fuzzy and DL2 readings of some rules, each compiled on first use.

    Args:
        rules: The rules as written.
        groundings: From `lower_comparisons`.
        givens: What they read.
        use_kernel: Whether CPU tensors may go to the Numba kernel.

    >>> import logicnet as ln
    >>> rules = ln.Rules("label a, b; a -> b")
    >>> rules.penalties.fuzzy("product")(rules.batch(torch.zeros(2, 2)))
    tensor([0.2500, 0.2500])
    """

    def __init__(
        self, rules: Sequence[Rule], groundings: Sequence[Grounding], givens: Givens, use_kernel: bool
    ) -> None:
        self.rules = rules
        self.groundings = groundings
        self.givens = givens
        self.layout = givens.layout
        self.use_kernel = use_kernel
        self._compiled: dict[Hashable, Penalty] = {}

    def fuzzy(self, logic: str | Mapping[str, str]) -> Penalty:
        """The reading in a fuzzy logic, named as in `Rules.fuzzy_loss`."""
        key = logic if isinstance(logic, str) else Logic.of(logic)
        if key not in self._compiled:
            chosen = Logic.of(logic)
            numeric = [self.rules[grounding.rule].title for grounding in self.groundings if grounding.numbers]
            if numeric:
                raise RuleError(
                    f'Rule "{numeric[0]}" is about number outputs, which have no fuzzy truth.',
                    hint="Use dl2_loss or project.",
                    rules=numeric[:1],
                )
            self._compiled[key] = self._penalty(lambda forms: Fuzzy(forms, chosen, Thresholds(forms).falsity).loss)
        return self._compiled[key]

    def dl2(self, disjunction: str, decided: bool, signed: bool = False) -> Penalty:
        """The DL2 reading. With `signed`, the loss goes below zero, by how far the rules are from being broken."""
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
        """`reader` gives each grounding's loss. With `negated`, the least loss of a negation is taken off the sum."""
        by_link: dict[str | None, list[Grounding]] = {}
        for grounding in self.groundings:
            by_link.setdefault(grounding.link, []).append(grounding)
        programs = {}
        for link, groundings in (by_link or {None: []}).items():
            forms = Forms(self.layout)
            by_rule = self._losses_by_rule(forms, reader(forms), groundings)
            weights = [1 if rule.weight is None else rule.weight for rule in self.rules]
            weighted = total(form * weight for form, weight in zip(by_rule, weights, strict=True))
            if negated and groundings and link is None:
                weighted -= _distance_to_breaking(forms, negated(forms), groundings)
            programs[link] = FormProgram([[weighted], by_rule], list(forms.known), self.layout.width)
        return Penalty(self, programs)

    def _losses_by_rule(self, forms: Forms, loss: Callable[[Node], Form], groundings: list[Grounding]) -> list[Form]:
        pieces: list[list[Form]] = [[] for _ in self.rules]
        for grounding in groundings:
            form = loss(grounding.node)
            pieces[grounding.rule].append(forms.over_time("total", form) if grounding.every_step else form)
        return [total(some) for some in pieces]


def _distance_to_breaking(forms: Forms, dl2: Dl2, groundings: list[Grounding]) -> Form:
    distances = []
    for grounding in groundings:
        distance = dl2.loss(grounding.node, False)
        distances.append(dl2.sometime(distance) if grounding.every_step else distance)
    return forms.least(distances)
