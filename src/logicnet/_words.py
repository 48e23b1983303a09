"""Cutting text into words, in any script. It loads no torch."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

import regex

# Character classes for the `regex` package, with its flag VERSION1.
# Chinese and Japanese, and the scripts that Unicode marks as needing a dictionary: Thai, Lao, Khmer, Myanmar.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Line_Break=Complex_Context}]"
# What a word of any other script is made of. Vowel signs and accents are marks, and Persian writes joiners in words.
LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}\u200c\u200d\xad]--{UNSPACED}]"

_RUN = rf"[{LETTER}_]+"
_JOINER = r"['\-\u05f3\u05f4]"  # the last two are Hebrew's
# Flags come first, since `\X` looks back over all the flags before it, which takes quadratic time.
_CHARACTER = r"(?:\p{Regional_Indicator}{1,2}[\p{M}\u200c\u200d]*|\X)"
# A word, or else one character with its marks. Neither starts with an invisible mark of direction or of spacing.
_WORD = regex.compile(rf"(?![\s\p{{Cf}}])(?:{_RUN}(?:{_JOINER}{_RUN})*|{_CHARACTER})", regex.VERSION1)
_NEGATION = r"(?:(?<=n)'t\b)?"  # "won't" does not hold the word "won"
_SEARCH_WORD = regex.compile(rf"(?![\s\p{{Cf}}])(?:{_RUN}{_NEGATION}|{_CHARACTER})", regex.VERSION1)
_ASCII_SEARCH_WORD = re.compile(rf"\w+{_NEGATION}|\S")
_UNMARKED_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:['-]\w+)*|\S")
# More marks than Unicode's stream-safe format lets one letter have. The last two characters become marks in NFKC.
_MANY_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{31})")
_SHORT_TEXT = 200


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """`unicodedata.normalize` in linear time. It sorts each run of marks by insertion, so a long run is cut up.

    >>> normalized("NFC", "e\\u0301") == "\\xe9"
    True
    """
    if len(text) <= _SHORT_TEXT:
        return unicodedata.normalize(form, text)
    return "".join(unicodedata.normalize(form, piece) for piece in _MANY_MARKS.split(text))


def _with_plain_apostrophes(text: str) -> str:
    return text.replace("\u2019", "'")


def split_words(text: str) -> list[str]:
    """Words and punctuation marks. A script that leaves no space between words is cut into characters.

    >>> split_words("Don't stop: मेरा परिवार, 東京")
    ["Don't", 'stop', ':', 'मेरा', 'परिवार', ',', '東', '京']
    """
    if text.isascii():  # the two patterns agree here, and this one is faster
        return _UNMARKED_WORD.findall(text)
    return _WORD.findall(_with_plain_apostrophes(text))


def split_at_marks(text: str) -> list[str]:
    """Like `split_words`, but a vowel sign ends a word. The vocabularies of format version 1 were made this way."""
    return _UNMARKED_WORD.findall(_with_plain_apostrophes(text))


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each of `split_words` starts and ends in `text`.

    >>> word_spans("a big dog")
    [(0, 1), (2, 5), (6, 9)]
    """
    return [match.span() for match in _WORD.finditer(_with_plain_apostrophes(text))]


def fold_word(word: str) -> str:
    """One spelling for a word in any letter case and Unicode form.

    >>> fold_word("STRASSE") == fold_word("Straße")
    True
    """
    if word.isascii():
        return word.lower()
    folded = normalized("NFKC", _with_plain_apostrophes(word)).casefold()
    # Turkish İ folds to an i with a second dot, and a soft hyphen only says where a line may break.
    return folded.replace("i\u0307", "i").replace("\xad", "")


def find_phrase(words: Sequence[str], phrase: Sequence[str]) -> list[int]:
    """The positions in `words` at which the words of `phrase` start, in any letter case.

    >>> find_phrase(["New", "York", "is", "new"], ["new", "york"])
    [0]
    """
    folded = list(map(fold_word, words))
    wanted = list(map(fold_word, phrase))
    if not wanted:
        return []
    return [at for at, word in enumerate(folded) if word == wanted[0] and folded[at : at + len(wanted)] == wanted]


def search_words(text: str) -> list[str]:
    """The folded words and punctuation marks that `contains` compares. A hyphen or an apostrophe ends a word.

    >>> search_words("Can't: Bob's anti-FRAUD")
    ["can't", ':', 'bob', "'", 's', 'anti', '-', 'fraud']
    """
    if text.isascii():
        return _ASCII_SEARCH_WORD.findall(text.lower())
    return _SEARCH_WORD.findall(fold_word(text))


def contains_phrase(text: str, phrase: str) -> bool:
    """Whether `text` holds `phrase` as whole words, in any letter case.

    >>> contains_phrase("Butter, BUT no bread", "but"), contains_phrase("Butter", "but")
    (True, False)
    """
    return bool(find_phrase(split_words(text), split_words(phrase)))
