"""Answers for a whole dataset, a batch at a time."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import torch
from torch import Tensor

from logicnet.automl.decoding import AnswerPart, Answers, CircuitArrays, Decoder
from logicnet.automl.numeric_outputs import NumericDecoder
from logicnet.language.layout import Layout
from logicnet.models.dataset import BatchGivens, Dataset, in_order
from logicnet.rules import Rules
from logicnet.tensors.rule_weights import Weights

BATCH_LOGITS = 500_000  # answered at a time
BATCH_TEXTS = 64  # answered at a time, where rows differ in length
MOST_REFUSALS = 8  # in one batch, before the rest of it is given up: each takes the approximation's whole work limit
# Gives a batch's logits and its givens.
Forward = Callable[[Dataset], tuple[Tensor, BatchGivens]]


def decoder_for(
    rules: Rules,
    teacher_rules: Rules | None = None,
    strength: float = 1.0,
    spread: Sequence[float] = (),
    circuit: CircuitArrays | None = None,
    calibrated: bool = False,
) -> Decoder:
    """The decoder that serves these rules.

    Args:
        rules: The rules as written.
        teacher_rules: What the teacher holds, if that is not `rules`.
        strength: Multiplies the weight of every soft rule.
        spread: The unit in which each number output moves; 1 if empty.
        circuit: The saved circuit of the decoder's `discrete` rules, which spares compiling them where they are not
            `teacher_rules` themselves.
        calibrated: As in `Decoder`.

    >>> decoder = decoder_for(Rules("number low, high; low <= high"))
    >>> decoder.decode(torch.tensor([[3.0, 1.0]]), {}, None, None, ["assignments"]).assignments.tolist()
    [[2.0, 2.0]]
    """
    if teacher_rules is None:
        teacher_rules = rules
    if rules.continuous:
        return NumericDecoder(rules, teacher_rules, strength, spread, circuit, calibrated)
    return Decoder(rules, teacher_rules, strength, calibrated)


@torch.no_grad()
def answer(
    decoder: Decoder,
    examples: Dataset,
    forward: Forward,
    *,
    projected: bool = True,
    parts: Collection[AnswerPart] = ("assignments", "probabilities"),
    weights: Callable[[Dataset], Weights] = lambda batch: None,
    strict: bool = False,
    offsets: Tensor | None = None,
) -> Answers:
    """Answer every row, in the order of the rows.

    Args:
        decoder: Holds the rules.
        examples: The rows.
        forward: Gives each batch's logits and givens.
        projected: Whether answers go through the rules, or are those of the logits alone.
        parts: The fields of the result to fill. "holds" needs "assignments".
        weights: Gives each batch's rule weights, where those depend on the row.
        strict: Whether probabilities that are refused raise `Intractable` at once, and do not become NaN.
        offsets: [width]: added to the logits when the assignments are chosen, and not for the probabilities.
    """
    layout = decoder.rules.layout
    batches = examples.batches(_batch_size(layout, examples))
    found: dict[AnswerPart, list[Tensor]] = {part: [] for part in parts}
    result = Answers()
    for rows in batches:
        batch = examples.take(rows)
        logits, given = forward(batch)
        mask = batch.mask()
        with batch.located():
            decode = partial(decoder.bare, mask=mask)
            if projected:
                decode = partial(decoder.decode, given=given, mask=mask, weights=weights(batch))
            answers = decode(logits, parts=parts)
            if offsets is not None and "assignments" in parts:
                answers.assignments = decode(logits + offsets, parts=["assignments"]).assignments
            if "holds" in parts:
                answers.holds = decoder.rules.check(as_checked(layout, answers.assignments), given, mask)
        result.exact = result.exact and answers.exact
        if answers.refusal is not None:
            if strict:
                raise batch.locate(answers.refusal)
            result.refusal = result.refusal or batch.locate(answers.refusal)
            if mask is None and answers.refusal.row is not None:
                _fill_accepted_rows(answers.probabilities, answers.refusal.row, decoder, batch, forward, weights)
        for part, pieces in found.items():
            values = getattr(answers, part)
            pieces.append(values if mask is None or part == "holds" else values[mask])
    for part, pieces in found.items():
        by_token = layout.sequence and part != "holds"
        setattr(result, part, in_order(batches, pieces, examples.lengths if by_token else None))
    return result


def as_checked(layout: Layout, assignments: Tensor) -> Tensor:
    """[..., outputs] as `Rules.check` takes it, which for a single class is without the last axis."""
    return assignments[..., 0] if layout.single_class else assignments


def _fill_accepted_rows(
    probabilities: Tensor,
    refused_row: int,
    decoder: Decoder,
    batch: Dataset,
    forward: Forward,
    weights: Callable[[Dataset], Weights],
) -> None:
    """A teacher refuses a whole batch for one row. Ask again on each side of that row, so that it alone stays NaN."""
    pending = _around(batch, torch.arange(len(batch)), refused_row)
    refusals = 1
    while pending and refusals < MOST_REFUSALS:
        rows = pending.pop()
        some = batch.take(rows)
        logits, given = forward(some)
        with some.located():
            answers = decoder.decode(logits, given, None, weights(some), ["probabilities"])
        if answers.refusal is None:
            probabilities[rows] = answers.probabilities
            continue
        refusals += 1
        if answers.refusal.row is not None:
            pending += _around(batch, rows, int(rows[answers.refusal.row]))


def _around(batch: Dataset, rows: Tensor, row: int) -> list[Tensor]:
    """The `rows` after `row` and those before it, less its group. A batch keeps each group's rows together."""
    if batch.groups is not None:
        rows = rows[batch.groups[rows] != batch.groups[row]]
    return [side for side in (rows[rows > row], rows[rows < row]) if len(side)]


def _batch_size(layout: Layout, examples: Dataset) -> int:
    if examples.lengths is not None:
        return BATCH_TEXTS
    return max(BATCH_LOGITS // max(layout.width, 100), 16)
