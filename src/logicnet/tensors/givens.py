"""Checking the givens of a call against the way the rules use them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.language.ast import Declaration, Rule
from logicnet.language.derived import missing_of
from logicnet.language.ir import GIVEN, Compare, CountLimit, GivenTruth, GivenValue, Grounding, walk
from logicnet.language.layout import Layout
from logicnet.tensors.facts import Facts
from logicnet.tensors.given_cells import GivenCells
from logicnet.tensors.given_encoder import GivenEncoder
from logicnet.tensors.inputs import BatchShape, TensorLike, as_tensor, stretches_to
from logicnet.tensors.plain import UNKNOWN

#: The givens of a call by name: tensors, arrays, Series, lists or single values, an `Interval`, or a link's groups or
#: `Pairs`. A DataFrame serves as such a dict.
Given = Mapping[str, Any] | None
# Givens that all have one of these types are checked as they are. Others are first converted.
_PLAIN_TYPES = (torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32, torch.float64)
_NO_INTERVAL = 'Rule "{}" needs one value: only a soft rule that reads it as a truth can take an interval.'
_NOT_KNOWN = 'A given must be known for every row, unless it is declared as in "{line}".'
_INTERVAL_WIDTH = "is an interval of width"


@dataclass(frozen=True)
class Interval:
    """A given whose truth is known only to lie between two ends. Only soft rules may read it, as a truth.

    Each rule then has a lower and an upper truth. The teacher charges for the upper: only what is surely violated.

    Args:
        low, high: The ends, each shaped as the given itself would be.

    >>> import logicnet as ln
    >>> rules = ln.Rules("label bird; given wings; @ 1: wings -> bird")
    >>> given = {"wings": Interval(0.25, 0.75)}
    >>> rules.violations([0], given).item(), rules.violations([0], given, worst=True).item()
    (0.25, 0.75)
    """

    low: TensorLike
    high: TensorLike


class GivenTable(NamedTuple):
    """The checked givens of a batch, side by side. A slot is one entry of one given.

    Attributes:
        values: [rows, length, slots], in the caller's type if all givens share one. For intervals, their lower ends.
        upper: Their upper ends, if some givens are intervals.
        single: The slots of the givens that came in float32 or less.
    """

    values: Tensor
    upper: Tensor | None
    single: frozenset[int]


class Givens:
    """Which givens the rules read, and how.

    Attributes:
        declarations: The declared givens and then the derived ones, in the order of their slots.
        used: The slots that some rule reads.
        truths: The slots that are read as truths, each with its strictest rule.
        numbers: Those that are compared as numbers, each with a rule that does so.
        hard: The truths that a hard rule reads, and so needs to be 0 or 1.
        crisp: Those that a soft rule needs to be 0 or 1.

    >>> import logicnet as ln
    >>> givens = ln.Rules("label a; given x, y, z; y -> a; @ 1: z > 3 -> a").givens
    >>> givens.used, list(givens.hard), list(givens.numbers)
    ({1, 2}, [1], [2])
    """

    def __init__(self, layout: Layout, rules: Sequence[Rule], groundings: Sequence[Grounding]) -> None:
        self.layout = layout
        self.declarations = [*layout.of_kind("given"), *map(layout.derive, layout.derived.values())]
        self._encoder = GivenEncoder(layout)
        self.used: set[int] = set()
        self.truths: dict[int, Rule] = {}
        self.numbers: dict[int, Rule] = {}
        self.crisp: dict[int, Rule] = {}
        # Hard rules come last, so that they are the ones on record.
        for grounding in sorted(groundings, key=lambda grounding: rules[grounding.rule].weight is None):
            if grounding.node.uses & GIVEN:
                self._note_uses(grounding, rules[grounding.rule])
        self.hard = {slot: rule for slot, rule in self.truths.items() if rule.weight is None}
        self._needed = {
            declaration.name for declaration in self.declarations if not self.used.isdisjoint(self.slots(declaration))
        }

    def _note_uses(self, grounding: Grounding, rule: Rule) -> None:
        self.crisp.update(dict.fromkeys(grounding.crisp_givens, rule))
        for node in walk([grounding.node]):
            if isinstance(node, GivenValue):
                self.used.add(node.slot)
            elif isinstance(node, GivenTruth):
                self.truths[node.given.slot] = rule
            elif isinstance(node, Compare | CountLimit):
                slots = [leaf.slot for leaf in walk([node]) if isinstance(leaf, GivenValue)]
                self.numbers.update(dict.fromkeys(slots, rule))

    def slots(self, declaration: Declaration) -> range:
        """The slots of one given's entries."""
        first = self.layout.first[declaration.name]
        return range(first, first + math.prod(declaration.shape))

    def check_names(self, given: Given) -> Mapping[str, Any]:
        """`given` as a dict, unless it is something else or names what was not declared."""
        return self._encoder.by_name(given)

    def encode(self, given: Given, mask: TensorLike | None = None) -> Mapping[str, Any]:
        """The givens as tensors, texts, categories and dates among them, which every call takes in their place.

        Encode a data set once and slice the tensors, so that no text is searched again in each epoch. A compiled or
        exported graph needs this form.

        Args:
            mask: For a sequence, the positions that count. The others may hold anything.

        Returns:
            A dict. A category is the position of its value, or the value if all are whole numbers, and a date its
            days since 1970-01-01. A text gives way to the tests that the rules make of it. NaN stands for missing.

        >>> import logicnet as ln
        >>> rules = ln.Rules('label a; given note: text; given size: S, M; contains(note, "late") -> a')
        >>> rules.givens.encode({"note": ["Late again", "later"], "size": ["M", "S"]})
        {'size': tensor([1, 0]), 'contains(note, late)': tensor([ True, False])}
        """
        return self._encoder.as_tensors(given, mask)

    def encode_typed(self, given: Given, mask: TensorLike | None) -> Mapping[str, Any]:
        """As `encode`, but plain numbers stay as they came, since a call reads them straight onto its device."""
        return self._encoder.encode(given, mask)

    def by_name(self, facts: Facts) -> dict[str, Tensor]:
        """Encoded givens again, from the facts of rows with no sequence.

        Each has the precision that it came in, which decides `dose <= 0.1`.
        """
        found = {}
        for declaration in self.declarations:
            if declaration.type != "text" and declaration.name in self._needed:
                slots = self.slots(declaration)
                values = facts.givens[slots.start : slots.stop, :, 0].T.reshape(len(facts.alive), *declaration.shape)
                found[declaration.name] = values.float() if slots.start in facts.single else values
        for name, values in found.items():
            if (flags := found.get(missing_of(name).name)) is not None:
                found[name] = values.masked_fill(flags.bool(), math.nan)
        return found

    def numeric(self, batch: BatchShape, given: Given) -> Mapping[str, Any]:
        """A value for each of `declarations` that the caller's givens settle, with 0 for what is missing."""
        return self._encoder.numeric(batch, given)

    def with_unknown_outputs(
        self, given: Given, mask: TensorLike | None
    ) -> tuple[Tensor, Mapping[str, Any], TensorLike | None]:
        """An assignment in which nothing is known, with as many rows as the givens have, and the givens and mask."""
        layout = self.layout
        given = self.encode(given, mask)
        grids = [] if mask is None else [as_tensor(mask, "mask", None)]
        for declaration in self.declarations:
            if (value := given.get(declaration.name)) is None:
                continue
            tensor = as_tensor(getattr(value, "low", value), f'given "{declaration.name}"', None)
            if tensor.ndim >= len(declaration.shape):
                leading = tensor.shape[: tensor.ndim - len(declaration.shape)]
                time = (1,) if layout.sequence and not declaration.sequence else ()
                grids.append(tensor.new_empty((*leading, *time)))
        if not grids:
            raise RuleError("With y=None the rows are those of the givens, and none was passed.")
        longest = max(grids, key=lambda grid: (grid.ndim, grid.numel()))  # one that does not fit it is reported later
        unknown = [math.nan if output.kind == "number" else UNKNOWN for output in layout.outputs]
        y = torch.tensor(unknown, dtype=None if layout.of_kind("number") else torch.long, device=longest.device)
        y = y.expand(*longest.shape, len(unknown))
        if layout.sequence and mask is None:
            mask = torch.ones_like(longest, dtype=torch.bool)
        return y[..., 0] if layout.single_class else y, given, mask

    def as_passed(self, batch: BatchShape, given: Given) -> list[Tensor] | None:
        """Each given on its own and in its own type, with the shape checked but not the values.

        Returns:
            For each declaration, the entries of every row, and of every position if it is a sequence. None if some
            given is an interval.
        """
        given = self.numeric(batch, given)
        tensors = []
        for declaration in self.declarations:
            value = self.value(given, declaration.name)
            leading = batch.grid if declaration.sequence else batch.shape
            if (
                isinstance(value, Tensor)
                and value.shape == leading + declaration.shape
                and value.device == batch.device
            ):
                tensors.append(value)
            elif isinstance(value, Interval):
                return None
            else:
                column = self._shaped(batch, declaration, value)
                tensors.append(column if declaration.sequence else column[:, :1])
        return tensors

    def _shaped(self, batch: BatchShape, declaration: Declaration, value: object) -> Tensor:
        """An error about a derived given names its source, which is what the caller passed."""
        derived = self.layout.derived.get(declaration.name)
        if derived is not None:
            declaration = self.layout.declared[derived.sources[0]]
        return shaped_given(batch, declaration, value)

    def value(self, given: Mapping[str, Any], name: str) -> Any:
        """A given that no rule reads may be left out."""
        if name not in given and name in self._needed:
            raise self._encoder.not_passed(name, given)
        return given.get(name, False)

    def read(self, batch: BatchShape, given: Given, intervals: bool = False) -> GivenTable:
        """Check the givens, and join them. `intervals` says whether the caller can read an `Interval`."""
        given = self.numeric(batch, given)
        vague = {name: value for name, value in given.items() if isinstance(value, Interval)}
        if not vague:
            return self._read_points(batch, given)
        if not intervals:
            raise RuleError(f'The given "{min(vague)}" is an interval, which only the teacher and check can read.')
        low = self._read_points(batch, {**given, **{name: value.low for name, value in vague.items()}})
        high = self._read_points(batch, {**given, **{name: value.high for name, value in vague.items()}})
        lower = low.values.to(batch.wide)
        upper = high.values.to(batch.wide)
        widths = upper - lower
        self._refuse(batch, widths, _is_negative, self.used, "It should not end below its start.", _INTERVAL_WIDTH)
        self._refuse(batch, widths, _is_positive, self.numbers | self.crisp | self.hard, _NO_INTERVAL, _INTERVAL_WIDTH)
        return GivenTable(lower, upper, low.single)

    def _read_points(self, batch: BatchShape, given: Mapping[str, Any]) -> GivenTable:
        columns = []
        single = []
        for declaration in self.declarations:
            column = self._shaped(batch, declaration, self.value(given, declaration.name))
            if column.is_floating_point() and column.itemsize < 8:
                single.append(self.slots(declaration))
            columns.append(batch.without_masked(column) if declaration.sequence else column)
        if not columns:
            columns = [torch.zeros(batch.rows, batch.length, 0, dtype=torch.bool, device=batch.device)]
        dtype = columns[0].dtype
        if dtype not in _PLAIN_TYPES or any(column.dtype != dtype for column in columns):
            columns = [column.to(batch.wide) for column in columns]
        values = columns[0] if len(columns) == 1 else torch.cat(columns, -1)
        self._check_values(batch, values.detach())
        return GivenTable(values, None, _union(tuple(single)))

    def _check_values(self, batch: BatchShape, values: Tensor) -> None:
        """One quick pass over all the values usually shows that no slot needs a closer look."""
        if values.dtype == torch.bool or not values.numel():
            return
        lowest, highest = torch.aminmax(values)
        if not (lowest.item() >= 0 and highest.item() <= 1):  # which NaN fails too
            self._refuse(batch, values, torch.isnan, self.used, _NOT_KNOWN)
            self._refuse(
                batch, values, _is_no_truth, self.truths, 'Rule "{}" reads it as a truth, which lies in [0, 1].'
            )
        if values.is_floating_point():
            self._refuse(batch, values, _is_fraction, self.hard, 'The hard rule "{}" needs exactly 0 or 1.')
            self._refuse(batch, values, _is_fraction, self.crisp, 'Rule "{}" counts it with outputs, and needs 0 or 1.')

    def require_yes_or_no(self, batch: BatchShape, table: GivenTable, slots: Mapping[int, Rule]) -> None:
        """Raise unless these slots, each with the rule that needs it, hold only 0 and 1."""
        if not slots or not table.values.is_floating_point():
            return
        reason = 'Rule "{}" adds up too many givens for the teacher to read them as fractions. Pass 0 or 1.'
        self._refuse(batch, table.values, _is_fraction, slots, reason)
        if table.upper is not None:
            self._refuse(batch, table.upper - table.values, _is_positive, slots, _NO_INTERVAL, _INTERVAL_WIDTH)

    def _refuse(
        self,
        batch: BatchShape,
        values: Tensor,
        is_bad: Callable[[Tensor], Tensor],
        slots: Collection[int],
        reason: str,
        verb: str = "is",
    ) -> None:
        """Raise for the first bad value among `slots`.

        If those map to rules, `reason` has a place for the name. Its `{line}` declares that the given may be missing.
        """
        if not slots:
            return
        bad = is_bad(values)
        if not bad.any():
            return
        watched = list(slots)
        places = bad[..., watched].nonzero()
        if not len(places):
            return
        row, position, column = places[0].tolist()
        slot = watched[column]
        titles = [slots[slot].title] if isinstance(slots, Mapping) else []
        declared = next(declaration for declaration in self.declarations if slot in self.slots(declaration))
        raise RuleError(
            f'The given "{self.layout.givens[slot]}" {verb} {values[row, position, slot].item():g} in ',
            batch.row(row),
            f". {reason.format(*titles, line=replace(declared, optional=True))}",
            rules=titles,
        )

    def facts(
        self,
        batch: BatchShape,
        given: Given,
        outputs: Tensor | None = None,
        packed: bool = True,
        intervals: bool = False,
    ) -> Facts:
        """`facts_of` the table that `read` gives."""
        return facts_of(batch, self.read(batch, given, intervals), outputs, packed)


def facts_of(batch: BatchShape, table: GivenTable, outputs: Tensor | None = None, packed: bool = True) -> Facts:
    """The givens, and perhaps outputs [rows, length, columns], laid out for evaluating formulas.

    A `packed` sequence has its masked positions moved to the end, and one more position after that.
    """
    alive = batch.kept()
    order = None
    if packed and batch.layout.sequence:
        order, alive = batch.packing()
        order = torch.cat([order, order.new_zeros(batch.rows, 1)], 1)[..., None]
        alive = torch.cat([alive, alive.new_zeros(batch.rows, 1)], 1)

    def by_column(values: Tensor, dtype: torch.dtype) -> Tensor:
        if order is not None and batch.length:
            values = values.gather(1, order.expand(-1, -1, values.shape[2]))
        elif order is not None:
            values = values.new_zeros(batch.rows, 1, values.shape[2])
        return values.permute(2, 0, 1).contiguous().to(dtype)

    return Facts(
        givens=by_column(table.values, batch.wide),
        alive=alive,
        single=table.single,
        outputs=None if outputs is None else by_column(outputs, outputs.dtype),
        upper=None if table.upper is None else by_column(table.upper, batch.wide),
    )


@lru_cache(maxsize=64)
def _union(ranges: tuple[range, ...]) -> frozenset[int]:
    """Kept, since a given may have many thousands of slots."""
    return frozenset().union(*ranges)


def _is_fraction(values: Tensor) -> Tensor:
    return values.frac().bool()


def _is_no_truth(values: Tensor) -> Tensor:
    return (values < 0) | (values > 1)


def _is_negative(values: Tensor) -> Tensor:
    return values < 0


def _is_positive(values: Tensor) -> Tensor:
    return values > 0


def shaped_given(batch: BatchShape, declaration: Declaration, value: object) -> Tensor:
    """[rows, length, size]. Leading batch axes may be left out, as for samples, and one value serves every row."""
    try:
        tensor = as_tensor(value, "given", batch.device)
    except RuleError:  # cell by cell, it is either read or refused with its row
        mask = None if batch.mask is None else batch.mask.reshape(batch.grid)
        tensor = as_tensor(GivenCells(declaration, value, mask).numbers(), "given", batch.device)
    leading = batch.grid if declaration.sequence else batch.shape
    full = (*leading, *declaration.shape)
    size = math.prod(declaration.shape)
    length = batch.length if declaration.sequence else 1
    if tensor.shape == full and length == batch.length:
        return tensor.reshape(batch.rows, length, size)
    if tensor.shape == (*leading, size):  # its own axes are flattened
        tensor = tensor.reshape(full)
    # With fewer axes than this, a value for each row could be taken for one for each position or entry.
    fewest_axes = min(1 + declaration.sequence + len(declaration.shape), len(full))
    by_row = tensor.ndim >= fewest_axes and stretches_to(tensor.shape, full)
    if not (by_row or tensor.shape in ((), declaration.shape)):
        raise RuleError(f'The given "{declaration.name}" should have shape {full}; got {tuple(tensor.shape)}.')
    return tensor.expand(full).reshape(batch.rows, length, size).expand(-1, batch.length, -1)
