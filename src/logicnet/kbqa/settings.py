"""The options of a question answerer, and what its saved folder holds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from logicnet.errors import InputError
from logicnet.kbqa.graph import relation_of
from logicnet.models.word_encoders import PretrainedSettings, WordEncoderSettings

KIND = "kbqa"
NAMES_FILE = "names.json"
TEACHERS = ("hybrid", "parallel", "none")
MOST_HOPS = 8

_Size = Annotated[int, Meta(ge=1, le=2**31)]
_Position = Annotated[int, Meta(ge=0, le=2**31)]
_Chance = Annotated[float, Meta(ge=0, le=1)]
_Shift = Annotated[float, Meta(ge=-100, le=100)]
Chain = tuple[int, ...]  # of moves


@dataclass(frozen=True)
class AnswererOptions:
    """How to train.

    Args:
        teacher: What teaches the middle hops: "hybrid", "parallel" or "none".
        hops: The most hops that a question takes. By default it is worked out from the questions.
        steps: Batches for the teacher, and again for the student. By default `steps_for`, or 200 in a cold start.
        width: Of the hidden states.
        batch_size: Questions in a step.
        learning_rate: AdamW's, at its peak.
        backward_weight: Scales the teacher's loss on the way back.
        consistency_weight: Scales the gap between the teacher's two directions.
        imitation_weight: Scales the student's loss on its middle hops: the gap to the teacher, if there is one.
        seed: Of the validation split and of training.
        progress: Whether to report on standard error.

    >>> AnswererOptions(teacher="none").steps_for(1000)
    640
    """

    teacher: str = "hybrid"
    hops: int | None = None
    steps: int | None = None
    width: int = 64
    batch_size: int = 32
    learning_rate: float = 5e-3
    backward_weight: float = 0.1
    consistency_weight: float = 0.01
    imitation_weight: float = 0.05
    seed: int = 0
    progress: bool = False

    def __post_init__(self) -> None:
        if self.teacher not in TEACHERS:
            raise InputError(f'The teacher should be "hybrid", "parallel" or "none"; got {self.teacher!r}.')
        if self.hops is not None:
            _require_count("hops", self.hops, MOST_HOPS)
        if self.steps is not None:
            _require_count("steps", self.steps, 10**9)
        _require_count("width", self.width, 2048)
        _require_count("batch_size", self.batch_size, 4096)
        for name in ("learning_rate", "backward_weight", "consistency_weight", "imitation_weight"):
            value = getattr(self, name)
            if not 0 <= value < math.inf:
                raise InputError(f"{name} should be a finite number, not below zero; got {value!r}.")

    def steps_for(self, questions: int) -> int:
        """`steps`, or else 20 passes over the questions, kept between 600 and 1,500 steps, but 3 passes at least."""
        if self.steps is not None:
            return self.steps
        one_pass = math.ceil(questions / self.batch_size)
        usual = min(max(20 * one_pass, 600), 1500)
        return max(usual, 3 * one_pass)


def _require_count(name: str, value: object, most: int) -> None:
    if not isinstance(value, int) or not 1 <= value <= most:
        raise InputError(f"{name} should be a whole number from 1 to {most:,}; got {value!r}.")


@dataclass(frozen=True)
class StateMachineShape:
    """What a network is built from.

    Attributes:
        moves: As in `KnowledgeGraph`.
        through_topic: Whether a walk may pass a topic entity again on its way.
        topic_answers: Whether it may end on one.
    """

    moves: _Size
    hops: _Size
    width: _Size
    through_topic: bool
    topic_answers: bool


class WordingSettings(msgspec.Struct, frozen=True):
    """The saved fields of `Wording`."""

    words: list[str]
    most: Annotated[int, Meta(ge=0, le=2**31)]


class Route(NamedTuple):
    """A chain of moves from each topic of a question. Where several `branches` meet, the `tail` goes on."""

    branches: tuple[Chain, ...]
    tail: Chain = ()

    @classmethod
    def along(cls, moves: Iterable[int]) -> "Route":
        """The route from one topic."""
        return cls((tuple(moves),))

    @property
    def moves(self) -> Chain:
        return sum(self.branches, ()) + self.tail

    @property
    def hops(self) -> int:
        return max(map(len, self.branches)) + len(self.tail)

    @property
    def turns_back(self) -> bool:
        """Whether it walks a relation and then the same one the other way, as to a person's colleagues."""
        steps = (step for chain in (*self.branches, self.tail) for step in pairwise(chain))
        return any(first != second and relation_of(first) == relation_of(second) for first, second in steps)

    @property
    def relations(self) -> frozenset[int]:
        return frozenset(map(relation_of, self.moves))


class RouteRecord(msgspec.Struct, frozen=True):
    """What the training questions showed of a route.

    Attributes:
        is_complete: Whether its ends hold nearly all the answers.
        is_exact: Whether they also hold little else.
        reliability: How often the first answer is right, where this is the route that was asked for.
        is_asked: False for one move that no question took, and that is known only by its relation's name.
    """

    route: Route
    is_complete: bool = True
    is_exact: bool = True
    reliability: _Chance = 1.0
    is_asked: bool = True


class ReaderSettings(msgspec.Struct, kw_only=True):
    """What a model knows of wordings. A wording is saved as its phrase, with spaces between the words.

    Attributes:
        wordings: For each trained wording, its routes as positions in `routes`, each with its number of questions.
        refused: The trained wordings that are out of scope.
        examples: The wordings of the regressions, each with its route.
        needs: For each familiar word, the relations that nearly all of its wordings take. "film" needs none.
        choices: For a word that needs none, two relations of which they take one: "born" asks for a place or a year.
        foreign: The words that only questions out of scope have.
        reliability: As in `RouteRecord`, over all routes.
        new_wording_shift: Added to the logit that a new wording of familiar words is in scope.
        new_word_shift: The same for one with an unfamiliar word.
        encoder: The frozen sentence encoder.
    """

    routes: list[RouteRecord]
    wordings: dict[str, list[tuple[_Position, _Size]]]
    refused: list[str] = []
    examples: list[tuple[str, _Position]] = []
    needs: dict[str, list[int]] = {}
    choices: dict[str, list[int]] = {}
    foreign: list[str] = []
    reliability: _Chance = 1.0
    new_wording_shift: _Shift = 0.0
    new_word_shift: _Shift = 0.0
    encoder: PretrainedSettings | None = None


class KbqaSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The configuration in a saved question answerer's manifest.

    Attributes:
        cutoff: The share of the best answer's probability that another answer needs.
        summary: What `fit` found in the data.
        findings: The routes and training curves that the report shows.
        reader: It is absent from format version 1, whose models answer with the network alone.
    """

    options: AnswererOptions
    shape: StateMachineShape
    cutoff: Annotated[float, Meta(ge=0, le=1)]
    summary: dict[str, Any]
    findings: dict[str, Any] = {}
    wording: WordingSettings
    encoder: WordEncoderSettings
    reader: ReaderSettings | None = None
