"""Learning from rules with a frozen pretrained encoder: `LabelModel` beside the majority vote, Snorkel and labels.

python benchmarks/weak_encoder.py DATA trec sms --encoder sentence-transformers/all-MiniLM-L6-v2

The end model of every side is logistic regression on TF-IDF and the encoder's embeddings.
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer
from weak_baselines import BASELINES, Baselines, show
from weak_data import TASKS, Task

import logicnet as ln


def embeddings(texts: pd.Series, name: str, cache: Path | None) -> np.ndarray:
    """The mean of the encoder's vectors, scaled to length 1."""
    if cache is not None and cache.exists():
        return np.load(cache)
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


def compare(task: Task, name: str, cache: Path | None, seeds: range) -> dict[str, list[float]]:
    rows = pd.concat([task.train, task.valid, task.test], ignore_index=True)
    vectors = embeddings(rows["text"], name, cache)
    train, valid, test = np.split(np.arange(len(rows)), np.cumsum([len(task.train), len(task.valid)]))
    task = Task(rows.iloc[train], rows.iloc[valid], rows.iloc[test], task.votes, by_f1=task.by_f1)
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
    for side in BASELINES:
        for seed in seeds if side == "snorkel" else seeds[:1]:  # the others have nothing random in them
            scores[side].append(score(*getattr(baselines, side)(seed)))
    for side, some in (("rules", task.train), ("both", seen)):
        given = rules.givens.encode(some)
        labelled = some.index.isin(task.valid.index)
        for seed in seeds:
            own = counts[some.index], vectors[some.index]
            targets = task.as_assignment(np.where(labelled, some["y"], -100))
            probabilities = ln.LabelModel(rules, seed=seed).fit(given, own, targets).probabilities.numpy()
            if task.classes == 2:
                probabilities = np.c_[1 - probabilities, probabilities]
            # As in `fit`, a labelled row counts three times.
            scores[side].append(score(some, probabilities * np.where(labelled, 3, 1)[:, None]))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--cache", type=Path, help="a folder to keep the encoder's embeddings in")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    for name in options.tasks:
        cache = options.cache and options.cache / f"{name}-{Path(options.encoder).name}.npy"
        for side, scores in compare(TASKS[name](options.data), options.encoder, cache, range(options.seeds)).items():
            show(name, side, scores)


if __name__ == "__main__":
    main()
