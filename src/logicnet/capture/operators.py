"""Two registered operators: `logicnet::call` runs an eager method, and `logicnet::pullback` gives its gradients.

Each takes a handle to what it runs. A handle is a serial number, which means something else in another process, and
compiled graphs are cached on disk. So only the running operator looks one up: every shape comes from other arguments.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from logicnet._compat import is_tracing, is_under_torch_func
from logicnet.capture.calls import MethodCall, Pullback
from logicnet.errors import InputError

_serial = itertools.count()
_by_handle: WeakValueDictionary[int, Any] = WeakValueDictionary()
_in_graphs: list[MethodCall | Pullback] = []
# The work is done on the host, which a CUDA graph would not replay.
_TAGS = [getattr(torch.Tag, name) for name in ("cudagraph_unsafe",) if hasattr(torch.Tag, name)]
_OPTIONS: dict[str, Any] = {"tags": _TAGS} if _TAGS else {}
# Written out, since torch 2.6 cannot infer a schema from `list[Tensor]`.
_CALL_SCHEMA = "(SymInt handle, Tensor[] tensors, SymInt[] shape, ScalarType dtype, Device device) -> Tensor[]"
_PULLBACK_SCHEMA = "(SymInt handle, Tensor[] tensors, SymInt[] wanted) -> Tensor[]"


def handle_of(work: MethodCall | Pullback) -> int:
    """A new handle. It lasts as long as `work` does, or for good if a graph is being recorded."""
    handle = next(_serial)
    _by_handle[handle] = work
    if is_tracing():
        _in_graphs.append(work)
    return handle


@torch.library.custom_op("logicnet::call", mutates_args=(), schema=_CALL_SCHEMA, **_OPTIONS)
def call(
    handle: int, tensors: list[Tensor], shape: list[int], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """`MethodCall.first`: a result of this shape, type and device, and the number that its backward pass needs."""
    result, settled = _by_handle[handle].first(list(tensors))
    if list(result.shape) != list(shape):  # compiled code would read past its end
        raise RuntimeError(f"A graph expected a result of shape {tuple(shape)}; got {tuple(result.shape)}.")
    return [_fresh(result, dtype, device), torch.tensor(settled, dtype=torch.float64, device="cpu")]


@torch.library.custom_op("logicnet::pullback", mutates_args=(), schema=_PULLBACK_SCHEMA, **_OPTIONS)
def pullback(handle: int, tensors: list[Tensor], wanted: list[int]) -> list[Tensor]:
    """`Pullback.first`: a gradient for each of the `wanted` tensors."""
    gradients = _by_handle[handle].first(list(tensors))
    return [_fresh(gradient, gradient.dtype, gradient.device) for gradient in gradients]


def _fresh(tensor: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An operator's result has to be laid out as its fake one is, and to share memory with nothing."""
    return torch.empty(tensor.shape, dtype=dtype, device=device).copy_(tensor.detach())


@call.register_fake
def _fake_call(
    handle: int, tensors: list[Tensor], shape: list[int], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    return [torch.empty(shape, dtype=dtype, device=device), torch.empty((), dtype=torch.float64, device="cpu")]


@pullback.register_fake
def _fake_pullback(handle: int, tensors: list[Tensor], wanted: list[int]) -> list[Tensor]:
    return [tensors[place].new_empty(tensors[place].shape) for place in wanted]


def _item_by_item(operator: Callable[..., list[Tensor]], fake: Callable[..., list[Tensor]]) -> Callable[..., Any]:
    """A vmap rule. Each item is a call of its own, since reductions and links join the rows of one."""

    def rule(info: Any, axes: Sequence[Any], handle: int, tensors: list[Tensor], *rest: Any) -> Any:
        count = info.batch_size
        if isinstance(count, torch.SymInt):
            count = int(count)
        mapped = [
            tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, axes[1], strict=True)
        ]
        if not count:
            one_item = [tensor.new_empty(tensor.shape[1:]) for tensor in mapped]
            empty = [output.new_empty(0, *output.shape) for output in fake(handle, one_item, *rest)]
            return empty, [0] * len(empty)
        results = []
        for index, item in enumerate(zip(*mapped, strict=True)):
            try:
                results.append(operator(handle, list(item), *rest))
            except InputError as error:
                raise error.prefixed(f"In item {index} of vmap: ") from None
        stacked = [torch.stack(outputs) for outputs in zip(*results, strict=True)]
        return stacked, [0] * len(stacked)

    return rule


call.register_vmap(_item_by_item(call, _fake_call))
pullback.register_vmap(_item_by_item(pullback, _fake_pullback))


@dataclass(eq=False)
class Invocation:
    """An operator with all its arguments but the tensors. It keeps `work` alive, and so the handle."""

    work: MethodCall | Pullback
    handle: int
    rest: tuple[Any, ...]

    def __call__(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if is_under_torch_func():
            return _UnderTorchFunc.apply(self, *tensors)
        return self.run(tensors)

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The operator itself."""
        operator = call if isinstance(self.work, MethodCall) else pullback
        return operator(self.handle, list(tensors), *self.rest)


def _pullback_of(work: MethodCall | Pullback, count: int, wanted: list[int]) -> Invocation:
    derivative = Pullback(work, count, wanted)
    return Invocation(derivative, handle_of(derivative), (wanted,))


def _save(ctx: Any, work: MethodCall | Pullback, tensors: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """Save what `work.again` takes."""
    saved = list(tensors)
    if isinstance(work, MethodCall):
        outputs, settled = outputs[:1], outputs[1]
        saved.append(settled)
        ctx.mark_non_differentiable(settled)
    ctx.work = work
    ctx.results = [(output.shape, output.dtype, output.device) for output in outputs]
    ctx.save_for_backward(*saved)
    return saved


def _backward(ctx: Any, cotangents: Sequence[Tensor], needed: Sequence[bool]) -> list[Tensor | None]:
    saved = ctx.saved_tensors
    wanted = [place for place, is_needed in enumerate(needed) if is_needed]
    gradients = _pullback_of(ctx.work, len(saved), wanted)([*saved, *cotangents[: len(ctx.results)]])
    by_place = dict(zip(wanted, gradients, strict=True))
    return [by_place.get(place) for place in range(len(needed))]


def _setup_operator(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    _save(ctx, _by_handle[inputs[0]], inputs[1], output)
    # Autograd wants a list's gradient to be a list where it is empty, since it may then be one of tensors.
    ctx.rest = [[] if value == [] else None for value in inputs[2:]]


def _operator_backward(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    return None, _backward(ctx, cotangents, ctx.needs_input_grad[1]), *ctx.rest


call.register_autograd(_operator_backward, setup_context=_setup_operator)
pullback.register_autograd(_operator_backward, setup_context=_setup_operator)


class _UnderTorchFunc(torch.autograd.Function):
    """The same derivatives for `torch.func`, which cannot use those that are registered with an operator."""

    generate_vmap_rule = True

    @staticmethod
    def forward(invocation: Invocation, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(invocation.run(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.save_for_forward(*_save(ctx, inputs[0].work, inputs[1:], output))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_backward(ctx, cotangents, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """A pullback is linear in its cotangents, so its own gradient in them is the forward derivative."""
        saved = ctx.saved_tensors
        rest = (None,) if isinstance(ctx.work, MethodCall) else ()
        if not ctx.results[0][1].is_floating_point:
            return None, *rest
        moving = {
            place: tangent
            for place, tangent in enumerate(tangents)
            if tangent is not None and saved[place].is_floating_point()
        }
        backward = Pullback(ctx.work, len(saved), list(moving))
        inputs = [*saved, *(torch.ones(shape, dtype=dtype, device=device) for shape, dtype, device in ctx.results)]
        forward = _pullback_of(backward, len(inputs), list(range(len(saved), len(inputs))))
        return *forward([*inputs, *moving.values()]), *rest
