"""Random formulas as nested tuples, their text, and their robustness straight from the definitions."""

import math
import re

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


def in_seconds(node, tick):
    """The node's text with each bound as so many ticks of `tick` seconds."""
    return re.sub(r"(\d+)(?=[,\]])", lambda bound: f"{int(bound[0]) * tick:.6f}s", text(node))


def held(values, stamps):
    """A sample at every whole time from the first stamp to the last, each the latest value."""
    return [values[max(i for i, s in enumerate(stamps) if s <= t)] for t in range(stamps[0], stamps[-1] + 1)]


def stamped_trace(node, x, y, stamps, conjunction=exact):
    """The robustness at whole-number stamps, where a signal keeps its value until the next one."""
    dense = trace(node, held(x, stamps), held(y, stamps), conjunction)
    return [dense[stamp - stamps[0]] for stamp in stamps]


def possible_truths(node, x, y):
    """At each time, the least and the greatest truth, where a bounded window may reach into an unknown future."""
    if node[0] == "atom":
        return [(r > 0, r > 0) for r in trace(node, x, y)]
    op, children, start, end, _ = node
    parts = [possible_truths(child, x, y) for child in children]
    step = -1 if op in ("historically", "once", "since") else 1

    def at(t, best):
        def read(part, u):
            return part[u][best] if u < len(x) else bool(best)

        if op in ("not", "implies"):
            return not parts[0][t][1 - best] or (op == "implies" and parts[1][t][best])
        if op in ("and", "or"):
            return (all if op == "and" else any)(part[t][best] for part in parts)
        reach = max(len(x) - 1 - t, start) if end == math.inf and step > 0 else min(end, t) if step < 0 else end
        times = [t + step * k for k in range(start, reach + 1)]
        if op in WINDOWS:
            return (all if op in ("always", "historically") else any)(read(parts[0], u) for u in times)
        strong = any(read(parts[1], u) and all(read(parts[0], s) for s in range(t, u, step)) for u in times)
        return strong or (op == "unless" and all(read(parts[0], u) for u in range(t, t + reach + 1)))

    return [(at(t, 0), at(t, 1)) for t in range(len(x))]
