"""How Numba compiles the package's kernels, and where it keeps them."""

import zlib
from collections.abc import Callable
from inspect import getfile
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import njit

_jit: Any = njit  # its type hints lack some of the options


def helper(**options: Any) -> Callable[[Any], Any]:
    """Decorator for what only kernels call. A wrapper for Python would take as long to compile as the function does."""
    return _jit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, no_rewrites=True, **options)


# For a helper that allocates nothing, and so can do without reference counts.
inner = helper(_nrt=False)


def kernel(*parts: ModuleType, **options: Any) -> Callable[[Any], Any]:
    """Decorator: compile on first use, free the GIL, and keep the result for later processes if a folder is writable.

    Numba notices a change only in the kernel's own file. `parts` are the other modules whose code it holds.
    """

    def decorate(function: Any) -> Any:
        if parts:  # the name picks the cache file
            function.__qualname__ += f"_{zlib.crc32(b''.join(Path(getfile(part)).read_bytes() for part in parts)):x}"
        try:
            return _jit(nogil=True, cache=True, no_cfunc_wrapper=True, **options)(function)
        except RuntimeError:  # neither the package's folder nor the user's cache can be written
            return _jit(nogil=True, no_cfunc_wrapper=True, **options)(function)

    return decorate
