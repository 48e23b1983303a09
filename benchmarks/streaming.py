"""Peak memory and CPU time of `predict`, `check` and `repair` on a file, and on one of ten times the rows.

    python benchmarks/streaming.py [--rows 100000] [--only TEXT ...] [--against OLDER_CHECKOUT/src]

Each command runs as a user runs it, in a process of its own, start-up included. Needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

RULES = """label bird, animal
class size: small, medium, large
given caged
taxonomy: bird -> animal
cage: caged -> size != large
@ 1: bird -> size = small
"""
LINK = "link nest\nforall (i, j) in nest: bird[i] <-> bird[j]\n"
# The file, its share of --rows, and the command.
JOBS = [
    ("zoo.csv", 1, "predict model {} --out out.csv"),
    ("zoo.csv", 1, "check {} --rules zoo.rules"),
    ("zoo.csv", 1, "check {} --rules zoo.rules --json"),
    ("zoo.csv", 1, "check {} --rules linked.rules"),
    ("zoo.csv", 1, "repair {} --rules zoo.rules --out out.csv"),
    ("zoo.parquet", 1, "predict model {} --out out.parquet"),
    ("zoo.jsonl", 0.5, "predict model {} --out out.jsonl"),
    ("zoo.json", 0.5, "repair {} --rules zoo.rules --out out.json"),
    ("zoo.arff", 0.5, "check {} --rules zoo.rules"),
    ("zoo.xlsx", 0.05, "repair {} --rules zoo.rules --out out.xlsx"),
    ("news.conll", 0.1, "predict tagger {} --out out.conll"),
    ("news.conll", 0.1, "check {} --scheme bio"),
]


def make(path: Path, rows: int) -> None:
    """A table of 18 columns in which a fifth of the rows break a rule, or sentences of 15 tokens."""
    import numpy as np
    import pandas as pd

    from logicnet.io.table_files import write_table

    rng = np.random.default_rng(0)
    if path.suffix == ".conll":
        tokens = np.array([f"word{i} O" for i in range(900)] + [f"Name{i} {'BI'[i % 9 == 0]}-PER" for i in range(100)])
        path.write_text("".join("\n".join(sentence) + "\n\n" for sentence in rng.choice(tokens, (rows, 15)).tolist()))
        return
    x = rng.normal(size=(rows, 10)).round(4)
    frame = pd.DataFrame(x, columns=[f"x{i}" for i in range(10)]).assign(
        colour=rng.choice(["red", "green", "blue"], rows),
        nest=rng.integers(rows // 2, size=rows),
        caged=1 * (x[:, 0] > 1),
        bird=1 * (x[:, 1] > 0.7),
        animal=1 * (x[:, 1] > 0),
        size=np.where(x[:, 2] > 0.5, "small", "medium"),
        p_bird=rng.random(rows).round(4),
        p_animal=rng.random(rows).round(4),
    )
    if path.suffix == ".arff":
        header = "".join(f"@attribute {name} string\n" for name in frame)
        path.write_text(f"{header}@data\n{frame.to_csv(header=False, index=False)}")
    else:
        write_table(frame, path)


def measure(command: str, folder: Path, source: str | None = None) -> tuple[float, float]:
    """Peak megabytes and CPU seconds."""
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    arguments = [sys.executable, "-m", "logicnet", *command.split()]
    with open(folder / "log", "w") as log:
        child = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=log)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, command.startswith("check")):
        sys.exit(f"logicnet {command} failed:\n{(folder / 'log').read_text()}")
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", default=[""], help="run the commands that hold one of these texts")
    parser.add_argument("--against", help="the src folder of another version, to run on the larger file")
    options = parser.parse_args()
    other = options.against and os.path.abspath(options.against)
    # A child's peak memory starts from its parent's, so this process never holds the data.
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as maker:
        folder = Path(name)

        def file(name: str, rows: int) -> str:
            if not (path := folder / f"{rows}-{name}").exists():
                maker.submit(make, path, rows).result()
            return path.name

        (folder / "zoo.rules").write_text(RULES)
        (folder / "linked.rules").write_text(RULES + LINK)
        fits = {"model": ("zoo.csv", "--rules zoo.rules --ignore nest"), "tagger": ("news.conll", "--scheme bio")}
        print("| Command | Rows | MB | MB at 10x | CPU s | CPU s at 10x |" + " Other MB | Other CPU s |" * bool(other))
        print("| --- " * (8 if other else 6) + "|")
        for name, share, command in JOBS:
            if not any(text in command.format(name) for text in options.only):
                continue
            if (model := command.split()[1]) in fits:
                data, more = fits.pop(model)
                measure(f"fit {file(data, 300)} {more} --out {model} --method plain --epochs 1", folder, other)
            rows = round(share * options.rows)
            (small, quick), (large, slow) = (measure(command.format(file(name, n)), folder) for n in (rows, 10 * rows))
            cells = [
                f"`{command.format(name)}`",
                f"{rows:,}",
                f"{small:.0f}",
                f"{large:.0f}",
                f"{quick:.1f}",
                f"{slow:.1f}",
            ]
            if other:
                memory, seconds = measure(command.format(file(name, 10 * rows)), folder, other)
                cells += [f"{memory:.0f}", f"{seconds:.1f}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
