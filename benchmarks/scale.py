"""Large rule sets: the time to compile, to load and to take a training step, and the error against an oracle.

python benchmarks/scale.py [--ontology eisen_GO.train.arff] [--only WORD ...]

With d4solver installed, the ontology is compiled by d4 too, and its weighted count is the oracle for the loss.
"""

import argparse
import gc
import pickle
import time
from collections.abc import Callable
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np
import scale_jobs
import torch
from scipy.optimize import linprog
from scipy.sparse import coo_array
from timing import milliseconds
from torch.nn.functional import cross_entropy, softplus

import logicnet as ln

BATCH = 32
Result = TypeVar("Result")


def timed(call: Callable[[], Result]) -> tuple[Result, float]:
    gc.collect()
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def warm_up() -> None:
    """Load every Numba kernel, which the first large rules of a process would otherwise pay for."""
    for job in (scale_jobs.grid(11, 11), scale_jobs.taxonomy(10_000)):
        rules = job.rules()
        rules.semantic_loss(job.logits(rules, 1).requires_grad_()).backward()


def measure(job: scale_jobs.LargeJob, check: bool) -> None:
    rules, compiling = timed(job.rules)
    pickled = pickle.dumps(rules)
    _, loading = timed(lambda: pickle.loads(pickled))
    logits = job.logits(rules, BATCH).requires_grad_()
    given = job.given(BATCH)

    def step() -> None:
        rules.semantic_loss(logits, given).backward()

    _, first = timed(step)
    stepping = milliseconds({"step": step}, rounds=3)["step"]
    error = f"{max(scale_jobs.errors(job, rules).values()):.0e}" if check and job.oracle else ""
    cells = [job.name, rules.exact, f"{rules.engine.circuit.terms:,}", f"{compiling:.2f}", f"{loading:.3f}"]
    cells += [f"{first:.2f}", f"{stepping:.1f}", error]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def beside_masked_fill(values: int) -> None:
    job = scale_jobs.candidate_mask(values)
    rules = job.rules()
    loss = ln.ConditionalLoss(rules)
    logits = job.logits(rules, BATCH).requires_grad_()
    given = job.given(BATCH)
    targets = given["ok"].int().argmax(1)
    calls = {
        "ours": lambda: loss(logits, targets, given).backward(),
        "by hand": lambda: cross_entropy(logits.masked_fill(~given["ok"], -torch.inf), targets).backward(),
    }
    ms = milliseconds(calls, 1.0)
    print(f"ConditionalLoss under the mask: {ms['ours']:.1f} ms; masked_fill: {ms['by hand']:.1f} ms")


def beside_d4(arff: Path) -> None:
    import py_d4

    edges = scale_jobs.ontology_edges(arff)
    rules, ours = timed(lambda: ln.Rules.hierarchy(edges))
    column = {name: i for i, name in enumerate(rules.columns)}
    pairs = np.array([(column[child], column[parent]) for child, parent in edges])
    clauses = ((pairs + 1) * [-1, 1]).tolist()
    compiled, theirs = timed(py_d4.Solver(clauses, rules.width).compile)
    print(f"The ontology compiles in {ours:.2f} s; d4 takes {theirs:.2f} s, for {compiled.getNbEdges():,} edges")

    def log_z(logits: torch.Tensor) -> float:
        solver = py_d4.Solver(clauses, rules.width)
        weights = {i: f"{odds:.17f}" for i, odds in enumerate(logits.exp().tolist(), 1)}
        solver.setWeights(weights | {-i: "1" for i in weights}, py_d4.WeightType.FLOAT)
        return float(Decimal(solver.count().getResult()).ln()) - softplus(logits).sum().item()

    logits = torch.randn(rules.width, dtype=torch.float64, requires_grad=True)
    teacher = rules.teacher(logits)
    direction = torch.randn_like(logits)
    (gradient,) = torch.autograd.grad(teacher.log_partition, logits)
    step = 0.005  # d4 reports six digits, which a shorter step would lose
    above, at, below = (log_z(logits.detach() + along * direction) for along in (step, 0, -step))
    print(f"  log Z {teacher.log_partition:.5f}; by d4 {at:.5f}")
    print(f"  its slope along a random line {gradient @ direction:.3f}; by d4 {(above - below) / (2 * step):.3f}")
    print(f"  that of the marginals {(teacher.marginals - logits.sigmoid()) @ direction:.3f}")
    # Implications are totally unimodular, so the linear program's optimum is the best answer's.
    matrix = coo_array((np.tile([1.0, -1.0], len(pairs)), (np.arange(len(pairs)).repeat(2), pairs.ravel())))
    best = -linprog(-logits.detach().numpy(), matrix, np.zeros(len(pairs)), bounds=(0, 1)).fun
    print(f"  best score {logits @ teacher.mode.double():.6f}; by linear programming {best:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ontology", type=Path, help="a Clus file whose header lists the Gene Ontology")
    parser.add_argument("--only", nargs="+", default=[""], help="run the jobs whose name holds one of these words")
    parser.add_argument("--unchecked", action="store_true", help="leave out the oracles")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warm_up()
    print(f"| Rules | Exact | Terms | Compile s | Load s | First call s | Step at batch {BATCH}, ms | Error |")
    print("| --- |" + " ---: |" * 7)
    jobs = [job for job in scale_jobs.large_jobs(options.ontology) if any(word in job.name for word in options.only)]
    for job in jobs:
        measure(job, not options.unchecked)
    if any(job.name.startswith("Mask") for job in jobs):
        beside_masked_fill(50_000)
    if any(job.oracle is None for job in jobs) and find_spec("py_d4"):
        beside_d4(options.ontology)


if __name__ == "__main__":
    main()
