"""Text columns and CoNLL files, through the commands."""

import json
import random
import runpy
from pathlib import Path

import pandas as pd
import pytest
import torch

from logicnet.automl.model import RuleModel
from logicnet.io.conll import read_conll
from logicnet.models.tags import span_f1
from logicnet.models.word_encoders import PretrainedEncoder

BUT = "label positive\ngiven has_but, s\nbut @ 6: has_but -> mean(positive -> s, s -> positive)"
WORDS = ["the", "film", "is", "was", "good", "bad", "but", "butter", "we", "saw", "in", "new", "york", "ann", "lee"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(0)
    Path("glove.txt").write_text(
        "".join(f"{w} {' '.join(f'{rng.gauss(0, 1):.3f}' for _ in range(8))}\n" for w in WORDS)
    )


def tiny_encoder():
    """A randomly started BERT that cuts "york" into two subwords and reads four subwords at a time."""
    transformers = pytest.importorskip("transformers")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "yo", "##rk", *(w for w in WORDS if w != "york")]
    transformers.BertTokenizer({word: i for i, word in enumerate(vocabulary)}).save_pretrained("bert")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=8, **sizes)
    transformers.BertModel(config).save_pretrained("bert")
    return "bert"


def test_subwords_are_averaged_into_words_across_windows():
    encoder = PretrainedEncoder.fetch(tiny_encoder()).eval()
    found = encoder([encoder.prepare(["new", "york", "is", "good"]), encoder.prepare(["good"])])
    ids = [encoder.tokenizer.token_to_id(piece) for piece in ("[CLS]", "new", "yo", "##rk", "is", "[SEP]")]
    hidden = encoder.network(torch.tensor([ids])).last_hidden_state[0]
    torch.testing.assert_close(found[0], torch.stack([hidden[1], hidden[2:4].mean(0), hidden[4], found[1, 0]]))
    assert (found[1, 1:] == 0).all()


@pytest.mark.parametrize("reader", ["bag", "vectors", "encoder"])
def test_the_but_rule_from_the_command_line(run, reader):
    clauses = [
        (f"{a} {b} {c}", c == "good")
        for a in ("the film", "the butter")
        for b in ("is", "was")
        for c in ("good", "bad")
    ]
    pd.DataFrame(clauses * 20, columns=["review", "positive"]).to_csv("train.csv", index=False)
    both = [
        (f"{first} , But {second}", label) for first, other in clauses for second, label in clauses if label != other
    ]
    pd.DataFrame(both, columns=["review", "positive"]).to_csv("test.csv", index=False)
    Path("but.rules").write_text(BUT)
    options = {"bag": [], "vectors": ["--vectors", "glove.txt"]}.get(reader)
    options = ["--encoder", tiny_encoder(), "--epochs", 1] if options is None else [*options, "--epochs", 30]
    derived = [
        "--given",
        "has_but=has:but",
        "--given",
        "s=after:but:positive",
        "--text",
        "review",
        "--learning-rate",
        0.01,
    ]
    status, out, _ = run(
        "fit",
        "train.csv",
        "--rules",
        "but.rules",
        "--valid",
        "test.csv",
        "--test",
        "test.csv",
        "--no-refit",
        "--out",
        "m",
        "--json",
        *derived,
        *options,
    )
    summary = json.loads(out)
    assert status == 0 and run("predict", "m", "test.csv", "--out", "a.csv")[0] == 0
    right = (pd.read_csv("a.csv")["positive"] == [label for _, label in both]).mean()
    assert right == summary["saved"]["test"]["on_has_but"]
    assert reader == "encoder" or right == 1 > summary["variants"][0]["test"]["accuracy"]


def write_corpus(path, inside="B"):
    rng, lines = random.Random(0), []
    names = [f"New {inside}-geo-place\nYork I-geo-place", f"Ann {inside}-PER\nLee I-PER", f"Ann {inside}-PER"]
    for number in range(60):
        lines += ["-DOCSTART- O\n"] * (number % 4 == 0) + [
            "we O\nsaw O",
            rng.choice(names),
            "in O",
            rng.choice(names),
            "\t",
        ]
    Path(path).write_text("\n".join(lines))


@pytest.mark.parametrize(
    "options",
    [
        ["bio", "--link-repeats", 1, "--epochs", 12],
        ["bilou", "--vectors", "glove.txt", "--epochs", 25],
        ["iob1", "--epochs", 1],
    ],
    ids=lambda options: options[0],
)
def test_tagging_converts_iob1_and_predicts_valid_tags(run, options):
    write_corpus("t.conll", inside="I")
    options = options + ["--encoder", tiny_encoder()] * (options[0] == "iob1")
    status, out, err = run(
        "fit", "t.conll", "--test", "t.conll", "--out", "m", "--json", "--batch-size", 8, "--scheme", *options
    )
    saved = json.loads(out)["saved"]["test"]
    assert status == 0 and saved["broken"] == 0 and ("were converted" in err) == (options[0] != "iob1")
    assert options[0] == "iob1" or saved["strict_f1"] == 1
    Path("new.conll").write_text("we\nsaw\nAnn\nLee\n\n\nin\nNew\nYork\n")
    assert (
        run("predict", "m", "new.conll", "--out", "a.conll")[0]
        == run("check", "a.conll", "--scheme", options[0])[0]
        == 0
    )
    lines = Path("a.conll").read_text().split("\n")
    assert [line.split("\t")[0] for line in lines] == Path("new.conll").read_text().split("\n")
    assert options[0] != "bio" or lines[2:4] == ["Ann\tB-PER", "Lee\tI-PER"]


def test_a_rules_file_adds_to_the_scheme(run):
    write_corpus("t.conll")
    Path("r").write_text(
        'given saw[*]\nname: forall t: saw[t-1] -> tag[t] != O\n@ 1: at_most(3, tag[t] = "B-PER" for t)'
    )
    fit = ("fit", "t.conll", "--scheme", "bio", "--rules", "r", "--out", "m", "--epochs", 1)
    assert "--given saw=has:WORD" in run(*fit)[2] and run(*fit, "--given", "saw=has:saw")[0] == 0
    Path("new.conll").write_text("saw\nwe\n")
    run("predict", "m", "new.conll", "--out", "a.conll")
    assert not Path("a.conll").read_text().endswith("O\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a O\nb\nc B-X\n", 'line 2: "b" has 1 column'),
        ("a O\n\nb S-X\n", 'line 3: the tag "S-X" is outside the bio scheme'),
    ],
)
def test_bad_conll_lines_are_named(run, text, message):
    Path("t.conll").write_text(text)
    status, _, err = run("fit", "t.conll", "--scheme", "bio", "--out", "m")
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("scheme", "gold", "predicted"),
    [
        ("bio", "B-a-b I-a-b O B-Y", "I-a-b I-a-b O B-Y"),
        ("bilou", "B-X L-X O U-Y", "B-X I-X O U-Y"),
        ("iob1", "I-X I-X O I-Y", "B-X I-X O I-Y"),
    ],
)
def test_strict_f1_drops_an_invalid_span_and_lenient_keeps_it(scheme, gold, predicted):
    assert span_f1([gold.split()], [predicted.split()], scheme) == pytest.approx({"strict_f1": 2 / 3, "lenient_f1": 1})


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]


def test_the_examples():
    student, teacher = example("but_rule")()
    assert teacher[0] < student[0] and teacher[1] > student[1]
    assert example("tagging")() == ["B-PER", "O", "B-PER", "I-PER"]


@pytest.mark.parametrize("option", ["--ignore=x", "--text=x", "--categorical=x", "--givens-as-features"])
def test_options_for_tables_are_refused_for_conll(run, option):
    write_corpus("t.conll")
    status, _, error = run("fit", "t.conll", "--scheme", "bio", "--out", "m", option)
    assert status == 2 and f"{option.partition('=')[0]} is for tables" in error


def test_a_tagger_with_transitions_is_saved_whole_and_reported(run):
    write_corpus("t.conll")
    Path("more.rules").write_text('once @ 1: at_most(1, tag[t] = "B-PER" for t)')
    options = ["--scheme", "bio", "--rules", "more.rules", "--weights", "written", "--epochs", 12, "--json"]
    status, out, err = run("fit", "t.conll", "--out", "m", "--method", "crf", "--test", "t.conll", *options)
    assert status == 0, err
    saved = json.loads(out)["saved"]
    assert saved["variant"] == "crf" and saved["test"]["strict_f1"] > 0.9 and saved["test"]["broken"] == 0
    assert "with transitions" in Path("m/report.html").read_text()

    model = RuleModel.load("m")
    assert model.network.crf.transitions.abs().max() > 0.1  # it started below that
    examples = model.network.examples(read_conll("t.conll"), "ignored")
    tags = model.rules.layout.outputs[0].values
    model.network.crf.start_transitions.data[tags.index("B-geo-place")] = 100
    model.network.crf.start_transitions.data[tags.index("I-PER")] = 200
    model.save("edited")
    edited = RuleModel.load("edited")
    assert tags[edited.answer(examples).assignments[0]] == "B-geo-place"
    assert tags[edited.answer(examples, projected=False).assignments[0]] == "I-PER"
    status, _, err = run("predict", "m", "t.conll", "--out", "bare.conll", "--bare")
    assert status == 2 and "bare answers mean nothing" in err


def test_transitions_are_refused_where_they_cannot_serve(run):
    write_corpus("t.conll")
    status, _, err = run("fit", "t.conll", "--scheme", "bio", "--link-repeats", 1, "--method", "crf", "--out", "m")
    assert status == 2 and "about a link" in err
    Path("t.csv").write_text("x,a\n1,0\n2,1\n")
    Path("t.rules").write_text("label a")
    status, _, err = run("fit", "t.csv", "--rules", "t.rules", "--method", "crf", "--out", "m")
    assert status == 2 and "is for tagged sentences" in err
