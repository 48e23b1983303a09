"""`logicnet report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from logicnet.cli.options import Encoding, Json, ModelIn, Sheet, TagColumn, TokenColumn
from logicnet.cli.output import note, print_json, print_table, printable

SHOWN_RULES = 10  # under each verdict
SHOWN_OUTPUTS = 200  # of a row


def report(
    model: ModelIn,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="The page. [default: DIR/report.html, or none with --data]"),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score the model and trace its rules on this file.")
    ] = None,
    row: Annotated[int | None, typer.Option(metavar="N", help="Explain this row of --data; the first is 1.")] = None,
    line: Annotated[int | None, typer.Option(metavar="N", help="Explain the row on this line of --data.")] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    token_column: TokenColumn = None,
    tag_column: TagColumn = None,
    json: Json = False,
) -> None:
    """Write one HTML page about a saved model of any kind, and explain what its rules did."""
    from logicnet.io.files import data_file
    from logicnet.io.model_folder import REPORT
    from logicnet.report import write_report

    # A page with a user's cells never lands unasked in a folder that may be shared.
    if out is None and data is None:
        out = model / REPORT
    result = write_report(model, out, data_file(data, encoding, sheet, token_column, tag_column), row=row, line=line)
    if json:
        print_json(result)
        return
    if row is None and line is None:
        if result.get("score"):
            _say(result["score"]["text"])
        _print_verdicts(result["verdicts"])
    else:
        _print_row(result["row"])
    if out is not None:
        note(f"Wrote {out}.")


def _say(text: str) -> None:
    print(printable(text))


def _print_verdicts(verdicts: list[dict[str, Any]]) -> None:
    for verdict in verdicts:
        _say(f"{verdict['title']}. {verdict['text']}".rstrip())
        items = verdict["items"]
        for item in items[:SHOWN_RULES]:
            detail = f": {item['detail']}" if item["detail"] else ""
            name = item["name"] if '"' in item["name"] else f'"{item["name"]}"'
            _say(f"  {name}{detail}")
        if len(items) > SHOWN_RULES:
            print(f"  ... and {len(items) - SHOWN_RULES:,} more, which --json lists.")


def _print_row(row: dict[str, Any]) -> None:
    if row["changed"]:
        _say(f"{row['place']}: the rules changed {row['changed']:,} output(s).")
    else:
        _say(f"{row['place']}: no rule changed the answer.")
    outputs = row["outputs"]
    words = (row["cells"] or {}).get("words")
    if outputs:
        print_table([_output_line(output, words) for output in outputs[:SHOWN_OUTPUTS]])
    if len(outputs) > SHOWN_OUTPUTS:
        print(f"... and {len(outputs) - SHOWN_OUTPUTS:,} more, which --json lists.")
    for rule in row["broken_after"][:SHOWN_RULES]:
        _say(f'The answer breaks the soft rule "{rule["name"]}".')
    if row["raw"]:
        note("This model was trained through the rules and leans on them, so its own answers are only raw scores.")


def _output_line(output: dict[str, Any], words: list[str] | None) -> dict[str, Any]:
    line = {"output": output["output"]}
    if words:
        line["word"] = words[output["position"]]
    causes = "; ".join(rule["name"] for rule in output["rules"])
    if output["changed"] and not causes:
        causes = "no single rule"
    return line | {
        "model alone": output["before"],
        "answer": output["after"],
        "label": output["target"],
        "p alone": output.get("p_before"),
        "p with rules": output.get("p_after"),
        "changed by": causes,
    }
