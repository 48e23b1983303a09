"""Signals that hold text, such as a machine's mode."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np

from logicnet.io.cells import MISSING, TRUTHS, as_text, label_text

# Single letters are left out: as gears, N and F are two modes and not two spellings of false.
_SWITCH_WORDS = {word: digit for word, digit in TRUTHS.items() if len(word) > 1} | {"on": "1", "off": "0"}


def mode_key(word: object) -> str:
    """One spelling for those that mean the same: "Idle" and "IDLE", or "on", "True" and "1.0"."""
    text = unicodedata.normalize("NFKC", label_text(word)).casefold()
    return _SWITCH_WORDS.get(text, text)


def mode_number(word: str) -> float:
    """The number that a word such as "on" or "2" stands for; NaN for any other."""
    try:
        return float(mode_key(word))
    except ValueError:
        return math.nan


def coded(cells: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Text as positions in a vocabulary.

    Returns:
        Floats shaped like `cells`, with NaN for a blank, and the vocabulary.
    """
    if cells.dtype.kind == "O":
        cells = np.array([as_text(cell) for cell in cells.flat], str).reshape(cells.shape)
    spellings, positions = np.unique(cells.astype(str), return_inverse=True)
    return recoded(positions.reshape(cells.shape), spellings.tolist())


def recoded(positions: np.ndarray, spellings: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """As `coded`, for text that is given as positions among distinct spellings."""
    codes = np.full(len(spellings), np.nan)
    vocabulary: list[str] = []
    by_key: dict[str, int] = {}
    for index, spelling in enumerate(spellings):
        key = mode_key(spelling)
        if key in MISSING:
            continue
        if key not in by_key:
            by_key[key] = len(vocabulary)
            vocabulary.append(spelling)
        codes[index] = by_key[key]
    return codes[positions], tuple(vocabulary)
