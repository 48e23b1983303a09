"""A call's arguments as tensors and constants, which is all that a graph can pass to a function, and back."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from logicnet.tensors.givens import Interval
from logicnet.tensors.links import Pairs

_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}
# The objects that compiled graphs refer to, by id. Like the graphs, they last as long as the process.
_kept: dict[int, Any] = {}


@torch.compiler.assume_constant_result
def _keep(value: Any) -> int:
    _kept[id(value)] = value
    return id(value)


def encoded(value: Any) -> Any:
    """`value` in dicts and lists of tensors and constants. Dynamo traces this, and so guards on all that it reads.

    A tuple stands for anything else: ("kept", id), ("object", the object) or ("fields", its class, its attributes).

    >>> decoded(encoded({"wings": Interval(0.25, 0.75)}))
    {'wings': Interval(low=0.25, high=0.75)}
    """
    if value is None or isinstance(value, (Tensor, bool, int, float, str)):
        return value
    if isinstance(value, Mapping):
        return {name: encoded(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [encoded(item) for item in value]
    if isinstance(value, (Interval, Pairs)):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return ("fields", encoded(type(value)), encoded(fields))
    if not torch.compiler.is_dynamo_compiling():
        return ("object", value)
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value)
    id(value)  # makes dynamo guard on a function's identity, where it would compare only the code
    return ("kept", _keep(value))


def encoded_owner(owner: Any) -> Any:
    """As `encoded`, but a module goes by its attributes, so that its parameters are inputs of the graph."""
    if not isinstance(owner, nn.Module):
        return encoded(owner)
    fields = {name: value for name, value in owner.__dict__.items() if name not in _MODULE_INTERNALS}
    for registered in (owner._parameters, owner._buffers, owner._modules):
        fields.update(registered)
    return ("fields", encoded(type(owner)), encoded(fields))


def decoded(value: Any, leaf: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """The reverse of `encoded`, with `leaf` applied to each tensor, constant and `InputSlot`."""
    if isinstance(value, dict):
        return {name: decoded(item, leaf) for name, item in value.items()}
    if isinstance(value, list):
        return [decoded(item, leaf) for item in value]
    if type(value) is not tuple:
        return leaf(value)
    if value[0] == "object":
        return value[1]
    if value[0] == "kept":
        return _kept[value[1]]
    rebuilt = object.__new__(decoded(value[1]))
    if isinstance(rebuilt, nn.Module):
        nn.Module.__init__(rebuilt)
    vars(rebuilt).update(decoded(value[2], leaf))
    return rebuilt


class InputSlot(NamedTuple):
    """Where a tensor stood: its place among an operator's inputs, and whether it carries a Python number."""

    place: int
    is_number: bool


def without_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """An encoded value with an `InputSlot` for each tensor, which is added to `tensors`."""
    if isinstance(value, dict):
        return {name: without_tensors(item, tensors) for name, item in value.items()}
    if isinstance(value, list):
        return [without_tensors(item, tensors) for item in value]
    if isinstance(value, tuple) and value[0] == "fields":
        return (*value[:2], without_tensors(value[2], tensors))
    if isinstance(value, Tensor):
        tensors.append(value)
        return InputSlot(len(tensors) - 1, False)
    if isinstance(value, (torch.SymFloat, torch.SymInt)):
        # A number that changes from call to call, such as a strength on a schedule. As a constant it would recompile.
        dtype = torch.float64 if isinstance(value, torch.SymFloat) else torch.int64
        tensors.append(torch.ones((), dtype=dtype, device="cpu").mul(value))
        return InputSlot(len(tensors) - 1, True)
    return value


def with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """The reverse of `without_tensors`, decoded."""

    def filled(leaf: Any) -> Any:
        if not isinstance(leaf, InputSlot):
            return leaf
        return tensors[leaf.place].item() if leaf.is_number else tensors[leaf.place]

    return decoded(value, filled)
