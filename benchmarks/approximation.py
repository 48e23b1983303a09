"""The approximation, forced on rules that also compile, against the compiled circuit; and a 9x9 Sudoku.

python benchmarks/approximation.py [--sampled] [--ontology eisen_GO.train.arff] [--only NAME] [--rows N]

Many of these rules are small enough for the approximation to sum exactly. `--sampled` forbids that wherever the
constraints form loops, so that it is the sampler and its estimate of its own error that are tested.
"""

import argparse
import contextlib
import random
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from unittest import mock

import scale_jobs as jobs
import torch
from scale_jobs import LargeJob
from torch import Tensor

import logicnet as ln
from logicnet.teachers.approximate import estimator, template

TOLERANCE = 0.05
WEAK, STRONG = 0.5, 4.0
SCALES = (0.1, 1.0, 4.0)  # of the logits: flat, ordinary and peaked
REFERENCE_BUDGET = 20_000_000
SUDOKU = """class cell[9, 9]: 1..9
forall r in 0..8, v in 1..9: exactly(1, cell[r, c] = v for c in 0..8)
forall c in 0..8, v in 1..9: exactly(1, cell[r, c] = v for r in 0..8)
forall a in 0..2, b in 0..2, v in 1..9: exactly(1, cell[3 * a + r, 3 * b + c] = v for r in 0..2, c in 0..2)"""


@dataclass(frozen=True)
class Family:
    """Each of `strengths` makes all the job's rules soft at that weight, or with None leaves them as they are."""

    job: LargeJob
    strengths: tuple[float | None, ...] = (None,)
    shifts: tuple[float, ...] = (0.0,)  # of all the logits


def two_parents(labels: int) -> LargeJob:
    rng = random.Random(0)
    edges = [(f"n{child}", f"n{parent}") for child in range(2, labels) for parent in rng.sample(range(child), 2)]
    return LargeJob(f"{labels} labels with two parents", partial(ln.Rules.hierarchy, edges), oracle=None)


def families(ontology: Path | None) -> Iterator[Family]:
    """Soft rules compile only at smaller sizes than hard ones, and the compiled circuit is the reference."""
    soft, both, rare = (WEAK, STRONG), (None, WEAK, STRONG), (0.0, -2.0)
    for job in jobs.addition(4), jobs.digit_sum(100), jobs.knapsack(200), jobs.bio(20), jobs.fields_once(6):
        yield Family(job, both)
    for job in jobs.bio(500), jobs.fields_once(12):
        yield Family(job)
    for job in jobs.grid(12, 12), jobs.grid(12, 50), jobs.grid(14, 14):
        yield Family(job, (WEAK, 1.0, 2.0, STRONG))
    for job in jobs.permutation(16), jobs.permutation_by_pairs(16), jobs.permutation_matrix(16):
        yield Family(job)
    for job in jobs.queens(12), jobs.queens_board(12), jobs.latin_square(5):
        yield Family(job)
    for job in jobs.permutation(10), jobs.queens_board(5), jobs.latin_square(3):
        yield Family(job, soft)
    for job in jobs.candidate_mask(50_000), jobs.coarser_class(50_000, 500):
        yield Family(job)
    for job in jobs.candidate_mask(500), jobs.coarser_class(500, 20):
        yield Family(job, soft)
    yield Family(jobs.taxonomy(100_000), shifts=rare)
    yield Family(jobs.taxonomy(2_000), soft, rare)
    yield Family(two_parents(70), both, rare)
    if ontology:
        yield Family(jobs.ontology(ontology), shifts=(0.0, -2.0, -4.0))


@dataclass
class Tally:
    """One entry for each row that was accepted."""

    rows: int = 0
    first_seconds: float = 0.0  # of the first query, which builds the factors
    errors: list[float] = field(default_factory=list)
    estimates: list[float] = field(default_factory=list)
    loss_errors: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def line(self, name: str) -> str:
        accepted = len(self.errors)
        if not accepted:
            return f"| {name} | 0 of {self.rows} | | | | | | |"
        exact = sum(estimate == 0 for estimate in self.estimates)
        seconds = sorted(self.seconds)
        return (
            f"| {name} | {accepted} of {self.rows} | {exact} | {max(self.errors):.3f} | {max(self.loss_errors):.3f} "
            f"| {1000 * seconds[accepted // 2]:,.0f} | {1000 * seconds[-1]:,.0f} | {self.first_seconds:.1f} |"
        )


def compare(exact: ln.Rules, forced: ln.Rules, logits: Tensor, tally: Tally, **arguments: object) -> None:
    """One row: the marginals and the loss, with the loss's gradient held to the same standard as the marginals."""

    def answers(rules: ln.Rules) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        leaf = logits.clone().requires_grad_()
        q = rules.teacher(leaf, **arguments)
        log_z = q.log_partition
        return log_z, torch.autograd.grad(log_z.sum(), leaf)[0], q.marginals, q.error

    tally.rows += 1
    truth = answers(exact)
    start = time.process_time()
    try:
        found = answers(forced)
    except ln.Intractable:
        return
    tally.seconds.append(time.process_time() - start)
    loss_error, *errors = ((mine - true).abs().max().item() for mine, true in zip(found[:3], truth, strict=False))
    tally.errors.append(max(errors))
    tally.loss_errors.append(loss_error)
    tally.estimates.append(found[3].item())


def measure(family: Family, rows: int) -> Tally:
    tally = Tally()
    job = family.job
    torch.manual_seed(0)
    exact = job.rules()
    document = exact.document
    for soft in sorted({strength is not None for strength in family.strengths}):
        if soft:
            document = replace(document, rules=tuple(replace(rule, weight=1.0) for rule in document.rules))
        if document != exact.document or not exact.exact:
            exact = ln.Rules(document, budget=REFERENCE_BUDGET)
        if not exact.exact:
            print(f"{job.name} has no reference, since the rules do not compile.")
            continue
        forced = ln.Rules(document, budget=0, tolerance=TOLERANCE)
        shape = (1, exact.width) if job.length is None else (1, job.length, exact.width)
        start = time.process_time()
        with contextlib.suppress(ln.Intractable):
            forced.semantic_loss(torch.randn(shape), job.given(1))
        tally.first_seconds = max(tally.first_seconds, time.process_time() - start)
        for strength in [strength for strength in family.strengths if (strength is not None) == soft]:
            for scale, shift in [(scale, shift) for scale in SCALES for shift in family.shifts] * rows:
                logits = torch.randn(shape, dtype=torch.float64) * scale + shift
                compare(exact, forced, logits, tally, given=job.given(1), strength=strength or 1.0)
    return tally


@contextlib.contextmanager
def only_sampling() -> Iterator[None]:
    with (
        mock.patch.object(template, "ELIMINATION_LIMIT", 0),
        mock.patch.object(estimator.Estimator, "_exactly", return_value=None),
    ):
        yield


def sudoku(rows: int) -> None:
    """No circuit can check these, so they show only the cost, and where the teacher refuses."""
    rules = ln.Rules(SUDOKU)
    solution = torch.tensor([(3 * r + r // 3 + c) % 9 for r in range(9) for c in range(9)])
    one_hot = torch.nn.functional.one_hot(solution).flatten()
    rules.semantic_loss(10.0 * one_hot)
    torch.manual_seed(0)
    print("| Logits | Clues | Accepted | Mean s a row |\n| --- | ---: | ---: | ---: |")
    for noise, signal, clues in (0.1, 0, 0), (0.5, 0, 0), (1, 0, 0), (2, 0, 0), (1, 3, 0), (1, 0, 17), (1, 0, 30):
        accepted = 0
        start = time.process_time()
        for _ in range(rows):
            known = solution.index_fill(0, torch.randperm(81)[clues:], -100)
            with contextlib.suppress(ln.Intractable):
                rules.semantic_loss(noise * torch.randn(729) + signal * one_hot, known=known)
                accepted += 1
        seconds = (time.process_time() - start) / rows
        print(f"| noise {noise}, solution {signal} | {clues} | {accepted} of {rows} | {seconds:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sampled", action="store_true", help="forbid exact sums around loops")
    parser.add_argument("--ontology", type=Path, help="an ARFF file whose header has the Gene Ontology")
    parser.add_argument("--only", action="append", help="run only the families whose names hold this")
    parser.add_argument("--rows", type=int, default=2, help="for each weight and scale of the logits")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", ln.ApproximationWarning)

    def wanted(name: str) -> bool:
        return not options.only or any(part in name for part in options.only)

    print("| Rules | Accepted | Exactly | Largest error | Of the loss | Median ms | Most ms | First s |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |")
    tallies = []
    with only_sampling() if options.sampled else contextlib.nullcontext():
        for family in families(options.ontology):
            if wanted(family.job.name):
                tallies.append(measure(family, options.rows))
                print(
                    tallies[-1].line(family.job.name + (", soft" if None not in family.strengths else "")), flush=True
                )
    pairs = [pair for tally in tallies for pair in zip(tally.errors, tally.estimates, strict=True)]
    sampled = [(error, estimate) for error, estimate in pairs if estimate > 0]
    print(
        f"\nAccepted {len(pairs)} of {sum(tally.rows for tally in tallies)} rows, of which "
        f"{sum(error > 2 * TOLERANCE for error, _ in pairs)} are off by more than twice the tolerance. Of the "
        f"{len(sampled)} that were sampled, {sum(error <= estimate + 0.002 for error, estimate in sampled)} are "
        "within 0.002 of their own q.error or better.\n"
    )
    if wanted("Sudoku") and not options.sampled:
        sudoku(options.rows)


if __name__ == "__main__":
    main()
