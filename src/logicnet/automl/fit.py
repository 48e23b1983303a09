"""`fit`: train models in several ways, compare them, and keep the best one that obeys the rules."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import torch

from logicnet.automl.answering import decoder_for
from logicnet.automl.blend.blending import BlendTrainer
from logicnet.automl.decoding import left_to_repair
from logicnet.automl.effort import threads_suited_to
from logicnet.automl.methods import METHODS, method_names, methods_that_differ
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import HeldOut, RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.plans import TrainingPlan
from logicnet.automl.row_losses import RowLoss
from logicnet.automl.rule_weights import Weighing, require_local_features, weigh
from logicnet.automl.splits import Source, Splits, identify, split
from logicnet.automl.summary.performance import with_performance
from logicnet.automl.summary.rule_stats import findings
from logicnet.automl.thresholds import with_offsets
from logicnet.automl.trainer import MethodTrainer, Trained
from logicnet.automl.variants import Variant, scored_variant
from logicnet.automl.weak.fit import fit_from_rules, learns_from_rules
from logicnet.errors import InputError, Intractable, Message, Option
from logicnet.models.blend import Blend
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import TableNetwork
from logicnet.rules import Rules
from logicnet.training.loop import seeded

REFIT_ROWS = 100_000  # past this, the validation rows add too little to be worth a second run
NETWORK_REFIT_ROWS = 20_000  # the same for a network alone, which trains for longer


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
    methods = method_names(options.methods, rules)
    with seeded(options.seed):
        start = build()
    blends = _blends(start, options)
    if learns_from_rules(rules, start, data, options):
        return with_performance(fit_from_rules(rules, start, data, valid, test, options))
    if options.weights == "local":
        require_local_features(rules, start)
    splits = split(rules, start, data, valid, test, options)
    if blends and options.model == "auto" and not splits.judges_every_output and rules.names:
        # Such an output is learned through the rules, which a network does best, and no held-out row could show that.
        blends = False
    start.scale_numbers(splits.obeying.targets.take(splits.folds[0].training))
    identify(rules, start, (replace(splits.written, place=""), splits.folds), options)
    if not options.methods:
        methods = methods_that_differ(methods, rules, splits.obeying, blends, options.imitation is not None)
    if options.model == "trees":
        methods = _methods_for_trees(methods, rules, options)
    if options.imitation is not None and "distill" not in methods:
        hint = "It needs a network, rules about labels or classes, and no other method in its place."
        raise InputError(Option("imitation"), ' is for the method "distill", which this fit does not train.', hint=hint)
    plan = TrainingPlan(rules, rules, tuple(methods))
    cells = splits.written.tensor("raw").numel() * rules.width if blends else torch.inf
    while True:
        try:
            with threads_suited_to(cells):
                return with_performance(_fit_by_plan(plan, start, splits, blends, options))
        except Intractable as refusal:
            # One process may meet a row that the others do not, and they could not all start again together.
            if options.job.launch.count > 1:
                raise
            plan, message = plan.after(refusal)
            options.note(message)


def _reads_columns(start: BaseNetwork) -> bool:
    """Whether linear models and trees have features to read, and answers need nothing of the network itself."""
    if not isinstance(start, TableNetwork):
        return False
    return start.has_columns and start.has_light_text and all(given.kind == "has" for given in start.text_givens)


def _blends(start: BaseNetwork, options: FitOptions) -> bool:
    """Whether to blend several models. Naming a method, and no model, asks for the network."""
    if options.model != "trees":
        return options.model == "auto" and not options.methods and _reads_columns(start)
    if not _reads_columns(start):
        hint = Message("Give ", Option("model", "network"), ".")
        raise InputError("Trees read numbers, dates and categories, and this model must read text.", hint=hint)
    assert isinstance(start, TableNetwork)
    if start.features.texts:
        options.note("Trees read no text, so they leave those columns out.")
    return True


def _methods_for_trees(methods: list[str], rules: Rules, options: FitOptions) -> list[str]:
    able = ["plain", "conditional"] if rules.exact and not rules.continuous else ["plain"]
    unable = [name for name in methods if name not in able]
    if unable and options.methods:
        hint = Message("Give ", Option("method", able[-1]), ", or ", Option("model", "network"), ".")
        raise InputError(f'Trees cannot be trained by the method "{unable[0]}" under these rules.', hint=hint)
    return [name for name in methods if name in able]


def _fit_by_plan(
    plan: TrainingPlan, start: BaseNetwork, splits: Splits, blends: bool, options: FitOptions
) -> RuleModel:
    scoring = Scoring.for_fit(plan.rules, start, splits.written, plan.marginals, options.metric)
    trainer = MethodTrainer(plan.rules, plan.teacher_rules, start, options, scoring)
    refits = options.refit
    if refits is None:
        most_rows = REFIT_ROWS if blends else NETWORK_REFIT_ROWS
        refits = len(splits.folds[0].training) < most_rows and splits.written.lengths is None
    blender = BlendTrainer(trainer, splits, len(plan.methods), bool(refits))
    if blends:
        blender = blender.cross_validated()
        splits = blender.splits
    elif isinstance(start, TableNetwork) and _reads_columns(start) and splits.judges_every_output:
        adapted = start.adapted(blender.noise(), torch.inf, options.seed)
        blender.trainer = replace(trainer, start=adapted)

    # No weight enters the plain model's training, so the one that weighs the rules is also the one in the table.
    @cache
    def train(name: str) -> Trained:
        return blender.train(name) if blends else blender.trainer.train_alone(name, splits)

    first = splits.folds[0]
    weighing = Weighing(plan.teacher_rules)
    if options.weights != "written" and plan.marginals and not all(plan.rules.hard):
        rows = splits.obeying.take(first.training), splits.written.take(first.held)
        weighing = weigh(plan.teacher_rules, start, lambda: train("plain").first, *rows, options.weights == "local")
    if message := weighing.note():
        options.note(message)
    weighed: dict[str, Any] = {"teacher_rules": weighing.teacher_rules, "local": weighing.local}
    blender.trainer = replace(blender.trainer, **weighed)

    results: dict[str, Trained] = {}
    variants: list[Variant] = []
    for name in plan.methods:
        # A table's plain model has learned the rules from the labels, as far as the labels keep them.
        trained = train(name).changed(**weighed, calibrated=name == "plain" and not plan.rules.layout.sequence)
        results[name] = with_offsets(trained, scoring, splits.scored["valid"], options.job)
        if METHODS[name].bare is not None:
            variants.append(scored_variant(results[name].scored, False, scoring, splits.scored))
        if plan.rules.names or METHODS[name].bare is None:
            variants.append(scored_variant(results[name].scored, True, scoring, splits.scored))
    obeying = [variant for variant in variants if variant.row["obeys_rules"]]
    scores = torch.tensor([variant.row["score"] for variant in obeying]).nan_to_num(-torch.inf)
    best = obeying[options.job.agreed(int(scores.argmax()))]
    chosen = results[best.row["method"]]

    summary = _summary(plan, splits, scoring, results, variants, options)
    held_out = _held_out(chosen, best, variants, splits)
    summary["findings"] = _findings(chosen, results, splits)
    if weighing.entries:
        summary["weights"] = [entry.to_json() for entry in weighing.entries]
    model = chosen.model
    summary["saved"] = best.row | {"refitted": blender.refits, "members": chosen.members}
    if blender.refits:
        model = chosen.refit()
        unseen = {name: rows for name, rows in splits.scored.items() if name == "test"}
        again = scored_variant(model, bool(plan.rules.names), scoring, unseen).row
        del summary["saved"]["valid"], summary["saved"]["score"]  # it has now trained on those rows
        summary["saved"] |= {name: again[name] for name in unseen}
    return replace(model, network=model.network.cpu(), summary=summary, held_out=held_out)


def _held_out(chosen: Trained, best: Variant, variants: list[Variant], splits: Splits) -> HeldOut:
    """The answers that a report describes: those for the test rows if there are any."""
    part = "test" if "test" in splits.scored else "valid"
    plain = next((variant.answers[part] for variant in variants if variant.row["variant"] == "plain"), None)
    unseen = splits.written.take(splits.folds[0].held)
    return HeldOut(part, splits.scored[part], best.answers[part], plain, chosen.first, unseen)


def _summary(
    plan: TrainingPlan,
    splits: Splits,
    scoring: Scoring,
    results: dict[str, Trained],
    variants: list[Variant],
    options: FitOptions,
) -> dict[str, Any]:
    cross_validated = len(splits.folds) > 1
    training_rows = len(splits.written) if cross_validated else len(splits.folds[0].training)
    summary = {
        "variants": [variant.row for variant in variants],
        "metric": scoring.metric,
        "headline": scoring.headline,
        "exact_inference": all(variant.row["exact_inference"] for variant in variants),
        "rows": {"train": training_rows} | {name: len(rows) for name, rows in splits.scored.items()},
        "folds": len(splits.folds),
        "curves": {name: asdict(trained.history) for name, trained in results.items() if trained.history},
    }
    model = next(iter(results.values())).model
    if isinstance(model.network, TableNetwork):
        summary["features"] = model.network.features.columns_report
        summary["repeats"] = splits.repeats
        summary["baseline"] = _baseline(model, scoring, splits)
    if repaired := left_to_repair(plan.rules, plan.teacher_rules):
        summary["left_to_repair"] = repaired
    elif plan.marginals and not summary["exact_inference"]:
        options.note(
            "Some rules are linked or too large to compile, so their probabilities are approximate. "
            "Answers still obey every hard rule."
        )
    return summary


def _baseline(model: RuleModel, scoring: Scoring, splits: Splits) -> dict[str, dict[str, float]]:
    """The scores of giving every row the same answer."""
    weights = {name: column for name, column in splits.written.inputs.items() if name == "weight"}
    training = replace(splits.written, inputs=weights, given={})
    constant = RowLoss(model, training.take(splits.folds[0].training)).constant()
    blend = Blend.of(lambda batch: constant.expand(len(batch), -1))
    row = scored_variant(replace(model, method="plain", blend=blend, offsets=None), False, scoring, splits.scored).row
    return {name: row[name] for name in splits.scored}


def _findings(chosen: Trained, results: dict[str, Trained], splits: Splits) -> dict[str, Any]:
    """The student is a model whose bare answers mean something: the chosen one, or else the distilled one, or any."""
    names = [name for name in (chosen.model.method, "distill", *results) if name in results and METHODS[name].bare]
    student = results[names[0]].scored["valid"] if names else None
    training = splits.written if len(splits.folds) > 1 else splits.written.take(splits.folds[0].training)
    return findings(chosen.scored["valid"], student, training, splits.scored["valid"])
