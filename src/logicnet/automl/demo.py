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
DIGIT_LABELS, EPOCHS = 20, 50


def write_demo(folder: Path, seed: int) -> list[str]:
    """Write train.csv, test.csv and digits.rules, and give the names of those that were there already and are kept."""
    refuse_several("demo")
    digits = load_digits()
    frame = pd.DataFrame(digits.data.astype(int), columns=digits.feature_names)
    digit = pd.Series(digits.target, dtype="Int64")
    frame = frame.assign(digit=digit, even=digit % 2 == 0, big=digit >= 5, prime=digit.isin([2, 3, 5, 7]))
    frame = frame.astype({"even": int, "big": int, "prime": int}).iloc[
        np.random.default_rng(seed).permutation(len(frame))
    ]
    test, train = frame[:500], frame[500:]
    train = train.assign(digit=train["digit"].where(np.arange(len(train)) < DIGIT_LABELS))
    kept = [name for name in ("train.csv", "test.csv", "digits.rules") if (folder / name).exists()]
    for name, rows in (("train.csv", train), ("test.csv", test)):
        if name not in kept:
            write_table(rows, folder / name)
    if "digits.rules" not in kept:
        with replacing(folder / "digits.rules") as draft:
            draft.write_text(RULES, "utf-8")
    return kept
