"""The rows of `fit`'s table: each way to answer, with its scores."""

from dataclasses import dataclass
from typing import Any

from logicnet.automl.decoding import Answers
from logicnet.automl.methods import METHODS
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.names import VARIANT_NAMES
from logicnet.models.dataset import Dataset


@dataclass(frozen=True)
class Variant:
    """One way to answer: its `row` of the summary, as JSON values, and its `answers` for each set of scored rows."""

    row: dict[str, Any]
    answers: dict[str, Answers]


def scored_variant(
    models: RuleModel | dict[str, RuleModel], projected: bool, scoring: Scoring, scored: dict[str, Dataset]
) -> Variant:
    """Score a model, or a model for each set of rows.

    Args:
        models: What answers.
        projected: Whether the answers go through the rules.
        scoring: The scores to give.
        scored: By name, the rows. Those named "valid" also give the row its "score".
    """
    if isinstance(models, RuleModel):
        models = dict.fromkeys([*scored, "valid"], models)
    model = next(iter(models.values()))
    method = METHODS[model.method]
    key = method.projected if projected else method.bare
    row: dict[str, Any] = {
        "variant": key,
        "name": VARIANT_NAMES[str(key)],
        "method": model.method,
        "obeys_rules": projected or not model.rules.names,
        "exact_inference": True,
    }
    answers = {}
    for name, examples in scored.items():
        answers[name] = models[name].answer(examples, projected, parts=scoring.all_parts, strict=True)
        row["exact_inference"] = answers[name].exact
        row[name] = scoring.all(answers[name], examples)
        if name == "valid":
            row["score"] = scoring.main(answers[name], examples)
    return Variant(row, answers)
