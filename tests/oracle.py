"""Random rule sets, and their meaning by enumeration. Nothing here imports logicnet."""

import itertools
import math
import random
from dataclasses import dataclass

import torch
from oracle_forms import FullGenerator, settings
from oracle_generator import Context, Generator, World
from torch.nn.functional import logsigmoid


@dataclass
class Case:
    """`rules` holds (weight or None, function from a world to the rule's violation)."""

    text: str
    rules: list
    sizes: list  # 0 for a label

    @property
    def width(self):
        return sum(size or 1 for size in self.sizes)

    def assignments(self, length):
        one = list(itertools.product(*(range(size or 2) for size in self.sizes)))
        return list(itertools.product(one, repeat=length))

    def log_p(self, logits, ys):
        """[assignments], for logits [length, width] and assignments [assignments, length, outputs]."""
        total, column = logits.new_zeros(len(ys)), 0
        for output, size in enumerate(self.sizes):
            x = logits[:, column : column + (size or 1)]
            table = x.log_softmax(-1) if size else logsigmoid(torch.cat([-x, x], -1))
            total = total + table[torch.arange(len(logits)), ys[:, :, output]].sum(-1)
            column += size or 1
        return total

    def enumerate(self, logits, given, age, known=None, weights=None, strength=1.0):
        """Every assignment of one row [assignments, length, outputs], and its log p - energy."""
        listed = self.assignments(len(logits))
        ys = torch.tensor(listed, dtype=torch.long).reshape(len(listed), len(logits), len(self.sizes))
        scores = self.log_p(logits, ys)
        for number, (weight, violation) in enumerate(self.rules):
            amounts = logits.new_tensor([violation(World(y, given, age)) for y in listed])
            if weight is None:
                scores = scores.masked_fill(amounts > 1e-9, -math.inf)
            else:
                scores = scores - strength * (weights or {}).get(f"r{number}", weight) * amounts
        if known is not None:
            scores = scores.masked_fill(((ys != known) & (known >= 0)).flatten(1).any(1), -math.inf)
        return ys, scores

    def marginals(self, ys, scores):
        columns = [
            ys[..., [o]] if not size else ys[..., [o]] == torch.arange(size) for o, size in enumerate(self.sizes)
        ]
        return torch.einsum("a,atw->tw", scores.softmax(0), torch.cat(columns, -1).to(scores))


def random_case(seed, sequence, numbers=False, full=False):
    """Rules r0, r1, ... on one line each, with the givens g (a fraction), h (0 or 1) and age (10 to 39).

    The teacher serves them all. With `numbers` they have a number output after the others, and it serves none.
    With `full` they also have the forms and givens of `oracle_forms`.
    """
    return _case(random.Random(seed), "sequence" if sequence else "row", numbers, full)


def random_link_case(seed, full=False):
    """Rules about the pairs of the link `near`. A world holds the two ends, and the first one's age."""
    return _case(random.Random(seed), "link", False, full)


def _case(rng, shape, numbers, full):
    generator = (FullGenerator if full else Generator)(rng, shape, numbers)
    # Most hard rules are kept only if these worlds obey them, or nearly every case would be unsatisfiable.
    y = [rng.randrange(size or 2) for size in generator.sizes] + [0.5]
    lengths = {"row": [1, 1], "link": [2], "sequence": [2, 3]}[shape]
    planted = [World([y] * n, [[0, rng.randrange(2)] for _ in range(n)], rng.randrange(10, 40)) for n in lengths]
    lines = []
    rules = []
    for number in range(rng.randrange(1, 4 if shape == "sequence" else 6)):
        hard = rng.random() < 0.5
        for _ in range(3):
            text, violation = _rule(generator, soft=not hard)
            if not hard or rng.random() < 0.05 or all(violation(world) < 1e-9 for world in planted):
                break
        else:
            hard = False
        weight = None if hard else round(rng.uniform(0.2, 3), 2)
        header = f"r{number}" if hard else f"r{number} @ {weight}"
        if numbers and rng.random() < 0.3:
            header = "" if hard else f"@ {weight}"
        lines.append(f"{header}: {text}" if header else text)
        rules.append((weight, violation))
    return Case(generator.declarations + "\n".join(lines), rules, generator.sizes)


def _rule(generator, soft):
    """A rule's text, and the sum over its groundings of 1 - truth."""
    rng = generator.rng
    context = Context(fractions=soft)
    binders = ["(i, j) in near"] if generator.shape == "link" else []
    depth = rng.choice([1, 2, 2, 3]) if generator.shape == "row" else rng.choice([1, 1, 2])
    if generator.shape == "sequence" and rng.random() < 0.65:
        binders.append("t")
        context = context.but(clock="t", whole=rng.random() < 0.15)
    elif generator.shape == "sequence":
        context = context.but(whole=True)
        depth = 1
    name, values = None, [None]
    if rng.random() < 0.15:
        name, binder, values, context = generator.binder(context)
        binders.insert(0, binder)
    has_gaps = isinstance(generator, FullGenerator) and rng.random() < 0.2
    text, truth = (generator.with_missing_values if has_gaps else generator.formula)(context, depth)
    if binders:
        text = f"forall {', '.join(binders)}: {text}"

    def violation(world, settled=max):
        """A grounding that is left undecided holds, unless `settled` is `min`."""
        worlds = world.steps() if context.clock else [world]
        if name is not None:
            worlds = [step.binding(name, value) for step in worlds for value in values]
        if has_gaps:
            return sum(1.0 - settled(settings(truth, step)) for step in worlds)
        return sum(1.0 - truth(step) for step in worlds)

    return text, violation
