"""One generated rule set through every query, against the oracle. The tests run a few, and a benchmark many."""

import math
import pickle
import random

import numpy as np
import pytest
import torch
from oracle import World, random_case, random_link_case
from oracle_forms import WORDS, typed_givens
from torch_versions import EXPORTS

import logicnet as ln
from logicnet.capture.exported import exported_query
from logicnet.language.parser import parse

KINDS = ["row", "sequence", "row", "sequence", "row", "numbers", "sequence of numbers", "link"]
SURE = 2000.0  # a gap between logits whose probabilities are exactly 0 and 1 in float64
SAMPLES = 12  # assignments that go through the queries which need no enumeration


def case_of(seed):
    kind = KINDS[seed % len(KINDS)]
    full = seed // len(KINDS) % 3 > 0
    if kind == "link":
        return kind, random_link_case(seed, full)
    return kind, random_case(seed, "sequence" in kind, "numbers" in kind, full)


def close(found, expected, what):
    expected = torch.as_tensor(expected, dtype=torch.float64)
    assert found.shape == expected.shape and torch.allclose(found.double(), expected, 1e-7, 1e-7), what


def agree(seed, everything=True):
    """Assert that logicnet agrees with the oracle on one case, and return the names of the queries that ran.

    Unless `everything` is asked for, the seed picks one back end, and one of the penalties and `project`.
    """
    kind, case = case_of(seed)
    rng = random.Random(seed)
    turn = seed // len(KINDS)
    backends = ["auto", "torch"] if everything else [["auto", "torch"][turn % 2]]
    readings = READINGS if everything else [READINGS[turn % len(READINGS)]]
    trial = Trial(case, kind, rng)
    ran = []
    for backend in backends:
        try:
            rules = ln.Rules(case.text, backend=backend)
        except ln.Unsatisfiable:
            trial.confirm_unsatisfiable()
            return ["unsatisfiable"]
        if kind in ("row", "sequence"):
            ran.append(trial.teacher(rules, backend))
    ran += trial.check(rules)
    for reading in readings:
        ran += trial.relaxation(rules, reading)
    return ran


READINGS = ["lukasiewicz", "godel", "product", "log_product", "dl2", "dl2, decided", "project"]


class Trial:
    """Some rows of one case: givens, and assignments with the violations that the oracle finds."""

    def __init__(self, case, kind, rng):
        self.case = case
        self.kind = kind
        self.rng = rng
        self.sequence = "sequence" in kind
        self.numbers = "numbers" in kind
        self.length = 3 if self.sequence else 1
        self.hard = torch.tensor([weight is None for weight, _ in case.rules])
        self.weights = torch.tensor([weight or 1.0 for weight, _ in case.rules], dtype=torch.float64)

    def draw_world(self, fractions, length):
        rng = self.rng
        y = [[rng.randrange(size or 2) for size in self.case.sizes] for _ in range(length)]
        if self.numbers:
            y = [[*step, rng.randrange(-2, 7) / 2] for step in y]
        grades = [0, 0.25, 0.5, 0.625, 1] if fractions else [0, 1]
        return World(y, [[rng.choice(grades), rng.randrange(2)] for _ in range(length)], rng.randrange(10, 40))

    def draw_worlds(self, fractions):
        if self.kind == "link":
            return [self.draw_world(fractions, 2) for _ in range(SAMPLES)]
        lengths = [self.rng.randrange(4) if self.sequence else 1 for _ in range(SAMPLES)]
        return [self.draw_world(fractions, length) for length in lengths]

    def violations(self, worlds):
        table = [[violation(world) for _, violation in self.case.rules] for world in worlds]
        table = torch.tensor(table, dtype=torch.float64)
        return (table / 2).repeat_interleave(2, 0) if self.kind == "link" else table

    def tensors(self, worlds):
        """The worlds as a batch: assignments, and the other arguments of a query. A mask has holes anywhere."""
        outputs = len(self.case.sizes) + self.numbers
        length = 2 if self.kind == "link" else self.length
        y, givens, mask = [], [], []
        for world in worlds:
            kept = sorted(self.rng.sample(range(length), len(world.y)))
            mask.append([t in kept for t in range(length)])
            y.append([world.y[kept.index(t)] if t in kept else [0] * outputs for t in range(length)])
            givens.append([world.given[kept.index(t)] if t in kept else [math.nan] * 2 for t in range(length)])
        y = torch.tensor(y, dtype=torch.float64 if self.numbers else torch.long)
        givens = torch.tensor(givens, dtype=torch.float64)
        age = torch.tensor([world.age for world in worlds])
        if not self.sequence:
            y, givens = y.flatten(0, 1), givens.flatten(0, 1)
        given = {"g": givens[..., 0], "h": givens[..., 1], "age": age}
        if self.kind == "link":
            given |= {"age": age.repeat_interleave(2), "near": torch.arange(len(y)) // 2}
        if "given country" in self.case.text:
            given |= {name: np.array(cells, object) for name, cells in typed_givens(given["age"].tolist()).items()}
        if "given word" in self.case.text:
            given["word"] = np.array([*WORDS, None], object)[given["h"].nan_to_num(2).long()]
        return y, {"given": given, "mask": torch.tensor(mask) if self.sequence else None}

    def columns(self, y):
        """Probabilities of 0 and 1, and numbers, in the logit columns."""
        pieces = [
            torch.eye(size)[y[..., i].long()] if size else y[..., i, None] for i, size in enumerate(self.case.sizes)
        ]
        return torch.cat([piece.double() for piece in (*pieces, y[..., len(self.case.sizes) :])], -1)

    def logits(self, y):
        columns = self.columns(y)
        columns[..., : self.case.width] = (columns[..., : self.case.width] - 0.5) * SURE
        return columns

    def confirm_unsatisfiable(self):
        worlds = [world for _ in range(10) for world in self.draw_worlds(False) if world.y]
        assert (self.violations(worlds)[:, self.hard].sum(1) > 1e-9).all(), "refused, yet satisfiable"

    def teacher(self, rules, backend):
        """One row against enumeration. Where no output is valid, the teacher must say so."""
        if not rules.exact:
            return "past the budget"
        case, rng = self.case, self.rng
        only_truths = rules.engine.compiled.yes_or_no or any(g.crisp_givens for g in rules.groundings)
        world = self.draw_world(not only_truths, rng.choice([1, 2, 2, 3]))
        if not self.sequence:
            world = World(world.y[:1], world.given[:1], world.age)
        _, arguments = self.tensors([world])
        kept = arguments["mask"][0] if self.sequence else torch.tensor([True])
        logits = torch.tensor([[rng.gauss(0, 2) for _ in range(case.width)] for _ in kept], dtype=torch.float64)
        ys, scores = case.enumerate(logits[kept], world.given, world.age)
        batch = logits[None] if self.sequence else logits
        if scores.max() == -math.inf:
            with pytest.raises(ln.Unsatisfiable):
                rules.predict(batch, **arguments)
            return "unsatisfiable row"
        q = rules.teacher(batch, **arguments)
        log_z = scores.logsumexp(0)
        close(q.log_partition[0], log_z, "log Z")
        close(q.marginals.reshape(logits.shape)[kept], case.marginals(ys, scores), "marginals")
        for name, y in ("mode", q.mode), ("sample", q.sample()):
            score = scores[(ys == y.reshape(len(kept), -1)[kept]).flatten(1).all(1)][0]
            assert score > (scores.max() - 1e-9 if name == "mode" else -math.inf), name
        ranked = scores.topk(2).values
        close(q.topk(2).log_probs[:, 0], ranked - log_z, "topk")
        close(q.entropy()[0], torch.special.entr(scores.softmax(0)).sum(), "entropy")
        close(ln.ConditionalLoss(rules, reduction="sum")(batch, q.mode, **arguments), log_z - ranked[0], "conditional")
        if backend == "auto":
            stored = pickle.loads(pickle.dumps(rules))
            assert stored.engine.is_restored, "compiled again"
            close(stored.teacher(batch, **arguments).marginals, q.marginals, "stored circuit")
        elif EXPORTS:
            encoded = rules.givens.encode(arguments["given"], arguments["mask"])
            call = {"self": rules, "logits": batch, "given": encoded, "mask": arguments["mask"]}
            call |= {"known": None, "strength": 1.0, "weights": None}
            close(exported_query("marginals", call), q.marginals, "exported")
        return f"teacher, {backend}"

    def check(self, rules):
        worlds = self.draw_worlds(not any(g.crisp_givens for g in rules.groundings))
        y, arguments = self.tensors(worlds)
        expected = self.violations(worlds)
        close(rules.violations(y, **arguments), expected, "violations")
        if not self.numbers:
            # Hiding outputs can only widen the range of each violation.
            hidden = y.masked_fill(torch.tensor([self.rng.random() < 0.3 for _ in range(y.shape[-1])]), -100)
            assert (rules.violations(hidden, **arguments) <= expected + 1e-9).all(), "unknown outputs"
        self.worlds = self.draw_worlds(False)
        self.y, self.arguments = self.tensors(self.worlds)
        self.expected = self.violations(self.worlds)
        assert torch.equal(rules.check(self.y, **self.arguments), self.expected < 1e-9), "check"
        if self.kind != "link":
            gaps = [[violation(w, min) > violation(w) for _, violation in self.case.rules] for w in self.worlds]
            assert rules.undecided(self.y, **self.arguments).tolist() == gaps, "undecided"
        assert parse(str(rules)) == rules.document, "printing"
        return ["check and violations"]

    def relaxation(self, rules, reading):
        """At probabilities of 0 and 1, a penalty or `project` must agree with `check`, which has run before."""
        holds = self.expected < 1e-9
        options = {**self.arguments, "reduction": "none", "by_rule": True}
        logits = self.logits(self.y).requires_grad_()
        if reading == "project":
            return self.project(rules, holds[:, self.hard].all(1))
        if reading.startswith("dl2") or self.numbers:
            decided = reading in ("dl2, decided", "godel")
            losses = rules.dl2_loss(
                logits, decided=decided, disjunction="min" if reading == "product" else "product", **options
            )
            assert torch.equal(losses == 0, holds), f"dl2, decided={decided}"
            reading = "dl2"
        else:
            losses = rules.fuzzy_loss(logits, reading, **options)
            # The logics differ only on fractions, which here only a mean can make.
            lines = self.case.text.splitlines()[-len(self.case.rules) :]
            alike = [reading == "lukasiewicz" or "mean" not in line for line in lines]
            if reading == "log_product":
                assert torch.equal(losses[:, alike] < 1e-6, holds[:, alike]), reading
            else:
                close(losses[:, alike], (self.expected * self.weights)[:, alike], reading)
            reading = "fuzzy"
        assert torch.autograd.grad(losses.sum(), logits)[0].isfinite().all(), "gradient"
        return [reading]

    def project(self, rules, feasible):
        """A feasible row stays, and any row that comes back passes `check`."""
        if self.kind == "link":
            return []
        values = self.columns(self.y)
        for row in {int(feasible.int().argmax()), int(feasible.int().argmin())}:
            given = {name: value[row, None] for name, value in self.arguments["given"].items()}
            mask = self.arguments["mask"][row, None] if self.sequence else None
            try:
                found = rules.project(values[row, None], given, mask)
            except ln.Unsatisfiable:
                assert not feasible[row], "project refused a feasible row"
                continue
            except ln.RuleError:  # not linear, or past a limit
                return ["project refused"]
            assert rules.check(found, given, mask)[0, self.hard].all(), "project gave a row that fails check"
            if feasible[row]:
                close(found[0], values[row], "project moved a feasible row")
        return ["project"]
