"""The demo's data: scikit-learn's digits, where few images have their digit and all have three cheap facts."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from logicnet.io.files import replacing
from logicnet.io.table_files import write_table
from logicnet.training.launch import refuse_several

RULES = """\
# What is predicted. Each is a column of train.csv, where an empty cell is unknown.
class digit: 0..9
label even, big, prime

# What everybody knows about digits.
evenness: even <-> digit in {0, 2, 4, 6, 8}
size: big <-> digit >= 5
primality: prime <-> digit in {2, 3, 5, 7}
"""
DIGIT_LABELS = 20  # training images that have their digit
TEST_IMAGES = 500
EPOCHS = 50


def write_demo(folder: Path, seed: int) -> list[str]:
    """Write train.csv, test.csv and digits.rules, and give the names of those that were there already and are kept."""
    refuse_several("demo")
    images = _shuffled_digits(seed)
    test = images[:TEST_IMAGES]
    train = images[TEST_IMAGES:]
    train = train.assign(digit=train["digit"].where(np.arange(len(train)) < DIGIT_LABELS))
    kept = [name for name in ("train.csv", "test.csv", "digits.rules") if (folder / name).exists()]
    if "train.csv" not in kept:
        write_table(train, folder / "train.csv")
    if "test.csv" not in kept:
        write_table(test, folder / "test.csv")
    if "digits.rules" not in kept:
        with replacing(folder / "digits.rules") as draft:
            draft.write_text(RULES, "utf-8")
    return kept


def _shuffled_digits(seed: int) -> pd.DataFrame:
    digits = load_digits()
    digit = pd.Series(digits.target, dtype="Int64")
    frame = pd.DataFrame(digits.data.astype(int), columns=digits.feature_names).assign(
        digit=digit,
        even=(digit % 2 == 0).astype(int),
        big=(digit >= 5).astype(int),
        prime=digit.isin([2, 3, 5, 7]).astype(int),
    )
    return frame.iloc[np.random.default_rng(seed).permutation(len(frame))]
