"""Fit the weights in logicnet/kbqa/evidence_weights.py on the development wordings, and print them.

python benchmarks/kbqa_fit_weights.py DATA

No test question and no held-out wording is read. The weights that are checked in play no part.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from kbqa_trials import ENCODER, WORDINGS, fit, hops_of, split_of, worded
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit

from logicnet.kbqa import QuestionAnswerer
from logicnet.kbqa.evidence import Evidence
from logicnet.kbqa.evidence_weights import EvidenceWeights
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.interpreter import phrase_of
from logicnet.kbqa.routes import RouteNames

TRIALS = "metaqa-1", "metaqa-2", "metaqa-3", "metaqa-all", "metaqa-cold", "labs", "labs-cold", "shop-cold"
ROUTE = "spelled_fit encoded_fit familiar_fit example_fit total_cover unsupported head_gap length surplus shortage"
ROUTE += " wrong_kind missed_detour hinted_detour unasked_detour leftover nested"
SCOPE = "scope encoded_fit example_fit foreign_fit foreign_lead foreign_words least_cover uncovered unsupported"
SCOPE += " head_gap wrong_kind unfamiliar length bias"
WHOLE = "encoded_fit example_fit uncovered unsupported head_gap surplus shortage wrong_kind missed_detour"
WHOLE += " hinted_detour unasked_detour leftover nested length bias"
NEED_THE_ENCODER = {"scope", "foreign_fit", "foreign_lead", "uncovered"}  # without it they are constant, or copies
# The answerable wordings happen to be further from the trained ones, but strangeness must never speak for a question.
BOUNDS = {"unfamiliar": (None, 0), "uncovered": (None, 0)}
BOUNDS |= dict.fromkeys(["example_fit", "spelled_fit", "encoded_fit"], (0, None))
PENALTY = 0.0003  # on the squared weights
# The share of new wordings that are taken to have no answer. The threshold is cautious; the confidence is realistic.
CAUTIOUS_SHARE = 0.35
LIKELY_SHARE = 0.1


class Case(NamedTuple):
    """A question's shortlist of routes.

    Attributes:
        kind: "answerable", "out of scope", or "narrowed", which includes routes of an untrained length.
        gold: The position of its route, if it is answerable and that is on the list.
        offsets: What is added to the routes' logits.
        hits: For each route, the share of its ends that are answers. NaN where it has none.
        is_vetoed: For each route, whether it would leave out a word.
    """

    kind: str
    gold: int | None
    evidence: Evidence
    offsets: np.ndarray
    hits: np.ndarray
    is_vetoed: list[bool]

    def table(self, fields: list[str]) -> np.ndarray:
        return np.stack([getattr(self.evidence, field) for field in fields], 1)


def cases(name: str, model: QuestionAnswerer) -> list[Case]:
    interpreter = model._interpreter
    hops = hops_of(name)
    file = WORDINGS / f"{name.split('-')[0]}-development.tsv"
    # Single moves are left out where they were not trained on: their relations' names answer some of them.
    items = list(worded(model.graph, file, range(min(hops.start, 2), min(hops.stop + 1, 4)), each=1))
    linked = zip(items, model._link([item.question for item in items]), strict=True)
    pairs = [(item, example) for item, example in linked if isinstance(example, LinkedQuestion)]
    readings = interpreter.reader.read([phrase_of(example) for _, example in pairs], [None] * len(pairs))
    found = []
    for (item, example), reading in zip(pairs, readings, strict=True):
        if reading is None or " ".join(reading.phrase) in interpreter.settings.wordings:
            continue
        route = RouteNames(model.graph).parse(item.question.path[0], name)
        kind = item.kind
        if kind == "answerable" and len(route.moves) not in hops:
            kind = "narrowed"
        gold = reading.routes.index(route) if kind == "answerable" and route in reading.routes else None
        walks, odds = zip(*(interpreter.likeliest_walk(other, example.named) for other in reading.routes), strict=True)
        hits = [np.isin(walk.ends, example.answers).mean() if len(walk.ends) else np.nan for walk in walks]
        vetoes = [interpreter.refusals.dropped_part(example, reading, at) is not None for at in range(len(walks))]
        offsets = np.log(odds) + interpreter.log_priors(reading, None)
        found.append(Case(kind, gold, reading.evidence, offsets, np.array(hits), vetoes))
    return found


def route_weights(found: list[Case], fields: list[str]) -> np.ndarray:
    """A conditional logit over each shortlist."""
    known = [(case, case.table(fields)) for case in found if case.gold is not None]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        losses = []
        gradients = []
        for case, rows in known:
            log_chances = log_softmax(rows @ weights + case.offsets)
            losses.append(-log_chances[case.gold])
            gradients.append(np.exp(log_chances) @ rows - rows[case.gold])
        return np.mean(losses) + PENALTY * weights @ weights, np.mean(gradients, 0) + 2 * PENALTY * weights

    return minimize(loss, np.zeros(len(fields)), jac=True).x.round(1)


def logistic_weights(rows: np.ndarray, targets: np.ndarray, shares: np.ndarray, bounds: Any = None) -> np.ndarray:
    def loss(weights: np.ndarray) -> float:
        logits = rows @ weights
        return np.average(np.logaddexp(0, logits) - targets * logits, weights=shares) + PENALTY * weights @ weights

    return minimize(loss, np.zeros(rows.shape[1]), bounds=bounds).x.round(1)


def fit_weights(found: list[Case], has_encoder: bool) -> EvidenceWeights:
    def usable(text: str) -> list[str]:
        if has_encoder:
            return text.split()
        fields = text.replace("encoded_fit", "spelled_fit").split()
        return [field for field in dict.fromkeys(fields) if field not in NEED_THE_ENCODER]

    models = [dict(zip(usable(ROUTE), route_weights(found, usable(ROUTE)).tolist(), strict=True))]
    log_chances = [log_softmax(case.evidence.score(models[0]) + case.offsets) for case in found]
    best = [(case, int(some.argmax())) for case, some in zip(found, log_chances, strict=True)]
    kinds = np.array([case.kind for case in found])
    is_answerable = kinds == "answerable"
    understood = np.exp([some.max() for some in log_chances]) * [not case.is_vetoed[at] for case, at in best]
    for fields, kind in (usable(SCOPE), "out of scope"), (usable(WHOLE), "narrowed"):
        rows = np.array([case.table(fields)[at] for case, at in best])
        bounds = [BOUNDS.get(field, (None, None)) for field in fields]
        weights = logistic_weights(rows, is_answerable, is_answerable | (kinds == kind), bounds)
        models.append(dict(zip(fields, weights.tolist(), strict=True)))
        understood *= expit(rows @ weights)

    def shares(unanswerable: float) -> np.ndarray:
        return np.where(is_answerable, (1 - unanswerable) / is_answerable.sum(), unanswerable / (~is_answerable).sum())

    hits = np.array([case.hits[at] for case, at in best])
    has_ends = ~np.isnan(hits)
    hits = np.nan_to_num(hits) * is_answerable
    gains = shares(CAUTIOUS_SHARE) * has_ends * (2 * hits - 1)  # a right answer gains 1, and any other costs 1
    # A soft threshold, since a few hundred wordings leave the hard one's best value to chance.
    least = max(np.arange(5, 95, 5) / 100, key=lambda least: gains @ expit((understood - least) / 0.05))

    answered = shares(LIKELY_SHARE) * has_ends * (understood >= least)
    rows = np.stack([logit(understood.clip(1e-6, 1 - 1e-6)), np.ones(len(found))], 1)
    return EvidenceWeights(*models, float(least), *logistic_weights(rows, hits, answered).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds metaqa/")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as networks:
        for encoder in ENCODER, None:
            found = []
            for name in TRIALS:
                # The evidence needs only the routes, which a search finds where the network is untrained.
                model = fit(name, split_of(data, name), encoder, 0, Path(networks), steps=20, teacher="none")
                found += cases(name, model)
            print(encoder, fit_weights(found, encoder is not None))


if __name__ == "__main__":
    main()
