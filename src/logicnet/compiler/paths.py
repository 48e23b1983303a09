"""The automaton of the simple paths of a graph, by frontier-based search (Knuth's SIMPATH).

The edges are read one at a time. The *frontier* holds the vertices with some edges read and some still to come, and a
state says, for each, where the other end of its piece of the path is. A mark is read as an edge to the outside.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from logicnet.compiler.arrays import distinct_rows
from logicnet.compiler.automaton import Rank
from logicnet.compiler.formulas import Formulas, TooLarge
from logicnet.compiler.sparse_automata import MOVES_PER_STEP, SparseAutomaton, SparseLayer, reduced, spend_on
from logicnet.language.structures import EdgeList

# A state has a byte for each place of the frontier: one of these, or the place of the piece's other end.
CLOSED = 0  # the vertex can take no more edges, or the place is not in use
UNTOUCHED = -1
OUTSIDE = -2  # the other end is a marked vertex
IS_COMPLETE = 0  # the first byte is no place, and says whether the two marked vertices have been joined
MOST_PLACES = 120
# What a vertex adds to a state, by the lesser of its edges that are read and those to come.
_BITS_BY_FEWEST_EDGES = (0, 1.6, 2)


class PathStep(NamedTuple):
    """An edge with its two `vertices`, or a mark with its one. It is taken where `variable` has the value `taken`."""

    vertices: tuple[int, ...]
    variable: int
    rank: Rank
    taken: int


def sweep(graph: EdgeList) -> list[int]:
    """An order of the edges and then the marks, numbered as a path's operands are, that keeps the frontier small."""
    neighbours = [
        sorted({v for edge in edges for v in graph.pairs[edge]} - {u}) for u, edges in enumerate(graph.around)
    ]
    vertices = range(graph.vertices)
    far = _grown(neighbours, 0, greedy=False)[-1]
    starts = dict.fromkeys([far, _grown(neighbours, far, greedy=False)[-1], *vertices[:: 1 + graph.vertices // 12]])
    candidates = [list(vertices), _depth_first(neighbours, far)]
    candidates += [_grown(neighbours, start, greedy) for start in starts for greedy in (False, True)]
    orders = [_by_vertices(graph, order, backwards) for order in candidates for backwards in (False, True)]
    return min(orders, key=lambda order: _estimate(graph, order))


def _grown(neighbours: list[list[int]], start: int, greedy: bool) -> list[int]:
    """The vertices breadth first, or if `greedy` always the one that brings the fewest new ones to the frontier."""
    unmet = [len(some) if greedy else 0 for some in neighbours]
    met: dict[int, int] = {}
    order: dict[int, None] = {}
    heap: list[tuple[int, int, int]] = []

    def meet(vertex: int) -> None:
        met[vertex] = len(met)
        heapq.heappush(heap, (unmet[vertex], met[vertex], vertex))
        if greedy:
            for other in neighbours[vertex]:
                unmet[other] -= 1
                if other in met:
                    heapq.heappush(heap, (unmet[other], met[other], other))

    for root in (start, *range(len(neighbours))):
        if root not in met:
            meet(root)
        while heap:
            vertex = heapq.heappop(heap)[-1]
            order[vertex] = None
            for other in neighbours[vertex]:
                if other not in met:
                    meet(other)
    return list(order)


def _depth_first(neighbours: list[list[int]], start: int) -> list[int]:
    """The vertices along a spanning tree, with the smaller branches first. A tree's frontier is then O(log n)."""
    order = _grown(neighbours, start, greedy=False)
    place = {vertex: at for at, vertex in enumerate(order)}
    children: list[list[int]] = [[] for _ in order]
    sizes = [1] * len(order)
    pending = []
    for vertex in reversed(order):
        parent = min([vertex, *neighbours[vertex]], key=place.__getitem__)
        if parent == vertex:
            pending.append(vertex)
        else:
            children[parent].append(vertex)
            sizes[parent] += sizes[vertex]
    found = []
    while pending:
        found.append(pending.pop())
        pending += sorted(children[found[-1]], key=sizes.__getitem__, reverse=True)
    return found


def _by_vertices(graph: EdgeList, order: list[int], backwards: bool) -> list[int]:
    """For each vertex in turn, its mark and then its edges to later ones, or if `backwards` to earlier ones."""
    place = {vertex: at for at, vertex in enumerate(order)}
    ends = [sorted(map(place.__getitem__, pair), reverse=backwards) for pair in graph.pairs]
    ends += [[place[vertex]] for vertex in range(graph.vertices)]
    return sorted(range(len(ends)), key=ends.__getitem__)


def _estimate(graph: EdgeList, order: list[int]) -> float:
    """About how many states there are in all."""
    edges = [graph.pairs[edge] for edge in order if edge < len(graph.pairs)]
    return sum(2**bits for bits in _frontier_bits(edges))


def _frontier_bits(edges: Sequence[tuple[int, ...]]) -> Iterator[float]:
    """After each edge, about how many bits a state holds."""
    degrees = Counter(vertex for edge in edges for vertex in edge)
    read = dict.fromkeys(degrees, 0)
    bits = dict.fromkeys(degrees, 0.0)
    width = 0.0
    for edge in edges:
        for vertex in edge:
            read[vertex] += 1
            width -= bits[vertex]
            bits[vertex] = _BITS_BY_FEWEST_EDGES[min(read[vertex], degrees[vertex] - read[vertex], 2)]
            width += bits[vertex]
        yield min(width, 200)


def _is_hopeless(steps: Sequence[PathStep], store: Formulas) -> bool:
    """Whether the work is past the limit with 3/4 of the estimated bits, as a grid 11 nodes wide has."""
    edges = [step.vertices for step in steps if len(step.vertices) == 2]
    states = sum(2 ** (0.75 * bits) for bits in _frontier_bits(edges))
    return 2 * states / MOVES_PER_STEP > store.limit - store.work


def path_automaton(steps: Sequence[PathStep], store: Formulas) -> SparseAutomaton:
    """The reduced automaton of `ir.Path`, which reads the steps in their order."""
    if _is_hopeless(steps, store):
        raise TooLarge
    left = Counter(vertex for step in steps for vertex in step.vertices)
    places: dict[int, int] = {}
    states = np.zeros((1, 8), np.int8)
    layers = []
    for step in steps:
        for vertex in step.vertices:
            left[vertex] -= 1
            if vertex not in places:
                places[vertex] = min(set(range(1, len(places) + 2)) - set(places.values()))
                if places[vertex] > MOST_PLACES:
                    raise TooLarge
                if places[vertex] == states.shape[1]:  # whole words, which are what is hashed
                    states = np.pad(states, ((0, 0), (0, 8)))
                states[:, places[vertex]] = UNTOUCHED
        spend_on(store, 2 * len(states) * (1 + states.shape[1] // 32))
        following = np.repeat(states[:, None], 2, axis=1)
        is_live = np.ones((len(states), 2), bool)
        is_live[:, step.taken] = _take(following[:, step.taken], [places[vertex] for vertex in step.vertices])
        for vertex in step.vertices:
            if left[vertex] < 2:  # too few for a path to pass through it
                mates = following[..., places[vertex]]
                mates[mates == UNTOUCHED] = CLOSED
                if not left[vertex]:
                    is_live &= mates == CLOSED
                    del places[vertex]
        sources, values = np.nonzero(is_live)
        following = following[is_live]
        numbers, firsts = distinct_rows(following.view(np.int64))
        moves = (sources.astype(np.int32), values.astype(np.int8), numbers.astype(np.int32))
        layers.append(SparseLayer.on_values(step.variable, step.rank, 2, *moves))
        states = following[firsts]
    return reduced(layers, store)


def _take(states: np.ndarray, places: list[int]) -> np.ndarray:
    """Add an edge between two places, or a mark at one, in place. Gives the states that allow it."""
    is_allowed = states[:, IS_COMPLETE] == 0
    far_ends = []
    for place in places:
        mates = states[:, place]
        is_allowed &= mates != CLOSED
        far_ends.append(np.where(mates == UNTOUCHED, np.int8(place), mates))
    if len(places) == 1:
        is_allowed &= (states == OUTSIDE).sum(1) < 2
        far_ends.append(np.full(len(states), OUTSIDE, np.int8))
    else:
        is_allowed &= far_ends[0] != places[1]  # or the edge would close a cycle
    states[:, places] = CLOSED
    for end, other in (far_ends, far_ends[::-1]):
        inside = np.flatnonzero(is_allowed & (end != OUTSIDE))
        states[inside, end[inside]] = other[inside]

    completed = np.flatnonzero(is_allowed & (far_ends[0] == OUTSIDE) & (far_ends[1] == OUTSIDE))
    is_allowed[completed] = (states[completed] <= CLOSED).all(1)  # another piece could never be joined
    states[completed] = CLOSED
    states[completed, IS_COMPLETE] = 1
    return is_allowed
