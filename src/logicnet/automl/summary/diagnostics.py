"""The diagnostics of a trained model on a few rows, as far as they are cheap."""

from dataclasses import asdict
from typing import Any

import torch

from logicnet import diagnostics
from logicnet.automl.label_checks import without_broken_targets
from logicnet.automl.model import RuleModel
from logicnet.models.dataset import Dataset

ROWS = 64
MOST_PRODUCTS = 50_000_000  # of the circuit, for all those rows
FEW_PRODUCTS = 30_000  # for the spectral radius, which takes 40 passes that the kernel does not serve
FEW_GROUNDINGS = 1_000  # for the flat regions, which take a gradient for each rule
MOST_SENSITIVITIES = 20


def cheap_diagnostics(model: RuleModel, examples: Dataset) -> dict[str, Any] | None:
    """The "circuit", and where inference is exact, means over the first rows. None if there is no teacher."""
    rules = model.teacher_rules
    if rules.continuous or not rules.names:
        return None
    cost = diagnostics.circuit_cost(rules)
    found: dict[str, Any] = {"circuit": asdict(cost) | {"approximated": len(cost.approximated)}}
    if not rules.exact or rules.has_hidden:
        return found
    batch = examples.take(torch.arange(min(len(examples), ROWS)))
    with torch.no_grad():
        logits, given = model.forward(batch)
    products = cost.products * logits[..., 0].numel()
    if products > MOST_PRODUCTS:
        return found
    if cost.groundings <= FEW_GROUNDINGS:
        regions = diagnostics.flat_share(rules, logits, given=given, mask=batch.mask())
        found["flat"] = float(regions.flat.mean())
        found["stuck"] = float(regions.stuck.mean())
    options: dict[str, Any] = {
        "given": given,
        "mask": batch.mask(),
        "strength": model.strength,
        "weights": model.weights(batch),
    }
    found["rows"] = len(batch)
    found["gap"] = float(diagnostics.teacher_gap(rules, logits, **options).mean())
    if products <= FEW_PRODUCTS:
        found["radius"] = float(diagnostics.spectral_radius(rules, logits, 1.0, **options).median())
    if not all(rules.hard) and batch.targets.count_known().any():
        targets = without_broken_targets(rules, batch, model.network).targets.discrete()
        gradients = diagnostics.sensitivity(rules, logits, targets, **options).mean(0).tolist()
        by_rule = zip(rules.names, gradients, rules.hard, strict=True)
        soft = [(name, gradient) for name, gradient, hard in by_rule if not hard]
        soft.sort(key=lambda pair: -abs(pair[1]))
        found["slopes"] = [list(pair) for pair in soft[:MOST_SENSITIVITIES]]
    return found
