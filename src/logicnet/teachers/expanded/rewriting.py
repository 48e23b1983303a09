"""The groundings of expanded rules, from those of the rules as written."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from logicnet.language import ir
from logicnet.language.ir import DISCRETE, FALSE, HERE, TRUE, Grounding, Node, Place
from logicnet.language.layout import Layout
from logicnet.language.node_store import NodeStore
from logicnet.language.value_set import LABEL_TRUE, ValueSet

FIRST = Place("at", 0)
BEFORE = Place("step", -1)
# What stands for a node, or None to look inside it. The flag says whether the node is read at each position.
Replacement = Callable[[Node, bool], Node | None]


def _rewritten(groundings: Iterable[Grounding], nodes: NodeStore, replacement: Replacement) -> list[Grounding]:
    done: dict[tuple[Node, bool], Node] = {}

    def rewrite(node: Node, each_step: bool) -> Node:
        if not node.uses & DISCRETE:
            return node
        if (node, each_step) not in done:
            found = replacement(node, each_step)
            if found is None:
                inside = each_step or isinstance(node, ir.OverSequence)
                found = nodes.rebuilt(node, [rewrite(arg, inside) for arg in node.args])
            done[node, each_step] = found
        return done[node, each_step]

    return [replace(grounding, node=rewrite(grounding.node, grounding.every_step)) for grounding in groundings]


def along_the_sequence(layout: Layout, groundings: Sequence[Grounding], rule: int) -> tuple[list[Grounding], set[int]]:
    """The groundings with every row output read at some position, and the outputs that are carried along.

    The groundings that carry them come last, and belong to `rule`.
    """
    nodes = NodeStore()
    carried: set[int] = set()

    def placed(node: Node, each_step: bool) -> Node | None:
        if not isinstance(node, ir.Atom) or layout.outputs[node.output].sequence:
            return None
        if node.place is None and not each_step:
            return nodes.atom(node.output, node.values, FIRST)
        carried.add(node.output)
        return nodes.atom(node.output, node.values, node.place or HERE)

    found = _rewritten(groundings, nodes, placed)
    for output in sorted(carried):
        for value in range(layout.outputs[output].size):
            before, here = (nodes.atom(output, ValueSet.of([value]), place) for place in (BEFORE, HERE))
            found.append(Grounding(rule, nodes.implies(before, here), every_step=True))
    return found, carried


def of_empty_sequence(groundings: Sequence[Grounding]) -> list[Grounding]:
    """What the groundings ask of the row outputs where the sequence has no position. Those are read at `FIRST`."""
    nodes = NodeStore()

    def emptied(node: Node, each_step: bool) -> Node | None:
        if isinstance(node, ir.Always | ir.Average):
            return TRUE
        if isinstance(node, ir.Sometime | ir.Total):
            return FALSE
        if isinstance(node, ir.Matches):
            return TRUE if node.automaton.accepting[0] else FALSE
        if isinstance(node, ir.Atom):
            return nodes.atom(node.output, node.values, FIRST) if node.place is None else FALSE
        return None

    once = [grounding for grounding in groundings if not (grounding.every_step or grounding.link)]
    return _rewritten(once, nodes, emptied)


def with_second_copy(layout: Layout, groundings: Sequence[Grounding], rule: int) -> list[Grounding]:
    """Groundings for two settings of the hidden outputs, each with a flag that can be true only where they differ.

    Args:
        layout: The layout as written. The second copies follow its outputs, and the flags follow those.
        groundings: The hard groundings of the expanded rules that read a hidden output.
        rule: The rule of the groundings about the flags.
    """
    nodes = NodeStore()
    hidden = range(len(layout.visible.outputs), len(layout.outputs))

    def copied(node: Node, each_step: bool) -> Node | None:
        if isinstance(node, ir.Atom) and node.output in hidden:
            return nodes.atom(node.output + len(hidden), node.values, node.place)
        return None

    found = [*groundings, *_rewritten(groundings, nodes, copied)]
    place = HERE if layout.sequence else None
    for number in hidden:
        output = layout.outputs[number]
        flag = nodes.atom(number + 2 * len(hidden), LABEL_TRUE, place)
        for value in range(output.size):
            both = [nodes.atom(copy, ValueSet.of([value]), place) for copy in (number, number + len(hidden))]
            found.append(Grounding(rule, nodes.implies(flag, nodes.negate(nodes.conjoin(both))), layout.sequence))
        if layout.sequence and not output.sequence:  # only its first position counts
            later = nodes.atom(number, ValueSet.of(range(output.size)), BEFORE)
            found.append(Grounding(rule, nodes.implies(later, nodes.negate(flag)), every_step=True))
    return found
