"""How far `fit` trusts each soft rule: as far as it is written, unless the labels speak against it.

Two models are asked. One knows only how frequent each target is, and sees every training row: it shows whether a
rule does better than chance. The other is the plain network on the validation rows: it shows how much a rule adds
to what the network has learned anyway.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.label_checks import broken_rules, without_broken_targets
from logicnet.automl.methods import starting_bias
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel, coordinates
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.errors import InputError, did_you_mean, listing
from logicnet.losses.conditional import ConditionalLoss
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork, TableNetwork
from logicnet.rules import Rules
from logicnet.training.loop import seeded
from logicnet.weights.learned import Labelled, Likelihood, soft_weights
from logicnet.weights.local import LocalWeights

WEIGHINGS = ("learned", "local", "written")
MOST_ROWS, MOST_LOGITS = 20_000, 1_000_000  # that are looked at
UNRELIABLE = 1 / 3  # a rule that is broken in this share of its firings has to prove its worth
TRIALS, FOLDS = 8, 10  # groups of such rules that are tried, each on so many parts of the validation rows
SURE = 2.0  # standard errors
NEAR_CHANCE, FEWEST = 0.7, 3  # a rule is at chance level from this share of the breaks that chance gives, and this many
Found = dict[str, dict[str, Any]]  # an entry of the summary for each soft rule
Trial = tuple[dict[str, float], bool]  # other weights to try, and whether they leave out unreliable rules


@dataclass(frozen=True)
class Weighing:
    """The rules to teach with, their weights by row if those are local, and an entry for each soft rule."""

    teacher_rules: Rules
    local: LocalWeights | None = None
    entries: tuple[dict[str, Any], ...] = ()

    def notes(self) -> list[str]:
        dropped = [entry["rule"] for entry in self.entries if entry["contradicted"]]
        lowered = [
            f'"{entry["rule"]}" from {entry["written"]:g} to {entry.get("low", entry["learned"]):.2g}'
            + " in places" * (entry.get("low") != entry.get("high"))
            for entry in self.entries
            if not entry["contradicted"] and entry.get("low", entry["learned"]) < entry["written"]
        ]
        said = [f"The labels contradict {listing(dropped)}: left out."] * bool(dropped)
        said += [f"The labels lower the weight of {listing(lowered, quote='')}."] * bool(lowered)
        return [" ".join([*said, "To keep every weight as it is written, give --weights written."])] if said else []


def check_weighing(name: str, rules: Rules, network: BaseNetwork) -> None:
    if name not in WEIGHINGS:
        advice = did_you_mean(str(name), WEIGHINGS) or f" Choose from {listing(WEIGHINGS)}."
        raise InputError(f'"{name}" is not a way to set weights.{advice}')
    if name == "local" and (rules.continuous or not isinstance(network, TableNetwork) or len(network.body) == 1):
        raise InputError("Local weights need a table with numeric or categorical features, and no number outputs.")


def weigh(
    name: str, rules: Rules, start: BaseNetwork, plain: Callable[[], RuleModel], training: Dataset, valid: Dataset
) -> Weighing:
    """`plain` trains the plain network, and is called only if the labels break a soft rule.

    No target of `training` may break a hard rule.
    """
    if name == "written" or all(rules.hard):
        return Weighing(rules)
    valid = without_broken_targets(rules, valid, start, lambda message: None)
    broken = torch.cat([broken_rules(rules, examples, start) for examples in (training, valid)])
    written, found, local = soft_weights(rules), Found(), None
    amounts = amounts_of(rules)
    discrete = amounts.discrete if amounts else rules
    if discrete and not all(discrete.hard) and broken[:, ~torch.tensor(rules.hard)].any() and plain().strength:
        found, local, trials = _by_likelihood(discrete, plain(), training, valid, name == "local")
        if trials:
            _by_score(rules, plain(), valid, found, trials)
    if amounts:
        found |= _by_count(rules, broken[: len(training)], training)
    untouched = {"contradicted": False, "broken": 0.0, "expected": None}
    entries = tuple(
        {"rule": n, "written": w, "learned": w, **untouched, **found.get(n, {})} for n, w in written.items()
    )
    teaching = rules if local else rules.reweighted({entry["rule"]: entry["learned"] for entry in entries})
    return Weighing(teaching, local, entries)


def _by_score(rules: Rules, plain: RuleModel, valid: Dataset, found: Found, trials: list[Trial]) -> None:
    """Weights that make the labels likelier may make the answers worse, so the validation score has the last word."""
    scoring = Scoring(plain.rules, plain.network.config.get("scheme"))
    with seeded(0):
        folds = [valid.take(rows) for rows in valid.batches(-(-len(valid) // FOLDS), shuffle=True)]

    def scores(changes: dict[str, float]) -> Tensor:
        teaching = rules.reweighted({name: entry["learned"] for name, entry in found.items()} | changes)
        answered = ((plain.answer(fold, teaching=teaching, parts=scoring.needs), fold) for fold in folds)
        return torch.tensor([scoring.main(*pair) for pair in answered]).nan_to_num()

    current = scores({})
    for weights, unreliable in trials:
        gains = (tried := scores(weights)) - current
        error = gains.std() / len(gains) ** 0.5 if len(gains) > 1 else inf
        # The burden of proof is on an unreliable rule, and on a lower weight for a reliable one.
        if gains.mean() >= -SURE * error if unreliable else gains.mean() > error:
            current = tried
            for name, weight in weights.items():
                found[name] |= {"learned": weight, "contradicted": unreliable}


def _by_count(rules: Rules, broken: Tensor, training: Dataset) -> Found:
    """A rule about numbers has no likelihood. It is left out if most of the rows that can judge it break it."""
    judged, found = _judged(rules, training), {}
    numeric = {rules.names[rule]: rule for rule, _ in rules.checker.reads}
    for column, name in enumerate(soft_weights(rules)):
        if name in numeric and judged[:, column].any():
            share = float(broken[judged[:, column], numeric[name]].double().mean())
            found[name] = {"broken": share} | ({"learned": 0.0, "contradicted": True} if share > 0.5 else {})
    return found


def _by_likelihood(
    rules: Rules, plain: RuleModel, training: Dataset, valid: Dataset, by_row: bool
) -> tuple[Found, LocalWeights | None, list[Trial]]:
    """What was found for each soft rule, the local weights if `by_row`, and what is left for the score to decide."""
    (training, batches), (valid, held) = (_scored(rules, plain, examples) for examples in (training, valid))
    batches, local, count = _at_chance(rules, batches), None, 1
    judged = _judged(rules, training, plain.rules), _judged(rules, valid, plain.rules)
    broken, fired = (counted * judged[0] for counted in Likelihood(rules, batches, plain.strength).counts())
    granules: Any = 0, 0
    if by_row:
        features = [coordinates(examples) for examples in (training, valid)]
        local = LocalWeights(rules, features[0].shape[1])
        local.divide(features[0], broken, fired)
        granules, count = [local.granules(x) for x in features], local.count
    chance, network = (
        Likelihood(rules, some, plain.strength, torch.where(mask, granule, -1), count)
        for some, mask, granule in zip((batches, held), judged, granules, strict=True)
    )
    written = torch.tensor(list(soft_weights(rules).values()), dtype=torch.float64)[:, None].expand(-1, count)
    zero, breaks, firings = torch.zeros_like(written), chance.totals(broken), chance.totals(fired)
    expected = breaks - chance.totals(chance.evaluate(zero)[1]) / plain.strength
    # A fractional given leaves every row partly broken. Only those count here in which it leans the wrong way.
    failures = chance.totals(broken * chance.by_name(torch.cat([~rules.check(*batch[1:]) for batch in batches])))
    idle = (chance.doubt(zero) > -SURE) & (breaks >= NEAR_CHANCE * expected)
    unreliable = (failures >= UNRELIABLE * firings) & (failures >= FEWEST)
    # A rule that often fails may still be evidence, for a rare label. It has to show that on the validation rows.
    contradicted = idle & (failures >= FEWEST) | unreliable & (network.doubt(zero) > -SURE)
    table = chance.maximise(zero, written.masked_fill(contradicted, 0))
    lower = torch.where((table < written) | (network.doubt(table) > SURE), network.maximise(zero, table), table)
    table, lower = (torch.where(w < written, w.round(decimals=3), written) for w in (table, lower))
    table = torch.where(unreliable | by_row, lower, table)
    found = {}
    for i, name in enumerate(chance.names):
        total, used = firings[i].sum().clamp(min=1e-12), table[i, firings[i] > 0]
        used = used if len(used) else table[i, :1]
        found[name] = {
            "learned": float(used[0] if len(used) == 1 else (table[i] * firings[i]).sum() / total),
            "contradicted": bool(not used.any() and breaks[i].sum() >= NEAR_CHANCE * expected[i].sum())
            or bool(contradicted[i, firings[i] > 0].all() and contradicted[i].any()),
            "broken": float(breaks[i].sum() / total),
            "expected": float((expected[i].sum() / total).clamp(0, 1)),
        } | ({"low": float(used.min()), "high": float(used.max())} if local else {})
    if local:
        local.keep(chance, table, zero, written, broken, fired)
        return found, local, []
    suspects = [name for i, name in enumerate(chance.names) if unreliable[i, 0] and table[i, 0]]
    suspects, size = sorted(suspects, key=lambda name: -found[name]["broken"]), -(-len(suspects) // TRIALS) or 1
    trials = [(dict.fromkeys(suspects[i : i + size], 0.0), True) for i in range(0, len(suspects), size)]
    lowered = {name: float(lower[i, 0]) for i, name in enumerate(chance.names) if lower[i, 0] < table[i, 0]}
    return found, None, trials + [(lowered, False)] * bool(lowered)


def _judged(rules: Rules, examples: Dataset, whole: Rules | None = None) -> Tensor:
    """[rows, soft rules]: whether the row has every target that the rule reads. The examples were read for `whole`.

    In other rows a rule would be judged by how it moves the known targets, and a true one could lose.
    """
    column = {name: i for i, name in enumerate(soft_weights(rules))}
    if rules.layout.sequence:
        return (examples.count_targets(unknown=True) == 0)[:, None].expand(-1, len(column))
    place, names, outputs = {name: i for i, name in enumerate((whole or rules).outputs)}, rules.names, rules.outputs
    reads = torch.zeros(len(place), len(column))
    for grounding in rules.groundings:
        if rules.document.rules[grounding.rule].weight is not None:
            reads[[place[outputs[atom]] for atom in grounding.outputs], column[names[grounding.rule]]] = 1
    return (examples.cells() < 0).float() @ reads == 0


@torch.no_grad()
def _scored(rules: Rules, model: RuleModel, examples: Dataset) -> tuple[Dataset, list[Labelled]]:
    """A sample of the labelled rows, and the same rows as batches with the model's logits."""
    if examples.groups is None:
        examples = examples.take(examples.count_targets().nonzero()[:, 0])
    size = 64 if examples.lengths is not None else max(min(MOST_LOGITS // rules.width, MOST_ROWS), 64)
    with seeded(0):
        chosen = examples.batches(size, shuffle=True)
    batches, amounts, logits_seen = [], amounts_of(model.rules), 0
    for batch in map(examples.take, chosen):
        (logits, given), targets = model.forward(batch), batch.padded_targets(rules.layout)
        if amounts:
            logits, targets = logits[:, ~amounts.in_column], batch.cells()[:, ~amounts.is_number]
            targets = targets[:, 0] if rules.layout.single_class else targets
        batches.append(Labelled(logits.float(), targets, given, batch.mask()))
        logits_seen += logits.numel()
        if logits_seen >= min(MOST_LOGITS, MOST_ROWS * rules.width) - rules.width:
            break
    return examples.take(torch.cat(chosen[: len(batches)])), batches


def _at_chance(rules: Rules, batches: list[Labelled]) -> list[Labelled]:
    """The batches with the same logits for every row: those that fit the targets best under the hard rules."""
    targets = torch.cat([batch.targets.reshape(-1, len(rules.outputs)) for batch in batches])
    bias = starting_bias(rules, targets, through_rules=False)
    if any(rules.hard):
        hard = rules.reweighted(dict.fromkeys(soft_weights(rules), 0.0))
        loss, change = ConditionalLoss(hard, reduction="sum"), torch.zeros_like(bias, requires_grad=True)
        share = bias.sigmoid()
        scale = (share * (1 - share) * len(targets) + 1).rsqrt()
        optimizer = torch.optim.LBFGS([change], max_iter=30, tolerance_change=1e-2, line_search_fn="strong_wolfe")

        def total() -> Tensor:
            optimizer.zero_grad()
            value = torch.stack([loss((bias + scale * change).expand_as(b.logits), *b[1:]) for b in batches]).sum()
            value.backward()
            return value

        optimizer.step(total)
        bias = (bias + scale * change).detach()
    return [batch._replace(logits=bias.expand_as(batch.logits)) for batch in batches]
