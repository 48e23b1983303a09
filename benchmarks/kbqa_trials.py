"""What the benchmarks of other wordings share: the models, and questions made from the files in kbqa_wordings/.

Each line of such a file has a wording with [X], a tab and its route. "out of scope" or "narrowed" after another tab
marks a wording that should get no answer; its route then only picks the topics. The wordings are model-written.
"""

import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from kbqa_data import Split, load
from safetensors.torch import load_file, save_file

from logicnet.kbqa import KnowledgeGraph, Question, QuestionAnswerer, read_questions, write_example
from logicnet.kbqa.network import StateMachine
from logicnet.kbqa.routes import RouteNames, Walker
from logicnet.kbqa.settings import StateMachineShape
from logicnet.kbqa.training import AnswererTrainer

WORDINGS = Path(__file__).with_name("kbqa_wordings")
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# A name that ends in "-cold" is trained on templates alone.
TRIALS = ("metaqa-1", "metaqa-2", "metaqa-3", "metaqa-all", "metaqa-cold", "people-cold", "company-cold")
# Graphs that are drawn at random: the type of the subjects, a relation, the type of the objects, and how many each has.
SCHEMAS = {
    "shop-cold": [
        ("Product", "made_by", "Brand", 1),
        ("Product", "category", "Category", 1),
        ("Product", "stocked_in", "Warehouse", 2),
        ("Product", "colour", "Colour", 1),
        ("Customer", "bought", "Product", 3),
        ("Customer", "lives_in", "City", 1),
        ("Warehouse", "located_in", "City", 1),
        ("Brand", "founded_in", "Year", 1),
    ],
    "company-cold": [
        ("Service", "owned_by", "Team", 1),
        ("Service", "depends_on", "Service", 2),
        ("Service", "written_in", "Language", 1),
        ("Person", "member_of", "Team", 1),
        ("Person", "office", "Office", 1),
        ("Team", "managed_by", "Person", 1),
    ],
}
SIZES = {"Product": 200, "Customer": 200, "Service": 120, "Person": 150}  # other types have 20 entities


class Worded(NamedTuple):
    """A question of some `kind`: "answerable", "out of scope" or "narrowed"."""

    question: Question
    kind: str
    wording: str


def drawn_graph(name: str) -> KnowledgeGraph:
    rng = random.Random(0)
    facts = []
    for subjects, relation, objects, count in SCHEMAS[name]:
        for number in range(SIZES.get(subjects, 20)):
            others = rng.sample(range(SIZES.get(objects, 20)), count)
            facts += [(f"{subjects} {number}", relation, f"{objects} {other}") for other in others]
    return KnowledgeGraph.of(facts)


def split_of(data: Path, name: str) -> Split:
    if name in SCHEMAS:
        return Split(drawn_graph(name))
    if name.startswith("labs"):
        with tempfile.TemporaryDirectory() as folder:
            graph, *parts = write_example(folder)
            return Split(KnowledgeGraph.of(graph), *map(read_questions, parts))
    split = load(data, {"metaqa-cold": "metaqa-1", "people-cold": "pq-2-grouped"}.get(name, name))
    return Split(split.graph) if name.endswith("-cold") else split


def fit(name: str, split: Split, encoder: str | None, seed: int, networks: Path, **options: Any) -> QuestionAnswerer:
    """A fitted model. Its network does not depend on the encoder, so it is trained once and kept in `networks`."""
    file = networks / "-".join(map(str, [name, *options.values(), f"{seed}.safetensors"]))
    train = AnswererTrainer.run

    def train_once(trainer: AnswererTrainer, shape: StateMachineShape) -> StateMachine:
        if not file.exists():
            networks.mkdir(parents=True, exist_ok=True)
            started = time.process_time()
            save_file(train(trainer, shape).state_dict(), file)
            print(f"{file.stem}: network trained in {time.process_time() - started:.0f} CPU seconds", file=sys.stderr)
        network = StateMachine(trainer.encoder, shape).eval()
        network.load_state_dict(load_file(file))
        return network

    model = QuestionAnswerer(encoder=encoder, seed=seed, **options)
    with patch.object(AnswererTrainer, "run", train_once):
        if name.endswith("-cold"):
            return model.fit(split.graph, templates=WORDINGS / f"{name.removesuffix('-cold')}-templates.tsv")
        return model.fit(split.graph, split.train, split.valid)


def mean_and_spread(shares: list[float], digits: int) -> str:
    """The mean of some seeds in per cent, and their standard deviation."""
    if np.isnan(shares).all():
        return ""
    text = f"{100 * np.mean(shares):.{digits}f}"
    if len(shares) == 1:
        return text
    return f"{text} ± {100 * np.std(shares, ddof=1):.{digits}f}"


def hops_of(name: str) -> range:
    """The lengths of the routes that a model was trained on."""
    ending = name.rpartition("-")[2]
    if ending.isdigit():
        return range(int(ending), int(ending) + 1)
    return range(1, 3 if ending == "cold" else 4)


def worded(graph: KnowledgeGraph, file: Path, hops: range, each: int) -> Iterator[Worded]:
    """Questions about `each` random topics for every wording. Answerable ones of other lengths are left out."""
    names = RouteNames(graph)
    walker = Walker(graph, through_topic=False, topic_answers=False)
    rng = random.Random(0)
    for line in file.read_text().splitlines():
        text, spelled, kind = [*line.split("\t"), "answerable"][:3]
        route = names.parse(spelled, str(file))
        if kind != "out of scope" and len(route.moves) not in hops:
            continue
        starts = graph.starts_of(route.moves[0]).tolist()
        found = 0
        for topic in rng.sample(starts, len(starts)):
            ends = walker.walk(route, [np.array([topic])]).ends
            if len(ends) and found < each:
                found += 1
                answers = tuple(graph.entities[end] for end in ends) if kind == "answerable" else ()
                question = Question(text.replace("[X]", f"[{graph.entities[topic]}]"), answers, path=(spelled,))
                yield Worded(question, kind, text)
            if found == each:
                break
