"""Building very many small objects quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the cyclic garbage collector off, and then leave it as it was.

    Syntax trees and ground nodes hold no cycles, but the collector scans them again and again while they are being
    built, which doubles the time for large rules.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
