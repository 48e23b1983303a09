"""The default network for tables."""

import math
from collections.abc import Sequence
from copy import deepcopy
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
from logicnet.models.periodic import PeriodicEmbedding
from logicnet.models.tabular import given_columns, table_examples
from logicnet.models.targets import Targets
from logicnet.models.text_encoders import BagOfNgrams, TextEncoder, build_text_encoder, restore_text_encoder
from logicnet.models.whitening import NoisyWhitening
from logicnet.tensors.layout_index import layout_index_of
from logicnet.training.loop import Settings, seeded

EMBEDDING = 16
MANY_OUTPUTS = 32  # past this many logits a network is wider, and drops more
EMBEDDED_INPUTS = 320  # that the cosines of the numeric features may add up to
MOST_FREQUENCIES = 3
SHORT_STEPS = 3_000  # with time for fewer, a network is narrow and takes long strides
# Seconds on one core: see `logicnet.automl.effort`.
PER_STEP = 1.1e-3  # Python's and autograd's own work, and again for each text encoder
PER_WEIGHT_AND_ROW = 1e-10  # the matrix products, forward and back
PER_UNIT_AND_ROW = 9e-9  # activations and dropout
PER_PARAMETER = 2e-9  # the optimiser and the moving average


class TableNetwork(BaseNetwork):
    """Two dropout layers over numbers and embedded categories (one over word counts), and an encoder for each text.

    Givens that come from text read the first of `features.texts`.

    Attributes:
        noise: How much of the targets the features leave unexplained, from 0 to 1, if it was `adapted` to that.
        hurried: Whether it was adapted to a short training.
    """

    settings: TableSettings
    noise: float | None = None
    hurried = False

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
        self.periodic: nn.Module = nn.Identity()
        if settings.frequencies is not None:
            self.periodic = PeriodicEmbedding(self.features.width, settings.frequencies)
        self.whitening = NoisyWhitening(self.features.width) if settings.whitened else nn.Identity()
        width = self.features.width * (1 + (settings.frequencies or 0)) + EMBEDDING * len(self.features.categories)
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
            dropout=(0.0, 0.0) if layout.of_kind("number") else (0.25, 0.7 if wide else 0.4),
            given=list(inputs.given),
            ensemble=0,
        )
        return cls(settings, layout, encoders)

    def adapted(self, noise: float, seconds: float, seed: int, whitened: bool = False) -> "TableNetwork":
        """An untrained network for the same features, that suits the targets and the time.

        Dropout suits noisy targets and ruins exact ones, so it follows the `noise`. Inputs are dropped only where there
        are enough of them to stand in for each other.

        Args:
            noise: The share of a constant model's loss that another model leaves on held-out rows.
            seconds: The work that one training may take, which may be infinite.
            seed: For its weights.
            whitened: Whether to whiten the numbers and add noise, in place of embedding and dropping them.
        """
        if self.features.counts_words:  # which is as noisy as text always is, whatever the targets
            return self
        inputs = self.features.width
        wide = self.layout.width > MANY_OUTPUTS
        hurried = seconds < SHORT_STEPS * self.step_seconds(256)
        input_dropout = 0.25 * noise**2 * min(inputs / 60, 1)
        hidden_dropout = min(noise, 0.15) + (0.6 if wide else 0.25) * noise**2
        hidden = 512 if wide else 256
        if hurried:
            hidden = 96 if seconds < 1 else 192
        settings = msgspec.structs.replace(
            self.settings,
            hidden=hidden,
            dropout=(0.0 if whitened else input_dropout, hidden_dropout),
            frequencies=min(EMBEDDED_INPUTS // inputs, MOST_FREQUENCIES) if inputs and not whitened else None,
            whitened=whitened,
        )
        with seeded(seed):
            network = TableNetwork(settings, self.layout, deepcopy(self.text_encoders))
        network.noise = noise
        network.hurried = hurried
        return network

    def reinitialised(self) -> "TableNetwork":
        """This untrained network, with other random weights."""
        network = TableNetwork(self.settings, self.layout, deepcopy(self.text_encoders))
        network.noise = self.noise
        network.hurried = self.hurried
        return network

    @staticmethod
    def mean_of(networks: Sequence[BaseNetwork]) -> "TableNetwork":
        """A network whose logits are the mean of some trained ones'."""
        first, *others = networks
        assert isinstance(first, TableNetwork)
        if not others:
            return first
        mean = deepcopy(first, {id(first.layout): first.layout})
        for network in others:
            mean.add_member(network)
        return mean

    def step_seconds(self, batch_size: int) -> float:
        """About what a step of training takes on one core."""
        dense = sum(module.weight.numel() for module in self.modules() if isinstance(module, nn.Linear))
        units = sum(module.in_features for module in self.modules() if isinstance(module, nn.Linear))
        stored = sum(parameter.numel() for parameter in self.parameters())
        per_row = dense * PER_WEIGHT_AND_ROW + units * PER_UNIT_AND_ROW
        return PER_STEP * (1 + len(self.text_encoders)) + batch_size * per_row + stored * PER_PARAMETER

    @property
    def betas(self) -> tuple[float, float]:  # type: ignore[override]
        return (0.9, 0.95) if self.hurried else (0.9, 0.999)

    @property
    def has_light_text(self) -> bool:
        """Whether any text is read as a bag of words, which is quick, and not by word vectors or an encoder."""
        return all(isinstance(encoder, BagOfNgrams) for encoder in self.text_encoders)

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

    def prepare(self, examples: Dataset) -> None:
        """Before training, take from the training rows what is not learned by gradient."""
        if isinstance(self.whitening, NoisyWhitening):
            self.whitening.fit(examples.tensor("numbers"))

    def examples(self, data: Table, targets: TargetUse) -> Dataset:
        data = self.features.as_trained(data)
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
            numbers = self.periodic(self.whitening(batch.tensor("numbers").to(device)))
            pieces.append(self.body(torch.cat([numbers, categories], 1)))
        logits = self.head(torch.cat(pieces, 1)).cpu()
        if not self.ensemble:
            return logits
        return sum((member(batch) for member in self.ensemble), logits) / (1 + len(self.ensemble))

    def in_data_units(self, logits: Tensor) -> Tensor:
        scaling = self.settings.scaling
        if not scaling.spread:
            return logits
        logits = logits.double()
        columns = torch.from_numpy(layout_index_of(self.layout).is_number)
        numbers = logits[:, columns] * logits.new_tensor(scaling.spread) + logits.new_tensor(scaling.centre)
        return logits.masked_scatter(columns.expand_as(logits), numbers)

    def standardised(self, numbers: Tensor) -> Tensor:
        scaling = self.settings.scaling
        return (numbers - numbers.new_tensor(scaling.centre)) / numbers.new_tensor(scaling.spread)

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
        learning_rate = 4e-4 if self.features.counts_words else 1.5e-3
        weight_decay = 0.3
        if self.noise is not None:
            # Small batches and decay regularise, so exact targets do without.
            weight_decay = 0.05 + 0.25 * self.noise
            if self.hurried or self.noise < 0.7:
                batch_size = int(2 ** min(max(round(math.log2(rows / 40)), 7), 9))
                learning_rate = 8e-3 if self.hurried and not self.text_encoders else 3e-3
        steps = rows / batch_size
        return Settings(
            epochs=max(round(min(20_000 * 64 / rows, 400)), 20),
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            patience=max(round(min(400 / steps, 25)), 3),
            average=0.99,
        )


def _choose_features(table: Table, layout: Layout, inputs: InputOptions) -> Features:
    text = [table.need(name) for name in inputs.text]
    ignore = list(inputs.ignore)
    if inputs.givens_as_features is False:
        ignore += given_columns(table, layout)
    features = Features.choose(
        table,
        layout,
        text=text,
        categorical=inputs.categorical,
        ignore=ignore,
        reserved=inputs.roles.columns(table),
        keep=inputs.keep,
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
