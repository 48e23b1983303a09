"""`fit`: train a network in several ways, compare them, and keep the best one that obeys the rules."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import msgspec
import torch

from logicnet.automl.answering import decoder_for
from logicnet.automl.decoding import left_to_repair
from logicnet.automl.label_checks import without_broken_targets
from logicnet.automl.methods import METHODS, method_names
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.plans import TrainingPlan
from logicnet.automl.rule_weights import Weighing, require_local_features, weigh
from logicnet.automl.summary.rule_stats import findings
from logicnet.automl.trainer import MethodTrainer
from logicnet.errors import InputError, Intractable, listing
from logicnet.io.conll import Corpus
from logicnet.io.table import Table
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.rules import Rules
from logicnet.training.loop import History, seeded

HELD_OUT = 0.15
REFIT_ROWS = 20_000  # past this, the validation rows add too little to be worth a second run

Source = Table | Corpus
# One row of the summary's table: a way to answer, with its scores.
Variant = dict[str, Any]


@dataclass(frozen=True)
class _Splits:
    """The rows of a fit.

    Attributes:
        training: The rows to train on. Those whose targets break a hard rule have none here.
        as_written: The same rows, with all their targets.
        scored: By name, the rows to score: "valid", and "test" if there are any.
    """

    training: Dataset
    as_written: Dataset
    scored: dict[str, Dataset]


@torch.inference_mode(False)  # which turns gradients on too
def fit(
    rules: Rules,
    build: Callable[[], BaseNetwork],
    data: Source,
    valid: Source | None = None,
    test: Source | None = None,
    options: FitOptions | None = None,
) -> RuleModel:
    """Train on all the rules by several methods, and keep the best model that obeys them.

    Args:
        rules: The rules.
        build: Makes the untrained network, which every method starts from and which reads the data.
        data: The training rows.
        valid: The rows to stop and to choose on; else some are held out of `data`.
        test: Rows to report on, which decide nothing.
        options: How to train.

    Returns:
        The model, on the CPU. Its `summary` compares every variant.

    Raises:
        Intractable: Only if the rules' marginals cannot be found and every method that was asked for needs them.
    """
    options = options or FitOptions()
    decoder_for(rules).require_usable()
    plan = TrainingPlan(rules, rules, tuple(method_names(options.methods, rules)))
    with seeded(options.seed):
        start = build()
    if options.weights == "local":
        require_local_features(rules, start)
    splits = _split(rules, start, data, {"valid": valid, "test": test}, options)
    start.scale_numbers(splits.training.targets)
    _identify(rules, start, splits, options)
    while True:
        try:
            return _fit_by_plan(plan, start, splits, options)
        except Intractable as refusal:
            # One process may meet a row that the others do not, and they could not all start again together.
            if options.job.launch.count > 1:
                raise
            plan, message = plan.after(refusal)
            options.note(message)


def _split(
    rules: Rules, start: BaseNetwork, data: Source, others: dict[str, Source | None], options: FitOptions
) -> _Splits:
    written = start.examples(data, "required")
    training = without_broken_targets(rules, written, start, options.note)
    scored = {name: start.examples(rows, "optional") for name, rows in others.items() if rows is not None}
    for examples in (training, *scored.values()):
        if not examples.targets.count_known().any():
            raise InputError(f"{examples.where(0)}: neither this row nor any after it has a target that can be used.")
    taught = (training.targets.cells() >= 0).any(0)
    for name, examples in scored.items():
        unscored = (taught & (examples.targets.cells() < 0).all(0)).nonzero()[:, 0].tolist()
        if unscored:
            outputs = rules.outputs
            names = [outputs[output] for output in unscored]
            options.note(f"No {name} row has a target for {listing(names)}, so the {name} scores leave that out.")
    if "valid" not in scored:
        training, held = training.split(HELD_OUT, options.seed)
        scored = {"valid": held, **scored}
    return _Splits(training, written.take(training.indices), scored)


def _identify(rules: Rules, start: BaseNetwork, splits: _Splits, options: FitOptions) -> None:
    """Name the run for its checkpoints by content, not by path: a file may move, and a path may hold another file."""
    chosen = {name: value for name, value in vars(options).items() if name not in ("progress", "note", "job")}
    rows = [replace(examples, place="") for examples in (splits.training, splits.scored["valid"])]
    data = str(rules), rules.options, chosen, start.settings.given, rows
    options.job.identify(data, (msgspec.to_builtins(start.settings), start.state_dict()))


def _fit_by_plan(plan: TrainingPlan, start: BaseNetwork, splits: _Splits, options: FitOptions) -> RuleModel:
    training = splits.training
    valid = splits.scored["valid"]
    scoring = Scoring(plan.rules, start.scheme, probabilities=plan.marginals)
    unweighted = MethodTrainer(plan.rules, plan.teacher_rules, start, options, scoring)

    # No weight enters the plain network's training, so the one that weighs the rules is also the one in the table.
    @cache
    def plain() -> tuple[RuleModel, History]:
        return unweighted.train("plain", training, valid)

    weighing = Weighing(plan.teacher_rules)
    if options.weights != "written" and plan.marginals:
        weighing = weigh(plan.teacher_rules, start, lambda: plain()[0], training, valid, options.weights == "local")
    if message := weighing.note():
        options.note(message)
    trainer = replace(unweighted, teacher_rules=weighing.teacher_rules, local=weighing.local)

    models: dict[str, RuleModel] = {}
    histories: dict[str, History] = {}
    variants: list[Variant] = []
    best: Variant = {}
    for name in plan.methods:
        model, histories[name] = plain() if name == "plain" else trainer.train(name, training, valid)
        models[name] = replace(model, teacher_rules=weighing.teacher_rules, local=weighing.local)
        if METHODS[name].bare is not None:
            variants.append(_variant(models[name], False, scoring, splits.scored))
        variants.append(_variant(models[name], True, scoring, splits.scored))
        if not best or options.job.agreed(variants[-1]["score"] > best["score"]):
            best = variants[-1]
    model = models[best["method"]]
    found = findings(model, _student(model, models), splits.as_written, valid)

    refit = options.refit
    if refit is None:
        refit = len(training) < REFIT_ROWS and training.lengths is None
    if refit:
        everything = training.join(without_broken_targets(plan.rules, valid, start, options.note))
        model = trainer.refit(model.method, everything, histories[model.method].best_epoch + 1)
        unseen = {name: rows for name, rows in splits.scored.items() if name == "test"}
        best = _variant(model, True, scoring, unseen) | {"exact_inference": best["exact_inference"]}

    summary = {
        "variants": variants,
        "saved": {**best, "refitted": bool(refit)},
        "exact_inference": all(variant["exact_inference"] for variant in variants),
        "rows": {"train": len(training)} | {name: len(rows) for name, rows in splits.scored.items()},
        "curves": {name: asdict(history) for name, history in histories.items()},
        "findings": found,
    }
    if weighing.entries:
        summary["weights"] = [entry.to_json() for entry in weighing.entries]
    if repaired := left_to_repair(plan.rules, plan.teacher_rules):
        summary["left_to_repair"] = repaired
    elif plan.marginals and not summary["exact_inference"]:
        options.note(
            "Some rules are linked or too large to compile, so their probabilities are approximate. "
            "Answers still obey every hard rule."
        )
    return replace(model, network=model.network.cpu(), summary=summary)


def _student(chosen: RuleModel, models: dict[str, RuleModel]) -> RuleModel | None:
    """A model whose bare answers mean something: the chosen one if they do, or else the distilled one, or any."""
    for name in (chosen.method, "distill", *models):
        if name in models and METHODS[name].bare is not None:
            return models[name]
    return None


def _variant(model: RuleModel, projected: bool, scoring: Scoring, scored: dict[str, Dataset]) -> Variant:
    method = METHODS[model.method]
    variant: Variant = {
        "variant": method.projected if projected else method.bare,
        "method": model.method,
        "obeys_rules": projected,
        "exact_inference": True,
    }
    for name, examples in scored.items():
        answers = model.answer(examples, projected, parts=scoring.all_parts, strict=True)
        variant["exact_inference"] = answers.exact
        variant[name] = scoring.all(answers, examples)
        if name == "valid":
            variant["score"] = scoring.main(answers, examples)
    return variant
