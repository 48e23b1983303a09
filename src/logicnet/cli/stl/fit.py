"""`logicnet stl fit`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from logicnet.cli.options import Encoding, Json, ModelOut, Seed, Sheet
from logicnet.cli.output import note, print_json, print_table, printable
from logicnet.cli.stl import shared
from logicnet.cli.training import report_on
from logicnet.errors import InputError, listing

if TYPE_CHECKING:
    from logicnet.io.files import DataFile
    from logicnet.stl.model import FormulaModel
    from logicnet.stl.readers.recording import Recording, SignalRequest

FEATURES_HELP = (
    "What formulas read. auto: envelope if the bearing is given, bands for 2,048 samples or more at 500 Hz or more, "
    "else raw."
)


def fit(
    data: shared.SignalData,
    out: ModelOut,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Recordings to score the formulas on.")] = None,
    holdout: Annotated[
        float, typer.Option(min=0, max=0.9, help="Share of recordings for a trial score, when there is no test set.")
    ] = 0.2,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Column whose values no split may divide.")] = None,
    label: shared.Label = None,
    channel: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A signal to use; may be repeated.")] = None,
    variable: shared.Variables = None,
    rate: shared.Rate = None,
    time: shared.TimeColumn = None,
    time_unit: shared.TimeUnit = None,
    features: Annotated[
        Literal["auto", "raw", "bands", "wavelet", "envelope"], typer.Option(help=FEATURES_HELP)
    ] = "auto",
    window: Annotated[int | None, typer.Option(min=1, help="Samples in a window (2048 for bands and wavelet).")] = None,
    hop: Annotated[int | None, typer.Option(min=1, help="Samples between windows (a window; envelope: half).")] = None,
    bands: Annotated[int | None, typer.Option(min=1, max=1024, help="Frequency bands (16).")] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Time steps of band energy in a window (4).")] = None,
    revolutions: Annotated[
        int | None, typer.Option(min=8, max=10**6, help="Turns of the shaft in an envelope window (32).")
    ] = None,
    rpm: shared.Rpm = None,
    bpfi: shared.Bpfi = None,
    bpfo: shared.Bpfo = None,
    bsf: shared.Bsf = None,
    baseline_rms: shared.BaselineRms = None,
    max_terms: Annotated[
        int | None, typer.Option(min=1, max=32, help="Most comparisons in a class's formula (4 to 16, by the classes).")
    ] = None,
    method: Annotated[
        Literal["search", "tlnn", "both"],
        typer.Option(help="A search, TLNN from a random start, or one after the other. TLNN also gives weights."),
    ] = "search",
    style: Annotated[
        Literal["auto", "concise", "robust", "detailed"],
        typer.Option(help="Few terms, wide margins, or many narrow clauses. auto chooses on the training set."),
    ] = "auto",
    derived: Annotated[bool, typer.Option(help="Let terms read slopes, means and roughness of raw signals.")] = True,
    seed: Seed = 0,
    encoding: Encoding = None,
    sheet: Sheet = None,
    as_json: Json = False,
) -> None:
    """Learn a short formula for each class, save them, and draw them over the signals."""
    from logicnet.training.launch import refuse_several

    refuse_several("stl fit")
    from logicnet.io.files import DataFile, data_file
    from logicnet.io.model_folder import check_destination
    from logicnet.stl.model import PICTURE, FormulaModel
    from logicnet.stl.pipeline import FeatureChoice, pipeline_for
    from logicnet.stl.scores import hold_out, poor_fit

    started = perf_counter()
    check_destination(out)
    machine = {"rpm": rpm, "bpfi": bpfi, "bpfo": bpfo, "bsf": bsf, "baseline_rms": baseline_rms}
    request = shared.signal_request(variable, rate, time, time_unit, **machine)
    request = replace(request, channels=channel or (), label=label, group=group)
    train, tested = _read_sets(DataFile(data, encoding, sheet), data_file(test, encoding, sheet), request)
    pipeline = pipeline_for(train, FeatureChoice(features, window, hop, bands, frames, revolutions, rpm))
    examples = shared.examples_of(pipeline, train)
    test_examples = shared.examples_of(pipeline, tested) if tested else None
    shape = f"{len(examples.values)} examples of {examples.lengths.max()} steps from {len(train)} recordings"
    note(f"{shape}; signals: {listing(pipeline.channels, 4)}")

    parameters = {"max_terms": max_terms, "method": method, "style": style, "derived": derived, "verbose": True}
    model = replace(FormulaModel.learn(pipeline, examples, seed, **parameters), variables=variable or [])
    scores = {"train": model.score(examples)}
    kept, held = hold_out(train, holdout, seed) if holdout and not tested else (train, [])
    if test_examples:
        scores["test"] = model.score(test_examples)
    elif held:
        note(f"holdout: learning again without {len(held)} recordings, to score on them")
        trial = FormulaModel.learn(pipeline, examples.of(kept), seed, **parameters)
        scores["holdout"] = replace(trial, min_length=1).score(examples.of(held))
    scored = {name for part in ("test", "holdout") if part in scores for name in scores[part]["recall"]}
    unscored = [name for name in model.formulas if name not in scored]
    if unscored:
        note(f"note: {listing(unscored)} had no recording outside training to be scored on.")

    from logicnet.stl.plots.formulas import draw_formulas

    model.save(out, draw_formulas(model, examples), scores)
    report = report_on(out)
    complaint = poor_fit(scores["train"]["recall"])
    if as_json:
        result: dict[str, Any] = {"formulas": {name: str(formula) for name, formula in model.formulas.items()}}
        if model.weighted:
            result["weighted_formulas"] = {name: str(formula) for name, formula in model.weighted.items()}
        result |= {"scores": scores, "poor_fit": bool(complaint), "picture": str(out / PICTURE), "report": report}
        print_json(result | {"seconds": perf_counter() - started})
    else:
        _print_model(model, scores)
        note(f"Saved in {out}; the picture is {out / PICTURE}.")
    if complaint:
        note(f"warning: {printable(complaint)}")


def _read_sets(
    data: "DataFile", test: "DataFile | None", request: "SignalRequest"
) -> tuple[list["Recording"], list["Recording"]]:
    """The labelled recordings to learn from, and those to score on."""
    from logicnet.stl.readers.recordings import read_recordings
    from logicnet.stl.scores import refuse_leak

    recordings = read_recordings(data, request)
    train = [recording for recording in recordings if recording.split != "test"]
    tested = [recording for recording in recordings if recording.split == "test"]
    if test:
        if Path(test).resolve() == Path(data).resolve():
            raise InputError(f"{test}: is both the training set and the test set.")
        tested = read_recordings(test, replace(request, channels=recordings[0].channels))
    for recording in (*train, *tested):
        if recording.label is None:
            raise InputError(f'{recording.name}: has no label. Add a "label" column, or name yours with --label.')
    classes = {recording.label for recording in train}
    if len(classes) < 2:
        raise InputError(f"{data}: a formula tells classes apart, and there is {listing(classes) or 'none'} to learn.")
    refuse_leak(train, tested)
    return train, tested


def _print_model(model: "FormulaModel", scores: Mapping[str, Mapping[str, Any]]) -> None:
    from logicnet.stl.ast import with_few_weights

    rows = []
    for name, formula in model.formulas.items():
        rows.append({"class": name, "formula": str(formula)})
        if model.weighted:
            rows.append({"class": "  weighted", "formula": with_few_weights(model.weighted[name])})
    print_table(rows)
    print()
    print_table([{"set": name, **{k: v for k, v in row.items() if k != "recall"}} for name, row in scores.items()])
