"""Time every command and public call on small and large generated inputs, with start-up, compilation and memory.

python benchmarks/everything.py [--only REGEX] [--size small] [--warm] [--json now.json] [--against before.json]

Each case has a process of its own, with one thread. Numba's cache starts empty, so the first case that needs a kernel
compiles it; that case shows the time as `compiling`, and is then run again. Times are of the CPU, unless named wall.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
Figures = dict[str, float]
Case = tuple[str, str, Callable[[], Figures]]
KILOBYTE = 1024 if sys.platform == "darwin" else 1  # in the unit of ru_maxrss


def in_child(function: Callable[[], Figures]) -> Figures:
    """Forked, so that the case imports logicnet afresh but not torch. Empty if it fails."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(function()))
    child.start()
    child.join()
    return {} if results.empty() else results.get()


def time_command(arguments: list[str], folder: Path) -> Figures:
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        errors.seek(0)
        message = errors.read()
    # The checks exit 1 when a rule is broken.
    if process.returncode > ("check" in arguments) or process.returncode < 0 or "Traceback" in message:
        print(message[-500:], file=sys.stderr)
        return {}
    return {"first s": usage.ru_utime + usage.ru_stime, "wall s": wall, "peak MB": usage.ru_maxrss / KILOBYTE / 1024}


def time_call(prepare: Callable[[], Callable[[], object]]) -> Figures:
    """`set-up` imports logicnet and builds the inputs. `added MB` is how far the calls raise the peak after that."""

    def seconds(call: Callable[[], object], count: int = 1) -> float:
        start = time.process_time()
        for _ in range(count):
            call()
        return (time.process_time() - start) / count

    start, call = time.process_time(), prepare()
    set_up, before = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    first, again = seconds(call), seconds(call)
    if again < 0.1:
        again = statistics.median(seconds(call, int(0.03 / (again + 1e-5)) + 1) for _ in range(3))
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / KILOBYTE / 1024
    return {"set-up s": set_up, "first s": first, "again ms": 1000 * again, "added MB": added}


def commands(size: str, folder: Path, only: str) -> Iterator[Case]:
    from everything_commands import GROUPS, STARTS

    for name, arguments in STARTS.items() if size == "small" else ():
        yield name, "", partial(time_command, arguments, folder)
    for write, lines in GROUPS:
        chosen = [i for i, name in enumerate(lines) if re.search(only, name)]
        if chosen:
            in_child(partial(write, folder, size == "large"))
        for i, (name, line) in enumerate(lines.items() if chosen else ()):
            run = partial(time_command, ["-m", "logicnet", *line], folder)
            if "fit" in line and i < chosen[-1] and i not in chosen:
                run()  # later commands need its model
            yield name, size, run


def calls(size: str, folder: Path, only: str) -> Iterator[Case]:
    import everything_forms  # noqa: F401  (these two add their cases)
    import everything_methods  # noqa: F401
    from everything_calls import CALLS

    os.chdir(folder)
    for name, prepare in CALLS.items():
        yield name, size, partial(in_child, partial(time_call, partial(prepare, size == "large")))


def measure(run: Callable[[], Figures], cache: Path) -> Figures:
    kernels, figures = set(cache.rglob("*.nbc")), run()
    if figures and set(cache.rglob("*.nbc")) != kernels:
        cold, figures = figures, run()
        figures["compiling s"] = sum(cold.get(key, 0) - figures.get(key, 0) for key in ("set-up s", "first s"))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases to run")
    parser.add_argument("--size", choices=("small", "large"), action="append")
    parser.add_argument("--warm", action="store_true", help="use the kernels that are cached already")
    parser.add_argument("--json", type=Path, help="add the figures to this file")
    parser.add_argument("--against", type=Path, help="an earlier --json file, whose figures are shown first")
    options = parser.parse_args()
    output = options.json and options.json.resolve()
    found = json.loads(output.read_text()) if output and output.exists() else {}
    earlier, failed = json.loads(options.against.read_text()) if options.against else {}, []
    # Commands go first: a child's peak memory starts from its parent's, and the calls load torch into this one.
    tables = {commands: ["first s", "wall s", "peak MB"], calls: ["set-up s", "first s", "again ms", "added MB"]}
    with tempfile.TemporaryDirectory() as scratch:
        cache = Path(scratch, "kernels")
        os.environ.update({} if options.warm else {"NUMBA_CACHE_DIR": str(cache)})
        for cases, columns in tables.items():
            columns.append("compiling s")
            print(f"\n| {cases.__name__} | size | {' | '.join(columns)} |\n| --- | --- |{' ---: |' * len(columns)}")
            for wanted in options.size or ("small", "large"):
                for name, size, run in cases(wanted, Path(tempfile.mkdtemp(dir=scratch)), options.only):
                    if not re.search(options.only, name):
                        continue
                    key = f"{name} {size}"
                    found[key] = figures = measure(run, cache)
                    failed += [] if figures else [key]
                    both = earlier.get(key, {}), figures
                    cells = [" -> ".join(shown(f[column]) for f in both if column in f) for column in columns]
                    print(f"| {name} | {size} | {' | '.join(cells) if figures else 'failed'} |", flush=True)
                    if output:
                        output.write_text(json.dumps(found, indent=1))
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.001 else "0"


if __name__ == "__main__":
    main()
