"""On a GPU: run the contract tests, and time both routes beside KLay and pytorch-crf. Losses include their backward.

"Copied" is the default route, through the CPU kernel. "Walked" is `Rules(..., backend="torch")`, on the device.

python benchmarks/exact_devices.py
python benchmarks/exact_devices.py --device cpu --no-tests --batches 2     # to try the script without a GPU
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from exact import Loss, from_top_down, klay_losses, step
from exact_jobs import jobs
from sequences import FORBIDDEN, tags_of
from timing import milliseconds
from torch import Tensor
from torchcrf import CRF

import logicnet as ln

ROUTES = {"copied": "auto", "walked": "torch"}


def run_tests() -> int:
    """Their `device` fixture is CUDA where there is one. Thirty rule sets of each kind meet each route."""
    on_a_device = "tests/teachers/test_contract.py::test_every_query_matches_enumeration_on_a_device"
    command = [sys.executable, "-m", "pytest", "-q", on_a_device, "tests/test_devices.py"]
    return subprocess.call(command, cwd=Path(__file__).parents[1], env=os.environ | {"LOGICNET_CASES": "450"})


def finished_step(loss: Loss, logits: Tensor) -> None:
    step(loss, logits)
    if not logits.is_cpu:
        torch.accelerator.synchronize(logits.device)


def report(job: str, losses: dict[str, Loss], logits: Tensor, seconds: float) -> None:
    expected = losses["copied"](logits)
    for loss in losses.values():
        torch.testing.assert_close(loss(logits), expected, rtol=1e-3, atol=1e-3)
    ms = milliseconds({name: partial(finished_step, loss, logits) for name, loss in losses.items()}, seconds, rounds=3)
    print(f"{job}, batch {len(logits)}:", ", ".join(f"{name} {taken:.3f} ms" for name, taken in ms.items()), flush=True)


def beside_klay(device: str, batches: list[int], seconds: float) -> None:
    for job in jobs(None, 0):
        rules = {route: ln.Rules(job.text, backend=backend) for route, backend in ROUTES.items()}
        losses: dict[str, Loss] = {route: each.semantic_loss for route, each in rules.items()}
        circuit = from_top_down(rules["copied"])
        losses["KLay"] = klay_losses(circuit, device)["mean"]
        if device != "cpu":
            losses["KLay compiled"] = klay_losses(circuit, device, compiled=True)["mean"]
        for batch in batches:
            report(job.name, losses, torch.randn(batch, rules["copied"].width, device=device).requires_grad_(), seconds)


def beside_pytorch_crf(device: str, batch: int, length: int, count: int, seconds: float) -> None:
    tags = tags_of(count)
    crf = CRF(count, batch_first=True).requires_grad_(False)
    forbidden = [[after[0] == "I" and before[1:] != after[1:] for after in tags] for before in tags]
    crf.transitions.copy_(FORBIDDEN * torch.tensor(forbidden))
    crf.start_transitions.copy_(crf.transitions[0])
    crf.end_transitions.zero_()
    crf.to(device)
    logits = torch.randn(batch, length, count, device=device).requires_grad_()
    targets = ln.Rules.tagging(tags).predict(logits)
    losses: dict[str, Loss] = {
        route: partial(ln.ConditionalLoss(ln.Rules.tagging(tags, backend=backend)), targets=targets)
        for route, backend in ROUTES.items()
    }
    losses["pytorch-crf"] = lambda x: -crf(x, targets, reduction="mean")
    report(f"BIO, {length} x {count}", losses, logits, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 1024, 16384], help="for the jobs beside KLay")
    parser.add_argument("--seconds", type=float, default=0.5, help="to spend on each figure")
    parser.add_argument("--no-tests", action="store_true", help="only time")
    options = parser.parse_args()
    device = torch.device(options.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device. Name another with --device.")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads", flush=True)
    if not options.no_tests and run_tests():
        sys.exit("The contract tests failed, so nothing was timed.")
    torch.manual_seed(0)
    beside_klay(options.device, options.batches, options.seconds)
    for length, count in ((40, 9), (512, 37)):
        beside_pytorch_crf(options.device, options.batches[0], length, count, options.seconds)


if __name__ == "__main__":
    main()
