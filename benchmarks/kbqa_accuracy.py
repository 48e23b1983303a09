"""Train with the default settings, and score answers and reasons.

python benchmarks/kbqa_accuracy.py DATA metaqa-3 pq-2 --teachers none parallel hybrid --seeds 0 1 2
"""

import argparse
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
from kbqa_data import NAMES, load

from logicnet.cli.output import print_table
from logicnet.kbqa import AnswererOptions, QuestionAnswerer

FIGURES = "hits_at_1", "f1", "middle_hops", "middle_probability", "paths"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds metaqa/ and pathquestion/")
    parser.add_argument("sets", nargs="+", choices=NAMES)
    parser.add_argument(
        "--teachers", nargs="+", default=[AnswererOptions.teacher], choices=["none", "parallel", "hybrid"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--part", choices=["valid", "test"], default="test")
    arguments = parser.parse_args()
    rows = []
    for name, teacher in product(arguments.sets, arguments.teachers):
        split, runs = load(arguments.data, name), []
        for seed in arguments.seeds:
            started = time.process_time()
            model = QuestionAnswerer(teacher=teacher, seed=seed).fit(split.graph, split.train, split.valid)
            runs.append({"seconds": time.process_time() - started, **model.evaluate(getattr(split, arguments.part))})
            print(name, teacher, seed, runs[-1], model.summary_, file=sys.stderr, flush=True)
        row = {"set": name, "teacher": teacher, "hops": model.summary_["hops"]}
        for figure in (figure for figure in FIGURES if figure in runs[0]):
            values = [100 * run[figure] for run in runs]
            row[figure] = f"{np.mean(values):.2f}" + (f" ± {np.std(values, ddof=1):.2f}" if len(runs) > 1 else "")
        rows.append(row | {"CPU seconds to fit": round(np.mean([run["seconds"] for run in runs]))})
    print_table(rows)


if __name__ == "__main__":
    main()
