"""FrozenClassifier on text beside a logistic regression, and on a generated stream.

    python benchmarks/cyfa_rows.py text TREC
    python benchmarks/cyfa_rows.py stream --rows 300000

TREC holds train.csv and test.csv, with the columns "text" and "kind". Each seed draws its own training rows. Times are
CPU seconds on one thread.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegressionCV
from torch.utils.data import DataLoader, Dataset

from logicnet.cyfa import FrozenClassifier

BATCH = 500
CLASSES = 10
INPUTS = 4096
FEATURES = 512


def sentence_vectors(network, tokenizer, texts):
    """The usual recipe: the mean over all tokens, scaled to length one."""
    vectors = []
    for start in range(0, len(texts), 32):
        batch = tokenizer(texts[start : start + 32], padding=True, return_tensors="pt")
        with torch.no_grad():
            tokens = network(**batch).last_hidden_state
        vectors.append((tokens * batch["attention_mask"][..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(vectors)).numpy()


def text(options):
    from transformers import AutoModel, AutoTokenizer

    network = AutoModel.from_pretrained(options.model)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    pool = pd.read_csv(options.data / "train.csv")
    test = pd.read_csv(options.data / "test.csv")
    test_vectors = sentence_vectors(network, tokenizer, test.text.tolist())
    ours = []
    theirs = []
    for seed in range(options.seeds):
        train = pool.sample(options.rows, random_state=seed)
        started = time.process_time()
        model = FrozenClassifier(network, tokenizer=tokenizer).fit(train.text, train.kind)
        seconds = time.process_time() - started
        ours.append([100 * model.score(test.text, test.kind), seconds])

        started = time.process_time()
        regression = LogisticRegressionCV(
            max_iter=1000, scoring="accuracy", l1_ratios=(0,), use_legacy_attributes=False
        )
        regression.fit(sentence_vectors(network, tokenizer, train.text.tolist()), train.kind)
        seconds = time.process_time() - started
        theirs.append([100 * regression.score(test_vectors, test.kind), seconds])
    for name, runs in ("FrozenClassifier", np.array(ours)), ("LogisticRegressionCV", np.array(theirs)):
        print(f"| {name} | {runs[:, 0].mean():.1f} ± {runs[:, 0].std(ddof=1):.1f} | {runs[:, 1].mean():.1f} |")


class Noise(Dataset):
    """Batches that are made when they are read: uniform noise, raised in the columns of each row's class."""

    def __init__(self, rows, seed):
        self.batches = rows // BATCH
        self.seed = seed

    def __len__(self):
        return self.batches

    def __getitem__(self, index):
        rng = np.random.default_rng([self.seed, index])
        y = rng.integers(CLASSES, size=BATCH)
        x = rng.random((BATCH, INPUTS), np.float32)
        x[np.arange(BATCH), y] += 1
        return x, y


def stream(options):
    tracemalloc.start()  # which counts NumPy's arrays, and not the pages of a mapped file
    started = time.process_time()
    model = FrozenClassifier(lambda batch: batch[:, :FEATURES]).fit(DataLoader(Noise(options.rows, 0), None))
    seconds = time.process_time() - started
    print(f"inputs {4e-9 * options.rows * INPUTS:.1f} GB, features {4e-9 * options.rows * FEATURES:.2f} GB")
    print(f"fit {seconds:.1f} s, peak allocation {tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB")
    print(f"test accuracy {model.score(DataLoader(Noise(5000, 1), None)):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    jobs = parser.add_subparsers(required=True)
    on_text = jobs.add_parser("text")
    on_text.add_argument("data", type=Path)
    on_text.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    on_text.add_argument("--rows", type=int, default=1000)
    on_text.add_argument("--seeds", type=int, default=3)
    on_text.set_defaults(run=text)
    on_stream = jobs.add_parser("stream")
    on_stream.add_argument("--rows", type=int, default=300_000)
    on_stream.set_defaults(run=stream)
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.run(options)


if __name__ == "__main__":
    main()
