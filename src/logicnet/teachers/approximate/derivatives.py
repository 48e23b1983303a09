"""A `FactorBatch`'s log Z and flows as tensors, with first and second derivatives."""

from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from logicnet.errors import RuleError
from logicnet.teachers.approximate.factor_batch import FactorBatch
from logicnet.tensors.layout_index import on_device


def as_array(tensor: Tensor) -> np.ndarray:
    """The numbers of a tensor on any device, in float64."""
    return tensor.detach().cpu().double().numpy()


class LogPartition(torch.autograd.Function):
    """From weights [copies, weights] to log Z [copies, groups] and its gradient, the flows [copies, weights]."""

    @staticmethod
    def forward(weights: Tensor, factors: FactorBatch) -> tuple[Tensor, Tensor]:
        found = factors.estimates(as_array(weights))
        return torch.from_numpy(found.log_z).to(weights), torch.from_numpy(found.flows).to(weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, FactorBatch], output: tuple[Tensor, Tensor]) -> None:
        weights, ctx.factors = inputs
        ctx.save_for_backward(weights, output[1])
        ctx.save_for_forward(weights, output[1])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, by_log_z: Tensor | None, by_flows: Tensor | None) -> tuple[Tensor, None]:
        weights, flows = ctx.saved_tensors
        gradient = torch.zeros_like(weights)
        if by_log_z is not None:
            # The saved flows are an output, so differentiating this comes back here with `by_flows`.
            by_owner = torch.nn.functional.pad(by_log_z, (0, 1))
            gradient = flows * by_owner[:, on_device(ctx.factors.owner, flows)]
        if by_flows is not None:
            # The flows are a gradient, so their Jacobian is its own transpose.
            gradient = gradient + _FlowChanges.apply(weights, by_flows, ctx.factors)
        return gradient, None

    @staticmethod
    def jvp(ctx: Any, direction: Tensor, _: None) -> tuple[Tensor, Tensor]:
        weights, flows = ctx.saved_tensors
        return ctx.factors.by_group(flows * direction), _FlowChanges.apply(weights, direction, ctx.factors)


class _FlowChanges(torch.autograd.Function):
    """The Hessian of log Z times a direction."""

    @staticmethod
    def forward(weights: Tensor, direction: Tensor, factors: FactorBatch) -> Tensor:
        return torch.from_numpy(factors.estimates(as_array(weights), as_array(direction)).flow_changes).to(weights)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor, FactorBatch], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        _refuse_third_derivative()

    @staticmethod
    def jvp(ctx: Any, *directions: Tensor) -> NoReturn:
        _refuse_third_derivative()


def _refuse_third_derivative() -> NoReturn:
    raise RuleError(
        "For linked rows and for rules past the budget, log Z and the losses can be differentiated twice, and the "
        "marginals and the entropy once. This asks for one derivative more."
    )
