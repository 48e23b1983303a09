"""Intents and slots on SNIPS, with the allowed pairs of the two as hard rules.

python benchmarks/intents.py SNIPS_FOLDER --vectors GLOVE_FILE --shares 0.01 0.1 1 --seeds 3
python benchmarks/intents.py --step

The folder holds train, dev and test as JSON Lines with the keys "tokens", "slots" and "intent".
"""

import argparse
import random
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import logicnet as ln
from logicnet.automl.fit import fit
from logicnet.automl.metrics import Scoring
from logicnet.automl.options import FitOptions
from logicnet.io.conll import Corpus, read_conll
from logicnet.models.networks import InputOptions
from logicnet.models.tagger import Tagger


def rules_for(allowed: dict[str, set[str]], pairs: bool = True) -> ln.Rules:
    """BIO, and with `pairs` a rule for each intent that lists its slot types."""

    def tags(types: set[str]) -> list[str]:
        return ["O", *(f"{prefix}-{kind}" for kind in sorted(types) for prefix in "BI")]

    lines = [str(ln.Rules.tagging(tags(set().union(*allowed.values())))), f"class intent: {', '.join(allowed)}"]
    if pairs:
        for intent, types in allowed.items():
            listed = ", ".join(f'"{tag}"' for tag in tags(types))
            lines.append(f"{intent}: forall t: intent = {intent} -> tag[t] in {{{listed}}}")
    return ln.Rules("\n".join(lines))


def scores_of_one_run(allowed: dict[str, set[str]], corpora: list[Corpus], inputs: InputOptions, seed: int) -> dict:
    """The scores of each way to train and to answer. "broken" is always about all the rules."""
    train, dev, test = corpora
    rules = rules_for(allowed)
    build = partial(Tagger.of, train, rules.layout, inputs, "bio")
    plain, conditional = (
        fit(rules, build, train, dev, None, FitOptions(methods=[method], seed=seed))
        for method in ("plain", "conditional")
    )
    examples = plain.network.examples(test, "required")
    scoring = Scoring(rules, "bio")
    bio = rules_for(allowed, pairs=False)
    by_bio = replace(plain, rules=bio, teacher_rules=bio).answer(examples)
    mask = examples.mask()
    padded = examples.targets.padded().masked_scatter(mask[..., None], by_bio.assignments)
    by_bio.holds = rules.check(padded, mask=mask)
    answers = {
        "no rules": plain.answer(examples, projected=False, parts=scoring.all_parts),
        "decoded with BIO": by_bio,
        "decoded with BIO and pairs": plain.answer(examples, parts=scoring.all_parts),
        "trained and decoded with both": conditional.answer(examples, parts=scoring.all_parts),
    }
    assert rules.exact and all(found.exact for found in answers.values())
    return {name: scoring.all(found, examples) for name, found in answers.items()}


def accuracy(folder: Path, inputs: InputOptions, shares: list[float], seeds: int, validate: bool) -> None:
    train, dev, test = (read_conll(next(folder.glob(f"{name}.jsonl*"))) for name in ("train", "dev", "test"))
    allowed = defaultdict(set)
    for sentence in sorted(train.sentences, key=lambda sentence: sentence.fields["intent"]):
        allowed[sentence.fields["intent"]].update(tag[2:] for tag in sentence.tags if tag != "O")
    for share in shares:
        start = time.process_time()
        runs = []
        for seed in range(seeds):
            some = replace(train, sentences=random.Random(seed).sample(train.sentences, round(share * len(train))))
            runs.append(scores_of_one_run(allowed, [some, dev, dev if validate else test], inputs, seed))
        print(f"{len(some):,} sentences, {(time.process_time() - start) / seeds:.0f} CPU s a seed")
        for name in runs[0]:
            cells = []
            for score in ("exact", "accuracy", "strict_f1", "broken"):
                values = [100 * run[name][score] for run in runs]
                spread = statistics.stdev(values) if seeds > 1 else 0
                cells.append(f"{score} {statistics.mean(values):.1f} ± {spread:.1f}")
            print(f"  {name:30} {', '.join(cells)}", flush=True)


def step() -> None:
    """The loss and its gradient on 32 sentences of 24 tokens, at 21 intents and 79 slot types, as in ATIS."""
    types = [f"type{number}" for number in range(79)]
    for each in (10, 30, 60):
        rng = random.Random(0)
        allowed = {f"intent{number}": {*rng.sample(types, each - 4), *types[number::21]} for number in range(21)}
        start = time.process_time()
        rules = rules_for(allowed)
        print(f"About {each} types an intent: compiled in {time.process_time() - start:.2f} s")
        shapes = {"tag": (32, 24, 159), "intent": (32, 21)}
        logits = {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}
        targets = rules.teacher(logits).sample()
        losses = {
            "semantic_loss": partial(rules.semantic_loss, logits),
            "ConditionalLoss": partial(ln.ConditionalLoss(rules), logits, targets),
            "DistillationLoss": partial(ln.DistillationLoss(rules), logits, targets),
        }
        for name, loss in losses.items():
            times = []
            for _ in range(15):
                start = time.process_time()
                loss().backward()
                times.append(time.process_time() - start)
            print(f"  {name:17} {1000 * statistics.median(times):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.01, 0.1, 1])
    parser.add_argument("--vectors", type=Path, help="a file of word vectors")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validate", action="store_true", help="score on the dev sentences")
    parser.add_argument("--step", action="store_true", help="time a step, which needs no data")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.step:
        step()
    if options.folder:
        accuracy(options.folder, InputOptions(vectors=options.vectors), options.shares, options.seeds, options.validate)


if __name__ == "__main__":
    main()
