"""Bytes to text, for a stream that can be read only once."""

import codecs
import io
import math
import re
from typing import IO, Any

from logicnet.errors import InputError, Message, Option
from logicnet.io.latin_pages import misread_word

HEAD_BYTES = 4 << 20  # the encoding is told from this much of a file
# Other code pages are left to the user: on tables, detection takes Western accents for Polish or Arabic ones.
DETECTED = ("utf_8", "utf_16", "utf_32", "cp1252")
# Accents in Western text stand among plain letters. Runs are another alphabet, and these pairs are damaged UTF-8.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3,}|[\xc2-\xc5][\x80-\xbf]")
HINT = Message("Save it as UTF-8, or name its encoding, as in ", Option("encoding", "cp1251"), ".")
# Python's codecs of these names would keep the byte-order mark as text.
_MARKS = {"utf-8": codecs.BOM_UTF8, "utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}


class _Rejoined(io.RawIOBase):
    """A stream with its head, which was read already, in front of it again."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def decoded(stream: IO[bytes], encoding: str | None, source: str) -> io.TextIOWrapper:
    """The text of a stream, with plain line ends and no byte-order mark.

    Args:
        stream: The bytes.
        encoding: A name that Python knows, or None for whichever of `DETECTED` fits.
        source: The stream's name, for a message.

    >>> decoded(io.BytesIO(b"K\\xf6ln"), None, "cities.csv").read()
    'Köln'
    """
    head = stream.read(HEAD_BYTES)
    try:
        name = codecs.lookup(encoding or _detect(head, source)).name
        content = io.BufferedReader(_Rejoined(head.removeprefix(_MARKS.get(name, b"")), stream), 1 << 16)
        return io.TextIOWrapper(content, name)
    except LookupError:
        raise InputError(
            Option("encoding", encoding), " is not a text encoding.", hint="Some are utf-8, cp1251 and shift_jis."
        ) from None


def _detect(head: bytes, source: str) -> str:
    from charset_normalizer import from_bytes

    # With no threshold, every encoding in which the bytes are valid is a match, so valid UTF-8 is always UTF-8.
    matches = from_bytes(
        _whole_characters(head), cp_isolation=list(DETECTED), threshold=math.inf, preemptive_behaviour=False
    )
    valid = {name for match in matches for name in match.could_be_from_charset}
    name = next((name for name in DETECTED if name in valid), None)
    if name is None or (name == "cp1252" and not _is_western(head)):
        raise InputError(f"{source}: is not text in UTF-8, UTF-16 or Windows-1252.", hint=HINT)
    if name == "cp1252" and (misread := misread_word(head)):
        word, page = misread
        hint = Message("Give ", Option("encoding", page), ", or if that word is right, ", Option("encoding", name), ".")
        raise InputError(f'{source}: is not UTF-8, and read as Windows-1252 it has the word "{word}".', hint=hint)
    return name


def _is_western(head: bytes) -> bool:
    """Nearly any bytes are valid in Windows-1252, so without this Russian or Chinese would be read as nonsense."""
    high_bytes = len(head) - len(head.decode("ascii", "ignore"))
    return 2 * sum(map(len, _NOT_WESTERN.findall(head))) < high_bytes


def _whole_characters(head: bytes) -> bytes:
    """The head of a longer file, cut where no UTF is inside a character: after two low bytes, at a multiple of 4."""
    if len(head) < HEAD_BYTES:
        return head
    end = next((end for end in range(len(head), 0, -4) if head[end - 2 : end].isascii()), 0)
    return head[:end]
