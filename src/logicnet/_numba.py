"""How Numba compiles the package's kernels, and when it compiles them again."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from inspect import getmodule
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba import njit
from numba.extending import is_jitted

from logicnet._compat import keep_compiled, without_reference_counts

_jit: Any = njit  # its type hints lack some of the options
Decorator = Callable[[Any], Any]


def helper(**options: Any) -> Decorator:
    """Decorator for what only kernels call. A wrapper for Python would take as long to compile as the function does."""
    options.setdefault("no_rewrites", True)
    return _jit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


# For a helper that allocates nothing, and so can do without reference counts.
inner = helper(**without_reference_counts())


def kernel(**options: Any) -> Decorator:
    """Decorator: compile on first use, free the GIL, and keep the result for later processes if a folder is writable.

    A kept kernel is compiled again if its file is damaged, or if any code or constant that it holds has changed.

    Args:
        options: Those of `numba.njit`.
    """

    def decorate(function: Any) -> Any:
        compiled = _jit(nogil=True, no_cfunc_wrapper=True, **options)(function)
        if is_jitted(compiled):  # it is not under NUMBA_DISABLE_JIT
            # The sources are read now, lest they be edited before the first call. The digest waits until then,
            # since the rest of the module is still to be defined.
            _source_digest(function.__module__)
            keep_compiled(compiled, cache(partial(_source_digest, function.__module__)))
        return compiled

    return decorate


@cache
def _source(file: str) -> bytes:
    return Path(file).read_bytes()


def _source_digest(module_name: str) -> str:
    """A digest of all that Numba may copy into a module's kernels. By itself it watches the module's own file alone.

    That is the source of the module, of this one, and of each module beside it whose functions or types its compiled
    code uses; and the values of the constants that all these have imported.
    """
    start = sys.modules[module_name]
    home = Path(sys.modules[module_name.partition(".")[0]].__file__ or "").parent
    digest = hashlib.sha256(_source(__file__))
    modules = [start]
    for module in modules:  # the list grows meanwhile
        digest.update(_source(module.__file__ or ""))
        for name, value in _compiled_globals(module):
            if _is_constant(value):
                shown = value.tolist() if isinstance(value, np.ndarray) else value  # a long array prints cut short
                digest.update(f"{name}={shown!a}".encode())
                continue
            origin = getmodule(value)
            if origin and origin not in modules and Path(getattr(origin, "__file__", None) or "").is_relative_to(home):
                modules.append(origin)
    return digest.hexdigest()


def _compiled_globals(module: ModuleType) -> Iterator[tuple[str, object]]:
    """The module's globals that its compiled code may read."""
    values = dict(vars(module))
    functions = [value.py_func for value in values.values() if is_jitted(value)]
    named = {name for function in functions for name in _names_in(function.__code__)}
    for name, value in sorted(values.items()):
        # An intrinsic is no compiled function, and its code generator may read any constant.
        is_numbas = any(kind.__module__.partition(".")[0] == "numba" for kind in type(value).__mro__)
        if name in named or is_numbas or (name.isupper() and _is_constant(value)):
            yield name, value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | np.generic | np.ndarray)
