"""fuzzy_loss, forward and backward, against LTNtorch and against PyTorch vectorised for each job. One thread each.

python benchmarks/fuzzy.py --road requirements_dimacs.txt
"""

import argparse
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

import ltn
import torch
from exact_jobs import Job, road, tree
from ltn import fuzzy_ops
from timing import milliseconds
from torch import Tensor

import logicnet as ln

Loss = Callable[[Tensor], Tensor]
LTN_OPERATORS = {
    "lukasiewicz": (fuzzy_ops.OrLuk(), fuzzy_ops.ImpliesLuk()),
    "godel": (fuzzy_ops.OrMax(), fuzzy_ops.ImpliesGodel()),
    "product": (fuzzy_ops.OrProbSum(stable=False), fuzzy_ops.ImpliesReichenbach(stable=False)),
}


def with_ltn(job: Job, logic: str, implications: bool) -> Loss:
    """One formula for each rule, as LTNtorch's examples write them, with each literal computed once."""
    either, implies, negate = map(ltn.Connective, (*LTN_OPERATORS[logic], fuzzy_ops.NotStandard()))

    def loss(x: Tensor) -> Tensor:
        atoms = {i + 1: ltn.LTNObject(column, ["x"]) for i, column in enumerate(x.sigmoid().unbind(1))}
        if implications:
            truths = [implies(atoms[-child], atoms[parent]) for (child, parent), _, _ in job.counts]
        else:
            atoms |= {-i: negate(atom) for i, atom in atoms.items()}
            truths = [reduce(either, [atoms[literal] for literal in clause]) for clause, _, _ in job.counts]
        return (1 - torch.stack([truth.value for truth in truths])).sum(0).mean()

    return loss


def tree_by_hand(job: Job, logic: str) -> Loss:
    parents = torch.tensor([parent - 1 for (_, parent), _, _ in job.counts])

    def loss(x: Tensor) -> Tensor:
        p = x.T.contiguous().sigmoid()
        child, parent = p[1:], p.index_select(0, parents)
        if logic == "lukasiewicz":
            return (child - parent).relu().sum() / len(x)
        return ((child if logic == "product" else child > parent) * (1 - parent)).sum() / len(x)

    return loss


def clauses_by_hand(job: Job, logic: str, size: int) -> Loss:
    """A matrix product where the logic allows one; for Gödel, a gather for the pairs and one for the longer clauses."""
    clauses = [[abs(literal) - 1 + size * (literal < 0) for literal in clause] for clause, _, _ in job.counts]
    matrix = torch.zeros(2 * size, len(clauses))
    for column, clause in enumerate(clauses):
        matrix[clause, column] = 1
    signs, bias = matrix[size:] - matrix[:size], 1 - matrix[size:].sum(0)
    groups = [[c for c in clauses if (len(c) == 2) == short] for short in (True, False)]
    padded = [torch.tensor([c + c[:1] * (max(map(len, some)) - len(c)) for c in some]).T for some in groups if some]

    def loss(x: Tensor) -> Tensor:
        if logic == "lukasiewicz":
            return torch.addmm(bias, x.sigmoid(), signs).relu().sum() / len(x)
        if logic == "product":
            return (torch.nn.functional.logsigmoid(torch.cat([-x, x], 1)) @ matrix).exp().sum() / len(x)
        against = torch.cat([-x.T, x.T]).sigmoid()
        return sum(against.index_select(0, i.flatten()).unflatten(0, i.shape).amin(0).sum() for i in padded) / len(x)

    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--road", type=Path, help="ROAD-R's requirements in DIMACS form")
    parser.add_argument("--batch", type=int, default=128)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Rules | Logic | logicnet, ms | LTNtorch, ms | Times as fast | By hand, ms | logicnet / by hand |")
    print("| --- " * 7 + "|")
    for job in [tree(500), *([road(options.road)] if options.road else [])]:
        rules, implications = ln.Rules(job.text), "->" in job.text
        x = torch.randn(options.batch, rules.width, requires_grad=True)
        for logic in LTN_OPERATORS:
            losses = {
                "ours": partial(rules.fuzzy_loss, logic=logic),
                "ltn": with_ltn(job, logic, implications),
                "hand": tree_by_hand(job, logic) if implications else clauses_by_hand(job, logic, rules.width),
            }
            for loss in losses.values():
                torch.testing.assert_close(loss(x), losses["ours"](x), rtol=1e-4, atol=0)
            calls = {name: lambda f=loss, x=x: torch.autograd.grad(f(x), x) for name, loss in losses.items()}
            ours, peer, hand = milliseconds(calls).values()
            against = f"{peer:.1f} | {peer / ours:.0f} | {hand:.2f} | {ours / hand:.1f}"
            print(f"| {job.name} | {logic} | {ours:.2f} | {against} |")


if __name__ == "__main__":
    main()
