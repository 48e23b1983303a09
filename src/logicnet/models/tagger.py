"""The default network for CoNLL files: a BiLSTM over words and their spelling, or a pretrained encoder."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from logicnet.errors import InputError, did_you_mean
from logicnet.io.conll import Corpus, Sentence
from logicnet.language.layout import Layout
from logicnet.models.byte_dropout import Dropout
from logicnet.models.dataset import Column, Dataset
from logicnet.models.networks import BaseNetwork, InputOptions
from logicnet.models.tags import REPEATS
from logicnet.models.text_givens import TextGiven
from logicnet.models.word_encoders import WordEncoder, WordEncoderSettings, build_encoder, restore_encoder
from logicnet.tensors.plain import UNKNOWN
from logicnet.training.loop import Settings

HIDDEN = 100
DOCUMENT = 128  # sentences that links reach across


class Tagger(BaseNetwork):
    def __init__(self, config: dict[str, Any], layout: Layout, encoder: WordEncoder | None = None) -> None:
        super().__init__(config, layout)
        self.encoder = encoder or restore_encoder(msgspec.convert(config["encoder"], WordEncoderSettings))
        # Two one-way layers and not one two-way layer: on padded batches they are exact without packing, which is slow.
        self.ways = nn.ModuleList(
            nn.LSTM(self.encoder.width, HIDDEN, batch_first=True) for _ in range(0 if self.pretrained else 2)
        )
        self.dropout = Dropout(0.1 if self.pretrained else 0.5)
        self.head = nn.Linear(self.encoder.width if self.pretrained else 2 * HIDDEN, layout.width)

    @classmethod
    def of(cls, corpus: Corpus, layout: Layout, inputs: InputOptions, scheme: str | None) -> "Tagger":
        for name in ("text", "categorical", "ignore", "givens_as_features"):
            if getattr(inputs, name):
                raise InputError(f"--{name.replace('_', '-')} is for tables, and {corpus.source} is read as CoNLL.")
        encoder = build_encoder((s.words for s in corpus.sentences), inputs.vectors, inputs.encoder, spelling=True)
        settings = msgspec.to_builtins(encoder.settings)
        config = {"kind": "tagger", "encoder": settings, "given": list(inputs.given), "scheme": scheme}
        return cls(config, layout, encoder)

    def examples(self, data: Corpus, targets: bool | None) -> Dataset:
        found = corpus_examples(data, self.layout, targets, self.derived)
        found.inputs["words"] = [self.encoder.prepare(sentence.words) for sentence in data.sentences]
        return found

    def forward(self, batch: Dataset) -> Tensor:
        vectors = self.dropout(self.encoder(batch.inputs["words"]))
        if self.pretrained:
            return self.head(vectors).cpu()
        assert batch.lengths is not None
        back = ((batch.lengths[:, None] - 1 - torch.arange(vectors.shape[1])) % vectors.shape[1])[..., None]
        back = back.to(vectors.device)
        later = self.ways[1](vectors.gather(1, back.expand_as(vectors)))[0]
        both = torch.cat([self.ways[0](vectors)[0], later.gather(1, back.expand_as(later))], 2)
        return self.head(self.dropout(both)).cpu()

    def settings(self, rows: int) -> Settings:
        if self.pretrained:
            return Settings(epochs=4, batch_size=16, patience=2, weight_decay=0.01, clip=1.0, decay=True)
        patience = max(round(min(600 * 32 / rows, 40)), 3)
        return Settings(
            epochs=10 * patience, batch_size=32, learning_rate=5e-3, patience=patience, clip=5.0, average=0.98
        )


def corpus_examples(corpus: Corpus, layout: Layout, targets: bool | None, derived: Sequence[TextGiven] = ()) -> Dataset:
    """Examples with no inputs yet. With `targets` None, the file's tags are not read."""
    if not layout.single_class:
        raise InputError('Rules for a CoNLL file declare one output, such as "class tag[*]: O, B, I".')
    sentences, given, groups = corpus.sentences, dict[str, Column](), None
    for source in derived:
        starts = [torch.tensor(source.places(sentence.words), dtype=torch.long) for sentence in sentences]
        marks = [torch.bincount(at, minlength=len(s.words)) for at, s in zip(starts, sentences, strict=True)]
        given[source.name] = marks if layout.declared[source.name].sequence else torch.stack([m.any() for m in marks])
    for declaration in layout.of_kind("given", "link"):
        if (declaration.kind, declaration.name) == ("link", REPEATS):
            given[REPEATS], groups = _repeats(sentences)
        elif declaration.name not in given:
            raise InputError(
                f'A CoNLL file has no column for "{declaration.name}". In fit, a given comes from --given '
                f'{declaration.name}=has:WORD, and the one link is "{REPEATS}".'
            )
    names = {None: UNKNOWN} | {str(value): position for position, value in enumerate(layout.outputs[0].values)}
    for sentence in sentences if targets is not None else ():
        for tag, line in zip(sentence.tags, sentence.lines, strict=True):
            if tag not in names:
                hint = did_you_mean(str(tag), filter(None, names))
                raise InputError(f'{corpus.place} {line}: "{tag}" is not a tag of the rules.{hint}')
    tags = [torch.tensor([[UNKNOWN if targets is None else names[tag]] for tag in s.tags]) for s in sentences]
    lines, lengths = torch.tensor([(s.lines[0], len(s.words)) for s in sentences]).unbind(1)
    return Dataset({}, tags, given, corpus.place, lines, groups, lengths)


def _repeats(sentences: Sequence[Sentence]) -> tuple[list[Tensor], Tensor]:
    """A number for each token that may be a name, equal for equal words and 0 otherwise, and each sentence's document.

    A name is a word of two letters or more that is capitalised somewhere inside a sentence of its document, and is
    never in lower case there.
    """
    marks, groups = [], list[int]()
    for _, members in groupby(sentences, lambda sentence: sentence.document):
        document = list(members)
        for start in range(0, len(document), DOCUMENT):
            some = document[start : start + DOCUMENT]
            seen = Counter(word for sentence in some for word in sentence.words)
            names = {w for s in some for w in s.words[1:] if w[:1].isupper() and len(w) > 1 and w.lower() not in seen}
            numbers = {word: number for number, word in enumerate(sorted(names), 1)}
            marks += [torch.tensor([numbers.get(word, 0) for word in sentence.words]) for sentence in some]
            groups += [len(groups)] * len(some)
    return marks, torch.tensor(groups)
