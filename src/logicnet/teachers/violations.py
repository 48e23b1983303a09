"""How far each rule is expected to be broken under the teacher."""

from collections.abc import Callable

import torch
from torch import Tensor

from logicnet.teachers.exact import Teacher
from logicnet.tensors.batch import Batch
from logicnet.tensors.inputs import clone_for_autograd
from logicnet.tensors.rule_weights import by_soft_name


def expected_violations(batch: Batch, teacher_of: Callable[[Batch], Teacher]) -> Tensor:
    """E_q[violation] for each rule, [*batch, rules]: minus the derivative of log Z in the rule's strength x weight.

    A linked pair counts at its first end, whose weight it takes.
    """
    rules = batch.rules
    with torch.inference_mode(False), torch.enable_grad():
        table = batch.rule_weights().detach().expand(batch.rows, -1).reshape(*batch.shape, len(rules))
        table = table.clone().requires_grad_()
        log_z = teacher_of(batch.reweighted(by_soft_name(rules, table), clone_for_autograd)).log_partition
        gradient = torch.zeros_like(table)
        if log_z.requires_grad:
            (gradient,) = torch.autograd.grad(log_z.sum(), table, materialize_grads=True)
    return batch.result(0 - gradient)
