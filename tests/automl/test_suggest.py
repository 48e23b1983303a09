"""`suggest` on tables with planted rules. What it writes is judged by `Rules.check`, which shares no code with it."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

import logicnet as ln


@pytest.fixture
def suggest(run, tmp_path):
    """Gives the rules that were written, and their records."""

    def suggest(data, *arguments):
        if isinstance(data, pd.DataFrame):
            data.to_csv(tmp_path / "rows.csv", index=False)
            data = tmp_path / "rows.csv"
        status, out, err = run("suggest", data, "--out", tmp_path / "found.rules", "--json", *arguments)
        assert status == 0, err
        return ln.Rules.load(tmp_path / "found.rules"), json.loads(out)["rules"]

    return suggest


def formulas(records, hard=True):
    return {record["rule"] for record in records if record["hard"] == hard}


def loans(rows=1500, seed=0):
    random = np.random.default_rng(seed)
    words = np.array(["car", "house", "late", "please", "thanks", "refund", "Fraud", "my", "the", "urgent", "new", "a"])
    frame = pd.DataFrame(
        {
            "age": random.integers(10, 70, rows),
            "net income": np.where(random.random(rows) < 0.1, np.nan, random.normal(50, 15, rows).round(2)),
            "country": random.choice(["DE", "FR", "US", 'the "UK"', "IT"], rows),
            "signup": np.datetime64("2022-01-01") + random.integers(0, 900, rows),
            "note": [" ".join(random.choice(words, 3)) + f" {row}" for row in range(rows)],
        }
    )
    frame["approved"] = (random.random(rows) < 0.6) & (frame.age >= 18) & frame["net income"].notna()
    frame["review"] = (random.random(rows) < 0.3) | frame.note.str.contains("Fraud") | (frame.country == 'the "UK"')
    frame["legacy"] = (random.random(rows) < 0.4) | (frame.signup < "2022-07-01")
    return frame


def test_planted_conditions_are_found_as_they_were_stated(suggest):
    _, records = suggest(loans(), "--target", "approved", "review", "legacy")
    assert formulas(records) == {
        "age < 18 -> not approved",
        'missing("net income") -> not approved',
        'contains(note, "fraud") -> review',
        'country = "the \\"UK\\"" -> review',
        'signup < date("2022-07-01") -> legacy',
    }
    assert formulas(records, hard=False) == set()


def test_the_counts_are_those_that_check_finds(suggest, run, tmp_path):
    frame = loans(seed=1)
    flipped = np.random.default_rng(0).random(len(frame)) < 0.02
    frame[["approved", "review"]] ^= flipped[:, None]
    rules, records = suggest(frame, "--target", "approved,review,legacy")
    assert len(formulas(records, hard=False)) >= 3
    assert formulas(records) == {'signup < date("2022-07-01") -> legacy'}  # one that ever failed is soft
    answers = torch.tensor(frame[["approved", "review", "legacy"]].to_numpy(int))
    given = {name: frame[name] for name in frame if name in rules.layout.declared and name not in rules.columns}
    assert (~rules.check(answers, given)).sum(0).tolist() == [record["failures"] for record in records]
    # With every conclusion wrong, a rule breaks on just the rows that it applies to.
    wrong = torch.tensor([1, 0, 0]).expand_as(answers)
    assert (~rules.check(wrong, given)).sum(0).tolist() == [record["support"] for record in records]
    options = "--rules", tmp_path / "found.rules", "--out", tmp_path / "model", "--effort", 0.1
    assert run("fit", tmp_path / "rows.csv", *options)[0] == 0


def test_a_trend_with_no_edge_gives_no_hard_rule(suggest):
    random = np.random.default_rng(0)
    score = random.normal(size=4000)
    _, records = suggest(
        pd.DataFrame({"score": score, "sold": score * 4 > random.logistic(size=4000)}), "--target", "sold"
    )
    assert formulas(records) == set()
    assert len(formulas(records, hard=False)) == 2


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_labels_give_no_rule_between_columns(suggest, seed):
    frame = loans(600, seed)
    frame["tier"] = np.digitize(frame.age, [20, 30, 40, 50, 65])
    frame["band"] = frame.tier // 2
    frame["limit"] = frame["net income"] + 5
    targets = ["approved", "review", "legacy", "tier", "band", "limit"]
    random = np.random.default_rng(seed)
    for name in targets:
        frame[name] = random.permutation(frame[name])
    _, records = suggest(pd.concat([frame] * 3), "--target", *targets)  # copies are no evidence
    assert {record["rule"].split()[0] for record in records} <= {"limit"}
    assert all(len(record["rule"].split()) == 3 and "income" not in record["rule"] for record in records)


def test_a_single_path_taxonomy_allows_just_its_paths(suggest):
    paths = [
        ("animal", "bird", "owl"),
        ("animal", "bird", "jay"),
        ("animal", "fish"),
        ("plant", "tree"),
        ("plant", "moss"),
    ]
    paths += [("rock", "stone")]
    labels = list(dict.fromkeys(label for path in paths for label in path))
    rows = [[int(label in path) for label in labels] for path in paths]
    rules, records = suggest(pd.DataFrame(rows * 100, columns=[f"is_{label}" for label in labels]), "--target", "is_*")
    every = torch.tensor(list(product([0, 1], repeat=len(labels))))
    assert sorted(every[rules.check(every).all(-1)].tolist()) == sorted(rows)
    # No rule follows from the others: without any one, more is allowed.
    holds = rules.check(every)
    assert all(record["hard"] for record in records)
    assert (holds.sum(1) == len(records) - 1)[:, None].logical_and(~holds).any(0).all()


def test_unknown_labels_neither_support_nor_break_a_rule(suggest):
    random = np.random.default_rng(0)
    cat = random.random(600) < 0.3
    pet = pd.Series(cat | (random.random(600) < 0.2), dtype="Int64").mask(np.arange(600) % 3 == 0)
    _, records = suggest(pd.DataFrame({"cat": cat, "pet": pet}), "--target", "cat", "pet")
    assert [(record["rule"], record["support"]) for record in records] == [("cat -> pet", (cat & pet.notna()).sum())]


def test_tables_of_classes_leave_out_what_follows(suggest):
    city = np.random.default_rng(0).integers(0, 24, 900)
    frame = pd.DataFrame({"city": city, "region": city // 2, "country": city // 6}).map("n{}".format)
    rules, records = suggest(frame, "--target", "city", "region", "country")
    assert rules.names == ["city and region", "region and country"]
    every = torch.cartesian_prod(torch.arange(24), torch.arange(12), torch.arange(4))
    assert rules.check(every).all(-1).sum() == 24


def test_bounds_sums_and_piles(suggest):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"cash": random.choice(["yes, cash", "card"], 800), "fare": random.gamma(3, 4, 800).round(2)})
    frame["tip"] = np.where(frame.cash == "card", random.gamma(2, 2, 800), 0).round(2)
    frame["total"] = (frame.fare + frame.tip).round(2)
    _, records = suggest(frame, "--target", "tip", "total")
    assert {"tip >= 0", "total = fare + tip", 'cash = "yes, cash" -> tip = 0'} <= formulas(records)
    assert not any("<=" in rule for rule in formulas(records))  # the largest of a sample is no law


def test_intents_and_their_slots(suggest, tmp_path):
    slots = {"play": ["song", "artist"], "book": ["city", "time"], "weather": ["city"], "rate": ["song", "stars"]}
    random = np.random.default_rng(0)
    lines = []
    for number in range(400):
        intent = random.choice(list(slots))
        slot = random.choice(slots[intent])
        record = {"tokens": ["go", str(number), "x"], "slots": ["O", f"B-{slot}", f"I-{slot}"], "intent": intent}
        lines.append(json.dumps(record))
    (tmp_path / "said.jsonl").write_text("\n".join(lines))
    rules, _ = suggest(tmp_path / "said.jsonl", "--target", "intent", "--target", "slots")
    intents = rules.layout.declared["intent"].values
    tags = rules.layout.declared["slots"].values
    for intent, tag in product(intents, tags):
        answer = {"intent": torch.tensor([intents.index(intent)]), "slots": torch.tensor([[0, tags.index(tag)]])}
        assert rules.check(answer).all().item() == (tag == "O" or (tag[0] == "B" and tag[2:] in slots[intent]))


def test_tags_of_no_scheme_get_a_table_of_neighbours(suggest, tmp_path):
    orders = ["DET NOUN VERB", "DET ADJ NOUN", "NOUN VERB DET NOUN"]
    sentences = ["".join(f"w{number} {tag}\n" for tag in orders[number % 3].split()) for number in range(150)]
    (tmp_path / "tagged.conll").write_text("\n".join(sentences))
    rules, _ = suggest(tmp_path / "tagged.conll")
    tags = rules.layout.declared["tag"].values
    pairs = torch.cartesian_prod(torch.arange(4), torch.arange(4))
    allowed = {f"{tags[first]} {tags[second]}" for first, second in pairs[rules.check(pairs).all(-1)].tolist()}
    assert allowed == {"DET NOUN", "NOUN VERB", "DET ADJ", "ADJ NOUN", "VERB DET"}


def test_an_edited_file_is_not_replaced(suggest, run, tmp_path):
    suggest(loans(200), "--target", "approved")
    suggest(loans(200), "--target", "review")
    out = tmp_path / "found.rules"
    edited = out.read_text().replace("label review", "label review  # ours")
    out.write_text(edited)
    status, _, err = run("suggest", tmp_path / "rows.csv", "--target", "review", "--out", out)
    assert (status, out.read_text()) == (2, edited)
    assert "--force" in err


@pytest.mark.parametrize(
    "rows, arguments, message",
    [
        (200, [], "--target COLUMN"),
        (200, ["--target", "aproved"], '"approved"'),
        (9, ["--target", "review"], "at least 20"),
    ],
)
def test_bad_input(run, tmp_path, rows, arguments, message):
    loans(rows).to_csv(tmp_path / "rows.csv", index=False)
    status, _, err = run("suggest", tmp_path / "rows.csv", "--out", tmp_path / "found.rules", *arguments)
    assert status == 2 and message in err
    assert not (tmp_path / "found.rules").exists()
