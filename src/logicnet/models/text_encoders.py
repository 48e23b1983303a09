"""Networks that read a text as a whole: a bag of n-grams, Kim's CNN, or a pretrained encoder."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import log
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from logicnet._words import split_at_marks, split_words
from logicnet.io.files import PathLike
from logicnet.models.byte_dropout import ByteDropout
from logicnet.models.word_encoders import (
    PretrainedEncoder,
    PretrainedSettings,
    Size,
    TokenWindows,
    WordEncoder,
    WordEncoderSettings,
    build_encoder,
    require_distinct,
    require_one_source,
    restore_encoder,
)

MAX_GRAMS = 200_000
MAX_BAG_WIDTH = 32
FILTER_SIZES = (3, 4, 5)
FILTERS = 100  # of each size


class BagSettings(msgspec.Struct, tag="bag", tag_field="kind"):
    """What rebuilds a `BagOfNgrams`. `keeps_marks` is as in `WordTableSettings`."""

    grams: list[str]
    width: Size
    keeps_marks: bool = False

    def __post_init__(self) -> None:
        require_distinct(self.grams, "grams")


class WordReaderSettings(msgspec.Struct, tag="reader", tag_field="kind"):
    """What rebuilds a `TextCNN` or a `PooledEncoder`."""

    encoder: WordEncoderSettings


TextEncoderSettings = BagSettings | WordReaderSettings


class TextEncoder(nn.Module, ABC):
    """`encoder([encoder.prepare(text), ...])` is [batch, width].

    Attributes:
        width: The length of a text's vector.
        settings: With the state dict, all that `restore_text_encoder` needs.
    """

    width: int
    settings: TextEncoderSettings

    @abstractmethod
    def prepare(self, text: str) -> Any:
        """Do the string work for one text, just as it was written. Keep the result between epochs."""

    @abstractmethod
    def length(self, prepared: Any) -> int:
        """How long a prepared text is. Batches of like lengths need less padding."""


def build_text_encoder(
    texts: Sequence[str], outputs: int, vectors: PathLike | None = None, model: str | None = None
) -> TextEncoder:
    """An untrained encoder: a bag of n-grams, with `vectors` a CNN, and with `model` that Hugging Face encoder.

    Args:
        texts: The training texts.
        outputs: The number of logits that the vector will feed.
        vectors: A GloVe file.
        model: A Hugging Face name or folder.

    >>> encoder = build_text_encoder(["a good film", "a bad film"], outputs=1)
    >>> encoder([encoder.prepare("a good plot")]).shape
    torch.Size([1, 2])
    """
    require_one_source(vectors, model)
    if model is not None:
        return PooledEncoder(PretrainedEncoder.fetch(model, running_text=True))
    words = [split_words(_normalized(text)) for text in texts]
    if vectors is not None:
        return TextCNN(build_encoder(words, vectors))
    return BagOfNgrams.of(words, outputs)


def restore_text_encoder(settings: TextEncoderSettings) -> TextEncoder:
    """An encoder of the saved shape, ready for `load_state_dict`."""
    if isinstance(settings, BagSettings):
        return BagOfNgrams(settings)
    if isinstance(settings.encoder, PretrainedSettings):
        return PooledEncoder(PretrainedEncoder(settings.encoder))
    return TextCNN(restore_encoder(settings.encoder))


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _grams(words: Sequence[str]) -> set[str]:
    lower = [word.lower() for word in words]
    return {*lower, *map(" ".join, pairwise(lower))}


class BagOfNgrams(TextEncoder):
    """The sum of a vector for each word and pair of words, weighted by inverse document frequency."""

    rate = 10.0  # each vector is seldom updated, so it takes larger steps than the rest of the network
    rarity: Tensor
    settings: BagSettings

    def __init__(self, settings: BagSettings) -> None:
        super().__init__()
        self.settings = settings
        self.width = settings.width
        self.ids = {gram: row for row, gram in enumerate(settings.grams)}
        self.vectors = nn.EmbeddingBag(len(self.ids) + 1, self.width, mode="sum")
        nn.init.zeros_(self.vectors.weight)
        self.register_buffer("rarity", torch.ones(len(self.ids)))

    @classmethod
    def of(cls, texts: Sequence[Sequence[str]], outputs: int) -> "BagOfNgrams":
        """A bag of the texts' words, and of their pairs of words that recur."""
        counts = Counter(gram for words in texts for gram in _grams(words))
        useful = [gram for gram, count in counts.items() if count > 1 or " " not in gram]
        common = sorted(useful, key=lambda gram: (-counts[gram], gram))[:MAX_GRAMS]
        bag = cls(BagSettings(common, min(outputs + 1, MAX_BAG_WIDTH), keeps_marks=True))
        bag.rarity.copy_(torch.tensor([1 + log(len(texts) / counts[gram]) for gram in common]))
        return bag

    def prepare(self, text: str) -> list[int]:
        split = split_words if self.settings.keeps_marks else split_at_marks
        return sorted(self.ids[gram] for gram in _grams(split(_normalized(text))) if gram in self.ids)

    def length(self, prepared: list[int]) -> int:
        return len(prepared)

    def forward(self, prepared: Sequence[list[int]]) -> Tensor:
        device = self.rarity.device
        ids = torch.tensor([row for text in prepared for row in text], dtype=torch.long, device=device)
        lengths = torch.tensor([len(text) for text in prepared], device=device)
        texts = torch.repeat_interleave(lengths)
        weights = self.rarity[ids]
        squared_norms = weights.new_zeros(len(prepared)).index_add(0, texts, weights**2)
        weights = functional.dropout(weights * squared_norms[texts].rsqrt(), 0.3, self.training)
        return self.vectors(ids, lengths.cumsum(0) - lengths, weights)


class TextCNN(TextEncoder):
    """Word vectors go through Kim's CNN, as in Hu et al. (2016)."""

    def __init__(self, encoder: WordEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.settings = WordReaderSettings(encoder.settings)
        self.width = FILTERS * len(FILTER_SIZES)
        self.filters = nn.ModuleList(nn.Conv1d(encoder.width, FILTERS, size) for size in FILTER_SIZES)
        self.before = ByteDropout(0.2)
        self.after = ByteDropout(0.5)

    def prepare(self, text: str) -> Tensor:
        return self.encoder.prepare(self.encoder.split(_normalized(text)))

    def length(self, prepared: Tensor) -> int:
        return len(prepared)

    def forward(self, prepared: Sequence[Tensor]) -> Tensor:
        vectors = self.encoder(prepared)
        lengths = torch.tensor([len(text) for text in prepared], device=vectors.device)[:, None]
        margin = max(FILTER_SIZES) - 1
        padded = functional.pad(self.before(vectors).mT, (margin, margin))
        pooled = []
        for convolution in self.filters:
            found = convolution(padded).relu()
            # Windows past a text's own margin are hidden, so that its answer does not depend on the batch.
            inside = torch.arange(found.shape[2], device=found.device) < lengths + margin
            pooled.append((found * inside[:, None]).amax(2))
        return self.after(torch.cat(pooled, 1))


class PooledEncoder(TextEncoder):
    """The mean of a pretrained encoder's vectors."""

    def __init__(self, encoder: PretrainedEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.settings = WordReaderSettings(encoder.settings)
        self.width = encoder.width
        self.after = ByteDropout(0.1)

    def prepare(self, text: str) -> TokenWindows:
        if self.encoder.settings.running_text:
            return self.encoder.prepare_text(text)
        # A model of format version 1 was fine-tuned on words.
        return self.encoder.prepare(self.encoder.split(_normalized(text)))

    def length(self, prepared: TokenWindows) -> int:
        return prepared.length

    def forward(self, prepared: Sequence[TokenWindows]) -> Tensor:
        vectors = self.encoder(prepared)
        lengths = torch.tensor([text.length for text in prepared], device=vectors.device)[:, None]
        return self.after(vectors.sum(1) / lengths.clamp(min=1))
