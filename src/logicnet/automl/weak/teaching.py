"""The label model of a fit: its rows and options, what it tells the user, and its part of the summary."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from logicnet.automl.options import FitOptions
from logicnet.errors import Message, Option, listing
from logicnet.models.dataset import Dataset
from logicnet.rules import Rules
from logicnet.weights.unlabelled.features import Matrix
from logicnet.weights.unlabelled.label_model import LabelModel

DIGITS = 3  # of a learned weight in the saved rules


def teach(rules: Rules, examples: Dataset, features: tuple[Matrix, ...], options: FitOptions) -> LabelModel:
    """Weigh the rules on `examples`, whose targets must obey the hard rules, and label every row."""
    teacher = LabelModel(rules, options.balance, learn_weights=options.weights != "written", seed=options.seed)
    with examples.located():
        given = examples.padded_given(rules.layout)
        return teacher.fit(given, features or None, examples.targets.discrete(), examples.mask())


def weighed_rules(teacher: LabelModel) -> Rules:
    """The rules with their learned weights."""
    if not teacher.learn_weights:
        return teacher.rules
    learned = {line.rule: line.weight for line in teacher.statistics if line.weight is not None}
    return teacher.rules.reweighted({name: float(f"{weight:.{DIGITS}g}") for name, weight in learned.items()})


def note_gaps(teacher: LabelModel, note: Callable[[str | Message], None]) -> None:
    """Tell the user what the rules leave out."""
    if idle := [line.rule for line in teacher.statistics if not line.coverage]:
        note(f"No row sets off {listing(idle)}.")
    assumed = [f"{name} = {value}" for name, value in teacher.defaults.items()]
    if assumed:
        cause = f"No rule votes for {listing(assumed)}, so that is where a row starts if no rule covers it."
        note(Message(cause, " If you know how common it is, give ", Option("balance"), "."))
    if teacher.unheard:
        note(f"No rule and no label speaks for {listing(teacher.unheard)}, so the model will not predict that.")


def teacher_summary(teacher: LabelModel, examples: Dataset, imitation: float, options: FitOptions) -> dict[str, Any]:
    """What a summary holds under "weak", as JSON values."""
    return {
        "rows": len(examples),
        "labelled_rows": int((examples.targets.count_known() > 0).sum()),
        "weighed_rows": teacher.weighed_rows,
        "unit": "token" if teacher.rules.layout.sequence else "row",
        "coverage": teacher.coverage,
        "balance": teacher.shares,
        "balance_given": options.balance is not None,
        "imitation": imitation,
        "rules": [asdict(line) for line in teacher.statistics],
    }
