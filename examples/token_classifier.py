"""Fine-tune a transformers token classifier under the BIO rules, save it, and load it as a pipeline.

python examples/token_classifier.py [MODEL [FOLDER [TEXT]]]

The three numbered lines are all that differs from plain transformers.
"""

import sys

from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
)

import logicnet as ln  # 1

SENTENCES = [
    ("We flew to New York .", "O O O B-LOC I-LOC O"),
    ("Ouagadougou is warm .", "B-LOC O O O"),
]


def encode(tokenizer, label2id, sentence, tags):
    """The usual labels: a word's tag on its first subword, and -100 everywhere else."""
    row = tokenizer(sentence.split(), is_split_into_words=True)
    labels = [-100] * len(row["input_ids"])
    for word, tag in enumerate(tags.split()):
        labels[row.word_to_tokens(word).start] = label2id[tag]
    return {**row, "labels": labels}


def main(name="dslim/bert-base-NER", folder="tagger", text="Ann Lee flew from New York to Ouagadougou."):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForTokenClassification.from_pretrained(name)
    ln.hf.add_rules(model, ln.Rules.tagging(model.config.id2label))  # 2

    trainer = Trainer(
        model,
        TrainingArguments(folder, num_train_epochs=1, save_strategy="no"),
        DataCollatorForTokenClassification(tokenizer),
        [encode(tokenizer, model.config.label2id, sentence, tags) for sentence, tags in SENTENCES],
        processing_class=tokenizer,
    )
    trainer.train()
    trainer.save_model()

    spans = ln.hf.pipeline(folder, aggregation_strategy="simple")(text)  # 3
    print([(span["word"], span["entity_group"]) for span in spans])
    return spans


if __name__ == "__main__":
    main(*sys.argv[1:])
