"""The best answer and the marginals as a graph of standard operators, which runs without logicnet.

Shapes are checked while the graph is traced. A graph cannot raise, so a row whose values an eager call would refuse
is marked instead: its answer is -100, and its marginals are NaN.
"""

from collections.abc import Collection
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.capture.calls import rules_of
from logicnet.capture.flows import IMPOSSIBLE, leaf_flows, share_by_weight, share_to_best
from logicnet.compiler.circuit import Circuit
from logicnet.errors import Message, Option, RuleError, listing
from logicnet.teachers.engine import Engine
from logicnet.teachers.expanded.engine import ExpandedEngine
from logicnet.teachers.expanded.placement import Placement
from logicnet.tensors.facts import Facts
from logicnet.tensors.givens import GivenTable, Interval, facts_of, shaped_given
from logicnet.tensors.inputs import BatchShape, as_tensor, read_logits, shaped_as_answer, shaped_like, with_output_axis
from logicnet.tensors.layout_index import MAX_LOGIT, layout_index_of, on_device
from logicnet.tensors.masked_logits import FLOOR, shrunken
from logicnet.tensors.plain import UNKNOWN
from logicnet.tensors.rule_weights import rule_weights

MAX_RUNS = 2000  # each takes a few dozen operators


class ExportedBatch(BatchShape):
    """The arguments of a call, with `valid` [rows] in place of the errors about their values."""

    def __init__(self, engine: Engine, logits: Tensor, mask: Any) -> None:
        keep = None if mask is None else as_tensor(mask, "mask", logits.device)
        super().__init__(
            engine.givens.layout, tuple(logits.shape)[:-1], logits.device, None if keep is None else keep.bool()
        )
        self.engine = engine
        self.valid = torch.ones(self.rows, dtype=torch.bool, device=self.device)
        if keep is not None and keep.dtype != torch.bool:
            self.refuse(((keep != 0) & (keep != 1)).expand(self.grid).reshape(self.rows, self.length, 1))
        columns = self.without_unread(logits.detach().double().reshape(self.rows, self.length, self.layout.width))
        self.refuse(columns.isnan())
        self.columns = columns.masked_fill(columns.isnan(), 0).clamp(-MAX_LOGIT, MAX_LOGIT)

    def refuse(self, bad: Tensor) -> None:
        """Mark the rows that have some bad entry, [rows or 1, positions, columns]."""
        self.valid = self.valid & (bad.double().sum((1, 2)) == 0)

    def packing(self) -> tuple[Tensor, Tensor]:
        """As `inputs.packing`, whose stable sort ONNX lacks."""
        kept = self.kept().long()
        count = kept.sum(1, keepdim=True)
        places = torch.where(kept > 0, kept.cumsum(1), count + (1 - kept).cumsum(1)) - 1
        positions = torch.arange(self.length, device=self.device).expand_as(places)
        return torch.zeros_like(places).scatter(1, places, positions), positions < count

    def facts(self, given: Any) -> Facts:
        """The givens, laid out for formulas."""
        givens = self.engine.givens
        given = givens.numeric(self, given)
        columns = [self.columns[..., :0]] if not givens.declarations else []
        single: set[int] = set()
        for declaration in givens.declarations:
            name = declaration.name
            slots = givens.slots(declaration)
            if isinstance(given.get(name), Interval):
                raise RuleError(f'The given "{name}" is an interval, which cannot be exported.')
            column = shaped_given(self, declaration, givens.value(given, name)).detach()
            if column.is_floating_point() and column.itemsize < 8:
                single.update(slots)
            columns.append(self.without_masked(column.double()) if declaration.sequence else column.double())
        values = torch.cat(columns, -1)
        self._refuse_among(values.isnan(), givens.used)
        self._refuse_among((values < 0) | (values > 1), givens.truths)
        self._refuse_among((values != 0) & (values != 1), givens.hard | givens.crisp)
        self._refuse_among(values != values.floor(), self.engine.compiled.yes_or_no)
        values = values.masked_fill(values.isnan(), 0)
        return facts_of(self, GivenTable(values, None, frozenset(single)))

    def _refuse_among(self, bad: Tensor, slots: Collection[int]) -> None:
        if slots:
            self.refuse(bad.index_select(2, on_device(np.array(sorted(slots)), bad)))

    def known(self, value: Any) -> Tensor:
        """The known outputs, [rows, length, outputs]."""
        known = with_output_axis(self.layout, value, "known", self.device, self.grid)
        if known.shape[:-1] != self.grid:
            raise RuleError(f"known should have the leading axes {self.grid} of the logits; got {tuple(known.shape)}.")
        known = self.without_unread(known.double().reshape(self.rows, self.length, known.shape[-1]), UNKNOWN)
        sizes = on_device(np.array(self.layout.sizes, float), known)
        self.refuse((known >= sizes) | ((known < 0) & (known != UNKNOWN)) | (known != known.floor()))
        return known.long()


def exported_query(query: str, arguments: dict[str, Any]) -> Any:
    """The "mode" or the "marginals" of the teacher that a hooked method's arguments describe."""
    owner = arguments["self"]
    rules = rules_of(owner)
    engine: Engine = rules.engine
    trellis = getattr(owner, "trellis", None)
    circuit: Circuit = engine.circuit if trellis is None else trellis.circuit
    _require_exportable(engine, circuit, query, arguments)
    layout = rules.layout
    logits = read_logits(layout, arguments["logits"])
    batch = ExportedBatch(engine, logits, arguments["mask"])
    facts = batch.facts(arguments["given"])
    weights = rule_weights(engine.rules, batch, arguments["strength"], arguments["weights"]).detach()
    if engine.rules:
        batch.refuse(~((weights >= 0) & (weights < inf))[:, None])
    weigher = engine.leaf_weigher if trellis is None else trellis.cost_table.weigher
    extras = weigher.under(weights, lambda: facts) if weigher.leaves else weights.new_zeros(1, 1, 0)
    heaviest = functional.pad(weights, (0, 1)).amax(1, keepdim=True)
    energy = heaviest * len(engine.groundings) * batch.length
    if trellis is None:
        columns = shrunken(batch.columns.flatten(1), energy).reshape(batch.columns.shape)
    else:
        columns, table = _shrunken_with_table(batch, owner.table().detach().double(), energy)
        extras = trellis.extras(trellis.cost_table.from_leaves(extras), table)

    known = None if arguments["known"] is None else batch.known(arguments["known"])
    placement = Placement(engine, batch) if isinstance(engine, ExpandedEngine) else None
    if placement is not None:
        columns = placement.logits(columns)
        known = placement.known(known)
        if placement.empty is not None:
            batch.refuse(placement.empty[:, None, None])

    index = layout_index_of(engine.layout)
    literals = index.literal_scores(columns)
    values = on_device(index.literal_value, literals)
    outputs = on_device(index.literal_output, literals)
    if known is not None:
        known = known.index_select(2, outputs)
        literals = literals.masked_fill((known >= 0) & (known != values), -inf)
    flows = _literal_flows(circuit, batch, literals, extras, query)
    invalid = ~batch.valid[:, None, None]
    if query == "marginals":
        marginals = batch.without_masked(index.literals_to_columns(flows).clamp(max=1))
        if placement is not None:
            marginals = placement.visible(marginals, layout.width, 0)
        marginals = marginals.masked_fill(invalid, torch.nan)
        return shaped_like(arguments["logits"], layout, marginals.reshape(logits.shape).to(logits.dtype))
    chosen = flows.new_zeros(batch.rows, batch.length, len(engine.layout.outputs))
    chosen = chosen.scatter_add(2, outputs.expand_as(flows), flows * values.double()).long()
    chosen = batch.without_masked(chosen, UNKNOWN)
    if placement is not None:
        chosen = placement.visible(chosen, len(layout.outputs), UNKNOWN)
    shape = batch.grid if layout.single_class else (*batch.grid, len(layout.outputs))
    return shaped_as_answer(arguments["logits"], layout, chosen.masked_fill(invalid, UNKNOWN).reshape(shape))


def _require_exportable(engine: Engine, circuit: Circuit, query: str, arguments: dict[str, Any]) -> None:
    apart = "Export the network alone, and apply the rules to its output."
    for option in ("geometry", "amortised"):
        if arguments.get(option) is not None:
            raise RuleError("A teacher with ", Option(option), " cannot be exported.", hint=apart)
    if engine.links:
        titles = sorted({engine.rules[one.rule].title for linked in engine.links.values() for one in linked})
        raise RuleError(f"Rules that link rows cannot be exported: {listing(titles, 3)}.", hint=apart, rules=titles)
    if not engine.exact:
        raise RuleError(
            "These rules cannot be exported, since they are past their budget and only approximated.",
            hint=Message("Give them a larger ", Option("budget"), f". Or: {apart}"),
        )
    if query == "mode" and isinstance(engine, ExpandedEngine) and not engine.always_settled:
        raise RuleError(
            "The best answer cannot be exported, since the visible outputs alone may leave the hidden ones open, and "
            "it then takes a search.",
            hint=f"Export the marginals. Or: {apart}",
        )
    runs = len(circuit.step.runs) + len(circuit.final.runs)
    if runs > MAX_RUNS:
        raise RuleError(
            f"These rules cannot be exported: their circuit has {runs:,} layers, and the limit is {MAX_RUNS:,}.",
            hint=apart,
        )


def _shrunken_with_table(batch: ExportedBatch, table: Tensor, energy: Tensor) -> tuple[Tensor, Tensor]:
    """A CRF's logits and its table [rows, entries], shrunk together: a row may have to take a mask in either."""
    batch.refuse(table.isnan()[None])
    table = table.flatten().clamp(-MAX_LOGIT, MAX_LOGIT)
    sizes = table.abs()
    # A transition may be taken at every position, so the largest ordinary one and the largest mask count that often.
    energy = energy + sizes.masked_fill(sizes > FLOOR, 0).amax(0) * (batch.length + 1)
    repeats = sizes.amax(0).expand(batch.rows, batch.length)
    together = shrunken(torch.cat([table.expand(batch.rows, -1), batch.columns.flatten(1), repeats], 1), energy)
    entries = len(table)
    places = torch.arange(batch.length * batch.layout.width, device=batch.device) + entries
    return together.index_select(1, places).reshape(batch.columns.shape), together[:, :entries]


def _literal_flows(circuit: Circuit, batch: ExportedBatch, literals: Tensor, extras: Tensor, query: str) -> Tensor:
    """The flow through each literal, [rows, length, literals]. It also marks the rows that have no valid output."""
    impossible = on_device(np.array([IMPOSSIBLE]), literals)
    kept = None
    if batch.layout.sequence:
        # One more position, which is masked, holds the final program's leaves, and keeps the loop from being empty.
        counted = functional.pad(batch.kept().long(), (0, 1))
        literals = functional.pad(literals, (0, 0, 0, 1))
        kept = (counted > 0).T
    extras = extras.expand(*literals.shape[:2], -1)
    if kept is not None and circuit.extras:
        extras = extras.gather(1, (counted.cumsum(1) - counted)[..., None].expand_as(extras))
    constants = on_device(np.array([0.0, IMPOSSIBLE]), literals).expand(*literals.shape[:2], -1)
    pieces = [constants, literals, extras] if circuit.extras else [constants, literals]
    leaves = torch.maximum(torch.cat(pieces, 2), impossible).permute(1, 2, 0)
    share = share_to_best if query == "mode" else share_by_weight
    flows, root = leaf_flows(circuit, leaves, leaves[-1], kept, share)
    batch.valid = batch.valid & (root > impossible / 2)
    flows = flows.index_select(0, torch.arange(batch.length, device=batch.device))
    return flows[:, 2 : 2 + circuit.literals].permute(2, 0, 1)
