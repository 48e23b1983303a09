"""Timing that the benchmarks share."""

import statistics
import time
from collections.abc import Callable


def milliseconds(calls: dict[str, Callable[[], object]], seconds: float = 0.25, rounds: int = 5) -> dict[str, float]:
    """The median time of each call. The calls take turns, so that a change in the machine's speed hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            end = time.perf_counter() + seconds / rounds
            while True:
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
                if start + times[name][-1] > end:
                    break
    return {name: 1000 * statistics.median(found) for name, found in times.items()}
