"""The arguments of one call, checked once and passed on as one object."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from logicnet.language.ast import Rule
from logicnet.tensors.devices import copied_together, may_be_copied
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import Given, Givens, GivenTable, facts_of
from logicnet.tensors.inputs import (
    Assignment,
    BatchShape,
    Logits,
    TensorLike,
    read_assignment,
    read_logits,
    shaped_as_answer,
    shaped_like,
)
from logicnet.tensors.layout_index import LayoutIndex, layout_index_of
from logicnet.tensors.links import link_pairs
from logicnet.tensors.rule_weights import Weights, rule_weights


class Batch(BatchShape):
    """Logits with their givens, mask, known outputs and weights. `Rules.batch` makes one.

    The logits, the mask and the known outputs are checked at once, and the rest when it is first read.

    Attributes:
        logits: [*grid, width] in float32 or float64. Half precision is widened, and a dict is joined.
        logits_dtype: The type in which the caller passed them.
        dtype: The type of results: the same, but at least float32 under autocast.
        known: [rows, length, outputs] with -100 for what is open, or None.
        given: As `Givens.encode` gives them.
        strength, weights: As the caller passed them.
        home: The device of the caller's logits, if with `on_cpu` the batch was copied from there. Otherwise None.
        givens_checked: Whether the givens' values are known to suit the rules.

    >>> import logicnet as ln
    >>> batch = ln.Rules("label a, b; @ 2: a -> b").batch(torch.zeros(4, 3, 2), strength=0.5)
    >>> batch.shape, batch.rows, batch.rule_weights().tolist()
    ((4, 3), 12, [[1.0]])
    """

    known: Tensor | None = None
    home: torch.device | None = None
    givens_checked = False
    _table: GivenTable | None = None

    def __init__(
        self,
        rules: Sequence[Rule],
        givens: Givens,
        logits: Logits,
        given: Given = None,
        mask: TensorLike | None = None,
        known: Assignment | None = None,
        strength: TensorLike = 1.0,
        weights: Weights = None,
        on_cpu: bool = False,
    ) -> None:
        layout = givens.layout
        tensor = read_logits(layout, logits)
        if on_cpu and not tensor.is_cpu and may_be_copied(tensor):
            self.home = tensor.device
            tensor = tensor.cpu()
            given = copied_together(given)
            weights = copied_together(weights)
        BatchShape.__init__(self, layout, tuple(tensor.shape)[:-1], tensor.device, mask)
        dtype = self.logits_dtype = self.dtype = tensor.dtype
        if dtype.itemsize < 4:
            tensor = tensor.float()
            # As `cross_entropy` does: a sum over a batch overflows float16.
            kind = (self.home or self.device).type
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                self.dtype = torch.float32
        self.rules = rules
        self.givens = givens
        self.logits = tensor
        self.given = None if given is None else givens.encode_typed(given, mask)  # no text is searched twice
        if known is not None:
            self.known = read_assignment(self, known, "known")
        self.strength = strength
        self.weights = weights
        self._source = logits
        self._facts: dict[bool, Facts] = {}

    @property
    def index(self) -> LayoutIndex:
        """The maps between outputs, logit columns and literals."""
        return layout_index_of(self.layout)

    def columns(self) -> Tensor:
        """The logits as [rows, length, width], with zero in the entries that are not read."""
        return self.without_unread(self.logits.reshape(self.rows, self.length, self.layout.width))

    def given_table(self) -> GivenTable:
        """The checked givens, which may be intervals."""
        if self._table is None:
            self._table = self.givens.read(self, self.given, intervals=True)
            self.givens_checked = True
        return self._table

    def facts(self, packed: bool = True) -> Facts:
        """The givens, laid out for formulas. `packed` moves each row's masked positions to its end."""
        if packed not in self._facts:
            self._facts[packed] = facts_of(self, self.given_table(), packed=packed)
        return self._facts[packed]

    def rule_weights(self) -> Tensor:
        """Strength times weight, [rows or 1, rules]. A hard rule weighs the strength."""
        return rule_weights(self.rules, self, self.strength, self.weights)

    def pairs(self, link: str) -> Tensor:
        """The ends of a link's pairs, [pairs, 2], as indices into rows x time."""
        return link_pairs(self, link, self.given or {})

    def reweighted(self, weights: Weights, convert: Callable[[Any], Any] | None = None) -> "Batch":
        """The same batch at a strength of one, with these weights. `convert` is applied to its other tensors."""
        batch = copy.copy(self)
        batch.strength = 1.0
        batch.weights = weights
        if convert is not None:
            batch.logits = convert(self.logits)
            batch.given = convert(self.given)
            batch.mask = convert(self.mask)
            batch.known = convert(self.known)
            batch._table = None
            batch._facts = {}
        return batch

    def remask(self, mask: Tensor | None) -> None:
        """Change the mask, [rows, length], and forget what was read under the old one."""
        self.mask = mask
        self._table = None
        self._facts = {}

    def result(self, values: Tensor) -> Tensor:
        """Floats as the caller gets them: in the type of results, and on the device of the logits."""
        if values.dtype is not self.dtype:
            values = values.to(self.dtype)
        return values if self.home is None else values.to(self.home)

    def at_home(self, values: Tensor) -> Tensor:
        """Values on the device of the caller's logits."""
        return values if self.home is None else values.to(self.home)

    def like_logits(self, columns: Tensor) -> Logits:
        """Values [*grid, width] in the type of results, and as a dict if the caller's logits were one."""
        return shaped_like(self._source, self.layout, self.result(columns))

    def as_answer(self, assignment: Tensor) -> Any:
        """An assignment on the caller's device: by name, if the logits were, with row outputs beside sequences."""
        return shaped_as_answer(self._source, self.layout, self.at_home(assignment))
