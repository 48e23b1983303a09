"""What `fit` does when few rows have labels and the rules can label the others."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from logicnet.automl.methods import method_names
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import HeldOut, RuleModel
from logicnet.automl.options import FitOptions
from logicnet.automl.splits import Source, Splits, identify, split
from logicnet.automl.summary.rule_stats import findings
from logicnet.automl.variants import scored_variant
from logicnet.automl.weak.features import Origins, probe_features
from logicnet.automl.weak.student import SoftTargets, imitation_for, reads_columns_alone, trained_student
from logicnet.automl.weak.teaching import note_gaps, teach, teacher_summary, weighed_rules
from logicnet.errors import InputError, Message, Option
from logicnet.io.table import Table
from logicnet.models.dataset import Dataset
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import TableNetwork
from logicnet.models.tabular import table_examples
from logicnet.rules import Rules
from logicnet.training.loop import History
from logicnet.weights.unlabelled.balance import read_balance
from logicnet.weights.unlabelled.features import Matrix
from logicnet.weights.unlabelled.label_model import LabelModel
from logicnet.weights.unlabelled.votes import voter_names

FEW = 0.25  # of the rows; with more labelled, the usual methods have enough to train and to choose on
# So many labels are enough too, whatever their share. Unlabelled rows teach more about words than about columns.
ENOUGH_FOR_COLUMNS = 100
ENOUGH_FOR_WORDS = 1_000
FEWEST_TO_SCORE = 100  # labelled rows, below which a held-out part would give a score that is mostly noise
METHOD = "distill"


def learns_from_rules(rules: Rules, start: BaseNetwork, data: Source, options: FitOptions) -> bool:
    """Whether `fit_from_rules` takes over: some rules read givens, and `data` has no labels or few.

    With few labels, naming a method or local weights asks for the usual fit.
    """
    voters = set(voter_names(rules))
    # A given that the network works out from its own logits has no value before the network is trained.
    can_vote = bool(voters) and not rules.continuous and all(given.kind == "has" for given in start.text_givens)
    takes_over = False
    if can_vote and not (labelled := _labelled_rows(rules, start, data)).any():
        takes_over = not options.methods or METHOD in method_names(options.methods, rules)
    elif can_vote and _are_few(labelled, start, options):
        has_soft_voter = any(name in voters and not hard for name, hard in zip(rules.names, rules.hard, strict=True))
        takes_over = has_soft_voter and not options.methods and options.weights != "local"
    if options.balance is not None and not takes_over:
        raise InputError(
            Option("balance"),
            f" is for learning from rules that read givens, where at most {FEW:.0%} of the rows have labels.",
            hint="Leave it out: the labels show the balance.",
        )
    return takes_over


def _labelled_rows(rules: Rules, start: BaseNetwork, data: Source) -> torch.Tensor:
    """[rows]: whether each has any target."""
    if isinstance(data, Table):
        if isinstance(start, TableNetwork):
            data = start.features.as_trained(data)
        givens = [declaration.name for declaration in rules.layout.of_kind("given")]
        return table_examples(data, rules.layout, "optional", skip=givens).targets.count_known() > 0
    return torch.tensor([any(tag is not None for tag in sentence.tags) for sentence in data.sentences])


def _are_few(labelled: torch.Tensor, start: BaseNetwork, options: FitOptions) -> bool:
    """Whether the rules are likely to teach more than these labels. A user who states a balance has said so.

    Holding out some of so few labels would not tell: the two ways differ by less than the noise of such a score.
    """
    count = int(labelled.sum())
    if count > FEW * len(labelled):
        return False
    return options.balance is not None or count < (
        ENOUGH_FOR_COLUMNS if reads_columns_alone(start) else ENOUGH_FOR_WORDS
    )


@dataclass(frozen=True)
class _Taught:
    """A student, with the teacher and the rows that it learned from."""

    model: RuleModel
    teacher: LabelModel
    examples: Dataset
    imitation: float
    history: History | None


def fit_from_rules(
    rules: Rules, start: BaseNetwork, data: Source, valid: Source | None, test: Source | None, options: FitOptions
) -> RuleModel:
    """Weigh the rules, label every row by the teacher, and train a student on that. The arguments are `fit`'s.

    Nothing is chosen by the validation rows. They are scored, and then unless `options.refit` is False all is done
    again with their labels too.
    """
    read_balance(rules.layout, options.balance)  # refuses it before any work
    if options.weights == "local":
        raise InputError("Local weights are fitted to labels, and no training row has one.")
    splits = split(rules, start, data, valid, test, options, FEWEST_TO_SCORE)
    (fold,) = splits.folds
    identify(rules, start, (replace(splits.written, place=""), splits.folds), options)
    origins: Origins = [(data, range(len(splits.written)))]
    if valid is not None:
        origins = [(data, fold.training.tolist()), (valid, splits.written.indices[fold.held].tolist())]
    features = probe_features(start, splits.written, origins, options.job.device)

    refits = bool(len(fold.held)) and options.refit is not False
    scored = {} if splits.test is None else {"test": splits.test}
    if refits and start.pretrained and options.refit is None:
        cause = "To spare a second fine-tuning, all the labels train the model and none is held out. "
        options.note(Message(cause, "For a validation score, give ", Option("refit", True), "."))
        refits = False
        first = _taught(rules, start, splits.obeying, features, options, "student")
    elif len(fold.held):
        scored = splits.scored
        features_of_fold = _of_rows(features, splits.written, fold.training)
        first = _taught(rules, start, splits.obeying.take(fold.training), features_of_fold, options, "student")
    else:
        first = _taught(rules, start, splits.obeying, features, options, "student")
    last = first
    if refits:
        last = _taught(rules, start, splits.obeying, features, options, "student, with the validation rows too")
    note_gaps(last.teacher, options.note)
    return _with_summary(first, last, splits, scored, options)


def _of_rows(features: tuple[Matrix, ...], examples: Dataset, rows: torch.Tensor) -> tuple[Matrix, ...]:
    """The features of some rows, in ascending order. A sentence has a row of features for each token."""
    kept = torch.zeros(len(examples), dtype=torch.bool).index_fill(0, rows, True)
    if (mask := examples.mask()) is not None:
        kept = kept.repeat_interleave(mask.sum(1))
    return tuple(matrix[kept.numpy()] for matrix in features)


def _taught(
    rules: Rules, start: BaseNetwork, examples: Dataset, features: tuple[Matrix, ...], options: FitOptions, title: str
) -> _Taught:
    imitation = imitation_for(examples, options)
    teacher = teach(rules, examples, features, options)
    untrained = RuleModel(rules, weighed_rules(teacher), start, METHOD, options.strength)
    targets = SoftTargets.of(untrained, examples, teacher.probabilities, imitation)
    model, history = trained_student(untrained, examples, targets, options, title)
    return _Taught(model, teacher, examples, imitation, history)


def _with_summary(
    first: _Taught, last: _Taught, splits: Splits, scored: dict[str, Dataset], options: FitOptions
) -> RuleModel:
    """The `last` model, with a summary. The `scored` rows were new to the `first`."""
    model = last.model
    network = model.network
    with_labels = splits.written if splits.test is None or splits.written.targets.count_known().any() else splits.test
    scoring = Scoring.for_fit(model.rules, network, with_labels, True, options.metric)
    student, teacher = (scored_variant(first.model, projected, scoring, scored) for projected in (False, True))
    saved = teacher.row | {"refitted": last is not first, "members": []}
    if last is not first:
        unseen = {name: rows for name, rows in scored.items() if name == "test"}
        saved = scored_variant(model, True, scoring, unseen).row | {"refitted": True, "members": []}
    summary: dict[str, Any] = {
        "variants": [student.row, teacher.row] if scored else [],
        "saved": saved,
        "metric": scoring.metric,
        "headline": scoring.headline,
        "exact_inference": model.rules.exact,
        "rows": {"train": len(first.examples)} | {name: len(rows) for name, rows in scored.items()},
        "folds": 1,
        "curves": {} if first.history is None else {METHOD: asdict(first.history)},
        "weak": teacher_summary(last.teacher, last.examples, last.imitation, options),
        "findings": findings(first.model, first.model, first.examples, scored.get("valid", first.examples)),
    }
    if isinstance(network, TableNetwork):
        summary["features"] = network.features.columns_report
        summary["repeats"] = splits.repeats
    held_out = None
    if scored:
        part = "test" if "test" in scored else "valid"
        held_out = HeldOut(part, scored[part], teacher.answers[part], None, first.model, scored[part])
    return replace(model, summary=summary, held_out=held_out)
