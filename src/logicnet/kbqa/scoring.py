"""Hits@1, F1, and how often the reasons are right."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from logicnet.errors import InputError, did_you_mean
from logicnet.kbqa.examples import Example
from logicnet.kbqa.graph import BACKWARDS, Graph
from logicnet.kbqa.names import short_name
from logicnet.kbqa.reasoning import Reasoning

# An answer is given if it has this share of the best one's probability. Of cutoffs that tie, the earlier is taken.
CUTOFFS = (0.1, 0.2, 0.05, 0.3, 0.02, 0.5, 0.01, 0.7, 0.003, 0.9)


def chosen(scores: np.ndarray, cutoff: float) -> int:
    """How many of the ranked answers pass the cutoff."""
    return int((scores >= cutoff * scores[:1]).sum()) if len(scores) else 0


def _f1(example: Example, right: np.ndarray) -> float:
    """From whether each answer given is right."""
    return 2 * int(right.sum()) / (len(right) + len(example.answers) + example.absent)


def best_cutoff(examples: Sequence[Example], reasonings: Iterable[Reasoning]) -> float:
    """The cutoff with the best mean F1."""
    totals = np.zeros(len(CUTOFFS))
    for example, reasoning in zip(examples, reasonings, strict=True):
        entities, scores = reasoning.ranked()
        right = np.isin(entities, example.answers)
        totals += [_f1(example, right[: chosen(scores, cutoff)]) for cutoff in CUTOFFS]
    return CUTOFFS[int(totals.argmax())]


def gold_moves(graph: Graph, paths: Iterable[tuple[Sequence[str], str]]) -> list[list[int]]:
    """The moves of each `(relations, place)`, where `name^-1` is a relation walked backwards."""
    known = {short_name(name): at for at, name in enumerate(graph.relations)}
    known |= {name: at for at, name in enumerate(graph.relations)}

    def move(step: str, place: str) -> int:
        name = step.removesuffix(BACKWARDS)
        if name not in known:
            raise InputError(
                f'{place}: the gold path has "{name}", which is not a relation of the graph.'
                + (did_you_mean(name, known) or ' If it is another answer, put "|" before it, not a tab.')
            )
        return 2 * known[name] + 1 + (name != step)

    return [[move(step, place) for step in path] for path, place in paths]


def measure(example: Example, reasoning: Reasoning, cutoff: float) -> dict[str, list[float]]:
    """One question's contributions to each figure."""
    entities, scores = reasoning.ranked()
    right = np.isin(entities[: chosen(scores, cutoff)], example.answers)
    return {"hits_at_1": [float(right[:1].any())], "f1": [_f1(example, right)]}


def measure_reasons(graph: Graph, example: Example, reasoning: Reasoning, gold: list[int]) -> dict[str, list[float]]:
    """Whether the path shown takes the gold relations, and how each middle hop agrees with where those lead."""
    path = reasoning.path()
    figures = defaultdict(list, paths=[float([edge.move for edge in path] == gold)])
    # A question that is shorter than the network rests on some hops; only the others are its middle hops.
    numbers = list(range(1, len(gold) + 1)) if len(gold) == len(reasoning.hops) - 1 else [e.number for e in path]
    expected = example.topics
    for position, move in enumerate(gold[:-1]):
        moves, targets = graph.neighbours(expected)
        expected = np.unique(targets[moves == move])
        entities, scores = (
            reasoning.ranked(numbers[position]) if position < len(numbers) else (targets[:0], np.zeros(0))
        )
        right = np.isin(entities, expected)
        figures["middle_hops"].append(float(right[:1].any()))
        figures["middle_probability"].append(float(scores[right].sum()))
    return figures


def unanswered(gold: list[int]) -> dict[str, list[float]]:
    """The contributions of a question that got no answer."""
    middles = [0.0] * (len(gold) - 1)
    return {
        "hits_at_1": [0.0],
        "f1": [0.0],
        "paths": [0.0] * bool(gold),
        "middle_hops": middles,
        "middle_probability": middles,
    }
