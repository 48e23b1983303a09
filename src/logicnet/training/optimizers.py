"""torch's optimisers, without the second that their first use spends on importing `torch.compile`'s front end.

Each method that is replaced here does the same as torch's, less the wrapper that hides it from that compiler.
"""

from typing import Any

import torch
from torch.optim.adamw import adamw


class _Eager(torch.optim.Optimizer):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group | {"params": list(param_group["params"])})

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


class EagerLBFGS(_Eager, torch.optim.LBFGS):
    """As `torch.optim.LBFGS`."""


class EagerAdamW(_Eager, torch.optim.AdamW):
    """As `torch.optim.AdamW` with `fused=True`, and with the same state dict.

    >>> weight = torch.ones(1, requires_grad=True)
    >>> optimizer = EagerAdamW([weight], lr=0.25, weight_decay=0)
    >>> weight.sum().backward()
    >>> optimizer.step()
    >>> weight.detach()
    tensor([0.7500])
    """

    def __init__(self, params: Any, **options: Any) -> None:
        super().__init__(params, fused=True, **options)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            states = [self.state[parameter] for parameter in parameters]
            for parameter, state in zip(parameters, states, strict=True):
                if not state:
                    state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                    state["exp_avg"] = torch.zeros_like(parameter)
                    state["exp_avg_sq"] = torch.zeros_like(parameter)
            adamw(
                parameters,
                [parameter.grad for parameter in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [state["step"] for state in states],
                fused=True,
                amsgrad=False,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                lr=group["lr"],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                maximize=False,
            )
