"""Accuracy and CPU time of CyFA, its ablations, the default and three trained baselines.

    python benchmarks/cyfa_accuracy.py DATA --results runs.jsonl

DATA holds cora/cora.npz, citeseer/citeseer.npz, and the TU folders mutag and proteins with a NAME_folds.txt each.
Node sets run 10 seeds on their public split, and graph sets run their 10 folds. Finished runs are kept in the results
file, so an interrupted benchmark carries on. Times are CPU seconds of one fit on one thread: for a baseline, that of
the chosen setting alone, and for the default, its whole search.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import cyfa_baselines as baselines
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from logicnet.cyfa import Alignment, GraphClassifier, NodeClassifier
from logicnet.cyfa.readers.graphs import GraphBatch, read_npz
from logicnet.cyfa.readers.tu import read_tu

SETS = ("cora", "citeseer", "mutag", "proteins")
NODE_GRID = [
    baselines.Config(layers, 0.01, dropout, decay)
    for layers, dropout, decay in product((2, 3), (0.5, 0.8), (1e-4, 1e-3))
]
GRAPH_GRID = [baselines.Config(rate=rate, pool=pool) for rate, pool in product((0.002, 0.01), ("mean", "sum"))]
# GDN and KDA start from the best setting for back-propagation.
BASELINES = {
    "Back-propagation": [],
    "GDN": [{"clip": clip} for clip in (0.001, 0.01, 0.1)],
    "KDA": [{"kda": weight, "bandwidth": width} for weight, width in product((0.001, 0.03), (0.5, 2.0))],
}
PERIODIC = Alignment(schedule="periodic")
FROZEN = {
    "CyFA as written, joint schedule": ("gcn", "cyfa", Alignment()),
    "- without alignment (joint)": ("gcn", "cyfa", Alignment(weight=0)),
    "CyFA as written, periodic schedule": ("gcn", "cyfa", PERIODIC),
    "- without alignment": ("gcn", "cyfa", replace(PERIODIC, weight=0)),
    "- MSE for cosine": ("gcn", "cyfa", replace(PERIODIC, metric="mse")),
    "- calibration on every step": ("gcn", "cyfa", Alignment(period=1)),
    "- adaptive strength (periodic)": ("gcn", "cyfa", replace(PERIODIC, adaptive=True)),
    "- chosen period (periodic)": ("gcn", "cyfa", replace(PERIODIC, period="auto")),
    "- adaptive strength (joint)": ("gcn", "cyfa", Alignment(adaptive=True)),
    "- chosen period (joint)": ("gcn", "cyfa", Alignment(period="auto")),
    "CyFA on the default's backbone": ("auto", "cyfa", None),
    "- adaptive strength": ("auto", "cyfa", Alignment(adaptive=True)),
    "- chosen period": ("auto", "cyfa", Alignment(period="auto")),
    "Default": ("auto", "auto", None),
}


class Benchmark:
    def __init__(self, folder, results):
        self.folder, self.results, self.done = folder, results, {}
        if results and results.exists():
            self.done = dict(map(json.loads, results.read_text().splitlines()))
        self.data = cache(self._read)

    def _read(self, name, run):
        if (archive := self.folder / name / f"{name}.npz").exists():
            data = read_npz(archive)
            return (data.x, data.edge_index), data.y, data.parts
        data = read_tu(self.folder / name, fold=run)
        parts = {part: np.flatnonzero(mask) for part, mask in data.parts.items()}
        y = np.unique(data.y, return_inverse=True)[1]
        return GraphBatch(data.x, data.edge_index, data.starts, data.edge_attr), y, parts

    def measure(self, name, run, setting):
        """Validation accuracy, test accuracy and seconds of a baseline's Config or of a row of FROZEN."""
        key = f"{name} {run} {setting}"
        if key not in self.done:
            data, y, parts = self.data(name, run)
            started = time.process_time()
            if isinstance(setting, baselines.Config):
                validation, predict = baselines.fit(data, y, parts, setting, run)
            else:
                backbone, method, alignment = FROZEN[setting]
                kind, inputs = (GraphClassifier, [data]) if isinstance(data, GraphBatch) else (NodeClassifier, data)
                model = kind(backbone, method, alignment=alignment, seed=run)
                validation = model.fit(*inputs, y, parts["train"], parts["val"]).fit_.accuracy

                def predict(rows):
                    return model.predict_proba(*inputs)[rows]

            seconds = time.process_time() - started
            self.done[key] = [validation, float((predict(parts["test"]).argmax(1) == y[parts["test"]]).mean()), seconds]
            if self.results:
                with self.results.open("a") as stream:
                    print(json.dumps([key, self.done[key]]), file=stream)
        return self.done[key]

    def tuned(self, name, run, row):
        """The baseline's best setting on validation: over two seeds for a node set, within the fold for a graph set."""
        pooled = isinstance(self.data(name, run)[0], GraphBatch)
        grid = GRAPH_GRID if pooled else NODE_GRID
        if BASELINES[row]:
            grid = [replace(self.tuned(name, run, "Back-propagation"), **change) for change in BASELINES[row]]
        return max(grid, key=lambda c: sum(self.measure(name, r, c)[0] for r in ([run] if pooled else [0, 1])))

    def row(self, name, row, runs):
        settings = [row if row in FROZEN else self.tuned(name, run, row) for run in range(runs)]
        return np.array([self.measure(name, run, setting) for run, setting in enumerate(settings)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, help="file that keeps finished runs")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--runs", type=int, default=10, help="seeds, or folds")
    parser.add_argument(
        "--rows", nargs="+", default=[*BASELINES, *FROZEN], choices=[*BASELINES, *FROZEN], metavar="ROW"
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    # Libraries that load on first use must not count towards the first run.
    warm = np.eye(4), np.array([[0], [1]]), np.array([0, 1, 0, 1])
    NodeClassifier("gcn", "cyfa", alignment=Alignment(epochs=1)).fit(*warm)
    benchmark, seconds = Benchmark(options.data, options.results), {}
    print("| Method |", " | ".join(options.sets), "|\n| ---" + " | ---" * len(options.sets), "|")
    for row in options.rows:
        runs = [benchmark.row(name, row, options.runs) for name in options.sets]
        seconds[row] = np.array([run[:, 2].mean() for run in runs])
        cells = (f"{100 * r[:, 1].mean():.1f} ± {100 * r[:, 1].std(ddof=1):.1f} ({r[:, 2].mean():.2f})" for r in runs)
        print(f"| {row} |", " | ".join(cells), "|", flush=True)
    if {"Back-propagation", "Default"} <= seconds.keys():
        ratios = seconds["Back-propagation"] / seconds["Default"]
        print("| Default's speed over back-propagation |", " | ".join(f"{r:.1f}x" for r in ratios), "|")


if __name__ == "__main__":
    main()
