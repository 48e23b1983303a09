"""Bringing a call from another device to the CPU, whose kernels then serve it.

Walking a circuit with PyTorch's operators launches several for each layer and position, thousands in all. A copy each
way launches a handful, whatever the rules, and autograd carries the gradient back through it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor

from logicnet._compat import is_transforming


def may_be_copied(tensor: Tensor) -> bool:
    """Whether a kernel could read a copy of this tensor on the CPU.

    >>> may_be_copied(torch.zeros(2, device="meta"))
    False
    """
    return not (tensor.is_meta or is_transforming())


def copied_together(values: Any) -> Any:
    """A dict with its tensors on the CPU, by one copy for all of each shape and type. Anything else stays as it is.

    >>> copied_together({"age": torch.tensor([20, 40]), "limit": 3})
    {'age': tensor([20, 40]), 'limit': 3}
    """
    if not isinstance(values, Mapping):
        return values
    alike: dict[Hashable, list[Any]] = defaultdict(list)
    for name, value in values.items():
        if isinstance(value, Tensor) and not value.is_cpu:
            alike[value.device, value.dtype, value.shape, value.requires_grad].append(name)
    copied = dict(values)
    for names in alike.values():
        if len(names) == 1:
            copied[names[0]] = values[names[0]].cpu()
        else:
            together = torch.stack([values[name] for name in names]).cpu()
            copied.update(zip(names, together.unbind(), strict=True))
    return copied
