"""The options of the `stl` commands, and their reading and writing of files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from logicnet.cli.output import note
from logicnet.errors import Message

if TYPE_CHECKING:
    from logicnet.io.files import PathLike
    from logicnet.stl.model import FormulaModel
    from logicnet.stl.pipeline import SignalExamples, SignalPipeline
    from logicnet.stl.readers.recording import Recording, SignalRequest

SignalData = Annotated[
    Path, typer.Argument(metavar="DATA", help="CSV or another table, .tsv, .ts, .npz, .mat, WAV, or an index of files.")
]
Variables = Annotated[
    list[str] | None,
    typer.Option("--variable", metavar="NAME", help="The array to read in .mat or .npz; may hold *, and be repeated."),
]
Rate = Annotated[float | None, typer.Option(metavar="HZ", help="Sampling rate, where the file does not give one.")]
Label = Annotated[str | None, typer.Option(metavar="NAME", help="The column or variable that holds the class.")]
TableOut = Annotated[Path | None, typer.Option(metavar="FILE", help="Table to write; its extension picks the format.")]
TimeColumn = Annotated[str | None, typer.Option("--time", metavar="NAME", help="The column of time stamps.")]
TimeUnit = Annotated[
    Literal["ns", "us", "ms", "s", "min", "h", "d"] | None,
    typer.Option(help="What the numbers of the time column count, where its name does not say."),
]
Rpm = Annotated[float | None, typer.Option(min=1e-3, help="Shaft speed, where the index has no rpm column.")]
Bpfi = Annotated[float | None, typer.Option(metavar="X", help="Inner-race fault frequency, in shaft speeds.")]
Bpfo = Annotated[float | None, typer.Option(metavar="X", help="Outer-race fault frequency, in shaft speeds.")]
Bsf = Annotated[float | None, typer.Option(metavar="X", help="Ball spin frequency, in shaft speeds.")]
BaselineRms = Annotated[float | None, typer.Option(metavar="X", help="The machine's RMS in good health.")]


def signal_request(
    variables: Sequence[str] | None,
    rate: float | None,
    time: str | None,
    time_unit: str | None,
    **machine: float | None,
) -> "SignalRequest":
    """What the options that all three commands have ask of a file."""
    from logicnet.stl.ast import SECONDS
    from logicnet.stl.readers.recording import SignalRequest

    return SignalRequest(
        variables=variables or (),
        rate=rate,
        time=time,
        time_unit=SECONDS[time_unit] if time_unit else None,
        machine={name: value for name, value in machine.items() if value is not None},
    )


def read_for_model(model: "FormulaModel", data: "PathLike", request: "SignalRequest") -> list["Recording"]:
    """Recordings, read as the model's training data was."""
    from logicnet.stl.readers.recordings import read_recordings

    inputs = model.pipeline.settings.inputs
    rows = len(inputs) == 1 and not model.pipeline.has_windows
    variables = request.variables or model.variables
    return read_recordings(data, replace(request, channels=inputs, variables=variables, rows=rows))


def examples_of(pipeline: "SignalPipeline", recordings: Sequence["Recording"]) -> "SignalExamples":
    """The examples, with a note on whatever was filled in or assumed."""
    examples = pipeline.examples(recordings)
    for remark in pipeline.remarks(recordings):
        note(Message("note: ", remark))
    return examples


def refuse_inputs(out: Path, recordings: Sequence["Recording"], *inputs: Path | None) -> None:
    """Stop a result from being written over anything that was read."""
    from logicnet.io.files import refuse_overwrite

    refuse_overwrite(out, *filter(None, {*inputs, *(recording.file for recording in recordings)}))


def write_columns(columns: Mapping[str, Any], out: Path) -> None:
    """Write a table."""
    import pandas as pd

    from logicnet.io.table_files import write_table

    write_table(pd.DataFrame(columns), out)
