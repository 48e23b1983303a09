"""From a text to the tokens that the rules run over, and from those to windows that fit the model."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import regex

# Tagged corpora split at spaces and punctuation. A tokenizer's own words will not do: many keep "Paris," whole.
WORD = regex.compile(r"\p{Han}|[[\w\p{Cf}]--\p{Han}]+|\S", regex.VERSION1)


class TaggedUnit(NamedTuple):
    """What gets one tag, usually a word: the position of its first token, and its characters in the text."""

    token: int
    start: int
    end: int


class TokenWindow(NamedTuple):
    """The tokens that the model reads at once, and those among them whose logits are taken from this reading."""

    read: range
    kept: range


def units_of_text(encoding: Any, text: str, every_token: bool) -> list[TaggedUnit]:
    """The words of a text that was tokenized whole. `encoding` is the `tokenizers.Encoding`."""
    ends = [match.end() for match in WORD.finditer(text)]
    own_words = [*encoding.word_ids, None]
    pieces = []
    for token, (start, end) in enumerate(encoding.offsets):
        if own_words[token] is None:
            continue
        # A token for a space alone counts only as the opening of the tokenizer's next word, as it does in training.
        if not text[start:end].strip() and own_words[token + 1] != own_words[token]:
            continue
        word = bisect_right(ends, start)
        if word < len(ends):
            pieces.append((word, TaggedUnit(token, start, end)))
    return _joined_pieces(pieces, text, every_token)


def units_of_words(encoding: Any, words: Sequence[str], delimiter: str, every_token: bool) -> list[TaggedUnit]:
    """The words of a text that came split. Their characters are counted in `delimiter.join(words)`."""
    starts = [0, *accumulate(len(word) + len(delimiter) for word in words)]
    pieces = []
    for token, (word, (start, end)) in enumerate(zip(encoding.word_ids, encoding.offsets, strict=True)):
        if word is not None:
            pieces.append((word, TaggedUnit(token, starts[word] + start, starts[word] + end)))
    return _joined_pieces(pieces, delimiter.join(words), every_token)


def _joined_pieces(pieces: list[tuple[int, TaggedUnit]], text: str, every_token: bool) -> list[TaggedUnit]:
    units: list[TaggedUnit] = []
    previous = None
    for word, piece in pieces:
        if word == previous and not every_token:
            units[-1] = units[-1]._replace(end=piece.end)
        else:
            units.append(piece)
        previous = word
    # Some tokenizers count the space before a word as a part of it.
    return [unit._replace(start=unit.end - len(text[unit.start : unit.end].lstrip())) for unit in units]


def token_windows(tokens: range, size: int, overlap: int) -> Iterator[TokenWindow]:
    """Windows of at most `size` tokens. Each token is kept once: two windows split their overlap in the middle.

    >>> [(list(read), list(kept)) for read, kept in token_windows(range(1, 7), size=4, overlap=2)]
    [([1, 2, 3, 4], [1, 2, 3]), ([3, 4, 5, 6], [4, 5, 6])]
    """
    start = tokens.start
    first_kept = start
    while start + size < tokens.stop:
        next_kept = start + size - overlap // 2
        yield TokenWindow(range(start, start + size), range(first_kept, next_kept))
        start += size - overlap
        first_kept = next_kept
    yield TokenWindow(range(start, tokens.stop), range(first_kept, tokens.stop))
