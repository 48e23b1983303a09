"""Index maps between outputs, logit columns and literals, and the distribution that logits stand for with no rules.

An output is a label, a class or a number. A label or a number has one logit column, and a class has one for each
value. A literal is one value of a label or class, so a label has two: false, and then true.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.language.layout import Layout

MAX_LOGIT = 1e30  # an infinite logit is read as this, so that log probabilities can still be added
LABEL = 0
NUMBER = -1


def on_device(array: np.ndarray, like: Tensor) -> Tensor:
    """An index array as a tensor beside `like`. Tensors are not kept, since they belong to one device and mode."""
    return torch.from_numpy(array).to(like.device)


class LayoutIndex:
    """Moves values between outputs, logit columns and literals. `layout_index_of` keeps one for each layout.

    Args:
        sizes: For each output, the number of a class's values, or else LABEL or NUMBER.

    Attributes:
        first: Each output's first column.
        output: Each column's output.
        value: The value of its output that each column stands for: 1 for a label.
        is_label, is_number: Which columns belong to those kinds.
        classes: For each size of class, the columns of all classes of that size, [classes, size].

    >>> index = LayoutIndex([LABEL, 3])
    >>> index.spread(torch.tensor([7, 9]))
    tensor([7, 9, 9, 9])
    >>> index.argmax(torch.tensor([0.3, -1.0, 0.0, 2.0]), threshold=0.0)
    tensor([1, 2])
    """

    def __init__(self, sizes: Sequence[int] | np.ndarray) -> None:
        self.sizes = np.asarray(sizes, np.int64)
        widths = self.sizes.clip(1)
        self.first = widths.cumsum() - widths
        self.output = np.repeat(np.arange(len(widths)), widths)
        self.is_label = (self.sizes == LABEL)[self.output]
        self.is_number = (self.sizes == NUMBER)[self.output]
        self.value = np.arange(widths.sum()) - self.first[self.output] + self.is_label
        class_sizes = np.unique(self.sizes[self.sizes > 0])
        self.classes = [self.first[self.sizes == size, None] + np.arange(size) for size in class_sizes]
        self._single_class = len(widths) == 1 and len(self.classes) == 1

    # Outputs and columns.

    def spread(self, by_output: Tensor) -> Tensor:
        """[..., outputs] to [..., width], repeating each output's entry over its columns."""
        if len(self.first) == len(self.output):
            return by_output
        index = on_device(self.output, by_output)
        return by_output.gather(-1, index.expand(*by_output.shape[:-1], -1))  # several times as quick as indexing

    def by_output(self, columns: Tensor) -> Tensor:
        """[..., width] to [..., outputs], adding up the columns of each output."""
        total = columns.new_zeros(*columns.shape[:-1], len(self.first))
        return total.index_add(-1, on_device(self.output, columns), columns)

    def one_hot(self, assignment: Tensor) -> Tensor:
        """Whether each column is the assignment's choice, [..., width]. False where the output is unknown."""
        return self.spread(assignment) == on_device(self.value, assignment)

    def argmax(self, scores: Tensor, threshold: float) -> Tensor:
        """Each output on its own, [..., outputs]: a label is true above `threshold`, and a class takes its best."""
        result = (scores[..., on_device(self.first, scores)] > threshold).long()
        for group in self.classes:
            outputs = on_device(self.output[group[:, 0]], scores)
            result[..., outputs] = scores[..., on_device(group, scores)].argmax(-1)
        return result

    # The network's own distribution.

    def log_probs(self, logits: Tensor) -> Tensor:
        """log p of each column, [..., width]: log-sigmoid for a label and log-softmax for a class."""
        if self._single_class:
            return logits.log_softmax(-1)
        result = functional.logsigmoid(logits)
        for group in self.classes:
            index = on_device(group, logits)
            shares = logits[..., index].log_softmax(-1).flatten(-2)
            result = result.index_copy(-1, index.flatten(), shares.to(result.dtype))
        return result

    def cross_entropy(self, logits: Tensor, mass: Tensor, weight: Tensor) -> Tensor:
        """The cross-entropy summed over outputs, [...]. `mass` is `weight` times the target, both by column."""
        logits = logits.clamp(-MAX_LOGIT, MAX_LOGIT)
        total = mass * self.log_probs(logits)
        if self.is_label.any():
            mass_on_false = (weight - mass) * on_device(self.is_label, logits)
            total = total + mass_on_false * functional.logsigmoid(-logits)
        return -total.sum(-1)

    def probabilities(self, logits: Tensor, sigmoids: Tensor | None = None) -> Tensor:
        """A sigmoid for each label, a softmax over each class, and numbers as they are.

        Args:
            logits: [width, ...], with the columns first, as the penalties hold them.
            sigmoids: The sigmoid of `logits`, if the caller has it. Any rows that follow those are kept.
        """
        if self.is_number.all():
            return logits
        values = logits.contiguous().sigmoid() if sigmoids is None else sigmoids
        for group in self.classes:
            index = on_device(group, logits)
            shares = logits[index].clamp(-MAX_LOGIT, MAX_LOGIT).softmax(1)
            values = values.index_copy(0, index.flatten(), shares.flatten(0, 1).to(values.dtype))
        if len(self._number_columns):
            index = on_device(self._number_columns, logits)
            values = values.index_copy(0, index, logits[index])
        return values

    @cached_property
    def _number_columns(self) -> np.ndarray:
        return np.flatnonzero(self.is_number)

    # Columns and literals, for layouts with no numbers.

    @cached_property
    def literal_output(self) -> np.ndarray:
        """Each literal's output."""
        return np.repeat(np.arange(len(self.sizes)), np.where(self.sizes == LABEL, 2, self.sizes))

    @cached_property
    def literal_value(self) -> np.ndarray:
        """Each literal's value."""
        first_literal = np.searchsorted(self.literal_output, self.literal_output)
        return np.arange(len(first_literal)) - first_literal

    @cached_property
    def _is_false_literal(self) -> np.ndarray:
        return (self.sizes[self.literal_output] == LABEL) & (self.literal_value == 0)

    @cached_property
    def _column_of_literal(self) -> np.ndarray:
        """Both literals of a label have its column."""
        has_column = ~self._is_false_literal
        return has_column.cumsum() - has_column

    @cached_property
    def _place_of_literal(self) -> np.ndarray:
        """Where each literal lies among the columns, followed by the false literals."""
        false = self._is_false_literal
        return np.where(false, len(self.output) + false.cumsum() - 1, self._column_of_literal)

    def literal_log_probs(self, logits: Tensor) -> Tensor:
        """log p of each literal, [..., literals], from logits [..., width]."""
        logits = logits.clamp(-MAX_LOGIT, MAX_LOGIT)
        columns = self.log_probs(logits)
        if not self.is_label.any():
            return columns
        false = functional.logsigmoid(-logits[..., on_device(np.flatnonzero(self.is_label), logits)])
        return torch.cat([columns, false], -1)[..., on_device(self._place_of_literal, logits)]

    def literal_scores(self, logits: Tensor) -> Tensor:
        """As `literal_log_probs`, up to a constant for each output: the logit, or zero for a false literal."""
        spread = logits.index_select(-1, on_device(self._column_of_literal, logits))
        return spread.masked_fill(on_device(self._is_false_literal, logits), 0)

    def literals_to_columns(self, literals: Tensor) -> Tensor:
        """[..., literals] to [..., width]: all the literals of a class, and a label's true one."""
        return literals[..., on_device(np.flatnonzero(~self._is_false_literal), literals)]

    def columns_to_literals(self, probabilities: Tensor) -> Tensor:
        """Probabilities [..., width] to [..., literals]: a label's false literal gets the rest."""
        spread = probabilities[..., on_device(self._column_of_literal, probabilities)]
        return torch.where(on_device(self._is_false_literal, probabilities), 1 - spread, spread)


@lru_cache(maxsize=16)
def layout_index_of(layout: Layout) -> LayoutIndex:
    """The index maps of a layout, made once.

    >>> import logicnet as ln
    >>> layout_index_of(ln.Rules("label a; class c: x, y").layout).output.tolist()
    [0, 1, 1]
    """
    kinds = {"label": LABEL, "number": NUMBER}
    return LayoutIndex([kinds.get(output.kind, output.size) for output in layout.outputs])
