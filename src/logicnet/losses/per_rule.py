"""The exact losses, rule by rule."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from logicnet.teachers.exact import check_reduction
from logicnet.teachers.leaf_weights import Weights, rule_weights
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import BatchShape, Logits, clone_for_autograd, read_logits
from logicnet.tensors.rule_weights import by_soft_name

if TYPE_CHECKING:
    from logicnet.rules import Rules


def semantic_by_rule(
    rules: "Rules", logits: Logits, given: Given, mask: Any, known: Any, strength: Any, weights: Weights, reduction: str
) -> Tensor:
    """The semantic loss that each rule would have on its own, [..., rules]. It costs a circuit and a pass for each."""
    tensor = read_logits(rules.engine.layout, logits)
    frame = BatchShape(rules.layout, tuple(tensor.shape[:-1]), tensor.device, mask)
    rule_weights(rules.document.rules, frame, strength, weights)  # refuses a name that is no soft rule
    losses = [
        alone.semantic_loss(tensor, given, mask, known, strength, _own(alone, weights), reduction)
        for alone in rules._one_by_one
    ]
    empty = (*(frame.shape if check_reduction(reduction) == "none" else ()), 0)
    return torch.stack(losses, -1) if losses else tensor.new_zeros(empty)


def _own(alone: "Rules", weights: Weights) -> Weights:
    return {name: value for name, value in (weights or {}).items() if name in alone.names}


def expected_violations(
    rules: "Rules", logits: Logits, given: Given, mask: Any, known: Any, strength: Any, weights: Weights
) -> Tensor:
    """E_q[violation] for each rule, [..., rules]: minus the slope of log Z in the rule's strength x weight.

    A linked pair counts at its first end, whose weight it takes.
    """
    with torch.inference_mode(False), torch.enable_grad():
        tensor = read_logits(rules.engine.layout, logits).detach().clone()
        frame = BatchShape(rules.layout, tuple(tensor.shape[:-1]), tensor.device, mask)
        table = rule_weights(rules.document.rules, frame, strength, weights).detach()
        table = table.expand(frame.rows, -1).reshape(*frame.shape, len(rules.names)).clone().requires_grad_()
        soft = by_soft_name(rules.document.rules, table)
        given, mask, known = map(clone_for_autograd, (given, mask, known))
        log_z = rules.teacher(tensor, given, mask, known, 1.0, soft).log_partition
        slopes = torch.autograd.grad(log_z.sum(), table, allow_unused=True)[0] if log_z.requires_grad else None
    return (torch.zeros_like(table) if slopes is None else 0 - slopes).to(tensor.dtype)
