"""The calls of the rules that everything.py times. Each entry takes `large`, builds its inputs, and gives the call."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import everything_inputs as inputs
import numpy as np
import torch

import logicnet as ln

CALLS: dict[str, Callable[[bool], Callable[[], object]]] = {}


def add(scene: Callable[[bool], SimpleNamespace], calls: dict[str, Callable[[SimpleNamespace], object]]) -> None:
    def prepare(call: Callable[[SimpleNamespace], object], large: bool) -> Callable[[], object]:
        torch.manual_seed(0)
        return partial(call, scene(large))

    CALLS.update({name: partial(prepare, call) for name, call in calls.items()})


def back(result: torch.Tensor) -> None:
    result.square().sum().backward()


def texts(large: bool) -> SimpleNamespace:
    size = 5000 if large else 30
    edges = [(f"n{child}", f"n{parent}") for child, parent in enumerate(inputs.parents(size)) if child]
    ends = np.random.default_rng(0).integers(1, 7, size=(size // 2, 2)).cumsum(1) + np.arange(size // 2)[:, None]
    clauses = "".join(f"{i + 1} -{a + 1} {b + 1} 0\n" for i, (a, b) in enumerate(ends[: size // 10]))
    Path("chain.cnf").write_text(f"p cnf {size // 10 + 12} {size // 10}\n{clauses}")
    tags = ["O", *(f"{side}-T{kind}" for kind in range(30 if large else 3) for side in "BIES")]
    return SimpleNamespace(rules=ln.Rules, text=inputs.catalogue(size), edges=edges, tags=tags)


add(
    texts,
    {
        "Rules": lambda s: ln.Rules(s.text),
        "Rules.hierarchy": lambda s: ln.Rules.hierarchy(s.edges),
        "Rules.tagging": lambda s: ln.Rules.tagging(s.tags, "bioes"),
        "Rules.load": lambda s: ln.Rules.load("chain.cnf"),
    },
)


def batch(rules: "ln.Rules", grid: tuple[int, ...], y: torch.Tensor, **options: object) -> SimpleNamespace:
    x = torch.randn(*grid, rules.width, requires_grad=True)
    return SimpleNamespace(rules=rules, x=x, y=y, options=options, teacher=lambda: rules.teacher(x, **options))


def rows(large: bool) -> SimpleNamespace:
    count, size = (2048, 300) if large else (32, 20)
    y = torch.from_numpy(inputs.labelled(count, size)[1])
    return batch(ln.Rules(inputs.catalogue(size)), (count,), y, given={"hint": torch.rand(count)})


def sequences(large: bool) -> SimpleNamespace:
    grid = (128, 256) if large else (8, 20)
    return batch(ln.Rules.tagging(inputs.TAGS), grid, torch.zeros(grid).long(), mask=torch.rand(grid) < 0.8)


def linked(large: bool) -> SimpleNamespace:
    count = 60 if large else 6
    rules = ln.Rules(inputs.catalogue(20, False) + "\nlink pair\n@ 1: forall (i, j) in pair: x[i, 1] <-> x[j, 1]")
    y = torch.from_numpy(inputs.labelled(count, 20)[1])
    return batch(rules, (count,), y, given={"pair": torch.arange(count) // 3})


QUERIES = {
    "semantic_loss": lambda s: s.rules.semantic_loss(s.x, **s.options).backward(),
    "predict": lambda s: s.rules.predict(s.x, **s.options),
    "marginals": lambda s: s.teacher().marginals,
    "marginals, backward": lambda s: back(s.teacher().marginals),
    "entropy, backward": lambda s: back(s.teacher().entropy()),
    "topk": lambda s: s.teacher().topk(5),
    "sample": lambda s: s.teacher().sample((5,)),
    "log_prob": lambda s: back(s.teacher().log_prob(s.y)),
    "ConditionalLoss": lambda s: ln.ConditionalLoss(s.rules)(s.x, s.y, **s.options).backward(),
    "DistillationLoss": lambda s: ln.DistillationLoss(s.rules, imitation=0.5)(s.x, s.y, **s.options).backward(),
    "fuzzy_loss": lambda s: s.rules.fuzzy_loss(s.x, "product", **s.options).backward(),
    "check": lambda s: s.rules.check(s.y, **s.options),
}
add(rows, QUERIES)
add(
    rows,
    {
        "log_partition": lambda s: back(s.teacher().log_partition),
        "violations": lambda s: s.rules.violations(s.y, **s.options),
        "expected_violations": lambda s: s.rules.expected_violations(s.x, **s.options),
        "semantic_loss, by_rule": lambda s: back(s.rules.semantic_loss(s.x[:256], {"hint": 0.5}, by_rule=True)),
        "dl2_loss": lambda s: s.rules.dl2_loss(s.x, **s.options).backward(),
        "probabilities": lambda s: s.rules.probabilities(s.x),
        "DualAscent": lambda s: ln.DualAscent(s.rules)(s.x[:, :1].expand(-1, len(s.rules.names))).backward(),
        "SoftmaxWeights": lambda s: ln.SoftmaxWeights(s.rules)(s.x[:, :1].expand(-1, len(s.rules.names))).backward(),
        "pickle": lambda s: pickle.loads(pickle.dumps(s.rules)),
    },
)
add(sequences, {f"{name}, sequences": call for name, call in QUERIES.items()})
add(linked, {f"{name}, linked": QUERIES[name] for name in ("semantic_loss", "predict", "marginals")})


def doubtful(large: bool) -> SimpleNamespace:
    """A small part with soft rules, as the geometric teachers need."""
    count, text = (
        2048 if large else 64,
        "label a, b, c\ngiven hint\na -> b\nhinted @ 2: hint <-> a\nfollows @ 1: b -> c",
    )
    features, y = torch.randn(count, 4), torch.rand(count, 1).lt(torch.tensor([0.3, 0.6, 0.5])).long()
    given = {"hint": torch.where(features[:, 0] > 0, y[:, 0], torch.randint(2, (count,)))}
    scene = batch(ln.Rules(text), (count,), y, given=given)
    scene.features, scene.given, scene.logits = features, given, scene.x.detach()
    scene.network = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
    return scene


def hidden_loss(s: SimpleNamespace) -> None:
    hidden = ln.HiddenLoss(s.network, "1", s.rules, ln.ConditionalLoss(s.rules))
    s.network(s.features)
    hidden(s.y, s.given).backward()
    hidden.remove()


def geometric(geometry: str, s: SimpleNamespace) -> torch.Tensor:
    return s.rules.teacher(s.logits, s.given, geometry=geometry).marginals


add(doubtful, {f"teacher, {name}": partial(geometric, name) for name in ("kl", "euclidean", "wasserstein")})
add(
    doubtful,
    {
        "Interval": lambda s: s.rules.teacher(s.logits, {"hint": ln.Interval(s.given["hint"] / 2, 1.0)}).marginals,
        "LearnedWeights.fit": lambda s: ln.LearnedWeights(s.rules).fit(s.logits, s.y, s.given),
        "LocalWeights.fit": lambda s: ln.LocalWeights(s.rules, features=4).fit(s.features, s.logits, s.y, s.given),
        "GatedImitation": lambda s: ln.DistillationLoss(s.rules, imitation=ln.GatedImitation())(s.x, s.y, s.given),
        "HiddenLoss": hidden_loss,
        "AmortisedTeacher.fit": lambda s: ln.AmortisedTeacher(s.rules).fit(s.logits, s.given, steps=100),
        "RuleSelector.fit": lambda s: ln.RuleSelector(s.rules).fit(s.features.numpy(), s.y.numpy(), s.given),
    },
)


def amortised(large: bool) -> SimpleNamespace:
    scene = doubtful(large)
    scene.options["amortised"] = ln.AmortisedTeacher(scene.rules).fit(scene.logits[:64], {"hint": 1}, steps=20)
    return scene


add(amortised, {"predict, amortised": QUERIES["predict"]})
add(
    rows,
    {
        "activations": lambda s: s.rules.activations(s.y, **s.options),
        "reweighted": lambda s: s.rules.reweighted({"hinted": 1.0}),
        "diagnostics.teacher_gap": lambda s: ln.diagnostics.teacher_gap(s.rules, s.x, **s.options),
        "diagnostics.sensitivity": lambda s: ln.diagnostics.sensitivity(s.rules, s.x, **s.options),
        "diagnostics.spectral_radius": lambda s: ln.diagnostics.spectral_radius(s.rules, s.x, 0.5, **s.options),
        "diagnostics.flat_share": lambda s: ln.diagnostics.flat_share(s.rules, s.x, **s.options),
        "diagnostics.circuit_cost": lambda s: ln.diagnostics.circuit_cost(s.rules),
    },
)


def numbers(large: bool) -> SimpleNamespace:
    count, size = (2048, 40) if large else (32, 5)
    rules, model, x = ln.Rules(inputs.budgets(size)), torch.nn.Linear(16, size), torch.randn(count, 16)
    query = ln.Rules(f"number y[{size}]\ngiven x[16]\nforall i: -9 <= x[i] <= 9\ny[0] >= y[1] + 2\nsum(y) <= -1")
    return SimpleNamespace(rules=rules, model=model, x=x, given={"cap": 1 + torch.rand(count)}, query=query)


add(
    numbers,
    {
        "project": lambda s: back(s.rules.project(s.model(s.x), s.given)),
        "dl2_loss, numbers": lambda s: s.rules.dl2_loss(s.model(s.x), s.given).backward(),
        "worst_input": lambda s: ln.worst_input(s.rules, s.model, ln.Ball(s.x, 0.3), s.given),
        "worst_case_loss": lambda s: ln.worst_case_loss(s.rules, s.model, ln.Box.around(s.x, 0.1), s.given).backward(),
        "find_input": lambda s: ln.find_input(s.query, s.model, "x"),
    },
)
