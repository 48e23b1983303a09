"""Train a tagger through the BIO rules, so that every sequence it predicts is valid."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import logicnet as ln

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
SENTENCES = {
    "ann lee saw new york": "B-PER I-PER O B-LOC I-LOC",
    "york is old": "B-LOC O O",
    "we saw lee": "O O B-PER",
}
VOCABULARY = sorted({word for text in SENTENCES for word in text.split()})


def encode(texts, names, padding):
    return pad_sequence([torch.tensor([names.index(word) for word in text.split()]) for text in texts], True, padding)


def main():
    torch.manual_seed(0)
    rules, network = ln.Rules.tagging(TAGS, scheme="bio"), nn.Embedding(len(VOCABULARY), len(TAGS))
    words, targets = encode(SENTENCES, VOCABULARY, 0), encode(SENTENCES.values(), TAGS, -100)
    loss, optimizer = ln.ConditionalLoss(rules), torch.optim.Adam(network.parameters(), 0.3)
    for _ in range(40):
        optimizer.zero_grad()
        loss(network(words), targets).backward()  # positions whose target is -100 are taken out
        optimizer.step()
    # The network sees one word at a time. Only the rules tell "lee" after "ann" from "lee" alone.
    tags = [TAGS[i] for i in rules.predict(network(encode(["lee saw ann lee"], VOCABULARY, 0)))[0]]
    print(tags)
    return tags


if __name__ == "__main__":
    main()
