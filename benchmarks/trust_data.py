"""Real data sets with planted rules, for trust.py. Each seed draws its own split."""

import lzma
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from logicnet.automl.demo import RULES, write_demo

FAULTS, RIGHT_HINTS, SPLITTER = 7, 0.9, "Log_X_Index"


def steel(data: Path, seed: int) -> pd.DataFrame:
    """The 27 measurements and the `fault`, shuffled."""
    folder = data / "tabular-faults"
    table = pd.read_csv(folder / "Faults.NNA", sep="\t", names=(folder / "Faults27x7_var").read_text().split())
    table = table.iloc[:, :-FAULTS].assign(fault=table.iloc[:, -FAULTS:].to_numpy().argmax(1))
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def hints(table: pd.DataFrame, trouble: str, seed: int) -> np.ndarray:
    """A planted second opinion on the fault. Where it is honest it is right nine times in ten; elsewhere it names
    the next class as often. It is honest everywhere ("true"), nowhere ("wrong"), or in half of the space ("half").
    """
    random = np.random.default_rng(seed)
    honest = {"true": True, "wrong": False, "half": (table[SPLITTER] > table[SPLITTER].median()).to_numpy()}[trouble]
    slips = random.integers(1, FAULTS, len(table)) * (random.random(len(table)) > RIGHT_HINTS)
    return (table["fault"].to_numpy() + slips + np.where(honest, 0, 1)) % FAULTS


@dataclass
class Planted:
    """Tables for `fit`, the rules that hold, and wrong ones to add one at a time."""

    train: pd.DataFrame
    test: pd.DataFrame
    rules: str
    wrong: dict[str, str]
    metric: str = "accuracy"


def planted_steel(data: Path, seed: int, scratch: Path) -> Planted:
    table = steel(data, seed)
    table = table.assign(hint=hints(table, "wrong", seed), thick=(table["Steel_Plate_Thickness"] > 70).astype(int))
    wrong = {
        "misleading given": "forall k in 0..6: hint = k -> fault = k",
        "overstated tendency": "thick -> fault = 6",  # true of about half of the thick plates, and a third of all
    }
    return Planted(table[:1400], table[1400:], "class fault: 0..6\ngiven hint, thick\n", wrong)


def planted_digits(data: Path, seed: int, scratch: Path) -> Planted:
    write_demo(scratch / "digits", seed)
    train, test = (pd.read_csv(scratch / "digits" / f"{part}.csv", dtype="Int64") for part in ("train", "test"))
    return Planted(
        train, test, RULES, {"false implication": "even -> big", "about the scarce label": "big -> digit = 7"}
    )


def planted_yeast(data: Path, seed: int, scratch: Path) -> Planted:
    folder, tables = data / "ccn-multilabel", []
    for part in ("train", "test"):
        with lzma.open(folder / f"yeast_{part}.xz") as stream:
            x, labels = load_svmlight_file(stream, multilabel=True)
        y = {f"y{label}": [int(label in row) for row in labels] for label in range(14)}
        tables.append(pd.DataFrame(x.toarray()).add_prefix("x").assign(**y))
    lines = ["label " + ", ".join(y)]
    for line in (folder / "yeast_constraints.txt").read_text().splitlines():
        head, *body = (f"not y{w[1:]}" if w[0] == "n" else f"y{w}" for w in line.replace(":-", "").split()[1:])
        lines.append(f"{' and '.join(body)} -> {head}")
    wrong = {"reversed implication": "y11 -> not y12", "unrelated labels": "y3 -> y9"}
    return Planted(*tables, "\n".join(lines) + "\n", wrong, "auprc")


PLANTED = {"steel": planted_steel, "digits": planted_digits, "yeast": planted_yeast}
