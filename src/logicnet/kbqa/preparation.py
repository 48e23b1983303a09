"""From a graph and questions as the user wrote them to a task that a network can be trained on."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logicnet.errors import InputError
from logicnet.kbqa import infer_settings
from logicnet.kbqa.examples import Example
from logicnet.kbqa.names import Missing, Names, Wording, learn_wording
from logicnet.kbqa.network import Shape
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.training import Options

WATCHED = 1000  # the most validation questions that are scored during training
FEWEST_TO_SPLIT = 100
SHOWN = 5  # examples of each kind of question that is left out


@dataclass(frozen=True)
class Task:
    """`watched` is the part of `valid` that picks the best weights and the cutoff."""

    shape: Shape
    wording: Wording
    train: list[Example]
    valid: Sequence[Question]
    watched: list[Example]
    summary: dict[str, Any]


def prepare(names: Names, questions: Sequence[Question], valid: Sequence[Question] | None, options: Options) -> Task:
    """Find the topics, work out the hops, and set aside the questions whose answers cannot be reached."""
    graph, distance, random = names.graph, infer_settings.Distances(names.graph), np.random.default_rng(options.seed)

    def near(question: Question, entity: int) -> bool:
        return all(distance([entity], names.find(answer), 2) is not None for answer in question.answers[:5])

    wording, total = learn_wording(names, questions, near), len(questions)
    if valid is None:
        order = random.permutation(total)
        held = min(total // 10, WATCHED) if total >= FEWEST_TO_SPLIT else 0
        valid, questions = [questions[at] for at in order[:held]], [questions[at] for at in sorted(order[held:])]
    examples: list[Example] = []
    left_out: dict[str, list[tuple[Question, Missing | str]]] = defaultdict(list)
    for question in questions:
        item = Example.attempt(question, names, wording)
        if isinstance(item, Missing):
            left_out["unknown_topic"].append((question, item))
        elif len(item.answers):
            examples.append(item)
        else:
            left_out["unknown_answers"].append((question, names.missing(question.answers[0])))

    hops = options.hops or infer_settings.count_hops(graph, examples)
    returns, train = infer_settings.topic_answers(examples), []
    for example in examples:
        goals = example.answers if returns else np.setdiff1d(example.answers, example.topics, assume_unique=True)
        if distance(example.topics, goals, hops) is None:
            why = f"No answer is within {hops} hop{'s' * (hops > 1)} of the topic."
            left_out["out_of_reach"].append((example.question, why if len(goals) else "Its answer is its topic."))
        else:
            train.append(example)
    shown = [
        f"{question.place}: {why if isinstance(why, str) else why.explain()}"
        for some in left_out.values()
        for question, why in some[:SHOWN]
    ]
    if not train:
        raise InputError(
            f"None of the {len(questions):,} training questions can be answered from the graph. {shown[0]}"
        )

    shape = Shape(
        graph.moves, hops, options.width, returns or infer_settings.through_topic(graph, train, hops), returns
    )
    sample = [Example.attempt(valid[at], names, wording) for at in random.permutation(len(valid))[:WATCHED]]
    watched = [item for item in sample if isinstance(item, Example) and len(item.answers)]
    if valid and not watched:
        raise InputError(f"{valid[0].place}: no validation question has its topic and an answer in the graph.")
    summary = {
        "triples": len(graph),
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "trained_on": len(train),
        "unreachable": {
            "count": len(questions) - len(train),
            **{kind: len(left_out[kind]) for kind in ("unknown_topic", "unknown_answers", "out_of_reach")},
            "examples": shown,
        },
        "hops": hops,
        "topic_answers": shape.topic_answers,
        "through_topic": shape.through_topic,
        "teacher": options.teacher if hops > 1 else "none",
        "steps": options.steps_for(len(train)),
    }
    if options.progress:
        _announce(summary)
    return Task(shape, wording, train, valid, watched, summary)


def _announce(summary: dict[str, Any]) -> None:
    """Say what is left out before training starts, while it is still cheap to put right."""
    lost = summary["unreachable"]
    lines = ["{triples:,} triples, {trained_on:,} training questions; hops: {hops}".format(**summary)]
    if lost["count"]:
        lines.append(
            "Unreachable training questions, left out: {count:,} ({unknown_topic:,} with an unknown topic, "
            "{unknown_answers:,} with no answer in the graph, {out_of_reach:,} out of reach)".format(**lost)
        )
    print("\n  ".join(["\n".join(lines), *lost["examples"]]), file=sys.stderr)
