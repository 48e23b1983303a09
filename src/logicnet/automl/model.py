"""A trained network with its rules: its answers, and its folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from logicnet.automl.numeric_outputs import amounts_of
from logicnet.automl.pruning import obeying_mode, teaching_rules
from logicnet.io.files import PathLike
from logicnet.io.model_folder import open_model, save_model
from logicnet.models.dataset import Dataset, in_order
from logicnet.models.networks import BaseNetwork, TableNetwork
from logicnet.models.tagger import Tagger
from logicnet.rules import Rules
from logicnet.teachers.exact import Teacher
from logicnet.tensors.layout_index import layout_index_of
from logicnet.tensors.rule_weights import Weights
from logicnet.weights.local import LocalWeights

KIND, RULES_FILE, TEACHING_FILE = "rules", "rules.txt", "teaching.txt"
LOCAL = "local weights."  # starts the names of their arrays
EVERYTHING = ("assignments", "probabilities", "holds")
BATCH_CELLS = 500_000  # logits answered at a time
# For a batch, its logits and its givens.
Scorer = Callable[[Dataset], tuple[Tensor, dict[str, Any]]]


@dataclass(frozen=True)
class Answers:
    """For each row or token, `assignments` [outputs] and `probabilities` [width]; for each row, `holds` [rules].

    A number output has its value in both of the first two. What was not asked for is empty.
    """

    assignments: Tensor
    probabilities: Tensor
    holds: Tensor
    exact: bool


@torch.no_grad()
def answer(
    rules: Rules,
    examples: Dataset,
    scorer: Scorer,
    strength: float = 1.0,
    projected: bool = True,
    parts: tuple[str, ...] = ("assignments", "probabilities"),
    teaching: Rules | None = None,
    spread: list[float] | None = None,
    weights: Callable[[Dataset], Weights] = lambda batch: None,
) -> Answers:
    """The teacher's answers, or without `projected` those of the bare logits. `parts` names the fields to fill.

    The teacher may hold only some of the rules, `teaching`, with `weights` for each batch. Its assignments still obey
    all the hard ones. Numbers are projected in units of their `spread`.
    """
    teaching = teaching or rules
    layout, columns, amounts, exact = rules.layout, layout_index_of(rules.layout), amounts_of(rules, teaching), True
    whole = sum(teaching.hard) == sum(rules.hard)
    size = 64 if examples.lengths is not None else max(BATCH_CELLS // max(layout.width, 100), 16)
    batches, found = examples.batches(size), dict[str, list[Tensor]]()
    for rows in batches:
        batch = examples.take(rows)
        (logits, given), mask = scorer(batch), batch.mask()
        results: dict[str, Tensor] = {}
        with batch.located():
            if amounts:
                *both, sure = (
                    amounts.answer(logits, given, strength, spread) if projected else (*amounts.bare(logits), True)
                )
                results, exact = dict(zip(EVERYTHING, both, strict=False)), exact and sure
            elif not projected:
                results = {"assignments": columns.argmax(logits, 0), "probabilities": columns.log_probs(logits).exp()}
            else:
                teacher = teaching.teacher(logits, given, mask, strength=strength, weights=weights(batch))
                exact &= teacher.exact and whole
                if "assignments" in parts:
                    mode = teacher.mode if whole else obeying_mode(rules, teacher, given)
                    results["assignments"] = mode.reshape(*logits.shape[:-1], -1)
                if "probabilities" in parts:
                    results["probabilities"] = teacher.marginals
            if "holds" in parts:
                chosen = results["assignments"]
                results["holds"] = rules.check(chosen[..., 0] if layout.single_class else chosen, given, mask)
        for name, result in results.items():
            found.setdefault(name, []).append(result if mask is None or name == "holds" else result[mask])
    lengths = examples.lengths if layout.sequence else None
    joined = {name: in_order(batches, some, None if name == "holds" else lengths) for name, some in found.items()}
    return Answers(exact=exact, **{name: joined.get(name, torch.empty(0)) for name in EVERYTHING})


def coordinates(batch: Dataset) -> Tensor:
    """Where the rows of a table lie, for local weights: their numbers, and the codes of their categories."""
    return torch.cat([torch.as_tensor(batch.inputs[name]).float() for name in ("numbers", "categories")], 1)


@dataclass(frozen=True)
class RuleModel:
    """`method` says how the network was trained, and `summary` is what `fit` reported.

    `teaching` is what the teacher holds: `rules` with the weights that the labels allow, and less a few where that
    makes it exact. `local` has weights that depend on the row, if there are any.
    """

    rules: Rules
    teacher_rules: Rules
    network: BaseNetwork
    method: str
    strength: float
    summary: dict[str, Any] = field(default_factory=dict)
    local: LocalWeights | None = None

    def logits(self, batch: Dataset) -> Tensor:
        """The network's output, with its numbers in the units of the data."""
        logits, amounts = self.network(batch), amounts_of(self.rules)
        if not amounts or not amounts.is_number.any():
            return logits
        logits, scaling = logits.double(), self.network.config["scaling"]
        numbers = logits[:, amounts.in_column] * logits.new_tensor(scaling["spread"])
        return logits.masked_scatter(
            amounts.in_column.expand_as(logits), numbers + logits.new_tensor(scaling["centre"])
        )

    def forward(self, batch: Dataset) -> tuple[Tensor, dict[str, Any]]:
        logits = self.logits(batch)
        return logits, self.network.given(batch, logits)

    def weights(self, batch: Dataset) -> Weights:
        return self.local(coordinates(batch)) if self.local else None

    def teacher(self, batch: Dataset, weights: Weights = None) -> Teacher:
        """The teacher that answers for a batch, with other `weights` for some rules. Not for number outputs."""
        logits, given = self.forward(batch)
        weights = {**(self.weights(batch) or {}), **(weights or {})}
        return self.teacher_rules.teacher(logits, given, batch.mask(), strength=self.strength, weights=weights)

    def answer(self, examples: Dataset, projected: bool = True, **options: Any) -> Answers:
        spread = self.network.config.get("scaling", {}).get("spread")
        options = {"teaching": self.teacher_rules, "weights": self.weights, "spread": spread, **options}
        return answer(self.rules, examples, self.forward, self.strength, projected, **options)

    def save(self, path: PathLike) -> None:
        config = {
            "method": self.method,
            "strength": self.strength,
            "relaxed": self.teacher_rules is not self.rules,
            "summary": self.summary,
            "network": self.network.config,
        }
        arrays = {name: tensor.numpy() for name, tensor in self.network.state_dict().items()}
        if self.local:
            config["local_weights"] = {"features": self.local.features, "count": self.local.count}
            arrays |= {name: tensor.numpy() for name, tensor in self.local.state_dict(prefix=LOCAL).items()}
        files = {RULES_FILE: str(self.rules)} | ({TEACHING_FILE: str(self.teacher_rules)} if config["relaxed"] else {})
        save_model(path, KIND, config, arrays, files)

    @classmethod
    def load(cls, path: PathLike) -> "RuleModel":
        with open_model(path, KIND) as saved:
            config = saved.config
            rules = Rules.load(saved.folder / RULES_FILE)
            # What fit derived from the rules does not serve once somebody has edited them in the folder.
            digest = crc32(str(rules).encode())
            edited = config["summary"].get("findings", {}).get("digest", digest) != digest
            teaching = rules
            if config["relaxed"]:
                teaching = teaching_rules(rules) if edited else Rules.load(saved.folder / TEACHING_FILE)
            network = {"table": TableNetwork, "tagger": Tagger}[config["network"]["kind"]](
                config["network"], rules.layout
            )
            numbers, scaling = sum(o.kind == "number" for o in rules.layout.outputs), network.config.get("scaling", {})
            alike = (teaching.layout.columns, teaching.layout.givens) == (rules.layout.columns, rules.layout.givens)
            if not alike or any(len(scaling.get(key, ())) != numbers for key in ("centre", "spread")):
                raise ValueError("the outputs of its rules do not match the network")
            tensors, local = {name: torch.from_numpy(array) for name, array in saved.arrays.items()}, None
            if "local_weights" in config and not edited:
                local = LocalWeights(teaching, **config["local_weights"])
                local.load_state_dict({name: tensors[LOCAL + name] for name in local.state_dict()})
            network.load_state_dict({name: t for name, t in tensors.items() if not name.startswith(LOCAL)})
            method, strength = config["method"], float(config["strength"])
            return cls(rules, teaching, network.eval(), method, strength, config["summary"], local)
