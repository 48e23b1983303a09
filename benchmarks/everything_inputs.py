"""Generated inputs for everything.py. None of them is a job of another benchmark, or was used to tune anything."""

import numpy as np

TAGS = ["O", *(f"{side}-{kind}" for kind in ("PER", "ORG", "LOC", "DATE", "LAW", "ART") for side in "BI")]


def parents(size: int) -> np.ndarray:
    """An uneven tree: each label but the first has an earlier one as its parent."""
    return (np.arange(size) * np.random.default_rng(1).random(size) ** 2).astype(int)


def catalogue(size: int, given: bool = True) -> str:
    """A hierarchy, a class that follows some of its labels, a count, exclusions and soft rules."""
    lines = [f"label x[{size}]", "class kind: 0..5", "at_most(3, x[i] for i in 4..11)"]
    lines += [f"x[{child}] -> x[{parent}]" for child, parent in enumerate(parents(size)) if child]
    lines += [f"kind = {k} -> x[{k + 1}]" for k in range(3)]
    lines += [f"@ 0.5: not (x[{i}] and x[{i + 1}])" for i in range(12, size - 1, size // 6)]
    return "\n".join(lines + ["given hint", "hinted @ 1.5: hint -> x[2]"] * given)


def budgets(size: int) -> str:
    return f"""number y[{size}]
    given cap
    forall i: y[i] >= 0
    forall i in 1..{size - 1}: abs(y[i] - y[i-1]) <= 1
    sum(y) <= cap"""


def labelled(rows: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Features, and targets that obey `catalogue(size)`."""
    random = np.random.default_rng(2)
    features = random.normal(size=(rows, 24)).astype(np.float32)
    labels = features @ random.normal(size=(24, size)) > -1
    labels[:, 4:12] &= labels[:, 4:12].cumsum(1) <= 3
    for child, parent in enumerate(parents(size)):
        labels[:, child] &= labels[:, parent]
    return features, np.column_stack([labels, 3 + features[:, :3].argmax(1)])


def signals(count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Random walks on two channels. Every second one has a dip."""
    walks, kinds = np.random.default_rng(3).normal(size=(count, 2, steps)).cumsum(-1) / steps**0.5, np.arange(count) % 2
    walks[kinds == 1, 1, steps // 3 : steps // 2] -= 2
    return walks, kinds


def graph(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, edges and classes, with most edges inside a class."""
    random, kinds = np.random.default_rng(4), np.arange(nodes) % 4
    sources = random.integers(nodes, size=5 * nodes)
    targets = (sources + 4 * random.integers(nodes // 4, size=len(sources)) + (sources % 7 == 0)) % nodes
    return np.eye(32)[kinds] + random.normal(size=(nodes, 32)), np.stack([sources, targets]), kinds


def knowledge(books: int) -> tuple[list[tuple[str, str, str]], list[tuple[str, list[str]]]]:
    """Triples, and questions of one and two hops."""
    random = np.random.default_rng(5)
    author, town = random.integers(books // 3, size=books), random.integers(40, size=books // 3)
    triples = [(f"Book {book}", "written_by", f"Writer {who}") for book, who in enumerate(author)]
    triples += [(f"Writer {who}", "lives_in", f"Town {where}") for who, where in enumerate(town)]
    asked = random.integers(books, size=min(books, 1000))
    questions = [(f"who wrote [Book {book}]?", [f"Writer {author[book]}"]) for book in asked[::2]]
    questions += [(f"where does the author of [Book {b}] live?", [f"Town {town[author[b]]}"]) for b in asked[1::2]]
    return triples, questions
