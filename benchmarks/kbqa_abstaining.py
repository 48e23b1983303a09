"""Score other wordings, questions that should get no answer, and the confidence, with and without the encoder.

python benchmarks/kbqa_abstaining.py DATA metaqa-1 metaqa-2 metaqa-3 --seeds 0 1 2
"""

import argparse
import copy
import random
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from kbqa_data import Split
from kbqa_trials import ENCODER, TRIALS, WORDINGS, fit, hops_of, mean_and_spread, split_of, worded

from logicnet.cli.output import print_table
from logicnet.kbqa import Question, QuestionAnswerer
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.routes import RouteNames, Walker
from logicnet.kbqa.scoring import calibration_error

TEST_SAMPLE = 1000
MISSING_SAMPLE = 300
TOPICS_PER_WORDING = 10
FIGURES = "right", "wrong", "ECE", "missing", "out of scope", "narrowed", "ECE of all"


def with_facts_missing(model: QuestionAnswerer, questions: list[Question]) -> QuestionAnswerer:
    """A copy of the model that lacks the facts of one random hop of each question. Every entity stays known."""
    graph = model.graph
    walker = Walker(graph, through_topic=True, topic_answers=True)
    names = RouteNames(graph)
    rng = random.Random(0)
    facts = set()
    for question, example in zip(questions, model._link(questions), strict=True):
        if isinstance(example, LinkedQuestion):
            route = names.parse("|".join(question.path), "")
            hop = rng.randrange(len(route.moves))
            move = route.moves[hop]
            for source in walker.walk(route, [example.topics]).branches[0][hop]:
                facts |= {graph.fact(source, move, target) for target in graph.follow(np.array([source]), move)}
    return copy.copy(model).remove_facts(facts)


class Scores:
    """Asks questions, and keeps the confidence of every answer that was given."""

    def __init__(self) -> None:
        self.confidences: list[float] = []
        self.hits: list[bool] = []

    def ask(self, model: QuestionAnswerer, questions: list[Question]) -> tuple[float, float, float]:
        """The shares that were answered rightly, answered wrongly and not answered."""
        if not questions:
            return np.nan, np.nan, np.nan
        hits = []
        for question, answer in zip(questions, model.ask_many(questions), strict=True):
            if answer.answers:
                hits.append(answer.answers[0] in question.answers)
                self.confidences.append(answer.confidence)
        self.hits += hits
        right = sum(hits) / len(questions)
        return right, len(hits) / len(questions) - right, 1 - len(hits) / len(questions)

    def ask_without_facts(self, model: QuestionAnswerer, questions: list[Question]) -> float:
        """The share that get no answer once their facts are gone."""
        some = random.Random(0).sample(questions, min(len(questions), MISSING_SAMPLE))
        return self.ask(with_facts_missing(model, some), [Question(question.text) for question in some])[2]

    def error(self) -> float:
        return calibration_error(self.confidences, self.hits) if self.hits else np.nan


def on_test_questions(model: QuestionAnswerer, split: Split) -> dict[str, float]:
    test = random.Random(0).sample(split.test, TEST_SAMPLE)
    scores = Scores()
    right, wrong, _ = scores.ask(model, test)
    return {"right": right, "wrong": wrong, "ECE": scores.error(), "missing": scores.ask_without_facts(model, test)}


def on_wordings(model: QuestionAnswerer, file: Path, hops: range) -> dict[str, float]:
    items = list(worded(model.graph, file, hops, TOPICS_PER_WORDING))
    answerable, foreign, narrowed = (
        [item.question for item in items if item.kind == kind] for kind in ("answerable", "out of scope", "narrowed")
    )
    if not answerable:
        return {}
    scores = Scores()
    right, wrong, _ = scores.ask(model, answerable)
    figures = {"right": right, "wrong": wrong, "ECE": scores.error()}
    figures["missing"] = scores.ask_without_facts(model, answerable)
    figures["out of scope"] = scores.ask(model, foreign)[2]
    figures["narrowed"] = scores.ask(model, narrowed)[2]
    return figures | {"ECE of all": scores.error()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds metaqa/ and pathquestion/")
    parser.add_argument("sets", nargs="+", choices=TRIALS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--encoders", nargs="+", default=[ENCODER, "none"])
    parser.add_argument("--wordings", type=Path, help="another file of wordings for MetaQA, beside the held-out one")
    parser.add_argument("--networks", type=Path, default=tempfile.mkdtemp(), help="keep the trained networks here")
    arguments = parser.parse_args()
    rows = []
    for name, encoder in product(arguments.sets, arguments.encoders):
        split = split_of(arguments.data, name)
        files = [WORDINGS / f"{name.split('-')[0]}-held-out.tsv"]
        if arguments.wordings and name.startswith("metaqa"):
            files.append(arguments.wordings)
        runs = defaultdict(list)
        for seed in arguments.seeds:
            model = fit(name, split, None if encoder == "none" else encoder, seed, arguments.networks)
            print(f"{name}, {encoder}, seed {seed}: {model.summary_['trained_on']} questions", file=sys.stderr)
            if split.test:
                runs["test questions"].append(on_test_questions(model, split))
            for file in files:
                runs[file.stem].append(on_wordings(model, file, hops_of(name)))
        for source, some in runs.items():
            row = {"set": name, "encoder": encoder.rpartition("/")[2], "on": source}
            rows.append(
                row | {figure: mean_and_spread([run.get(figure, np.nan) for run in some], 1) for figure in FIGURES}
            )
            print(rows[-1], file=sys.stderr, flush=True)
    print_table(rows)


if __name__ == "__main__":
    main()
