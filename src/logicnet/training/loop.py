"""The one training loop: shuffled batches, validation, early stopping, progress, processes and checkpoints."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from torch import Tensor, nn

from logicnet.errors import InputError
from logicnet.training.ddp import SharedLoss, shard
from logicnet.training.job import Job
from logicnet.training.state import History, State


@dataclass(frozen=True)
class Settings:
    """How long and how fast to train. `patience` counts epochs without a better validation score.

    With `average`, what is scored and kept is a moving average of the weights, which keeps that share of itself at
    each step. With `decay`, the learning rate rises over the first 6% of the steps and then falls to zero. With
    `steps`, that many batches are dealt among the epochs, which are then not passes over the rows.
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
    """Seed torch inside the block, and leave the caller's random state as it was."""
    with torch.random.fork_rng(range(torch.cuda.device_count()), device_type="cuda"):
        torch.manual_seed(seed)
        yield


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
    """Minimise `loss` over `size` rows, on the device where `model` is, and leave `model` in eval mode.

    With `score` (higher is better; it runs in eval mode without gradients), training stops early and the best
    epoch's weights are restored. `schedule` gives each step's multiple of the learning rate. `batches` replaces the
    shuffled batches of one pass. Wrap the building and the training of a model in `seeded` to repeat a run.

    With `job`, the training is checkpointed, so whatever else it changes belongs in `model`'s state dict. The job's
    processes split each batch, keeping rows with equal `groups` together, so `loss` must be a mean over its rows. It
    is called even with no rows, to let adaptive weights take their step in every process; that value is not used.
    """
    job = job or Job()
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optimizer or torch.optim.AdamW(
        trainable, lr=settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    if settings.decay:
        schedule = partial(_decay, settings.steps or settings.epochs * math.ceil(size / settings.batch_size))
    rates = [group["lr"] for group in optimizer.param_groups]
    launch = job.launch
    shared = SharedLoss(trainable, job.group) if launch.count > 1 else None
    at = State(model, optimizer, [parameter.detach().clone() for parameter in trainable] if settings.average else [])
    if snapshot := job.begin():
        at.restore(snapshot)
    del snapshot
    history = at.history
    if at.finished:
        model.eval()
        return history
    draw = batches or (lambda: torch.randperm(size).split(settings.batch_size))
    with _progress(title, settings) as report:
        for epoch in range(len(history.losses), settings.epochs):
            model.train()
            for rows in _epoch(at, draw, settings):
                step = Step(shard(rows, groups, launch.rank, launch.count) if shared else rows, epoch, at.number)
                optimizer.zero_grad()
                if shared:
                    value = shared.backward(partial(loss, step), len(step.rows) / len(rows), step.number)
                else:
                    value = loss(step)
                    value.backward()
                if settings.clip is not None:
                    nn.utils.clip_grad_norm_(trainable, settings.clip)
                if schedule:
                    for group, rate in zip(optimizer.param_groups, rates, strict=True):
                        group["lr"] = rate * schedule(step.number)
                optimizer.step()
                if at.averages:
                    _blend(at.averages, trainable, max(1 - settings.average, 4 / (step.number + 4)))
                if after_step:
                    after_step(step)
                at.total, at.number = at.total + value.detach(), at.number + 1
                job.offer(at.snapshot)
            if not math.isfinite(at.close_epoch()):
                raise InputError(f"{title}: the loss is not finite in epoch {epoch + 1}. Lower the learning rate.")
            model.eval()
            with torch.no_grad(), _using(trainable, at.averages):
                if score:
                    history.scores.append(job.agreed(float(score())))
                if not score or not at.best or history.scores[-1] > history.scores[history.best_epoch]:
                    history.best_epoch = epoch
                    if score or at.averages:
                        at.best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            report(history)
            if epoch - history.best_epoch >= settings.patience:
                break
            if after_epoch:
                after_epoch(epoch)
    at.finish()
    model.eval()
    job.offer(at.snapshot, finished=True)
    return history


def _decay(steps: int, number: int) -> float:
    return max(min((number + 1) / (0.06 * steps), (1 - number / steps) / 0.94, 1), 0)


def _epoch(at: State, draw: Callable[[], Iterable[Tensor]], settings: Settings) -> Iterator[Tensor]:
    """The batches that are left of the epoch in progress."""
    if settings.steps is None:
        if at.number == at.first:
            at.waiting.extend(draw())
        last = at.number + len(at.waiting)
    else:
        last = min(at.first + math.ceil(settings.steps / settings.epochs), settings.steps)
    for _ in range(at.number, last):
        if not at.waiting:
            at.waiting.extend(draw())
        yield at.waiting.popleft()


@torch.no_grad()
def _blend(averages: list[Tensor], parameters: list[nn.Parameter], share: float) -> None:
    for average, parameter in zip(averages, parameters, strict=True):
        average.lerp_(parameter, share)


@contextmanager
def _using(parameters: list[nn.Parameter], values: list[Tensor]) -> Iterator[None]:
    """Let the parameters hold `values`, if there are any, inside the block."""
    # By copying, since cuDNN wants an LSTM's weights to stay in the one block of memory.
    own = [parameter.detach().clone() for parameter in parameters[: len(values)]]
    for parameter, value in zip(parameters, values, strict=False):
        parameter.detach().copy_(value)
    try:
        yield
    finally:
        for parameter, value in zip(parameters, own, strict=False):
            parameter.detach().copy_(value)


@contextmanager
def _progress(title: str, settings: Settings) -> Iterator[Callable[[History], None]]:
    """A live bar on a terminal; in a log, a line every few seconds and one at the end."""
    if not settings.progress:
        yield lambda history: None
        return
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    line, printed = title, time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=settings.epochs)

        def report(history: History) -> None:
            nonlocal line, printed
            line = f"{title}: epoch {len(history.losses)}, loss {history.losses[-1]:.4g}"
            if history.scores:
                line += f", best validation score {history.scores[history.best_epoch]:.4f}"
            bar.update(task, completed=len(history.losses), description=line)
            if not console.is_terminal and time.monotonic() - printed > 10:
                console.print(line)
                line, printed = "", time.monotonic()

        yield report
    if line:
        console.print(line)
