"""What `ask` returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Answer:
    """What a model made of one question.

    Attributes:
        question: Its text.
        topics: The entities that it was taken to name.
        answers: The answer set, best first.
        scores: Their probabilities, which share a total of 1.
        path: Triples of the graph that lead from the topics to the first answer.
        confidence: The calibrated chance that the first answer is right. It is 0 where there is none.
        reason: Why there is no answer. It starts with "missing fact", "out of scope", "not understood" or
            "unknown entity".
        labels: For the entities and relations above that have a label in an RDF graph, that label.
        error: Why the question's entity was not found. The lists above are then empty.
        nearest: In that case, the likeliest names.

    >>> Answer("where is Vell?", ["Vell"], ["Norland"], [1.0]).to_dict()["answers"]
    ['Norland']
    """

    question: str
    topics: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    path: list[tuple[str, str, str]] = field(default_factory=list)
    error: str | None = None
    nearest: list[str] = field(default_factory=list)
    confidence: float = 0.0
    reason: str | None = None
    labels: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """What `logicnet kbqa ask` writes."""
        fields = dict(vars(self))
        if not self.error:
            del fields["error"], fields["nearest"]
        if not self.labels:
            del fields["labels"]
        return fields
