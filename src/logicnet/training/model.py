"""A trained network with its rules: its answers, and its folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from logicnet.io.files import PathLike
from logicnet.io.model_folder import open_model, save_model
from logicnet.losses.supervised import columns_of
from logicnet.rules import Rules
from logicnet.training.amounts import amounts_of
from logicnet.training.examples import Examples, in_order
from logicnet.training.networks import Network, TableNetwork
from logicnet.training.relaxing import obeying_mode
from logicnet.training.tagger import Tagger

KIND, RULES_FILE, TEACHING_FILE = "rules", "rules.txt", "teaching.txt"
EVERYTHING = ("assignments", "probabilities", "holds")
BATCH_CELLS = 500_000  # logits answered at a time
# For a batch, its logits and its givens.
Scorer = Callable[[Examples], tuple[Tensor, dict[str, Any]]]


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
    examples: Examples,
    scorer: Scorer,
    strength: float = 1.0,
    projected: bool = True,
    parts: tuple[str, ...] = ("assignments", "probabilities"),
    teaching: Rules | None = None,
    spread: list[float] | None = None,
) -> Answers:
    """The teacher's answers, or without `projected` those of the bare logits. `parts` names the fields to fill.

    The teacher may hold only some of the rules, `teaching`. Its assignments still obey all the hard ones. Numbers
    are projected in units of their `spread`.
    """
    teaching = teaching or rules
    layout, columns, amounts, exact = rules.layout, columns_of(rules.layout), amounts_of(rules), True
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
                teacher = teaching.teacher(logits, given, mask, strength=strength)
                exact &= teacher.exact and teaching is rules
                if "assignments" in parts:
                    mode = teacher.mode if teaching is rules else obeying_mode(rules, teacher, given)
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


@dataclass(frozen=True)
class Model:
    """`method` says how the network was trained, and `summary` is what `fit` reported.

    `teaching` is what the teacher holds: `rules` itself, or nearly all of them where that makes it exact.
    """

    rules: Rules
    teaching: Rules
    network: Network
    method: str
    strength: float
    summary: dict[str, Any] = field(default_factory=dict)

    def logits(self, batch: Examples) -> Tensor:
        """The network's output, with its numbers in the units of the data."""
        logits, amounts = self.network(batch), amounts_of(self.rules)
        if not amounts or not amounts.is_number.any():
            return logits
        logits, scaling = logits.double(), self.network.config["scaling"]
        numbers = logits[:, amounts.in_column] * logits.new_tensor(scaling["spread"])
        return logits.masked_scatter(
            amounts.in_column.expand_as(logits), numbers + logits.new_tensor(scaling["centre"])
        )

    def score(self, batch: Examples) -> tuple[Tensor, dict[str, Any]]:
        logits = self.logits(batch)
        return logits, self.network.given(batch, logits)

    def answer(self, examples: Examples, projected: bool = True, **options: Any) -> Answers:
        options |= {"teaching": self.teaching, "spread": self.network.config.get("scaling", {}).get("spread")}
        return answer(self.rules, examples, self.score, self.strength, projected, **options)

    def save(self, path: PathLike) -> None:
        config = {
            "method": self.method,
            "strength": self.strength,
            "relaxed": self.teaching is not self.rules,
            "summary": self.summary,
            "network": self.network.config,
        }
        arrays = {name: tensor.numpy() for name, tensor in self.network.state_dict().items()}
        files = {RULES_FILE: str(self.rules)} | ({TEACHING_FILE: str(self.teaching)} if config["relaxed"] else {})
        save_model(path, KIND, config, arrays, files)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        with open_model(path, KIND) as saved:
            config = saved.config
            rules = Rules.load(saved.folder / RULES_FILE)
            teaching = Rules.load(saved.folder / TEACHING_FILE) if config["relaxed"] else rules
            network = {"table": TableNetwork, "tagger": Tagger}[config["network"]["kind"]](
                config["network"], rules.layout
            )
            network.load_state_dict({name: torch.from_numpy(array) for name, array in saved.arrays.items()})
            return cls(rules, teaching, network.eval(), config["method"], float(config["strength"]), config["summary"])
