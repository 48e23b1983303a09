"""Learning from rules alone: `fit` beside the majority vote, Snorkel, and training on labels.

python benchmarks/weak.py DATA trec sms --sides vote snorkel valid all rules both words coins copies
python benchmarks/weak.py DATA trec sms --encoder sentence-transformers/all-MiniLM-L6-v2
python benchmarks/weak.py DATA sms --million

Every side trains the same end model for the same number of steps: the student of `fit`, which answers without the
rules. With --encoder it is logistic regression on TF-IDF and that encoder's frozen embeddings.
"""

import argparse
import logging
import resource
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from weak_data import TASKS, Task

import logicnet as ln
from logicnet.automl.fit import fit
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.weak.student import SoftTargets, trained_student
from logicnet.io.typed_tables import from_frame
from logicnet.models.networks import InputOptions
from logicnet.models.table_network import TableNetwork
from logicnet.training.loop import seeded

SIDES = ("vote", "snorkel", "valid", "all", "rules", "both", "words", "coins", "copies")
# Some rows, and a probability of each class for each.
Labels = tuple[pd.DataFrame, np.ndarray]


class Baselines:
    """The labels that each of the other sides trains on. The vote and Snorkel leave out the rows that no rule covers."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @cached_property
    def fired(self) -> np.ndarray:
        """[rows, rules]."""
        return self.task.rules().activations(np.zeros(len(self.task.train), int), self.task.train).numpy() > 0

    def vote(self, seed: int) -> Labels:
        counts = self.fired @ np.eye(self.task.classes)[[vote for _, vote in self.task.votes]]
        winners = counts == counts.max(1, keepdims=True)
        return self._covered(winners / winners.sum(1, keepdims=True))

    def snorkel(self, seed: int) -> Labels:
        """With the settings of its tutorial."""
        from snorkel.labeling.model import LabelModel

        matrix = np.where(self.fired, [vote for _, vote in self.task.votes], -1)
        model = LabelModel(self.task.classes, verbose=False)
        model.fit(matrix, n_epochs=500, seed=seed, progress_bar=False)
        return self._covered(model.predict_proba(matrix))

    def valid(self, seed: int) -> Labels:
        return self.task.valid, np.eye(self.task.classes)[self.task.valid["y"]]

    def all(self, seed: int) -> Labels:
        return self.task.train, np.eye(self.task.classes)[self.task.train["y"]]

    def _covered(self, probabilities: np.ndarray) -> Labels:
        covered = self.fired.any(1)
        return self.task.train[covered], probabilities[covered]


def by_student(task: Task, labels: Labels, seed: int) -> float:
    rows, probabilities = labels
    rules = ln.Rules(f"class y: 0..{task.classes - 1}")
    table = from_frame(rows.drop(columns="y"), "train")
    with seeded(seed):
        network = TableNetwork.of(table, rules.layout, InputOptions())
    mass = torch.tensor(probabilities, dtype=torch.float32)
    untrained = RuleModel(rules, rules, network, "plain", 1.0)
    examples = network.examples(table, "ignored")
    model, _ = trained_student(untrained, examples, SoftTargets(mass, torch.ones_like(mass)), FitOptions(seed=seed), "")
    return scores_of(model, task)[0]


def scores_of(model: RuleModel, task: Task) -> list[float]:
    """Of the student alone, and with the rules applied."""
    examples = model.network.examples(from_frame(task.test, "test"), "ignored")
    answers = [model.answer(examples, projected, ["assignments"]).assignments for projected in (False, True)]
    return [task.score(found[:, 0].numpy()) for found in answers]


def by_fit(task: Task, with_valid: bool, seed: int) -> RuleModel:
    rules = task.rules()
    table = from_frame(task.train.drop(columns="y"), "train")
    valid = from_frame(task.valid, "valid") if with_valid else None
    options = FitOptions(seed=seed)
    return fit(rules, lambda: TableNetwork.of(table, rules.layout, InputOptions()), table, valid, options=options)


def estimate_error(model: RuleModel, task: Task, fired: np.ndarray) -> float:
    """The mean error of the estimated accuracy, in points, over the rules that vote at least 15 times."""
    right = fired & (task.train["y"].to_numpy()[:, None] == [vote for _, vote in task.votes])
    often = fired.sum(0) >= 15
    estimates = np.array([line["estimated_accuracy"] for line in model.summary["weak"]["rules"]], float)
    return 100 * np.abs(estimates[often] - right.sum(0)[often] / fired.sum(0)[often]).mean()


def compare(task: Task, sides: list[str], seeds: range) -> dict[str, list[float]]:
    baselines = Baselines(task)
    broadest = np.argsort(-baselines.fired.sum(0), kind="stable")
    changed: dict[str, Callable[[int], Task]] = {
        "words": task.with_random_words,
        "coins": task.with_coins,
        "copies": lambda seed: task.with_copies(broadest[seed]),
    }
    scores = defaultdict(list)
    for side in sides:
        for seed in seeds:
            if hasattr(baselines, side):
                scores[side].append(by_student(task, getattr(baselines, side)(seed), seed))
                continue
            own = changed[side](seed) if side in changed else task
            model = by_fit(own, side == "both", seed)
            student, saved = scores_of(model, own)
            scores[side].append(student)
            scores[f"{side}, rules applied"].append(saved)
            if side == "rules":
                scores["error of the estimated accuracy"].append(estimate_error(model, task, baselines.fired))
    return scores


def embeddings(texts: pd.Series, name: str, cache: Path | None) -> np.ndarray:
    """The mean of the encoder's vectors, scaled to length 1."""
    if cache is not None and cache.exists():
        return np.load(cache)
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    encoder = AutoModel.from_pretrained(name).eval()
    vectors = np.zeros((len(texts), encoder.config.hidden_size), np.float32)
    for rows in np.array_split(np.argsort([len(ids) for ids in tokenizer(list(texts))["input_ids"]]), len(texts) // 64):
        tokens = tokenizer(list(texts.iloc[rows]), padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            summed = (encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
        vectors[rows] = torch.nn.functional.normalize(summed).numpy()
    if cache is not None:
        np.save(cache, vectors)
    return vectors


def compare_with_encoder(task: Task, name: str, cache: Path | None, seeds: range, on_training_rows: bool) -> dict:
    rows = pd.concat([task.train, task.valid, task.test], ignore_index=True)
    vectors = embeddings(rows["text"], name, cache)
    train, valid, test = np.split(np.arange(len(rows)), np.cumsum([len(task.train), len(task.valid)]))
    task = Task(rows.iloc[train], rows.iloc[valid], rows.iloc[test], task.votes, by_f1=task.by_f1)
    if on_training_rows:
        task = task.for_development()
    seen = pd.concat([task.train, task.valid])
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), binary=True, min_df=2, token_pattern=r"\w+|[^\w\s]")
    counts = vectorizer.fit(seen["text"]).transform(rows["text"])
    features = sparse.hstack([counts, vectors], "csr", dtype=np.float32)

    def score(some: pd.DataFrame, probabilities: np.ndarray) -> float:
        """Soft labels go in as a weighted row for each likely class."""
        places, classes = np.nonzero(probabilities > 0.05)
        model = LogisticRegression(C=30, tol=1e-3, max_iter=200)
        model.fit(features[some.index[places]], classes, probabilities[places, classes])
        return task.score(model.predict(features[task.test.index]))

    baselines = Baselines(task)
    rules = task.rules()
    scores = defaultdict(list)
    for side in ("vote", "snorkel", "valid", "all"):
        for seed in seeds if side == "snorkel" else seeds[:1]:  # the others have nothing random in them
            scores[side].append(score(*getattr(baselines, side)(seed)))
    for side, some in (("rules", task.train), ("both", seen)):
        given = rules.givens.encode(some)
        labelled = some.index.isin(task.valid.index)
        for seed in seeds:
            own = counts[some.index], vectors[some.index]
            teacher = ln.LabelModel(rules, seed=seed).fit(given, own, np.where(labelled, some["y"], -100))
            # As in `fit`, a labelled row counts three times.
            scores[side].append(score(some, teacher.probabilities.numpy() * np.where(labelled, 3, 1)[:, None]))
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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES[:6])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--development", action="store_true", help="score on a part of the training rows")
    parser.add_argument("--encoder")
    parser.add_argument("--cache", type=Path, help="a folder to keep the encoder's embeddings in")
    parser.add_argument("--million", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.INFO)
    seeds = range(options.seeds)
    for name in options.tasks:
        task = TASKS[name](options.data)
        if options.million:
            million(task)
            continue
        if options.encoder:
            cache = options.cache and options.cache / f"{name}-{Path(options.encoder).name}.npy"
            scores = compare_with_encoder(task, options.encoder, cache, seeds, options.development)
        else:
            scores = compare(task.for_development() if options.development else task, options.sides, seeds)
        for side, found in scores.items():
            each = " ".join(f"{score:.1f}" for score in found)
            print(
                f"{name:9}{side:32}{np.mean(found):5.1f} ± {np.std(found, ddof=len(found) > 1):.1f}  {each}", flush=True
            )


if __name__ == "__main__":
    main()
