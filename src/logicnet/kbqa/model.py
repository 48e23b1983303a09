"""The question answerer that the `kbqa` commands and Python users share."""

import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec
import numpy as np
import torch

from logicnet.errors import InputError, listing
from logicnet.io.files import PathLike
from logicnet.io.model_folder import open_model, save_model
from logicnet.kbqa import scoring
from logicnet.kbqa.examples import Example
from logicnet.kbqa.graph import Facts, Graph
from logicnet.kbqa.names import Missing, Names, UnknownEntity, Wording
from logicnet.kbqa.network import Shape, StateMachine
from logicnet.kbqa.preparation import prepare
from logicnet.kbqa.readers.questions import Question, Questions, as_question, read_questions
from logicnet.kbqa.reasoning import reason
from logicnet.kbqa.routes import routes
from logicnet.kbqa.training import Course, Options
from logicnet.models.word_encoders import WordEncoderSettings, build_encoder, restore_encoder
from logicnet.training.job import Job
from logicnet.training.loop import seeded

KIND, NAMES_FILE = "kbqa", "names.json"
TRACED = 300  # questions whose routes the report counts


@dataclass(frozen=True)
class Answer:
    """`answers`, best first, with their probabilities in `scores`.

    `path` holds triples of the graph that lead from the `topics` to the first answer. If the question's entity was
    not found, these are empty, `error` says so and `nearest` offers names.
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
        return {name: value for name, value in vars(self).items() if self.error or name not in ("error", "nearest")}


class QuestionAnswerer:
    """Learns from questions and their answers to walk a knowledge graph.

        model = QuestionAnswerer().fit("graph.tsv", "train.txt")
        model.ask("who leads the lab where [Ada Quill] works?").answers

    `options` are the fields of `Options`. `vectors` is a GloVe file and `encoder` a Hugging Face model; with neither,
    word vectors are learned. After `fit`, `summary_` says what was found in the data and what was left out.
    """

    graph: Graph
    network_: StateMachine
    summary_: dict[str, Any]

    def __init__(self, *, vectors: PathLike | None = None, encoder: str | None = None, **options: Any) -> None:
        self.vectors, self.encoder, self.options = vectors, encoder, Options(**options)

    @torch.inference_mode(False)
    def fit(
        self, graph: Facts, train: Questions, valid: Questions | None = None, job: Job | None = None
    ) -> "QuestionAnswerer":
        """Train on files, or on triples and `(question, answers)` pairs. `valid` defaults to a tenth of `train`."""
        started, options = time.perf_counter(), self.options
        questions = read_questions(train, answered=True)
        held_out = None if valid is None else read_questions(valid, answered=True)
        names = Names(Graph.of(graph))
        task = prepare(names, questions, held_out, options)
        with seeded(options.seed):
            encoder = build_encoder((example.words for example in task.train), self.vectors, self.encoder)
            course = Course(names.graph, encoder, task.train, task.watched, options, job)
            self.network_ = course.run(task.shape)
        self.graph, self._names, self._wording = names.graph, names, task.wording
        tuning = task.watched or task.train
        self._cutoff = scoring.best_cutoff(tuning, reason(self.network_, self.graph, tuning))
        traced = tuning[:TRACED]
        self._findings = routes(self.graph, traced, reason(self.network_, self.graph, traced)) | {
            "held_out": bool(task.watched),
            "curves": {name: asdict(history) for name, history in course.histories.items()},
        }
        self.summary_ = {**task.summary, "valid": None}
        if task.valid:
            self.summary_["valid"] = self._figures(task.valid, reasons=False)
        self.summary_["seconds"] = round(time.perf_counter() - started, 1)
        return self

    def ask(self, question: str | Question, top: int | None = None) -> Answer:
        """Answer one question, or raise `UnknownEntity`. `top` asks for that many entities, however unlikely."""
        (answer,) = self.ask_many([as_question(question, Question.place)], top)
        if answer.error:
            raise UnknownEntity(answer.error, answer.nearest)
        return answer

    def ask_many(self, questions: Questions, top: int | None = None) -> list[Answer]:
        """Answer a file or a list, in order. A question whose entity is unknown gets an `error` and no answers."""
        if top is not None and top < 1:
            raise InputError(f"top should be at least 1; got {top}.")
        listed = read_questions(questions)
        linked = self._link(listed)
        reasonings = reason(self.network_, self.graph, [item for item in linked if isinstance(item, Example)])
        names, answers = self.graph.entities, []
        for question, item in zip(listed, linked, strict=True):
            if isinstance(item, Missing):
                error = item.explain()
                answers.append(Answer(question.text, error=str(error), nearest=error.nearest))
                continue
            reasoning = next(reasonings)
            entities, scores = reasoning.ranked()
            count = top or scoring.chosen(scores, self._cutoff)
            answers.append(
                Answer(
                    question.text,
                    [names[topic] for topic in item.topics],
                    [names[entity] for entity in entities[:count]],
                    [float(f"{score:.4g}") for score in scores[:count]],
                    list(dict.fromkeys(self.graph.fact(*edge[1:]) for edge in reasoning.path())),
                )
            )
        return answers

    def evaluate(self, questions: Questions) -> dict[str, Any]:
        """`hits_at_1` and `f1`; from gold paths, also `paths`, `middle_hops` and `middle_probability`.

        All are shares from 0 to 1. A question whose entity is unknown counts as wrong.
        """
        return self._figures(read_questions(questions, answered=True), reasons=True)

    def _figures(self, questions: Sequence[Question], reasons: bool) -> dict[str, Any]:
        linked = self._link(questions)
        golds = scoring.gold_moves(self.graph, ((q.path if reasons else (), q.place) for q in questions))
        examples = [item for item in linked if isinstance(item, Example)]
        reasonings = reason(self.network_, self.graph, examples)
        values: dict[str, list[float]] = defaultdict(list)
        for item, gold in zip(linked, golds, strict=True):
            if isinstance(item, Example):
                reasoning = next(reasonings)
                figures = scoring.measure(item, reasoning, self._cutoff)
                figures |= scoring.measure_reasons(self.graph, item, reasoning, gold) if gold else {}
            else:
                figures = scoring.unanswered(gold)
            for name, some in figures.items():
                values[name] += some
        means = {name: float(np.mean(some)) for name, some in values.items() if some}
        return {"questions": len(questions), **means, "unknown_entities": len(questions) - len(examples)}

    def _link(self, questions: Sequence[Question]) -> list[Example | Missing]:
        self._check_fitted()
        return [Example.attempt(question, self._names, self._wording) for question in questions]

    def _check_fitted(self) -> None:
        if not hasattr(self, "network_"):
            raise InputError("This QuestionAnswerer has not been trained. Call fit, or QuestionAnswerer.load.")

    def add_facts(self, facts: Facts, replace: bool = False) -> "QuestionAnswerer":
        """Use more facts from now on, or with `replace` only these. Nothing is retrained.

        Entities may be new. Facts of a new relation are left out, with a warning, since no network has learned it.
        """
        self._check_fitted()
        self.graph, unknown = self.graph.extended(facts, keep=not replace)
        self._names = Names(self.graph)
        if unknown:
            warnings.warn(f"Facts of {listing(unknown)} were left out: a new relation needs a new fit.", stacklevel=2)
        return self

    def save(self, path: PathLike) -> None:
        """Write a model folder, which holds the graph too."""
        self._check_fitted()
        arrays, names = self.graph.stored()
        arrays |= {f"network.{name}": tensor.numpy() for name, tensor in self.network_.state_dict().items()}
        config = {
            "options": asdict(self.options) | {"progress": False},
            "shape": asdict(self.network_.shape),
            "cutoff": self._cutoff,
            "summary": self.summary_,
            "findings": self._findings,
            "wording": {"words": sorted(self._wording.words), "most": self._wording.most},
            "encoder": self.network_.instructions.encoder.settings,
        }
        save_model(path, KIND, config, arrays, {NAMES_FILE: names})

    @classmethod
    def load(cls, path: PathLike) -> "QuestionAnswerer":
        """Read a folder that `save` or `logicnet kbqa fit` wrote."""
        with open_model(path, KIND) as saved, seeded(0):
            config, model = saved.config, cls(**saved.config["options"])
            model.graph = Graph.restore(saved.arrays, (saved.folder / NAMES_FILE).read_bytes())
            shape = Shape(**config["shape"])
            if shape.moves != model.graph.moves:
                raise ValueError("the relations do not match the network")
            encoder = restore_encoder(msgspec.convert(config["encoder"], WordEncoderSettings))
            model.network_ = StateMachine(encoder, shape).eval()
            weights = {name: torch.from_numpy(saved.arrays[f"network.{name}"]) for name in model.network_.state_dict()}
            model.network_.load_state_dict(weights)
            model._names, model._cutoff, model.summary_ = Names(model.graph), float(config["cutoff"]), config["summary"]
            model._findings = config.get("findings", {})
            model._wording = Wording(frozenset(config["wording"]["words"]), int(config["wording"]["most"]))
        return model
