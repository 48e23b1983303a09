"""A hard rule that large classes all differ, such as `forall i, j: i < j -> p[i] != p[j]`.

Pair by pair, a permutation of 200 spells out four million cases. "Each value is taken at most once" allows the same
assignments in 200 counts. The grounder therefore leaves such an equality as a `Compare` of two `ClassValue`s until it
has seen the whole rule.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from logicnet.language import ir
from logicnet.language.ir import Grounding, Node, walk
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.value_set import ValueSet

LARGE_CLASS = 32  # values, from which an equality waits
MAX_CASES = 100_000  # pairs times values of one group that are still spelled out as written


def resolve_equalities(groundings: Sequence[Grounding], layout: Layout, nodes: NodeStore) -> list[Grounding]:
    """The groundings of one hard rule, with each equality that waits either merged into counts or spelled out."""
    unequal: dict[int, set[int]] = defaultdict(set)
    for grounding in groundings:
        for conjunct in _conjuncts(grounding.node):
            if pair := _unequal_pair(conjunct):
                unequal[pair[0]].add(pair[1])
                unequal[pair[1]].add(pair[0])

    resolved = []
    merged: set[int] = set()
    for group in _complete_groups(unequal):
        size = layout.outputs[group[0]].size
        if len(group) * (len(group) - 1) // 2 * size <= MAX_CASES:
            continue
        merged.update(group)
        nodes.spend(len(group) * size)
        for value in range(size):
            values = ValueSet.between(value, value + 1)
            takers = [(1, nodes.atom(output, values, None)) for output in group]
            resolved.append(Grounding(groundings[0].rule, nodes.count(takers, most=1)))

    def is_merged(conjunct: Node) -> bool:
        pair = _unequal_pair(conjunct)
        return pair is not None and pair[0] in merged

    spelled: dict[Node, Node] = {}
    for grounding in groundings:
        rest = nodes.conjoin(conjunct for conjunct in _conjuncts(grounding.node) if not is_merged(conjunct))
        if rest is not ir.TRUE:
            resolved.append(replace(grounding, node=_spelled_out(rest, layout, nodes, spelled)))
    return resolved


def _conjuncts(node: Node) -> Sequence[Node]:
    return node.args if isinstance(node, ir.And) else (node,)


def _equal_pair(node: Node) -> tuple[int, int] | None:
    match node:
        case ir.Compare(left=ir.ClassValue() as left, right=ir.ClassValue() as right):
            return left.output, right.output
    return None


def _unequal_pair(node: Node) -> tuple[int, int] | None:
    return _equal_pair(node.operand) if isinstance(node, ir.Not) else None


def _complete_groups(unequal: dict[int, set[int]]) -> list[list[int]]:
    """The groups of outputs that differ from every other in the group, and from none outside it."""
    groups = []
    for output, others in unequal.items():
        group = others | {output}
        if output == min(group) and all(unequal[other] | {other} == group for other in others):
            groups.append(sorted(group))
    return groups


def _spelled_out(root: Node, layout: Layout, nodes: NodeStore, spelled: dict[Node, Node]) -> Node:
    for node in walk([root]):
        if node in spelled:
            continue
        pair = _equal_pair(node)
        if pair is None:
            spelled[node] = nodes.rebuilt(node, [spelled[arg] for arg in node.args])
            continue
        size = layout.outputs[pair[0]].size
        nodes.spend(size)
        singles = (ValueSet.between(value, value + 1) for value in range(size))
        cases = (nodes.conjoin(nodes.atom(output, values, None) for output in pair) for values in singles)
        spelled[node] = nodes.disjoin(cases)
    return spelled[root]
