"""`logicnet fit` with its defaults beside LightGBM, a random forest and a linear model with theirs.

python benchmarks/tables.py DATA [SET ...] --seeds 3 [--only-fit] [-- more options for fit]

DATA holds the folders tables, tabular-faults and ccn-multilabel, as docs/benchmarks/tables.md describes. The sets from
scikit-learn need no folder. Every model is scored here, by scikit-learn, on what it predicts for the test rows.
"""

import argparse
import contextlib
import io
import lzma
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import datasets, metrics
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from logicnet.cli.main import app

PUBLIC = {
    "adult": (["rich"], "accuracy"),
    "german": (["bad"], "accuracy"),
    "titanic": (["survived"], "accuracy"),
    "mammo": (["calc"], "average precision"),
    "diamonds": (["price"], "R²"),
    "taxis": (["fare", "tip", "tolls", "total"], "R²"),
}
GENERATED = {
    "cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "friedman": lambda: datasets.make_friedman1(4_000, noise=1, random_state=0),
    "clusters": lambda: datasets.make_classification(9_000, 30, n_informative=8, flip_y=0.05, random_state=0),
    "wide": lambda: datasets.make_classification(9_000, 100, n_informative=15, n_classes=6, random_state=0),
}
SETS = [*PUBLIC, "steel", "yeast"]


@dataclass
class Task:
    """A table. `score` is "accuracy", "average precision" or "R²"."""

    train: pd.DataFrame
    test: pd.DataFrame
    targets: list[str]
    rules: str
    score: str


def clause_rules(labels: int, lines: list[str]) -> str:
    """From lines such as "0.1 3 :- 1 n2"."""
    rules = [f"label {', '.join(f'y{label}' for label in range(labels))}"]
    for line in filter(str.strip, lines):
        head, body = line.split(":-")
        literals = [f"not y{word[1:]}" if word[0] == "n" else f"y{word}" for word in [head.split()[-1], *body.split()]]
        rules.append(f"{' and '.join(literals[1:])} -> {literals[0]}")
    return "\n".join(rules)


def multilabel(folder: Path, name: str, labels: int, features: int) -> Task:
    targets = [f"y{label}" for label in range(labels)]
    frames = []
    for part in ("train", "test"):
        (path,) = folder.glob(f"{name}_{part}*")
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        x, y = datasets.load_svmlight_file(io.BytesIO(content), n_features=features, multilabel=True, zero_based=False)
        truths = {target: [int(label in row) for row in y] for label, target in enumerate(targets)}
        frames.append(pd.concat([pd.DataFrame(x.toarray()).add_prefix("x"), pd.DataFrame(truths)], axis=1))
    rules = clause_rules(labels, (folder / f"{name}_constraints.txt").read_text().splitlines())
    return Task(*frames, targets, rules, "average precision")


def task_of(data: Path, name: str) -> Task:
    if name in PUBLIC:
        folder = data / "tables"
        train, test = (pd.read_csv(next(folder.glob(f"{name}.{part}.csv*"))) for part in ("train", "test"))
        return Task(train, test, PUBLIC[name][0], (folder / f"{name}.rules").read_text(), PUBLIC[name][1])
    if name in ("yeast", "emotions"):
        return multilabel(data / "ccn-multilabel", name, *{"yeast": (14, 103), "emotions": (6, 72)}[name])
    if name == "steel":
        values = np.loadtxt(data / "tabular-faults" / "Faults.NNA")
        x, y = values[:, :27], values[:, 27:].argmax(1)
    else:
        x, y = GENERATED[name]()
    train, test = train_test_split(pd.DataFrame(x).add_prefix("x").assign(y=y), test_size=0.3, random_state=0)
    if y.dtype.kind == "f":
        return Task(train, test, ["y"], "number y", "R²")
    return Task(train, test, ["y"], f"class y: 0..{y.max()}" if y.max() > 1 else "label y", "accuracy")


def quietly(*words: object) -> str:
    """Run a command, and give what it printed as its result."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        app(list(map(str, words)), standalone_mode=False)
    return printed.getvalue()


def by_fit(task: Task, seed: int, options: list[str]) -> list[np.ndarray]:
    """For each target, the test rows' numbers or their probabilities [rows, values]."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        task.train.to_csv("train.csv", index=False)
        task.test.drop(columns=task.targets).to_csv("test.csv", index=False)
        Path("rules").write_text(task.rules)
        printed = quietly("fit", "train.csv", "--rules", "rules", "--out", "model", "--seed", seed, *options)
        quietly("predict", "model", "test.csv", "--out", "answers.csv")
        answers = pd.read_csv("answers.csv")
    print(f"  seed {seed}:", printed.splitlines()[-1], file=sys.stderr)
    if task.score == "R²":
        return [answers[target].to_numpy() for target in task.targets]
    if task.rules.startswith("class"):
        return [answers.filter(like="p_y=").to_numpy()]
    return [np.stack([1 - answers[f"p_{target}"], answers[f"p_{target}"]], 1) for target in task.targets]


def by_peer(task: Task, seed: int, peer: str) -> list[np.ndarray]:
    """As `by_fit`. Dates become numbers. LightGBM takes categories as they are, and the others one column a level."""
    x = pd.concat([task.train, task.test], ignore_index=True).drop(columns=task.targets)
    for column in {"pickup", "dropoff"} & set(x):
        x[column] = (pd.to_datetime(x[column]) - pd.Timestamp(0)).dt.total_seconds()
    numbers = list(x.select_dtypes("number"))
    categories = [column for column in x if column not in numbers]
    x = x.astype(dict.fromkeys(categories, "category"))
    encoding = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", min_frequency=5, sparse_output=False), categories),
    )
    is_number = task.score == "R²"
    if peer == "LightGBM":
        model = (LGBMRegressor if is_number else LGBMClassifier)(random_state=seed, verbose=-1, n_jobs=1)
    elif peer == "forest":
        forest = RandomForestRegressor if is_number else RandomForestClassifier
        model = make_pipeline(encoding, forest(random_state=seed))
    else:
        model = make_pipeline(encoding, Ridge() if is_number else LogisticRegression(max_iter=1_000))
    found = []
    for target in task.targets:
        model.fit(x[: len(task.train)], task.train[target])
        found.append((model.predict if is_number else model.predict_proba)(x[len(task.train) :]))
    return found


def scores_of(task: Task, found: list[np.ndarray]) -> tuple[float, float]:
    """The task's score in percent, and the log loss of a target. Probabilities count as 1e-6 at least."""
    truth = task.test[task.targets].to_numpy()
    if task.score == "R²":
        return 100 * metrics.r2_score(truth, np.stack(found, 1)), np.nan
    rows = np.arange(len(truth))
    log_loss = -np.mean([np.log(p[rows, y].clip(1e-6)) for p, y in zip(found, truth.T, strict=True)])
    if task.score == "accuracy":
        return 100 * metrics.accuracy_score(truth, found[0].argmax(1)), log_loss
    return 100 * metrics.average_precision_score(truth, np.stack(found, 1)[..., 1], average="micro"), log_loss


def print_line(name: str, results: list[tuple[float, float]], more: str = "") -> None:
    """The mean and the standard deviation of what `scores_of` gave."""
    mean = np.mean(results, 0)
    spread = np.std(results, 0)
    print(f"  {name:12}{mean[0]:6.2f} ± {spread[0]:.2f}  {mean[1]:.4f} ± {spread[1]:.4f}  {more}", flush=True)


def main() -> None:
    words = [*sys.argv[1:], "--"]
    ours = words[: words.index("--")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS, help=f"also emotions, {', '.join(GENERATED)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only-fit", action="store_true", help="leave the peers out")
    parser.add_argument("--tuning", action="store_true", help="score on 30%% of the training rows, not on the test")
    parser.add_argument("--resplit", action="store_true", help="each seed draws its own test rows from the whole table")
    options = parser.parse_args(ours)
    warnings.simplefilter("ignore")
    means = defaultdict(list)
    for name in options.sets:
        task = task_of(options.data.resolve(), name)
        if options.tuning:
            task.train, task.test = train_test_split(task.train, test_size=0.3, random_state=1)
        whole = pd.concat([task.train, task.test])
        print(f"{name}: {task.score}, log loss and CPU seconds; mean ± standard deviation")
        for model in ["fit"] if options.only_fit else ["fit", "LightGBM", "forest", "linear"]:
            results = []
            start = time.process_time()
            for seed in range(options.seeds):
                if options.resplit:
                    task.train, task.test = train_test_split(whole, test_size=0.3, random_state=seed + 1)
                if model == "fit":
                    results.append(scores_of(task, by_fit(task, seed, words[len(ours) + 1 : -1])))
                else:
                    results.append(scores_of(task, by_peer(task, seed, model)))
            seconds = (time.process_time() - start) / options.seeds
            means[model].append(np.mean(results, 0))
            print_line(model, results, f"{seconds:.1f}")
    print("The mean over the sets")
    for model, rows in means.items():
        score, log_loss = np.nanmean(rows, 0)
        print(f"  {model:12}{score:6.2f}  {log_loss:.4f}")


if __name__ == "__main__":
    main()
