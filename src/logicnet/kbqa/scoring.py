"""Hits@1, F1, and how often the reasons are right."""

from collections.abc import Iterable, Sequence

import numpy as np

from logicnet.errors import InputError, did_you_mean
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import BACKWARDS, KnowledgeGraph, move_of
from logicnet.kbqa.names import short_name
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.reasoning import Reasoning

# An answer is given if it has this share of the best one's probability. Of cutoffs that tie, the earlier is taken.
CUTOFFS = (0.1, 0.2, 0.05, 0.3, 0.02, 0.5, 0.01, 0.7, 0.003, 0.9)

# One question's contributions to the mean of each figure.
Contributions = dict[str, list[float]]


def count_answers(scores: np.ndarray, cutoff: float) -> int:
    """How many of the ranked answers pass the cutoff."""
    if not len(scores):
        return 0
    return int((scores >= cutoff * scores[0]).sum())


def _f1(example: LinkedQuestion, right: np.ndarray) -> float:
    """From whether each answer given is right."""
    return 2 * int(right.sum()) / (len(right) + len(example.answers) + example.absent)


def best_cutoff(examples: Sequence[LinkedQuestion], reasonings: Iterable[Reasoning]) -> float:
    """The cutoff with the best mean F1."""
    totals = np.zeros(len(CUTOFFS))
    for example, reasoning in zip(examples, reasonings, strict=True):
        entities, scores = reasoning.ranked()
        right = np.isin(entities, example.answers)
        totals += [_f1(example, right[: count_answers(scores, cutoff)]) for cutoff in CUTOFFS]
    return CUTOFFS[int(totals.argmax())]


def gold_moves(graph: KnowledgeGraph, questions: Iterable[Question]) -> list[list[int]]:
    """The moves of each question's gold path, in which `name^-1` is a relation walked backwards."""
    relations = {short_name(name): index for index, name in enumerate(graph.relations)}
    relations |= {name: index for index, name in enumerate(graph.relations)}

    def move(step: str, place: str) -> int:
        name = step.removesuffix(BACKWARDS)
        if name not in relations:
            raise InputError(
                f'{place}: the gold path has "{name}", which is not a relation of the graph.',
                hint=did_you_mean(name, relations).strip() or 'If it is another answer, put "|" before it, not a tab.',
            )
        return move_of(relations[name], backwards=name != step)

    return [[move(step, question.place) for step in question.path] for question in questions]


def measure_answers(example: LinkedQuestion, reasoning: Reasoning, cutoff: float) -> Contributions:
    """Whether the first answer is right, and the F1 of those that pass the cutoff."""
    entities, scores = reasoning.ranked()
    right = np.isin(entities[: count_answers(scores, cutoff)], example.answers)
    return {"hits_at_1": [float(right[:1].any())], "f1": [_f1(example, right)]}


def measure_reasons(
    graph: KnowledgeGraph, example: LinkedQuestion, reasoning: Reasoning, gold: list[int]
) -> Contributions:
    """Whether the path shown takes the gold relations, and how each middle hop agrees with where those lead."""
    path = reasoning.path()
    # A question that is shorter than the network rests on some hops; only the others are its middle hops.
    numbers = [edge.number for edge in path]
    if len(gold) == len(reasoning.hops) - 1:
        numbers = list(range(1, len(gold) + 1))
    hits = []
    probabilities = []
    expected = example.topics
    for position, move in enumerate(gold[:-1]):
        moves, targets = graph.neighbours(expected)
        expected = np.unique(targets[moves == move])
        if position >= len(numbers):
            hits.append(0.0)
            probabilities.append(0.0)
            continue
        entities, scores = reasoning.ranked(numbers[position])
        right = np.isin(entities, expected)
        hits.append(float(right[:1].any()))
        probabilities.append(float(scores[right].sum()))
    took_gold = [edge.move for edge in path] == gold
    return {"paths": [float(took_gold)], "middle_hops": hits, "middle_probability": probabilities}


def measure_refusal(gold: list[int]) -> Contributions:
    """The contributions of a question that got no answer."""
    contributions = {"hits_at_1": [0.0], "f1": [0.0]}
    if gold:
        middle_hops = [0.0 for _ in gold[:-1]]
        contributions |= {"paths": [0.0], "middle_hops": middle_hops, "middle_probability": middle_hops}
    return contributions
