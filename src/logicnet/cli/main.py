"""The entry point: gathers the commands, and turns bad input into one message and exit status 2."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from logicnet._version import __version__
from logicnet.cli import apply, check, cyfa, fit, kbqa, report, stl, suggest
from logicnet.cli.output import as_flag, printable
from logicnet.errors import InputError
from logicnet.models import boosting_library

app = typer.Typer(
    help="Teach neural networks what people already know.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (fit.demo, fit.fit, apply.predict, check.check, apply.repair, suggest.suggest, report.report):
    app.command()(command)
app.add_typer(cyfa.app, name="cyfa")
app.add_typer(kbqa.app, name="kbqa")
app.add_typer(stl.app, name="stl")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"logicnet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Options that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit."""
    if arguments is not None:
        _run(arguments)
        return
    # The process is this command's own. Full collections, as libraries load, take half a second and find nothing.
    gc.set_threshold(2000, 10, 1000)
    boosting_library.skips_estimators = True
    statuses: list[int] = []
    atexit.register(_leave_at_once, statuses)  # before any library's handler, so that it runs after them all
    try:
        _run(None)
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            statuses.append(leaving.code)
        raise


def _leave_at_once(statuses: list[int]) -> None:
    """End a command that has its status without freeing torch object by object, which takes most of a second."""
    if statuses:
        with suppress(OSError):  # a closed pipe is left for Python to report
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])


def _run(arguments: list[str] | None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected on Windows, output is in a code page that may lack the characters of a user's names.
            stream.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="logicnet")
    except InputError as error:
        lines = error.message.spelled(as_flag).split("\n")  # they may quote a file's control characters
        print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: there is not enough memory for this input.", file=sys.stderr)
        sys.exit(2)
