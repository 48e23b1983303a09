"""What coarse labels and a rule over the edges add on Cora and Citeseer, and what is left without node features.

    python benchmarks/cyfa_labels.py DATA

DATA is as for cyfa_accuracy.py. Each seed deals the classes into three groups at random. Every node outside the public
split then has its true group as a coarse label.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

import logicnet as ln
from logicnet.cyfa import NodeClassifier

GROUPS = 3


def plain(data, seed):
    model = NodeClassifier(seed=seed).fit(data["x"], data["edge_index"], data["y"], data["train_idx"], data["val_idx"])
    return model.predict(data["x"], data["edge_index"])


def grouped(data, seed, coarse):
    """Fitted with the coarse labels of the first `coarse` groups."""
    y = data["y"]
    group = np.random.default_rng(seed).permutation(y.max() + 1) % GROUPS
    implications = "; ".join(f"topic = {topic} -> area = {area}" for topic, area in enumerate(group))
    rules = ln.Rules(f"class topic: 0..{y.max()}; class area: 0..{GROUPS - 1}; {implications}")
    labels = np.stack([y, group[y]], axis=1)
    rest = np.setdiff1d(np.arange(len(y)), np.concatenate([data[f"{part}_idx"] for part in ("train", "val", "test")]))
    labels[rest, 0] = -100
    train = np.concatenate([data["train_idx"], rest[group[y[rest]] < coarse]])
    model = NodeClassifier(rules=rules, seed=seed).fit(data["x"], data["edge_index"], labels, train, data["val_idx"])
    return model.predict(data["x"], data["edge_index"])[:, 0]


def linked(data, seed):
    agree = "@ 0.25: forall (i, j) in cites: topic[i] = topic[j]"
    rules = ln.Rules(f"class topic: 0..{data['y'].max()}; link cites; {agree}")
    model = NodeClassifier(rules=rules, seed=seed)
    model.fit(data["x"], data["edge_index"], data["y"], data["train_idx"], data["val_idx"])
    known = np.full(len(data["y"]), -100)
    known[data["train_idx"]] = data["y"][data["train_idx"]]
    return model.predict(data["x"], data["edge_index"], known=known)


def featureless(data, seed):
    return plain({**data, "x": None}, seed)


def label_propagation(data, seed):
    """That of Zhou et al. (2004), with its one setting chosen on the validation nodes. It needs no seed."""
    y = data["y"]
    adjacency = sparse.csr_array((np.ones(data["edge_index"].shape[1]), data["edge_index"]), shape=(len(y), len(y)))
    root = np.maximum(adjacency.sum(1), 1) ** -0.5
    step = sparse.csr_array(adjacency * root * root[:, None])
    start = np.zeros((len(y), y.max() + 1))
    start[data["train_idx"], y[data["train_idx"]]] = 1
    answers = []
    for share in (0.5, 0.8, 0.9, 0.99):
        scores = start
        for _ in range(100):
            scores = share * (step @ scores) + (1 - share) * start
        answers.append(scores.argmax(1))
    return max(answers, key=lambda answer: (answer == y)[data["val_idx"]].mean())


ROWS = {
    "Default": plain,
    "Rules that group the classes": lambda data, seed: grouped(data, seed, coarse=0),
    "- with coarse labels": lambda data, seed: grouped(data, seed, coarse=GROUPS),
    "- with those of one group only": lambda data, seed: grouped(data, seed, coarse=1),
    "A rule that neighbours agree": linked,
    "No node features": featureless,
    "Label propagation": label_propagation,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["cora", "citeseer"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ln.ApproximationWarning)
    sets = [dict(np.load(options.data / name / f"{name}.npz")) for name in options.sets]
    print("| Method |", " | ".join(options.sets), "|\n| ---" + " | ---" * len(sets), "|")
    for row, method in ROWS.items():
        cells = []
        for data in sets:
            started = time.process_time()
            answers = [method(data, seed) for seed in range(options.seeds)]
            seconds = (time.process_time() - started) / options.seeds
            scores = 100 * (np.array(answers) == data["y"])[:, data["test_idx"]].mean(1)
            cells.append(f"{scores.mean():.1f} ± {scores.std(ddof=1):.1f} ({seconds:.2f})")
        print(f"| {row} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
