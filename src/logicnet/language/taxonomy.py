"""Labels in a tree or DAG, the rules that allow one path through it, and the way back from rules to the graph."""

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from logicnet.errors import RuleError
from logicnet.language.ast import CallExpr, Document, Expr, LogicExpr, NameExpr, NotExpr, NumberExpr, Rule

# The names of the rules for a single path. `Taxonomy.in_rules` knows such rules by them.
ONE_ROOT = "one top label"
SOME_CHILD = "a label under "
ONE_CHILD = "only one label under "
# An edge that skips levels of a DAG names its parent's children on those levels.
MAX_SKIPPED = 1_000_000


@dataclass(frozen=True)
class Taxonomy:
    """Labels with their parents.

    Attributes:
        labels: The names.
        parents: For each label, the positions of its parents.
        single_path: Whether a row has exactly one path from a root to a leaf, and not any labels with their ancestors.

    >>> taxonomy = Taxonomy.of(["pet", "cat", "dog"], [("cat", "pet"), ("dog", "pet")])
    >>> taxonomy.children, taxonomy.ancestors([2])
    ([[1, 2], [], []], {0})
    """

    labels: list[str]
    parents: list[list[int]]
    single_path: bool = False

    @classmethod
    def of(cls, labels: Sequence[str], edges: Iterable[tuple[str, str]], single_path: bool = False) -> "Taxonomy":
        """From distinct (child, parent) pairs of `labels`."""
        positions = {label: position for position, label in enumerate(labels)}
        parents: list[list[int]] = [[] for _ in labels]
        for child, parent in edges:
            parents[positions[child]].append(positions[parent])
        return cls(list(labels), parents, single_path)

    @classmethod
    def in_rules(cls, document: Document, labels: Sequence[str]) -> "Taxonomy":
        """The graph that rules state about some labels: by hard rules `child -> parent`, or by `path_rules`."""
        single_path = any(rule.name == ONE_ROOT for rule in document.rules)
        known = set(labels)
        edges: dict[tuple[str, str], None] = {}
        for rule in document.rules:
            body = rule.body
            if rule.weight is not None or not isinstance(body, LogicExpr) or body.connective != "->":
                continue
            left, right = body.operands
            if not isinstance(left, NameExpr) or left.name not in known:
                continue
            if single_path and rule.name == SOME_CHILD + left.name:
                below = right.operands if isinstance(right, LogicExpr) else (right,)
                edges |= {(child.name, left.name): None for child in below if isinstance(child, NameExpr)}
            elif not single_path and isinstance(right, NameExpr):
                edges[left.name, right.name] = None
        taxonomy = cls.of(labels, [edge for edge in edges if known.issuperset(edge)], single_path)
        if taxonomy.cycle():  # labels that imply each other, which is no hierarchy
            return cls.of(labels, [])
        return taxonomy

    @cached_property
    def children(self) -> list[list[int]]:
        """For each label, the positions of its children."""
        children: list[list[int]] = [[] for _ in self.labels]
        for child, parents in enumerate(self.parents):
            for parent in parents:
                children[parent].append(child)
        return children

    @cached_property
    def depths(self) -> list[int]:
        """For each label, the steps in its longest path from a root; -1 if it is on a cycle or under one."""
        depths = [-1] * len(self.labels)
        waiting = [len(parents) for parents in self.parents]
        level = [label for label, count in enumerate(waiting) if not count]
        depth = 0
        while level:
            following = []
            for label in level:
                depths[label] = depth
                for child in self.children[label]:
                    waiting[child] -= 1
                    if not waiting[child]:
                        following.append(child)
            level = following
            depth += 1
        return depths

    def cycle(self) -> list[str]:
        """The labels of one cycle, each a child of the next; empty if there is none."""
        order: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
        for label, depth in enumerate(self.depths):
            if depth < 0:
                order.add(label, *self.children[label])
        try:
            order.prepare()
        except graphlib.CycleError as error:
            return [self.labels[label] for label in error.args[1][:-1]]
        return []

    def ancestors(self, labels: Iterable[int]) -> set[int]:
        """Every label above any of these."""
        return _reached(labels, self.parents)

    def descendants(self, labels: Iterable[int]) -> set[int]:
        """Every label under any of these."""
        return _reached(labels, self.children)


def _reached(starts: Iterable[int], neighbours: list[list[int]]) -> set[int]:
    reached: set[int] = set()
    pending = list(starts)
    while pending:
        for label in neighbours[pending.pop()]:
            if label not in reached:
                reached.add(label)
                pending.append(label)
    return reached


def path_rules(taxonomy: Taxonomy) -> list[Rule]:
    """Hard rules whose solutions are the paths from a root to a leaf.

    One root is true, a true label with children has a true child, and every other true label follows a true parent. To
    follow a parent is to be its shallowest true child, and of a parent's children at one depth only one is true. So
    each label has one follower at most, and the true labels form one chain. In a tree, a parent's children all have one
    depth, and to follow is just `child -> parent`.

    >>> for rule in path_rules(Taxonomy.of(["pet", "cat", "dog"], [("cat", "pet"), ("dog", "pet")])):
    ...     print(rule)
    "one top label": pet
    "a label under pet": pet -> cat or dog
    "only one label under pet": at_most(1, cat, dog)
    cat -> pet
    dog -> pet
    """
    names = [NameExpr(label) for label in taxonomy.labels]
    depths = taxonomy.depths
    roots = [names[label] for label, parents in enumerate(taxonomy.parents) if not parents]
    if not roots:
        return []
    rules = [Rule(roots[0] if len(roots) == 1 else _counted("exactly", roots), ONE_ROOT)]
    levels: list[dict[int, list[NameExpr]]] = []  # for each label, its children by depth
    for name, children in zip(names, taxonomy.children, strict=True):
        by_depth = defaultdict(list)
        for child in children:
            by_depth[depths[child]].append(names[child])
        levels.append(by_depth)
        if children:
            below = _joined("or", [names[child] for child in children])
            rules.append(Rule(LogicExpr("->", (name, below)), SOME_CHILD + name.name))
        if rivals := [_counted("at_most", level) for level in by_depth.values() if len(level) > 1]:
            rules.append(Rule(_joined("and", rivals), ONE_CHILD + name.name))
    skipped = 0
    for name, depth, parents in zip(names, depths, taxonomy.parents, strict=True):
        ways = []
        for parent in parents:
            shallower = [NotExpr(other) for at, level in levels[parent].items() if at < depth for other in level]
            skipped += len(shallower)
            ways.append(_joined("and", [names[parent], *shallower]))
        if skipped > MAX_SKIPPED:
            raise RuleError("The hierarchy has too many edges that skip levels to allow just one path through it.")
        if ways:
            rules.append(Rule(LogicExpr("->", (name, _joined("or", ways)))))
    return rules


def _counted(function: str, labels: Sequence[Expr]) -> Expr:
    return CallExpr(function, (NumberExpr(1), *labels))


def _joined(connective: Literal["and", "or"], operands: Sequence[Expr]) -> Expr:
    return operands[0] if len(operands) == 1 else LogicExpr(connective, tuple(operands))
