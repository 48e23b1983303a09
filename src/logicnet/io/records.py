"""The objects of a JSON Lines file or of a JSON array, one at a time."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from logicnet.errors import InputError
from logicnet.io.files import PathLike, open_text
from logicnet.io.lines import BLOCK_CHARACTERS, MAX_LINE, too_long

AtOnce = Callable[[str, int], Any]
Record = tuple[str, int, Any]  # "line" or "row", its number, and the object
_BETWEEN = re.compile(r"\}\s*,\s*\{")
_SPACE = re.compile(r"\s*")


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
        text = _Text(path, stream, at_once)
        if text.peek() != "[":
            while text.peek():
                line = text.line()
                yield "line", line, text.many("line")[1] or text.record("line", line)
            return
        text.at, row = text.at + 1, 0
        while text.peek() != "]":
            if row and text.peek() != ",":
                raise text.invalid('a "," or "]" is missing')
            text.at += bool(row)
            text.peek()
            count, many = text.many("row")
            yield "row", row + 1, many or text.record("row", row + 1)
            row += count
        text.at += 1
        if text.peek():
            raise text.invalid("more follows the array")


class _Text:
    """A window on a stream. `at` is the position of the next character to read."""

    def __init__(self, path: PathLike, stream: Any, at_once: AtOnce | None) -> None:
        self.path, self.stream, self.text, self.at = path, stream, "", 0
        self._line, self._counted, self._at_once, self._offered = 1, 0, at_once, False

    def line(self) -> int:
        self._line, self._counted = self._line + self.text.count("\n", self._counted, self.at), self.at
        return self._line

    def _read_on(self) -> bool:
        """Drop what was read, and at least double the rest. False at the end of the stream."""
        if more := self.stream.read(max(BLOCK_CHARACTERS, len(self.text) - self.at)):
            self.line()
            self._offered = False
            self.text, self.at, self._counted = self.text[self.at :] + more, 0, 0
        return bool(more)

    def peek(self) -> str:
        """Skip white space. The next character, or "" at the end."""
        while True:
            self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_on():
                return self.text[self.at : self.at + 1]

    def invalid(self, reason: str) -> InputError:
        return InputError(f"{self.path}, line {self.line()}: is not valid JSON ({reason}). Write one object a line.")

    def many(self, unit: str) -> tuple[int, Any]:
        """Offer each window's objects once. How many were taken and what was made of them, or else 1 and None."""
        if self._offered or not self._at_once:
            return 1, None
        self._offered, text = True, self.text[self.at : self.text.rfind("}") + 1]
        # A match inside a string puts a line break there, which no JSON parser takes.
        text, gaps = (text, text.count("\n")) if unit == "line" else _BETWEEN.subn("}\n{", text)
        sound = text[:1] == "{" and len(text) < MAX_LINE and text.count("}\n{") == gaps
        if not sound or not (found := self._at_once(text, gaps + 1)):
            return 1, None
        self.at = self.text.rfind("}") + 1
        return gaps + 1, found

    def record(self, unit: str, number: int) -> dict[str, Any]:
        if self.text[self.at : self.at + 1] not in ("{", ""):
            if self.text[self.at] == "]":
                raise self.invalid('a "," stands before the "]"')
            found = self.text[self.at : self.at + 40].partition("\n")[0]
            raise InputError(
                f"{self.path}, {unit} {number}: should be a JSON object, with a key for each column; got {found!r}."
            )
        while True:
            try:
                record, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                # No token spans two lines, so only a fault on the window's last line may be the window's own edge.
                cut = self.text.find("\n", error.pos) < 0
                if cut and len(self.text) - self.at > MAX_LINE:
                    if len(self.text) - error.pos < 10 or error.msg.startswith("Unterminated"):
                        raise too_long(self.path, number, unit) from None
                elif cut and self._read_on():
                    continue
                self.at = self.at if unit == "line" else error.pos
                raise self.invalid(error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError) as error:
                raise self.invalid(str(error)[:80] if isinstance(error, ValueError) else "nested too deeply") from None
            if end - self.at > MAX_LINE:
                raise too_long(self.path, number, unit)
            self.at = end
            return record
