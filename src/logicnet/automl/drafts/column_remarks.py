"""Rules that compile, but that a table shows to mean something else than their author thinks."""

from collections.abc import Iterator
from dataclasses import replace

from logicnet.automl.drafts.column_types import has_times
from logicnet.automl.drafts.name_uses import name_uses
from logicnet.errors import did_you_mean
from logicnet.io.table import Table
from logicnet.language.ast import Document

MOST_COMPARED = 2_000  # of a column's commonest values, with each of a rule's words
MOST_WORDS = 20


def column_remarks(document: Document, table: Table) -> Iterator[str]:
    """A sentence for each time of day that a comparison drops, and for each text that seems misspelt."""
    givens = [each for each in document.declarations if each.type in ("text", "date") and not each.shape]
    uses = name_uses(document) if givens else {}
    for given in givens:
        column = table.find(given.name)
        if column is None or given.name not in uses:
            continue
        if given.type == "text":
            yield from _misspelt(table, column, uses[given.name].words)
        elif uses[given.name].as_time and has_times(table, column):
            line = replace(given, type="datetime")
            yield f'"{column}" has times of day, which a date drops. To compare them too, declare "{line}".'


def _misspelt(table: Table, column: str, words: set[str]) -> Iterator[str]:
    """A text may be any string, so unlike with a category, a slip in a rule would just never match."""
    values = table.text(column).value_counts().index
    for word in sorted(words.difference(values))[:MOST_WORDS]:
        near = did_you_mean(word, values[:MOST_COMPARED])
        if near and not (table.whole_columns([column]).text(column) == word).any():
            yield f'No row has exactly "{word}" as its "{column}".{near}'
