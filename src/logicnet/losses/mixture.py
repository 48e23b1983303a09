"""The network's cross-entropy against a mixture of the teacher's marginals and the targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet._compat import direct_apply, has_own_values
from logicnet.backends.cpu.threads import in_threads
from logicnet.losses.targets import LossTargets
from logicnet.tensors.batch import Batch

COLUMN_WORK = 40  # an exponential and a logarithm, in multiplications
_NO_TARGETS = np.zeros(0, np.int64)
_NO_MASK = np.zeros(0, bool)


@dataclass
class Mixture:
    """`teacher_share` x CE(marginals, p) + `target_share` x CE(targets, p), over the outputs of each row.

    Attributes:
        marginals: Constants, as many as the logits and of their type.
        class_weight, smoothing: For the targets' term.
    """

    batch: Batch
    marginals: Tensor
    teacher_share: Tensor | float
    targets: LossTargets | None
    target_share: Tensor | float
    class_weight: Tensor | None = None
    smoothing: float = 0.0

    def by_pytorch(self, logits: Tensor) -> Tensor:
        """The loss of each row, [rows], differentiable to any order."""
        batch = self.batch
        student = batch.without_unread(logits.reshape(batch.rows, batch.length, batch.layout.width))
        # Both cross-entropies are one: each column has a `weight`, of which `mass` is on true.
        mass = self.teacher_share * batch.without_unread(self.marginals.reshape(student.shape))
        weight = self.teacher_share * batch.cells(batch.layout.width).to(student.dtype)
        if self.targets is not None:
            true, false = self.targets.masses(batch, self.class_weight, self.smoothing)
            mass = mass + self.target_share * true
            weight = weight + self.target_share * (true + false)
        return batch.index.cross_entropy(student, mass, weight).sum(1)

    def by_kernel(self, by_row: bool) -> Tensor:
        """The same or its sum, as one step for autograd. Only for an assignment with no class weights or smoothing."""
        return _apply(self, self.batch.logits, by_row)


class _KernelMixture(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mixture: Mixture, logits: Tensor, by_row: bool) -> Tensor:
        from logicnet.backends.cpu.mixture_kernel import cross_entropies  # loads Numba

        batch = mixture.batch
        values = logits.numpy().ravel()
        losses = np.empty(batch.rows, values.dtype)
        gradient = np.empty(logits.shape, values.dtype)
        arguments = (
            batch.index.sizes,
            values,
            mixture.marginals.numpy().ravel(),
            _NO_TARGETS if mixture.targets is None else mixture.targets.certain.numpy().ravel(),
            _NO_MASK if batch.mask is None else batch.mask.numpy().ravel(),
            float(mixture.teacher_share),
            float(mixture.target_share),
            losses,
            gradient.ravel(),
            batch.length,
        )
        total = sum(in_threads(cross_entropies, arguments, batch.rows, len(values) * COLUMN_WORK, 1))
        ctx.save_for_backward(logits)
        ctx.kept = (mixture, by_row, gradient)
        return torch.from_numpy(losses if by_row else np.array(total, values.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        mixture, by_row, gradient = ctx.kept
        batch = mixture.batch
        create_graph = torch.is_grad_enabled()
        if gradient is None or create_graph or not has_own_values(grad):
            with torch.enable_grad():
                logits = ctx.saved_tensors[0].view(batch.logits.shape)
                losses = mixture.by_pytorch(logits)
                loss = losses if by_row else losses.sum()
            return None, torch.autograd.grad(loss, logits, grad, create_graph=create_graph)[0], None
        ctx.kept = (mixture, by_row, None)  # the gradient is handed over and not copied
        result = torch.from_numpy(gradient)
        if by_row or grad.tolist() != 1:
            result.view(batch.rows, batch.length * batch.layout.width).mul_(grad.view(-1, 1))
        return None, result, None


_apply = direct_apply(_KernelMixture)
