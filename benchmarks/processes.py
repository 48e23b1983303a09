"""What checkpoints cost and what a second process gains, as the wall time of whole commands.

python benchmarks/processes.py [--only NAME]

Every process has one thread, and they meet on 127.0.0.1. The data is generated.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from logicnet.kbqa import write_example

TABLE = ["fit", "train.parquet", "--rules", "r.rules", "--method", "conditional", "--no-refit"]
COMMANDS = {
    "table": [*TABLE, "--epochs", "4"],
    "table, batches of 4096": [*TABLE, "--epochs", "4", "--batch-size", "4096"],
    "kbqa": ["kbqa", "fit", "--graph", "graph.tsv", "--train", "train.txt", "--steps", "300"],
}
PAIR = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", "29517"]
WAYS = {
    "no checkpoints": ([], ["--checkpoint-every", "inf"]),
    "default": ([], []),
    "two processes": (PAIR, ["--device", "cpu"]),
}


def write_data(folder: Path) -> None:
    write_example(folder)
    x = np.random.default_rng(0).normal(size=(100_000, 100)).astype(np.float32)
    labels = {f"l{i}": (x[:, : i + 1].min(1) > -1.5).astype(int) for i in range(40)}
    pd.concat([pd.DataFrame(x).add_prefix("x"), pd.DataFrame(labels)], axis=1).to_parquet(folder / "train.parquet")
    (folder / "r.rules").write_text(
        "\n".join([f"label {', '.join(labels)}", *(f"l{i + 1} -> l{i}" for i in range(39))])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=COMMANDS)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        for name in [only] if only else COMMANDS:
            seconds = {}
            for way, (launcher, options) in WAYS.items():
                words = [sys.executable, *launcher, "-m", "logicnet", *COMMANDS[name], *options, "--out", "model"]
                started = time.perf_counter()
                subprocess.run(
                    words, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, check=True
                )
                seconds[way] = time.perf_counter() - started
            base = seconds["no checkpoints"]
            print(
                f"{name}: " + "; ".join(f"{way} {s:.1f} s ({s / base:.2f}x)" for way, s in seconds.items()), flush=True
            )


if __name__ == "__main__":
    main()
