"""The grid experiment of Xu et al. (2018), with their network: five layers of 50 sigmoid units, full batch, Adam.

python benchmarks/grid_semantic.py DATA/grid-shortest-path
"""

import argparse
import statistics
from pathlib import Path

import torch
from accuracy import grid_rules, grid_tables
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import logicnet as ln


def run(rules: ln.Rules, sets: list[torch.Tensor], weight: float, seed: int, steps: int) -> tuple[float, float]:
    """Test exact match and the share of valid paths, at the step with the best validation exact match."""
    torch.manual_seed(seed)
    layers = [layer for size in (40, 50, 50, 50, 50) for layer in (nn.Linear(size, 50), nn.Sigmoid())]
    network = nn.Sequential(*layers, nn.Linear(50, 24))
    optimizer, (train, valid, test), best = torch.optim.Adam(network.parameters(), 3e-3, fused=True), sets, (-1.0,)

    def score(rows: torch.Tensor) -> tuple[float, float]:
        answers = (network(rows[:, :40]) > 0).long()
        valid_paths = rules.check(answers, {"end": rows[:, 24:40]}).all(1)
        return (answers == rows[:, 40:]).all(1).float().mean().item(), valid_paths.float().mean().item()

    for step in range(1, steps + 1):
        optimizer.zero_grad()
        logits = network(train[:, :40])
        loss = binary_cross_entropy_with_logits(logits, train[:, 40:])
        if weight:
            loss = loss + weight * rules.semantic_loss(logits, {"end": train[:, 24:40]})
        loss.backward()
        optimizer.step()
        if step % 200 == 0 and (found := score(valid)[0]) > best[0]:
            best = found, *score(test)
    return best[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8000)
    options = parser.parse_args()
    rules = ln.Rules(grid_rules(use_removed=False))
    sets = [torch.tensor(table.to_numpy()).float() for table in grid_tables(options.folder)]
    for name, weight in (("plain", 0.0), ("semantic loss", 0.5)):
        results = zip(*(run(rules, sets, weight, seed, options.steps) for seed in range(options.seeds)), strict=True)
        exact, valid = (f"{100 * statistics.mean(r):.1f} ± {100 * statistics.pstdev(r):.1f}" for r in results)
        print(f"{name}: exact {exact}, valid {valid}", flush=True)


if __name__ == "__main__":
    main()
