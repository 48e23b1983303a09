"""Networks that read a text as a whole: a bag of n-grams, Hu's CNN, or a pretrained encoder."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import log
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet.models.byte_dropout import Dropout
from logicnet.models.word_encoders import WordEncoder, restore_encoder

MAX_GRAMS = 200_000


def _grams(words: Sequence[str]) -> set[str]:
    lower = [word.lower() for word in words]
    return {*lower, *map(" ".join, pairwise(lower))}


class Bag(nn.Module):
    """The sum of a vector for each word and pair of words, weighted by inverse document frequency."""

    rate = 10.0  # each vector is seldom updated, so it takes larger steps than the rest of the network
    rarity: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config, self.width = config, config["width"]
        self.ids = {gram: i for i, gram in enumerate(config["grams"])}
        self.vectors = nn.EmbeddingBag(len(self.ids) + 1, self.width, mode="sum")
        nn.init.zeros_(self.vectors.weight)
        self.register_buffer("rarity", torch.ones(len(self.ids)))

    @classmethod
    def of(cls, texts: Sequence[Sequence[str]], outputs: int) -> "Bag":
        counts = Counter(gram for words in texts for gram in _grams(words))
        common = sorted((g for g, n in counts.items() if n > 1 or " " not in g), key=lambda g: (-counts[g], g))[
            :MAX_GRAMS
        ]
        bag = cls({"kind": "bag", "grams": common, "width": min(outputs + 1, 32)})
        bag.rarity.copy_(torch.tensor([1 + log(len(texts) / counts[gram]) for gram in common]))
        return bag

    def prepare(self, words: Sequence[str]) -> list[int]:
        return sorted(self.ids[gram] for gram in _grams(words) if gram in self.ids)

    def forward(self, prepared: Sequence[list[int]]) -> Tensor:
        ids = torch.tensor([i for some in prepared for i in some], dtype=torch.long, device=self.rarity.device)
        lengths = torch.tensor([len(some) for some in prepared], device=ids.device)
        weights, rows = self.rarity[ids], torch.repeat_interleave(lengths)
        weights = weights * weights.new_zeros(len(prepared)).index_add(0, rows, weights**2)[rows].rsqrt()
        return self.vectors(ids, lengths.cumsum(0) - lengths, functional.dropout(weights, 0.3, self.training))


class Reader(nn.Module):
    """Word vectors go through Kim's CNN, as in Hu et al. (2016). A pretrained encoder's are averaged."""

    def __init__(self, encoder: WordEncoder) -> None:
        super().__init__()
        self.encoder, self.config = encoder, {"kind": "reader", "encoder": encoder.config}
        self.filters = nn.ModuleList(
            nn.Conv1d(encoder.width, 100, k) for k in (() if encoder.contextual else (3, 4, 5))
        )
        self.before, self.after = Dropout(0.2), Dropout(0.1 if encoder.contextual else 0.5)
        self.width = encoder.width if encoder.contextual else 300

    def prepare(self, words: Sequence[str]) -> tuple[int, Any]:
        return len(words), self.encoder.prepare(words)

    def forward(self, prepared: Sequence[tuple[int, Any]]) -> Tensor:
        vectors = self.encoder([text for _, text in prepared])
        lengths = torch.tensor([n for n, _ in prepared], device=vectors.device)[:, None]
        if self.encoder.contextual:
            return self.after(vectors.sum(1) / lengths.clamp(min=1))
        padded, pooled = functional.pad(self.before(vectors).mT, (4, 4)), []
        for convolution in self.filters:
            found = convolution(padded).relu()
            # Windows past a text's own margin are hidden, so that its answer does not depend on the batch.
            inside = torch.arange(found.shape[2], device=found.device) < lengths + 4
            pooled.append((found * inside[:, None]).amax(2))
        return self.after(torch.cat(pooled, 1))


def restore_tower(config: dict[str, Any]) -> Bag | Reader:
    return Bag(config) if config["kind"] == "bag" else Reader(restore_encoder(config["encoder"]))
