"""The exact losses and `predict`, against PyTorch written for each job and against KLay. One thread each.

First come the calls with targets, givens, masks and soft rules. Then comes `semantic_loss` on hard rules, beside KLay.

python benchmarks/exact.py --road requirements_dimacs.txt
python benchmarks/exact.py --large --ontology eisen_GO.train.arff
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import exact_calls
import klay
import scale
import scale_jobs
import torch
from exact_jobs import Job, jobs
from pysdd.sdd import SddManager, Vtree
from timing import milliseconds
from torch import Tensor
from torch.nn.functional import logsigmoid

import logicnet as ln

Loss = Callable[[Tensor], Tensor]


def from_sdd(job: Job, size: int) -> klay.Circuit:
    manager = SddManager.from_vtree(Vtree(size, vtree_type="balanced"))
    formula = manager.true()
    for literals, least, most in job.counts:
        counts = [manager.true()]
        for literal in map(manager.literal, literals):
            pairs = zip([*counts, manager.false()], [manager.false(), *counts], strict=True)
            counts = [(same & ~literal) | (fewer & literal) for same, fewer in pairs][: most + 1]
        allowed = manager.false()
        for count in counts[least:]:
            allowed |= count
        formula &= allowed
    circuit = klay.Circuit()
    circuit.add_sdd(formula)
    return circuit


def from_top_down(rules: ln.Rules) -> klay.Circuit:
    """logicnet's own circuit in KLay's best form: not smoothed, and with chains of products made one node."""
    ours, circuit = rules.engine.circuit, klay.Circuit()
    uses = Counter(ours.step.operands.ravel().tolist())
    literals = [[circuit.literal_node(sign * (v + 1))] for v in range(rules.width) for sign in (-1, 1)]
    factors = [[], [], *literals, []]  # of each slot; no factor at all stands for one
    operands = iter(ours.step.operands.tolist())

    def product(nodes: list) -> list:
        return [circuit.and_node(nodes)] if len(nodes) > 1 else nodes

    for arity, count in ours.step.runs.tolist():
        for _ in range(count):
            pairs = [next(operands) for _ in range(arity)]
            terms = [factors[left] + factors[right] for left, right in pairs]
            if len(terms) == 1:
                factors.append(product(terms[0]) if uses[len(factors)] > 1 else terms[0])
            elif (
                len(pairs) == 2
                and pairs[0][0] == pairs[1][0] == 0
                and pairs[0][1] ^ 1 == pairs[1][1] < 2 + len(literals)
            ):
                factors.append([])
            else:
                factors.append([circuit.or_node([(product(term) or [circuit.true_node()])[0] for term in terms])])
    circuit.set_root(product(factors[ours.step.outputs[0]])[0])
    circuit.remove_unused_nodes()
    return circuit


def klay_losses(circuit: klay.Circuit, device: str = "cpu", compiled: bool = False) -> dict[str, Loss]:
    """For each reduction. A caller who takes each row's loss goes on to reduce them, here by a mean."""
    module = circuit.to_torch_module("log", compile=compiled).to(device)
    return {
        "mean": lambda x: -module(logsigmoid(x), logsigmoid(-x)).mean(),
        "sum": lambda x: -module(logsigmoid(x), logsigmoid(-x)).sum(),
        "none": lambda x: (-module(logsigmoid(x), logsigmoid(-x))).mean(),
    }


def our_losses(rules: ln.Rules) -> dict[str, Loss]:
    return {
        "mean": rules.semantic_loss,
        "sum": partial(rules.semantic_loss, reduction="sum"),
        "none": lambda x: rules.semantic_loss(x, reduction="none").mean(),
    }


def step(loss: Loss, logits: Tensor) -> None:
    logits.grad = None
    result = loss(logits)
    if result.requires_grad:
        result.backward()


def users_calls(seconds: float) -> None:
    print("| Job | Call | Batch | logicnet ms | By hand ms | Share of the time by hand |")
    print("| --- | --- |" + " ---: |" * 4)
    for call in exact_calls.calls():
        x = call.logits.requires_grad_()
        torch.testing.assert_close(call.ours(x), call.by_hand(x), rtol=1e-4, atol=1e-4)
        if call.name == "predict":
            x = x.detach()
        ms = milliseconds({"ours": partial(step, call.ours, x), "hand": partial(step, call.by_hand, x)}, seconds)
        print(
            f"| {call.job} | `{call.name}` | {len(x)} | {ms['ours']:.3f} | {ms['hand']:.3f} "
            f"| {ms['ours'] / ms['hand']:.2f} |",
            flush=True,
        )


def workspace_megabytes(batch: int) -> float:
    """Peak memory of a loss and its backward pass on the tree, less the gradient, measured in a fresh process."""
    code = f"""
import resource, torch, logicnet as ln, exact_jobs
torch.set_num_threads(1)
rules, x = ln.Rules(exact_jobs.tree(500).text), torch.randn({batch}, 500, requires_grad=True)
rules.semantic_loss(torch.randn(1, 500, requires_grad=True)).backward()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
rules.semantic_loss(x).backward()
print(max((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 - x.grad.nbytes, 0) / 1e6)"""
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent))


def large_jobs(arff: Path | None, seconds: float) -> None:
    """KLay has no compiler, so it is handed our circuit. Its setting up is the time that it takes to layer that."""
    large = [scale_jobs.queens_board(12), scale_jobs.permutation_matrix(12), scale_jobs.taxonomy(100_000)]
    if arff is not None:
        large.append(scale_jobs.ontology(arff))
    scale.warm_up()
    print("| Job | Compile s | KLay set-up s | Batch | logicnet ms | KLay ms | Ratio |")
    print("| --- |" + " ---: |" * 6)
    for job in large:
        rules, compiling = scale.timed(job.rules)
        by_reduction, layering = scale.timed(partial(klay_losses, from_top_down(rules)))
        theirs = by_reduction["mean"]
        for batch in (1, 128):
            x = job.logits(rules, batch).requires_grad_()
            torch.testing.assert_close(theirs(x), rules.semantic_loss(x), rtol=1e-3, atol=1e-3)
            calls = {"ours": partial(step, rules.semantic_loss, x), "theirs": partial(step, theirs, x)}
            ms = milliseconds(calls, seconds, rounds=3)
            print(
                f"| {job.name} | {compiling:.2f} | {layering:.2f} | {batch} | {ms['ours']:.1f} | {ms['theirs']:.0f} "
                f"| {ms['theirs'] / ms['ours']:.1f} |",
                flush=True,
            )


def beside_klay(road: Path | None, seed: int, seconds: float) -> None:
    ln.Rules("label warm")
    ratios: dict[tuple[int, str], list[float]] = defaultdict(list)
    print('| Job | Compile s | Batch | logicnet ms | KLay ms | Ratio | With "sum" | With "none" | By hand ms |')
    print("| --- |" + " ---: |" * 8)
    for job in jobs(road, seed):
        start = time.perf_counter()
        rules = ln.Rules(job.text)
        compiled = time.perf_counter() - start
        ours = our_losses(rules)
        peers = [klay_losses(from_top_down(rules))]
        if not job.name.startswith("4-ary"):  # a balanced vtree does not finish on the tree
            peers.append(klay_losses(from_sdd(job, rules.width)))
        for batch in (1, 128, 1024):
            x = torch.randn(batch, rules.width, requires_grad=True)
            trial = milliseconds({str(i): partial(step, peer["mean"], x) for i, peer in enumerate(peers)}, seconds / 5)
            theirs = peers[int(min(trial, key=trial.__getitem__))]
            losses = {}
            for reduction, loss in ours.items():
                torch.testing.assert_close(theirs[reduction](x), loss(x), rtol=1e-4, atol=1e-4)
                losses |= {f"our {reduction}": loss, f"their {reduction}": theirs[reduction]}
            if job.by_hand:
                torch.testing.assert_close(job.by_hand(x), ours["mean"](x), rtol=1e-4, atol=1e-4)
                losses["hand"] = job.by_hand
            ms = milliseconds({name: partial(step, loss, x) for name, loss in losses.items()}, seconds)
            cells = [job.name, f"{compiled:.2f}", str(batch), f"{ms['our mean']:.3f}", f"{ms['their mean']:.2f}"]
            for reduction in ours:
                ratio = ms[f"their {reduction}"] / ms[f"our {reduction}"]
                ratios[batch, reduction].append(ratio)
                cells.append(f"{ratio:.1f}")
            cells.append(f"{ms['hand']:.3f}" if job.by_hand else "")
            print(f"| {' | '.join(cells)} |", flush=True)
    for (batch, reduction), found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"batch {batch}, {reduction}: {mean:.1f}x KLay (geometric mean), least {min(found):.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--road", type=Path, help="ROAD-R's DIMACS file; without it that job is left out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0.25, help="to spend on each figure")
    parser.add_argument("--only", choices=["calls", "klay", "memory"], help="run one part")
    parser.add_argument("--large", action="store_true", help="run the large jobs in place of the small ones")
    parser.add_argument("--ontology", type=Path, help="for the large jobs: a Clus file of the Gene Ontology")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    if options.large:
        large_jobs(options.ontology, options.seconds)
        return
    if options.only in (None, "calls"):
        users_calls(options.seconds)
    if options.only in (None, "klay"):
        beside_klay(options.road, options.seed, options.seconds)
    if options.only in (None, "memory"):
        megabytes = {batch: round(workspace_megabytes(batch), 1) for batch in (10_000, 100_000)}
        print("MB beyond logits and gradient:", megabytes)


if __name__ == "__main__":
    main()
