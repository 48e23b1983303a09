"""Reading other wordings through a frozen encoder."""

import json
import shutil

import pytest
import torch
from kbqa.test_abstaining import FACTS, QUESTIONS, QUICK

from logicnet.errors import InputError
from logicnet.kbqa import QuestionAnswerer
from logicnet.kbqa.english import FUNCTION_WORDS
from logicnet.kbqa.phrasing import common_subjects

SYNONYMS = {"penned": "wrote", "pen": "write", "debut": "appear", "novelist": "author", "novels": "books"}
REWORDED = {
    "who penned Book 5?": {"Writer 1"},
    "when did Book 5 debut?": {"1972"},
    "where was the novelist of Book 5 born?": {"Town 1"},
    "which novels did Writer 1 pen?": {"Book 4", "Book 5", "Book 6", "Book 7"},
}


def write_encoder(folder):
    """A BERT with random weights, except that a synonym has the vector of the word that it stands for."""
    transformers = pytest.importorskip("transformers")
    words = {word for subject in common_subjects() for question in subject.questions for word in question}
    words |= {*FUNCTION_WORDS, *SYNONYMS, *SYNONYMS.values(), "x", "born", "shelf", "year", "bound", "damp"}
    ids = {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)])}
    transformers.BertTokenizer(ids).save_pretrained(folder)
    sizes = {"hidden_size": 96, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    network = transformers.BertModel(transformers.BertConfig(vocab_size=len(ids), **sizes))
    vectors = network.embeddings.word_embeddings.weight.data.normal_()
    for synonym, word in SYNONYMS.items():
        vectors[ids[synonym]] = vectors[ids[word]]
    network.save_pretrained(folder)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    write_encoder(folder / "bert")
    QuestionAnswerer(encoder=str(folder / "bert"), **QUICK).fit(FACTS, QUESTIONS).save(folder / "model")
    shutil.rmtree(folder / "bert")  # the saved model must not need it
    return folder / "model"


def test_synonyms_are_read_only_with_the_encoder(saved):
    answers = QuestionAnswerer.load(saved).ask_many(REWORDED)
    assert [set(answer.answers) for answer in answers] == list(REWORDED.values())
    assert not QuestionAnswerer(**QUICK).fit(FACTS, QUESTIONS).ask("who penned Book 5?").answers


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("what is the price of Book 5?", "out of scope"),
        ("who bound Book 5?", "out of scope"),
        ("which damp books did Writer 1 write?", "not understood"),
        ("which novels did Writer 1 pen in 1971?", "not understood"),
    ],
)
def test_the_encoder_does_not_stretch_to_other_questions(saved, question, reason):
    assert QuestionAnswerer.load(saved).ask(question).reason.startswith(reason)


def test_a_reworded_question_can_lack_its_fact(saved):
    model = QuestionAnswerer.load(saved).remove_facts([("Book 5", "author", "Writer 1")])
    assert model.ask("who penned Book 5?").reason.startswith("missing fact")


def test_vectors_that_do_not_match_the_words_are_refused(saved, tmp_path):
    copy = shutil.copytree(saved, tmp_path / "model")
    manifest = json.loads((copy / "model.json").read_text())
    manifest["config"]["reader"]["foreign"].pop()
    (copy / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="damaged"):
        QuestionAnswerer.load(copy)
