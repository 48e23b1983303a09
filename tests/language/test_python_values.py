"""Rules from Python values and table files, and sets of rules joined."""

import datetime
import itertools
import pickle
import random
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch

import logicnet as ln

ODD_NAMES = ['say "hi"', "a; not a", "and", "x # y", "line\nbreak", "back\\", "(", "“", "1", "names", "c", "\x1e", "é"]
CARS = "class make: fiat, kia; class model: panda, rio; "
EVERY_CAR = list(itertools.product(range(2), repeat=2))


def allowed(rules, y=EVERY_CAR, given=None):
    return rules.check(y, given).all(-1).tolist()


def test_any_string_is_one_word():
    rules = ln.Rules("class y: names; given t: text; forall c in names: t = c -> y = c", let={"names": ODD_NAMES})
    logits = torch.zeros(len(ODD_NAMES), len(ODD_NAMES))
    assert rules.predict(logits, {"t": ODD_NAMES}).tolist() == list(range(len(ODD_NAMES)))
    assert ln.Rules(str(rules)) == rules
    assert ln.Rules("label " + ", ".join(map(ln.quote, ODD_NAMES))).columns == ODD_NAMES


def test_labels_and_edges_come_from_data():
    parents = {"house cat": ["pet", "feline"], "lion": "feline"}
    values = {"animals": np.array(["pet", "feline", "house cat", "lion"]), "edges": parents}
    rules = ln.Rules("label animals; forall (child, parent) in edges: child -> parent", let=values)
    assert rules.predict(torch.tensor([-1.0, -1, 9, -1])).tolist() == [1, 1, 1, 0]


def test_numbers_dates_and_collections():
    values = {
        "k": np.int64(2),
        "third": Fraction(1, 3),
        "low": -0.5,
        "on": True,
        "start": pd.Timestamp("2023-06-01"),
        "days": {datetime.date(2023, 6, 3), datetime.date(2023, 6, 2)},
        "cost": torch.tensor([[1, 2], [3, 4]]),
        "few": range(2),
    }
    text = """label x[k]; given d: date
              on and low < third * 3 = 1 and d > start and d in days
              sum(cost[1, i] * x[i] for i in few) <= cost[1, 0]"""
    rules = ln.Rules(text, let=values)
    assert allowed(rules, given={"d": "2023-06-02"}) == [True, False, True, False]
    assert not any(allowed(rules, given={"d": "2023-06-04"}))
    assert ln.Rules(str(rules)) == rules


@pytest.mark.parametrize("copies", [1, 600])
@pytest.mark.parametrize(
    "hold", [list, np.array, lambda rows: pd.DataFrame(rows, columns=["make", "model"]).iloc[:, ::-1]]
)
def test_tuples_in_any_container(hold, copies):
    rows = hold([("fiat", "panda"), ("kia", "rio")] * copies)
    rules = ln.Rules(CARS + "(make, model) in cars", let={"cars": rows})
    assert allowed(pickle.loads(pickle.dumps(rules))) == [True, False, False, True]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"k": None}, r'let\["k"\] holds None'),
        ({"k": [1, float("nan")]}, "the number nan"),
        ({"k": pd.DataFrame({"a": ["x", None]})}, "where a number, a text or a date is needed"),
        ({"two words": 1}, "needs no quotes"),
        ([1], "should be a dict"),
    ],
)
def test_values_that_rules_cannot_state(values, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules("label a", let=values)


def test_a_table_lies_beside_the_rules_and_travels_with_them(tmp_path):
    (tmp_path / "cars.csv").write_text("price,Model,make\n1,panda,fiat\n2, rio ,kia\n")
    (tmp_path / "cars.rules").write_text(CARS + '(make, model) in table("cars.csv")')
    rules = ln.Rules.load(tmp_path / "cars.rules")
    (tmp_path / "cars.csv").unlink()
    (tmp_path / "cars.rules").write_text(str(rules))
    assert allowed(rules) == [True, False, False, True] and ln.Rules.load(tmp_path / "cars.rules") == rules


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, 'the table "cars.csv" cannot be read'),
        ("make,model\nfiat,panda\nkia,roi\n", 'in row 2 of "cars.csv", "roi" is not a value of "model"'),
        ("fiat,panda\nkia,rio\n", 'the first line of "cars.csv" holds values'),
        ("a,b,c\nfiat,panda,1\n", "needs a column of each name"),
        ("model,brand\npanda,fiat\n", "needs a column of each name"),
    ],
)
def test_a_faulty_table_is_refused_with_its_place(content, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if content is not None:
        (tmp_path / "cars.csv").write_text(content)
    with pytest.raises(ln.RuleError, match=f"^line 2, column 18: .*{message}"):
        ln.Rules(CARS + '\n(make, model) in table("cars.csv")')


def test_many_tuples_of_givens_are_looked_up():
    rng = random.Random(0)
    columns = [["01067", "1067", "x"], ["S", "M"], range(9), [datetime.date(2020, 1, day) for day in (1, 2)], range(3)]
    every = list(itertools.product(*columns))
    some = rng.sample(every, 150)
    text = "given zip: text; given size: S, M; given n; given d: date; class y: 0..2; (zip, size, n, d, y) in rows"
    names = ["zip", "size", "n", "d", "y"]
    frame = pd.DataFrame(every, columns=names)
    for rows in some, pd.DataFrame(some, columns=names):
        rules = ln.Rules(text, let={"rows": rows})
        assert len(rules.layout.derived) == 1
        assert allowed(rules, frame["y"].tolist(), frame) == [row in some for row in every]


def test_sets_of_rules_add_up():
    first = ln.Rules("label a, b; let both = a and b; a -> b", budget=1000)
    whole = first + ln.Rules("label b, c; last @ 2: b -> c") + first + "label d; both -> d"
    assert whole.columns == ["a", "b", "c", "d"] and whole.names == ["a -> b", "last", "both -> d"]
    assert whole.options == first.options and ln.Rules(str(whole)) == whole


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("class c: y, x", 'disagree on "c"'),
        ("label b; r: b", 'a rule named "r"'),
        ("label b; let x = b", 'One set defines "x"'),
        ("class c: x, y; c = y", "No output satisfies"),
    ],
)
def test_sets_that_disagree_are_refused(other, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules("class c: x, y; r: c = x") + ln.Rules(other)


def test_sum_joins_a_list_of_rules():
    parts = [ln.Rules("label a, b; a -> b"), ln.Rules("label b, c; b -> c")]
    assert sum(parts) == ln.Rules("label a, b, c; a -> b; b -> c")
