"""A closed-form head under rules, fitted to labels that may be known only in part."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.cyfa.blocks import row_blocks
from logicnet.cyfa.closed_form import PENALTIES, RidgePath, ranked_penalties, scoring_sample
from logicnet.cyfa.head import HeadFit, Norm
from logicnet.cyfa.rule_targets import RuleHeadTargets, frequency_logits
from logicnet.training.loop import Settings, train

READOUT = Settings(epochs=60, learning_rate=0.15, patience=60)
EM_ROUNDS = 3


@torch.inference_mode(False)
def fit_rule_head(features: np.ndarray, targets: RuleHeadTargets, norm: Norm, quick: bool = False) -> HeadFit:
    """The head with the least held-out conditional loss. `features` is overwritten.

    Least squares cannot read "one of these three classes". So where labels are partial, expectation-maximisation
    replaces what is open by the teacher's marginals under the last head, and fits again. The head that ignores the
    partial rows is a candidate too. A `quick` fit has one round.
    """
    training = scoring_sample(np.arange(targets.complete), targets.width)
    partial = np.arange(targets.complete, targets.train)
    validation = scoring_sample(np.arange(targets.train, len(features)), targets.width)
    if not len(partial):
        return _fit_readout(RidgePath(features, targets, norm), targets, training, validation)

    scored = np.concatenate([training, scoring_sample(partial, targets.width)])
    fits = []
    filled = targets
    if targets.complete > 1:
        fit, logits = _fit_complete_rows(features, targets, norm, scored, validation)
        fits.append(fit)
        filled = _filled_in(targets, logits)
    path = RidgePath(features, targets, norm)
    if not fits or not quick:
        # A few complete rows can mislead, so the frequencies are a second start.
        fits.append(_fit_readout(path, targets, scored, validation, len(validation)))
        if fits[-1] is min(fits, key=_mean_loss):
            filled = _filled_in(targets, _left_out_logits(path, fits[-1], partial))
    for _ in range(1 if quick else EM_ROUNDS):
        path.aim_at(filled)
        fits.append(_fit_readout(path, filled, scored, validation, len(validation)))
        if fits[-1] is not min(fits, key=_mean_loss):
            break
        filled = _filled_in(targets, _left_out_logits(path, fits[-1], partial))
    return min(fits, key=_mean_loss)


def _mean_loss(fit: HeadFit) -> float:
    return float(fit.losses.mean())


def _fit_complete_rows(
    features: np.ndarray, targets: RuleHeadTargets, norm: Norm, scored: np.ndarray, validation: np.ndarray
) -> tuple[HeadFit, np.ndarray]:
    """The head whose calibration sees the complete rows alone, and its logits for the partial ones.

    To that head the partial rows are validation rows, so it is judged on the same rows as the others.
    """
    complete = targets.complete
    rows = np.concatenate([np.arange(complete), scored[scored >= complete], validation])
    some = targets.take(rows, complete, complete)
    path = RidgePath(features[rows], some, norm)
    fit = _fit_readout(path, some, scored[scored < complete], np.arange(complete, len(rows)), len(validation))
    return replace(fit, validation=len(validation)), fit.head.logits(features[complete : targets.train])


def _filled_in(targets: RuleHeadTargets, logits: np.ndarray) -> RuleHeadTargets:
    """The targets, with the partial rows set to their posterior under `logits`."""
    partial = np.arange(targets.complete, targets.train)
    filled = targets.filled.copy()
    filled[partial] = targets.posterior(logits, partial)
    return replace(targets, filled=filled)


def _left_out_logits(path: RidgePath, fit: HeadFit, rows: np.ndarray) -> np.ndarray:
    """The logits of training rows, each as if it had been left out. A row's last estimate must not confirm itself."""
    penalty = PENALTIES.tolist().index(fit.kept_at)
    head = fit.head
    # The head's own bias also takes the features' mean off, which the path's scores have had done.
    bias = head.bias + path.mean @ head.calibration @ head.readout
    logits = np.empty((len(rows), len(bias)), np.float32)
    for some in row_blocks(len(rows), path.features.shape[1]):
        scores = path.held_out(rows[some], rows[:0], slice(penalty, penalty + 1))[0]
        logits[some] = scores.T @ head.readout + bias
    return logits


def _fit_readout(
    path: RidgePath, targets: RuleHeadTargets, training: np.ndarray, validation: np.ndarray, representative: int = 0
) -> HeadFit:
    """A ridge calibration, then a scale and a bias for each logit, trained through the rules on held-out scores.

    Partial labels often cover some classes only. So the last `representative` rows, if any, are taken for a fair
    sample. The others get an offset that the head does not keep, lest their mix of classes become its bias.
    """
    rows = np.concatenate([training, validation])
    scores = path.held_out(training, validation)
    frequency = (path.counts + 0.5) / (targets.train + 1)
    penalty = ranked_penalties(scores, (targets.indicators(rows) - frequency).T)[0]
    spread = max(np.sqrt(np.square(scores[penalty]).mean()), 1e-12)
    inputs = torch.tensor(scores[penalty].T / spread, dtype=torch.float32)
    prior = torch.from_numpy(frequency_logits(targets.rules, frequency))
    readout = nn.ParameterList([torch.zeros(()), *(torch.zeros(targets.width) for _ in range(3))])
    shared_log_scale, own_log_scale, shift, offset = readout
    has_offset = torch.zeros(len(rows), 1)
    if representative:
        has_offset[:-representative] = 1

    def scale() -> Tensor:
        return (shared_log_scale + own_log_scale).exp()

    def logits() -> Tensor:
        return inputs * scale() + prior + shift + has_offset * offset

    def loss(_: object) -> Tensor:
        # A unit Gaussian prior keeps the scales and biases of rare columns sensible.
        squares = torch.cat([own_log_scale, shift, offset]).square().sum()
        return targets.loss(logits(), rows) + squares / (2 * len(rows))

    train(readout, loss, 1, READOUT, batches=lambda: [torch.zeros(1)])  # an epoch is one step on all the rows
    with torch.no_grad():
        return HeadFit(
            head=path.head(penalty, np.diag(scale().numpy() / spread), (prior + shift).numpy()),
            method="ridge",
            losses=targets.losses(logits(), rows).numpy(),
            accuracy=targets.accuracy(logits().numpy(), rows),
            energy=path.energy(),
            energy_at=PENALTIES.tolist(),
            kept_at=float(PENALTIES[penalty]),
            validation=len(validation),
        )
