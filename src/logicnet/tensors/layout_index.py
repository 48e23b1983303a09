"""Cross-entropy over a layout's outputs, with no rules."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from logicnet.backends.cpu.bytecode import MAX_LOGIT
from logicnet.language.layout import Layout


class LayoutIndex:
    """Moves between a layout's outputs and its logit columns. Get one from `columns_of`."""

    def __init__(self, layout: Layout) -> None:
        widths = np.array([output.width for output in layout.outputs])
        self.first = widths.cumsum() - widths
        self.output = np.repeat(np.arange(len(widths)), widths)
        self.is_label = np.array([output.kind == "label" for output in layout.outputs])[self.output]
        self.value = np.arange(widths.sum()) - self.first[self.output] + self.is_label
        classes = np.array([output.kind == "class" for output in layout.outputs])
        self.classes = [self.first[classes & (widths == k), None] + np.arange(k) for k in np.unique(widths[classes])]

    def spread(self, by_output: Tensor) -> Tensor:
        """[..., outputs] to [..., width], repeating each output's entry over its columns."""
        if len(self.first) == len(self.output):
            return by_output
        index = torch.from_numpy(self.output).to(by_output.device)
        return by_output.gather(-1, index.expand(*by_output.shape[:-1], -1))  # several times as quick as indexing

    def one_hot(self, assignment: Tensor) -> Tensor:
        """Whether each column is the assignment's choice. False where the output is unknown."""
        return self.spread(assignment) == torch.from_numpy(self.value).to(assignment.device)

    def log_probs(self, logits: Tensor) -> Tensor:
        """log p of each column: log-sigmoid for a label and log-softmax for a class."""
        if len(self.first) == 1 and self.classes:
            return logits.log_softmax(-1)
        result = functional.logsigmoid(logits)
        for group in self.classes:
            index = torch.from_numpy(group).to(logits.device)
            result = result.index_copy(-1, index.flatten(), logits[..., index].log_softmax(-1).flatten(-2))
        return result

    def cross_entropy(self, logits: Tensor, mass: Tensor, weight: Tensor) -> Tensor:
        """The cross-entropy summed over outputs, [...]. `mass` is `weight` times the target, both by column."""
        logits = logits.clamp(-MAX_LOGIT, MAX_LOGIT)
        total = mass * self.log_probs(logits)
        if self.is_label.any():
            is_label = torch.from_numpy(self.is_label).to(logits.device)
            total = total + (weight - mass) * is_label * functional.logsigmoid(-logits)
        return -total.sum(-1)

    def argmax(self, scores: Tensor, threshold: float) -> Tensor:
        """Each output on its own, [..., outputs]: a label is true above `threshold`, and a class takes its best."""
        result = (scores[..., torch.from_numpy(self.first).to(scores.device)] > threshold).long()
        for group in self.classes:
            outputs = torch.from_numpy(self.output[group[:, 0]]).to(scores.device)
            result[..., outputs] = scores[..., torch.from_numpy(group).to(scores.device)].argmax(-1)
        return result


layout_index_of = lru_cache(maxsize=16)(LayoutIndex)
