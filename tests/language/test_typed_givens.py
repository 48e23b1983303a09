"""Givens that are categories, texts or dates, or that may be missing."""

import datetime
import itertools
import pickle
import random
import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch_versions import needs_export

import logicnet as ln

DESK = """
    label approved, review
    given country: DE, FR, "New Zealand"
    given note: text
    given signup: date
    given income?
    rich @ 2: country in {DE, FR} and income > 50 -> approved
    poor: income < 15 -> not approved
    words @ 3: contains(note, "fraud") or matches(note, "^re\\w+ .* now") -> review
    early: signup < date("2023-06-01") and month(signup) != 1 -> review
"""
LOANS = {
    "country": ["DE", "New Zealand", "FR", "DE"],
    "note": ["FRAUD!", "defrauded", "refund me now", ""],
    "signup": ["2024-01-05", "2023-05-31", "2023-06-01", "2022-01-09"],
    "income": [60, None, 10, None],
}
LOGITS = torch.tensor([[-1.0, -1], [1, -1], [1, -1], [-1, -1]])
ANSWERS = [[1, 1], [1, 1], [0, 1], [0, 0]]


def holds(declarations, rule, **given):
    return ln.Rules(f"{declarations}\n{rule}").check(None, given)[..., 0].tolist()


def frame():
    return pd.DataFrame(LOANS).assign(other=1)


@pytest.mark.parametrize(
    "given",
    [
        lambda: LOANS,
        lambda: {name: np.array(cells) for name, cells in LOANS.items()},
        lambda: {name: frame()[name] for name in LOANS},
        frame,
        lambda: frame().convert_dtypes(),
        lambda: frame().convert_dtypes(dtype_backend="pyarrow"),
        lambda: frame().astype({"country": "category", "note": "category", "signup": "datetime64[s]"}),
        lambda: frame().assign(signup=pd.to_datetime(LOANS["signup"]).tz_localize("Asia/Tokyo")),
        lambda: frame().assign(signup=pd.to_datetime(LOANS["signup"]) + pd.Timedelta(hours=23)),
        lambda: pa.table(LOANS),
        lambda: ln.Rules(DESK).givens.encode(LOANS),
    ],
)
def test_every_container_gives_the_same_answers(given):
    assert ln.Rules(DESK).predict(LOGITS, given()).tolist() == ANSWERS


def test_losses_are_those_of_the_same_rules_on_numbers():
    plain = ln.Rules("""label approved, review; given rich, poor, words, early
        @ 2: rich -> approved; poor -> not approved; @ 3: words -> review; early -> review""")
    flags = {"rich": [1, 0, 0, 0], "poor": [0, 0, 1, 0], "words": [1, 0, 1, 0], "early": [0, 1, 0, 0]}
    rules = pickle.loads(pickle.dumps(ln.Rules(DESK)))
    for loss in (
        lambda r, given: r.semantic_loss(LOGITS, given, by_rule=True),
        lambda r, given: r.fuzzy_loss(LOGITS, "product", given),
        lambda r, given: r.dl2_loss(LOGITS, given),
        lambda r, given: r.project(LOGITS.sigmoid(), given),
        lambda r, given: ln.DistillationLoss(r)(LOGITS, torch.tensor(ANSWERS), given),
    ):
        torch.testing.assert_close(loss(rules, frame()), loss(plain, flags))


def test_encoded_givens_serve_fewer_rules():
    rules = ln.Rules(DESK)
    encoded = dict(rules.givens.encode(LOANS))
    assert rules.reweighted({"words": 0}).predict(LOGITS, encoded)[:, 1].tolist() == [0, 1, 0, 0]


@needs_export
def test_encoded_givens_serve_a_graph():
    rules = ln.Rules(DESK)
    encoded = dict(rules.givens.encode(LOANS))

    class Desk(torch.nn.Module):
        def forward(self, logits, given):
            return rules.predict(logits, given)

    graph = torch.export.export(Desk(), (LOGITS, encoded)).module()
    assert graph(LOGITS, encoded).tolist() == ANSWERS
    assert graph(LOGITS, {**encoded, "income": encoded["income"].nan_to_num(0)})[1, 0] == 0


@pytest.mark.parametrize(
    ("phrase", "found", "not_found"),
    [
        (
            "fraud",
            ["Fraud.", "anti-fraud", "(FRAUD)", "fraud's", "ｆｒａｕｄ", "a\0 fraud"],
            ["frauds", "fraud_1", "a\0"],
        ),
        ("new york", ["NEW\n York!"], ["new, york", "york new", "renew york"]),
        ("won", ["I won"], ["won't", "won’t"]),
        ("straße", ["STRASSE"], ["strassen"]),
        ("café", [unicodedata.normalize("NFD", "CAFÉ")], ["cafe"]),
        ("पर", ["घर पर है"], ["मेरा परिवार खुश है"]),
        ("詐欺", ["これは詐欺です"], ["詐です欺"]),
        ("$5", ["pay $5 now"], ["pay $50", "\ud800"]),
    ],
)
def test_contains_finds_whole_words(phrase, found, not_found):
    result = holds("given t: text", f"contains(t, {ln.quote(phrase)})", t=found + not_found)
    assert result == [True] * len(found) + [False] * len(not_found)


def test_contains_agrees_with_a_regular_expression():
    rng = random.Random(0)
    words = ["a", "B", "ab", "é", "1"]
    texts = [" ".join(rng.choices(words, k=rng.randrange(6))) for _ in range(300)]
    phrases = [" ".join(rng.choices(words, k=rng.randrange(1, 4))) for _ in range(30)]
    rules = ln.Rules("given t: text\n" + "\n".join(f'contains(t, "{phrase}")' for phrase in phrases))
    expected = [[bool(re.search(rf"\b{phrase}\b", text, re.I)) for phrase in phrases] for text in texts]
    assert rules.check(None, {"t": texts}).tolist() == expected


def test_a_pattern_never_backtracks():
    assert holds("given t: text", 'matches(t, "^(a+)+$")', t=["a" * 200_000 + "b", "aaa"]) == [False, True]


def test_texts_equal_words_texts_and_categories():
    declared = "given a, b: text; given c: x, b"
    given = {"a": ["b", "x", "B"], "b": ["x", "x", "B"], "c": ["b", "b", "x"]}
    assert holds(declared, "a = b", **given) == [False, True, True]
    assert holds(declared, 'a = "b"', **given) == [True, False, False]
    assert holds(declared, "a = c", **given) == [True, False, False]
    assert holds(declared, 'a not in {x, "B"}', **given) == [True, False, False]
    assert holds("given zip: text", 'zip in {"01067", "10115"}', zip=[10115.0, "1067", "01067"]) == [True, False, True]


def test_categories_are_ordered_and_meet_classes():
    assert holds("given size: S, M, L", "size >= M", size=["S", "M", "L"]) == [False, True, True]
    assert holds("given floor: 3, 1, 2", "2 * floor > 3", floor=np.array([1.0, 2, 3])) == [False, True, True]
    assert holds("given size: S, M", "size = M", size=torch.tensor([1, 0])) == [True, False]
    rules = ln.Rules("class guess: L, M; given size: S, M, L; guess != size")
    assert rules.predict(torch.tensor([[1.0, 0]] * 3), {"size": ["S", "M", "L"]}).tolist() == [0, 0, 1]


def test_the_parts_of_a_date_are_the_calendars():
    days = [
        datetime.date(1, 1, 1) + datetime.timedelta(day)
        for day in [*range(0, 3_652_000, 997), *range(730_100, 730_200)]
    ]
    parts = {"y": [d.year for d in days], "m": [d.month for d in days], "n": [d.day for d in days]}
    rule = "year(d) = y and month(d) = m and day(d) = n and weekday(d) = w"
    assert all(holds("given d: date; given y, m, n, w", rule, d=days, w=[d.isoweekday() for d in days], **parts))


@pytest.mark.parametrize("optional", ["", "?"])
def test_a_datetime_is_compared_to_the_second(optional):
    start = pd.Series(pd.date_range("1969-12-31 20:00", "2040-01-01", periods=60).floor("s"))
    end = start + pd.to_timedelta([-1, 0, 1, 3599, 3600, 3601] * 10, "s")
    expected = {
        "a < b": start < end,
        "b - a <= 1 / 24": end - start <= pd.Timedelta(hours=1),
        "abs(a - b) * 24 * 60 >= 60": end - start >= pd.Timedelta(hours=1),
        "max(a, b) = a": end <= start,
        "hour(b) < 6 or weekday(a) = 3": (end.dt.hour < 6) | (start.dt.day_of_week == 2),
        'a < date("1970-01-01") or a in {date("2040-01-01")}': (start.dt.year < 1970) | (start.dt.year == 2040),
    }
    zoned = end.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for rule, truths in expected.items():
        rules = ln.Rules(f"label y; given a{optional}, b: datetime; given x; y <-> x > 0 and ({rule})")
        for cells in end, end.astype(str), zoned, zoned.astype(str):
            given = {"a": start, "b": cells, "x": torch.ones(60)}
            assert rules.teacher(torch.zeros(60, 1), given).marginals[:, 0].round().tolist() == truths.tolist(), rule
        assert rules.check(torch.tensor(truths.to_numpy()).long()[:, None], given).all(), rule
    assert holds("given t?: datetime", "missing(t)", t=[None, "2024-02-01 09:30"]) == [True, False]


def test_arithmetic_on_dates():
    given = {"a": ["2024-02-28", "2023-02-28"], "b": ["2024-03-01", "2023-03-01"]}
    assert holds("given a, b: date", "b - a = 2", **given) == [True, False]
    assert holds("given a, b: date", "a + 1 >= b", **given) == [False, True]
    assert holds("given a, b: date", 'a in date("2023-01-01")..date("2023-12-31")', **given) == [False, True]


@pytest.mark.parametrize(
    ("rule", "meaning"),
    [
        ("x > 1 -> a", lambda a, b, x, y: x <= 1 or a),
        ("x > 1 or y > 1 -> a", lambda a, b, x, y: not (x > 1 or y > 1) or a),
        ("a <-> x > y - 3", lambda a, b, x, y: a == (x > y - 3)),
        ("count(a, b, x > 1) >= 2 -> y > 1", lambda a, b, x, y: a + b + (x > 1) < 2 or y > 1),
        ("count(x > 1, y > 1) = 1 -> a", lambda a, b, x, y: (x > 1) + (y > 1) != 1 or a),
        ("2 * a + 3 * b <= x", lambda a, b, x, y: 2 * a + 3 * b <= x),
        ("exactly(1, a and x > 1, b or y > 1)", lambda a, b, x, y: (a and x > 1) + (b or y > 1) == 1),
    ],
)
def test_a_rule_holds_if_some_value_in_the_gaps_would_do(rule, meaning):
    rules = ln.Rules(f"label a, b; given x?, y?; {rule}")
    rows = list(itertools.product([0, 1], [0, 1], [0, 2, None], [0, 2, None]))
    outcomes = [
        {
            bool(meaning(a, b, *filled))
            for filled in itertools.product(*([v] if v is not None else [-9, 9] for v in gaps))
        }
        for a, b, *gaps in rows
    ]
    y = [row[:2] for row in rows]
    given = {"x": [row[2] for row in rows], "y": [row[3] for row in rows]}
    assert rules.check(y, given)[:, 0].tolist() == [True in some for some in outcomes]
    assert rules.undecided(y, given)[:, 0].tolist() == [len(some) == 2 for some in outcomes]


def test_every_type_may_be_missing():
    declared = "given t?: text; given c?: x, y; given d?: date; given n[2]?"
    given = {"t": [None, ""], "c": [pd.NA, "y"], "d": [pd.NaT, "2020-01-01"], "n": [[1, None], [1, 2]]}
    for test in 'contains(t, "a")', "c = x", "year(d) = 1970", "sum(n) = 1", "(t, c) in {(a, x)}":
        assert holds(declared, test, **given) == [True, False]
        assert holds(declared, f"not {test}", **given) == [True, True]
    assert holds(declared, "missing(t) and missing(c) and missing(d) and any(missing(n))", **given) == [True, False]


def test_a_missing_bound_leaves_a_number_free():
    rules = ln.Rules("number y; given cap?; y <= cap")
    assert rules.project(torch.tensor([[9.0], [9.0]]), {"cap": [5, None]}).tolist() == [[5], [9]]


def test_tokens_come_as_lists_of_any_length():
    rules = ln.Rules("""class tag[*]: O, name; given word[*]: text; given kind[*]: noun, verb
                        forall t: matches(word[t], "^[A-Z]") and kind[t] = noun -> tag[t] = name""")
    given = {"word": [["Ann", "Sings"], ["Bo"]], "kind": [["noun", "verb", "[PAD]"], ["noun"]]}
    mask = torch.tensor([[True, True, False], [True, False, False]])
    teacher = rules.teacher(torch.tensor([1.0, 0]).expand(2, 3, 2), given, mask)
    assert teacher.mode.tolist() == [[1, 0, -100], [1, -100, -100]]
    assert rules.check(teacher.sample((5,)), given, mask).all()


def test_a_frame_holds_an_array_in_several_columns():
    rules = ln.Rules("given x[2]; x[0] < x[1]")
    assert rules.check(None, pd.DataFrame({"x_1": [1, 1], "x_0": [0, 2]})).tolist() == [[True], [False]]


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("country", "de", 'is "de" in batch item 2, which is not one of its values. Did you mean "DE"'),
        ("country", None, 'declare it as "given country\\?: DE, FR'),
        ("note", np.nan, 'declare it as "given note\\?: text"'),
        ("signup", "01/02/2023", "which is not a date"),
        ("signup", "2023-02-30", "not a day of the calendar"),
        ("signup", 20230201, "which is not a date"),
        ("income", "high", "which is not a number"),
    ],
)
def test_a_bad_cell_is_refused_with_its_row(name, cell, message):
    with pytest.raises(ln.RuleError, match=message) as caught:
        ln.Rules(DESK).predict(LOGITS, {**LOANS, name: [*LOANS[name][:2], cell, LOANS[name][3]]})
    assert caught.value.row == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"country": torch.tensor([0, 1, 2, 3])}, "holds 3. In a tensor it is the position"),
        ({"note": torch.zeros(4)}, "is a text. Pass strings"),
        ({"income": ln.Interval(0, 1)}, "cannot be an interval"),
        ({"note": ["a", "b"]}, "should have shape"),
    ],
)
def test_a_given_of_the_wrong_kind_is_refused(change, message):
    with pytest.raises(ln.RuleError, match=message):
        ln.Rules(DESK).predict(LOGITS, {**LOANS, **change})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("given c: DE, FR\nc = UK", 'column 5: .* "UK" is not a value of "c"'),
        ("given c\nc = UK", 'column 5: .* declare "given c: text"'),
        ("label a\nc in {DE, FR}", 'column 1: .* add the line "given c: text"'),
        ('label a\ncontains(n, "x")', 'column 10: .* add the line "given n: text"'),
        ('given n\ncontains(n, "x")', 'Declare it as "given n: text"'),
        ('given n: text\ncontains(n, " ")', "column 13: .* no word to look for"),
        ('given n: text\nmatches(n, "(x")', "column 12: .* pattern is malformed"),
        ('given n: text\nmatches(n, "(a)\\1")', "no back-reference"),
        ("given n: text\nn = 01067", "double quotes"),
        ("given n: text\nn < x", "texts have no order"),
        ("given n: text\nn", "is a text, so test it"),
        ('given d: date\nd < date("2023-13-01")', "column 10: .* not a day of the calendar"),
        ('given d: date\nd < date("1 May")', "column 10: .* is not a date"),
        ("given d: date\nd < 2023", "needs a date"),
        ("given d: date\nhour(d) < 6", 'Declare it as "given d: datetime"'),
        ("given d, e: date\nd + e > d", "no meaning for dates"),
        ('given d\nd < date("2023-01-01")', 'Declare it as "given d: date"'),
        ("given x\nmissing(x)", 'Write "given x\\?"'),
    ],
)
def test_a_faulty_rule_is_refused_with_its_place(text, message):
    with pytest.raises(ln.RuleError, match=f"^line 2, .*{message}"):
        ln.Rules(text)


def test_encoding_makes_tensors_of_plain_numbers_too():
    rules = ln.Rules("label a; given x, y; given size: S, M; x > y and size = M -> a")
    encoded = rules.givens.encode({"x": [1, 2], "y": pd.Series([0.5, 3]), "size": ["M", "M"]})
    losses = torch.vmap(rules.semantic_loss)(torch.zeros(2, 1), encoded)
    assert losses.exp().tolist() == pytest.approx([2, 1])


def test_a_text_of_the_wrong_shape_is_named_as_it_was_passed():
    rules = ln.Rules('label a; given note: text; contains(note, "late") -> a')
    with pytest.raises(ln.RuleError, match=r'"note" should have shape \(3,\)'):
        rules.predict(torch.zeros(3, 1), {"note": ["late", "early"]})


def test_an_amortised_teacher_reads_typed_and_missing_givens():
    rules = ln.Rules("""label a, b, c; given note: text; given tier?, unread: 1, 3; given income?
                        contains(note, "late") -> a; tier = 3 -> b; income < 5 -> c""")
    given = {"note": ["late", "fine"] * 6, "tier": [None, 1, 3] * 4, "income": [None, 2, 9, None] * 3}
    logits = -torch.linspace(4, 5, 36).view(12, 3)
    stand_in = ln.AmortisedTeacher(rules, hidden=4).fit(logits, given, steps=1)
    assert torch.equal(rules.predict(logits, given, amortised=stand_in), rules.predict(logits, given))


def test_a_fixed_time_keeps_its_time_of_day():
    times = ["2024-02-01 11:59:59", "2024-02-01 12:00", "2024-02-01 12:00:01"]
    assert holds("given t: datetime", 't >= date("2024-02-01 12:00")', t=times) == [False, True, True]
    for noon in pd.Timestamp("2024-02-01 13:00+01:00"), np.datetime64("2024-02-01T12:00"):
        rules = ln.Rules("given t: datetime; t = noon and hour(noon) = 12", let={"noon": noon})
        assert ln.Rules(str(rules)).check(None, {"t": times}).flatten().tolist() == [False, True, False]


@pytest.mark.parametrize("run", ["\u0301\u0316", "\U0001f1e9", "\uff9e\u0301"], ids=["marks", "flags", "half width"])
def test_a_long_run_of_odd_characters_is_searched(run):
    """Each of these takes minutes where the time is quadratic."""
    notes = [f"é{run * 150_000} late"]
    assert holds("given note: text", 'contains(note, "late") and matches(note, "late$")', note=notes) == [True]
