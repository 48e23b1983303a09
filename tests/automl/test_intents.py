"""`fit`, `predict` and `check` on sentences with an intent, and on a table whose rules have a hidden output."""

import json
import random
from pathlib import Path

import pandas as pd
import pytest

SENTENCES = {
    "play": ("play {} now", "song", ["jump", "yellow sky", "paris"]),
    "book": ("book a table in {}", "city", ["rome", "new york", "paris"]),
}
FIT = ["fit", "train.jsonl", "--scheme", "bio", "--out", "m", "--rules"]
PAIRS = """
    class intent
    songs: forall t: tag[t] = "B-song" -> intent = play
    cities: forall t: tag[t] = "B-city" -> intent = book
    @ 1: intent = book -> tag[0] = O
"""


def records(count):
    rng = random.Random(0)
    for _ in range(count):
        intent = rng.choice(sorted(SENTENCES))
        template, kind, names = SENTENCES[intent]
        before, after = (part.split() for part in template.split("{}"))
        name = rng.choice(names).split()
        slots = ["O"] * len(before) + [f"B-{kind}"] + [f"I-{kind}"] * (len(name) - 1) + ["O"] * len(after)
        yield {"tokens": before + name + after, "slots": slots, "intent": intent}


def write(path, some):
    if path.endswith(".jsonl"):
        lines = map(json.dumps, some)
    else:
        rows = ["\n".join(map("\t".join, zip(one["tokens"], one["slots"], strict=True))) for one in some]
        lines = (f"# intent = {one['intent']}\n{row}\n" for one, row in zip(some, rows, strict=True))
    Path(path).write_text("\n".join(lines) + "\n")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pairs.rules").write_text(PAIRS)


def test_fit_predict_and_check(run):
    some = list(records(60))
    some[0]["intent"] = None  # its slots still teach
    some[1]["slots"] = None
    write("train.jsonl", some)
    status, out, _ = run(*FIT, "pairs.rules", "--epochs", 15, "--json")
    scores = json.loads(out)["saved"]["valid"]
    assert status == 0 and scores["exact"] == scores["accuracy"] == scores["strict_f1"] == 1 and scores["broken"] == 0

    new = list(records(8))
    write("new.conll", new)
    assert run("predict", "m", "new.conll", "--out", "answers.jsonl")[0] == 0
    answers = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
    assert [(one["predicted_intent"], one["predicted_tags"]) for one in answers] == [
        (one["intent"], one["slots"]) for one in new
    ]
    assert run("predict", "m", "new.conll", "--out", "answers.conll")[0] == 0
    assert Path("answers.conll").read_text().splitlines()[1] == f"# predicted_intent = {new[0]['intent']}"
    assert run("report", "m", "--data", "new.conll", "--out", "page.html")[0] == 0


@pytest.mark.parametrize(("path", "line"), [("data.jsonl", 2), ("data.conll", 8)])
def test_check_reads_the_intent(run, path, line):
    some = [next(one for one in records(9) if one["intent"] == intent) for intent in ("book", "book", "play")]
    some[0] = {"tokens": list("abcd"), "slots": ["O", "O", "O", "B-city"], "intent": "book"}
    some[1] = {**some[1], "intent": "play"}
    write(path, some)
    status, out, _ = run("check", path, "--scheme", "bio", "--rules", "pairs.rules")
    assert status == 1 and f"line {line}" in out and "cities" in out


def test_the_rules_may_name_the_sequence_and_a_target_needs_no_rule(run):
    write("train.jsonl", list(records(20)))
    Path("own.rules").write_text("class slot[*]; slot[0] = O")
    assert run(*FIT, "own.rules", "--target", "intent", "--epochs", 1, "--method", "plain")[0] == 0
    text = next(Path("m").glob("*rules*")).read_text()
    assert "class intent: book, play" in text and 'slot[t] = "I-city" ->' in text


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("class intend", 'no sentence has a value for "intend". Did you mean "intent"?'),
        ("label urgent", 'no sentence has a value for "urgent"'),
        ("class intent: play, ask", 'is not a value of "intent"'),
        ("label stressed[*]", "declare one sequence"),
    ],
)
def test_mistakes(run, rules, message):
    write("train.jsonl", list(records(20)))
    Path("wrong.rules").write_text(rules)
    status, _, error = run(*FIT, "wrong.rules")
    assert status == 2 and message in error and not Path("m").exists()


def test_a_table_with_a_hidden_output(run):
    rng = random.Random(0)
    x = [rng.gauss(0, 1) for _ in range(80)]
    frame = pd.DataFrame({"x": x, "fever": [int(v > 0) for v in x], "cough": [int(v > 0) for v in x]})
    frame.loc[3, "cough"] = 1 - frame.loc[3, "cough"]
    frame.to_csv("train.csv", index=False)
    Path("flu.rules").write_text("label fever, cough; hidden label flu; flu <-> fever; flu -> cough; @ 1: cough -> flu")
    assert run("fit", "train.csv", "--rules", "flu.rules", "--out", "m", "--epochs", 3)[0] == 0
    assert run("predict", "m", "train.csv", "--out", "answers.csv")[0] == 0
    answers = pd.read_csv("answers.csv")
    assert "flu" not in answers and (answers.fever <= answers.cough).all()
    _, out, _ = run("check", "train.csv", "--rules", "flu.rules")
    assert "line 5" in out
