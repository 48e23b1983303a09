"""The objects of a JSON Lines file or of a JSON array, one at a time."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import IO, Any

from logicnet.errors import InputError
from logicnet.io.files import PathLike, open_text
from logicnet.io.lines import BLOCK_CHARACTERS, MAX_LINE, too_long

AtOnce = Callable[[str, int], Any]
Record = tuple[str, int, Any]  # "line" or "row", its number, and the object
_BETWEEN = re.compile(r"\}\s*,\s*\{")
_SPACE = re.compile(r"\s+")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f'the key "{Counter(key for key, _ in pairs).most_common(1)[0][0]}" stands twice')
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def read_records(path: PathLike, at_once: AtOnce | None = None) -> Iterator[Record]:
    """The objects of a JSON array are counted as rows, and all others by the line on which they start.

    `at_once` is offered the text of many objects, and their number. What it makes of them, unless None, is given in
    their place, with the number of the first.
    """
    with open_text(path) as stream:
        window = _JsonWindow(path, stream, at_once)
        if window.peek() == "[":
            yield from _array_items(window)
            return
        while window.peek():
            line = window.line()
            _, found = window.take("line", line)
            yield "line", line, found


def _array_items(window: "_JsonWindow") -> Iterator[Record]:
    window.at += 1
    row = 1
    while window.peek() != "]":
        if row > 1:
            if window.peek() != ",":
                raise window.invalid('a "," or "]" is missing')
            window.at += 1
            window.peek()
        count, found = window.take("row", row)
        yield "row", row, found
        row += count
    window.at += 1
    if window.peek():
        raise window.invalid("more follows the array")


class _JsonWindow:
    """The part of a stream that is in memory. `at` is the position in `text` of the next character to read."""

    def __init__(self, path: PathLike, stream: IO[str], at_once: AtOnce | None) -> None:
        self.path = path
        self.stream = stream
        self.text = ""
        self.at = 0
        self._line = 1
        self._counted = 0  # the position that `_line` is the line of
        self._at_once = at_once
        self._offered = False

    def line(self) -> int:
        """The line of the next character."""
        self._line += self.text.count("\n", self._counted, self.at)
        self._counted = self.at
        return self._line

    def _read_on(self) -> bool:
        """Drop what was read, and at least double the rest. False at the end of the stream."""
        more = self.stream.read(max(BLOCK_CHARACTERS, len(self.text) - self.at))
        if not more:
            return False
        self.line()
        self.text = self.text[self.at :] + more
        self.at = 0
        self._counted = 0
        self._offered = False
        return True

    def peek(self) -> str:
        """Skip white space. The next character, or "" at the end."""
        while True:
            if space := _SPACE.match(self.text, self.at):
                self.at = space.end()
            if self.at < len(self.text) or not self._read_on():
                return self.text[self.at : self.at + 1]

    def invalid(self, reason: str) -> InputError:
        return InputError(
            f"{self.path}, line {self.line()}: is not valid JSON ({reason}).", hint="Write one object a line."
        )

    def take(self, unit: str, number: int) -> tuple[int, Any]:
        """Many objects at once, or else the next one: how many were taken, and what was made of them."""
        return self._many(unit) or (1, self._one(unit, number))

    def _many(self, unit: str) -> tuple[int, Any] | None:
        """Offer each window's whole objects once, as one to a line."""
        if self._offered or not self._at_once:
            return None
        self._offered = True
        end = self.text.rfind("}") + 1
        text = self.text[self.at : end]
        if unit == "line":
            gaps = text.count("\n")
        else:  # a match inside a string puts a line break there, which no JSON parser takes
            text, gaps = _BETWEEN.subn("}\n{", text)
        if not text.startswith("{") or len(text) >= MAX_LINE or text.count("}\n{") != gaps:
            return None
        found = self._at_once(text, gaps + 1)
        if not found:
            return None
        self.at = end
        return gaps + 1, found

    def _one(self, unit: str, number: int) -> dict[str, Any]:
        first = self.text[self.at : self.at + 1]
        if first == "]":
            raise self.invalid('a "," stands before the "]"')
        if first not in ("{", ""):
            found = self.text[self.at : self.at + 40].partition("\n")[0]
            raise InputError(
                f"{self.path}, {unit} {number}: should be a JSON object, with a key for each column; got {found!r}."
            )
        while True:
            try:
                record, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                if self._mends(error, unit, number):
                    continue
                if unit == "row":  # an array may be one long line, or many lines to a row
                    self.at = error.pos
                raise self.invalid(error.msg.removesuffix(" at")) from None
            except ValueError as error:
                raise self.invalid(str(error)[:80]) from None
            except RecursionError:
                raise self.invalid("nested too deeply") from None
            if end - self.at > MAX_LINE:
                raise too_long(self.path, number, unit)
            self.at = end
            return record

    def _mends(self, error: json.JSONDecodeError, unit: str, number: int) -> bool:
        """Read on if the fault may be the window's own edge, and say whether there was more."""
        # No token spans two lines, so only a fault on the window's last line may be that.
        if self.text.find("\n", error.pos) >= 0:
            return False
        if len(self.text) - self.at <= MAX_LINE:
            return self._read_on()
        if len(self.text) - error.pos < 10 or error.msg.startswith("Unterminated"):
            raise too_long(self.path, number, unit) from None
        return False
