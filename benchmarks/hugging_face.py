"""A pretrained tagger on WikiGold: alone, with the BIO rules, and after `Trainer` and a checkpoint.

python benchmarks/hugging_face.py wikigold.conll.txt [MODEL]
"""

import random
import sys
import tempfile
from pathlib import Path

import transformers

import logicnet as ln
from logicnet.io.conll import read_conll
from logicnet.models.tags import in_scheme, span_f1

TEST_SENTENCES = 200
TRAINING_SENTENCES = 64


def report(title, sentences, predicted, model):
    rules = ln.Rules.tagging(model.config.id2label)
    invalid = sum(not rules.check([model.config.label2id[tag] for tag in tags]).all() for tags in predicted)
    scores = span_f1([tags for _, tags in sentences], predicted, "bio")
    print(f"{title}: {invalid} of {len(sentences)} invalid, strict F1 {scores['strict_f1']:.3f}", flush=True)


def tags_of(tagger, sentences):
    answers = tagger([words for words, _ in sentences], is_split_into_words=True, ignore_labels=[], batch_size=4)
    return [[word["entity"] for word in answer] for answer in answers]


def main(path, name="dslim/bert-base-NER"):
    corpus = in_scheme(read_conll(path), "bio", print, convert=True)
    sentences = [(list(sentence.words), list(sentence.tags)) for sentence in corpus.sentences]
    random.Random(0).shuffle(sentences)
    test = sorted(sentences[:TEST_SENTENCES], key=lambda sentence: len(sentence[0]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForTokenClassification.from_pretrained(name).requires_grad_(False)

    alone = []
    for words, _ in test:
        batch = tokenizer([words], is_split_into_words=True, return_tensors="pt")
        tags = model(**batch).logits.argmax(-1)[ln.hf.word_starts(batch)]
        alone.append([model.config.id2label[tag] for tag in tags.tolist()])
    report("argmax", test, alone, model)
    ln.hf.add_rules(model, ln.Rules.tagging(model.config.id2label))
    report("with rules", test, tags_of(ln.hf.pipeline(model, tokenizer), test), model)

    rows = []
    for words, tags in sentences[-TRAINING_SENTENCES:]:
        row = tokenizer(words, is_split_into_words=True)
        labels = [-100] * len(row["input_ids"])
        for word, tag in enumerate(tags):
            labels[row.word_to_tokens(word).start] = model.config.label2id[tag]
        rows.append({**row, "labels": labels})
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, num_train_epochs=1, learning_rate=2e-5, save_only_model=True, disable_tqdm=True
        )
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        transformers.Trainer(model.requires_grad_(), arguments, collator, rows, processing_class=tokenizer).train()
        (checkpoint,) = Path(folder).glob("checkpoint-*")
        tagger = ln.hf.pipeline(checkpoint)
    report("trained, from the checkpoint", test, tags_of(tagger, test), model)
    joined = [([word for words, _ in test[:100] for word in words], [tag for _, tags in test[:100] for tag in tags])]
    report(f"the same, on one text of {len(joined[0][0])} words", joined, tags_of(tagger, joined), model)


if __name__ == "__main__":
    main(*sys.argv[1:])
