"""Hu's "but" rule on a network of your own: in "A but B", the sentence should agree with B."""

import torch
from torch import nn

import logicnet as ln

rules = ln.Rules("""
    label positive
    given has_but, s      # s: the network's own p(positive) on the clause after "but"
    but @ 1: has_but -> mean(positive -> s, s -> positive)
""")
TRAIN = {"great acting": 1, "a great plot": 1, "lovely music": 1, "dull acting": 0, "a dull plot": 0, "awful music": 0}
UNLABELLED = ["dull acting but lovely music", "a great plot but awful music"]
VOCABULARY = sorted({word for text in [*TRAIN, *UNLABELLED] for word in text.split()})


def bags(texts):
    return torch.tensor([[float(word in text.split()) for word in VOCABULARY] for text in texts])


def givens(network, texts):
    clauses = [text.partition(" but ")[2] for text in texts]
    return {"has_but": [bool(clause) for clause in clauses], "s": network(bags(clauses))[:, 0].sigmoid().detach()}


def main():
    torch.manual_seed(0)
    network, texts = nn.Linear(len(VOCABULARY), 1), [*TRAIN, *UNLABELLED]
    targets = torch.tensor([[TRAIN.get(text, -100)] for text in texts])
    loss, optimizer = ln.DistillationLoss(rules, strength=6), torch.optim.Adam(network.parameters(), 0.2)
    for epoch in range(30):
        optimizer.zero_grad()
        loss(network(bags(texts)), targets, givens(network, texts), epoch=epoch).backward()
        optimizer.step()
    tests = ["great acting and a great plot but awful", "dull acting and a dull plot but lovely"]
    logits = network(bags(tests))
    teacher = rules.teacher(logits, givens(network, tests), strength=6)
    for text, p, q in zip(tests, logits.sigmoid().tolist(), teacher.marginals.tolist(), strict=True):
        print(f"{text}: student {p[0]:.2f}, teacher {q[0]:.2f}")
    return logits.sigmoid()[:, 0], teacher.marginals[:, 0]


if __name__ == "__main__":
    main()
