"""Rules that are only partly true: each remedy against the fixed-weight teacher, on real data with planted trouble.

python benchmarks/trust.py DATA extensions defaults amortised selector --seeds 5

DATA holds the folders tabular-faults, ccn-multilabel and hmc, as docs/benchmarks/trust.md describes.
"""

import argparse
import contextlib
import io
import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timing import milliseconds
from torch import Tensor, nn
from trust_data import FAULTS, PLANTED, hints, steel

import logicnet as ln
from logicnet.automl.fit import fit
from logicnet.automl.options import FitOptions
from logicnet.cli.main import app
from logicnet.io.arff import read_hierarchy
from logicnet.io.table_files import read_table
from logicnet.models.networks import InputOptions
from logicnet.models.table_network import TableNetwork
from logicnet.training.loop import Settings, Step, seeded, train

WRITTEN = 4.0
RULES = ln.Rules(f"class fault: 0..6\ngiven hint\nhinted @ {WRITTEN}: forall k in 0..6: hint = k -> fault = k")
# Of the shuffled rows: labelled, held out to stop and to fit weights on, unlabelled, and tested.
LABELLED, HELD, UNLABELLED, TESTED = torch.arange(1941).tensor_split([200, 500, 1400])


def spread(values: list[float], scale: float = 100, digits: int = 1) -> str:
    return f"{scale * statistics.mean(values):.{digits}f} ± {scale * statistics.pstdev(values):.{digits}f}"


def print_rows(scores: dict[str, dict[str, list[float]]], **form: float) -> None:
    for row, cells in scores.items():
        print(f"{row:44}", "   ".join(f"{name} {spread(values, **form)}" for name, values in cells.items()), flush=True)


class Lesson:
    """One split of the steel plates, with one kind of hint."""

    def __init__(self, data: Path, trouble: str, seed: int) -> None:
        table, self.seed = steel(data, seed), seed
        x = torch.tensor(table.drop(columns="fault").to_numpy()).float()
        self.x = ((x - x[: TESTED[0]].mean(0)) / x[: TESTED[0]].std(0)).clamp(-4, 4)
        self.y, self.hint = torch.tensor(table["fault"].to_numpy()), torch.tensor(hints(table, trouble, seed))

    def given(self, rows: Tensor) -> dict[str, Tensor]:
        return {"hint": self.hint[rows]}

    def taught(self, weights: Callable = lambda rows: None, extra: str = "", **options: object) -> dict[str, float]:
        """Distil a network, and give the test accuracy of the student and of its teacher."""
        rows_seen = torch.cat([LABELLED, UNLABELLED])
        targets, geometry = self.y.index_fill(0, UNLABELLED, -100), options.get("geometry")
        with seeded(self.seed):
            self.network = network = nn.Sequential(nn.Linear(27, 64), nn.GELU(), nn.Dropout(0.2), nn.Linear(64, FAULTS))
            loss, dual = ln.DistillationLoss(RULES, **options), ln.DualAscent(RULES, budget=0.1)
            hidden = ln.HiddenLoss(network, "1", RULES, loss, 64) if extra == "hidden" else None
            weights = (lambda rows: dual.by_name()) if extra == "dual" else weights

            def objective(step: Step) -> Tensor:
                rows = rows_seen[step.rows]
                logits, given = network(self.x[rows]), self.given(rows)
                arguments = {"targets": targets[rows], "given": given, "weights": weights(rows), "epoch": step.epoch}
                if extra == "dual":
                    dual.update(RULES.expected_violations(logits, given, weights=weights(rows)))
                return loss(logits, **arguments) + (0.5 * hidden(**arguments) if hidden else 0)

            def accuracy(rows: Tensor, projected: bool) -> float:
                logits, choice = network(self.x[rows]), {"geometry": geometry, "amortised": options.get("amortised")}
                teacher = partial(RULES.predict, logits, self.given(rows), weights=weights(rows), **choice)
                return float(((teacher() if projected else logits.argmax(1)) == self.y[rows]).double().mean())

            trained, settings = nn.ModuleList([network, *[hidden] * bool(hidden)]), Settings(40, 275, 1e-2, 0.1, 40)
            train(trained, objective, len(rows_seen), settings, lambda: accuracy(HELD, False))
        with torch.no_grad():
            return {"student": accuracy(TESTED, False), "teacher": accuracy(TESTED, True)}


def extensions(data: Path, seeds: range) -> None:
    for trouble in ("true", "wrong", "half"):
        scores, single = defaultdict(lambda: defaultdict(list)), defaultdict(list)
        for seed in seeds:
            lesson = Lesson(data, trouble, seed)
            found = {"no rule": lesson.taught(lambda rows: {"hinted": 0.0}, imitation=0.0)}
            with torch.no_grad():
                logits = lesson.network(lesson.x)
            held = logits[HELD], lesson.y[HELD], lesson.given(HELD)
            learned = {"hinted": float(ln.LearnedWeights(RULES).fit(*held).weights.detach())}
            found["fixed weight"] = lesson.taught()
            found["weight by likelihood"] = lesson.taught(lambda rows, learned=learned: learned)
            for kind in ("tree", "clusters"):
                by_row = ln.LocalWeights(RULES, 27, granules=kind).fit(lesson.x[HELD], *held)(lesson.x)["hinted"]
                found[f"local weights, {kind}"] = lesson.taught(lambda rows, by_row=by_row: {"hinted": by_row[rows]})
            for geometry in ("kl", "euclidean", "wasserstein"):
                found[f"geometric, {geometry}"] = lesson.taught(geometry=geometry)
            found["gated imitation"] = lesson.taught(imitation=ln.GatedImitation())
            found["dual ascent"], found["hidden layer too"] = lesson.taught(extra="dual"), lesson.taught(extra="hidden")
            amortised = ln.AmortisedTeacher(RULES, hidden=64)
            amortised.fit(logits[UNLABELLED], lesson.given(UNLABELLED), steps=1000)
            found["amortised"] = lesson.taught(amortised=amortised)
            for weight in (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6):
                single[weight].append(lesson.taught(lambda rows, weight=weight: {"hinted": weight}))
            for row, both in found.items():
                for name, value in both.items():
                    scores[row][name].append(value)
        best = max(single, key=lambda weight: sum(run["teacher"] for run in single[weight]))
        scores[f"best single weight on the test rows, {best}"] = {n: [run[n] for run in single[best]] for n in both}
        print(f"The rule is {trouble}. Test accuracy in %:")
        print_rows(scores)


def defaults(data: Path, seeds: range) -> None:
    """`logicnet fit` as a user would run it, with and without one wrong rule of weight 5."""
    for name, make in PLANTED.items():
        scores = defaultdict(lambda: defaultdict(list))
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder)
                planted = make(data, seed, scratch)
                planted.train.to_csv(scratch / "train.csv", index=False)
                planted.test.to_csv(scratch / "test.csv", index=False)
                clean = fitted(scratch, planted.rules, seed)["saved"]["test"][planted.metric]
                scores["no wrong rule"][planted.metric].append(clean)
                ways = [("cost", []), ("cost as written", ["--weights", "written"])]
                for number, (kind, rule) in enumerate(planted.wrong.items()):
                    for label, options in ways[: 1 if number else 2]:
                        summary = fitted(scratch, f"{planted.rules}planted @ 5: {rule}\n", seed, *options)
                        scores[kind][label].append(clean - summary["saved"]["test"][planted.metric])
                        if not options:
                            scores[kind]["left out"].append(summary["weights"][0]["contradicted"])
        print(f"{name}, in points, and % of seeds:")
        print_rows(scores, digits=2)


def fitted(scratch: Path, rules: str, seed: int, *options: str) -> dict:
    (scratch / "rules").write_text(rules)
    files = [f"{scratch}/train.csv", "--test", f"{scratch}/test.csv", "--rules", f"{scratch}/rules"]
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        app(["fit", *files, "--out", f"{scratch}/out", "--seed", str(seed), "--json", *options], standalone_mode=False)
    return json.loads(printed.getvalue())


def amortised(data: Path, seeds: range) -> None:
    """A stand-in for the exact teacher of the Gene Ontology. The logits are a plain network's on eisen_GO."""
    table, test = (read_table(data / "hmc" / f"eisen_GO.{part}.arff") for part in ("train", "test"))
    tree = read_hierarchy(data / "hmc" / "eisen_GO.train.arff")
    rules, scores = ln.Rules.hierarchy(tree.edges, tree.labels), defaultdict(lambda: defaultdict(list))
    for seed in seeds:
        build = partial(TableNetwork.of, table, rules.layout, InputOptions())
        model = fit(rules, build, table, options=FitOptions(["plain"], seed, epochs=15, refit=False))
        with torch.no_grad():
            known, new = (model.logits(model.network.examples(rows, "ignored")) for rows in (table, test))
        stand_in, new = ln.AmortisedTeacher(rules).fit(known, steps=1500, seed=seed), new[:256]
        with torch.no_grad():
            calls = {
                "teacher": partial(rules.teacher, new),
                "amortised": partial(rules.teacher, new, amortised=stand_in),
            }
            wanted = calls["teacher"]().marginals[:, stand_in.columns]
            for name, found in (("bare logits", new.sigmoid()), ("amortised", calls["amortised"]().marginals)):
                errors = (found[:, stand_in.columns] - wanted).abs()
                scores[name]["mean error"].append(float(errors.mean()))
                scores[name]["where 0.05-0.95"].append(float(errors[(wanted - 0.5).abs() < 0.45].mean()))
                scores[name]["worst of a row"].append(float(errors.amax(1).mean()))
            for query in ("marginals", "mode"):
                timed = {name: lambda call=call, query=query: getattr(call(), query) for name, call in calls.items()}
                times = milliseconds(timed, rounds=1)
                scores["times as fast"][query].append(times["teacher"] / times["amortised"])
            assert rules.check(calls["amortised"]().mode).all()
    print(f"eisen_GO: it stands in for {len(stand_in.columns)} of {rules.width} labels")
    print_rows(scores, scale=1, digits=4)


def selector(data: Path, seeds: range) -> None:
    """Two real measurements decide where a planted rule fires, and two others where it is wrong."""
    rules = "class fault: 0..6\ngiven seen, hint\n@ 1: forall k in 0..6: seen and hint = k -> fault = k"
    scores = defaultdict(lambda: defaultdict(list))
    for seed in seeds:
        table, random = steel(data, seed), np.random.default_rng(seed)
        x = table.drop(columns="fault")
        # Near copies of a planted feature would be just as right an answer, so they are taken out.
        x = x.loc[:, ~np.triu(x.corr("spearman").abs() > 0.7, 1).any(0) & (x.nunique() > 10)]
        planted = random.choice(x.columns, 4, replace=False)
        high = [(x[name] > x[name].median()).to_numpy() for name in planted]
        x = x.assign(**{f"shuffled {i}": random.permutation(x.iloc[:, i % x.shape[1]]) for i in range(50)})
        given = {"seen": high[0] | high[1], "hint": (table["fault"] + (high[2] & high[3])) % FAULTS}
        for name, k in (("the best four", 4), ("the default choice", None)):
            chosen = ln.RuleSelector(rules, k, seed).fit(x, table["fault"], given).get_feature_names_out()
            scores[name]["planted found"].append(len(set(chosen) & set(planted)))
            scores[name]["shuffled kept"].append(sum(column.startswith("shuffled") for column in chosen))
            scores[name]["kept"].append(len(chosen))
    print(f"Of {x.shape[1]} features, 4 are planted and 50 are shuffled:")
    print_rows(scores, scale=1)


def main() -> None:
    parts = {part.__name__: part for part in (extensions, defaults, amortised, selector)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data, range(options.first_seed, options.first_seed + options.seeds))


if __name__ == "__main__":
    main()
