"""`logicnet predict`, `check` and `repair`."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from logicnet.cli.options import FileOut, Json, ModelIn, RulesFile, Scheme, Strength
from logicnet.cli.output import note, print_json, printable
from logicnet.errors import InputError

Data = Annotated[Path, typer.Argument(help="A table or a CoNLL file.")]
SHOWN = 200  # broken rules that `check` prints, unless asked for JSON


def _report(rows: int, out: Path, exact: bool, json: bool, **more: int) -> None:
    if not exact:
        note("Some rules are linked or too large to compile, so their probabilities are approximate.")
    if json:
        print_json({"rows": rows, **more, "out": str(out), "exact_inference": exact})
    else:
        print(f"Wrote {rows:,} rows to {out}" + "".join(f"; {count:,} {what}" for what, count in more.items()))


def predict(
    model: ModelIn,
    data: Data,
    out: FileOut,
    bare: Annotated[
        bool, typer.Option("--bare", help="Give the network's own answers, which may break rules.")
    ] = False,
    json: Json = False,
) -> None:
    """Answer for new rows with a saved model."""
    from logicnet.automl.model import RuleModel
    from logicnet.automl.streaming import predict_file
    from logicnet.io.files import refuse_overwrite
    from logicnet.io.model_folder import model_files

    refuse_overwrite(out, data, *model_files(model))
    saved = RuleModel.load(model)
    if bare and saved.method == "conditional":
        raise InputError(
            f"{model}: was trained through the rules, so its bare answers mean nothing. Fit --method distill."
        )
    tally = predict_file(saved, data, out, not bare)
    _report(tally.rows, out, tally.exact, json)


def check(data: Data, rules: RulesFile = None, scheme: Scheme = None, json: Json = False) -> None:
    """Say which rows break which rule. Exits 1 if any does."""
    from logicnet.automl.streaming import check_file
    from logicnet.io.files import Spool

    book, verdicts = check_file(data, rules, scheme)
    if json:
        endings = [
            f'"rule": {dumps(n)}, "hard": {dumps(hard)}}}' for n, hard in zip(book.names, book.hard, strict=True)
        ]
    else:
        endings = [
            f'{"" if hard else "the soft rule "}"{printable(n)}"' for n, hard in zip(book.names, book.hard, strict=True)
        ]
    # Nothing is printed until the whole file has been read, since its last line may still be an error.
    held, rows, broken_rows, count = Spool(), 0, 0, 0
    for some in verdicts:
        (at, rule), place = some.broken.nonzero(), printable(some.place)
        for start in range(0, len(at) if json else min(len(at), SHOWN - count), SHOWN):
            part = slice(start, start + SHOWN if json else SHOWN - count)
            found = zip((at[part] + rows + 1).tolist(), some.lines[at[part]].tolist(), rule[part].tolist(), strict=True)
            if json:
                text = "".join(f',\n  {{"row": {row}, "line": {line}, {endings[i]}' for row, line, i in found)
            else:
                text = "".join(f"{place} {line}: breaks {endings[i]}\n" for _, line, i in found)
            held.put(text.removeprefix("," * (json and not len(held))).encode(errors="replace"))
        rows, broken_rows, count = rows + len(some.lines), broken_rows + int(some.broken.any(1).sum()), count + len(at)
    if json:
        print(f'{{\n "rows": {rows},\n "broken_rows": {broken_rows},\n "violations": [', end="")
    for content in held:
        print(content.decode(), end="")
    if json:
        print("\n ]\n}")
    else:
        if count > SHOWN:
            print(f"... and {count - SHOWN:,} more, which --json lists.")
        print(f"{broken_rows:,} of {rows:,} rows break a rule.")
    raise typer.Exit(1 if broken_rows else 0)


def repair(
    scores: Annotated[
        Path, typer.Argument(help="A table with a probability for each label and class value, and each number.")
    ],
    rules: Annotated[Path, typer.Option(metavar="FILE", help="The rules, or a DIMACS file.")],
    out: FileOut,
    logits: Annotated[bool, typer.Option("--logits", help="The scores are logits, not probabilities.")] = False,
    strength: Strength = 1.0,
    json: Json = False,
) -> None:
    """Turn any model's probabilities into the likeliest answers that obey the rules, and numbers into the nearest."""
    from logicnet.automl.streaming import repair_file
    from logicnet.io.files import refuse_overwrite
    from logicnet.rules import Rules

    refuse_overwrite(out, scores, rules)
    tally = repair_file(Rules.load(rules), scores, out, logits, strength)
    _report(tally.rows, out, tally.exact, json, changed=tally.changed)
