"""What the approximation's kernels share: growing arrays, hashing and random numbers."""

import numpy as np

from logicnet._numba import helper, inner


@helper()
def with_room(array: np.ndarray, length: int) -> np.ndarray:
    """`array`, or if it is shorter than `length`, a copy with room to spare."""
    if length <= len(array):
        return array
    longer = np.empty(max(length, 2 * len(array)), array.dtype)
    for i in range(len(array)):
        longer[i] = array[i]
    return longer


@inner
def scrambled(bits: int) -> np.uint64:
    """The SplitMix64 hash of 64 bits."""
    mixed = np.uint64(bits) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@inner
def uniform(stream: np.ndarray) -> float:
    """The next number in [0, 1) from a one-item array that holds a seed. No global random state is touched."""
    stream[0] += 1
    return float(scrambled(stream[0]) >> np.uint64(11)) / 2.0**53
