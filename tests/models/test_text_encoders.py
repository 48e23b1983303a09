"""Words in any script, and pretrained encoders that load whole and see their own tokens."""

import json
import random
import string

import msgspec
import pytest
import torch
from safetensors.torch import load_file, save_file

from logicnet._words import contains_phrase, split_words, word_spans
from logicnet.errors import InputError
from logicnet.models.text_encoders import TextEncoderSettings, build_text_encoder, restore_text_encoder
from logicnet.models.text_givens import TextGiven

TEXT = "don't stop, 東京，now"


@pytest.mark.parametrize(
    ("words", "between"),
    [
        (["हमारा", "परिचय", "।"], " "),
        (["தமிழ்", "மொழி"], " "),
        (["كَتَبَ", "می\u200cروم"], " \u200f"),
        (["שָׁלוֹם", "צה״ל"], " "),
        (["cafe\u0301", "l'été", "well-known"], "\xa0"),
        (["น้ำ", "ดี"], ""),
        (["東", "京", "𠮷", "GPU", "で", "👍🏽"], ""),
    ],
)
def test_words_keep_their_marks(words, between):
    text = between.join(words)
    assert split_words(text) == [text[start:end] for start, end in word_spans(text)] == words


def test_the_quick_path_for_ascii_cuts_alike():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(string.printable + "ab'- " * 10, k=20))
        assert split_words(text) == split_words(f"{text} é")[:-1]


def test_a_phrase_is_found_as_whole_words_in_any_case():
    given = TextGiven("x", "before", ("पर",), 0)
    assert not given.found_in("हमारा परिचय") and given.part("छोटा है, पर अच्छा") == "छोटा है,"
    assert contains_phrase("İSTANBUL Straße", "istanbul STRASSE") and contains_phrase("我住在东京", "东京")


def test_a_bag_of_the_first_format_keeps_its_words():
    saved = {"kind": "bag", "grams": ["पर", "परिचय"], "width": 2}
    bags = [
        restore_text_encoder(msgspec.convert(saved | more, TextEncoderSettings)) for more in ({}, {"keeps_marks": True})
    ]
    assert [bag.prepare("परिचय") for bag in bags] == [[0], [1]]


@pytest.fixture
def roberta(tmp_path):
    """A random RoBERTa, saved as a masked language model, whose tokenizer marks the spaces before words."""
    transformers = pytest.importorskip("transformers")
    from tokenizers.pre_tokenizers import ByteLevel

    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet()), "Ġs"]
    tokenizer = transformers.RobertaTokenizer({token: i for i, token in enumerate(tokens)}, [("Ġ", "s")])
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.RobertaConfig(vocab_size=len(tokens), max_position_embeddings=64, **sizes)
    transformers.RobertaForMaskedLM(config).save_pretrained(tmp_path)
    return tmp_path


def test_an_encoder_reads_its_own_tokens_and_leaves_logging_alone(roberta):
    from transformers import AutoTokenizer, logging

    before = logging.get_verbosity(), logging.is_progress_bar_enabled()
    encoder = build_text_encoder([], 1, model=str(roberta))
    assert (logging.get_verbosity(), logging.is_progress_bar_enabled()) == before == (logging.WARNING, True)
    restored = restore_text_encoder(msgspec.convert(msgspec.to_builtins(encoder.settings), TextEncoderSettings))
    own = AutoTokenizer.from_pretrained(roberta)(TEXT)["input_ids"]
    assert encoder.prepare(TEXT).ids[0].tolist() == restored.prepare(TEXT).ids[0].tolist() == own
    hidden = encoder.eval().encoder.network(torch.tensor([own])).last_hidden_state[0]
    torch.testing.assert_close(encoder([encoder.prepare(TEXT), encoder.prepare("")])[0], hidden[1:-1].mean(0))


def rename_weights(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({f"wrapper.{name}": tensor for name, tensor in weights.items()}, folder / "model.safetensors")


def widen(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 16}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (rename_weights, "would start at random"),
        (widen, "would start at random"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "could not be loaded"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json|could not be loaded"),
    ],
)
def test_an_encoder_that_does_not_load_whole_is_refused(roberta, damage, message):
    damage(roberta)
    with pytest.raises(InputError, match=message):
        build_text_encoder([], 1, model=str(roberta))
