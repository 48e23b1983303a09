"""What `fit` asks of a network, and the default one for tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.language.layout import Layout
from logicnet.models.byte_dropout import Dropout
from logicnet.models.dataset import Dataset
from logicnet.models.features import Features, feature_column
from logicnet.models.tabular import find_column, rule_columns, table_examples
from logicnet.models.text_encoders import (
    BagOfNgrams,
    TextEncoder,
    TextEncoderSettings,
    build_text_encoder,
    restore_text_encoder,
)
from logicnet.models.text_givens import TextGiven
from logicnet.models.word_encoders import PretrainedEncoder
from logicnet.tensors.layout_index import layout_index_of
from logicnet.training.loop import Settings

EMBEDDING = 16
MANY_OUTPUTS = 32  # past this many logits a network is wider, and drops more
PRETRAINED_RATE = 38.4  # over an encoder's width, its share of the learning rate: 5e-5 for BERT


@dataclass(frozen=True)
class InputOptions:
    """How to read the features. Each field is an option of `logicnet fit`."""

    text: Sequence[str] = ()
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    given: Sequence[str] = ()
    givens_as_features: bool = False
    vectors: PathLike | None = None
    encoder: str | None = None


class BaseNetwork(nn.Module, ABC):
    """A network that also knows how to read its kind of file. `config` is JSON, and rebuilds it untrained.

    On any device it takes `Dataset` that lie on the CPU, and its logits come back there, where the rules run.
    """

    head: nn.Linear

    def __init__(self, config: dict[str, Any], layout: Layout) -> None:
        super().__init__()
        self.config, self.layout = config, layout
        self.derived = [TextGiven.parse(text, layout) for text in config["given"]]

    @abstractmethod
    def examples(self, data: Any, targets: bool | None) -> Dataset:
        """`targets` is True if every output must be there, False to read those that are, and None to read none."""

    @abstractmethod
    def settings(self, rows: int) -> Settings: ...

    def given(self, batch: Dataset, logits: Tensor) -> dict[str, Any]:
        """The givens of a batch, as the rules take them."""
        return batch.padded_given(self.layout)

    @property
    def pretrained(self) -> bool:
        return any(isinstance(module, PretrainedEncoder) for module in self.modules())

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        rates = dict.fromkeys(self.parameters(), rate)
        for module in self.modules():
            if isinstance(module, PretrainedEncoder):
                rates.update(dict.fromkeys(module.parameters(), rate * PRETRAINED_RATE / module.width))
            elif isinstance(module, BagOfNgrams):
                rates.update(dict.fromkeys(module.parameters(), rate * BagOfNgrams.rate))
        return [{"params": [p for p in rates if rates[p] == lr], "lr": lr} for lr in sorted(set(rates.values()))]


class TableNetwork(BaseNetwork):
    """Two dropout layers over numbers and embedded categories (one over word counts), and a tower for each text."""

    def __init__(self, config: dict[str, Any], layout: Layout, towers: Sequence[TextEncoder] | None = None) -> None:
        super().__init__(config, layout)
        self.features = features = Features(**config["features"])
        if towers is None:
            towers = list(map(restore_text_encoder, msgspec.convert(config["towers"], list[TextEncoderSettings])))
        self.towers: Any = nn.ModuleList(towers)
        self.levels = nn.Embedding(sum(1 + len(levels) for levels in features.categories.values()), EMBEDDING)
        self.levels.weight.data *= 0.3
        width = features.width + EMBEDDING * len(features.categories)
        hidden, (before, between) = config["hidden"] * bool(width), config["dropout"]
        sizes = (width, hidden)[: 1 if features.counts_words else 2]
        layers = [(nn.Linear(size, hidden), nn.GELU(), Dropout(between)) for size in sizes if width]
        self.body = nn.Sequential(Dropout(before), *(layer for group in layers for layer in group))
        self.head = nn.Linear(hidden + sum(tower.width for tower in towers), layout.width)
        self.peers = nn.ModuleList(TableNetwork({**config, "peers": 0}, layout) for _ in range(config["peers"]))

    @classmethod
    def of(cls, table: Table, layout: Layout, inputs: InputOptions) -> "TableNetwork":
        """An untrained network for the features of a training table."""
        text, categorical, ignore = (
            {table.need(n) for n in names} for names in (inputs.text, inputs.categorical, inputs.ignore)
        )
        taken = rule_columns(table, layout) | ignore
        columns = [column for column in table.columns if column not in taken]
        if inputs.givens_as_features or not columns:
            columns += filter(None, (find_column(table, name) for name in layout.givens))
        features = Features.of(table, columns, text, categorical)
        if not features.names:
            raise InputError(f"{table.source}: has no feature to learn from, only outputs and identifiers.")
        if not features.texts and (inputs.vectors or inputs.encoder or inputs.given):
            raise InputError(f"{table.source}: no column looks like text. Name one with --text.")
        towers = [
            build_text_encoder(table.raw_text(column), layout.width, inputs.vectors, inputs.encoder)
            for column in features.texts
        ]
        config = {
            "kind": "table",
            "features": asdict(features),
            "towers": msgspec.to_builtins([t.settings for t in towers]),
        }
        shape = {
            "hidden": 512 if layout.width > MANY_OUTPUTS else 256,
            "dropout": [0.25, 0.7 if layout.width > MANY_OUTPUTS else 0.4],
        }
        return cls({**config, **shape, "peers": 0, "given": list(inputs.given)}, layout, towers)

    def examples(self, data: Table, targets: bool | None) -> Dataset:
        found = table_examples(data, self.layout, targets, [derived.name for derived in self.derived])
        found.inputs.update(numbers=self.features.read_numbers(data), categories=self.features.read_categories(data))
        for i, (name, tower) in enumerate(zip(self.features.texts, self.towers, strict=True)):
            texts = data.raw_text(feature_column(data, name))
            found.inputs[f"text {i}"] = prepared = [tower.prepare(text) for text in texts]
            for derived in self.derived if i == 0 else ():
                if derived.kind == "has":
                    found.given[derived.name] = torch.tensor([derived.found_in(text) for text in texts])
                else:
                    parts = map(derived.part, texts)
                    found.inputs[f"part {derived.name}"] = [part and tower.prepare(part) for part in parts]
            if i == 0 and not isinstance(tower, BagOfNgrams):
                found = replace(found, lengths=torch.tensor([tower.length(text) for text in prepared]))
        return found

    def forward(self, batch: Dataset) -> Tensor:
        pieces = [tower(batch.inputs[f"text {i}"]) for i, tower in enumerate(self.towers)]
        if len(self.body) > 1:
            device = self.head.weight.device
            numbers, categories = (batch.inputs[name].to(device) for name in ("numbers", "categories"))  # type: ignore[union-attr]
            pieces.append(self.body(torch.cat([numbers, self.levels(categories).flatten(1)], 1)))
        logits = self.head(torch.cat(pieces, 1)).cpu()
        return sum((peer(batch) for peer in self.peers), logits) / (1 + len(self.peers)) if self.peers else logits

    def join(self, peer: BaseNetwork) -> None:
        """From now on, average the logits with those of another trained network."""
        self.peers.append(peer)
        self.config = {**self.config, "peers": len(self.peers)}

    @torch.no_grad()
    def given(self, batch: Dataset, logits: Tensor) -> dict[str, Any]:
        """A row whose text does not split reads the whole text in place of a part."""
        given, training = super().given(batch, logits), self.training
        for derived in [derived for derived in self.derived if derived.kind != "has"]:
            parts, scores = batch.inputs[f"part {derived.name}"], logits.clone()
            if rows := [row for row, part in enumerate(parts) if part is not None]:
                some = batch.take(torch.tensor(rows))
                some.inputs["text 0"] = some.inputs[f"part {derived.name}"]
                scores[rows] = self.eval()(some)
                self.train(training)
            given[derived.name] = layout_index_of(self.layout).log_probs(scores)[:, derived.column].exp()
        return given

    def settings(self, rows: int) -> Settings:
        if self.pretrained:
            return Settings(epochs=3, batch_size=32, patience=2, weight_decay=0.01, clip=1.0, decay=True)
        size = 64 if rows < 20_000 else 256
        steps = rows / size
        epochs, patience = max(round(min(20_000 / steps, 400)), 20), max(round(min(400 / steps, 25)), 3)
        rate = 4e-4 if self.features.counts_words else 1.5e-3
        return Settings(epochs, size, rate, weight_decay=0.3, patience=patience, average=0.99)
