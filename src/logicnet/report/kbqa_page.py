"""The page of a question answerer."""

from typing import Any

import numpy as np

from logicnet.io.model_folder import SavedModel
from logicnet.kbqa.graph import Graph
from logicnet.kbqa.model import NAMES_FILE
from logicnet.report.charts import by_epoch, line_chart
from logicnet.report.wording import Item, Verdict, counted, percent

CAUSES = {
    "unknown_topic": "name no entity of the graph",
    "unknown_answers": "have no answer in the graph",
    "out_of_reach": "have no answer within reach",
}
MOST_RELATIONS = 30
FEWEST, WEAK = 5, 0.8  # questions on a route, and its Hits@1


def content(saved: SavedModel) -> dict[str, Any]:
    summary, found = saved.config["summary"], saved.config.get("findings", {})
    graph = Graph.restore(saved.arrays, (saved.folder / NAMES_FILE).read_bytes())
    counts = np.bincount(saved.arrays["facts"][:, 1], minlength=len(graph.relations))
    order, curves = np.argsort(-counts, kind="stable")[:MOST_RELATIONS], found.get("curves", {})
    return {
        "facts": [
            counted(len(graph), "fact"),
            counted(len(graph.entities), "entity", "entities"),
            counted(summary["trained_on"], "training question"),
            counted(summary["hops"], "hop"),
            f"teacher: {summary['teacher']}",
        ],
        "verdicts": _verdicts(summary, found.get("routes", [])),
        "found": found,
        "charts": [
            line_chart("Probability of the right answers", "check", "on validation", by_epoch(curves, "scores")),
            line_chart("Training loss, each network's own", "check", "loss", by_epoch(curves, "losses")),
        ],
        "relations": [(graph.relations[at], int(counts[at])) for at in order],
        "more_relations": len(counts) - len(order),
        "result": {"valid": summary["valid"], "routes": found.get("routes", [])},
    }


def _verdicts(summary: dict[str, Any], routes: list[dict[str, Any]]) -> list[Verdict]:
    verdicts, lost, valid = [], summary["unreachable"], summary["valid"]
    if lost["count"]:
        causes = "; ".join(f"{lost[key]:,} {text}" for key, text in CAUSES.items() if lost[key])
        title = f"Training left out {counted(lost['count'], 'question')}"
        verdicts.append(Verdict("unreachable", "warning", title, f"Of those, {causes}."))
    weak = [
        Item(
            " → ".join(route["moves"]) or "no path",
            f"Right for {route['right']:,} of {route['questions']:,} questions.",
        )
        for route in routes
        if route["questions"] >= FEWEST and route["right"] < WEAK * route["questions"]
    ]
    verdicts += [Verdict("weak_routes", "warning", "Some routes often lead to a wrong answer", "", weak)] * bool(weak)
    if not valid:
        return [*verdicts, Verdict("unscored", "note", "No validation score was saved", "Run logicnet kbqa eval.")]
    title = f"The first answer is right for {percent(valid['hits_at_1'])} of "
    text = f"F1 over all answers is {percent(valid['f1'])}."
    if valid["unknown_entities"]:
        text += f" Counted as wrong, since their entity is not in the graph: {valid['unknown_entities']:,}."
    level: Any = "good" if valid["hits_at_1"] >= WEAK else "note"
    return [*verdicts, Verdict("accuracy", level, title + counted(valid["questions"], "validation question"), text)]
