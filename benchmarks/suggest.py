"""What `logicnet suggest` recovers, how its rules fare on test files, and what it finds in shuffled labels.

python benchmarks/suggest.py DATA --seeds 5

DATA holds the folders hmc, snips, tables, weak-sms and weak-trec.
"""

import argparse
import contextlib
import io
import json
import lzma
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from scipy.sparse.csgraph import floyd_warshall

import logicnet as ln
from logicnet.cli.main import app
from logicnet.io.arff import read_hierarchy
from logicnet.io.table_files import read_table

FILES = {
    "eisen_FUN": ("hmc/eisen_FUN.train.arff", "hmc/eisen_FUN.test.arff", []),
    "Enron": ("hmc/Enron_corr_trainvalid.arff.xz", "hmc/Enron_corr_test.arff.xz", []),
    "ImCLEF07A": ("hmc/ImCLEF07A_Train.arff.xz", "hmc/ImCLEF07A_Test.arff", []),
    "SNIPS": ("snips/train.jsonl.xz", "snips/test.jsonl", ["intent", "slots"]),
    "Adult": ("tables/adult.train.csv.xz", "tables/adult.test.csv.xz", ["rich"]),
    "German": ("tables/german.train.csv", "tables/german.test.csv", ["bad"]),
    "Taxis": ("tables/taxis.train.csv", "tables/taxis.test.csv", ["fare", "tip", "tolls", "total"]),
    "SMS": ("weak-sms/train.csv", "weak-sms/test.csv", ["spam"]),
    "TREC": ("weak-trec/train.csv", "weak-trec/test.csv", ["kind"]),
}


def command(*arguments: object) -> dict:
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        app([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())


def suggest(train: Path, targets: list[str], out: Path, seed: int) -> list[dict]:
    return command("suggest", train, "--out", out, "--seed", seed, *(f"--target={name}" for name in targets))["rules"]


def edges_recovered(train: Path, records: list[dict]) -> str:
    """Of the header's edges whose child has 20 rows or more, those that a chain of hard implications gives."""
    hierarchy = read_hierarchy(train)
    frame = read_table(train).frame
    position = {label: at for at, label in enumerate(hierarchy.labels)}
    graph = np.zeros((len(position), len(position)))
    for record in records:
        words = [word.strip('"') for word in record["rule"].split()]
        if record["hard"] and len(words) == 1:
            graph[:, position[words[0]]] = 1
        elif record["hard"] and len(words) == 3:
            graph[position[words[0]], position[words[2]]] = 1
            graph[position[words[2]], position[words[0]]] += words[1] == "<->"
    follows = np.isfinite(floyd_warshall(graph))
    wanted = [(child, parent) for child, parent in hierarchy.edges if frame[child].astype(int).sum() >= 20]
    return f"{sum(follows[position[child], position[parent]] for child, parent in wanted)} of {len(wanted)} edges"


def pairs_recovered(train: Path, rules: ln.Rules) -> str:
    """The pairs of intent and slot type that the rules allow, beside those in the file."""
    with lzma.open(train, "rt") as lines:
        seen = {
            (record["intent"], tag) for record in map(json.loads, lines) for tag in record["slots"] if tag[0] == "B"
        }
    intents = rules.layout.declared["intent"].values
    tags = rules.layout.declared["slots"].values
    every = torch.cartesian_prod(torch.arange(len(intents)), torch.arange(1, len(tags)))
    valid = rules.check({"intent": every[:, 0], "slots": every[:, 1:]}).all(-1)
    allowed = {(intents[intent], tags[tag]) for intent, tag in every[valid].tolist()}
    return f"{len(seen & allowed)} of {len(seen)} pairs, and {len(allowed - seen)} others"


def shuffled(train: Path, targets: list[str], folder: Path, seed: int) -> tuple[Path, list[str]]:
    """The file with each target's column shuffled by itself."""
    random = np.random.default_rng(seed)
    if "jsonl" in train.name:
        with lzma.open(train, "rt") as lines:
            records = list(map(json.loads, lines))
        intents = random.permutation([record["intent"] for record in records]).tolist()
        rewritten = (json.dumps({**record, "intent": intent}) for record, intent in zip(records, intents, strict=True))
        (folder / "shuffled.jsonl").write_text("\n".join(rewritten))
        return folder / "shuffled.jsonl", targets
    frame = read_table(train).frame
    targets = targets or [label for label in read_hierarchy(train).labels if frame[label].astype(int).any()]
    for name in targets:
        frame[name] = random.permutation(frame[name].to_numpy())
    frame.to_csv(folder / "shuffled.csv", index=False)
    return folder / "shuffled.csv", targets


def joins_columns(record: dict) -> bool:
    if record["kind"] == "bound":
        return not record["rule"][-1].isdigit()
    return record["kind"] != "scheme" and " " in record["rule"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sets", nargs="+", default=list(FILES))
    options = parser.parse_args()
    for name in options.sets:
        train, test, targets = FILES[name]
        train = options.data / train
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as folder:
                out = Path(folder, "found.rules")
                start = time.process_time()
                records = suggest(train, targets, out, seed)
                seconds = time.process_time() - start
                hard = sum(record["hard"] for record in records)
                recovered = ""
                if ".arff" in train.name:
                    recovered = edges_recovered(train, records)
                elif name == "SNIPS":
                    recovered = pairs_recovered(train, ln.Rules.load(out))
                checked = command("check", options.data / test, "--rules", out)
                broken = [violation for violation in checked["violations"] if violation["hard"]]
                by_rule = Counter(violation["rule"] for violation in broken)
                false = suggest(*shuffled(train, targets, Path(folder), seed), out, seed)
            print(
                f"{name} seed {seed}: {hard} hard, {len(records) - hard} soft, {seconds:.1f} s; {recovered}; "
                f"{len({violation['row'] for violation in broken})} of {checked['rows']} test rows break "
                f"{dict(by_rule)}; shuffled: {[record['rule'] for record in false if joins_columns(record)]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
