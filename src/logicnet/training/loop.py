"""The one training loop: shuffled batches, validation, early stopping, progress, processes and checkpoints."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from logicnet.errors import InputError
from logicnet.training.ddp import SharedLoss, shard
from logicnet.training.job import Job
from logicnet.training.progress import epoch_reporter
from logicnet.training.state import History, TrainingState

WARM_UP = 0.06  # the share of the steps over which a decaying learning rate first rises


@dataclass(frozen=True)
class Settings:
    """How long and how fast to train.

    Attributes:
        epochs: The most epochs.
        batch_size: The rows in a batch, over all processes.
        learning_rate: Of the default optimiser, AdamW.
        weight_decay: Likewise.
        patience: Training stops after this many epochs without a better validation score.
        clip: The largest norm of a gradient, or None.
        progress: Whether to show progress on standard error.
        average: If above 0, what is scored and kept is a moving average of the weights, which keeps this share of
            itself at each step.
        decay: Whether the learning rate rises over the first 6% of the steps and then falls to zero.
        steps: If given, this many batches are dealt among the epochs, which are then not passes over the rows.
    """

    epochs: int = 200
    batch_size: int = 64
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    patience: int = 20
    clip: float | None = None
    progress: bool = False
    average: float = 0.0
    decay: bool = False
    steps: int | None = None


@dataclass(frozen=True)
class Step:
    """One batch: the indices of the rows that this process takes, and the epochs and steps that came before it."""

    rows: Tensor
    epoch: int
    number: int


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and leave the caller's random state as it was. This does not start CUDA.

    >>> with seeded(0):
    ...     first = torch.rand(2)
    >>> with seeded(0):
    ...     torch.equal(first, torch.rand(2))
    True
    """
    # Reading a GPU's random state starts CUDA, whereas a seed only waits for it to start.
    cuda_started = torch.cuda.is_initialized()
    gpus = range(torch.cuda.device_count()) if cuda_started else []
    callers_seed = torch.initial_seed()
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            torch.manual_seed(seed)
            yield
    finally:
        if not cuda_started:
            torch.cuda.manual_seed_all(callers_seed)


def train(
    model: nn.Module,
    loss: Callable[[Step], Tensor],
    size: int,
    settings: Settings,
    score: Callable[[], float] | None = None,
    *,
    optimizer: torch.optim.Optimizer | None = None,
    schedule: Callable[[int], float] | None = None,
    batches: Callable[[], Iterable[Tensor]] | None = None,
    groups: Tensor | None = None,
    after_step: Callable[[Step], None] | None = None,
    after_epoch: Callable[[int], None] | None = None,
    title: str = "training",
    job: Job | None = None,
) -> History:
    """Minimise a loss, on the device where `model` is, and leave `model` in eval mode.

    Wrap the building and the training of a model in `seeded` to repeat a run.

    Args:
        model: What is trained. With a `job`, whatever else the training changes belongs in its state dict.
        loss: The mean loss over a step's rows. Among several processes it is called even with no rows, to let
            adaptive weights take their step in each; that value is not used.
        size: The number of rows.
        settings: How long and how fast.
        score: The validation score, where higher is better. It runs in eval mode without gradients. With it,
            training stops early and the best epoch's weights are restored.
        optimizer: In place of AdamW.
        schedule: Each step's multiple of the learning rate.
        batches: The row indices of one pass, in place of shuffled batches.
        groups: [size]. Rows with equal values stay together when a batch is split between processes.
        after_step: Called after each step of the optimiser.
        after_epoch: Called after each epoch but one that stops the training early.
        title: The training's name in progress lines and errors.
        job: Where checkpoints go, and the processes that split each batch.

    Returns:
        The loss and the score of each epoch.

    >>> line, x = nn.Linear(1, 1), torch.randn(64, 1)
    >>> def loss(step):
    ...     return (line(x[step.rows]) - 3 * x[step.rows]).square().mean()
    >>> history = train(line, loss, len(x), Settings(epochs=20, learning_rate=0.1))
    >>> history.losses[-1] < history.losses[0]
    True
    """
    job = job or Job()
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optimizer or torch.optim.AdamW(
        trainable, lr=settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    if settings.decay:
        schedule = partial(_decay, settings.steps or settings.epochs * math.ceil(size / settings.batch_size))
    rates = [group["lr"] for group in optimizer.param_groups]
    shared = SharedLoss(trainable, job.group) if job.launch.count > 1 else None
    averages = [parameter.detach().clone() for parameter in trainable] if settings.average else []
    state = TrainingState(model, optimizer, averages)

    def shuffled_batches() -> Iterable[Tensor]:
        return torch.randperm(size).split(settings.batch_size)

    def take_step(rows: Tensor, epoch: int) -> None:
        optimizer.zero_grad()
        if shared is None:
            step = Step(rows, epoch, state.steps)
            value = loss(step)
            value.backward()
        else:
            step = Step(shard(rows, groups, job.launch.rank, job.launch.count), epoch, state.steps)
            value = shared.backward(partial(loss, step), len(step.rows) / len(rows), step.number)
        if settings.clip is not None:
            nn.utils.clip_grad_norm_(trainable, settings.clip)
        if schedule:
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * schedule(step.number)
        optimizer.step()
        if averages:
            # Early steps count for more, so that the average soon forgets the random start.
            _blend(averages, trainable, max(1 - settings.average, 4 / (step.number + 4)))
        if after_step:
            after_step(step)
        state.close_step(value)

    if snapshot := job.begin():
        state.restore(snapshot)
    del snapshot  # it is several times as large as the weights
    history = state.history
    if state.finished:
        model.eval()
        return history
    with epoch_reporter(title, settings.epochs, settings.progress) as report:
        for epoch in range(len(history.losses), settings.epochs):
            model.train()
            for rows in _batches_left(state, batches or shuffled_batches, settings):
                take_step(rows, epoch)
                job.offer(state.snapshot)
            if not math.isfinite(state.close_epoch()):
                raise InputError(
                    f"{title}: the loss is not finite in epoch {epoch + 1}.", hint="Lower the learning rate."
                )
            model.eval()
            with torch.no_grad(), _holding(trainable, averages):
                _keep_if_best(state, epoch, score, job)
            report(history)
            if epoch - history.best_epoch >= settings.patience:
                break
            if after_epoch:
                after_epoch(epoch)
    state.finish()
    model.eval()
    job.offer(state.snapshot, finished=True)
    return history


def _keep_if_best(state: TrainingState, epoch: int, score: Callable[[], float] | None, job: Job) -> None:
    """Score the model as it stands. With no score, the last epoch is the best."""
    history = state.history
    if score:
        history.scores.append(job.agreed(float(score())))
        improved = not state.best or history.scores[-1] > history.scores[history.best_epoch]
        if not improved:
            return
    history.best_epoch = epoch
    if score or state.averages:
        state.best = {name: tensor.clone() for name, tensor in state.model.state_dict().items()}


def _decay(steps: int, number: int) -> float:
    rising = (number + 1) / (WARM_UP * steps)
    falling = (1 - number / steps) / (1 - WARM_UP)
    return max(min(rising, falling, 1), 0)


def _batches_left(state: TrainingState, draw: Callable[[], Iterable[Tensor]], settings: Settings) -> Iterator[Tensor]:
    """The rest of the epoch in progress, which after a resume is not all of it."""
    if settings.steps is None:
        if state.steps == state.epoch_start:
            state.waiting.extend(draw())
        last = state.steps + len(state.waiting)
    else:
        last = min(state.epoch_start + math.ceil(settings.steps / settings.epochs), settings.steps)
    for _ in range(state.steps, last):
        if not state.waiting:
            state.waiting.extend(draw())
        yield state.waiting.popleft()


@torch.no_grad()
def _blend(averages: list[Tensor], parameters: list[nn.Parameter], share: float) -> None:
    for average, parameter in zip(averages, parameters, strict=True):
        average.lerp_(parameter, share)


@contextmanager
def _holding(parameters: list[nn.Parameter], values: list[Tensor]) -> Iterator[None]:
    """Let the parameters hold `values`, if there are any, inside the block."""
    if not values:
        yield
        return
    # By copying, since cuDNN wants an LSTM's weights to stay in the one block of memory.
    own = [parameter.detach().clone() for parameter in parameters]
    for parameter, value in zip(parameters, values, strict=True):
        parameter.detach().copy_(value)
    try:
        yield
    finally:
        for parameter, value in zip(parameters, own, strict=True):
            parameter.detach().copy_(value)
