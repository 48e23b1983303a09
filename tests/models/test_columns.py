"""Which columns become features, which rows are copies, and what has changed at prediction."""

import numpy as np
import pandas as pd
import pytest

from logicnet.errors import InputError
from logicnet.io.typed_tables import from_frame
from logicnet.models.drift import Drift
from logicnet.models.features import Features
from logicnet.models.repeats import Repeats
from logicnet.models.row_roles import RowRoles
from logicnet.rules import Rules


def customers(seed=0, rows=400):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"income": random.lognormal(10, 0.5, rows).round(2), "age": random.integers(18, 80, rows)})
    frame["country"] = random.choice(["DE", "FR", "US"], rows)
    frame["churn"] = 1 * (frame.age + random.normal(0, 10, rows) > 50)
    return frame.sort_values("churn", ignore_index=True)


def chosen(frame, rules="label churn", **options):
    return Features.choose(from_frame(frame, "t"), Rules(rules).layout, **options)


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("customer_id", lambda f: 1000 + 7 * f.index, "identifier"),
        ("customer", lambda f: f.index + 5, "identifier"),
        ("Customer No", lambda f: 5 + 9 * f.index, "identifier"),
        ("order_number", lambda f: 10_000 + 9 * f.index, "identifier"),
        ("reynolds_number", lambda f: np.random.default_rng(1).permutation(1000 + 900 * f.index), None),
        ("account", lambda f: [f"AC-{row}" for row in f.index], "identifier"),
        ("outcome", lambda f: f.churn, "copy"),
        ("status", lambda f: f.churn.map({0: "stayed", 1: "left"}), "copy"),
        ("left_on", lambda f: np.where(f.churn, pd.date_range("2020", periods=len(f)).astype(str), None), "copy"),
        ("blank", lambda f: np.nan, "uninformative"),
        ("year", lambda f: np.random.default_rng(1).permutation(1600 + f.index), None),
        ("complaints", lambda f: f.churn ^ (f.index % 10 == 0), None),
    ],
)
def test_what_would_flatter_the_score_is_left_out_and_named(name, column, reason):
    frame = customers()
    frame[name] = column(frame)
    features = chosen(frame)
    assert {record.name: record.left_out for record in features.columns}[name] == reason
    assert set(features.names) == {"income", "age", "country", *([] if reason else [name])}
    assert f'"{name}"' in "".join(map(str, features.notes()))


def test_an_identifier_is_found_among_repeated_rows():
    frame = customers().assign(customer=lambda f: f.index + 5)
    assert "customer" not in chosen(pd.concat([frame, frame.iloc[::4]])).names


def test_a_suspect_stays_if_it_is_asked_for_or_if_rules_read_it():
    frame = customers().assign(outcome=lambda f: f.churn)
    assert "outcome" in chosen(frame, keep=["outcome"]).names
    assert {"outcome", "income"} < set(chosen(frame, "label churn; given outcome, income").names)


def test_an_exact_formula_is_no_copy():
    frame = customers().assign(price=lambda f: 3 * f.income, price_eur=lambda f: 2.7 * f.income)
    assert {"income", "price_eur"} & set(chosen(frame, "number price").names) == {"income"}


def test_copies_are_told_from_rows_that_agree_by_chance():
    frame = customers()
    repeats = Repeats(from_frame(pd.concat([frame, frame[:30]]), "t"), ["income", "age", "country"])
    assert repeats.groups.tolist() == [*range(400), *range(30)]
    others = pd.concat([frame[100:105], customers(1)[:5]]).astype(str)
    assert repeats.seen(from_frame(others, "t")).tolist() == [True] * 5 + [False] * 5
    assert Repeats(from_frame(frame, "t"), ["age", "country"]).count == 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, {}),
        ({"income": np.nan, "country": ""}, {"income": "empty", "country": "empty"}),
        ({"country": "Germany"}, {"country": "unseen"}),
        ({"income": lambda f: f.income / 1000, "age": lambda f: f.age * 12}, {"income": "scale", "age": "scale"}),
        ({"income": lambda f: f.income * 1.2}, {}),
    ],
)
def test_changes_are_noticed_across_chunks(change, expected):
    features = chosen(customers())
    drift = Drift(features)
    for seed in (1, 2):
        table = from_frame(customers(seed, 3000).assign(**change), "t")
        drift.add(table, features.read_raw(table))
    assert {found.column: found.kind for found in drift.changes()} == expected


@pytest.mark.parametrize(
    ("cells", "message"), [([1, -2], "row 2: .* is no weight"), ([0, 0], "every weight"), ([1, None], "row 2")]
)
def test_bad_weights(cells, message):
    with pytest.raises(InputError, match=message):
        RowRoles(weight="w").weights(from_frame(pd.DataFrame({"w": cells}), "t"))
