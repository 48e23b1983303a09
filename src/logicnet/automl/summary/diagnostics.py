"""The diagnostics of a trained model on a few rows, as far as they are cheap."""

from dataclasses import asdict
from typing import Any

import torch

from logicnet import diagnostics
from logicnet.automl.label_checks import without_broken_targets
from logicnet.automl.model import RuleModel
from logicnet.models.dataset import Dataset

ROWS = 64
# The circuit's products for all those rows. The spectral radius takes 40 passes that the kernel does not serve.
MOST_PRODUCTS, FEW_PRODUCTS = 50_000_000, 30_000
FEW_GROUNDINGS = 1_000


def gauges(model: RuleModel, examples: Dataset) -> dict[str, Any] | None:
    """The "circuit", and where inference is exact, means over the first rows. None if there is no teacher."""
    rules = model.teacher_rules
    if rules.continuous or not rules.names:
        return None
    cost = diagnostics.circuit_cost(rules)
    found: dict[str, Any] = {"circuit": asdict(cost) | {"approximated": len(cost.approximated)}}
    if cost.approximated:
        return found
    batch = examples.take(torch.arange(min(len(examples), ROWS)))
    with torch.no_grad():
        logits, given = model.forward(batch)
    work = cost.products * logits[..., 0].numel()
    if work > MOST_PRODUCTS:
        return found
    options: dict[str, Any] = {"given": given, "mask": batch.mask()}
    if cost.groundings <= FEW_GROUNDINGS:
        regions = diagnostics.flat_share(rules, logits, **options)
        found |= {"flat": float(regions.flat.mean()), "stuck": float(regions.stuck.mean())}
    options |= {"strength": model.strength, "weights": model.weights(batch)}
    found |= {"rows": len(batch), "gap": float(diagnostics.teacher_gap(rules, logits, **options).mean())}
    if work <= FEW_PRODUCTS:
        found["radius"] = float(diagnostics.spectral_radius(rules, logits, 1.0, **options).median())
    if not all(rules.hard) and batch.count_targets().any():
        targets = without_broken_targets(rules, batch, model.network, lambda message: None).padded_targets(rules.layout)
        slopes = diagnostics.sensitivity(rules, logits, targets, **options).mean(0).tolist()
        found["slopes"] = [
            [n, slope] for n, slope, hard in zip(rules.names, slopes, rules.hard, strict=True) if not hard
        ]
        found["slopes"] = sorted(found["slopes"], key=lambda pair: -abs(pair[1]))[:20]
    return found
