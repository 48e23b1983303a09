"""Decode a trained token classifier on WikiGold with and without the rules. Nothing is trained.

python benchmarks/ner_decoding.py wikigold.conll.txt
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

import logicnet as ln
from logicnet.automl.answering import answer, decoder_for
from logicnet.io.conll import read_conll
from logicnet.models.tagger import corpus_examples
from logicnet.models.tags import in_scheme, same_type_rule, span_f1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="dslim/bert-base-NER")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForTokenClassification.from_pretrained(options.model)
    tags = [model.config.id2label[i] for i in range(model.config.num_labels)]
    corpus, rules = in_scheme(read_conll(options.corpus), "bio", print, convert=True), ln.Rules.tagging(tags)
    words, scores = [sentence.words for sentence in corpus.sentences], {}
    for rows in torch.tensor([len(tokenizer.tokenize(" ".join(some))) for some in words]).argsort().split(32):
        batch = tokenizer([words[row] for row in rows], is_split_into_words=True, padding=True, return_tensors="pt")
        with torch.inference_mode():
            logits = model(**batch).logits
        for i, row in enumerate(rows.tolist()):
            scores[row] = logits[i, [batch.word_ids(i).index(word) for word in range(len(words[row]))]]

    def scorer(batch):
        return torch.nn.utils.rnn.pad_sequence(batch.inputs["logits"], True), batch.padded_given(book.layout)

    linked = {f"BIO + repeats @ {w}": ln.Rules(str(rules) + same_type_rule(tags, "bio", w)) for w in (1, 3)}
    for name, book in {"argmax": rules, "BIO": rules, **linked}.items():
        examples = corpus_examples(corpus, book.layout, "ignored")
        examples.inputs["logits"] = [scores[row] for row in range(len(words))]
        found = answer(decoder_for(book), examples, scorer, projected=name != "argmax", parts=("assignments", "holds"))
        predicted = [[tags[i] for i in some[:, 0]] for some in found.assignments.split(list(map(len, words)))]
        invalid = int((~found.holds[:, torch.tensor(book.hard)]).any(1).sum())
        f1 = span_f1([sentence.tags for sentence in corpus.sentences], predicted, "bio")
        print(f"{name}: {invalid} of {len(words)} sequences invalid, {f1}", flush=True)


if __name__ == "__main__":
    main()
