"""Word vectors in GloVe's text form, which word2vec and fastText share but for a first line of sizes."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np

from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.lines import Lines

COMMON_WORDS = 100_000


def read_vectors(path: PathLike, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """The vectors of the `wanted` words and of the file's first `COMMON_WORDS`, which are its most frequent."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in Lines(path):
        cells = line.replace("\t", " ").strip(" ").split(" ")
        if not line.strip():
            continue
        if number == 1 and len(cells) == 2 and all(re.fullmatch("[0-9]{1,12}", cell) for cell in cells):
            width = int(cells[1])
            continue
        width = width or len(cells) - 1
        word = unicodedata.normalize("NFC", " ".join(cells[:-width]))  # a few of GloVe's words hold a space
        if len(vectors) >= COMMON_WORDS and word not in wanted:
            continue
        vector = _finite_vector(cells[-width:])
        has_more_numbers = re.search(r" -?\d+\.\d+$", word)
        if vector is None or not word or has_more_numbers:
            raise InputError(f"{path}, line {number}: should be a word and {width} numbers, with spaces between.")
        vectors.setdefault(word, vector)
    if not vectors:
        raise InputError(f"{path}: holds no word vectors.")
    return vectors


def _finite_vector(cells: list[str]) -> np.ndarray | None:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(cells, np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
