"""Generated inputs for everything.py. None of them is a job of another benchmark, or was used to tune anything."""

from typing import Any

import numpy as np

TAGS = ["O", *(f"{side}-{kind}" for kind in ("PER", "ORG", "LOC", "DATE", "LAW", "ART") for side in "BI")]

LOAN_DESK = """label approved, review
given age, income?
given country: DE, FR, UK, US
given signup: date
given note: text
age < 18 or income < 15000 -> not approved
contains(note, "fraud") or matches(note, "charge ?back") -> review
@ 1: country = US and signup > date("2025-01-01") -> review"""
TOPICS = 5
KEYWORDS = f"class topic: 0..{TOPICS - 1}; given text: text\n" + "\n".join(
    f'@ 1: contains(text, "w{word}") -> topic = {word % TOPICS}' for word in range(10, 50)
)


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


def loans(rows: int) -> Any:
    """A DataFrame of categories, dates, gaps and text, whose targets obey `LOAN_DESK`."""
    import pandas as pd

    random = np.random.default_rng(6)
    words = np.array(["thanks", "car", "late", "refund", "house", "urgent", "again", "fraud", "charge back"])
    table = pd.DataFrame(
        {
            "age": random.integers(15, 80, rows),
            "income": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(10.3, 0.6, rows).round()),
            "country": random.choice(["DE", "FR", "UK", "US"], rows),
            "signup": (np.datetime64("2022-01-01") + random.integers(1500, size=rows)).astype(str),
            "note": [" ".join(some) for some in words[random.zipf(1.6, (rows, 6)) % len(words)]],
        }
    )
    wanted = table.income.fillna(30_000) * random.lognormal(0, 0.3, rows) > 25_000
    table["approved"] = wanted & (table.age >= 18) & ~(table.income < 15_000)
    table["review"] = table.note.str.contains("fraud|charge back") | (random.random(rows) < 0.1)
    return table


def messages(rows: int) -> tuple[list[str], np.ndarray]:
    """Texts and their topics. Half of a text's words have a number that leaves its topic over, as `KEYWORDS` expect."""
    random = np.random.default_rng(7)
    topics = random.integers(TOPICS, size=rows)
    remainders = np.where(random.random((rows, 10)) < 0.5, topics[:, None], random.integers(TOPICS, size=(rows, 10)))
    words = random.zipf(1.2, (rows, 10)) % 2000 * TOPICS + remainders
    return [" ".join(f"w{word}" for word in row) for row in words.tolist()], topics


def combinations(count: int) -> str:
    """Three classes, and about so many tuples that they may take."""
    size = round(count**0.5)
    tuples = np.unique(np.random.default_rng(8).integers(size, size=(count, 3)), axis=0)
    return f"class a, b, c: 0..{size - 1}\n(a, b, c) in {{{', '.join(map(str, map(tuple, tuples.tolist())))}}}"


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
