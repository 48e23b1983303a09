"""Suggestions for a table: its targets and its other columns, read as `fit` reads them."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from logicnet.automl.drafts.table_rules import Note, RuleRequest, rules_for_tables
from logicnet.automl.loading import rule_request
from logicnet.automl.suggest.columns import Column, Numbers, Strings
from logicnet.automl.suggest.evidence import Split, how_many
from logicnet.automl.suggest.facts import Target
from logicnet.automl.suggest.proposal import Proposal, SuggestOptions
from logicnet.automl.suggest.propose import propose
from logicnet.errors import InputError, Option
from logicnet.io.features import feature_column
from logicnet.io.files import PathLike, file_format
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.language.layout import Layout
from logicnet.models.features import Features, number_values
from logicnet.models.repeats import Repeats
from logicnet.models.tabular import table_examples

FEWEST_ROWS = 20


def for_table(path: PathLike, targets: Sequence[str], options: SuggestOptions, note: Note) -> Proposal:
    """Rules about the `targets` of a table file. An ARFF file's hierarchy names its own, and its edges are not used."""
    if not targets and file_format(path) != ".arff":
        raise InputError("Say which columns the rules should be about, with ", Option("target", "COLUMN"), ".")
    request = rule_request(path, None, targets)
    table = read_table(path, request.columns)
    request = replace(request, targets=[name for target in targets for name in _named_by(table, target)])
    return for_rows(table, request, options, note)


def for_rows(table: Table, request: RuleRequest, options: SuggestOptions, note: Note) -> Proposal:
    """As `for_table`, for one that has been read."""
    table, layout = with_targets(table, request, note)
    features = Features.choose(table, layout, text=options.text, categorical=options.categorical, ignore=options.ignore)
    for message in features.notes():
        note(message)
    # A copy of a row is no further evidence.
    distinct = Repeats(table, features.names).groups == np.arange(len(table))
    if not distinct.all():
        note(f"Rows that repeat an earlier one count once: {how_many(~distinct):,} were left out.")
    targets = read_targets(table, layout)
    rows = np.flatnonzero(distinct & np.any([target.known for target in targets], 0))
    if len(rows) < FEWEST_ROWS:
        raise InputError(f"{table.source}: has {len(rows)} labelled rows, and rules need at least {FEWEST_ROWS}.")
    targets = [replace(target, values=target.values[rows]) for target in targets]
    columns = [replace(column, values=column.values[rows]) for column in _columns(table, features)]
    split = Split.draw(len(rows), options.seed)
    suggestions = propose(targets, columns, split, options.confidence)
    return Proposal.of(tuple(layout.declared.values()), suggestions, split, options)


def with_targets(table: Table, request: RuleRequest, note: Note) -> tuple[Table, Layout]:
    """The table, told how it spells its targets, and their declarations."""
    # One note for each of hundreds of labels would bury the result.
    rules, spelling = rules_for_tables(request, [table], note if len(request.targets) <= 10 else lambda _: None)
    return replace(table, targets=spelling), rules.layout


def read_targets(table: Table, layout: Layout) -> list[Target]:
    """Each output with its column."""
    known = table_examples(table, layout, "required").targets
    numbers = iter(known.numbers.numpy().T)
    targets = []
    for output, codes in zip(layout.outputs, known.cells().numpy().T, strict=True):
        values = next(numbers) if output.kind == "number" else codes.astype(np.int16)
        targets.append(Target(output, values))
    return targets


def _named_by(table: Table, target: str) -> list[str]:
    """The columns that one argument names: itself, those that fit a pattern such as `tag_*`, or a list with commas."""
    if table.find(target):
        return [target]
    if "*" in target:
        return [column for column in table.columns if fnmatchcase(column, target)] or [target]
    return [name.strip() for name in target.split(",")]


def _columns(table: Table, features: Features) -> list[Column]:
    dates = {record.name for record in features.columns if record.kind == "date"}
    columns: list[Column] = [
        Numbers(number.name, number_values(table, number), number.name in dates) for number in features.numbers
    ]
    for name in (*features.categories, *features.texts):
        cells = table.names(feature_column(table, name)).to_numpy(object, na_value=None)
        columns.append(Strings(name, cells, name in features.texts))
    return columns
