"""A schedule for evaluating ground formulas on tensors, with all nodes of one shape and depth done together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
from torch import Tensor

from logicnet.evaluation.gather import Gather
from logicnet.language import ir
from logicnet.language.ir import Node, walk

Kind = TypeVar("Kind", bound=Node)


@dataclass(frozen=True)
class Group:
    """Nodes of one class, depth and arity, which also agree in `_variant`.

    `cache` keeps the arrays that an evaluator works out from the nodes.
    """

    nodes: list[Node]
    operands: Gather | None
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def like(self, first: Kind) -> list[Kind]:
        """The nodes, with the type to which a `match` has narrowed the first."""
        return cast(list[Kind], self.nodes)


def _variant(node: Node) -> Hashable:
    """What nodes must share, beside class and arity, to be evaluated together."""
    if isinstance(node, ir.Atom):
        return node.place, len(node.values.ranges)
    if isinstance(node, (ir.GivenValue, ir.NumberOutput)):
        return node.place
    if isinstance(node, ir.Probability):
        return _variant(node.operand)
    if isinstance(node, ir.GivenCount):
        return node.least is None, node.most is None
    if isinstance(node, ir.CountLimit):
        return node.mark
    if isinstance(node, (ir.Compare, ir.Near, ir.Shifted, ir.InTable, ir.Path, ir.Matches)):
        return node.details()
    return None


class Plan:
    """The order in which to evaluate `roots`. `size` is about how many values one row needs."""

    def __init__(self, roots: Sequence[Node]) -> None:
        depth: dict[Node, int] = {}
        alike: dict[tuple[int, type, int, Hashable], list[Node]] = defaultdict(list)
        for node in walk(roots):
            depth[node] = 1 + max(map(depth.__getitem__, node.args), default=-1)
            alike[depth[node], type(node), len(node.args), _variant(node)].append(node)
        position: dict[Node, int] = {}
        starts = [0]
        self.groups: list[Group] = []
        self.size = 0
        for nodes in sorted(alike.values(), key=lambda nodes: depth[nodes[0]]):
            first = nodes[0]
            operands = None
            if first.args:
                operands = Gather(starts, np.array([[position[arg] for arg in node.args] for node in nodes]))
            self.groups.append(Group(nodes, operands))
            position.update(zip(nodes, range(starts[-1], starts[-1] + len(nodes)), strict=True))
            starts.append(len(position))
            own = len(first.values.ranges) if isinstance(first, ir.Atom) else 1
            self.size += len(nodes) * (own + len(first.args))
        self.roots = Gather(starts, np.array([position[root] for root in roots], np.int64))

    def run(self, evaluate: Callable[[Group, Tensor | None], Tensor]) -> Tensor:
        """The values of the roots, [roots, ...]. There must be at least one.

        Args:
            evaluate: From a group and its operands [nodes, arity, ...], or None for leaves, to [nodes, ...].
        """
        blocks: list[Tensor] = []
        for group in self.groups:
            operands = None if group.operands is None else group.operands.gather(blocks)
            blocks.append(evaluate(group, operands))
        return self.roots.gather(blocks)
