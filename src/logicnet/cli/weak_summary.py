"""What `logicnet fit` prints when it has learned from rules, with few labels or none."""

from pathlib import Path
from typing import Any

from logicnet.cli.fit_summary import print_summary
from logicnet.cli.output import print_table, printable
from logicnet.errors import listing

MOST_RULES = 100  # in the table; the report and `--json` have them all
LONGEST_NAME = 48


def print_weak_summary(summary: dict[str, Any], out: Path) -> None:
    """The table of rules, the balance, and the scores if any rows had labels to score on."""
    weak = summary["weak"]
    lines = sorted(weak["rules"], key=lambda line: -line["coverage"])
    sample = "" if weak["weighed_rows"] == weak["rows"] else "a sample of "
    tokens = "the tokens in " if weak["unit"] == "token" else ""
    print(f"The rules cover {weak['coverage']:.1%} of {tokens}{sample}{weak['weighed_rows']:,} rows:")
    print_table([_row(line, bool(weak["labelled_rows"])) for line in lines[:MOST_RULES]])
    if len(lines) > MOST_RULES:
        print(f"The report has {len(lines) - MOST_RULES:,} more rules, which cover less.")
    print("An estimated accuracy is how often the other rules and the features agree with a rule. No label checks it.")
    shares = listing([f"{name} {share:.1%}" for name, share in weak["balance"].items()], quote="")
    print(printable(f"Balance, {'as given' if weak['balance_given'] else 'estimated'}: {shares}."))
    if summary["rows"].keys() & {"valid", "test"}:
        print()
        print_summary(summary, out)
        return
    print("The model has no score, since no labelled row was held out. Give --valid or --test for one.")
    print(f'Saved "{summary["saved"]["name"]}" in {out}')


def _row(line: dict[str, Any], has_labels: bool) -> dict[str, object]:
    name = line["rule"]
    if len(name) > LONGEST_NAME:  # a rule with no name differs from the others in its middle or at its end
        name = f"{name[: LONGEST_NAME // 2]}…{name[1 - LONGEST_NAME // 2 :]}"
    row = {
        "rule": name,
        "coverage": line["coverage"],
        "overlap": line["overlap"],
        "conflict": line["conflict"],
        "estimated accuracy": line["estimated_accuracy"],
        "weight": line["weight"],
    }
    if has_labels:
        row |= {"labelled": line["labelled"], "accuracy on those": line["accuracy"]}
    return row
