"""The only module that uses private names of torch and Numba.

Each use has a fallback, so that a release which drops a name costs speed and nothing else. Neither library is
imported with this module: where torch has not been loaded, no tensor can exist.
"""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from logicnet.errors import RuleError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def kernel_may_read(*arrays: Any) -> bool:
    """Whether a Numba kernel may read the memory of all these, with nothing lost by going around PyTorch.

    Args:
        arrays: Tensors. NumPy arrays and None may be among them, and always pass.

    Returns:
        False for a tensor on another device or with no memory of its own, and for any tensor while PyTorch
        `is_transforming`. The caller then uses PyTorch's operators.

    >>> import torch
    >>> kernel_may_read(torch.zeros(2), None), kernel_may_read(torch.zeros(2, device="meta"))
    (True, False)
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return True
    tensor_type = torch.Tensor
    core = torch._C
    has_tensor = False
    try:
        for array in arrays:
            if type(array) is not tensor_type:
                if not isinstance(array, tensor_type):
                    continue
                # A subclass that intercepts operators, such as a fake tensor, need not keep its values in its memory.
                if _intercepts_operators(array, tensor_type):
                    return False
            if not (array.is_cpu and core._has_storage(array)):
                return False
            has_tensor = True
    except AttributeError:
        return False
    return not (has_tensor and is_transforming())


def has_own_values(tensor: Any) -> bool:
    """Whether a gradient is an ordinary tensor, and not one that stands for a batch of them or for a symbol.

    >>> import torch
    >>> has_own_values(torch.ones(()))
    True
    """
    torch = sys.modules["torch"]
    try:
        return type(tensor) is torch.Tensor and torch._C._has_storage(tensor)
    except AttributeError:
        return False


def _intercepts_operators(tensor: Any, tensor_type: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not tensor_type.__torch_dispatch__


def is_transforming() -> bool:
    """Whether `torch.func`, forward-mode differentiation or a tracer is at work.

    These see only PyTorch's own operators, and a tensor that is made meanwhile must not be cached.

    >>> import torch
    >>> is_transforming()
    False
    """
    torch = sys.modules["torch"]
    try:
        if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
            return True
    except AttributeError:
        return True
    return is_tracing()


def is_tracing() -> bool:
    """Whether operators are being recorded into a graph: by `torch.jit.trace`, `make_fx` or an exporter.

    >>> import torch
    >>> is_tracing()
    False
    """
    torch = sys.modules["torch"]
    try:
        core = torch._C
        if core._is_tracing():
            return True
        if not (core._len_torch_dispatch_stack() or core._len_torch_function_stack()):
            return False
        if core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch):
            return True
        modes = core._TorchDispatchModeKey
        return any(core._get_dispatch_mode(mode) is not None for mode in (modes.PROXY, modes.FAKE))
    except AttributeError:
        return torch.jit.is_tracing() or torch.compiler.is_compiling()


def is_plain_eager() -> bool:
    """Whether a call runs outside `torch.compile`, `torch.export` and `torch.func`.

    >>> import torch
    >>> is_plain_eager()
    True
    """
    if is_under_torch_func():
        return False
    return "torch._dynamo" not in sys.modules or not (_inside_compile() or is_exporting())


def is_under_torch_func() -> bool:
    """Whether `vmap`, `grad` or another transform of `torch.func` is at work."""
    try:
        return sys.modules["torch"]._C._are_functorch_transforms_active()
    except AttributeError:
        return False


def is_exporting() -> bool:
    """Whether `torch.export` is at work, as under `torch.onnx.export`. False where torch is too old to tell."""
    try:
        return sys.modules["torch"].compiler.is_exporting()
    except AttributeError:
        return False


def is_batched(tensor: Any) -> bool:
    """Whether `vmap` maps over a tensor, beneath any other transforms of `torch.func`.

    >>> import torch
    >>> is_batched(torch.zeros(2))
    False
    """
    try:
        functorch = sys.modules["torch"]._C._functorch
        while functorch.is_functorch_wrapped_tensor(tensor):
            if functorch.is_batchedtensor(tensor):
                return True
            tensor = functorch.get_unwrapped(tensor)
    except AttributeError:
        pass
    return False


def to_list(tensor: Any) -> Any:
    """`tensor.tolist()`, which before torch 2.10 fails under `torch.func.grad` and `jvp`.

    >>> import torch
    >>> to_list(torch.arange(2))
    [0, 1]
    """
    core = sys.modules["torch"]._C
    try:
        while core._functorch.is_gradtrackingtensor(tensor):
            tensor = core._functorch.get_unwrapped(tensor)
        with core._DisableFuncTorch():
            return tensor.tolist()
    except AttributeError:
        return tensor.tolist()


def scan(body: Callable[..., Any], carry: Any, sequences: list[Any], constants: list[Any]) -> tuple[Any, Any]:
    """A loop that stays one in an exported graph, where it becomes ONNX's Scan.

    Args:
        body: From the carry, an item of each sequence and the constants, to the next carry and an output. It may read
            no other tensor.
        carry: A tensor.
        sequences: Tensors with the same first axis, which is not empty.
        constants: Tensors.

    Returns:
        The last carry, and the outputs stacked.
    """
    try:
        # The public function would have dynamo read the body, which takes many times as long.
        from torch._higher_order_ops.scan import scan_op
    except ImportError:
        raise RuleError("This version of torch has no loop that rules on a sequence can be exported with.") from None
    last, outputs = scan_op(body, [carry], sequences, tuple(constants))
    return last, outputs


def refuse_tracing(what: str) -> None:
    """Raise under a tracer, for work that branches on values: a trace would replay the example's branches.

    Args:
        what: How the message names the work, such as "project".

    >>> import torch
    >>> refuse_tracing("project")
    """
    if is_tracing():
        raise RuleError(
            f"{what} cannot be traced or exported, since what it does depends on the values of its inputs.",
            hint="Trace the network alone, and apply the rules to its output.",
        )


def no_compile(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorator: keep `torch.compile` out of a function. Unlike `torch.compiler.disable`, it loads no compiler.

    >>> no_compile(abs)(-2)
    2
    """

    disabled: list[Callable[Parameters, Result]] = []

    @wraps(function)
    def run(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if "torch._dynamo" not in sys.modules or not _inside_compile():
            return function(*arguments, **keywords)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **keywords)

    return run


def _inside_compile() -> bool:
    """Dynamo runs a function that shows no tensor as it is, and yet traces those that it calls. That counts too."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    try:
        frames = torch._C._dynamo.eval_frame
        if _may_read_frame_callback():
            return frames.get_eval_frame_callback() is not None
        callback = frames.set_eval_frame(None)  # which gives the one that it replaces
        frames.set_eval_frame(callback)
        return callback is not None
    except AttributeError:
        return True


@cache
def _may_read_frame_callback() -> bool:
    """Before torch 2.8, each reading drops a reference to its result, which in the end crashes Python."""
    return sys.modules["torch"].__version__ >= "2.8"


def direct_apply(function: Any) -> Callable[..., Any]:
    """`function.apply` for a `torch.autograd.Function` that is only called where `kernel_may_read`.

    The public method first prepares its arguments for `torch.func`, which takes a tenth of a small call. The way
    back is shortened too: PyTorch would look for `backward` anew in each pass.
    """
    with suppress(AttributeError):
        function._backward_cls.apply = function.backward
    base = super(sys.modules["torch"].autograd.Function, function)
    return getattr(base, "apply", function.apply)


def without_reference_counts() -> dict[str, bool]:
    """Numba's options for a function that allocates nothing, and so need not count references to its arrays."""
    try:
        from numba.core.options import DefaultOptions
    except ImportError:
        return {}
    return {"_nrt": False} if hasattr(DefaultOptions, "_nrt") else {}


def keep_compiled(dispatcher: Any, source_digest: Callable[[], str]) -> None:
    """Like Numba's `cache=True`, but what is damaged or out of date is compiled again, and a full disk is no error.

    Args:
        dispatcher: What `numba.njit` gave. Where no folder can be written, it keeps nothing.
        source_digest: Gives what must be unchanged for a kept result to be used. It is called on first use.
    """
    try:
        from numba.core.caching import FunctionCache

        function_cache: Any = FunctionCache(dispatcher.py_func)
        function_cache._cache_file = _CheckedCacheFiles(function_cache._cache_file, source_digest)
    except (ImportError, AttributeError, RuntimeError):
        return
    dispatcher._cache = function_cache


class _CheckedCacheFiles:
    """Numba's index and data files, with a seal on each entry. Unsealed, damaged machine code would be run."""

    def __init__(self, files: Any, source_digest: Callable[[], str]) -> None:
        from numba.core.serialize import dumps

        self._files = files
        self._source_digest = source_digest
        self._dumps = dumps
        self.flush = files.flush

    def _seal(self, key: Any, content: bytes) -> tuple[Any, str, int]:
        # With the key, since two processes that compile at once may give one data file to two signatures.
        return key, self._source_digest(), zlib.crc32(content)

    def load(self, key: Any) -> Any:
        try:
            entry = self._files.load(key)
            if entry is None:
                return None
            seal, content = entry
            return pickle.loads(content) if seal == self._seal(key, content) else None
        except Exception:  # a cut pickle raises errors of every kind
            with suppress(OSError):
                self.flush()  # or saving would trip over the same index
            return None

    def save(self, key: Any, data: Any) -> None:
        with suppress(Exception):  # the kernel is compiled, and keeping it only saves time
            content = self._dumps(data)
            self._files.save(key, (self._seal(key, content), content))
