"""`logicnet suggest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from logicnet.cli.options import Data, Encoding, Json, Sheet, TagColumn, TokenColumn
from logicnet.cli.output import note, print_json, print_table

if TYPE_CHECKING:
    from logicnet.automl.suggest.proposal import Proposal

SHOWN = 25  # rules that are printed
WIDEST = 90  # characters of one


def _columns(help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="COLUMN", help=f"{help} May be repeated.")


def suggest(
    data: Data,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The rules file to write.")],
    more_targets: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    target: Annotated[list[str] | None, _columns('An output, or a pattern such as "tag_*".')] = None,
    confidence: Annotated[float, typer.Option(min=0.5, max=1, help="How often a soft rule must hold.")] = 0.9,
    max_rules: Annotated[int, typer.Option(min=0, help="Besides the hard rules about outputs alone.")] = 15,
    text: Annotated[list[str] | None, _columns("Search it for keywords.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read it as categories.")] = None,
    ignore: Annotated[list[str] | None, _columns("No rule reads it.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a rules file that is there.")] = False,
    token_column: TokenColumn = None,
    tag_column: TagColumn = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the rows that are held out.")] = 0,
    json: Json = False,
) -> None:
    """Propose rules from labelled rows, each with how often it held."""
    from logicnet.automl.suggest.files import suggest_file
    from logicnet.automl.suggest.proposal import SuggestOptions
    from logicnet.io.files import DataFile

    options = SuggestOptions(confidence, max_rules, seed, text or (), categorical or (), ignore or ())
    targets = [*(target or ()), *(more_targets or ())]  # as in "--target a b c"
    file = DataFile(data, encoding, sheet, token_column, tag_column)
    proposal = suggest_file(file, targets, out, options, note, force)
    if json:
        counts = {"rows": proposal.rows, "held_out": proposal.held_out, "left_out": proposal.left_out}
        print_json({**counts, "rules": proposal.records()})
    else:
        _print(proposal, out)


def _print(proposal: "Proposal", out: Path) -> None:
    records = proposal.records()
    if not records:
        print(f"No rule holds more often than chance would explain. {out} only declares the targets.")
        return
    rows = []
    for record in records[:SHOWN]:
        rule = record["rule"].replace("\n    ", " ")
        rows.append(
            {
                "rule": rule if len(rule) <= WIDEST else f"{rule[: WIDEST - 3]}...",
                "weight": str(record["weight"] or "hard"),
                "support": record["support"],
                "held on held-out rows": f"{record['held_out_held']:,} of {record['held_out_support']:,}",
            }
        )
    print_table(rows)
    if len(records) > SHOWN:
        print(f"... and {len(records) - SHOWN:,} more.")
    hard = sum(record["hard"] for record in records)
    print(f"Wrote {hard:,} hard and {len(records) - hard:,} soft rules to {out}. Keep those that you believe.")
    if proposal.left_out:
        print(f"A higher --max-rules would add {proposal.left_out:,} with less evidence.")
