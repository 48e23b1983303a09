import gzip
import json

import pandas as pd
import pytest

from logicnet.errors import InputError
from logicnet.kbqa.readers.questions import Question, read_questions
from logicnet.kbqa.readers.triples import from_tuples, read_triples

FACTS = [("Zoë", "born in", "Paris, Texas"), ('"Weird Al" Y', "knows", "Zoë"), ("NA", "year", "007")]
QUESTIONS = [Question("where was [Zoë] born?", ("Paris, Texas",)), Question("who knows Zoë, really?", ("Al", "007"))]
RECORDS = [{"question": question.text, "answers": list(question.answers)} for question in QUESTIONS]


def written(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return tmp_path / name


def named(triples):
    return [(triples.entities[a], triples.relations[r], triples.entities[b]) for a, r, b in triples.ids]


def joined(separator, end="\n"):
    return "".join(separator.join(fact) + end for fact in FACTS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("kb.txt", joined("\t")),
        ("kb.txt.gz", joined("|")),
        ("kb.txt", "\ufeff# mine\n\n" + joined(" | ", "\r\n").replace("ë", "e\u0308", 1)),
        ("kb.csv", "My graph\n;;\nHead;Relation;Tail\n" + joined(";", ";\n")),
        ("kb.csv", pd.DataFrame(FACTS).to_csv(index=False, header=False)),
        ("kb.csv", pd.DataFrame(FACTS, columns=["source", "type", "target"]).iloc[:, [0, 2, 1]].to_csv()),
        ("kb.jsonl", pd.DataFrame(FACTS, columns=["s", "p", "o"]).to_json(orient="records", lines=True)),
    ],
)
def test_every_form_of_triples_reads_alike(tmp_path, name, text):
    assert named(read_triples(written(tmp_path, name, text))) == FACTS


def test_n_triples(tmp_path):
    text = r"""# a comment
        <http://x.org/a> <http://x.org/p#q> <http://x.org/b> .
        <http://x.org/a> <http://www.w3.org/2000/01/rdf-schema#label> "Ann"@en .
        _:n1 <http://x.org/says> "Zo\u00EB \"Z\" . \uD83D\uDE00"^^<http://x.org/text>. # more
    """
    triples = read_triples(written(tmp_path, "kb.txt", text))
    assert named(triples) == [
        ("http://x.org/a", "http://x.org/p#q", "http://x.org/b"),
        ("_:n1", "http://x.org/says", 'Zoë "Z" . \U0001f600'),
    ]
    assert triples.labels == [("http://x.org/a", "Ann")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("kb.txt", "a|r|b\n\nc|r\n", "line 3: should have 3 parts"),
        ("kb.csv", "a,r,b\nc,r,Paris, Texas\n", "line 2: .* has 4"),
        ("kb.txt", "a\tr\tb\n" * 300 + "a\t\tb\n", "line 301: the relation is empty"),
        ("kb.txt", "a r b\n", "line 1: should have 3 parts"),
        ("kb.nt", "<a> <r> <b> .\n<a> <r> <b>\n", "line 2: is not valid RDF"),
        ("kb.ttl", "@prefix : <urn:> .\n:a :r :b .\n:a x:r :c .\n", "line 3: is not valid RDF: .*prefix x"),
        ("kb.owl", "<rdf:RDF/>", "Save the graph as Turtle"),
        ("kb.txt", "subject|relation|object\n", "holds no triples"),
        ("kb.jsonl", '{"x": 1}\n', "needs columns"),
    ],
)
def test_a_malformed_line_of_triples_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_triples(written(tmp_path, name, text))


def test_triples_from_python():
    assert named(from_tuples(pd.DataFrame(FACTS))) == FACTS
    with pytest.raises(InputError, match="fact 2: should be"):
        from_tuples([FACTS[0], "abc"])
    for empty in None, float("nan"), pd.NA:
        with pytest.raises(InputError, match="fact 1: the object is empty"):
            from_tuples([("a", "r", empty)])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qa.txt", "where was [Zoë] born?\tParis, Texas\r\n\r\n who knows Zoë, really? \tAl | 007\r\n"),
        ("qa.tsv", "Answer\tQuestion\nParis, Texas\twhere was [Zoë] born?\nAl|007\twho knows Zoë, really?\n"),
        ("qa.csv", 'question,answers\nwhere was [Zoë] born?,"Paris, Texas"\n"who knows Zoë, really?",Al|007\n'),
        ("qa.csv", pd.DataFrame(RECORDS).assign(answers=lambda frame: frame.answers.map(json.dumps)).to_csv()),
        ("qa.jsonl", "".join(f"{json.dumps(record)}\n" for record in RECORDS)),
        ("qa.json", json.dumps(RECORDS)),
    ],
)
def test_every_form_of_questions_reads_alike(tmp_path, name, text):
    assert read_questions(written(tmp_path, name, text), answered=True) == QUESTIONS


def test_questions_from_python_and_parquet(tmp_path):
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "qa.parquet")
    for source in tmp_path / "qa.parquet", pd.DataFrame(RECORDS), RECORDS, [(q.text, q.answers) for q in QUESTIONS]:
        assert read_questions(source) == QUESTIONS
    assert read_questions([("when?", 1999)])[0].answers == ("1999",)


def test_gold_paths_are_a_third_column(tmp_path):
    assert read_questions(written(tmp_path, "qa.txt", "who?\ta\tr|s^-1\n"))[0].path == ("r", "s^-1")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("qa.txt", "who?\ta\nwho? b\n", "line 2: has no answer"),
        ("qa.txt", "who?\ta\tb\tc\n", "line 1: has too many tabs"),
        ("qa.txt", "\n\ta\n", "line 2: the question is empty"),
        ("qa.txt", "why " * 600 + "\ta\n", "line 1: has 2,399 characters"),
        ("qa.txt", "\n", "holds no questions"),
        ("qa.csv", "who?,a\nwhy?,b\n", 'no column "question"'),
        ("qa.jsonl", '{"question": "who?", "answers": ["a"]}\n{"qestion": "who?"}\n', 'line 2: .* mean "qestion"'),
        ("qa.jsonl", '{"question": "who?", "answers": [{"id": 1}]}\n', "line 1: .* lists of names"),
    ],
)
def test_a_malformed_question_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_questions(written(tmp_path, name, text), answered=True)
