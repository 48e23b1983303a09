"""NumPy in and out, for the calls that give answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from logicnet.tensors.inputs import as_tensor

#: What `Logits` is for tensors: one array, or an array for each output by name.
Arrays = np.ndarray | Mapping[str, np.ndarray]


def holds_arrays(value: object) -> bool:
    """Whether `value` is a NumPy array, or a dict of nothing else.

    >>> holds_arrays({"a": np.zeros(2)}), holds_arrays([0.0])
    (True, False)
    """
    if isinstance(value, Mapping):
        return bool(value) and all(isinstance(item, np.ndarray) for item in value.values())
    return isinstance(value, np.ndarray)


def from_arrays(value: Any, what: str) -> Any:
    """A copy as a tensor, or as a dict of them, of what `holds_arrays`. `what` names the argument in errors."""
    if isinstance(value, Mapping):
        return {name: as_tensor(item, f'{what}["{name}"]', None) for name, item in value.items()}
    return as_tensor(value, what, None)


def to_arrays(result: Any) -> Any:
    """A tensor as an array, or a dict of tensors as a dict of arrays."""
    if isinstance(result, Mapping):
        return {name: item.numpy(force=True) for name, item in result.items()}
    return result.numpy(force=True)
