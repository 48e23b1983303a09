"""Targets, givens and taxonomies as they stand in a user's table."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from logicnet.automl.drafts.respelling import respelled
from logicnet.automl.loading import read_sources
from logicnet.io import chunks
from logicnet.models.tabular import table_examples

QUICK = ("--model", "network", "--method", "conditional", "--epochs", 2, "--no-refit", "--out", "model")
DESK = """label approved, review
given income?
given country: DE, FR, US
given note: text
given signup: date
floor: income < 15000 -> not approved
abroad: country != US and signup < date("2023-06-01") -> review
flagged: contains(note, "fraud") -> review
"""


def loans(rows=90):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"country": random.choice(["DE", "FR", "US"], rows), "age": random.integers(18, 80, rows)})
    frame["income"] = np.where(random.random(rows) < 0.2, np.nan, random.integers(5, 40, rows) * 1000)
    frame["signup"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(300, size=rows), "D")
    frame["note"] = random.choice(["Fraud, they say", "defrauded once", ""], rows)
    return frame.assign(approved=random.integers(2, size=rows), review=random.integers(2, size=rows))


def broken(frame):
    return {
        "floor": (frame.income < 15000) & (frame.approved == 1),
        "abroad": (frame.country != "US") & (pd.to_datetime(frame.signup) < "2023-06-01") & (frame.review == 0),
        "flagged": (frame.note == "Fraud, they say") & (frame.review == 0),
    }


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("desk.rules").write_text(DESK)
    loans().to_csv("loans.csv", index=False)


def targets_of(cells, target="y", rules=None, **options):
    pd.DataFrame({"x": range(len(cells)), "y": cells}).to_json("t.jsonl", orient="records", lines=True)
    targets = [target] if target else []
    sources = read_sources(["t.jsonl"], rules, None, None, print, targets=targets, **options)
    return sources.rules, table_examples(sources.data[0], sources.rules.layout, "required").targets.codes.tolist()


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y 23:30 -0500"])
def test_check_totals_each_rule_in_any_chunks(run, monkeypatch, date_format):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1000)
    frame = loans()
    frame.to_csv("loans.csv", index=False, date_format=date_format)
    status, out, _ = run("check", "loans.csv", "--rules", "desk.rules", "--json")
    found = json.loads(out)
    assert status == 1
    assert {rule["rule"]: rule["broken"] for rule in found["rules"]} == {k: v.sum() for k, v in broken(frame).items()}
    assert found["undecided_rows"] == (frame.income.isna() & (frame.approved == 1)).sum() > 0


def test_check_takes_rules_about_inputs_alone(run):
    Path("r.rules").write_text("given age\nadult: age >= 30")
    status, out, _ = run("check", "loans.csv", "--rules", "r.rules")
    assert status == 1 and f"{(loans().age < 30).sum()}  adult" in out
    assert "nothing to predict" in run("fit", "loans.csv", "--rules", "r.rules", *QUICK)[2]


def test_fit_predict_and_repair_obey_rules_about_typed_columns(run):
    status, _, err = run("fit", "loans.csv", "--rules", "desk.rules", *QUICK)
    assert status == 0 and "undecided" in err and '"income"' in err
    assert run("predict", "model", "loans.csv", "--out", "answers.csv")[0] == 0
    loans().assign(p_approved=0.9, p_review=0.1).to_csv("scores.csv", index=False)
    status, out, _ = run("repair", "scores.csv", "--rules", "desk.rules", "--out", "repaired.csv", "--json")
    assert json.loads(out)["undecided_rows"] == loans().income.isna().sum()
    for answers in map(pd.read_csv, ("answers.csv", "repaired.csv")):
        assert not any(rows.any() for rows in broken(answers).values())
        assert answers.true_approved.tolist() == loans().approved.tolist()


def test_undeclared_columns_get_the_lines_that_work(run):
    rules = [line for line in DESK.splitlines() if "->" in line]
    Path("r.rules").write_text("\n".join(rules))
    status, _, err = run("check", "loans.csv", "--rules", "r.rules")
    lines = re.findall(r"^  (.*)", err, re.MULTILINE)
    assert status == 2 and "r.rules, line 1" in err
    assert {"given income?", "given country: DE, FR, US", "given signup: date", "label review"} < set(lines)
    Path("r.rules").write_text("\n".join(lines + rules))
    totals = json.loads(run("check", "loans.csv", "--rules", "r.rules", "--json")[1])["rules"]
    assert [total["broken"] for total in totals] == [rows.sum() for rows in broken(loans()).values()]


@pytest.mark.parametrize(
    ("rules", "place", "line"),
    [
        ("given income\nincome > 0 -> review", "loans.csv, line", "given income?"),
        ("given country: DE, US\ncountry = DE -> review", "loans.csv, line", "given country: DE, US, FR"),
        ("given country\ncountry = DE -> review", "r.rules, line 2", "given country: DE, FR, US"),
        ("given signup\nsignup > 0 -> review", "loans.csv, line 2", "given signup: date"),
        ("missing(age) -> review", "r.rules, line 2", "given age?"),
        ("review -> approved", "r.rules, line 2", "given approved"),
        ("if age is null then review", "r.rules, line 2", "missing(age) -> review"),
    ],
)
def test_a_first_attempt_gets_its_place_and_a_line(run, rules, place, line):
    Path("r.rules").write_text(f"label review\n{rules}")
    status, _, err = run("check", "loans.csv", "--rules", "r.rules")
    assert status == 2 and place in err and err.endswith(f"\n  {line}\n")


@pytest.mark.parametrize(
    ("written", "offered"),
    [
        ("if cut is Very Good then net price > 5", 'cut = "Very Good" -> "Net Price" > 5'),
        ("cut = Never-cut -> capital-gain > 5", 'cut = "Never-cut" -> "capital-gain" > 5'),
    ],
)
def test_names_with_spaces_and_hyphens_are_offered_in_quotes(run, written, offered):
    Path("t.csv").write_text("cut,Net Price,capital-gain,gain\nVery Good,1,2,3\nNever-cut,4,5,6\n")
    Path("r.rules").write_text(written)
    assert run("check", "t.csv", "--rules", "r.rules")[2].endswith(f"\n  {offered}\n")


def test_times_of_day_are_offered_kept_or_remarked_on(run):
    Path("t.csv").write_text("start,end\n13/01/2024 09:00:01,13/01/2024 09:00:02\n13/01/2024 10:00,13/01/2024 09:00\n")
    Path("r.rules").write_text("start < end")
    assert run("check", "t.csv", "--rules", "r.rules")[2].endswith("given start: datetime\n  given end: datetime\n")
    Path("r.rules").write_text("given start, end: datetime\nstart < end")
    _, out, err = run("check", "t.csv", "--rules", "r.rules")
    assert "line 3: breaks" in out and "1 of 2 rows" in out and not err
    Path("r.rules").write_text("given start, end: date\nstart < end")
    assert 'declare "given end: datetime"' in run("check", "t.csv", "--rules", "r.rules")[2]


@pytest.mark.parametrize(("declared", "options"), [("given country: category", []), ("", ["--target", "country"])])
def test_values_from_a_column_are_not_ranked_by_the_alphabet(run, declared, options):
    Path("r.rules").write_text(f"label review\n{declared}\ncountry >= FR -> review")
    status, _, err = run("check", "loans.csv", "--rules", "r.rules", *options)
    assert status == 2 and "r.rules, line 3" in err and "from the least to the most" in err


def test_a_text_that_no_row_has_is_remarked_on_if_one_is_near(run):
    Path("r.rules").write_text('given note: text\nnote not in {"Defrauded once", "Fraud, they say", "void"}')
    err = run("check", "loans.csv", "--rules", "r.rules")[2]
    assert err == 'No row has exactly "Defrauded once" as its "note". Did you mean "defrauded once"?\n'


def test_an_arff_hierarchy_may_be_named_as_the_target(run):
    Path("t.arff").write_text("@attribute x real\n@attribute class hierarchical 1,1/1,2\n@data\n1,1/1\n2,2\n")
    named, unnamed = (read_sources(["t.arff"], None, None, None, print, targets=each) for each in (["class"], []))
    assert named.rules == unnamed.rules and named.rules.columns == ["1", "1/1", "2"]


@pytest.mark.parametrize(
    ("written", "offered"),
    [
        ("review if note LIKE '%fraud%'", 'contains(note, "fraud") -> review'),
        (
            "low: IF pay < 15k AND land IN ('DE', 'FR') THEN NOT ok",
            'low: pay < 15000 AND land in {"DE", "FR"} -> NOT ok',
        ),
        ("day before 2023-06-01 -> ok", 'day < date("2023-06-01") -> ok'),
        ("age between 18 and 25 -> ok", "18 <= age <= 25 -> ok"),
        ("land = DE or FR -> ok", "land in {DE, FR} -> ok"),
        ('note contains "it is over" -> ok', 'contains(note, "it is over") -> ok'),
        ("code like 'A%' -> ok", 'matches(code, "^A") -> ok'),
        ("b - a > 2 hours -> late unless pay > 5_000", "b - a > 2 / 24 -> late or pay > 5000"),
        ('"fraud" in note.lower() -> not ok', 'contains(note, "fraud") -> not ok'),
        ("count(a, b) <= 1", None),
        ("what is this then ???", None),
    ],
)
def test_other_styles_are_written_again(written, offered):
    assert respelled(written) == offered


@pytest.mark.parametrize(
    ("cells", "target", "declared"),
    [
        (["Yes", "no", None], "y", "label y"),
        (["gold", "base", "Gold.", "gold"], "y", "class y: base, gold"),
        (["EU", "NA", "APAC"], "y", "class y: APAC, EU, NA"),
        ([">50K", "<=50K"], "y", 'class y: "<=50K", ">50K"'),
        (["Pots, Pans", "Kites"], "y", 'class y: Kites, "Pots, Pans"'),
        ([3, 4, 5] * 3, "y", "class y: 3..5"),
        ([3, 4, 5] * 3, "y:number", "number y"),
        (list(range(40)) * 6, "y", "class y: 0..39"),
        ([n * n for n in range(40)] * 6, "y", "number y"),
        (["$1.50", "$20"], "y", "number y"),
    ],
)
def test_the_kind_of_a_target(cells, target, declared):
    assert str(targets_of(cells, target)[0]) == declared + "\n"


@pytest.mark.parametrize(
    "cells",
    [
        ["a; b", "b", "[]", None],
        ["a,b", "b", "[]", ""],
        ["['a', 'b']", '["b"]', "[]", "n/a"],
        [["a", "b"], ["b"], [], None],
    ],
)
def test_lists_in_any_spelling(cells):
    rules, codes = targets_of([*cells, cells[0], "a" if isinstance(cells[0], str) and cells[0][0] == "a" else cells[0]])
    assert rules.columns == ["a", "b"] and codes[:4] == [[1, 1], [0, 1], [0, 0], [-100, -100]]


def test_a_cell_implies_its_ancestors_and_a_short_path_leaves_the_rest_open():
    Path("t.csv").write_text("id,name,parent_id\n1,pet,\n2,cat,1\n3,dog,1\n4,fern,\n")
    assert targets_of(["cat", "pet > dog", "pet", "4; Cat"], None, "t.csv")[1] == [
        [1, 1, 0, 0],
        [1, 0, 1, 0],
        [1, 0, 0, 0],
        [1, 1, 0, 1],
    ]
    assert targets_of([2, 1], "y", "t.csv", single_path=True)[1] == [[1, 1, 0, 0], [1, -100, -100, 0]]
    with pytest.raises(ValueError, match='line 3: column "y" names "caat", .* Did you mean "cat"'):
        targets_of(["cat", "dog", "caat"], None, "t.csv")


def test_answers_are_spelled_as_the_targets_were(run):
    frame = loans()[["age"]].assign(kind=lambda f: np.where(f.age > 40, "Toys > Kites", "Home > Pots, Pans"))
    frame = frame.assign(sold=np.where(frame.age % 2, "Yes", "No"), tier=loans().country)
    frame.to_csv("t.csv", index=False)
    Path("r.rules").write_text('class tier\n"Toys > Kites" -> sold')
    assert run("fit", "t.csv", "--target", "kind", "--target", "sold", "--rules", "r.rules", *QUICK)[0] == 0
    assert run("predict", "model", "t.csv", "--out", "answers.csv")[0] == 0
    answers = pd.read_csv("answers.csv")
    assert set(answers.kind) <= set(frame.kind) and set(answers.sold) <= {"Yes", "No"}
    assert answers.true_kind.tolist() == frame.kind.tolist()
    assert answers.filter(like="p_tier=").sum(axis=1).tolist() == pytest.approx([1] * len(frame), abs=1e-5)
    assert run("report", "model", "--data", "t.csv")[0] == 0
    frame.assign(age=frame.age * 365).to_csv("t.csv", index=False)
    _, out, err = run("predict", "model", "t.csv", "--out", "answers.csv", "--json")
    assert json.loads(out)["changed_columns"] == {"age": "scale"} and "another scale" in err
