"""Train with the default settings, and score answers and reasons.

python benchmarks/kbqa_accuracy.py DATA metaqa-3 pq-2 --teachers none parallel hybrid --seeds 0 1 2
"""

import argparse
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from kbqa_data import NAMES, load
from kbqa_trials import fit, mean_and_spread

from logicnet.cli.output import print_table
from logicnet.kbqa import AnswererOptions, Question, QuestionAnswerer
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.reasoning import Reasoning
from logicnet.kbqa.scoring import ScoreTally

FIGURES = "hits_at_1", "network", "f1", "no_answer", "calibration_error", "middle_hops", "middle_probability", "paths"


def evaluate(model: QuestionAnswerer, questions: list[Question]) -> dict[str, Any]:
    """The model's figures, and from the same pass the Hits@1 of its `network` alone, which never declines."""
    hits = []
    add = ScoreTally.add

    def add_both(tally: ScoreTally, example: LinkedQuestion, reasoning: Reasoning, *rest: Any) -> None:
        entities, _ = reasoning.ranked()
        hits.append(np.isin(entities[:1], example.answers).any())
        add(tally, example, reasoning, *rest)

    with patch.object(ScoreTally, "add", add_both):
        return model.evaluate(questions) | {"network": sum(hits) / len(questions)}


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
            runs.append({"seconds": seconds, **evaluate(model, questions)})
            print(name, teacher, seed, runs[-1], model.summary_, file=sys.stderr, flush=True)
        row = {"set": name, "teacher": teacher, "hops": model.summary_["hops"]}
        for figure in (figure for figure in FIGURES if figure in runs[0]):
            row[figure] = mean_and_spread([run[figure] for run in runs], 2)
        rows.append(row | {"CPU seconds to fit": round(np.mean([run["seconds"] for run in runs]))})
    print_table(rows)


if __name__ == "__main__":
    main()
