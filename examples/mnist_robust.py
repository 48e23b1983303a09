"""A robust MNIST classifier: no change of up to 0.4 in each pixel may move any probability by more than 0.1.

It is trained against the worst input, tested under a stronger attack, and then asked for a counterexample.

python examples/mnist_robust.py MNIST_FOLDER
"""

import argparse
import time
from pathlib import Path

import torch
from mnist_data import Digits, load
from torch import Tensor, nn
from torch.nn import functional

import logicnet as ln
from logicnet.training.loop import Settings, Step, seeded, train

RADIUS, BATCH, TRAINING_STEPS = 0.4, 100, 3
STEADY = """
class digit: 0..9
given before[10]
steady: forall k in 0..9: abs(p(digit = k) - before[k]) <= {}
"""
RULE = ln.Rules(STEADY.format(0.1))
COUNTEREXAMPLE = ln.Rules("""
class digit: 0..9
given x[28, 28], image[28, 28], shown, radius
pixels: forall i, j: 0 <= x[i, j] <= 1
near: forall i, j: abs(x[i, j] - image[i, j]) <= radius
fooled: digit != shown
""")


class Contrast(nn.Module):
    """Pushes each pixel toward black or white. Its slope is never zero, so it hides no gradient from the attack."""

    def forward(self, images: Tensor) -> Tensor:
        return (30 * (images - 0.5)).sigmoid()


def network() -> nn.Module:
    layers = Contrast(), nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(32 * 6 * 6, 128), nn.ReLU(), nn.Linear(128, 10))


def fitted(data: Digits, epochs: int, weight: float, allowed: float) -> nn.Module:
    """Cross-entropy plus `weight` x the DL2 loss of a tighter rule, in a box that grows for the first third."""
    (images, labels), model, rule = data, network(), ln.Rules(STEADY.format(allowed))
    steps = epochs * -(-len(labels) // BATCH)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.004, total_steps=steps, pct_start=0.1)

    def loss(step: Step) -> Tensor:
        logits = model(images[step.rows])
        fit = functional.cross_entropy(logits, labels[step.rows])
        if not weight:
            return fit
        grown = min(3 * (step.number + 1) / steps, 1)
        box, before = ln.Box.around(images[step.rows], RADIUS * grown, 0, 1), {"before": logits.softmax(1)}
        return fit + weight * grown * ln.worst_case_loss(rule, model, box, before, steps=TRAINING_STEPS)

    settings = Settings(epochs=epochs, batch_size=BATCH)
    train(model, loss, len(labels), settings, optimizer=optimizer, after_step=lambda _: schedule.step())
    return model


@torch.no_grad()
def report(name: str, model: nn.Module, test: Digits, attacked: int) -> None:
    """The rule counts as held on an image only if two searches, of 40 steps from 2 starts each, both fail."""
    images, labels = test
    chances = torch.cat([model(some) for some in images.split(500)]).softmax(1)
    wrong = ln.Rules("class digit: 0..9\ngiven shown\ndigit = shown")
    held, right = [], []
    for rows in torch.arange(min(attacked, len(labels))).split(250):
        box, before = ln.Box.around(images[rows], RADIUS, 0, 1), {"before": chances[rows]}
        search = {"steps": 40, "step_size": 0.15, "restarts": 2}
        moved = ln.worst_input(RULE, model, box, before, **search)
        # Probabilities flatten where a network is sure, so the second search works on the logits.
        fooled = ln.worst_input(wrong, model, box, {"shown": chances[rows].argmax(1)}, decided=True, **search)
        found = torch.stack([model(moved), model(fooled), model(images[rows])]).softmax(2)
        held.append(torch.stack([RULE.check(after, before)[:, 0] for after in found]).all(0))
        right.append((found.argmax(2) == labels[rows]).all(0))
    print(
        f"{name:8} accuracy {(chances.argmax(1) == labels).float().mean():.1%},",
        f"rule held {torch.cat(held).float().mean():.1%},",
        f"accuracy under attack {torch.cat(right).float().mean():.1%},",
        f"mean top probability {chances.amax(1).mean():.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--weight", type=float, default=30.0)
    parser.add_argument("--allowed", type=float, default=0.07, help="the move that training allows")
    parser.add_argument("--attacked", type=int, default=1000, help="how many test images to attack")
    parser.add_argument("--validate", action="store_true", help="score on held-out training images")
    options = parser.parse_args()
    torch.set_flush_denormal(True)  # the sigmoid's tails make tiny numbers, on which a CPU crawls
    data, test = load(options.folder, options.validate)
    for name, weight in ("plain", 0.0), ("DL2", options.weight):
        with seeded(options.seed):
            start = time.process_time()
            model = fitted(data, options.epochs, weight, options.allowed)
            print(f"{name:8} trained in {time.process_time() - start:.0f} CPU s")
            report(name, model, test, options.attacked)
        image = test[0][0, 0]
        for radius in 0.2, 0.6:
            given = {"image": image, "shown": test[1][0], "radius": radius}
            result = ln.find_input(COUNTEREXAMPLE, lambda x, m=model: m(x[None]), "x", given, start=image, restarts=5)
            seen = f"; the {test[1][0]} is read as {result.outputs['digit'].argmax()}" if result.outputs else ""
            print(f"{name:8} a counterexample within {radius}: {result}{seen}")


if __name__ == "__main__":
    main()
