"""`logicnet stl`: check signals against a temporal formula, learn formulas, and apply them."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from logicnet.cli.options import Json, ModelIn, ModelOut, Seed
from logicnet.cli.output import note, print_json, print_table, printable
from logicnet.cli.training import report_on
from logicnet.errors import InputError, RuleError, listing

if TYPE_CHECKING:
    from logicnet.stl.check import Verdict
    from logicnet.stl.model import Model, Pipeline
    from logicnet.stl.readers.recordings import Recording

app = typer.Typer(help="Temporal logic: check signals, and learn formulas from them.", no_args_is_help=True)

Data = Annotated[
    Path, typer.Argument(metavar="DATA", help="CSV or another table, .tsv, .ts, .npz, .mat, WAV, or an index of files.")
]
Variables = Annotated[
    list[str] | None,
    typer.Option("--variable", metavar="NAME", help="The array to read in .mat or .npz; may hold *, and be repeated."),
]
Rate = Annotated[float | None, typer.Option(metavar="HZ", help="Sampling rate, where the file does not give one.")]
Label = Annotated[str | None, typer.Option(metavar="NAME", help="The column or variable that holds the class.")]
Out = Annotated[Path | None, typer.Option(metavar="FILE", help="Table to write; its extension picks the format.")]

VIBRATION_WINDOW, VIBRATION_RATE = 2048, 500
SHOWN = 10  # violations printed for each recording


@app.command()
def check(
    data: Data,
    formula: Annotated[str | None, typer.Option("--formula", "-f", help='Such as "always[0,50](x > 0)".')] = None,
    formula_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Read the formula from a file.")] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Check this model's windows and features.")] = None,
    variable: Variables = None,
    rate: Rate = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Say whether each recording satisfies a formula, by how much, and where not. Exits 1 if any does not.

    --out writes the robustness at every sample.
    """
    from logicnet.io.files import open_text
    from logicnet.stl import check as checking
    from logicnet.stl.parser import parse
    from logicnet.stl.readers.recordings import Reading, read_recordings

    if (formula is None) == (formula_file is None):
        raise InputError('Give one formula, with --formula "always(x > 0)" or with --formula-file.')
    if formula_file:
        with open_text(formula_file) as stream:
            formula = stream.read()
    try:
        parsed = parse(formula or "")
    except RuleError as error:
        raise RuleError(f"{formula_file or '--formula'}, {error}") from None
    if model:
        recordings = _as_features(*_load(model, data, variable, rate))
    else:
        recordings = read_recordings(data, Reading(parsed.signals, variable or (), rate=rate, labelled=False))
    verdicts = checking.check(parsed, recordings)
    if out:
        _write(_trace_columns(recordings, verdicts), out, recordings, data, formula_file)
    required, passed = checking.requirement(parsed), sum(verdict.holds for verdict in verdicts)
    if as_json:
        reports = [_report(recording, verdict, None) for recording, verdict in zip(recordings, verdicts, strict=True)]
        print_json({"formula": str(required), "holds": passed == len(verdicts), "recordings": reports})
    else:
        print(f"formula: {required}")
        for recording, verdict in zip(recordings, verdicts, strict=True):
            _print_verdict(_report(recording, verdict, SHOWN), len(verdict.violations))
        if len(verdicts) > 1:
            print(f"{passed} of {len(verdicts)} satisfy the formula.")
    if empty := [r.name for r, v in zip(recordings, verdicts, strict=True) if abs(v.robustness) == float("inf")]:
        note(f"note: the robustness of {listing(empty, 3)} is infinite: an interval may lie past the signal's end.")
    raise typer.Exit(int(passed < len(verdicts)))


def _report(recording: "Recording", verdict: "Verdict", most: int | None) -> dict[str, Any]:
    times = recording.times
    violations = [
        {"part": str(v.part), "first": v.first, "last": v.last, "worst": v.worst}
        | ({} if times is None else {"from": _stamp(times[v.first]), "to": _stamp(times[v.last])})
        for v in verdict.violations[:most]
    ]
    return {"name": recording.name, "holds": verdict.holds, "robustness": verdict.robustness, "violations": violations}


def _stamp(stamp: Any) -> str | float:
    return stamp if isinstance(stamp, str) else float(stamp)


def _print_verdict(report: dict[str, Any], count: int) -> None:
    outcome = "holds" if report["holds"] else "violated"
    print(printable(f"{report['name']}: {outcome}, robustness {report['robustness']:.6g}"))
    for v in report["violations"]:
        single = v["first"] == v["last"]
        place = f"sample {v['first']}" if single else f"samples {v['first']} to {v['last']}"
        if "from" in v:
            place += f" (time {v['from']})" if single else f" (time {v['from']} to {v['to']})"
        print(printable(f"  {place}: {v['part']} fails by {0.0 - v['worst']:.6g}"))
    if count > SHOWN:
        print(f"  and {count - SHOWN} more; --json lists them all.")


def _trace_columns(recordings: Sequence["Recording"], verdicts: Sequence["Verdict"]) -> dict[str, Any]:
    import numpy as np

    sizes = [len(verdict.trace) for verdict in verdicts]
    columns = {"recording": np.array([r.name for r in recordings], object).repeat(sizes)}
    columns["sample"] = np.concatenate([np.arange(size) for size in sizes])
    if len(times := [r.times for r in recordings if r.times is not None]) == len(recordings):
        columns["time"] = np.concatenate(times)
    return {**columns, "robustness": np.concatenate([verdict.trace for verdict in verdicts]) + 0.0}


def _write(columns: dict[str, Any], out: Path, recordings: Sequence["Recording"], *inputs: Path | None) -> None:
    import pandas as pd

    from logicnet.io.files import refuse_overwrite
    from logicnet.io.table_files import write_table

    refuse_overwrite(out, *filter(None, {*inputs, *(recording.file for recording in recordings)}))
    write_table(pd.DataFrame(columns), out)


def _load(
    folder: Path, data: Path, variables: list[str] | None, rate: float | None, label: str | None = None
) -> tuple["Model", list["Recording"]]:
    """A saved model, and recordings read as its training data was."""
    from logicnet.stl.model import Model
    from logicnet.stl.readers.recordings import Reading, read_recordings

    model = Model.load(folder)
    pipeline = model.pipeline
    rows = len(pipeline.inputs) == 1 and not pipeline.window
    reading = Reading(pipeline.inputs, variables or model.variables, label, rate=rate, rows=rows)
    recordings = read_recordings(data, reading)
    if pipeline.features and any(recording.rate is None for recording in recordings):
        note(f"note: {data} gives no sampling rate, so it is taken to be the model's {pipeline.rate:g} Hz.")
    return model, recordings


def _as_features(model: "Model", recordings: list["Recording"]) -> list["Recording"]:
    """Each of the model's examples as a recording of its own."""
    pipeline = model.pipeline
    if not pipeline.window:
        return recordings
    examples, channels = pipeline.examples(recordings), tuple(pipeline.channels)
    rate = None if pipeline.features else pipeline.rate
    return [
        replace(r, name=f"{r.name}, from sample {start}", values=values, channels=channels, rate=rate, times=None)
        for r, start, values in zip(
            (recordings[i] for i in examples.owners), examples.starts, examples.values, strict=True
        )
    ]


@app.command()
def fit(
    data: Data,
    out: ModelOut,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Recordings to score the formulas on.")] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.9, help="Share of recordings for a trial score, when there is no test set.")
    ] = 0.2,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Column whose values no split may divide.")] = None,
    label: Label = None,
    channel: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A signal to use; may be repeated.")] = None,
    variable: Variables = None,
    rate: Rate = None,
    features: Annotated[
        Literal["auto", "raw", "bands", "wavelet"],
        typer.Option(help="What formulas read. auto: bands for 2,048 samples or more at 500 Hz or more, else raw."),
    ] = "auto",
    window: Annotated[int | None, typer.Option(min=1, help="Samples in a window (2048 for bands and wavelet).")] = None,
    hop: Annotated[int | None, typer.Option(min=1, help="Samples between windows; by default, no overlap.")] = None,
    bands: Annotated[int | None, typer.Option(min=1, max=1024, help="Frequency bands (16).")] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Time steps of band energy in a window (4).")] = None,
    max_terms: Annotated[int, typer.Option(min=1, max=32, help="Most comparisons in a class's formula.")] = 4,
    method: Annotated[
        Literal["both", "search", "tlnn"],
        typer.Option(help="A search, TLNN from a random start, or one after the other."),
    ] = "both",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Learn a short formula for each class, save them, and draw them over the signals."""
    from logicnet.training.launch import refuse_several

    refuse_several("stl fit")
    from logicnet.io.model_folder import check_destination
    from logicnet.stl.model import PICTURE, Model, hold_out, refuse_leak, scores
    from logicnet.stl.readers.recordings import Reading, read_recordings

    started = time.perf_counter()
    check_destination(out)
    reading = Reading(channel or (), variable or (), label, group, rate)
    recordings = read_recordings(data, reading)
    train = [recording for recording in recordings if recording.split != "test"]
    tested = [recording for recording in recordings if recording.split == "test"]
    if test:
        if test.resolve() == data.resolve():
            raise InputError(f"{test}: is both the training set and the test set.")
        tested = read_recordings(test, replace(reading, channels=recordings[0].channels))
    for recording in (recording for recording in (*train, *tested) if recording.label is None):
        raise InputError(f'{recording.name}: has no label. Add a "label" column, or name yours with --label.')
    if len(classes := {recording.label for recording in train}) < 2:
        raise InputError(f"{data}: a formula tells classes apart, and there is {listing(classes) or 'none'} to learn.")
    refuse_leak(train, tested)
    sizes = {name: size for name, size in (("bands", bands), ("frames", frames)) if size}
    pipeline = _pipeline(train, features, window, hop, sizes)
    examples, test_examples = pipeline.examples(train), pipeline.examples(tested) if tested else None
    shape = f"{len(examples.values)} examples of {examples.lengths.max()} steps from {len(train)} recordings"
    note(f"{shape}; signals: {listing(pipeline.channels, 4)}")

    from logicnet.stl.classifier import FormulaClassifier
    from logicnet.stl.plot import draw

    def learn(examples: Any) -> Model:
        learner = FormulaClassifier(max_terms, method=method, channels=pipeline.channels, random_state=seed)
        learner.set_params(verbose=len(classes) > 2).fit(examples.signals(), examples.labels.astype(str))
        return Model(pipeline, learner.formulas_, learner.min_length_, variable or [])

    def score(model: Model, examples: Any) -> dict[str, Any]:
        predicted = model.predict(model.robustness(examples))
        return {"recordings": len(examples.recordings), **scores(examples.labels, predicted)}

    model = learn(examples)
    results = {"train": score(model, examples)}
    if test_examples:
        results["test"] = score(model, test_examples)
    elif holdout and (parts := hold_out(train, holdout, seed))[1]:
        note(f"holdout: learning again without {len(parts[1])} recordings, to score on them")
        results["holdout"] = score(
            replace(learn(pipeline.examples(parts[0])), min_length=1), pipeline.examples(parts[1])
        )
    if unscored := classes - {label for name in results if name != "train" for label in results[name]["recall"]}:
        note(f"note: {listing(sorted(map(str, unscored)))} had no recording outside training to be scored on.")
    model.save(out, draw(model, examples), results)
    report = report_on(out)
    formulas = {name: str(formula) for name, formula in model.formulas.items()}
    if as_json:
        written = {"picture": str(out / PICTURE), "report": report}
        print_json({"formulas": formulas, "scores": results, **written, "seconds": time.perf_counter() - started})
        return
    print_table([{"class": name, "formula": formula} for name, formula in formulas.items()])
    print()
    print_table([{"set": name, **{k: v for k, v in row.items() if k != "recall"}} for name, row in results.items()])
    note(f"Saved in {out}; the picture is {out / PICTURE}.")


def _pipeline(
    recordings: Sequence["Recording"], kind: str, window: int | None, hop: int | None, sizes: dict[str, Any]
) -> "Pipeline":
    from logicnet.stl.model import Pipeline
    from logicnet.stl.vibration import VibrationFeatures

    rate = next((recording.rate for recording in recordings if recording.rate), None)
    if kind == "auto":
        long = min(recording.values.shape[1] for recording in recordings) >= VIBRATION_WINDOW
        kind = "bands" if long and (rate or 0) >= VIBRATION_RATE else "raw"
    if kind == "raw":
        for name in sizes:
            raise InputError(f"--{name} needs --features bands or wavelet, and these signals would be read raw.")
        if hop and not window:
            raise InputError("--hop is the distance between windows, so it needs --window.")
        return Pipeline(recordings[0].channels, rate, window, hop)
    for recording in recordings:
        if rate is None or recording.rate is None:
            raise InputError(f"{recording.name}: gives no sampling rate, which bands in Hz need. Pass --rate.")
    features = VibrationFeatures(rate or 0, kind, **sizes)
    return Pipeline(recordings[0].channels, rate, window or VIBRATION_WINDOW, hop, features)


@app.command()
def predict(
    folder: ModelIn,
    data: Data,
    out: Out = None,
    label: Label = None,
    variable: Variables = None,
    rate: Rate = None,
    as_json: Json = False,
) -> None:
    """Classify recordings with saved formulas. A recording cut into windows takes the class of most of them.

    --out writes a row for each window, with the robustness of every class.
    """
    import numpy as np

    from logicnet.io.model_folder import model_files
    from logicnet.stl.model import scores

    model, recordings = _load(folder, data, variable, rate, label)
    examples = model.pipeline.examples(recordings)
    robustness, labels = model.robustness(examples), examples.labels
    predicted, labelled = model.predict(robustness), any(recording.label is not None for recording in recordings)
    if out:
        columns = {"recording": [recordings[i].name for i in examples.owners], "start": examples.starts}
        columns |= {"prediction": predicted, **({"label": labels} if labelled else {})}
        columns |= {f"robustness_{name}": column for name, column in zip(model.formulas, robustness.T, strict=True)}
        _write(columns, out, recordings, data, *model_files(folder))
    rows = []
    for recording, votes in zip(
        recordings, np.split(predicted, np.flatnonzero(np.diff(examples.owners)) + 1), strict=True
    ):
        winner, count = Counter(votes).most_common(1)[0]
        row = {"recording": recording.name, "prediction": winner, **({"label": recording.label} if labelled else {})}
        rows.append(row | ({"windows": len(votes), "agreeing": count} if model.pipeline.window else {}))
    result = scores(labels, predicted) if labelled else None
    if as_json:
        print_json({"predictions": rows, "scores": result})
        return
    if not out:
        print_table(rows)
    if result:
        print("accuracy {accuracy:.4f}, balanced {balanced_accuracy:.4f}, on {examples} examples".format(**result))
