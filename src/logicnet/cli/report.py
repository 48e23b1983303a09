"""`logicnet report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from logicnet.cli.options import Json, ModelIn
from logicnet.cli.output import note, print_json, print_table, printable

SHOWN, OUTPUTS = 10, 200  # rules printed under each verdict, and outputs of a row


def report(
    model: ModelIn,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="The page. [default: DIR/report.html, or none with --data]"),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Count and trace the rules on this file, and show its cells.")
    ] = None,
    row: Annotated[int | None, typer.Option(metavar="N", help="Explain this row of --data; the first is 1.")] = None,
    line: Annotated[int | None, typer.Option(metavar="N", help="Explain the row on this line of --data.")] = None,
    json: Json = False,
) -> None:
    """Write one HTML page about a saved model of any kind, and explain what its rules did."""
    from logicnet.io.model_folder import REPORT
    from logicnet.report import write_report

    # A page with a user's cells never lands unasked in a folder that may be shared.
    out = out or (None if data else model / REPORT)
    result = write_report(model, out, data, row=row, line=line)
    if json:
        print_json(result)
        return
    if (row, line) != (None, None):
        _print_row(result["row"])
    else:
        _print_verdicts(result["verdicts"])
    if out:
        note(f"Wrote {out}.")


def _say(text: str) -> None:
    print(printable(text))


def _print_verdicts(verdicts: list[dict[str, Any]]) -> None:
    for verdict in verdicts:
        _say(f"{verdict['title']}. {verdict['text']}".rstrip())
        for item in verdict["items"][:SHOWN]:
            _say(f'  "{item["name"]}"' + (f": {item['detail']}" if item["detail"] else ""))
        if len(verdict["items"]) > SHOWN:
            print(f"  ... and {len(verdict['items']) - SHOWN:,} more, which --json lists.")


def _print_row(row: dict[str, Any]) -> None:
    changed, words = row["changed"], (row["cells"] or {}).get("words")
    _say(
        f"{row['place']}: "
        + (f"the rules changed {changed:,} output(s)." if changed else "no rule changed the answer.")
    )
    lines = [
        {"output": output["output"]}
        | ({"word": words[output["position"]]} if words else {})
        | {"network": output["before"], "answer": output["after"], "label": output["target"]}
        | {"p_network": output.get("p_before"), "p_answer": output.get("p_after")}
        | {"changed by": "; ".join(rule["name"] for rule in output["rules"]) or "no single rule" * output["changed"]}
        for output in row["outputs"][:OUTPUTS]
    ]
    if lines:
        print_table(lines)
    if len(row["outputs"]) > OUTPUTS:
        print(f"... and {len(row['outputs']) - OUTPUTS:,} more, which --json lists.")
    for rule in row["broken_after"][:SHOWN]:
        _say(f'The answer breaks the soft rule "{rule["name"]}".')
    if row["raw"]:
        note("This network was trained through the rules and leans on them, so its own answers are only raw scores.")
