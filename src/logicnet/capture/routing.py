"""Where a hooked call goes when it is not plainly eager: to an operator, into an exported graph, or on as it is."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from logicnet._compat import is_batched, is_exporting, no_compile, refuse_tracing
from logicnet.capture import operators
from logicnet.capture.arguments import decoded, encoded, encoded_owner, without_tensors
from logicnet.capture.calls import MethodCall, by_name, rules_of
from logicnet.capture.hooks import METHODS, HookedMethod
from logicnet.errors import RuleError
from logicnet.language.layout import Layout
from logicnet.tensors.inputs import read_logits, shaped_as_answer, shaped_like

# Earlier versions of dynamo cannot pass an object such as `Rules` into a graph.
_COMPILES_RULES = torch.__version__ >= "2.12"


def route(number: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The result of the call of `METHODS[number]`. Dynamo traces this."""
    method = METHODS[number]
    logits = arguments[1] if len(arguments) > 1 else keywords.get("logits")
    # An amortised teacher's marginals have a gradient in its own network, which is no input of the operator.
    has_network = method.returns == "teacher" and keywords.get("amortised") is not None
    if has_network or not isinstance(logits, (Tensor, Mapping)):
        return method.uncompiled(*arguments, **keywords)
    uses_graph = _COMPILES_RULES if torch.compiler.is_dynamo_compiling() else _needs_graph(arguments, keywords)
    if not uses_graph:
        return method.uncompiled(*arguments, **keywords)
    if method.returns == "teacher":
        return DeferredTeacher(number, arguments, keywords)
    return _enter(number, None, arguments, keywords)


@no_compile
def _needs_graph(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """The eager code serves all of `torch.func` but a mapped argument."""
    tensors: list[Tensor] = []
    without_tensors([encoded_owner(arguments[0]), encoded(arguments[1:]), encoded(keywords)], tensors)
    return is_exporting() or any(map(is_batched, tensors))


class DeferredTeacher:
    """Stands for a teacher inside a graph, where each query is a call of its own.

    Queries other than these go to the teacher itself, and so break the graph.
    """

    def __init__(self, number: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._number = number
        self._arguments = arguments
        self._keywords = keywords

    @property
    def marginals(self) -> Any:
        """See `Teacher.marginals`."""
        return self._query("marginals")

    @property
    def mode(self) -> Tensor:
        """See `Teacher.mode`."""
        return self._query("mode")

    @property
    def log_partition(self) -> Tensor:
        """See `Teacher.log_partition`."""
        return self._query("log_partition")

    def _query(self, name: str) -> Any:
        return _enter(self._number, name, self._arguments, self._keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(METHODS[self._number].uncompiled(*self._arguments, **self._keywords), name)


def _enter(number: int, query: str | None, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    result = _in_graph(number, query, [encoded_owner(arguments[0]), *encoded(arguments[1:])], encoded(keywords))
    if isinstance(result, Tensor):
        return result
    logits = arguments[1] if len(arguments) > 1 else keywords["logits"]
    return dict(zip(logits, result, strict=True))


@torch.compiler.allow_in_graph
def _in_graph(number: int, query: str | None, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Dynamo records this call without reading it. The tracers after it see the operators that it calls."""
    named = by_name(METHODS[number].function, arguments, keywords)
    names = list(named["logits"]) if isinstance(named["logits"], Mapping) else []
    result = _result(METHODS[number], query, named)
    if isinstance(result, Mapping):  # which a node of the graph cannot give
        return tuple(result[name] for name in names)
    return result


def _result(method: HookedMethod, query: str | None, named: dict[str, Any]) -> Any:
    values = decoded(named)
    result = "mode" if method.returns == "assignment" else query or "loss"
    if is_exporting():
        if result == "loss":
            return method.function(**values)  # refuses, unless it is made of PyTorch's operators alone
        if result == "log_partition":
            refuse_tracing("log_partition")
        from logicnet.capture.exported import exported_query

        return exported_query(result, values)

    layout = rules_of(values["self"]).layout
    try:
        logits = read_logits(layout, values["logits"])
    except RuleError:  # the operator raises it again, and there no compiler wraps it in an error of its own
        logits = values["logits"] if isinstance(values["logits"], Tensor) else torch.empty(0)
    else:
        if logits.dtype.itemsize < 4 and _is_autocast(logits.device):  # a compiled graph runs with autocast off
            logits = logits.float()
        named["logits"] = logits
    tensors: list[Tensor] = []
    template = without_tensors(named, tensors)
    work = MethodCall(method, query, template, [tensor.requires_grad and torch.is_grad_enabled() for tensor in tensors])
    dtype = torch.int64 if result == "mode" else logits.dtype
    rest = (_shape_of(result, layout, logits, values), dtype, logits.device)
    answer = operators.Invocation(work, operators.handle_of(work), rest)(tensors)[0]
    if result == "marginals" and named["logits"] is logits:
        return shaped_like(values["logits"], layout, answer)
    if result == "mode" and named["logits"] is logits:
        return shaped_as_answer(values["logits"], layout, answer)
    return answer


def _is_autocast(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


def _shape_of(result: str, layout: Layout, logits: Tensor, values: dict[str, Any]) -> list[int]:
    grid = list(logits.shape[:-1])
    if result == "marginals":
        return list(logits.shape)
    if result == "mode":
        return grid if layout.single_class else [*grid, len(layout.outputs)]
    rows = grid[:-1] if layout.sequence else grid
    if result == "log_partition":
        return rows
    owner = values["self"]
    reduction = values.get("reduction") or getattr(owner, "reduction", None)
    shape = rows if reduction == "none" else []
    if values.get("by_rule"):
        return [*shape, len(rules_of(owner).names)]
    return shape
