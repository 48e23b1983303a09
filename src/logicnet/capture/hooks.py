"""The decorator that hands a public method's call to a graph, and costs an eager call a few flag tests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar

from torch.compiler import is_dynamo_compiling

from logicnet._compat import is_plain_eager, no_compile

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
#: What a method returns. It decides the result's shape, which a graph has to know before the call runs.
Returns = Literal["loss", "assignment", "teacher"]
#: An attribute that may change between a call and its backward pass, and how to read the number that it stood for,
#: from the method's owner and its arguments by name.
Settled = tuple[str, Callable[[Any, dict[str, Any]], float]]


@dataclass(eq=False)
class HookedMethod:
    """A method of `Rules`, or of a module with `.rules`, whose first argument is `logits`.

    Attributes:
        function: The eager method.
        uncompiled: The same, as a graph break.
    """

    function: Callable[..., Any]
    uncompiled: Callable[..., Any]
    returns: Returns
    settled: Settled | None


#: Dynamo can pass a number into a graph wherever it finds one, so methods go by their place here.
METHODS: list[HookedMethod] = []


def capturable(
    returns: Returns, settled: Settled | None = None
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Decorator for a `HookedMethod`, which then works under `torch.compile(fullgraph=True)` and `vmap`.

    The backward pass makes the call again. A module that owns the method is rebuilt from its attributes for each.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        number = len(METHODS)
        METHODS.append(HookedMethod(function, no_compile(function), returns, settled))

        @wraps(function)
        def run(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            if not is_dynamo_compiling() and is_plain_eager():
                return function(*arguments, **keywords)
            from logicnet.capture.routing import route

            return route(number, arguments, keywords)

        # Dynamo counts recompilations by code object, and all methods would otherwise share one allowance.
        wrapper: Any = run
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
        return run

    return decorate
