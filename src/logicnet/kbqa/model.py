"""The question answerer that the `kbqa` commands and Python users share."""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any, Self

import msgspec
import numpy as np
import torch

from logicnet.errors import InputError, listing
from logicnet.io.files import PathLike
from logicnet.io.model_folder import SavedModel, open_model, save_model
from logicnet.kbqa import scoring
from logicnet.kbqa.answer import Answer
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import FactSource, KnowledgeGraph
from logicnet.kbqa.interpreter import Interpreter, QuestionOutcome, network_outcome
from logicnet.kbqa.interpreter_training import train_reader, word_table
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.network import StateMachine
from logicnet.kbqa.preparation import prepare
from logicnet.kbqa.reader import QuestionReader
from logicnet.kbqa.readers.questions import Question, Questions, as_question, read_questions
from logicnet.kbqa.readers.templates import Templates, read_templates
from logicnet.kbqa.reasoning import Reasoning, reason
from logicnet.kbqa.route_report import count_routes
from logicnet.kbqa.routes import Walker
from logicnet.kbqa.sentence_encoder import SentenceEncoder
from logicnet.kbqa.settings import KIND, NAMES_FILE, AnswererOptions, KbqaSettings, ReaderSettings, WordingSettings
from logicnet.kbqa.training import AnswererTrainer
from logicnet.kbqa.wording import Wording
from logicnet.models.word_encoders import PretrainedEncoder, build_encoder, require_one_source, restore_encoder
from logicnet.training.job import Job
from logicnet.training.loop import seeded

MOST_TRACED = 300  # questions whose routes the report counts


class QuestionAnswerer:
    """Learns to walk a knowledge graph from questions and their answers, or from templates.

    Args:
        vectors: A file of word vectors in GloVe's text form.
        encoder: A Hugging Face sentence encoder, or its folder, which lets the model read other wordings than it was
            trained on. It stays frozen. "sentence-transformers/all-MiniLM-L6-v2" is a good choice.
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
    _reader: QuestionReader | None
    _interpreter: Interpreter | None

    def __init__(self, *, vectors: PathLike | None = None, encoder: str | None = None, **options: Any) -> None:
        self.vectors = vectors
        self.encoder = encoder
        self.options = AnswererOptions(**options)

    @torch.inference_mode(False)
    def fit(
        self,
        graph: FactSource,
        train: Questions | None = None,
        valid: Questions | None = None,
        job: Job | None = None,
        *,
        templates: Templates | None = None,
    ) -> Self:
        """Train a teacher and its student, keep the student, and learn which route each wording asks for.

        With neither `train` nor `templates`, questions are made from the names of the relations.

        Args:
            graph: A file, a DataFrame, or `(subject, relation, object)` tuples.
            train: Questions with their answers, in any form that `read_questions` takes. A question with an empty
                list of answers should get none.
            valid: Questions that pick the best weights and the answer cutoff, and calibrate the confidence. By
                default, a tenth of `train`.
            job: The device, the processes and the checkpoints to train with.
            templates: Wordings with {} for the entity: a file, or a dict such as `{"born_in": ["where was {} born?"]}`.

        Returns:
            This model.
        """
        started = time.perf_counter()
        require_one_source(self.vectors, self.encoder)
        questions = [] if train is None else read_questions(train, answered=True)
        held_out = None if valid is None else read_questions(valid, answered=True)
        listed_templates = [] if templates is None else read_templates(templates)
        names = EntityIndex(KnowledgeGraph.of(graph))
        task = prepare(names, questions, held_out, self.options, listed_templates)
        sentence_encoder = None
        if self.encoder is not None:
            with seeded(self.options.seed):  # a pooler that the model was saved without is drawn at random
                sentence_encoder = SentenceEncoder(PretrainedEncoder.fetch(self.encoder))
        with seeded(self.options.seed):
            words = build_encoder((example.words for example in task.train), self.vectors)
            options = replace(self.options, steps=task.summary["steps"])
            trainer = AnswererTrainer(names.graph, words, task.train, task.watched, options, job)
            self.network_ = trainer.run(task.shape)
        self._wording = task.wording

        tuning = task.watched or task.train
        self._cutoff = scoring.best_cutoff(tuning, reason(self.network_, names.graph, tuning))
        self._reader = train_reader(self.network_, names, task, self._cutoff, sentence_encoder, self.options.seed)
        self._use(names)
        traced = tuning[:MOST_TRACED]
        self._findings = {
            **count_routes(self.graph, traced, (outcome for _, outcome in self._outcomes(traced))),
            "held_out": bool(task.watched),
            "curves": {name: asdict(history) for name, history in trainer.histories.items()},
        }
        self.summary_ = {**task.summary, "routes": len(self._reader.asked), "valid": None}
        if task.valid:
            self.summary_["valid"] = self._figures([replace(question, path=()) for question in task.valid])
        self.summary_["seconds"] = round(time.perf_counter() - started, 1)
        return self

    def _use(self, names: EntityIndex) -> None:
        """Answer from the graph of `names` from now on."""
        self.graph = names.graph
        self._names = names
        self._interpreter = None
        if self._reader is not None:
            shape = self.network_.shape
            walker = Walker(names.graph, shape.through_topic, shape.topic_answers)
            self._interpreter = Interpreter(self._reader, names, walker, self._cutoff)

    def ask(self, question: str | Question, top: int | None = None, *, guess: bool = False) -> Answer:
        """Answer one question, or give the `reason` why there is no answer.

        Args:
            question: Its entities may stand in [brackets], or just be named.
            top: Where there is an answer, rank this many entities, however unlikely. By default, the answer set.
            guess: Answer by the nearest route that leads anywhere, even if the question seems to ask for
                something else. The confidence shows the doubt.

        Raises:
            UnknownEntity: It names no entity of the graph, or could mean several.
        """
        _check_top(top)
        (example,) = self._link([as_question(question, Question.place)])
        if isinstance(example, LinkFailure):
            raise example.explain()
        ((_, outcome),) = self._outcomes([example], guess)
        return self._answer(example, outcome, top)

    def ask_many(self, questions: Questions, top: int | None = None, *, guess: bool = False) -> list[Answer]:
        """Answer a file or a list of questions. `top` and `guess` are as in `ask`.

        Returns:
            An answer for each, in order. A question whose entity is unknown gets an `error` and no answers.
        """
        _check_top(top)
        listed = read_questions(questions)
        linked = self._link(listed)
        outcomes = self._outcomes([item for item in linked if isinstance(item, LinkedQuestion)], guess)
        answers = []
        for question, item in zip(listed, linked, strict=True):
            if isinstance(item, LinkFailure):
                error = item.explain()
                why = f"unknown entity: {error}"
                answers.append(Answer(question.text, error=str(error), nearest=error.nearest, reason=why))
            else:
                _, outcome = next(outcomes)
                answers.append(self._answer(item, outcome, top))
        return answers

    def _outcomes(
        self, examples: Sequence[LinkedQuestion], guess: bool = False
    ) -> Iterator[tuple[Reasoning, QuestionOutcome]]:
        reasonings = reason(self.network_, self.graph, examples)
        if self._interpreter is not None:
            return self._interpreter(examples, reasonings, guess)
        # All that a model of format version 1 knows of its chances is its validation score.
        hit_rate = (self.summary_.get("valid") or {}).get("hits_at_1", 0.5)
        return ((reasoning, network_outcome(reasoning, self._cutoff, hit_rate)) for reasoning in reasonings)

    def _answer(self, example: LinkedQuestion, outcome: QuestionOutcome, top: int | None) -> Answer:
        names = self.graph.entities
        count = top or outcome.count
        topics = [names[topic] for topic in example.topics]
        answers = [names[entity] for entity in outcome.entities[:count]]
        path = list(dict.fromkeys(self.graph.fact(*edge) for edge in outcome.edges))
        labels = self.graph.first_labels
        return Answer(
            question=example.question.text,
            topics=topics,
            answers=answers,
            scores=[float(f"{score:.4g}") for score in outcome.scores[:count]],
            path=path,
            confidence=round(outcome.confidence, 4),
            reason=outcome.reason,
            labels={name: labels[name] for name in chain(topics, answers, *path) if name in labels},
        )

    def evaluate(self, questions: Questions) -> dict[str, Any]:
        """Score the model on questions with answers. One that gets no answer, or has an unknown entity, is wrong.

        Returns:
            The counts `questions` and `unknown_entities`; the shares `hits_at_1`, `f1` and `no_answer`; and the
            `calibration_error` of the answers given. From gold paths, also `paths`, `middle_hops` and
            `middle_probability`. Questions that should get no answer are scored apart: `unanswerable` counts them,
            and `declined` is the share that got none.
        """
        return self._figures(read_questions(questions, answered=True))

    def _figures(self, questions: Sequence[Question]) -> dict[str, Any]:
        linked = self._link(questions)
        examples = [item for item in linked if isinstance(item, LinkedQuestion)]
        outcomes = self._outcomes(examples)
        tally = scoring.ScoreTally(self.graph)
        for question, item, gold in zip(questions, linked, scoring.gold_moves(self.graph, questions), strict=True):
            if isinstance(item, LinkFailure):
                tally.add_refusal(question, gold)
            else:
                tally.add(item, *next(outcomes), gold)
        return {"questions": len(questions), **tally.figures(), "unknown_entities": len(questions) - len(examples)}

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
        graph, unknown = self.graph.extended(facts, keep=not replace)
        self._use(EntityIndex(graph))
        if unknown:
            warnings.warn(f"Facts of {listing(unknown)} were left out: a new relation needs a new fit.", stacklevel=2)
        return self

    def remove_facts(self, facts: FactSource) -> Self:
        """Do without some facts from now on. Nothing is retrained, and their entities stay known.

        Args:
            facts: As `graph` in `fit`, with the graph's exact names.

        Returns:
            This model.

        Raises:
            InputError: The graph lacks one of them. Nothing is then removed, so a misspelt fact cannot stay unnoticed.
        """
        self._check_fitted()
        self._use(EntityIndex(self.graph.without(facts)))
        return self

    def save(self, path: PathLike) -> None:
        """Write a model folder, which holds the graph too.

        Args:
            path: A new or empty folder, or an earlier model, which is replaced.
        """
        self._check_fitted()
        arrays, names = self.graph.stored()
        arrays |= _stored(self.network_, "network")
        reader = None
        if self._reader is not None:
            reader = self._reader.settings
            arrays |= {f"reader.{name}": array for name, array in self._reader.arrays.items()}
            if self._reader.encoder is not None:
                arrays |= _stored(self._reader.encoder.network, "encoder")
        settings = KbqaSettings(
            options=replace(self.options, progress=False),
            shape=self.network_.shape,
            cutoff=self._cutoff,
            summary=self.summary_,
            findings=self._findings,
            wording=WordingSettings(sorted(self._wording.words), self._wording.most),
            encoder=self.network_.instructions.encoder.settings,
            reader=reader,
        )
        save_model(path, KIND, msgspec.to_builtins(settings, enc_hook=np.generic.item), arrays, {NAMES_FILE: names})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a folder that `save` or `logicnet kbqa fit` wrote."""
        # Building a network draws random weights, which must not move the caller's generator.
        with open_model(path, KIND) as saved, seeded(0):
            settings = saved.settings(KbqaSettings)
            model = cls(**asdict(settings.options))
            graph = KnowledgeGraph.restore(saved.arrays, (saved.folder / NAMES_FILE).read_bytes())
            if settings.shape.moves != graph.moves:
                raise ValueError("the relations do not match the network")
            with saved.size_limit():
                model.network_ = StateMachine(restore_encoder(settings.encoder), settings.shape).eval()
            _restore(model.network_, "network", saved)
            model._reader = None
            if settings.reader is not None:
                model._reader = _restore_reader(settings.reader, model.network_, saved)
        model._wording = Wording(
            frozenset(settings.wording.words),
            settings.wording.most,
            cut_at_marks=not settings.encoder.keeps_marks,
            finds_further_names=settings.reader is not None,
        )
        model.summary_ = settings.summary
        model._cutoff = settings.cutoff
        model._findings = settings.findings
        model._use(EntityIndex(graph))
        return model


def _stored(module: torch.nn.Module, prefix: str) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": tensor.numpy() for name, tensor in module.state_dict().items()}


def _restore(module: torch.nn.Module, prefix: str, saved: SavedModel) -> None:
    module.load_state_dict({name: torch.from_numpy(saved.arrays[f"{prefix}.{name}"]) for name in module.state_dict()})


def _restore_reader(settings: ReaderSettings, network: StateMachine, saved: SavedModel) -> QuestionReader:
    encoder = None
    if settings.encoder is not None:
        with saved.size_limit():
            encoder = SentenceEncoder(PretrainedEncoder(settings.encoder))
        _restore(encoder.network, "encoder", saved)
    arrays = {name.removeprefix("reader."): array for name, array in saved.arrays.items() if name.startswith("reader.")}
    reader = QuestionReader(settings, arrays, encoder, word_table(network))
    reader.check(network.shape.moves)
    return reader


def _check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise InputError(f"top should be at least 1; got {top}.")
