"""How much each field of `Evidence` counts. `benchmarks/kbqa_fit_weights.py` fits these values and prints them."""

from typing import NamedTuple

import numpy as np


class EvidenceWeights(NamedTuple):
    """Three linear models of the evidence, and how to act on their product, the chance of having understood.

    Attributes:
        route: Gives the logits of the routes.
        scope: Gives the logit that the graph knows the question's subject.
        whole: Gives the logit that a route leaves out no hop and no condition.
        least: The chance below which a question gets no answer.
        slope: With `offset`, Platt's scaling of that chance into a confidence. The three models were fitted on far
            more unanswerable questions than people ask.
    """

    route: dict[str, float]
    scope: dict[str, float]
    whole: dict[str, float]
    least: float
    slope: float
    offset: float

    def calibrated(self, understood: np.ndarray) -> np.ndarray:
        """The chance that a question was read rightly, given that it is answered."""
        scaled = np.exp(self.offset) * understood**self.slope
        return scaled / (scaled + (1 - understood).clip(0) ** self.slope)


WITH_ENCODER = EvidenceWeights(
    route={
        "spelled_fit": -0.3,
        "encoded_fit": 2.0,
        "familiar_fit": -0.2,
        "example_fit": 1.3,
        "total_cover": 3.0,
        "unsupported": -1.8,
        "head_gap": -1.6,
        "length": 1.0,
        "surplus": -1.2,
        "shortage": -3.2,
        "wrong_kind": -2.3,
        "missed_detour": -3.0,
        "hinted_detour": -0.9,
        "unasked_detour": -2.5,
        "leftover": -3.1,
        "nested": -1.1,
    },
    scope={
        "scope": 1.5,
        "encoded_fit": 0.0,
        "example_fit": 1.5,
        "foreign_fit": -3.8,
        "foreign_lead": -0.1,
        "foreign_words": -1.5,
        "least_cover": 1.5,
        "uncovered": 0.0,
        "unsupported": -0.9,
        "head_gap": -1.0,
        "wrong_kind": -2.1,
        "unfamiliar": 0.0,
        "length": 1.1,
        "bias": 3.1,
    },
    whole={
        "encoded_fit": 0.2,
        "example_fit": 0.0,
        "uncovered": -0.7,
        "unsupported": 2.2,
        "head_gap": -0.5,
        "surplus": -4.3,
        "shortage": 0.7,
        "wrong_kind": -2.0,
        "missed_detour": -2.0,
        "hinted_detour": -1.2,
        "unasked_detour": -1.2,
        "leftover": -4.7,
        "nested": -1.7,
        "length": -0.9,
        "bias": 3.9,
    },
    least=0.25,
    slope=1.5,
    offset=2.1,
)
WITHOUT_ENCODER = EvidenceWeights(
    route={
        "spelled_fit": 0.7,
        "familiar_fit": 0.4,
        "example_fit": 3.6,
        "total_cover": 2.4,
        "unsupported": -0.4,
        "head_gap": -0.7,
        "length": 0.3,
        "surplus": -1.4,
        "shortage": -2.3,
        "wrong_kind": -3.7,
        "missed_detour": -2.8,
        "hinted_detour": -1.7,
        "unasked_detour": -2.2,
        "leftover": -2.4,
        "nested": -0.9,
    },
    scope={
        "spelled_fit": 0.0,
        "example_fit": 0.0,
        "foreign_words": -2.3,
        "least_cover": 0.7,
        "unsupported": -0.9,
        "head_gap": -0.9,
        "wrong_kind": -2.8,
        "unfamiliar": 0.0,
        "length": 1.3,
        "bias": 1.4,
    },
    whole={
        "spelled_fit": 0.0,
        "example_fit": 0.0,
        "unsupported": 0.8,
        "head_gap": -0.3,
        "surplus": -4.5,
        "shortage": 0.8,
        "wrong_kind": -1.6,
        "missed_detour": -1.5,
        "hinted_detour": -0.7,
        "unasked_detour": -1.1,
        "leftover": -2.6,
        "nested": -2.0,
        "length": -1.1,
        "bias": 3.3,
    },
    least=0.3,
    slope=1.8,
    offset=1.2,
)
