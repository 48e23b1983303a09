"""MNIST with 100 labels: the rule "an image shows exactly one digit" teaches on the unlabelled images.

python examples/mnist_few_labels.py MNIST_FOLDER --seeds 5
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
from mnist_data import Digits, load
from torch import Tensor, nn
from torch.nn import functional

import logicnet as ln
from logicnet.training.loop import Settings, Step, seeded, train

RULES = ln.Rules("label digit[10]\nexactly(1, digit)")
UNLABELLED = 200  # images a step


def network() -> nn.Module:
    def layer(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]

    return nn.Sequential(nn.Flatten(), *layer(196, 400), *layer(400, 200), nn.Linear(200, 10), nn.BatchNorm1d(10))


def jittered(padded: Tensor, rows: Tensor, shift: int, noise: float) -> Tensor:
    """Images moved by up to `shift` pixels, at half size, with noise. `padded` is smoothed and has a border of two."""
    down, right = torch.randint(2 - shift, 3 + shift, (2, len(rows)))
    moved = padded.unfold(1, 27, 1).unfold(2, 27, 1)[..., ::2, ::2][rows, down, right]
    return moved + noise * torch.randn_like(moved)


def accuracy(data: Digits, test: Digits, weight: float, steps: int, noise: float, rate: float, shift: int) -> float:
    padded, labels = functional.avg_pool2d(functional.pad(data[0], [2] * 4), 2, 1)[:, 0], data[1]
    order = torch.randperm(len(labels))
    labelled = torch.cat([order[labels[order] == digit][:10] for digit in range(10)])
    targets = functional.one_hot(labels[labelled], 10).float()
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps, pct_start=0.1)

    def loss(step: Step) -> Tensor:
        logits = model(jittered(padded, torch.cat([labelled, step.rows]), shift, noise))
        fit = functional.binary_cross_entropy_with_logits(logits[: len(labelled)], targets) * 10
        ramp = min(2 * step.number / steps, 1)
        return fit + weight * ramp * RULES.semantic_loss(logits[len(labelled) :]) if weight else fit

    def batches() -> Tensor:
        return torch.randint(len(labels), (steps, UNLABELLED if weight else 0))

    train(
        model, loss, 0, Settings(epochs=1), optimizer=optimizer, batches=batches, after_step=lambda _: schedule.step()
    )
    with torch.no_grad():
        return 100 * (model(functional.avg_pool2d(test[0], 2)).argmax(1) == test[1]).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--weight", type=float, default=1.0)
    parser.add_argument("--shift", type=int, default=0, choices=(0, 1, 2), help="move images by up to this many pixels")
    parser.add_argument("--noise", type=float, default=0.2)
    parser.add_argument("--rate", type=float, default=0.01)
    parser.add_argument("--validate", action="store_true", help="score on held-out training images")
    options = parser.parse_args()
    data, test = load(options.folder, options.validate)
    # The plain network has fitted its 100 images long before half of the steps are over.
    for name, weight, steps in ("plain", 0.0, options.steps // 2), ("semantic loss", options.weight, options.steps):
        scores, start = [], time.process_time()
        for seed in range(options.seeds):
            with seeded(seed):
                scores.append(accuracy(data, test, weight, steps, options.noise, options.rate, options.shift))
        print(
            f"{name:14} {statistics.mean(scores):.1f} ± {statistics.pstdev(scores):.1f}",
            f"({', '.join(f'{score:.1f}' for score in scores)});",
            f"{(time.process_time() - start) / options.seeds:.0f} CPU s a run",
            flush=True,
        )


if __name__ == "__main__":
    main()
