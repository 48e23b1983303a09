"""Random formulas as nested tuples, their text, and their robustness straight from the definitions."""

import math

WINDOWS = ("always", "eventually", "historically", "once")
ATOMS = {
    "x > 0.5": lambda x, y: x - 0.5,
    "y <= x": lambda x, y: x - y,
    "x - y + 1 >= 0": lambda x, y: x - y + 1,
    "abs(x) * 2 < 3 - y / 4": lambda x, y: 3 - y / 4 - abs(x) * 2,
}


def generate(rng, depth, weights=False):
    if not depth:
        return ("atom", rng.choice(list(ATOMS)))
    op = rng.choice([*WINDOWS, "until", "since", "unless", "not", "and", "or", "implies"])
    count = 1 if op in (*WINDOWS, "not") else rng.randint(2, 3) if op in ("and", "or") else 2
    start = rng.choice([0, 0, 1, 3])
    end = rng.choice([start, start + 1, start + 3, start + 20, math.inf])
    size = count if op in ("and", "or") else end - start + 1 if op in WINDOWS else math.inf
    chosen = [rng.choice([0, 0.5, 1, 2]) for _ in range(size)] if weights and size < 9 else None
    return op, [generate(rng, rng.randrange(depth), weights) for _ in range(count)], start, end, chosen


def text(node):
    if node[0] == "atom":
        return node[1]
    op, children, start, end, weights = node
    head = op if op in ("not", "and", "or", "implies") else f"{op}[{start},{end}]"
    parts = [f"({text(child)})" for child in children]
    if weights:
        return f"{head}{{{','.join(map(str, weights))}}}({', '.join(parts)})"
    return head + parts[0] if len(parts) == 1 else f" {head} ".join(parts)


def exact(pairs):
    return min((w * r for r, w in pairs), default=math.inf)


def agm(pairs):
    if not pairs or any(r == -math.inf for r, _ in pairs):
        return exact(pairs)
    total = sum(w for _, w in pairs)
    if all(r > 0 for r, _ in pairs):
        return math.prod((1 + r) ** (w / total) for r, w in pairs) - 1
    return sum(w * min(r, 0) for r, w in pairs) / total


def logsumexp(pairs, temperature=1.0):
    least = min((r for r, _ in pairs), default=math.inf)
    if math.isinf(least):
        return least
    return least - temperature * math.log(sum(w * math.exp((least - r) / temperature) for r, w in pairs))


def trace(node, x, y, conjunction=exact):
    if node[0] == "atom":
        return [ATOMS[node[1]](a, b) for a, b in zip(x, y, strict=True)]
    op, children, start, end, weights = node
    parts = [trace(child, x, y, conjunction) for child in children]
    p, q, step = parts[0], parts[-1], -1 if op in ("historically", "once", "since") else 1

    def least(values, weights=None):
        pairs = zip(values, weights or [1] * len(values), strict=False)
        return conjunction([(r, w) for r, w in pairs if w and r != math.inf])

    def most(values, weights=None):
        return -least([-r for r in values], weights)

    def at(t):
        times = [t + step * k for k in range(len(x)) if start <= k <= end and 0 <= t + step * k < len(x)]
        if op in WINDOWS:
            return (least if op in ("always", "historically") else most)([p[u] for u in times], weights)
        if op in ("and", "or"):
            return (least if op == "and" else most)([part[t] for part in parts], weights)
        if op in ("not", "implies"):
            return -p[t] if op == "not" else most([-p[t], q[t]])
        strong = most([least([q[u], *(p[s] for s in range(t, u, step))]) for u in times])
        return most([strong, least([p[u] for u in range(t, len(x)) if u - t <= end])]) if op == "unless" else strong

    return [at(t) for t in range(len(x))]
