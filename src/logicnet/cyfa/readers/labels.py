"""A table's column of node labels, in which a word such as NA may be a class or a gap."""

from collections.abc import Collection

import numpy as np

from logicnet.errors import InputError, Message, Option
from logicnet.io.cells import without_period
from logicnet.io.table import Table

# Programs write these for a gap, but they also name things: North America, a null allele, the town of Nan.
_DOUBTFUL = ("na", "n/a", "nan", "null")


def read_labels(
    table: Table, column: str, declared: Collection[str] | None = None, na: str | None = None
) -> tuple[np.ndarray, list[Message]]:
    """Labels as text. A column with gaps is often saved as 1.0, 2.0, which reads as 1, 2.

    Args:
        table: The table of nodes.
        column: Its column of labels.
        declared: The values that rules give this output, if there are rules.
        na: What the words that may stand for a gap mean: "class" or "missing". By default the column decides, and
            it is an error if it leaves a doubt.

    Returns:
        An object array [nodes], with "" for an unlabelled node, and notes for the user.
    """
    codes, names = table.labels(column, [word for word in table.missing if word not in _DOUBTFUL])
    classes = [name for name in names if name and name.lower() not in _DOUBTFUL]
    has_gaps = "" in names
    notes = []
    for code, name in enumerate(names):
        if not name or name.lower() not in table.missing or na == "class":
            continue
        if na is None and declared is not None:
            if name in declared:
                continue
        elif na is None and not all(map(_is_number, classes)):
            rows = np.flatnonzero(codes == code)
            if has_gaps or any(_letter_case(other) == _letter_case(name) for other in classes):
                doubt = table.bad_cell(int(rows[0]), column, "could be a class or a missing label.")
                hint = Message("Say which, with ", Option("na", "class"), " or ", Option("na", "missing"), ".")
                raise InputError(doubt.cause, hint=hint)
            counted = f'Nodes taken as unlabelled, since their label is "{name}": {len(rows):,}.'
            notes.append(Message(counted, " If that is a class, give ", Option("na", "class"), "."))
        names[code] = ""
    _require_one_spelling(table, column, codes, names)
    return np.array(names, object)[codes], notes


def _is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


def _letter_case(name: str) -> tuple[bool, bool, bool]:
    return name.isupper(), name.islower(), name.istitle()


def _require_one_spelling(table: Table, column: str, codes: np.ndarray, names: list[str]) -> None:
    first_spellings: dict[str, str] = {}
    for code, name in enumerate(names):
        first = first_spellings.setdefault(without_period(name).casefold(), name)
        if first != name:
            reason = f'differs from "{first}" only in letter case or a period. Spell each class one way.'
            raise table.bad_cell(int((codes == code).argmax()), column, reason)
