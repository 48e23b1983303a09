"""The chains of relations that a network walks to its answers, for its report."""

from collections.abc import Iterable, Sequence
from typing import Any

from logicnet.kbqa.examples import Example
from logicnet.kbqa.graph import BACKWARDS, Graph
from logicnet.kbqa.reasoning import Reasoning

MOST_ROUTES = 30


def routes(graph: Graph, examples: Sequence[Example], reasonings: Iterable[Reasoning]) -> dict[str, Any]:
    """The commonest routes, each with its questions, how many came out `right`, and one `path` of the graph.

    A step of a path is (from, relation, whether it is walked forwards, to). No question's words are kept.
    """
    found: dict[tuple[str, ...], dict[str, Any]] = {}
    for example, reasoning in zip(examples, reasonings, strict=True):
        path = [
            (graph.entities[source], graph.fact(source, move, target)[1], bool(move % 2), graph.entities[target])
            for _, source, move, target in reasoning.path()
        ]
        moves = tuple(relation + BACKWARDS * (not forwards) for _, relation, forwards, _ in path)
        route = found.setdefault(moves, {"moves": moves, "path": path, "questions": 0, "right": 0})
        route["questions"] += 1
        route["right"] += sum(int(best in example.answers) for best in reasoning.ranked()[0][:1])
    ranked = sorted(found.values(), key=lambda route: -route["questions"])
    return {"questions": len(examples), "routes": ranked[:MOST_ROUTES], "other_routes": len(ranked[MOST_ROUTES:])}
