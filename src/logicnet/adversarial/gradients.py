"""Differentiating a caller's network with respect to its inputs, and leaving it as it was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from logicnet.errors import RuleError
from logicnet.tensors.inputs import Logits

Network = Callable[..., Logits]
_RECURRENT_OPERATORS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


class _DifferentiableRecurrence(TorchFunctionMode):
    """Runs a recurrent layer in eval mode as one in training mode without dropout, which gives the same values.

    cuDNN keeps what the backward pass needs only in training mode, and otherwise refuses that pass. Changing the call,
    and not the module, also reaches the layers inside a plain function.
    """

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in _RECURRENT_OPERATORS and not kwargs:
            # The form for a packed sequence has `batch_sizes` before the flag `has_biases`.
            dropout_at = 5 if isinstance(args[3], bool) else 6
            is_training = args[dropout_at + 1]
            if not is_training:
                args = (*args[:dropout_at], 0.0, True, *args[dropout_at + 2 :])
        return func(*args, **(kwargs or {}))


def _may_call_recurrent_layers(model: Network) -> bool:
    if isinstance(model, nn.Module):
        return any(isinstance(module, nn.RNNBase) for module in model.modules())
    return torch.cuda.is_initialized()  # a function cannot be looked into, and watching it slows every operator


@contextmanager
def searching(model: Network) -> Iterator[Network]:
    """Turn gradients on, and give the function by which to call `model`.

    A module is put in eval mode meanwhile, so that a search neither sees dropout nor moves batch statistics.
    """

    def with_differentiable_recurrence(*inputs: Tensor) -> Logits:
        with _DifferentiableRecurrence():
            return model(*inputs)

    modes = {}
    try:
        if isinstance(model, nn.Module):
            modes = {module: module.training for module in model.modules()}
            model.eval()
        with torch.inference_mode(False), torch.enable_grad():
            yield with_differentiable_recurrence if _may_call_recurrent_layers(model) else model
    finally:
        for module, training in modes.items():
            module.training = training


def input_gradient(score: Tensor, inputs: Tensor) -> Tensor:
    """The finite gradient of a scalar with respect to the inputs alone: the parameters' `grad` is left as it was."""
    gradient = None
    if score.requires_grad:
        (gradient,) = torch.autograd.grad(score, inputs, allow_unused=True)
    if gradient is None:
        raise RuleError("No gradient reaches the inputs from the rules.", hint="The model must not detach them.")
    return gradient.nan_to_num()
