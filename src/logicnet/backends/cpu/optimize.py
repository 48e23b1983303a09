"""Rearranging the products of a program so that they have few operands in all, which is what a pass costs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import combinations

Term = list[int]
Nodes = dict[int, list[Term]]  # each node is a sum of products of any length, and comes after its operands
MAX_OPERANDS = 32
NODE_COST = 1  # of storing a product, in operands
# Larger programs keep the compiler's brackets: searching for better ones takes about 20 microseconds a term.
MAX_REGROUPED = 6_000


def regrouped(nodes: Nodes, outputs: Collection[int], fresh: int) -> Nodes:
    """The same values at `outputs`. New nodes are numbered from `fresh`."""
    if sum(map(len, nodes.values())) <= MAX_REGROUPED:
        nodes = _factored(_inlined(nodes, outputs, always=True), fresh)
    return _inlined(nodes, outputs, always=False)


def _pays(operands: int, uses: int) -> bool:
    """Whether storing a product is cheaper than repeating it."""
    return (operands - 1) * (uses - 1) > 1 + NODE_COST


def _inlined(nodes: Nodes, outputs: Collection[int], always: bool) -> Nodes:
    """Copy products into the terms that use them, as far as those have room."""
    uses = Counter(operand for terms in nodes.values() for term in terms for operand in term)
    copies: dict[int, Term] = {}
    kept: Nodes = {}
    for node, terms in nodes.items():
        for i, term in enumerate(terms):
            terms[i] = wider = list[int]()
            for left, operand in enumerate(term, -len(term)):
                factors = copies.get(operand)
                if factors is None or len(wider) + len(factors) - left > MAX_OPERANDS + 1:
                    factors = [operand]
                wider += factors
        kept[node] = terms
        if len(terms) == 1 and (always or not _pays(len(terms[0]), uses[node])):
            copies[node] = terms[0]
    needed = set(outputs)
    for node in reversed(kept):
        if node in needed:
            needed.update(*kept[node])
    return {node: terms for node, terms in kept.items() if node in needed}


def _factored(nodes: Nodes, fresh: int) -> Nodes:
    """Greedily: take the pair of operands that most terms share, and store all that those terms have in common."""
    terms = [term for some in nodes.values() for term in some if len(set(term)) == len(term)]
    users: dict[int, set[int]] = defaultdict(set)
    for i, term in enumerate(terms):
        for operand in term:
            users[operand].add(i)
    counts = Counter(pair for term in terms for pair in combinations(sorted(term), 2))
    heap = sorted((-count, pair) for pair, count in counts.items() if count > 1)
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
        if not _pays(len(common), len(sharing)):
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
        nodes[fresh], users[fresh] = [terms[-1]], sharing
        place[fresh] = max(place[o][0] for o in common), sum(place[o][1] or 1 for o in common)
        fresh += 1
    return {node: nodes[node] for node in sorted(nodes, key=lambda node: (place[node], -node))}
