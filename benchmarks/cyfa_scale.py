"""CPU time and peak memory of the default NodeClassifier on a generated graph.

    python benchmarks/cyfa_scale.py --nodes 1000000 --edges 10000000

Each node has one of 10 classes and noisy features, and 70% of the edges stay inside a class. The peak memory is that
of the whole process, so it includes the graph.
"""

import argparse
import resource
import time

import numpy as np

from logicnet.cyfa import NodeClassifier

CLASSES = 10


def generate(nodes, edges, features):
    rng = np.random.default_rng(0)
    y = np.arange(nodes) % CLASSES
    x = rng.standard_normal((nodes, features), np.float32)
    for label in range(CLASSES):
        x[label::CLASSES] += 0.7 / np.sqrt(features) * rng.standard_normal(features)
    edge_index = rng.integers(nodes // CLASSES * CLASSES, size=(2, edges))
    inside = rng.random(edges) < 0.7
    edge_index[1] += inside * (edge_index[0] % CLASSES - edge_index[1] % CLASSES)
    return x, edge_index, y


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument(
        "--labelled", type=float, default=0.5, help="share of nodes that train; a fifth as many validate"
    )
    options = parser.parse_args()
    x, edge_index, y = generate(options.nodes, options.edges, options.features)
    train, validation, test = np.split(np.arange(len(y)), [int(s * options.labelled * len(y)) for s in (1, 1.2)])
    started = time.process_time()
    model = NodeClassifier().fit(x, edge_index, y, train, validation)
    fitted = time.process_time()
    accuracy = (model.predict(x, edge_index) == y)[test].mean()
    print(f"fit {fitted - started:.1f} s, predict {time.process_time() - fitted:.1f} s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
    print(f"test accuracy {accuracy:.3f} with the backbone {model.backbone_}")
    print("held-out accuracy:", ", ".join(f"{row['backbone']} {row['accuracy']:.3f}" for row in model.selection_))


if __name__ == "__main__":
    main()
