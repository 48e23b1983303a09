"""Tables and paths: CPU time to read and compile the rules from their files, to load them, to train and to check.

python benchmarks/scale_globals.py [--only WORD ...]

Each table's log Z is compared with a sum over its rows, and each best answer goes through `check`.
"""

import argparse
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import Delaunay

import logicnet as ln

BATCH = 32


@dataclass
class GlobalJob:
    """`rows` go to allowed.csv. `values` is the size of their classes, if the table is the one rule and is hard."""

    text: str
    rows: np.ndarray | None = None
    values: int | None = None
    given: dict[str, int] = field(default_factory=dict)


def table(count: int, columns: int, values: int, header: str = "", more: str = "") -> GlobalJob:
    """Random rows, which share less than real ones do."""
    rows = np.random.default_rng(0).integers(values, size=(count, columns))
    names = ", ".join("abcdef"[:columns])
    listed = ", ".join(f"v{value}" for value in range(values))
    text = f'class {names}: {listed}\n{header}({names}) in table("allowed.csv")\n{more}'
    return GlobalJob(text, rows, None if header or more else values)


def grid(side: int, given_ends: bool) -> GlobalJob:
    text = f"label edge[{2 * side * (side - 1)}]\n"
    if given_ends:
        text += f"given start, end\npath(edge, grid({side}, {side}), start, end)"
        return GlobalJob(text, given={"start": 1, "end": side * side - 3})
    return GlobalJob(f"{text}path(edge, grid({side}, {side}), 0, {side * side - 1})")


def triangulation(nodes: int) -> GlobalJob:
    """The Delaunay graph of random points, numbered in no useful order."""
    triangles = np.sort(Delaunay(np.random.default_rng(0).random((nodes, 2))).simplices).tolist()
    pairs = sorted({pair for a, b, c in triangles for pair in ((a, b), (b, c), (a, c))})
    text = f"label edge[{len(pairs)}]\ngiven start, end\npath(edge, {pairs}, start, end)"
    return GlobalJob(text, given={"start": 0, "end": 1})


def jobs() -> Iterator[tuple[str, Callable[[], GlobalJob]]]:
    yield "100,000 rows of 3 classes of 1,000", partial(table, 100_000, 3, 1_000)
    yield (
        "The same, soft, beside two other rules",
        partial(table, 100_000, 3, 1_000, "@ 2: ", "a = v1 -> b != v2\n@ 1: c < v500"),
    )
    yield "100,000 rows of 2 classes of 20,000", partial(table, 100_000, 2, 20_000)
    yield "100,000 rows of 6 classes of 100", partial(table, 100_000, 6, 100)
    yield "1,000,000 rows of 3 classes of 1,000", partial(table, 1_000_000, 3, 1_000)
    yield "1,000,000 rows of 6 classes of 100", partial(table, 1_000_000, 6, 100)
    yield "Path in an 8 x 8 grid, given ends", partial(grid, 8, True)
    yield "Path in a 10 x 10 grid, given ends", partial(grid, 10, True)
    yield "Path in a 10 x 10 grid, between corners", partial(grid, 10, False)
    yield "Path in an 11 x 11 grid, between corners", partial(grid, 11, False)
    yield "Path in a triangulation of 40 points, given ends", partial(triangulation, 40)


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure(job: GlobalJob) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.rules").write_text(job.text)
        if job.rows is not None:
            header = ",".join("abcdef"[: job.rows.shape[1]])
            np.savetxt(Path(folder, "allowed.csv"), job.rows, "v%d", ",", header=header, comments="")
        start = time.process_time()
        rules = ln.Rules.load(Path(folder, "job.rules"))
        compiling = time.process_time() - start
    assert rules.exact
    loading = cpu_seconds(partial(pickle.loads, pickle.dumps(rules)))
    logits = torch.randn(BATCH, rules.width, generator=torch.Generator().manual_seed(0), requires_grad=True)
    step = min(cpu_seconds(lambda: rules.semantic_loss(logits, job.given).backward()) for _ in range(3))
    assert rules.check(rules.predict(logits, job.given), job.given)[:, list(rules.hard)].all()
    if job.rows is not None and job.values is not None:
        first = logits[0].detach().double()
        log_probs = first.view(-1, job.values).log_softmax(1).T
        expected = log_probs.gather(0, torch.from_numpy(np.unique(job.rows, axis=0))).sum(1).logsumexp(0)
        assert abs(rules.teacher(first).log_partition - expected) < 1e-9
    return [f"{rules.engine.circuit.terms:,}", f"{compiling:.2f}", f"{loading:.3f}", f"{1000 * step:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""])
    options = parser.parse_args()
    measure(table(10_000, 3, 100))  # loads the kernels and the file readers
    print("| Rules | Terms | Compile s | Load s | Step ms |")
    for name, job in jobs():
        if any(word in name for word in options.only):
            print(f"| {' | '.join([name, *measure(job())])} |", flush=True)


if __name__ == "__main__":
    main()
