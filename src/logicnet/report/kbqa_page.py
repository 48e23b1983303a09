"""The page of a question answerer."""

from typing import Any

import numpy as np

from logicnet.io.model_folder import SavedModel
from logicnet.kbqa.graph import KnowledgeGraph
from logicnet.kbqa.settings import NAMES_FILE, KbqaSettings
from logicnet.report.charts import by_epoch, line_chart
from logicnet.report.wording import Item, Verdict, counted, percent

CAUSES = {
    "unknown_topic": "name no entity of the graph",
    "unknown_answers": "have no answer in the graph",
    "out_of_reach": "have no answer within reach",
}
MOST_RELATIONS = 30
FEWEST_ON_ROUTE = 5  # questions, below which a route is not judged
GOOD_HITS = 0.8


def content(saved: SavedModel) -> dict[str, Any]:
    """The values that the template shows."""
    settings = saved.settings(KbqaSettings)
    summary = settings.summary
    found = settings.findings
    graph = KnowledgeGraph.restore(saved.arrays, (saved.folder / NAMES_FILE).read_bytes())
    counts = np.bincount(saved.arrays["facts"][:, 1], minlength=len(graph.relations))
    order = np.argsort(-counts, kind="stable")[:MOST_RELATIONS]
    curves = found.get("curves", {})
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
    verdicts = []
    unreachable = summary["unreachable"]
    if unreachable["count"]:
        causes = "; ".join(f"{unreachable[key]:,} {text}" for key, text in CAUSES.items() if unreachable[key])
        title = f"Training left out {counted(unreachable['count'], 'question')}"
        verdicts.append(Verdict("unreachable", "warning", title, f"Of those, {causes}."))
    weak = []
    for route in routes:
        if route["questions"] >= FEWEST_ON_ROUTE and route["right"] < GOOD_HITS * route["questions"]:
            name = " → ".join(route["moves"]) or "no path"
            weak.append(Item(name, f"Right for {route['right']:,} of {route['questions']:,} questions."))
    if weak:
        verdicts.append(Verdict("weak_routes", "warning", "Some routes often lead to a wrong answer", "", weak))
    verdicts.append(_accuracy(summary["valid"]))
    return verdicts


def _accuracy(valid: dict[str, Any] | None) -> Verdict:
    if not valid:
        return Verdict("unscored", "note", "No validation score was saved", "Run logicnet kbqa eval.")
    questions = counted(valid["questions"], "validation question")
    title = f"The first answer is right for {percent(valid['hits_at_1'])} of {questions}"
    text = f"F1 over all answers is {percent(valid['f1'])}."
    if valid["unknown_entities"]:
        text += f" Counted as wrong, since their entity is not in the graph: {valid['unknown_entities']:,}."
    if valid["hits_at_1"] >= GOOD_HITS:
        return Verdict("accuracy", "good", title, text)
    return Verdict("accuracy", "note", title, text)
