"""Which rules the labels in a file break."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from logicnet.automl.answering import BATCH_TEXTS, as_checked, decoder_for
from logicnet.errors import Intractable, Unsatisfiable, listing
from logicnet.models.dataset import BatchGivens, Dataset, in_order
from logicnet.models.networks import BaseNetwork
from logicnet.rules import Rules

CHECKED_ROWS = 2048  # at a time, with no circuit
SOLVED_ROWS = 64  # at a time, with the teacher
NAMED_RULES = 10  # whose broken rows are listed


def neutral_given(rules: Rules, batch: Dataset, network: BaseNetwork | None) -> BatchGivens:
    """A batch's givens. Those that a `network` works out from its own logits get logits that prefer nothing."""
    if network is None:
        return batch.padded_given(rules.layout)
    return network.given(batch, _zero_logits(rules, batch))


def broken_rules(rules: Rules, examples: Dataset, network: BaseNetwork | None = None) -> Tensor:
    """[rows, rules]: where the known targets already break a rule. A `network` supplies the givens that it derives."""
    batches = examples.batches(CHECKED_ROWS if examples.lengths is None else BATCH_TEXTS)
    found = []
    for rows in batches:
        batch = examples.take(rows)
        given = neutral_given(rules, batch, network)
        with batch.located():
            found.append(~rules.check(batch.targets.assignment(), given, batch.mask(), skip_nan=True))
    return in_order(batches, found)


def undecided_rules(
    rules: Rules, examples: Dataset, network: BaseNetwork | None = None, answers: Tensor | None = None
) -> Tensor:
    """[rows, rules]: where a missing given leaves a rule undecided at the targets, or at `answers` [rows, outputs]."""
    if not any(given.optional for given in rules.layout.of_kind("given")):
        return torch.zeros(1, 1, dtype=torch.bool).expand(len(examples), len(rules.names))
    batches = examples.batches(CHECKED_ROWS if examples.lengths is None else BATCH_TEXTS)
    found = []
    for rows in batches:
        batch = examples.take(rows)
        assignment = batch.targets.assignment() if answers is None else as_checked(rules.layout, answers[rows])
        with batch.located():
            found.append(rules.undecided(assignment, neutral_given(rules, batch, network), batch.mask()))
    return in_order(batches, found)


def undecided_note(undecided: int, rows: int) -> str:
    """What every command says of such rows."""
    return f"In {undecided:,} of {rows:,} rows a missing value leaves a rule undecided, which counts as holding."


@torch.no_grad()
def without_broken_targets(
    rules: Rules, examples: Dataset, network: BaseNetwork, note: Callable[[str], None] | None = None
) -> Dataset:
    """The examples, less the targets of rows that no valid output agrees with.

    `note` is told of those rows, and of the rows in which a missing value leaves a rule undecided.
    """
    if note is not None and (undecided := int(undecided_rules(rules, examples, network).any(1).sum())):
        note(undecided_note(undecided, len(examples)))
    if not any(rules.hard):
        return examples
    broken = broken_rules(rules, examples, network) & torch.tensor(rules.hard)
    bad = broken.any(1)
    discrete = decoder_for(rules).discrete
    # With gaps, rules can rule a row out together although none does alone.
    if discrete is not None and examples.targets.has_gaps().any():
        for rows in examples.batches(SOLVED_ROWS):
            batch = examples.take(rows).without_targets(bad[rows])
            with batch.located():
                bad[rows] |= _cannot_be_completed(discrete, batch, neutral_given(rules, batch, network))
    if not bad.any():
        return examples
    if note is not None:
        _report(rules, examples, broken, bad, note)
    return examples.without_targets(bad)


def _zero_logits(rules: Rules, batch: Dataset) -> Tensor:
    mask = batch.mask()
    shape = (len(batch),) if mask is None else mask.shape
    return torch.zeros(*shape, rules.width)


def _cannot_be_completed(rules: Rules, batch: Dataset, given: BatchGivens) -> Tensor:
    """[rows]: where no way to fill the gaps obeys the hard rules. Raises if a row's givens are to blame."""
    logits = _zero_logits(rules, batch)
    mask = batch.mask()
    if rules.exact:
        return rules.teacher(logits, given, mask).log_prob(batch.targets.discrete()) == -math.inf
    # An approximate probability may be refused, and a search for a valid answer is not. It names one row at a time.
    impossible = torch.zeros(len(batch), dtype=torch.bool)
    while True:
        targets = batch.targets.without(impossible)
        try:
            with suppress(Intractable):  # the search gave up, which proves nothing against the targets
                rules.predict(logits, given, mask, known=targets.discrete(), strength=0.0)
            return impossible
        except Unsatisfiable as error:
            if error.row is None:
                raise
            labelled = targets.count_known() > 0
            blamed = labelled & (torch.arange(len(batch)) == error.row)
            if not blamed.any() and batch.groups is not None:  # the rows linked to it may be the cause
                blamed = labelled & (batch.groups == batch.groups[error.row])
            if not blamed.any():
                raise
            impossible |= blamed


def _report(rules: Rules, examples: Dataset, broken: Tensor, bad: Tensor, note: Callable[[str], None]) -> None:
    note(f"The targets of {int(bad.sum()):,} of {len(bad):,} rows break a hard rule. Those rows count as unlabelled.")
    most_broken = broken.sum(0).argsort(descending=True, stable=True)[:NAMED_RULES].tolist()
    causes = {f'"{rules.names[rule]}"': broken[:, rule] for rule in most_broken}
    causes["rules together"] = bad & ~broken.any(1)
    for cause, rows in causes.items():
        if rows.any():
            note(f"  {cause}: {examples.place} {listing(examples.lines[rows].tolist(), quote='')}")
