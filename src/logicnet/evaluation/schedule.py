"""A schedule for evaluating ground formulas on tensors, with all nodes of one shape and depth done together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from logicnet.evaluation.gather import Gather
from logicnet.language.ir import Node, walk


@dataclass(frozen=True)
class Group:
    """Nodes with one operator, arity and `variant`. `cache` keeps what a reader works out from the nodes."""

    op: str
    variant: Any
    nodes: list[Node]
    operands: Gather | None
    cache: dict[Hashable, Any]


def _variant(node: Node) -> Hashable:
    """What nodes must share, beside operator and arity, to be evaluated together."""
    if node.op in ("is", "given", "number"):
        return node.data[-1]
    if node.op == "p":
        return node.data or node.args[0].data[-1]
    return node.data if node.op in ("compare", "near", "shifted") else None


class Plan:
    """Evaluates `roots` with a reader: a function from a group and its operands [nodes, arity, ...] to [nodes, ...]."""

    def __init__(self, roots: Sequence[Node]) -> None:
        depth: dict[Node, int] = {}
        alike: dict[tuple[int, str, int, Hashable], list[Node]] = defaultdict(list)
        for node in walk(roots):
            depth[node] = 1 + max(map(depth.__getitem__, node.args), default=-1)
            alike[depth[node], node.op, len(node.args), _variant(node)].append(node)
        position: dict[Node, int] = {}
        starts = [0]
        self.groups: list[Group] = []
        for (_, op, arity, variant), nodes in sorted(alike.items(), key=lambda item: item[0][0]):
            operands = Gather(starts, np.array([[position[a] for a in n.args] for n in nodes])) if arity else None
            self.groups.append(Group(op, variant, nodes, operands, {}))
            position.update(zip(nodes, range(starts[-1], starts[-1] + len(nodes)), strict=True))
            starts.append(len(position))
        self.size = len(position) + sum(len(node.args) for node in position)
        self.roots = Gather(starts, np.array([position[root] for root in roots], np.int64))

    def run(self, read: Callable[[Group, Any], Tensor]) -> Tensor:
        """The values of the roots, [roots, ...]. There must be at least one."""
        blocks: list[Tensor] = []
        for group in self.groups:
            blocks.append(read(group, group.operands and group.operands.gather(blocks)))
        return self.roots.gather(blocks)
