"""Kernel ridge regression from a phrase to the parts of its route, which routes share with one another."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from logicnet.kbqa.english import FUNCTION_WORDS, TOPIC, Phrase, content_words, stem
from logicnet.kbqa.settings import Route

HASHED_FEATURES = 1 << 20
MOST_ORDERED = 8  # content words whose order counts


def route_parts(route: Route) -> dict[Hashable, float]:
    """The regression's targets for a route, by name. All others are 0."""
    moves = route.moves
    parts: dict[Hashable, float] = {("first", moves[0]): 1, ("last", moves[-1]): 1, ("length", len(moves)): 0.7}
    parts |= {("has", relation): 0.7 for relation in sorted(route.relations)}
    parts |= {("middle", position, move): 0.5 for position, move in enumerate(moves[1:-1])}
    parts["whole", route] = 0.5
    return parts


class RouteTargets:
    """Numbers the parts of the routes that were trained on."""

    def __init__(self, routes: Sequence[Route]) -> None:
        names = dict.fromkeys(name for route in routes for name in route_parts(route))
        self._columns = {name: column for column, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self._columns)

    def of(self, routes: Sequence[Route]) -> np.ndarray:
        """[routes, parts + 1]. The last column gathers the parts that no trained route has, and keeps their length."""
        targets = np.zeros((len(routes), len(self) + 1), np.float32)
        for row, route in zip(targets, routes, strict=True):
            for name, value in route_parts(route).items():
                column = self._columns.get(name, -1)
                row[column] = np.hypot(row[column], value)
        return targets


def _spelled_features(phrase: Phrase) -> Iterator[tuple[str, float]]:
    for word in phrase:
        yield word, 0.5
    for first, second in pairwise(("^", *phrase, "$")):
        is_plain = first in FUNCTION_WORDS and second in FUNCTION_WORDS
        yield f"{first} {second}", 0.25 if is_plain else 0.5
    # A route starts at the topic, and English names its steps outwards: "the town of the lab of X's mentor".
    topic = phrase.index(TOPIC)
    outwards = [stem(word) for word in content_words(phrase[topic:] + phrase[:topic][::-1])][:MOST_ORDERED]
    for rank, root in enumerate(outwards):
        yield f"{root}~", 1
        yield f"{root}+{rank}", 0.7
        yield f"{root}-{len(outwards) - rank}", 0.7
    for first, second in combinations(outwards, 2):
        yield f"{first}<{second}", 0.4


def spelled_vectors(phrases: Sequence[Phrase]) -> Any:
    """A sparse row of length 1 for each phrase, from its words and their order."""
    from scipy.sparse import csr_array

    values: list[float] = []
    columns: list[int] = []
    offsets = [0]
    for phrase in phrases:
        row: dict[int, float] = defaultdict(float)
        for feature, value in _spelled_features(phrase):
            row[zlib.crc32(feature.encode(errors="replace")) % HASHED_FEATURES] += value
        length = sum(value**2 for value in row.values()) ** 0.5
        values += [value / length for value in row.values()]
        columns += row
        offsets.append(len(columns))
    return csr_array((np.array(values, np.float32), columns, offsets), (len(phrases), HASHED_FEATURES))


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each row of `first` and each row of `second`."""
    return (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T


def radial_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For vectors whose mean squared length is 1."""
    return 3 * np.exp(-squared_distances(first, second) / 6)


def ridge(kernel: np.ndarray, targets: np.ndarray, penalties: float | np.ndarray) -> np.ndarray:
    """The dual coefficients. `kernel` is overwritten."""
    from scipy.linalg import cho_factor, cho_solve

    kernel[np.diag_indices_from(kernel)] += penalties
    return cho_solve(cho_factor(kernel, overwrite_a=True), targets).astype(np.float32)
