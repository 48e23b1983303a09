"""A trained network with its rules: its answers, and its folder."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from logicnet.automl.answering import answer, decoder_for
from logicnet.automl.chain_decoding import ChainDecoder
from logicnet.automl.decoding import AnswerPart, Answers, CircuitArrays, Decoder
from logicnet.automl.saved import (
    KIND,
    RULES_FILE,
    TEACHER_FILE,
    MethodName,
    RuleFile,
    Summary,
    rules_digest,
)
from logicnet.automl.settings import LocalWeightSettings, RuleModelSettings, RuleOptions
from logicnet.crf.module import CRF
from logicnet.io.files import PathLike
from logicnet.io.model_folder import SavedModel, open_model, save_model
from logicnet.language.layout import Layout
from logicnet.models.blend import Blend
from logicnet.models.dataset import BatchGivens, Dataset
from logicnet.models.network_settings import NetworkSettings, TableSettings
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import TableNetwork
from logicnet.models.tagger import Tagger
from logicnet.rules import Rules
from logicnet.tensors.rule_weights import Weights
from logicnet.weights.local import LocalWeights

# What the names of a folder's arrays start with, other than the network's.
LOCAL_WEIGHTS = "local weights."
BLEND = "blend."
OFFSETS = "offsets"
CIRCUIT = "circuit."
TEACHER_CIRCUIT = "teacher circuit."  # only where the teacher holds other rules than the written ones
MISMATCH = "the outputs of its rules do not match the network"


@dataclass(frozen=True)
class RuleModel:
    """What `fit` makes.

    Attributes:
        rules: The rules as written. Every answer obeys the hard ones.
        teacher_rules: What the teacher holds: `rules` with the weights that the labels allow, and less any hard rule
            that is left to repair.
        network: Reads the data, and gives the logits unless there is a `blend`.
        method: How the network was trained.
        strength: Multiplies the weight of every soft rule.
        summary: What `fit` reported.
        local: Rule weights that depend on the row, if there are any.
        saved_circuit: In a model that was loaded, the circuit that its teacher was saved with.
        blend: Gives the logits in place of the network.
        calibrated: Whether the logits are those of finished probabilities, which the rules move as little as they can.
        offsets: [width]: added to the logits when answers are chosen, so that a rare class is named more readily.
        held_out: Straight from `fit`, its answers for rows that it did not train on. They are not saved.
    """

    rules: Rules
    teacher_rules: Rules
    network: BaseNetwork
    method: str
    strength: float
    summary: Summary = field(default_factory=dict)
    local: LocalWeights | None = None
    saved_circuit: CircuitArrays | None = field(default=None, repr=False)
    blend: Blend | None = field(default=None, repr=False)
    calibrated: bool = False
    offsets: Tensor | None = None
    held_out: "HeldOut | None" = field(default=None, repr=False)

    @cached_property
    def decoder(self) -> Decoder:
        """Turns this model's logits into answers."""
        if self.network.crf is not None:
            return ChainDecoder(self.rules, self.network.crf, self.strength)
        return decoder_for(
            self.rules, self.teacher_rules, self.strength, self.network.spread, self.saved_circuit, self.calibrated
        )

    def logits(self, batch: Dataset) -> Tensor:
        """The model's output [..., width], with any numbers in the units of the data."""
        if self.blend is None:
            return self.network.logits(batch)
        return self.network.in_data_units(self.blend(batch))

    def forward(self, batch: Dataset) -> tuple[Tensor, BatchGivens]:
        """A batch's logits and its givens, which is what the rules take."""
        logits = self.logits(batch)
        return logits, self.network.given(batch, logits)

    def weights(self, batch: Dataset) -> Weights:
        """Each soft rule's weight for each row, or None if the weights do not depend on the row."""
        if self.local is None:
            return None
        return self.local(coordinates(batch))

    def answer(
        self,
        examples: Dataset,
        projected: bool = True,
        parts: Collection[AnswerPart] = ("assignments", "probabilities"),
        strict: bool = False,
    ) -> Answers:
        """The answers for all the rows. The arguments are those of `logicnet.automl.answering.answer`."""
        return answer(
            self.decoder,
            examples,
            self.forward,
            projected=projected,
            parts=parts,
            weights=self.weights,
            strict=strict,
            offsets=self.offsets,
        )

    def save(self, path: PathLike) -> None:
        """Write the model's folder, whole or not at all."""
        settings = RuleModelSettings(
            method=cast(MethodName, self.method),
            strength=float(self.strength),
            has_teacher_file=self.teacher_rules is not self.rules,
            summary=self.summary,
            network=self.network.settings,
            rule_options=RuleOptions.of(self.rules.options),
            calibrated=self.calibrated,
        )
        tensors = self.network.state_dict()
        if self.local is not None:
            settings.local_weights = LocalWeightSettings(self.local.features, self.local.count)
            tensors.update(self.local.state_dict(prefix=LOCAL_WEIGHTS))
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        arrays |= self._circuits()
        if self.offsets is not None:
            arrays[OFFSETS] = self.offsets.numpy()
        if self.blend is not None:
            settings.members, parts = self.blend.saved(cast(TableNetwork, self.network))
            arrays |= {BLEND + name: array for name, array in parts.items()}
        files = {RULES_FILE: str(self.rules)}
        if settings.has_teacher_file:
            files[TEACHER_FILE] = str(self.teacher_rules)
        save_model(path, KIND, settings, arrays, files)

    def _circuits(self) -> dict[str, np.ndarray]:
        arrays = {CIRCUIT + name: array for name, array in self.rules.compiled_arrays().items()}
        held = self.decoder.discrete
        if held is not None and held is not self.rules:
            arrays |= {TEACHER_CIRCUIT + name: array for name, array in held.compiled_arrays().items()}
        return arrays

    @classmethod
    def load(cls, path: PathLike) -> "RuleModel":
        """Open a model's folder. If its rules were edited there, they replace whatever `fit` derived from them."""
        with open_model(path, KIND) as saved:
            settings = saved.settings(RuleModelSettings)
            options = settings.options_of_rules()
            written = RuleFile(saved, RULES_FILE)
            edited = written.edited_since(settings.summary)
            circuit = None if edited else _section(saved, CIRCUIT)
            teacher_circuit = None if edited else _section(saved, TEACHER_CIRCUIT)
            rules = _compiled(written, options, circuit)
            teacher_rules = rules
            if settings.has_teacher_file and not edited:
                teacher_rules = _compiled(RuleFile(saved, TEACHER_FILE), options, teacher_circuit)
            if _declared(teacher_rules) != _declared(rules):
                raise ValueError(MISMATCH)
            local = None
            with saved.size_limit():
                network = _untrained(settings.network, rules.layout)
                if settings.method == "crf":
                    network.crf = CRF(teacher_rules)
                if settings.local_weights is not None and not edited:
                    local = LocalWeights(
                        teacher_rules, settings.local_weights.features, count=settings.local_weights.count
                    )
                blend = _blend(saved, settings, network)
            _load_weights(saved, network, local)
            offsets = None
            if OFFSETS in saved.arrays:
                offsets = torch.from_numpy(saved.arrays[OFFSETS]).reshape(rules.width)
            summary = settings.summary
            if saved.version == 1 and summary.get("findings") and not edited:  # its rules may have been rewritten
                summary["findings"]["digest"] = rules_digest(rules)
            network.eval()
            return cls(
                rules,
                teacher_rules,
                network,
                settings.method,
                settings.strength,
                summary,
                local,
                teacher_circuit,
                blend,
                settings.calibrated,
                offsets,
            )


@dataclass(frozen=True)
class HeldOut:
    """What a fit answered for rows that it did not train on, before any refit, so that a report need not train again.

    Attributes:
        part: "test", or "valid" if there are no test rows.
        examples: Those rows, with all their targets. If the fit was cross-validated, "valid" has every labelled row.
        answers: Of the chosen variant. For a table they have probabilities, unless those were refused.
        without_rules: Of the plain model, if that was trained.
        model: The chosen model as it reads the features, for measuring how much each matters.
        unseen: Rows that `model` did not train on.
    """

    part: str
    examples: Dataset
    answers: Answers
    without_rules: Answers | None
    model: RuleModel
    unseen: Dataset


def coordinates(batch: Dataset) -> Tensor:
    """Where the rows of a table lie, for local weights: their numbers, and the codes of their categories."""
    return torch.cat([batch.tensor("numbers"), batch.tensor("categories").float()], 1)


def _section(saved: SavedModel, prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in saved.arrays.items() if name.startswith(prefix)}


def _compiled(file: RuleFile, options: dict[str, Any], circuit: CircuitArrays | None) -> Rules:
    with file.located():
        return Rules(file.text, compiled=circuit, **options)


def _declared(rules: Rules) -> tuple[list[str], list[str]]:
    """The logit columns and the declared givens. A derived given goes when the last rule that asks for it does."""
    layout = rules.layout
    first_derived = min((layout.first[name] for name in layout.derived), default=len(layout.givens))
    return layout.columns, layout.givens[:first_derived]


def _untrained(settings: NetworkSettings, layout: Layout) -> BaseNetwork:
    numbers = sum(output.kind == "number" for output in layout.outputs)
    if isinstance(settings, TableSettings):
        if not len(settings.scaling.centre) == len(settings.scaling.spread) == numbers:
            raise ValueError(MISMATCH)
        return TableNetwork(settings, layout)
    if numbers:
        raise ValueError(MISMATCH)
    return Tagger(settings, layout)


def _blend(saved: SavedModel, settings: RuleModelSettings, network: BaseNetwork) -> Blend | None:
    if settings.members is None:
        return None
    if not isinstance(network, TableNetwork):
        raise ValueError("only a model of a table can be a blend")
    return Blend.restored(settings.members, _section(saved, BLEND), network)


def _load_weights(saved: SavedModel, network: BaseNetwork, local: LocalWeights | None) -> None:
    state = {}
    for name, array in saved.arrays.items():
        if saved.version == 1 and name.startswith("peers."):
            state["ensemble." + name.removeprefix("peers.")] = torch.from_numpy(array)
        elif not name.startswith((LOCAL_WEIGHTS, CIRCUIT, TEACHER_CIRCUIT, BLEND, OFFSETS)):
            state[name] = torch.from_numpy(array)
    network.load_state_dict(state)
    if local is not None:
        local.load_state_dict({name: torch.from_numpy(array) for name, array in _section(saved, LOCAL_WEIGHTS).items()})
