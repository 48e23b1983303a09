"""The default beside a tuned GCN, on four graphs whose neighbours differ in class.

    python benchmarks/cyfa_heterophily.py DATA --results runs.jsonl

DATA holds the archives of github.com/yandex-research/heterophilous-graphs, each with ten splits. The GCN's setting is
chosen on the validation nodes of the first splits. Its finished runs are kept in the results file. Times are CPU
seconds of one fit on one thread: for the GCN, that of one setting alone, and for the default, its whole search.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import cyfa_baselines as baselines
import numpy as np
import torch
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from logicnet.cyfa import NodeClassifier

# For each graph, the splits that tune the GCN and the splits that it is run on. The large graphs are slow to train.
SPLITS = {"texas": (3, 10), "chameleon_filtered": (2, 10), "actor": (1, 10), "minesweeper": (1, 3)}
PLAIN = [baselines.Config(2, 0.01, dropout, 5e-4) for dropout in (0.2, 0.5)]
RESIDUAL = [
    baselines.Config(layers, 0.01, dropout, 5e-4, residual=True) for layers, dropout in product((2, 5, 10), (0.2, 0.5))
]
# One deep network on Minesweeper takes as long as a whole search on the others, so it gets a single setting.
GRIDS = {"minesweeper": [baselines.Config(10, 0.01, 0.2, 5e-4, residual=True)]}
PARTS = ("train", "val", "test")


class Graph:
    """One archive, and the GCN's runs on it."""

    def __init__(self, folder, name, results):
        archive = np.load(folder / f"{name}.npz")
        self.name = name
        self.inputs = archive["node_features"], archive["edges"].T
        self.y = archive["node_labels"]
        self.masks = {part: archive[f"{part}_masks"] for part in PARTS}
        self.binary = self.y.max() == 1
        self.results = results
        self.done = {}
        if results and results.exists():
            self.done = dict(map(json.loads, results.read_text().splitlines()))

    def parts(self, split):
        return {part: np.flatnonzero(masks[split]) for part, masks in self.masks.items()}

    def score(self, probabilities, truth, classes):
        """The area under the ROC curve for two classes, and otherwise the accuracy."""
        if self.binary:
            return float(roc_auc_score(truth, probabilities[:, 1]))
        return float((classes[probabilities.argmax(1)] == truth).mean())

    def gcn(self, split, config):
        """The validation score, the test score and the seconds of one run."""
        key = f"{self.name} {split} {config}"
        if key not in self.done:
            parts = self.parts(split)
            started = time.process_time()
            validation, predict = baselines.fit(self.inputs, self.y, parts, config, split, auc=self.binary)
            seconds = time.process_time() - started
            probabilities = softmax(predict(parts["test"]), axis=1)
            test = self.score(probabilities, self.y[parts["test"]], np.arange(self.y.max() + 1))
            self.done[key] = [validation, test, seconds]
            if self.results:
                with self.results.open("a") as stream:
                    print(json.dumps([key, self.done[key]]), file=stream)
        return self.done[key]

    def tuned(self, grid):
        """The best setting of `grid` on validation nodes, and its test score and seconds on each split."""
        tuning, splits = SPLITS[self.name]
        best = max(grid, key=lambda config: sum(self.gcn(split, config)[0] for split in range(tuning)))
        return best, np.array([self.gcn(split, best)[1:] for split in range(splits)])

    def default(self, rounds=None):
        """The backbones that were chosen, and the test score and seconds on each split."""
        runs = []
        chosen = []
        for split in range(10):
            parts = self.parts(split)
            started = time.process_time()
            model = NodeClassifier(rounds=rounds, seed=split)
            model.fit(*self.inputs, self.y, parts["train"], parts["val"])
            seconds = time.process_time() - started
            probabilities = model.predict_proba(*self.inputs)[parts["test"]]
            runs.append([self.score(probabilities, self.y[parts["test"]], model.classes_), seconds])
            chosen.append(model.backbone_)
        return {name: chosen.count(name) for name in chosen}, np.array(runs)


def show(graph, method, setting, runs):
    scores, seconds = 100 * runs[:, 0], runs[:, 1]
    cells = [graph.name, method, f"{scores.mean():.1f} ± {scores.std(ddof=1):.1f}", f"{seconds.mean():.3f}"]
    print("|", " | ".join([*cells, str(len(runs)), str(setting)]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, help="file that keeps the GCN's finished runs")
    parser.add_argument("--sets", nargs="+", default=list(SPLITS), choices=list(SPLITS))
    parser.add_argument("--rows", nargs="+", default=["gcn", "default"], choices=["gcn", "default"])
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    # Libraries that load on first use must not count towards the first run.
    warm = np.eye(4), np.array([[0], [1]]), np.array([0, 1, 0, 1])
    NodeClassifier().fit(*warm)
    baselines.fit(warm[:2], warm[2], {"train": [0, 1], "val": [2, 3]}, PLAIN[0], 0)
    print("| Graph | Method | Test score | Seconds | Splits | Setting |\n" + "| --- " * 6 + "|")
    for name in options.sets:
        graph = Graph(options.data, name, options.results)
        if "gcn" in options.rows:
            show(graph, "Plain GCN", *graph.tuned(PLAIN))
            show(graph, "Tuned GCN", *graph.tuned(GRIDS.get(name, PLAIN + RESIDUAL)))
        if "default" in options.rows:
            show(graph, "Default without stacking", *graph.default(rounds=0))
            show(graph, "Default", *graph.default())


if __name__ == "__main__":
    main()
