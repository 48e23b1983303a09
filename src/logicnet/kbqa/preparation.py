"""From a graph and questions as the user wrote them to a task that a network can be trained on."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from logicnet.errors import InputError
from logicnet.kbqa import infer_settings
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.settings import AnswererOptions, StateMachineShape
from logicnet.kbqa.wording import Wording, learn_wording

MOST_WATCHED = 1000  # validation questions that are scored during training
FEWEST_TO_SPLIT = 100
SHOWN = 5  # examples of each kind of question that is left out
CAUSES = ("unknown_topic", "unknown_answers", "out_of_reach")


@dataclass(frozen=True)
class PreparedTask:
    """`watched` is the part of `valid` that picks the best weights and the cutoff."""

    shape: StateMachineShape
    wording: Wording
    train: list[LinkedQuestion]
    valid: Sequence[Question]
    watched: list[LinkedQuestion]
    summary: dict[str, Any]


class _LeftOut:
    """The training questions that cannot be answered from the graph, by cause."""

    def __init__(self) -> None:
        self._by_cause: dict[str, list[tuple[Question, LinkFailure | str]]] = defaultdict(list)

    def add(self, cause: str, question: Question, reason: LinkFailure | str) -> None:
        self._by_cause[cause].append((question, reason))

    def summary(self) -> dict[str, Any]:
        examples = []
        for questions in self._by_cause.values():
            for question, reason in questions[:SHOWN]:
                explanation = reason.explain() if isinstance(reason, LinkFailure) else reason
                examples.append(f"{question.place}: {explanation}")
        counts = {cause: len(self._by_cause[cause]) for cause in CAUSES}
        return {"count": sum(counts.values()), **counts, "examples": examples}


def prepare(
    names: EntityIndex, questions: Sequence[Question], valid: Sequence[Question] | None, options: AnswererOptions
) -> PreparedTask:
    """Find the topics, work out the hops, and set aside the questions whose answers cannot be reached."""
    graph = names.graph
    distance = infer_settings.Distances(graph)
    rng = np.random.default_rng(options.seed)

    def near(question: Question, entity: int) -> bool:
        return all(distance([entity], names.find(answer), 2) is not None for answer in question.answers[:5])

    wording = learn_wording(names, questions, near)
    if valid is None:
        questions, valid = _hold_out(questions, rng)
    left_out = _LeftOut()
    examples = _linked(names, wording, questions, left_out)
    hops = options.hops or infer_settings.count_hops(graph, examples)
    topic_answers = infer_settings.topic_answers(examples)
    train = _within_reach(examples, distance, hops, topic_answers, left_out)
    unreachable = left_out.summary()
    if not train:
        raise InputError(
            f"None of the {len(questions):,} training questions can be answered from the graph. "
            f"{unreachable['examples'][0]}"
        )
    through_topic = topic_answers or infer_settings.through_topic(graph, train, hops)

    sample = [valid[index] for index in rng.permutation(len(valid))[:MOST_WATCHED]]
    watched = _linked(names, wording, sample, _LeftOut())
    if valid and not watched:
        raise InputError(f"{valid[0].place}: no validation question has its topic and an answer in the graph.")
    summary = {
        "triples": len(graph),
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "trained_on": len(train),
        "unreachable": unreachable,
        "hops": hops,
        "topic_answers": topic_answers,
        "through_topic": through_topic,
        "teacher": options.teacher if hops > 1 else "none",
        "steps": options.steps_for(len(train)),
    }
    if options.progress:
        _announce(summary)
    shape = StateMachineShape(graph.moves, hops, options.width, through_topic, topic_answers)
    return PreparedTask(shape, wording, train, valid, watched, summary)


def _hold_out(questions: Sequence[Question], rng: np.random.Generator) -> tuple[list[Question], list[Question]]:
    """The questions to train on, in their order, and a tenth for validation."""
    order = rng.permutation(len(questions))
    held = 0
    if len(questions) >= FEWEST_TO_SPLIT:
        held = min(len(questions) // 10, MOST_WATCHED)
    return [questions[index] for index in sorted(order[held:])], [questions[index] for index in order[:held]]


def _linked(
    names: EntityIndex, wording: Wording, questions: Sequence[Question], left_out: _LeftOut
) -> list[LinkedQuestion]:
    """The questions that have their topics and an answer in the graph."""
    examples = []
    for question in questions:
        example = LinkedQuestion.attempt(question, names, wording)
        if isinstance(example, LinkFailure):
            left_out.add("unknown_topic", question, example)
        elif not len(example.answers):
            left_out.add("unknown_answers", question, names.failure(question.answers[0]))
        else:
            examples.append(example)
    return examples


def _within_reach(
    examples: Sequence[LinkedQuestion],
    distance: infer_settings.Distances,
    hops: int,
    topic_answers: bool,
    left_out: _LeftOut,
) -> list[LinkedQuestion]:
    reach = "1 hop" if hops == 1 else f"{hops} hops"
    reachable = []
    for example in examples:
        goals = example.answers
        if not topic_answers:
            goals = np.setdiff1d(goals, example.topics, assume_unique=True)
        if not len(goals):
            left_out.add("out_of_reach", example.question, "Its answer is its topic.")
        elif distance(example.topics, goals, hops) is None:
            left_out.add("out_of_reach", example.question, f"No answer is within {reach} of the topic.")
        else:
            reachable.append(example)
    return reachable


def _announce(summary: dict[str, Any]) -> None:
    """Say what is left out before training starts, while it is still cheap to put right."""
    unreachable = summary["unreachable"]
    lines = ["{triples:,} triples, {trained_on:,} training questions; hops: {hops}".format(**summary)]
    if unreachable["count"]:
        lines.append(
            "Unreachable training questions, left out: {count:,} ({unknown_topic:,} with an unknown topic, "
            "{unknown_answers:,} with no answer in the graph, {out_of_reach:,} out of reach)".format(**unreachable)
        )
    lines += [f"  {example}" for example in unreachable["examples"]]
    print("\n".join(lines), file=sys.stderr)
