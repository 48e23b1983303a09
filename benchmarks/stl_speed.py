"""Robustness, forward and backward, beside stlcg++, RTAMT and plain PyTorch. One thread, float32.

    python benchmarks/stl_speed.py [--formulas 0 1 2] [--peers] [--scale]

`--peers` needs the bench group. `--scale` measures time and peak memory on long signals.
"""

import argparse
import math
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
from torch.nn.functional import pad

from logicnet import stl

BATCH, TIME = 64, 1024
FORMULAS = ["always[0,50](x > 0)", "always[0,100](eventually[0,20](x > 0))", "(x > 0) until[0,50] (y > 0)"]


def best_time(function, *signals, budget=1.0):
    """The least milliseconds, forward and backward, of as many runs as start within the budget."""
    times = []
    while sum(times) < budget:
        inputs = [signal.clone().requires_grad_() for signal in signals]
        started = time.perf_counter()
        result = function(*inputs)
        if isinstance(result, torch.Tensor):
            result.sum().backward()
        times.append(time.perf_counter() - started)
    return 1000 * min(times)


def ours(text, smooth=None):
    formula = stl.parse(text)
    formula.robustness({name: torch.zeros(200, requires_grad=True) for name in "xy"}, smooth).sum().backward()
    return lambda x, y: formula.robustness({"x": x, "y": y}, smooth)


def unfold(index):
    def spans(x, end, fill):
        return pad(x, (0, end), value=fill).unfold(-1, end + 1, 1)

    def until(x, y):
        before = pad(spans(x, 49, math.inf).cummin(-1).values, (1, 0), value=math.inf)
        return torch.minimum(before, spans(y, 50, -math.inf)).max(-1).values

    return [
        lambda x, y: spans(x, 50, math.inf).min(-1).values,
        lambda x, y: spans(spans(x, 20, -math.inf).max(-1).values, 100, math.inf).min(-1).values,
        until,
    ][index]


def stlcgpp(index, recurrent):
    """Its operators take one signal, and its documentation batches them with vmap."""
    from stlcgpp import formula as peer

    always, eventually, until = (getattr(peer, n + "Recurrent" * recurrent) for n in ("Always", "Eventually", "Until"))
    p = peer.GreaterThan(peer.Predicate("x", lambda signal: signal), 0.0)
    if index < 2:
        formula = always(eventually(p, [0, 20]), [0, 100]) if index else always(p, [0, 50])
        return lambda x, y: torch.vmap(formula)(x)
    p, q = (peer.GreaterThan(peer.Predicate("x", lambda signal, i=i: signal[:, i]), 0.0) for i in (0, 1))
    return lambda x, y: torch.vmap(until(p, q, [0, 50]))(torch.stack([x, y], -1))


def rtamt(text):
    import rtamt as peer

    spec = peer.StlDiscreteTimeOfflineSpecification()
    spec.declare_var("x", "float")
    spec.declare_var("y", "float")
    spec.spec = text
    spec.parse()
    times = list(range(TIME))
    return lambda x, y: [
        spec.evaluate({"time": times, "x": a, "y": b}) for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]


def compare(index, peers):
    text, (x, y) = FORMULAS[index], torch.randn(2, BATCH, TIME)
    assert torch.equal(ours(text)(x, y), unfold(index)(x, y))
    rivals = {"logicnet": ours(text), "agm": ours(text, "agm"), "logsumexp": ours(text, "logsumexp")}
    rivals["unfold"] = unfold(index)
    if peers:
        rivals |= {"stlcg++ recurrent": stlcgpp(index, True), "RTAMT, forward only": rtamt(text)}
    if peers and index < 2:  # its default until holds a time x time x window tensor for each signal
        rivals["stlcg++ default"] = stlcgpp(index, False)
    print(text)
    times = {}
    for name, function in rivals.items():
        times[name] = best_time(function, x, y)
        print(f"  {name:22}{times[name]:10.2f} ms {times[name] / times['logicnet']:9.1f}x", flush=True)


def peak_kilobytes():
    """On Linux. Unlike getrusage, this peak is not inherited from the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def at_scale(text, smooth, steps):
    """Milliseconds, and the growth of this process's peak memory in MB."""
    torch.set_num_threads(1)
    function, before = ours(text, smooth), peak_kilobytes()
    milliseconds = best_time(function, *torch.randn(2, steps), budget=1e-9)
    return milliseconds, (peak_kilobytes() - before) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--formulas", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--scale", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for index in options.formulas:
        compare(index, options.peers)
    always, until = "always[0,10000](x > 0)", "(x > 0) until[0,10000] (y > 0)"
    jobs = [(text, None, steps) for text in (always, until) for steps in (10**6, 10**7)]
    jobs += [(always, smooth, 10**6) for smooth in ("agm", "logsumexp")]
    for text, smooth, steps in jobs if options.scale else ():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            milliseconds, memory = fresh.submit(at_scale, text, smooth, steps).result()
        print(f"{text:32}{smooth or 'exact':10}{steps:11,} steps {milliseconds:7.0f} ms {memory:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
