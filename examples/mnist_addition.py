"""MNIST from sums alone: LeNet learns to read digits, though it is only ever told what two numbers add up to.

python examples/mnist_addition.py MNIST_FOLDER --digits 4 --seeds 3
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
from mnist_data import Digits, load
from torch import Tensor, nn

import logicnet as ln

IMAGES_A_STEP = 120


def addition(digits: int) -> ln.Rules:
    """Column addition, with the units first. Nobody sees the carries, so they are hidden."""
    return ln.Rules(f"""
        class a[{digits}], b[{digits}]: 0..9
        hidden class carry[{digits + 1}]: 0..1
        given total[{digits + 1}]
        carry[0] = 0
        forall i in 0..{digits - 1}: a[i] + b[i] + carry[i] = total[i] + 10 * carry[i + 1]
        carry[{digits}] = total[{digits}]
    """)


def lenet() -> nn.Module:
    layers = [nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Flatten(), nn.Dropout(0.3), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(84, 10)).to(memory_format=torch.channels_last)


def dealt(images: int, digits: int) -> Tensor:
    """The images of each sum, [sums, 2, digits]. None is in two sums."""
    sums = images // (2 * digits)
    return torch.randperm(images)[: sums * 2 * digits].view(sums, 2, digits)


def added(numbers: Tensor) -> Tensor:
    """From the digits of two numbers, [sums, 2, digits], those of their sum."""
    places = 10 ** torch.arange(numbers.shape[-1] + 1)
    return (numbers * places[:-1]).sum((1, 2))[:, None] // places % 10


def trained(data: Digits, digits: int, epochs: int) -> nn.Module:
    images, labels = data
    sums = dealt(len(images), digits)
    totals = added(labels[sums])  # the labels are not read again
    rules = addition(digits)
    model = lenet()
    size = max(IMAGES_A_STEP // (2 * digits), 1)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(sums)).split(size)]
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.15, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches), pct_start=0.15)
    for rows in batches:
        logits = model(images[sums[rows].flatten()]).view(len(rows), rules.width)
        loss = rules.semantic_loss(logits, {"total": totals[rows]})  # -log of the chance of the right sum
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def accuracies(model: nn.Module, test: Digits, digits: int) -> tuple[float, float]:
    """The percentages of sums and of digits that come out right, when each image is read as its likeliest digit."""
    images, labels = test
    with torch.no_grad():
        read = torch.cat([model(some).argmax(1) for some in images.split(1000)])
    # One deal makes only 333 sums of 15 digits, so the test images are dealt many times.
    sums = torch.cat([dealt(len(images), digits) for _ in range(100)])
    right = (added(read[sums]) == added(labels[sums])).all(1)
    return 100 * right.float().mean().item(), 100 * (read == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--digits", type=int, nargs="+", default=[4], choices=range(1, 19), metavar="1..18")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--validate", action="store_true", help="score on held-out training images")
    options = parser.parse_args()
    torch.set_flush_denormal(True)  # a confident network's tiny gradients would slow every step
    data, test = load(options.folder, options.validate)
    for digits in options.digits:
        scores = []
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            start = time.process_time()
            of_sums, of_digits = accuracies(trained(data, digits, options.epochs), test, digits)
            seconds = time.process_time() - start
            print(f"{digits} digits, seed {seed}: sums {of_sums:.2f}, digits {of_digits:.2f}, {seconds:.0f} CPU s")
            scores.append(of_sums)
        if len(scores) > 1:
            print(f"{digits} digits: {statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}")


if __name__ == "__main__":
    main()
