"""Hits@1, F1, calibration, and how often the reasons are right."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import KnowledgeGraph
from logicnet.kbqa.interpreter import QuestionOutcome
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.reasoning import Reasoning, count_answers
from logicnet.kbqa.routes import RouteNames

# An answer is given if it has this share of the best one's probability. Of cutoffs that tie, the earlier is taken.
CUTOFFS = (0.1, 0.2, 0.05, 0.3, 0.02, 0.5, 0.01, 0.7, 0.003, 0.9)
CALIBRATION_BINS = 10

# One question's contributions to the mean of each figure.
Contributions = dict[str, list[float]]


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
    names = RouteNames(graph)
    hint = 'If it is another answer, put "|" before it, not a tab.'
    return [[names.move(step, question.place, hint) for step in question.path] for question in questions]


def calibration_error(confidences: Sequence[float], hits: Sequence[float]) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over bins of equal width.

    >>> round(calibration_error([0.95, 0.95, 0.5, 0.5], [1, 1, 0, 1]), 3)
    0.025
    """
    bins = np.minimum(np.multiply(confidences, CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, np.subtract(confidences, hits))).sum() / len(bins))


def measure_middle_hops(
    graph: KnowledgeGraph, example: LinkedQuestion, reasoning: Reasoning, gold: list[int]
) -> Contributions:
    """How each middle hop of the network agrees with where the gold relations lead."""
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
    return {"middle_hops": hits, "middle_probability": probabilities}


class ScoreTally:
    """Gathers the figures of `QuestionAnswerer.evaluate`, question by question."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self.graph = graph
        self._values: Contributions = defaultdict(list)
        self._confidences: list[float] = []
        self._hits: list[float] = []

    def _count(self, contributions: Contributions) -> None:
        for name, some in contributions.items():
            self._values[name] += some

    def add_refusal(self, question: Question, gold: list[int]) -> None:
        """Count a question that got no answer."""
        if not question.answers:
            self._count({"declined": [1.0]})
            return
        self._count({"hits_at_1": [0.0], "f1": [0.0], "no_answer": [1.0]})
        if gold:
            middle_hops = [0.0 for _ in gold[:-1]]
            self._count({"paths": [0.0], "middle_hops": middle_hops, "middle_probability": middle_hops})

    def add(self, example: LinkedQuestion, reasoning: Reasoning, outcome: QuestionOutcome, gold: list[int]) -> None:
        """Count a question whose topics were found."""
        if not outcome.count:
            self.add_refusal(example.question, gold)
            return
        right = np.isin(outcome.entities[: outcome.count], example.answers)
        self._confidences.append(outcome.confidence)
        self._hits.append(float(right[0]))
        if not example.question.answers:
            self._count({"declined": [0.0]})
            return
        self._count({"hits_at_1": [float(right[0])], "f1": [_f1(example, right)], "no_answer": [0.0]})
        if gold:
            self._count({"paths": [float([move for _, move, _ in outcome.edges] == gold)]})
            self._count(measure_middle_hops(self.graph, example, reasoning, gold))

    def figures(self) -> dict[str, float]:
        """Every figure that some question counted towards."""
        figures = {name: float(np.mean(some)) for name, some in self._values.items() if some}
        if self._hits:
            figures["calibration_error"] = calibration_error(self._confidences, self._hits)
        if "declined" in figures:
            figures["unanswerable"] = len(self._values["declined"])
        return figures
