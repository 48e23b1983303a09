"""Rearranging the products of a program so that they have few operands in all, which is what a pass costs."""

import heapq
from collections import Counter, defaultdict
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from logicnet.compiler.arrays import sized_for

MAX_OPERANDS = 32
NODE_COST = 1  # of storing a product, in operands
# Larger programs keep the compiler's brackets: searching for better ones takes about 20 microseconds a term.
MAX_REGROUPED = 6_000
_Term = list[int]


class SumsOfProducts(NamedTuple):
    """Nodes that are sums of products of any length. Each comes after its operands.

    Node i has the slot `leaves + i`, and the terms from `node_starts[i]` up to `node_starts[i + 1]`. Term j has the
    operands from `term_starts[j]` up to `term_starts[j + 1]`, and is one if there are none.
    """

    leaves: int
    node_starts: np.ndarray
    term_starts: np.ndarray
    operands: np.ndarray
    outputs: np.ndarray


def regrouped(sums: SumsOfProducts) -> SumsOfProducts:
    """The same values at the outputs. Some nodes may no longer be needed."""
    if len(sums.term_starts) <= MAX_REGROUPED:
        sums = _factored(_inlined(sums, always=True))
    return _inlined(sums, always=False)


def needed_nodes(sums: SumsOfProducts) -> np.ndarray:
    """Which nodes the outputs depend on."""
    needed = np.zeros(sums.leaves + len(sums.node_starts) - 1, bool)
    needed[sums.outputs] = True
    sized_for(_mark_needed, len(sums.operands))(sums.leaves, sums.term_starts[sums.node_starts], sums.operands, needed)
    return needed[sums.leaves :]


def _mark_needed(leaves: int, starts: np.ndarray, operands: np.ndarray, needed: np.ndarray) -> None:
    for node in range(len(starts) - 2, -1, -1):
        if needed[leaves + node]:
            for i in range(starts[node], starts[node + 1]):
                needed[operands[i]] = True


def _longest_copied(uses: np.ndarray) -> np.ndarray:
    """The most operands with which repeating a product at each of its `uses` is no dearer than storing it."""
    return np.where(uses > 1, 1 + (1 + NODE_COST) // np.maximum(uses - 1, 1), MAX_OPERANDS)


def _inlined(sums: SumsOfProducts, always: bool) -> SumsOfProducts:
    """Copy products into the terms that use them, as far as those have room: `always`, or only where it pays."""
    nodes = len(sums.node_starts) - 1
    uses = np.bincount(sums.operands, minlength=sums.leaves + nodes)[sums.leaves :]
    longest = _longest_copied(np.ones_like(uses) if always else uses)
    longest[np.diff(sums.node_starts) > 1] = -1
    term_starts = np.zeros_like(sums.term_starts)
    room = 2 * len(sums.operands) + MAX_OPERANDS
    copy_products = sized_for(_copy_products, len(sums.operands))
    while True:
        operands = np.empty(room, np.int32)
        if copy_products(
            sums.leaves, sums.node_starts, sums.term_starts, sums.operands, longest, term_starts, operands
        ):
            return sums._replace(term_starts=term_starts, operands=operands[: term_starts[-1]])
        room *= 4


def _copy_products(
    leaves: int,
    node_starts: np.ndarray,
    term_starts: np.ndarray,
    operands: np.ndarray,
    longest: np.ndarray,
    new_starts: np.ndarray,
    new_operands: np.ndarray,
) -> bool:
    """Fill the new arrays. False if they are too short."""
    end = 0
    for term in range(len(term_starts) - 1):
        stop = term_starts[term + 1]
        if end + max(MAX_OPERANDS, stop - term_starts[term]) > len(new_operands):
            return False
        for i in range(term_starts[term], stop):
            node = operands[i] - leaves
            if node >= 0 and longest[node] >= 0:
                first = new_starts[node_starts[node]]
                length = new_starts[node_starts[node] + 1] - first
                room = MAX_OPERANDS - (end - new_starts[term]) - (stop - i - 1)
                if length <= min(longest[node], room):
                    for j in range(length):
                        new_operands[end + j] = new_operands[first + j]
                    end += length
                    continue
            new_operands[end] = operands[i]
            end += 1
        new_starts[term + 1] = end
    return True


def _factored(sums: SumsOfProducts) -> SumsOfProducts:
    """Greedily: take the pair of operands that most terms share, and store all that those terms have in common."""
    nodes = _as_lists(sums)
    fresh = sums.leaves + len(sums.node_starts)
    terms = [term for some in nodes.values() for term in some if len(set(term)) == len(term)]
    users: dict[int, set[int]] = defaultdict(set)
    for i, term in enumerate(terms):
        for operand in term:
            users[operand].add(i)
    counts = Counter(pair for term in terms for pair in combinations(sorted(term), 2))
    heap = sorted((-count, pair) for pair, count in counts.items() if count > 1)
    longest_copied = _longest_copied(np.arange(len(terms) + 1)).tolist()
    # A new product goes after the last old node in it, and after the shorter products that it may come to use.
    place = {operand: (operand, 0) for operand in (*users, *nodes)}
    while heap:
        promised, pair = heapq.heappop(heap)
        sharing = users[pair[0]] & users[pair[1]]
        if len(sharing) < -promised:
            if len(sharing) > 1:
                heapq.heappush(heap, (-len(sharing), pair))
            continue
        common = set(terms[min(sharing)]).intersection(*(terms[i] for i in sharing))
        if len(common) <= longest_copied[len(sharing)]:
            continue
        for i in sharing:
            terms[i][:] = [*(operand for operand in terms[i] if operand not in common), fresh]
        for operand in common:
            users[operand] -= sharing
            users[operand].add(len(terms))
        for operand, count in Counter(operand for i in sharing for operand in terms[i][:-1]).items():
            if count > 1:
                heapq.heappush(heap, (-count, (operand, fresh)))
        terms.append(sorted(common))
        nodes[fresh] = [terms[-1]]
        users[fresh] = sharing
        place[fresh] = max(place[o][0] for o in common), sum(place[o][1] or 1 for o in common)
        fresh += 1
    return _as_arrays({node: nodes[node] for node in sorted(nodes, key=lambda node: (place[node], -node))}, sums)


def _as_lists(sums: SumsOfProducts) -> dict[int, list[_Term]]:
    """The terms of each needed node, by its slot."""
    node_starts = sums.node_starts.tolist()
    term_starts = sums.term_starts.tolist()
    operands = sums.operands.tolist()
    nodes = {}
    for node in np.flatnonzero(needed_nodes(sums)).tolist():
        terms = range(node_starts[node], node_starts[node + 1])
        nodes[sums.leaves + node] = [operands[term_starts[term] : term_starts[term + 1]] for term in terms]
    return nodes


def _as_arrays(nodes: dict[int, list[_Term]], like: SumsOfProducts) -> SumsOfProducts:
    """The nodes, numbered afresh in the order in which they stand."""
    slot_of = np.arange(max(nodes, default=like.leaves) + 1, dtype=np.int32)
    slot_of[list(nodes)] = np.arange(like.leaves, like.leaves + len(nodes))
    terms = list(chain.from_iterable(nodes.values()))
    return SumsOfProducts(
        like.leaves,
        np.cumsum([0, *map(len, nodes.values())]),
        np.cumsum([0, *map(len, terms)]),
        slot_of[np.fromiter(chain.from_iterable(terms), np.int64)],
        slot_of[like.outputs],
    )
