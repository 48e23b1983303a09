"""The chains of relations that a model walks to its answers, for its report."""

from collections.abc import Iterable, Sequence
from typing import Any

from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import BACKWARDS, KnowledgeGraph, is_forwards
from logicnet.kbqa.interpreter import QuestionOutcome

MOST_ROUTES = 30


def count_routes(
    graph: KnowledgeGraph, examples: Sequence[LinkedQuestion], outcomes: Iterable[QuestionOutcome]
) -> dict[str, Any]:
    """The commonest routes, each with its questions, how many came out `right`, and one `path` of the graph.

    A step of a path is (from, relation, whether it is walked forwards, to). No question's words are kept.
    """
    found: dict[tuple[str, ...], dict[str, Any]] = {}
    for example, outcome in zip(examples, outcomes, strict=True):
        path = []
        moves = []
        for source, move, target in outcome.edges:
            _, relation, _ = graph.fact(source, move, target)
            path.append((graph.entities[source], relation, is_forwards(move), graph.entities[target]))
            moves.append(relation if is_forwards(move) else relation + BACKWARDS)
        route = found.setdefault(tuple(moves), {"moves": moves, "path": path, "questions": 0, "right": 0})
        route["questions"] += 1
        if outcome.count and outcome.entities[0] in example.answers:
            route["right"] += 1
    ranked = sorted(found.values(), key=lambda route: -route["questions"])
    return {"questions": len(examples), "routes": ranked[:MOST_ROUTES], "other_routes": len(ranked[MOST_ROUTES:])}
