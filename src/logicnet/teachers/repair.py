"""Replacing answers that break a hard rule by the valid ones nearest to their marginals."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from logicnet.errors import Row, Unsatisfiable
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of, on_device


def repaired(rules: Rules, mode: Tensor, marginals: Callable[[], Tensor], given: Mapping[str, Tensor]) -> Tensor:
    """`mode`, changed in place so that every row obeys the hard rules.

    Args:
        rules: The rules, with no sequence.
        mode: Assignments [rows, ...] from a teacher that left some hard rules out.
        marginals: Gives that teacher's marginals, [rows, width]. It is called only if some row is broken.
        given: The givens, each with one leading axis of rows.

    >>> rules = Rules("label bird, animal; bird -> animal")
    >>> repaired(rules, torch.tensor([[1, 0]]), lambda: torch.tensor([[0.9, 0.4]]), {})
    tensor([[1, 1]])
    """
    hard = torch.tensor(rules.hard, dtype=torch.bool, device=mode.device)
    broken = (~rules.check(mode, given) & hard).any(-1)
    if not broken.any():
        return mode
    shares = marginals().detach()[broken].double().clamp(1e-12, 1 - 1e-12)
    is_label = on_device(layout_index_of(rules.layout).is_label, mode)
    logits = torch.where(is_label, shares.logit(), shares.log())
    try:
        mode[broken] = rules.predict(logits, {name: value[broken] for name, value in given.items()}, strength=0.0)
    except Unsatisfiable as error:
        raise error.at(Row(int(broken.nonzero()[error.row or 0]))) from None
    return mode
