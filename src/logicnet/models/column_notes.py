"""What `fit` says about the columns of its training table."""

from collections.abc import Sequence

from logicnet.errors import Message, Option, listing
from logicnet.models.feature_settings import ColumnRecord

MOST_NAMED = 12  # columns in one line
_KINDS = {"number": "numbers", "date": "dates", "category": "categories", "text": "text"}


def column_notes(records: Sequence[ColumnRecord]) -> list[Message]:
    """The features by kind, and then each column that was left out or that looks too good.

    >>> for note in column_notes([ColumnRecord("age", "number"), ColumnRecord("id", left_out="identifier")]):
    ...     print(note)
    Features: 1.
      numbers: "age"
    Left out as an identifier: "id". To learn from it, give keep="id".
    """
    features = [record for record in records if record.left_out is None]
    notes = [Message(f"Features: {len(features):,}.")]
    for kind, plural in _KINDS.items():
        if names := [record.name for record in features if record.kind == kind]:
            notes.append(Message(f"  {plural}: {listing(names, MOST_NAMED)}"))
    if names := [record.name for record in records if record.left_out == "identifier"]:
        notes.append(Message(f"Left out as an identifier: {listing(names, MOST_NAMED)}.", _way_to_keep(names[0])))
    for record in [record for record in records if record.left_out == "copy"][:MOST_NAMED]:
        cause = f'Left out as a copy of the target "{record.target}": "{record.name}".'
        notes.append(Message(cause, _way_to_keep(record.name)))
    if names := [record.name for record in records if record.left_out == "uninformative"]:
        notes.append(Message(f"Left out for having one value, or none that recurs: {listing(names, MOST_NAMED)}."))
    for record in [record for record in features if record.target is not None][:MOST_NAMED]:
        cause = f'"{record.name}" alone settles "{record.target}" in the training rows.'
        notes.append(Message(cause, " If it is only known afterwards, give ", Option("ignore", record.name), "."))
    return notes


def _way_to_keep(column: str) -> Message:
    return Message(" To learn from it, give ", Option("keep", column), ".")
