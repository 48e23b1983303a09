"""`fit`: train a network in several ways, compare them, and keep the best one that obeys the rules."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from logicnet.automl.label_checks import without_broken_targets
from logicnet.automl.methods import METHODS, method_names, starting_bias
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import EVERYTHING, RuleModel
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.automl.pruning import teaching_rules
from logicnet.automl.rule_weights import Weighing, check_weighing, weigh
from logicnet.automl.summary.rule_stats import findings
from logicnet.errors import InputError
from logicnet.models.dataset import Dataset
from logicnet.models.networks import MANY_OUTPUTS, BaseNetwork, TableNetwork
from logicnet.rules import Rules
from logicnet.training.job import Job
from logicnet.training.loop import History, Step, seeded, train

HELD_OUT = 0.15
MAX_COMMITTEE, COMMITTEE_ROWS = 5, 750_000  # networks in a refitted model, and the rows that they may see in all
REFIT_ROWS = 20_000  # past this, the validation rows add too little to be worth a second run


@dataclass(frozen=True)
class FitOptions:
    """Each field is an option of `logicnet fit`; None leaves the choice to the network."""

    methods: Sequence[str] = ()
    seed: int = 0
    strength: float = 1.0
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    refit: bool | None = None
    progress: bool = False
    note: Callable[[str], None] = lambda message: None
    weights: str = "learned"
    job: Job = field(default_factory=Job)


@torch.inference_mode(False)  # which turns gradients on too
def fit(
    rules: Rules,
    build: Callable[[], BaseNetwork],
    data: Any,
    valid: Any = None,
    test: Any = None,
    options: FitOptions | None = None,
) -> RuleModel:
    """The best model on `valid`, or on rows held out of `data`. Its `summary` compares every variant.

    `build` makes the untrained network, which every method starts from and which reads the data. It trains on
    the device of `options.job`, and comes back on the CPU.
    """
    options = options or FitOptions()
    names = method_names(options.methods, rules)
    with seeded(options.seed):
        start = build()
    check_weighing(options.weights, rules, start)
    written = start.examples(data, True)
    training, sets = _divided(rules, start, written, valid, test, options)
    if amounts := amounts_of(rules):
        start.config["scaling"] = amounts.scaling(training)
    _identify(rules, start, [training, sets["valid"]], options)
    teaching = teaching_rules(rules)
    if teaching is not rules:
        options.note(
            f"The rules are too large to compile. The teacher leaves out {len(rules.names) - len(teaching.names):,} "
            f"of the {len(rules.names):,}, and its answers are then repaired to obey every hard rule."
        )
    run = _Run(rules, Weighing(teaching), start, options, Scoring(rules, start.config.get("scheme")))
    # No weight enters the plain network's training, so the one that weighs the rules is also the one in the table.
    plain = cache(partial(run.train, "plain", training, sets["valid"]))
    weighing = weigh(options.weights, teaching, start, lambda: plain()[0], training, sets["valid"])
    for message in weighing.notes():
        options.note(message)
    run = replace(run, weighing=weighing)
    rows, histories, models, best = [], {}, {}, None
    for name in names:
        model, histories[name] = plain() if name == "plain" else run.train(name, training, sets["valid"])
        model = models[name] = replace(model, teacher_rules=weighing.teacher_rules, local=weighing.local)
        method = METHODS[name]
        rows += [run.row(method.bare, model, False, sets)] if method.bare else []
        rows.append(run.row(method.projected, model, True, sets))
        if best is None or options.job.agreed(rows[-1]["score"] > best[1]["score"]):
            best = model, rows[-1]
    assert best is not None
    model, chosen = best
    students = [models[name] for name in (model.method, "distill", *names) if name in models and METHODS[name].bare]
    kept = torch.isin(written.lines, training.lines).nonzero()[:, 0]
    found = findings(model, next(iter(students), None), written.take(kept), sets)
    refit = options.refit if options.refit is not None else len(training) < REFIT_ROWS and training.lengths is None
    if refit:
        everything = training.join(without_broken_targets(rules, sets["valid"], start, options.note))
        model = run.refit(model.method, everything, histories[model.method].best_epoch + 1)
    tested = {name: examples for name, examples in sets.items() if name == "test"}
    final = run.row(chosen["variant"], model, True, tested) if refit else chosen
    exact = all(row["exact_inference"] for row in rows)
    if not exact and teaching is rules:
        options.note(
            "Some rules are linked or too large to compile, so their probabilities are approximate. "
            "Answers still obey every hard rule."
        )
    summary = {
        "variants": rows,
        "saved": {**final, "refitted": refit},
        "exact_inference": exact,
        "rows": {"train": len(training)} | {name: len(examples) for name, examples in sets.items()},
        "curves": {name: asdict(history) for name, history in histories.items()},
        "findings": found,
    } | ({"weights": list(weighing.entries)} if weighing.entries else {})
    return replace(model, network=model.network.cpu(), summary=summary)


def _divided(
    rules: Rules, start: BaseNetwork, written: Dataset, valid: Any, test: Any, options: FitOptions
) -> tuple[Dataset, dict[str, Dataset]]:
    """The rows to train on, and by name those to score: "valid", and "test" if there are any."""
    training = without_broken_targets(rules, written, start, options.note)
    sets = {name: start.examples(rows, False) for name, rows in (("valid", valid), ("test", test)) if rows is not None}
    for examples in (training, *sets.values()):
        if not examples.count_targets().any():
            raise InputError(f"{examples.where(0)}: neither this row nor any after it has a target that can be used.")
    if valid is None:
        training, held = training.split(HELD_OUT, options.seed)
        sets = {"valid": held, **sets}
    return training, sets


def _identify(rules: Rules, start: BaseNetwork, sets: list[Dataset], options: FitOptions) -> None:
    """By content, not by path: a file may move or be a pipe, and a path may hold another file."""
    chosen = {name: value for name, value in vars(options).items() if name not in ("progress", "note", "job")}
    data = str(rules), chosen, start.config["given"], [replace(examples, place="") for examples in sets]
    options.job.identify(data, (start.config, start.state_dict()))


@dataclass(frozen=True)
class _Run:
    rules: Rules
    weighing: Weighing
    start: BaseNetwork
    options: FitOptions
    scoring: Scoring

    def train(
        self, name: str, examples: Dataset, valid: Dataset | None, epochs: int | None = None
    ) -> tuple[RuleModel, History]:
        method, options = METHODS[name], self.options
        network = deepcopy(self.start, {id(self.start.layout): self.start.layout})
        model = RuleModel(
            self.rules, self.weighing.teacher_rules, network, name, options.strength, local=self.weighing.local
        )
        if not method.uses_unlabelled and examples.groups is None:
            examples = examples.take(examples.count_targets().nonzero()[:, 0])
        examples = replace(examples, groups=None) if name == "plain" else examples
        chosen = {
            "epochs": epochs or options.epochs,
            "batch_size": options.batch_size,
            "learning_rate": options.learning_rate,
        }
        settings = replace(model.network.settings(len(examples)), progress=options.progress)
        settings = replace(settings, **{key: value for key, value in chosen.items() if value is not None})  # type: ignore[arg-type]
        model.network.head.bias.data = starting_bias(
            model.teacher_rules, examples.cells(), through_rules=method.bare is None
        )
        groups = model.network.to(options.job.device).parameter_groups(settings.learning_rate)
        for group in groups[:]:  # biases hold the frequencies, which weight decay would wear away
            groups.append({**group, "params": [p for p in group["params"] if p.ndim < 2], "weight_decay": 0.0})
            group["params"] = [p for p in group["params"] if p.ndim >= 2]

        def loss(step: Step) -> Tensor:
            if not len(step.rows):
                return torch.zeros(())
            batch = examples.take(step.rows)
            with batch.located():
                return method.objective(model, batch, step.number * settings.batch_size / len(examples))

        def score() -> float:
            assert valid is not None
            # The plain network stops on its own answers, as it would with no rules at all.
            return self.scoring.main(model.answer(valid, name != "plain", parts=self.scoring.needs), valid)

        with seeded(options.seed):
            history = train(
                model.network,
                loss,
                len(examples),
                settings,
                score if valid else None,
                optimizer=torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True),
                batches=lambda: examples.batches(settings.batch_size, shuffle=True),
                groups=examples.groups,
                title=name if valid else f"{name}, with the validation rows too",
                job=options.job,
            )
        return model, history

    def refit(self, name: str, examples: Dataset, epochs: int) -> RuleModel:
        """Train for a fixed time. Many labels are ranked better by the mean of several networks, if it is cheap."""
        model = self.train(name, examples, None, epochs)[0]
        if isinstance(model.network, TableNetwork) and not model.network.towers and self.rules.width > MANY_OUTPUTS:
            for member in range(1, min(COMMITTEE_ROWS // (epochs * len(examples)), MAX_COMMITTEE)):
                options = replace(self.options, seed=self.options.seed + member * 1_000_003)
                with seeded(options.seed):
                    run = replace(self, start=TableNetwork(self.start.config, self.start.layout), options=options)
                model.network.join(run.train(name, examples, None, epochs)[0].network)
        return model

    def row(self, variant: str, model: RuleModel, projected: bool, sets: dict[str, Dataset]) -> dict[str, Any]:
        row: dict[str, Any] = {
            "variant": variant,
            "method": model.method,
            "obeys_rules": projected,
            "exact_inference": True,
        }
        for name, examples in sets.items():
            answers = model.answer(examples, projected, parts=EVERYTHING)
            row[name], row["exact_inference"] = self.scoring.all(answers, examples), answers.exact
            row |= {"score": self.scoring.main(answers, examples)} if name == "valid" else {}
        return row
