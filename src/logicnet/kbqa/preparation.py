"""From a graph and questions as the user wrote them to a task that a network can be trained on."""

import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logicnet.errors import InputError
from logicnet.kbqa import cold_start, infer_settings
from logicnet.kbqa.english import TOPIC
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.readers.templates import Template
from logicnet.kbqa.routes import RouteNames, Walker
from logicnet.kbqa.settings import AnswererOptions, Route, StateMachineShape
from logicnet.kbqa.tokens import name_key, tokenise
from logicnet.kbqa.wording import Wording, learn_wording

MOST_WATCHED = 1000  # validation questions that are scored during training
FEWEST_TO_SPLIT = 100
SHOWN = 5  # examples of each kind of question that is left out
CAUSES = ("unknown_topic", "unknown_answers", "out_of_reach")


@dataclass(frozen=True)
class PreparedTask:
    """The questions of one fit, linked to the graph.

    Attributes:
        train: The questions with answers, and those that were generated.
        watched: The part of `valid` that picks the best weights and the cutoff.
        unanswerable: The training questions that should get no answer.
        templates: The routes of each wording that questions were generated from.
    """

    shape: StateMachineShape
    wording: Wording
    train: list[LinkedQuestion]
    valid: Sequence[Question]
    watched: list[LinkedQuestion]
    unanswerable: list[LinkedQuestion]
    templates: dict[str, list[Route]]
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
    names: EntityIndex,
    questions: Sequence[Question],
    valid: Sequence[Question] | None,
    options: AnswererOptions,
    templates: Sequence[Template] = (),
) -> PreparedTask:
    """Find the topics, work out the hops, set aside the questions that cannot be reached, and fill in the templates."""
    graph = names.graph
    distance = infer_settings.Distances(graph)
    rng = np.random.default_rng(options.seed)

    def near(question: Question, entity: int) -> bool:
        return all(distance([entity], names.find(answer), 2) is not None for answer in question.answers[:5])

    answered = [question for question in questions if question.answers]
    if questions and not answered and not templates:
        raise InputError(
            f"{questions[0].place}: has no answer, and nor has any other training question.",
            hint='Put the answers after a tab, or in a column named "answers", with "|" between them.',
        )
    wordings = _wordings_to_fill(names, templates, options, is_cold_start=not answered)
    wording = _with_templates(learn_wording(names, answered, near), wordings)
    if valid is None:
        questions, valid = _hold_out(questions, rng)
    left_out = _LeftOut()
    examples = _linked(names, wording, questions, left_out)
    hops = options.hops or infer_settings.count_hops(graph, examples)
    hops = max([hops, *(route.hops for _, route in cold_start.each_route(wordings))])
    topic_answers = infer_settings.topic_answers(examples)
    train = _within_reach(examples, distance, hops, topic_answers, left_out)
    unreachable = left_out.summary()
    if answered and not train:
        raise InputError(
            f"None of the {len(answered):,} training questions can be answered from the graph. "
            f"{unreachable['examples'][0]}"
        )
    through_topic = topic_answers or infer_settings.through_topic(graph, train, hops)
    generated = _generate(Walker(graph, through_topic, topic_answers), wordings, templates, options.seed)
    train += generated

    sample = [valid[index] for index in rng.permutation(len(valid))[:MOST_WATCHED]]
    watched = _linked(names, wording, sample, _LeftOut())
    if any(question.answers for question in sample) and not watched:
        raise InputError(f"{valid[0].place}: no validation question has its topic and an answer in the graph.")
    attempts = [LinkedQuestion.attempt(question, names, wording) for question in questions if not question.answers]
    unanswerable = [example for example in attempts if isinstance(example, LinkedQuestion)]
    steps = options.steps_for(len(train))
    if not answered and options.steps is None:
        steps = cold_start.STEPS
    summary = {
        "triples": len(graph),
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "trained_on": len(train),
        "generated": len(generated),
        "unanswerable": len(unanswerable),
        "unreachable": unreachable,
        "hops": hops,
        "topic_answers": topic_answers,
        "through_topic": through_topic,
        "teacher": options.teacher if hops > 1 else "none",
        "steps": steps,
    }
    if options.progress:
        _announce(summary)
    shape = StateMachineShape(graph.moves, hops, options.width, through_topic, topic_answers)
    routes = {" ".join(phrase): some for phrase, some in wordings.items()}
    return PreparedTask(shape, wording, train, valid, watched, unanswerable, routes, summary)


def _wordings_to_fill(
    names: EntityIndex, templates: Sequence[Template], options: AnswererOptions, is_cold_start: bool
) -> cold_start.Wordings:
    wordings = cold_start.template_wordings(names.graph, templates)
    if not is_cold_start:
        return wordings
    hops = options.hops or cold_start.DEFAULT_HOPS
    return cold_start.completed(names.graph, wordings, hops, random.Random(options.seed))


def _with_templates(wording: Wording, wordings: cold_start.Wordings) -> Wording:
    """A wording that also knows the words of some templates."""
    words = {word for phrase in wordings for word in phrase} - {TOPIC}
    keys = {name_key(token.text) for word in words for token in tokenise(word)}
    most = max([wording.most, *(phrase.count(TOPIC) for phrase in wordings)])
    return replace(wording, words=wording.words | keys, most=most)


def _generate(
    walker: Walker, wordings: cold_start.Wordings, templates: Sequence[Template], seed: int
) -> list[LinkedQuestion]:
    """Questions for the wordings. A template whose route no entity can take is a mistake, such as a lost ^-1."""
    if not wordings:
        return []
    names = RouteNames(walker.graph)
    for template in templates:
        route = names.parse(template.route, template.place)
        if not walker.leads_anywhere(route):
            raise InputError(
                f"{template.place}: {names.spell(route)} leads nowhere in this graph.",
                hint="Write ^-1 after a relation that is walked from its object to its subject.",
            )
    generated = cold_start.generate_questions(walker, wordings, random.Random(seed))
    if not generated:
        raise InputError("No question could be made from this graph: no route leads from an entity to another.")
    return generated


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
        if not question.answers:
            continue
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
    if summary["generated"]:
        lines.append("Of those, made from templates and the names of relations: {generated:,}".format(**summary))
    if summary["unanswerable"]:
        lines.append("Questions that should get no answer: {unanswerable:,}".format(**summary))
    if unreachable["count"]:
        lines.append(
            "Unreachable training questions, left out: {count:,} ({unknown_topic:,} with an unknown topic, "
            "{unknown_answers:,} with no answer in the graph, {out_of_reach:,} out of reach)".format(**unreachable)
        )
    lines += [f"  {example}" for example in unreachable["examples"]]
    print("\n".join(lines), file=sys.stderr)
