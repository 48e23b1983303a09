"""Where a probability becomes an answer. At one half, a rare class is hardly ever named, and so hardly ever found."""

from dataclasses import replace

import torch

from logicnet.automl.metrics import Scoring
from logicnet.automl.row_losses import RowLoss
from logicnet.automl.trainer import Trained
from logicnet.models.dataset import Dataset
from logicnet.training.job import Job

STEPS = 10  # from the likeliest answer to the one that treats every class as equally common


def with_offsets(trained: Trained, scoring: Scoring, valid: Dataset, job: Job) -> Trained:
    """The models with the `offsets` that give the best held-out score, if the fit is for F1 or balanced accuracy.

    They take some share of each value's log frequency off its logit (Menon et al., 2021), so only one number is chosen.
    """
    metric = scoring.answers_metric
    if metric is None:
        return trained
    model = trained.scored["valid"]
    loss = RowLoss(model, valid)
    seen = (loss.wanted * loss.weight).sum(0) > 0
    prior = loss.constant()
    rarest = prior[seen].min() if seen.any() else 0.0  # a value that was never seen is not thereby the likeliest
    prior = torch.where(seen | torch.from_numpy(loss.index.is_label), prior, rarest) * ~loss.is_number
    scores = []
    for step in range(STEPS + 1):
        shifted = replace(model, offsets=-prior * step / STEPS)
        answers = shifted.answer(valid, projected=model.method != "plain", parts=["assignments"])
        scores.append(scoring.one(metric, answers, valid))
    # With few rare rows the scores are jagged, so each counts together with its neighbours.
    padded = torch.tensor([scores[0], *scores, scores[-1]]).nan_to_num()
    step = job.agreed(int((padded[:-2] + 2 * padded[1:-1] + padded[2:]).argmax()))
    return trained.changed(offsets=-prior * step / STEPS) if step else trained
