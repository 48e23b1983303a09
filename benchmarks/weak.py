"""Learning from rules alone: `logicnet fit` beside the majority vote, Snorkel, and training on labels.

python benchmarks/weak.py DATA trec sms --sides vote snorkel valid all rules both words coins copies
python benchmarks/weak.py DATA snips cr --labels 30 --sides plain mixed
python benchmarks/weak.py DATA sms --million

The sides of logicnet run the command on files, with its defaults. The others train the same end model for as many
steps: the student of `fit`, which answers without the rules. "saved" is what `logicnet predict` then answers.
"""

import argparse
import logging
import resource
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tables import quietly
from weak_baselines import BASELINES, Baselines, Labels, show
from weak_data import TASKS, Task

import logicnet as ln
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.weak.student import SoftTargets, trained_student
from logicnet.io.typed_tables import from_frame
from logicnet.models.networks import InputOptions
from logicnet.models.table_network import TableNetwork
from logicnet.training.loop import seeded

COMMANDS = {
    "rules": "no labels",
    "both": "the validation rows as --valid",
    "mixed": "the validation rows among the unlabelled ones",
    "plain": "the validation rows alone, and no rules",
    "words": "no labels, and ten more rules from random words",
    "coins": "no labels, and ten more rules that fire at random",
    "copies": "no labels, and five more copies of one of the broadest rules",
}


def by_student(task: Task, labels: Labels, seed: int) -> float:
    rows, probabilities = labels
    rules = ln.Rules(task.output)
    table = from_frame(rows.drop(columns="y"), "train")
    with seeded(seed):
        network = TableNetwork.of(table, rules.layout, InputOptions())
    mass = torch.tensor(probabilities[:, -rules.width :], dtype=torch.float32)
    untrained = RuleModel(rules, rules, network, "plain", 1.0)
    examples = network.examples(table, "ignored")
    model, _ = trained_student(untrained, examples, SoftTargets(mass, torch.ones_like(mass)), FitOptions(seed=seed), "")
    return score_without_rules(model, task)


def score_without_rules(model: RuleModel, task: Task) -> float:
    examples = model.network.examples(from_frame(task.test, "test"), "ignored")
    return task.score(model.answer(examples, False, ["assignments"]).assignments[:, 0].numpy())


def by_command(task: Task, side: str, seed: int, options: list[str]) -> tuple[RuleModel, float]:
    """The model that `logicnet fit` saves, and the score of `logicnet predict`."""
    unlabelled = task.train.drop(columns="y")
    training = {"plain": task.valid, "mixed": pd.concat([unlabelled, task.valid.astype({"y": "Int64"})])}
    with tempfile.TemporaryDirectory() as scratch:
        train, valid, test, rules, model, answers = (
            Path(scratch, name) for name in ("train.csv", "valid.csv", "test.csv", "task.rules", "model", "answers.csv")
        )
        training.get(side, unlabelled).to_csv(train, index=False)
        task.valid.to_csv(valid, index=False)
        task.test.drop(columns="y").to_csv(test, index=False)
        rules.write_text(task.output if side == "plain" else str(task.rules()), "utf-8")
        with_valid = ["--valid", valid] if side == "both" else []
        quietly("fit", train, "--rules", rules, "--out", model, "--seed", seed, *with_valid, *options)
        quietly("predict", model, test, "--out", answers)
        return RuleModel.load(model), task.score(pd.read_csv(answers)["y"].to_numpy(int))


def estimate_error(model: RuleModel, task: Task, fired: np.ndarray) -> float:
    """The mean error of the estimated accuracy, in points, over the rules that vote at least 15 times."""
    right = fired & (task.train["y"].to_numpy()[:, None] == [vote for _, vote in task.votes])
    often = fired.sum(0) >= 15
    estimates = np.array([line["estimated_accuracy"] for line in model.summary["weak"]["rules"]], float)
    return 100 * np.abs(estimates[often] - right.sum(0)[often] / fired.sum(0)[often]).mean()


def scores_of(baselines: Baselines, side: str, seed: int, options: list[str]) -> dict[str, float]:
    task = baselines.task
    if side in BASELINES:
        return {side: by_student(task, getattr(baselines, side)(seed), seed)}
    match side:
        case "words":
            task = task.with_random_words(seed)
        case "coins":
            task = task.with_coins(seed)
        case "copies":
            task = task.with_copies(np.argsort(-baselines.fired.sum(0), kind="stable")[seed])
    # A coin is no feature, so that the end model stays the same.
    ignored = [
        word for name in task.train.columns.difference(baselines.task.train.columns) for word in ("--ignore", name)
    ]
    model, saved = by_command(task, side, seed, [*ignored, *options])
    scores = {f"{side}, saved": saved}
    if "weak" in model.summary:
        scores[f"{side}, student"] = score_without_rules(model, task)
    if side == "rules":
        scores["error of the estimated accuracy"] = estimate_error(model, task, baselines.fired)
    return scores


def million(task: Task) -> None:
    """The task's rules, filled up to 100 with common words, on distinct texts that are each two half texts."""
    random = np.random.default_rng(0)
    words = [text.split() for text in task.train["text"]]
    pairs = random.integers(len(words), size=(1_000_000, 2))
    texts = [" ".join([*words[a][:7], *words[b][-7:], str(row)]) for row, (a, b) in enumerate(pairs)]
    common = [word for word, _ in Counter(word for text in words for word in text if word.isalpha()).most_common(100)]
    more = [(f'contains(text, "{word}")', random.integers(task.classes)) for word in common]
    rules = Task(task.train, task.valid, task.test, (task.votes + more)[:100]).rules()
    start = time.process_time()
    given = rules.givens.encode({"text": texts})
    applied = time.process_time()
    ln.LabelModel(rules).fit(given)
    print(
        f"applied in {applied - start:.1f} s, weighed and every row labelled in {time.process_time() - applied:.1f} s"
    )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


def main() -> None:
    sides = "\n".join(f"{side}: {meaning}" for side, meaning in COMMANDS.items())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--sides", nargs="+", choices=[*BASELINES, *COMMANDS], help=sides)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--labels", type=int, help="keep only so many validation rows, which each seed draws")
    parser.add_argument("--million", action="store_true")
    options, for_fit = parser.parse_known_args()
    logging.disable(logging.INFO)
    for name in options.tasks:
        task = TASKS[name](options.data)
        if options.million:
            million(task)
            continue
        for side in options.sides or [*BASELINES, "rules", "both"]:
            scores = defaultdict(list)
            for seed in range(options.seeds):
                valid = task.valid.sample(options.labels, random_state=seed) if options.labels else task.valid
                for title, score in scores_of(Baselines(replace(task, valid=valid)), side, seed, for_fit).items():
                    scores[title].append(score)
            for title, found in scores.items():
                show(name, title, found)


if __name__ == "__main__":
    main()
