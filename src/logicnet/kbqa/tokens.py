"""The pieces by which names are matched. They are finer than words: a hyphen or an apostrophe is a token of its own."""

import re
import unicodedata
from typing import NamedTuple

import regex

from logicnet._words import LETTER

_TOKEN = regex.compile(rf"(?![\s_\p{{Cf}}])(?:{LETTER}+|\X)", regex.VERSION1)
_ASCII_TOKEN = re.compile(r"[^\W_]+|[^\s_]")  # the same on ASCII, and faster: a graph may have millions of names
_JOINT = regex.compile(rf"{LETTER}[-_]{LETTER}", regex.VERSION1)
_JOINED_RUN = regex.compile(rf"[{LETTER}_]+(?:-[{LETTER}_]+)*", regex.VERSION1)


class TextSpan(NamedTuple):
    """Characters `start:stop` of a question."""

    start: int
    stop: int


class NameToken(NamedTuple):
    """A run of letters, or any other character, at `start:stop` of a question."""

    text: str
    start: int
    stop: int

    @property
    def span(self) -> TextSpan:
        return TextSpan(self.start, self.stop)

    @property
    def is_word(self) -> bool:
        """Whether it is no punctuation. Only the first character tells, since a vowel sign is not alphanumeric."""
        return self.text[0].isalnum()


def tokenise(text: str) -> list[NameToken]:
    """The tokens of a text. Spaces and underscores only part them."""
    pattern = _ASCII_TOKEN if text.isascii() else _TOKEN
    return [NameToken(match[0], match.start(), match.end()) for match in pattern.finditer(text)]


def name_key(text: str) -> str:
    """A name without its letter case, spacing and underscores.

    >>> name_key("Anne_of  France")
    'anne of france'
    """
    if text.isascii():
        return " ".join(_ASCII_TOKEN.findall(text.lower()))
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return " ".join(_TOKEN.findall(folded))


def joined_before(text: str, token: NameToken) -> bool:
    """Whether a hyphen or an underscore ties a token to the word before it."""
    return token.start >= 2 and _JOINT.match(text, token.start - 2) is not None


def joined_after(text: str, token: NameToken) -> bool:
    """Whether a hyphen or an underscore ties a token to the word after it."""
    return _JOINT.match(text, token.stop - 1) is not None


def joined_runs(text: str) -> list[TextSpan]:
    """The words of a text, with those that hyphens and underscores tie together as one."""
    return [TextSpan(*match.span()) for match in _JOINED_RUN.finditer(text)]


def is_capitalised(text: str, start: int) -> bool:
    """Whether a capital stands at `start` for a better reason than opening the question."""
    return text[start].isupper() and any(map(str.isalnum, text[:start]))
