"""Training with no questions: templates, the names of relations, and RDF."""

import gzip
import json

import pandas as pd
import pytest

from logicnet.errors import InputError
from logicnet.kbqa import KnowledgeGraph, QuestionAnswerer
from logicnet.kbqa.readers.templates import read_templates

FACTS = [(f"svc-{n}", "owned_by", f"Team {n % 4}") for n in range(12)]
FACTS += [(f"svc-{n}", "language", ["Rust", "Java", "Ada"][n % 3]) for n in range(12)]
FACTS += [(f"Team {n}", "manager", f"Person {n}") for n in range(4)]
TEMPLATES = {
    "owned_by": ["who owns {}?", "which team maintains {}?"],
    "manager": "who leads {}?",
    "owned_by^-1 & language^-1": "which services of {} are written in {}?",
}
QUICK = {"steps": 5, "width": 8, "teacher": "none"}


@pytest.fixture(scope="module")
def model():
    return QuestionAnswerer(**QUICK).fit(FACTS, templates=TEMPLATES)


@pytest.mark.parametrize(
    ("question", "answers"),
    [
        ("who owns svc-5?", {"Team 1"}),
        ("Which team owns svc-5?", {"Team 1"}),
        ("what is the language of svc-5?", {"Ada"}),
        ("what is owned by Team 1?", {"svc-1", "svc-5", "svc-9"}),
        ("who leads the team that maintains svc-5?", {"Person 1"}),
        ("who is the manager of the owner of svc-6?", {"Person 2"}),
        ("which services of Team 1 are written in Java?", {"svc-1"}),
        ("which Java services does Team 1 own?", {"svc-1"}),
        ("who deployed svc-5?", set()),
        ("who leads svc-5?", set()),
        ("who owns and leads svc-5?", set()),
    ],
)
def test_templates_names_and_their_chains_are_answered(model, question, answers):
    assert set(model.ask(question).answers) == answers


def test_one_wording_may_have_a_route_for_each_kind_of_entity():
    model = QuestionAnswerer(**QUICK).fit(FACTS, templates={"owned_by": "who runs {}?", "manager": "who runs {}?"})
    assert [answer.answers for answer in model.ask_many(["who runs svc-5?", "who runs Team 2?"])] == [
        ["Team 1"],
        ["Person 2"],
    ]
    model.remove_facts([("Team 2", "manager", "Person 2")])
    assert "manager leads nowhere" in model.ask("who runs Team 2?").reason


@pytest.fixture(scope="module")
def gallery():
    kind = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
    facts = [(f"Old Work {n}", "P1", f"Artist {n % 6}") for n in range(12)]
    facts += [(f"Old Work {n}", "P2", str(1900 + n)) for n in range(12)] + [("Old Work 0", kind, "Artwork")]
    facts += [(f"Artist {n}", "P3", f"Town {n % 2}") for n in range(6)] + [("Old Work 1", kind, "Artwork")]
    facts += [(f"Artist {n}", "P4", str(1850 + n)) for n in range(6)] + [("Hall", "P5", "Town 0")]
    facts += [(f"Town {n}", kind, "Settlement") for n in range(2)]
    templates = {
        "P1": "who painted {}?",
        "P2": "when was {} painted?",
        "P3": "where was {} born?",
        "P4": "when was {} born?",
        "P5": "where is {} located?",
        "P1^-1 & P2^-1": "what did {} paint in {}?",
    }
    return QuestionAnswerer(**QUICK).fit(facts, templates=templates)


@pytest.mark.parametrize(
    ("question", "answers"),
    [
        ("who was born in Town 0?", {"Artist 0", "Artist 2", "Artist 4"}),  # a template, turned round
        ("who was born in 1851?", {"Artist 1"}),
        ("tell me who is born in Town 0", {"Artist 0", "Artist 2", "Artist 4"}),  # "born" has two meanings
        ("who painted the artwork Old Work 1?", {"Artist 1"}),  # a class is no topic
        ("who painted Old Work 0 and Old Work 1?", set()),
        ("in which settlement was Artist 1 born?", {"Town 1"}),
        ("Old Work 1", set()),
    ],
)
def test_relations_with_no_names_are_known_by_their_templates(gallery, question, answers):
    assert set(gallery.ask(question).answers) == answers


def test_templates_add_to_training_questions():
    questions = [(f"who owns [svc-{n}]?", f"Team {n % 4}") for n in range(12)]
    model = QuestionAnswerer(**QUICK).fit(FACTS, questions, templates={"owned_by|manager": "whom do I page for {}?"})
    assert (model.summary_["hops"], model.summary_["routes"]) == (2, 2)
    assert [a.answers for a in model.ask_many(["who owns svc-2?", "whom do I page for svc-2?"])] == [
        ["Team 2"],
        ["Person 2"],
    ]


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        ({"ownedby": "who owns {}?"}, 'Template 1: .* "ownedby", .* Did you mean "owned_by"'),
        ({"owned_by": "who owns it?"}, "has no {}"),
        ({"owned_by": "does {} own {}?"}, "has 2 {}, and the route starts from 1"),
        ({"manager|owned_by": "what of {}?"}, r"manager\|owned_by leads nowhere"),
        ({"owned_by": "who has {}?", "language": "Who has {}"}, "Template 2: an earlier template"),
        ({"|".join(5 * ["owned_by|owned_by^-1"]): "what of {}?"}, "10 hops, and the limit is 8"),
        ({}, "holds no templates"),
    ],
)
def test_a_bad_template_is_named(templates, message):
    with pytest.raises(InputError, match=message):
        QuestionAnswerer().fit(FACTS, templates=templates)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", "# mine\na|b^-1\twho, then, owns {}?\r\n\r\nc\twhere is {x}?\n"),
        ("t.tsv", "who, then, owns [X]?\ta|b^-1\nwhere is [X]?\tc\n"),
        ("t.csv", 'a|b^-1,"who, then, owns {}?"\nc,where is {}?\n'),
        ("t.csv", "Template;Note;Relation\nwho, then, owns {}?;x;a|b^-1\nwhere is {}?;;c\n"),
        ("t.jsonl", '{"path": "a|b^-1", "question": "who, then, owns {}?"}\n{"path": "c", "question": "where is {}?"}'),
    ],
)
def test_every_form_of_templates_reads_alike(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    pairs = [("who, then, owns {}?", "a|b^-1"), ("where is {}?", "c")]
    for source in tmp_path / name, pd.DataFrame(pairs, columns=["template", "relation"]):
        assert [template[:2] for template in read_templates(source)] == pairs


TURTLE = """
@prefix : <http://x.org/> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
:Q1 skos:altLabel "the Lakes" ; rdfs:label "Seenland"@de, "Lakeland"@en ; :P36 :Q2 ; :foundedIn 1851 .
:Q3 rdfs:label "Hillshire" ; :P36 :Q4 ; :foundedIn 1902 .
:Q2 rdfs:label "Mere" . :Q4 rdfs:label "Tor" .
:P36 rdfs:label "capital" .
"""


def test_a_turtle_file_alone_is_enough(run, tmp_path):
    (tmp_path / "kb.ttl").write_text(TURTLE)
    assert run("kbqa", "fit", "--graph", tmp_path / "kb.ttl", "--out", tmp_path / "m", "--steps", 2)[0] == 0
    for name in "Lakeland", "Seenland", "the Lakes":
        answer = json.loads(run("kbqa", "ask", tmp_path / "m", f"what is the capital of {name}?")[1])
        assert (answer["answers"], answer["labels"]["http://x.org/Q1"]) == (["http://x.org/Q2"], "Lakeland")
    assert "since  Hillshire | capital | Tor" in run("kbqa", "ask", tmp_path / "m", "Hillshire's capital?", "--text")[1]
    reason = json.loads(run("kbqa", "ask", tmp_path / "m", "what is the capital of Tor?")[1])["reason"]
    assert reason == 'missing fact: capital leads nowhere from "Tor".'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("kb.ttl", '@prefix : <http://x.org/> .\n:a :p :b, "Zoë" .'.encode("utf-16")),
        ("kb.txt", 'PREFIX : <http://x.org/>\n:a :p :b ;\n  :p """Zoë""" .'.encode("utf-8-sig")),
        ("kb.trig.gz", gzip.compress('@base <http://x.org/> . <g> { <a> <p> <b> } <a> <p> "Zoë"@en .'.encode())),
        (
            "kb.nq",
            '<@a> <@p> <@b> <urn:g> .\r\n<@a> <@p> "Zoë" .'.replace("@", "http://x.org/").encode(),
        ),
    ],
    ids=["utf-16", "sniffed", "trig", "quads"],
)
def test_every_syntax_of_rdf_reads_alike(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    graph = KnowledgeGraph.of(tmp_path / name)
    assert (graph.entities, graph.relations) == (["http://x.org/a", "http://x.org/b", "Zoë"], ["http://x.org/p"])


def test_anonymous_nodes_get_the_same_names_each_time_and_others_in_another_file(tmp_path):
    (tmp_path / "a.ttl").write_text("<a> <p> [ <q> 1 ], [ <q> 2 ] .")
    (tmp_path / "b.ttl").write_text("<b> <p> [ <q> 3 ] .")
    graph = KnowledgeGraph.of(tmp_path / "a.ttl")
    assert graph.entities == KnowledgeGraph.of(tmp_path / "a.ttl").entities
    assert len(graph.extended(tmp_path / "b.ttl")[0].entities) == 5 + 3
