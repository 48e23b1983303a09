"""Weighing rules against a caller's own network, with no labels. `LearnedWeights` is the way in."""

import numpy as np
import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike
from logicnet.tensors.rule_weights import Weights
from logicnet.weights.unlabelled.balance import Balance, read_balance
from logicnet.weights.unlabelled.label_model import cast_votes, require_voters, sample_of
from logicnet.weights.unlabelled.rows import WeakRows
from logicnet.weights.unlabelled.trust import trust_by_conflicts, with_witness
from logicnet.weights.unlabelled.votes import without_links

LEAST_SHARE = 1e-6  # of a value in a batch's mean prediction, so that its logit is finite
FLAT = 1e-3  # logits that vary less from row to row say nothing about any rule


@torch.inference_mode(False)
def weights_by_agreement(
    rules: Rules, logits: Tensor, given: Given, mask: TensorLike | None, balance: Balance
) -> dict[str, float]:
    """The weight of each soft rule that reads a given, by how it agrees with the others and with the `logits`."""
    require_voters(rules)
    if logits.ndim != 2 + rules.layout.sequence or not len(logits):
        raise RuleError(f"To fit weights, logits should have one axis of rows, not empty; got {tuple(logits.shape)}.")
    stated = read_balance(rules.layout, balance)
    rows = WeakRows.of(without_links(rules), given, None, mask, tuple(logits.shape[:-1]))
    sample = sample_of(rows, np.random.default_rng(0))
    rows = rows.take(sample)
    by_cell = logits.detach().cpu().float()[sample].reshape(*rows.mask.shape, -1)[rows.stored]
    if by_cell.isnan().any():
        raise RuleError("The logits hold NaN, so no weights can be fitted to them.")
    probabilities = rows.index.literal_log_probs(by_cell).exp().numpy() * rows.live
    scores = np.log(np.maximum(probabilities, LEAST_SHARE))
    votes = cast_votes(rows)
    trust = trust_by_conflicts(votes, stated)
    if scores.std(0, where=rows.live).max() > FLAT:
        shares = np.where(np.isnan(stated), rows.literals.frequencies(probabilities), stated)
        trust = with_witness(trust, lambda voter: voter.part_of(scores), shares)
    return votes.by_name(trust.weights)


def agreement_loss(
    rules: Rules, logits: Logits, given: Given, mask: TensorLike | None, strength: float, weights: Weights
) -> Tensor:
    """log Z at the batch's mean prediction less log Z at each row's own.

    If a rule fires exp(weight) times as readily where it is right as where it is wrong, this is the logarithm of how
    much likelier the votes are without the features than with them.
    """
    batch = rules.batch(logits, given, mask)
    if batch.rows < 2:
        raise RuleError("agreement_loss compares the rows of a batch, so it needs at least two.")
    index = batch.index
    columns = batch.logits.reshape(batch.rows, batch.length, rules.width)
    read = batch.cells(rules.width)
    wide = columns.masked_fill(~read, 0).to(torch.promote_types(columns.dtype, torch.float32))
    mean = (index.log_probs(wide).exp() * read).sum((0, 1)) / read.sum((0, 1)).clamp(min=1)
    mean = mean.clamp(LEAST_SHARE, 1 - LEAST_SHARE)
    is_label = torch.from_numpy(index.is_label).to(mean.device)
    level = torch.where(is_label, mean.logit(), mean.log()).to(columns.dtype).expand_as(batch.logits)
    given = rules.givens.encode(given, mask)
    own = rules.semantic_loss(batch.logits, given, mask, None, strength, weights)
    return own - rules.semantic_loss(level, given, mask, None, strength, weights)
