"""Adding behaviour to a transformers object that exists already, whatever its architecture."""

import inspect
from functools import cache
from typing import Any, SupportsIndex


class Extension:
    """A mixin that `extend` puts in front of an object's class."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # The joined class cannot be imported by name, so a copy or a pickle joins it again.
        return _blank, type(self).__bases__, self.__getstate__()


def extend(instance: Any, extension: type) -> None:
    """Make `instance` one of a subclass that has the extension's methods, unless it is one."""
    if not isinstance(instance, extension):
        instance.__class__ = _joined(extension, instance.__class__)


@cache
def _joined(extension: type, base: Any) -> type:
    # transformers looks an architecture up by its class's name and module, so the subclass keeps both.
    members: dict[str, Any] = {"__module__": base.__module__, "__qualname__": base.__qualname__}
    if hasattr(extension, "forward"):
        members["forward"] = _with_both_signatures(extension.forward, base.forward)
    return type(base.__name__, (extension, base), members)


def _with_both_signatures(outer: Any, inner: Any) -> Any:
    """`outer`, which shows the arguments of `inner` beside its own: `Trainer` drops any column that is not named."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        return outer(*args, **kwargs)

    signature = inspect.signature(inner)
    parameters = dict(signature.parameters)
    for name, parameter in inspect.signature(outer).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            parameters.setdefault(name, parameter)
    in_order = sorted(parameters.values(), key=lambda parameter: parameter.kind)
    vars(forward).update(__signature__=signature.replace(parameters=in_order))
    return forward


def _blank(extension: type, base: type) -> Any:
    return object.__new__(_joined(extension, base))
