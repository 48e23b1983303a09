"""What the commands that can train on a GPU, in several processes and from a checkpoint have in common."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logicnet.cli.output import as_flag, note

if TYPE_CHECKING:
    from logicnet.training.job import Job

Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. [default: cpu; under a launcher, a GPU if any]")
]
CheckpointEvery = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Time between checkpoints, or inf for none. [default: 10 or more]"),
]


def report_on(out: Path) -> str:
    """Write the page of a model that was just saved, and give its path."""
    from logicnet.io.model_folder import REPORT
    from logicnet.report import write_report

    write_report(out, out / REPORT)
    note(f"The report is {out / REPORT}.")
    return str(out / REPORT)


def job_for(out: Path, device: str | None, checkpoint_every: float | None) -> AbstractContextManager["Job"]:
    """As `started`. A single process refuses a bad `out` before it waits for torch to load."""
    from logicnet.io.model_folder import check_destination
    from logicnet.training.launch import Launch

    if Launch.read().count == 1:
        check_destination(out)
    from logicnet.training.job import started

    return started(out, device, checkpoint_every, spell_option=as_flag)
