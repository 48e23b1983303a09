"""`logicnet stl predict`."""

from collections import Counter
from dataclasses import replace
from typing import Any

from logicnet.cli.options import Encoding, Json, ModelIn, Sheet
from logicnet.cli.output import print_json, print_table
from logicnet.cli.stl import shared


def predict(
    folder: ModelIn,
    data: shared.SignalData,
    out: shared.TableOut = None,
    label: shared.Label = None,
    variable: shared.Variables = None,
    rate: shared.Rate = None,
    time: shared.TimeColumn = None,
    time_unit: shared.TimeUnit = None,
    rpm: shared.Rpm = None,
    bpfi: shared.Bpfi = None,
    bpfo: shared.Bpfo = None,
    bsf: shared.Bsf = None,
    baseline_rms: shared.BaselineRms = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    as_json: Json = False,
) -> None:
    """Classify recordings with saved formulas. A recording cut into windows takes the class of most of them.

    --out writes a row for each window, with the robustness of every class.
    """
    import numpy as np

    from logicnet.io.files import DataFile
    from logicnet.io.model_folder import model_files
    from logicnet.stl.model import FormulaModel
    from logicnet.stl.scores import class_scores

    model = FormulaModel.load(folder)
    machine = {"rpm": rpm, "bpfi": bpfi, "bpfo": bpfo, "bsf": bsf, "baseline_rms": baseline_rms}
    request = replace(shared.signal_request(variable, rate, time, time_unit, **machine), label=label)
    recordings = shared.read_for_model(model, DataFile(data, encoding, sheet), request)
    examples = shared.examples_of(model.pipeline, recordings)
    robustness = model.robustness(examples)
    predicted = model.predict(robustness)
    is_labelled = any(recording.label is not None for recording in recordings)
    if out:
        shared.refuse_inputs(out, recordings, data, *model_files(folder))
        names = [recordings[owner].name for owner in examples.owners]
        columns = {"recording": names, "start": examples.starts, "prediction": predicted}
        if is_labelled:
            columns["label"] = examples.labels
        for name, column in zip(model.formulas, robustness.T, strict=True):
            columns[f"robustness_{name}"] = column
        shared.write_columns(columns, out)
    rows = []
    by_recording = np.split(predicted, np.flatnonzero(np.diff(examples.owners)) + 1)
    for recording, votes in zip(recordings, by_recording, strict=True):
        winner, count = Counter(votes).most_common(1)[0]
        row: dict[str, Any] = {"recording": recording.name, "prediction": winner}
        if is_labelled:
            row["label"] = recording.label
        if model.pipeline.has_windows:
            row |= {"windows": len(votes), "agreeing": count}
        rows.append(row)
    scores = class_scores(examples.labels, predicted) if is_labelled else None
    if as_json:
        print_json({"predictions": rows, "scores": scores})
        return
    if not out:
        print_table(rows)
    if scores:
        print("accuracy {accuracy:.4f}, balanced {balanced_accuracy:.4f}, on {examples} examples".format(**scores))
