"""What the operators run: a method's call with its tensors taken out, and the derivatives of one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from logicnet.capture.arguments import with_tensors
from logicnet.capture.hooks import HookedMethod
from logicnet.tensors.inputs import read_logits

_signature = cache(inspect.signature)


def by_name(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments of a call, with their defaults."""
    bound = _signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def rules_of(owner: Any) -> Any:
    """The `Rules` behind a hooked method: the owner itself, or a module's."""
    return owner.rules if isinstance(owner, torch.nn.Module) else owner


class MethodCall:
    """A call of a hooked method, as a function of its tensors.

    Args:
        method: What is called.
        query: For a method that gives a teacher, the property that is read from it.
        template: The arguments by name, from `without_tensors`.
        requires_grad: Which of the tensors did so for the caller.
    """

    def __init__(self, method: HookedMethod, query: str | None, template: Any, requires_grad: list[bool]) -> None:
        self.method = method
        self.query = query
        self.template = template
        self.requires_grad = requires_grad

    def first(self, tensors: list[Tensor]) -> tuple[Tensor, float]:
        """The result, and the number that the method's `settled` attribute stood for."""
        if self.method.settled is None:
            return self._result(with_tensors(self.template, tensors)), 0.0
        # A method that learns from its calls tells training from evaluation by whether a gradient is wanted.
        with torch.inference_mode(False):
            tensors = [_as_variable(tensor, flag) for tensor, flag in zip(tensors, self.requires_grad, strict=True)]
            arguments = with_tensors(self.template, tensors)
            result = self._result(arguments).detach()
        return result, self.method.settled[1](arguments["self"], arguments)

    def again(self, tensors: list[Tensor]) -> list[Tensor]:
        """The result once more, for autograd to record. The last tensor holds the number from `first`."""
        arguments = with_tensors(self.template, tensors)
        if self.method.settled is not None:
            vars(arguments["self"])[self.method.settled[0]] = tensors[-1].item()
        return [self._result(arguments)]

    def _result(self, arguments: dict[str, Any]) -> Tensor:
        result = self.method.function(**arguments)
        if self.query is not None:
            result = getattr(result, self.query)
        if isinstance(result, Mapping):
            return read_logits(rules_of(arguments["self"]).layout, result)
        return result


class Pullback:
    """The gradients of a call, or of another `Pullback`, as a function of its tensors and then its cotangents.

    Args:
        of: What is differentiated.
        count: How many tensors it takes.
        wanted: The places of those that get a gradient.
    """

    def __init__(self, of: "MethodCall | Pullback", count: int, wanted: list[int]) -> None:
        self.of = of
        self.count = count
        self.wanted = wanted

    def first(self, tensors: list[Tensor]) -> list[Tensor]:
        """The gradients, which record nothing themselves."""
        with torch.inference_mode(False):  # unlike `enable_grad`, this also brings autograd back inside an operator
            return self._gradients([_as_variable(tensor, False) for tensor in tensors], False)

    def again(self, tensors: list[Tensor]) -> list[Tensor]:
        """The gradients once more, for autograd to record."""
        return self._gradients(tensors, True)

    def _gradients(self, tensors: list[Tensor], create_graph: bool) -> list[Tensor]:
        inputs = tensors[: self.count]
        for place in self.wanted:
            if not inputs[place].requires_grad:
                inputs[place] = _as_variable(inputs[place], True)
        variables = [inputs[place] for place in self.wanted]
        pairs = zip(self.of.again(inputs), tensors[self.count :], strict=True)
        live = [(output, cotangent.to(output)) for output, cotangent in pairs if output.requires_grad]
        if not live:
            return [torch.zeros_like(variable) for variable in variables]
        outputs, cotangents = zip(*live, strict=True)
        gradients = torch.autograd.grad(
            outputs, variables, cotangents, create_graph=create_graph, materialize_grads=True
        )
        return list(gradients)


def _as_variable(tensor: Tensor, requires_grad: bool) -> Tensor:
    """The same values with no history, in a tensor that autograd can save."""
    tensor = tensor.clone() if tensor.is_inference() else tensor.detach()
    return tensor.requires_grad_(requires_grad)
