"""`logicnet check`."""

import json as json_format
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import typer

from logicnet.cli.options import (
    Data,
    Encoding,
    Json,
    RulesFile,
    Scheme,
    Sheet,
    SinglePath,
    TagColumn,
    Target,
    TokenColumn,
)
from logicnet.cli.output import note, print_table, printable

if TYPE_CHECKING:
    from logicnet.automl.check import CheckedRows
    from logicnet.rules import Rules

SHOWN = 200  # violations that are printed, unless JSON is asked for
TOTALS_SHOWN = 40  # with more rules, only the most broken are printed
HELD_AT_ONCE = 10_000  # violations as Python objects


def check(
    data: Data,
    rules: RulesFile = None,
    target: Target = None,
    single_path: SinglePath = False,
    scheme: Scheme = None,
    token_column: TokenColumn = None,
    tag_column: TagColumn = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    json: Json = False,
) -> None:
    """Say which rows break which rule, with a total for each rule. Exits 1 if any does."""
    from logicnet.automl.check import check_file
    from logicnet.io.files import DataFile

    file = DataFile(data, encoding, sheet, token_column, tag_column)
    loaded, checked = check_file(file, rules, scheme, target or (), single_path, note=note)
    listing = _JsonListing(loaded) if json else _TextListing(loaded)
    # Nothing is printed until the whole file has been read, since its last line may still be an error.
    for rows in checked:
        listing.add(rows)
    listing.print()
    raise typer.Exit(1 if listing.broken_rows else 0)


class _Listing:
    """The counts of what was checked so far."""

    def __init__(self, rules: "Rules") -> None:
        import numpy as np

        self._rules = rules
        self.rows = 0
        self.broken_rows = 0
        self.undecided_rows = 0
        self.broken = np.zeros(len(rules.names), np.int64)  # rows, for each rule
        self.undecided = np.zeros(len(rules.names), np.int64)

    def add(self, checked: "CheckedRows") -> None:
        self.rows += len(checked.lines)
        self.broken_rows += int(checked.broken.any(1).sum())
        self.undecided_rows += int(checked.undecided.any(1).sum())
        self.broken += checked.broken.sum(0)
        self.undecided += checked.undecided.sum(0)

    def totals(self) -> list[dict[str, Any]]:
        """For each rule, in how many rows it is broken and undecided."""
        columns = self._rules.names, self._rules.hard, self.broken.tolist(), self.undecided.tolist()
        keys = "rule", "hard", "broken", "undecided"
        return [dict(zip(keys, total, strict=True)) for total in zip(*columns, strict=True)]

    def groups(self, checked: "CheckedRows", size: int) -> Iterator[list[tuple[int, int, int]]]:
        """The next rows' violations, `size` at a time: each one's row from 1, its line and its rule."""
        positions, rules = checked.broken.nonzero()
        for start in range(0, len(positions), size):
            some = positions[start : start + size]
            columns = some + self.rows + 1, checked.lines[some], rules[start : start + size]
            yield list(zip(*(column.tolist() for column in columns), strict=True))


class _TextListing(_Listing):
    """The first violations, a line each."""

    def __init__(self, rules: "Rules") -> None:
        super().__init__(rules)
        self._lines: list[str] = []

    def add(self, checked: "CheckedRows") -> None:
        room = SHOWN - len(self._lines)
        if room > 0:
            for _, line, rule in next(self.groups(checked, room), []):
                kind = "" if self._rules.hard[rule] else "the soft rule "
                self._lines.append(printable(f'{checked.place} {line}: breaks {kind}"{self._rules.names[rule]}"'))
        super().add(checked)

    def print(self) -> None:
        for line in self._lines:
            print(line)
        if (violations := int(self.broken.sum())) > SHOWN:
            print(f"... and {violations - SHOWN:,} more, which --json lists.")
        if self.broken_rows or self.undecided_rows:
            self._print_totals()
        if self.undecided_rows:
            from logicnet.automl.label_checks import undecided_note

            print(undecided_note(self.undecided_rows, self.rows))
        print(f"{self.broken_rows:,} of {self.rows:,} rows break a rule.")

    def _print_totals(self) -> None:
        totals = self.totals()
        if len(totals) > TOTALS_SHOWN:
            touched = [total for total in totals if total["broken"] or total["undecided"]]
            totals = sorted(touched, key=lambda total: -total["broken"])[:TOTALS_SHOWN]
        counts = ["broken", "undecided"] if self.undecided_rows else ["broken"]
        # The counts come first, since a rule without a name goes by its whole text.
        print_table([{key: total[key] for key in (*counts, "rule")} for total in totals])
        if totals and (others := len(self.broken) - len(totals)):
            print(f"--json has the totals of the other {others:,} rules.")


class _JsonListing(_Listing):
    """All violations. There may be more than memory holds, so they wait on disk as pieces of one JSON array."""

    def __init__(self, rules: "Rules") -> None:
        from logicnet.io.files import Spool

        super().__init__(rules)
        self._pieces = Spool()
        # Each rule is encoded once, which is far quicker than an object for each violation.
        self._rule_fields = [
            f'"rule": {json_format.dumps(name)}, "hard": {json_format.dumps(hard)}'
            for name, hard in zip(rules.names, rules.hard, strict=True)
        ]

    def add(self, checked: "CheckedRows") -> None:
        for group in self.groups(checked, HELD_AT_ONCE):
            objects = (f'\n  {{"row": {row}, "line": {line}, {self._rule_fields[rule]}}}' for row, line, rule in group)
            self._pieces.put(",".join(objects).encode())
        super().add(checked)

    def print(self) -> None:
        print(f'{{\n "rows": {self.rows},\n "broken_rows": {self.broken_rows},')
        totals = ",".join(f"\n  {json_format.dumps(total)}" for total in self.totals())
        print(f' "undecided_rows": {self.undecided_rows},\n "rules": [{totals}\n ],\n "violations": [', end="")
        separator = ""
        for piece in self._pieces:
            print(separator + piece.decode(), end="")
            separator = ","
        print("\n ]\n}")
