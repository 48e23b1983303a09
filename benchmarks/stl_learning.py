"""Test accuracy of printed formulas, beside a tree with as many splits and a forest.

    python benchmarks/stl_learning.py DATA [--sets naval plaid ...] [--methods search both tlnn] [--seeds 3]

docs/benchmarks/stl.md describes the folders that DATA holds. Each formula is printed, parsed back and evaluated, so the
score is that of the text. Times are CPU seconds.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

from logicnet import stl
from logicnet.stl.model import FormulaModel
from logicnet.stl.pipeline import FeatureChoice, pipeline_for
from logicnet.stl.readers.recording import SignalRequest
from logicnet.stl.readers.recordings import read_recordings

CWRU_BEARING = {"bpfi": 5.4152, "bpfo": 3.5848, "bsf": 2.3567}


def archive(folder, name, data):
    return [read_recordings(next((data / folder).glob(f"{name}_{part}.ts*"))) for part in ("TRAIN", "TEST")]


def naval(data):
    tracks = read_recordings(data / "naval" / "naval_preproc_data_online.mat")
    return tracks[:1600], tracks[1600:]


def bearings(size, data):
    """The unseen load, or an unseen fault size. The healthy recording keeps its own split."""
    request = SignalRequest(group="fault_size_mils", machine=CWRU_BEARING)
    parts = [], []
    for recording in read_recordings(data / "cwru-bearing" / "index.csv", request):
        by_size = size and recording.label != "normal"
        is_tested = recording.group == size if by_size else recording.split == "test"
        parts[is_tested].append(recording)
    return parts


# How to read each set, and its features.
SETS = {
    "naval": (naval, "raw"),
    "gunpoint": (partial(archive, "ucr-gunpoint", "GunPoint"), "raw"),
    "basicmotions": (partial(archive, "uea-basicmotions", "BasicMotions"), "raw"),
    "cwru-load-bands": (partial(bearings, None), "bands"),
    **{
        name.lower(): (partial(archive, "ucr-more", name), "raw")
        for name in ("ArrowHead", "JapaneseVowels", "OSULeaf", "PLAID")
    },
    "cwru-load": (partial(bearings, None), "envelope"),
    **{f"cwru-size{size}": (partial(bearings, size), "envelope") for size in ("7", "14", "21")},
    **{f"cwru-size{size}-bands": (partial(bearings, size), "bands") for size in ("7", "14", "21")},
}


def tree_inputs(examples, is_raw):
    """Each channel's extremes between any two of 13 evenly spaced times; or its mean over a window's frames."""
    if not is_raw:
        return examples.values.mean(-1)
    rows = []
    for signal, length in zip(examples.values, examples.lengths, strict=True):
        spans = combinations(np.linspace(0, length - 1, 13).astype(int), 2)
        rows.append(np.hstack([extreme(signal[:, a : b + 1], -1) for a, b in spans for extreme in (np.min, np.max)]))
    return np.array(rows)


def as_printed(model):
    return replace(model, formulas={name: stl.parse(str(formula)) for name, formula in model.formulas.items()})


def measure(name, options):
    read, kind = SETS[name]
    parts = read(options.data)
    pipeline = pipeline_for(parts[0], FeatureChoice(kind))
    train, test = map(pipeline.examples, parts)
    metric = accuracy_score if pipeline.is_raw else balanced_accuracy_score
    truth = test.labels.astype(str)

    def show(method, scores, remark=""):
        scores = 100 * np.array(scores)
        spread = f"{scores.mean():6.1f} ± {scores.std():3.1f}  ({scores.min():.1f} to {scores.max():.1f})"
        print(f"{name:18}{method:7}{spread}  {remark}", flush=True)

    splits = []
    for method in options.methods:
        started = time.process_time()
        models = [as_printed(FormulaModel.learn(pipeline, train, seed, method=method)) for seed in range(options.seeds)]
        seconds = (time.process_time() - started) / options.seeds
        sizes = np.array([[formula.size for formula in model.formulas.values()] for model in models])
        scores = [metric(truth, model.predict(model.robustness(test))) for model in models]
        show(method, scores, f"terms a class {sizes.mean():.1f}, at most {sizes.max()}; {seconds:.1f} s")
        # Of two formulas, one is the other's negation.
        splits = splits or (sizes.sum(1) if sizes.shape[1] > 2 else sizes[:, 0]).tolist()
        if options.formulas:
            for label, formula in models[0].formulas.items():
                print(f"    {label}: {formula}")
    inputs = [tree_inputs(part, pipeline.is_raw) for part in (train, test)]
    class_weight = None if pipeline.is_raw else "balanced"
    baselines = {"tree": [], "forest": []}
    for seed, count in enumerate(splits):
        tree = DecisionTreeClassifier(max_leaf_nodes=count + 1, class_weight=class_weight, random_state=seed)
        forest = RandomForestClassifier(200, class_weight=class_weight, random_state=seed)
        classes, codes = np.unique(train.labels.astype(str), return_inverse=True)
        for method, learner in (("tree", tree), ("forest", forest)):
            baselines[method].append(metric(truth, classes[learner.fit(inputs[0], codes).predict(inputs[1])]))
    for method, scores in baselines.items():
        show(method, scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=["search", "both", "tlnn"], default=["search"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--formulas", action="store_true", help="Print those of the first seed.")
    options = parser.parse_args()
    # Imports and compilation are left out of the times.
    stl.FormulaClassifier(method=options.methods[-1], epochs=1).fit(np.arange(32.0).reshape(4, 8), [0, 0, 1, 1])
    for name in options.sets:
        measure(name, options)


if __name__ == "__main__":
    main()
