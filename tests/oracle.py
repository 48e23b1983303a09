"""Random rules, and their meaning by enumeration. Nothing here imports logicnet.

A formula is a pair: its text, and a Python function from a `World` to its Łukasiewicz truth.
"""

import itertools
import math
import random
from dataclasses import dataclass

import torch
from torch.nn.functional import logsigmoid

COLOURS = ["red", "green", "blue"]
FLAT = "label a, b, e[2]\nclass c: red, green, blue\nclass n: 1..3\ngiven g, h, age\n"
SEQUENCE = "class c[*]: red, green, blue\nlabel a[*]\ngiven g[*], h[*], age\n"


@dataclass
class World:
    """`y` and `given` hold a list for each position; `t` is the current one."""

    y: list
    given: list
    age: float
    t: int = 0

    def at(self, t):
        return World(self.y, self.given, self.age, t)

    def read(self, table, column, position):
        return table[position][column] if 0 <= position < len(table) else None


def clamp(x):
    return min(max(x, 0.0), 1.0)


def flat_atom(rng, soft):
    i, v, k = rng.randrange(4), rng.randrange(3), rng.randrange(1, 4)
    pair = rng.sample(range(3), 2)
    label = ["a", "b", "e[0]", "e[1]"][i], lambda w: w.y[0][i]
    return rng.choice(
        [
            *[label] * 8,
            (f"c = {COLOURS[v]}", lambda w: w.y[0][4] == v),
            (f"c != {COLOURS[v]}", lambda w: w.y[0][4] != v),
            (f"c in {{{COLOURS[pair[0]]}, {COLOURS[pair[1]]}}}", lambda w: w.y[0][4] in pair),
            (f"n >= {k}", lambda w: w.y[0][5] + 1 >= k),
            (f"n + a - 2 * b <= {k}", lambda w: w.y[0][5] + 1 + w.y[0][0] - 2 * w.y[0][1] <= k),
            ("10 * n + a + b > age", lambda w: 10 * (w.y[0][5] + 1) + w.y[0][0] + w.y[0][1] > w.age),
            ("e[2]?", lambda w: 0),
            ("age < 25", lambda w: w.age < 25),
            ("h", lambda w: w.given[0][1]),
            *[("g", lambda w: w.given[0][0])] * (3 * soft),
        ]
    )


def sequence_atom(rng, soft, moving):
    offset, v = rng.choice([-2, -1, -1, 0, 0, 0, 1]), rng.randrange(3)
    fixed = not moving or rng.random() < 0.07
    index = str(abs(offset)) if fixed else f"t{offset:+}"

    def where(w):
        return abs(offset) if fixed else w.t + offset

    return rng.choice(
        [
            *[(f"c[{index}] = {COLOURS[v]}", lambda w: w.read(w.y, 0, where(w)) == v)] * 3,
            (f"c[{index}] != {COLOURS[v]}", lambda w: w.read(w.y, 0, where(w)) != v),
            *[(f"a[{index}]", lambda w: w.read(w.y, 1, where(w)) or 0)] * 2,
            (f"h[{index}]", lambda w: w.read(w.given, 1, where(w)) or 0),
            ("age < 25", lambda w: w.age < 25),
            *[("t > 1", lambda w: w.t > 1)] * moving,
            *[(f"g[{index}]", lambda w: w.read(w.given, 0, where(w)) or 0)] * (2 * soft),
        ]
    )


def counted(kind, k, total):
    enough, few = clamp(total - k + 1), clamp(k + 1 - total)
    return {"at_least": enough, "at_most": few, "exactly": clamp(enough + few - 1)}[kind]


def formula(rng, atom, depth, means=True):
    if depth == 0 or rng.random() < 0.2:
        return atom()
    kind = rng.choice(["not", "and", "or", "or", "->", "->", "<->", "count", *["mean"] * means])
    size = {"not": 1, "->": 2, "<->": 2, "count": rng.randrange(2, 6)}.get(kind, rng.randrange(2, 4))
    texts, parts = zip(
        *(formula(rng, atom, depth - 1 - (kind == "count" and depth > 1), means) for _ in range(size)), strict=True
    )
    count, k = rng.choice(["at_least", "at_most", "exactly"]), rng.randrange(size)
    text, meaning = {
        "not": (f"not {texts[0]}", lambda x: 1 - x[0]),
        "and": (" and ".join(texts), lambda x: clamp(sum(x) - size + 1)),
        "or": (" or ".join(texts), lambda x: clamp(sum(x))),
        "->": (" -> ".join(texts), lambda x: clamp(1 - x[0] + x[1])),
        "<->": (" <-> ".join(texts), lambda x: 1 - abs(x[0] - x[1])),
        "mean": (f"mean({', '.join(texts)})", lambda x: sum(x) / size),
        "count": (f"{count}({k}, {', '.join(texts)})", lambda x: counted(count, k, sum(x))),
    }[kind]
    return f"({text})", lambda w: meaning([float(part(w)) for part in parts])


def whole_sequence_atom(rng, soft):
    if rng.random() < 0.3:
        return sequence_atom(rng, False, moving=False)
    text, body = formula(rng, lambda: sequence_atom(rng, False, True), 1, means=False)
    text, kind, k = (
        text.replace("[t", "[s").replace("t > 1", "s > 1"),
        rng.choice(["at_least", "at_most", "exactly"]),
        rng.randrange(3),
    )

    def truths(w):
        return [float(body(w.at(t))) for t in range(len(w.y))]

    return rng.choice(
        [
            (f"{kind}({k}, {text} for s)", lambda w: counted(kind, k, sum(truths(w)))),
            (f"(exists s: {text})", lambda w: any(truths(w))),
            (f"(not (forall s: {text}))", lambda w: not all(truths(w))),
        ]
    )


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


def random_case(seed, sequence):
    rng = random.Random(seed)
    lines, rules = [], []
    for number in range(rng.randrange(1, 4 if sequence else 6)):
        weight = rng.choice([None, round(rng.uniform(0.2, 3), 2)])
        soft, header = weight is not None, f"r{number}" + (f" @ {weight}: " if weight else ": ")
        if sequence and rng.random() < 0.65:
            whole = rng.random() < 0.2

            def atom(soft=soft and not whole, whole=whole):
                return (
                    whole_sequence_atom(rng, False) if whole and rng.random() < 0.3 else sequence_atom(rng, soft, True)
                )

            text, truth = formula(rng, atom, rng.choice([1, 1, 2]))
            lines.append(f"{header}forall t: {text}")
            rules.append((weight, lambda w, f=truth: sum(1 - f(w.at(t)) for t in range(len(w.y)))))
        else:
            make = whole_sequence_atom if sequence else flat_atom
            text, truth = formula(
                rng, lambda make=make, soft=soft: make(rng, soft), 1 if sequence else rng.randrange(1, 4)
            )
            lines.append(header + text)
            rules.append((weight, lambda w, f=truth: 1 - f(w)))
    return Case((SEQUENCE if sequence else FLAT) + "\n".join(lines), rules, [3, 0] if sequence else [0, 0, 0, 0, 3, 3])
