"""Add the BIO rules to a transformers token classifier. The four numbered lines are all that is new.

python examples/token_classifier.py [MODEL]
"""

import sys

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

import logicnet as ln  # 1


def main(name="dslim/bert-base-NER", text="Ann Lee flew from New York to Ouagadougou ."):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForTokenClassification.from_pretrained(name)
    batch = tokenizer([text.split()], is_split_into_words=True, return_tensors="pt")
    words = batch.word_ids(0)
    first = torch.tensor([[word is not None and words.index(word) == i for i, word in enumerate(words)]])
    logits = model(**batch).logits

    rules = ln.Rules.tagging(model.config.id2label)  # 2
    tags = rules.predict(logits, mask=first)  # 3: in place of argmax; -100 off each word's first subword
    ln.ConditionalLoss(rules)(logits, tags).backward()  # 4: to train, pass the usual labels with their -100

    named = [model.config.id2label[tag] for tag in tags[first].tolist()]
    print(list(zip(text.split(), named, strict=True)))
    return named


if __name__ == "__main__":
    main(*sys.argv[1:])
