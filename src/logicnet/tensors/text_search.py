"""The tests that rules make of texts, in time that is linear in the texts."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from logicnet._words import search_words


def find_phrases(texts: Sequence[str], searches: Sequence[Sequence[str]]) -> np.ndarray:
    """Whether each text holds some phrase of each search as whole words, [searches, texts].

    A text is cut into words once, and only the phrases that start with one of its words are tried.

    >>> find_phrases(["New York, NY", "a new yorker"], [["new york"], ["a", "the"]]).tolist()
    [[True, False], [False, True]]
    """
    starting: dict[str, list[tuple[int, str | None]]] = defaultdict(list)
    for number, phrases in enumerate(searches):
        for words in map(search_words, phrases):
            starting[words[0]].append((number, _spaced(words) if len(words) > 1 else None))
    first_words = frozenset(starting)
    found = np.zeros((len(searches), len(texts)), bool)
    for at, text in enumerate(texts):
        words = search_words(text)
        spaced = None
        for word in first_words.intersection(words):
            for number, phrase in starting[word]:
                if phrase is not None and spaced is None:
                    spaced = _spaced(words)
                if phrase is None or phrase in (spaced or ""):
                    found[number, at] = True
    return found


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "


def find_patterns(texts: Sequence[str], patterns: Sequence[str]) -> list[np.ndarray]:
    """For each pattern, whether it is found in each text. Arrow searches with RE2, which never backtracks.

    >>> find_patterns(["win big cash", "cash to win"], ["win .* cash"])
    [array([ True, False])]
    """
    import pyarrow as pa  # slow to load, and few rules have a pattern
    import pyarrow.compute as pc

    column = pa.array(texts, pa.large_string())
    return [pc.match_substring_regex(column, pattern).to_numpy(zero_copy_only=False) for pattern in patterns]


def fingerprints(texts: Sequence[str]) -> np.ndarray:
    """53 bits of each text's hash, which a float64 holds exactly. Equal texts agree on it, in any batch."""
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return (np.frombuffer(digests, "<u8") >> np.uint64(11)).astype(np.int64)
