"""The default network for tables."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import torch
from torch import Tensor, nn

from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.features import feature_column
from logicnet.io.table import Table
from logicnet.language.layout import Layout
from logicnet.models.byte_dropout import ByteDropout
from logicnet.models.dataset import BatchGivens, Dataset, TargetUse
from logicnet.models.features import Features
from logicnet.models.network_settings import NumberScaling, TableSettings
from logicnet.models.networks import BaseNetwork, InputOptions
from logicnet.models.tabular import given_columns, table_examples
from logicnet.models.targets import Targets
from logicnet.models.text_encoders import BagOfNgrams, TextEncoder, build_text_encoder, restore_text_encoder
from logicnet.tensors.layout_index import layout_index_of
from logicnet.training.loop import Settings

EMBEDDING = 16
MANY_OUTPUTS = 32  # past this many logits a network is wider, and drops more


class TableNetwork(BaseNetwork):
    """Two dropout layers over numbers and embedded categories (one over word counts), and an encoder for each text.

    Givens that come from text read the first of `features.texts`.
    """

    settings: TableSettings

    def __init__(self, settings: TableSettings, layout: Layout, encoders: Sequence[TextEncoder] | None = None) -> None:
        super().__init__(settings, layout)
        self.features = Features.restored(settings.features)
        if encoders is None:
            encoders = [restore_text_encoder(encoder) for encoder in settings.text_encoders]
        self.text_encoders = list(encoders)
        self.towers = nn.ModuleList(encoders)  # registers them, under the name that saved weights have
        levels = sum(1 + len(levels) for levels in self.features.categories.values())
        self.levels = nn.Embedding(levels, EMBEDDING)
        self.levels.weight.data *= 0.3
        input_dropout, hidden_dropout = settings.dropout
        self.body = nn.Sequential(ByteDropout(input_dropout))
        width = self.features.width + EMBEDDING * len(self.features.categories)
        if self.has_columns:
            for _ in range(1 if self.features.counts_words else 2):
                self.body.extend([nn.Linear(width, settings.hidden), nn.GELU(), ByteDropout(hidden_dropout)])
                width = settings.hidden
        self.head = nn.Linear(width + sum(encoder.width for encoder in encoders), layout.width)
        alone = msgspec.structs.replace(settings, ensemble=0)
        self.ensemble = nn.ModuleList(TableNetwork(alone, layout) for _ in range(settings.ensemble))

    @classmethod
    def of(cls, table: Table, layout: Layout, inputs: InputOptions) -> "TableNetwork":
        """An untrained network for the features of a training table."""
        features = _choose_features(table, layout, inputs)
        encoders = [
            build_text_encoder(table.raw_text(column), layout.width, inputs.vectors, inputs.encoder)
            for column in features.texts
        ]
        wide = layout.width > MANY_OUTPUTS
        settings = TableSettings(
            features=features,
            text_encoders=[encoder.settings for encoder in encoders],
            hidden=512 if wide else 256,
            dropout=(0.25, 0.7 if wide else 0.4),
            given=list(inputs.given),
            ensemble=0,
        )
        return cls(settings, layout, encoders)

    @property
    def has_columns(self) -> bool:
        """Whether it reads any numbers or categories, and not text alone."""
        return bool(self.features.numbers or self.features.categories)

    @property
    def spread(self) -> Sequence[float]:
        return self.settings.scaling.spread

    def scale_numbers(self, targets: Targets) -> None:
        centre = targets.numbers.nanmean(0).nan_to_num()
        spread = (targets.numbers - centre).square().nanmean(0).sqrt().nan_to_num()
        scaling = NumberScaling(centre.tolist(), spread.masked_fill(spread == 0, 1).tolist())
        self.settings = msgspec.structs.replace(self.settings, scaling=scaling)

    def examples(self, data: Table, targets: TargetUse) -> Dataset:
        data = replace(data, targets=self.features.targets)
        found = table_examples(data, self.layout, targets, skip=[given.name for given in self.text_givens])
        raw = self.features.read_raw(data)
        found.inputs["raw"] = torch.from_numpy(raw)
        found.inputs["numbers"] = self.features.squashed(raw)
        found.inputs["categories"] = self.features.embedding_rows(raw)
        columns = [data.raw_text(feature_column(data, name)) for name in self.features.texts]
        for position, (texts, encoder) in enumerate(zip(columns, self.text_encoders, strict=True)):
            found.inputs[f"text {position}"] = [encoder.prepare(text) for text in texts]
        if not columns:
            return found
        encoder = self.text_encoders[0]
        for given in self.text_givens:
            if given.kind == "has":
                found.given[given.name] = torch.tensor([given.found_in(text) for text in columns[0]])
            else:
                parts = [given.part(text) for text in columns[0]]
                found.inputs[f"part {given.name}"] = [None if part is None else encoder.prepare(part) for part in parts]
        if isinstance(encoder, BagOfNgrams):  # which pads nothing
            return found
        return replace(found, lengths=torch.tensor([encoder.length(text) for text in found.inputs["text 0"]]))

    def forward(self, batch: Dataset) -> Tensor:
        pieces = [encoder(batch.inputs[f"text {position}"]) for position, encoder in enumerate(self.text_encoders)]
        if self.has_columns:
            device = self.head.weight.device
            categories = self.levels(batch.tensor("categories").to(device)).flatten(1)
            pieces.append(self.body(torch.cat([batch.tensor("numbers").to(device), categories], 1)))
        logits = self.head(torch.cat(pieces, 1)).cpu()
        if not self.ensemble:
            return logits
        return sum((member(batch) for member in self.ensemble), logits) / (1 + len(self.ensemble))

    def logits(self, batch: Dataset) -> Tensor:
        logits = self(batch)
        if not batch.targets.has_numbers:
            return logits
        logits = logits.double()
        scaling = self.settings.scaling
        columns = layout_index_of(self.layout).spread(batch.targets.is_number)
        numbers = logits[:, columns] * logits.new_tensor(scaling.spread) + logits.new_tensor(scaling.centre)
        return logits.masked_scatter(columns.expand_as(logits), numbers)

    def add_member(self, member: BaseNetwork) -> None:
        """From now on, average the logits with those of another trained network."""
        self.ensemble.append(member)
        self.settings = msgspec.structs.replace(self.settings, ensemble=len(self.ensemble))

    @torch.no_grad()
    def given(self, batch: Dataset, logits: Tensor) -> BatchGivens:
        """A row whose text does not split reads the whole text in place of a part."""
        found = super().given(batch, logits)
        for given in self.text_givens:
            if given.kind == "has":
                continue
            scores = logits.clone()
            rows = [row for row, part in enumerate(batch.inputs[f"part {given.name}"]) if part is not None]
            if rows:
                parts = batch.take(torch.tensor(rows))
                parts.inputs["text 0"] = parts.inputs[f"part {given.name}"]
                was_training = self.training
                scores[rows] = self.eval()(parts).to(scores.dtype)
                self.train(was_training)
            found[given.name] = layout_index_of(self.layout).log_probs(scores)[:, given.column].exp()
        return found

    def training_settings(self, rows: int) -> Settings:
        if self.pretrained:
            return Settings(epochs=3, batch_size=32, patience=2, weight_decay=0.01, clip=1.0, decay=True)
        batch_size = 64 if rows < 20_000 else 256
        steps = rows / batch_size
        return Settings(
            epochs=max(round(min(20_000 / steps, 400)), 20),
            batch_size=batch_size,
            learning_rate=4e-4 if self.features.counts_words else 1.5e-3,
            weight_decay=0.3,
            patience=max(round(min(400 / steps, 25)), 3),
            average=0.99,
        )


def _choose_features(table: Table, layout: Layout, inputs: InputOptions) -> Features:
    text = [table.need(name) for name in inputs.text]
    ignore = list(inputs.ignore)
    if inputs.givens_as_features is False:
        ignore += given_columns(table, layout)
    features = Features.choose(
        table, layout, text=text, categorical=inputs.categorical, ignore=ignore, keep=inputs.keep
    )
    if not features.names:
        raise InputError(f"{table.source}: has no feature to learn from, only outputs and identifiers.")
    if not features.texts and (inputs.vectors or inputs.encoder or inputs.given):
        hint = Message("Name one with ", Option("text"), ".")
        raise InputError(f"{table.source}: no column looks like text.", hint=hint)
    if inputs.given and len(features.texts) > 1:
        if not text or text[0] not in features.texts:
            raise InputError(
                f"{table.source}: {listing(features.texts)} all hold text, and ",
                Option("given"),
                " reads one column.",
                hint=Message("Name it with ", Option("text"), "."),
            )
        features.texts.sort(key=lambda column: column != text[0])
    return features
