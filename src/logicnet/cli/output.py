"""What commands print."""

import json
import math
import sys
from collections.abc import Collection, Mapping, Sequence

from logicnet.errors import Message, Option


def as_flag(option: Option) -> str:
    """How a command spells an option.

    >>> as_flag(Option("batch_size", 8)), as_flag(Option("refit", False)), as_flag(Option("text", "free text"))
    ('--batch-size 8', '--no-refit', '--text "free text"')
    """
    name = option.name.replace("_", "-")
    if option.value is None or option.value is True:
        return f"--{name}"
    if option.value is False:
        return f"--no-{name}"
    if " " in str(option.value):
        return f'--{name} "{option.value}"'
    return f"--{name} {option.value}"


def note(message: str | Message) -> None:
    """Tell the user something that is not the result."""
    print(Message(message).spelled(as_flag), file=sys.stderr)


def printable(text: str) -> str:
    """A user's text with nothing in it that could break the line or command the terminal."""
    # Persian and the Indian scripts write joiners inside words.
    return "".join(letter if letter.isprintable() or letter in "\u200c\u200d" else " " for letter in text)


def print_json(result: object) -> None:
    """Print strict JSON: a number that is not finite becomes null."""
    strict = json.loads(json.dumps(result), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=1))


def print_table(rows: Sequence[Mapping[str, object]], *, right: Collection[str] = ()) -> None:
    """Print rows under their keys, text to the left and numbers to the right. Nothing is cut or wrapped.

    The keys in `right` are those of numbers that are text already, such as "12.5%".

    >>> print_table([{"name": "plain", "score": 0.5}, {"name": "teacher"}])
    name      score
    plain    0.5000
    teacher       -
    """
    from rich.cells import cell_len  # a Chinese character is two columns wide, and an accent none

    columns = []
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        cells = [_cell(value) for value in (name, *values)]
        width = max(map(cell_len, cells))
        if name not in right and any(isinstance(value, str) for value in values):
            columns.append([cell + " " * (width - cell_len(cell)) for cell in cells])
        else:
            columns.append([" " * (width - cell_len(cell)) + cell for cell in cells])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}"
    return printable(str(value))
