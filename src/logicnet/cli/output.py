"""What commands print."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from logicnet.errors import Message, Option


def as_flag(option: Option) -> str:
    """How a command spells an option."""
    flag = "--" + option.name.replace("_", "-")
    if option.value is None or option.value is True:
        return flag
    return f"{flag} {option.value}"


def note(message: str | Message) -> None:
    """Tell the user something that is not the result."""
    print(Message(message).spelled(as_flag), file=sys.stderr)


def printable(text: str) -> str:
    """A user's text with nothing in it that could break the line or command the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_json(result: Any) -> None:
    """Print strict JSON: a number that is not finite becomes null."""
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None), indent=1))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print rows under their keys, text to the left and numbers to the right. Nothing is cut or wrapped."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([_cell(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = ["<" if any(isinstance(row.get(name), str) for row in rows) else ">" for name in names]
    for line in lines:
        print("  ".join(f"{c:{side}{width}}" for c, side, width in zip(line, sides, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.4f}"
    return "-" if value is None else printable(str(value))
