"""Tiny random classifiers, whose own answers break the rules all the time."""

import copy
import itertools
import json
import pickle
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import logicnet as ln

transformers = pytest.importorskip("transformers")

TAGS = ["O", "B-X", "I-X", "E-X", "S-X", "B-Y", "I-Y", "E-Y", "S-Y"]
TAGGING = ln.Rules.tagging(TAGS, "bioes")
PETS = ln.Rules("label cat, dog, pet; cat -> pet; dog -> pet; pet -> cat or dog; not (cat and dog)")
WORDS = ["new", "york", "is", "newyork", ",", "yorks", "zzz"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "new", "yo", "##yo", "##rk", "##s", "is", ","]
WINDOW = 12


def make_tokenizer(kind="bert"):
    if kind == "bert":
        return transformers.BertTokenizer({piece: number for number, piece in enumerate(PIECES)})
    letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", "Ċ", "Ġn", "Ġi", *"newyorkisz,."]
    vocabulary = {piece: number for number, piece in enumerate(letters)}
    merges = [("Ġ", "n"), ("Ġ", "i")]
    if kind == "roberta":
        return transformers.RobertaTokenizer(vocabulary, merges)
    return transformers.GPT2Tokenizer(vocabulary, merges, unk_token="<unk>", pad_token="<pad>", eos_token="</s>")


def make_model(rules, kind="bert", **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": WINDOW}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=32, num_labels=rules.width, initializer_range=0.3, pad_token_id=int(kind != "bert"), **sizes
    )
    config.intermediate_size = 16
    head = "Token" if rules.layout.sequence else "Sequence"
    model = getattr(transformers, f"AutoModelFor{head}Classification").from_config(config)
    model.get_input_embeddings().weight.data *= 10  # so that the answers vary with the words
    return ln.hf.add_rules(model, rules, **options)


def texts(count, longest):
    chance = random.Random(0)
    return [" ".join(chance.choices(WORDS, k=chance.randint(1, longest))) for _ in range(count)]


def spans_of(tags):
    """The BIOES spans as (type, first word, last word). It fails on tags that break the scheme."""
    spans = []
    words = iter(enumerate(tags))
    for first, tag in words:
        last = first
        if tag.startswith("B"):
            last, closing = next((place, other) for place, other in words if other != f"I{tag[1:]}")
            assert closing == f"E{tag[1:]}"
        else:
            assert tag[0] in "OS"
        if tag != "O":
            spans.append((tag[2:], first, last))
    return spans


@pytest.mark.parametrize("kind", ["bert", "roberta", "gpt2"])
def test_a_saved_tagger_never_breaks_a_rule_whatever_the_length_batch_or_aggregation(kind, tmp_path):
    make_model(TAGGING, kind).save_pretrained(tmp_path)
    make_tokenizer(kind).save_pretrained(tmp_path)
    tagger = ln.hf.pipeline(tmp_path)
    inputs = [*texts(8, longest=20), "", " "]
    answers = tagger(inputs, ignore_labels=[], batch_size=3)
    strategies = itertools.cycle(["simple", "first", "average", "max"])
    for text, words in zip(inputs, answers, strict=True):
        assert [word["word"] for word in words] == text.split()
        spans = spans_of([word["entity"] for word in words])
        found = tagger(text, aggregation_strategy=next(strategies))
        assert [(span["entity_group"], span["start"], span["end"]) for span in found] == [
            (kind, words[first]["start"], words[last]["end"]) for kind, first, last in spans
        ]
    assert len({word["entity"] for words in answers for word in words}) > 3
    split = tagger(["new", "york,is", "zzz"] * 4, is_split_into_words=True, ignore_labels=[], stride=0)[0]
    assert [word["word"] for word in split] == ["new", "york,is", "zzz"] * 4
    spans_of([word["entity"] for word in split])
    assert [word["word"] for word in tagger(" york,\n\nnew  is ", ignore_labels=[])] == ["york", ",", "new", "is"]


def test_a_count_holds_over_a_whole_text_of_many_windows():
    rules = ln.Rules("class tag[*]: O, NAME; exactly(2, tag[t] = NAME for t)")
    tagger = ln.hf.pipeline(make_model(rules), make_tokenizer())
    assert len(tagger("new york is , " * 20)) == 2
    with pytest.raises(ln.InputError, match="stride"):
        tagger("new york", stride=WINDOW)


@pytest.mark.parametrize("stride, side", [(None, "right"), (0, "left"), (3, "left"), (7, "right")])
def test_windows_and_padding_change_nothing_for_a_model_that_reads_no_context(stride, side):
    model = make_model(TAGGING)
    del model.bert.encoder.layer[0]
    model.bert.embeddings.position_embeddings.weight.data.zero_()
    tokenizer = make_tokenizer()
    tokenizer.padding_side = side
    inputs = texts(3, longest=30)
    answers = ln.hf.pipeline(model, tokenizer, stride=stride, batch_size=4)(inputs, ignore_labels=[])
    for text, words in zip(inputs, answers, strict=True):
        first_pieces = torch.tensor([tokenizer(word)["input_ids"][1:2] for word in text.split()])
        best = TAGGING.predict(model(first_pieces, apply_rules=False).logits[:, 0])
        assert [word["entity"] for word in words] == [TAGS[tag] for tag in best]


def test_every_token_tags_the_subwords():
    tagger = ln.hf.pipeline(make_model(TAGGING, every_token=True), make_tokenizer())
    pieces = tagger("newyork is", ignore_labels=[])
    assert [piece["word"] for piece in pieces] == ["new", "yo", "rk", "is"]
    spans_of([piece["entity"] for piece in pieces])


def test_the_model_and_the_pipeline_give_the_teachers_answer_and_loss():
    model = make_model(TAGGING).eval()
    tokenizer = make_tokenizer()
    inputs = texts(40, longest=2)
    batch = tokenizer(inputs, padding=True, return_tensors="pt")
    starts = ln.hf.word_starts(batch)
    own = model(**batch, apply_rules=False).logits
    best = TAGGING.predict(own, mask=starts)
    assert not torch.equal(own.argmax(-1)[starts], best[starts])
    assert torch.equal(model(**batch, word_starts=starts).logits.argmax(-1)[starts], best[starts])
    loss, logits = model(**batch, labels=best, return_dict=False)
    assert torch.equal(logits.argmax(-1)[starts], best[starts])
    torch.testing.assert_close(loss, -TAGGING.teacher(own, mask=starts).log_prob(best).sum() / starts.sum())
    answers = ln.hf.pipeline(model, tokenizer, batch_size=16)(inputs, ignore_labels=[])
    assert [word["entity"] for words in answers for word in words] == [TAGS[tag] for tag in best[starts]]
    with pytest.raises(ln.InputError, match="logicnet.hf.pipeline"):
        transformers.pipeline("token-classification", model=model.train(), tokenizer=tokenizer)("new york")


def test_the_answer_is_valid_where_the_likeliest_labels_are_not():
    rules = ln.Rules("label a, b, c; exactly(1, a, b, c)")
    model = make_model(rules)
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor([0.0, 0.1, 0.0])  # each has a chance of about a third
    classify = ln.hf.pipeline(model.bfloat16(), make_tokenizer())
    assert [entry["label"] for entry in classify("new")[0]] == ["b"]
    assert {entry["label"]: entry["score"] > 0.5 for entry in classify("new", top_k=None)} == {
        "a": False,
        "b": True,
        "c": False,
    }
    with pytest.raises(ln.InputError, match="top_k"):
        classify("new", top_k=2)


CASES = {
    "tags": (TAGGING, [-100, 1, 3, -100, -100]),
    "labels": (PETS, [1.0, 0.0, 1.0]),
    "one label": (ln.Rules("label a; @ 1: a"), 1),
    "class": (ln.Rules("class size: small, large, none; size != none"), 1),
    "both": (ln.Rules("label heavy; class size: small, large; size = large -> heavy"), [1, 1]),
}
ANSWERS = {"tags": ["B-X", "E-X"], "labels": ["cat", "pet"], "one label": ["a"], "both": ["heavy", "size=large"]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_trainer_learns_and_its_checkpoints_hold_the_rules(case, tmp_path):
    rules, labels = CASES[case]
    tokenizer = make_tokenizer()
    rows = [{**tokenizer("new york"), "labels": labels, "unused": "text"}] * 2
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=12, learning_rate=0.05, save_steps=10, use_cpu=True, disable_tqdm=True, report_to=[]
    )
    trainer = transformers.Trainer(make_model(rules), arguments, train_dataset=rows, processing_class=tokenizer)
    before = trainer.evaluate(rows)["eval_loss"]
    trainer.train()
    trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-10"))
    assert trainer.evaluate(rows)["eval_loss"] < before / 3
    classify = ln.hf.pipeline(tmp_path / "checkpoint-12")
    assert classify.model.rules == rules
    (answer,) = classify(["new york"])
    if case == "class":
        assert answer["label"] == "large"
    else:
        assert sorted(entry.get("label") or entry["entity"] for entry in answer) == ANSWERS[case]


@pytest.mark.parametrize("rules, head, task", [(TAGGING, "Token", "ner"), (PETS, "Sequence", "text-classification")])
def test_transformers_alone_refuses_the_folder_and_gives_the_way_out(rules, head, task, tmp_path):
    """Nothing is registered with transformers, so it does here what it does in a process without logicnet."""
    model = pickle.loads(pickle.dumps(copy.deepcopy(make_model(rules))))
    model.save_pretrained(tmp_path / "first")
    ln.hf.from_pretrained(tmp_path, subfolder="first", local_files_only=True).save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    for load in (
        getattr(transformers, f"AutoModelFor{head}Classification").from_pretrained,
        getattr(transformers, f"BertFor{head}Classification").from_pretrained,
        lambda folder: transformers.pipeline(task, folder),
    ):
        with pytest.raises(ValueError, match="logicnet.hf.from_pretrained"):
            load(str(tmp_path))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).tokenize("york") == ["yo", "##rk"]
    loaded = ln.hf.from_pretrained(tmp_path, dtype=torch.float64, hidden_dropout_prob=0.3)
    assert loaded.dtype == torch.float64 and loaded.config.hidden_dropout_prob == 0.3
    assert loaded.config.model_type == "bert" and torch.equal(loaded.classifier.weight.float(), model.classifier.weight)


def test_an_adapter_that_is_trained_with_rules_names_no_base_model_to_load_without_them():
    model = make_model(PETS)
    model.peft_config = {"default": SimpleNamespace(base_model_name_or_path="bert")}
    model(torch.tensor([[2, 5, 3]]))
    assert "logicnet.hf.add_rules" in model.peft_config["default"].base_model_name_or_path


def test_new_rules_replace_the_saved_ones_with_their_options(tmp_path):
    rules = ln.Rules("label cat, dog, pet; @ 2: dog", tolerance=float("inf"))
    ln.hf.add_rules(make_model(PETS), rules).save_pretrained(tmp_path)
    loaded = ln.hf.from_pretrained(tmp_path).rules
    assert loaded == rules and loaded.options == rules.options


@pytest.mark.parametrize(
    "text, message",
    [
        ("label cat, dog", "3 labels, and the rules 2"),
        ("label dog, cat, pet", '"cat" is label 0 of the model, but column 1'),
        ("label cat, dog, pet; given barks", 'the given "barks"'),
        ("class tag[*]: a, b, c", "whole text"),
    ],
)
def test_rules_that_do_not_fit_leave_the_model_as_it_was(text, message):
    model = make_model(PETS)
    with pytest.raises(ln.RuleError, match=message):
        ln.hf.add_rules(model, ln.Rules(text))
    assert model.rules == PETS and model.config.logicnet["rules"] == str(PETS)


def test_folders_with_something_missing_are_refused(tmp_path):
    make_model(PETS).save_pretrained(tmp_path)
    with pytest.raises(ln.InputError, match="no tokenizer"):
        ln.hf.pipeline(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    for changed, message in [
        (settings | {"architectures": ["pipeline"]}, "model_class"),
        (settings | {"logicnet": settings["logicnet"] | {"format": 2}}, "too new"),
        (settings | {"logicnet": settings["logicnet"] | {"rules": "label a; b"}}, "config.json"),
        ({"model_type": "bert"}, "add_rules"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(changed))
        with pytest.raises(ln.InputError, match=message):
            ln.hf.from_pretrained(tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_the_example(tmp_path):
    config = transformers.BertConfig(
        vocab_size=len(PIECES), hidden_size=12, num_hidden_layers=0, id2label={0: "O", 1: "B-LOC", 2: "I-LOC"}
    )
    model = transformers.BertForTokenClassification(config)
    model.classifier.bias.data = torch.tensor([0.0, 2, 9])
    model.save_pretrained(tmp_path / "plain")
    make_tokenizer().save_pretrained(tmp_path / "plain")
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "token_classifier.py"))["main"]
    spans = main(tmp_path / "plain", tmp_path / "tagger", "new york is")
    assert [(span["entity_group"], span["word"]) for span in spans] == [("LOC", "new york is")]
