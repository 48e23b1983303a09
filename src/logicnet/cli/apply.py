"""`logicnet predict` and `logicnet repair`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logicnet.cli.options import Data, Encoding, FileOut, Json, ModelIn, Sheet, SinglePath, Strength, TokenColumn
from logicnet.cli.output import note, print_json, printable
from logicnet.errors import InputError, Message

if TYPE_CHECKING:
    from logicnet.automl.streaming import WrittenRows


def _report(tally: "WrittenRows", out: Path, json: bool, **counts: int) -> None:
    from logicnet.automl.label_checks import undecided_note

    if tally.refusal is not None:
        note(Message("Some probabilities were left empty. The answers still follow the rules. ", tally.refusal.cause))
    elif not tally.exact:
        note("Some rules are linked or too large to compile, so their probabilities are approximate.")
    if tally.undecided:
        note(undecided_note(tally.undecided, tally.rows))
    for change in tally.changed_columns:
        note(printable(f"Warning: {change.message}"))
    if json:
        result = {"rows": tally.rows, **counts, "out": str(out), "exact_inference": tally.exact}
        if tally.undecided:
            result["undecided_rows"] = tally.undecided
        if tally.changed_columns:
            result["changed_columns"] = {change.column: change.kind for change in tally.changed_columns}
        print_json(result)
    else:
        rows = "1 row" if tally.rows == 1 else f"{tally.rows:,} rows"
        print(f"Wrote {rows} to {out}", *(f"{count:,} {what}" for what, count in counts.items()), sep="; ")


def predict(
    model: ModelIn,
    data: Data,
    out: FileOut,
    bare: Annotated[
        bool, typer.Option("--bare", help="Give the network's own answers, which may break rules.")
    ] = False,
    token_column: TokenColumn = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    json: Json = False,
) -> None:
    """Answer for new rows with a saved model."""
    from logicnet.automl.methods import METHODS
    from logicnet.automl.model import RuleModel
    from logicnet.automl.streaming import predict_file
    from logicnet.io.files import DataFile, refuse_overwrite
    from logicnet.io.model_folder import model_files

    refuse_overwrite(out, data, *model_files(model))
    saved = RuleModel.load(model)
    if bare and METHODS[saved.method].bare is None:
        raise InputError(
            f"{model}: was trained through the rules, so its bare answers mean nothing. Fit --method distill."
        )
    tally = predict_file(saved, DataFile(data, encoding, sheet, token_column), out, not bare)
    _report(tally, out, json)


def repair(
    scores: Annotated[
        Path, typer.Argument(help="A table with a probability for each label and class value, and each number.")
    ],
    rules: Annotated[Path, typer.Option(metavar="FILE", help="The rules, a taxonomy, or DIMACS.")],
    out: FileOut,
    single_path: SinglePath = False,
    logits: Annotated[bool, typer.Option("--logits", help="The scores are logits, not probabilities.")] = False,
    strength: Strength = 1.0,
    encoding: Encoding = None,
    sheet: Sheet = None,
    json: Json = False,
) -> None:
    """Turn any model's probabilities into the likeliest answers that obey the rules, and numbers into the nearest."""
    from logicnet.automl.loading import rule_request
    from logicnet.automl.streaming import repair_file
    from logicnet.io.files import DataFile, refuse_overwrite

    refuse_overwrite(out, scores, rules)
    request = rule_request(scores, rules, single_path=single_path)
    tally = repair_file(request, DataFile(scores, encoding, sheet), out, logits, strength)
    _report(tally, out, json, changed=tally.changed)
