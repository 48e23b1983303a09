"""What `fit` asks of a network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from logicnet.crf.module import CRF
from logicnet.io.files import PathLike
from logicnet.language.layout import Layout
from logicnet.models.dataset import BatchGivens, Dataset, TargetUse
from logicnet.models.network_settings import NetworkSettings
from logicnet.models.periodic import PeriodicEmbedding
from logicnet.models.row_roles import RowRoles
from logicnet.models.targets import Targets
from logicnet.models.text_encoders import BagOfNgrams
from logicnet.models.text_givens import TextGiven
from logicnet.models.word_encoders import PretrainedEncoder
from logicnet.training.loop import Settings

PRETRAINED_RATE = 38.4  # over an encoder's width, its share of the learning rate: 5e-5 for BERT


@dataclass(frozen=True)
class InputOptions:
    """How to read the features. Each field is an option of `logicnet fit`.

    Attributes:
        text: Columns to read as text.
        categorical: Columns to read as categories.
        ignore: Columns that are not features.
        keep: Columns that are features even if they look like an identifier or a copy of a target.
        roles: The columns with the rows' weights, groups and times, which are no features.
        given: Givens to work out from the text, as `TextGiven.parse` reads them.
        givens_as_features: False keeps the columns of the givens from the model.
        vectors: A file of word vectors.
        encoder: A Hugging Face encoder to fine-tune.
    """

    text: Sequence[str] = ()
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    roles: RowRoles = field(default_factory=RowRoles)
    given: Sequence[str] = ()
    givens_as_features: bool | None = None
    vectors: PathLike | None = None
    encoder: str | None = None


class BaseNetwork(nn.Module, ABC):
    """A network that also knows how to read its kind of file.

    On any device it takes a `Dataset` that lies on the CPU, and its logits come back there, where the rules run.

    Attributes:
        settings: What rebuilds it untrained.
        head: The last layer, whose bias `fit` sets before training.
        scheme: The tag scheme, if it tags spans.
        crf: The transitions between tags, if it is trained with them.
        betas: Adam's.
    """

    settings: NetworkSettings
    head: nn.Linear
    scheme: str | None = None
    betas = (0.9, 0.999)

    def __init__(self, settings: NetworkSettings, layout: Layout) -> None:
        super().__init__()
        self.settings = settings
        self.layout = layout
        self.crf: CRF | None = None
        self.text_givens = [TextGiven.parse(text, layout) for text in settings.given]

    @abstractmethod
    def examples(self, data: Any, targets: TargetUse) -> Dataset:
        """The rows of `data`, which is a `Table` or a `Corpus` as the network needs, with this network's inputs."""

    @abstractmethod
    def training_settings(self, rows: int) -> Settings:
        """How long and how fast to train on so many rows, unless the user says otherwise."""

    def logits(self, batch: Dataset) -> Tensor:
        """The network's output [..., width], with any numbers in the units of the data."""
        return self.in_data_units(self(batch))

    def given(self, batch: Dataset, logits: Tensor) -> BatchGivens:
        """The givens of a batch, as the rules take them. Some may depend on the batch's `logits`."""
        return batch.padded_given(self.layout)

    @property
    def spread(self) -> Sequence[float]:
        """The standard deviation of each number output's training targets."""
        return ()

    def in_data_units(self, logits: Tensor) -> Tensor:
        """Logits [..., width] whose numbers are in units of their spread, with those in the units of the data."""
        return logits

    def standardised(self, numbers: Tensor) -> Tensor:
        """Values of the number outputs [rows, numbers] in units of their spread, from their centre."""
        return numbers

    def scale_numbers(self, targets: Targets) -> None:
        """Before training, take the units of the number outputs from their targets."""

    @property
    def pretrained(self) -> bool:
        """Whether it holds a Hugging Face encoder."""
        return any(isinstance(module, PretrainedEncoder) for module in self.modules())

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        """The parameters for an optimiser, grouped by learning rate and by whether they decay."""
        rates = dict.fromkeys(self.parameters(), rate)
        for module in self.modules():
            if isinstance(module, PretrainedEncoder):
                rates.update(dict.fromkeys(module.parameters(), rate * PRETRAINED_RATE / module.width))
            elif isinstance(module, BagOfNgrams | PeriodicEmbedding):
                rates.update(dict.fromkeys(module.parameters(), rate * module.rate))
        matrices = []
        biases = []  # they hold the targets' frequencies, which weight decay would wear away
        for group_rate in sorted(set(rates.values())):
            members = [parameter for parameter, own_rate in rates.items() if own_rate == group_rate]
            matrices.append({"params": [p for p in members if p.ndim >= 2], "lr": group_rate})
            biases.append({"params": [p for p in members if p.ndim < 2], "lr": group_rate, "weight_decay": 0.0})
        return matrices + biases
