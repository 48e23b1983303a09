"""Time and peak memory of each command, start-up included, on a generated graph with hubs.

python benchmarks/kbqa_scale.py --triples 5000000
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from logicnet.cli.output import print_table

QUESTIONS = 1000


def generate(folder: Path, triples: int) -> None:
    """Five facts for each person. Towns and projects are drawn unevenly, so that the largest are hubs."""
    random, people = np.random.default_rng(0), triples // 5
    labs, towns = max(people // 50, 1), 500

    def uneven(choices, count):
        return (choices * random.random(count) ** 3).astype(int)

    lab, mentor, site = random.integers(labs, size=people), random.integers(people, size=people), uneven(towns, labs)
    born, projects = uneven(towns, people), uneven(labs, (2, people))
    with open(folder / "graph.tsv", "w") as stream:
        stream.writelines(f"Lab {at}\tbased_in\tTown {town}\n" for at, town in enumerate(site.tolist()))
        columns = [("works_at\tLab", lab), ("mentored_by\tPerson", mentor), ("born_in\tTown", born)]
        for middle, column in [*columns, *(("works_on\tProject", some) for some in projects)]:
            stream.writelines(f"Person {at}\t{middle} {other}\n" for at, other in enumerate(column.tolist()))
    kinds = [
        ("where was the mentor of [Person {}] born?\tTown {}\n", born[mentor]),
        ("in which town does [Person {}] work?\tTown {}\n", site[lab]),
        ("in which town does the mentor of [Person {}] work?\tTown {}\n", site[lab[mentor]]),
    ]
    for name in "train.txt", "test.txt":
        drawn = zip(random.integers(people, size=QUESTIONS), random.integers(len(kinds), size=QUESTIONS), strict=True)
        (folder / name).write_text("".join(kinds[kind][0].format(at, kinds[kind][1][at]) for at, kind in drawn))


def timed(folder: Path, *arguments: str) -> dict:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "logicnet", "kbqa", *arguments], cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    seconds = {"seconds": f"{time.perf_counter() - started:.1f}", "CPU": f"{usage.ru_utime + usage.ru_stime:.1f}"}
    return {"command": " ".join(arguments), **seconds, "peak MB": usage.ru_maxrss // 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triples", type=int, default=5_000_000)
    commands = [
        ("fit", "--graph", "graph.tsv", "--train", "train.txt", "--out", "model", "--steps", "200"),
        ("ask", "model", "in which town does the mentor of [Person 7] work?"),
        ("ask", "model", "in which town does the mentor of person 7 work?"),
        ("eval", "model", "test.txt"),
    ]
    with tempfile.TemporaryDirectory() as name:
        generate(Path(name), parser.parse_args().triples)
        print_table([timed(Path(name), *command) for command in commands])


if __name__ == "__main__":
    main()
