"""What a back end is asked about, and the protocol by which it answers."""

from typing import NamedTuple, Protocol

from torch import Tensor

from logicnet.compiler.circuit import Circuit


class CircuitInputs(NamedTuple):
    """A batch for a circuit. An input with fewer than `rows` rows repeats, which is how samples share their logits.

    Attributes:
        logits: [..., width] with the caller's leading axes, in float32 or float64.
        extras: The log weights of the extra leaves, [rows or 1, positions or 1, leaves]. Its positions count
            unmasked ones only, and one more for the end.
        mask: [rows, length], or None if every position counts.
        known: [rows, length, outputs] with -100 for what is open, or None.
    """

    circuit: Circuit
    logits: Tensor
    extras: Tensor
    mask: Tensor | None
    known: Tensor | None
    rows: int
    length: int


#: A query's result, and None if all is well. Otherwise each row's log Z, or its mode's log weight, follows: it is -inf
#: where a row has no valid output, NaN where its logits are, and hugely negative where it must take a masked value.
Answer = tuple[Tensor, Tensor | None]


class Backend(Protocol):
    """The queries on a circuit. The modules `backends.cpu.backend` and `backends.pytorch` both provide them."""

    def log_partition(self, inputs: CircuitInputs, scale: float | None = None) -> Answer:
        """log Z for each row, or with a `scale` that times their sum. Differentiable."""

    def marginals(self, inputs: CircuitInputs, flows: bool = False) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The marginals, shaped like the logits; the extra leaves' flows; and the second half of an `Answer`.

        A flow is how often a leaf is used on average, [rows, length + 1, leaves]. Without `flows` they may be None.
        Both results are differentiable.
        """

    def assignment(self, inputs: CircuitInputs, sample: bool) -> Answer:
        """The mode or a sample of each row, [rows, length, outputs]."""

    def top(self, inputs: CircuitInputs, k: int) -> tuple[Tensor, Tensor]:
        """The k best assignments [k, rows, length, outputs], and their log weights, -inf where fewer exist."""
