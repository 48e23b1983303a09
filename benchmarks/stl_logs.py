"""`logicnet stl check` on a long log with uneven stamps, and uneven-time robustness beside RTAMT's dense-time monitor.

    python benchmarks/stl_logs.py [--rows 1000000] [--rtamt 500]

The time is that of the whole command, in a process of its own. `--rtamt` needs the bench group.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from logicnet import stl

# Each is used twice, with a small and a large k.
REQUIREMENTS = [
    "always(temp < 90 + {k})",
    "always(req -> eventually[0,{k}s] ack)",
    "always(mode == RUN -> pressure > 2 - {k} / 10)",
    "always(abs(rate(temp)) < 100 * {k})",
    "always(temp > 75 -> eventually[0,{k}s] always[0,0.5s](temp < 75))",
    "always(speed > 1 -> (pressure < 4.5) until[0,{k}s] (speed < 1))",
    "always(mode == FAULT -> once[0,{k}s](temp > 70))",
    "always(rise(req) -> always[0,{k}s](speed < 4))",
    "always(eventually[0.1s,{k}s](speed + pressure > 3))",
    "always(ack -> (temp < 99) since[0,{k}s] req)",
]


def write_log(path, rows):
    """Noisy signals, so that no two neighbouring samples are equal, and one of them at a fifth of the rate."""
    rng = np.random.default_rng(0)
    times = rng.uniform(0.005, 0.015, rows).cumsum()
    req = rng.random(rows) < 0.002
    columns = {
        "time": times.round(6),
        "temp": (70 + 10 * np.sin(times / 3) + rng.normal(0, 0.5, rows)).round(3),
        "pressure": np.where(np.arange(rows) % 5, np.nan, rng.normal(3, 0.3, rows).round(3)),
        "speed": rng.normal(size=rows).round(3),
        "mode": rng.choice(["IDLE", "RUN", "FAULT"], rows // 500 + 1, p=[0.3, 0.68, 0.02]).repeat(500)[:rows],
        "req": req,
        "ack": np.roll(req, 60),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def time_check(folder, rows):
    log = folder / f"log{rows}.csv"
    if not log.exists():
        write_log(log, rows)
    formulas = [text.format(k=k) for text in REQUIREMENTS for k in (1, 10)]
    (folder / "all.stl").write_text("".join(f"R{i}: {formula}\n" for i, formula in enumerate(formulas, 1)))
    command = [sys.executable, "-m", "logicnet", "stl", "check", log, "--formula-file", folder / "all.stl", "--json"]
    for _ in range(2):  # the first run may have kernels to compile
        started = time.perf_counter()
        output = subprocess.run(command, capture_output=True, check=False).stdout
        seconds = time.perf_counter() - started
    verdicts = Counter(entry["verdict"] for entry in json.loads(output)["requirements"])
    print(f"{rows:,} rows, {len(formulas)} requirements: {seconds:.1f} s; {dict(verdicts)}")


def random_formula(rng, depth):
    """RTAMT's dense until needs its left side at the moment that the right side comes, so the right side says so."""
    if not depth:
        return f"({rng.choice('xy')} {rng.choice(['>=', '<='])} {rng.randint(0, 4) / 2})"
    p = random_formula(rng, rng.randrange(depth))
    q = random_formula(rng, rng.randrange(depth))
    start = rng.choice([0, 0.5, 1.25])
    end = start + rng.choice([0.25, 1, 3])
    windows = [f"({op}[{start}s,{end}s]{p})" for op in ("always", "eventually", "historically", "once")]
    spans = [f"({p} {op}[0s,{end}s] ({p} and {q}))" for op in ("until", "since")]
    return rng.choice([*windows, *spans, f"(not{p})", f"({p} and {q})", f"({p} or {q})", f"({p} implies {q})"])


def compare_with_rtamt(count):
    """At the samples for which RTAMT gives a value, and whose windows end within the log.

    Past the log's end, RTAMT holds the last value for ever.
    """
    import rtamt

    rng = random.Random(0)
    compared = 0
    different = 0
    for _ in range(count):
        text = random_formula(rng, 3)
        times = np.cumsum([0] + [rng.randint(1, 24) / 16 for _ in range(59)])
        signals = {name: [rng.randint(-20, 20) / 4 for _ in times] for name in "xy"}
        spec = rtamt.StlDenseTimeOfflineSpecification()
        for name in signals:
            spec.declare_var(name, "float")
        spec.spec = text
        spec.parse()
        series = [[name, [list(pair) for pair in zip(times.tolist(), x, strict=True)]] for name, x in signals.items()]
        changes, values = np.array(spec.evaluate(*series)).T
        inside = (times >= changes[0]) & (times < times[-1] - 13)
        theirs = values[np.searchsorted(changes, times[inside], "right") - 1]
        ours = stl.parse(text).robustness(signals, times=times)[inside]
        compared += len(ours)
        different += np.count_nonzero(ours != theirs)
        if (ours != theirs).any():
            print("differs:", text)
    print(f"{count} formulas, {compared:,} samples: {different} differ from RTAMT")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000])
    parser.add_argument("--rtamt", type=int, default=0, metavar="FORMULAS")
    parser.add_argument("--folder", type=Path, help="Where to keep the logs; by default they are deleted.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for rows in options.rows:
            time_check(options.folder or Path(scratch), rows)
    if options.rtamt:
        compare_with_rtamt(options.rtamt)


if __name__ == "__main__":
    main()
