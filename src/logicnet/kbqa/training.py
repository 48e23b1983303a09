"""Training a plain network, a teacher, and a student of that teacher."""

import copy
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from logicnet.kbqa.examples import LinkedQuestion, QuestionBatcher
from logicnet.kbqa.frontier import TRAINING, TRAINING_WITHOUT_TEACHER, probabilities
from logicnet.kbqa.graph import KnowledgeGraph
from logicnet.kbqa.network import QuestionBatch, StateMachine
from logicnet.kbqa.settings import AnswererOptions, StateMachineShape
from logicnet.kbqa.teacher import TwoWayTeacher, imitation_loss, reasoning_loss, route_loss
from logicnet.models.word_encoders import WordEncoder
from logicnet.training.job import Job
from logicnet.training.loop import History, Settings, Step, train

VALIDATIONS = 6  # in one run
VALIDATION_BATCH_SIZE = 64
WARM_UP_STEPS = 20
THREADED_WIDTH = 128  # a wider network gains from threads


class AnswererTrainer:
    """The questions and settings that every network of one fit is trained with.

    Attributes:
        histories: After `run`, the curves of each network that was trained.
    """

    def __init__(
        self,
        graph: KnowledgeGraph,
        encoder: WordEncoder,
        train: Sequence[LinkedQuestion],
        valid: Sequence[LinkedQuestion],
        options: AnswererOptions,
        job: Job | None = None,
    ) -> None:
        self.encoder = encoder
        self.examples = train
        self.options = options
        self.job = job or Job()
        self.histories: dict[str, History] = {}
        self.make_batch = QuestionBatcher(graph, encoder)
        self.valid = [
            self.make_batch(valid[start : start + VALIDATION_BATCH_SIZE])
            for start in range(0, len(valid), VALIDATION_BATCH_SIZE)
        ]
        # A checkpoint is resumed only on the same data.
        questions = [[(example.words, example.topics, example.answers) for example in part] for part in (train, valid)]
        self._data = (graph.adjacency, questions)

    def run(self, shape: StateMachineShape) -> StateMachine:
        """Train the network that will answer, and leave it on the CPU. A single hop has no middle to be taught."""
        self.job.identify((self._data, shape, self.options), (self.encoder.settings, self.encoder.state_dict()))
        threads = torch.get_num_threads()
        if shape.width <= THREADED_WIDTH:
            # Tensors this small gain nothing from more threads, which stall on a busy machine and change the rounding.
            torch.set_num_threads(1)
        try:
            teacher = None
            if self.options.teacher != "none" and shape.hops > 1:
                teacher = self._train_teacher(shape)
            return self._train_student(shape, teacher).cpu()
        finally:
            torch.set_num_threads(threads)

    def _train_teacher(self, shape: StateMachineShape) -> TwoWayTeacher:
        """Minimise forward + weighted backward + weighted consistency loss."""
        options = self.options
        teacher = TwoWayTeacher(StateMachine(copy.deepcopy(self.encoder), shape), hybrid=options.teacher == "hybrid")

        def loss(batch: QuestionBatch) -> Tensor:
            forward, backward, consistency = teacher(batch, TRAINING).losses(batch)
            return forward + options.backward_weight * backward + options.consistency_weight * consistency

        self._train(teacher, teacher.network, loss, "teacher")
        return teacher

    def _train_student(self, shape: StateMachineShape, teacher: TwoWayTeacher | None) -> StateMachine:
        """Minimise the reasoning loss, plus a weighted loss on the middle hops: imitation, or else `route_loss`."""
        student = StateMachine(copy.deepcopy(self.encoder), shape)
        limits = TRAINING_WITHOUT_TEACHER if teacher is None else TRAINING

        def loss(batch: QuestionBatch) -> Tensor:
            hops = student(batch, limits)
            reasoning = reasoning_loss(hops[-1], batch.answers)
            if teacher is None:
                return reasoning + self.options.imitation_weight * route_loss(hops, batch.answers)
            with torch.no_grad():
                walks = teacher(batch, TRAINING)
            return reasoning + self.options.imitation_weight * imitation_loss(hops, walks.rows, walks.targets())

        self._train(student, student, loss, "network" if teacher is None else "student")
        return student

    def _train(
        self, model: nn.Module, network: StateMachine, loss: Callable[[QuestionBatch], Tensor], title: str
    ) -> None:
        """Train `model` on a `loss` for each question, and keep the weights at which its `network` validates best."""
        size = len(self.examples)
        steps = self.options.steps_for(size)
        steps_between_validations = math.ceil(steps / VALIDATIONS)
        epochs = math.ceil(steps / steps_between_validations)
        model.to(self.job.device)

        def mean_loss(step: Step) -> Tensor:
            examples = [self.examples[row] for row in step.rows.tolist()]
            if not examples:  # one of several processes may get no share of a small batch
                return torch.zeros(())
            return loss(self.make_batch(examples)).mean()

        def rate_factor(number: int) -> float:
            """The rate warms up, holds for half of the run, and then falls to zero."""
            return min((number + 1) / WARM_UP_STEPS, 1, 2 - 2 * number / steps)

        def score() -> float:
            return self._validation_score(network)

        self.histories[title] = train(
            model,
            mean_loss,
            size,
            Settings(epochs, clip=1.0, progress=self.options.progress, steps=steps),
            score if self.valid else None,
            optimizer=torch.optim.AdamW(model.parameters(), self.options.learning_rate, betas=(0.9, 0.99), fused=True),
            schedule=rate_factor,
            batches=lambda: torch.randperm(size).tensor_split(math.ceil(size / self.options.batch_size)),
            title=title,
            job=self.job,
        )

    def _validation_score(self, network: StateMachine) -> float:
        """The mean probability of the right answers, which keeps improving after Hits@1 has stopped."""
        total = 0.0
        for batch in self.valid:
            last = network(batch, TRAINING)[-1]
            total += float(probabilities(last.log_p)[last.rows.among(batch.answers)].sum())
        return total / sum(batch.topics.batch for batch in self.valid)
