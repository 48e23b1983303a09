"""Synthetic steel-plate faults that are physically possible: a generator whose last layer is `project`.

python examples/steel_plates.py FAULTS_FOLDER --seeds 3

The four rules are those of Stoian et al. (ICLR 2024). The generator is a small variational autoencoder.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor, nn

import logicnet as ln
from logicnet.training.loop import Settings, Step, seeded, train

FEATURES, FAULTS, LATENT = 27, 7, 12
RULES = """
X_Maximum > X_Minimum
Y_Maximum > Y_Minimum
Maximum_of_Luminosity > Minimum_of_Luminosity
Sum_of_Luminosity > Maximum_of_Luminosity
"""


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs + FAULTS, 128), nn.ReLU(), nn.Linear(128, outputs))


def generated(rules: ln.Rules, real: Tensor, faults: Tensor, method: str) -> Tensor:
    """A synthetic row for each real one, with the same kind of fault."""
    encoder, decoder = parts = nn.ModuleList([network(FEATURES, 2 * LATENT), network(LATENT, FEATURES)])
    centre, spread = real.mean(0), real.std(0)
    units = spread[[1, 3, 9, 7]]  # of the larger side of each rule

    def decode(codes: Tensor, kinds: Tensor) -> Tensor:
        rows = centre + spread * decoder(torch.cat([codes, kinds], 1))
        return rules.project(rows, scale=spread) if method == "project" else rows

    def loss(step: Step) -> Tensor:
        rows, kinds = real[step.rows], faults[step.rows]
        mean, log_variance = encoder(torch.cat([(rows - centre) / spread, kinds], 1)).chunk(2, 1)
        rebuilt = decode(mean + (log_variance / 2).exp() * torch.randn_like(mean), kinds)
        total = ((rebuilt - rows) / spread).square().sum(1).mean() * 2
        total = total + (mean.square() + log_variance.exp() - log_variance).sum(1).mean() / 2
        return total + 30 * (rules.dl2_loss(rebuilt, by_rule=True) / units).sum() if method == "dl2_loss" else total

    train(parts, loss, len(real), Settings(epochs=40, batch_size=128, learning_rate=0.01, decay=True))
    with torch.no_grad():
        return decode(torch.randn(len(real), LATENT), faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    names = (options.folder / "Faults27x7_var").read_text().split()
    table = torch.tensor(pd.read_csv(options.folder / "Faults.NNA", sep=r"\s+", names=names).to_numpy("float32"))
    rules, results = ln.Rules(f"number {', '.join(names[:FEATURES])}{RULES}"), []
    print(f"{(~rules.check(table[:, :FEATURES]).all(1)).sum()} of {len(table)} real rows break a rule")
    for seed in range(options.seeds):
        with seeded(seed):
            test, known = table[torch.randperm(len(table))].tensor_split([len(table) // 5])
        real, faults = known.split([FEATURES, FAULTS], 1)
        for method in "plain", "dl2_loss", "project":
            with seeded(seed):
                rows = generated(rules, real, faults, method)
            forest = ExtraTreesClassifier(50, random_state=seed).fit(rows, faults.argmax(1))
            accuracy = forest.score(test[:, :FEATURES], test[:, FEATURES:].argmax(1))
            broken = 1 - rules.check(rows).all(1).float().mean().item()
            results.append({"generator": method, "broken, %": 100 * broken, "accuracy, %": 100 * accuracy})
    print("Synthetic rows that break a rule, and the accuracy on real rows of a forest trained on synthetic ones")
    summary = (
        pd.DataFrame(results).groupby("generator", sort=False).agg(["mean", "std"] if options.seeds > 1 else "mean")
    )
    print(summary.round(1).to_string())


if __name__ == "__main__":
    main()
