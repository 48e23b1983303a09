"""Which rows a fit trains on, and which it is scored on."""

from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np
import torch
from torch import Tensor

from logicnet.automl.label_checks import without_broken_targets
from logicnet.automl.options import FitOptions
from logicnet.errors import InputError, Message, Option, listing
from logicnet.io.chunks import linked_groups
from logicnet.io.conll import Corpus
from logicnet.io.table import Table
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.models.repeats import Repeats
from logicnet.models.row_roles import RowRoles
from logicnet.models.table_network import TableNetwork
from logicnet.rules import Rules

HELD_OUT = 0.15
MOST_HELD_OUT = 50_000  # rows, past which a score is hardly any surer
FOLDS = 5
FEWEST_IN_FOLD = 4  # groups of rows

Source = Table | Corpus


@dataclass(frozen=True)
class Fold:
    """The indices of the rows that one model trains on, and of those that it is scored on."""

    training: Tensor
    held: Tensor


@dataclass(frozen=True)
class Splits:
    """The rows of a fit.

    Attributes:
        written: The training rows and then any validation rows, with all their targets.
        obeying: The same, less the targets of rows that break a hard rule. It is `written` itself if none does.
        folds: One, unless the rows are cross-validated.
        test: Rows that decide nothing.
        repeats: How many rows of each file are copies of a training row: "train", "valid" and "test".
        deal: [rows]: each row's turn, if the rows were dealt out at random and so can be dealt again into folds. It is
            -1 for a row that is never held out.
    """

    written: Dataset
    obeying: Dataset
    folds: tuple[Fold, ...]
    test: Dataset | None
    repeats: dict[str, int]
    deal: np.ndarray | None = None

    @cached_property
    def held_rows(self) -> Tensor:
        """The indices of every fold's held-out rows, one fold after another."""
        return torch.cat([fold.held for fold in self.folds])

    @cached_property
    def scored(self) -> dict[str, Dataset]:
        """By name, the rows to score: "valid", and "test" if there are any. Each has its "position" as an input."""
        parts = {"valid": self.written.take(self.held_rows)}
        if self.test is not None:
            parts["test"] = self.test
        return {
            name: replace(rows, inputs=rows.inputs | {"position": torch.arange(len(rows))})
            for name, rows in parts.items()
        }

    @cached_property
    def judges_every_output(self) -> bool:
        """Whether the held-out rows have targets for all the outputs that have any. Scarce ones are never held out."""
        known = self.obeying.targets.cells() >= 0
        return bool((known[self.held_rows].any(0) == known.any(0)).all())

    def rows_for(self, method: str) -> Dataset:
        """What a method learns from. The plain one knows no rules, so for a fair comparison it has every target."""
        return self.written if method == "plain" else self.obeying

    def cross_validated(self) -> "Splits":
        """With every row held out once, where the rows allow that."""
        if self.deal is None or self.deal.max() + 1 < FOLDS * FEWEST_IN_FOLD:
            return self
        folds = tuple(_fold((self.deal >= 0) & (self.deal % FOLDS == number)) for number in range(FOLDS))
        return replace(self, folds=folds)


def split(
    rules: Rules,
    start: BaseNetwork,
    data: Source,
    valid: Source | None,
    test: Source | None,
    options: FitOptions,
    fewest_labelled: int = 0,
) -> Splits:
    """Read the rows, and hold some out if there are no `valid` ones. What is amiss in them goes to `options.note`.

    With `fewest_labelled`, `data` needs no targets, and no row is held out unless so many have some.
    """
    roles = options.roles
    if roles != RowRoles() and not isinstance(data, Table):
        raise InputError(f"{data.source}: holds sentences, and weights, groups and times are for the rows of a table.")
    written = _examples(start, data, roles, required=not fewest_labelled)
    obeying = without_broken_targets(rules, written, start, options.note)
    if not fewest_labelled:
        _require_targets(obeying)
    repeats = None
    counts = {}
    if isinstance(data, Table) and isinstance(start, TableNetwork):
        repeats = Repeats(data, start.features.names)
        counts["train"] = repeats.count
    others = {}
    for name, source in {"valid": valid, "test": test}.items():
        if source is None:
            continue
        rows = _examples(start, source, roles, required=False)
        if repeats is not None and isinstance(source, Table):
            seen = repeats.seen(source)
            counts[name] = int(seen.sum())
            rows = _without_copies(rows, torch.from_numpy(seen), name, options)
        _require_targets(rows)
        _note_unscored(rules, written, rows, name, options)
        others[name] = rows

    if "valid" not in others and (obeying.targets.count_known() > 0).sum() < fewest_labelled:
        return Splits(written, obeying, (_fold(np.zeros(len(written), bool)),), others.get("test"), counts)
    if "valid" not in others:
        if counts.get("train"):
            options.note(f"{counts['train']:,} training rows repeat an earlier one. A row is held out with its copies.")
        held, deal = _hold_out(written, data, repeats, options)
        return Splits(written, obeying, (_fold(held),), others.get("test"), counts, deal)
    if roles.group is not None or roles.time is not None:
        hint = Message("Leave out ", Option("valid"), ", or name the column with ", Option("ignore"), " instead.")
        raise InputError("Groups and times say which rows to hold out, and validation rows were given.", hint=hint)
    rows = others["valid"]
    if ("weight" in rows.inputs) != ("weight" in written.inputs):
        written, obeying, rows = map(_with_weights, (written, obeying, rows))
    obeying_rows = without_broken_targets(rules, rows, start, options.note)
    held = np.arange(len(written) + len(rows)) >= len(written)
    joined = written.join(rows)
    if obeying.targets is written.targets and obeying_rows is rows:
        return Splits(joined, joined, (_fold(held),), others.get("test"), counts)
    obeying = replace(joined, targets=obeying.targets.join(obeying_rows.targets))
    return Splits(joined, obeying, (_fold(held),), others.get("test"), counts)


def identify(rules: Rules, start: BaseNetwork, rows: object, options: FitOptions) -> None:
    """Name the run for its checkpoints by content, not by path: a file may move, and a path may hold another file.

    `rows` is all that is trained and validated on, in datasets with no `place`.
    """
    chosen = {name: value for name, value in vars(options).items() if name not in ("progress", "note", "job")}
    data = str(rules), rules.options, chosen, start.settings.given, rows
    options.job.identify(data, (msgspec.to_builtins(start.settings), start.state_dict()))


def _examples(start: BaseNetwork, source: Source, roles: RowRoles, required: bool) -> Dataset:
    """With the input "weight" if the rows have weights, scaled to a mean of 1. A row that weighs 0 has no target."""
    examples = start.examples(source, "required" if required else "optional")
    if not isinstance(source, Table):
        return examples
    if roles.weight is not None and not required and source.find(roles.weight) is None:
        return examples
    weights = roles.weights(source)
    if weights is None:
        return examples
    weights = weights / weights.max()  # first, so that their sum cannot overflow
    examples.inputs["weight"] = torch.from_numpy(weights / weights[weights > 0].mean()).float()
    return examples.without_targets(torch.from_numpy(weights == 0))


def _with_weights(examples: Dataset) -> Dataset:
    return replace(examples, inputs={"weight": torch.ones(len(examples))} | examples.inputs)


def _require_targets(examples: Dataset) -> None:
    if not examples.targets.count_known().any():
        raise InputError(f"{examples.where(0)}: neither this row nor any after it has a target that can be used.")


def _without_copies(rows: Dataset, seen: Tensor, name: str, options: FitOptions) -> Dataset:
    """The rows less those that were `seen` in training, unless that leaves nothing to score."""
    if not seen.any():
        return rows
    if not rows.targets.count_known()[~seen].any():
        options.note(f"Every {name} row repeats a training row, so the {name} scores say nothing about new rows.")
        return rows
    options.note(f"{int(seen.sum()):,} of {len(rows):,} {name} rows repeat a training row, so they are not scored.")
    if rows.groups is not None:  # they still tell about the rows that they are linked to
        return rows.without_targets(seen)
    return rows.take((~seen).nonzero()[:, 0])


def _note_unscored(rules: Rules, training: Dataset, rows: Dataset, name: str, options: FitOptions) -> None:
    taught = (training.targets.cells() >= 0).any(0)
    unscored = (taught & (rows.targets.cells() < 0).all(0)).nonzero()[:, 0].tolist()
    if unscored:
        outputs = rules.outputs
        names = [outputs[output] for output in unscored]
        options.note(f"No {name} row has a target for {listing(names)}, so the {name} scores leave that out.")


def _fold(held: np.ndarray) -> Fold:
    return Fold(torch.from_numpy(np.flatnonzero(~held)), torch.from_numpy(np.flatnonzero(held)))


def _hold_out(
    examples: Dataset, data: Source, repeats: Repeats | None, options: FitOptions
) -> tuple[np.ndarray, np.ndarray | None]:
    """[rows]: which are held out, and the `deal` of `Splits`."""
    examples = replace(examples, inputs={}, given={})
    if not isinstance(data, Table):
        return np.isin(examples.indices, examples.split(HELD_OUT, options.seed)[1].indices), None
    ties = [options.roles.groups(data), examples.groups, repeats.groups if repeats and repeats.count else None]
    tied = [np.asarray(codes) for codes in ties if codes is not None]
    groups = np.arange(len(examples))
    if tied:
        groups = linked_groups(tied) if len(tied) > 1 else tied[0]
    has_target = examples.targets.count_known().numpy() > 0
    if options.roles.group is not None and len(np.unique(groups[has_target])) < 2:
        raise InputError(
            f'{data.source}: column "{options.roles.group}" puts all the rows with a target in one group, so none can '
            "be held out."
        )
    share = min(HELD_OUT, MOST_HELD_OUT / has_target.sum())
    times = options.roles.times(data)
    if times is not None:
        return _latest(times, groups, has_target, share, data.source), None
    _, eligible = replace(examples, groups=torch.from_numpy(groups)).split(1.0, options.seed)
    deal = _dealt(eligible, groups, options.seed)
    # Every few turns, so that the held-out rows are as evenly spread over the targets as the turns are.
    return (deal >= 0) & (np.floor(deal * share) > np.floor((deal - 1) * share)), deal


def _dealt(eligible: Dataset, groups: np.ndarray, seed: int) -> np.ndarray:
    """[rows]: the turn of each row's group. Turns go by the first target, so a rare class reaches every fold."""
    names, first_rows = np.unique(groups[eligible.indices], return_index=True)
    random = np.random.default_rng(seed)
    strata = eligible.targets.cells()[:, 0].numpy()[first_rows]
    turns = np.full(groups.max() + 1, -1)
    turns[names[np.lexsort([random.random(len(names)), strata])]] = np.arange(len(names))
    return turns[groups]


def _latest(times: np.ndarray, groups: np.ndarray, has_target: np.ndarray, share: float, source: str) -> np.ndarray:
    """[rows]: about the last `share` of the rows. A group counts from its first row, and equal times stay together."""
    starts = np.full(groups.max() + 1, np.inf)
    np.minimum.at(starts, groups, times)
    times = starts[groups]
    labelled_times = times[has_target]
    later = labelled_times[labelled_times > labelled_times.min()]
    if not len(later):
        raise InputError(
            f"{source}: all the rows with a target start at one time, so there are no later ones to hold out."
        )
    return times >= max(np.quantile(labelled_times, 1 - share, method="higher"), later.min())
