"""`logicnet stl check`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from logicnet.cli.options import Encoding, Json, Sheet
from logicnet.cli.output import print_json
from logicnet.cli.stl import shared
from logicnet.errors import InputError, RuleError

if TYPE_CHECKING:
    from logicnet.io.files import DataFile
    from logicnet.stl.monitoring.monitor import LogMonitor, Outcome
    from logicnet.stl.monitoring.requirements import Requirement
    from logicnet.stl.readers.recording import Recording, SignalRequest


def check(
    data: shared.SignalData,
    formula: Annotated[str | None, typer.Option("--formula", "-f", help='Such as "always[0,5s](x > 0)".')] = None,
    formula_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A `name: formula` on each line, or RTAMT's specification.")
    ] = None,
    max_gap: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2s: a value that is older counts as unknown.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="DIR", help="Folder for a picture of each requirement.")] = None,
    places: Annotated[
        int | None, typer.Option(min=1, help="Places of failure to list for each requirement (10; with --json, 1000).")
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Check this model's windows and features.")] = None,
    variable: shared.Variables = None,
    rate: shared.Rate = None,
    time: shared.TimeColumn = None,
    time_unit: shared.TimeUnit = None,
    out: shared.TableOut = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    as_json: Json = False,
) -> None:
    """Say whether each log satisfies each requirement, by how much, and where not. Exits 1 unless all hold.

    --out writes the robustness at every sample.
    """
    from logicnet.cli.stl.verdicts import check_report, print_report
    from logicnet.io.files import DataFile
    from logicnet.stl.monitoring.monitor import LogMonitor

    requirements = _read_requirements(formula, formula_file)
    longest = _seconds(max_gap) if max_gap else None
    request = shared.signal_request(variable, rate, time, time_unit)
    recordings = _read_logs(DataFile(data, encoding, sheet), request, requirements, model)
    if out:
        shared.refuse_inputs(out, recordings, data, formula_file)
    most = places or (1000 if as_json else 10)
    logs = [LogMonitor(recording, longest) for recording in recordings]
    # For each requirement, its outcome on each log.
    outcomes = [[log.check(requirement, most, traces=bool(out)) for log in logs] for requirement in requirements]
    report = check_report(requirements, logs, outcomes, most)
    if out:
        shared.write_columns(_trace_columns(requirements, recordings, outcomes), out)
    if plot:
        for entry, file in zip(report["requirements"], _draw(plot, requirements, logs, outcomes), strict=True):
            entry["plot"] = str(file)
    if as_json:
        print_json(report)
    else:
        print_report(report)
    raise typer.Exit(0 if report["holds"] else 1)


def _read_requirements(formula: str | None, file: Path | None) -> list["Requirement"]:
    from logicnet.io.files import open_text
    from logicnet.stl.monitoring.requirements import parse_requirements

    if (formula is None) == (file is None):
        raise InputError('Give one formula, with --formula "always(x > 0)", or a file of them with --formula-file.')
    if file:
        with open_text(file) as stream:
            formula = stream.read()
    try:
        return parse_requirements(formula or "")
    except RuleError as error:
        raise error.prefixed(f"{file or '--formula'}, ") from None


def _seconds(text: str) -> float:
    from logicnet.stl.ast import SECONDS

    match = re.fullmatch(rf"\s*(\d+\.?\d*|\.\d+)\s*({'|'.join(SECONDS)})?\s*", text)
    if not match or not float(match[1]):
        raise InputError(f'--max-gap should be a time above 0, such as 2s or 500ms; got "{text}".')
    return float(match[1]) * SECONDS[match[2] or "s"]


def _read_logs(
    data: "DataFile", request: "SignalRequest", requirements: Sequence["Requirement"], model: Path | None
) -> list["Recording"]:
    from logicnet.stl.ast import FormulaTree
    from logicnet.stl.readers.recordings import read_recordings

    if model:
        recordings = _as_features(model, data, request)
    else:
        everything = FormulaTree("and", tuple(requirement.formula for requirement in requirements))
        request = replace(request, channels=everything.numeric_names, optional=everything.compared_names)
        recordings = read_recordings(data, replace(request, labelled=False))
    timed = next((r for r in requirements if r.formula.needs_clock and not r.rtamt), None)
    for recording in recordings:
        if timed and not recording.rate and not (recording.clock and recording.clock.unit):
            advice = "Name its column of time stamps with --time, or give --rate."
            if recording.clock:
                advice = "Say what its stamps count with --time-unit, or give --rate."
            cause = f'{recording.name}: "{timed.name}" is about seconds, so it needs the sampling period.'
            raise InputError(cause, hint=advice)
    return recordings


def _as_features(folder: Path, data: "DataFile", request: "SignalRequest") -> list["Recording"]:
    """Each of a model's examples as a recording of its own."""
    from logicnet.stl.model import FormulaModel
    from logicnet.stl.readers.recording import Recording

    model = FormulaModel.load(folder)
    pipeline = model.pipeline
    recordings = shared.read_for_model(model, data, request)
    if not pipeline.has_windows:
        return recordings
    examples = shared.examples_of(pipeline, recordings)
    rate = pipeline.settings.rate if pipeline.is_raw else None
    windows = []
    for owner, start, values in zip(examples.owners, examples.starts, examples.values, strict=True):
        whole = recordings[owner]
        name = f"{whole.name}, from sample {start}"
        windows.append(Recording(name, values, tuple(pipeline.channels), whole.group, rate=rate, file=whole.file))
    return windows


def _trace_columns(
    requirements: Sequence["Requirement"], recordings: Sequence["Recording"], outcomes: Sequence[Sequence["Outcome"]]
) -> dict[str, Any]:
    import numpy as np

    sizes = [recording.values.shape[1] for recording in recordings]
    columns = {"recording": np.array([recording.name for recording in recordings], object).repeat(sizes)}
    columns["sample"] = np.concatenate([np.arange(size) for size in sizes])
    times = [recording.times for recording in recordings if recording.times is not None]
    if len(times) == len(recordings):
        columns["time"] = np.concatenate(times)
    for requirement, own in zip(requirements, outcomes, strict=True):
        name = "robustness" if len(requirements) == 1 else f"robustness_{requirement.name}"
        columns[name] = np.concatenate([outcome.trace for outcome in own if outcome.trace is not None]) + 0.0
    return columns


def _draw(
    folder: Path,
    requirements: Sequence["Requirement"],
    logs: Sequence["LogMonitor"],
    outcomes: Sequence[Sequence["Outcome"]],
) -> list[Path]:
    """A picture of each requirement, on the log that does worst."""
    from logicnet.cli.stl.verdicts import worst_of
    from logicnet.io.files import writing
    from logicnet.stl.plots.requirements import draw_requirement

    files = []
    for number, (requirement, own) in enumerate(zip(requirements, outcomes, strict=True), 1):
        log = logs[worst_of(own)]
        stem = re.sub(r"[^\w-]+", "_", requirement.name).strip("_")[:60]
        files.append(folder / f"{number}-{stem}.png")
        with writing(files[-1]) as stream:
            stream.write(draw_requirement(log, requirement, log.check(requirement, 10_000, traces=True)))
    return files
