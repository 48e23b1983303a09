"""Forced approximations against exact marginals, beside Gibbs sampling; and a 9x9 Sudoku.

python benchmarks/approximation.py [--ontology eisen_GO.train.arff]
"""

import argparse
import time
from pathlib import Path

import torch
from exact_jobs import sudoku, three_cnf, tree
from torch import Tensor

import logicnet as ln
from logicnet.io.arff import read_hierarchy

SUDOKU = """class cell[9, 9]: 1..9
forall r in 0..8, v in 1..9: exactly(1, cell[r, c] = v for c in 0..8)
forall c in 0..8, v in 1..9: exactly(1, cell[r, c] = v for r in 0..8)
forall a in 0..2, b in 0..2, v in 1..9: exactly(1, cell[3 * a + r, 3 * b + c] = v for r in 0..2, c in 0..2)"""
SMOOTH = """label x[6, 6]
@ 0.7: forall r in 0..5, c in 0..4: x[r, c] <-> x[r, c + 1]
@ 0.7: forall r in 0..4, c in 0..5: x[r, c] <-> x[r + 1, c]"""


def gibbs(rules: ln.Rules, logits: Tensor, chains: int = 20, sweeps: int = 40) -> Tensor:
    """One label at a time, from the exact mode, averaging each conditional probability after a quarter of the run."""
    weights = torch.tensor([1e6 if rule.weight is None else rule.weight for rule in rules.document.rules]).double()
    y, total = rules.predict(logits).repeat(chains, 1, 1), torch.zeros_like(logits)
    for sweep in range(sweeps):
        for label in range(rules.width):
            both = torch.stack([y.index_fill(-1, torch.tensor(label), value) for value in (0, 1)])
            energy = rules.violations(both) @ weights
            share = (logits[:, label] + energy[0] - energy[1]).sigmoid()
            y[..., label] = share.bernoulli()
            total[:, label] += share.mean(0) * (sweep >= sweeps // 4)
    return total / (sweeps - sweeps // 4)


def compare(name: str, text: str, sample: bool = True) -> None:
    exact, forced = ln.Rules(text), ln.Rules(text, budget=0)
    logits = torch.randn(4, exact.width)
    truth, start = exact.teacher(logits), time.process_time()
    assert truth.exact
    forced.teacher(logits[:1]).marginals.sum()
    start, q = time.process_time(), forced.teacher(logits)
    found = {"marginals": q.marginals}
    seconds = (time.process_time() - start) / len(logits)
    leaf = logits.clone().requires_grad_()
    found["the losses'"] = logits.sigmoid() + torch.autograd.grad(forced.teacher(leaf).log_partition.sum(), leaf)[0]
    found |= {"Gibbs": gibbs(exact, logits)} if sample else {}
    errors = ", ".join(f"{key} {(value - truth.marginals).abs().max():.3f}" for key, value in found.items())
    modes = (q.mode == truth.mode).all(1).sum()
    print(f"{name}: largest error of {errors}; {1000 * seconds:.0f} ms a row; {modes} of 4 modes exact", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ontology", type=Path, help="an ARFF file whose header has the Gene Ontology")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for job in (tree(40), sudoku(), three_cnf(30, 60, 0), three_cnf(30, 100, 1)):
        compare(job.name, job.text)
    compare("6x6 soft grid", SMOOTH)
    if options.ontology:
        edges = read_hierarchy(options.ontology).edges
        below = {"GO0005575"}
        while more := {child for child, parent in edges if parent in below} - below:
            below |= more
        compare("cellular components", str(ln.Rules.hierarchy([e for e in edges if e[1] in below])), sample=False)
    start = time.perf_counter()
    rules = ln.Rules(SUDOKU)
    built, grid = (
        time.perf_counter() - start,
        torch.tensor([(3 * r + r // 3 + c) % 9 for r in range(9) for c in range(9)]),
    )
    times = []
    for signal in (3, 2, 1, 0) * 5:
        logits = signal * torch.nn.functional.one_hot(grid).flatten() + torch.randn(729)
        start = time.perf_counter()
        answer = rules.predict(logits)
        times.append(time.perf_counter() - start)
        assert rules.check(answer).all()
    print(
        f"9x9 Sudoku: Rules() {built:.2f} s, first decode {times[0]:.2f} s, slowest of 19 more {max(times[1:]):.3f} s"
    )


if __name__ == "__main__":
    main()
