"""`predict` on rules too large to compile, against references that share nothing with it.

    python benchmarks/best_answer.py [JOB ...]

Each job prints the seconds to make the rules, to answer a first row and to answer each later one, and the most by
which an answer's score falls short of the reference's. Logits are multiples of 1/64, so that the reference for minimum
cut can work in whole numbers, exactly.
"""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow

import logicnet as ln

ROWS = 4
UNIT = 64
UNCUTTABLE = 2**30


@dataclass
class Job:
    """`score` is that of an answer under some logits, and `best` the greatest possible, where a reference knows it."""

    text: str
    score: Callable[[np.ndarray, np.ndarray], float]
    best: Callable[[np.ndarray], float] | None
    signal: np.ndarray | float = 0.0


def best_by_cut(logits, tails, heads, penalty):
    """The greatest sum of chosen logits, less `penalty` units for each edge from a chosen label to another."""
    count = len(logits)
    gains = np.rint(logits * UNIT).astype(np.int32)
    labels = np.arange(count)
    rows = np.concatenate([tails, np.full(count, count), labels])
    columns = np.concatenate([heads, labels, np.full(count, count + 1)])
    capacities = np.concatenate([np.full(len(tails), penalty), gains.clip(0), (-gains).clip(0)]).astype(np.int32)
    graph = coo_array((capacities, (rows.astype(np.int32), columns.astype(np.int32))), (count + 2, count + 2)).tocsr()
    return (gains.clip(0).sum() - maximum_flow(graph, count, count + 1).flow_value) / UNIT


def chosen_labels(logits, answer):
    return float(logits @ answer)


def chosen_values(logits, answer):
    return float(logits.reshape(len(answer), -1)[np.arange(len(answer)), answer].sum())


def dag(count=50_000):
    """Each label implies two earlier ones."""
    random = np.random.default_rng(0)
    children = np.arange(1, count).repeat(2)
    children, parents = np.unique([children, random.integers(children)], axis=1)
    lines = [f"label x[{count}]", *(f"x[{c}] -> x[{p}]" for c, p in zip(children, parents, strict=True))]
    return Job("\n".join(lines), chosen_labels, lambda logits: best_by_cut(logits, children, parents, UNCUTTABLE))


def grid(side=256, values=None, weight=1):
    """Neighbours pay `weight` for disagreeing. The cells are labels, or classes with so many `values`."""
    cells = np.arange(side * side).reshape(side, side)
    one = np.concatenate([cells[:, :-1].ravel(), cells[:-1].ravel()])
    other = np.concatenate([cells[:, 1:].ravel(), cells[1:].ravel()])
    declared = f"label x[{side}, {side}]" if values is None else f"class x[{side}, {side}]: 1..{values}"
    agrees = "<->" if values is None else "="
    text = f"""{declared}
        @ {weight}: forall r in 0..{side - 1}, c in 0..{side - 2}: x[r, c] {agrees} x[r, c + 1]
        @ {weight}: forall r in 0..{side - 2}, c in 0..{side - 1}: x[r, c] {agrees} x[r + 1, c]"""
    chosen = chosen_labels if values is None else chosen_values

    def score(logits, answer):
        return chosen(logits, answer) - weight * float((answer[one] != answer[other]).sum())

    def best(logits):
        first = np.zeros(len(logits)) if values is None else logits[::2]
        second = logits if values is None else logits[1::2]
        ends = np.concatenate([one, other]), np.concatenate([other, one])
        return first.sum() + best_by_cut(second - first, *ends, weight * UNIT)

    return Job(text, score, best if values in (None, 2) else None)


def permutation(form, size=200):
    last = size - 1
    text = {
        "labels": f"""label x[{size}, {size}]
            forall i in 0..{last}: exactly(1, x[i]) and exactly(1, x[j, i] for j in 0..{last})""",
        "classes": f"class p[{size}]: 0..{last}\nforall v in 0..{last}: at_most(1, p[i] = v for i)",
        "pairs": f"class p[{size}]: 0..{last}\nforall i, j in 0..{last}: i < j -> p[i] != p[j]",
    }[form]

    def best(logits):
        table = logits.reshape(size, size)
        return table[linear_sum_assignment(table, maximize=True)].sum()

    return Job(text, chosen_labels if form == "labels" else chosen_values, best)


def sudoku(strength):
    """The logits of one valid grid are raised by `strength`, above noise of size 2."""
    text = """class cell[9, 9]: 1..9
        forall r in 0..8, v in 1..9: exactly(1, cell[r, c] = v for c in 0..8)
        forall c in 0..8, v in 1..9: exactly(1, cell[r, c] = v for r in 0..8)
        forall a in 0..2, b in 0..2, v in 1..9: exactly(1, cell[3*a + r, 3*b + c] = v for r in 0..2, c in 0..2)"""
    solved = [(3 * r + r // 3 + c) % 9 for r in range(9) for c in range(9)]
    return Job(text, chosen_values, None, strength * np.eye(9)[solved].ravel())


JOBS = {
    "dag": dag,
    "grid": grid,
    "grid-classes": lambda: grid(values=2),
    "grid-5-values": lambda: grid(32, values=5),
    "permutation-labels": lambda: permutation("labels"),
    "permutation-classes": lambda: permutation("classes"),
    "permutation-pairs": lambda: permutation("pairs"),
    "sudoku": lambda: sudoku(4),
    "sudoku-noise": lambda: sudoku(0),
}


def run(name, job):
    start = time.process_time()
    rules = ln.Rules(job.text)
    made = time.process_time() - start
    random = np.random.default_rng(1)
    seconds = []
    shortfalls = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ln.ApproximationWarning)
        for _ in range(ROWS):
            logits = np.rint((job.signal + 2 * random.standard_normal(rules.width)) * UNIT) / UNIT
            start = time.process_time()
            answer = rules.predict(torch.from_numpy(logits))
            seconds.append(time.process_time() - start)
            hard = torch.tensor(rules.hard)
            assert not hard.any() or rules.check(answer)[hard].all()
            if job.best is not None:
                shortfalls.append(job.best(logits) - job.score(logits, answer.numpy()))
    short = f"{max(shortfalls):g}" if shortfalls else "no reference"
    verdict = "warned" if any(warning.category is ln.ApproximationWarning for warning in caught) else "proved"
    print(f"{name:20} rules {made:5.1f} s   first {seconds[0]:5.2f} s   later {np.mean(seconds[1:]):6.3f} s", end="   ")
    print(f"{verdict}   short by: {short}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or JOBS:
        run(name, JOBS[name]())
