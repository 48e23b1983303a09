"""Test accuracy of printed formulas: TLNN from a random start, the search alone, and both, beside trees.

    python benchmarks/stl_learning.py DATA [--sets naval gunpoint ...] [--methods both ...] [--seeds 5]

DATA holds the folders naval, ucr-gunpoint, uea-basicmotions and cwru-bearing; docs/stl-results.md describes them.
Each formula is printed, parsed back and evaluated, so the score is that of the text. Times are CPU seconds.
"""

import argparse
import time
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier

from logicnet import stl
from logicnet.stl.model import Pipeline
from logicnet.stl.readers.recordings import Reading, read_recordings


def archive(folder, name, data):
    return [read_recordings(data / folder / f"{name}_{part}.ts") for part in ("TRAIN", "TEST")]


def naval(data):
    tracks = read_recordings(data / "naval" / "naval_preproc_data_online.mat")
    return tracks[:1600], tracks[1600:]


def bearings(size, data):
    """The unseen load, or an unseen fault size. The healthy recording keeps its own split."""
    recordings = read_recordings(data / "cwru-bearing" / "index.csv", Reading(group="fault_size_mils"))
    tested = [r.group == size if size and r.label != "normal" else r.split == "test" for r in recordings]
    return [[r for r, test in zip(recordings, tested, strict=True) if test == side] for side in (False, True)]


SETS = {
    "naval": naval,
    "gunpoint": partial(archive, "ucr-gunpoint", "GunPoint"),
    "basicmotions": partial(archive, "uea-basicmotions", "BasicMotions"),
    "cwru-load": partial(bearings, None),
    **{f"cwru-size{size}": partial(bearings, size) for size in ("7", "14", "21")},
}
TREES = {
    "tree": partial(DecisionTreeClassifier, max_depth=3, class_weight="balanced"),
    "forest": partial(RandomForestClassifier, 200, class_weight="balanced"),
}


def interval_features(values):
    """For trees: each channel's extremes between any two of 13 evenly spaced times."""
    spans = combinations(np.linspace(0, values.shape[-1] - 1, 13).astype(int), 2)
    return np.hstack([extreme(values[..., a : b + 1], -1) for a, b in spans for extreme in (np.min, np.max)])


def run(method, seed, pipeline, train, test):
    """Predictions for `test`, and the formulas that made them."""
    labels = train.labels.astype(str)
    if method in TREES:
        if pipeline.features:  # each band's power over the whole window
            inputs = [10 * np.log10((10 ** (part.values / 10)).mean(-1)) for part in (train, test)]
        else:
            inputs = [interval_features(part.values) for part in (train, test)]
        classes, codes = np.unique(labels, return_inverse=True)
        return classes[TREES[method](random_state=seed).fit(inputs[0], codes).predict(inputs[1])], {}
    model = stl.FormulaClassifier(method=method, channels=pipeline.channels, random_state=seed).fit(
        train.values, labels
    )
    formulas = {label: stl.parse(str(formula)) for label, formula in model.formulas_.items()}
    signals = dict(zip(pipeline.channels, test.values.swapaxes(0, 1), strict=True))
    return model.classes_[np.argmax([f.robustness(signals)[:, 0] for f in formulas.values()], 0)], formulas


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", default=["tlnn", "search", "both", *TREES])
    parser.add_argument("--features", choices=["bands", "wavelet"], default="bands")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    # Imports and compilation are left out of the times.
    stl.FormulaClassifier(epochs=1).fit(np.arange(32.0).reshape(4, 8), [0, 0, 1, 1])
    for name in options.sets:
        parts, bearing = SETS[name](options.data), name.startswith("cwru")
        features = stl.VibrationFeatures(12000, options.features) if bearing else None
        pipeline = Pipeline(parts[0][0].channels, window=2048 if bearing else None, features=features)
        train, test = map(pipeline.examples, parts)
        metric = balanced_accuracy_score if bearing else accuracy_score
        for method in options.methods:
            scores, seconds, runs = [], [], []
            for seed in range(options.seeds):
                started = time.process_time()
                predicted, formulas = run(method, seed, pipeline, train, test)
                seconds.append(time.process_time() - started)
                scores.append(100 * metric(test.labels.astype(str), predicted))
                runs.append(formulas)
            terms = max((formula.size for formulas in runs for formula in formulas.values()), default="-")
            print(
                f"{name:13}{method:7}{np.mean(scores):6.2f} ± {np.std(scores):4.2f}  ({min(scores):.2f} to "
                f"{max(scores):.2f})  most terms {terms}  {np.mean(seconds):.1f} s",
                flush=True,
            )
            for label, formula in runs[0].items() if method == "both" else ():
                print(f"    {label}: {formula}")


if __name__ == "__main__":
    main()
