"""A weighted sum of the logits of several models of one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
import torch
from torch import Tensor

from logicnet.models.dataset import Dataset
from logicnet.models.kernel import KernelModel
from logicnet.models.linear import LinearModel
from logicnet.models.network_settings import TableSettings
from logicnet.models.table_network import TableNetwork
from logicnet.models.trees import Trees

# Gives a batch's logits [rows, width]. A number output is in units of its spread, from its centre.
Predictor = Callable[[Dataset], Tensor]
Kind = Literal["linear", "trees", "kernel", "network"]
KINDS: dict[type, Kind] = {LinearModel: "linear", Trees: "trees", KernelModel: "kernel"}


class MemberSettings(msgspec.Struct, omit_defaults=True):
    """What rebuilds a member. A network with no settings is the model's own, which also reads the data."""

    kind: Kind
    network: TableSettings | None = None


@dataclass(frozen=True)
class Blend:
    """The members' logits, each times its row of `weights` [members, width], added up.

    Any `Predictor` can be a member. Linear and kernel models, trees and table networks can also be saved.

    >>> Blend([lambda batch: torch.ones(1, 2)] * 2, torch.tensor([[0.5, 1.0], [0.25, 0.0]]))(None)
    tensor([[0.7500, 1.0000]])
    """

    members: Sequence[Predictor]
    weights: Tensor

    @classmethod
    def of(cls, predictor: Predictor) -> "Blend":
        """One predictor alone."""
        return cls([predictor], torch.ones(1, 1))

    def __call__(self, batch: Dataset) -> Tensor:
        terms = [member(batch) * weight for member, weight in zip(self.members, self.weights, strict=True)]
        return sum(terms[1:], terms[0])

    def saved(self, own: TableNetwork) -> tuple[list[MemberSettings], dict[str, np.ndarray]]:
        """The settings and the arrays to save. The model's `own` network is saved with the model."""
        settings = []
        arrays = {"weights": self.weights.numpy()}
        for position, member in enumerate(self.members):
            if member is own:
                settings.append(MemberSettings("network"))
                continue
            if isinstance(member, TableNetwork):
                settings.append(MemberSettings("network", member.settings))
                parts = {name: tensor.numpy() for name, tensor in member.state_dict().items()}
            elif isinstance(member, Trees | LinearModel | KernelModel):
                settings.append(MemberSettings(KINDS[type(member)]))
                parts = member.arrays()
            else:
                raise TypeError(f"A blend with a {type(member).__name__} cannot be saved without pickle.")
            arrays |= {f"{position}.{name}": array for name, array in parts.items()}
        return settings, arrays

    @classmethod
    def restored(cls, settings: list[MemberSettings], arrays: dict[str, np.ndarray], own: TableNetwork) -> "Blend":
        """From what `saved` gave."""
        features = own.features
        width = own.layout.width
        members: list[Predictor] = []
        for position, member in enumerate(settings):
            prefix = f"{position}."
            parts = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
            if member.kind == "trees":
                members.append(Trees.restored(parts, len(features.numbers) + len(features.categories), width))
            elif member.kind == "linear":
                members.append(LinearModel.restored(parts, len(features.numbers), width))
            elif member.kind == "kernel":
                members.append(KernelModel.restored(parts, features.width, width))
            elif member.network is None:
                members.append(own)
            else:
                network = TableNetwork(member.network, own.layout)
                network.load_state_dict({name: torch.from_numpy(array) for name, array in parts.items()})
                members.append(network.eval())
        if not members or arrays["weights"].shape != (len(members), width):
            raise ValueError("the weights of its blend do not match its members")
        return cls(members, torch.from_numpy(arrays["weights"]))
