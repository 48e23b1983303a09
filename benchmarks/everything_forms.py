"""Typed givens, hidden outputs, global constraints, the CRF and export, as everything.py times them."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import everything_inputs as inputs
import numpy as np
import torch
from everything_calls import QUERIES, add, back, batch, sequences

import logicnet as ln


def desk(large: bool) -> SimpleNamespace:
    table = inputs.loans(100_000 if large else 64)
    targets = torch.tensor(table[["approved", "review"]].to_numpy()).long()
    return batch(ln.Rules(inputs.LOAN_DESK), (len(table),), targets, given=table)


def encoded_desk(large: bool) -> SimpleNamespace:
    scene = desk(large)
    scene.options["given"] = scene.rules.givens.encode(scene.options["given"])
    return scene


add(desk, {f"{name}, typed givens": QUERIES[name] for name in ("predict", "ConditionalLoss", "check")})
add(desk, {"undecided": lambda s: s.rules.undecided(s.y, **s.options)})
add(encoded_desk, {"ConditionalLoss, encoded givens": QUERIES["ConditionalLoss"]})

# Each form's text, from whether it is large. The rows of a batch are the same for both sizes.
FORMS: dict[str, Callable[[bool], str]] = {
    "check digit": lambda large: f"class d[{40 if large else 6}]: 0..9; sum((1 + 2 * (i % 2)) * d[i] for i) % 10 = 0",
    "hidden": lambda large: (
        f"""let n = {500 if large else 8}; label bit[n]; hidden label parity[n]
        parity[0] <-> bit[0]; forall i if i > 0: parity[i] <-> parity[i - 1] xor bit[i]; parity[last]"""
    ),
    "all_different": lambda large: f"class seat[{11 if large else 4}]: 0..{13 if large else 5}; all_different(seat)",
    "path": lambda large: "label edge[{}]; path(edge, grid({}, {}), 0, {})".format(
        *((126, 6, 12, 71) if large else (17, 3, 4, 11))
    ),
    "table": lambda large: inputs.combinations(30_000 if large else 40),
}


def form(text: Callable[[bool], str], large: bool) -> SimpleNamespace:
    scene = batch(ln.Rules(text(large)), (64,), torch.empty(0))
    scene.text = text(large)
    return scene


for name, text in FORMS.items():
    add(partial(form, text), {f"Rules, {name}": lambda s: ln.Rules(s.text)})
    add(partial(form, text), {f"{query}, {name}": QUERIES[query] for query in ("semantic_loss", "predict")})


def pattern(large: bool) -> SimpleNamespace:
    grid = (128, 256) if large else (8, 20)
    rules = ln.Rules("""class field[*]: name, street, town, code, other
        matches(field, "other* name{1,4} other* (street+ other?)? code? town{1,3} other*")""")
    return batch(rules, grid, torch.empty(0))


add(pattern, {f"{name}, pattern": QUERIES[name] for name in ("semantic_loss", "predict")})


def dice(large: bool) -> SimpleNamespace:
    return batch(ln.Rules(f"class die[{30 if large else 3}]: 1..6; let total = sum(die)"), (64,), torch.empty(0))


add(dice, {"distribution, backward": lambda s: back(s.rules.distribution("total", s.x).probs)})


def requests(large: bool) -> SimpleNamespace:
    count, length, intents, slots = (128, 40, 30, 100) if large else (8, 12, 4, 9)
    random = np.random.default_rng(0)
    pairs = [(intent, slot) for intent in range(intents) for slot in range(slots) if not slot or random.random() < 0.2]
    text = f"class intent: 0..{intents - 1}; class slot[*]: 0..{slots - 1}; forall t: (intent, slot[t]) in pairs"
    rules = ln.Rules(text, let={"pairs": pairs})
    shapes = {"intent": (count, intents), "slot": (count, length, slots)}
    logits = {name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()}
    return SimpleNamespace(rules=rules, x=logits, y=rules.predict(logits), options={})


add(requests, {f"{name}, intents": QUERIES[name] for name in ("ConditionalLoss", "predict")})


def chain(large: bool) -> SimpleNamespace:
    scene = sequences(large)
    scene.crf = ln.CRF(scene.rules)
    return scene


class Tagger(torch.nn.Module):
    def __init__(self, rules: "ln.Rules") -> None:
        super().__init__()
        self.rules = rules

    def forward(self, logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.rules.predict(logits, mask=mask)


add(
    chain,
    {
        "CRF": lambda s: s.crf(s.x, s.y, **s.options).backward(),
        "CRF.predict": lambda s: s.crf.predict(s.x, **s.options),
        "torch.export": lambda s: torch.export.export(Tagger(s.rules), (s.x.detach(), s.options["mask"])),
    },
)


def compiled(large: bool) -> SimpleNamespace:
    scene = sequences(large)
    scene.loss = torch.compile(ln.ConditionalLoss(scene.rules), fullgraph=True, backend="aot_eager")
    return scene


add(compiled, {"ConditionalLoss, torch.compile": lambda s: s.loss(s.x, s.y, **s.options).backward()})


def lattice(large: bool) -> SimpleNamespace:
    """Soft agreement on a grid that is too wide to compile."""
    last = 35 if large else 23
    rules = ln.Rules(f"""label x[{last + 1}, {last + 1}]
        @ 0.3: forall i in 0..{last}, j in 1..{last}: x[i, j] <-> x[i, j - 1]
        @ 0.3: forall i in 1..{last}, j in 0..{last}: x[i, j] <-> x[i - 1, j]""")
    return batch(rules, (2,), torch.empty(0))


add(lattice, {f"{name}, not compiled": QUERIES[name] for name in ("marginals", "predict")})
