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
        "spelled_fit": 0.1,
        "encoded_fit": 1.6,
        "familiar_fit": 0.1,
        "example_fit": 1.8,
        "total_cover": 3.2,
        "unsupported": -1.6,
        "head_gap": -1.3,
        "length": 0.4,
        "surplus": -1.0,
        "shortage": -2.3,
        "wrong_kind": -2.8,
        "missed_detour": -2.5,
        "hinted_detour": -1.2,
        "unasked_detour": -2.4,
        "leftover": -2.9,
        "nested": -2.0,
    },
    scope={
        "scope": 1.0,
        "encoded_fit": 0.2,
        "example_fit": 2.2,
        "foreign_fit": -4.3,
        "foreign_lead": -0.3,
        "foreign_words": -1.4,
        "least_cover": 0.7,
        "uncovered": 0.0,
        "unsupported": -1.4,
        "head_gap": -0.8,
        "wrong_kind": -1.6,
        "unfamiliar": 0.0,
        "length": 1.2,
        "bias": 3.3,
    },
    whole={
        "encoded_fit": 0.2,
        "example_fit": 0.0,
        "uncovered": -0.2,
        "unsupported": 1.7,
        "head_gap": -0.9,
        "surplus": -5.7,
        "shortage": -0.3,
        "wrong_kind": -2.1,
        "missed_detour": -2.1,
        "hinted_detour": -1.2,
        "unasked_detour": -1.4,
        "leftover": -3.9,
        "nested": -1.1,
        "length": -1.1,
        "bias": 4.6,
    },
    least=0.25,
    slope=1.5,
    offset=2.1,
)
WITHOUT_ENCODER = EvidenceWeights(
    route={
        "spelled_fit": 1.0,
        "familiar_fit": 0.5,
        "example_fit": 2.8,
        "total_cover": 2.2,
        "unsupported": 0.1,
        "head_gap": -0.2,
        "length": -0.1,
        "surplus": -0.5,
        "shortage": -1.8,
        "wrong_kind": -3.3,
        "missed_detour": -2.8,
        "hinted_detour": -1.8,
        "unasked_detour": -1.9,
        "leftover": -2.2,
        "nested": -1.9,
    },
    scope={
        "spelled_fit": 0.0,
        "example_fit": 0.0,
        "foreign_words": -2.0,
        "least_cover": 1.1,
        "unsupported": -1.3,
        "head_gap": -0.8,
        "wrong_kind": -2.4,
        "unfamiliar": 0.0,
        "length": 1.1,
        "bias": 1.6,
    },
    whole={
        "spelled_fit": 0.0,
        "example_fit": 0.0,
        "unsupported": 0.8,
        "head_gap": -0.6,
        "surplus": -5.1,
        "shortage": 0.1,
        "wrong_kind": -2.1,
        "missed_detour": -1.7,
        "hinted_detour": -0.8,
        "unasked_detour": -1.6,
        "leftover": -2.3,
        "nested": -1.0,
        "length": -1.2,
        "bias": 4.0,
    },
    least=0.3,
    slope=1.9,
    offset=1.2,
)
