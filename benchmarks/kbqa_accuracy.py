"""Train with the default settings, and score answers and reasons.

python benchmarks/kbqa_accuracy.py DATA metaqa-3 pq-2 --teachers none parallel hybrid --seeds 0 1 2
"""

import argparse
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from kbqa_data import NAMES, load
from kbqa_trials import fit, mean_and_spread

from logicnet.cli.output import print_table
from logicnet.kbqa import AnswererOptions, Question, QuestionAnswerer
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.reasoning import reason

FIGURES = "hits_at_1", "network", "f1", "no_answer", "calibration_error", "middle_hops", "middle_probability", "paths"


def network_hits(model: QuestionAnswerer, questions: list[Question]) -> float:
    """Hits@1 of the network alone, which never declines."""
    examples = [item for item in model._link(questions) if isinstance(item, LinkedQuestion)]
    pairs = zip(examples, reason(model.network_, model.graph, examples), strict=True)
    return sum(np.isin(found.ranked()[0][:1], example.answers).any() for example, found in pairs) / len(questions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds metaqa/ and pathquestion/")
    parser.add_argument("sets", nargs="+", choices=NAMES)
    parser.add_argument(
        "--teachers", nargs="+", default=[AnswererOptions.teacher], choices=["none", "parallel", "hybrid"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--part", choices=["valid", "test"], default="test")
    parser.add_argument("--networks", type=Path, default=tempfile.mkdtemp(), help="keep the trained networks here")
    parser.add_argument("--network-alone", action="store_true", help="score without routes and refusals")
    arguments = parser.parse_args()
    rows = []
    for name, teacher in product(arguments.sets, arguments.teachers):
        split, runs = load(arguments.data, name), []
        for seed in arguments.seeds:
            started = time.process_time()
            options = {} if teacher == AnswererOptions.teacher else {"teacher": teacher}
            model = fit(name, split, None, seed, arguments.networks, **options)
            seconds = time.process_time() - started
            if arguments.network_alone:
                model._interpreter = None
            questions = getattr(split, arguments.part)
            runs.append({"seconds": seconds, "network": network_hits(model, questions), **model.evaluate(questions)})
            print(name, teacher, seed, runs[-1], model.summary_, file=sys.stderr, flush=True)
        row = {"set": name, "teacher": teacher, "hops": model.summary_["hops"]}
        for figure in (figure for figure in FIGURES if figure in runs[0]):
            row[figure] = mean_and_spread([run[figure] for run in runs], 2)
        rows.append(row | {"CPU seconds to fit": round(np.mean([run["seconds"] for run in runs]))})
    print_table(rows)


if __name__ == "__main__":
    main()
