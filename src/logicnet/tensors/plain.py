"""What code that handles arrays and tensors alike needs, without loading torch."""

import sys

UNKNOWN = -100  # an output with no value, as `cross_entropy`'s ignore_index


def is_tensor(value: object) -> bool:
    """Whether `value` is a tensor. Where torch has not been loaded, nothing is.

    >>> is_tensor([1.0])
    False
    """
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)
