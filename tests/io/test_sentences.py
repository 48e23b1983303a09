"""Tagged sentences in the layouts that corpora are published in."""

import json
from pathlib import Path

import pytest

from logicnet.errors import InputError
from logicnet.io.conll import read_conll
from logicnet.io.files import DataFile
from logicnet.models.tags import span_f1

SENTENCES = [
    [("Ida", "B-PER"), ("Moss", "I-PER"), ("sings", "O")],
    [("from", "O"), ("Tarn", "B-LOC"), ("came", "O"), ("Ida", "B-PER")],
]
UNUSED = "\t".join("_" * 7)
TREE = """# newdoc id = a
# text = Voy al mar
1\tVoy\tir\tVERB\tv\t_\t0\troot\t_\t_
2-3\tal\t_\t_\t_\t_\t_\t_\t_\t_
2\ta\ta\tADP\ts\t_\t4\tcase\t_\t_
3\tel\tel\tDET\td\t_\t4\tdet\t_\t_
3.1\tgran\t_\tADJ\t_\t_\t_\t_\t4:amod\t_
4\tmar\tmar\tNOUN\tn\t_\t1\tobl\t_\tSpaceAfter=No

# newdoc id = b
1\tla\tel\tDET\td\t_\t2\tdet\t_\t_
2\t#\t#\tVERB\tv\t_\t0\troot\t_\t_
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def laid_out(line, sentences=SENTENCES):
    blocks = ([line.format(n=n, word=word, tag=tag) for n, (word, tag) in enumerate(s, 1)] for s in sentences)
    return "\n\n".join(map("\n".join, blocks)) + "\n"


def as_json(tokens="tokens", tags="ner_tags", **more):
    records = [{**more, tokens: [word for word, _ in s], tags: [tag for _, tag in s]} for s in SENTENCES]
    return "".join(json.dumps(record) + "\n" for record in records)


def pairs(path):
    return [list(zip(sentence.words, sentence.tags, strict=True)) for sentence in read_conll(path).sentences]


LAYOUTS = {
    "plain": laid_out("{word} NN B-NP {tag}"),
    "numbered": laid_out("{n} {word} {tag}"),
    "numbered, with more after the tag": laid_out("{n}\t{word}\t{tag}\t-\tsam"),
    "in MISC": laid_out("{n}\t{word}\t" + UNUSED + "\t{tag}"),
    "an attribute of MISC": laid_out("{n}\t{word}\t" + UNUSED + "\tSpaceAfter=No|NE={tag}").replace("|NE=O", ""),
    "named by a comment": "# global.columns = LEMMA FORM MY:NE POS\n" + laid_out("x\t{word}\t{tag}\tNN"),
    "named by a header": "Tag\tWord\n" + laid_out("{tag}\t{word}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_read_alike_and_take_predictions(layout):
    corpus = read_conll(write("t.conll", LAYOUTS[layout]))
    assert pairs("t.conll") == SENTENCES
    Path("out.conll").write_bytes(corpus.with_tags(["B-X"] * 7))
    assert pairs("out.conll") == [[(word, "B-X") for word, _ in sentence] for sentence in SENTENCES]


def test_options_name_the_columns():
    write("t.conll", laid_out("doc {n} {word} {tag} O"))
    assert pairs(DataFile("t.conll", token_column=3, tag_column="4")) == SENTENCES
    assert read_conll(DataFile(write("t.conllu", TREE), tag_column="xpos")).sentences[1].tags == ["d", "v"]
    assert pairs(DataFile(write("t.jsonl", as_json("a", "b")), token_column="a")) == SENTENCES


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("t.conll", laid_out("doc {n} {word} {tag}"), {}, "the same throughout a sentence"),
        ("t.conll", laid_out("{n} {word} {tag} O"), {}, "columns 3 and 4 could each hold the tags"),
        ("t.conllu", TREE, {"tag_column": "NER"}, 'from 1 to 10, or one of "ID"'),
        ("t.conllu", TREE, {"tag_column": 2}, "both the tokens and the tags"),
        ("t.jsonl", '{"tokens": ["a"], "tags": [3]}', {}, "line 1.*does not say which tag"),
        ("t.json", '[{"tokens": ["a", "b"], "tags": ["O"]}]', {}, "row 1.*1 tags for 2 tokens"),
        ("t.jsonl", '{"text": "a b"}', {}, 'no list under "tokens"'),
    ],
    ids=range(7),
)
def test_what_is_unclear_is_refused(name, text, options, message):
    with pytest.raises(InputError, match=message):
        read_conll(DataFile(write(name, text), **options))


def test_conllu_has_words_documents_and_parts_of_speech(run):
    corpus = read_conll(write("t.conllu", TREE))
    assert [sentence.words for sentence in corpus.sentences] == [["Voy", "a", "el", "mar"], ["la", "#"]]
    assert corpus.sentences[0].document != corpus.sentences[1].document
    write("r", "class tag[*]: VERB, ADP, DET, NOUN\nnoun: forall t: tag[t] = DET -> tag[t+1] = NOUN")
    status, out, _ = run("check", "t.conllu", "--rules", "r")
    assert status == 1 and 'line 11: breaks "noun"' in out and "1 of 2" in out
    status, _, error = run("check", "t.conllu", "--scheme", "bio")
    assert status == 2 and '"VERB" is outside' in error and "--tag-column" in error


@pytest.mark.parametrize("separator", ["\t", " "])
def test_a_token_may_be_blank(separator):
    text = "".join(f"{word}{separator}O\n" for word in ["so", " ", "", "\xa0", "then"])
    (sentence,) = pairs(write("t.conll", text))
    assert [(word.strip(), tag) for word, tag in sentence] == [(word, "O") for word in ["so", "", "", "", "then"]]


def test_json_takes_the_list_that_holds_tags():
    assert pairs(write("t.jsonl", as_json(pos_tags=["NN", "NN", "VB"], id=7))) == SENTENCES
    assert pairs(write("t.jsonl", '{"words": ["a", "b"], "labels": [-100, "O"]}')) == [[("a", None), ("b", "O")]]


@pytest.mark.parametrize(
    ("name", "text", "rules"),
    [
        ("t.conll", "a _\nb _\n", ["--scheme", "bio"]),
        ("t.conllu", laid_out("{n}\t{word}\t" + UNUSED + "\t_"), ["--rules", "tags.rules"]),
        ("t.jsonl", '{"tokens": ["a"]}', ["--scheme", "bio"]),
        ("t.csv", "x,a,b\n1,,\n2,?,\n", ["--rules", "labels.rules"]),
    ],
    ids=range(4),
)
def test_check_never_passes_a_file_with_no_target(run, name, text, rules):
    write("tags.rules", "class tag[*]: A, B\nforall t: tag[t] = A")
    write("labels.rules", "label a, b\na -> b")
    status, out, error = run("check", write(name, text), *rules)
    assert status == 2 and not out and "nothing to check" in error


def test_check_passes_a_file_with_no_span(run):
    assert run("check", write("t.conll", "a O\nb O\n"), "--scheme", "bio")[:2] == (0, "0 of 1 rows break a rule.\n")


def test_bmes(run):
    write("t.bmes", "长 B-LOC\n安 M-LOC\n街 E-LOC\n京 S-LOC\n\n到 O\n安 M-LOC\n街 E-LOC\n")
    status, out, _ = run("check", "t.bmes", "--scheme", "bmes")
    assert status == 1 and "line 6" in out and "1 of 2" in out
    scores = span_f1([["B-X", "M-X", "E-X", "S-Y"]], [["B-X", "M-X", "M-X", "S-Y"]], "bmes")
    assert scores == pytest.approx({"strict_f1": 2 / 3, "lenient_f1": 1})


def test_a_tagger_learns_from_conllu_and_tags_json(run):
    write("t.conllu", laid_out("{n}\t{word}\t" + UNUSED + "\t{tag}", SENTENCES * 8))
    # The first words of the training file stand elsewhere here, so the words' numbers would not do.
    write("new.jsonl", '{"id": 4, "tokens": ["Tarn", "sings", "Ida", ""]}\n')
    fit = "fit t.conllu --scheme bio --method conditional --epochs 60 --batch-size 4 --out m"
    assert run(*fit.split())[0] == run("predict", "m", "new.jsonl", "--out", "a.jsonl")[0] == 0
    answer = json.loads(Path("a.jsonl").read_text())
    assert answer["id"] == 4 and answer["predicted_tags"][:3] == ["B-LOC", "O", "B-PER"]
    assert run("check", "a.jsonl", "--scheme", "bio")[0] == 0
