"""What a back end is asked about."""

from typing import NamedTuple

from torch import Tensor

from logicnet.compiler.circuit import Circuit


class CircuitInputs(NamedTuple):
    """A batch for a circuit. An input with fewer than `rows` rows repeats, which is how samples share their logits.

    `logits` keeps the caller's leading axes, in float32 or float64. `extras` holds the log weights of the extra
    leaves, [rows or 1, positions or 1, leaves]; its positions count unmasked ones only, and one more for the end.
    `mask` is [rows, length] and `known` is [rows, length, outputs].
    """

    circuit: Circuit
    logits: Tensor
    extras: Tensor
    mask: Tensor | None
    known: Tensor | None
    rows: int
    length: int
