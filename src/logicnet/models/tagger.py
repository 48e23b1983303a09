"""The default network for tagged sentences: a BiLSTM over words and their spelling, or a pretrained encoder."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from logicnet.errors import InputError, Message, Option, did_you_mean
from logicnet.io.conll import Corpus, Sentence
from logicnet.language.layout import Layout
from logicnet.models.byte_dropout import ByteDropout
from logicnet.models.dataset import Column, Dataset, TargetUse
from logicnet.models.network_settings import TaggerSettings
from logicnet.models.networks import BaseNetwork, InputOptions
from logicnet.models.sentence_fields import read_row_targets
from logicnet.models.tags import REPEATS, tag_names, tag_position
from logicnet.models.targets import Targets
from logicnet.models.text_givens import TextGiven
from logicnet.models.word_encoders import WordEncoder, build_encoder, restore_encoder
from logicnet.tensors.inputs import of_the_row
from logicnet.tensors.plain import UNKNOWN
from logicnet.training.loop import Settings

HIDDEN = 100
DOCUMENT = 128  # sentences that links reach across
TABLE_OPTIONS = ("text", "categorical", "ignore", "keep", "givens_as_features")


class Tagger(BaseNetwork):
    """Gives logits [sentences, longest, width]. Those of a row output, such as an intent, are alike at every token."""

    settings: TaggerSettings

    def __init__(self, settings: TaggerSettings, layout: Layout, encoder: WordEncoder | None = None) -> None:
        super().__init__(settings, layout)
        self.scheme = settings.scheme
        self.encoder = encoder or restore_encoder(settings.encoder)
        # Two one-way layers and not one two-way layer: on padded batches they are exact without packing, which is slow.
        self.ways = nn.ModuleList()
        if self.pretrained:
            self.dropout = ByteDropout(0.1)
            self.head = nn.Linear(self.encoder.width, layout.width)
        else:
            self.ways.extend(nn.LSTM(self.encoder.width, HIDDEN, batch_first=True) for _ in range(2))
            self.dropout = ByteDropout(0.5)
            self.head = nn.Linear(2 * HIDDEN, layout.width)

    @classmethod
    def of(cls, corpus: Corpus, layout: Layout, inputs: InputOptions, scheme: str | None) -> "Tagger":
        """An untrained network for the words of a training corpus."""
        for name in TABLE_OPTIONS:
            if getattr(inputs, name):
                raise InputError(Option(name), f" is for tables, and {corpus.source} is read as tagged sentences.")
        words = (sentence.words for sentence in corpus.sentences)
        encoder = build_encoder(words, inputs.vectors, inputs.encoder, spelling=True)
        return cls(TaggerSettings(encoder.settings, list(inputs.given), scheme), layout, encoder)

    def examples(self, data: Corpus, targets: TargetUse) -> Dataset:
        found = corpus_examples(data, self.layout, targets, self.text_givens)
        found.inputs["words"] = [self.encoder.prepare(sentence.words) for sentence in data.sentences]
        return found

    def forward(self, batch: Dataset) -> Tensor:
        vectors = self.dropout(self.encoder(batch.inputs["words"]))
        assert batch.lengths is not None
        if self.pretrained:
            return self._logits(vectors, batch.lengths)
        longest = vectors.shape[1]
        # Reverses each sentence and leaves its padding at the end. Doing so twice restores the order.
        reversal = (batch.lengths[:, None] - 1 - torch.arange(longest)) % longest
        reversal = reversal[..., None].to(vectors.device)
        backward, _ = self.ways[1](vectors.gather(1, reversal.expand_as(vectors)))
        forward, _ = self.ways[0](vectors)
        states = torch.cat([forward, backward.gather(1, reversal.expand_as(backward))], 2)
        return self._logits(self.dropout(states), batch.lengths)

    def _logits(self, states: Tensor, lengths: Tensor) -> Tensor:
        """A row output is read off the greatest value of each feature in its sentence."""
        logits = self.head(states).cpu()
        if not self.layout.mixed:
            return logits
        padding = (torch.arange(logits.shape[1]) >= lengths[:, None]).to(states.device)
        pooled = self.head(states.masked_fill(padding[..., None], -torch.inf).amax(1, keepdim=True)).cpu()
        return torch.where(of_the_row(self.layout, self.layout.width, logits.device), pooled, logits)

    def training_settings(self, rows: int) -> Settings:
        if self.pretrained:
            return Settings(epochs=4, batch_size=16, patience=2, weight_decay=0.01, clip=1.0, decay=True)
        patience = max(round(min(600 * 32 / rows, 40)), 3)  # about 600 steps
        return Settings(
            epochs=10 * patience, batch_size=32, learning_rate=5e-3, patience=patience, clip=5.0, average=0.98
        )


def corpus_examples(
    corpus: Corpus, layout: Layout, targets: TargetUse, text_givens: Sequence[TextGiven] = ()
) -> Dataset:
    """A corpus's sentences with their tags, givens and links, and no inputs yet.

    Args:
        corpus: The sentences.
        layout: The declarations of the rules, which have one class along the sequence.
        targets: With "ignored", the file's tags are not read.
        text_givens: How to work out each given, since the file has no column for one.
    """
    tags_at = tag_position(layout)
    sentences = corpus.sentences
    given = {source.name: _marks(source, sentences, layout) for source in text_givens}
    groups = None
    for declaration in layout.of_kind("given", "link"):
        if declaration.kind == "link" and declaration.name == REPEATS:
            given[REPEATS], groups = _repeats(sentences)
        elif declaration.name not in given:
            option = Option("given", f"{declaration.name}=has:WORD")
            raise InputError(
                f'{corpus.source}: tagged sentences have no column for "{declaration.name}".',
                hint=Message("In fit, a given comes from ", option, f', and the one link is "{REPEATS}".'),
            )
    lengths = torch.tensor([len(sentence.words) for sentence in sentences])
    codes = torch.full((int(lengths.sum()), len(layout.outputs)), UNKNOWN)
    codes[lengths.cumsum(0) - lengths] = read_row_targets(corpus, layout, targets)
    if targets != "ignored":
        codes[:, tags_at] = _read_tags(corpus, layout)
    return Dataset(
        inputs={},
        targets=Targets.of(layout, list(codes.split(lengths.tolist()))),
        given=given,
        place=corpus.place,
        lines=torch.tensor([sentence.lines[0] for sentence in sentences]),
        indices=torch.arange(len(sentences)),
        groups=groups,
        lengths=lengths,
    )


def _read_tags(corpus: Corpus, layout: Layout) -> Tensor:
    """[tokens]."""
    names = tag_names(layout)
    codes: dict[str | None, int] = {name: position for position, name in enumerate(names)}
    codes[None] = UNKNOWN
    for sentence in corpus.sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=True):
            if tag not in codes:
                advice = did_you_mean(str(tag), names)
                raise InputError(f'{corpus.place} {line}: "{tag}" is not a tag of the rules.{advice}')
    return torch.tensor([codes[tag] for sentence in corpus.sentences for tag in sentence.tags])


def _marks(source: TextGiven, sentences: Sequence[Sentence], layout: Layout) -> Column:
    """Where the given's phrase starts in each sentence, or if the given is no sequence, whether it occurs."""
    marks = []
    for sentence in sentences:
        starts = torch.tensor(source.places(sentence.words), dtype=torch.long)
        marks.append(torch.bincount(starts, minlength=len(sentence.words)))
    if layout.declared[source.name].sequence:
        return marks
    return torch.stack([mark.any() for mark in marks])


def _repeats(sentences: Sequence[Sentence]) -> tuple[list[Tensor], Tensor]:
    """A key for each token that may be a name, equal for equal words and 0 otherwise, and each sentence's group."""
    keys = []
    groups: list[int] = []
    for _, members in groupby(sentences, lambda sentence: sentence.document):
        document = list(members)
        for start in range(0, len(document), DOCUMENT):
            group = document[start : start + DOCUMENT]
            key_of = {word: key for key, word in enumerate(sorted(_names(group)), 1)}
            keys += [torch.tensor([key_of.get(word, 0) for word in sentence.words]) for sentence in group]
            groups += [len(groups)] * len(group)
    return keys, torch.tensor(groups)


def _names(sentences: Sequence[Sentence]) -> set[str]:
    """The words of two letters or more that are capitalised inside some sentence, and never in lower case."""
    seen = Counter(word for sentence in sentences for word in sentence.words)
    inner = {word for sentence in sentences for word in sentence.words[1:]}
    return {word for word in inner if len(word) > 1 and word[0].isupper() and word.lower() not in seen}
