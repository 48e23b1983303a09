"""The one training loop: shuffled batches, validation, early stopping and progress."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from logicnet.errors import InputError


@dataclass(frozen=True)
class Settings:
    """How long and how fast to train. `patience` counts epochs without a better validation score.

    With `average`, what is scored and kept is a moving average of the weights, which keeps that share of itself at
    each step. With `decay`, the learning rate rises over the first 6% of the steps and then falls to zero.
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


@dataclass(frozen=True)
class Step:
    """One batch: the indices of its rows, and the epochs and steps that came before it."""

    rows: Tensor
    epoch: int
    number: int


@dataclass
class History:
    """The mean loss and the validation score of each epoch, and the epoch whose weights were kept."""

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    best_epoch: int = 0
    seconds: float = 0.0


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch inside the block, and leave the caller's random state as it was."""
    with torch.random.fork_rng():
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
    batches: Callable[[], Iterable[Tensor]] | None = None,
    after_step: Callable[[Step], None] | None = None,
    after_epoch: Callable[[int], None] | None = None,
    title: str = "training",
) -> History:
    """Minimise `loss` over `size` rows, and leave `model` in eval mode.

    With `score` (higher is better; it runs in eval mode without gradients), training stops early and the best
    epoch's weights are restored. `batches` replaces the shuffled batches of an epoch. Wrap the building and the
    training of a model in `seeded` to repeat a run.
    """
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optimizer or torch.optim.AdamW(
        trainable, lr=settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    history, started, number = History(), time.perf_counter(), 0
    best: dict[str, Tensor] = {}
    averages = [parameter.detach().clone() for parameter in trainable] if settings.average else []
    steps = settings.epochs * math.ceil(size / settings.batch_size)
    schedule = (
        LambdaLR(optimizer, lambda n: max(min((n + 1) / (0.06 * steps), (1 - n / steps) / 0.94, 1), 0))
        if settings.decay
        else None
    )
    with _progress(title, settings) as report:
        for epoch in range(settings.epochs):
            model.train()
            total, first = torch.zeros(()), number
            for rows in batches() if batches else torch.randperm(size).split(settings.batch_size):
                step = Step(rows, epoch, number)
                optimizer.zero_grad()
                value = loss(step)
                value.backward()
                if settings.clip is not None:
                    nn.utils.clip_grad_norm_(trainable, settings.clip)
                optimizer.step()
                if schedule:
                    schedule.step()
                if averages:
                    _blend(averages, trainable, max(1 - settings.average, 4 / (number + 4)))
                if after_step:
                    after_step(step)
                total, number = total + value.detach(), number + 1
            history.losses.append(float(total) / max(number - first, 1))
            if not math.isfinite(history.losses[-1]):
                raise InputError(f"{title}: the loss is not finite in epoch {epoch + 1}. Lower the learning rate.")
            model.eval()
            with torch.no_grad(), _using(trainable, averages):
                if score:
                    history.scores.append(float(score()))
                if not score or not best or history.scores[-1] > history.scores[history.best_epoch]:
                    history.best_epoch = epoch
                    if score or averages:
                        best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            report(history)
            if epoch - history.best_epoch >= settings.patience:
                break
            if after_epoch:
                after_epoch(epoch)
    if best:
        model.load_state_dict(best)
    model.eval()
    history.seconds = time.perf_counter() - started
    return history


@torch.no_grad()
def _blend(averages: list[Tensor], parameters: list[nn.Parameter], share: float) -> None:
    for average, parameter in zip(averages, parameters, strict=True):
        average.lerp_(parameter, share)


@contextmanager
def _using(parameters: list[nn.Parameter], values: list[Tensor]) -> Iterator[None]:
    """Let the parameters hold `values`, if there are any, inside the block."""
    own = [parameter.data for parameter in parameters]
    for parameter, value in zip(parameters, values, strict=False):
        parameter.data = value
    try:
        yield
    finally:
        for parameter, value in zip(parameters, own, strict=True):
            parameter.data = value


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
            bar.update(task, advance=1, description=line)
            if not console.is_terminal and time.monotonic() - printed > 10:
                console.print(line)
                line, printed = "", time.monotonic()

        yield report
    if line:
        console.print(line)
