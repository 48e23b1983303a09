"""What rules do to `logicnet fit` and `logicnet repair` on tables.

python benchmarks/tables_rules.py DATA [added] [boosting] [repair] --seeds 3

DATA is as for benchmarks/tables.py. Each line has a score and a log loss on the test rows.
"""

import argparse
import contextlib
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from tables import Task, by_fit, by_peer, print_line, quietly, scores_of, task_of

# Model-written. A true hard rule holds in every training row, and a true soft one in nine tenths of those it is about.
ADDED = {
    "titanic": {
        "true hard": "given sibsp\nsibsp >= 5 -> not survived",
        "true soft": "given sex: female, male\ngiven pclass\n@ 2: sex = female and pclass < 3 -> survived",
        "false hard": "given pclass\npclass = 3 -> not survived",
    },
    "adult": {"true hard": "given age\nage < 19 -> not rich", "false hard": "given age\nage < 40 -> not rich"},
    # These come with true rules.
    "diamonds": {},
    "taxis": {},
}


def without_rules(task: Task) -> Task:
    """With the first line of its rules alone, which declares the targets."""
    return replace(task, rules=task.rules.splitlines()[0])


def print_fits(name: str, task: Task, seeds: range, *options: str) -> None:
    print_line(name, [scores_of(task, by_fit(task, seed, list(options))) for seed in seeds])


def added(data: Path, seeds: range) -> None:
    for name, rules in ADDED.items():
        task = task_of(data, name)
        print(f"{name}: with no rules (benchmarks/tables.py has it with its own)" if not rules else f"{name}:")
        if not rules:
            print_fits("none", without_rules(task), seeds)
        for kind, text in rules.items():
            print_fits(kind, replace(task, rules=f"{task.rules}\n{text}"), seeds)


def boosting(data: Path, seeds: range) -> None:
    for name in ("emotions", "yeast"):
        task = task_of(data, name)
        print(f"{name}: trees alone")
        for method in ("plain", "conditional"):
            print_fits(method, task, seeds, "--model", "trees", "--method", method, "--effort", "0.25")


def repaired(task: Task, found: list[np.ndarray]) -> list[np.ndarray]:
    """The probabilities of labels, as `by_fit` gives them, after `logicnet repair`."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        pd.DataFrame(np.stack(found, 1)[..., 1], columns=task.targets).to_csv("scores.csv", index=False)
        Path("rules").write_text(task.rules)
        quietly("repair", "scores.csv", "--rules", "rules", "--out", "repaired.csv")
        answers = pd.read_csv("repaired.csv")
    return [np.stack([1 - answers[f"p_{target}"], answers[f"p_{target}"]], 1) for target in task.targets]


def repair(data: Path, seeds: range) -> None:
    task = task_of(data, "yeast")
    for model in ("fit", "forest", "linear"):
        print(f"yeast: {model}, trained with no rules")
        if model == "fit":
            found = [by_fit(without_rules(task), seed, []) for seed in seeds]
        else:
            found = [by_peer(task, seed, model) for seed in seeds]
        print_line("before", [scores_of(task, some) for some in found])
        print_line("repaired", [scores_of(task, repaired(task, some)) for some in found])


def main() -> None:
    parts = {part.__name__: part for part in (added, repair, boosting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        parts[name](options.data.resolve(), range(options.seeds))


if __name__ == "__main__":
    main()
