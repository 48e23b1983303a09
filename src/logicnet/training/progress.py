"""Showing how a training is going."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from logicnet.training.state import History

LOG_SECONDS = 10


@contextmanager
def epoch_reporter(title: str, epochs: int, shown: bool) -> Iterator[Callable[[History], None]]:
    """Yield a function to call after each epoch. A terminal gets a live bar, and a log a line every few seconds."""
    if not shown:
        yield lambda history: None
        return
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    unprinted = title
    printed_at = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title, total=epochs)

        def report(history: History) -> None:
            nonlocal unprinted, printed_at
            unprinted = f"{title}: epoch {len(history.losses)}, loss {history.losses[-1]:.4g}"
            if history.scores:
                unprinted += f", best validation score {history.scores[history.best_epoch]:.4f}"
            bar.update(task, completed=len(history.losses), description=unprinted)
            if not console.is_terminal and time.monotonic() - printed_at > LOG_SECONDS:
                console.print(unprinted)
                unprinted = ""
                printed_at = time.monotonic()

        yield report
    if unprinted:
        console.print(unprinted)
