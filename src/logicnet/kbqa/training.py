"""Training a plain network, a teacher, and a student of that teacher."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from logicnet.errors import InputError
from logicnet.kbqa.examples import Batcher, Example
from logicnet.kbqa.frontier import TRAINING, probabilities
from logicnet.kbqa.graph import Graph
from logicnet.kbqa.network import Batch, Shape, StateMachine
from logicnet.kbqa.teacher import Teacher, imitation_loss, reasoning_loss
from logicnet.models.word_encoders import WordEncoder
from logicnet.training.job import Job
from logicnet.training.loop import History, Settings, Step, train

TEACHERS = ("hybrid", "parallel", "none")
MOST_HOPS = 8
CHECKS = 6  # validations in one run
WARM_UP = 20
PRETRAINED_RATE = 5e-5


@dataclass(frozen=True)
class Options:
    """How to train. `hops` and `steps` are worked out from the questions unless they are given.

    The three weights scale the teacher's backward and consistency losses, and the student's imitation of it.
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
        for name, most in ("hops", MOST_HOPS), ("steps", 10**9), ("width", 2048), ("batch_size", 4096):
            value = getattr(self, name)
            if not (value is None and name in ("hops", "steps")) and not (isinstance(value, int) and 0 < value <= most):
                raise InputError(f"{name} should be a whole number from 1 to {most:,}; got {value!r}.")
        for name in "learning_rate", "backward_weight", "consistency_weight", "imitation_weight":
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} should be a finite number, not below zero; got {getattr(self, name)!r}.")

    def steps_for(self, questions: int) -> int:
        """20 passes, kept between 600 and 1,500 steps, but never under 3 passes."""
        one_pass = math.ceil(questions / self.batch_size)
        return self.steps or max(min(max(20 * one_pass, 600), 1500), 3 * one_pass)


class Course:
    """The questions and settings that every network of one fit is trained with."""

    def __init__(
        self,
        graph: Graph,
        encoder: WordEncoder,
        train: Sequence[Example],
        valid: Sequence[Example],
        options: Options,
        job: Job | None = None,
    ) -> None:
        self.encoder, self.examples, self.options, self.batch = encoder, train, options, Batcher(graph, encoder)
        self.valid = [self.batch(valid[start : start + 64]) for start in range(0, len(valid), 64)]
        self.job, self.histories = job or Job(), dict[str, History]()
        self._data = graph.adjacency, [[(e.words, e.topics, e.answers) for e in some] for some in (train, valid)]

    def run(self, shape: Shape) -> StateMachine:
        """Train the network that will answer, and leave it on the CPU. A single hop has no middle to be taught."""
        self.job.identify((self._data, shape, self.options), (self.encoder.settings, self.encoder.state_dict()))
        # Tensors this small gain nothing from more threads, which stall on a busy machine and change the rounding.
        threads = torch.get_num_threads()
        torch.set_num_threads(threads if self.encoder.contextual or shape.width > 128 else 1)
        try:
            taught = self.options.teacher != "none" and shape.hops > 1
            return self.student(shape, self.teacher(shape) if taught else None).cpu()
        finally:
            torch.set_num_threads(threads)

    def teacher(self, shape: Shape) -> Teacher:
        """Minimise forward + weighted backward + weighted consistency loss."""
        teacher = Teacher(StateMachine(copy.deepcopy(self.encoder), shape), self.options.teacher == "hybrid")

        def loss(batch: Batch) -> Tensor:
            forward, backward, consistency = teacher(batch, TRAINING).losses(batch)
            return forward + self.options.backward_weight * backward + self.options.consistency_weight * consistency

        self._fit(teacher, teacher.network, loss, "teacher")
        return teacher

    def student(self, shape: Shape, teacher: Teacher | None) -> StateMachine:
        """Minimise the reasoning loss, plus the weighted gap to the teacher at the middle hops."""
        student = StateMachine(copy.deepcopy(self.encoder), shape)

        def loss(batch: Batch) -> Tensor:
            hops = student(batch, TRAINING)
            value = reasoning_loss(hops[-1], batch.answers)
            if teacher is None:
                return value
            with torch.no_grad():
                lesson = teacher(batch, TRAINING)
            return value + self.options.imitation_weight * imitation_loss(hops, lesson.rows, lesson.targets())

        self._fit(student, student, loss, "student" if teacher else "network")
        return student

    def _fit(self, model: nn.Module, network: StateMachine, loss: Callable[[Batch], Tensor], title: str) -> None:
        options, size = self.options, len(self.examples)
        steps = options.steps_for(size)
        model.to(self.job.device)
        encoders = [part for part in model.modules() if isinstance(part, WordEncoder) and part.contextual]
        slow = dict.fromkeys(parameter for encoder in encoders for parameter in encoder.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in model.parameters() if p not in slow]},
            {"params": list(slow), "lr": PRETRAINED_RATE},
        ]
        optimizer = torch.optim.AdamW(groups, options.learning_rate, betas=(0.9, 0.99), fused=True)

        def mean_loss(step: Step) -> Tensor:
            some = [self.examples[row] for row in step.rows.tolist()]
            return loss(self.batch(some)).mean() if some else torch.zeros(())

        self.histories[title] = train(
            model,
            mean_loss,
            size,
            Settings(math.ceil(steps / math.ceil(steps / CHECKS)), clip=1.0, progress=options.progress, steps=steps),
            (lambda: self._score(network)) if self.valid else None,
            optimizer=optimizer,
            # The rate warms up, holds for half of the run, and then falls to zero.
            schedule=lambda number: min((number + 1) / WARM_UP, 1, 2 - 2 * number / steps),
            batches=lambda: torch.randperm(size).tensor_split(math.ceil(size / options.batch_size)),
            title=title,
            job=self.job,
        )

    def _score(self, network: StateMachine) -> float:
        """The mean probability of the right answers, which keeps improving after Hits@1 has stopped."""
        total = 0.0
        for batch in self.valid:
            last = network(batch, TRAINING)[-1]
            total += float(probabilities(last.log_p)[last.rows.among(batch.answers)].sum())
        return total / sum(batch.topics.batch for batch in self.valid)
