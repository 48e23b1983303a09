"""The CPU time and memory of the whole `logicnet fit` command on generated tables, start-up and report included.

python benchmarks/tables_speed.py [SHAPE ...]

Each command runs in a process of its own. This needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

# Rows, columns, and the values of the target: 0 for a number.
SHAPES = {
    "small": (1_000, 20, 2),
    "label": (9_999, 50, 2),
    "rule": (9_999, 50, 2),
    "classes": (9_999, 50, 10),
    "number": (9_999, 50, 0),
    "wide": (9_999, 300, 2),
    "million": (1_000_000, 50, 2),
}


def table(rows: int, columns: int, values: int) -> pd.DataFrame:
    """A noisy target that a linear model cannot fit. A tenth of the columns are categories."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)).round(3)
    signal = x[:, :10].sum(1) / 2 + x[:, 0] * x[:, 1] + 2 * np.sin(2 * x[:, 2]) + (x[:, -1] > 0.5)
    signal += random.logistic(size=rows) / 2
    frame = pd.DataFrame(x).add_prefix("x")
    for column in frame.columns[-columns // 10 :]:
        frame[column] = pd.cut(frame[column], 12, labels=list("abcdefghijkl"))
    if not values:
        return frame.assign(y=signal.round(3))
    return frame.assign(y=pd.qcut(signal, values, labels=False))


def measure(name: str, scratch: Path) -> None:
    rows, columns, values = SHAPES[name]
    table(rows, columns, values).to_csv(scratch / "train.csv", index=False)
    declaration = {0: "number y", 2: "label y"}.get(values, f"class y: 0..{values - 1}")
    (scratch / "rules").write_text(declaration + ("\ngiven x3\nx3 > 3.5 -> y" if name == "rule" else ""))
    command = [sys.executable, "-m", "logicnet", "fit", "train.csv", "--rules", "rules", "--out", name, "--json"]
    with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        summary = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    score = summary["variants"][0]["valid"][summary["headline"]]
    cost = f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {gigabytes:.2f} GB"
    print(f"{name:8}{rows:>10,} x {columns:<4} {cost}, {summary['headline']} {score:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().shapes:
            measure(name, Path(scratch))


if __name__ == "__main__":
    main()
