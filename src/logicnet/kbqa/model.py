"""The question answerer that the `kbqa` commands and Python users share."""

import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import torch

from logicnet.errors import InputError, listing
from logicnet.io.files import PathLike
from logicnet.io.model_folder import open_model, save_model
from logicnet.kbqa import scoring
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import FactSource, KnowledgeGraph
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.network import StateMachine
from logicnet.kbqa.preparation import prepare
from logicnet.kbqa.readers.questions import Question, Questions, as_question, read_questions
from logicnet.kbqa.reasoning import Reasoning, reason
from logicnet.kbqa.routes import routes
from logicnet.kbqa.settings import KIND, NAMES_FILE, AnswererOptions, KbqaSettings, WordingSettings
from logicnet.kbqa.training import AnswererTrainer
from logicnet.kbqa.wording import Wording
from logicnet.models.word_encoders import build_encoder, restore_encoder
from logicnet.training.job import Job
from logicnet.training.loop import seeded

MOST_TRACED = 300  # questions whose routes the report counts


@dataclass(frozen=True)
class Answer:
    """What a model made of one question.

    Attributes:
        question: Its text.
        topics: The entities that it was taken to name.
        answers: The answer set, best first.
        scores: Their probabilities, which share a total of 1.
        path: Triples of the graph that lead from the topics to the first answer.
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

    def to_dict(self) -> dict[str, Any]:
        """What `logicnet kbqa ask` writes."""
        fields = dict(vars(self))
        if not self.error:
            del fields["error"], fields["nearest"]
        return fields


class QuestionAnswerer:
    """Learns from questions and their answers to walk a knowledge graph.

    Args:
        vectors: A file of word vectors in GloVe's text form.
        encoder: A Hugging Face model, or its folder. With neither this nor `vectors`, word vectors are learned.
        **options: The fields of `AnswererOptions`.

    Attributes:
        graph: The facts that it answers from.
        summary_: After `fit`, what was found in the data and what was left out.

    >>> facts = [(f"Film {n}", "directed_by", f"Director {n // 2}") for n in range(6)]
    >>> questions = [(f"who directed [Film {n}]?", f"Director {n // 2}") for n in range(4)]
    >>> QuestionAnswerer(steps=5).fit(facts, questions).ask("who directed Film 5?").answers
    ['Director 2']
    """

    graph: KnowledgeGraph
    network_: StateMachine
    summary_: dict[str, Any]

    def __init__(self, *, vectors: PathLike | None = None, encoder: str | None = None, **options: Any) -> None:
        self.vectors = vectors
        self.encoder = encoder
        self.options = AnswererOptions(**options)

    @torch.inference_mode(False)
    def fit(self, graph: FactSource, train: Questions, valid: Questions | None = None, job: Job | None = None) -> Self:
        """Train a teacher and its student, and keep the student.

        Args:
            graph: A file, a DataFrame, or `(subject, relation, object)` tuples.
            train: Questions with their answers, in any form that `read_questions` takes.
            valid: Questions that pick the best weights and the answer cutoff. By default, a tenth of `train`.
            job: The device, the processes and the checkpoints to train with.

        Returns:
            This model.
        """
        started = time.perf_counter()
        questions = read_questions(train, answered=True)
        held_out = None if valid is None else read_questions(valid, answered=True)
        names = EntityIndex(KnowledgeGraph.of(graph))
        task = prepare(names, questions, held_out, self.options)
        with seeded(self.options.seed):
            encoder = build_encoder((example.words for example in task.train), self.vectors, self.encoder)
            trainer = AnswererTrainer(names.graph, encoder, task.train, task.watched, self.options, job)
            self.network_ = trainer.run(task.shape)
        self.graph = names.graph
        self._names = names
        self._wording = task.wording

        tuning = task.watched or task.train
        self._cutoff = scoring.best_cutoff(tuning, reason(self.network_, self.graph, tuning))
        traced = tuning[:MOST_TRACED]
        self._findings = {
            **routes(self.graph, traced, reason(self.network_, self.graph, traced)),
            "held_out": bool(task.watched),
            "curves": {name: asdict(history) for name, history in trainer.histories.items()},
        }
        self.summary_ = {**task.summary, "valid": None}
        if task.valid:
            self.summary_["valid"] = self._figures([replace(question, path=()) for question in task.valid])
        self.summary_["seconds"] = round(time.perf_counter() - started, 1)
        return self

    def ask(self, question: str | Question, top: int | None = None) -> Answer:
        """Answer one question.

        Args:
            question: Its entities may stand in [brackets], or just be named.
            top: Rank this many entities, however unlikely. By default, all that pass the cutoff.

        Raises:
            UnknownEntity: It names no entity of the graph, or could mean several.
        """
        _check_top(top)
        (example,) = self._link([as_question(question, Question.place)])
        if isinstance(example, LinkFailure):
            raise example.explain()
        (reasoning,) = reason(self.network_, self.graph, [example])
        return self._answer(example, reasoning, top)

    def ask_many(self, questions: Questions, top: int | None = None) -> list[Answer]:
        """Answer a file or a list of questions. `top` is as in `ask`.

        Returns:
            An answer for each, in order. A question whose entity is unknown gets an `error` and no answers.
        """
        _check_top(top)
        listed = read_questions(questions)
        linked = self._link(listed)
        reasonings = reason(self.network_, self.graph, [item for item in linked if isinstance(item, LinkedQuestion)])
        answers = []
        for question, item in zip(listed, linked, strict=True):
            if isinstance(item, LinkFailure):
                error = item.explain()
                answers.append(Answer(question.text, error=str(error), nearest=error.nearest))
            else:
                answers.append(self._answer(item, next(reasonings), top))
        return answers

    def _answer(self, example: LinkedQuestion, reasoning: Reasoning, top: int | None) -> Answer:
        names = self.graph.entities
        entities, scores = reasoning.ranked()
        count = top or scoring.count_answers(scores, self._cutoff)
        facts = [self.graph.fact(edge.source, edge.move, edge.target) for edge in reasoning.path()]
        return Answer(
            question=example.question.text,
            topics=[names[topic] for topic in example.topics],
            answers=[names[entity] for entity in entities[:count]],
            scores=[float(f"{score:.4g}") for score in scores[:count]],
            path=list(dict.fromkeys(facts)),
        )

    def evaluate(self, questions: Questions) -> dict[str, Any]:
        """Score the model on questions with answers. A question whose entity is unknown counts as wrong.

        Returns:
            The counts `questions` and `unknown_entities`, and the shares `hits_at_1` and `f1`. From gold paths, also
            the shares `paths`, `middle_hops` and `middle_probability`.
        """
        return self._figures(read_questions(questions, answered=True))

    def _figures(self, questions: Sequence[Question]) -> dict[str, Any]:
        linked = self._link(questions)
        examples = [item for item in linked if isinstance(item, LinkedQuestion)]
        reasonings = reason(self.network_, self.graph, examples)
        values: scoring.Contributions = defaultdict(list)
        for item, gold in zip(linked, scoring.gold_moves(self.graph, questions), strict=True):
            if isinstance(item, LinkFailure):
                contributions = scoring.measure_refusal(gold)
            else:
                reasoning = next(reasonings)
                contributions = scoring.measure_answers(item, reasoning, self._cutoff)
                if gold:
                    contributions |= scoring.measure_reasons(self.graph, item, reasoning, gold)
            for name, some in contributions.items():
                values[name] += some
        means = {name: float(np.mean(some)) for name, some in values.items() if some}
        return {"questions": len(questions), **means, "unknown_entities": len(questions) - len(examples)}

    def _link(self, questions: Sequence[Question]) -> list[LinkedQuestion | LinkFailure]:
        self._check_fitted()
        split = self.network_.instructions.encoder.split
        return [LinkedQuestion.attempt(question, self._names, self._wording, split) for question in questions]

    def _check_fitted(self) -> None:
        if not hasattr(self, "network_"):
            raise InputError("This QuestionAnswerer has not been trained.", hint="Call fit, or QuestionAnswerer.load.")

    def add_facts(self, facts: FactSource, replace: bool = False) -> Self:
        """Use more facts from now on. Nothing is retrained.

        Args:
            facts: As `graph` in `fit`. Entities may be new. Facts of a new relation are left out, with a warning,
                since no network has learned it.
            replace: Whether to drop the earlier facts.

        Returns:
            This model.
        """
        self._check_fitted()
        self.graph, unknown = self.graph.extended(facts, keep=not replace)
        self._names = EntityIndex(self.graph)
        if unknown:
            warnings.warn(f"Facts of {listing(unknown)} were left out: a new relation needs a new fit.", stacklevel=2)
        return self

    def save(self, path: PathLike) -> None:
        """Write a model folder, which holds the graph too.

        Args:
            path: A new or empty folder, or an earlier model, which is replaced.
        """
        self._check_fitted()
        arrays, names = self.graph.stored()
        for name, tensor in self.network_.state_dict().items():
            arrays[f"network.{name}"] = tensor.numpy()
        settings = KbqaSettings(
            options=replace(self.options, progress=False),
            shape=self.network_.shape,
            cutoff=self._cutoff,
            summary=self.summary_,
            findings=self._findings,
            wording=WordingSettings(sorted(self._wording.words), self._wording.most),
            encoder=self.network_.instructions.encoder.settings,
        )
        save_model(path, KIND, msgspec.to_builtins(settings, enc_hook=np.generic.item), arrays, {NAMES_FILE: names})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a folder that `save` or `logicnet kbqa fit` wrote."""
        # Building a network draws random weights, which must not move the caller's generator.
        with open_model(path, KIND) as saved, seeded(0):
            settings = saved.settings(KbqaSettings)
            model = cls(**asdict(settings.options))
            model.graph = KnowledgeGraph.restore(saved.arrays, (saved.folder / NAMES_FILE).read_bytes())
            if settings.shape.moves != model.graph.moves:
                raise ValueError("the relations do not match the network")
            with saved.size_limit():
                network = StateMachine(restore_encoder(settings.encoder), settings.shape).eval()
            weights = {name: torch.from_numpy(saved.arrays[f"network.{name}"]) for name in network.state_dict()}
            network.load_state_dict(weights)
        wording = settings.wording
        model.network_ = network
        model.summary_ = settings.summary
        model._names = EntityIndex(model.graph)
        model._wording = Wording(frozenset(wording.words), wording.most, cut_at_marks=not settings.encoder.keeps_marks)
        model._cutoff = settings.cutoff
        model._findings = settings.findings
        return model


def _check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise InputError(f"top should be at least 1; got {top}.")
