"""Questions as people put them: with a word to spare, in any script, and about things named like missing values."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from logicnet._words import split_at_marks
from logicnet.io.table_files import write_table
from logicnet.kbqa import KnowledgeGraph, Question, QuestionAnswerer, read_questions
from logicnet.kbqa.linking import TOPIC, link
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.wording import learn_wording

SERVICES = ["tax-api", "user_store", "ledger", "mail-relay"]


def linker(facts, texts):
    names = EntityIndex(KnowledgeGraph.of(facts))
    return names, learn_wording(names, read_questions(texts), near=lambda *_: True)


def topics(names, wording, text):
    return [names.graph.entities[topic] for topic in link(names, Question(text), wording).topics]


@pytest.fixture(scope="module")
def company():
    facts = [(service, "owned_by", "Core Payments Team") for service in SERVICES]
    facts += [("Ada Quill", "member_of", "Core Payments Team"), ("Bo Marsh", "member_of", "Core Payments Team")]
    return linker(facts, ["who owns [ledger]?", "which team is [Ada Quill] in?"])


@pytest.mark.parametrize(
    ("text", "topic"),
    [
        ("who owns tax-api now?", "tax-api"),
        ("who owns tax-api these days?", "tax-api"),
        ("who maintains mail-relay?", "mail-relay"),
        ("who owns user_store overall?", "user_store"),
        ("who currently owns ledger, please?", "ledger"),
        ("who hired ada quill?", "Ada Quill"),
        ("what does ada quill maintain?", "Ada Quill"),
        ("when was core payments team formed", "Core Payments Team"),
        ("which team is ada quill working in?", "Ada Quill"),
    ],
)
def test_a_spare_word_is_not_part_of_the_name(company, text, topic):
    assert topics(*company, text) == [topic]


@pytest.mark.parametrize(
    "text",
    [
        "who leads Ada Quill of the Core Payments Team?",
        "who owns tax-api 2?",
        "who owns tax-api-next?",
        "who owns tax-api Gateway?",
        "who owns ledger payments?",
    ],
)
def test_a_longer_name_is_still_refused(company, text):
    with pytest.raises(LinkFailure):
        topics(*company, text)


@pytest.fixture(scope="module")
def hindi():
    return linker([("राम", "घर", "दिल्ली"), ("पर", "घर", "पटना"), ("रामू", "घर", "पटना")], ["[राम] का परिवार कहाँ है"])


def test_vowel_signs_stay_in_their_words(hindi):
    names, wording = hindi
    assert link(names, Question("रामू का परिवार कहाँ है"), wording).words == [TOPIC, "का", "परिवार", "कहाँ", "है"]
    assert topics(names, wording, "रामू का परिवार कहाँ है") == ["रामू"]
    for text in "रामी का परिवार कहाँ है", "परी का परिवार कहाँ है":
        with pytest.raises(LinkFailure):
            topics(names, wording, text)


def test_a_wording_that_was_cut_at_vowel_signs_still_knows_its_words(hindi):
    names, wording = hindi
    old = replace(wording, words=frozenset(split_at_marks(" ".join(wording.words))), cut_at_marks=True)
    assert topics(names, old, "राम का परिवार कहाँ है") == ["राम"]


@pytest.mark.parametrize("extension", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_an_entity_may_be_named_like_a_gap(tmp_path, extension):
    names = ["NA", "null", "nan", "None", "N/A", "?"]
    facts = pd.DataFrame({"subject": names, "relation": "next", "object": names[1:] + names[:1]})
    write_table(facts, tmp_path / f"graph.{extension}")
    write_table(pd.DataFrame({"question": "what?", "answers": names, "topics": names}), tmp_path / f"q.{extension}")
    assert KnowledgeGraph.of(tmp_path / f"graph.{extension}").entities == names
    assert [(q.answers, q.topics) for q in read_questions(tmp_path / f"q.{extension}")] == [((n,), (n,)) for n in names]


def test_a_frames_columns_go_by_their_headings():
    frame = pd.DataFrame({"head": ["Vell"], "tail": ["Norland"], "relation": ["part_of"]})
    for table in frame, frame.assign(year=1999):
        graph = KnowledgeGraph.of(table)
        assert (graph.entities, graph.relations) == (["Vell", "Norland"], ["part_of"])


def test_the_commands_take_an_encoding(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "g.tsv").write_text("Тверь\tв\tРоссия\nРига\tв\tЛатвия\n", "cp1251")
    (tmp_path / "q.txt").write_text("где [Тверь]?\tРоссия\nгде [Рига]?\tЛатвия\n", "cp1251")
    assert (
        run(
            *[
                "kbqa",
                "fit",
                "--graph",
                "g.tsv",
                "--train",
                "q.txt",
                "--out",
                "m",
                "--steps",
                "2",
                "--encoding",
                "cp1251",
            ]
        )[0]
        == 0
    )
    assert json.loads(run("kbqa", "ask", "m", "где Рига?")[1])["answers"] == ["Латвия"]
    assert (
        json.loads(run(*["kbqa", "eval", "m", "q.txt", "--graph", "g.tsv", "--encoding", "cp1251", "--json"])[1])[
            "hits_at_1"
        ]
        == 1
    )
    assert "Россия" in run(*["kbqa", "ask", "m", "--questions", "q.txt", "--facts", "g.tsv", "--encoding", "cp1251"])[1]


def teams(size):
    """Teams with `size` members and as many services, and questions of one to three hops about each."""
    facts, questions = [], []
    for number in range(10):
        team, office, city = f"Team {number}", f"Office {number}", f"City {number % 5}"
        members, services = ([f"{kind} {number} {other}" for other in range(size)] for kind in ("Person", "Service"))
        facts += [(member, "member_of", team) for member in members] + [(team, "owns", name) for name in services]
        facts += [(team, "office", office), (office, "in_city", city), (city, "in_country", f"Land {number % 5}")]
        questions += [
            (f"who is in [{team}]?", members),
            (f"what does [{team}] own?", services),
            (f"where is the office of [{team}]?", office),
            (f"which city is [{team}] in?", city),
            (f"what country is [{team}] in?", f"Land {number % 5}"),
        ]
    return facts, questions


def test_without_a_teacher_a_topic_may_have_many_neighbours():
    model = QuestionAnswerer(teacher="none", steps=200, batch_size=16).fit(*teams(70))
    for size in 3, 70, 200:
        facts, questions = teams(size)
        assert model.add_facts(facts, replace=True).evaluate(questions)["f1"] == 1
        model._interpreter = None  # the network's own answers, which exact routes would otherwise put right
        assert model.evaluate(questions)["f1"] > 0.95
